"""What ptxas reports about each kernel, and how many of its blocks fit on a GPU's SM."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Resources:
    """One kernel's needs on one target. Registers, spills and the stack are for each thread."""

    n_registers: int
    n_barriers: int
    static_shared_bytes: int
    spilled_bytes: int
    stack_bytes: int


@dataclass(frozen=True)
class Launch:
    n_threads: int
    dynamic_shared_bytes: int


@dataclass(frozen=True)
class Gpu:
    """One SM's limits, as in the CUDA C++ Programming Guide's table of compute capabilities."""

    capability: int
    n_threads: int
    shared_bytes: int


GPUS = {
    "RTX 4090": Gpu(89, 1536, 100 << 10),  # An RTX 3090's SM has the same limits.
    "H100": Gpu(90, 2048, 228 << 10),
}


def parse_resources(report: str) -> Resources:
    def number(pattern: str, default: int | None = None) -> int:
        if match := re.search(pattern, report):
            return int(match[1])
        if default is None:
            raise ValueError(f"no match for {pattern!r} in ptxas's report: {report}")
        return default

    return Resources(
        n_registers=number(r"Used (\d+) registers"),
        n_barriers=number(r"used (\d+) barriers", 1),
        static_shared_bytes=number(r"(\d+) bytes smem", 0),
        spilled_bytes=number(r"(\d+) bytes spill stores") + number(r"(\d+) bytes spill loads"),
        stack_bytes=number(r"(\d+) bytes stack frame"),
    )


def parse_reports(text: str) -> dict[str, dict[str, Resources]]:
    """The output of `ptxas -v`, by target and then by kernel."""
    targets: dict[str, dict[str, Resources]] = {}
    _, *parts = re.split(r"Compiling entry function '(\w+)' for '(\w+)'", text)
    for name, target, report in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        targets.setdefault(target, {})[name] = parse_resources(report)
    return targets


def parse_launch_log(text: str) -> dict[str, Launch]:
    """The largest launch of each kernel in a log that launch.c wrote."""
    launches: dict[str, Launch] = {}
    for name, n_threads, n_bytes in map(str.split, text.splitlines()):
        known = launches.get(name, Launch(0, 0))
        launches[name] = Launch(
            max(known.n_threads, int(n_threads)), max(known.dynamic_shared_bytes, int(n_bytes))
        )
    return launches


def blocks_per_sm(calculator: Path, gpu: Gpu, resources: Resources, launch: Launch) -> int:
    """`calculator` is the program built from occupancy.c."""
    numbers = [gpu.capability, gpu.n_threads, gpu.shared_bytes]
    numbers += [resources.n_registers, resources.n_barriers, resources.static_shared_bytes]
    numbers += [launch.dynamic_shared_bytes, launch.n_threads]
    return int(subprocess.check_output([calculator, *map(str, numbers)]))
