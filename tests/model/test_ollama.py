"""Models in Ollama's store: their names, their faults, and that a pull stores none twice."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support.ollama import LAYER, LIBRARY, MANIFEST, Store
from support.puller import GGUF_CONTENT as CONTENT
from support.puller import MODEL

pytest_plugins = ["support.puller", "support.machine"]

FILE = "tiny-Q8_0.gguf"
TINY = f"{LIBRARY}/tiny/latest"


@pytest.fixture
def store(user, tmp_path):
    user.env["OLLAMA_MODELS"] = str(tmp_path / "ollama")
    return Store(tmp_path.resolve() / "ollama")


def test_models_go_by_ollamas_names(hub, user, store):
    names = {
        f"{LIBRARY}/llama3.2/latest": ["llama3.2:latest", "llama3.2", "library/llama3.2"],
        f"{LIBRARY}/llama3.2/1b": ["llama3.2:1b", "Llama3.2:1B", f"{LIBRARY}/llama3.2:1b"],
        "registry.ollama.ai/user/model/tag": ["user/model:tag", "ollama.com/user/model:tag"],
        "hf.co/Acme/Big/Q8_0": ["hf.co/Acme/Big:Q8_0", "acme/big:q8_0"],
        "huggingface.co/a/b/latest": ["hf.co/a/b:latest", "huggingface.co/a/b", "a/b"],
        "host:5000/a/b/c": ["host:5000/a/b:c"],
    }
    blobs = {path: str(store.add(path, path.encode())) for path in names}
    listed = {name: row["folder"] for name, row in user.models().items()}
    assert listed == {names[path][0]: blob for path, blob in blobs.items()}
    for path, blob in blobs.items():
        for name in names[path]:
            user.run("--force", name)
            assert (user.out, "using Ollama's copy" in user.err) == (blob + "\n", True)
    assert (hub.front.requests, user.home.exists()) == ([], False)
    user.fail("`ollama pull`", "llama3.2:3b")


@pytest.mark.parametrize("inline", [False, True])
def test_the_newer_layout_and_its_lists_come_first(user, store, inline):
    store.add(TINY, b"old")
    wanted = store.manifest(b"new")
    if not inline:
        wanted = store.put(json.dumps(wanted).encode(), MANIFEST)
    unpulled = {"mediaType": MANIFEST, "digest": "sha256:" + "0" * 64}
    members = [
        unpulled | {"runner": "mlx", "format": "safetensors"},
        store.manifest(b"for another runner") | {"runner": "ggml", "format": "gguf"},
        wanted | {"runner": "llamacpp", "format": "gguf"},
    ]
    text = json.dumps({"schemaVersion": 2, "manifests": members}).encode()
    store.put(text, MANIFEST)
    link = store.root / "manifests-v2/ollama.com/library/tiny/latest"
    link.parent.mkdir(parents=True)
    link.symlink_to(store.blob(text))
    store.name("host%3A80/a/b/c", store.manifest(b"new"), "manifests-v2")
    listed = {name: row["folder"] for name, row in user.models().items()}
    assert listed == dict.fromkeys(["host:80/a/b:c", "tiny:latest"], str(store.blob(b"new")))


def layers(*changes):
    def write(store, file):
        layer = store.put(b"weights", LAYER + "model")
        file.write_text(json.dumps({"layers": [layer | change for change in changes]}))

    return write


def replace(path, make):
    path.unlink()
    make(path)


FAULTS = {
    "cut": (lambda _, file: os.truncate(file, 30), "invalid JSON"),
    "empty": (lambda _, file: file.write_text(""), "invalid JSON"),
    "array": (lambda _, file: file.write_text("[]"), "no list of layers"),
    "huge": (lambda _, file: os.truncate(file, 2**30), "too large for a manifest"),
    "pipe": (lambda _, file: replace(file, os.mkfifo), "is not a file"),
    "outside": (layers({"digest": "sha256:x/../../../secret"}), "not a SHA-256"),
    "padded": (layers({"digest": "sha256:" + "/" * 52 + "../../secret"}), "not a SHA-256"),
    "absolute": (layers({"digest": "/secret"}), "not a SHA-256"),
    "null": (layers({"digest": None}), "not a SHA-256"),
    "member": (lambda _, file: file.write_text('{"manifests": [{"digest": ".."}]}'), "SHA-256"),
    "adapter": (layers({}, {"mediaType": LAYER + "adapter"}), "LoRA adapter"),
    "two": (layers({}, {}), "several layers"),
    "missing": (lambda store, _: store.blob(b"weights").unlink(), "is missing; `ollama pull`"),
    "short": (lambda store, _: os.truncate(store.blob(b"weights"), 3), "3 bytes instead of 7"),
    "folder": (lambda store, _: replace(store.blob(b"weights"), os.mkdir), "is not a file"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_and_spoils_no_other_model(user, store, fault):
    damage, words = FAULTS[fault]
    store.add(f"{LIBRARY}/sound/latest", b"sound")
    damage(store, store.name(TINY, store.manifest(b"weights")))
    user.fail(words, "tiny")
    assert list(user.models()) == ["sound:latest"]
    assert "warning: " in user.err and "Ollama's tiny:latest" in user.err and words in user.err


def test_a_cloud_model_is_no_fault(user, store):
    store.name(TINY, store.manifest(b"") | {"layers": None})
    assert (user.models(), user.err) == ({}, "")
    user.fail("no GGUF weights on this machine", "tiny")


@pytest.mark.parametrize("name", ["../library/tiny", "./a/../tiny", "tiny:", "tiny:..", "a/b/c/d"])
def test_a_name_is_no_path(user, store, name):
    store.add(TINY, b"weights")
    user.run(name, status=2)


def test_the_users_store_and_the_services_are_found_where_readable(machine):
    if os.path.exists("/usr/share/ollama") or os.path.exists("/var/snap/ollama"):
        pytest.skip("would see this machine's Ollama")
    del machine.env["OLLAMA_MODELS"]
    own = Store(machine.home / ".ollama/models")
    service = Store(machine.path("/var/lib/ollama/.ollama/models"))
    own.add(TINY, b"own")
    service.add(TINY, b"shadowed")
    blob = service.add(f"{LIBRARY}/other/latest", b"the service's")
    sizes = {row["name"]: row["size_bytes"] for row in machine.json("models")["models"]}
    assert sizes == {"tiny:latest": len("own"), "other:latest": len("the service's")}

    blob.chmod(0)
    machine.kvctl("pull", "other", status=1)
    assert f"{blob.name}: Permission denied" in machine.err
    service.root.chmod(0)
    try:
        assert [row["name"] for row in machine.json("models")["models"]] == ["tiny:latest"]
        machine.env["KVSERVED_MODEL"] = "other"
        assert ".ollama/models, is not readable" in machine.kvctl("doctor", status=1)
    finally:
        service.root.chmod(0o755)


def test_a_pull_shares_the_same_bytes_under_another_name(hub, user, store):
    hub.push(MODEL, {FILE: CONTENT})
    blob = store.add(TINY, CONTENT)
    user.run(f"{MODEL}:Q8_0")
    file = Path(user.out.strip())
    assert (file.name, file.samefile(blob), hub.bodies) == (FILE, True, [])
    shutil.rmtree(store.root)
    assert file.read_bytes() == CONTENT


def test_a_corrupt_blob_is_neither_shared_nor_touched(hub, user, store):
    hub.push(MODEL, {FILE: CONTENT})
    blob = store.add(TINY, CONTENT)
    blob.write_bytes(CONTENT[::-1])
    user.run(f"{MODEL}:Q8_0")
    assert "of no use: its checksum" in user.err
    assert (Path(user.out.strip()).read_bytes(), blob.read_bytes()) == (CONTENT, CONTENT[::-1])


def test_a_revision_or_a_damaged_copy_sends_a_pull_to_the_hub(hub, user, store):
    hub.push(MODEL, {FILE: CONTENT, "tiny-F16.gguf": b"half"})
    store.add(f"hf.co/{MODEL}/Q8_0", b"older")
    store.add(f"hf.co/{MODEL}/F16", b"half").unlink()
    user.run(f"{MODEL}:Q8_0@main")
    user.run("--force", f"{MODEL}:F16")
    assert [name for name, _ in hub.bodies] == [FILE, "tiny-F16.gguf"]


def test_the_service_gets_a_copy_of_its_own(hub, machine):
    hub.push(MODEL, {FILE: CONTENT})
    blob = Store(machine.home / "ollama").add(f"hf.co/{MODEL}/Q8_0", CONTENT)
    machine.env |= {"HF_ENDPOINT": hub.url, "OLLAMA_MODELS": str(machine.home / "ollama")}
    file = machine.path(machine.kvctl("pull", "--system", f"{MODEL}:Q8_0").strip())
    assert (file.read_bytes(), file.samefile(blob)) == (CONTENT, False)
