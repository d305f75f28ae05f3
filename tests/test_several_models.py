"""Models that take turns in one daemon's memory."""

import contextlib
import fcntl
import signal

import pytest

from support import tiny
from support.sessions import bits, ok, stop, turn
from support.status import status_when
from support.tenants import ASK, ENDLESS

pytest_plugins = ["support.tenants"]

PROMPT = ASK | {"tokens": tiny.random_ids("prompt", 50)}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Of one size, with different replies."""
    top, endless = tmp_path_factory.mktemp("models"), {"max_position_embeddings": 2**20}
    changes = {name: endless | {"rope_theta": 10**i} for i, name in enumerate("abc", 2)}
    return {name: tiny.write_model(top / name, changes[name]) for name in changes}


@pytest.fixture
def within(share, serve, folders):
    """Starts a daemon that offers all three, and has room for so many."""
    (loaded,) = ok(serve("--model", folders["a"]).connect(), "status")["models"]

    def run(n_models, *flags):
        others = ["--model", folders["b"], "--model", folders["c"]]
        room = int((n_models + 0.5) * loaded["weight_bytes"])
        return share(*others, "--model-memory", room, *flags, model=folders["a"])

    return run


def loaded(status):
    return "".join(sorted(model["name"][-1] for model in status["models"]))


def test_models_load_on_demand_and_the_least_recently_used_makes_room(within, serve, folders):
    client, alone = within(2).connect(), serve().connect()
    assert ok(client, "status")["available"] == [str(folder) for folder in folders.values()]
    right = {name: bits([alone.generate(**PROMPT, model=str(folders[name]))]) for name in folders}
    assert len(set(map(str, right.values()))) == 3
    for name in "ab":
        client.generate(**PROMPT, model=name)
    for name, expected in zip("acbca", ["ab", "ac", "bc", "bc", "ac"], strict=True):
        assert bits([client.generate(**PROMPT, model=name)]) == right[name]
        assert loaded(ok(client, "status")) == expected


def test_a_crowd_of_requests_for_more_models_than_fit_all_finish(within):
    client = within(1).connect()
    results = client.generate_all([PROMPT | {"model": name} for name in "abc" * 20])
    assert bits(results) == bits(results[:3]) * 20
    assert len(loaded(ok(client, "status"))) == 1


def test_a_model_that_can_never_fit_is_refused(serve, folders):
    client = serve("--model-memory", "1K").connect()
    assert "is 1.0 KiB" in client.call("generate", **PROMPT, model=str(folders["a"]))["message"]


def test_a_request_waits_for_room_and_may_be_cancelled_meanwhile(within):
    client = within(1).connect()
    stream = client.send("generate", **ENDLESS, model="a")
    client.wait(stream, "token")
    waiting, leaving = (client.send("generate", **PROMPT, model=name) for name in "bc")
    ok(client, "cancel", target=leaving)
    assert client.wait(leaving)["finish"] == "cancelled"
    while len(client.events[stream]) < 500:
        client.read()
    assert loaded(ok(client, "status")) == "a"
    assert {event["event"] for event in client.events.get(waiting, [])} <= {"queued"}
    ok(client, "cancel", target=stream)
    assert (client.wait(stream)["finish"], client.wait(waiting)["finish"]) == (
        "cancelled",
        "length",
    )
    assert loaded(ok(client, "status")) == "b"


def test_an_idle_model_is_unloaded_and_comes_back_with_its_sessions_warm(within):
    client = within(3, "--model-idle", "100ms").connect()
    stream = client.send("generate", **ENDLESS, model="b")
    client.wait(stream, "token")
    first = turn(client, "work", 0, model="c")
    status_when(client, lambda status: loaded(status) == "b")
    ok(client, "cancel", target=stream)
    assert client.wait(stream)["finish"] == "cancelled"
    status_when(client, lambda status: loaded(status) == "")
    second = turn(client, "work", 1)
    assert second["model"] == first["model"]
    assert second["explain"]["disk_tokens"] >= first["usage"]["prompt_tokens"] // 16 * 16


@contextlib.contextmanager
def held_open(path):
    """A lease makes whoever opens the file wait. Gives a test of whether someone does."""
    with path.open() as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError as error:
            pytest.skip(f"needs file leases: {error}")
        yield lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK


def test_one_model_serves_while_another_loads(start, state, folders):
    """The load is held up where it looks for the checksum of the weights, from an earlier run."""
    daemon = start(model=folders["b"])
    expected = bits([daemon.connect().generate(**PROMPT)])
    stop(daemon)
    (memo,) = (state / "fingerprints").iterdir()

    client = start(model=folders["a"]).connect()
    stream = client.send("generate", **ENDLESS)
    client.wait(stream, "token")
    with held_open(memo) as is_waited_for:
        loading = client.send("generate", **PROMPT, model=str(folders["b"]))
        status_when(client, lambda _: is_waited_for())
        n_events = len(client.events[stream])
        client.generate(**PROMPT)
        while len(client.events[stream]) < n_events + 100:
            client.read()
        assert loaded(ok(client, "status")) == "a"
    assert bits([client.wait(loading)]) == expected
    ok(client, "cancel", target=stream)


def test_waiting_for_room_does_not_hold_up_the_start(within, folders):
    with held_open(folders["b"] / "tokenizer.json"):
        client = within(1).connect()
        stream = client.send("generate", **ENDLESS, model="a")
        client.wait(stream, "token")
        waiting = client.send("generate", **PROMPT, model="b")
        ok(client, "resume", target=waiting)  # so the daemon has seen it
    assert loaded(ok(client, "status")) == "a"  # which waits for the start
    ok(client, "cancel", target=stream)
    assert client.wait(waiting)["finish"] == "length"
