"""A session is answered by its own model, or not at all."""

import shutil

import pytest

from support import tiny
from support.sessions import SAMPLING, bits, export, import_, messages, ok, stop, talk, turn, user

NAME, OLD, NEW = "owner/model", "a" * 40, "b" * 40


def refusal(client, name="a"):
    """The message of a turn that is refused, and changes nothing."""
    before = messages(client, name)
    result = client.call("generate", session=name, messages=[user("hi")], **SAMPLING)
    assert result.get("code") == "not_found" and " -m" in result["message"]
    assert messages(client, name) == before
    return result["message"]


@pytest.fixture
def small(tmp_path):
    return tiny.write_talker(tmp_path / "small", {"num_hidden_layers": 1})


@pytest.fixture
def repo(tmp_path, monkeypatch, small):
    """A repository in a hub cache, with `main` at the snapshot OLD."""
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    folder = tmp_path / "hub" / "models--owner--model"
    shutil.copytree(small, folder / "snapshots" / OLD)
    (folder / "refs").mkdir()
    (folder / "refs" / "main").write_text(OLD)
    return folder


@pytest.fixture
def expected(serve, small):
    return bits(talk(serve("--model", small).connect(), "a", range(3)))


def move_main(repo, model, whole):
    """Other programs fetch single files, and move `main` to a snapshot that has only those."""
    shutil.copytree(model, repo / "snapshots" / NEW)
    if not whole:
        (repo / "snapshots" / NEW / "model.safetensors").unlink()
    (repo / "refs" / "main").write_text(NEW)


def test_a_missing_model_is_refused_until_another_is_named(start, small, talker):
    client = start().connect()
    turn(client, "a", 0, model=str(small))
    assert turn(client, "a", 1)["model"] == str(small)
    ok(client, "session_fork", session="a", to="fork")
    shutil.rmtree(small)
    assert str(small) in refusal(client) and str(small) in refusal(client, "fork")
    assert client.call("session_pin", session="a")["code"] == "not_found"
    assert "no pages" in ok(client, "session_export", session="a", kv=True)["warning"]
    turn(client, "a", 2, model=str(talker))
    assert turn(client, "a", 3)["model"] == str(talker)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("restart", [False, True])
def test_it_keeps_its_snapshot_when_main_moves(start, repo, talker, expected, whole, restart):
    daemon = start()
    results = [turn(daemon.connect(), "a", 0, model=NAME)]
    move_main(repo, talker, whole)
    if restart:
        stop(daemon)
        daemon = start()
    client = daemon.connect()
    assert bits(results + talk(client, "a", [1, 2])) == expected
    assert ok(client, "session_show", session="a")["model"] == NAME
    shutil.rmtree(repo / "snapshots" / OLD)
    assert NAME in refusal(client)
    if whole:
        turn(client, "a", 3, model=NAME)
        turn(client, "a", 4)


def test_with_only_a_name_it_takes_the_only_whole_snapshot(start, repo, talker, expected):
    client = start().connect()
    results = [turn(client, "a", 0, model=NAME)]
    for name in ("b", "c"):  # An export has only the name, as a session of version 3 has.
        import_(client, name, export(client, "a"), model=NAME)
    move_main(repo, talker, whole=False)
    assert bits(results + talk(client, "b", [1, 2])) == expected
    shutil.copytree(talker, repo / "snapshots" / ("c" * 40))
    assert NAME in refusal(client, "c")


def test_it_stays_with_its_model_when_the_default_changes(start, small, expected):
    daemon = start(model=small)
    results = [turn(daemon.connect(), "a", 0)]
    stop(daemon)
    client = start().connect()
    assert bits(results + talk(client, "a", [1, 2])) == expected
    shutil.rmtree(small)
    assert str(small) in refusal(client)


def test_a_relative_path_is_found_from_another_folder(start, small, monkeypatch, expected):
    monkeypatch.chdir(small.parent)
    daemon = start(model=small.name)
    results = [turn(daemon.connect(), "a", 0)]
    stop(daemon)
    monkeypatch.chdir("/")
    assert bits(results + talk(start().connect(), "a", [1, 2])) == expected


def test_an_import_keeps_a_missing_model_unless_its_pages_fit_the_default(start, serve, small):
    client, source = start().connect(), serve("--model", small).connect()
    for each in (client, source):
        turn(each, "a", 0)
    for name, kv in [("text", False), ("pages", True)]:
        assert import_(client, name, export(source, "a", kv), model="/absent")["pages"] == 0
        assert "/absent" in refusal(client, name)
    assert import_(client, "same", export(client, "a", kv=True), model="/absent")["pages"] > 0
    assert bits([turn(client, "same", 1)]) == bits([turn(client, "a", 1)])


def test_a_shared_daemon_answers_only_with_the_same_files(start, repo, talker, expected):
    daemon = start("--shared", model=NAME)
    results = [turn(daemon.connect(), "a", 0)]
    stop(daemon)
    move_main(repo, talker, whole=True)
    for model, words in [(talker, NAME), (NAME, OLD)]:
        daemon = start("--shared", model=model)
        client = daemon.connect()
        assert words in refusal(client)
        assert len(ok(client, "status")["models"]) == 1
        stop(daemon)
    client = start("--shared", model=f"{NAME}@{OLD}").connect()
    assert bits(results + talk(client, "a", [1, 2])) == expected
