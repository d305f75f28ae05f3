"""Nothing crosses from one uid to another, except what an administrator publishes."""

import itertools
import pwd
import re

import pytest

from support import tiny
from support.daemon import User, run_daemon
from support.pages import tampered
from support.paths import BUILD
from support.sessions import (
    bits,
    export,
    flood,
    gather,
    import_,
    messages,
    names,
    ok,
    question,
    send_data,
    settle,
    stop,
    talk,
    turn,
    user,
)
from support.status import is_idle, status_when, tenant_in
from support.tenants import ALICE, ASK, BOB, CAROL, ENDLESS, ROOT, connect, needs_root

pytest_plugins = ["support.tenants"]
pytestmark = needs_root

DOCUMENT = tiny.random_ids("document", 321)
SECRET = "The safe opens with 4711, and the key is under the mat. " * 3
SYSTEM = {"role": "system", "content": "Answer in verse. " * 15}
STREAM = 10**9  # the id of a request that Alice has in flight

BY_NAME = [{"session": "work"}, {"session": "diary"}, {"continue": True}]
TURN = ASK | {"seed": 1, "messages": [user(question(0))]}

# For each operation, requests that aim at what `settle_in` leaves.
PROBES = {
    "generate": [
        ASK | {"seed": 1, "prompt": SECRET.replace("4711", "0000")},
        ASK | {"seed": 1, "prompt": SECRET},
        ASK | {"seed": 1, "tokens": DOCUMENT},
        *[TURN | keys for keys in reversed(BY_NAME)],
        TURN | {"session": "work", "rewind": 1},
        TURN | {"messages": [user(SECRET)], "cache_key": "agent"},
    ],
    "score": [{"tokens": DOCUMENT}],
    "tokenize": [{"text": SECRET}],
    "detokenize": [{"tokens": DOCUMENT}],
    "template": [{"messages": [user(SECRET)]}],
    "cancel": [{"target": STREAM}],
    "pause": [{"target": STREAM}],
    "resume": [{"target": STREAM}],
    "status": [{}],
    "metrics": [{}],
    "stop": [{}],
    "plan": [{}],
    "session_list": [{}],
    "session_show": BY_NAME,
    "session_fork": [keys | {"to": to} for keys in BY_NAME for to in ("copy", "diary")],
    "session_rewind": BY_NAME,
    "session_rm": BY_NAME,
    "session_pin": BY_NAME,
    "session_unpin": BY_NAME,
    "session_export": [keys | {"kv": True} for keys in BY_NAME],
    "session_import": [{"session": "work"}, {"session": "diary"}],
    "cache_pin": [{"name": "manual", "tokens": DOCUMENT[:64]}, {"tokens": DOCUMENT}],
    "cache_unpin": [{"name": "manual"}, {"name": "work"}],
    "cache_list": [{}],
    "cache_clear": [{}, {"all": True}],
}
PRIVILEGED = {"status", "metrics", "stop"}
ADMINISTRATORS = 61100  # a group
fresh_uids = itertools.count(62000)


def settle_in(client):
    talk(client, "work", range(2))
    client.generate(**TURN | {"messages": [user(SECRET)], "cache_key": "agent"})
    ok(client, "session_pin", session="work")
    ok(client, "cache_pin", name="manual", tokens=DOCUMENT)


def steady(value):
    """Drops the values that would differ between any two daemons."""
    if isinstance(value, list):
        return [steady(item) for item in value]
    if not isinstance(value, dict):
        return value
    varying = {"id", "pid", "socket", "state_dir", "steps", "timing"}
    varying |= {"drafted_tokens", "accepted_tokens"}  # These depend on step timing.
    return {k: steady(v) for k, v in value.items() if k not in varying and not k.endswith("_ms")}


def answers(client, op):
    found = []
    for keys in PROBES[op]:
        number = client.send(op, **keys)
        if op == "session_import":
            send_data(client, number, [{"messages": [user("mine")]}, {"last": True}])
        found.append(client.wait(number))
        found += [event for event in client.events[number] if event["event"] == "data"]
    if op == "metrics":  # What depends on how long things took is all that may vary.
        timed = r"(?m)^(\w+_(?:seconds|drafted|accepted)\w*(\{.*\})?) .*"
        return re.sub(timed, r"\1", found[0]["text"])
    return steady(found)


def belongings(client):
    settle(client)
    status = ok(client, "status")
    sessions = gather(client, "session_list", "sessions")
    transcripts = [messages(client, session["name"]) for session in sessions]
    latest = ok(client, "session_show", **{"continue": True})["name"]
    return sessions, transcripts, latest, steady([ok(client, "cache_list"), status])


def test_every_operation_has_probes(share):
    assert set(share().connect().greeting["features"]) == set(PROBES)


@pytest.fixture(scope="module")
def twins(talker):
    """Two daemons, of which Alice has used only the first; and her client."""
    flags = ["--shared", "--backend", "cpu", "--threads", 1, "--kv-memory", "256M"]
    flags += ["--model", talker, "--admin-group", ADMINISTRATORS, "--drain-timeout", "1ms"]
    program = BUILD / "kvserved"
    with run_daemon(program, *flags) as used, run_daemon(program, *flags) as unused:
        alice = used.connect(user=ALICE)
        settle_in(alice)
        turn(alice, "diary", 0, messages=[user(SECRET)])
        alice.generate(prompt=SECRET, **ASK)
        alice.send("generate", **ENDLESS, id=STREAM)
        alice.wait(STREAM, "token")
        assert ok(alice, "pause", target=STREAM)["found"]
        status_when(alice, is_idle)
        yield used, unused, alice


@pytest.mark.parametrize("has_namesakes", [False, True], ids=["newcomer", "namesakes"])
@pytest.mark.parametrize(
    ("op", "is_admin"),
    [pytest.param(op, False, id=op) for op in PROBES]
    + [pytest.param(op, True, id=f"{op}-admin") for op in PROBES if op not in PRIVILEGED],
)
def test_an_operation_neither_sees_nor_touches_another_tenant(twins, op, is_admin, has_namesakes):
    """The answers are those of a daemon that Alice has never used, and she sees no change."""
    *daemons, alice = twins
    uid = next(fresh_uids)
    prober = User(uid, ADMINISTRATORS if is_admin else uid)
    clients = [daemon.connect(user=prober) for daemon in daemons]
    for client in clients:
        assert client.greeting["admin"] == is_admin
        if has_namesakes:
            settle_in(client)
            settle(client)

    before = belongings(alice)
    assert answers(clients[0], op) == answers(clients[1], op)
    assert belongings(alice) == before
    assert alice.generate(prompt=SECRET, **ASK)["explain"]["reason"] == "hit"


def test_hello_says_who_the_kernel_says_one_is(share):
    greetings = [client.greeting for client in connect(share(), ALICE, BOB, ROOT)]
    assert [(g["shared"], g["tenant"], g["uid"], g["admin"]) for g in greetings] == [
        (True, pwd.getpwuid(ALICE.uid).pw_name, ALICE.uid, False),
        (True, str(BOB.uid), BOB.uid, False),
        (True, "root", 0, True),
    ]


def test_a_private_daemon_refuses_others_whatever_its_sockets_mode(start, clock):
    daemon = start(clock=clock)  # Refused connections are soon closed.
    with pytest.raises(PermissionError):
        daemon.connect(user=BOB)
    daemon.path.chmod(0o666)
    assert daemon.connect(user=BOB).greeting["code"] == "denied"


def test_sessions_of_one_name_go_their_own_ways_across_a_restart(share, state):
    daemon = share()
    alice, bob = connect(daemon, ALICE, BOB)
    turn(alice, "work", 0)
    turn(bob, "work", 1)
    turn(bob, "play", 2)
    stop(daemon)
    alice, bob, root = connect(share(), ALICE, BOB, ROOT)
    assert turn(alice, None, 3, **{"continue": True})["session"] == "work"
    asked = [[m["content"] for m in messages(client, "work")[::2]] for client in (alice, bob)]
    assert asked == [[question(0), question(3)], [question(1)]]
    assert [names(client) for client in (alice, bob, root)] == [["work"], ["play", "work"], []]
    assert all(path.stat().st_mode & 0o77 == 0 for path in [state, *state.rglob("*")])


def test_a_busy_session_does_not_hold_up_its_namesake(share, endless):
    alice, bob = connect(share(model=endless), ALICE, BOB)
    stream = alice.send("generate", session="work", messages=[user("go")], ignore_eos=True)
    alice.wait(stream, "token")
    assert turn(bob, "work", 0)["session"] == "work"
    assert not ok(bob, "pause", target=stream)["found"]
    assert not ok(bob, "cancel", target=stream)["found"]
    assert (ok(bob, "status")["running"], ok(alice, "cancel", target=stream)["found"]) == (0, True)


@pytest.mark.parametrize("tier", ["pool", "ram", "disk", "restart"])
def test_no_tier_gives_a_hit_on_anothers_prompt(small, tier):
    flags = ["--eviction", "lru", "--kv-ram", "1M" if tier == "ram" else 0]
    daemon = small(*flags)
    alice = daemon.connect(user=ALICE)
    cold = alice.generate(tokens=DOCUMENT, **ASK)
    flood(alice, 0 if tier == "pool" else 8)
    settle(alice)
    if tier == "restart":
        stop(daemon)
        daemon = small(*flags)
    alice, bob = connect(daemon, ALICE, BOB)
    other, own = (client.generate(tokens=DOCUMENT, **ASK) for client in (bob, alice))
    assert (other["usage"]["cached_tokens"], other["explain"]["reason"]) == (0, "new")
    assert own["explain"]["disk_tokens" if tier == "restart" else f"{tier}_tokens"] == 320
    assert bits([other, own]) == bits([cold, cold])


def test_equal_prompts_at_once_are_computed_once_for_each_tenant(share):
    clients = connect(share(), ALICE, BOB, ROOT)
    shared = tiny.random_ids("shared", 2000)
    sent = [[c.send("generate", tokens=[*shared, i], **ASK) for c in clients] for i in range(4)]
    for client, numbers in zip(clients, zip(*sent, strict=True), strict=True):
        assert sum(client.wait(n)["explain"]["computed_tokens"] for n in numbers) == 2000 + 4


def test_explain_quotes_only_ones_own_prompts(share):
    alice, bob = connect(share(), ALICE, BOB)
    bob.generate(prompt=SECRET.replace("opens", "shuts"), **ASK)
    alice.generate(prompt=SECRET, **ASK)
    guess = ASK | {"prompt": SECRET.replace("4711", "0000")}
    assert "shuts" in bob.generate(**guess)["explain"]["earlier"]
    assert "4711" in alice.generate(**guess)["explain"]["earlier"]


def test_an_administrator_sees_everyones_usage_but_no_text(share, endless):
    alice, bob, root = connect(share(model=endless), ALICE, BOB, ROOT)
    alice.generate(tokens=DOCUMENT, **ASK)
    alice.generate(tokens=DOCUMENT, **ASK)
    number = bob.send("generate", session="diary", messages=[user(SECRET)], ignore_eos=True)
    bob.wait(number, "token")
    status = ok(root, "status")
    usage = [tenant_in(status, ALICE)[f"{key}_tokens"] for key in ("prompt", "cached", "output")]
    assert usage == [2 * 321, 320, 2 * 4]
    assert tenant_in(status, BOB)["requests"] == 1
    generating = [r["tenant"] for r in status["requests"] if r["op"] == "generate"]
    assert generating == [str(BOB.uid)]
    assert not re.search("diary|4711,", str(status) + ok(root, "metrics")["text"])
    assert [tenant["uid"] for tenant in ok(alice, "status")["tenants"]] == [ALICE.uid]


def test_only_an_administrator_stops_the_daemon(share):
    daemon = share("--admin-user", CAROL.uid)
    bob, carol = connect(daemon, BOB, CAROL)
    assert bob.call("stop")["code"] == "denied"
    bob.generate(tokens=[1], **ASK)
    ok(carol, "stop")
    assert daemon.process.wait(60) == 0


@pytest.mark.parametrize("who", [BOB, ROOT], ids=["tenant", "root"])
def test_no_operation_opens_a_path(share, talker, model, tmp_path, who):
    """The answer does not even show whether the path exists."""
    client = share().connect(user=who)
    (tmp_path / "link").symlink_to(model)
    paths = [model, tmp_path / "link", tmp_path / "absent", talker / ".." / model.name]
    for op, keys in [
        ("generate", ASK | {"tokens": [1]}),
        ("generate", TURN | {"session": "work"}),
        ("score", {"tokens": [1, 2]}),
        ("tokenize", {"text": "x"}),
        ("detokenize", {"tokens": [1]}),
        ("template", {"messages": [user("x")]}),
        ("plan", {}),
        ("cache_pin", {"tokens": DOCUMENT}),
    ]:
        errors = {str(path): client.call(op, **keys, model=str(path)) for path in paths}
        assert {error.get("code") for error in errors.values()} == {"not_found"}, op
        assert len({error["message"].replace(path, "") for path, error in errors.items()}) == 1
        for name in (str(talker), talker.name):
            ok(client, op, **keys, model=name)
    import_(client, "imported", [{"messages": [user("x")]}], model=str(model))
    assert client.call("generate", **TURN, session="imported")["code"] == "not_found"
    assert [loaded["name"] for loaded in ok(client, "status")["models"]] == [str(talker)]


def publish(root):
    pin = ok(root, "cache_pin", name="verse", messages=[SYSTEM], publish=True)
    assert pin["published"]
    return pin["tokens"] // 16 * 16


def recite(client, **keys):
    return client.generate(messages=[SYSTEM, user(SECRET)], **ASK | keys)


def test_a_published_prefix_is_everyones_but_what_follows_it_is_not(share):
    daemon = share()
    alice, bob, root = connect(daemon, ALICE, BOB, ROOT)
    assert bob.call("cache_pin", messages=[SYSTEM], publish=True)["code"] == "denied"
    assert not ok(root, "cache_pin", name="verse", messages=[SYSTEM])["published"]
    cold = recite(alice)
    assert cold["usage"]["cached_tokens"] == 0

    n_published = publish(root)
    recite(root)
    assert bob.call("cache_unpin", name="verse")["code"] == "not_found"
    ok(bob, "cache_clear", all=True)
    warm = recite(bob)
    assert (warm["usage"]["cached_tokens"], bits([warm])) == (n_published, bits([cold]))
    assert recite(bob)["usage"]["cached_tokens"] > n_published

    ok(root, "cache_unpin", name="verse")
    assert recite(daemon.connect(user=CAROL))["usage"]["cached_tokens"] == 0


def test_a_published_prefix_comes_back_after_a_restart(share):
    daemon = share()
    n_published = publish(daemon.connect())
    stop(daemon)
    bob = share().connect(user=BOB)  # not an administrator
    for _ in range(2000):
        if n_cached := recite(bob)["usage"]["cached_tokens"]:
            break
        ok(bob, "cache_clear")
    assert n_cached == n_published


def test_removing_a_session_leaves_the_published_pages_that_it_used(share):
    alice, bob, root = connect(share(), ALICE, BOB, ROOT)
    n_published = publish(root)
    recite(bob, session="work")
    ok(bob, "session_rm", session="work")
    assert recite(alice)["usage"]["cached_tokens"] == n_published


def test_tampered_pages_reach_only_the_tenant_who_imports_them(share):
    alice, bob = connect(share(), ALICE, BOB)
    talk(alice, "work", range(3))
    pieces = tampered(export(alice, "work", kv=True))
    ok(alice, "session_fork", session="work", to="trial")
    right = bits([turn(alice, "trial", 3)])
    ok(alice, "cache_clear", all=True)

    assert import_(bob, "work", pieces)["pages"] > 0
    assert bits([turn(bob, "work", 3)]) != right
    result = turn(alice, "work", 3)
    assert (result["usage"]["cached_tokens"], bits([result])) == (0, right)


@pytest.mark.parametrize("when", ["before", "during", "between"])
def test_tampered_pages_never_become_a_published_prefix(share, when):
    daemon = share()
    bob, root = connect(daemon, BOB, ROOT)
    right = bits([recite(root, cache=False)])
    if when != "before":
        publish(root)
    recite(bob, session="work")
    pieces = tampered(export(bob, "work", kv=True))
    ok(bob, "session_rm", session="work")
    if when == "between":
        ok(root, "cache_unpin", name="verse")
    for client in (bob, root):
        ok(client, "cache_clear", all=True)
    assert import_(bob, "work", pieces)["event"] == "done"
    turn(bob, "work", 0)

    n_published = publish(root)
    result = recite(daemon.connect(user=ALICE))
    assert (result["usage"]["cached_tokens"], bits([result])) == (n_published, right)
    stop(daemon)
    carol, root = connect(share(), CAROL, ROOT)
    publish(root)
    assert bits([recite(carol)]) == right


def test_the_log_has_no_prompt_reply_or_name(share):
    daemon = share()
    bob = daemon.connect(user=BOB)
    reply = turn(bob, "4711,", 0, messages=[user(SECRET)], stop="4711,")["text"]
    ok(bob, "cache_pin", name="4711,x", prompt=SECRET)
    for keys in [{"prompt": SECRET * 100}, {"messages": [{"role": SECRET}]}, {SECRET: 1}]:
        assert bob.call("generate", **keys)["event"] == "error"
    assert bob.call("generate", prompt="x", model=SECRET)["code"] == "not_found"
    stop(daemon)
    assert "stopping" in daemon.log()
    assert "4711," not in daemon.log() and reply[:12] not in daemon.log()
