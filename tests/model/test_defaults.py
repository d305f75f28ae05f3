"""How a model's own files say that it should generate: each key is applied, or refused by name."""

import json

import numpy as np
import pytest

from support import gguf_files, model_cases, tiny
from support.daemon import run_daemon
from support.drafts import count
from support.gateway import CHAT, COMPLETIONS
from support.kvctl import user
from support.paths import BUILD, DATA
from support.sessions import bits

pytest_plugins = ["support.gateways"]

ORACLE = json.loads((DATA / "generation.json").read_text())
# common_params_sampling in llama.cpp's common/common.h
LLAMA_CPP = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05}
LONG = {"tokens": [1, 2, 3], "max_tokens": 200, "seed": 1, "ignore_eos": True}
FLAGS = ["--backend", "cpu", "--threads", 1, "--kv-memory", "64M", "--drain-timeout", 0]


@pytest.fixture
def client(model):
    with run_daemon(BUILD / "kvserved", "--model", model, *FLAGS) as daemon:
        yield daemon.connect()


def stating(folder, keys):
    (folder / "generation_config.json").write_text(json.dumps(keys))
    return str(folder)


@pytest.fixture
def gguf(model, tmp_path):
    """Writes the plain model with these keys more."""
    keys, tensors = gguf_files.convert(model)
    return lambda more: str(gguf_files.write(tmp_path / "a.gguf", keys | more, tensors))


# generation_config.json


def assert_reply(got, expected):
    n = None if expected["whole"] else len(expected["tokens"])
    assert got["tokens"][:n] == expected["tokens"]


@pytest.mark.parametrize("name", ORACLE["greedy"])
def test_a_greedy_reply_is_that_of_transformers(client, tmp_path, name):
    expected = ORACLE["greedy"][name]
    folder = stating(tiny.write_stammerer(tmp_path), expected["keys"])
    got = client.generate(model=folder, tokens=ORACLE["prompt"])
    assert_reply(got, expected)


def test_config_json_counts_only_where_the_other_file_is_missing(client, tmp_path):
    folder = tiny.write_stammerer(tmp_path, ORACLE["config.json"]["keys"])
    ask = {"model": str(folder), "tokens": ORACLE["prompt"]}
    assert_reply(client.generate(**ask), ORACLE["config.json"])
    stating(folder, ORACLE["greedy"]["plain"]["keys"])
    assert_reply(client.generate(**ask), ORACLE["greedy"]["plain"])


@pytest.mark.parametrize("name", ORACLE["sampled"])
def test_top_k_is_50_unless_it_is_given(client, tmp_path, name):
    expected = ORACLE["sampled"][name]
    ask = {"model": stating(tiny.write_model(tmp_path), expected["keys"]), "max_tokens": 1}
    asks = [ask | {"tokens": model_cases.SAMPLING_PROMPT, "seed": seed} for seed in range(200)]
    drawn = {result["tokens"][0] for result in client.generate_all(asks)}
    assert drawn <= set(expected["candidates"])
    assert len(drawn) > 0.4 * len(expected["candidates"])


def test_bans_change_no_bit_with_drafts_or_in_a_batch(serve, tmp_path, clock):
    keys = {"suppress_tokens": [123], "bad_words_ids": [[0, 1, 2, 3, 4] * 3 + [0, 1], [4, 4]]}
    folder = stating(tiny.write_stammerer(tmp_path), keys | {"no_repeat_ngram_size": 30})
    ask = {"max_tokens": 80, "logprobs": True, "ignore_eos": True, "seed": 3}
    asks = [ask | {"tokens": [0, 1, 2, 3, 4] * 2, "temperature": t} for t in (0, 0.3, 0.6)]
    on = serve("--model", folder, clock=clock).connect()  # A slow step would leave no budget.
    off = serve("--model", folder, "--speculate", "off").connect()
    drafted = [on.generate(**ask) for ask in asks]
    assert bits(drafted) == bits(off.generate_all(asks))
    assert count(drafted, "accepted") > 0
    for result in drafted:
        ids = asks[0]["tokens"] + result["tokens"]
        for banned in [[123], *keys["bad_words_ids"]]:
            assert all(ids[i : i + len(banned)] != banned for i in range(len(ids)))


def test_bans_apply_under_a_mask_unless_they_leave_no_token(client, tmp_path):
    ask = {"messages": user("?"), "model": str(tiny.write_model(tmp_path))}
    liked = client.generate(**ask, choice=["a", "b"])["text"]
    stating(tmp_path, {"suppress_tokens": [ord(liked)]})
    assert {liked, client.generate(**ask, choice=["a", "b"])["text"]} == {"a", "b"}
    assert client.generate(**ask, choice=[liked])["text"] == liked


def test_the_models_stops_and_limits_yield_to_the_requests(client, tmp_path):
    folder = tiny.write_reciter(tmp_path / "m", [b"one ", b"two ", b"three"])
    ask = {"model": stating(folder, {"stop_strings": ["wo"]}), "prompt": "?"}
    assert client.generate(**ask)["text"] == "one t"
    assert client.generate(**ask, stop="ee")["text"] == "one two thr"
    stating(folder, {"max_new_tokens": 1})
    assert [client.generate(**ask, max_tokens=n)["text"] for n in (None, 2)] == ["one ", "one two "]
    stating(folder, {"max_length": 2})
    assert "max_length" in client.call("generate", **ask)["message"]
    limited = client.generate(**ask, max_tokens=1)
    assert (limited["text"], limited["context_tokens"]) == ("one ", 4096)


def test_the_defaults_that_old_releases_saved_change_nothing(client, tmp_path):
    saved = {"max_length": 20, "min_length": 0, "num_beams": 1, "num_beam_groups": 1}
    saved |= {"typical_p": 1.0, "epsilon_cutoff": 0.0, "diversity_penalty": 0.0, "top_k": 50}
    saved |= {"bad_words_ids": None, "forced_eos_token_id": None, "token_healing": False}
    folder = stating(tiny.write_reciter(tmp_path / "m", [b"yes"]), saved)
    assert client.generate(model=folder, prompt="?" * 30)["text"] == "yes"


REFUSED = {
    "generation_config.json": {
        "num_beams": 4,
        "num_beam_groups": 2,
        "penalty_alpha": 0.6,
        "dola_layers": "high",
        "constraints": [{}],
        "force_words_ids": [[1]],
        "typical_p": 0.9,
        "top_h": 0.4,
        "epsilon_cutoff": 3e-4,
        "eta_cutoff": 3e-4,
        "sequence_bias": [[[1], -1.0]],
        "guidance_scale": 1.5,
        "encoder_repetition_penalty": 1.2,
        "encoder_no_repeat_ngram_size": 3,
        "exponential_decay_length_penalty": [15, 1.6],
        "forced_bos_token_id": 0,
        "forced_eos_token_id": 0,
        "force_bos_token_to_be_generated": True,
        "token_healing": True,
        "watermarking_config": {"bias": 2.0},
        "max_time": 5,
        "do_sample": "true",
        "suppress_tokens": [-1],
        "bad_words_ids": [1, 2],
        "stop_strings": [1],
    },
    "config.json": {
        "is_causal": False,
        "per_layer_config": {"0": {"intermediate_size": 8}},
        "transformers_weights": "other.safetensors",
        "attention_bias": "false",
    },
}


@pytest.mark.parametrize("file", REFUSED)
def test_a_key_that_cannot_be_applied_is_refused_by_name(client, tmp_path, file):
    folder = tiny.write_model(tmp_path)
    for key, value in REFUSED[file].items():
        (folder / file).write_text(json.dumps(tiny.BASE | {key: value}))
        error = client.call("generate", model=str(folder), prompt="?", max_tokens=1)
        assert f"/{file}: {key} " in error.get("message", ""), key


# GGUF


@pytest.mark.parametrize(
    ("keys", "changes"), [({}, {}), ({"general.sampling.temp": 1.5}, {"temperature": 1.5})]
)
def test_sampling_keys_that_a_gguf_file_lacks_are_llama_cpps(client, gguf, keys, changes):
    path = gguf(keys)
    got = client.generate(model=path, **LONG)["tokens"]
    assert got == client.generate(**LONG | LLAMA_CPP | changes)["tokens"]
    greedy = client.generate(model=path, temperature=0, **LONG)["tokens"]
    assert greedy == client.generate(**LONG)["tokens"] != got


@pytest.mark.parametrize(("stated", "window"), [(None, 64), (5, 5), (-1, 10**6), (0, 0)])
def test_a_gguf_files_penalty_counts_its_window(client, gguf, stated, window):
    """The penalty is so heavy that a token comes again only once it has left the window."""
    keys = {"temp": 0.0, "penalty_repeat": 100.0}
    keys |= {} if stated is None else {"penalty_last_n": np.int32(stated)}
    path = gguf({f"general.sampling.{key}": value for key, value in keys.items()})
    ask = LONG | {"max_tokens": 100}
    reply = client.generate(model=path, **ask)["tokens"]
    ids = ask["tokens"] + reply
    gaps = [i - j for i in range(len(ids)) for j in range(i) if ids[i] == ids[j]]
    if window == 0:
        assert reply == client.generate(**ask)["tokens"]
    elif window > len(ids):
        assert gaps == []
    else:
        assert window < min(gaps) < window + 10


def test_a_gguf_file_may_suppress_tokens(client, gguf):
    greedy = LONG | {"temperature": 0}
    liked = client.generate(**greedy)["tokens"][:3]
    path = gguf({"tokenizer.ggml.suppress_tokens": np.int32(liked)})
    assert not set(liked) & set(client.generate(model=path, **greedy)["tokens"])


def test_a_gguf_key_that_cannot_be_applied_is_refused_by_name(client, gguf):
    refused = {
        "general.sampling.mirostat": 2,
        "general.sampling.xtc_probability": 0.5,
        "general.sampling.sequence": "top_p;top_k",
        "tokenizer.ggml.add_eos_token": True,
    }
    names = ["attention.scale", "attention.clamp_kqv", "attention.max_alibi_bias", "logit_scale"]
    names += ["attn_logit_softcapping", "final_logit_softcapping", "embedding_scale"]
    refused |= {f"llama.{name}": 8.0 for name in [*names, "residual_scale", "rope.scaling.alpha"]}
    for key, value in refused.items():
        error = client.call("generate", model=gguf({key: value}), prompt="?", max_tokens=1)
        assert f"a.gguf: {key} " in error.get("message", ""), key
    neutral = {"general.sampling.mirostat": 0, "llama.attention.scale": 10**-0.5}
    neutral |= {"tokenizer.ggml.add_eos_token": False, "llama.logit_scale": 1.0}
    assert client.generate(model=gguf(neutral), prompt="?", max_tokens=1)["tokens"]


# The gateway


@pytest.mark.parametrize(
    ("stated", "sampling"),
    [
        ({"eos_token_id": tiny.EOS}, LLAMA_CPP),
        ({"temperature": 1.4}, LLAMA_CPP | {"temperature": 1.4}),
        ({"do_sample": True, "temperature": 1.4}, {"temperature": 1.4, "top_k": 50}),
        ({"do_sample": False}, {"temperature": 0}),
    ],
)
def test_the_gateway_samples_unless_the_model_says_how(gateway_for, tmp_path, stated, sampling):
    gateway = gateway_for(stating(tiny.write_talker(tmp_path), stated))
    ask = {"prompt": "a", "max_tokens": 200, "seed": 5}
    (choice,) = gateway.ok(COMPLETIONS, ask)["choices"]
    assert choice["text"] == gateway.client.generate(**ask | sampling)["text"]


def test_three_choices_are_three_answers(gateway_for, tmp_path):
    gateway = gateway_for(tiny.write_talker(tmp_path))

    def answers(**keys):
        reply = gateway.ok(CHAT, {"messages": user("?"), "n": 3, "max_tokens": 60} | keys)
        return {choice["message"]["content"] for choice in reply["choices"]}

    assert (len(answers()), len(answers(temperature=0))) == (3, 1)
