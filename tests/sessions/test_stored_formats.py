"""What the first release wrote opens whole. Its binaries made the fixtures, which never change.

store-3-rich.json has that release's own answers about store-3-rich.db.
"""

import json
import shutil

import pytest

from support import tiny
from support.kvctl import Kvctl
from support.paths import DATA
from support.sessions import export, gather, ok, stop, turn

ANSWERS = json.loads((DATA / "store-3-rich.json").read_bytes())


@pytest.fixture
def opened(start, state, talker, tmp_path, monkeypatch):
    """Starts a daemon on the store, with the models under the names that its sessions have."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(talker, "talker")
    tiny.write_reciter(tmp_path / "thinker", ["<think>", b"hm, ", b"well", "</think>", b"ye", b"s"])
    state.mkdir()
    shutil.copyfile(DATA / "store-3-rich.db", state / "sessions.db")
    return lambda: start(model="talker")


def test_the_store_has_all_that_it_had_before_and_after_its_migration(opened):
    for _ in range(2):
        daemon = opened()
        client = daemon.connect()
        assert gather(client, "session_list", "sessions") == ANSWERS["summaries"]
        assert {name: export(client, name) for name in ANSWERS["exports"]} == ANSWERS["exports"]
        while not all(pin["resident"] for pin in ok(client, "cache_list")["pins"]):
            pass
        pins = ok(client, "cache_list")["pins"]
        assert [[p["name"], p["session"], p["published"], p["tokens"]] for p in pins] == ANSWERS[
            "pins"
        ]
        stop(daemon)


def test_its_sessions_and_its_cache_key_go_on_with_their_models_and_ids(opened):
    client = opened().connect()
    for name, expected in ANSWERS["next_turns"].items():
        result = turn(client, name, 9)
        assert {
            "prompt_tokens": result["usage"]["prompt_tokens"],
            "model": result["model"],
        } == expected
    keyed = ANSWERS["keyed"]
    usage = client.generate(messages=keyed["messages"], cache_key="k", max_tokens=1)["usage"]
    assert usage["prompt_tokens"] == keyed["prompt_tokens"]


def test_the_export_is_imported_whole(opened):
    daemon = opened()
    kvctl, path = Kvctl(KVSERVED_SOCKET=daemon.path), DATA / "session-v1-rich.json"
    written = json.loads(path.read_bytes())
    summary = kvctl.json("session import", "copy", path)
    assert summary["pages"] + summary["pages_refused"] == len(written.pop("pages")) > 0
    assert json.loads(kvctl("session", "export", "copy")) == written | {"name": "copy"}
    result = turn(daemon.connect(), "copy", 9)
    assert result["usage"]["prompt_tokens"] == ANSWERS["next_turns"]["calls"]["prompt_tokens"]
