"""Checks and times kvserved on this host within 8 minutes, and prints one table.

Models take 24 GB under $TMPDIR. Choose the card with CUDA_VISIBLE_DEVICES.
The exit status is 1 if a stage failed; a missed target is not a failure.
"""

import argparse
import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.bundle import checks, models, oracle, quantised, speed
from bench.bundle.stage import FAILED, Row, Stage

Job = Callable[[Stage], None]
BUDGET_S = 465  # The rest of the 8 minutes is for removing the models.

# Each stage has a time limit in seconds. The least important come last, in case time runs out.
STAGES: dict[str, tuple[Job, int]] = {
    "start": (checks.start, 100),
    "self-test": (checks.self_test, 45),
    "logprobs": (oracle.check_logprobs, 75),
    "card": (oracle.measure_card, 30),
    "1B weights": (partial(models.write, shape="1B"), 20),
    "1B kvserved": (partial(speed.time_kvserved, shape="1B"), 40),
    "8B weights": (partial(models.write, shape="8B"), 80),
    "8B kvserved": (partial(speed.time_kvserved, shape="8B"), 80),
    "8B q4_k_m": (quantised.time_q4_k_m, 60),
    "8B formats": (quantised.time_formats, 45),
    "memcheck": (partial(checks.sanitize, tool="memcheck"), 90),
    "8B profile": (partial(speed.profile, shape="8B"), 60),
    "8B transformers": (partial(oracle.time_transformers, shape="8B"), 60),
    "1B transformers": (partial(oracle.time_transformers, shape="1B"), 45),
    "1B profile": (partial(speed.profile, shape="1B"), 30),
}


def enter(job: Job, stage: Stage, log: Path) -> None:
    os.setsid()
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.stdout = sys.stderr = open(2, "w", buffering=1)  # noqa: SIM115
    tempfile.tempdir = str(stage.folder)  # so that a stage that is killed leaves nothing behind
    job(stage)


def run_stage(job: Job, stage: Stage, limit_s: float, log: Path) -> None:
    """Runs a stage in a process group of its own, so that no child outlives it on the GPU."""
    if limit_s <= 0:
        return stage.report("the stage", "no time was left for it", FAILED)
    process = multiprocessing.get_context("fork").Process(target=enter, args=(job, stage, log))
    process.start()
    assert process.pid
    try:
        process.join(limit_s)
        status = process.exitcode
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join(5)
    if status is None:
        stage.report("the stage", f"stopped after {limit_s:.0f} s; see {log}", FAILED)
    elif status != 0:
        said = log.read_text(errors="replace").strip().rpartition("\n")[2]
        stage.report("the stage", f"{said[:100]}; see {log}", FAILED)


def tabulate(rows: list[Row]) -> str:
    rows = [Row("stage", "what", "value", "verdict"), *rows]
    widths = [min(max(map(len, column)), 56) for column in zip(*rows, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    add = parser.add_argument
    add("--backend", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses, on small shapes")
    add("--rebuild", action="store_true", help="build the CUDA module from source/ with nvcc")
    add("--only", action="append", metavar="TEXT", help="the stages with this in their names")
    add("--out", type=Path, default=Path("results"), help="for the table and the logs (results)")
    add("flags", nargs="*", help="after --, more options for kvserved")
    args = parser.parse_args()
    for text in args.only or []:
        if not any(text in name for name in STAGES):
            parser.error(f"no stage matches '{text}'; they are {', '.join(STAGES)}")
    return args


def choose_stages(only: list[str] | None) -> list[str]:
    names = {name for name in STAGES if any(text in name for text in only or [""])}
    names |= {f"{name[:2]} weights" for name in names if name.endswith(("kvserved", "profile"))}
    return [name for name in STAGES if name in names or name == "start"]


def main() -> None:
    args, deadline = parse_arguments(), time.monotonic() + BUDGET_S
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    os.environ["HF_HUB_OFFLINE"] = "1"
    args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in choose_stages(args.only):
            job, limit_s = STAGES[name]
            stage = Stage(name, args.backend, args.flags, args.rebuild, Path(folder))
            log, start = args.out / f"{name.replace(' ', '-')}.log", time.monotonic()
            run_stage(job, stage, min(limit_s, deadline - start), log)
            print(f"{name}: {time.monotonic() - start:.0f} s", file=sys.stderr)
            rows = stage.rows()
            (args.out / "table.txt").write_text(tabulate(rows))
    print(tabulate(rows), end="")
    sys.exit(any(row.verdict == FAILED for row in rows))
