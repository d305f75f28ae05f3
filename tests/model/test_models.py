"""Replies and logprobs against transformers', as oracle/models.py recorded them."""

import collections
import json
import statistics

import pytest

from support import model_cases as cases
from support import tiny
from support.paths import DATA, SANITIZED, real_model
from support.replies import CPU_FLAGS, ISAS, check_tiny, count_greedy_like_transformers

EXPECTED = json.loads((DATA / "models.json").read_text())
# Eight bits move a logprob by up to 0.2, on `ref` too, and each instruction set in its own way.
Q8_NEAR_TIE, Q8_MEAN_ERROR = 0.5, 0.05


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
