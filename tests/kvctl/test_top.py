"""kvctl top in a terminal emulator, and kvctl's other views of tenants and queues."""

import json
import os
import re
import select
import shutil
import signal
import subprocess
import time

import pytest

from support.holds import occupy
from support.kvctl import Kvctl
from support.paths import BUILD
from support.sessions import stop
from support.status import status_when
from support.tenants import ALICE, ASK, BOB, ENDLESS, connect, discard, needs_root
from support.terminal import TIMEOUT_S, Terminal
from support.timeouts import retry_with_longer_timeouts

pytest_plugins = ["support.kvctl", "support.tenants"]

QUICK = ["--interval", "20ms"]


class Top(Terminal):
    def __init__(self, daemon, *words, status=0, size=(24, 80), **variables):
        pyte = pytest.importorskip("pyte")
        self.screen = pyte.Screen(*reversed(size))
        self.stream = pyte.ByteStream(self.screen)
        kvctl = Kvctl(KVSERVED_SOCKET=daemon.path, TERM="linux", **variables)
        for name in ("LINES", "COLUMNS"):
            kvctl.env.pop(name, None)
        super().__init__(kvctl, "top", *words, status=status, size=size)

    def resize(self, rows, columns):
        self.screen.resize(rows, columns)
        super().resize(rows, columns)

    def shows(self, pattern):
        """Waits until the screen matches."""
        deadline = time.monotonic() + TIMEOUT_S
        while True:
            text = "\n".join(line.rstrip() for line in self.screen.display)
            if match := re.search(pattern, text, re.MULTILINE):
                return match
            assert select.select([self.fd], [], [], TIMEOUT_S)[0], text
            assert time.monotonic() < deadline, text
            self.stream.feed(os.read(self.fd, 256))  # Small reads, so as to miss no screen.

    def colours(self):
        return {cell.fg for row in self.screen.buffer.values() for cell in row.values()}


@pytest.fixture
def daemon(share, endless):
    return share("--max-seqs", 1, model=endless)


def hold(client, n):
    """Leaves this many paused requests in flight."""
    for _ in range(n):
        client.call("pause", target=client.send("generate", **ENDLESS))
    status_when(client, lambda status: [r["state"] for r in status["requests"]] == ["paused"] * n)


def test_it_follows_requests_throughput_and_the_cache(daemon, page_bytes):
    client = daemon.connect()
    with Top(daemon, *QUICK) as top:
        top.shows(r"0 running, 0 waiting[\s\S]*hit rate  - now, - since the start")
        for _ in range(2):
            client.generate(tokens=[1] * 128, **ASK)
        top.shows("hit rate .* 44% since the start")  # 112 of 256
        top.shows(
            f"KV pool +0 B active, 0 B pinned, {8 * page_bytes / 1024:.1f} KiB cached, of 256"
        )
        top.shows("RAM tier +off\n +disk tier 0 pages")

        top.shows("tokens/s +0 in, 0 out")
        stream = client.send("generate", **ENDLESS)
        client.wait(stream, "token")
        top.shows(r"tokens/s +\d+ in, [1-9]\d* out, in [1-9]\d* steps")
        client.call("pause", target=stream)
        top.shows(rf"^{client.greeting['tenant']} +generate +paused +normal +\S+s +2 +[1-9]")
        top.shows("tokens/s +0 in, 0 out")
        client.call("cancel", target=stream)
        top.shows(r"STATE.*\n\n")
        top.type("xq")


def test_it_fits_any_size_and_redraws_at_once(daemon):
    hold(daemon.connect(), 30)
    with Top(daemon, "--interval", "1h") as top:
        top.shows(r"(^.* paused .*\n){11}and 19 more\Z")
        for size in [(1, 1), (2, 200), (9, 3), (11, 5), (12, 80)]:
            top.resize(*size)
            top.shows(r"\Ak")
        top.resize(20, 14)
        top.shows(r"\Akvserved [\d.]+\n  requests  0\n[\s\S]*and 23 more\Z")
        top.resize(50, 120)
        top.shows(r"WEIGHT\n[\s\S]*(^.* paused .*\n){30}\n")
        top.type("q")


def test_names_are_shown_whole_or_cut_between_characters(share, endless, tmp_path):
    folder = shutil.copytree(endless, tmp_path / ("\x1b[2J" + "模型" * 20))
    daemon = share(model=folder)
    hold(daemon.connect(), 2)
    for columns in (70 + len(str(tmp_path)), 71 + len(str(tmp_path))):
        with Top(daemon, *QUICK, size=(24, columns)) as top:
            top.shows(r"(^.* paused .*/\\x1b\[2J[模型]+\n){2}\n")
            top.type("q")


@pytest.mark.parametrize(("no_color", "colours"), [("", {"default", "cyan"}), ("1", {"default"})])
def test_colour(daemon, no_color, colours):
    with Top(daemon, *QUICK, NO_COLOR=no_color) as top:
        top.shows("PRIORITY")
        assert top.colours() == colours
        top.type("q")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_with_the_terminal_restored(daemon, ending):
    with Top(daemon, status=-ending) as top:
        top.shows("PRIORITY")
        top.process.send_signal(ending)


def test_a_daemon_that_goes_away_ends_it_at_once(daemon):
    with Top(daemon, "--interval", "1h", status=69) as top:
        top.shows("PRIORITY")
        stop(daemon)
    assert re.search("kvctl: .*closed", top.rest)


def test_a_daemon_that_hangs_is_reported_and_q_still_works(daemon):
    try:
        with Top(daemon, *QUICK) as top:
            top.shows("PRIORITY")
            daemon.process.send_signal(signal.SIGSTOP)
            top.shows(r"\Awaiting for the daemon")
            top.type("q")
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def test_without_a_screen_it_prints_once(daemon):
    hold(daemon.connect(), 30)
    text = Kvctl(KVSERVED_SOCKET=daemon.path)("top", *QUICK).decode()
    assert text.startswith("kvserved ") and text.count(" paused ") == 30 and "\x1b" not in text
    for name in ("dumb", "no-such-terminal"):
        with Terminal(Kvctl(KVSERVED_SOCKET=daemon.path, TERM=name), "top", *QUICK) as terminal:
            pass
        assert terminal.rest.count(" paused ") == 30 and "\x1b" not in terminal.rest


def test_json_has_the_status_and_the_rates_of_one_interval(daemon):
    client, watcher = daemon.connect(), daemon.connect()
    client.generate(tokens=[1] * 500, **ASK)
    client.wait(client.send("generate", **ENDLESS), "token")

    def check(seconds):
        first = watcher.call("status")
        process = Kvctl(KVSERVED_SOCKET=daemon.path).start(
            "top", "--json", f"-i{seconds * 1000:.0f}ms"
        )
        while not select.select([process.stdout], [], [], 0.01)[0]:
            discard(client)
        last = json.loads(process.communicate()[0])
        rates, (tenant,) = last["rates"], last["tenants"]
        period_s = rates["period_ms"] / 1e3
        assert tenant["rates"].items() <= rates.items() and period_s > seconds - 0.002
        assert (rates["prompt_tokens"], rates["hits"], rates["busy"]) == (0, None, None)
        n_since = tenant["output_tokens"] - first["tenants"][0]["output_tokens"]
        assert 0 < round(rates["output_tokens"] * period_s) <= n_since
        assert 0 < round(rates["steps"] * period_s) <= last["steps"] - first["steps"]

    retry_with_longer_timeouts(check, 0.2)


def test_mistakes(tmp_path):
    kvctl = Kvctl(KVSERVED_SOCKET=tmp_path / "none")
    for interval in ("0", "2h", "soon"):
        kvctl("top", "-i", interval, status=2)
        assert "--interval" in kvctl.err
    for command in ("top", "metrics"):
        assert kvctl(command, status=69) == b""


@needs_root
def test_tenants_are_shown_to_whoever_may_see_them(daemon):
    alice, bob = connect(daemon, ALICE, BOB)
    alice.generate(tokens=[1] * 100, **ASK)
    hold(bob, 1)
    kvctl, name = Kvctl(KVSERVED_SOCKET=daemon.path), alice.greeting["tenant"]
    assert re.search(rf"^{name} +0 +0 +100 +0 +4 +\S+ KiB", kvctl("status").decode(), re.MULTILINE)
    assert re.search(rf"WEIGHT\n{BOB.uid} [\s\S]*\n{name} ", kvctl("top", *QUICK).decode())

    # The build folder may be out of Bob's reach.
    program = shutil.copy(BUILD / "kvctl", daemon.path.parent)
    own = subprocess.check_output([program, "status"], env=kvctl.env, user=BOB.uid, text=True)
    assert re.search(rf"WEIGHT\n{BOB.uid} .*\n\Z", own)


def test_a_private_daemons_status_has_no_tenants(kvctl):
    assert b"TENANT" not in kvctl("status")


def test_publishing(daemon):
    kvctl = Kvctl(KVSERVED_SOCKET=daemon.path)
    kvctl("cache", "pin", "--name", "rules", "--publish", "-s", "Be brief. " * 9)
    assert "published" in kvctl.err
    kvctl("cache", "pin", "--name", "notes", "-s", "Be thorough. " * 9)
    kinds = re.findall(r"^(rules|notes) +(\w+)", kvctl("cache", "list").decode(), re.MULTILINE)
    assert dict(kinds) == {"rules": "published", "notes": "prefix"}
    kvctl("gen", "--publish", "x", status=2)


def test_gen_shows_its_place_in_the_queue_and_the_wait(daemon):
    client, watcher = daemon.connect(), daemon.connect()
    client.generate(tokens=[1] * 4000, **ASK)  # Lets the daemon estimate waits.
    for _ in range(2):
        occupy(client)
    status_when(watcher, lambda status: status["waiting"] == 1)
    with Terminal(Kvctl(KVSERVED_SOCKET=daemon.path), "gen", "-n", "1", "x") as terminal:
        terminal.expect("number 2 in the queue, about ")
        assert re.fullmatch(r"[\d.dhms]+", terminal.expect(" to wait"))
        client.close()
