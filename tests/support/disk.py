"""A pytest plugin: reads and changes a state folder directly, without the daemon.

PYTEST_DONT_REWRITE, since tests import it before pytest does.
"""

import contextlib
import os
import sqlite3
import time

import pytest

from support.sessions import flood, ok, settle
from support.tenants import N_PAGES


@pytest.fixture
def tight(start, page_bytes):
    """Starts daemons whose KV pool has only N_PAGES."""
    return lambda *flags, **keys: start("--kv-memory", N_PAGES * page_bytes, *flags, **keys)


def files(state):
    """Maps each KV page's key, in hex, to its file."""
    folder = state / "pages"
    return {path.name[:64]: path for path in (folder.iterdir() if folder.exists() else [])}


def on_disk(state):
    return set(files(state))


def saved(client, state):
    """The keys of the pages on disk, once the daemon has finished its pending writes."""
    settle(client)
    return on_disk(state)


def push_out(client):
    """Evicts every cached page from the pool, with a prompt that is not itself cached."""
    kv = ok(client, "status")["kv"]
    n_pages = kv["pages"] - kv["pinned"]
    flood(client, 1, size=16 * n_pages - 2, cache=False)


def query(state, sql):
    with contextlib.closing(sqlite3.connect(state / "sessions.db")) as database, database:
        return database.execute(sql).fetchall()


def rows(state, table):
    return query(state, f"SELECT count(*) FROM {table}")[0][0]


def stored_bytes(state):
    return b"".join(path.read_bytes() for path in state.glob("sessions.db*"))


def age(state, hours):
    """Moves every time of last use back by `hours`. No daemon may be using the state folder."""
    for path in files(state).values():
        used_ns = path.stat().st_mtime_ns - int(hours * 3600e9)
        os.utime(path, ns=(used_ns, used_ns))
    for store in state.rglob("sessions.db"):
        for table in ("cache_keys", "replies"):
            query(store.parent, f"UPDATE {table} SET used_ms = used_ms - {int(hours * 3600e3)}")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
