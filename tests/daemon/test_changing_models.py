"""Models whose files change under a running daemon."""

import json
import os
import shutil

import pytest

from support import gguf_files, tiny
from support.holds import held_open
from support.sessions import bits, ok, user
from support.status import status_when
from support.tenants import ASK, ENDLESS

CHAT = ASK | {"messages": [user("Hello")]}


def write(path, **changes):
    """A folder, or a GGUF file if the name says so."""
    if path.suffix != ".gguf":
        return tiny.write_model(path, changes)
    gguf_files.write(path, *gguf_files.convert(tiny.write_model(path.with_suffix(""), changes)))
    return path


def weights_of(path):
    return path / "model.safetensors" if path.is_dir() else path


def cut(path):
    os.truncate(path, 0)


def scribble(path):
    with path.open("r+b") as file:
        file.seek(-4096, os.SEEK_END)
        file.write(bytes(4096))


@pytest.mark.parametrize("name", ["model", "model.gguf"])
def test_a_configured_model_that_is_updated_while_unloaded_comes_back_whole(serve, tmp_path, name):
    path = write(tmp_path / name)
    client = serve("--model", path, "--model-idle", "1ms").connect()
    before = bits([client.generate(**CHAT)])
    status_when(client, lambda status: not status["models"])
    write(path, rope_theta=50, rms_norm_eps=0.5)
    if path.is_dir():
        (path / "chat_template.jinja").write_text("New: {{ messages[0].content }}")
    after = bits([serve("--model", path).connect().generate(**CHAT)])
    assert bits([client.generate(**CHAT)]) == after != before


@pytest.mark.parametrize("backend", ["cpu", "ref"])
@pytest.mark.parametrize("damage", [cut, scribble])
def test_a_loaded_model_does_not_depend_on_its_files(serve, tmp_path, backend, damage):
    path = write(tmp_path / "model")
    client = serve("--model", path, "--backend", backend).connect()
    before = bits([client.generate(**CHAT, cache=False)])
    damage(weights_of(path))
    assert bits([client.generate(**CHAT, cache=False)]) == before


@pytest.mark.parametrize("name", ["model", "model.gguf"])
@pytest.mark.parametrize("damage", [cut, scribble])
def test_overwriting_a_model_during_its_load_fails_only_that_load(
    start, serve, state, tmp_path, endless, name, damage
):
    """Stalls the load at its lookup of the weights' checksum, when the file is already mapped."""
    path = write(tmp_path / name)
    original = weights_of(path).read_bytes()
    expected = bits([start(model=path).connect().generate(**CHAT)])
    (memo,) = (state / "fingerprints").iterdir()
    memo.write_bytes(b"")  # so that the weights are read again

    client = start(model=endless).connect()
    stream = client.send("generate", **ENDLESS)
    client.wait(stream, "token")
    with held_open(memo) as is_waited_for:
        loading = client.send("generate", **CHAT, model=str(path))
        status_when(client, lambda _: is_waited_for())
        damage(weights_of(path))
    assert f"{path} changed while it was loading" in client.wait(loading).get("message", "")
    ok(client, "cancel", target=stream)
    assert client.wait(stream)["finish"] == "cancelled"
    weights_of(path).write_bytes(original)
    assert bits([client.generate(**CHAT, model=str(path))]) == expected


def test_any_number_of_models_can_be_used_one_after_another(serve, model, tmp_path):
    client = serve().connect()
    config = json.loads((model / "config.json").read_text())
    for i in range(80):
        path = shutil.copytree(model, tmp_path / str(i), copy_function=os.symlink)
        (path / "config.json").unlink()
        (path / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 99 + i}))
        ok(client, "tokenize", text="x", model=str(path))
        if i % 8 == 0:
            assert client.generate(**CHAT, model=str(path))["finish"] == "length"
    contexts = [loaded["context"] for loaded in ok(client, "status")["models"]]
    assert contexts == list(range(99, 179, 8))
