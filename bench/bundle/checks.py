"""The stages that need no PyTorch: a module that loads, and the self-test."""

import concurrent.futures
import subprocess
import time
from pathlib import Path

from bench.bundle.stage import FAILED, KVSERVED, SOURCE, Stage, find_tool
from tests.support import tiny

MODULE = KVSERVED.parent / "bin" / "cuda.so"
BASE = ["alloc", "buf", "encoding", "error", "file", "machine", "units", "utf8"]
MODULE_SOURCES = [
    "kernels/cuda/*.cu",
    "kernels/cuda/*.c",
    "kernels/formats/*.c",
    "kernels/ir/*.c",
    *(f"common/base/{name}.c" for name in BASE),
]


def build_module(folder: Path, arch: str = "native") -> None:
    nvcc = find_tool("nvcc")
    if not nvcc:
        raise RuntimeError("there is no nvcc on the PATH to build the module with")
    common = [nvcc, "-O3", f"-arch={arch}", "-Xcompiler", "-fPIC"]

    def compile_one(source: Path) -> Path:
        out = folder / ("-".join(source.relative_to(SOURCE).parts) + ".o")
        standard = ["-std=c++17"] if source.suffix == ".cu" else ["-Xcompiler", "-std=gnu11"]
        flags = ["-D_GNU_SOURCE", "-include", "config.h", "-I.", *standard]
        subprocess.run([*common, *flags, "-c", source, "-o", out], cwd=SOURCE, check=True)
        return out

    sources = [path for pattern in MODULE_SOURCES for path in SOURCE.glob(pattern)]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        objects = list(pool.map(compile_one, sources))
    link = ["-shared", "-Xlinker", "--no-undefined", *objects, "-lcublas", "-o", MODULE]
    subprocess.run([*common, *map(str, link)], check=True)


def start(stage: Stage) -> None:
    """Starts kvserved once, with a new module if the packed one is not for this host."""
    model = tiny.write_model(
        stage.folder / "tiny", {"hidden_size": 128, "intermediate_size": 256, "head_dim": 64}
    )

    def first_reply() -> None:
        began = time.monotonic()
        with stage.serve(model) as daemon:
            client = daemon.connect()
            client.generate(tokens=[1, 2, 3], max_tokens=2)
            status, seconds = client.call("status"), time.monotonic() - began
        stage.report(f"kvserved {status['version']}", f"{status['backend']}, {status['isa']}", "ok")
        stage.report("to a first reply", f"{seconds:.2f} s, with a card's quick self-test")

    if stage.on_gpu and not stage.rebuild and MODULE.exists():
        try:
            return first_reply()
        except RuntimeError as error:
            if "self-test" in str(error):  # It did load, and the same source would fail again.
                raise
            stage.report("the packed module", str(error).strip().rpartition("\n")[2])
    if stage.on_gpu:
        build_module(stage.folder)
        stage.report("the module", "built with this host's nvcc")
    first_reply()


def self_test(stage: Stage, *under: str) -> None:
    command = [*under, str(KVSERVED), "--backend", stage.backend, *stage.flags, "--self-test"]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(result.stdout)
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    for line in lines:
        if line.endswith(FAILED):
            case, difference, tolerance, _ = line.rsplit(" ", 3)
            stage.report(case, f"{difference}, over {tolerance}", FAILED)
        elif "SUMMARY:" in line:
            stage.report("compute-sanitizer", line.lstrip("= "))
    n_ok = sum(line.endswith(" ok") for line in lines)
    if result.returncode != 0 or n_ok == 0:
        raise SystemExit(result.returncode or 1)
    stage.report("cases that agree with ref", str(n_ok), "ok")


def sanitize(stage: Stage, tool: str) -> None:
    if stage.on_gpu and (program := find_tool("compute-sanitizer")):
        self_test(
            stage, program, "--tool", tool, "--target-processes", "all", "--error-exitcode", "9"
        )
    else:
        stage.report("compute-sanitizer", "not found" if stage.on_gpu else "needs a GPU", "skipped")
