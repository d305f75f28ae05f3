"""A proxy in front of a daemon. It records every frame, and can change the daemon's events."""

import contextlib
import socket
import struct
import tempfile
import threading
from pathlib import Path

import msgpack

TIMEOUT_S = 120


def frames(end):
    with contextlib.suppress(ConnectionError), end.makefile("rb") as file:
        while header := file.read(4):
            yield msgpack.unpackb(file.read(struct.unpack(">I", header)[0]))


def send(end, frame):
    body = msgpack.packb(frame)
    with contextlib.suppress(ConnectionError):
        end.sendall(struct.pack(">I", len(body)) + body)


class Relay:
    """Relays one connection.

    `edit` maps each event to the list of events to pass on. The relay hangs up at the first request
    for which `fatal` is true.
    """

    def __init__(self, daemon, edit=lambda event: [event], fatal=lambda request: False):
        self.daemon, self.edit, self.fatal = daemon, edit, fatal
        self.log = []  # A frame is logged before it is passed on.
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name) / "socket"
        self.listener = socket.create_server(str(self.path), family=socket.AF_UNIX)
        self.listener.settimeout(TIMEOUT_S)
        self.thread = threading.Thread(target=self.carry_requests, daemon=True)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, failure, *_):
        if not failure:
            self.thread.join()
        self.listener.close()
        self.folder.cleanup()

    def carry_requests(self):
        with self.listener.accept()[0] as client, socket.socket(socket.AF_UNIX) as daemon:
            daemon.connect(str(self.daemon.path))
            back = threading.Thread(target=self.carry_events, args=(daemon, client), daemon=True)
            back.start()
            for request in frames(client):
                if self.fatal(request):
                    break
                self.log.append(request)
                send(daemon, request)
            daemon.shutdown(socket.SHUT_RDWR)
            back.join()

    def carry_events(self, daemon, client):
        for heard in frames(daemon):
            for event in self.edit(heard):
                self.log.append(event)
                send(client, event)
