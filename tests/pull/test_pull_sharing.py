"""`kvctl pull` leaves no link through which cleaning the hub cache deletes Ollama's weights."""

import os
import resource
import tempfile
from pathlib import Path

import pytest

from support.mock_hub import etag_of
from support.ollama import LIBRARY, Store
from support.puller import GGUF_CONTENT, MODEL

pytest_plugins = ["support.puller"]

FILE = "tiny-Q8_0.gguf"


@pytest.fixture(params=["same disk", "other disk"])
def ollama_blob(request, user, tmp_path):
    """Ollama's copy of the file."""
    parent = tmp_path if request.param == "same disk" else Path("/dev/shm")
    if parent != tmp_path and (
        not os.access(parent, os.W_OK) or parent.stat().st_dev == tmp_path.stat().st_dev
    ):
        pytest.skip("needs a second file system")
    with tempfile.TemporaryDirectory(dir=parent) as root:
        user.env["OLLAMA_MODELS"] = root
        yield Store(Path(root)).add(f"{LIBRARY}/tiny/latest", GGUF_CONTENT)


def leave_link(user, target):
    """Caches another model whose blob is a symbolic link to `target`. Returns its snapshot file."""
    repo = user.repo.with_name("models--acme--old")
    blob, file = (
        repo / "blobs" / etag_of(FILE, GGUF_CONTENT),
        repo / "snapshots" / ("a" * 40) / FILE,
    )
    for link, to in (blob, target), (file, f"../../blobs/{blob.name}"):
        link.parent.mkdir(parents=True)
        link.symlink_to(to)
    return file


def assert_cleaning_spares(ollama_blob, file):
    """huggingface_hub 1.x deletes what the snapshot's link resolves to."""
    assert file.read_bytes() == GGUF_CONTENT
    file.resolve().unlink()
    assert ollama_blob.read_bytes() == GGUF_CONTENT


def test_a_shared_file_is_the_caches_own(hub, user, ollama_blob):
    hub.push(MODEL, {FILE: GGUF_CONTENT})
    user.run(f"{MODEL}:Q8_0")
    assert hub.bodies == [] and len(os.listdir(user.repo / "blobs")) == 1
    assert_cleaning_spares(ollama_blob, Path(user.out.strip()))


def test_any_pull_mends_a_link_that_an_earlier_release_left(user, ollama_blob):
    file = leave_link(user, ollama_blob)
    user.pull()
    assert "acme/old now has its own file" in user.err
    assert_cleaning_spares(ollama_blob, file)


@pytest.mark.parametrize("ollama_blob", ["other disk"], indirect=True)
def test_a_link_that_cannot_be_replaced_is_removed(user, ollama_blob):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    user.pull()
    file = leave_link(user, ollama_blob)
    user.run(MODEL, env={"HF_HUB_OFFLINE": "1"}, preexec_fn=limit)
    assert "pull acme/old again" in user.err
    assert os.listdir(file.parents[2] / "blobs") == [] and ollama_blob.read_bytes() == GGUF_CONTENT


def test_another_programs_link_stays(user, tmp_path):
    (shared := tmp_path.resolve() / "shared").write_bytes(GGUF_CONTENT)
    file = leave_link(user, shared)
    user.pull()
    assert file.resolve() == shared
