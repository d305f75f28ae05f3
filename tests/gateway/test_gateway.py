"""kvctl gateway as a program: its key, its address, its connection to the daemon, and stopping."""

import os
import signal
import socket
import tempfile

import pytest

from support import tiny
from support.gateway import CHAT, COMPLETIONS, read_reply
from support.gateways import FIM, FOREVER
from support.kvctl import Kvctl, user
from support.status import is_idle, status_when

pytest_plugins = ["support.gateways"]
SHORT = {"prompt": "a", "max_tokens": 2}


def test_many_at_once_make_one_private_key(tmp_path):
    kvctl = Kvctl(XDG_STATE_HOME=tmp_path)
    processes = [kvctl.start("gateway", "--print-key", umask=0) for _ in range(8)]
    (key,) = {process.communicate()[0] for process in processes}
    (path,) = (tmp_path / "kvserved").iterdir()
    assert (path.name, path.read_bytes(), len(key)) == ("gateway.key", key, 52)
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert kvctl("gateway", "--print-key", "--key-file", tmp_path / "other") != key


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig"])
def test_a_key_may_be_the_users_own(tmp_path, encoding):
    (path := tmp_path / "key").write_bytes("correct-horse-battery\r\n".encode(encoding))
    path.chmod(0o400)
    assert Kvctl()("gateway", "--print-key", "--key-file", path) == b"correct-horse-battery\n"


@pytest.mark.parametrize(
    ("text", "mode", "cause"),
    [
        ("k" * 32, 0o640, "open to other users"),
        ("k" * 32, 0o602, "open to other users"),
        ("", 0o600, "at least 16"),
        ("short\n", 0o600, "at least 16"),
        ("k" * 20 + "\n" + "k" * 20, 0o600, "one word"),
    ],
)
def test_a_bad_key_file_is_refused_and_kept(tmp_path, text, mode, cause):
    (path := tmp_path / "key").write_text(text)
    path.chmod(mode)
    (kvctl := Kvctl())("gateway", "--listen", "0", "--key-file", path, status=1)
    assert cause in kvctl.err and str(path) in kvctl.err
    assert path.read_text() == text


def test_only_health_is_open_without_the_key(gateway_for, model, clock):
    gateway = gateway_for(model, clock=clock)  # /health has a deadline.
    wrong = [None, "Bearer", f"Basic {gateway.key}", f"Bearer {gateway.key[:-1]}"]
    for given in [*wrong, f"Bearer {gateway.key}0"]:
        for path in ["/v1/models", "/v1/models/default", "/metrics", "/nothing"]:
            assert gateway(path, Authorization=given).status == 401
        for path in [CHAT, COMPLETIONS, "/infill"]:
            reply = gateway(path, SHORT, Authorization=given)
            assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert gateway("/health", Authorization=given).json() == {"status": "ok"}
    assert gateway(COMPLETIONS, SHORT, Authorization=f"bearer  {gateway.key}").status == 200

    metrics = gateway("/metrics")
    assert metrics.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    (line,) = [x for x in metrics.body.splitlines() if x.startswith(b"kvserved_requests_total")]
    assert line.endswith(b" 1")


def test_it_listens_on_loopback_and_says_when_a_port_is_taken(start_gateway, tmp_path):
    gateway = start_gateway("--socket", tmp_path / "none")
    assert gateway.address[0] == "127.0.0.1" and "warning" not in gateway.log()
    flags = ["--key-file", tmp_path / "key", "--listen", f"127.0.0.1:{gateway.address[1]}"]
    (kvctl := Kvctl())("gateway", *flags, status=1)
    assert "Address already in use" in kvctl.err
    assert "warning: other machines" in start_gateway("--listen", "0.0.0.0:0").log()


def test_it_listens_on_ipv6(gateway_for, model):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("needs IPv6")
    gateway = gateway_for(model, "--listen", "[::1]:0")
    assert gateway.url.startswith("http://[::1]:") and "warning" not in gateway.log()
    assert gateway(COMPLETIONS, SHORT).status == 200


@pytest.mark.parametrize(
    "flag",
    ["--listen=::1", "--listen=host", "--listen=:65536", "--timeout=0", "--max-connections=0"],
)
def test_a_bad_flag_is_a_usage_error(tmp_path, flag):
    (kvctl := Kvctl(XDG_STATE_HOME=tmp_path))("gateway", flag, status=2)
    assert flag.split("=")[0] in kvctl.err


def test_a_key_holder_names_listed_models_and_no_other_path(gateway_for, model, talker, tmp_path):
    gateway = gateway_for(model)
    repo = tmp_path / "hf" / "hub" / "models--some--one"
    for name in [talker, str(talker)[1:], "some/one", "gpt-4o"]:
        reply = gateway(COMPLETIONS, SHORT | {"model": str(name)})
        assert (reply.status, reply.error()["code"]) == (404, "model_not_found")
        assert model.name in reply.error()["message"]
    for name in [model.name, str(model), "default", "", None]:
        assert gateway.ok(COMPLETIONS, SHORT | {"model": name})["model"] == model.name

    (repo / "snapshots").mkdir(parents=True)
    tiny.write_model(repo / "snapshots" / ("0" * 40))
    (repo / "refs").mkdir()
    (repo / "refs" / "main").write_text("0" * 40)
    assert [it["id"] for it in gateway.ok("/v1/models")["data"]] == [model.name, "some/one"]
    assert gateway.ok("/v1/models/some%2Fone") == gateway.ok("/v1/models/some/one")

    other = gateway_for(model, "--model", talker)
    assert other.ok(COMPLETIONS, SHORT)["model"] == talker.name
    assert [it["id"] for it in other.ok("/v1/models")["data"]][:2] == [talker.name, model.name]


def test_it_outlives_its_daemon_and_finds_the_next(gateway_for, serve, endless, talker, clock):
    gateway = gateway_for(endless, status=-signal.SIGKILL, clock=clock)  # /health has a deadline.
    whole = gateway.send(COMPLETIONS, FOREVER)
    stream = gateway.send(COMPLETIONS, FOREVER | {"stream": True})
    stream.recv(1, socket.MSG_PEEK)
    status_when(gateway.client, lambda status: len(status["requests"]) >= 2)
    gateway.daemon.process.kill()
    gateway.daemon.process.wait()

    assert read_reply(whole).status == 503
    events = read_reply(stream).events()
    assert events[0]["choices"] and events[-1]["error"]["code"] == "service_unavailable"
    down = gateway(COMPLETIONS, SHORT)
    assert (down.status, down.headers["Retry-After"]) == (503, "1")
    health = gateway("/health")
    assert health.status == 503 and str(gateway.daemon.path).encode() not in health.body
    assert gateway.log().count("cannot reach") == 1

    serve("--model", talker, "--socket", gateway.daemon.path).path = gateway.daemon.path
    assert gateway.ok(COMPLETIONS, SHORT)["model"] == talker.name
    assert gateway("/health").status == 200


def test_the_default_model_follows_the_daemons_settings(serve, start_gateway, model, tmp_path):
    (config := tmp_path / "kvserved.conf").write_text(f"model = {model}\n")
    daemon = serve("--config", config)
    gateway = start_gateway("--socket", daemon.path)
    gateway.ok(COMPLETIONS, SHORT)
    other = tiny.write_reciter(tmp_path / "other", [b"forty", b"-two"])
    config.write_text(f"model = {other}\n")
    daemon.process.send_signal(signal.SIGHUP)
    status_when(daemon.connect(), lambda status: status["available"] == [str(other)])
    assert gateway.ok(COMPLETIONS, SHORT)["choices"][0]["text"] == "forty-two"


def test_a_daemon_that_is_stopping_is_unavailable(gateway_for, endless):
    gateway = gateway_for(endless, daemon_flags=["--drain-timeout", "1h"])
    with gateway.send(COMPLETIONS, FOREVER | {"stream": True}) as stream:
        stream.recv(1)
        gateway.client.call("stop")
        assert gateway(COMPLETIONS, SHORT).status == gateway("/health").status == 503


def test_a_daemon_that_never_answers_blocks_nothing(start_gateway):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as mute:
        mute.bind(f"{folder}/socket")
        mute.listen()
        gateway = start_gateway("--socket", f"{folder}/socket")
        waiting = gateway.send(COMPLETIONS, SHORT)
        with mute.accept()[0]:
            assert gateway("/health").status == 503
            assert gateway(CHAT, b"{").status == 400
            gateway.process.send_signal(signal.SIGINT)
            assert "gateway is stopping" in read_reply(waiting).error()["message"]
            assert gateway.process.wait(60) == 0


@pytest.mark.skipif(os.path.exists("/run/kvserved/kvserved.sock"), reason="has a system daemon")
def test_it_starts_the_private_daemon_and_starts_it_again(start_gateway, model):
    with tempfile.TemporaryDirectory() as home:
        variables = {"XDG_RUNTIME_DIR": home, "XDG_STATE_HOME": home, "KVSERVED_MODEL": model}
        gateway, kvctl = start_gateway(**variables), Kvctl(**variables)
        pids = set()
        for _ in range(2):
            try:
                assert gateway.ok(COMPLETIONS, SHORT)["model"] == model.name
                pids.add(kvctl.json("status")["pid"])
            finally:
                kvctl("stop")
        assert len(pids) == 2


def test_sigterm_lets_replies_finish_and_a_second_ends_them(gateway_for, endless, clock):
    gateway = gateway_for(endless, clock=clock)  # /health and stopping have deadlines.
    idle = gateway.send("/health")
    assert read_reply(idle).status == 200
    gateway.daemon.process.send_signal(signal.SIGSTOP)
    try:
        short = gateway.send(COMPLETIONS, SHORT)
        long = gateway.send(COMPLETIONS, FOREVER)
        assert gateway("/nothing").status == 404  # So the earlier requests have been read.
        gateway.process.terminate()
        assert idle.recv(1) == b""
    finally:
        gateway.daemon.process.send_signal(signal.SIGCONT)
    with pytest.raises(ConnectionRefusedError):
        gateway.connect()
    reply = read_reply(short)
    assert (reply.status, reply.headers["Connection"]) == (200, "close")
    gateway.process.terminate()
    assert read_reply(long).status == 503
    clock.run()
    assert gateway.process.wait(60) == 0
    status_when(gateway.client, is_idle)


def test_it_tells_systemd_when_it_listens(start_gateway):
    manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    with manager, tempfile.TemporaryDirectory() as folder:
        manager.bind(f"{folder}/notify")
        gateway = start_gateway(NOTIFY_SOCKET=f"{folder}/notify")
        assert manager.recv(999).decode() == f"READY=1\nSTATUS=Listening on {gateway.url}"


# What llama.vim sends at a keystroke.
TIMINGS = [f"timings/{a}_{b}" for a in ("prompt", "predicted") for b in ("n", "ms", "per_second")]
KEYSTROKE = {
    "id_slot": 0,
    "input_prefix": "def f():\n",
    "prompt": "    ",
    "input_suffix": "\nf()\n",
    "input_extra": [{"text": "import os\n" * 20, "time": [1, 2], "filename": "a.py"}],
    "n_predict": 128,
    "stop": [],
    "n_indent": 4,
    "top_k": 40,
    "top_p": 0.9,
    "samplers": ["top_k", "top_p", "infill"],
    "stream": False,
    "cache_prompt": True,
    "t_max_prompt_ms": 500,
    "t_max_predict_ms": 60000,
    "response_fields": ["content", *TIMINGS, "truncated", "tokens_cached"],
}


@pytest.fixture
def coder(gateway_for, tmp_path):
    script = [b"x = 1\n  ", b"  y = 2\n", b"\t ", b"z = 3\n"]
    return gateway_for(tiny.write_reciter(tmp_path / "coder", script, added=FIM))


def test_infill_serves_llama_vim(coder):
    warming = {"input_prefix": "", "input_suffix": "", "prompt": "", "n_predict": 0}
    assert coder.ok("/infill", KEYSTROKE | warming | {"response_fields": [""]}) == {}
    reply = coder("/infill", KEYSTROKE)
    assert b'"content":"' in reply.body  # llama.vim searches for these exact bytes.
    assert list(result := reply.json()) == KEYSTROKE["response_fields"]
    assert (result["content"], result["truncated"]) == ("x = 1\n    y = 2\n", False)
    assert result["tokens_cached"] >= 192

    files = [{"name": "a.py", "text": "import os\n" * 20}]
    direct = coder.client.generate(prompt="def f():\n    ", suffix="\nf()\n", files=files)
    n_prompt = result["tokens_cached"] + result["timings/prompt_n"]
    assert n_prompt == direct["usage"]["prompt_tokens"]


@pytest.mark.parametrize(
    ("n_indent", "content", "how"),
    [
        (0, "x = 1\n    y = 2\n\t z = 3\n", "eos"),
        (2, "x = 1\n    y = 2\n\t z = 3\n", "eos"),
        (3, "x = 1\n    y = 2\n", "limit"),
        (5, "x = 1\n", "limit"),
    ],
)
def test_infill_ends_before_a_shallow_line_streamed_or_not(coder, n_indent, content, how):
    request = KEYSTROKE | {"n_indent": n_indent, "response_fields": None}
    whole = coder.ok("/infill", request)
    assert (whole["content"], whole["stop_type"]) == (content, how)
    events = coder("/infill", request | {"stream": True}).events()
    assert "".join(event["content"] for event in events) == content
    assert [event["stop"] for event in events] == [False] * (len(events) - 1) + [True]


def test_infill_ends_with_a_line_once_it_is_late(gateway_for, tmp_path):
    folder = tiny.write_reciter(tmp_path / "coder", [b"a\n", b"b\n"], added=FIM)
    request = {"input_prefix": "", "t_max_predict_ms": 1, "ignore_eos": True, "temperature": 0}
    result = gateway_for(folder).ok("/infill", request | {"n_predict": 4000})
    assert result["content"].endswith("\n") and result["stop_type"] == "limit"
    assert result["tokens_predicted"] < 4000


def test_infill_cuts_what_does_not_fit_and_fails_in_its_own_shape(coder, gateway_for, model):
    assert coder.ok("/infill", KEYSTROKE | {"input_prefix": "a" * 5000})["truncated"]
    for gateway, body in [(coder, {"input_extra": [{}]}), (gateway_for(model), {})]:
        error = gateway("/infill", KEYSTROKE | body).error()
        assert (error["code"], error["type"]) == (400, "invalid_request_error")


def test_a_chat_can_be_read_into_the_cache_as_llama_vim_does(gateway_for, model):
    gateway = gateway_for(model)
    request = {"messages": user("a" * 100), "n_predict": 0}
    first, second = gateway.ok(CHAT, request), gateway.ok(CHAT, request)
    assert first["choices"][0]["message"]["content"] == ""
    assert first["usage"]["completion_tokens"] == 0
    assert second["usage"]["prompt_tokens_details"]["cached_tokens"] >= 96
