"""What one tenant's load costs another: a short prompt in a flood, a stream beside a long prompt.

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
SHORT_WORDS, LONG_TOKENS, EARLIER_TOKENS = 8, 4000, 100
PAUSE_S_MAX = 0.3
FORCED = {"temperature": 0, "ignore_eos": True}


class Trial(NamedTuple):
    ms: float
    steps: int
    n_prompt: int
    n_computed: int


def ask_short(client: Client, rng: random.Random) -> Trial:
    """After a pause, to arrive at any point of a step. Only the template's start is cached."""
    time.sleep(rng.uniform(0, PAUSE_S_MAX))
    messages = [{"role": "user", "content": " ".join(rng.choices(WORDS, k=SHORT_WORDS))}]
    start = time.perf_counter()
    number = client.send("generate", messages=messages, max_tokens=2, explain=True, **FORCED)
    client.wait(number, "token")
    ms = 1e3 * (time.perf_counter() - start)
    result = client.wait(number)
    explain = result["explain"]
    return Trial(ms, explain["steps"], result["usage"]["prompt_tokens"], explain["computed_tokens"])


@contextlib.contextmanager
def submitted(client: Client, work: Work, rng: random.Random) -> Iterator[threading.Thread]:
    """Sends the work, and gives a thread that reads until all of it is done."""
    numbers = [
        client.send("generate", tokens=prompt(rng, work.n_in), max_tokens=work.n_out, **FORCED)
        for _ in range(work.streams)
    ]
    reader = threading.Thread(target=lambda: [client.wait(n) for n in numbers], daemon=True)
    reader.start()
    yield reader
    reader.join()
    for result in map(client.wait, numbers):
        if result.get("usage", {}).get("output_tokens") != work.n_out:
            raise RuntimeError(f"kvserved did other work than it was asked to: {result}")


def report(name: str, trials: list[Trial], idle_ms: float) -> None:
    ms, steps = [trial.ms for trial in trials], [trial.steps for trial in trials]
    cells = [
        f"{label} {pick(ms):6.1f} ms ({pick(ms) / idle_ms:4.1f}x), {pick(steps):g} steps"
        for label, pick in (("median", statistics.median), ("worst", max))
    ]
    print(f"  {name:8}{len(trials):4} tries:", "; ".join(cells))


def measure_flood(daemon: Daemon, n_idle: int, rng: random.Random) -> None:
    heavy, light = daemon.connect(user=HEAVY), daemon.connect(user=LIGHT)
    ask_short(light, rng)
    idle = [ask_short(light, rng) for _ in range(n_idle)]
    flooded = []
    with submitted(heavy, FLOOD, rng) as reader:
        while (trial := ask_short(light, rng)) and reader.is_alive():
            flooded.append(trial)
    print(
        f"first token of a chat prompt of {idle[-1].n_prompt} tokens, {idle[-1].n_computed} new,",
        f"beside {FLOOD.streams} requests of {FLOOD.n_in} in and {FLOOD.n_out} out:",
    )
    for name, trials in (("idle", idle), ("flooded", flooded)):
        report(name, trials, statistics.median(trial.ms for trial in idle))


def measure_stream(daemon: Daemon, rng: random.Random) -> None:
    heavy, light = daemon.connect(user=HEAVY), daemon.connect(user=LIGHT)
    number = light.send("generate", tokens=prompt(rng, 32), **FORCED)

    def next_token() -> float:
        while (event := light.read())["event"] != "token":
            if event["event"] in ("done", "error"):
                raise RuntimeError(f"the stream ended before the long prompt: {event}")
        return time.perf_counter()

    earlier = [next_token() for _ in range(EARLIER_TOKENS)]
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
    parser.add_argument("--rounds", type=int, default=3, help="of the stream")
    args = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("only root can connect as two users")

    flags = ["--model", args.model, "--weights", args.weights, "--threads", args.threads]
    rng = random.Random(0)
    with run_daemon(args.kvserved, "--shared", *flags) as daemon:
        measure_flood(daemon, args.idle_tries, rng)
        print(f"gaps in a stream, when a prompt of {LONG_TOKENS} tokens arrives:")
        for _ in range(args.rounds):
            measure_stream(daemon, rng)


if __name__ == "__main__":
    main()
