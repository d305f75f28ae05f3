"""A pytest plugin: shared daemons, and users to connect to them as.

PYTEST_DONT_REWRITE, since tests import it before pytest does.
"""

import contextlib
import os
import select

import pytest

from support.daemon import User, run_daemon
from support.paths import BUILD

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be several users")

# Alice's uid has a user name on every system. Bob's and Carol's have none.
ALICE, BOB, CAROL, ROOT = User(1, 1), User(61002, 61002), User(61003, 61003), User(0, 0)

N_PAGES = 64
ASK = {"max_tokens": 4, "temperature": 0, "logprobs": True, "ignore_eos": True, "explain": True}
ENDLESS = {"tokens": [4, 5], "ignore_eos": True}


@pytest.fixture
def share(start):
    """Starts shared daemons on one state folder. They stop without draining their requests."""
    return lambda *flags, **keys: start("--shared", "--drain-timeout", "1ms", *flags, **keys)


@pytest.fixture(scope="session")
def page_bytes(talker):
    with run_daemon(BUILD / "kvserved", "--backend", "cpu", "--model", talker) as daemon:
        return daemon.connect().call("status")["kv"]["page_bytes"]


@pytest.fixture
def small(share, page_bytes):
    """Like `share`, with a KV pool of only N_PAGES."""
    return lambda *flags: share("--kv-memory", N_PAGES * page_bytes, *flags)


def connect(daemon, *users):
    clients = [daemon.connect(user=user) for user in users]
    assert all(client.greeting["event"] == "done" for client in clients), clients[-1].greeting
    return clients


def discard(*clients):
    """Drops the clients' unread bytes, so that backpressure does not pause their requests.

    That loses the framing, so those clients can read no more events.
    """
    for client in clients:
        while select.select([client.socket], [], [], 0)[0] and client.socket.recv(1 << 20):
            pass


def is_closed(client):
    with contextlib.suppress(EOFError, ConnectionError):
        client.call("status")
        return False
    return True
