"""A workload, and a way to time any server on it from the outside."""

import random
import time
from collections.abc import Callable
from typing import NamedTuple

from tests.support.daemon import Client

Prompts = list[list[int]]
# Sends all the prompts at once, and returns when each has generated the given number of tokens.
Generate = Callable[[Prompts, int], None]


class Work(NamedTuple):
    """`streams` concurrent requests, each of `n_in` prompt tokens and `n_out` output tokens."""

    n_in: int
    n_out: int
    streams: int


class Rates(NamedTuple):
    """Tokens a second, over all the streams."""

    prefill: float
    decode: float
    peak_bytes: float = 0  # peak resident memory, or 0 if it was not measured


def prompt(rng: random.Random, size: int) -> list[int]:
    return rng.choices(range(100, 30000), k=size)


def generate_on(client: Client, prompts: Prompts, n_out: int) -> None:
    keys = {"max_tokens": n_out, "temperature": 0, "ignore_eos": True, "cache": False}
    for result in client.generate_all([{"tokens": prompt, **keys} for prompt in prompts]):
        if result.get("usage", {}).get("output_tokens") != n_out:
            raise RuntimeError(f"kvserved did other work than it was asked to: {result}")
    client.events.clear()


def measure(generate: Generate, work: Work, rng: random.Random) -> Rates:
    """Times a run with one output token, then a full run. The difference is the decode time.

    The result does not depend on how a server interleaves prefill and decode. Each run has new
    prompts, so nothing is cached.
    """

    def seconds(n_out: int) -> float:
        prompts = [prompt(rng, work.n_in) for _ in range(work.streams)]
        start = time.perf_counter()
        generate(prompts, n_out)
        return time.perf_counter() - start

    prefill, whole = seconds(1), seconds(work.n_out)
    return Rates(
        work.streams * work.n_in / prefill, work.streams * (work.n_out - 1) / (whole - prefill)
    )
