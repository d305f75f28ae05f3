"""Concurrent clients that take seeded random actions on one daemon, and record its replies."""

import asyncio
import collections
import itertools
import random
import struct
from typing import NamedTuple

import msgpack

from support import tiny
from support.daemon import TIMEOUT_S, open_socket
from support.sessions import user

PREFIXES = [tiny.random_ids(f"prefix {i}", 20 + 23 * i) for i in range(8)]
TURNS_MAX = 3
BALLAST = "\xe9" * 150_000  # Its ids overfill the socket, and the daemon's buffer behind that.


class Reply(NamedTuple):
    request: dict
    result: dict


class Connection:
    """An asynchronous connection. It reads from its socket only while a caller waits on it."""

    def __init__(self, path, who):
        self.socket = open_socket(path, who)
        self.socket.setblocking(False)
        self.ids = itertools.count(1)
        self.input = bytearray()
        self.events = collections.defaultdict(collections.deque)

    async def write(self, data):
        await asyncio.get_running_loop().sock_sendall(self.socket, data)

    async def send_frame(self, body):
        await self.write(struct.pack(">I", len(body)) + body)

    async def send(self, op, **keys):
        number = next(self.ids)
        await self.send_frame(msgpack.packb({"id": number, "op": op, **keys}))
        return number

    async def read_some(self):
        data = await asyncio.get_running_loop().sock_recv(self.socket, 1 << 16)
        assert data, "the daemon closed the connection"
        self.input += data
        while len(self.input) >= (end := 4 + int.from_bytes(self.input[:4], "big")):
            event = msgpack.unpackb(self.input[4:end])
            self.events[event["id"]].append(event)
            del self.input[:end]

    async def peek(self, number, *names):
        """Waits for an event with one of these names, or else the final one."""
        while not any(e["event"] in (*names, "done", "error") for e in self.events[number]):
            await self.read_some()

    async def finish(self, number):
        """The final event, which must be the last, and agree with what was streamed."""
        await self.peek(number)
        *earlier, last = self.events.pop(number)
        assert last["event"] in ("done", "error"), last
        if "logprobs" in last:
            pieces = [event for event in earlier if event["event"] == "token"]
            assert [token for piece in pieces for token in piece["tokens"]] == last["tokens"]
            assert "".join(piece["text"] for piece in pieces) == last["text"]
        return last

    async def call(self, op, **keys):
        return await self.finish(await self.send(op, **keys))


class SoakClient:
    def __init__(self, swarm, index, who):
        self.swarm, self.index, self.who = swarm, index, who
        self.rng = random.Random(f"{swarm.seed} {index}")
        self.connection = None
        self.turns = []

    async def open(self):
        connection = Connection(self.swarm.path, self.who)
        assert (await connection.call("hello", version=1))["event"] == "done"
        self.swarm.counts["connections"] += 1
        return connection

    async def connect(self):
        self.connection = self.connection or await self.open()

    def disconnect(self):
        self.connection.socket.close()
        self.connection = None

    def settings(self):
        return {
            "max_tokens": self.rng.randint(1, 40),
            "temperature": self.rng.choice([0, 1]),
            "seed": self.rng.getrandbits(32),
            "priority": self.rng.choice(["interactive", "normal", "batch"]),
            "cache": self.rng.random() < 0.9,
            "logprobs": True,
        }

    def plain(self):
        tail = self.rng.choices(range(256), k=self.rng.randint(1, 60))
        return self.settings() | {"tokens": self.rng.choice(PREFIXES) + tail, "ignore_eos": True}

    def next_turn(self):
        text = "".join(self.rng.choices("abcdefgh ", k=self.rng.randint(1, 40)))
        return self.settings() | {"session": str(self.index), "messages": [user(text)]}

    def any_request(self):
        return self.next_turn() if self.rng.random() < 0.25 else self.plain()

    async def note(self, request, result, may_be_cut=False):
        assert result["event"] == "done", (request, result)
        is_whole = result["finish"] in ("stop", "length")
        assert is_whole or may_be_cut, (request, result)
        self.swarm.counts[result["finish"]] += 1
        if "session" not in request:
            self.swarm.replies.append([Reply(request, result)])
            return
        if not self.turns:
            self.swarm.replies.append(self.turns)
        self.turns.append(Reply(request, result))
        self.swarm.counts["turns"] += is_whole
        if len(self.turns) == TURNS_MAX:
            await self.end_session()

    async def end_session(self):
        result = await self.connection.call("session_rm", session=str(self.index))
        assert result.get("code") in (None, "not_found"), result
        self.turns = []

    async def ask(self):
        request = self.any_request()
        await self.note(request, await self.connection.call("generate", **request))

    async def begin(self, request):
        """Sends a request. At random, also waits for its first event or its first token."""
        number = await self.connection.send("generate", **request)
        if names := self.rng.choice([(), ("queued", "progress", "token"), ("token",)]):
            await self.connection.peek(number, *names)
        return number

    async def cancel(self):
        number = await self.begin(request := self.any_request())
        await self.connection.call("cancel", target=number)
        await self.note(request, await self.connection.finish(number), may_be_cut=True)

    async def time_out(self):
        request = self.any_request()
        result = await self.connection.call(
            "generate", **request, timeout_ms=self.rng.randint(1, 50)
        )
        await self.note(request, result, may_be_cut=True)

    async def pause(self):
        number = await self.begin(request := self.any_request())
        for op in ("pause", "resume"):
            await self.connection.call(op, target=number)
        await self.note(request, await self.connection.finish(number))

    async def hang_up(self):
        await self.begin(request := self.any_request())
        size = self.rng.choice([100, 1 << 20, 1 << 31])
        await self.connection.write(
            self.rng.choice([b"", b"\0", struct.pack(">I", size) + b"\x83"])
        )
        self.disconnect()
        await self.connect()
        if "session" in request:  # That turn may or may not have been stored.
            await self.end_session()

    async def stall(self):
        """Reads nothing for as long as a request takes on another connection."""
        ballast = await self.connection.send("tokenize", text=BALLAST)
        if self.rng.random() < 0.5:  # Half the time, wait until the connection is congested.
            await self.connection.read_some()
        number = await self.connection.send("generate", **(request := self.plain()))
        other, passing = await self.open(), self.plain()
        await self.note(passing, await other.call("generate", **passing))
        states = [each["state"] for each in (await other.call("status"))["requests"]]
        self.swarm.counts["stalls that paused"] += "paused" in states
        other.socket.close()
        assert (await self.connection.finish(ballast))["count"] == len(BALLAST.encode())
        await self.note(request, await self.connection.finish(number))

    async def send_bad_frame(self):
        """Sends a bad frame, which must not affect a request in flight."""
        number = await self.begin(request := self.plain())
        whole = msgpack.packb({"op": "generate", **request})  # with no id
        cut = whole[: self.rng.randrange(len(whole))]
        tails = [b"\xdd\xff\xff\xff\xff", b"\xa2a\xff", b"\x91" * 40 + b"\0", b"\xd4\1\1"]
        bodies = [whole, cut, b"\xc1" + self.rng.randbytes(99), *(b"\x81\xa1x" + t for t in tails)]
        await self.connection.send_frame(self.rng.choice(bodies))
        assert (await self.connection.finish(None))["code"] in ("bad_request", "too_long")
        await self.note(request, await self.connection.finish(number))

    async def run_actions(self, n_actions):
        odds = {self.ask: 70, self.cancel: 9, self.time_out: 3, self.pause: 4}
        odds |= {self.hang_up: 6, self.send_bad_frame: 6, self.stall: 2}
        for action in self.rng.choices(list(odds), list(odds.values()), k=n_actions):
            self.swarm.counts[action.__name__] += 1
            await action()
        assert not self.connection.events, "events came after a final one"


class Swarm:
    def __init__(self, path, users, n_clients, seed):
        self.path, self.seed = path, seed
        self.counts = collections.Counter()
        self.replies = []  # lists: the turns of a session, or one plain request
        self.clients = [SoakClient(self, i, users[i % len(users)]) for i in range(n_clients)]

    def each(self, method, *arguments):
        """Calls a method of every client concurrently."""

        async def run():
            tasks = [method(client, *arguments) for client in self.clients]
            await asyncio.wait_for(asyncio.gather(*tasks), TIMEOUT_S)

        asyncio.run(run())
