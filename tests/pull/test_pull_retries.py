"""`kvctl pull` waits out rate limits and outages, and gets past an expired token.

The program's sleeps are skipped (support/fake_clock.py), and the mock's outages use the same clock.
"""

import time
from email.utils import formatdate

import pytest

from support.mock_hub import MockHub, Reply, answer, drop_after
from support.puller import FILES, GGUF_CONTENT, MODEL, WEIGHTS, ranges

pytest_plugins = ["support.puller"]

EXPIRED = {"HF_TOKEN": "hf_expired"}
STAGES = [
    ("HEAD", "config.json"),
    ("HEAD", WEIGHTS),
    ("GET", "list"),
    ("GET", "tokenizer.json"),
    ("PART", WEIGHTS),
    ("GET", WEIGHTS),
]


def fail_until(hub, clock, stage, seconds, reply):
    """Returns the times at which the request was refused."""
    refused = []

    def fault(real):
        if clock.now >= seconds:
            return real
        refused.append(clock.now)
        hub.inject(*stage, fault)
        return reply

    hub.inject(*stage, fault)
    return refused


@pytest.mark.parametrize("stage", STAGES, ids=" ".join)
def test_a_rate_limit_is_waited_out(hub, user, stage):
    limit = Reply(429, {"RateLimit": '"resolvers";r=0;t=280'})
    refused = fail_until(hub, user.clock, stage, 280, limit)
    user.pull()
    assert (refused, user.clock.now) == ([0], 281)
    assert "HTTP 429; trying again in 281 s" in user.err


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"ratelimit": '"api" ; r = 0 ; t = 55'}, 56),
        (429, {"RateLimit": '"day";r=9;t=800, "burst";t=20;r=0;pk=:YQ==:'}, 21),
        (429, {"RateLimit": '"api";r=3;t=200', "Retry-After": 7}, 7),
        (429, {"RateLimit": "soon; r=; t=-5"}, 0.25),
        (503, {"RateLimit": '"api";r=0;t=200'}, 0.25),
        (503, {"Retry-After": 300}, 300),
        (503, {"Retry-After": 0}, 0.25),
    ],
)
def test_the_wait_is_the_one_asked_for(hub, user, status, headers, seconds):
    hub.inject("HEAD", "config.json", answer(status, headers))
    user.pull()
    assert user.clock.now == seconds


def test_retry_after_may_be_a_date(hub, user):
    date = formatdate(time.time() + 600, usegmt=True)
    hub.inject("HEAD", "config.json", answer(503, {"Retry-After": date}))
    user.pull()
    assert 300 < user.clock.now <= 600


@pytest.mark.parametrize(("seconds", "n_waits"), [(299, 3), (86400, 0), (10**30, 0)])
def test_waits_that_the_hub_asks_for_are_bounded(hub, user, seconds, n_waits):
    hub.inject("GET", WEIGHTS, *[answer(429, {"RateLimit": f'"api";r=0;t={seconds}'})] * 9)
    user.fail("asks for a wait of")
    assert user.err.count("trying again") == n_waits


@pytest.mark.parametrize("stage", STAGES, ids=" ".join)
def test_half_a_minute_of_server_errors_is_waited_out(hub, user, stage):
    refused = fail_until(hub, user.clock, stage, 30, Reply(503))
    user.pull()
    assert 30 <= user.clock.now < 40 and len(refused) < 12
    assert user.err.count("HTTP 503; trying again in") == len(refused)


@pytest.mark.parametrize("is_cached", [False, True])
def test_half_a_minute_of_refused_connections_is_waited_out(user, is_cached):
    if is_cached:
        user.pull()
    with MockHub(listens=False) as late:
        late.push(MODEL, FILES)
        commit = late.push(MODEL, FILES)
        user.clock.at(30, late.front.listen)
        assert user.pull(env={"HF_ENDPOINT": late.url})["commit"] == commit
    assert "the connection to" in user.err


def test_each_outage_in_a_download_has_the_whole_allowance(hub, user):
    def fault(reply):
        hub.inject("GET", WEIGHTS, fault)
        if not ends or user.clock.now >= ends[-1]:
            ends.append(user.clock.now + 30)
            return drop_after(100_000)(reply)
        return Reply(502)

    ends = []
    hub.inject("GET", WEIGHTS, fault)
    user.pull()
    assert user.clock.now >= 60
    assert set(ranges(hub)) == {None, "bytes=100000-", "bytes=200000-"}


@pytest.mark.parametrize("stage", STAGES, ids=" ".join)
def test_a_longer_outage_fails(hub, user, stage):
    fail_until(hub, user.clock, stage, 10**6, Reply(503))
    user.fail("HTTP 503; gave up after")
    assert 30 < user.clock.now < 70


@pytest.mark.parametrize("status", [401, 404, 429, 503])
def test_an_update_that_fails_is_a_failure_and_keeps_the_old_copy(hub, user, status):
    folder = user.pull()["folder"]
    fail_until(hub, user.clock, ("HEAD", "config.json"), 10**6, Reply(status))
    user.run(MODEL, status=1)
    assert user.out == "" and "HF_HUB_OFFLINE=1" in user.err
    assert user.find(MODEL) == folder


@pytest.mark.parametrize("tag", ["", ":Q8_0"])
def test_a_public_model_comes_without_an_expired_token(hub, user, tag):
    hub.expired = EXPIRED["HF_TOKEN"]
    hub.push(MODEL, FILES | {"tiny-Q8_0.gguf": GGUF_CONTENT})
    user.run(MODEL + tag, env=EXPIRED)
    assert user.err.count("rejects your token") == 1 and hub.expired not in user.err
    assert sum("authorization" in it.headers for it in hub.front.requests) == 1


def test_a_token_may_expire_in_mid_pull(hub, user):
    def expire(reply):
        hub.expired = EXPIRED["HF_TOKEN"]
        return drop_after(1000)(reply)

    hub.inject("GET", WEIGHTS, expire)
    user.pull(env=EXPIRED)
    assert ranges(hub) == [None, "bytes=1000-"]


@pytest.mark.parametrize("tag", ["", ":Q8_0"])
def test_a_gated_model_says_that_the_token_may_have_expired(hub, user, tag):
    hub.token, hub.expired = "hf_right", EXPIRED["HF_TOKEN"]
    hub.push(MODEL, FILES | {"tiny-Q8_0.gguf": GGUF_CONTENT})
    user.fail("check that your token has not expired", MODEL + tag, env=EXPIRED)
