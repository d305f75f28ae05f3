"""kvctl on a pseudo-terminal of its own, where Ctrl-C is a signal."""

import fcntl
import os
import pty
import select
import signal
import struct
import termios

TIMEOUT_S = 60


def take_terminal():
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class Terminal:
    """A context manager. On exit it checks kvctl's exit status and the terminal's modes.

    Any output that was not read is then in `rest`.
    """

    def __init__(self, kvctl, *words, status=0, size=(0, 0)):
        self.fd, self.device = pty.openpty()
        self.resize(*size)
        self.unread, self.status = b"", status
        self.modes = termios.tcgetattr(self.device)
        ends = dict.fromkeys(["stdin", "stdout", "stderr"], self.device)
        self.process = kvctl.start(*words, **ends, start_new_session=True, preexec_fn=take_terminal)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        try:
            if not failure:
                assert self.process.wait(TIMEOUT_S) == self.status
                assert termios.tcgetattr(self.device) == self.modes
                os.write(self.device, b"<ended>")
                self.rest = self.expect("<ended>")
        finally:
            self.process.kill()
            self.process.wait()
            os.close(self.fd)
            os.close(self.device)

    def resize(self, rows, columns):
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, text):
        data = text if isinstance(text, bytes) else text.encode()
        while data:
            data = data[os.write(self.fd, data) :]

    def expect(self, text):
        """Reads up to this text, and gives what came before it."""
        while text.encode() not in self.unread:
            assert select.select([self.fd], [], [], TIMEOUT_S)[0], (text, self.unread[-2000:])
            self.unread += os.read(self.fd, 65536)
        before, self.unread = self.unread.split(text.encode(), 1)
        return before.decode(errors="replace")
