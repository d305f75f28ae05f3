"""Sessions over the protocol: what is kept, and that no way of keeping it changes a reply."""

import json
import shutil

import msgpack
import pytest

from support import tiny
from support.paths import real_model
from support.sessions import (
    SAMPLING,
    bits,
    export,
    import_,
    messages,
    n_computed,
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

PAGE_BYTES = 16 * 2 * 2 * (10 + 16) * 2  # at most


@pytest.fixture
def client(start):
    return start().connect()


@pytest.fixture(params=["f16", "nvfp4"])
def flags(request):
    return ("--kv-type", request.param)


@pytest.fixture
def whole(serve, talker, flags, references):
    """Six turns, each computed from nothing."""
    if flags not in references:
        client = serve("--model", talker, *flags).connect()
        references[flags] = bits(talk(client, "a", range(6), cache=False))
    return references[flags]


def test_a_turn_costs_only_itself(start, flags, whole):
    results = talk(start(*flags).connect(), "a", range(6))
    assert bits(results) == whole
    assert any(token >= 260 for token in results[0]["tokens"])  # so stored ids are being used
    assert [r["usage"]["cached_tokens"] for r in results[1:]] == list(map(n_computed, results[:-1]))
    assert [r["explain"]["reason"] for r in results] == ["new"] + ["hit"] * 5


def test_restarted(start, flags, whole):
    results = []
    for number in range(6):
        daemon = start(*flags)
        results.append(turn(daemon.connect(), "a", number))
        stop(daemon)
    assert bits(results) == whole
    assert [r["explain"]["disk_tokens"] for r in results[1:]] == list(map(n_computed, results[:-1]))


@pytest.mark.parametrize(("tier", "ram"), [("disk", 0), ("ram", "64M")])
def test_evicted_down_a_tier(start, flags, whole, tier, ram):
    client = start(*flags, "--kv-memory", 48 * PAGE_BYTES, "--kv-ram", ram).connect()
    size = client.call("status")["kv"]["pages"] * 16 - 2
    results = []
    for number in range(6):
        results.append(turn(client, "a", number))
        client.generate(tokens=[number] * min(size, 4000), max_tokens=1)
    assert bits(results) == whole
    assert [r["explain"][f"{tier}_tokens"] for r in results[1:]] == list(
        map(n_computed, results[:-1])
    )


def test_forked(start, flags, whole):
    client = start(*flags).connect()
    before = talk(client, "a", range(3))
    pages = client.call("status")["kv"]
    ok(client, "session_fork", session="a", to="b")
    assert client.call("status")["kv"] == pages
    turn(client, "a", 17)
    ok(client, "session_rm", session="a")
    after = talk(client, "b", range(3, 6))
    assert bits(before + after) == whole
    assert after[0]["usage"]["cached_tokens"] == n_computed(before[-1])


@pytest.mark.parametrize("kv", [False, True])
def test_exported_and_imported(start, serve, talker, tmp_path, flags, whole, kv):
    first = start(*flags).connect()
    before = talk(first, "a", range(3))
    elsewhere = shutil.copytree(talker, tmp_path / "copy")
    second = serve("--model", elsewhere, *flags, "--kv-disk", 0).connect()
    result = import_(second, "b", export(first, "a", kv))
    assert result["pages_refused"] == 0
    assert second.call("status")["kv"]["pinned"] == result["pages"]
    after = talk(second, "b", range(3, 6))
    assert bits(before + after) == whole
    assert after[0]["usage"]["cached_tokens"] == result["pages"] * 16
    assert result["pages"] >= n_computed(before[-1]) // 16 if kv else result["pages"] == 0


def test_rewound_and_retried(start, flags, whole):
    client = start(*flags).connect()
    results = talk(client, "a", range(2))
    talk(client, "a", [8, 9])
    assert ok(client, "session_rewind", session="a", turns=2)["turns"] == 2
    results += talk(client, "a", range(2, 5))
    turn(client, "a", 10)
    assert bits([*results, turn(client, "a", 5, rewind=1)]) == whole
    assert "6 turns, so 7" in client.call("session_rewind", session="a", turns=7)["message"]


def test_turns_queue_in_order(start, flags, whole):
    client = start(*flags).connect()
    asks = [
        SAMPLING | {"session": "a", "messages": [user(question(i))], "seed": i} for i in range(6)
    ]
    assert bits(client.generate_all(asks)) == whole


def test_many_conversations_in_a_small_pool(start, flags, whole):
    client = start(*flags, "--kv-memory", 48 * PAGE_BYTES, "--kv-disk", "400K").connect()
    numbers = {name: [(i + name) % 6 if name else i for i in range(6)] for name in range(6)}
    asks = [
        SAMPLING | {"session": str(name), "messages": [user(question(own[i]))], "seed": own[i]}
        for i in range(6)
        for name, own in numbers.items()
    ]
    results = bits(client.generate_all(asks))
    assert results[::6] == whole
    for name, own in numbers.items():
        assert results[name::6] == bits(talk(client, f"alone {name}", own, cache=False))


def test_pages_of_other_keys_or_damaged_ones_are_recomputed(start, serve, talker):
    first = start().connect()
    talk(first, "a", range(3))
    pieces = export(first, "a", kv=True)
    n_pages = len(pieces) - 1
    expected = bits([turn(first, "a", 3)])

    other = serve("--model", talker, "--weights", "q8_0").connect()
    assert import_(other, "a", pieces)["pages_refused"] == n_pages

    edited = json.loads(json.dumps(pieces[0]))
    edited["messages"][0]["content"] = "Q" + edited["messages"][0]["content"][1:]
    second = serve("--model", talker).connect()
    assert import_(second, "edited", [edited, *pieces[1:]])["pages_refused"] == n_pages

    page = bytearray(pieces[2]["page"])
    page[-1] ^= 1
    pieces[2:4] = [{"page": bytes(page)}, {"page": pieces[3]["page"][:10]}]
    result = import_(second, "a", pieces)
    assert (result["pages"], result["pages_refused"]) == (n_pages - 2, 2)
    after = turn(second, "a", 3)
    assert bits([after]) == expected
    assert after["usage"]["cached_tokens"] == (n_pages - 2) * 16


def test_the_transcript(client):
    odd = {
        "role": "user",
        "content": "nul \0 <|im_end|> 😀",
        "name": "n",
        "x": [1.5, -2, 2**63, None],
    }
    first = turn(client, "é/../ a", 0, messages=[odd])
    second = client.generate(**SAMPLING, messages=[user("more")], **{"continue": True})
    assert second["session"] == "é/../ a"
    replies = [{"role": "assistant", "content": r["text"]} for r in (first, second)]
    assert messages(client, "é/../ a") == [odd, replies[0], user("more"), replies[1]]
    (piece,) = export(client, "é/../ a")
    assert [g and g["ids"] for g in piece["generated"]] == [
        None,
        first["tokens"],
        None,
        second["tokens"],
    ]
    client.generate(messages=[user("plain")], max_tokens=1)
    assert names(client) == ["é/../ a"]


def test_a_system_message_is_set_once_and_replaced(client):
    turn(client, "a", 0)
    for number, text in enumerate(["be brief", "be brief", "be long"], 1):
        system = {"role": "system", "content": text}
        result = turn(client, "a", number, messages=[system, user("go")])
        roles = [message["role"] for message in messages(client, "a")]
        assert roles == ["system"] + ["user", "assistant"] * (number + 1)
        assert messages(client, "a")[0] == system
        assert result["explain"]["reason"] == ("hit" if number == 2 else "differs")
    (piece,) = export(client, "a")
    assert [bool(g) for g in piece["generated"]] == [False] + [False, True] * 4


def test_a_cancelled_or_failed_turn_changes_nothing(start, tmp_path):
    daemon = start(model=tiny.write_talker(tmp_path / "m", {"max_position_embeddings": 2**20}))
    client, quitter = daemon.connect(), daemon.connect()
    first = turn(client, "a", 0)
    before = messages(client, "a")
    endless = {"messages": [user("go on")], "ignore_eos": True, "top_k": 6}
    for name in ("a", "new"):
        running = client.send("generate", session=name, rewind=None, **endless)
        queued = client.send("generate", session=name, **endless)
        client.wait(running, "token")
        for number in (queued, running):
            client.call("cancel", target=number)
            assert client.wait(number)["finish"] == "cancelled"
    assert client.generate(session="a", rewind=1, timeout_ms=20, **endless)["finish"] == "timeout"
    quitter.wait(quitter.send("generate", session="a", **endless), "token")
    quitter.close()
    assert client.call("generate", session="a", messages=[{"role": "cat"}])["code"] == "bad_request"
    assert (names(client), messages(client, "a")) == (["a"], before)
    assert turn(client, "a", 1)["usage"]["cached_tokens"] >= n_computed(first)
    ok(client, "session_rm", session="a")
    assert client.call("status")["kv"]["pinned"] == 0


def test_rm_leaves_nothing_of_its_own_in_any_tier(start, state):
    client = start("--kv-ram", "64M").connect()
    talk(client, "a", range(2))
    settle(client)
    status = client.call("status")
    ok(client, "session_fork", session="a", to="b")
    turn(client, "b", 2, messages=[user("my secret " * 30)])
    ok(client, "session_rewind", session="b")
    talk(client, "b", [3, 4])
    ok(client, "session_rm", session="b")
    after = client.call("status")
    assert (after["tiers"], after["kv"]["pinned"]) == (status["tiers"], status["kv"]["pinned"])
    assert not any(b"my secret" in f.read_bytes() for f in state.glob("sessions.db*"))

    ok(client, "session_rm", session="a")
    after = client.call("status")
    assert after["kv"]["free"] == after["kv"]["pages"]
    assert after["tiers"]["ram"]["pages"] == 0 and not list((state / "pages").iterdir())
    assert turn(client, "c", 0)["explain"]["reason"] == "new"


def test_a_session_outlives_its_model_and_settings(start, tmp_path, talker):
    daemon = start()
    talk(daemon.connect(), "a", range(2))
    stop(daemon)
    other = tiny.write_model(tmp_path / "other")  # with another tokenizer
    for keys, flags in [({}, ["--kv-type", "q8"]), ({"model": other}, [])]:
        daemon = start(*flags, **keys)
        client = daemon.connect()
        ok(client, "session_fork", session="a", to="cold")
        named = {key: str(value) for key, value in keys.items()}
        result = turn(client, "a", 2, **named)
        assert (result["usage"]["cached_tokens"], result["explain"]["reason"]) == (0, "evicted")
        assert bits([result]) == bits([turn(client, "cold", 2, cache=False, **named)])
        ok(client, "session_rm", session="cold")
        stop(daemon)


def test_weights_that_change_in_place_do_not_meet_the_old_pages(start, tmp_path):
    folder = tiny.write_talker(tmp_path / "model")
    daemon = start(model=folder)
    turn(daemon.connect(), "a", 0)
    stop(daemon)
    data = bytearray((folder / "model.safetensors").read_bytes())
    data[len(data) // 2] ^= 1
    (folder / "model.safetensors").write_bytes(data)
    assert turn(start(model=folder).connect(), "a", 1)["usage"]["cached_tokens"] == 0


def test_outgrowing_the_context(start):
    client = start("--context", 1024).connect()
    system = {"role": "system", "content": "be brief"}
    turn(client, "a", 0, messages=[system, user("first")])
    number = 1
    while (
        last := client.call("generate", session="a", messages=[user(question(number))], **SAMPLING)
    )["event"] == "done":
        number += 1
    assert last["code"] == "too_long" and "1024" in last["message"]

    results = talk(client, "a", range(20), truncate=True)
    assert all(r["usage"]["truncated_tokens"] > 0 and r["finish"] == "length" for r in results)
    assert all(r["usage"]["output_tokens"] == 21 for r in results)
    assert sum(r["usage"]["cached_tokens"] > 100 for r in results) >= 15  # The start seldom moves.
    assert len(messages(client, "a")) == 1 + 2 * (number + 20)
    assert messages(client, "a")[:2] == [system, user("first")]
    assert (
        turn(client, "a", 0, messages=[user("x" * 5000)], truncate=True)["usage"]["prompt_tokens"]
        < 1024
    )
    assert messages(client, "a")[-2] == user("x" * 5000)


def test_a_transcript_larger_than_any_frame(client):
    pair = [user("x" * 2**20), {"role": "assistant", "content": "y"}]
    assert import_(client, "a", [{"messages": pair}] * 40)["turns"] == 40
    assert messages(client, "a") == pair * 40
    assert client.call("generate", session="a", messages=[user("hi")])["code"] == "too_long"
    assert turn(client, "a", 0, truncate=True)["usage"]["prompt_tokens"] < 100


def test_a_template_that_drops_old_reasoning(start, tmp_path):
    script = ["<think>", b"hm, ", b"well", "</think>", b"ye", b"s"]
    client = start(model=tiny.write_reciter(tmp_path / "m", script)).connect()
    first, second = talk(client, "a", [1, 2], temperature=0)
    assert messages(client, "a")[1] == {
        "role": "assistant",
        "content": "yes",
        "reasoning_content": "hm, well",
    }
    assert second["usage"]["cached_tokens"] == first["usage"]["prompt_tokens"] // 16 * 16
    why = second["explain"]
    assert (why["reason"], why["position"]) == ("differs", first["usage"]["prompt_tokens"])
    assert why["earlier"].startswith(why["common"] + "<think>")
    assert why["now"].startswith(why["common"] + "yes")


def test_a_template_that_keeps_it(start, tmp_path):
    script = ["<think>", b"hm, ", b"well", "</think>", b"ye", b"s"]
    thought = "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    template = tiny.CHATML.replace("{{ m.content }}", thought + "{{ m.content }}")
    client = start(model=tiny.write_reciter(tmp_path / "m", script, template)).connect()
    first, second = talk(client, "a", [1, 2], temperature=0)
    assert second["usage"]["cached_tokens"] == n_computed(first)


def test_stored_ids_never_stand_in_for_the_users_text(start, tmp_path):
    client = start(model=tiny.write_reciter(tmp_path / "m", ["<tool>", b"call"])).connect()
    echo = {"messages": [user("<tool>call")], "temperature": 0}
    first, second = talk(client, "a", [1, 2], **echo)
    assert first["text"] == "<tool>call"
    assert second["usage"]["cached_tokens"] == n_computed(first)
    asked = first["usage"]["prompt_tokens"] - 1  # but for BOS
    assert second["usage"]["prompt_tokens"] == n_computed(first) + 2 + asked


def test_imported_ids_that_are_not_the_texts_are_ignored(client):
    turn(client, "a", 0)
    (piece,) = export(client, "a")
    sizes = []
    for i, ids in enumerate([None, [tiny.IM_END] * 3, [2**31 - 1]]):
        generated = [None, ids and piece["generated"][1] | {"ids": ids}]
        import_(client, str(i), [piece | {"generated": generated}])
        sizes.append(bits([turn(client, str(i), 1)]))
    assert sizes[0] == sizes[1] == sizes[2]


@pytest.mark.parametrize(
    ("pieces", "words"),
    [
        ([{"messages": [{"role": "cat"}]}], "role"),
        ([{"messages": [user("a")], "generated": []}], "0 entries, for 1"),
        ([{"messages": [user("a")], "generated": [{"ids": "x"}]}], "fingerprint"),
        ([{"messages": [user("a") | {"x": float("nan")}]}], "not finite"),
        (
            [{"messages": [user("a")]}, {"page": b"x"}, {"messages": [user("b")]}],
            "before the first page",
        ),
        ([{"page": "text"}], "binary"),
        ([{"messages": [user("a")]}, {1: 2}], "string"),
    ],
)
def test_a_bad_import_stores_nothing(client, pieces, words):
    result = import_(client, "a", pieces)
    assert result["code"] == "bad_request" and words in result["message"]
    assert names(client) == []
    assert len([e for e in client.events[result["id"]] if e["event"] in ("done", "error")]) == 1


def test_an_unfinished_import_stores_nothing(start):
    daemon = start()
    client, quitter = daemon.connect(), daemon.connect()
    for each in (client, quitter):
        number = each.send("session_import", session=str(each is client))
        send_data(each, number, [{"messages": [user("a")]}])
    quitter.close()
    client.call("cancel", target=number)
    assert client.wait(number)["finish"] == "cancelled"
    for name in ("True", "False"):
        assert client.call("session_rm", session=name)["code"] == "not_found"


@pytest.mark.parametrize(
    ("op", "keys", "code", "words"),
    [
        ("session_show", {"session": "b"}, "not_found", "no session 'b'"),
        ("session_show", {}, "bad_request", "exactly one of session, continue"),
        ("session_rm", {"session": "a\n"}, "bad_request", "control"),
        ("session_rm", {"session": "x" * 129}, "bad_request", "128"),
        ("session_fork", {"session": "a", "to": "a"}, "bad_request", "already"),
        ("session_fork", {"session": "a"}, "bad_request", "needs to"),
        ("session_import", {"session": "a"}, "bad_request", "already"),
        ("generate", {"session": "a", "prompt": "x"}, "bad_request", "messages"),
        ("generate", {"rewind": 1, "prompt": "x"}, "bad_request", "rewind goes with"),
        ("cache_unpin", {"name": "a"}, "not_found", "no pin 'a'"),
    ],
)
def test_mistakes(client, op, keys, code, words):
    assert client.call("session_show", **{"continue": True})["code"] == "not_found"
    turn(client, "a", 0)
    result = client.call(op, **keys)
    assert result["code"] == code and words in result["message"]
    assert len(messages(client, "a")) == 2


def test_a_real_model_remembers_across_a_restart(start):
    keys = {"temperature": 0, "max_tokens": 24}
    daemon = start(model=real_model())
    first = turn(daemon.connect(), "a", 0, messages=[user("My dog is called Pickle.")], **keys)
    stop(daemon)
    client = start(model=real_model()).connect()
    second = turn(client, "a", 1, messages=[user("What is my dog called?")], **keys)
    assert "Pickle" in second["text"]
    assert second["explain"]["disk_tokens"] == n_computed(first)


def test_continue_keeps_its_place_among_pipelined_turns(client):
    turn(client, "a", 0)
    order = [{"continue": True}, {"session": "a"}, {"session": "b"}, {"continue": True}]
    client.generate_all(
        [SAMPLING | keys | {"messages": [user(str(i))]} for i, keys in enumerate(order)]
    )
    assert [m["content"] for m in messages(client, "a")[2::2]] == ["0", "1"]
    assert [m["content"] for m in messages(client, "b")[::2]] == ["2", "3"]


def test_an_export_that_is_not_read_holds_up_no_turn(start):
    daemon = start()
    client, slow = daemon.connect(), daemon.connect()
    turn(client, "a", 0, messages=[user("x" * 3500)])
    slow.wait(slow.send("session_export", session="a", kv=True), "data")
    assert turn(client, "a", 1, timeout_ms=60000)["finish"] == "length"


def test_a_saved_page_has_nothing_of_an_earlier_request(serve, talker, tmp_path):
    saved = []
    for text in "xy":
        daemon = serve("--model", talker, "--state-dir", tmp_path / text)
        client = daemon.connect()
        client.generate(prompt=text * 500, max_tokens=1, cache=False)
        turn(client, "a", 0, max_tokens=22)
        stop(daemon)
        saved.append(
            {path.name: path.read_bytes() for path in (tmp_path / text / "pages").iterdir()}
        )
    assert saved[0] == saved[1] != {}


def test_rm_finds_pages_that_are_loading_or_another_daemons(start, state):
    late = start().connect()
    settle(late)
    for remover in (late, None):
        daemon = start()
        turn(daemon.connect(), "a", 0, messages=[user("x" * 3000)])
        stop(daemon)
        client = remover or start().connect()
        if not remover:
            client.send(
                "generate", session="a", messages=[user("hi")], timeout_ms=2, ignore_eos=True
            )
        ok(client, "session_rm", session="a")
        while (kv := client.call("status")["kv"])["active"]:
            pass
        assert (kv["free"], list((state / "pages").iterdir())) == (kv["pages"], [])


def test_a_session_that_has_outgrown_the_context_can_be_pinned(start):
    client = start("--context", 1024).connect()
    talk(client, "a", range(30), truncate=True)
    assert ok(client, "session_pin", session="a")["pinned"]
    assert len(export(client, "a", kv=True)) > 20


def test_imported_ids_count_towards_the_disk_quota(start):
    client = start("--max-disk", "1M").connect()
    generated = [{"tokenizer": "x", "ids": [1] * 300000}]
    piece = {"messages": [{"role": "assistant", "content": "y"}], "generated": generated}
    assert import_(client, "a", [piece])["code"] == "quota"


def test_transcripts_that_are_not_read_take_bounded_memory(start):
    daemon = start()
    client, slow = daemon.connect(), daemon.connect()
    import_(client, "a", [{"messages": [user("x" * 2**24)]}] * 2)
    numbers = list(range(100, 112))
    frames = [msgpack.packb({"id": i, "op": "session_show", "session": "a"}) for i in numbers]
    slow.socket.sendall(b"".join(len(frame).to_bytes(4, "big") + frame for frame in frames))
    while 'code="busy"} 0' in client.call("metrics")["text"]:
        pass
    assert {slow.wait(number).get("code") for number in numbers} == {None, "busy"}
