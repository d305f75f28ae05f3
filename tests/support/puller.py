"""A pytest plugin: a mock `hub` that has one small model, and a `user` who pulls from it."""

import json
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from . import gguf_files, tiny
from .fake_clock import SleepSkipper
from .mock_hub import (
    MockHub,
    etag_of,
    trickle,
)
from .paths import BUILD

MODEL = "acme/tiny"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
TIMEOUT_S = 120


def files_of(folder):
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


def padded(weights):
    """Pads weights to a round download size. No loader reads past the last tensor."""
    return weights + random.Random(1).randbytes(300_000 - len(weights))


with tempfile.TemporaryDirectory() as _root:
    _folder = tiny.write_model(Path(_root))
    _files = files_of(_folder)
    GGUF_PARTS = gguf_files.convert(_folder)
SMALL = {name: _files[name] for name in ["config.json", "tokenizer.json", "tokenizer_config.json"]}
SMALL["chat_template.jinja"] = b""
CONTENT = padded(_files[WEIGHTS])
GGUF_CONTENT = padded(gguf_files.encode(*GGUF_PARTS))
FILES = SMALL | {WEIGHTS: CONTENT}


class User:
    """Runs kvctl-pull against the mock hub, with a private cache and its sleeps skipped."""

    def __init__(self, hub, home, clock):
        self.env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(home), "HOME": str(home)}
        self.env |= {"OLLAMA_MODELS": os.devnull}
        self.env |= {k: v for k, v in os.environ.items() if k.endswith("SAN_OPTIONS")}
        self.clock = clock
        self.home = home
        self.repo = home / "hub" / "models--acme--tiny"
        self.ref = self.repo / "refs" / "main"
        self.blob = self.repo / "blobs" / etag_of(WEIGHTS, CONTENT)
        self.partial = self.blob.with_suffix(".incomplete")
        self.lock = home / "hub" / ".locks" / self.repo.name / f"{self.blob.name}.lock"
        self.processes = []

    def start(self, *args, env=None, program="kvctl-pull", **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [BUILD / program, *args]
        env = self.env | (self.clock.env if program == "kvctl-pull" else {}) | (env or {})
        process = subprocess.Popen(command, env=env, text=True, pass_fds=[self.clock.fd], **options)
        self.processes.append(process)
        return process

    def finish(self, process, status=0):
        self.out, self.err = process.communicate(timeout=TIMEOUT_S)
        assert process.returncode == status, self.err
        assert "Sanitizer" not in (self.err or "")
        assert "runtime error" not in (self.err or "")

    def run(self, *args, status=0, **options):
        self.finish(self.start(*args, **options), status)

    def pull(self, name=MODEL, files=FILES, **options):
        self.run("--json", name, **options)
        result = json.loads(self.out)
        snapshot = self.repo / "snapshots" / result["commit"]
        assert result["folder"] == str(snapshot)
        paths = [path for path in snapshot.rglob("*") if not path.is_dir()]
        assert {str(path.relative_to(snapshot)): path.read_bytes() for path in paths} == files
        assert not [*self.repo.rglob("*.incomplete"), *self.repo.rglob("*.tmp")]
        return result

    def fail(self, words, name=MODEL, **options):
        self.run(name, status=1, **options)
        assert self.out == ""
        assert self.err.splitlines()[-1].startswith("kvctl: cannot pull ")
        assert words in self.err.splitlines()[-1]
        assert not self.ref.exists()

    def find(self, name):
        self.run(name, env={"HF_HUB_OFFLINE": "1"})
        return self.out.strip()

    def models(self):
        """What `kvctl models` lists, by name."""
        if os.path.exists("/run/kvserved"):
            pytest.skip("has a system daemon")
        with tempfile.TemporaryDirectory() as sockets:
            self.run("models", "--json", program="kvctl", env={"XDG_RUNTIME_DIR": sockets})
        return {row["name"]: row for row in json.loads(self.out)["models"]}

    def leave_partial(self, content):
        self.partial.parent.mkdir(parents=True)
        self.partial.write_bytes(content)

    def tree(self):
        return {path: path.lstat().st_mtime_ns for path in self.home.rglob("*")}


@pytest.fixture
def hub():
    with MockHub() as hub:
        hub.commit = hub.push(MODEL, FILES | {"pytorch_model.bin": b"unwanted"})
        yield hub


@pytest.fixture
def user(hub, tmp_path, clock_library):
    user = User(hub, tmp_path.resolve() / "home", SleepSkipper(clock_library))
    yield user
    for process in user.processes:
        process.kill()
        process.wait()
    user.clock.close()


def wait_for_size(path, size):
    deadline = time.monotonic() + TIMEOUT_S
    while not path.exists() or path.stat().st_size < size:
        assert time.monotonic() < deadline
        time.sleep(0.001)


def slow_download(user, clock, seconds):
    """A fault that advances the manual `clock` by `seconds` in all while the weights download."""

    def let_time_pass(n_sent):
        wait_for_size(user.partial, n_sent)
        clock.advance(seconds / 29)

    return trickle(let_time_pass)


def ranges(hub):
    return [wanted for name, wanted in hub.bodies if name == WEIGHTS]
