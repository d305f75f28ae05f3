"""The stages that need no PyTorch: a module that loads, and the self-test."""

import concurrent.futures
import contextlib
import subprocess
import time
from pathlib import Path

from bench.bundle.stage import FAILED, KVSERVED, OK, SKIPPED, SOURCE, Stage, last_line
from bench.bundle.toolkit import find_cublas, find_tool
from tests.support import tiny

MODULE = KVSERVED.parent / "bin" / "cuda.so"
BUILD_INFO = KVSERVED.parent / "build.txt"  # the commit, and the module's GPU architectures
BASE = ["alloc", "buf", "encoding", "error", "file", "machine", "units", "utf8"]
MODULE_SOURCES = [
    "kernels/cuda/*.cu",
    "kernels/cuda/*.c",
    "kernels/formats/*.c",
    "kernels/ir/*.c",
    *(f"common/base/{name}.c" for name in BASE),
]
LANGUAGE_FLAGS = {".cu": ["-std=c++17", "-fmad=false"], ".c": ["-Xcompiler", "-std=gnu11"]}


def build_module(folder: Path, arch: str = "native") -> None:
    nvcc = find_tool("nvcc")
    if not nvcc:
        raise RuntimeError("there is no nvcc on the PATH to build the module with")
    common = [nvcc, "-O3", f"-arch={arch}", "-Xcompiler", "-fPIC"]
    cublas = ["-lcublas"]
    if libraries := find_cublas():  # PyTorch's copy has headers, but no libcublas.so to link by.
        cublas = [f"-L{libraries[0].parent}", f"-l:{libraries[0].name}"]
        common += ["-Xcompiler", f"-idirafter,{libraries[0].parents[1] / 'include'}"]

    def compile_one(source: Path) -> Path:
        out = folder / ("-".join(source.relative_to(SOURCE).parts) + ".o")
        flags = ["-D_GNU_SOURCE", "-include", "config.h", "-I.", *LANGUAGE_FLAGS[source.suffix]]
        subprocess.run([*common, *flags, "-c", source, "-o", out], cwd=SOURCE, check=True)
        return out

    sources = [path for pattern in MODULE_SOURCES for path in SOURCE.glob(pattern)]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        objects = list(pool.map(compile_one, sources))
    link = ["-shared", "-Xlinker", "--no-undefined", *objects, *cublas, "-o", MODULE]
    subprocess.run([*common, *map(str, link)], check=True)


def log_host() -> None:
    print("cuBLAS:", *find_cublas())
    for command in (["nvidia-smi"], ["uname", "-a"], ["free", "-g"], ["df", "-h"], ["lscpu"]):
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(command, timeout=10)


def start(stage: Stage) -> None:
    """Starts kvserved once, with a new module if the packed one is not for this host."""
    log_host()
    packed = BUILD_INFO.read_text().strip()
    stage.report("packed from", packed)
    model = tiny.write_model(
        stage.scratch / "tiny", {"hidden_size": 128, "intermediate_size": 256, "head_dim": 64}
    )

    def first_reply() -> str:
        """Returns the instruction set, which for a GPU is its architecture."""
        began = time.monotonic()
        with stage.serve("--model", model) as daemon:
            client = daemon.connect()
            client.generate(tokens=[1, 2, 3], max_tokens=2)
            status, seconds = client.call("status"), time.monotonic() - began
        device = status["device"]["name"] if stage.on_gpu else "the CPU"
        text = f"{device}, {status['isa']}; a first reply in {seconds:.1f} s"
        stage.report(f"kvserved {status['version']}", text, OK)
        return str(status["isa"])

    if stage.on_gpu and not stage.rebuild and MODULE.exists():
        try:
            arch = first_reply()
            if arch[:-1] not in packed:  # of its generation, so the driver compiled the PTX
                stage.report("the packed module", f"has no code for {arch}; for speed, --rebuild")
            return
        except RuntimeError as error:
            if "self-test" in str(error):  # It did load, and the same source would fail again.
                raise
            stage.report("the packed module", last_line(str(error)))
    if stage.on_gpu:
        build_module(stage.scratch)
        stage.report("the module", "built with this host's nvcc")
    first_reply()


def self_test(stage: Stage, *under: str) -> None:
    command = [*under, str(KVSERVED), "--backend", stage.backend, *stage.flags, "--self-test"]
    lines = []
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        for line in process.stdout or ():  # Logged as they come, in case the stage is killed.
            print(line, end="")
            lines.append(" ".join(line.split()))
    if under and any("Device not supported" in line for line in lines):  # as under gVisor
        return stage.report("compute-sanitizer", "does not support this device", SKIPPED)
    for line in lines:
        if line.endswith(FAILED):
            stage.report("case", line.removesuffix(FAILED), FAILED)
        elif "SUMMARY:" in line:
            stage.report("compute-sanitizer", line.lstrip("= "))
    n_ok = sum(line.endswith(" ok") for line in lines)
    if process.returncode != 0 or n_ok == 0:
        raise RuntimeError(f"status {process.returncode}: {''.join(lines[-1:])}")
    stage.report("cases that pass", str(n_ok), OK)


def sanitize(stage: Stage, tool: str) -> None:
    if stage.on_gpu and (program := find_tool("compute-sanitizer")):
        self_test(
            stage, program, "--tool", tool, "--target-processes", "all", "--error-exitcode", "9"
        )
    else:
        stage.report("compute-sanitizer", "not found" if stage.on_gpu else "needs a GPU", SKIPPED)
