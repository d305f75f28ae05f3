"""A kvserved process on a private socket, and a client written from kvserved-protocol(7) alone."""

import contextlib
import errno
import itertools
import os
import socket
import struct
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

Event = dict[str, Any]
TIMEOUT_S = 300

# Hide the user's own kvserved.conf from every daemon, including any that kvctl starts.
os.environ["XDG_CONFIG_HOME"] = os.devnull
# Hide the user's Ollama and llama.cpp models too.
os.environ["OLLAMA_MODELS"] = os.environ["LLAMA_CACHE"] = os.devnull


class User(NamedTuple):
    """A user to connect as, who needs no entry in /etc/passwd. The test must run as root."""

    uid: int
    gid: int
    groups: tuple[int, ...] = ()


def open_socket(path: Path, user: User | None = None) -> socket.socket:
    """Connects as `user`.

    The daemon sees the credentials of the process that calls connect(), so a child process takes
    the user's ids and connects the socket that it inherits.
    """
    end = socket.socket(socket.AF_UNIX)
    if user is None:
        end.connect(str(path))
        return end
    path.parent.chmod(0o711)
    if (child := os.fork()) == 0:
        status = errno.EPERM
        try:
            os.setgroups(user.groups)
            os.setgid(user.gid)
            os.setuid(user.uid)
            status = end.connect_ex(str(path))
        finally:
            os._exit(status)
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        end.close()
        raise OSError(status, os.strerror(status))
    return end


def frame(body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + body


class Client:
    def __init__(self, path: Path, greet: bool = True, user: User | None = None) -> None:
        self.socket = open_socket(path, user)
        self.socket.settimeout(TIMEOUT_S)
        self.input = self.socket.makefile("rb")
        self.ids = itertools.count(1)
        self.events: dict[int | None, list[Event]] = {}
        self.greeting = self.call("hello", version=1) if greet else {}

    def close(self) -> None:
        self.input.close()
        self.socket.close()

    def send_frame(self, body: bytes) -> None:
        self.socket.sendall(frame(body))

    def send(self, op: str, **keys: Any) -> int:
        return self.send_all(op, [keys])[0]

    def send_all(self, op: str, requests: list[dict[str, Any]]) -> list[int]:
        """Sends the requests in one write, so that they arrive together. Returns their ids."""
        numbered = [(next(self.ids), keys) for keys in requests]
        bodies = [msgpack.packb({"id": number, "op": op, **keys}) for number, keys in numbered]
        self.socket.sendall(b"".join(map(frame, bodies)))
        return [number for number, _ in numbered]

    def read(self) -> Event:
        """The next event, which is also kept in `events` under its id."""
        header = self.input.read(4)
        if not header:
            raise EOFError
        event: Event = msgpack.unpackb(self.input.read(struct.unpack(">I", header)[0]))
        self.events.setdefault(event["id"], []).append(event)
        return event

    def wait(self, number: int, *names: str) -> Event:
        """The request's first event with one of these names, or else its final one."""
        wanted = (*names, "done", "error")
        for event in self.events.get(number, []):
            if event["event"] in wanted:
                return event
        while (event := self.read())["id"] != number or event["event"] not in wanted:
            pass
        return event

    def call(self, op: str, **keys: Any) -> Event:
        return self.wait(self.send(op, **keys))

    def generate(self, **keys: Any) -> Event:
        result = self.call("generate", **keys)
        if result["event"] != "done":
            raise RuntimeError(result)
        return result

    def generate_all(self, requests: list[dict[str, Any]]) -> list[Event]:
        return [self.wait(number) for number in self.send_all("generate", requests)]


class Daemon:
    def __init__(
        self, program: Path, folder: Path, flags: list[str], env: Mapping[str, str] | None = None
    ) -> None:
        self.path = folder / "socket"
        self.log_path = folder / "log"
        self.clients: list[Client] = []
        ready, ready_fd = os.pipe()
        own = ["--socket", self.path, "--state-dir", folder / "state", "--ready-fd", str(ready_fd)]
        with self.log_path.open("wb") as log, open(ready, "rb") as pipe:
            self.process = subprocess.Popen(
                [program, *map(str, own), *flags], stderr=log, pass_fds=[ready_fd], env=env
            )
            os.close(ready_fd)
            if not pipe.read(1):
                self.process.wait()
                raise RuntimeError(self.log())

    def log(self) -> str:
        return self.log_path.read_text()

    def connect(self, greet: bool = True, user: User | None = None) -> Client:
        self.clients.append(Client(self.path, greet, user))
        return self.clients[-1]

    def proc(self, name: str) -> str:
        return Path(f"/proc/{self.process.pid}/{name}").read_text()

    def memory_bytes(self, field: str) -> int:
        return int(self.proc("status").split(field + ":")[1].split()[0]) * 1024

    def n_descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def cpu_ns(self) -> int:
        threads = os.listdir(f"/proc/{self.process.pid}/task")
        return sum(int(self.proc(f"task/{thread}/schedstat").split()[0]) for thread in threads)


def reap(process: "subprocess.Popen[bytes]") -> None:
    """Waits for the process to end, or kills it. Popen.wait with a timeout would poll and sleep."""
    killer = threading.Timer(TIMEOUT_S, process.kill)
    killer.start()
    try:
        process.wait()
    finally:
        killer.cancel()
        process.kill()


@contextlib.contextmanager
def run_daemon(
    program: Path, *flags: object, status: int = 0, env: Mapping[str, str] | None = None
) -> Iterator[Daemon]:
    """Runs a daemon, and fails unless it exits with `status`. That catches sanitizer reports."""
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(program, Path(folder), [str(flag) for flag in flags], env)
        try:
            yield daemon
        finally:
            if status == 0 and daemon.path.exists():
                daemon.process.terminate()
            reap(daemon.process)
            for client in daemon.clients:
                client.close()
            if daemon.process.returncode != status:
                raise RuntimeError(f"kvserved gave {daemon.process.returncode}:\n{daemon.log()}")
