"""Who gets into a shared daemon, how much each may have, and how the rest is divided."""

import grp
import pwd
import select
import signal

import pytest

from support import tiny
from support.daemon import User
from support.holds import engine_held
from support.sessions import flood, import_, names, ok, settle, turn, user
from support.status import status_when, tenant_in
from support.tenants import (
    ALICE,
    ASK,
    BOB,
    CAROL,
    ENDLESS,
    N_PAGES,
    ROOT,
    connect,
    discard,
    is_closed,
    needs_root,
)

pytest_plugins = ["support.tenants"]
pytestmark = needs_root

TEAM = 61100
MEMBER, NATIVE = User(61004, 61004, (61099, TEAM)), User(61005, TEAM)
EVERYONE = [ALICE, BOB, MEMBER, NATIVE, ROOT]
DOCUMENT = tiny.random_ids("document", 321)


@pytest.fixture
def config(tmp_path):
    return tmp_path / "kvserved.conf"


def admitted(daemon):
    """The daemon needs a frozen clock, since it soon closes a connection that it will refuse."""
    greetings = {user: daemon.connect(user=user).greeting for user in EVERYONE}
    assert {greeting.get("code") for greeting in greetings.values()} <= {None, "denied"}
    return [user for user, greeting in greetings.items() if greeting["event"] == "done"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], EVERYONE),
        (["--allow-user", pwd.getpwuid(ALICE.uid).pw_name], [ALICE, ROOT]),
        (["--allow-user", f"{BOB.uid},{NATIVE.uid}"], [BOB, NATIVE, ROOT]),
        (["--allow-group", grp.getgrgid(ALICE.gid).gr_name], [ALICE, ROOT]),
        (["--allow-group", TEAM, "--allow-user", BOB.uid], [BOB, MEMBER, NATIVE, ROOT]),
        (["--allow-user", ALICE.uid, "--admin-group", TEAM], [ALICE, MEMBER, NATIVE, ROOT]),
    ],
    ids=["all", "name", "uids", "group", "gid", "administrators"],
)
def test_admission(share, clock, flags, expected):
    assert admitted(share(*flags, clock=clock)) == expected


def test_one_who_is_denied_can_do_nothing_else(share, clock):
    daemon = share("--allow-user", ALICE.uid, clock=clock)
    bob = daemon.connect(greet=False, user=BOB)
    assert bob.call("status")["event"] == "error"
    assert bob.call("hello", version=1)["code"] == "denied"
    assert is_closed(bob) or bob.call("status")["event"] == "error"


def test_a_group_counts_only_for_the_connection_that_has_it(share):
    daemon = share("--admin-group", TEAM)
    within, without = connect(daemon, MEMBER, MEMBER._replace(groups=()))
    assert (within.greeting["admin"], without.greeting["admin"]) == (True, False)
    assert without.call("stop")["code"] == "denied"


def test_a_reload_changes_who_is_admitted_and_a_bad_one_does_not(share, config, endless, clock):
    config.write_text(f"allow-user = {ALICE.uid}, {BOB.uid}\nadmin-user = {ALICE.uid}\n")
    daemon = share("--config", config, model=endless, clock=clock)
    alice, bob, root = connect(daemon, ALICE, BOB, ROOT)
    bob.wait(bob.send("generate", **ENDLESS), "token")
    config.write_text(f"allow-user = {ALICE.uid}\nallow-group = {TEAM}\nweight = 7\n")
    daemon.process.send_signal(signal.SIGHUP)
    status_when(root, lambda s: tenant_in(s, ALICE)["weight"] == 7 and s["running"] == 0)
    assert is_closed(bob) and alice.call("stop")["code"] == "denied"
    assert admitted(daemon) == [ALICE, MEMBER, NATIVE, ROOT]

    config.write_text(f"allow-user = {BOB.uid}\nwieght = 1\n")
    daemon.process.send_signal(signal.SIGHUP)
    status_when(root, lambda _: f"{config}:2" in daemon.log())
    assert admitted(daemon) == [ALICE, MEMBER, NATIVE, ROOT]


def test_a_users_section_wins_over_a_groups_and_that_over_the_rest(share, config):
    config.write_text(
        f"max-requests = 10\n[user {NATIVE.uid}]\nmax-requests = 40\n"
        f"[group 61099]\nmax-requests = 20\n[group {TEAM}]\nmax-requests = 30\n"
    )
    clients = connect(share("--config", config), BOB, MEMBER, NATIVE)
    assert [client.greeting["limits"]["requests"] for client in clients] == [10, 30, 40]


def refused(result, code, setting):
    return result.get("code") == code and setting in result["message"]


def test_connections(share, clock):
    daemon = share("--max-connections", 2, clock=clock)
    first, second, _ = connect(daemon, BOB, BOB, ALICE)
    third = daemon.connect(user=BOB)
    assert refused(third.greeting, "quota", "max-connections") and is_closed(third)
    second.close()
    status_when(first, lambda status: tenant_in(status, BOB)["connections"] == 1)
    connect(daemon, BOB)


def test_requests_are_counted_over_all_of_a_tenants_connections(share, endless):
    daemon = share("--max-requests", 3, "--max-seqs", 2, model=endless)
    first, second, alice, root = connect(daemon, BOB, BOB, ALICE, ROOT)
    numbers = [first.send("generate", **ENDLESS) for _ in range(3)]
    status_when(root, lambda status: tenant_in(status, BOB)["requests"] == 3)
    assert refused(second.call("generate", tokens=[1], **ASK), "busy", "max-requests")
    alice.generate(tokens=[1], **ASK)
    ok(first, "cancel", target=numbers[0])
    first.wait(numbers[0])
    ok(second, "tokenize", text="x")


def test_sessions_however_they_are_made(share):
    alice, bob = connect(share("--max-sessions", 2), ALICE, BOB)
    results = bob.generate_all([ASK | {"session": n, "messages": [user(n)]} for n in "abcde"])
    assert sum(refused(result, "quota", "max-sessions") for result in results) == 3
    kept, spare = names(bob)
    assert refused(bob.call("session_fork", session=kept, to="f"), "quota", "max-sessions")
    assert refused(import_(bob, "f", [{"messages": [user("x")]}]), "quota", "max-sessions")
    turn(bob, kept, 1)
    turn(alice, "f", 0)
    ok(bob, "session_rm", session=spare)
    turn(bob, "f", 0)


def test_pins(share, page_bytes):
    alice, bob = connect(share("--max-pinned", 24 * page_bytes), ALICE, BOB)
    ok(bob, "cache_pin", name="a", tokens=DOCUMENT[:320])
    assert refused(bob.call("cache_pin", name="b", tokens=[1] * 80), "quota", "max-pinned")
    turn(bob, "work", 0, messages=[user("x" * 80)])
    assert refused(bob.call("session_pin", session="work"), "quota", "max-pinned")
    assert tenant_in(ok(bob, "status"), BOB)["pinned_bytes"] == 20 * page_bytes
    ok(alice, "cache_pin", name="a", tokens=DOCUMENT[:320])
    ok(bob, "cache_unpin", name="a")
    ok(bob, "session_pin", session="work")


def test_by_default_one_tenant_cannot_take_the_whole_pin_budget(small):
    alice, bob = connect(small(), ALICE, BOB)
    assert bob.call("cache_pin", tokens=DOCUMENT[:272])["code"] == "quota"
    for client in (bob, alice):
        ok(client, "cache_pin", tokens=DOCUMENT[:256])


def test_pages_on_disk(small):
    alice, bob = connect(small("--max-disk", "100K"), ALICE, BOB)
    turn(alice, "work", 0)
    settle(alice)
    before = tenant_in(ok(alice, "status"), ALICE)["disk_bytes"]
    flood(bob, 30)
    settle(bob)
    assert 80 << 10 < tenant_in(ok(bob, "status"), BOB)["disk_bytes"] <= 100 << 10
    assert tenant_in(ok(alice, "status"), ALICE)["disk_bytes"] == before > 0


def test_transcripts_on_disk(share):
    alice, bob = connect(share("--max-disk", "1M"), ALICE, BOB)
    pieces = [{"messages": [user("x" * 300_000)]}]
    results = [import_(bob, name, pieces) for name in "abcdef"]
    assert [result["event"] for result in results[:3]] == ["done"] * 3
    assert refused(results[-1], "quota", "max-disk")
    assert refused(bob.call("session_fork", session="a", to="g"), "quota", "max-disk")
    assert import_(alice, "a", pieces)["event"] == "done"
    for name in names(bob):
        ok(bob, "session_rm", session=name)
    assert import_(bob, "a", pieces)["event"] == "done"


@pytest.mark.parametrize("tier", ["pool", "ram", "disk"])
def test_a_flood_leaves_anothers_cached_prefix_alone(small, tier):
    sizes = {"ram": 0, "disk": 0} | {tier: "200K"}
    flags = ["--kv-ram", sizes["ram"], "--kv-disk", sizes["disk"], "--eviction", "lru"]
    alice, bob = connect(small(*flags), ALICE, BOB)
    alice.generate(tokens=DOCUMENT, **ASK, priority="batch")
    flood(alice, 0 if tier == "pool" else 1, size=N_PAGES * 16 - 2, cache=False)
    settle(alice)
    asks = [ASK | {"tokens": [i] * 200, "priority": "interactive"} for i in range(40)]
    assert {result["finish"] for result in bob.generate_all(asks)} == {"length"}
    for name in "abcdefgh":
        turn(bob, name, 0, messages=[user(name * 300)])
    settle(bob)
    assert alice.generate(tokens=DOCUMENT, **ASK)["explain"][f"{tier}_tokens"] == 320


def test_spare_slots_are_used_and_given_up_and_a_flood_takes_no_more(share, endless):
    alice, bob, root = connect(share("--max-seqs", 4, model=endless), ALICE, BOB, ROOT)

    def loads(status):
        discard(alice, bob)
        return [(t["running"], t["waiting"]) for t in (tenant_in(status, u) for u in (ALICE, BOB))]

    for _ in range(20):
        bob.send("generate", **ENDLESS, priority="interactive")
    status_when(root, lambda status: loads(status) == [(0, 0), (4, 16)])
    for _ in range(2):
        alice.send("generate", **ENDLESS, priority="batch")

    def preempts(n_waiting):
        before = status_when(root, lambda status: loads(status) == [(2, 0), (2, n_waiting)])
        bob.send_all("generate", [ENDLESS | {"priority": "interactive"}] * 20)
        after = status_when(root, lambda status: loads(status) == [(2, 0), (2, n_waiting + 20)])
        return after["preemptions"] > before["preemptions"]

    # Replies that the test is slow to read are paused, and then preempt others to come back.
    assert not all(preempts(n_waiting) for n_waiting in range(18, 100, 20))


def test_a_short_prompt_passes_a_flood(share):
    daemon = share("--max-seqs", 8)
    bob, carol = connect(daemon, BOB, CAROL)
    steps = []
    while len(steps) < 15:
        if ok(bob, "status")["waiting"] < 100:
            asks = [ASK | {"tokens": [i] * 2000, "cache": False} for i in range(100)]
            bob.wait(bob.send_all("generate", asks)[-1], "queued")
        with engine_held(daemon, is_idle=False):  # so no step runs before it arrives
            number = carol.send("generate", tokens=[len(steps)] * 20, **ASK, cache=False)
            barrier = carol.send("tokenize", text="x")  # same worker, so prepared later
            has_arrived = select.select([carol.socket], [], [], 1)[0]
        carol.wait(barrier)
        result = carol.wait(number)
        if has_arrived and ok(bob, "status")["waiting"] > 0:
            steps.append(result["explain"]["steps"])
    assert max(steps) <= 3


@pytest.mark.parametrize("weight", [1, 3])
@pytest.mark.parametrize(("n_in", "n_out"), [(300, 1), (8, 100)], ids=["prompts", "replies"])
def test_backlogged_tenants_compute_in_proportion_to_their_weights(
    share, config, weight, n_in, n_out
):
    config.write_text(f"[user {ALICE.uid}]\nweight = {weight}\n")
    daemon = share("--config", config, "--max-seqs", 8, "--step-tokens", 64)
    ask = {"max_tokens": n_out, "ignore_eos": True, "cache": False, "explain": True}
    # Ten replies fit a connection's buffer, so none is paused however late they are read.
    clients = [(who, client) for who in (ALICE, BOB) for client in connect(daemon, *[who] * 15)]
    ok(clients[0][1], "status")  # Status waits for the model to load.
    with engine_held(daemon):  # so that both backlogs are queued before the first step
        sent = [
            (who, client, client.send("generate", tokens=[1] * n_in, **ask))
            for who, client in clients
            for _ in range(10)
        ]
        for _, client in clients:
            ok(client, "tokenize", text="x")  # a barrier: the same worker prepares it last
    order = sorted((client.wait(number)["explain"]["steps"], who) for who, client, number in sent)
    first = [who for _, who in order[:160]]
    assert first.count(ALICE) / first.count(BOB) == pytest.approx(weight, rel=0.15)
