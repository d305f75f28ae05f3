"""Model folders as found in the wild: which load, and what is said of those that do not."""

import json
import os
import random
import subprocess

import numpy as np
import pytest

from support import tiny
from support.paths import BUILD

ASK = {"tokens": [1, 2, 3], "max_tokens": 8, "logprobs": True, "ignore_eos": True}


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def configure(**changes):
    return lambda folder: edit(folder / "config.json", **changes)


def overwrite(name, data):
    return lambda folder: (folder / name).write_bytes(data)


def remove(name):
    return lambda folder: (folder / name).unlink()


SHARD = "model-00002.safetensors"
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
DAMAGE = {
    "missing shard": (remove(SHARD), [SHARD, "No such file"]),
    "truncated": (lambda f: os.truncate(f / SHARD, 5000), [SHARD, "truncated"]),
    "truncated header": (lambda f: os.truncate(f / SHARD, 50), [SHARD, "truncated"]),
    "empty": (overwrite(SHARD, b""), [SHARD, "truncated"]),
    "lfs weights": (overwrite(SHARD, LFS), [SHARD, "Git LFS"]),
    "lfs tokenizer": (overwrite("tokenizer.json", LFS), ["tokenizer.json", "Git LFS"]),
    "web page": (overwrite(SHARD, b"<!DOCTYPE html>" * 9), [SHARD, "not a safetensors"]),
    "no weights": (remove("model.safetensors.index.json"), ["only safetensors"]),
    "no config": (remove("config.json"), ["config.json"]),
    "no tokenizer": (remove("tokenizer.json"), ["tokenizer.json"]),
    "bad json": (overwrite("config.json", b'{\n"a": }'), ["config.json", "line 2"]),
    "architecture": (configure(model_type="mamba"), ["config.json", "'mamba'"]),
    "classifier": (configure(architectures=["LlamaForTokens"]), ["LlamaForTokens"]),
    "quantised": (configure(quantization_config={"quant_method": "awq"}), ["awq"]),
    "activation": (configure(hidden_act="gelu"), ["gelu"]),
    "scaling": (configure(rope_scaling={"type": "dynamic"}), ["'dynamic'"]),
    "no divisors": (configure(rope_scaling={"type": "longrope"}), ["has no long_factor"]),
    "few divisors": (
        configure(rope_scaling={"type": "longrope", "long_factor": [1, 2]}),
        ["long_factor is [ 1, 2 ], not a list of 5 numbers"],
    ),
    "untyped scaling": (configure(rope_scaling={"factor": 2}), ["rope_type"]),
    "rope by layer": (configure(rope_parameters={"full_attention": {}}), ["type of layer"]),
    "partial rope": (configure(partial_rotary_factor=0.4), ["partial_rotary_factor", "a part"]),
    "odd rope": (configure(partial_rotary_factor=0.5), ["partial_rotary_factor", "5 values"]),
    "wrapper": (
        overwrite(
            "config.json", json.dumps({"model_type": "llava", "text_config": tiny.BASE}).encode()
        ),
        ["'llava'", "'llama'"],
    ),
    "text for a number": (configure(hidden_size="40"), ["hidden_size"]),
    "no heads": (configure(num_attention_heads=0), ["num_attention_heads"]),
    "uneven groups": (configure(num_key_value_heads=3), ["does not divide"]),
    "shape": (configure(intermediate_size=76), ["gate_proj", "75 x 40", "76 x 40"]),
    "missing layer": (configure(num_hidden_layers=3), ["model.layers.2."]),
    "integers": (
        lambda f: tiny.write_model(f, dtype="I8", n_shards=2),
        ["embed_tokens", "I8"],
    ),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_is_named_and_costs_nobody_else(serve, model, tmp_path, name):
    damage, words = DAMAGE[name]
    damage(tiny.write_model(tmp_path, n_shards=2))
    client = serve("--model", model).connect()
    error = client.call("generate", model=str(tmp_path), **ASK)
    assert error["event"] == "error"
    assert all(word in error["message"] for word in words), error
    tiny.write_model(tmp_path, n_shards=2)
    assert client.generate(model=str(tmp_path), **ASK)["tokens"] == client.generate(**ASK)["tokens"]


def test_a_configured_model_that_is_damaged_ends_the_daemon(serve, tmp_path):
    (tiny.write_model(tmp_path, n_shards=2) / SHARD).unlink()
    daemon = serve("--model", tmp_path, status=1)
    assert daemon.process.wait(60) == 1
    assert SHARD in daemon.log()
    assert not daemon.path.exists()


def test_mutated_headers_never_crash(serve, tmp_path):
    rng = random.Random(1)
    original = (tiny.write_model(tmp_path / "whole") / "model.safetensors").read_bytes()
    header_end = 8 + int.from_bytes(original[:8], "little")
    client, n_refused = serve().connect(), 0
    for i in range(60):
        data = bytearray(original)
        for _ in range(3):
            data[rng.randrange(header_end)] = rng.choice(b'0199-"[]{},e\0\xff')
        (tiny.write_model(tmp_path / str(i)) / "model.safetensors").write_bytes(data)
        n_refused += (
            client.call("generate", model=str(tmp_path / str(i)), **ASK)["event"] == "error"
        )
    assert n_refused > 40


def test_files_saved_on_windows(serve, model, tmp_path):
    for path in tiny.write_model(tmp_path).glob("*.json"):
        text = json.dumps(json.loads(path.read_text()), indent=2)
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    client = serve("--model", model).connect()
    got = client.generate(model=str(tmp_path), **ASK)
    assert got["logprobs"] == client.generate(**ASK)["logprobs"]


def test_tied_embeddings_under_either_name_or_both(serve, tmp_path):
    tied = {"tie_word_embeddings": True}
    weights = tiny.random_weights(tiny.BASE | tied)
    both = weights | {"lm_head.weight": weights["model.embed_tokens.weight"]}
    head = {name: values for name, values in both.items() if "embed" not in name}
    client = serve().connect()
    replies = [
        client.generate(model=str(tiny.write_model(tmp_path / str(i), tied, weights=w)), **ASK)
        for i, w in enumerate([weights, both, head])
    ]
    assert replies[0]["logprobs"] == replies[1]["logprobs"] == replies[2]["logprobs"]
    assert len({m["weight_bytes"] for m in client.call("status")["models"]}) == 1


@pytest.mark.parametrize(
    ("changes", "context"),
    [
        ({"model_type": "mistral", "max_position_embeddings": 9000}, 9000),
        ({"rope_scaling": {"type": "yarn", "factor": 2}}, 8192),
        ({"rope_scaling": {}, "rope_parameters": {"type": "yarn", "factor": 2}}, 8192),
    ],
)
def test_context(serve, tmp_path, changes, context):
    client = serve("--model", tiny.write_model(tmp_path, changes)).connect()
    assert client.call("status")["models"][0]["context"] == context


def test_sampling_defaults_are_the_models_own(serve, model, tmp_path):
    own = {"do_sample": True, "temperature": 1.7, "top_k": 9, "repetition_penalty": 1.2}
    (tiny.write_model(tmp_path) / "generation_config.json").write_text(json.dumps(own))
    client = serve("--model", model).connect()
    got = client.generate(model=str(tmp_path), seed=1, **ASK)["tokens"]
    same = client.generate(temperature=1.7, top_k=9, repeat_penalty=1.2, seed=1, **ASK)["tokens"]
    assert got == same != client.generate(seed=1, **ASK)["tokens"]


def test_padding_ids_are_never_chosen(serve, tmp_path):
    config = tiny.BASE | {"vocab_size": 300}
    weights = tiny.random_weights(config)
    weights["lm_head.weight"][260:] *= 20
    client = serve("--model", tiny.write_model(tmp_path, config, weights=weights)).connect()
    for temperature in (0, 1):
        reply = client.generate(**ASK | {"max_tokens": 50, "temperature": temperature})
        assert max(reply["tokens"]) < 260


@pytest.mark.parametrize("weights_flag", ["native", "q8_0"])
def test_activations_beyond_fp16(serve, tmp_path, weights_flag):
    weights = tiny.random_weights(tiny.BASE)
    weights["model.layers.0.mlp.up_proj.weight"] *= 2**20
    folder = tiny.write_model(tmp_path, weights=weights)
    cpu, ref = (
        serve("--model", folder, "--backend", backend, "--weights", weights_flag)
        .connect()
        .generate(**ASK)
        for backend in ("cpu", "ref")
    )
    assert cpu["logprobs"] == pytest.approx(ref["logprobs"], abs=0.02)


@pytest.mark.parametrize("weights_flag", ["native", "q8_0"])
def test_logits_that_are_not_finite_fail_that_request_alone(serve, tmp_path, weights_flag):
    weights = tiny.random_weights(tiny.BASE)
    weights["model.embed_tokens.weight"][259] = np.nan
    weights["lm_head.weight"][259] = 0  # so that it is never chosen
    folder = tiny.write_model(tmp_path, weights=weights)
    client = serve("--model", folder, "--weights", weights_flag).connect()
    good = client.generate(**ASK)
    results = client.generate_all([ASK, ASK | {"tokens": [1, 259] * 5}, ASK] * 4)
    shared = ASK | {"tokens": [*range(16), 5]}
    assert client.call("generate", **ASK | {"tokens": [*range(16), 259]})["event"] == "error"
    hit, fresh = client.generate(**shared), client.generate(**shared, cache=False)
    assert (hit["usage"]["cached_tokens"], hit["logprobs"]) == (16, fresh["logprobs"])
    for result in results[1::3]:
        assert (result["code"], "not finite" in result["message"]) == ("internal", True)
    for result in [*results[::3], *results[2::3], client.generate(**ASK)]:
        assert result["logprobs"] == good["logprobs"]


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--threads", "0"], 2, "--threads: '0'"),
        (["--kv-memory", "lots"], 2, "such as 512M"),
        (["--weights", "q3"], 2, "native, q8_0 or q4_0"),
        (["--frobnicate"], 2, "--frobnicate is not an option"),
        (["--model"], 2, "needs a value"),
        (["--backend", "cuda", "--device", "99"], 1, "kvserved: "),
        (["--state-dir", "/dev/null/x"], 1, "--state-dir"),
        (["--socket", "x" * 200], 1, "1 to 107 bytes"),
        (["--model", "no/such-model"], 1, "kvctl pull no/such-model"),
        (["--model", "MODEL", "--kv-memory", "1K"], 1, "one page"),
        (["--chat-template", "absent.jinja"], 1, "absent.jinja"),
    ],
)
def test_bad_flags(model, tmp_path, flags, status, words):
    flags = [str(model) if flag == "MODEL" else flag for flag in flags]
    command = [BUILD / "kvserved", "--socket", "s", "--state-dir", "state", *flags]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (result.returncode, words in result.stderr) == (status, True), result.stderr
