"""Models that take turns in one daemon's memory."""

import contextlib
import shutil
import sqlite3

import pytest

from support import tiny
from support.holds import held_open
from support.sessions import bits, export, import_, ok, stop, turn, user
from support.status import status_when
from support.tenants import ALICE, ASK, BOB, ENDLESS, connect, needs_root

pytest_plugins = ["support.tenants"]

PROMPT = ASK | {"tokens": tiny.random_ids("prompt", 50)}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Models of equal size that give different replies."""
    top, endless = tmp_path_factory.mktemp("models"), {"max_position_embeddings": 2**20}
    changes = {name: endless | {"rope_theta": 10**i} for i, name in enumerate("abc", 2)}
    return {name: tiny.write_model(top / name, changes[name]) for name in changes}


@pytest.fixture
def within(share, serve, folders):
    """Starts a daemon that offers all three, and has memory for only some."""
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


def read_tokens(client, number, n):
    """The first `n` of a stream, with their logprobs."""
    while len(events := [e for e in client.events.get(number, []) if e["event"] == "token"]) < n:
        assert client.read()["event"] != "error"
    return bits(events[:n])


def n_tokens(client, number):
    return sum(event["event"] == "token" for event in client.events[number])


def test_a_long_reply_is_preempted_for_another_model_and_goes_on_unchanged(within, serve, folders):
    sampled = ENDLESS | {"temperature": 1, "seed": 7, "logprobs": True}
    daemon = within(1)
    client = daemon.connect()
    stream = client.send("generate", **sampled, model="a")
    client.wait(stream, "token")
    waiting, leaving = (client.send("generate", **PROMPT, model=name) for name in "bc")
    ok(client, "cancel", target=leaving)
    assert client.wait(leaving)["finish"] in ("cancelled", "length")
    assert client.wait(waiting).get("finish") == "length"
    n = n_tokens(client, stream) + 100
    got = read_tokens(client, stream, n)
    assert "until its next turn" in daemon.log()

    alone = serve("--model", folders["a"]).connect()
    assert got == read_tokens(alone, alone.send("generate", **sampled), n)


@needs_root
def test_tenants_with_endless_replies_on_two_models_both_get_answers(within):
    alice, bob = connect(within(1), ALICE, BOB)
    for client, name in ((alice, "a"), (bob, "b")):
        client.wait(client.send("generate", **ENDLESS, model=name), "token")
    for client, name in ((alice, "a"), (bob, "b")) * 2:
        assert client.generate(**PROMPT, model=name)["finish"] == "length"


def put_to_sleep(client, model, other):
    """Leaves a paused reply on `model`, which then gives its memory to `other`."""
    stream = client.send("generate", **ENDLESS, model=model, logprobs=True)
    client.wait(stream, "token")
    ok(client, "pause", target=stream)
    client.generate(**PROMPT, model=other)
    return stream


def test_a_paused_reply_outlasts_its_models_unloading_and_so_do_pins(within):
    client = within(1).connect()
    ok(client, "cache_pin", name="rules", tokens=[7] * 64, model="a")
    stream = put_to_sleep(client, "a", "b")
    assert loaded(ok(client, "status")) == "b"
    ok(client, "resume", target=stream)
    read_tokens(client, stream, n_tokens(client, stream) + 10)
    assert loaded(status_when(client, lambda status: status["kv"]["pinned"] == 4)) == "a"


def test_a_reply_can_be_cancelled_while_its_model_is_unloaded(within):
    client = within(1).connect()
    stream = put_to_sleep(client, "a", "b")
    ok(client, "cancel", target=stream)
    assert client.wait(stream)["finish"] == "cancelled"
    assert loaded(ok(client, "status")) == "b"


def test_a_reply_never_goes_on_with_other_weights(serve, folders, tmp_path):
    own = shutil.copytree(folders["a"], tmp_path / "own")
    (size,) = ok(serve("--model", own).connect(), "status")["models"]
    client = serve("--model", own, "--model-memory", size["weight_bytes"]).connect()
    stream = put_to_sleep(client, str(own), str(folders["b"]))
    tiny.write_model(own, dtype="F16")
    ok(client, "resume", target=stream)
    assert "changed while the request waited" in client.wait(stream)["message"]
    expected = serve("--model", own).connect().generate(**PROMPT)
    assert bits([client.generate(**PROMPT)]) == bits([expected])


def test_a_configured_model_that_is_updated_between_its_turns_is_read_again(
    serve, folders, tmp_path
):
    own, chat = shutil.copytree(folders["a"], tmp_path / "own"), ASK | {"messages": [user("Hi")]}
    (size,) = ok(serve("--model", own).connect(), "status")["models"]
    client = serve("--model", own, "--model-memory", size["weight_bytes"]).connect()
    before = bits([client.generate(**chat)])
    stream = put_to_sleep(client, str(own), str(folders["b"]))
    (own / "chat_template.jinja").write_text("New: {{ messages[0].content }}")
    after = bits([serve("--model", own).connect().generate(**chat)])
    assert bits([client.generate(**chat)]) == after != before
    ok(client, "resume", target=stream)
    read_tokens(client, stream, n_tokens(client, stream) + 10)


def test_a_configured_model_that_is_back_does_not_depend_on_its_files(serve, folders, tmp_path):
    own = shutil.copytree(folders["a"], tmp_path / "own")
    (size,) = ok(serve("--model", own).connect(), "status")["models"]
    client = serve("--model", own, "--model-memory", size["weight_bytes"]).connect()
    put_to_sleep(client, str(own), str(folders["b"]))
    expected = bits([client.generate(**PROMPT)])
    shutil.rmtree(own)
    assert bits([client.generate(**PROMPT)]) == expected


def test_pages_are_imported_for_a_model_that_waits_for_its_turn(within):
    client = within(1).connect()
    turn(client, "s", 0, model="a")
    pieces = export(client, "s", kv=True)
    expected = bits([turn(client, "s", 1)])
    ok(client, "session_rm", session="s")
    put_to_sleep(client, "a", "b")
    done = import_(client, "s", pieces, model="a")
    assert (done["pages"], loaded(ok(client, "status"))) == (len(pieces) - 1, "b")
    result = turn(client, "s", 1)
    assert (bits([result]), result["explain"]["disk_tokens"]) == (expected, 16 * done["pages"])


@pytest.mark.parametrize("flags", [(), ("--kv-ram", "64M")], ids=["no ram", "ram"])
def test_a_reply_in_memory_stays_off_the_disk_between_its_models_turns(within, state, flags):
    daemon = within(1, *flags)
    client = daemon.connect()
    ask = ENDLESS | {"tokens": PROMPT["tokens"], "logprobs": True, "temperature": 0}
    secret = {"cache_retention": "in_memory", "cache_key": "k"}
    stream = client.send("generate", **ask | secret, model="a")
    client.wait(stream, "token")
    ok(client, "pause", target=stream)
    client.generate(**PROMPT, model="b", cache=False)
    assert loaded(ok(client, "status")) == "b"
    ok(client, "resume", target=stream)
    n = n_tokens(client, stream) + 10
    got = read_tokens(client, stream, n)
    ok(client, "cancel", target=stream)
    again = client.send("generate", **ask, model="a", cache=False)
    assert got == read_tokens(client, again, n)
    stop(daemon)
    assert {path.name for path in state.iterdir()} == {"fingerprints"}


@needs_root
@pytest.mark.parametrize("asleep", [False, True], ids=["unloaded", "asleep"])
def test_a_busy_store_does_not_hold_up_a_models_next_turn(within, state, asleep):
    """A lock on Alice's store stands for work of any length."""
    alice, bob = connect(within(1), ALICE, BOB)
    import_(alice, "s", [])
    if asleep:
        put_to_sleep(bob, "a", "b")
    else:
        bob.generate(**PROMPT, model="b")
    path = state / "tenants" / str(ALICE.uid) / "sessions.db"
    with contextlib.closing(sqlite3.connect(path, timeout=300)) as database:
        database.execute("BEGIN IMMEDIATE")
        number = alice.send("session_fork", session="s", to="t")
        for _ in range(2):
            bob.generate(**PROMPT, model="a")
    assert alice.wait(number)["event"] == "done"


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


def test_one_model_serves_while_another_loads(start, state, folders):
    """Stalls the load at its lookup of the weights' checksum, which an earlier run stored."""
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
        client.wait(client.send("generate", **ENDLESS, model="a"), "token")
        waiting = client.send("generate", **PROMPT, model="b")
        ok(client, "resume", target=waiting)  # so the daemon has seen it
    ok(client, "status")  # Status waits for the models of --model.
    assert client.wait(waiting)["finish"] == "length"
