"""Continuous batching, queueing, cancellation and backpressure; and the daemon's lifecycle."""

import os
import shutil
import signal
import socket
import stat
import subprocess
import time

import pytest

from support import tiny
from support.daemon import Client
from support.holds import occupy
from support.paths import BUILD
from support.status import is_idle, states, status_when

SHORT = {"tokens": [1, 2, 3], "max_tokens": 3, "ignore_eos": True}
ENDLESS = {"tokens": [4, 5], "ignore_eos": True}
LONG_PROMPT = {"tokens": [7] * 400_000}


def test_a_request_joins_and_leaves_beside_a_stream(serve, endless):
    client = serve("--model", endless).connect()
    stream = client.send("generate", **ENDLESS)
    client.wait(stream, "token")
    assert client.generate(**SHORT)["finish"] == "length"
    assert client.call("cancel", target=stream)["found"]
    result = client.wait(stream)
    assert (result["finish"], result["usage"]["output_tokens"] > 3) == ("cancelled", True)
    assert is_idle(client.call("status"))
    assert not client.call("cancel", target=stream)["found"]


def test_a_long_prompt_freezes_neither_a_stream_nor_a_short_prompt(serve, endless):
    client = serve("--model", endless).connect()
    stream = client.send("generate", **ENDLESS)
    client.wait(stream, "token")
    long = client.send("generate", **LONG_PROMPT)
    client.wait(long, "progress")
    before = len(client.events[stream])
    assert client.generate(**SHORT | {"tokens": [9] * 100})["finish"] == "length"
    progress = client.events[long]
    assert len(client.events[stream]) - before >= len(progress) - 2 > 0
    assert 0 < progress[-1]["computed_tokens"] < progress[-1]["prompt_tokens"] == 400_000


@pytest.mark.parametrize("stage", ["queued", "progress", "token"])
def test_hanging_up_stops_the_work(serve, endless, stage):
    daemon = serve("--model", endless, "--max-seqs", 1)
    client, watcher = daemon.connect(), daemon.connect()
    if stage == "queued":
        occupy(client)
    number = client.send("generate", **LONG_PROMPT if stage == "progress" else ENDLESS)
    assert client.wait(number, stage)["event"] == stage
    assert states(watcher.call("status"))
    client.close()
    status_when(watcher, lambda status: is_idle(status) and not states(status))


def test_hanging_up_at_any_moment_leaks_nothing(serve, model):
    daemon = serve("--max-queue", 100)
    for i in range(60):
        client = daemon.connect()
        client.send("generate", model=str(model), prompt="x" * 40 * i, timeout_ms=1000)
        client.send("tokenize", model=str(model), text="y" * 3000 * i)
        client.close()
    status_when(daemon.connect(), is_idle)


def test_the_queue_is_bounded_and_reports_positions(serve, endless):
    client = serve("--model", endless, "--max-seqs", 1, "--max-queue", 2).connect()
    first = occupy(client)
    waiting = [client.send("generate", **SHORT) for _ in range(2)]
    assert [client.wait(number, "queued")["position"] for number in waiting] == [1, 2]
    assert client.call("generate", **SHORT)["code"] == "busy"
    status = client.call("status")
    assert (status["running"], status["waiting"]) == (1, 2)
    client.call("cancel", target=first)
    assert [client.wait(number)["finish"] for number in waiting] == ["length"] * 2


def test_priorities_order_the_queue(serve, endless):
    client = serve("--model", endless, "--max-seqs", 1).connect()
    first = occupy(client, priority="interactive")
    names = {
        client.send("generate", **SHORT, priority=p): p for p in ["batch", None, "interactive"]
    }
    status_when(client, lambda status: status["waiting"] == 3)
    client.send("cancel", target=first)
    order = []
    while len(order) < 3:
        if (event := client.read())["event"] == "done" and event["id"] in names:
            order.append(names[event["id"]])
    assert order == ["interactive", None, "batch"]


def test_a_higher_priority_preempts_a_lower(serve, endless):
    client = serve("--model", endless, "--max-seqs", 1).connect()
    occupy(client, priority="batch")
    assert client.generate(**SHORT)["finish"] == "length"
    assert client.call("status")["preemptions"] == 1


def test_an_uncached_request_that_ends_while_paused_leaves_no_pages(serve, endless):
    client = serve("--model", endless).connect()
    number = client.send("generate", tokens=[1] * 99, ignore_eos=True, cache=False)
    client.wait(number, "token")
    client.call("pause", target=number)
    assert status_when(client, is_idle)["kv"]["cached"] >= 6
    client.call("cancel", target=number)
    client.wait(number)
    assert client.call("status")["kv"]["cached"] == 0


def test_a_model_that_changed_on_disk_is_loaded_again(serve, tmp_path):
    client = serve().connect()
    ask = SHORT | {"model": str(tiny.write_model(tmp_path, {"max_position_embeddings": 2**20}))}
    stream = client.send("generate", **ask | {"max_tokens": None})
    client.wait(stream, "token")
    for layers in [1, 3] * 20:  # more reloads than the limit on loaded models
        tiny.write_model(tmp_path, {"num_hidden_layers": layers})
        client.generate_all([ask] * 3)
    assert len(client.call("status")["models"]) == 2
    client.call("cancel", target=stream)
    assert client.wait(stream)["finish"] == "cancelled"
    (loaded,) = client.call("status")["models"]
    assert loaded["context"] == 4096

    (tmp_path / "chat_template.jinja").write_text("new")
    assert client.call("template", model=ask["model"], messages=[{"role": "user"}])["text"] == "new"


def test_timeouts_while_running_and_while_queued(serve, endless):
    client = serve("--model", endless, "--max-seqs", 1).connect()
    assert client.generate(**ENDLESS, timeout_ms=50)["finish"] == "timeout"
    occupy(client)
    result = client.generate(**SHORT, timeout_ms=50)
    assert (result["finish"], result["tokens"]) == ("timeout", [])


def test_a_paused_request_gives_up_its_slot(serve, endless):
    client = serve("--model", endless, "--max-seqs", 1).connect()
    stream = client.send("generate", **ENDLESS)
    client.wait(stream, "token")
    client.call("pause", target=stream)
    client.generate(**SHORT)
    assert is_idle(client.call("status"))
    client.call("resume", target=stream)
    while client.read()["id"] != stream:
        pass
    assert client.events[stream][-1]["event"] == "token"


def test_a_client_that_stops_reading_pauses_only_itself(serve, endless):
    daemon = serve("--model", endless, "--max-seqs", 8)
    stalled, other = daemon.connect(), daemon.connect()
    ask = ENDLESS | {"temperature": 1, "seed": 3}
    numbers = stalled.send_all("generate", [ask] * 8)
    status = status_when(other, lambda status: is_idle(status) and states(status) == ["paused"] * 8)
    n_tokens = max(request["output_tokens"] for request in status["requests"]) + 100
    expected = other.generate(**ask, max_tokens=n_tokens)["tokens"]
    streamed = {number: [] for number in numbers}
    while min(map(len, streamed.values())) < n_tokens:
        event = stalled.read()
        streamed[event["id"]] += event.get("tokens", [])
    assert [tokens[:n_tokens] for tokens in streamed.values()] == [expected] * 8


def test_a_client_that_only_writes_is_not_buffered_without_limit(serve, model):
    daemon = serve("--model", model)
    client = daemon.connect()
    client.call("status")
    client.socket.settimeout(2)
    with pytest.raises(TimeoutError):
        for _ in range(200_000):
            client.send("status")
    assert daemon.connect().generate(**SHORT)["finish"] == "length"


def test_a_long_text_stalls_no_other_client(serve, model):
    client = serve("--model", model).connect()
    client.generate(**SHORT)
    asks = [{"prompt": "a" * (15 << 20)}, {"messages": [{"role": "user", "content": "hi"}]}]

    def is_overtaken():
        long, short = client.send_all("generate", [ask | {"max_tokens": 1} for ask in asks])
        assert client.wait(short)["event"] == "done"
        is_later = long not in client.events
        assert client.wait(long)["code"] == "too_long"
        return is_later

    # One overtaking proves that the texts do not share a queue. A busy machine may need retries.
    assert any(is_overtaken() for _ in range(10))


def test_prefixes_are_cached_unless_asked_not_to_be(serve, model):
    client = serve("--model", model).connect()
    ids = tiny.random_ids("prefix", 100)

    def cached(tokens, **keys):
        return client.generate(tokens=tokens, max_tokens=1, **keys)["usage"]["cached_tokens"]

    assert cached(ids, cache=False) == client.call("status")["kv"]["cached"] == 0
    assert [cached(ids), cached(ids), cached(ids, cache=False)] == [0, 96, 0]
    assert [cached([*ids[:50], 259, *ids[51:]]), cached(ids[:32]), cached(ids[16:])] == [48, 16, 0]


def test_the_pool_is_committed_only_as_it_is_used(serve, model):
    client = serve("--model", model, "--kv-memory", "8G").connect()
    for _ in range(5):
        client.generate(tokens=[1] * 40, max_tokens=1, cache=False)
    kv = client.call("status")["kv"]
    assert kv["committed_bytes"] == 3 * kv["page_bytes"]


@pytest.mark.skipif("thread" in os.environ.get("SANITIZER_FLAGS", ""), reason="TSan has a timer")
def test_an_idle_daemon_has_every_thread_asleep(serve, model):
    daemon = serve("--model", model, "--threads", 3)
    daemon.connect().generate(**SHORT)
    deadline = time.monotonic() + 30
    while True:  # until a quarter of a second passes without a nanosecond of CPU
        before = daemon.cpu_ns()
        with pytest.raises(subprocess.TimeoutExpired):
            daemon.process.wait(0.25)
        if daemon.cpu_ns() == before:
            break
        assert time.monotonic() < deadline


def test_one_folder_under_two_names_is_loaded_once(serve, model):
    client = serve("--model", model).connect()
    assert client.generate(**SHORT, model=f"{model}/../{model.name}/")["model"] == str(model)
    assert len(client.call("status")["models"]) == 1


def test_stopping_fails_the_requests_in_flight(serve, endless):
    daemon = serve("--model", endless)
    client = daemon.connect()
    number = occupy(client)
    daemon.process.terminate()
    assert "stopping" in client.wait(number)["message"]
    assert (daemon.process.wait(60), daemon.path.exists()) == (0, False)


def test_idle_exit(serve, clock):
    daemon = serve("--idle-exit", "100ms", clock=clock)
    client = daemon.connect()
    for _ in range(3):
        clock.advance(1)
        assert not client.call("status")["stopping"]
    client.close()
    clock.run()
    assert daemon.process.wait(60) == 0


def test_the_socket_and_the_state_are_private(serve):
    daemon = serve()
    state = daemon.connect().call("status")["state_dir"]
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in (daemon.path, state)] == [0o600, 0o700]


def test_a_socket_in_use_is_left_alone_and_a_stale_one_is_replaced(serve, tmp_path):
    def second(path):
        command = [BUILD / "kvserved", "--socket", path, "--state-dir", tmp_path, "--idle-exit=1ms"]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    first = serve(status=-signal.SIGKILL)
    assert "another kvserved" in second(first.path).stderr
    assert first.connect().call("status")["pid"] == first.process.pid
    first.process.kill()
    first.process.wait()
    assert second(first.path).returncode == 0

    (tmp_path / "file").write_text("precious")
    assert "not a socket" in second(tmp_path / "file").stderr
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(tmp_path / "other"))
        other.listen()
        assert "another program" in second(tmp_path / "other").stderr


def test_a_daemon_that_exits_leaves_its_successors_socket(serve, tmp_path):
    """As after a logout, which removes the runtime folder, and a login."""
    path = tmp_path / "runtime" / "socket"
    path.parent.mkdir()
    first = serve("--socket", path)
    first.process.send_signal(signal.SIGSTOP)
    shutil.rmtree(path.parent)
    path.parent.mkdir()
    second = serve("--socket", path)
    first.process.terminate()
    first.process.send_signal(signal.SIGCONT)
    first.process.wait()
    try:
        assert Client(path).call("status")["pid"] == second.process.pid
    finally:
        second.process.terminate()


@pytest.mark.parametrize(
    "remove",
    [os.unlink, lambda path: shutil.rmtree(path.parent), lambda p: p.parent.rename(f"{p.parent}~")],
    ids=["socket", "folder", "moved"],
)
def test_a_daemon_exits_when_its_socket_is_gone(serve, tmp_path, remove):
    path = tmp_path / "runtime" / "socket"
    path.parent.mkdir()
    daemon = serve("--socket", path)
    path.touch()  # Touching the socket is no reason to exit.
    assert not Client(path).call("status")["stopping"]
    remove(path)
    assert daemon.process.wait(60) == 0
    assert "its socket has been removed" in daemon.log()
