"""Measures prefill and decode rates through the socket, optionally against llama.cpp and ik.

Run from the top of the source: python3 -m bench.throughput --help
"""

import argparse
import functools
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from bench import peer
from bench.limits import Limits, TokenCost, measure_limits
from bench.work import Rates, Work, prompt
from tests.support.daemon import Client, Daemon, run_daemon

OURS = "kvserved"
PAGE_TOKENS = 16
Engines = dict[str, Callable[[], Rates]]


def seconds(client: Client, prompts: list[list[int]], n_out: int, n_cached: int) -> float:
    """Times a batch of prompts, and checks that each hit the cache for `n_cached` tokens."""
    keys = {"max_tokens": n_out, "temperature": 0, "ignore_eos": True}
    start = time.perf_counter()
    results = client.generate_all([{"tokens": tokens, **keys} for tokens in prompts])
    elapsed = time.perf_counter() - start
    for result in results:
        usage = result.get("usage", {})
        if (usage.get("output_tokens"), usage.get("cached_tokens")) != (n_out, n_cached):
            raise RuntimeError(f"kvserved did other work than it was asked to: {result}")
    client.events.clear()
    return elapsed


def measure(daemon: Daemon, client: Client, work: Work, rng: random.Random) -> Rates:
    """Follows llama-batched-bench: prefills all the prompts, then decodes on from their cache."""
    client.call("cache_clear")
    prompts = [prompt(rng, work.n_in) for _ in range(work.streams)]
    prefill = seconds(client, prompts, 1, 0)
    decode = seconds(client, [tokens + [100] for tokens in prompts], work.n_out, work.n_in)
    return Rates(
        work.streams * work.n_in / prefill,
        work.streams * work.n_out / decode,
        daemon.memory_bytes("VmHWM"),
    )


def choose_peers(args: argparse.Namespace, work: Work) -> Engines:
    """Tries each other engine's flags once, and keeps its best for prefill and for decode."""
    chosen: Engines = {}
    for name, folder in (("llama.cpp", args.llama), ("ik_llama.cpp", args.ik)):
        setups = {
            f"{name} {setup}": functools.partial(
                peer.run, folder, setup, args.gguf, args.threads, work
            )
            for setup in (peer.SETUPS[name] if folder else ())
        }
        trial_rates = {label: run() for label, run in setups.items()}
        for column in (0, 1) if trial_rates else ():
            best = max((rates[column], label) for label, rates in trial_rates.items())[1]
            chosen[best] = setups[best]
    return chosen


def report(runs: dict[str, list[Rates]]) -> Rates:
    medians = {}
    for name, rates in runs.items():
        columns = list(zip(*rates, strict=True))
        medians[name] = Rates(*map(statistics.median, columns))
        cells = [
            f"{label} {statistics.median(column):6.1f} ({min(column):4.0f} to {max(column):4.0f})"
            for label, column in zip(("prefill", "decode"), columns, strict=False)
        ]
        print(f"  {name:34}", *cells, f"peak {medians[name].peak_bytes / 1e6:4.0f} MB", sep="  ")
    ours = medians.pop(OURS)
    for i, label in enumerate(("prefill", "decode") if medians else ()):
        print(f"  {label}: {ours[i] / max(m[i] for m in medians.values()):.2f}x the peers' best")
    return ours


def parse_work(text: str) -> Work:
    work = Work(*map(int, text.split(",")))
    if work.n_in % PAGE_TOKENS:
        raise argparse.ArgumentTypeError(f"IN must be a multiple of {PAGE_TOKENS}")
    return work


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf", type=Path)
    parser.add_argument("work", nargs="+", type=parse_work, help="IN,OUT,STREAMS")
    parser.add_argument("--kvserved", type=Path, default=Path("build/kvserved"))
    parser.add_argument("--llama", type=Path, help="llama.cpp's build/bin")
    parser.add_argument("--ik", type=Path, help="ik_llama.cpp's build/bin")
    parser.add_argument("--isa", default="auto")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    token_cost = TokenCost(args.gguf)
    flags = ["--model", args.gguf, "--isa", args.isa, "--threads", args.threads]
    for work in args.work:
        print(f"{work.n_in} in, {work.n_out} out, {work.streams} at once: median tokens a second")
        with run_daemon(args.kvserved, *flags, "--backend=cpu", "--speculate=off") as daemon:
            ours = functools.partial(measure, daemon, daemon.connect(), work, random.Random(0))
            ours()  # to load the model
            engines: Engines = {OURS: ours, **choose_peers(args, work)}
            runs: dict[str, list[Rates]] = {name: [] for name in engines}
            probes = []
            for _ in range(args.rounds):
                probes.append(measure_limits(args.threads))
                for name, run in engines.items():
                    runs[name].append(run())
        limits = Limits(*map(statistics.median, zip(*probes, strict=True)))
        print(" ", token_cost.describe(work, report(runs), limits))
        print(
            "  of {:.1f} GB, {:.0f} G byte and {:.0f} G float products a second".format(
                *(limit / 1e9 for limit in limits)
            ),
            flush=True,
        )


if __name__ == "__main__":
    main()
