"""Many seeded clients on a KV pool far too small. SOAK=full (`make soak`) runs the full size."""

import itertools
import os
import resource
import select
import statistics
import subprocess
import time
from pathlib import Path

import pytest

from support.paths import SANITIZED
from support.sessions import bits, ok, turn, user
from support.soak import SoakClient, Swarm
from support.status import is_idle, status_when
from support.tenants import ALICE, ASK, BOB, CAROL, N_PAGES, ROOT

pytest_plugins = ["support.tenants"]

IS_FULL = os.environ.get("SOAK") == "full"
N_CONNECTIONS, N_ROUNDS, N_ACTIONS = (1000, 10, 2) if IS_FULL else (50, 10, 2)
SEED = int(os.environ.get("SOAK_SEED", 0))
USERS = [ALICE, BOB, BOB, BOB, CAROL, ROOT] if os.geteuid() == 0 else [None]
ROUND_GROWTH_MAX = 256 << 10


def check_against_solo_runs(client, replies):
    """A reply that was cut short is a prefix of the full reply, and stores no turn."""
    for i, turns in enumerate(replies):
        for request, result in turns:
            own = {"cache": False} | ({"session": str(i)} if "session" in request else {})
            alone = client.generate(**request | own)
            if result["finish"] in ("stop", "length"):
                keys = ("text", "finish")
                assert [result[key] for key in keys] == [alone[key] for key in keys], request
                assert bits([result]) == bits([alone]), request
                continue
            n = len(result["tokens"])
            assert bits([result]) == [tuple(part[:n] for part in bits([alone])[0])], request
            if "session" in request:
                ok(client, "session_rewind", session=str(i))
        client.events.clear()


def has_page_open(daemon):
    links = Path(f"/proc/{daemon.process.pid}/fd").iterdir()
    try:
        return any("/pages/" in os.readlink(link) for link in links)
    except FileNotFoundError:
        return True


def measure_when_idle(daemon, watcher, n_connections):
    """Waits until nothing is in flight or half closed. Returns memory and descriptors in use."""

    def is_quiescent(status):
        connections = sum(tenant["connections"] for tenant in status["tenants"])
        return is_idle(status) and not status["requests"] and connections == n_connections + 1

    status_when(watcher, is_quiescent)
    watcher.events.clear()
    status_when(watcher, lambda _: not has_page_open(daemon))  # The saver opens them briefly.
    n_descriptors = min(daemon.n_descriptors() for _ in range(20) if ok(watcher, "cache_list"))
    return daemon.memory_bytes("RssAnon"), n_descriptors - n_connections


def test_soak(small, serve, talker):
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    tiers = ["--kv-ram", "100K", "--kv-disk", "400K", "--max-disk", "unlimited"]
    daemon = small(*tiers, "--max-requests", "unlimited")
    watcher, start = daemon.connect(), time.monotonic()
    swarm = Swarm(daemon.path, USERS, N_CONNECTIONS, SEED)
    swarm.each(SoakClient.connect)
    samples = []
    for _ in range(N_ROUNDS):
        swarm.each(SoakClient.run_actions, N_ACTIONS)
        samples.append(measure_when_idle(daemon, watcher, N_CONNECTIONS))
    memory, descriptors = zip(*samples, strict=True)
    status = ok(watcher, "status")
    print(f"\n{N_ROUNDS * N_ACTIONS * N_CONNECTIONS} actions in {time.monotonic() - start:.0f} s")
    print(dict(sorted(swarm.counts.items())), status["preemptions"], "preemptions")
    print("after each round, KiB:", *(size >> 10 for size in memory))
    print("descriptors beside the connections:", *descriptors)

    swarm.each(SoakClient.end_session)
    for client in swarm.clients:
        client.disconnect()
    assert measure_when_idle(daemon, watcher, 0)[1] == descriptors[-1]
    assert len(set(descriptors[N_ROUNDS // 2 :])) == 1
    if not SANITIZED:  # A sanitizer keeps freed memory, and looks for leaks itself at exit.
        late = memory[N_ROUNDS // 2 - 1 :]
        assert statistics.median(b - a for a, b in itertools.pairwise(late)) < ROUND_GROWTH_MAX
        assert max(late) - late[0] < 2 << 20
    for who in set(USERS):
        ok(daemon.connect(user=who), "cache_clear")
    empty = status_when(watcher, lambda status: status["kv"]["free"] == N_PAGES)
    assert [tier["pages"] for tier in empty["tiers"].values()] == [0, 0]
    assert not any(t[f"{k}_bytes"] for t in empty["tenants"] for k in ("pool", "ram", "disk"))

    assert status["preemptions"] > 0
    assert all(swarm.counts[k] for k in ("turns", "cancelled", "timeout", "stalls that paused"))
    check_against_solo_runs(serve("--model", talker).connect(), swarm.replies)
    print(sum(map(len, swarm.replies)), "replies equal their solo runs")


def test_running_out_of_descriptors_pauses_accepting(share):
    daemon = share()
    first = daemon.connect()
    expected = bits([first.generate(tokens=[1, 2], **ASK)])
    limit = daemon.n_descriptors() + 5
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (limit, limit))
    late = [daemon.connect(greet=False) for _ in range(30)]
    hellos = [client.send("hello", version=1) for client in late]
    status_when(first, lambda _: daemon.n_descriptors() >= limit)

    before = daemon.cpu_ns()
    with pytest.raises(subprocess.TimeoutExpired):
        daemon.process.wait(0.5)
    assert daemon.cpu_ns() - before < 50e6
    assert not select.select([late[-1].socket], [], [], 0)[0]
    assert bits([first.generate(tokens=[1, 2], **ASK)]) == expected
    assert "open files" in first.call("generate", session="new", messages=[user("x")])["message"]

    for client, hello in zip(late, hellos, strict=True):
        assert client.wait(hello)["event"] == "done"
        assert bits([client.generate(tokens=[1, 2], **ASK)]) == expected
        client.close()
    turn(first, "new", 0)
    assert len(daemon.log().splitlines()) < 50
