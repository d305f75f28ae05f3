"""`kvctl pull` refuses what the daemon would refuse, from the small files and the headers alone."""

import json
import os

import numpy as np
import pytest

from support import gguf_files, model_cases, tiny
from support.mock_hub import answer, drop_after, is_large
from support.ollama import LIBRARY, Store
from support.puller import CONTENT, FILES, GGUF_PARTS, MODEL, WEIGHTS, files_of

pytest_plugins = ["support.puller"]

GGUF = "tiny-Q4_0.gguf"
BULK = bytes(3 << 20)  # Padding after the tensors, which stands in for gigabytes of weights.
Q1_0 = (41, (40, 128), bytes(720))


def folder_with(name, changes):
    return FILES | {name: json.dumps(json.loads(FILES[name]) | changes).encode()}


def gguf_with(keys=(), tensors=()):
    parts = GGUF_PARTS[0] | dict(keys), GGUF_PARTS[1] | dict(tensors)
    return {GGUF: gguf_files.encode(*parts) + BULK}


def config_with(**changes):
    return folder_with("config.json", changes)


UNRUNNABLE = {
    "architecture": (config_with(model_type="mamba"), "config.json: the architecture 'mamba'"),
    "quantised": (config_with(quantization_config={"quant_method": "awq"}), "quantised (awq)"),
    "classifier": (config_with(architectures=["LlamaForTokenClassification"]), "generates text"),
    "rope": (config_with(rope_scaling={"rope_type": "spiral", "factor": 2}), "'spiral'"),
    "shape": (config_with(intermediate_size=76), "but config.json makes it"),
    "layers": (config_with(num_hidden_layers=3), "the weights in the repository lack the tensor"),
    "tokenizer": (folder_with("tokenizer.json", {"model": {"type": "WordPiece"}}), "WordPiece"),
    "dtype": (FILES | {WEIGHTS: CONTENT.replace(b'"BF16"', b'"I16" ')}, "as I16"),
    "not safetensors": (FILES | {WEIGHTS: b"<html>" * 50_000}, "not a safetensors file"),
    "gguf architecture": (gguf_with({"general.architecture": "rwkv\x1b[2J"}), "'rwkv?[2J'"),
    "gguf tensor type": (gguf_with(tensors={"blk.1.ffn_down.weight": Q1_0}), "as Q1_0"),
    "gguf pre-tokenizer": (gguf_with({"tokenizer.ggml.pre": "unheard-of"}), "unheard-of"),
    "gguf long header": (
        gguf_with({"general.name": "x" * 300_000, "llama.pooling_type": 1}),
        "for embeddings",
    ),
    "not gguf": ({GGUF: b"<html>" + BULK}, f"{GGUF} is not a GGUF file"),
    "gguf cut short": ({GGUF: gguf_with()[GGUF][:1000]}, "truncated within its header"),
}


def assert_only_headers_came(hub):
    assert not any(is_large(name) for name, _ in hub.bodies)
    assert all(end < len(BULK) / 2 for _, end in hub.parts)


@pytest.mark.parametrize("case", UNRUNNABLE)
def test_a_model_that_cannot_run_is_refused_before_its_weights(hub, user, tmp_path, case):
    files, words = UNRUNNABLE[case]
    hub.push(MODEL, files)
    (scratch := tmp_path / "scratch").mkdir()
    user.fail(words, env={"TMPDIR": str(scratch)})
    assert "--force" in user.err and str(scratch) not in user.err
    assert_only_headers_came(hub)
    assert os.listdir(scratch) == []

    user.run("--force", MODEL)
    assert user.ref.exists()
    for env in {}, {"HF_HUB_OFFLINE": "1"}:
        user.run(MODEL, status=1, env=env)
        assert "cannot run it" in user.err


def test_a_fault_in_the_last_shard_is_seen_before_the_first_comes(hub, user, tmp_path):
    keys, tensors = GGUF_PARTS
    shards = gguf_files.write_split(tmp_path, keys, tensors | {"output.weight": Q1_0}, 3)
    hub.push(MODEL, {path.name: path.read_bytes() for path in shards})
    user.fail("output.weight as Q1_0")
    assert_only_headers_came(hub)
    assert not user.home.exists()


def test_a_safetensors_header_may_be_long(hub, user, tmp_path):
    weights = tiny.random_weights(tiny.BASE) | {"unused" * 20_000: np.zeros(1)}
    files = files_of(tiny.write_model(tmp_path / "model", weights=weights))
    hub.push(MODEL, files)
    user.pull(files=files)
    assert len(hub.parts) == 2


@pytest.mark.parametrize("kind", ["F32", "F16", "BF16"])
def test_rope_divisors_beyond_the_header_are_accepted(hub, user, kind):
    divisors = gguf_files.floats(np.ones(5), kind)
    keys, tensors = gguf_files.network(tiny.BASE, "F32", tiny.random_weights(tiny.BASE))
    hub.push(MODEL, gguf_with(keys, tensors | {"rope_freqs.weight": divisors}))
    user.run(MODEL)


@pytest.mark.parametrize("fault", ["ignored", answer(416), drop_after(100)])
def test_a_header_comes_from_a_server_that_is_poor_at_ranges(hub, user, fault):
    hub.push(MODEL, UNRUNNABLE["gguf long header"][0])
    if fault == "ignored":
        hub.honours_range = False
    else:
        hub.inject("PART", GGUF, fault)
    user.fail("for embeddings")


def test_force_takes_a_type_that_the_name_shows_cannot_run(hub, user):
    hub.push(MODEL, {"tiny-TQ2_0.gguf": b"weights"})
    user.fail("--force", f"{MODEL}:TQ2_0")
    user.run("--force", f"{MODEL}:TQ2_0")
    assert hub.bodies == [("tiny-TQ2_0.gguf", None)]


def test_an_update_that_cannot_run_leaves_the_old_revision(hub, user):
    folder = user.pull()["folder"]
    hub.push(MODEL, UNRUNNABLE["architecture"][0])
    user.run(MODEL, status=1)
    assert user.find(MODEL) == folder


def test_a_repeat_needs_no_temporary_folder(user):
    user.pull()
    user.pull(env={"TMPDIR": os.devnull})


def test_ollamas_copy_is_checked_too(user, tmp_path):
    store = Store(tmp_path / "ollama")
    store.add(f"{LIBRARY}/good/latest", gguf_with()[GGUF])
    store.add(f"{LIBRARY}/bad/latest", UNRUNNABLE["gguf tensor type"][0][GGUF])
    user.env["OLLAMA_MODELS"] = str(store.root)
    user.run("good")
    user.fail("as Q1_0", "bad")


@pytest.mark.parametrize("form", ["folder", "gguf"])
@pytest.mark.parametrize("name", ["smollm3", "ministral3", "phi4-mini", "granite"])
def test_each_family_is_accepted_from_its_headers(hub, user, tmp_path, name, form):
    folder = tiny.write_model(tmp_path / "model", *model_cases.TINY[name])
    files = files_of(folder) | {"consolidated.safetensors": b"Mistral's own format"}
    if form == "gguf":
        keys, tensors = gguf_files.convert(folder, "F16")
        keys["general.name"] = "x" * 65000  # so that the first request ends within the header
        files = {"tiny-F16.gguf": gguf_files.encode(keys, tensors) + BULK}
    hub.push(MODEL, files)
    user.run(MODEL)
    assert "consolidated.safetensors" not in [name for name, _ in hub.bodies]
