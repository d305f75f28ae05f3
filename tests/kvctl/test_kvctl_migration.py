"""Once the system service is installed, the sessions of the user's private store move to it."""

import json
import os
import shutil
import subprocess

import pytest

from support.daemon import TIMEOUT_S
from support.kvctl import assistant, user
from support.machine import SHARED, STORE, add_to_cache
from support.paths import BUILD, DATA

pytest_plugins = ["support.machine"]

MODEL = "acme/one"
TURN = ["-m", MODEL, "-n3", "--ignore-eos"]


@pytest.fixture
def host(machine):
    """A machine on which both the user and the system service have the model."""
    add_to_cache(machine.home / "hub", MODEL)
    add_to_cache(machine.path(STORE), MODEL)
    return machine


def talk(name):
    return user(f"secret of {name}") + assistant("noted")


def put(host, name, messages, *flags):
    path = host.write("/import.json", json.dumps(messages))
    host.kvctl("session", "import", name, path, *flags)


def put_privately(host, *names):
    try:
        for name in names:
            put(host, name, talk(name))
    finally:
        host.kvctl("stop")


def install(host, *flags):
    host.serve(f"--model={MODEL}", *flags)


def names(host, *flags):
    return [session["name"] for session in host.json("session", "list", *flags)["sessions"]]


def messages(host, name):
    return host.json("session", "show", name)["messages"]


def private_bytes(host):
    return b"".join(path.read_bytes() for path in host.home.rglob("sessions.db*"))


def test_a_turn_continues_the_private_session_which_moves_whole(host):
    try:
        host.kvctl("gen", "-S", "work", *TURN, "my secret")
        host.kvctl("session", "fork", "work", "twin")
        host.kvctl("gen", "-S", "twin", *TURN, "more")
        exported, summary = (
            host.kvctl("session", "export", "twin"),
            host.json("session", "show", "twin"),
        )
    finally:
        host.kvctl("stop")
    assert b"my secret" in private_bytes(host)
    install(host)
    host.kvctl("gen", "-S", "work", *TURN, "more")
    assert "moved 2 sessions" in host.err and b"my secret" not in private_bytes(host)
    assert messages(host, "work") == summary["messages"]
    assert host.kvctl("session", "export", "twin") == exported
    moved = host.json("session", "show", "twin")
    assert [moved[key] == summary[key] for key in ("created_ms", "used_ms")] == [True, True]


@pytest.mark.parametrize(
    "words", ["gen -c -n1 q", "chat -c", "chat -S b", "session show b", "session fork -c c"]
)
def test_any_command_on_sessions_finds_them(host, words):
    put_privately(host, "a", "b")
    install(host)
    host.kvctl(*words.split())
    assert names(host, "--socket", SHARED)[-2:] == ["b", "a"]
    assert messages(host, "b")[:2] == talk("b")


def test_a_removed_session_stays_removed_and_later_commands_start_no_daemon(host):
    put_privately(host, "a", "b")
    install(host)
    host.kvctl("session", "rm", "a")
    assert b"secret of" not in private_bytes(host)
    (log := host.home / "kvserved.sock.move.log").unlink()
    assert (names(host), host.err, log.exists()) == (["b"], "", False)


def test_a_name_in_both_stores_keeps_both_and_the_order_of_use(host):
    put_privately(host, "a", "b")
    install(host)
    put(host, "a", talk("the service"), "--socket", SHARED)
    assert host.json("session", "show", "-c")["messages"] == talk("the service")
    assert "now 'a-private'" in host.err
    assert (names(host), messages(host, "a-private")) == (["a", "b", "a-private"], talk("a"))


def test_a_move_that_stopped_after_the_import_is_finished(host):
    put_privately(host, "a")
    install(host)
    put(host, "a", talk("a") + talk("later"), "--socket", SHARED)
    assert (names(host), messages(host, "a")) == (["a"], talk("a") + talk("later"))
    assert b"secret of" not in private_bytes(host)


def test_a_move_that_is_killed_loses_and_doubles_nothing(host):
    every = [f"s{i}" for i in range(12)]
    put_privately(host, *every)
    install(host)
    with host.start(BUILD / "kvctl", "session", "list", stdout=subprocess.DEVNULL) as process:
        while not names(host, "--socket", SHARED) and process.poll() is None:
            pass
        process.kill()
    both = [host.start(BUILD / "kvctl", "session", "list") for _ in range(2)]
    assert [process.communicate(timeout=TIMEOUT_S)[0].count("\n") for process in both] == [13, 13]
    assert names(host) == every[::-1] and b"secret of" not in private_bytes(host)
    assert all(messages(host, name) == talk(name) for name in every)


def test_a_session_that_cannot_move_is_not_replaced_by_an_empty_one(host):
    put_privately(host, "a", "b")
    install(host, "--max-sessions=1")
    assert names(host) == ["b"] and "warning: the session 'a' stays" in host.err
    for words in (["gen", "-S", "a", "-n1", "q"], ["session", "rm", "a"]):
        host.kvctl(*words, status=1)
        assert "'a' stays in your private store" in host.err
    host.kvctl("session", "rm", "b")
    assert messages(host, "a") == talk("a")


def test_a_private_store_that_cannot_be_opened(host):
    host.write("/home/kvserved/sessions.db", "damaged " * 1000)
    install(host)
    put(host, "kept", talk("kept"))
    assert messages(host, "kept") == talk("kept")
    host.kvctl("gen", "-S", "a", "-n1", "q", status=1)
    assert "sessions.db" in host.err and names(host) == ["kept"]


@pytest.mark.parametrize("line", ["state-dir = ~/elsewhere", "model = acme/gone"])
def test_the_users_configuration(host, line):
    """The configuration may relocate the store. The move loads no model that it names."""
    host.write("/config/kvserved/kvserved.conf", line if "state" in line else "")
    put_privately(host, "a")
    host.write("/config/kvserved/kvserved.conf", line)
    install(host)
    assert messages(host, "a") == talk("a")


def test_a_session_whose_model_the_service_lacks_moves_and_gets_no_other_model(host):
    add_to_cache(host.home / "hub", "acme/mine")
    try:
        host.kvctl("gen", "-S", "a", "-m", "acme/mine", "-n1", "first")
    finally:
        host.kvctl("stop")
    install(host)
    host.kvctl("gen", "-S", "a", "-n1", "second", status=1)
    assert "acme/mine" in host.err and len(messages(host, "a")) == 2
    host.kvctl("gen", "-S", "a", *TURN, "second")
    assert len(messages(host, "a")) == 4


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give a folder away")
@pytest.mark.parametrize("line", ["", "state-dir = ~/elsewhere"])
def test_another_users_sessions_are_not_taken(host, line):
    """As under `sudo -E`, which runs root's command with the user's HOME."""
    host.write("/config/kvserved/kvserved.conf", line)
    put_privately(host, "a")
    (store,) = host.home.rglob("sessions.db")
    store.parent.chmod(0o777)
    os.chown(store.parent, 12345, -1)
    install(host)
    assert names(host) == [] and b"secret of a" in private_bytes(host)
    os.chown(store.parent, 0, -1)
    assert messages(host, "a") == talk("a")


def test_the_store_of_an_earlier_release(host):
    (host.home / "kvserved").mkdir()
    shutil.copyfile(DATA / "store-3.db", host.home / "kvserved" / "sessions.db")
    install(host)
    assert names(host) == ["förk", "a"] and "'förk' was pinned" in host.err
    assert messages(host, "förk")[1]["content"] == "nul \0 and 😀"
    assert "😀".encode() in (DATA / "store-3.db").read_bytes()
    assert "😀".encode() not in private_bytes(host)
