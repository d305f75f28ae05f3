"""Sliding windows, Gemma and gpt-oss, against transformers as oracle/windows.py recorded it."""

import json

import numpy as np
import pytest

from support import gguf_files as files
from support import tiny, window_gguf
from support import window_cases as cases
from support.paths import DATA, PUBLIC

EXPECTED = json.loads((DATA / "windows.json").read_text())


@pytest.fixture
def client(serve):
    return serve().connect()


def score(client, model, name):
    ids = tiny.random_ids(EXPECTED[name]["text"], cases.text_size(cases.config_of(name)))
    reply = client.call("score", model=str(model), tokens=ids)
    assert "logprobs" in reply, reply
    return reply["logprobs"]


def assert_as_transformers(client, model, name):
    errors = np.subtract(score(client, model, name)[:: cases.STRIDE], EXPECTED[name]["logprobs"])
    print(f"{name}: logprobs differ by at most {abs(errors).max():.4f}")
    assert abs(errors).max() < 0.02


def write_case(folder, name, **changes):
    config = cases.config_of(name)
    return cases.write_model(folder, config | changes, cases.random_weights(config))


def convert_case(folder, name):
    return window_gguf.convert(write_case(folder, name), cases.config_of(name))


@pytest.mark.parametrize("backend", ["cpu", "ref"])
@pytest.mark.parametrize("name", cases.TINY)
def test_folder(serve, tmp_path, name, backend):
    assert_as_transformers(serve("--backend", backend).connect(), write_case(tmp_path, name), name)


@pytest.mark.parametrize("name", cases.TINY_IN_GGUF)
def test_gguf(client, tmp_path, name):
    path = files.write(tmp_path / "a.gguf", *convert_case(tmp_path, name))
    assert_as_transformers(client, path, name)


@pytest.mark.parametrize("name", ["gemma3", "gemma4-26b", "gpt-oss"])
def test_ollamas_gguf(client, tmp_path, name):
    path = files.write(tmp_path / "a.gguf", *window_gguf.as_ollama(*convert_case(tmp_path, name)))
    assert_as_transformers(client, path, name)


def test_ollamas_gemma3_without_vision_stretches_rope_if_its_context_is_long(client, tmp_path):
    keys, tensors = convert_case(tmp_path, "gemma3")
    keys = {name: value for name, value in keys.items() if "rope.scaling" not in name}
    keys |= {"gemma3.rope.local.freq_base": 1e4, "gemma3.context_length": 131072}
    assert_as_transformers(client, files.write(tmp_path / "a.gguf", keys, tensors), "gemma3")


def test_unused_keys_of_a_layer_that_shares_them_are_skipped(client, tmp_path):
    keys, tensors = convert_case(tmp_path, "gemma4-e2b")
    for name in ["attn_k", "attn_v", "attn_k_norm"]:
        tensors[f"blk.4.{name}.weight"] = tensors[f"blk.0.{name}.weight"]
    assert_as_transformers(client, files.write(tmp_path / "a.gguf", keys, tensors), "gemma4-e2b")


def test_a_quantised_cache_does_not_shift_scores_against_the_sinks(serve, tmp_path):
    """The keys' bias is large in a channel that RoPE barely turns, which the cache would centre."""
    config = cases.config_of("gpt-oss") | {"num_experts_per_tok": 5}
    weights = cases.random_weights(config)
    for layer in range(config["num_hidden_layers"]):
        weights[f"model.layers.{layer}.self_attn.k_proj.bias"][9::10] = -4
        weights[f"model.layers.{layer}.self_attn.q_proj.bias"][9::10] = 2
    folder = cases.write_model(tmp_path, config, weights)
    exact, quantised = (
        score(serve("--kv-type", kind).connect(), folder, "gpt-oss") for kind in ["f16", "q8"]
    )
    assert abs(np.subtract(exact, quantised)).mean() < 0.1


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3", {"hidden_activation": "relu"}, "activation 'relu'"),
        ("gemma3", {"layer_types": ["chunked_attention"] * 7}, "'chunked_attention'"),
        ("gemma3", {"layer_types": [cases.FULL]}, "layer_types is not a list of 7"),
        ("gemma3", {"rope_parameters": {"rope_theta": 100}}, "each type of layer"),
        ("gemma3", {"per_layer_config": {"0": {"head_dim": 8}}}, "per_layer_config"),
        ("gemma4-e2b", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4-e2b", {"num_kv_shared_layers": 5}, "layer 1 has no earlier layer"),
        ("gemma4-e2b", {"rope_scaling": {"rope_type": "yarn"}}, "rope_scaling"),
        ("gemma4-e2b", {"per_layer_config": {"1": {"sliding_window": 8}}}, "may set only"),
        ("gemma4-e2b", {"per_layer_config": {"1": {"head_dim": 8}}}, "size of their heads"),
        ("gemma4-26b", {"top_k_experts": None}, "top_k_experts is missing"),
    ],
)
def test_forms_that_cannot_run_are_refused(client, tmp_path, name, changes, words):
    folder = write_case(tmp_path, name, **changes)
    assert words in client.call("plan", model=str(folder))["message"]


def test_a_window_in_gguf_limits_the_context_if_its_layers_are_unknown(client, tmp_path):
    keys, tensors = files.convert(tiny.write_model(tmp_path, {"model_type": "qwen2"}))
    path = files.write(tmp_path / "a.gguf", keys | {"qwen2.attention.sliding_window": 64}, tensors)
    assert client.call("plan", model=str(path))["model_context"] == 64


# The published config.json files, less the keys that have no effect on size.
GEMMA3_4B = {
    "model_type": "gemma3",
    "text_config": {
        "model_type": "gemma3_text",
        "hidden_size": 2560,
        "intermediate_size": 10240,
        "num_hidden_layers": 34,
        "sliding_window": 1024,
    },
}
GEMMA4_E4B = {
    "model_type": "gemma4_text",
    "hidden_size": 2560,
    "intermediate_size": 10240,
    "num_hidden_layers": 42,
    "num_key_value_heads": 2,
    "num_kv_shared_layers": 18,
}
GPT_OSS_20B = {
    "model_type": "gpt_oss",
    "vocab_size": 201088,
    "hidden_size": 2880,
    "intermediate_size": 2880,
    "num_hidden_layers": 24,
    "num_local_experts": 32,
}


@pytest.mark.parametrize(
    ("config", "billions"), [(GEMMA3_4B, 3.88), (GEMMA4_E4B, 7.46), (GPT_OSS_20B, 20.91)]
)
def test_published_shapes_are_planned(client, tmp_path, config, billions):
    """E4B's per-layer table has more than 2**31 values. Tied and BF16 weights are held once."""
    (tmp_path / "config.json").write_text(json.dumps(config))
    plan = client.call("plan", model=str(tmp_path))
    assert plan["parameters"] / 1e9 == pytest.approx(billions, abs=0.01)
    assert plan["weight_bytes"] == pytest.approx(2 * plan["parameters"], rel=0.01)
    assert plan["model_context"] == 131072


@pytest.mark.parametrize(
    ("template", "end"),
    [("google-gemma-4-31B-it", "<turn|>"), ("openai-gpt-oss-120b", "<|return|>")],
)
def test_a_chat_from_gguf_stops_at_the_end_of_its_turn(client, tmp_path, template, end):
    """The converter keeps only one end token, which is not the one that ends a turn."""
    path = PUBLIC / f"templates/{template}.jinja"
    if not path.exists():
        pytest.skip("needs PUBLIC_TEST_DATA")
    folder = tiny.write_reciter(tmp_path / "model", [b"Hi", end, b"more"], path.read_text())
    weights = files.read_safetensors(folder / "model.safetensors")
    model = files.write(tmp_path / "a.gguf", *files.convert(folder, weights=weights))
    messages = [{"role": "user", "content": "Hello"}]
    reply = client.generate(model=str(model), messages=messages, temperature=0, max_tokens=9)
    assert reply["text"] == "Hi"


def test_gemma4_stops_at_an_eos_that_its_file_types_as_normal(client, tmp_path):
    """Files whose EOS is <turn|> do that."""
    folder = tiny.write_reciter(tmp_path / "model", [b"Hi", b"<eos>", b"more"])
    weights = files.read_safetensors(folder / "model.safetensors")
    keys, tensors = files.convert(folder, weights=weights)
    keys["tokenizer.ggml.model"] = "gemma4"
    model = files.write(tmp_path / "a.gguf", keys, tensors)
    assert (
        client.generate(model=str(model), tokens=[1], temperature=0, max_tokens=9)["text"] == "Hi"
    )
