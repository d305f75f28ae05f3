"""From a pull, or from Ollama's store, all the way to a reply."""

import os

import pytest

from support import gguf_files
from support.kvctl import Kvctl
from support.ollama import LIBRARY, Store
from support.puller import MODEL

pytest_plugins = ["support.puller"]

PULLED = f"{MODEL}:BF16"
ASK = {"prompt": "x", "max_tokens": 4, "temperature": 0, "ignore_eos": True, "logprobs": True}


@pytest.fixture
def file(hub, user, model, tmp_path, monkeypatch):
    """A GGUF file, which has also been pulled in shards, and which Ollama has as `tiny:1b`."""
    parts = gguf_files.convert(model)
    shards = gguf_files.write_split(tmp_path, *parts, 3)
    hub.push(MODEL, {f"BF16/{path.name}": path.read_bytes() for path in shards})
    user.run(PULLED)
    hub.front.requests.clear()
    file = gguf_files.write(tmp_path / "tiny.gguf", *parts)
    Store(tmp_path / "ollama").add(f"{LIBRARY}/tiny/1b", file.read_bytes())
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_HUB_CACHE", str(user.repo.parent))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    yield file
    assert hub.front.requests == []


def test_each_name_gives_the_files_own_reply(serve, file):
    daemon = serve("--model", PULLED)
    kvctl = Kvctl(KVSERVED_SOCKET=daemon.path, HF_HUB_CACHE=os.environ["HF_HUB_CACHE"])

    def loaded():
        rows = kvctl.json("models")["models"]
        return [(row["name"], row["architecture"], row["loaded"]) for row in rows]

    def reply(*flags):
        words = ["-n4", "-t0", "--ignore-eos", "--logprobs", "x"]
        result = kvctl.json("gen", *words, *flags)
        return result["model"], result["tokens"], result["logprobs"]

    pulled = reply()
    assert loaded() == [(PULLED, "llama", True), ("tiny:1b", "llama", False)]
    assert reply("-m", MODEL) == reply("-m", f"{MODEL}:bf16") == pulled
    assert reply("-m", "tiny:1b") == ("tiny:1b", *pulled[1:])
    assert loaded() == [(PULLED, "llama", True), ("tiny:1b", "llama", True)]
    assert reply("-m", str(file)) == (str(file), *pulled[1:])
    assert len(pulled[1]) == 4

    kvctl("gen", "x", "-m", "tiny", status=1)
    assert "did you mean acme/tiny:BF16 or tiny:1b?" in kvctl.err


def test_a_shared_daemon_finds_none_but_its_own(serve, file, user, tmp_path):
    client = serve("--shared", "--model", "tiny:1b", "--state-dir", tmp_path / "state").connect()
    assert client.call("generate", model="tiny:1b", **ASK)["model"] == "tiny:1b"
    shard = user.out.strip()
    for op, keys in [("generate", ASK), ("plan", {})]:
        for name in [PULLED, MODEL, f"{LIBRARY}/tiny:1b", "tiny", shard, str(file)]:
            error = client.call(op, model=name, **keys)
            message = f"this shared daemon has no model '{name[:200]}'; it serves tiny:1b"
            assert (error["code"], error["message"]) == ("not_found", message)
