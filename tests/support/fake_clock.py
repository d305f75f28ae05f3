"""Clocks for a C program, which a test controls (fake_clock.c)."""

import ctypes
import mmap
import os
import socket
import struct
import subprocess
import threading
import time
from pathlib import Path

from .paths import SOURCE


def build_library(folder: Path) -> Path:
    library = folder / "fake_clock.so"
    source = SOURCE / "tests" / "support" / "fake_clock.c"
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


def preloading(library: Path) -> dict[str, str]:
    """ASan would refuse to start behind a preloaded library."""
    options = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return {"LD_PRELOAD": str(library), "ASAN_OPTIONS": options}


class StillClock:
    """For programs started with `env`, no time passes but what the test lets pass."""

    def __init__(self, library: Path, path: Path) -> None:
        path.write_bytes(bytes(16))
        with path.open("r+b") as file:
            shared = mmap.mmap(file.fileno(), 0)
        self.still_ns = ctypes.c_int64.from_buffer(shared, 0)
        self.lag_ns = ctypes.c_int64.from_buffer(shared, 8)
        self.env = preloading(library) | {"FAKE_CLOCK_FILE": str(path)}
        self.stop()

    def now_ns(self) -> int:
        return max(self.still_ns.value, time.monotonic_ns() - self.lag_ns.value)

    def stop(self) -> None:
        self.still_ns.value = self.now_ns()
        self.lag_ns.value = 2**62

    def run(self) -> None:
        """From now on, time passes as usual."""
        self.lag_ns.value = min(self.lag_ns.value, time.monotonic_ns() - self.still_ns.value)

    def advance(self, seconds: float) -> None:
        self.still_ns.value += round(seconds * 1e9)


class FakeClock:
    """Jumps over the sleeps of a program that is started with `env`, and passed `fd`.

    `now` is the seconds that the program has slept.
    """

    def __init__(self, library):
        self.ours, self.theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.fd = self.theirs.fileno()
        self.env = preloading(library) | {"FAKE_CLOCK_FD": str(self.fd)}
        self.now = 0
        self.alarms = []
        self.thread = threading.Thread(target=self.serve, daemon=True)
        self.thread.start()

    def at(self, seconds, action):
        """Calls `action` during the sleep that reaches this time."""
        self.alarms.append((seconds, action))

    def serve(self):
        while message := self.ours.recv(4):
            self.now += struct.unpack("i", message)[0] / 1000
            for alarm in [it for it in self.alarms if it[0] <= self.now]:
                self.alarms.remove(alarm)
                alarm[1]()
            self.ours.send(b"k")

    def close(self):
        self.ours.shutdown(socket.SHUT_RD)
        self.thread.join()
        self.ours.close()
        self.theirs.close()
