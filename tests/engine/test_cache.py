"""The prefix cache: its tiers, pins, shared prefixes, and the reasons given for a miss."""

import pytest

from support import tiny
from support.sessions import bits, flood, n_computed, ok, settle, stop, talk, turn, user
from support.status import preempts

N_PAGES = 64
ASK = {"max_tokens": 4, "temperature": 0, "logprobs": True, "ignore_eos": True, "explain": True}
DOCUMENT = tiny.random_ids("document", 321)
SYSTEM = {"role": "system", "content": "Answer in verse. " * 15}


@pytest.fixture
def small(start, serve, talker):
    """Starts a daemon whose pool has N_PAGES pages."""
    page_bytes = serve("--model", talker).connect().call("status")["kv"]["page_bytes"]
    return lambda *flags: start("--kv-memory", N_PAGES * page_bytes, *flags)


def pages(client):
    kv = client.call("status")["kv"]
    assert kv["free"] + kv["cached"] + kv["pinned"] + kv["active"] == kv["pages"]
    return kv


def pins(client):
    return {pin["name"]: pin for pin in ok(client, "cache_list")["pins"]}


def test_an_unheld_prefix_goes_to_disk_only_on_eviction_and_outlives_a_restart(small, state):
    daemon = small()
    client = daemon.connect()
    cold = client.generate(tokens=DOCUMENT, **ASK)
    assert not (state / "pages").exists()
    flood(client, 8)
    stop(daemon)
    warm = small().connect().generate(tokens=DOCUMENT, **ASK)
    assert (warm["explain"]["disk_tokens"], bits([warm])) == (320, bits([cold]))
    assert all(path.stat().st_mode & 0o77 == 0 for path in [state, *state.rglob("*")])


def test_ram_spills_to_disk_and_each_keeps_its_budget(small, state):
    client = small("--kv-ram", "40K", "--kv-disk", "200K", "--eviction", "lru").connect()
    cold = client.generate(tokens=DOCUMENT, **ASK)
    flood(client, 1, size=N_PAGES * 16 - 2)
    warm = client.generate(tokens=DOCUMENT, **ASK)
    assert warm["usage"]["cached_tokens"] == 320 and warm["explain"]["disk_tokens"] > 0
    assert bits([warm]) == bits([cold])
    flood(client, 30)
    settle(client)
    tiers = client.call("status")["tiers"]
    assert all(t["budget_bytes"] - 8192 < t["bytes"] <= t["budget_bytes"] for t in tiers.values())
    assert len(list((state / "pages").iterdir())) == tiers["disk"]["pages"]


def test_a_sessions_pages_are_evicted_last_from_every_tier_and_across_restarts(small):
    daemon = small("--kv-disk", "200K")
    client = daemon.connect()
    first = talk(client, "a", range(3))[-1]
    flood(client, 30, priority="interactive")
    second = turn(client, "a", 3)
    assert second["explain"]["pool_tokens"] == n_computed(first)
    stop(daemon)
    daemon = small("--kv-disk", "200K")
    client = daemon.connect()
    flood(client, 30, size=202)
    assert turn(client, "a", 4)["explain"]["disk_tokens"] == n_computed(second)


def test_a_smaller_disk_budget_applies_at_the_start(small, state):
    daemon = small()
    talk(daemon.connect(), "a", range(3))
    stop(daemon)
    stop(small("--kv-disk", "16K"))
    assert len(list((state / "pages").iterdir())) == 4


def test_an_uncached_request_is_never_offloaded(small):
    client = small("--kv-ram", "1M", "--speculate", "off").connect()  # so that the replies overlap
    asks = [ASK | {"tokens": [i] * 100, "max_tokens": 300, "cache": False} for i in range(6)]

    def run_together():
        assert {r["explain"]["reason"] for r in client.generate_all(asks)} == {"disabled"}

    assert preempts(client, run_together)
    settle(client)
    status = client.call("status")
    assert status["kv"]["free"] == N_PAGES
    assert [tier["pages"] for tier in status["tiers"].values()] == [0, 0]


def test_concurrent_requests_compute_their_prefix_once(start):
    client = start().connect()
    shared = tiny.random_ids("shared", 2000)
    asks = [ASK | {"tokens": [*shared, i]} for i in range(8)]
    results = client.generate_all(asks)
    assert sum(result["explain"]["computed_tokens"] for result in results) == 2000 + 8
    assert bits(results) == bits([client.generate(**ask, cache=False) for ask in asks])


def test_explain_gives_the_reason_for_a_prefix_cache_miss(small):
    client = small("--kv-disk", 0).connect()

    def why(text):
        return client.generate(prompt=text, **ASK)["explain"]

    text = "Rules. " * 10 + "It is 09:41 now. " + "More rules. " * 10
    assert why(text)["reason"] == "new"
    assert why(text)["reason"] == "hit"
    why("Something else entirely.")
    assert why(text.replace("41", "42")) | {"steps": 1} == {
        "steps": 1,
        "pool_tokens": 80,
        "ram_tokens": 0,
        "disk_tokens": 0,
        "computed_tokens": len(text) + 1 - 80,
        "reason": "differs",
        "position": 81,
        "common": "s 09:4",
        "earlier": "s 09:41 now. Mor",
        "now": "s 09:42 now. Mor",
    }
    flood(client, 8)
    evicted = why(text)
    assert (evicted["reason"], evicted["position"]) == ("evicted", len(text) + 1)


def test_clearing_spares_pins_and_by_default_held_pages(small, state):
    client = small().connect()
    turn(client, "a", 0)
    held = pages(client)["pinned"]
    pinned = ok(client, "cache_pin", tokens=DOCUMENT[:64])
    flood(client, 8)
    assert ok(client, "cache_clear")["pages"] > N_PAGES
    assert (pages(client)["cached"], pages(client)["pinned"]) == (0, held + 4)
    assert len(list((state / "pages").iterdir())) == held + 4
    ok(client, "cache_clear", all=True)
    assert pages(client)["pinned"] == 4 and pins(client)[pinned["name"]]["resident"]
    assert turn(client, "a", 1)["explain"]["reason"] == "evicted"


def test_pinned_pages_are_never_evicted(small):
    client = small("--kv-disk", 0).connect()
    pin = ok(client, "cache_pin", name="verse", messages=[SYSTEM, user("A poem.\n\n")])
    assert pin["tokens"] > len(SYSTEM["content"]) and pin["resident"]
    for name in "bcdef":
        turn(client, name, 0, messages=[user(name * 400)])
    ask = ASK | {"messages": [SYSTEM, user("A poem.\n\nWhat is it about?")]}
    result = client.generate(**ask)
    assert result["explain"]["pool_tokens"] == pin["tokens"]
    assert bits([result]) == bits([client.generate(**ask, cache=False)])

    ok(client, "cache_unpin", name="verse")
    assert ok(client, "cache_list")["pin_bytes"] == 0 and pages(client)["free"] > 16
    assert client.generate(**ask)["usage"]["cached_tokens"] < pin["tokens"]


def test_pins_are_refused_beyond_their_budget_and_share_pages(small):
    client = small().connect()
    ok(client, "cache_pin", name="a", tokens=DOCUMENT[:320])
    ok(client, "cache_pin", name="b", tokens=DOCUMENT[:320] + [1] * 64)
    for size in (200, 900):
        refusal = client.call("cache_pin", name="c", tokens=[2] * size)
        assert refusal["code"] == "quota" and "--kv-pin" in refusal["message"]
    assert (list(pins(client)), pages(client)["pinned"]) == (["a", "b"], 24)
    ok(client, "cache_unpin", name="b")
    ok(client, "cache_pin", name="a", tokens=[3] * 512)  # This replaces the first pin "a".
    assert pages(client)["pinned"] == 32


def test_requests_end_when_pins_leave_too_few_pages(small):
    client = small("--kv-pin", "100%").connect()
    ok(client, "cache_pin", name="a", tokens=[1] * 16 * (N_PAGES - 4))
    asks = [ASK | {"tokens": [2] * size, "max_tokens": 500} for size in (100, 20, 30)]
    refused, *cut = client.generate_all(asks)
    assert refused["code"] == "too_long" and "room for 64" in refused["message"]
    assert [(r["finish"], n_computed(r)) for r in cut] == [("length", 64)] * 2
    assert client.generate(tokens=[1] * 16 * (N_PAGES - 2), **ASK)["usage"]["output_tokens"] == 4


def test_a_pin_expires_after_its_ttl(small):
    client = small().connect()
    ok(client, "cache_pin", name="long", tokens=DOCUMENT[:32], ttl_ms=10**9)
    ok(client, "cache_pin", name="short", tokens=[1] * 64, ttl_ms=50)
    while pages(client)["pinned"] != 2:
        pass
    assert list(pins(client)) == ["long"]


def test_a_sessions_pin_grows_with_its_turns_up_to_the_budget(small):
    client = small("--kv-disk", 0).connect()
    turn(client, "a", 0)
    assert ok(client, "session_pin", session="a")["pinned"]
    last = talk(client, "a", [1, 2])[-1]
    assert pins(client)["a"]["bytes"] == -(-n_computed(last) // 16) * pages(client)["page_bytes"]
    for name in "bcd":
        turn(client, name, 0, messages=[user(name * 400)])
    result = turn(client, "a", 3, messages=[user("x" * 400)])
    assert result["explain"]["pool_tokens"] == n_computed(last) and "--kv-pin" in result["warning"]
    assert client.call("session_pin", session="d")["code"] == "quota"
    assert not ok(client, "session_unpin", session="a")["pinned"]
    assert (pins(client), ok(client, "cache_list")["pin_bytes"]) == ({}, 0)
    ok(client, "session_pin", session="b")
    ok(client, "session_rm", session="b")
    assert ok(client, "cache_list")["pin_bytes"] == 0


def test_pins_come_back_after_a_restart(small):
    daemon = small()
    client = daemon.connect()
    turn(client, "a", 0)
    ok(client, "session_pin", session="a")
    ok(client, "cache_pin", messages=[SYSTEM], ttl_ms=10**9)
    ok(client, "cache_pin", name="raw", prompt="text " * 8)
    before = pins(client)
    stop(daemon)
    client = small().connect()
    while not all(pin["resident"] for pin in pins(client).values()):
        pass
    assert pins(client) == before


def test_scores_are_the_logprobs_of_generation(start):
    client = start("--max-seqs", 5).connect()
    made = client.generate(
        tokens=[7], max_tokens=200, temperature=1, logprobs=True, ignore_eos=True
    )
    numbers = [client.send("score", tokens=[7, *made["tokens"][:n]]) for n in (200, 1, 16)]
    for number, n in zip(numbers, (200, 1, 16), strict=True):
        assert client.wait(number)["logprobs"] == made["logprobs"][:n]
    assert client.call("score", tokens=[7])["code"] == "bad_request"
    assert client.call("score", tokens=[7] * 4097)["code"] == "too_long"


def test_a_session_that_starts_with_a_published_prefix_is_warm_after_a_restart(start):
    daemon = start("--shared")
    client = daemon.connect()
    ok(client, "cache_pin", messages=[SYSTEM], publish=True)
    first = turn(client, "a", 0, messages=[SYSTEM, user("A poem.")])
    assert first["usage"]["cached_tokens"] >= 256
    stop(daemon)
    second = turn(start("--shared").connect(), "a", 1)
    assert second["usage"]["cached_tokens"] == n_computed(first)


def test_pins_are_limited_in_number(start):
    client = start().connect()
    numbers = [client.send("cache_pin", name=str(i), tokens=[1] * 16) for i in range(257)]
    assert [client.wait(number).get("code") for number in numbers].count("quota") == 1
