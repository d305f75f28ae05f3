"""Requests with in-memory retention hit the cache, and nothing of them reaches the disk."""

import pytest

from support import tiny
from support.disk import on_disk, push_out, saved, wait_until
from support.gateway import CHAT, COMPLETIONS
from support.kvctl import Kvctl
from support.sessions import SAMPLING, bits, flood, n_computed, ok, question, stop, turn, user
from support.status import status_when

pytest_plugins = ["support.tenants", "support.disk", "support.gateways"]

IN_MEMORY = {"cache_retention": "in_memory"}
DOCUMENT = tiny.random_ids("document", 161)


def converse(client, numbers, history=None, **keys):
    results, history = [], [] if history is None else history
    for number in numbers:
        history.append(user(question(number)))
        results.append(client.generate(messages=history, seed=number, **SAMPLING | keys))
        history.append({"role": "assistant", "content": results[-1]["text"]})
    return results


def assert_nothing_written(daemon, state):
    stop(daemon)
    assert {path.name for path in state.iterdir()} <= {"fingerprints"}


def test_a_key_in_memory_is_as_warm_as_a_stored_one_bit_for_bit(start, serve, talker, state):
    daemon = start()
    results = converse(daemon.connect(), range(4), cache_key="k", **IN_MEMORY)
    stored = converse(serve("--model", talker).connect(), range(4), cache_key="k")
    assert bits(results) == bits(stored)
    assert [r["usage"]["cached_tokens"] for r in results[1:]] == list(map(n_computed, results[:-1]))
    assert_nothing_written(daemon, state)


def test_a_conversation_may_change_its_retention(start, serve, talker):
    client, history = start().connect(), []
    results = [
        converse(client, [i], history, cache_key="k", cache_retention=retention)[0]
        for i, retention in enumerate(["disk", "in_memory", "disk", "in_memory"])
    ]
    assert bits(results) == bits(
        converse(serve("--model", talker).connect(), range(4), cache_key="k")
    )


@pytest.mark.parametrize("key", [None, "k"])
def test_evicted_pages_go_as_far_as_ram_and_no_further(tight, state, key):
    daemon = tight("--kv-ram", "100K")
    client = daemon.connect()
    ask = {"tokens": DOCUMENT, "max_tokens": 1, "explain": True, "cache_key": key, **IN_MEMORY}
    client.generate(**ask)
    push_out(client)
    assert client.generate(**ask)["explain"]["ram_tokens"] == 160
    flood(client, 30, **IN_MEMORY)
    assert client.generate(**ask)["usage"]["cached_tokens"] == 0
    assert_nothing_written(daemon, state)


def test_preempted_requests_are_not_swapped_to_disk(tight, state):
    daemon = tight("--speculate", "off")
    client = daemon.connect()
    ask = {"max_tokens": 300, "temperature": 0, "logprobs": True, "ignore_eos": True}
    asks = [ask | {"tokens": [i] * 100, "cache_key": str(i)} for i in range(6)]
    while ok(client, "status")["preemptions"] == 0:
        results = bits(client.generate_all([ask | IN_MEMORY for ask in asks]))
    assert results == bits([client.generate(**ask, cache=False) for ask in asks])
    assert_nothing_written(daemon, state)


def test_unloading_the_model_writes_nothing(start, state):
    daemon = start("--model-idle", "10ms")
    client = daemon.connect()
    converse(client, [0], cache_key="k", **IN_MEMORY)
    while ok(client, "status")["models"]:
        pass
    assert_nothing_written(daemon, state)


def test_a_session_saves_the_start_that_it_shares_and_none_of_the_rest(start, tight, state):
    system = {"role": "system", "content": "Answer in verse. " * 9}
    ask = {"messages": [system, user("A poem.")]}
    daemon = start()
    turn(daemon.connect(), "s", 0, **ask)
    stop(daemon)
    of_session = on_disk(state)
    daemon = tight()
    client = daemon.connect()
    ok(client, "session_rm", session="s")

    client.generate(messages=[system, user("A secret. " * 9)], max_tokens=20, **IN_MEMORY)
    assert turn(client, "s", 0, **ask)["usage"]["cached_tokens"] >= 144
    push_out(client)
    stop(daemon)
    assert on_disk(state) == of_session


def test_a_hit_in_memory_keeps_no_file_for_longer(tight, state):
    client = tight().connect()
    client.generate(tokens=DOCUMENT, max_tokens=1)
    push_out(client)
    before = ok(client, "cache_list")["plain"]
    result = client.generate(tokens=DOCUMENT + [1] * 64, max_tokens=1, **IN_MEMORY)
    assert result["usage"]["cached_tokens"] == 160
    push_out(client)
    assert ok(client, "cache_list")["plain"] == before and len(saved(client, state)) == 10


def test_keys_in_memory_are_listed_removed_and_limited(start):
    client = start().connect()
    for i in range(66):
        client.generate(messages=[user(f"{i}")], max_tokens=1, cache_key=f"k{i}", **IN_MEMORY)
    keys = ok(client, "cache_list")["keys"]
    assert [key["name"] for key in keys] == [f"k{i}" for i in range(65, 1, -1)]
    assert {(key["in_memory"], key["replies"], key["bytes"]) for key in keys} == {(True, 1, 0)}
    assert ok(client, "cache_clear", cache_key="k65")["pages"] > 0
    assert len(ok(client, "cache_list")["keys"]) == 63
    ok(client, "cache_clear")
    assert ok(client, "cache_list")["keys"] == []
    status_when(client, lambda status: status["kv"]["free"] == status["kv"]["pages"])


def test_keys_in_memory_expire(start):
    client = start("--kv-ttl", "50ms").connect()
    converse(client, [0], cache_key="k", **IN_MEMORY)
    wait_until(lambda: ok(client, "cache_list")["keys"] == [])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"cache_retention": "24h"}, "must be disk or in_memory"),
        ({"session": "s", **IN_MEMORY}, "does not go with session"),
        ({"continue": True, **IN_MEMORY}, "does not go with continue"),
    ],
)
def test_mistakes(start, keys, words):
    result = start().connect().call("generate", messages=[user("?")], **keys)
    assert result["code"] == "bad_request" and words in result["message"]


def test_kvctl(tight, state):
    daemon = tight()
    kvctl, flag = Kvctl(KVSERVED_SOCKET=daemon.path), "--cache-retention=in_memory"
    words = ["-n1", flag, "--cache-key=k", "Why? " * 20]
    assert [kvctl.json("gen", *words)["usage"]["cached_tokens"] > 99 for _ in "12"] == [False, True]
    kvctl("map", "-n1", flag, stdin=b"".join(b"%d" % i * 200 + b"\n" for i in range(9)))
    assert b"key in memory" in kvctl("cache", "list")
    kvctl("gen", flag, "-S", "s", "?", status=2)
    kvctl("gen", "--cache-retention=never", "?", status=2)
    assert_nothing_written(daemon, state)


ROUTES = {CHAT: {"messages": [user("Why? " * 20)]}, COMPLETIONS: {"prompt": "Why? " * 20}}


@pytest.mark.parametrize("route", ROUTES)
def test_the_gateway_keeps_every_choice_off_the_disk(tight, start_gateway, state, route):
    daemon = tight()
    gateway = start_gateway("--socket", daemon.path)
    body = ROUTES[route] | {"n": 3, "max_tokens": 40, "temperature": 1, "prompt_cache_key": "k"}
    body["prompt_cache_retention"] = "in_memory"
    usages = [gateway.ok(route, body)["usage"] for _ in "12"]
    assert usages[1]["prompt_tokens_details"]["cached_tokens"] >= 96
    push_out(daemon.connect())
    assert_nothing_written(daemon, state)


@pytest.mark.parametrize("route", ROUTES)
def test_the_gateway_takes_24h_and_no_other_value(start, start_gateway, route):
    daemon = start()
    gateway = start_gateway("--socket", daemon.path)
    body = ROUTES[route] | {"max_tokens": 1, "prompt_cache_key": "k"}
    for value in ("1h", "in-memory", "", 24):
        reply = gateway(route, body | {"prompt_cache_retention": value})
        assert (reply.status, reply.error()["param"]) == (400, "prompt_cache_retention")
    for value in ("24h", None):
        gateway.ok(route, body | {"prompt_cache_retention": value})
    (key,) = ok(daemon.connect(), "cache_list")["keys"]
    assert not key["in_memory"] and key["pages"] > 0
