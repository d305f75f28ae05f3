"""Prefill and decode rates through the socket, taking turns with llama.cpp if it is given.

Run from the top of the source: python3 -m bench.throughput --help
"""

import argparse
import contextlib
import functools
import random
import statistics
from collections.abc import Callable
from pathlib import Path

from bench import peer
from bench.work import Generate, Prompts, Rates, Work, measure
from tests.support.daemon import Client, run_daemon

OURS = "kvserved"


def generate(client: Client, prompts: Prompts, n_out: int) -> None:
    keys = {"max_tokens": n_out, "temperature": 0, "ignore_eos": True, "cache": False}
    for result in client.generate_all([{"tokens": prompt, **keys} for prompt in prompts]):
        if result.get("usage", {}).get("output_tokens") != n_out:
            raise RuntimeError(f"kvserved did other work than it was asked to: {result}")
    client.events.clear()


def start_contestants(
    args: argparse.Namespace, work: Work, stack: contextlib.ExitStack
) -> dict[str, Callable[[], Rates]]:
    flags = ["--model", args.model, "--weights", args.weights, "--isa", args.isa]
    daemon = stack.enter_context(run_daemon(args.kvserved, *flags, "--threads", args.threads))
    servers: dict[str, Generate] = {OURS: functools.partial(generate, daemon.connect())}
    contestants: dict[str, Callable[[], Rates]] = {}
    for flash in ("on", "off") if args.peer else ():
        flags = peer.common_flags(args.gguf, args.threads, flash, work)
        server = stack.enter_context(peer.run_server(args.peer, flags, work))
        servers[f"llama-server -fa {flash}"] = server.generate
        contestants[f"llama-batched-bench -fa {flash}"] = functools.partial(
            peer.batched_bench, args.peer, flags, work
        )

    rng = random.Random(0)
    for name, run in servers.items():
        run([[100] * (work.n_in + work.n_out - 2)] * work.streams, 2)  # to commit its memory
        contestants[name] = functools.partial(measure, run, work, rng)
    return dict(sorted(contestants.items()))


def report(work: Work, runs: dict[str, list[Rates]]) -> None:
    print(f"\n{work.n_in} in, {work.n_out} out, {work.streams} at once: median tokens a second")
    medians = {}
    for name, rates in runs.items():
        columns = list(zip(*rates, strict=True))
        medians[name] = [statistics.median(column) for column in columns]
        cells = [
            f"{label} {statistics.median(column):6.0f} ({min(column):5.0f} to {max(column):5.0f})"
            for label, column in zip(Rates._fields, columns, strict=True)
        ]
        print(f"  {name:28}", *cells, sep="  ")
    ours = medians.pop(OURS)
    for i, label in enumerate(Rates._fields if medians else ()):
        print(f"  {label}: {ours[i] / max(m[i] for m in medians.values()):.2f}x the peer's best")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kvserved", type=Path, default=Path("build/kvserved"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--weights", default="q8_0")
    parser.add_argument("--isa", default="auto")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peer", type=Path, help="has llama-server and llama-batched-bench")
    parser.add_argument("--gguf", type=Path, help="the same model, for the peer")
    parser.add_argument(
        "--work",
        action="append",
        type=lambda text: Work(*map(int, text.split(","))),
        help="IN,OUT,STREAMS; repeatable (128,64,16 and 128,64,1)",
    )
    args = parser.parse_args()
    if bool(args.peer) != bool(args.gguf):
        parser.error("--peer and --gguf go together")

    for work in args.work or [Work(128, 64, 16), Work(128, 64, 1)]:
        with contextlib.ExitStack() as stack:
            contestants = start_contestants(args, work, stack)
            runs: dict[str, list[Rates]] = {name: [] for name in contestants}
            for _ in range(args.rounds):
                for name, run in contestants.items():
                    runs[name].append(run())
        report(work, runs)


if __name__ == "__main__":
    main()
