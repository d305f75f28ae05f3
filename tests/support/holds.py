"""Holding a daemon still at a chosen point, so that a test need not race with it."""

import contextlib
import ctypes
import fcntl
import os
import signal
from pathlib import Path

import pytest

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT, WAIT_FOR_THREADS = 17, 0x4206, 0x4207, 0x40000000


@contextlib.contextmanager
def held_open(path):
    """A lease makes whoever opens the file wait. Gives a test of whether someone does."""
    with path.open() as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError as error:
            pytest.skip(f"needs file leases: {error}")
        yield lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK


@contextlib.contextmanager
def engine_held(daemon):
    """Stops the engine thread of an idle daemon. The other threads go on."""
    tasks = Path(f"/proc/{daemon.process.pid}/task").iterdir()
    (task,) = [task for task in tasks if (task / "comm").read_text() == "engine\n"]
    while "State:\tS" not in (task / "status").read_text():  # Asleep, it holds no lock.
        os.sched_yield()
    ptrace, thread = ctypes.CDLL(None, use_errno=True).ptrace, int(task.name)
    if ptrace(PTRACE_SEIZE, thread, None, None) != 0:
        pytest.skip(f"needs ptrace: {os.strerror(ctypes.get_errno())}")
    ptrace(PTRACE_INTERRUPT, thread, None, None)
    os.waitpid(thread, WAIT_FOR_THREADS)
    try:
        yield
    finally:
        ptrace(PTRACE_DETACH, thread, None, None)
