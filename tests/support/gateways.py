"""A pytest plugin: fixtures that start gateways, and OpenAI's official client.

PYTEST_DONT_REWRITE, since tests import it before pytest does.
"""

import contextlib
import importlib
import os
import sys

import pytest

from support.gateway import run_gateway
from support.kvctl import Kvctl
from support.paths import BUILD

FOREVER = {"prompt": "a", "max_tokens": 10**6, "ignore_eos": True}
FIM = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>", "<|repo_name|>"]


@pytest.fixture
def start_gateway(tmp_path):
    """Starts gateways with an empty model cache. Each must exit cleanly after the test."""
    with contextlib.ExitStack() as stack:

        def run(*flags, clock=None, **variables):
            env = Kvctl(HF_HOME=tmp_path / "hf", **variables).env | (clock.env if clock else {})
            gateway = stack.enter_context(run_gateway(BUILD / "kvctl", *flags, env=env))
            if clock:
                stack.callback(clock.run)  # A gateway needs its timers to stop.
            return gateway

        yield run


@pytest.fixture
def gateway_for(serve, start_gateway):
    """Starts a daemon for a model folder, and returns a gateway in front of it.

    `clock` applies to the gateway only. `status` is the daemon's expected exit status.
    """

    def run(folder, *flags, daemon_flags=(), status=0, clock=None):
        daemon = serve("--model", folder, *daemon_flags, status=status)
        gateway = start_gateway("--socket", daemon.path, *flags, clock=clock)
        gateway.daemon, gateway.client = daemon, daemon.connect()
        return gateway

    return run


@pytest.fixture(scope="session")
def openai():
    """The openai package. Its absence is a skip, or a failure if TEST_PYTHONPATH is set."""
    if folder := os.environ.get("TEST_PYTHONPATH"):
        sys.path.insert(0, folder)
        return importlib.import_module("openai")
    return pytest.importorskip("openai")


@pytest.fixture
def openai_client(openai):
    """Makes OpenAI clients for an endpoint, with no proxy and no retries to hide a failure."""
    with contextlib.ExitStack() as stack:

        def connect(endpoint, key=None):
            client = openai.OpenAI(
                base_url=f"{endpoint.url}/v1",
                api_key=key or endpoint.key,
                max_retries=0,
                http_client=openai.DefaultHttpxClient(trust_env=False),
            )
            return stack.enter_context(client)

        yield connect
