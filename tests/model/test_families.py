"""What is particular to each model family. test_models.py compares them all with transformers."""

import json

import numpy as np
import pytest

from support import gguf_files as files
from support import model_cases as cases
from support import tiny
from support.paths import DATA

EXPECTED = json.loads((DATA / "models.json").read_text())


def write_case(folder, name, **changes):
    own, dtype, n_shards = cases.TINY[name]
    return tiny.write_model(folder, own | changes, dtype, n_shards)


def convert_case(folder, name):
    return files.convert(write_case(folder, name), cases.TINY[name][1])


def assert_as_transformers(client, replies):
    for reply in replies:
        ids = tiny.random_ids(reply["prompt"], reply["size"])
        got = client.generate(
            tokens=ids, max_tokens=cases.REPLY_SIZE, logprobs=True, ignore_eos=True, temperature=0
        )
        assert got["tokens"] == reply["tokens"]
        assert got["logprobs"] == pytest.approx(reply["logprobs"], abs=0.02)


@pytest.mark.parametrize("name", cases.TINY)
def test_plan_sizes_a_folder_from_its_config_alone(serve, tmp_path, name):
    client = serve("--model", write_case(tmp_path / "whole", name)).connect()
    loaded = client.call("status")["models"][0]
    weights = tiny.random_weights(tiny.BASE | cases.TINY[name][0])
    dtype = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}[cases.TINY[name][1]]
    config = json.loads((tmp_path / "whole/config.json").read_text()) | {"dtype": dtype}
    (tmp_path / "config.json").write_text(json.dumps(config))
    plan = client.call("plan", model=str(tmp_path))
    assert plan["parameters"] == sum(values.size for values in weights.values())
    assert plan["weight_bytes"] == loaded["weight_bytes"]


def test_a_count_may_be_given_for_each_layer(serve, tmp_path):
    keys, tensors = convert_case(tmp_path, "llama3")
    keys["llama.attention.head_count_kv"] = [2, 2]
    client = serve("--model", files.write(tmp_path / "a.gguf", keys, tensors)).connect()
    assert_as_transformers(client, EXPECTED["llama3"][:2])


def test_a_multimodal_model_ends_at_its_text_models_eos(serve, tmp_path):
    reply = EXPECTED["mistral-small3"][1]
    folder = write_case(tmp_path, "mistral-small3", eos_token_id=reply["tokens"][0])
    client = serve("--model", folder).connect()
    ids = tiny.random_ids(reply["prompt"], reply["size"])
    assert client.generate(tokens=ids, max_tokens=9)["tokens"] == reply["tokens"][:1]


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    kept = {key: value for key, value in config.items() if value is not None}
    (folder / "config.json").write_text(json.dumps(kept))
    return folder


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("mistral-small3", {"rope_theta": 100.0, "rms_norm_eps": 0.5}),
        ("mistral-small3", {"tie_word_embeddings": None}),
        ("llama3", {"text_config": {"model_type": "llama"}}),
        ("smollm3-listed", {"no_rope_layers": [0, 1, 1, 0]}),
    ],
)
def test_keys_that_do_not_reach_the_text_model(serve, tmp_path, name, changes):
    client = serve("--model", edit_config(write_case(tmp_path, name), **changes)).connect()
    assert_as_transformers(client, EXPECTED[name][:2])


def test_a_multimodal_model_ties_its_embeddings_by_default(serve, tmp_path):
    folder = write_case(tmp_path, "ministral3")
    text = json.loads((folder / "config.json").read_text())["text_config"]
    del text["tie_word_embeddings"]
    edit_config(folder, text_config=text, tie_word_embeddings=None)
    assert_as_transformers(serve("--model", folder).connect(), EXPECTED["ministral3"][:2])


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("mistral-small3", {"rope_scaling": {"type": "yarn"}}, "outside text_config"),
        ("ministral3", {"quantization_config": {"quant_method": "gptq"}}, "(gptq)"),
        ("granite4", {"num_local_experts": 8}, "experts"),
        ("granite4", {"layer_types": ["mamba", "attention"]}, "Mamba"),
        ("granite4", {"layer_types": ["linear_attention", "full_attention"]}, "Mamba"),
        ("granite4", {"layer_types": None}, "Mamba"),
    ],
)
def test_forms_that_cannot_run_are_refused(serve, tmp_path, name, changes, words):
    folder = edit_config(write_case(tmp_path, name), **changes)
    assert words in serve().connect().call("plan", model=str(folder))["message"]


@pytest.mark.parametrize("name", ["ministral3", "phi4-mini"])
def test_an_original_context_that_matters_is_never_guessed(serve, tmp_path, name):
    keys, tensors = convert_case(tmp_path, name)
    keys = {key: value for key, value in keys.items() if "original_context" not in key}
    error = serve().connect().call("plan", model=str(files.write(tmp_path / "a", keys, tensors)))
    assert "original_context_length is missing" in error["message"]


# SmolLM3


@pytest.mark.parametrize("changes", [{"sliding_window": 9}, {"use_sliding_window": True}])
def test_smollm3_has_a_window_only_if_it_is_switched_on(serve, tmp_path, changes):
    client = serve("--model", write_case(tmp_path, "smollm3", **changes)).connect()
    assert_as_transformers(client, EXPECTED["smollm3"][:2])


# Ministral 3


def test_ministral3_loads_as_ollama_converts_it(serve, tmp_path):
    keys, tensors = convert_case(tmp_path, "ministral3")
    renamed = {
        "rope.scaling.yarn_beta_fast": "rope.scaling.beta_fast",
        "rope.scaling.yarn_beta_slow": "rope.scaling.beta_slow",
        "rope.scaling.yarn_log_multiplier": "rope.scaling.mscale_all_dim",
        "attention.temperature_scale": "rope.scaling_beta",
    }
    for old, new in renamed.items():
        keys[f"mistral3.{new}"] = keys.pop(f"mistral3.{old}")
    keys |= {"mistral3.rope.scaling.mscale": 1.0, "tokenizer.ggml.pre": "default"}
    vision = files.floats(np.ones((8, 3, 2, 2)))
    tensors |= {"v.patch_conv.weight": vision, "mm.norm.weight": vision}
    client = serve("--model", files.write(tmp_path / "a.gguf", keys, tensors)).connect()
    assert_as_transformers(client, EXPECTED["ministral3"][:2])


# Qwen2


@pytest.mark.parametrize("changes", [{}, {"use_sliding_window": True}])
def test_qwen2_has_a_window_only_from_max_window_layers_on(serve, tmp_path, changes):
    folder = write_case(tmp_path, "qwen2", sliding_window=9, **changes)
    assert_as_transformers(serve("--model", folder).connect(), EXPECTED["qwen2"][:2])


# Phi


@pytest.mark.parametrize("form", ["folder", "gguf"])
def test_longrope_is_short_within_the_original_context(serve, tmp_path, form):
    model = write_case(tmp_path, "phi4-mini")
    if form == "gguf":
        model = files.write(tmp_path / "a.gguf", *files.convert(model, "F16"))
    client = serve("--model", model, "--context", cases.LONGROPE_ORIGINAL_CONTEXT).connect()
    assert_as_transformers(client, EXPECTED["phi4-mini, short"])


def test_pages_of_one_longrope_set_are_not_reused_by_the_other(serve, tmp_path, state):
    flags = ["--model", write_case(tmp_path / "model", "phi4-mini"), "--state-dir", state]
    ask = {"tokens": tiny.random_ids("longrope", 40), "max_tokens": 1, "cache_key": "key"}
    n_cached = []
    for context in [4096, 2048, cases.LONGROPE_ORIGINAL_CONTEXT]:
        daemon = serve(*flags, "--context", context)
        n_cached.append(daemon.connect().generate(**ask)["usage"]["cached_tokens"])
        daemon.process.terminate()
        daemon.process.wait()
    assert [n >= 32 for n in n_cached] == [False, True, False]


# Granite


def test_granite_without_rope_in_gguf_is_like_a_model_without_rope(serve, tmp_path):
    keys, tensors = convert_case(tmp_path, "smollm3")
    nope = write_case(tmp_path / "nope", "smollm3", no_rope_layer_interval=1)
    keys = {name.replace("smollm3.", "granite."): value for name, value in keys.items()}
    keys |= {"general.architecture": "granite", "granite.rope.scaling.finetuned": False}
    client, ids = serve().connect(), tiny.random_ids("granite", 30)
    got, expected = (
        client.call("score", model=str(model), tokens=ids)["logprobs"]
        for model in [files.write(tmp_path / "a.gguf", keys, tensors), nope]
    )
    assert got == pytest.approx(expected, abs=1e-3)
