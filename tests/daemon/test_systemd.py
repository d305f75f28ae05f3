"""The daemon under an imitation of systemd: sd_listen_fds(3) and sd_notify(3)."""

import contextlib
import fcntl
import os
import queue
import select
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest

from support import sessions
from support.daemon import TIMEOUT_S, Client
from support.holds import engine_held, occupy
from support.kvctl import Kvctl
from support.paths import BUILD

WATCHDOG_S = 0.4


class Manager:
    """Holds the sockets, through any number of daemons."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.process = folder, stack, None
        self.conf = folder / "conf"
        self.conf.touch()
        self.paths = [folder / f"{i}.sock" for i in range(3)]
        self.sockets = [self.bind(path, socket.SOCK_STREAM) for path in self.paths]
        for listener in self.sockets:
            listener.listen()
        self.notify = self.bind(folder / "notify", socket.SOCK_DGRAM)
        self.notify.settimeout(None)
        self.messages = queue.SimpleQueue()
        reader = threading.Thread(target=self.read_messages, daemon=True)
        reader.start()
        stack.callback(reader.join)
        stack.callback(self.notify.shutdown, socket.SHUT_RD)

    def read_messages(self):
        """Reads continuously, since a daemon blocks while the notify socket is full."""
        while message := self.notify.recv(4096):
            self.messages.put(message.decode().splitlines())

    def bind(self, path, kind):
        made = self.stack.enter_context(socket.socket(socket.AF_UNIX, kind))
        made.settimeout(TIMEOUT_S)
        made.bind(str(path))
        return made

    def pass_sockets(self):
        copies = [fcntl.fcntl(listener, fcntl.F_DUPFD_CLOEXEC, 100) for listener in self.sockets]
        for number, copy in enumerate(copies, 3):
            os.dup2(copy, number)

    def start(self, model, *flags, watchdog=False, clock=None):
        """Returns the daemon's notifications up to READY."""
        env = Kvctl(LISTEN_FDS=len(self.sockets), NOTIFY_SOCKET=self.folder / "notify").env
        env |= {"XDG_RUNTIME_DIR": str(self.folder)}
        env |= {"WATCHDOG_USEC": str(int(WATCHDOG_S * 1e6))} if watchdog else {}
        env |= clock.env if clock else {}
        usual = ["--shared", "--backend=cpu", "--threads=1", "--kv-memory=256M", "--model", model]
        own = ["--config", self.conf, "--state-dir", self.folder / "state"]
        command = ["sh", "-c", 'LISTEN_PID=$$ exec "$@"', "sh", BUILD / "kvserved"]
        self.process = subprocess.Popen(
            [*command, *usual, *own, *flags], env=env, preexec_fn=self.pass_sockets, close_fds=False
        )
        self.stack.callback(self.process.kill)
        return self.hear("READY=1")

    def hear(self, start):
        """All lines up to the end of the first message in which a line has this prefix."""
        lines = []
        while not any(line.startswith(start) for line in lines):
            lines += self.messages.get(timeout=TIMEOUT_S)
        return lines

    def listen(self, seconds):
        """The lines already queued, and those that arrive in this time."""
        time.sleep(seconds)
        self.notify.sendto(b"MARK", self.notify.getsockname())
        return self.hear("MARK")

    def hear_status(self, wanted):
        while True:
            for line in self.hear("STATUS="):
                if line.startswith("STATUS=") and wanted in line:
                    return line

    def connect(self, number=0, greet=True):
        return self.stack.enter_context(contextlib.closing(Client(self.paths[number], greet)))

    def wait(self):
        assert self.process.wait(TIMEOUT_S) == 0


@pytest.fixture
def manager():
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        manager = Manager(Path(folder), stack)
        yield manager
        if manager.process:
            manager.process.send_signal(signal.SIGINT)
            manager.wait()


def test_it_serves_every_socket_that_it_is_given_and_removes_none(manager, model):
    early = manager.connect(2, greet=False)
    hello = early.send("hello", version=1)
    manager.start(model)
    assert early.wait(hello)["event"] == "done"
    assert {manager.connect(i).call("status")["pid"] for i in range(3)} == {manager.process.pid}
    assert sorted(manager.folder.glob("*.sock")) == manager.paths

    manager.process.terminate()
    manager.hear("STOPPING=1")
    manager.wait()
    assert sorted(manager.folder.glob("*.sock")) == manager.paths


def test_the_status_line_follows_the_load(manager, endless):
    manager.start(endless)
    client = manager.connect()
    client.send("generate", prompt="xyzzy" * 80_000)
    assert "xyzzy" not in manager.hear_status("1 running")
    client.close()
    manager.hear_status("Idle")


def test_a_reload_is_announced_and_ends_ready_even_if_the_file_is_bad(manager, model):
    manager.start(model)
    for text in ["max-requests = 7\n", "max-requests = many\n"]:
        manager.conf.write_text(text)
        manager.process.send_signal(signal.SIGHUP)
        assert "RELOADING=1" in manager.hear("READY=1")
        assert manager.connect().greeting["limits"]["requests"] == 7


def test_the_watchdog_is_fed_only_on_request(manager, model):
    assert "WATCHDOG=1" not in manager.start(model) + manager.listen(2 * WATCHDOG_S)


def starves_while_the_loop_runs(manager):
    with engine_held(manager, is_idle=False):
        manager.listen(0)
        # The last step may still earn one more ping.
        assert manager.listen(4 * WATCHDOG_S).count("WATCHDOG=1") <= 1
        newcomer = manager.connect(2, greet=False)
        newcomer.send("hello", version=1)
        greeted = select.select([newcomer.socket], [], [], 2)[0]
    for _ in range(2):
        manager.hear("WATCHDOG=1")
    return greeted


def test_the_watchdog_is_fed_when_idle_and_at_work_but_not_when_stuck(manager, endless):
    manager.start(endless, watchdog=True)
    for _ in range(4):
        manager.hear("WATCHDOG=1")

    occupy(manager.connect())
    manager.listen(0)
    for _ in range(4):
        manager.hear("WATCHDOG=1")
    assert manager.connect(1).call("status")["running"] == 1

    # A driver holds none of our locks, but ptrace may catch the thread while it has one.
    assert any(starves_while_the_loop_runs(manager) for _ in range(10))


def test_the_watchdog_starves_when_an_idle_engine_never_takes_up_a_request(manager, model):
    manager.start(model, watchdog=True)
    client = manager.connect()
    client.generate(prompt="a", max_tokens=1)
    with engine_held(manager):
        number = client.send("generate", prompt="b", max_tokens=1)
        deadline = time.monotonic() + 30
        while "WATCHDOG=1" in manager.listen(3 * WATCHDOG_S):
            assert time.monotonic() < deadline
    assert client.wait(number)["event"] == "done"
    manager.hear("WATCHDOG=1")


def test_it_exits_when_idle_and_comes_back_with_the_session_warm(manager, talker, clock):
    client = manager.connect(greet=False)
    manager.start(talker, "--idle-exit=10ms", clock=clock)
    client.call("hello", version=1)
    clock.run()
    before = sessions.talk(client, "s", range(3))[-1]["usage"]
    client.close()
    manager.hear("STOPPING=1")
    manager.wait()

    manager.start(talker)
    client = manager.connect(1)
    assert sessions.turn(client, "s", 3)["usage"]["cached_tokens"] >= before["prompt_tokens"]
    assert len(sessions.messages(client, "s")) == 8


def test_a_client_that_an_exiting_daemon_hangs_up_on_gets_the_next(manager, model):
    kvctl = Kvctl(KVSERVED_SOCKET=manager.paths[0]).start("status")
    manager.sockets[0].accept()[0].close()
    manager.start(model)
    assert f"pid {manager.process.pid}," in kvctl.communicate(timeout=TIMEOUT_S)[0].decode()


def test_a_stop_finishes_what_is_in_flight_and_leaves_newcomers_to_the_next(manager, endless):
    manager.start(endless, "--drain-timeout=5m")
    client = manager.connect()
    with engine_held(manager):
        number = client.send("generate", prompt="a", max_tokens=50, ignore_eos=True)
        # Frames are read in order, so this answer shows that the request has arrived.
        client.call("cancel", target=999)
        manager.process.terminate()
        manager.hear("STOPPING=1")
        assert client.call("generate", prompt="late")["code"] == "busy"
        newcomer = manager.connect(1, greet=False)
        hello = newcomer.send("hello", version=1)
    assert client.wait(number)["usage"]["output_tokens"] == 50
    manager.wait()

    manager.start(endless)
    assert newcomer.wait(hello)["event"] == "done"


@pytest.mark.parametrize(("timeout", "again"), [("200ms", False), ("1h", True)])
def test_a_drain_ends_at_its_timeout_or_a_second_signal(manager, endless, timeout, again):
    manager.start(endless, f"--drain-timeout={timeout}")
    client = manager.connect()
    number = occupy(client)
    manager.process.terminate()
    manager.hear("STOPPING=1")
    if again:
        manager.process.terminate()
    assert client.wait(number)["event"] == "error"
    manager.wait()
