"""The metrics are in Prometheus's format, and count what was done."""

import re
import shutil
import subprocess

import pytest

from support import tiny
from support.holds import occupy
from support.kvctl import Kvctl
from support.sessions import flood, ok, settle, turn
from support.status import status_when
from support.tenants import ALICE, ASK, BOB, N_PAGES, ROOT, connect, needs_root

pytest_plugins = ["support.tenants"]

DOCUMENT = tiny.random_ids("document", 321)


class Metrics:
    def __init__(self, client):
        lines = re.findall(r"(?m)^kvserved_(\w+)(\S*) (\S+)$", ok(client, "metrics")["text"])
        self.samples = [
            (name, dict(re.findall(r'(\w+)="(.*?)"', labels)), float(value))
            for name, labels, value in lines
        ]

    def all(self, name, **labels):
        return [
            (own, x) for n, own, x in self.samples if n == name and labels.items() <= own.items()
        ]

    def __call__(self, name, **labels):
        ((_, value),) = self.all(name, **labels)
        return value

    def by(self, label, name):
        return {labels[label]: value for labels, value in self.all(name) if value}


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from Prometheus")
@pytest.mark.parametrize(
    "users", [[], [None], pytest.param([ALICE, BOB], marks=needs_root)], ids=len
)
def test_promtool_finds_no_fault(share, users):
    daemon = share()
    for client in connect(daemon, *users):
        turn(client, "work", 0)
        client.call("dance")
    kvctl = Kvctl(KVSERVED_SOCKET=daemon.path)
    text = kvctl("metrics")
    assert b"kvserved_first_token_seconds_bucket{" in text
    assert kvctl.json("metrics")["text"].encode() == text
    check = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
    assert (check.returncode, check.stdout + check.stderr) == (0, b"")


def test_tokens_and_their_tiers(small):
    client = small("--kv-ram", "100K", "--eviction", "lru").connect()
    results = []
    for n_between in (0, 0, 5, 20):
        asks = [{"tokens": [len(results), i] * 100} for i in range(n_between)]
        for ask in [*asks, {"tokens": DOCUMENT}]:
            settle(client)
            results.append(client.generate(**ASK | ask))
    metrics = Metrics(client)
    assert metrics("requests_total") == len(results)
    for key in ("prompt_tokens", "output_tokens"):
        assert metrics(f"{key}_total") == sum(result["usage"][key] for result in results)
    assert metrics.by("tier", "cache_hit_tokens_total") == {
        tier: sum(result["explain"][f"{tier}_tokens"] for result in results)
        for tier in ("pool", "ram", "disk")
    }


def test_histograms_hold_the_times_that_were_reported(share):
    client = share("--max-seqs", 2).connect()
    results = client.generate_all([ASK | {"tokens": [i] * 300 * i} for i in range(1, 11)])
    metrics = Metrics(client)
    for name in ("queue", "first_token"):
        times = [result["timing"][f"{name}_ms"] / 1e3 for result in results]
        assert metrics(f"{name}_seconds_count") == 10
        assert metrics(f"{name}_seconds_sum") == pytest.approx(sum(times), abs=1e-3)
        for labels, count in metrics.all(f"{name}_seconds_bucket"):
            bound = float(labels["le"])  # Replies round their times.
            assert sum(t < bound - 1e-4 for t in times) <= count
            assert sum(t < bound + 1e-4 for t in times) >= count
    decoding = sum(r["timing"]["total_ms"] - r["timing"]["first_token_ms"] for r in results) / 1e3
    assert metrics("inter_token_seconds_count") == 10 * 3
    assert 0 < metrics("inter_token_seconds_sum") <= decoding + 1e-3


def test_batches(share):
    client = share().connect()
    client.generate(tokens=[1] * 10, **ASK)
    metrics = Metrics(client)
    assert metrics("batch_tokens_count") == ok(client, "status")["steps"] == 4
    assert (metrics("batch_tokens_sum"), metrics("batch_sequences_sum")) == (10 + 3, 4)
    assert [metrics("batch_tokens_bucket", le=le) for le in ("1", "8", "16")] == [3, 3, 4]


def test_evictions(small):
    client = small("--kv-disk", 0).connect()
    flood(client, 4, size=N_PAGES * 4)
    assert Metrics(client)("evictions_total") == 0
    client.generate(tokens=[9] * 16 * 10, max_tokens=1)
    assert Metrics(client)("evictions_total") == 10


def test_preemptions_and_gauges(share, endless):
    daemon = share("--max-seqs", 1, model=endless)
    client, watcher = daemon.connect(), daemon.connect()
    occupy(client, priority="batch")
    client.wait(client.send("generate", tokens=[7] * 400_000), "progress")
    status_when(watcher, lambda status: status["waiting"] == 1)
    metrics = Metrics(watcher)
    assert (metrics("preemptions_total"), metrics("connections")) == (1, 2)
    assert metrics.by("state", "sequences") == {"running": 1, "waiting": 1}


def test_errors(share):
    client = share().connect()
    for _ in range(3):
        client.call("dance")
    client.call("generate", tokens=[1] * 5000)
    client.call("session_show", session="none")
    client.call("tokenize", text="x", model="none")
    counts = {"bad_request": 3, "too_long": 1, "not_found": 2}
    assert Metrics(client).by("code", "errors_total") == counts


@needs_root
def test_a_tenant_is_not_shown_the_drafts_of_another(share, clock):
    alice, bob, root = connect(share(clock=clock), ALICE, BOB, ROOT)
    result = alice.generate(prompt="why why", **ASK | {"max_tokens": 200})
    n = result["usage"]["drafted_tokens"]
    assert [ok(client, "status")["drafted_tokens"] for client in (alice, bob, root)] == [n, 0, n]
    assert Metrics(bob)("drafted_tokens_total") == 0


@needs_root
def test_a_tenant_gets_their_own_series_and_an_administrator_all(share):
    alice, bob, root = connect(share(), ALICE, BOB, ROOT)
    alice.generate(tokens=[1] * 7, **ASK)
    bob.generate(tokens=[1] * 9, **ASK)
    assert {labels.get("tenant") for _, labels, _ in Metrics(bob).samples} == {str(BOB.uid)}
    expected = {alice.greeting["tenant"]: 7, str(BOB.uid): 9}
    assert Metrics(root).by("tenant", "prompt_tokens_total") == expected
