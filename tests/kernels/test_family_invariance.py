"""As test_invariance.py, for recurrent layers, sliding windows and experts."""

import numpy as np
import pytest

from support.cache_families import FAMILIES, sequence_bytes, write_stammerer
from support.drafts import is_tested
from support.invariance import REQUESTS
from support.sessions import bits, settle, stop
from support.status import preempts

LONGEST = max(len(request["tokens"]) + request["max_tokens"] for request in REQUESTS)


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def folder(tmp_path_factory, family):
    return write_stammerer(tmp_path_factory.mktemp(family), family)


@pytest.fixture
def run(start, folder, family):
    """One family also has quantised weights and KV."""
    formats = ["--weights", "q8_0", "--kv-type", "q8"] if family == "window-only" else []
    return lambda *flags, **keys: start("--threads", 1, *formats, *flags, model=folder, **keys)


@pytest.fixture
def reference(run, references, family):
    """Each request's reply when it runs alone, and a pool that just holds the longest."""
    if family not in references:
        daemon = run("--step-tokens", 1024, "--speculate", "off")
        results = [daemon.connect().generate(**request, cache=False) for request in REQUESTS]
        stop(daemon)
        daemon = run()
        references[family] = bits(results), sequence_bytes(daemon.connect(), LONGEST + 48)
        stop(daemon)
    return references[family]


def n_reusable(request):
    return (len(request["tokens"]) - 1) // 16 * 16


def test_batched_and_then_cached(run, reference):
    client = run("--threads", 3).connect()
    assert bits(client.generate_all(REQUESTS)) == reference[0]
    results = client.generate_all(REQUESTS)
    assert bits(results) == reference[0]
    assert [r["usage"]["cached_tokens"] for r in results] == list(map(n_reusable, REQUESTS))


@pytest.mark.parametrize("step_tokens", [7, 33])
def test_chunked(run, reference, step_tokens):
    client = run("--step-tokens", step_tokens).connect()
    assert bits(client.generate_all(REQUESTS)) == reference[0]


def test_drafted_and_preempted(run, reference, clock):
    """The clock stands still, since a slow step would leave no budget for drafts."""
    alone, small = reference
    client = run("--kv-memory", small, clock=clock).connect()
    results = [client.generate(**request) for request in REQUESTS]
    assert bits(results) == alone and is_tested(results)

    def work():
        # Later requests outrank earlier ones, and so preempt them.
        ranks = ["batch", "normal", "interactive"]
        requests = [
            request | {"cache": i % 2 == 0, "priority": ranks[i * 3 // len(REQUESTS)]}
            for i, request in enumerate(REQUESTS)
        ]
        numbers = client.send_all("generate", requests[:4])
        client.wait(numbers[0], "token")
        numbers += client.send_all("generate", requests[4:])
        assert bits(map(client.wait, numbers)) == alone

    assert preempts(client, work)


@pytest.mark.parametrize(("tier", "ram"), [("ram", "64M"), ("disk", 0)])
def test_resumed_from_a_lower_tier(run, reference, tier, ram):
    alone, small = reference
    client = run("--kv-memory", small, "--kv-ram", ram).connect()
    for i in (4, 9):
        client.generate(**REQUESTS[i])
        client.generate(tokens=[i] * (LONGEST + 40), max_tokens=1, cache=False)
        settle(client)
        result = client.generate(**REQUESTS[i], explain=True)
        assert bits([result]) == [alone[i]]
        assert result["explain"][f"{tier}_tokens"] == n_reusable(REQUESTS[i])


def test_restarted(run, reference):
    daemon = run()
    daemon.connect().generate(**REQUESTS[9], cache_key="k")
    stop(daemon)
    result = run().connect().generate(**REQUESTS[9], explain=True)
    assert bits([result]) == [reference[0][9]]
    assert result["explain"]["disk_tokens"] == n_reusable(REQUESTS[9])


def test_a_quantised_cache_is_smaller_near_f16_and_as_invariant(start, folder):
    long, scores, sizes = REQUESTS[9], [], []
    for kind in ("f16", "q8"):
        daemon = start("--kv-type", kind, "--speculate", "off", "--kv-disk", 0, model=folder)
        client = daemon.connect()
        scores.append(client.call("score", tokens=long["tokens"])["logprobs"])
        sizes.append(client.call("plan", context=2000)["sequence_bytes"])
        if kind == "q8":
            alone = bits(client.generate(**request, cache=False) for request in REQUESTS)
        stop(daemon)
    error = np.median(np.abs(np.subtract(*scores)))
    print(f"logprobs differ by a median of {error:.4f}; {sizes} bytes")
    assert 0 < error < 0.05 and sizes[1] < sizes[0]

    daemon = start("--kv-type", "q8", "--step-tokens", 33, model=folder)
    client = daemon.connect()
    assert bits(client.generate_all(REQUESTS)) == alone
    client.generate(**long, cache_key="k")
    stop(daemon)
    result = start("--kv-type", "q8", model=folder).connect().generate(**long, explain=True)
    assert (bits([result]), result["explain"]["disk_tokens"]) == ([alone[9]], n_reusable(long))


def test_scored(run, reference):
    request, (tokens, logprobs) = REQUESTS[5], reference[0][5]
    scored = run().connect().call("score", tokens=request["tokens"] + tokens)["logprobs"]
    assert [x.hex() for x in scored[-len(tokens) :]] == logprobs
