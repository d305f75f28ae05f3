"""What a request recomputes when its model can resume only from a snapshot."""

import signal

import pytest

from support import tiny
from support.cache_families import WITH_SNAPSHOTS
from support.disk import files, on_disk, saved, wait_until
from support.paths import PUBLIC
from support.sessions import (
    SAMPLING,
    bits,
    export,
    import_,
    n_computed,
    ok,
    question,
    settle,
    stop,
    talk,
    turn,
    user,
)
from support.status import is_idle, status_when, tenant_in
from support.tenants import ALICE, BOB, ROOT, connect, needs_root

SYSTEM = {"role": "system", "content": "Answer as a harbour master would. " * 12}
# Like Qwen's, it opens the reply's reasoning, and drops that from the history.
DROPS_REASONING = tiny.CHATML + "<think>{{ '\\n' }}"
GREEDY = {"temperature": 0, "max_tokens": 40, "logprobs": True, "explain": True}


def whole_pages(n_tokens):
    return n_tokens // 16 * 16


def cached(result):
    return result["usage"]["cached_tokens"]


def n_prompt(result):
    return result["usage"]["prompt_tokens"]


@pytest.fixture(scope="module", params=WITH_SNAPSHOTS)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def talker(tmp_path_factory, family):
    return tiny.write_talker(tmp_path_factory.mktemp(family), WITH_SNAPSHOTS[family])


@pytest.fixture(scope="module", params=["own", "Qwen3.5-4B"])
def reasoner(tmp_path_factory, request):
    """A hybrid whose template drops reasoning."""
    path = PUBLIC / "templates" / f"{request.param}.jinja"
    if request.param != "own" and not path.exists():
        pytest.skip("needs PUBLIC_TEST_DATA, with published templates in templates/")
    template = path.read_text() if path.exists() else DROPS_REASONING
    return tiny.write_talker(tmp_path_factory.mktemp("model"), WITH_SNAPSHOTS["hybrid"], template)


@pytest.fixture
def whole(serve, talker, family, references):
    """Five turns, each computed from nothing."""
    if family not in references:
        client = serve("--model", talker).connect()
        references[family] = bits(talk(client, "a", range(5), cache=False))
    return references[family]


def test_a_chat_computes_only_what_is_new(serve, reasoner):
    client = serve("--model", reasoner).connect()
    n_system = len(SYSTEM["content"])

    def ask(*messages):
        result = client.generate(messages=[SYSTEM, *messages], **GREEDY)
        cold = client.generate(messages=[SYSTEM, *messages], **GREEDY, cache=False)
        assert bits([result]) == bits([cold])
        print(f"{n_prompt(result) - cached(result)} of {n_prompt(result)} tokens computed")
        return result

    assert cached(ask(user("Is the tide in? " * 9))) == 0
    history = [user("May I sail? " * 9)]
    result = ask(*history)
    assert n_system - 16 < cached(result) <= n_system + 16
    for number in range(3):
        # All but the reasoning's opening tag stays. Each byte of the tag is a token.
        n_stable = n_prompt(result) - len("<think>\n")
        history += [{"role": "assistant", "content": "No."}, user(question(number))]
        result = ask(*history)
        assert cached(result) == whole_pages(n_stable)
    assert cached(ask(*history)) == whole_pages(n_prompt(result) - 1)  # a regenerate


def test_a_session_that_drops_reasoning_survives_restarts(serve, state, reasoner):
    results = []
    for number in range(3):
        daemon = serve("--model", reasoner, "--state-dir", state)
        results.append(turn(daemon.connect(), "a", number))
        stop(daemon)
        print(f"{n_prompt(results[-1]) - cached(results[-1])} of {n_prompt(results[-1])} computed")
    n_stable = [whole_pages(n_prompt(r) - len("<think>\n")) for r in results[:-1]]
    assert [r["explain"]["disk_tokens"] for r in results[1:]] == n_stable


@pytest.mark.parametrize("reasoner", ["Qwen3.5-4B"], indirect=True)
def test_a_run_of_tool_results_keeps_the_snapshot_before_it(serve, reasoner):
    """The template keeps reasoning until the next user message, and then drops it all."""
    client = serve("--model", reasoner).connect()
    first = turn(client, "a", 0)
    for number in range(1, 6):
        turn(client, "a", number, messages=[{"role": "tool", "content": question(number)}])
    assert cached(turn(client, "a", 6)) == whole_pages(n_prompt(first) - len("<think>\n"))


def test_a_turn_after_a_restart_or_a_fork_costs_only_itself(start, whole):
    daemon = start()
    results = talk(daemon.connect(), "a", range(2))
    stop(daemon)
    client = start().connect()
    results.append(turn(client, "a", 2))
    ok(client, "session_fork", session="a", to="b")
    talk(client, "a", [17, 18, 19])
    ok(client, "session_rm", session="a")
    results += talk(client, "b", [3, 4])
    assert bits(results) == whole
    assert list(map(cached, results[1:])) == [whole_pages(n_computed(r)) for r in results[:-1]]
    assert results[2]["explain"]["disk_tokens"] == cached(results[2])


def test_a_regenerate_and_a_rewind_cost_only_their_turn(start, whole):
    client = start().connect()
    results = talk(client, "a", range(3))
    again = turn(client, "a", 2, rewind=1)
    assert (bits([again]), cached(again)) == ([whole[2]], whole_pages(n_prompt(again) - 1))
    ok(client, "session_rewind", session="a")
    again = turn(client, "a", 2)
    assert (bits([again]), cached(again)) == ([whole[2]], whole_pages(n_computed(results[1])))


def test_eight_requests_compute_a_cold_prefix_once(start):
    client = start("--step-tokens", 64).connect()
    requests = [{"messages": [SYSTEM, user(f"{i}. " * 9)], **GREEDY} for i in range(8)]
    results = client.generate_all(requests)
    n_shared = whole_pages(len(SYSTEM["content"]) + 17)  # with the template's own tokens
    print(f"{sum(n_prompt(r) - cached(r) for r in results)} of {sum(map(n_prompt, results))}")
    assert sorted(map(cached, results)) == [0] + 7 * [n_shared]
    assert bits(results) == bits(client.generate_all([r | {"cache": False} for r in requests]))


def test_explain_says_that_no_snapshot_was_near(start, family):
    client = start().connect()
    results = [client.generate(tokens=[1] * 330 + [tail] * 200, **GREEDY) for tail in (2, 3, 4)]
    why = results[1]["explain"]
    assert (why["reason"], why["position"], cached(results[1])) == ("no_snapshot", 320, 0)
    assert cached(results[2]) == (0 if family == "window-only" else 320)


def test_an_export_has_the_snapshot(start, serve, talker, whole):
    first = start().connect()
    before = talk(first, "a", range(3))
    second = serve("--model", talker, "--kv-disk", 0).connect()
    assert import_(second, "b", export(first, "a", kv=True))["pages_refused"] == 0
    after = talk(second, "b", [3, 4])
    assert bits(before + after) == whole
    assert cached(after[0]) >= whole_pages(n_computed(before[-1]))


def test_a_model_that_was_unloaded_resumes(start, model, whole):
    client = start().connect()
    sizes = [ok(client, "plan", **keys)["weight_bytes"] for keys in ({}, {"model": str(model)})]
    client = start("--model", model, "--model-memory", max(sizes)).connect()
    results = []
    for number in range(3):
        results.append(turn(client, "a", number))
        client.generate(model=str(model), tokens=[1], max_tokens=1)
    assert bits(results) == whole[:3]
    assert results[2]["explain"]["disk_tokens"] == whole_pages(n_computed(results[1]))


def test_a_pin_outlasts_a_flood(start):
    client = start().connect()
    size = ok(client, "plan", context=1200)["sequence_bytes"]
    client = start("--kv-memory", 2 * size, "--kv-pin", "50%", "--kv-disk", 0).connect()
    pin = ok(client, "cache_pin", messages=[SYSTEM])
    assert pin["bytes"] == ok(client, "cache_list")["pin_bytes"] > 0
    for i in range(12):
        client.generate(tokens=[i] * 1000, max_tokens=1)
    result = client.generate(messages=[SYSTEM, user("Hello")], **GREEDY)
    assert result["explain"]["pool_tokens"] == whole_pages(pin["tokens"])


@needs_root
def test_only_a_published_snapshot_crosses_tenants(start):
    alice, bob, root = connect(start("--shared"), ALICE, BOB, ROOT)
    keys = GREEDY | {"messages": [SYSTEM, user("Hello")]}
    cold = alice.generate(**keys)
    assert cached(root.generate(**keys)) == 0
    pin = ok(root, "cache_pin", messages=[SYSTEM], publish=True)
    warm = bob.generate(**keys, session="a")
    assert (cached(warm), bits([warm])) == (whole_pages(pin["tokens"]), bits([cold]))
    assert import_(alice, "a", export(bob, "a", kv=True))["pages_refused"] == 0
    assert cached(turn(alice, "a", 1)) >= whole_pages(n_computed(warm))


@needs_root
def test_a_snapshot_counts_towards_its_tenants_pins(start):
    plan = ok(start().connect(), "plan", context=320)
    size = 320 * plan["token_bytes"] + plan["snapshot_bytes"]
    alice, bob = connect(start("--shared", "--max-pinned", 2 * size - 1), ALICE, BOB)
    assert ok(bob, "cache_pin", name="a", tokens=[1] * 321)["bytes"] == size
    assert bob.call("cache_pin", name="b", tokens=[2] * 321)["code"] == "quota"
    assert tenant_in(ok(bob, "status"), BOB)["pinned_bytes"] == size
    ok(alice, "cache_pin", name="b", tokens=[2] * 321)
    ok(bob, "cache_unpin", name="a")
    ok(bob, "cache_pin", name="b", tokens=[2] * 321)


@needs_root
@pytest.mark.parametrize("tier", ["pool", "disk"])
def test_a_flood_stays_within_its_quota_and_leaves_anothers_snapshot(start, tier):
    size = 4 * ok(start().connect(), "plan", context=400)["sequence_bytes"]
    flags = ["--kv-memory", size, "--kv-disk", 3 * size if tier == "disk" else 0]
    alice, bob = connect(start("--shared", "--max-disk", 2 * size, *flags), ALICE, BOB)
    ask = GREEDY | {"tokens": tiny.random_ids("document", 321), "max_tokens": 1}
    cold = alice.generate(**ask, cache_key="k" if tier == "disk" else None)
    for i in range(60):
        bob.generate(tokens=[i] * 330, max_tokens=1)
    settle(bob)
    n_bytes = tenant_in(ok(bob, "status"), BOB)["disk_bytes"]
    assert size < n_bytes <= 2 * size if tier == "disk" else n_bytes == 0
    warm = alice.generate(**ask)
    assert (cached(warm), bits([warm])) == (320, bits([cold]))


@pytest.mark.parametrize("n_saved", [0, 2, 3])
def test_a_crash_costs_only_the_turns_after_the_last_saved_snapshot(
    start, state, clock, whole, n_saved
):
    daemon = start(clock=clock, status=-signal.SIGKILL)
    client = daemon.connect()
    results = talk(client, "a", range(n_saved))
    n_held = status_when(client, is_idle)["kv"]["pinned"]
    clock.advance(61)
    ok(client, "cache_list")  # Any message makes the engine read the clock.
    wait_until(lambda: len(on_disk(state)) == n_held)
    n_kept = whole_pages(n_computed(results[-1])) if results else 0
    results += talk(client, "a", range(n_saved, 3))
    settle(client)
    daemon.process.kill()
    daemon.process.wait()
    results += talk(start().connect(), "a", [3, 4])
    assert bits(results) == whole
    assert list(map(cached, results[3:])) == [n_kept, whole_pages(n_computed(results[3]))]


def test_snapshots_are_written_late_and_do_not_pile_up(start, state, clock, family):
    client = start(clock=clock).connect()
    n_snapshot_bytes = ok(client, "plan")["snapshot_bytes"]
    last = talk(client, "a", range(15))[-1]
    n_full = 0 if family == "window-only" else n_computed(last) // 16
    assert len(saved(client, state)) == n_full
    kv = status_when(client, is_idle)["kv"]
    assert kv["cached"] == 0
    assert 0 < (kv["pinned"] - n_full) * kv["page_bytes"] <= 4 * n_snapshot_bytes
    clock.advance(61)
    ok(client, "cache_list")  # Any message makes the engine read the clock.
    wait_until(lambda: len(on_disk(state)) == kv["pinned"])


@pytest.mark.parametrize("how", ["removed", "cancelled"])
def test_erased_text_leaves_no_snapshot(start, state, how):
    daemon = start("--kv-ram", "64M")
    client = daemon.connect()
    if how == "removed":
        talk(client, "a", range(3))
        export(client, "a", kv=True)
        ok(client, "session_rm", session="a")
    else:
        keys = SAMPLING | {"max_tokens": None, "ignore_eos": True}
        number = client.send("generate", session="a", messages=[SYSTEM, user("Hi")], **keys)
        client.wait(number, "token")
        client.call("cancel", target=number)
        assert client.wait(number)["finish"] == "cancelled"
    status = status_when(client, is_idle)
    assert status["kv"]["free"] == status["kv"]["pages"]
    assert [tier["pages"] for tier in status["tiers"].values()] == [0, 0]
    stop(daemon)
    assert on_disk(state) == set()


def test_damaged_pages_change_no_reply(start, state, whole):
    daemon = start()
    talk(daemon.connect(), "a", range(3))
    stop(daemon)
    for path in sorted(files(state).values())[::2]:
        path.write_bytes(bytes(path.stat().st_size))
    results = talk(start().connect(), "a", [3, 4])
    assert bits(results) == whole[3:]
    assert cached(results[1]) == whole_pages(n_computed(results[0]))


def test_the_context_is_what_the_pool_holds(start, family):
    size = ok(start().connect(), "plan", context=2000)["sequence_bytes"]
    client = start("--kv-memory", size).connect()
    context = ok(client, "plan")["max_context"]
    assert context == (2**20 if family == "window-only" else 2000)
    result = client.generate(tokens=[1] * 1990, max_tokens=10, ignore_eos=True)
    assert len(result["tokens"]) == 10
    assert (client.call("generate", tokens=[1] * 2000, max_tokens=1)["event"] == "done") == (
        context > 2000
    )
