"""Text that was removed leaves no page in any tier; a deleted folder gets none back."""

import shutil
import signal

import pytest

from support import tiny
from support.disk import files, on_disk, query, saved, wait_until
from support.holds import occupy
from support.sessions import (
    SAMPLING,
    bits,
    export,
    flood,
    import_,
    n_computed,
    ok,
    send_data,
    stop,
    talk,
    turn,
    user,
)
from support.status import is_idle, status_when

pytest_plugins = ["support.tenants", "support.disk"]

SECRET = [user("my secret is " + "very " * 60)]
ENDLESS = {"messages": SECRET, "ignore_eos": True, "top_k": 6}
RAM = ("--kv-ram", "64M")


@pytest.fixture(scope="module")
def chatty(tmp_path_factory):
    return tiny.write_talker(tmp_path_factory.mktemp("chatty"), {"max_position_embeddings": 2**20})


def assert_empty(daemon, state):
    """No tier has a page now, nor has the disk once all pending saves are done."""
    assert on_disk(state) == set()
    status = status_when(daemon.connect(), lambda status: status["kv"]["active"] == 0)
    assert status["kv"]["free"] == status["kv"]["pages"]
    assert [tier["pages"] for tier in status["tiers"].values()] == [0, 0]
    stop(daemon)
    assert on_disk(state) == set()


def assert_forgotten(client):
    """The secret's pages do not hit, and --explain cannot quote it."""
    near = [user(SECRET[0]["content"][:40] + "?")]
    result = client.generate(messages=near, max_tokens=1, explain=True)
    assert result["usage"]["cached_tokens"] <= 16
    assert "very" not in result["explain"].get("earlier", "")


def cancel_a_turn(client, name):
    number = client.send("generate", session=name, **ENDLESS)
    client.wait(number, "token")
    client.call("cancel", target=number)
    assert client.wait(number)["finish"] == "cancelled"


@pytest.mark.parametrize("how", ["rewind", "retry", "retry without the cache"])
@pytest.mark.parametrize("flags", [(), RAM], ids=["disk", "ram"])
def test_a_rewound_turn_goes_from_every_tier(start, state, how, flags):
    daemon = start(*flags)
    client = daemon.connect()
    first = turn(client, "a", 0)
    before = saved(client, state)
    turn(client, "a", 1, messages=SECRET)
    secret = saved(client, state) - before
    assert len(secret) > 16
    if how == "rewind":
        ok(client, "session_rewind", session="a")
    else:
        turn(client, "a", 2, rewind=1, cache=how == "retry")
    # The page in which the first turn ended may be the same again.
    assert len(on_disk(state) & secret) <= (how == "retry")

    again = turn(client, "b", 0)
    assert bits([again]) == bits([first])
    probe = turn(client, "b", 1, messages=[user(SECRET[0]["content"][:80] + "?")])
    assert probe["usage"]["cached_tokens"] <= n_computed(first) + 16
    assert "very" not in probe["explain"].get("earlier", "")
    ok(client, "session_rm", session="b")
    stop(daemon)
    assert len(on_disk(state) & secret) <= (how == "retry")


@pytest.mark.parametrize("pinned", [False, True])
def test_rewinding_every_turn_leaves_no_page(start, state, pinned):
    daemon = start()
    client = daemon.connect()
    turn(client, "a", 0, messages=SECRET)
    if pinned:
        ok(client, "session_pin", session="a")
    secret = saved(client, state)
    ok(client, "session_rewind", session="a")
    assert_forgotten(client)
    stop(daemon)
    assert secret and not secret & on_disk(state)


@pytest.mark.parametrize("op", ["session_rm", "session_rewind"])
def test_pages_of_an_earlier_model_and_kv_type_go_too(start, state, tmp_path, op):
    other = tiny.write_talker(tmp_path / "other", {"num_hidden_layers": 1})
    for flags, model in [((), other), (("--kv-type", "q8"), other)]:
        daemon = start(*flags, model=model)
        client = daemon.connect()
        if flags:
            export(client, "a", kv=True)
        else:
            turn(client, "a", 0, messages=SECRET)
        stop(daemon)
    assert len({path.stat().st_size for path in files(state).values()}) == 2
    daemon = start()
    ok(daemon.connect(), op, session="a")
    assert_empty(daemon, state)


def test_rm_overtakes_pages_that_are_being_saved(start, state):
    daemon = start(*RAM)
    client = daemon.connect()
    for _ in range(5):
        client.send("generate", session="a", messages=[user("x" * 3000)], **SAMPLING)
        ok(client, "session_rm", session="a")
        assert on_disk(state) == set()
    assert_empty(daemon, state)


def test_turns_that_truncation_left_out_go_with_their_session(start, state):
    daemon = start("--context", 512)
    client = daemon.connect()
    assert talk(client, "a", range(12), truncate=True)[-1]["usage"]["truncated_tokens"]
    ok(client, "session_rm", session="a")
    assert_empty(daemon, state)


@pytest.mark.parametrize("exists", [False, True])
def test_a_cancelled_turn_leaves_no_page(start, state, chatty, exists):
    client = start(model=chatty).connect()
    if exists:
        turn(client, "a", 0)
    before = saved(client, state)
    cancel_a_turn(client, "a")
    assert ok(client, "status")["kv"]["cached"] == 0
    assert saved(client, state) == before
    assert_forgotten(client)


@pytest.mark.parametrize("pinned", [False, True])
def test_a_turn_that_fails_in_the_engine_leaves_no_page(start, state, tmp_path, pinned):
    weights = tiny.random_weights(tiny.BASE)
    weights["model.embed_tokens.weight"][ord("~")] = float("nan")
    weights["lm_head.weight"][ord("~")] = 0  # so that it is never chosen
    client = start(model=tiny.write_model(tmp_path / "m", weights=weights)).connect()
    first = turn(client, "a", 0)
    if pinned:
        ok(client, "session_pin", session="a")
    before = saved(client, state)
    failed = client.call("generate", session="a", messages=[user(SECRET[0]["content"] + "~")])
    assert "not finite" in failed["message"]
    assert ok(client, "status")["kv"]["cached"] == 0
    wait_until(lambda: all(pin["resident"] for pin in ok(client, "cache_list")["pins"]))
    assert saved(client, state) == before
    reused = turn(client, "a", 1, messages=SECRET)["usage"]["cached_tokens"]
    assert n_computed(first) - 32 < reused < n_computed(first) + 32


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGINT], ids=["killed", "stopped"])
def test_a_turn_that_died_with_its_daemon_leaves_no_page(start, state, chatty, page_bytes, death):
    flags = ("--kv-memory", 1024 * page_bytes, "--eviction", "lru")
    daemon = start(*flags, model=chatty, status=-death if death == signal.SIGKILL else 0)
    client, stalled = daemon.connect(), daemon.connect()
    number = stalled.send("generate", session="a", top_logprobs=20, priority="batch", **ENDLESS)
    stalled.wait(number, "token")
    stalled.send("pause", target=number)
    status_when(client, lambda status: status["kv"]["active"] == 0)
    flood(client, 90)  # so that the turn's pages are swapped out
    before = saved(client, state)
    daemon.process.send_signal(death)
    daemon.process.wait()

    client = start(model=chatty).connect()
    ok(client, "cache_list")
    assert len(before - on_disk(state)) > 16 and on_disk(state)
    assert_forgotten(client)


def test_pages_that_a_crash_left_held_for_nobody_go_at_the_next_start(start, state):
    daemon = start()
    client = daemon.connect()
    last = turn(client, "kept", 0)
    kept = saved(client, state)
    turn(client, "a", 0, messages=SECRET)
    assert saved(client, state) > kept
    shutil.copytree(state / "pages", state / "copy")
    ok(client, "session_rm", session="a")
    stop(daemon)
    shutil.rmtree(state / "pages")  # as if a crash had come between store and pages
    (state / "copy").rename(state / "pages")

    client = start().connect()
    ok(client, "cache_list")
    assert on_disk(state) == kept
    assert turn(client, "kept", 1)["explain"]["disk_tokens"] == n_computed(last)


def test_a_store_that_cannot_be_read_costs_no_page(start, state):
    daemon = start()
    turn(daemon.connect(), "a", 0)
    stop(daemon)
    before = on_disk(state)
    query(state, "ALTER TABLE holds RENAME TO damaged")
    daemon = start()
    ok(daemon.connect(), "cache_list")
    assert on_disk(state) == before != set() and "could not be expired" in daemon.log()


@pytest.mark.parametrize("end", ["rm", "cancel", "crash"])
def test_imported_pages_go(start, serve, talker, state, end):
    source = serve("--model", talker).connect()
    turn(source, "a", 0, messages=SECRET)
    pieces = export(source, "a", kv=True)
    daemon = start(status=-signal.SIGKILL if end == "crash" else 0)
    client = daemon.connect()
    number = client.send("session_import", session="a")
    send_data(client, number, pieces)
    wait_until(lambda: len(on_disk(state)) == len(pieces) - 1)
    if end == "rm":
        send_data(client, number, [{"last": True}])
        client.wait(number)
        ok(client, "session_rm", session="a")
    elif end == "cancel":
        client.call("cancel", target=number)
        assert client.wait(number)["finish"] == "cancelled"
    else:
        daemon.process.kill()
        daemon.process.wait()
        daemon = start()
        ok(daemon.connect(), "cache_list")
    assert_empty(daemon, state)


@pytest.mark.parametrize("op", ["session_rm", "session_rewind"])
def test_an_export_that_outlives_its_text_leaves_no_page(start, state, chatty, op):
    daemon = start("--max-seqs", 1, model=chatty)
    client, other = daemon.connect(), daemon.connect()
    import_(client, "a", [{"messages": SECRET}])
    occupy(other)
    number = client.send("session_export", session="a", kv=True)
    client.wait(number, "queued")
    ok(client, op, session="a")
    other.close()
    client.wait(number)
    saved(client, state)
    assert_empty(daemon, state)


@pytest.mark.parametrize("how", ["unpin", "replace", "ttl"])
def test_a_pins_pages_go_with_it(start, state, how):
    daemon = start(*RAM)
    client = daemon.connect()
    ok(client, "cache_pin", name="p", messages=SECRET, ttl_ms=100 if how == "ttl" else None)
    if how == "ttl":
        status_when(client, lambda status: status["kv"]["pinned"] == 0)
        saved(client, state)
    else:
        secret = saved(client, state)
        if how == "replace":
            ok(client, "cache_pin", name="p", tokens=[1] * 16)
            assert secret and not secret & saved(client, state)
            assert_forgotten(client)
            ok(client, "cache_clear")
        ok(client, "cache_unpin", name="p")
    assert_empty(daemon, state)


def test_unpinning_spares_what_a_session_holds(start, state):
    client = start().connect()
    first = turn(client, "a", 0, messages=SECRET)
    before = saved(client, state)
    ok(client, "cache_pin", name="p", messages=SECRET)
    ok(client, "cache_unpin", name="p")
    assert on_disk(state) == before
    assert turn(client, "a", 1)["explain"]["pool_tokens"] == n_computed(first)


def test_clear_takes_keys_history_and_another_daemons_pages(tight, state):
    daemon = tight()
    client = daemon.connect()
    client.generate(messages=SECRET, cache_key="k", **SAMPLING)
    other = tight()
    flood(other.connect(), 8)
    stop(other)
    ok(client, "cache_clear")
    assert on_disk(state) == set()
    assert_forgotten(client)
    ok(client, "cache_clear")
    assert_empty(daemon, state)


def test_clear_takes_the_pages_of_a_request_that_is_running(start, state, chatty):
    daemon = start(model=chatty)
    client, other = daemon.connect(), daemon.connect()
    other.wait(other.send("generate", **ENDLESS), "token")
    ok(client, "cache_clear")
    other.close()
    status_when(client, is_idle)
    result = client.generate(messages=SECRET, max_tokens=1)
    assert result["usage"]["cached_tokens"] == 0


# The folder changes under the daemon


@pytest.mark.parametrize("flags", [(), RAM], ids=["disk", "ram"])
def test_a_deleted_state_folder_gets_none_of_its_pages_back(tight, state, flags):
    daemon = tight(*flags)
    client = daemon.connect()
    turn(client, "old", 0, messages=SECRET)
    old = saved(client, state)
    shutil.rmtree(state)
    last = talk(client, "new", range(2))[-1]
    assert ok(client, "cache_list")["tiers"]["disk"]["pages"] == len(saved(client, state))
    flood(client, 8)
    stop(daemon)
    assert not old & on_disk(state)
    assert turn(tight().connect(), "new", 2)["explain"]["disk_tokens"] == n_computed(last)


@pytest.mark.parametrize("flags", [(), RAM], ids=["disk", "ram"])
@pytest.mark.parametrize("how", ["deleted", "moved in", "copied over"])
def test_pages_go_with_a_store_that_is_deleted_or_restored(start, state, tmp_path, how, flags):
    daemon = start(*flags)
    client, store = daemon.connect(), state / "sessions.db"
    turn(client, "kept", 0)
    kept = set() if how == "deleted" else saved(client, state)
    backup = shutil.copy(store, tmp_path)
    turn(client, "a", 0, messages=SECRET)
    assert saved(client, state) > kept
    if how == "deleted":
        store.unlink()
    else:
        (shutil.move if how == "moved in" else shutil.copyfile)(backup, store)
    ok(client, "session_list")
    for _ in range(2):  # One round waits for pending saves, and one for the audit.
        tiers = ok(client, "cache_list")["tiers"]
    assert on_disk(state) == kept and tiers["ram"]["pages"] <= len(kept)
    stop(daemon)
    assert on_disk(state) == kept


def test_pages_go_with_a_store_that_is_deleted_before_an_idle_exit(start, state):
    daemon = start("--idle-exit", "1h")
    client = daemon.connect()
    turn(client, "a", 0, messages=SECRET)
    assert saved(client, state)
    ok(client, "cache_list")
    (state / "sessions.db").unlink()
    ok(client, "stop")
    assert daemon.process.wait() == 0 and "stays to expire" in daemon.log()
    wait_until(lambda: not on_disk(state))


def test_a_session_is_saved_again_after_its_pages_are_deleted(start, state):
    daemon = start()
    client = daemon.connect()
    turn(client, "a", 0)
    saved(client, state)
    shutil.rmtree(state / "pages")
    last = turn(client, "a", 1)
    stop(daemon)
    assert turn(start().connect(), "a", 2)["explain"]["disk_tokens"] == n_computed(last)


def test_a_folder_that_is_swapped_in_is_counted_used_and_erased(start, state, tmp_path):
    daemon = start()
    first = turn(daemon.connect(), "backup", 1)
    stop(daemon)
    backup = on_disk(state)
    state.rename(tmp_path / "backup")

    daemon = start()
    client = daemon.connect()
    turn(client, "a", 0, messages=SECRET)
    saved(client, state)
    state.rename(tmp_path / "away")
    (tmp_path / "backup").rename(state)
    assert ok(client, "cache_list")["tiers"]["disk"]["pages"] == len(backup)
    assert turn(client, "backup", 2)["explain"]["disk_tokens"] == n_computed(first)
    ok(client, "session_rm", session="backup")
    stop(daemon)
    assert on_disk(state) == set()


def test_a_file_in_the_folders_place_costs_only_the_saves(tight, state):
    daemon = tight()
    client = daemon.connect()
    ask = SAMPLING | {"messages": SECRET, "seed": 1}
    expected = bits([client.generate(**ask)])
    flood(client, 8)
    saved(client, state)
    shutil.rmtree(state / "pages")
    (state / "pages").write_text("mine")
    flood(client, 8, size=202)
    assert bits([client.generate(**ask)]) == expected
    assert ok(client, "cache_list")["tiers"]["disk"]["pages"] == 0
    assert (state / "pages").read_text() == "mine"
