"""Lets a test control a C program's monotonic clock, by preloading fake_clock.c."""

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
    """The environment that preloads `library`. ASan must be told to allow that."""
    options = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return {"LD_PRELOAD": str(library), "ASAN_OPTIONS": options}


class ManualClock:
    """A frozen clock. For programs started with `env`, time passes only when the test says."""

    def __init__(self, library: Path, path: Path) -> None:
        path.write_bytes(bytes(16))
        with path.open("r+b") as file:
            shared = mmap.mmap(file.fileno(), 0)
        self.frozen_ns = ctypes.c_int64.from_buffer(shared, 0)
        self.lag_ns = ctypes.c_int64.from_buffer(shared, 8)
        self.env = preloading(library) | {"FAKE_CLOCK_FILE": str(path)}
        self.stop()

    def now_ns(self) -> int:
        return max(self.frozen_ns.value, time.monotonic_ns() - self.lag_ns.value)

    def stop(self) -> None:
        self.frozen_ns.value = self.now_ns()
        self.lag_ns.value = 2**62

    def run(self) -> None:
        """Lets the clock run in real time from now on."""
        self.lag_ns.value = min(self.lag_ns.value, time.monotonic_ns() - self.frozen_ns.value)

    def advance(self, seconds: float) -> None:
        self.frozen_ns.value += round(seconds * 1e9)


class SleepSkipper:
    """Skips the sleeps of a program that is started with `env` and inherits `fd`.

    `now` is the total of the skipped sleeps, in seconds.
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
