"""--kv-type through the daemon: smaller pages, nearly the same logprobs, and invariant bits."""

import numpy as np
import pytest

from support import tiny
from support.paths import real_model
from support.status import preempts

SHAPE = {"model_type": "qwen2", "head_dim": 24, "num_attention_heads": 6, "rope_theta": 1e6}
HEADS_PER_PAGE = 16 * 2 * 2 * 2  # tokens, layers, KV heads, and key or value
HEAD_BYTES = {"q8": 2 + 24, "fp8": 2 + 24, "nvfp4": 2 + 2 + 12}
REQUESTS = [
    {"tokens": tiny.random_ids(f"prompt {size}", size), "max_tokens": 60, "seed": size}
    | {"temperature": 1, "logprobs": True, "ignore_eos": True}
    for size in [1, 15, 16, 17, 100, 250, 290, 520]
]


def bits(results):
    return [(result["tokens"], [x.hex() for x in result["logprobs"]]) for result in results]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("model"), SHAPE)


@pytest.fixture(params=HEAD_BYTES)
def kv_type(request):
    return request.param


@pytest.fixture
def connect(serve, folder, kv_type):
    return lambda *flags: serve("--model", folder, "--kv-type", kv_type, *flags).connect()


@pytest.mark.parametrize("backend", ["cpu", "ref"])
def test_a_page_has_the_nominal_size(connect, kv_type, backend):
    client = connect("--backend", backend, "--kv-memory", 2**20)
    client.generate(**REQUESTS[0])
    pages = client.call("status")["models"][0]["kv"]
    assert pages["page_bytes"] == HEADS_PER_PAGE * HEAD_BYTES[kv_type]
    assert pages["pages"] == 2**20 // pages["page_bytes"]


def test_bits_depend_on_the_request_alone(connect, kv_type):
    client = connect("--threads", 1, "--step-tokens", 1024)
    alone = bits([client.generate(**request, cache=False) for request in REQUESTS])

    client = connect("--threads", 3, "--step-tokens", 7)
    assert bits(client.generate_all(REQUESTS)) == alone
    again = client.generate(**REQUESTS[-1])  # whose attention is split
    assert again["usage"]["cached_tokens"] == 512
    assert bits([again]) == alone[-1:]

    client = connect("--kv-memory", 38 * HEADS_PER_PAGE * HEAD_BYTES[kv_type])

    def all_at_once():
        assert bits(client.generate_all(REQUESTS * 2)) == alone * 2

    assert preempts(client, all_at_once)


def test_a_real_model_still_copies_from_its_context(serve):
    """Random words can only be read back from the cache."""
    words = "otter violin marble seven harbour cactus lantern pepper glacier ribbon anvil meadow"
    logprobs = {}
    for kv_type in ["f16", *HEAD_BYTES]:
        client = serve("--model", real_model(), "--kv-type", kv_type).connect()
        prompt = f"List: {words}.\nList: {words}.\nList: otter"
        reply = client.generate(prompt=prompt, max_tokens=12, temperature=0, logprobs=True)
        assert len(reply["tokens"]) == 12
        assert words.startswith("otter" + reply["text"].split(".")[0])
        logprobs[kv_type] = np.array(reply["logprobs"])
    for kv_type, bound in {"q8": 0.01, "fp8": 0.03, "nvfp4": 0.1}.items():
        assert 0 < np.abs(logprobs[kv_type] - logprobs["f16"]).mean() < bound
