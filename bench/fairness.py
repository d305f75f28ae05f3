"""Measures how much one tenant's load delays another tenant.

There are two cases: a short prompt during a flood of requests, and a stream that is decoding when a
long prompt arrives.

Run as root, from the top of the source: python3 -m bench.fairness --help
"""

import argparse
import contextlib
import itertools
import os
import random
import statistics
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bench.sessions import WORDS
from bench.work import Work, prompt
from tests.support.daemon import Client, Daemon, User, run_daemon

HEAVY, LIGHT = User(61001, 61001), User(61002, 61002)
FLOOD = Work(n_in=128, n_out=64, streams=200)
SHORT_WORDS, LONG_TOKENS, BASELINE_TOKENS = 8, 4000, 100
PAUSE_S_MAX = 0.3
GREEDY_WITHOUT_EOS = {"temperature": 0, "ignore_eos": True}


class Sample(NamedTuple):
    ms: float
    steps: int
    n_prompt: int
    n_computed: int


def ask_short(client: Client, rng: random.Random) -> Sample:
    """Times a short prompt's first token. Only the start of the chat template is cached.

    A random pause comes first, so that the request may arrive at any point of a step.
    """
    time.sleep(rng.uniform(0, PAUSE_S_MAX))
    messages = [{"role": "user", "content": " ".join(rng.choices(WORDS, k=SHORT_WORDS))}]
    start = time.perf_counter()
    number = client.send(
        "generate", messages=messages, max_tokens=2, explain=True, **GREEDY_WITHOUT_EOS
    )
    client.wait(number, "token")
    ms = 1e3 * (time.perf_counter() - start)
    result = client.wait(number)
    explain = result["explain"]
    return Sample(
        ms, explain["steps"], result["usage"]["prompt_tokens"], explain["computed_tokens"]
    )


@contextlib.contextmanager
def submitted(client: Client, work: Work, rng: random.Random) -> Iterator[threading.Thread]:
    """Sends the workload, and yields a thread that runs until every reply has ended."""
    numbers = [
        client.send(
            "generate", tokens=prompt(rng, work.n_in), max_tokens=work.n_out, **GREEDY_WITHOUT_EOS
        )
        for _ in range(work.streams)
    ]
    reader = threading.Thread(target=lambda: [client.wait(n) for n in numbers], daemon=True)
    reader.start()
    yield reader
    reader.join()
    for result in map(client.wait, numbers):
        if result.get("usage", {}).get("output_tokens") != work.n_out:
            raise RuntimeError(f"kvserved did other work than it was asked to: {result}")


def report(name: str, samples: list[Sample], idle_ms: float) -> None:
    ms, steps = [sample.ms for sample in samples], [sample.steps for sample in samples]
    cells = [
        f"{label} {pick(ms):6.1f} ms ({pick(ms) / idle_ms:4.1f}x), {pick(steps):g} steps"
        for label, pick in (("median", statistics.median), ("worst", max))
    ]
    print(f"  {name:8}{len(samples):4} tries:", "; ".join(cells))


def measure_flood(daemon: Daemon, n_idle: int, rng: random.Random) -> None:
    heavy, light = daemon.connect(user=HEAVY), daemon.connect(user=LIGHT)
    ask_short(light, rng)
    idle = [ask_short(light, rng) for _ in range(n_idle)]
    flooded = []
    with submitted(heavy, FLOOD, rng) as reader:
        while (sample := ask_short(light, rng)) and reader.is_alive():
            flooded.append(sample)
    print(
        f"first token of a chat prompt of {idle[-1].n_prompt} tokens, {idle[-1].n_computed} new,",
        f"beside {FLOOD.streams} requests of {FLOOD.n_in} in and {FLOOD.n_out} out:",
    )
    for name, samples in (("idle", idle), ("flooded", flooded)):
        report(name, samples, statistics.median(sample.ms for sample in idle))


def measure_stream(daemon: Daemon, rng: random.Random) -> None:
    heavy, light = daemon.connect(user=HEAVY), daemon.connect(user=LIGHT)
    number = light.send("generate", tokens=prompt(rng, 32), **GREEDY_WITHOUT_EOS)

    def next_token() -> float:
        while (event := light.read())["event"] != "token":
            if event["event"] in ("done", "error"):
                raise RuntimeError(f"the stream ended before the long prompt: {event}")
        return time.perf_counter()

    earlier = [next_token() for _ in range(BASELINE_TOKENS)]
    later = earlier[-1:]
    with submitted(heavy, Work(LONG_TOKENS, 1, 1), rng) as reader:
        while reader.is_alive():
            later.append(next_token())
    light.call("cancel", target=number)
    usual = 1e3 * statistics.median(b - a for a, b in itertools.pairwise(earlier))
    gaps = [1e3 * (b - a) for a, b in itertools.pairwise(later)]
    print(
        f"  earlier median {usual:5.1f} ms; then median {statistics.median(gaps):6.1f} ms,",
        f"worst {max(gaps):6.1f} ms ({max(gaps) / usual:.1f}x);",
        f"the prompt took {later[-1] - later[0]:.1f} s",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kvserved", type=Path, default=Path("build/kvserved"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--weights", default="q8_0")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--idle-tries", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3, help="repeats of the stream case")
    args = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("only root can connect as two users")

    flags = ["--model", args.model, "--weights", args.weights, "--threads", args.threads]
    rng = random.Random(0)
    # Accepted drafts arrive together, which would make the stream's usual gap zero.
    with run_daemon(args.kvserved, "--shared", "--speculate=off", *flags) as daemon:
        measure_flood(daemon, args.idle_tries, rng)
        print(f"gaps in a stream, when a prompt of {LONG_TOKENS} tokens arrives:")
        for _ in range(args.rounds):
            measure_stream(daemon, rng)


if __name__ == "__main__":
    main()
