"""A `kvctl gateway` process, and a plain HTTP client for it. bench/gateway.py uses both too."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

TIMEOUT_S = 120
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)

    def error(self) -> Any:
        return self.json()["error"]

    def events(self) -> list[Any]:
        lines = [line[6:] for line in self.body.split(b"\n\n") if line.startswith(b"data: ")]
        return [line.decode() if line == b"[DONE]" else json.loads(line) for line in lines]


def read_reply(end: socket.socket) -> Reply:
    with http.client.HTTPResponse(end) as response:
        response.begin()
        return Reply(response.status, response.headers, response.read())


class Endpoint:
    def __init__(self, url: str, key: str) -> None:
        self.url, self.key = url, key
        self.address = (urlsplit(url).hostname, urlsplit(url).port)

    def connect(self) -> socket.socket:
        end = socket.create_connection((self.address[0], self.address[1] or 80), TIMEOUT_S)
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return end

    def encode(self, path: str, body: Any = None, method: str = "", **headers: Any) -> bytes:
        """Builds a request. A body that is not bytes becomes JSON, and None omits a header."""
        data = (
            b"" if body is None else body if isinstance(body, bytes) else json.dumps(body).encode()
        )
        usual = {"Host": "test", "Authorization": f"Bearer {self.key}", "Content_Length": len(data)}
        lines = [f"{method or ('GET' if body is None else 'POST')} {path} HTTP/1.1"]
        for name, value in (usual | headers).items():
            lines += [] if value is None else [f"{name.replace('_', '-')}: {value}"]
        return "\r\n".join([*lines, "", ""]).encode() + data

    def send(self, path: str, body: Any = None, **keys: Any) -> socket.socket:
        end = self.connect()
        end.sendall(self.encode(path, body, **keys))
        return end

    def __call__(self, path: str, body: Any = None, **keys: Any) -> Reply:
        with self.send(path, body, **keys) as end:
            return read_reply(end)

    def ok(self, path: str, body: Any = None) -> Any:
        reply = self(path, body)
        if reply.status != 200:
            raise RuntimeError(reply)
        return reply.json()


class Gateway(Endpoint):
    def __init__(self, process: "subprocess.Popen[bytes]", log_path: Path) -> None:
        self.process, self.log_path = process, log_path
        line = process.stdout.readline() if process.stdout else b""
        if not line:
            raise RuntimeError(self.log())
        started = json.loads(line)
        super().__init__(started["url"], Path(started["key_file"]).read_text().strip())

    def log(self) -> str:
        return self.log_path.read_text()

    def peak_bytes(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024


@contextlib.contextmanager
def run_gateway(
    kvctl: Path, *flags: object, env: Mapping[str, str] | None = None
) -> Iterator[Gateway]:
    """Runs a gateway, and fails unless it exits with 0. That catches sanitizer reports."""
    with tempfile.TemporaryDirectory() as folder:
        log_path = Path(folder) / "log"
        own = ["--json", "--listen", "0", "--key-file", Path(folder) / "key"]
        env = env or {k: v for k, v in os.environ.items() if k != "KVSERVED_MODEL"}
        with log_path.open("wb") as log:
            words = [str(word) for word in [kvctl, "gateway", *own, *flags]]
            process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=log, env=env)
        with process:
            try:
                yield Gateway(process, log_path)
            finally:
                process.terminate()
                try:
                    process.wait(TIMEOUT_S)
                finally:
                    process.kill()
                if process.returncode != 0:
                    raise RuntimeError(f"it gave {process.returncode}:\n{log_path.read_text()}")
