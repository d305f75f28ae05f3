"""Fixtures for the tests that run the daemon."""

import contextlib
import os

import pytest

from support import tiny
from support.daemon import run_daemon
from support.fake_clock import ManualClock, build_library
from support.paths import BUILD


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """A tiny model with random weights, whose replies are noise."""
    return tiny.write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def endless(tmp_path_factory):
    """A tiny random model with a context so long that no reply reaches its end during a test."""
    return tiny.write_model(tmp_path_factory.mktemp("endless"), {"max_position_embeddings": 2**20})


@pytest.fixture(scope="session")
def talker(tmp_path_factory):
    """A tiny random model whose replies are letters that re-tokenise to different ids."""
    return tiny.write_talker(tmp_path_factory.mktemp("talker"))


@pytest.fixture(scope="module")
def references():
    """A cache of the reference replies that several tests of a module compare with."""
    return {}


@pytest.fixture(scope="session")
def clock_library(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("clock"))


@pytest.fixture
def clock(clock_library, tmp_path_factory):
    """A clock that only the test advances, for a daemon, a gateway or a kvctl."""
    return ManualClock(clock_library, tmp_path_factory.mktemp("clock") / "setting")


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def start(serve, talker, state):
    """Starts daemons that share one state folder."""
    return lambda *flags, model=talker, **keys: serve(
        "--model", model, "--state-dir", state, *flags, **keys
    )


@pytest.fixture
def serve():
    """Starts daemons. After the test, each must exit with its `status`."""
    with contextlib.ExitStack() as stack:

        def run(*flags, status=0, program=BUILD / "kvserved", clock=None):
            usual = ["--backend", "cpu", "--threads", 2, "--kv-memory", "256M"]
            usual += ["--drain-timeout", 0]
            env = clock and os.environ | clock.env
            daemon = stack.enter_context(
                run_daemon(program, *usual, *flags, status=status, env=env)
            )
            if clock:
                stack.callback(clock.run)  # A daemon needs its timers to stop.
            return daemon

        yield run
