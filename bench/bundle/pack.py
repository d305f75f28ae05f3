"""Packs what a GPU host needs to check and time kvserved.

The host brings glibc, the driver, cuBLAS, NumPy, PyTorch and transformers.
"""

import argparse
import io
import re
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path

import msgpack

SOURCE = Path(__file__).resolve().parents[2]
TOP = "kvserved-gpu-bundle"
MODULE = ".libs/cuda.so"
SIZE_MAX = 50 << 20
GLIBC = re.compile(r"ld-|lib(c|dl|m|mvec|pthread|resolv|rt)\.so")
SOURCES = [
    "bench/*.py",
    "bench/bundle/*.py",
    "tests/support/__init__.py",
    "tests/support/daemon.py",
    "tests/support/drafts.py",
    "tests/support/expert_cases.py",
    "tests/support/gguf_files.py",
    "tests/support/hybrids.py",
    "tests/support/model_cases.py",
    "tests/support/tiny.py",
    "tests/support/window_cases.py",
    "tests/support/window_gguf.py",
    "kernels/*.[ch]",
    "kernels/formats/*.[ch]",
    "kernels/formats/*.inc",
    "kernels/ir/*.[ch]",
    "kernels/cuda/**/*.[ch]",
    "kernels/cuda/**/*.cu",
    "kernels/cuda/**/*.cuh",
    "common/base/*.[ch]",
]


def libraries(program: Path) -> Iterator[tuple[str, Path]]:
    listing = subprocess.run(["ldd", program], check=True, capture_output=True, text=True).stdout
    for name, path in re.findall(r"(\S+) => (/.*) \(0x", listing):
        if not GLIBC.match(Path(name).name):
            yield f"lib/{name}", Path(path)


def contents(build: Path) -> Iterator[tuple[str, Path]]:
    yield "LICENSE", SOURCE / "LICENSE"
    yield "run", SOURCE / "bench/bundle/run.sh"
    yield "kvserved", SOURCE / "bench/bundle/kvserved.sh"
    yield "bin/kvserved", build / "kvserved"
    if (module := build / MODULE).exists():
        yield "bin/cuda.so", module
    yield from libraries(build / "kvserved")
    yield "source/config.h", build / "config.h"
    for pattern in SOURCES:
        for path in SOURCE.glob(pattern):
            yield f"source/{path.relative_to(SOURCE)}", path
    # Without its extension, msgpack falls back to pure Python, which suits any interpreter.
    for path in Path(msgpack.__file__).parent.glob("*.py"):
        yield f"source/msgpack/{path.name}", path
    # A regular package, or else one named `tests` among the host's would be found first.
    yield "source/tests/__init__.py", SOURCE / "tests/support/__init__.py"


def unowned(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return member


def describe(build: Path) -> str:
    """The commit and the GPU architectures, so that a table says what it measured."""
    git = "git describe --always --dirty 2>/dev/null"
    commit = subprocess.run(git, shell=True, cwd=SOURCE, capture_output=True, text=True).stdout
    archs = dict.fromkeys(re.findall(r"code=(sm_\d+)", (build / "Makefile").read_text()))
    return f"{commit.strip() or 'a release'}, for {' '.join(archs) or 'no GPU'}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearsal", action="store_true", help="allow a build without CUDA")
    parser.add_argument("build", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    build, out = args.build.resolve(), args.out
    if not (build / MODULE).exists() and not args.rehearsal:
        sys.exit(
            "this build has no CUDA back end; configure with --with-cuda, or to rehearse on the "
            "CPU, pack with --rehearsal (make gpu-bundle BUNDLE_FLAGS=--rehearsal)"
        )
    with tarfile.open(out, "w:gz", compresslevel=6, dereference=True) as archive:
        for name, path in sorted(contents(build)):
            archive.add(path, f"{TOP}/{name}", filter=unowned)
        info, text = tarfile.TarInfo(f"{TOP}/build.txt"), describe(build).encode()
        info.size = len(text)
        archive.addfile(info, io.BytesIO(text))
    if (size := out.stat().st_size) >= SIZE_MAX:
        out.unlink()
        sys.exit(f"the bundle would be {size >> 20} MiB; configure with fewer CUDA_ARCHS")


if __name__ == "__main__":
    main()
