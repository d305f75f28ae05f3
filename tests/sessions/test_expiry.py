"""What cache keys and plain requests leave on disk is listed, can be removed, and expires."""

import contextlib
import os
import re
import select
import shutil
import signal
import subprocess
import time

import pytest

from support import tiny
from support.disk import (
    age,
    files,
    on_disk,
    push_out,
    query,
    rows,
    saved,
    stored_bytes,
    wait_until,
)
from support.kvctl import Kvctl
from support.paths import BUILD, DATA
from support.sessions import SAMPLING, flood, n_computed, ok, stop, turn, user
from support.tenants import ALICE, BOB, connect, needs_root

pytest_plugins = ["support.tenants", "support.disk"]

DAY_MS = 24 * 3600 * 1000
DOCUMENT = tiny.random_ids("document", 161)
KEY = "a-key-of-mine"


def keyed(client, text="Hello. " * 9, key=KEY, history=()):
    messages = [*history, user(text)]
    result = client.generate(messages=messages, cache_key=key, seed=1, **SAMPLING)
    return [*messages, {"role": "assistant", "content": result["text"]}]


def plain(client):
    """Makes a plain request, which leaves 10 pages on disk."""
    result = client.generate(tokens=DOCUMENT, max_tokens=1)
    push_out(client)
    return result["usage"]["cached_tokens"]


def hold_some(client, state):
    turn(client, "s", 0)
    ok(client, "cache_pin", name="p", tokens=[7] * 40)
    return saved(client, state)


def now_ms():
    return time.time_ns() // 10**6


def test_the_list_has_sizes_and_times(tight, state):
    client = tight().connect()
    held = hold_some(client, state)
    before = now_ms()
    keyed(client, history=keyed(client))
    of_key = saved(client, state) - held
    plain(client)
    listing, after = ok(client, "cache_list"), now_ms()

    (key,) = listing["keys"]
    assert (key["name"], key["replies"], key["in_memory"]) == (KEY, 2, False)
    assert key["pages"] + listing["plain"]["pages"] == len(on_disk(state) - held)
    assert key["pages"] >= len(of_key) - 1  # The first turn's partial page is held no longer.
    page_bytes = listing["tiers"]["disk"]["bytes"] // len(on_disk(state))
    assert listing["plain"]["bytes"] == listing["plain"]["pages"] * page_bytes
    assert 0 < key["bytes"] - key["pages"] * page_bytes < 1000
    for item in (key, listing["plain"]):
        assert before <= item["expires_ms"] - DAY_MS <= after


def test_kvctl_lists_and_removes(tight, state):
    daemon = tight()
    client, kvctl = daemon.connect(), Kvctl(KVSERVED_SOCKET=daemon.path)
    keyed(client, "Another. " * 9, key="other")
    plain(client)
    others = saved(client, state)
    for text in ("one " * 20, "two " * 20):  # The key holds only the second.
        kvctl("gen", "-n4", "--cache-key", KEY, text)
    assert saved(client, state) > others
    table = kvctl("cache", "list").decode()
    assert re.search(rf"\n{KEY} +key +2 +[1-9]\d* +[\d.]+ KiB +\d{{4}}-", table)
    assert re.search(r"\n- +plain requests +0 +[1-9]\d* +[\d.]+ KiB +\d{4}-", table)

    assert kvctl("cache", "clear", "--key", KEY).startswith(b"dropped ")
    assert on_disk(state) == others and KEY.encode() not in stored_bytes(state)
    assert [key["name"] for key in kvctl.json("cache list")["keys"]] == ["other"]
    kvctl("cache", "clear", "--key", KEY, status=1)
    assert f"no cache key '{KEY}'" in kvctl.err
    kvctl("cache", "clear", "--key", KEY, "--all", status=2)
    kvctl("cache", "clear")
    listing = kvctl.json("cache list")
    assert listing["keys"] == [] and listing["plain"] == {
        "pages": 0,
        "bytes": 0,
        "expires_ms": None,
    }
    assert (on_disk(state), rows(state, "replies")) == (set(), 0)


@needs_root
def test_each_tenant_sees_and_removes_only_its_own_and_all_expire(tight, state):
    daemon = tight("--shared")
    alice, bob = connect(daemon, ALICE, BOB)
    keyed(alice)
    plain(alice)
    listing = ok(bob, "cache_list")
    assert (listing["keys"], listing["plain"]["pages"]) == ([], 0)
    assert ok(daemon.connect(), "cache_list")["keys"] == []
    assert bob.call("cache_clear", cache_key=KEY)["code"] == "not_found"
    ok(bob, "cache_clear")
    listing = ok(alice, "cache_list")
    assert (len(listing["keys"]), listing["plain"]["pages"]) == (1, 10)
    plain(bob)  # who has no store
    stop(daemon)

    age(state, 25)
    ok(tight("--shared").connect(), "cache_list")
    assert (on_disk(state), rows(state / "tenants" / str(ALICE.uid), "replies")) == (set(), 0)


def test_a_plain_requests_pages_expire_while_the_daemon_is_down(tight, state):
    daemon = tight()
    plain(daemon.connect())
    stop(daemon)
    long_ago = time.time() - 25 * 3600
    for path in files(state).values():
        os.utime(path, (long_ago, long_ago))
    assert len(on_disk(state)) == 10
    ok(tight().connect(), "cache_list")
    assert on_disk(state) == set()


@pytest.mark.parametrize(
    ("hours", "flags", "expires"),
    [
        (23, (), False),
        (25, (), True),
        (2, ("--kv-ttl", "1h"), True),
        (9999, ("--kv-ttl", 0), False),
    ],
)
def test_all_but_sessions_and_pins_expires(tight, state, hours, flags, expires):
    daemon = tight()
    client = daemon.connect()
    held = hold_some(client, state)
    keyed(client)
    plain(client)
    stop(daemon)
    everything = on_disk(state)
    assert KEY.encode() in stored_bytes(state)
    age(state, hours)

    listing = ok(tight(*flags).connect(), "cache_list")
    assert on_disk(state) == (held if expires else everything)
    assert len(listing["keys"]) == rows(state, "replies") == (not expires)
    assert (KEY.encode() in stored_bytes(state)) != expires


def test_a_session_keeps_what_it_shares_with_a_key_whatever_the_files_modes(start, state):
    daemon = start()
    client = daemon.connect()
    keyed(client, "Hello. " * 9)
    first = turn(client, "s", 1, messages=[user("Hello. " * 9)])
    stop(daemon)
    for path in files(state).values():
        path.chmod(0o600)  # as some backups restore them
    age(state, 25)
    client = start().connect()
    assert ok(client, "cache_list")["keys"] == []
    assert turn(client, "s", 2)["explain"]["disk_tokens"] == n_computed(first)


def test_a_use_starts_the_time_again_but_only_for_what_it_used(tight, state):
    daemon = tight()
    client = daemon.connect()
    keyed(client, "An old conversation. " * 3)
    old = saved(client, state)
    history = keyed(client)
    plain(client)
    stop(daemon)
    age(state, 20)

    daemon = tight()
    client = daemon.connect()
    keyed(client, history=history)
    assert plain(client) == 160
    stop(daemon)
    age(state, 20)

    client = tight().connect()
    (key,) = ok(client, "cache_list")["keys"]
    assert key["replies"] == rows(state, "replies") == 2
    assert not old & on_disk(state) and plain(client) == 160


def test_a_page_counts_from_its_last_use_and_not_from_its_eviction(tight, state):
    client = tight().connect()
    client.generate(tokens=DOCUMENT, max_tokens=1)
    used_ms = now_ms()
    wait_until(lambda: now_ms() > used_ms + 10)
    push_out(client)
    assert len(saved(client, state)) == 10
    assert all(path.stat().st_mtime_ns // 10**6 <= used_ms for path in files(state).values())


def test_an_idle_daemon_expires_on_time_and_then_sleeps(tight, state):
    daemon = tight("--kv-ttl", "400ms", "--kv-ram", "8K")
    client = daemon.connect()
    held = hold_some(client, state)
    plain(client)
    keyed(client)
    saved(client, state)
    wait_until(lambda: on_disk(state) == held and KEY.encode() not in stored_bytes(state))
    assert rows(state, "replies") == 0
    assert ok(client, "status")["kv"]["pinned"] == len(held)
    ok(client, "cache_list")
    assert [timer for timer in timers(daemon.process.pid) if timer] == []


def timers(pid):
    """The seconds left on each of a process's wall-clock timers."""
    found = []
    for fd in os.listdir(f"/proc/{pid}/fdinfo"):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/{pid}/fdinfo/{fd}") as info:
            found += re.findall(r"(?s)clockid: 0\n.*it_value: \((\d+), (\d+)\)", info.read())
    return [int(seconds) + int(ns) / 1e9 for seconds, ns in found]


def test_it_waits_by_the_calendar_with_one_wake_up(start):
    daemon = start()
    client = daemon.connect()
    keyed(client)
    (timer,) = timers(daemon.process.pid)
    assert 23 * 3600 < timer <= 24 * 3600


def test_the_keys_of_a_released_store_get_a_day_from_the_upgrade(start, state):
    state.mkdir()
    shutil.copyfile(DATA / "store-3.db", state / "sessions.db")
    before = now_ms() - 1000
    daemon = start()
    (key,) = ok(daemon.connect(), "cache_list")["keys"]
    assert (key["name"], key["replies"]) == (None, 1) and key["expires_ms"] >= before + DAY_MS
    stop(daemon)
    age(state, 25)
    assert ok(start().connect(), "cache_list")["keys"] == [] and rows(state, "replies") == 0


# Between daemons


class Expirer:
    """The process that a daemon left behind, which is no child of ours."""

    def __init__(self, daemon):
        assert daemon.process.wait() == 0
        self.pid = int(re.search(r"process (\d+) stays", daemon.log())[1])
        self.fd = os.pidfd_open(self.pid)

    def has_ended(self, timeout_s=0):
        return bool(select.select([self.fd], [], [], timeout_s)[0])


@pytest.fixture
def leave(tight, state):
    """Lets a daemon exit when idle, leaving a key, a plain request, a session and a pin."""
    expirers = []

    def run():
        daemon = tight("--idle-exit", "1h")
        client = daemon.connect()
        held = hold_some(client, state)
        keyed(client)
        plain(client)
        ok(client, "stop")
        expirers.append(Expirer(daemon))
        wait_until(lambda: any(timers(expirers[-1].pid)))
        return expirers[-1], held

    yield run
    for expirer in expirers:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(expirer.fd, signal.SIGKILL)
        os.close(expirer.fd)


def test_a_daemon_that_exits_when_idle_still_keeps_the_time(tight, state):
    daemon = tight()
    client = daemon.connect()
    held = hold_some(client, state)
    stop(daemon)
    daemon = tight("--idle-exit", "1h", "--kv-ttl", "1s")
    client = daemon.connect()
    flood(client, 8)
    keyed(client)
    ok(client, "stop")
    assert daemon.process.wait() == 0
    wait_until(lambda: on_disk(state) == held and KEY.encode() not in stored_bytes(state))


def test_the_expirer_removes_only_what_is_due_and_then_exits(leave, state):
    expirer, held = leave()
    assert len(on_disk(state) - held) > 10 and rows(state, "replies") == 1
    assert 23 * 3600 < timers(expirer.pid)[0] <= 24 * 3600
    age(state, 25)
    os.utime(state)  # so that the expirer looks again
    assert expirer.has_ended(60)
    assert (on_disk(state), rows(state, "replies")) == (held, 0)


@pytest.mark.parametrize("event", ["a daemon starts", "the folder is deleted"])
def test_the_expirer_makes_way(leave, start, state, event):
    expirer, _ = leave()
    assert not expirer.has_ended()
    if event == "a daemon starts":
        assert len(ok(start().connect(), "cache_list")["keys"]) == 1
    else:
        shutil.rmtree(state)
    assert expirer.has_ended(60)


@pytest.mark.parametrize("reason", ["nothing expires", "a signal", "no --idle-exit"])
def test_no_process_stays_without_need(start, reason):
    daemon = start("--idle-exit", 0 if reason == "no --idle-exit" else "1h")
    client = daemon.connect()
    turn(client, "s", 0) if reason == "nothing expires" else keyed(client)
    ok(client, "cache_list")
    daemon.process.terminate() if reason == "a signal" else ok(client, "stop")
    assert daemon.process.wait() == 0 and "stays" not in daemon.log()


def test_the_expirer_leaves_a_running_daemons_folder_alone(start, state):
    keyed(start().connect())
    query(state, "UPDATE cache_keys SET used_ms = 1")
    subprocess.run([BUILD / "kvserved", "--expire", "--state-dir", state], check=True, timeout=60)
    assert rows(state, "cache_keys") == 1
