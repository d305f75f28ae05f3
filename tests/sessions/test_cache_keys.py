"""Clients that resend their whole conversation, under a cache key."""

import contextlib
import sqlite3

import pytest

from support import tiny
from support.calls import TEMPLATES, TOOLS, calls_of, resend
from support.paths import PUBLIC
from support.sessions import SAMPLING, bits, n_computed, ok, question, talk, user


def converse(client, history, numbers, **keys):
    results = []
    for number in numbers:
        history.append(user(question(number)))
        results.append(client.generate(messages=history, seed=number, **SAMPLING | keys))
        history.append({"role": "assistant", "content": results[-1]["text"]})
    return results


def cached(results):
    return [result["usage"]["cached_tokens"] for result in results]


def rows(state, table):
    with contextlib.closing(sqlite3.connect(state / "sessions.db")) as database:
        return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def test_it_is_a_session_bit_for_bit_and_as_warm_across_a_restart(start):
    daemon, history = start(), []
    results = converse(daemon.connect(), history, range(3), cache_key="k")
    daemon.process.terminate()
    daemon.process.wait()
    client = start().connect()
    results += converse(client, history, range(3, 5), cache_key="k")
    assert cached(results)[1:] == [n_computed(result) for result in results[:-1]]
    assert bits(results) == bits(talk(client, "s", range(5)))


def test_without_a_key_a_prompt_is_only_its_text(start):
    client, history = start().connect(), []
    converse(client, history, range(2), cache_key="k")
    ask = SAMPLING | {"messages": [*history, user("?")], "seed": 1}
    expected = client.generate(**ask, cache_key="other")
    assert bits([client.generate(**ask)]) == bits([expected])
    assert (
        client.generate(**ask, cache_key="k")["usage"]["prompt_tokens"]
        < expected["usage"]["prompt_tokens"]
    )


@pytest.mark.parametrize("key", ["k", None])
def test_its_pages_outlast_others(start, key):
    client, history = start("--kv-memory", "128K", "--kv-ram", 0, "--kv-disk", 0).connect(), []
    (first,) = converse(client, history, [0], cache_key=key)
    for number in range(12):
        client.generate(tokens=tiny.random_ids(f"noise{number}", 200), max_tokens=1)
    assert cached(converse(client, history, [1], cache_key=key)) == [
        n_computed(first) if key else 0
    ]


def test_a_key_holds_only_its_latest_conversation_and_spares_a_sessions(start):
    client = start().connect()
    talk(client, "s", [0])
    n_session = client.call("status")["kv"]["pinned"]
    converse(client, [], [0], cache_key="k")
    client.generate(tokens=[1] * 31, max_tokens=2, ignore_eos=True, cache_key="k")
    assert client.call("status")["kv"]["pinned"] == n_session + 2


def test_old_keys_go_and_so_does_everything_at_a_clear(start, state):
    client = start().connect()
    for number in range(70):
        client.generate(messages=[user(f"{number}")], max_tokens=1, cache_key=f"k{number}")
    assert rows(state, "cache_keys") == rows(state, "replies") == 64
    assert client.call("status")["kv"]["pinned"] == 2 * 64
    ok(client, "cache_clear", all=True)
    assert [rows(state, table) for table in ("cache_keys", "replies", "holds")] == [0, 0, 0]


def test_a_store_that_fails_costs_only_a_warning(start, state):
    state.mkdir()
    (state / "sessions.db").write_bytes(b"my notes " * 999)
    (result,) = converse(start().connect(), [], [0], cache_key="k")
    assert result["tokens"] and "not held" in result["warning"]


@pytest.mark.parametrize(
    "form", [*TEMPLATES, "unknown", "Qwen-Qwen2.5-7B-Instruct", "meta-llama-Llama-3.1-8B-Instruct"]
)
def test_resent_calls_keep_all_of_the_prefix(start, tmp_path, form):
    template, public = TEMPLATES.get(form, tiny.CHATML), PUBLIC / "templates" / f"{form}.jinja"
    if "-" in form:
        template = (
            public.read_text() if public.exists() else pytest.skip("needs the public templates")
        )
    folder = tiny.write_talker(tmp_path / "m", template=template)
    client, history, results = start(model=folder).connect(), [user("Go.")], []
    for seed in range(5):
        keys = {"tools": TOOLS, "tool_choice": {"name": "get"}, "seed": seed, "top_k": 6}
        results.append(client.generate(messages=history, cache_key="k", **keys))
        history += resend(results[-1])
    assert cached(results)[1:] == [n_computed(result) for result in results[:-1]]


def test_a_call_in_the_models_own_order_is_restored(start, tmp_path):
    script = [
        b'<tool_call>\n{"name": "get", "arguments": ',
        b'{"where": "a", "z": 1.0, "count": 2}',
        b"}\n</tool_call>",
    ]
    client = start(model=tiny.write_reciter(tmp_path / "m", script, TEMPLATES["hermes"])).connect()
    ask = {"tools": TOOLS, "tool_choice": "auto", "cache_key": "k"}
    first = client.generate(messages=[user("Go.")], **ask)
    assert calls_of(first)
    second = client.generate(messages=[user("Go."), *resend(first)], **ask)
    assert cached([second]) == [n_computed(first)]


def test_a_key_and_a_session_do_not_go_together(start):
    result = start().connect().call("generate", messages=[user("?")], session="s", cache_key="k")
    assert "cache_key does not go with session" in result["message"]
