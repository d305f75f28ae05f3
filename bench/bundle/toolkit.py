"""Finds the host's CUDA programs and cuBLAS. As a script, prints a library path for cuBLAS.

The script runs at every start of kvserved, so it imports only the standard library.
"""

import os
import shutil
import sys
from pathlib import Path


def find_tool(name: str) -> str | None:
    return shutil.which(name, path=os.environ.get("PATH", os.defpath) + ":/usr/local/cuda/bin")


def find_cublas() -> list[Path]:
    """Each copy of the library: the toolkit's, then those that pip installed for PyTorch."""
    folders = []
    if (nvcc := find_tool("nvcc")) and (root := Path(nvcc).resolve().parents[1]) != Path("/usr"):
        folders += [root / "lib64", root / "lib"]
    for packages in sys.path:
        folders += sorted(Path(packages).glob("nvidia/*/lib"))
    return [path for folder in folders for path in sorted(folder.glob("libcublas.so.1[0-9]"))]


if __name__ == "__main__":
    print(":".join(str(path.parent) for path in find_cublas()))
