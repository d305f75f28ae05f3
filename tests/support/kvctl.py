"""A pytest plugin: runs kvctl as a shell does.

PYTEST_DONT_REWRITE, since tests import it before pytest does.
"""

import json
import os
import select
import subprocess

import pytest

from support import tiny
from support.paths import BUILD

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


class Kvctl:
    """Runs kvctl in a clean environment. A call checks its exit status and sets `out` and `err`."""

    def __init__(self, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("KVSERVED", "HF_"))}
        self.env = inherited | {"LC_ALL": "C", "TERM": "xterm", "NO_COLOR": ""}
        self.env |= {name: str(value) for name, value in variables.items()}

    def start(self, *words, **keys):
        keys = PIPES | {"stdin": subprocess.DEVNULL} | keys
        return subprocess.Popen([BUILD / "kvctl", *words], env=self.env, **keys)

    def __call__(self, *words, stdin=None, status=0, **keys):
        if stdin is None:
            process = self.start(*words, **keys)
        else:  # Fill the pipe before kvctl starts, or it might warn that stdin is silent.
            theirs, ours = os.pipe()
            os.write(ours, stdin[: select.PIPE_BUF])
            with open(theirs, "rb") as pipe:
                process = self.start(*words, **keys, stdin=pipe)
            process.stdin, stdin = os.fdopen(ours, "wb"), stdin[select.PIPE_BUF :]
        self.out, err = process.communicate(stdin, timeout=120)
        self.err = err.decode()
        assert process.returncode == status, self.err
        return self.out

    def json(self, command, *words, **keys):
        return json.loads(self(*command.split(), "--json", *words, **keys))

    def messages(self, name):
        return self.json("session show", name)["messages"]


def user(text):
    return [{"role": "user", "content": text}]


def assistant(text):
    return [{"role": "assistant", "content": text}]


def system(text):
    return [{"role": "system", "content": text}]


@pytest.fixture
def kvctl_for(serve):
    """Starts a daemon for a model folder, and returns a Kvctl that uses it."""

    def connect(folder, *flags, **keys):
        daemon = serve("--model", folder, *flags, **keys)
        kvctl = Kvctl(KVSERVED_SOCKET=daemon.path)
        kvctl.daemon = daemon
        kvctl.client = daemon.connect()
        return kvctl

    return connect


@pytest.fixture
def kvctl(kvctl_for, model):
    return kvctl_for(model)


@pytest.fixture
def thinker(kvctl_for, tmp_path):
    """A Kvctl whose model reasons "hm" and answers "forty-two"."""
    script = ["<think>", b"hm", "</think>", b"forty", b"-two"]
    return kvctl_for(tiny.write_reciter(tmp_path / "thinker", script))
