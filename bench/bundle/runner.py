"""Runs stages one after another, each in its own process group and within its share of the time."""

import contextlib
import faulthandler
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bench.bundle.stage import FAILED, SKIPPED, Stage


class Job(NamedTuple):
    run: Callable[[Stage], None]
    share_s: float  # about twice what the stage should take on an H100
    optional: bool = False  # runs only in time that is left over, unless it is chosen by name
    needs: str = ""  # the stage that writes its model


def time_limit(job: Job, later: list[Job], left_s: float) -> float:
    """The seconds that `job` may take, or 0 if it is optional and its share does not fit.

    Every later stage that is not optional keeps its share, so a stage that hangs starves none.
    A stage may overrun by half of the unreserved time, which leaves some for the next slow one.
    If the shares exceed the time, all shrink in proportion.
    """
    reserved_s = job.share_s + sum(other.share_s for other in later if not other.optional)
    if left_s >= reserved_s:
        return job.share_s + (left_s - reserved_s) / 2
    return 0 if job.optional else max(left_s, 0) * job.share_s / reserved_s


def enter(job: Job, stage: Stage, limit_s: float, log: Path) -> None:
    os.setsid()
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.stdout = sys.stderr = open(2, "w", buffering=1)  # noqa: SIM115
    faulthandler.dump_traceback_later(0.95 * limit_s)  # shows where a stage hangs
    tempfile.tempdir = str(stage.scratch)
    with stage.attempt("the stage"):
        job.run(stage)


def run_stage(job: Job, stage: Stage, limit_s: float, log: Path) -> None:
    """Kills the stage's whole process group at the end, so that no child stays on the GPU."""
    if limit_s <= 0:
        return stage.report("the stage", "no time was left", SKIPPED if job.optional else FAILED)
    stage.scratch.mkdir(exist_ok=True)
    fork = multiprocessing.get_context("fork")
    process = fork.Process(target=enter, args=(job, stage, limit_s, log))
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
        with log.open("ab") as file:  # A daemon that was killed has left its log behind.
            file.writelines(path.read_bytes() for path in stage.scratch.glob("*/log"))
        shutil.rmtree(stage.scratch, ignore_errors=True)
    if status is None:
        stage.report("the stage", f"stopped after {limit_s:.0f} s", FAILED)
    elif status != 0:
        stage.report("the stage", f"ended with status {status}", FAILED)
