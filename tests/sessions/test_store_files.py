"""The files of the store: swapped, copied, full, and with nothing left of what was removed."""

import contextlib
import random
import resource
import shutil
import signal
import sqlite3
import subprocess
import threading

import pytest

from support import tiny
from support.disks import fill
from support.paths import DATA
from support.sessions import (
    export,
    import_,
    messages,
    n_computed,
    names,
    ok,
    send_data,
    settle,
    stop,
    talk,
    turn,
    user,
)

pytest_plugins = ["support.disks"]

SECRET = "my secret "


def read(path, sql):
    with contextlib.closing(sqlite3.connect(path, timeout=300)) as database:
        return database.execute(sql).fetchall()


def stored(path):
    """The length of each session in the file alone, without its journal. Checks integrity."""
    with contextlib.closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        join = "sessions JOIN messages ON session = id"
        return dict(database.execute(f"SELECT name, count(*) FROM {join} GROUP BY name"))


def files_with(text, folder):
    found = []
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            if text.encode() in path.read_bytes():
                found.append(path.name)
    return found


@pytest.fixture
def other(serve, talker, tmp_path):
    """A state folder with the session `b`, of two turns."""
    daemon = serve("--model", talker, "--state-dir", tmp_path / "other")
    talk(daemon.connect(), "b", range(2))
    stop(daemon)
    return tmp_path / "other"


def remove_logs(state, other):
    for path in state.glob("sessions.db-*"):
        path.unlink()


def swap_folder(state, other):
    state.rename(state.with_name("old"))
    other.rename(state)


CHANGES = {
    "folder removed": (lambda state, _: shutil.rmtree(state), {"a": 2}),
    "file removed": (lambda state, _: (state / "sessions.db").unlink(), {"a": 2}),
    "logs removed": (remove_logs, {"a": 8}),
    "folder swapped": (swap_folder, {"a": 2, "b": 4}),
    "file moved in": (lambda s, o: (o / "sessions.db").rename(s / "sessions.db"), {"a": 2, "b": 4}),
    "file copied over": (lambda s, o: shutil.copy(o / "sessions.db", s), {"a": 2, "b": 4}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_done_means_that_the_turn_is_in_the_file_at_the_path(start, state, other, change):
    daemon = start("--kv-disk", 0, status=-signal.SIGKILL)
    client = daemon.connect()
    talk(client, "a", range(3))
    act, expected = CHANGES[change]
    try:
        act(state, other)
        turn(client, "a", 3)
    finally:
        daemon.process.kill()
    daemon.process.wait()
    client = start().connect()
    assert {name: len(messages(client, name)) for name in names(client)} == expected
    assert stored(state / "sessions.db") == expected


def test_a_turn_fails_if_its_history_goes_while_it_runs(start, state, other):
    daemon = start()
    client = daemon.connect()
    turn(client, "a", 0)
    with contextlib.closing(sqlite3.connect(state / "sessions.db")) as database:
        database.execute("BEGIN IMMEDIATE")
        number = client.send("generate", session="a", messages=[user("hi")], max_tokens=1)
        client.wait(number, "token")
        (other / "sessions.db").rename(state / "sessions.db")
    assert "replaced" in client.wait(number).get("message", "")
    stop(daemon)
    assert stored(state / "sessions.db") == {"b": 4}


def leave_a_log(state, mode):
    """Leaves what a crash does: a committed write-ahead log, or a hot rollback journal."""
    crashed = state.with_name("crashed")
    with contextlib.closing(sqlite3.connect(state / "sessions.db")) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        database.executescript(
            f"PRAGMA journal_mode = {mode}; PRAGMA cache_size = 1; BEGIN;"
            f"PRAGMA user_version = {version}; DELETE FROM sessions;"
            f"UPDATE messages SET json = printf('%.99999c', 'x') || '{SECRET}';"
        )
        if mode == "WAL":
            database.commit()
        subprocess.run(["cp", "-r", state, crashed], check=True)
    shutil.rmtree(state)
    crashed.rename(state)


@pytest.mark.parametrize("mode", ["WAL", "PERSIST"])
def test_the_log_of_a_crash_does_not_damage_a_restored_store(start, state, other, mode):
    daemon = start()
    talk(daemon.connect(), "a", range(8))
    stop(daemon)
    leave_a_log(state, mode)
    shutil.copy(other / "sessions.db", state)
    daemon = start()
    assert names(daemon.connect()) == ["b"]
    stop(daemon)
    assert stored(state / "sessions.db") == {"b": 4}


def test_its_own_journal_is_rolled_back_and_leaves_no_text(start, state):
    daemon = start()
    client = daemon.connect()
    turn(client, "a", 0)
    import_(client, "free pages", [{"messages": [user("x" * 300000)]}])
    ok(client, "session_rm", session="free pages")
    stop(daemon)
    leave_a_log(state, "PERSIST")
    assert files_with("x" * 1000, state) != []
    assert len(messages(start().connect(), "a")) == 2
    assert files_with("x" * 1000, state) == []


def test_a_copy_of_the_file_has_every_acknowledged_turn(start, state, tmp_path):
    client = start().connect()
    for name in "abc":
        turn(client, name, 0)
    assert stored(shutil.copy(state / "sessions.db", tmp_path)) == {"a": 2, "b": 2, "c": 2}


def test_the_documented_backup_is_whole_under_load(start, serve, talker, state, tmp_path):
    client = start("--context", 512).connect()
    turn(client, "a", 0)
    results, enough = [], threading.Event()

    def keep_talking():
        while not enough.is_set():
            ask = {"messages": [user("more")], "truncate": True, "max_tokens": 1}
            results.append(client.call("generate", session="a", **ask)["event"])

    load = threading.Thread(target=keep_talking)
    load.start()
    try:
        n_backups = 0
        while n_backups < 5 or len(results) < 10:
            n_done, backup = 1 + len(results), tmp_path / f"backup{n_backups}.db"
            read(state / "sessions.db", f"VACUUM INTO '{backup}'")
            n_messages = stored(backup)["a"]
            assert n_messages >= 2 * n_done and n_messages % 2 == 0
            n_backups += 1
    finally:
        enough.set()
        load.join()
    assert set(results) == {"done"}
    backup.rename(state / "sessions.db")
    assert len(messages(client, "a")) == n_messages
    turn(client, "a", 1, truncate=True)


def test_a_store_needs_no_shared_memory(start, state):
    """Hosts that share a network file system do not see each other's mappings of a file."""
    state.mkdir()
    shutil.copy(DATA / "store-3.db", state / "sessions.db")
    daemon = start()
    turn(daemon.connect(), "a", 0)
    stop(daemon)
    assert (state / "sessions.db").read_bytes()[18:20] == b"\1\1"  # SQLite's mark of no WAL
    assert {path.name for path in state.glob("sessions.db*")} <= {
        "sessions.db",
        "sessions.db-journal",
    }


def many_messages(n):
    return [{"messages": [user(f"{SECRET}{i} " * 9) for i in range(n)]}]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    "pieces",
    [
        many_messages(5000),
        [{"messages": [user(SECRET * 50000)]}],
        [
            {
                "messages": [user("x"), {"role": "assistant", "content": SECRET * 50000}],
                "generated": [None, {"tokenizer": "t", "ids": [0x41424344] * 80000}],
            }
        ],
    ],
    ids=["many", "large", "large with ids"],
)
def test_list_export_and_rm_work_on_a_full_disk(small_disk, start, state, restart, pieces):
    daemon = start("--kv-disk", 0)
    client = daemon.connect()
    turn(client, "kept", 0)
    assert import_(client, "a", pieces)["event"] == "done"
    if restart:
        stop(daemon)
    fill(state)
    if restart:
        client = start("--kv-disk", 0).connect()
    assert names(client) == ["a", "kept"]
    assert [m for piece in export(client, "a") for m in piece["messages"]] == pieces[0]["messages"]
    ok(client, "session_rm", session="a")
    assert files_with(SECRET, state) == files_with("DCBADCBA", state) == []
    assert stored(state / "sessions.db") == {"kept": 2}
    turn(client, "kept", 1)  # in the room that was freed


def test_rm_works_on_a_full_disk_in_a_restored_store_that_was_only_read(
    small_disk, start, state, other
):
    shutil.copy(other / "sessions.db", state)
    client = start("--kv-disk", 0).connect()
    assert names(client) == ["b"]
    fill(state)
    ok(client, "session_rm", session="b")
    assert stored(state / "sessions.db") == {}


def test_turns_that_are_only_in_the_log_of_an_old_store_survive_its_migration(
    start, state, tmp_path
):
    """The first release kept a write-ahead log, and a crash leaves it beside the store."""
    running = tmp_path / "running"
    running.mkdir()
    shutil.copyfile(DATA / "store-3.db", running / "sessions.db")
    expected = stored(running / "sessions.db")
    with contextlib.closing(sqlite3.connect(running / "sessions.db")) as database:
        database.executescript("UPDATE sessions SET name = 'logged' WHERE name = 'a'")
        subprocess.run(["cp", "-r", running, state], check=True)
    assert stored(state / "sessions.db") == expected
    expected["logged"] = expected.pop("a")
    assert len(messages(start().connect(), "logged")) == expected["logged"]
    assert stored(state / "sessions.db") == expected
    assert not (state / "sessions.db-wal").exists()


def test_an_old_store_is_read_on_a_full_disk(small_disk, start, state):
    shutil.copy(DATA / "store-3.db", state / "sessions.db")
    fill(state)
    client = start().connect()
    assert names(client) == ["förk", "a"]
    assert len(export(client, "förk")[0]["messages"]) == 5
    (state / "ballast").unlink()
    turn(client, "a", 0)


def test_a_removal_that_was_interrupted_leaves_no_shorter_session(start, state):
    client = start().connect()
    talk(client, "a", range(2))
    with contextlib.closing(sqlite3.connect(state / "sessions.db")) as database:
        database.executescript(
            "UPDATE sessions SET n_messages = -1; DELETE FROM messages WHERE position > 1"
        )
    refusal = client.call("generate", session="a", messages=[user("hi")], max_tokens=1)
    assert "partly removed" in refusal.get("message", "")
    ok(client, "session_rm", session="a")
    assert names(client) == []


REMOVALS = {
    "rewind": lambda client: ok(client, "session_rewind", session="a"),
    "retry": lambda client: turn(client, "a", 3, rewind=1),
    "retry without the cache": lambda client: turn(client, "a", 3, rewind=1, cache=False),
}


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("removal", REMOVALS)
def test_a_rewound_turn_leaves_neither_text_nor_pages(start, state, removal, pinned):
    client = start().connect()
    kept = talk(client, "a", range(2))
    if pinned:
        ok(client, "session_pin", session="a")
    settle(client)
    before = set((state / "pages").iterdir())
    turn(client, "a", 2, messages=[user(SECRET * 30)])
    settle(client)
    secret_pages = set((state / "pages").iterdir()) - before
    REMOVALS[removal](client)
    assert files_with(SECRET, state) == []
    # The first of them may end before the secret starts, and be the retry's too.
    assert sum(path.exists() for path in secret_pages) <= (removal == "retry" or pinned)
    while pinned and not ok(client, "cache_list")["pins"][0]["resident"]:
        pass
    assert turn(client, "a", 4)["usage"]["cached_tokens"] >= n_computed(kept[-1]) // 16 * 16


def test_a_rewind_after_a_restart_erases_only_the_rewound_pages(start, state):
    daemon = start()
    client = daemon.connect()
    n_kept = n_computed(turn(client, "a", 0)) // 16
    turn(client, "a", 1, messages=[user(SECRET * 30)])
    stop(daemon)
    client = start().connect()
    ok(client, "session_rewind", session="a")
    assert len(list(state.glob("pages/*"))) == n_kept
    assert turn(client, "a", 2)["explain"]["disk_tokens"] == 16 * n_kept


def test_a_rewind_leaves_a_fork_its_pages(start):
    client = start().connect()
    last = talk(client, "a", range(2))[-1]
    ok(client, "session_fork", session="a", to="b")
    ok(client, "session_rewind", session="a", turns=2)
    assert turn(client, "b", 2)["usage"]["cached_tokens"] == n_computed(last)


def test_a_replaced_system_message_is_gone(start, state):
    client = start().connect()
    for text in (SECRET * 9, "be brief"):
        turn(client, "a", 0, messages=[{"role": "system", "content": text}, user("go")])
    assert files_with(SECRET, state) == []


@pytest.mark.parametrize("session", ["a", "pinned", "new"])
def test_a_cancelled_turn_leaves_no_pages(start, tmp_path, session):
    """Pages left in the pool would go to the disk when they were evicted."""
    model = tiny.write_talker(tmp_path / "m", {"max_position_embeddings": 2**20})
    client = start(model=model).connect()
    for name in ("a", "pinned"):
        first = turn(client, name, 0)
    ok(client, "session_pin", session="pinned")
    ask = {"session": session, "messages": [user(SECRET * 30)], "top_k": 6}
    number = client.send("generate", **ask, ignore_eos=True)
    client.wait(number, "token")
    client.call("cancel", target=number)
    assert client.wait(number)["finish"] == "cancelled"
    assert client.generate(**ask, max_tokens=1)["usage"]["cached_tokens"] < n_computed(first) + 32


@pytest.mark.parametrize("ending", ["cancel", "mistake", "hang up"])
def test_an_aborted_import_leaves_no_pages(start, serve, talker, state, ending):
    source = serve("--model", talker).connect()
    turn(source, "a", 0, messages=[user(SECRET * 30)])
    pieces = export(source, "a", kv=True)
    daemon = start()
    client = daemon.connect()
    number = client.send("session_import", session="a")
    send_data(client, number, pieces)
    while len(list(state.glob("pages/*"))) < len(pieces) - 1:
        client.call("status")
    if ending == "hang up":
        client.close()
        assert daemon.connect().call("session_rm", session="a")["code"] == "not_found"
    elif ending == "cancel":
        client.call("cancel", target=number)
        assert client.wait(number)["finish"] == "cancelled"
    else:
        send_data(client, number, [{"page": "text"}])
        assert client.wait(number)["code"] == "bad_request"
    assert list(state.glob("pages/*")) == []


def test_an_import_that_cannot_be_stored_leaves_no_text(start, state):
    daemon = start("--kv-disk", 0)
    client = daemon.connect()
    import_(client, "free pages", [{"messages": [user("x" * 2**20)]}])
    ok(client, "session_rm", session="free pages")
    limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (2**21, limits[1]))
    assert import_(client, "a", many_messages(30000))["code"] == "internal"
    assert files_with(SECRET, state) == []
    assert names(client) == []


def test_no_cell_of_a_removed_message_stays_in_a_page_that_is_in_use(start, state):
    """B-tree pages are rebuilt as their neighbours empty, and secure_delete misses old cells."""
    daemon = start()
    turn(daemon.connect(), "model", 0)
    stop(daemon)
    rng, n_sessions = random.Random(1), 40
    with contextlib.closing(sqlite3.connect(state / "sessions.db")) as database:
        columns = "id, revision, name, n_turns, n_messages, n_tokens, pinned, created_ms, used_ms"
        database.executemany(
            f"INSERT INTO sessions ({columns}, recency) VALUES (?1, 1, ?1, 0, 0, 0, 0, 0, 0, 0)",
            [(i,) for i in range(n_sessions)],
        )
        for position in range(3000):
            i = rng.randrange(n_sessions)
            text = f"<secret {i}>" * rng.randrange(1, rng.choice([5, 60]))
            row = (i, position, f'{{"role":"user","content":"{text}"}}')
            database.execute("INSERT INTO messages VALUES (?, ?, ?, NULL, NULL)", row)
        database.commit()
    client = start().connect()
    for i in range(n_sessions):
        ok(client, "session_rm", session=str(i))
        assert files_with(f"<secret {i}>", state) == []
