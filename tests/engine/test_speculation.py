"""Replies that end inside a draft, what they leave in the cache, and how drafts are reported."""

import re

import pytest

from support import sessions, tiny
from support.drafts import count, is_tested
from support.kvctl import Kvctl
from support.sessions import bits

# The reciter is a model that always replies with SCRIPT. The prompt contains SCRIPT too, so every
# draft token is right.
SCRIPT = [bytes([letter]) for letter in b"abcdefghijklmnopqrstuvwxyz0123"]
REPLY_IDS = [piece[0] for piece in SCRIPT]
PROMPT = [*REPLY_IDS, tiny.EOS, *b"AND THEN SOME MORE"]
RECITE = {"tokens": PROMPT, "temperature": 0, "logprobs": True}


@pytest.fixture(scope="module")
def reciter(tmp_path_factory):
    return tiny.write_reciter(tmp_path_factory.mktemp("reciter") / "model", SCRIPT)


@pytest.fixture
def both_modes(serve, clock):
    """Clients of a daemon that speculates, as by default, and of one that does not.

    The clock stands still, since a slow step would leave no budget for drafts.
    """
    modes = [], ["--speculate", "off"]
    return lambda *flags: [serve(*flags, *mode, clock=clock).connect() for mode in modes]


def outcome(client, result):
    streamed = [(e["text"], e["tokens"]) for e in client.events[result["id"]] if "tokens" in e]
    return bits([result]), result["finish"], result["usage"]["cached_tokens"], streamed


def compare(clients, asks):
    """Returns the results with speculation, after checking that they equal those without."""
    on, off = [[client.generate(**ask) for ask in asks] for client in clients]
    assert [outcome(clients[0], r) for r in on] == [outcome(clients[1], r) for r in off]
    assert count(off, "drafted") == 0
    return on


def test_a_stop_string_inside_a_draft(both_modes, reciter):
    stops = [bytes(REPLY_IDS[i : i + 2]).decode() for i in range(8, 28)]
    results = compare(both_modes("--model", reciter), [RECITE | {"stop": [stop]} for stop in stops])
    assert [result["tokens"] for result in results] == [REPLY_IDS[:n] for n in range(10, 30)]
    assert is_tested(results)


def test_an_end_token_inside_a_draft(both_modes, reciter):
    asks = [RECITE | {"tokens": PROMPT + [33] * n} for n in range(16)]
    results = compare(both_modes("--model", reciter), asks)
    assert all(result["tokens"] == [*REPLY_IDS, tiny.EOS] for result in results)
    assert is_tested(results)


def test_no_draft_passes_the_token_limit_or_the_end_of_the_context(both_modes, reciter):
    clients = both_modes("--model", reciter, "--context", len(PROMPT) + 26)
    limited = [RECITE | {"max_tokens": n} for n in range(10, 26)]
    near_context_end = [RECITE | {"tokens": PROMPT + [33] * n} for n in range(16)]
    for asks in (limited, near_context_end):
        results = compare(clients, asks)
        assert {result["finish"] for result in results} == {"length"}
        assert count(results, "accepted") == count(results, "drafted") > 0


def test_a_page_that_a_draft_filled_past_the_stop_is_not_cached(both_modes, reciter):
    clients = both_modes("--model", reciter)
    n_page = -len(PROMPT) % 16 + 16  # tokens of the reply that fill its second page
    for n in range(n_page - 4, n_page):
        stop = {"stop": [SCRIPT[n - 1].decode()]}
        assert is_tested(compare(clients, [RECITE | stop]))
    (whole,) = compare(clients, [RECITE | {"tokens": [*PROMPT, *REPLY_IDS[:n_page], 33]}])
    assert whole["usage"]["cached_tokens"] == len(PROMPT) + n_page - 16


def test_sessions_go_on_from_pages_that_hold_rejected_rows(serve, talker, tmp_path, clock):
    """Each turn's partial page is copied in the pool or, after a restart, read from the disk."""

    def converse(mode):
        flags = ["--model", talker, "--speculate", mode, "--state-dir", tmp_path / mode]
        results = []
        for first in (0, 6):
            clock.stop()
            daemon = serve(*flags, clock=clock)
            client = daemon.connect()
            for n in range(first, first + 6):
                keys = {"temperature": 0, "max_tokens": 60, "stop": ["zzzzzc", "chchchb"]}
                results.append(sessions.turn(client, "s", n, **keys))
            if first == 0:
                clock.run()
                sessions.stop(daemon)
        exported = sessions.export(client, "s", kv=True)
        return results, [piece["page"] for piece in exported if "page" in piece]

    (on, pages), (off, expected) = converse("auto"), converse("off")
    assert bits(on) == bits(off) and is_tested(on)
    cached = [result["usage"]["cached_tokens"] for result in on]
    assert cached[1:] == [sessions.n_computed(result) for result in on[:-1]]
    assert pages == expected != []


def test_drafts_are_counted(serve, reciter, clock):
    daemon = serve("--model", reciter, clock=clock)
    client, kvctl = daemon.connect(), Kvctl(KVSERVED_SOCKET=daemon.path)
    results = [client.generate(**RECITE | {"tokens": PROMPT + [33] * n}) for n in (0, 5, 9)]
    status, metrics = client.call("status"), client.call("metrics")["text"]
    for kind in ("drafted", "accepted"):
        (total,) = re.findall(rf"(?m)^kvserved_{kind}_tokens_total\S* (\d+)$", metrics)
        assert int(total) == status[f"{kind}_tokens"] == count(results, kind) > 0
    n_prompt_steps = sum(e["event"] == "progress" for r in results for e in client.events[r["id"]])
    n_saved = count(results, "output") + n_prompt_steps - status["steps"]
    assert (status["speculate"], n_saved) == ("auto", status["accepted_tokens"])
    assert f"{n_saved} of {status['drafted_tokens']} tokens".encode() in kvctl("status")
    kvctl("gen", "-u", "-t0", b"".join(SCRIPT).decode())
    assert re.search(r"; [1-9]\d* of \d+ drafted tokens accepted;", kvctl.err)
