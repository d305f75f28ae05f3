"""Checks and times kvserved on this host, and prints one table, with the failures last.

Models take 37 GB under $TMPDIR, or by default in /dev/shm if memory is plentiful. Choose the GPU
with CUDA_VISIBLE_DEVICES. The exit status is 1 if a check failed; a missed target is no failure.
"""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bench.bundle import accuracy, checks, invariance, kernels, oracle, report, speed, weights
from bench.bundle.models import MODELS, Model
from bench.bundle.runner import Job, run_stage, time_limit
from bench.bundle.stage import FAILED, SKIPPED, Stage

CLEANUP_S = 15  # for killing the last stage and removing the models
MODELS_BYTES = sum(model.file_bytes() for model in MODELS)


class Suite(NamedTuple):
    """A stage that a row of MODELS can ask for."""

    run: Callable[[Stage, Model], None]
    work_s: float
    n_loads: int  # how often it loads the model's file; 0 if it does not use that


SUITES = {
    "speed": Suite(speed.time_streams, 25, 1),
    "context": Suite(speed.time_long_prompts, 15, 1),
    "invariance": Suite(invariance.check, 15, 3),
    "accuracy": Suite(accuracy.check, 20, 0),
    "profile": Suite(kernels.profile, 5, 3),
    "recurrence": Suite(kernels.time_recurrence, 5, 1),
    "by type": Suite(kernels.time_formats, 60, 0),
    "transformers": Suite(oracle.time_transformers, 45, 0),
}


def run_suite(suite: Suite, model: Model, stage: Stage) -> None:
    suite.run(stage, model.shrunken() if stage.small else model)


def model_jobs(model: Model) -> Iterator[tuple[str, Job]]:
    """The shares allow 2 s a gigabyte to write the model, and 1 s to load it."""
    gigabytes, writer = model.file_bytes() / 1e9, f"{model.name} weights"
    if any(SUITES[name].n_loads for name in model.suites + model.optional):
        optional = not any(SUITES[name].n_loads for name in model.suites)
        write = partial(run_suite, Suite(weights.write_shared, 0, 0), model)
        yield writer, Job(write, 3 + 2 * gigabytes, optional)
    for name in model.suites + model.optional:
        suite = SUITES[name]
        share_s = suite.work_s + suite.n_loads * (2 + gigabytes)
        run, needs = partial(run_suite, suite, model), writer if suite.n_loads else ""
        yield f"{model.name} {name}", Job(run, share_s, name in model.optional, needs)


def all_jobs() -> dict[str, Job]:
    jobs = {
        "start": Job(checks.start, 10),
        "self-test": Job(checks.self_test, 20),
        "card": Job(oracle.measure_card, 25),
        **{name: job for model in MODELS for name, job in model_jobs(model)},
        "logprobs": Job(oracle.check_logprobs, 50),
        "memcheck": Job(partial(checks.sanitize, tool="memcheck"), 45),
    }
    return dict(sorted(jobs.items(), key=lambda item: item[1].optional))


def choose_jobs(only: list[str], skip: list[str]) -> dict[str, Job]:
    """Adds `start`, which may have to build the module, and the stages that write models."""
    jobs = all_jobs()
    for text in only + skip:
        if not any(text in name for name in jobs):
            raise ValueError(f"no stage matches '{text}'; see --list")
    names = {name for name in jobs if any(text in name for text in only or [""])}
    names -= {name for name in jobs if any(text in name for text in skip)}
    if not only:
        names -= {job.needs for job in jobs.values()}
    names |= {"start", *(jobs[name].needs for name in names)}
    return {
        name: job._replace(optional=job.optional and not only)
        for name, job in jobs.items()
        if name in names
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=Path("results"), help="for the table and the logs (results)")
    add("--list", action="store_true", help="print the chosen stages and their shares of the time")
    add("--only", action="append", default=[], metavar="TEXT", help="stages with this in the name")
    add("--skip", action="append", default=[], metavar="TEXT", help="leave such stages out")
    add("--seconds", type=float, default=480, help="the limit for the whole run (480)")
    add("--backend", choices=["cuda", "cpu"], default="cuda", help="cpu implies --small")
    add("--small", action="store_true", help="rehearse, with small models and workloads")
    add("--rebuild", action="store_true", help="build the CUDA module from source/ with nvcc")
    add("flags", nargs="*", help="after --, more options for kvserved")
    args = parser.parse_args()
    args.small |= args.backend == "cpu"
    try:
        args.jobs = choose_jobs(args.only, args.skip)
    except ValueError as error:
        parser.error(str(error))
    return args


def place_for_models() -> str | None:
    """Prefers memory, since a slow disk could take the whole run to write the models."""
    memory_bytes = os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if "TMPDIR" in os.environ or memory_bytes < 3 * MODELS_BYTES:
        return None
    has_room = os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > MODELS_BYTES
    return "/dev/shm" if has_room else None


def run(args: argparse.Namespace, folder: Path) -> bool:
    """Writes the report after each stage, in case this process is killed. True if none failed."""
    deadline = time.monotonic() + args.seconds - CLEANUP_S
    (logs := folder / "logs").mkdir()
    queue, failed = list(args.jobs.items()), set()
    while queue:
        (name, job), start = queue.pop(0), time.monotonic()
        stage = Stage(name, folder, args.backend, args.flags, args.rebuild, args.small)
        limit_s = time_limit(job, [job for _, job in queue], deadline - start)
        if name == "start":  # Nothing works without the module, which may have to be compiled.
            limit_s = max(limit_s, args.seconds / 3)
        if job.needs in failed:
            stage.report("the stage", "its model was not written", SKIPPED)
        else:
            run_stage(job, stage, limit_s, logs / f"{name.replace(' ', '-')}.log")
        failed |= {row.stage for row in stage.rows() if row.verdict in (FAILED, SKIPPED)}
        progress = f"{name}: {time.monotonic() - start:.0f} s of {limit_s:.0f}"
        print(progress, file=sys.stderr)
        with (logs / "times.log").open("a") as file:
            print(progress, file=file)
        table = report.write(stage.rows(), logs, args.out)
    print(table, end="")
    return all(row.verdict != FAILED for row in stage.rows())


def main() -> None:
    args = parse_arguments()
    if args.list:
        for name, job in args.jobs.items():
            print(f"{name:24}{job.share_s:4.0f} s", *["if time is left"] * job.optional)
        return
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    os.environ["HF_HUB_OFFLINE"] = "1"
    args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=None if args.small else place_for_models()) as folder:
        sys.exit(0 if run(args, Path(folder)) else 1)
