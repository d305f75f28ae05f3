"""Compares a daemon's replies with those that were recorded from transformers."""

import platform
from pathlib import Path

import pytest

from . import model_cases as cases
from . import tiny

TOLERANCE = 0.02
NEAR_TIE = 2 * TOLERANCE

CPU_FLAGS = Path("/proc/cpuinfo").read_text().split()
ISAS = {"portable": None, "avx2": "avx2", "avx512": "avx512_vnni"}
if platform.machine() == "aarch64":
    ISAS = {"portable": None, "neon": "asimddp"}


def check_tiny(client, name, replies):
    for reply in replies:
        ids = tiny.random_ids(reply["prompt"], reply["size"])
        got = client.generate(
            tokens=ids, max_tokens=cases.REPLY_SIZE, logprobs=True, ignore_eos=True, temperature=0
        )
        assert got["tokens"] == reply["tokens"]
        assert got["logprobs"] == pytest.approx(reply["logprobs"], abs=TOLERANCE)
        worst = max(abs(a - b) for a, b in zip(got["logprobs"], reply["logprobs"], strict=True))
        print(f"{name}, {reply['size']} tokens in: logprobs differ by at most {worst:.4f}")


def count_greedy_like_transformers(client, conversations, replies):
    """Checks each reply up to transformers' first near tie, and counts the tokens checked."""
    n_compared = 0
    for messages, reply in zip(conversations, replies, strict=True):
        got = client.generate(
            messages=messages, max_tokens=cases.REAL_REPLY_SIZE, logprobs=True, temperature=0
        )
        assert got["usage"]["prompt_tokens"] == reply["prompt_tokens"]
        size = len(reply["tokens"])
        n = next((i for i, margin in enumerate(reply["margins"]) if margin < NEAR_TIE), size)
        assert got["tokens"][:n] == reply["tokens"][:n]
        assert got["logprobs"][:n] == pytest.approx(reply["logprobs"][:n], abs=TOLERANCE)
        answer = reply["text"].rpartition("</think>\n")[2]
        assert n < size or got["text"] == answer
        print(f"{n} of {size} tokens before a near tie; all equal: {got['text'] == answer}")
        n_compared += n
    return n_compared
