"""What sessions cost a daemon in memory and descriptors, and its other tenants in waiting."""

import contextlib
import os
import sqlite3

import pytest

from support.daemon import User
from support.paths import SANITIZED
from support.sessions import bits, import_, messages, names, ok, turn, user
from support.tenants import ALICE, BOB, connect, needs_root

pytest_plugins = ["support.tenants"]

MIB = 2**20
measures_memory = pytest.mark.skipif(SANITIZED, reason="a sanitizer has its own heap")


def pairs(n_turns, first=0):
    turns = range(first, first + n_turns)
    return [m for i in turns for m in (user(f"q{i}"), {"role": "assistant", "content": f"a{i}"})]


def growth(daemon, before, field="VmHWM"):
    return daemon.memory_bytes(field) - before


@measures_memory
def test_turns_on_many_forks_hold_few_transcripts(start):
    daemon = start("--context", 256, "--kv-disk", 0)
    client = daemon.connect()
    import_(client, "a", [{"messages": pairs(2000)}])
    for i in range(40):
        ok(client, "session_fork", session="a", to=str(i))
    before = daemon.memory_bytes("VmRSS")
    ask = {"messages": [user("hi")], "truncate": True, "max_tokens": 1}
    results = client.generate_all([ask | {"session": str(i)} for i in range(40)])
    assert {result["event"] for result in results} == {"done"}
    assert growth(daemon, before) < 40 * MIB  # As trees, they would take 4 MiB each.
    assert messages(client, "39")[:-1] == [*pairs(2000), user("hi")]


@measures_memory
def test_a_long_transcript_takes_about_its_size_and_is_given_back(start):
    daemon = start("--context", 256, "--kv-disk", 0)
    client = daemon.connect()
    turn(client, "short", 0)
    before = daemon.memory_bytes("VmRSS")
    pieces = [{"messages": pairs(1000, i)} for i in range(0, 60000, 1000)]  # 4 MiB of JSON
    assert import_(client, "a", pieces)["turns"] == 60000
    ok(client, "session_fork", session="a", to="b")
    assert turn(client, "b", 0, truncate=True)["usage"]["truncated_tokens"] > 10**6
    assert len(messages(client, "b")) == 120002
    assert ok(client, "session_rewind", session="b")["turns"] == 60000
    assert growth(daemon, before) < 50 * MIB  # As a tree, it would take 130 MiB.
    client.call("status")
    assert growth(daemon, before, "VmRSS") < 10 * MIB


def test_a_long_transcript_is_cut_where_a_short_one_with_its_end_would_be(start):
    """Over 65,536 values, a transcript is not rendered whole. Equal turns give periodic cuts."""
    client = start("--context", 256).connect()
    pair = [user("q"), {"role": "assistant", "content": "a"}]
    results = []
    for name, n_turns in [("short", 100), ("long", 12100)]:
        import_(client, name, [{"messages": pair * n_turns}])
        results.append(turn(client, name, 0, truncate=True))
    assert bits(results[:1]) == bits(results[1:])


def test_trees_count_towards_a_tenants_memory(start):
    """A map is one byte in a frame, and hundreds in a tree."""
    daemon = start()
    client = daemon.connect()
    import_(client, "a", [{"messages": [user("x" * 2**24)]}] * 3)
    for _ in range(3):
        slow = daemon.connect()
        slow.send("session_show", session="a")
        slow.socket.recv(1)  # The transcript is loaded, and waits for its reader.
    ask = {"messages": [user("hi") | {"x": [{}] * 200000}], "max_tokens": 1}
    assert client.call("generate", **ask).get("code") == "busy"
    assert client.generate(messages=[user("hi")], max_tokens=1)["tokens"]


@needs_root
def test_idle_tenants_hold_no_descriptors(share, state):
    daemon = share()
    for uid in range(62000, 62020):
        (client,) = connect(daemon, User(uid, uid))
        import_(client, "a", [{"messages": [user("x")]}])
        assert names(client) == ["a"]
    folder, held = f"/proc/{daemon.process.pid}/fd", []
    for number in os.listdir(folder):
        with contextlib.suppress(FileNotFoundError):
            held.append(os.readlink(f"{folder}/{number}"))
    assert [path for path in held if path.startswith(f"{state}/tenants")] == []


@needs_root
@pytest.mark.parametrize(
    ("op", "keys"), [("session_fork", {"to": "b"}), ("session_rm", {}), ("session_rewind", {})]
)
def test_a_slow_change_holds_up_only_its_tenant(share, state, op, keys):
    """A lock on Alice's store stands for work of any length."""
    alice, bob = connect(share(), ALICE, BOB)
    turn(alice, "a", 0)
    path = state / "tenants" / str(ALICE.uid) / "sessions.db"
    with contextlib.closing(sqlite3.connect(path, timeout=300)) as database:
        database.execute("BEGIN IMMEDIATE")
        number = alice.send(op, session="a", **keys)
        for i in range(3):
            turn(bob, "a", i)
    assert alice.wait(number)["event"] == "done"
