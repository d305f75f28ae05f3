"""The forms and keys of Qwen3.5 and Qwen3-Next. test_models.py compares them with transformers."""

import json
import re

import numpy as np
import pytest

from support import gguf_files as files
from support import hybrids, tiny
from support import model_cases as cases
from support.daemon import run_daemon
from support.paths import BUILD, DATA

EXPECTED = json.loads((DATA / "models.json").read_text())
ASK = {"max_tokens": cases.REPLY_SIZE, "logprobs": True, "ignore_eos": True, "temperature": 0}
FLAGS = ["--threads", 1, "--kv-memory", "16M", "--drain-timeout", 0]


@pytest.fixture(scope="module")
def daemon(model):
    with run_daemon(BUILD / "kvserved", "--backend", "cpu", "--model", model, *FLAGS) as daemon:
        yield daemon


@pytest.fixture
def client(daemon):
    return daemon.connect()


def convert(tmp_path, name):
    """A tiny model's config, its weights, and its keys and tensors in GGUF."""
    changes, kind, _ = cases.TINY[name]
    config = tiny.BASE | changes
    folder = tiny.write_model(tmp_path / "folder", changes)
    weights = {n: files.rounded(values, kind) for n, values in tiny.random_weights(config).items()}
    return config, weights, *files.convert(folder, kind)


def assert_answers_as(client, name, path):
    expected = EXPECTED[name][1]
    ids = tiny.random_ids(expected["prompt"], expected["size"])
    got = client.generate(model=str(path), tokens=ids, **ASK)
    assert got["tokens"] == expected["tokens"]
    assert got["logprobs"] == pytest.approx(expected["logprobs"], abs=0.02)


def refusal(client, path):
    error = client.call("generate", model=str(path), tokens=[1], **ASK)
    assert error["event"] == "error"
    return error["message"]


def as_ollama(keys, tensors, architecture):
    keys = {re.sub(r"^qwen\w+", architecture, name): value for name, value in keys.items()}
    own = {
        "attention.head_count_kv": np.uint32([0, 2]),
        "rope.dimension_sections": np.int32([11, 11, 10]),
        "rope.mrope_interleaved": True,
        "feed_forward_length": 0 if "moe" in architecture else tiny.BASE["intermediate_size"],
    }
    keys |= {f"{architecture}.{name}": value for name, value in own.items()}
    tensors = {name.replace("ssm_dt.bias", "ssm_dt"): tensor for name, tensor in tensors.items()}
    tensors |= dict.fromkeys(["mtp.fc.weight", "v.patch_embed.weight"], files.floats(np.ones(8)))
    return keys | {"general.architecture": architecture}, tensors


# Ollama's converter gives Qwen3-Next the architecture of Qwen3.5, without reordering its heads.
@pytest.mark.parametrize(
    ("name", "architecture"),
    [("qwen3.5", "qwen35"), ("qwen3.5-moe", "qwen35moe"), ("qwen3-next", "qwen35moe")],
)
def test_ollamas_dialect(client, tmp_path, name, architecture):
    *_, keys, tensors = convert(tmp_path, name)
    path = files.write(tmp_path / "a.gguf", *as_ollama(keys, tensors, architecture))
    assert_answers_as(client, name, path)


def test_a_file_may_say_that_its_value_heads_are_not_reordered(client, tmp_path):
    config, weights, keys, tensors = convert(tmp_path, "qwen3.5")
    for name, values in hybrids.gguf_weights(config, weights, reorders=False).items():
        if "linear_attn" in name:
            tensors[hybrids.gguf_name(name)] = files.floats(
                values, "F32" if values.ndim == 1 else "BF16"
            )
    keys["qwen35.ssm.v_head_reordered"] = False
    assert_answers_as(client, "qwen3.5", files.write(tmp_path / "a.gguf", keys, tensors))


def test_mtp_layers_are_skipped_only_if_the_keys_count_them(client, tmp_path):
    *_, keys, tensors = convert(tmp_path, "qwen3.5")
    tensors |= {n.replace("blk.1.", "blk.2."): t for n, t in tensors.items() if "blk.1." in n}
    tensors["blk.2.nextn.enorm.weight"] = tensors["output_norm.weight"]
    assert "blk.2." in refusal(client, files.write(tmp_path / "a.gguf", keys, tensors))
    keys |= {"qwen35.block_count": 3, "qwen35.nextn_predict_layers": 1}
    assert_answers_as(client, "qwen3.5", files.write(tmp_path / "b.gguf", keys, tensors))


def test_a_quantised_fused_qkvz_gives_the_bits_of_its_parts(client, tmp_path):
    """The first GGUF files of Qwen3-Next keep it fused."""
    config = tiny.BASE | cases.QWEN3_NEXT | {"hidden_size": 64}
    keys, tensors = files.convert(tiny.write_model(tmp_path / "folder", config))
    shape = hybrids.delta_net_shapes(config)["in_proj_qkvz.weight"]
    fused = number, _, raw = files.random_blocks("qkvz", "Q5_0", shape, 0.3)
    names = ["blk.0.attn_qkv.weight", "blk.0.attn_gate.weight"]
    parts = hybrids.split_qkvz(config, np.frombuffer(raw, np.uint8).reshape(shape[0], -1))
    apart = {n: (number, (len(p), 64), p.tobytes()) for n, p in zip(names, parts, strict=True)}
    together = dict.fromkeys(names) | {"blk.0.ssm_in.weight": fused}
    replies = [
        client.generate(model=str(path), tokens=list(range(20)), **ASK)["logprobs"]
        for path in [
            files.write(tmp_path / "apart.gguf", keys, tensors | apart),
            files.write(tmp_path / "together.gguf", keys, tensors | together),
        ]
    ]
    assert replies[0] == replies[1]


def test_config_json_as_published(client, tmp_path):
    """With the older names of layers, and no width for a dense MLP."""
    folder = tiny.write_model(tmp_path, *cases.TINY["qwen3.5-moe"])
    config = json.loads((folder / "config.json").read_text())
    del config["text_config"]["intermediate_size"]
    config["text_config"] |= {
        "layer_types": ["mamba", "attention"],
        "full_attention_interval": 4,
        "attn_output_gate": True,
        "output_gate_type": "swish",
        "mlp_only_layers": [],
        "mtp_num_hidden_layers": 1,
        "mamba_ssm_dtype": "float32",
    }
    (folder / "config.json").write_text(json.dumps(config))
    assert_answers_as(client, "qwen3.5-moe", folder)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"attn_output_gate": False}, "attn_output_gate"),
        ({"output_gate_type": "sigmoid"}, "output_gate_type"),
        ({"layer_types": ["full_attention"]}, "layer_types is not a list of 2"),
        ({"layer_types": ["sliding_attention"] * 2}, "sliding_attention"),
        ({"linear_num_key_heads": 4}, "linear_num_key_heads (4) does not divide"),
        ({"linear_key_head_dim": 256}, "linear_key_head_dim"),
        ({"linear_key_head_dim": 10}, "linear_key_head_dim is 10"),
        ({"linear_conv_kernel_dim": 5}, "linear_conv_kernel_dim"),
        ({"linear_conv_kernel_dim": 1}, "linear_conv_kernel_dim"),
    ],
)
def test_a_key_that_cannot_be_applied_is_refused(client, tmp_path, changes, words):
    weights = tiny.random_weights(tiny.BASE | cases.QWEN3_5)
    folder = tiny.write_model(tmp_path, cases.QWEN3_5 | changes, weights=weights)
    assert words in refusal(client, folder)


def test_a_model_without_attention_is_refused(client, tmp_path):
    folder = tiny.write_model(tmp_path, cases.QWEN3_5 | {"full_attention_interval": 3})
    assert "without a layer of full attention" in refusal(client, folder)


PUBLISHED = {"vocab_size": 248320, "head_dim": 256, "max_position_embeddings": 262144}
PUBLISHED_KEYS = ["num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads"]


@pytest.mark.parametrize(
    ("kind", "sizes", "changes", "billions"),
    [
        (
            "qwen3_5_text",
            [64, 5120, 24, 4],
            {"intermediate_size": 17408, "linear_num_value_heads": 48},
            27,
        ),
        ("qwen3_5_moe_text", [40, 2048, 16, 2], {}, 35),
        ("qwen3_next", [48, 2048, 16, 2], {"vocab_size": 151936, "intermediate_size": 5120}, 80),
    ],
)
def test_published_shapes_are_within_every_limit(client, tmp_path, kind, sizes, changes, billions):
    config = PUBLISHED | dict(zip(PUBLISHED_KEYS, sizes, strict=True)) | changes
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": kind}))
    assert round(client.call("plan", model=str(tmp_path))["parameters"] / 1e9) == billions
