"""The gateway's HTTP, with clients that hang up, stall, drip, or send what they should not."""

import contextlib
import json
import select
import signal
import socket
import struct
import subprocess

import pytest

from support import tiny
from support.gateway import CHAT, COMPLETIONS, read_reply
from support.gateways import FOREVER
from support.kvctl import user
from support.paths import SANITIZED
from support.status import is_idle, states, status_when

pytest_plugins = ["support.gateways"]
SHORT = {"prompt": "a", "max_tokens": 2}
MIB = 1 << 20


def states_while_read(status, end):
    """The requests' states. Drains `end` first, because the daemon pauses an unread stream."""
    while select.select([end], [], [], 0)[0] and end.recv(MIB):
        pass
    return states(status)


def read_all(end):
    with end.makefile("rb") as file:
        return file.read()


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("state", "size"), [("prefill", 500_000), ("decode", 1)])
def test_a_hang_up_cancels(gateway_for, endless, state, size, stream, reset):
    gateway = gateway_for(endless, "--keep-alive", "1h")
    with gateway.send(COMPLETIONS, FOREVER | {"prompt": "a" * size, "stream": stream}) as end:
        status_when(gateway.client, lambda status: states_while_read(status, end) == [state])
        end.sendall(b"stray")
        if reset:
            end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    status_when(gateway.client, is_idle)
    assert gateway(COMPLETIONS, SHORT).status == 200


def test_a_hang_up_cancels_every_choice_even_in_the_queue(gateway_for, endless):
    gateway = gateway_for(endless, daemon_flags=["--max-seqs", 1])
    with gateway.send(COMPLETIONS, FOREVER | {"n": 3}):
        status_when(gateway.client, lambda status: status["waiting"] == 2)
    status_when(gateway.client, is_idle)


def test_a_slow_reader_pauses_only_itself_and_loses_nothing(gateway_for, tmp_path):
    gateway = gateway_for(
        tiny.write_talker(tmp_path / "talker", {"max_position_embeddings": 2**20})
    )
    with socket.socket() as end:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        end.connect(gateway.address)
        request = FOREVER | {"stream": True, "temperature": 0}
        end.sendall(gateway.encode(COMPLETIONS, request).replace(b"HTTP/1.1", b"HTTP/1.0"))
        status = status_when(gateway.client, lambda status: states(status) == ["paused"])
        n_tokens = max(it["output_tokens"] for it in status["requests"]) + 500
        assert gateway(COMPLETIONS, SHORT).status == 200

        direct = gateway.client.generate(**FOREVER | {"max_tokens": n_tokens, "temperature": 0})
        text = ""
        with end.makefile("rb") as lines:
            while len(text) < len(direct["text"]):
                if (line := next(lines)).startswith(b"data: "):
                    text += json.loads(line[6:])["choices"][0]["text"]
        assert text == direct["text"]


def test_a_client_that_never_reads_is_dropped(gateway_for, endless, clock):
    def is_dropped_in_time(status):
        clock.advance(1)
        return states(status) == []

    gateway = gateway_for(endless, "--timeout", "100ms", clock=clock)
    with socket.socket() as end:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        end.connect(gateway.address)
        end.sendall(gateway.encode(COMPLETIONS, FOREVER | {"stream": True}))
        status_when(gateway.client, lambda status: states(status) == ["paused"])
        status_when(gateway.client, is_dropped_in_time)


@pytest.mark.parametrize("is_stopping", [False, True])
def test_a_finished_reply_is_not_cut_for_a_new_connection_or_a_stop(
    gateway_for, endless, clock, is_stopping
):
    gateway = gateway_for(endless, "--max-connections", 1, clock=clock)
    with socket.socket() as end:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        end.connect(gateway.address)
        end.sendall(
            gateway.encode(COMPLETIONS, FOREVER | {"max_tokens": 200, "n": 100, "logprobs": 20})
        )
        end.recv(1, socket.MSG_PEEK)
        if is_stopping:
            gateway.process.terminate()
            for _ in range(5):  # Longer than the final flush may take, but within the drain.
                with pytest.raises(subprocess.TimeoutExpired):
                    gateway.process.wait(0.05)
                clock.advance(1)
        else:
            with gateway.connect() as newcomer:
                assert read_reply(newcomer).status == 503
        reply = read_reply(end)
        assert len(reply.body) > 8 * MIB and len(reply.json()["choices"]) == 100
        clock.run()
        assert not is_stopping or gateway.process.wait(60) == 0


def test_a_long_prefill_has_keep_alives_and_no_timeout(gateway_for, endless, clock):
    gateway = gateway_for(endless, "--keep-alive", "10ms", "--timeout", "100ms", clock=clock)
    request = {"prompt": "a" * 500_000, "stream": True}
    with gateway.send(COMPLETIONS, request) as end, end.makefile("rb") as lines:
        status_when(gateway.client, lambda status: states(status) == ["prefill"])
        clock.run()
        assert next(lines) == b"HTTP/1.1 200 OK\r\n"
        for _ in range(15):
            while (line := next(lines)) != b": keep-alive\n":
                assert not line.startswith(b"data:")


def test_input_during_a_stream_is_not_taken_in(gateway_for, endless):
    gateway = gateway_for(endless)
    with gateway.send(COMPLETIONS, FOREVER | {"stream": True}) as end:
        end.recv(1)
        end.setblocking(False)
        n_sent = n_read = 0
        while n_read < 400_000:
            readable, writable, _ = select.select([end], [end], [])
            n_sent += end.send(bytes(MIB)) if writable else 0
            n_read += len(end.recv(MIB)) if readable else 0
            assert n_sent < 64 * MIB
    status_when(gateway.client, is_idle)


def test_a_connection_carries_request_after_request(gateway_for, model, clock):
    gateway = gateway_for(model, clock=clock)  # /health has a deadline.
    with gateway.connect() as end:
        for body, status in [(SHORT, 200), (b"{", 400), (SHORT | {"stream": True}, 200)] * 2:
            end.sendall(gateway.encode(COMPLETIONS, body))
            assert read_reply(end).status == status
        requests = [
            gateway.encode(COMPLETIONS, SHORT | {"stream": True}),
            gateway.encode("/health", method="HEAD"),
            gateway.encode(COMPLETIONS, SHORT, Connection="close"),
        ]
        end.sendall(b"".join(requests))
        replies = read_all(end).split(b"HTTP/1.1 200 OK")[1:]
    assert b"[DONE]" in replies[0] and replies[1].endswith(b"\r\n\r\n") and b"usage" in replies[2]


def test_bodies_come_in_chunks_after_a_continue_and_only_in_utf8(gateway_for, model):
    gateway = gateway_for(model)
    text = json.dumps({"prompt": "naïve\0 🙂", "max_tokens": 1}, ensure_ascii=False, indent=1)
    for encoding in ["utf-8", "utf-8-sig"]:
        body = text.replace("\n", "\r\n").encode(encoding)
        headers = {"Content_Length": None, "Transfer_Encoding": "chunked", "Expect": "100-continue"}
        with gateway.send(COMPLETIONS, b"", **headers) as end:
            assert end.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
            for piece in [body[:7], body[7:], b""]:
                end.sendall(b"%x\r\n%s\r\n" % (len(piece), piece))
            assert read_reply(end).json()["usage"]["prompt_tokens"] == 13
    with gateway.send(COMPLETIONS, text.encode("utf-16")) as end:
        assert "not UTF-8, at byte 0" in read_reply(end).json()["error"]["message"]


def test_what_is_malformed_or_oversized_is_refused_and_disturbs_nobody(gateway_for, endless):
    gateway = gateway_for(endless)
    post = lambda body, **headers: gateway.encode(CHAT, body, **headers)  # noqa: E731
    chunked = {"Content_Length": None, "Transfer_Encoding": "chunked"}
    deep = {"messages": [{"role": "user", "extra": json.loads("[" * 40 + "]" * 40)}]}
    cases = [
        (b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03\n", 400, b"not plain HTTP"),
        (b"GET /health HTTP/2.0\r\n\r\n", 400, b"not plain HTTP"),
        (b"GET /health HTTP/1.1\r\nno colon\r\n\r\n", 400, b"not plain HTTP"),
        (gateway.encode("/health", Cookie="a" * 9000), 400, b"headers are over the limit of 8"),
        (gateway.encode("/health", method="BREW"), 405, b"takes GET"),
        (gateway.encode(CHAT), 405, b"takes POST"),
        (gateway.encode("/chat/completions", {}), 404, CHAT.encode()),
        (gateway.encode("/health%00%ff"), 404, b"unknown_url"),
        (gateway.encode("/%ff"), 404, b"unknown_url"),
        (post(b"", Content_Length=-1), 400, b"not plain HTTP"),
        (post(b"", Content_Length=None), 400, b"invalid JSON"),
        (post(b"0\r\n\r\n", Transfer_Encoding="chunked"), 400, b""),
        (post(b"xyz\r\n", **chunked), 413, b"size of a chunk"),
        (post(b"ffffffff\r\n", **chunked), 413, b"size of a chunk"),
        (post(bytes(9 * MIB), Expect="100-continue"), 413, b"over the limit of 8"),
        (post(b"", Content_Length=2, Expect="more"), 400, b"not plain HTTP"),
        (post(b"{}", Content_Encoding="gzip"), 415, b"Content-Encoding"),
        (post(bytes(8 * MIB + 1)), 413, b"over the limit of 8"),
        (post(b'{"messages": [' + b"{}," * MIB + b"{}]}"), 413, b"values"),
        (post(b'{/*"*/"messages": [' + b"{}," * MIB + b"{}]}"), 413, b"values"),
        (post({"messages": user("a" * MIB), "n": 100}), 413, b"fewer choices"),
        (post(b'{"messages":\n [}'), 400, b"line 2, column 3"),
        (post(b'{"messages": "caf\xe9"}'), 400, b"not UTF-8, at byte 17"),
        (post(b"[" * 100_000), 400, b"too deep"),
        (post(b"[]"), 400, b"a JSON object"),
        (post(deep), 400, b"nests deeper"),
    ]
    with gateway.send(COMPLETIONS, FOREVER) as bystander:
        for request, status, cause in cases:
            with gateway.connect() as end:
                end.sendall(request)
                reply = read_reply(end)
            assert (reply.status, cause in reply.body) == (status, True), (request[:200], reply)
            assert reply.error()["message"] and "Retry-After" not in reply.headers
        status_when(gateway.client, lambda status: states(status) == ["decode"])
        assert select.select([bystander], [], [], 0)[0] == []
    assert SANITIZED or gateway.peak_bytes() < 64 * MIB


@pytest.mark.parametrize("stream", [False, True])
def test_nonsense_after_a_request_is_refused_once_that_has_its_reply(gateway_for, model, stream):
    gateway = gateway_for(model)
    with gateway.connect() as end:
        request = gateway.encode(
            COMPLETIONS, {"prompt": " 400 ", "echo": True, "max_tokens": 2, "stream": stream}
        )
        end.sendall(request + b"nonsense\r\n\r\n")
        first, second = read_all(end).split(b"HTTP/1.1 400")
    assert first.startswith(b"HTTP/1.1 200") and b'"finish_reason":"' in first.replace(b" ", b"")
    assert second.endswith(b"}") and b"not plain HTTP" in second


@pytest.mark.parametrize("start", [5, 60, -500])
def test_a_dripping_request_times_out_while_others_are_served(gateway_for, model, clock, start):
    gateway = gateway_for(model, "--timeout", "500ms", clock=clock)
    request = gateway.encode(COMPLETIONS, SHORT | {"prompt": "a" * 1000})
    with gateway.connect() as end, gateway.connect() as silent:
        end.sendall(request[:start])
        for byte in request[start:][:6]:
            end.sendall(bytes([byte]))
            assert gateway("/health").status == 200
            assert select.select([end, silent], [], [], 0)[0] == []
            clock.advance(0.09)
        reply = read_reply(end)
        assert reply.status == 408 and "0.5 seconds" in reply.error()["message"]
        assert silent.recv(1) == b""


def test_idle_connections_make_room_and_busy_ones_do_not(gateway_for, endless):
    gateway = gateway_for(endless, "--max-connections", 3)
    with contextlib.ExitStack() as stack:
        busy = [stack.enter_context(gateway.send(COMPLETIONS, FOREVER))]
        status_when(gateway.client, lambda status: status["running"] == 1)
        idle = [stack.enter_context(gateway.connect()) for _ in range(50)]
        for n in (2, 3):
            busy.append(stack.enter_context(gateway.send(COMPLETIONS, FOREVER)))
            status_when(gateway.client, lambda status, n=n: status["running"] == n)
        assert {read_reply(end).status for end in idle} == {503}
        with gateway.connect() as end:
            assert "--max-connections of 3" in read_reply(end).error()["message"]
        assert select.select(busy, [], [], 0)[0] == []


def test_unfinished_bodies_share_a_bound(gateway_for, model):
    gateway = gateway_for(model)
    request = gateway.encode(CHAT, bytes(8 * MIB), Authorization=None)[:-1]
    with contextlib.ExitStack() as stack:
        ends = [stack.enter_context(gateway.connect()) for _ in range(24)]
        for end in ends:
            with contextlib.suppress(ConnectionError):
                end.sendall(request)
        assert gateway(COMPLETIONS, SHORT).status == 200
        for _ in range(12):
            refused, *_ = select.select(ends, [], [], 60)[0]
            ends.remove(refused)
            assert read_reply(refused).status == 429
        assert {read_reply(end).status for end in select.select(ends, [], [], 0)[0]} <= {429}
    assert SANITIZED or gateway.peak_bytes() < 160 * MIB


def test_a_crowd_of_stalled_bodies_gives_way_to_a_larger_one_that_comes_whole(gateway_for, model):
    gateway = gateway_for(model)
    request = gateway.encode(CHAT, bytes(MIB - 1000), Authorization=None)[:-1]
    with contextlib.ExitStack() as stack:
        for _ in range(64):
            stack.enter_context(gateway.connect()).sendall(request)
        gateway.ok(COMPLETIONS, SHORT)
        assert gateway(COMPLETIONS, SHORT | {"user": "x" * 4 * MIB}).status == 200


def test_what_every_prompt_of_a_list_would_copy_counts_for_each(gateway_for, model):
    gateway = gateway_for(model)
    assert gateway(COMPLETIONS, SHORT | {"prompt": ["a"] * 128, "stop": "x" * MIB}).status == 413
    assert SANITIZED or gateway.peak_bytes() < 60 * MIB


def test_requests_that_a_stalled_daemon_has_not_read_share_a_bound(gateway_for, model):
    gateway = gateway_for(model)
    gateway.ok(COMPLETIONS, SHORT)
    gateway.daemon.process.send_signal(signal.SIGSTOP)
    try:
        with contextlib.ExitStack() as stack:
            body = {"prompt": "a" * MIB, "n": 30}
            ends = [stack.enter_context(gateway.send(COMPLETIONS, body)) for _ in range(6)]
            assert read_reply(select.select(ends, [], [], 60)[0][0]).status == 429
    finally:
        gateway.daemon.process.send_signal(signal.SIGCONT)


def test_a_reply_too_large_to_keep_is_cancelled(gateway_for, endless):
    gateway = gateway_for(endless)
    reply = gateway(COMPLETIONS, FOREVER | {"n": 64, "logprobs": 20})
    assert reply.status == 413 and "stream" in reply.error()["message"]
    status_when(gateway.client, is_idle)
