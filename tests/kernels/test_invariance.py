"""A reply depends on its request and nothing else: not one bit of a logprob may change."""

import pytest

from support import expert_cases, tiny
from support.drafts import count, is_tested
from support.invariance import REQUESTS
from support.status import preempts, status_when

SHAPE = {"model_type": "qwen3", "head_dim": 24, "num_attention_heads": 6, "num_hidden_layers": 3}
SHAPE["max_position_embeddings"] = 2**20  # so that a reply without a limit outlasts its test
EXPERTS = SHAPE | expert_cases.QWEN | {"num_experts": 9, "experts": "fused"}
PAGE_BYTES = 16 * 3 * 2 * (24 + 32) * 2  # at most


def bits(results):
    return [(result["tokens"], [x.hex() for x in result["logprobs"]]) for result in results]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {
        "dense": tiny.write_model(tmp_path_factory.mktemp("model"), SHAPE),
        "experts": expert_cases.write_model(tmp_path_factory.mktemp("experts"), EXPERTS),
    }


@pytest.fixture(params=["dense native", "dense q8_0", "experts q8_0"])
def variant(request):
    """A kind of model, and its --weights."""
    return request.param


def model_flags(folders, variant):
    kind, weights = variant.split()
    return ["--model", folders[kind], "--weights", weights]


@pytest.fixture
def connect(serve, folders, variant):
    return lambda *flags: serve(*model_flags(folders, variant), *flags).connect()


@pytest.fixture
def alone(connect, references, variant):
    if variant not in references:
        client = connect("--threads", 1, "--step-tokens", 1024, "--speculate", "off")
        references[variant] = bits([client.generate(**r, cache=False) for r in REQUESTS])
    return references[variant]


def test_batched(connect, alone):
    assert bits(connect().generate_all(REQUESTS)) == alone


@pytest.mark.parametrize("step_tokens", [1, 7, 33])
def test_chunked(connect, alone, step_tokens):
    assert bits(connect("--step-tokens", step_tokens).generate_all(REQUESTS)) == alone


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_with_other_thread_counts(connect, alone, threads):
    client = connect("--threads", threads)
    assert bits(client.generate_all(REQUESTS)) == alone
    assert bits([client.generate(**REQUESTS[9])]) == [alone[9]]  # whose attention is split


def test_cached(connect, alone):
    client = connect()
    client.generate_all(REQUESTS)
    results = client.generate_all(REQUESTS)
    for request, result in zip(REQUESTS, results, strict=True):
        assert result["usage"]["cached_tokens"] == (len(request["tokens"]) - 1) // 16 * 16
    assert bits(results) == alone


@pytest.mark.parametrize("cache", [True, False])
def test_preempted_and_evicted(connect, alone, cache):
    client = connect("--kv-memory", 40 * PAGE_BYTES)

    def work():
        for _ in range(2):
            assert bits(client.generate_all([r | {"cache": cache} for r in REQUESTS])) == alone

    assert preempts(client, work)


def test_paused(connect):
    client = connect("--speculate", "off")
    request = REQUESTS[5] | {"max_tokens": None}
    number = client.send("generate", **request)
    for _ in range(5):
        client.events.clear()
        client.wait(number, "token")
        assert client.call("pause", target=number)["found"]
        status_when(client, lambda status: not status["running"])
        client.call("resume", target=number)
    client.events.clear()
    while len(client.events.get(number, [])) < 100:
        client.read()
    client.call("cancel", target=number)
    result = client.wait(number)
    expected = client.generate(**request | {"max_tokens": len(result["tokens"])}, cache=False)
    assert bits([result]) == bits([expected])


@pytest.fixture(scope="module")
def stammerers(tmp_path_factory):
    weights = expert_cases.random_weights(tiny.BASE | EXPERTS)
    return {
        "dense": tiny.write_stammerer(tmp_path_factory.mktemp("stammerer"), SHAPE),
        "experts": tiny.write_stammerer(
            tmp_path_factory.mktemp("experts"), EXPERTS, weights=weights
        ),
    }


@pytest.fixture
def speculate(serve, stammerers, variant, clock):
    """The clock stands still, since a slow step would leave no budget for drafts."""
    flags = [*model_flags(stammerers, variant), "--threads", 1, "--speculate"]
    return lambda mode, *more: serve(*flags, mode, *more, clock=clock).connect()


@pytest.mark.parametrize(
    ("variant", "kv_type"),
    [("dense native", "f16"), ("dense q8_0", "q8"), ("experts native", "f16")],
)
def test_speculated(speculate, kv_type):
    """Alone, so that each kind of sampling has drafts; then all at once, with preemption."""
    expected = bits(speculate("off", "--kv-type", kv_type).generate_all(REQUESTS))
    client = speculate("auto", "--kv-type", kv_type, "--kv-memory", 40 * PAGE_BYTES)
    results = [client.generate(**request) for request in REQUESTS]
    assert bits(results) == expected and is_tested(results)
    for temperature in {request["temperature"] for request in REQUESTS}:
        pairs = zip(REQUESTS, results, strict=True)
        assert count([r for ask, r in pairs if ask["temperature"] == temperature], "accepted")
    while not client.call("status")["preemptions"]:
        results = client.generate_all(REQUESTS)
        assert bits(results) == expected and is_tested(results)


@pytest.mark.parametrize("variant", ["dense native"])
def test_speculated_and_paused(speculate, clock):
    client = speculate("auto")
    request = REQUESTS[2] | {"max_tokens": None}
    number = client.send("generate", **request)
    for _ in range(5):
        client.events.clear()
        while len(client.events.get(number, [])) < 30:
            client.read()
        assert client.call("pause", target=number)["found"]
        clock.advance(1)  # A pause that comes soon after a resume is put off.
        status_when(client, lambda status: not status["running"])
        client.call("resume", target=number)
    client.call("cancel", target=number)
    result = client.wait(number)
    expected = speculate("off").generate(**request | {"max_tokens": len(result["tokens"])})
    assert bits([result]) == bits([expected]) and is_tested([result])


def test_beside_another_model_in_one_small_budget(connect, alone, model):
    client = connect("--model", model, "--kv-memory", 40 * PAGE_BYTES)
    mixed = [r | extra for r in REQUESTS for extra in ({}, {"model": str(model)})]
    results = client.generate_all(mixed)
    assert bits(results[::2]) == alone
    assert all(len(result["tokens"]) == 90 for result in results[1::2])
    models = client.call("status")["models"]
    assert sum(m["kv"]["committed_bytes"] for m in models) <= 40 * PAGE_BYTES
