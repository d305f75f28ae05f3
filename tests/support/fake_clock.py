"""A clock for a C program, which jumps over the program's sleeps (fake_clock.c)."""

import socket
import struct
import subprocess
import threading

from .paths import SOURCE


def build_library(folder):
    library = folder / "fake_clock.so"
    source = SOURCE / "tests" / "support" / "fake_clock.c"
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


class FakeClock:
    """Start the program with `env`, and pass it `fd`. `now` is the seconds that it has slept."""

    def __init__(self, library):
        self.ours, self.theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.fd = self.theirs.fileno()
        self.env = {"LD_PRELOAD": str(library), "FAKE_CLOCK_FD": str(self.fd)}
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
