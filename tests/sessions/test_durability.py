"""No acknowledged turn is lost, and no damage gives a wrong reply."""

import contextlib
import itertools
import os
import random
import resource
import shutil
import signal
import sqlite3
import threading

import pytest

from support.disks import fill
from support.paths import BUILD, DATA, SANITIZED
from support.sessions import (
    SAMPLING,
    bits,
    export,
    gather,
    messages,
    n_computed,
    names,
    ok,
    settle,
    stop,
    talk,
    turn,
    user,
)

pytest_plugins = ["support.disks"]


@pytest.fixture
def whole(serve, talker):
    return bits(talk(serve("--model", talker).connect(), "a", range(6), cache=False))


def keep_talking(client, rng, known, unsure, killer):
    """Talks until the daemon dies. `unsure` gets each question that may have been stored."""
    for n_rounds in itertools.count(-rng.randrange(3)):
        if n_rounds == 0:
            killer.start()
        asks = {name: user(f"{rng.random()}") for name in rng.sample(sorted(known), 3)}
        numbers = {}
        for name, ask in asks.items():
            unsure[name] = ask
            numbers[name] = client.send(
                "generate", session=name, messages=[ask], truncate=True, **SAMPLING
            )
        for name, number in numbers.items():
            known[name] += [
                unsure[name],
                {"role": "assistant", "content": client.wait(number)["text"]},
            ]
            del unsure[name]


def test_kill_9_at_random_moments(start, state):
    rng = random.Random(9)
    known, unsure = {name: [] for name in "abcde"}, {}
    n_kills = 15 if SANITIZED else 100
    for _ in range(n_kills):
        daemon = start("--context", 512, status=-signal.SIGKILL)
        client = daemon.connect()
        killer = threading.Timer(rng.uniform(0, 0.2 if SANITIZED else 0.02), daemon.process.kill)
        with contextlib.suppress(EOFError, ConnectionError, ValueError):
            keep_talking(client, random.Random(rng.random()), known, unsure, killer)
        killer.join()
        daemon.process.wait()

        checker = start("--context", 512)
        client = checker.connect()
        stored = names(client)
        for name, expected in known.items():
            found = messages(client, name) if name in stored else []
            assert found[: len(expected)] == expected
            extra = found[len(expected) :]
            assert not extra or (len(extra), extra[0]) == (2, unsure[name])
            known[name] = found
        unsure.clear()
        stop(checker)

    assert sum(map(len, known.values())) > n_kills
    with contextlib.closing(sqlite3.connect(state / "sessions.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    client = start("--context", 512).connect()
    for name in names(client):  # Some of their pages may have been half written.
        ok(client, "session_fork", session=name, to=f"{name} cold")
        cold = turn(client, f"{name} cold", 0, truncate=True, cache=False)
        assert bits([turn(client, name, 0, truncate=True)]) == bits([cold])


@pytest.mark.skipif(
    SANITIZED or not shutil.which("strace"), reason="needs strace, and no sanitizer"
)
def test_a_turn_is_synced_before_its_done_is_sent(start, tmp_path):
    trace = tmp_path / "trace"
    calls = "-f -y -s 9999 -e trace=fsync,fdatasync,writev"
    daemon = start(program=wrap(tmp_path, f"strace -D {calls} -o {trace}"))
    talk(daemon.connect(), "a", range(3))
    stop(daemon)
    while "+++ exited" not in "".join(trace.read_text().splitlines()[-1:]):
        pass
    synced, n_done = False, 0
    for line in trace.read_text().splitlines():
        synced |= "sync(" in line and "sessions.db>" in line
        if "writev(" in line and r"\246finish" in line:
            assert synced
            synced, n_done = False, n_done + 1
    assert n_done == 3


def test_a_crash_finds_the_pages_on_disk(start):
    daemon = start(status=-signal.SIGKILL)
    client = daemon.connect()
    first = turn(client, "a", 0)
    settle(client)
    daemon.process.kill()
    daemon.process.wait()
    assert turn(start().connect(), "a", 1)["explain"]["disk_tokens"] == n_computed(first)


def flip(path, rng):
    data = bytearray(path.read_bytes())
    data[rng.choice([rng.randrange(64), rng.randrange(len(data))])] ^= 1 << rng.randrange(8)
    return data


DAMAGE = {
    "flipped": flip,
    "truncated": lambda path, rng: path.read_bytes()[: rng.randrange(path.stat().st_size)],
    "zeroed": lambda path, rng: bytes(path.stat().st_size),
    "another's": lambda path, rng: max(set(path.parent.iterdir()) - {path}).read_bytes(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_pages_are_recomputed_and_mended(start, state, whole, damage):
    rng = random.Random(4)
    daemon = start()
    results = talk(daemon.connect(), "a", range(4))
    stop(daemon)
    victims = rng.sample(sorted((state / "pages").iterdir()), 5)
    for path in [*victims, *(state / "fingerprints").iterdir()]:
        data = DAMAGE[damage](path, rng) if path in victims else bytes(32)
        path.unlink()
        path.write_bytes(data)
    (state / "pages" / "README").write_text("not a page")

    for number in (4, 5):
        daemon = start()
        results.append(turn(daemon.connect(), "a", number))
        stop(daemon)
        n_lost = n_computed(results[-2]) - results[-1]["explain"]["disk_tokens"]
        assert 4 * 16 < n_lost <= 5 * 16 if number == 4 else n_lost == 0
        assert ("damaged" in daemon.log()) == (number == 4)
    assert bits(results) == whole
    assert results[4]["explain"]["reason"] == "evicted"


def test_the_pages_may_be_removed_at_any_time(start, state, whole):
    daemon = start()
    results = talk(daemon.connect(), "a", range(4))
    stop(daemon)
    daemon = start()
    client = daemon.connect()
    settle(client)
    shutil.rmtree(state / "pages")
    results.append(turn(client, "a", 4))
    stop(daemon)
    results.append(turn(start().connect(), "a", 5))
    assert bits(results) == whole
    assert results[5]["explain"]["disk_tokens"] == n_computed(results[4])


def wrap(folder, command):
    script = folder / "wrapped"
    script.write_text(f'#!/bin/sh\nexec {command} {BUILD / "kvserved"} "$@"\n')
    script.chmod(0o700)
    return script


def test_read_only_folders(start, state, tmp_path, whole):
    """Even as root, the daemon is made to obey file modes."""
    program = wrap(tmp_path, "" if os.geteuid() else "setpriv --bounding-set=-dac_override")
    daemon = start(program=program)
    results = talk(daemon.connect(), "a", range(3))
    stop(daemon)

    state.chmod(0o500)
    with pytest.raises(RuntimeError, match="--state-dir: cannot write to .*Permission denied"):
        start(program=program)
    state.chmod(0o700)

    (state / "sessions.db").chmod(0o400)
    daemon = start(program=program)
    client = daemon.connect()
    refusal = client.call("generate", session="a", messages=[user("hi")], **SAMPLING)
    assert "sessions.db" in refusal["message"] and "readonly" in refusal["message"]
    stop(daemon)
    for path in state.glob("sessions.db*"):
        path.chmod(0o600)

    (state / "pages").chmod(0o500)
    daemon = start(program=program)
    results += talk(daemon.connect(), "a", range(3, 6))
    stop(daemon)
    (state / "pages").chmod(0o700)
    assert bits(results) == whole
    assert daemon.log().count("KV pages are not being saved") == 1


def check_a_failed_turn(client, words):
    before = messages(client, "a")
    refusal = client.call("generate", session="a", messages=[user("hi " * 1000)], **SAMPLING)
    assert refusal["code"] == "internal" and "the session is as it was" in refusal["message"]
    assert words in refusal["message"]
    assert client.generate(prompt="plain requests go on", max_tokens=1)["tokens"]
    return before


def test_writes_that_fail(start, whole):
    daemon = start()
    client = daemon.connect()
    results = talk(client, "a", range(3))
    limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (2000, limits[1]))
    before = check_a_failed_turn(client, "sessions.db")
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limits)
    assert messages(client, "a") == before
    results += talk(client, "a", range(3, 6))
    assert bits(results) == whole
    assert results[3]["usage"]["cached_tokens"] >= n_computed(results[2])
    ok(client, "session_rm", session="a")
    assert client.call("status")["kv"]["pinned"] == 0


def test_a_full_disk(small_disk, start, state, whole):
    daemon = start()
    client = daemon.connect()
    results = talk(client, "a", range(3))
    settle(client)
    ok(client, "cache_clear", all=True)  # or the cache would make room
    fill(state)
    before = check_a_failed_turn(client, "full")
    assert messages(client, "a") == before
    assert len(export(client, "a", kv=True)) > 5
    stop(daemon)
    assert "nearly full" in daemon.log()

    client = start().connect()
    assert client.generate(prompt="it starts", max_tokens=1)["tokens"]
    (state / "ballast").unlink()
    assert bits(results + talk(client, "a", range(3, 6))) == whole


def test_the_cache_leaves_room_for_transcripts(small_disk, start, state):
    client = start().connect()
    for name in "ab":
        turn(client, name, 0, messages=[user(name * 4000)])
        settle(client)
    assert 0 < client.call("status")["tiers"]["disk"]["pages"] < 500
    # However pages are saved, the disk must keep room for a turn of this size.
    assert shutil.disk_usage(state).free > (state / "sessions.db").stat().st_size / 2


@pytest.mark.parametrize(
    ("op", "keys"),
    [
        ("generate", {"session": "a", "messages": [user("hi")], "max_tokens": 1, "cache": False}),
        ("session_fork", {"session": "a", "to": "b"}),
        ("session_rewind", {"session": "a", "turns": 1}),
        ("session_rm", {"session": "a"}),
        ("cache_pin", {"prompt": "short"}),
        ("cache_unpin", {"name": "old"}),
        ("cache_clear", {}),
    ],
)
def test_the_cache_gives_way_when_something_else_fills_the_disk(small_disk, start, state, op, keys):
    client = start().connect()
    talk(client, "a", [0])
    ok(client, "cache_pin", name="old", prompt="a pinned prefix")
    client.generate(messages=[user("hi")], max_tokens=1, cache_key="k")
    turn(client, "large", 0, messages=[user("x" * 2000)])
    settle(client)
    fill(state)
    ok(client, op, **keys)


def test_a_stop_does_not_cut_off_a_turn_that_is_being_stored(start, state):
    daemon = start()
    client = daemon.connect()
    turn(client, "a", 0)
    with contextlib.closing(sqlite3.connect(state / "sessions.db")) as database:
        database.execute("BEGIN IMMEDIATE")
        number = client.send("generate", session="a", messages=[user("hi")], max_tokens=1)
        client.wait(number, "token")
        client.call("cancel", target=0)  # The event loop now knows that the job is done.
        daemon.process.send_signal(signal.SIGINT)
        while daemon.path.exists():
            pass
    assert client.wait(number)["event"] == "done"
    assert daemon.process.wait() == 0


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_store_from_a_newer_version_is_refused_untouched(start, state):
    daemon = start()
    turn(daemon.connect(), "a", 0)
    stop(daemon)
    with contextlib.closing(sqlite3.connect(state / "sessions.db")) as database:
        database.execute("PRAGMA user_version = 1000")
    before = snapshot(state)
    with pytest.raises(RuntimeError, match="format version 1000, from a newer kvserved"):
        start("--kv-disk", 0)
    assert snapshot(state) == before


def test_nor_is_one_written_to_that_changes_under_a_running_daemon(start, state):
    client = start().connect()
    turn(client, "a", 0)
    with contextlib.closing(sqlite3.connect(state / "sessions.db")) as database:
        database.execute("PRAGMA user_version = 1000")
        assert "newer kvserved" in client.call("session_rm", session="a")["message"]
        assert database.execute("SELECT count(*) FROM messages").fetchone() == (2,)


def test_a_file_that_is_no_store_is_named_and_left_alone(start, state):
    state.mkdir()
    (state / "sessions.db").write_bytes(b"my notes " * 999)
    client = start().connect()
    assert "sessions.db: file is not a database" in client.call("session_list")["message"]
    assert (state / "sessions.db").read_bytes() == b"my notes " * 999


@pytest.mark.parametrize(
    ("row", "cause"), [("{", "invalid JSON"), ("[]", "messages[1].role is missing")]
)
def test_a_row_that_is_not_a_message_is_reported_and_can_be_removed(start, state, row, cause):
    client = start().connect()
    turn(client, "a", 0)
    with contextlib.closing(sqlite3.connect(state / "sessions.db")) as store, store:
        store.execute("UPDATE messages SET json = ? WHERE position = 1", [row])
    refused = client.call("generate", session="a", messages=[user("More.")])
    assert f"what is stored for 'a' is damaged: {cause}" in refused["message"]
    ok(client, "session_rm", session="a")


def test_two_daemons_on_one_folder_lose_nothing(start, whole):
    clients = [start().connect(), start().connect()]
    assert bits([turn(clients[i % 2], "a", i) for i in range(6)]) == whole


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_store_of_each_version_opens_whole(start, state, version):
    """The fixtures never change. Each has a session, its pinned fork, and a pinned prefix."""
    state.mkdir()
    shutil.copyfile(DATA / f"store-{version}.db", state / "sessions.db")
    with contextlib.closing(
        sqlite3.connect(f"file:{DATA}/store-{version}.db?immutable=1", uri=True)
    ) as old:
        assert old.execute("PRAGMA user_version").fetchone() == (version,)
    client = start().connect()
    summaries = gather(client, "session_list", "sessions")
    assert [(s["name"], s["turns"], s["pinned"]) for s in summaries] == [
        ("förk", 2, True),
        ("a", 1, False),
    ]
    (piece,) = export(client, "förk")
    assert piece["messages"] == [
        {"role": "system", "content": "Be brief."},
        user("nul \0 and 😀"),
        {"role": "assistant", "content": "iceaercgde"},
        user("More?"),
        {"role": "assistant", "content": "mivaecfv"},
    ]
    assert [g and g["ids"] for g in piece["generated"]] == [
        None,
        None,
        [105, 268, 260, 114, 270, 272],
        None,
        [109, 105, 118, 260, 269, 118],
    ]
    while len([pin for pin in ok(client, "cache_list")["pins"] if pin["resident"]]) < 2:
        pass
    assert [pin["published"] for pin in ok(client, "cache_list")["pins"]] == [False, version > 1]
    assert turn(client, "förk", 2)["usage"]["prompt_tokens"] == 154  # with the stored ids
    if version > 2:  # It also has a cache key, with one reply.
        history = [user("Hi"), {"role": "assistant", "content": "cgcgidfchrbfk"}, user("")]
        usage = client.generate(messages=history, cache_key="k", max_tokens=1)["usage"]
        assert usage["prompt_tokens"] == 22 + 8 + 21
