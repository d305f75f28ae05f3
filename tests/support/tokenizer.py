"""The C tokenizer as a Python object, by way of the program tests/tokenizer/tokenize."""

import struct
import subprocess
from array import array

from support.paths import BUILD


class Refused(Exception):
    """The tokenizer answered with an error."""


class Tokenizer:
    def __init__(self, folder, jit=True):
        command = [BUILD / "tests/tokenizer/tokenize", folder, *([] if jit else ["--no-jit"])]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        try:
            self.size, self.bos, self.eos = array("i", self.receive())
        except Refused:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self.process.communicate()
        assert self.process.returncode == 0

    def receive(self):
        code, size = struct.unpack("=cI", self.process.stdout.read(5))
        body = self.process.stdout.read(size)
        if code == b"E":
            raise Refused(body.decode())
        return body

    def ask(self, code, body=b""):
        self.process.stdin.write(struct.pack("=cI", code, len(body)) + body)
        self.process.stdin.flush()
        return self.receive()

    def encode(self, text):
        return array("i", self.ask(b"e", text.encode())).tolist()

    def encode_parts(self, *parts):
        """Encodes parts that are alternately trusted and untrusted, starting with a trusted one."""
        parts = [part.encode() for part in parts]
        trust = [bytes([i % 2 == 0]) * len(part) for i, part in enumerate(parts)]
        return array("i", self.ask(b"t", b"".join(parts + trust))).tolist()

    def decode(self, ids):
        return self.ask(b"d", array("i", ids).tobytes()).decode(errors="replace")

    def find_added(self, piece):
        return array("i", self.ask(b"f", piece.encode()))[0]

    def special(self):
        return array("i", self.ask(b"s")).tolist()
