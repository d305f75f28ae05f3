"""kvserved's speed through its socket, beside the GPU's peak rates; and time per kernel."""

import contextlib
import functools
import random
import re
import statistics
import struct
from collections.abc import Iterator

import msgpack

from bench.bundle import models
from bench.bundle.stage import Stage
from bench.work import Generate, Work, generate_on, measure, prompt
from tests.support.daemon import Client, Daemon, Event

LONE, PREFILL, MANY = "a lone stream", "prefill", "256 streams"
WORKS = {LONE: Work(128, 128, 1), PREFILL: Work(2048, 2, 4), MANY: Work(128, 128, 256)}
CPU_WORKS = {LONE: Work(16, 32, 1), PREFILL: Work(256, 2, 2), MANY: Work(8, 8, 256)}
# For the 8B shape on an H100: per cent of the bandwidth, per cent of cuBLAS, and tokens a second.
TARGETS = {LONE: 75, PREFILL: 60, MANY: 12_000}
FLAGS = ["--max-seqs", 256, "--context", 4096, "--speculate", "off"]
N_ROUNDS = 3


class TokenSkippingClient(Client):
    """Skips token events undecoded, as msgpack in pure Python would not keep up with a GPU."""

    TOKEN = msgpack.packb("event") + msgpack.packb("token")

    def read(self) -> Event:
        while header := self.input.read(4):
            body = self.input.read(struct.unpack(">I", header)[0])
            if self.TOKEN not in body[:32]:
                event: Event = msgpack.unpackb(body)
                self.events.setdefault(event["id"], []).append(event)
                return event
        raise EOFError("kvserved closed the connection")


def works(stage: Stage) -> dict[str, Work]:
    return WORKS if stage.on_gpu else CPU_WORKS


def rate(generate: Generate, name: str, work: Work, rng: random.Random) -> float:
    """Tokens a second. Many streams' output is counted over all the time, their prefill too."""
    rates = measure(generate, work, rng)
    if name == MANY:
        return work.n_out / (work.n_in / rates.prefill + (work.n_out - 1) / rates.decode)
    return rates.prefill if name == PREFILL else rates.decode


def run_once(generate: Generate, work: Work, n_out: int) -> None:
    rng = random.Random(1)
    generate([prompt(rng, work.n_in) for _ in range(work.streams)], n_out)


@contextlib.contextmanager
def serve(stage: Stage, model: str, *flags: str) -> Iterator[tuple[Daemon, Generate]]:
    with stage.serve(stage.folder / model, *FLAGS, *flags) as daemon:
        daemon.clients.append(client := TokenSkippingClient(daemon.path))
        yield daemon, functools.partial(generate_on, client)


def time_kvserved(stage: Stage, shape: str) -> None:
    config, rng = models.config_of(stage, shape), random.Random(0)
    limits = {
        LONE: ("copy bandwidth", models.decode_bytes(config)),
        PREFILL: ("cuBLAS rate", models.prefill_flops(config)),
    }
    with serve(stage, shape) as (_, generate):
        for name, work in works(stage).items():
            run_once(generate, work, work.n_out)  # to record the graphs
            ours = statistics.median(rate(generate, name, work, rng) for _ in range(N_ROUNDS))
            stage.save_figure(f"{shape} {name}", ours)
            text, score, unit = f"{ours:,.0f} tokens/s", ours, ""
            if name in limits:
                limit, cost = limits[name]
                if not (peak := stage.load_figure(limit)):
                    stage.report(name, f"{text}; the {limit} is unknown")
                    continue
                score, unit = 100 * ours * cost / peak, "%"
                text += f", {score:.1f}% of the {limit}"
            verdict = "met" if score >= TARGETS[name] else "missed"
            target = f"H100 target of {TARGETS[name]:,}{unit} {verdict}"
            stage.report(name, text, target if shape == "8B" and stage.on_gpu else "")


def parse_profile(log: str) -> list[tuple[float, int, str]]:
    """Milliseconds, calls and name of each kernel, slowest first."""
    lines = re.findall(r"^kvserved: profile: (.+?) +(\d+) +([\d.]+)$", log, re.MULTILINE)
    kernels = {name: (float(ms), int(n_calls), name) for name, n_calls, ms in lines}
    return sorted((kernel for kernel in kernels.values() if kernel[1] > 0), reverse=True)


def profile_work(stage: Stage, model: str, work: Work) -> list[tuple[float, int, str]]:
    """Starts a daemon for this work alone, since a profile is only totals, logged at exit."""
    with serve(stage, model, *(["--profile"] if stage.on_gpu else [])) as (daemon, generate):
        run_once(generate, work, work.n_out)
        daemon.process.terminate()
        daemon.process.wait()
        kernels = parse_profile(daemon.log())
    if stage.on_gpu and not kernels:
        raise RuntimeError("kvserved logged no profile")
    return kernels


def profile(stage: Stage, shape: str) -> None:
    for name, work in works(stage).items():
        kernels = profile_work(stage, shape, work)
        if not stage.on_gpu:
            stage.report(name, "time per kernel needs a GPU", "skipped")
        total = sum(ms for ms, _, _ in kernels)
        for ms, n_calls, kernel in kernels:
            each = f"{n_calls:6} x {1000 * ms / n_calls:8.1f} us"
            stage.report(f"{name}: {kernel}", f"{ms:8.1f} ms {ms / total:4.0%} {each}")
