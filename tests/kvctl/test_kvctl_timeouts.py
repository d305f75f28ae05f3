"""--timeout ends a wait on a daemon that is stopped, wherever in the exchange it stops."""

import contextlib
import fcntl
import os
import signal
import socket
import tempfile

import pytest

from support.daemon import TIMEOUT_S
from support.kvctl import Kvctl
from support.relay import Relay, send
from support.timeouts import retry_with_longer_timeouts

pytest_plugins = ["support.kvctl"]

COMMANDS = [["gen"], ["gen", "-S", "s"], ["map"], ["chat"], ["bench"]]
PATIENCE_S = 30


@contextlib.contextmanager
def stopped(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, daemon.process.pid, os.WSTOPPED)
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


@pytest.fixture
def spawn():
    """Starts commands that run concurrently, and kills any that outlive the test."""
    with contextlib.ExitStack() as stack:

        def start(kvctl, *words, text=b"q\n"):
            stdin = stack.enter_context(tempfile.TemporaryFile())
            os.pwrite(stdin.fileno(), text, 0)
            process = stack.enter_context(kvctl.start(*words, "--timeout=100ms", stdin=stdin))
            stack.callback(process.kill)
            return process

        yield start


def assert_time_out(processes):
    for process in processes:
        err = process.communicate(timeout=PATIENCE_S)[1].decode()
        assert (process.returncode, "timed out" in err) == (1, True), (process.args, err)


def test_before_a_connection(kvctl, spawn, tmp_path):
    """Covers the waits for hello, for room in a full backlog, and for a private daemon to start."""
    full, run = tmp_path / "full", tmp_path / "run"
    run.mkdir(0o700)
    with (
        socket.create_server(str(full), family=socket.AF_UNIX, backlog=0),
        socket.socket(socket.AF_UNIX) as first,
        (run / "kvserved.sock.start").open("w") as lock,
        stopped(kvctl.daemon),
    ):
        first.connect(str(full))
        fcntl.flock(lock, fcntl.LOCK_EX)
        processes = [spawn(kvctl, *words) for words in COMMANDS]
        processes.append(spawn(kvctl, "gen", "--socket", full))
        if not os.path.exists("/run/kvserved"):
            processes.append(spawn(Kvctl(XDG_RUNTIME_DIR=run, XDG_STATE_HOME=run), "gen"))
        assert_time_out(processes)
    assert os.listdir(run) == ["kvserved.sock.start"]


def test_after_hello(kvctl, spawn, tmp_path):
    """Covers the waits for events, and for room to send a long prompt, when nothing is read."""
    path = tmp_path / "deaf"
    cases = [(words, b"q\n") for words in COMMANDS]
    cases += [([command], b"x" * 4_000_000 + b"\ny\n") for command in ("gen", "map")]
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(str(path), family=socket.AF_UNIX))
        listener.settimeout(TIMEOUT_S)
        processes = []
        for words, text in cases:
            processes.append(spawn(Kvctl(KVSERVED_SOCKET=path), *words, text=text))
            end = stack.enter_context(listener.accept()[0])
            end.recv(4096)
            send(end, kvctl.client.greeting)
        assert_time_out(processes)


def test_within_a_reply(kvctl_for, endless, clock):
    kvctl = kvctl_for(endless, clock=clock)  # so that the daemon never ends the reply itself
    words = ["gen", "q", "-S", "s", "--ignore-eos", "--timeout=1s"]
    with kvctl.start(*words) as process:
        try:
            process.stdout.read(1)
            with stopped(kvctl.daemon):
                assert_time_out([process])
        finally:
            process.kill()
    assert kvctl.json("session list") == {"sessions": []}


def test_a_daemon_that_is_only_slow_is_waited_for(kvctl):
    """bench's first request has no timeout. Its answer is delayed until after three pings."""
    held, pongs = [], []

    def delay(event):
        if "found" in event:
            pongs.append(event)
            return [event, *held] if len(pongs) == 3 else [event]
        if event["id"] == 2 and len(pongs) < 3:
            held.append(event)
            return []
        return [event]

    def check(seconds):
        held.clear()
        pongs.clear()
        with Relay(kvctl.daemon, edit=delay) as relay:
            words = ["--context=64", "--concurrency=1", "--requests=1", "-n1"]
            words.append(f"--timeout={seconds * 1000:.0f}ms")
            assert Kvctl(KVSERVED_SOCKET=relay.path).json("bench", *words)["stopped"] is None
        assert len(pongs) >= 3

    retry_with_longer_timeouts(check, 0.1)
