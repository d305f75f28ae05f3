"""Blocks a daemon at a chosen point, so that a test need not race with it."""

import contextlib
import ctypes
import fcntl
import os
import signal
import time
from pathlib import Path

import pytest

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT, WAIT_FOR_THREADS = 17, 0x4206, 0x4207, 0x40000000
LONG_PROMPT = {"tokens": [7] * 400_000, "cache": False}


@contextlib.contextmanager
def held_open(path):
    """Takes a write lease on a file, which blocks any other process that opens it.

    Yields a function that says whether a process is blocked.
    """
    with path.open() as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # Unlike SIGIO, it is ignored.
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError as error:
            pytest.skip(f"needs file leases: {error}")
        yield lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK


def occupy(client, **keys):
    """Sends a request that keeps a slot and the engine busy for minutes, and returns its id.

    An endless reply would not do: the daemon pauses one as soon as the test is slow to read it.
    """
    number = client.send("generate", **LONG_PROMPT, **keys)
    assert client.wait(number, "queued", "progress")["event"] in ("queued", "progress")
    return number


@contextlib.contextmanager
def engine_held(daemon, is_idle=True):
    """Stops a daemon's engine thread with ptrace, while its other threads keep running.

    Unless `is_idle`, the engine may be stopped while it holds a lock that those threads need.
    """
    tasks = Path(f"/proc/{daemon.process.pid}/task").iterdir()
    (task,) = [task for task in tasks if (task / "comm").read_text() == "engine\n"]
    # A sleeping engine holds no lock.
    while is_idle and "State:\tS" not in (task / "status").read_text():
        time.sleep(0.001)
    ptrace, thread = ctypes.CDLL(None, use_errno=True).ptrace, int(task.name)
    if ptrace(PTRACE_SEIZE, thread, None, None) != 0:
        pytest.skip(f"needs ptrace: {os.strerror(ctypes.get_errno())}")
    ptrace(PTRACE_INTERRUPT, thread, None, None)
    os.waitpid(thread, WAIT_FOR_THREADS)
    try:
        yield
    finally:
        ptrace(PTRACE_DETACH, thread, None, None)
