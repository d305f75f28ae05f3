"""`kvctl pull` when it is interrupted or run twice at once, and when disks and servers fail."""

import fcntl
import resource
import signal
import socket
import threading
from dataclasses import replace

import pytest

from support.mock_hub import (
    Pause,
    answer,
    corrupt,
    drop_after,
    etag_of,
    set_headers,
)
from support.puller import (
    CONTENT,
    FILES,
    MODEL,
    TIMEOUT_S,
    WEIGHTS,
    ranges,
    slow_download,
    wait_for_size,
)

pytest_plugins = ["support.puller"]

BUSY = answer(503, {"Retry-After": 0})


@pytest.fixture
def pause(hub):
    pause = Pause(100_000)
    hub.inject("GET", WEIGHTS, pause)
    yield pause
    pause.released.set()


@pytest.fixture
def dead_endpoint():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        yield {"HF_ENDPOINT": f"http://127.0.0.1:{unlistening.getsockname()[1]}"}


def wait_for_line(process, words):
    assert any(words in line for line in process.stderr)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda s: s.name)
def test_an_interrupted_pull_is_hidden_and_resumed(hub, user, pause, number):
    # A shell's background job inherits SIGINT as ignored.
    process = user.start(MODEL, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for_size(user.partial, pause.size)
    process.send_signal(number)
    user.finish(process, -number)
    assert not user.ref.exists()
    assert not user.blob.exists()
    user.fail("not in the cache", env={"HF_HUB_OFFLINE": "1"})
    user.fail(f"{WEIGHTS} is missing", f"{MODEL}@{hub.commit}", env={"HF_HUB_OFFLINE": "1"})
    assert user.pull()["downloaded_bytes"] == len(CONTENT) - pause.size


def test_two_at_once_download_once(hub, user, pause):
    first = user.start(MODEL)
    assert pause.reached.wait(TIMEOUT_S)
    second = user.start(MODEL)
    wait_for_line(second, f"waiting for another download of {WEIGHTS}")
    pause.released.set()
    user.finish(first)
    user.finish(second)
    user.pull()
    assert ranges(hub) == [None]


def test_a_lock_that_was_replaced_is_taken_anew(hub, user):
    user.lock.parent.mkdir(parents=True)
    with user.lock.open("w") as old:
        fcntl.flock(old, fcntl.LOCK_EX)
        process = user.start(MODEL)
        wait_for_line(process, "waiting")
        user.lock.unlink()
        with user.lock.open("w") as new:
            fcntl.flock(new, fcntl.LOCK_EX)
            old.close()
            wait_for_line(process, "waiting")
            assert ranges(hub) == []
    user.finish(process)


def test_a_disk_too_small_is_seen_before_the_weights_download(hub, user):
    hub.inject("HEAD", WEIGHTS, set_headers({"X-Linked-Size": 1 << 50}))
    user.fail("it needs 1.0 PiB more")
    assert ranges(hub) == []


def test_a_disk_that_fills_keeps_what_came(hub, user):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (70_000, 70_000))

    # --force skips the check of the model, whose sparse file the size limit would also refuse.
    user.run("--force", MODEL, status=1, preexec_fn=limit)
    assert "make room and pull again" in user.err and not user.ref.exists()
    user.pull()
    assert ranges(hub) == [None, "bytes=70000-"]


def test_a_server_may_ignore_range(hub, user):
    hub.honours_range = False
    user.leave_partial(CONTENT[:1000])
    user.pull()
    assert ranges(hub) == ["bytes=1000-"]


@pytest.mark.parametrize(
    "fault", [answer(416), set_headers({"Content-Range": "bytes 7-8/9"})], ids=["416", "other"]
)
def test_a_server_may_get_range_wrong(hub, user, fault):
    hub.inject("GET", WEIGHTS, fault)
    user.leave_partial(CONTENT[:1000])
    user.pull()
    assert ranges(hub) == ["bytes=1000-", None]


@pytest.mark.parametrize(
    ("partial", "expected"),
    [
        (bytes(1000), ["bytes=1000-", None]),
        (bytes(len(CONTENT)), [None]),
        (CONTENT + b"x", [None]),
        (CONTENT, []),
    ],
    ids=["corrupt", "corrupt-and-whole", "too-long", "whole"],
)
def test_a_partial_file_is_verified(hub, user, partial, expected):
    user.leave_partial(partial)
    user.pull()
    assert ranges(hub) == expected


@pytest.mark.parametrize("name", ["config.json", WEIGHTS])
@pytest.mark.parametrize(
    ("fault", "words"),
    [(corrupt, "its checksum is"), (lambda r: replace(r, body=r.body + b"x"), "sent more than")],
    ids=["changed", "longer"],
)
def test_wrong_bytes_are_never_kept(hub, user, name, fault, words):
    hub.inject("GET", name, fault, fault)
    user.fail(words)
    assert not list(user.repo.glob(f"blobs/{etag_of(name, FILES[name])}*"))


def test_a_connection_may_drop_while_it_gets_further(hub, user):
    hub.inject("GET", WEIGHTS, *[drop_after(1000)] * 5, lambda r: replace(r, body=r.body[:1000]))
    user.pull()
    assert ranges(hub) == [None, *(f"bytes={n}000-" for n in range(1, 7))]


def test_transient_failures_are_retried(hub, user):
    hub.inject("HEAD", "config.json", answer(502))
    hub.inject("HEAD", "tokenizer_config.json", answer(429, {"Retry-After": 0}), BUSY)
    hub.inject("GET", WEIGHTS, BUSY, BUSY)
    user.pull()
    assert user.err.count("trying again") == 5


def test_a_stall_is_cut_and_resumed(hub, user, pause, clock):
    def let_time_pass():
        wait_for_size(user.partial, pause.size)
        clock.run()

    threading.Thread(target=let_time_pass, daemon=True).start()
    user.clock.at(0, clock.stop)  # in the pause before the next attempt
    user.pull(env={"HF_HUB_DOWNLOAD_TIMEOUT": "0.5"} | clock.env)
    assert "sent nothing for 0.5 s" in user.err
    assert ranges(hub)[-1] == f"bytes={pause.size}-"


def test_the_timeout_is_not_a_total(hub, user, clock):
    hub.inject("GET", WEIGHTS, slow_download(user, clock, 1.5))
    user.pull(env={"HF_HUB_DOWNLOAD_TIMEOUT": "1"} | clock.env)
    assert ranges(hub) == [None]


def test_without_a_hub_only_a_complete_model_is_accepted(hub, user, dead_endpoint):
    user.fail("the connection to", env=dead_endpoint)
    user.pull()
    hub.front.requests.clear()
    user.run(MODEL, status=1, env=dead_endpoint)
    assert user.pull(env={"HF_HUB_OFFLINE": "TRUE"})["offline"]
    assert user.err.startswith("kvctl: using the copy in the cache")
    assert hub.front.requests == []
    (user.repo / "snapshots" / hub.commit / "tokenizer.json").unlink()
    user.run(MODEL, status=1, env={"HF_HUB_OFFLINE": "1"})
