"""The wire: whatever is wrong with one request is named, and the connection goes on."""

import random
import struct

import msgpack
import pytest

ASK = {"tokens": [1, 2, 3], "max_tokens": 3, "ignore_eos": True}


@pytest.fixture
def client(serve, model):
    client = serve("--model", model).connect()
    yield client
    assert len(client.generate(**ASK)["tokens"]) == 3


def nest(depth):
    return [nest(depth - 1)] if depth else 0


def test_hello_states_the_limits(client):
    assert client.greeting["version"] == 1
    assert "generate" in client.greeting["features"]
    assert client.greeting["limits"]["frame_bytes"] == 32 << 20


def test_hello_comes_first(serve):
    client = serve().connect(greet=False)
    assert "hello" in client.call("status")["message"]
    assert client.call("hello", version=9)["version"] == 1


def test_the_result(client):
    result = client.generate(**ASK, seed=2**64 - 1, logprobs=True)
    assert result["usage"] == {"prompt_tokens": 3, "cached_tokens": 0, "output_tokens": 3}
    assert (result["seed"], result["finish"], len(result["logprobs"])) == (2**64 - 1, "length", 3)
    timing = result["timing"]
    assert 0 < timing["queue_ms"] <= timing["first_token_ms"] <= timing["total_ms"]
    assert "logprobs" not in client.generate(**ASK, temperature=None)


def test_a_reported_seed_repeats_the_reply(client):
    ask = ASK | {"temperature": 2, "max_tokens": 30}
    first, second = client.generate(**ask), client.generate(**ask)
    assert first["tokens"] != second["tokens"]
    assert client.generate(**ask, seed=first["seed"])["tokens"] == first["tokens"]


@pytest.mark.parametrize(
    ("op", "keys", "code", "words"),
    [
        ("dance", {}, "bad_request", "'dance'"),
        ("generate", {}, "bad_request", "exactly one of"),
        ("generate", ASK | {"prompt": "x"}, "bad_request", "exactly one of"),
        ("generate", ASK | {"temprature": 1}, "bad_request", "'temprature'"),
        ("generate", ASK | {"": 1}, "bad_request", "no key ''"),
        ("generate", ASK | {"temperature": "hot"}, "bad_request", "temperature must"),
        ("generate", ASK | {"top_p": float("nan")}, "bad_request", "top_p must"),
        ("generate", ASK | {"max_tokens": -1}, "bad_request", "max_tokens must"),
        ("generate", ASK | {"max_tokens": 1.5}, "bad_request", "max_tokens must"),
        ("generate", ASK | {"stop": [""]}, "bad_request", "stop must"),
        ("generate", ASK | {"stop": ["x"] * 33}, "bad_request", "at most 32"),
        ("generate", ASK | {"priority": "top"}, "bad_request", "interactive"),
        ("generate", ASK | {"think": True}, "bad_request", "with messages"),
        ("generate", ASK | {"model": "no/such"}, "not_found", "kvctl pull no/such"),
        ("generate", ASK | {"model": "a\0b"}, "bad_request", "model must"),
        ("generate", {"tokens": []}, "bad_request", "empty"),
        ("generate", {"tokens": [260]}, "bad_request", "260"),
        ("generate", {"tokens": [-1]}, "bad_request", "token ids"),
        ("generate", {"prompt": b"bytes"}, "bad_request", "a string"),
        ("generate", {"prompt": "x" * (2**24 + 1)}, "too_long", "16777216"),
        ("generate", {"messages": []}, "bad_request", "messages"),
        ("generate", {"messages": [{"role": "im_end|>"}]}, "bad_request", "role"),
        ("generate", {"messages": [{"role": "user", "content": b"x"}]}, "bad_request", "binary"),
        ("generate", {"messages": [{"a\0": 1}]}, "bad_request", "NUL"),
        ("generate", {"messages": nest(31)}, "bad_request", "message"),
        ("generate", {"messages": nest(32)}, "bad_request", "deeper than 32"),
        ("generate", {"messages": [{1: 2}]}, "bad_request", "not a string"),
        ("detokenize", {"tokens": [999]}, "bad_request", "999"),
        ("cancel", {}, "bad_request", "needs target"),
        ("status", {"model": "x"}, "bad_request", "no key 'model'"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_requests(client, op, keys, code, words):
    error = client.call(op, **keys)
    assert (error["code"], words in error["message"]) == (code, True), error


START = b"\x83\xa2id\x63\xa2op\xa8generate\xa6prompt"


@pytest.mark.parametrize(
    ("body", "number", "words"),
    [
        (b"", None, "msgpack"),
        (b"\x01", None, "not a msgpack map"),
        (b"\x80", None, "needs an id"),
        (b"\x81\xa2id\xa1x", None, "needs an id"),
        (b"\x81\xa2id\x63", 99, "needs an op"),
        (START + b"\xa2a\xff", 99, "UTF-8, from its byte 1"),
        (START + b"\xdd\xff\xff\xff\xff", 99, "declares more"),
        (START + b"\xdb\xff\xff\xff\xff", 99, "not whole"),
        (START + b"\xd4\x01\x01", 99, "extension"),
        (START + b"\xa1x\x00", 99, "bytes follow"),
        (b"\x82\xa1x\x91\xa1\xff\xa2id\x63", 99, "UTF-8"),
    ],
    ids=range(11),
)
def test_bad_frames(client, body, number, words):
    client.send_frame(body)
    error = client.read()
    assert (error["id"], words in error["message"]) == (number, True), error


def test_a_frame_that_is_too_large_is_skipped(client):
    error = client.call("generate", prompt="x" * (33 << 20))
    assert (error["code"], "33554432" in error["message"]) == ("too_long", True)


def test_another_protocol_is_turned_away(serve):
    client = serve().connect(greet=False)
    client.socket.sendall(b"GET / HTTP/1.1\r\n\r\n")
    assert "4 big-endian bytes" in client.read()["message"]
    with pytest.raises((EOFError, ConnectionResetError)):
        client.read()


def test_a_frame_may_come_a_byte_at_a_time(client):
    body = msgpack.packb({"id": 77, "op": "status"})
    for byte in struct.pack(">I", len(body)) + body:
        client.socket.sendall(bytes([byte]))
    assert client.wait(77)["backend"] == "cpu"


def test_an_id_in_flight_is_not_taken_over(serve, endless):
    client = serve("--model", endless).connect()
    number = client.send("generate", tokens=[1], ignore_eos=True)
    client.send_frame(msgpack.packb({"id": number, "op": "status"}))
    assert "in flight" in client.wait(None)["message"]
    client.call("cancel", target=number)
    assert client.wait(number)["finish"] == "cancelled"


def test_each_mutated_frame_gets_one_final_event(client):
    rng = random.Random(2)
    messages = [{"role": "user", "content": "héllo"}]
    request = {"id": 1000, "op": "generate", "messages": messages, "stop": ["x"], "top_p": 0.5}
    for _ in range(1500):
        body = bytearray(msgpack.packb(request | {"timeout_ms": 5}))
        for _ in range(rng.randint(1, 3)):
            body[rng.randrange(len(body))] = rng.randrange(256)
        client.send_frame(body)
        while client.read()["event"] not in ("done", "error"):
            pass
    client.events.clear()  # A mutated id may be one that is used next.
    assert client.call("status")["running"] == 0


def test_tokenize_a_text_whose_ids_need_several_events(client):
    text = "é\0</s>" * 40000
    result = client.call("tokenize", text=text)
    ids = [token for event in client.events[result["id"]][:-1] for token in event["tokens"]]
    assert (ids, result["count"]) == ([0xC3, 0xA9, 0, 257] * 40000, 160000)
    assert client.call("detokenize", tokens=ids)["text"] == text
