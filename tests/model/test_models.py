"""Replies and logprobs against transformers', as oracle/models.py recorded them."""

import collections
import json
import platform
import statistics
from pathlib import Path

import pytest

from support import model_cases as cases
from support import tiny
from support.paths import DATA, SANITIZED, real_model

EXPECTED = json.loads((DATA / "models.json").read_text())
TOLERANCE = 0.02
NEAR_TIE = 2 * TOLERANCE
# Eight bits move a logprob by up to 0.2, on `ref` too, and each instruction set in its own way.
Q8_NEAR_TIE, Q8_MEAN_ERROR = 0.5, 0.05

CPU_FLAGS = Path("/proc/cpuinfo").read_text().split()
ISAS = {"portable": None, "avx2": "avx2", "avx512": "avx512_vnni"}
if platform.machine() == "aarch64":
    ISAS = {"portable": None, "neon": "asimddp"}


def check_tiny(client, name, replies):
    for reply in replies:
        ids = tiny.random_ids(reply["prompt"], reply["size"])
        got = client.generate(
            tokens=ids, max_tokens=cases.REPLY_SIZE, logprobs=True, ignore_eos=True
        )
        assert got["tokens"] == reply["tokens"]
        assert got["logprobs"] == pytest.approx(reply["logprobs"], abs=TOLERANCE)
        worst = max(abs(a - b) for a, b in zip(got["logprobs"], reply["logprobs"], strict=True))
        print(f"{name}, {reply['size']} tokens in: logprobs differ by at most {worst:.4f}")


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("name", cases.TINY)
def test_tiny_model_on_cpu(serve, tmp_path, name, isa):
    if ISAS[isa] and ISAS[isa] not in CPU_FLAGS:
        pytest.skip(f"this processor has no {isa}")
    folder = tiny.write_model(tmp_path, *cases.TINY[name])
    check_tiny(serve("--model", folder, "--isa", isa).connect(), name, EXPECTED[name])


@pytest.mark.parametrize("name", cases.TINY)
def test_tiny_model_on_ref(serve, tmp_path, name):
    folder = tiny.write_model(tmp_path, *cases.TINY[name])
    replies = EXPECTED[name] if name == "llama2-linear" else EXPECTED[name][:-1]
    check_tiny(serve("--model", folder, "--backend", "ref").connect(), name, replies)


@pytest.mark.parametrize("index", range(len(cases.SAMPLINGS)))
def test_draws_follow_transformers_distribution(serve, model, index):
    expected = {int(token): p for token, p in EXPECTED["sampling"][index].items()}
    request = {"tokens": cases.SAMPLING_PROMPT, "max_tokens": 1, "top_k": 0}
    request |= cases.SAMPLINGS[index]
    client, n = serve("--model", model).connect(), 1000
    results = client.generate_all([{**request, "seed": seed} for seed in range(n)])
    counts = collections.Counter(result["tokens"][0] for result in results)
    assert set(counts) <= set(expected)
    assert set(counts) >= {token for token, p in expected.items() if p > 0.015}
    for token, p in expected.items():
        assert abs(counts[token] - n * p) < 4 * (n * p) ** 0.5 + 2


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


def test_real_model_is_greedy_like_transformers(serve):
    client = serve("--model", real_model()).connect()
    assert count_greedy_like_transformers(client, cases.CONVERSATIONS, EXPECTED["real"]) > 60


@pytest.mark.skipif(SANITIZED, reason="a model of 3B parameters is too slow under a sanitizer")
def test_real_smollm3_is_greedy_like_transformers(serve):
    client = serve("--model", real_model(cases.SMOLLM3)).connect()
    replies = EXPECTED["real smollm3"]
    assert count_greedy_like_transformers(client, cases.SMOLLM3_CONVERSATIONS, replies) > 48


def test_real_model_in_q8_follows_transformers_and_stays_within_its_memory(serve):
    daemon = serve("--model", real_model(), "--weights", "q8_0")
    client = daemon.connect()
    errors = []
    for messages, reply in zip(cases.CONVERSATIONS, EXPECTED["real"], strict=True):
        got = client.generate(messages=messages, max_tokens=cases.REAL_REPLY_SIZE, logprobs=True)
        for i, token in enumerate(reply["tokens"]):
            if got["tokens"][i] != token:
                assert reply["margins"][i] < Q8_NEAR_TIE
                break
            errors.append(abs(got["logprobs"][i] - reply["logprobs"][i]))
    print(
        f"{len(errors)} tokens, whose logprobs differ by {statistics.mean(errors):.4f} on average"
    )
    assert statistics.mean(errors) < Q8_MEAN_ERROR

    loaded = client.call("status")["models"][0]
    assert loaded["weight_bytes"] < 0.54 * (real_model() / "model.safetensors").stat().st_size
    if not SANITIZED:
        in_use = loaded["weight_bytes"] + loaded["kv"]["committed_bytes"]
        assert daemon.memory_bytes("VmHWM") < 1.15 * in_use + 100e6
