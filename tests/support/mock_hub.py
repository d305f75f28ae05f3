"""A model hub on loopback. It imitates huggingface.co or a plain mirror, and injects faults."""

import hashlib
import json
import re
import socket
import ssl
import threading
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

TLS_HANDSHAKE = b"\x16"


def is_large(name):
    return name.lower().endswith((".safetensors", ".gguf"))


def etag_of(name, content):
    if is_large(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@dataclass
class Request:
    method: str
    path: str
    headers: dict

    @property
    def kind(self):
        """The HTTP method, or "PART" for a range with an end, as when pull reads a header."""
        return "PART" if re.search(r"-\d", self.headers.get("range", "")) else self.method

    @property
    def name(self):
        """The name of the requested file, or "list" for the API's list of files."""
        if self.path.startswith("/api/models/"):
            return "list"
        return unquote(re.sub(r"^(.*?/resolve/[^/]+|.*?/[0-9a-f]{40})/", "", self.path))


@dataclass
class Reply:
    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    # A function that splits the body into pieces to send. The connection closes after the last.
    pieces: object = None

    def with_headers(self, headers):
        return replace(self, headers=self.headers | headers)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        headers = {key.lower(): value for key, value in self.headers.items()}
        request = Request(self.command, urlsplit(self.path).path, headers)
        self.server.requests.append(request)
        reply = self.server.answer(request)
        self.send_response(reply.status)
        for key, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
            if value is not None:
                self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            for piece in reply.pieces(reply.body) if reply.pieces else [reply.body]:
                self.wfile.write(piece)
            self.close_connection |= bool(reply.pieces)

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    """Records each request and replies with `answer(request)`. With `tls`, it also speaks HTTPS."""

    def __init__(self, answer, tls=None, listens=True):
        super().__init__(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.server_bind()
        self.tls = tls
        self.answer = answer
        self.requests = []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.thread = threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True)
        if listens:
            self.listen()

    def listen(self):
        """Until this is called, connections are refused."""
        self.server_activate()
        self.thread.start()

    def finish_request(self, connection, address):
        with suppress(ConnectionError, ssl.SSLError):
            if self.tls and connection.recv(1, socket.MSG_PEEK) == TLS_HANDSHAKE:
                connection = self.tls.wrap_socket(connection, server_side=True)
            with connection:
                super().finish_request(connection, address)

    def __exit__(self, *args):
        if self.thread.is_alive():
            self.shutdown()
        self.server_close()


class MockHub:
    """Redirects small files within the `front` server, and weights to the `storage` server."""

    def __init__(self, tls=None, listens=True):
        self.mirror = False  # No API, redirects or error codes, and no commit ids in URLs.
        self.token = None  # If set, every model is gated and needs this token.
        self.expired = None  # A token that is refused even for a public model.
        self.honours_range = True
        self.commits = {}
        self.refs = {}
        self.renamed = {}
        self.faults = defaultdict(deque)
        self.bodies = []  # The name and the Range header of each request for content.
        self.parts = []  # The name and the last byte of each PART request, which `bodies` omits.
        self.front = Server(self.resolve, tls, listens)
        self.storage = Server(self.serve_stored)
        self.url = self.front.url

    def __enter__(self):
        return self

    def __exit__(self, *args):
        self.front.__exit__()
        self.storage.__exit__()

    def push(self, model, files, revision="main"):
        commit = hashlib.sha1(b"commit %d" % len(self.commits)).hexdigest()
        self.commits[commit] = dict(files)
        self.refs[model, revision] = commit
        return commit

    def inject(self, method, name, *faults):
        """Queues faults for a file. A fault is a function that rewrites one reply.

        For HEAD it applies before any redirect, and for GET and PART after the redirects.
        """
        self.faults[method, name].extend(faults)

    def apply_fault(self, request, reply):
        faults = self.faults[request.kind, request.name]
        return faults.popleft()(reply) if faults else reply

    def resolve(self, request):
        if self.expired and request.headers.get("authorization") == f"Bearer {self.expired}":
            return Reply(401, {"X-Error-Message": "Invalid credentials in Authorization header"})
        if request.path.startswith("/api/resolve-cache/"):
            return self.serve_stored(request)
        if request.path.startswith("/api/models/"):
            return self.apply_fault(request, self.list_files(request))
        reply = self.look_up(request)
        return self.apply_fault(request, reply) if request.method == "HEAD" else reply

    def refuse(self, status, code, headers=None):
        if self.mirror:
            return Reply(404 if status == 404 else 403)
        return Reply(status, {"X-Error-Code": code} | (headers or {}), b"Sorry.")

    def list_files(self, request):
        """The API's list of files, which is public even for a gated model."""
        model, _, revision = request.path.removeprefix("/api/models/").partition("/revision/")
        if self.mirror:
            return Reply(404)
        if (model, "main") not in self.refs:
            return self.refuse(401, "RepoNotFound")
        commit = self.refs.get((model, unquote(revision)), revision)
        if commit not in self.commits:
            return self.refuse(404, "RevisionNotFound")
        files = [{"rfilename": name} for name in self.commits[commit]]
        return Reply(200, {}, json.dumps({"id": model, "sha": commit, "siblings": files}).encode())

    def look_up(self, request):
        model, _, rest = request.path[1:].partition("/resolve/")
        revision, _, name = (unquote(part) for part in rest.partition("/"))
        if model in self.renamed:
            return Reply(307, {"Location": f"/{self.renamed[model]}/resolve/{rest}"})
        if (model, "main") not in self.refs:
            return self.refuse(401, "RepoNotFound")
        if self.token and request.headers.get("authorization") != f"Bearer {self.token}":
            return self.refuse(403 if "authorization" in request.headers else 401, "GatedRepo")
        commit = self.refs.get((model, revision), None if self.mirror else revision)
        if commit not in self.commits:
            return self.refuse(404, "RevisionNotFound")
        headers = {"X-Repo-Commit": commit}
        if name not in self.commits[commit]:
            return self.refuse(404, "EntryNotFound", headers)

        content = self.commits[commit][name]
        etag = f'"{etag_of(name, content)}"'
        if self.mirror:
            return self.serve(request, content, headers | {"ETag": etag})
        headers |= {"X-Linked-Etag": etag, "ETag": 'W/"of-the-redirect"'}
        path = f"{commit}/{quote(name)}?signature=a%2Fb"
        if is_large(name):
            headers |= {"X-Linked-Size": len(content), "Location": f"{self.storage.url}/{path}"}
            return Reply(302, headers, b"Found.")
        return Reply(307, headers | {"Location": f"/api/resolve-cache/{path}"}, b"Moved.")

    def serve_stored(self, request):
        commit = re.search("[0-9a-f]{40}", request.path)[0]
        content = self.commits[commit][request.name]
        if is_large(request.name):
            return self.serve(request, content, {"ETag": '"of-the-storage"'})
        headers = {"X-Repo-Commit": commit, "ETag": f'"{etag_of(request.name, content)}"'}
        return self.serve(request, content, headers)

    def serve(self, request, content, headers):
        reply = Reply(200, headers, content)
        if request.method == "HEAD":
            return reply
        wanted = request.headers.get("range")
        first, _, last = (wanted or "0-").removeprefix("bytes=").partition("-")
        if last:
            self.parts.append((request.name, int(last)))
        else:
            self.bodies.append((request.name, wanted))
        if wanted and self.honours_range:
            start, end = int(first), int(last) + 1 if last else len(content)
            span = {"Content-Range": f"bytes {start}-{end - 1}/{len(content)}"}
            reply = Reply(206, headers | span, content[start:end])
        return self.apply_fault(request, reply)


def answer(status, headers=None):
    return lambda reply: Reply(status, headers or {})


def set_headers(headers):
    return lambda reply: reply.with_headers(headers)


def drop_after(size):
    return lambda reply: replace(reply, pieces=lambda body: [body[:size]])


def corrupt(reply):
    return replace(reply, body=bytes([reply.body[0] ^ 1]) + reply.body[1:])


def trickle(between):
    """A fault that sends the body in 30 pieces, calling `between(n_bytes_sent)` between them."""

    def pieces(body):
        size = len(body) // 30
        for start in range(0, len(body), size):
            if start:
                between(start)
            yield body[start : start + size]

    return lambda reply: replace(reply, pieces=pieces)


class Pause:
    """A fault that sends `size` bytes, and the rest once it is released."""

    def __init__(self, size):
        self.size = size
        self.reached = threading.Event()
        self.released = threading.Event()

    def __call__(self, reply):
        return replace(reply, pieces=self.pieces)

    def pieces(self, body):
        yield body[: self.size]
        self.reached.set()
        self.released.wait()
        yield body[self.size :]
