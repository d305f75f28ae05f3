"""`kvctl pull` against a hub on loopback."""

import fcntl
import json
import os
import pty
import re
import shutil
import ssl
import struct
import subprocess
import termios
from contextlib import suppress

import pytest

from support import tiny
from support.mock_hub import (
    MockHub,
    answer,
    etag_of,
    set_headers,
)
from support.paths import BUILD
from support.puller import CONTENT, FILES, INDEX, MODEL, SMALL, WEIGHTS, ranges, slow_download

pytest_plugins = ["support.puller"]

either_server = pytest.mark.parametrize("mirror", [False, True], ids=["hub", "mirror"])


def index_of(*shards):
    return json.dumps({"weight_map": {f"t{i}": s for i, s in enumerate(shards)}}).encode()


# The cache


@either_server
def test_named_chat_templates_come_too(hub, user, mirror):
    """A mirror gives no list, so only the templates that the daemon reads can be asked for."""
    hub.mirror = mirror
    folder = "additional_chat_templates"
    names = ["default", "tool_use"] if mirror else ["default", "tool_use", "rag (v2)"]
    files = FILES | {f"{folder}/{name}.jinja": name.encode() for name in names}
    unwanted = ["notes.md", "old/rag.jinja", "../up.jinja", ".jinja"]
    hub.push(MODEL, files | {f"{folder}/{name}": b"unwanted" for name in unwanted})
    user.pull(files=files)
    assert hub.bodies[-1] == (WEIGHTS, None)


@either_server
def test_the_layout_is_the_standard_one(hub, user, mirror):
    hub.mirror = mirror
    user.run(MODEL)
    snapshot = user.repo / "snapshots" / hub.commit
    assert user.out == f"{snapshot}\n"
    assert user.ref.read_text() == hub.commit
    for name, content in FILES.items():
        assert os.readlink(snapshot / name) == f"../../blobs/{etag_of(name, content)}"
        assert (snapshot / name).read_bytes() == content
    assert len(list((user.repo / "blobs").iterdir())) == len(FILES)
    assert user.lock.exists()
    # `git hash-object /dev/null`
    assert (user.repo / "blobs" / "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391").exists()

    absent = {path.name for path in user.repo.glob(f".no_exist/{hub.commit}/*")}
    optional = {"generation_config.json", "special_tokens_map.json", "chat_template.json"}
    assert absent == (set() if mirror else optional)
    assert [line.split()[2] for line in user.err.splitlines()] == list(FILES)
    assert hub.bodies[-1] == (WEIGHTS, None)


@either_server
def test_a_repeat_downloads_and_writes_nothing(hub, user, mirror):
    hub.mirror = mirror
    first = user.pull()
    assert first == {
        "model": MODEL,
        "revision": "main",
        "commit": hub.commit,
        "folder": first["folder"],
        "downloaded_bytes": sum(map(len, FILES.values())),
        "offline": False,
    }
    before = user.tree()
    hub.front.requests.clear()
    assert user.pull() == first | {"downloaded_bytes": 0}
    assert [request.name for request in hub.front.requests if request.method != "HEAD"] == ["list"]
    assert (user.tree(), user.err) == (before, "")


@either_server
def test_each_shard_comes_once(hub, user, mirror, tmp_path):
    hub.mirror = mirror
    one, two = tiny.write_model(tmp_path / "model", n_shards=2).glob("*.safetensors")
    shards = {"m-1-of-2.safetensors": one.read_bytes(), "m+2-of-2.safetensors": two.read_bytes()}
    files = SMALL | {INDEX: index_of(*shards, *shards)} | shards
    hub.push(MODEL, files)
    user.pull(files=files)
    assert sorted(name for name, _ in hub.bodies) == sorted(n for n in files if files[n])


def test_a_new_commit_fetches_only_what_changed(hub, user):
    user.pull()
    files = FILES | {"config.json": FILES["config.json"] + b" "}
    commit = hub.push(MODEL, files)
    assert user.pull(files=files)["downloaded_bytes"] == len(files["config.json"])
    assert user.ref.read_text() == commit


def test_a_snapshot_of_plain_files_is_kept(hub, user):
    snapshot = user.repo / "snapshots" / hub.commit
    snapshot.mkdir(parents=True)
    (snapshot / WEIGHTS).write_bytes(CONTENT)
    user.pull()
    assert ranges(hub) == []


@pytest.mark.parametrize("damage", ["cut", "removed", "ref"])
def test_a_damaged_cache_is_mended(hub, user, damage):
    user.pull()
    {
        "cut": lambda: os.truncate(user.blob, 10),
        "removed": user.blob.unlink,
        "ref": lambda: user.ref.write_text("junk"),
    }[damage]()
    user.pull()
    assert user.ref.read_text() == hub.commit


def test_hf_hub_cache_moves_the_cache(hub, user, tmp_path):
    user.run(MODEL, env={"HF_HUB_CACHE": "elsewhere/"}, cwd=tmp_path)
    expected = tmp_path.resolve() / "elsewhere" / user.repo.name / "snapshots" / hub.commit
    assert user.out == f"{expected}\n"
    assert not user.home.exists()


# Names and revisions


def test_the_default_model_needs_no_id(hub, user):
    default = re.search(r'DEFAULT_MODEL "(.*)"', (BUILD / "config.h").read_text())[1]
    hub.push(default, FILES)
    user.run("--json")
    assert json.loads(user.out)["model"] == default


def test_a_pasted_address_is_an_id(hub, user):
    user.pull(f"https://huggingface.co/{MODEL}", env={"HF_ENDPOINT": hub.url + "/"})


def test_revisions_leave_main_alone(hub, user):
    files = FILES | {"config.json": FILES["config.json"] + b" "}
    commit = hub.push(MODEL, files, "refs/pr/1")
    user.pull(f"{MODEL}@{hub.commit}")
    assert not (user.repo / "refs").exists()
    user.pull(f"{MODEL}@refs/pr/1", files)
    assert (user.repo / "refs/refs/pr/1").read_text() == commit
    user.fail("no branch, tag or commit 'v9'", f"{MODEL}@v9")


@either_server
def test_a_push_in_mid_pull_never_mixes_commits(hub, user, mirror):
    def push(reply):
        hub.push(MODEL, FILES | {WEIGHTS: b"newer"})
        return reply

    hub.mirror = mirror
    hub.inject("HEAD", "tokenizer.json", push)
    if mirror:
        user.fail("'main' changed from commit")
    else:
        assert user.pull()["commit"] == hub.commit


@pytest.mark.parametrize(
    "args",
    [["--bogus"], ["-xq"], ["--json=1"], ["a/b", "c/d"], [""], ["../x"], ["a/b/c"], ["a/b@../x"]],
    ids=" ".join,
)
def test_bad_usage_asks_nothing_of_the_hub(hub, user, args):
    user.run(*args, status=2)
    assert user.err.startswith("kvctl: ")
    assert user.err.endswith(
        "kvctl pull [--force] [--json] [-q|--quiet] [--system] [ID[:TAG][@REVISION]]\n"
    )
    assert (user.out, hub.front.requests) == ("", [])


# Refusals


@either_server
@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", WEIGHTS])
def test_an_unusable_model_is_refused_before_any_download(hub, user, mirror, name):
    hub.mirror = mirror
    hub.push(MODEL, {key: FILES[key] for key in FILES if key != name})
    user.fail(name)
    assert hub.bodies == []
    assert not user.home.exists()


@either_server
def test_an_unknown_model_is_explained(hub, user, mirror):
    hub.mirror = mirror
    user.fail("check the spelling", "acme/absent")
    assert len(hub.front.requests) == 1


@pytest.mark.parametrize(
    ("index", "words"),
    [
        (index_of("a.safetensors", "b.safetensors"), "no b.safetensors"),
        (index_of("a.safetensors", "../../b.safetensors"), "not a plain NAME.safetensors"),
        (index_of(), "no weight_map"),
        (b"<html>", "invalid JSON"),
    ],
    ids=["missing", "outside", "empty", "broken"],
)
def test_a_bad_index_is_refused_before_any_shard(hub, user, index, words):
    hub.push(MODEL, SMALL | {INDEX: index, "a.safetensors": CONTENT})
    user.fail(words)
    assert hub.storage.requests == []


@pytest.mark.parametrize(
    ("header", "value", "words"),
    [
        ("ETag", '"../../../escape"', "no checksum"),
        ("ETag", '"' + "a" * 65 + '"', "no checksum"),
        ("ETag", '"' + "../" * 13 + 'a"', "no checksum"),
        ("ETag", None, "no checksum"),
        ("X-Repo-Commit", "../../../escape", "does not answer as a model hub"),
        ("X-Repo-Commit", "a\x1b[2J", "'a?[2J'"),
        ("X-Repo-Commit", None, "does not answer as a model hub"),
        ("X-Linked-Size", "-1", "no size"),
        ("Content-Length", None, "no size"),
    ],
)
def test_bad_headers_name_no_file(hub, user, header, value, words):
    hub.mirror = True
    hub.inject("HEAD", "config.json", set_headers({header: value}))
    user.fail(words)
    assert not user.home.exists()


def test_a_weak_etag_is_read(hub, user):
    hub.mirror = True
    hub.inject("HEAD", WEIGHTS, set_headers({"ETag": f'W/"{user.blob.name}"'}))
    user.pull()


@pytest.mark.parametrize(
    ("variable", "value"),
    [("HF_ENDPOINT", "file:///"), ("HF_HUB_DOWNLOAD_TIMEOUT", "soon"), ("HF_TOKEN", "a\nsecret")],
)
def test_a_bad_variable_is_named(hub, user, variable, value):
    user.fail(variable, env={variable: value})
    assert "secret" not in user.err
    assert hub.front.requests == []


# Tokens, redirects and certificates


def test_a_gated_model_says_what_to_do(hub, user):
    hub.token = "hf_right"
    user.fail(f"accept its terms at {hub.url}/{MODEL}, and set HF_TOKEN")
    user.fail("check that your token", env={"HF_TOKEN": "hf_wrong"})
    assert "hf_wrong" not in user.err


@pytest.mark.parametrize("stored", [False, True])
def test_the_token_stays_with_the_hub(hub, user, stored):
    hub.token = "hf_right"
    hub.push("acme/new-name", FILES)
    hub.renamed[MODEL] = "acme/new-name"
    user.home.mkdir()
    (user.home / "token").write_text("hf_right\r\n" if stored else "hf_outranked")
    user.pull(env={} if stored else {"HF_TOKEN": "hf_right"})
    assert [request.headers.get("authorization") for request in hub.storage.requests] == [None] * 2


def test_the_token_does_not_follow_to_another_host_or_back(hub, user):
    here = f"{hub.url}/{MODEL}/resolve/main/config.json"
    there = here.replace("127.0.0.1", "localhost")
    hub.inject("HEAD", "config.json", *(answer(302, {"Location": url}) for url in (there, here)))
    user.pull(env={"HF_TOKEN": "hf_x"})
    sent = [request.headers.get("authorization") for request in hub.front.requests[:3]]
    assert sent == ["Bearer hf_x", None, None]


def test_redirects_are_bounded_and_stay_on_the_web(hub, user, tmp_path):
    hub.inject("GET", WEIGHTS, answer(302, {"Location": (tmp_path / "local").as_uri()}))
    user.fail("not an http or https address")
    hub.renamed[MODEL] = MODEL
    user.fail("redirects more than")


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl program")
    folder = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mock"
        " -addext subjectAltName=IP:127.0.0.1 -keyout key -out certificate"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "certificate", folder / "key")
    return context, str(folder / "certificate")


@pytest.mark.parametrize("variable", ["CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_certificates_are_checked(user, tls, variable):
    context, certificate = tls
    with MockHub(context) as secure:
        secure.push(MODEL, FILES)
        user.env["HF_ENDPOINT"] = secure.url
        user.fail("cannot trust")
        user.pull(env={variable: certificate})


def test_the_token_does_not_follow_to_another_scheme(user, tls):
    context, certificate = tls
    with MockHub(context) as secure:
        secure.push(MODEL, FILES)
        plain = f"{secure.url}/{MODEL}/resolve/main/config.json".replace("https:", "http:")
        secure.inject("HEAD", "config.json", answer(302, {"Location": plain}))
        user.pull(env={"HF_ENDPOINT": secure.url, "HF_TOKEN": "x", "CURL_CA_BUNDLE": certificate})
    sent = [request.headers.get("authorization") for request in secure.front.requests[:2]]
    assert sent == ["Bearer x", None]


# Output


def test_help_and_quiet(user):
    user.run("--help")
    assert user.out.startswith("usage: kvctl pull ")
    user.run(MODEL, "-q")
    assert (user.out.count("\n"), user.err) == (1, "")


def test_a_write_error_is_an_error(user):
    with open("/dev/full", "w") as full:
        user.run(MODEL, status=1, stdout=full)
    assert "cannot write to standard output: No space left" in user.err


def test_a_closed_pipe_is_an_error_and_no_signal(user):
    reader, writer = os.pipe()
    os.close(reader)
    user.run(MODEL, status=1, stdout=writer, stderr=writer)
    os.close(writer)
    assert user.ref.exists()


def test_progress_never_lands_in_a_file(user):
    user.pull(preexec_fn=lambda: os.close(2))
    assert {path.stat().st_size for path in user.lock.parent.iterdir()} == {0}


@pytest.mark.parametrize(("columns", "env"), [(80, {}), (120, {"NO_COLOR": "1"}), (10, {})])
def test_a_terminal_gets_a_bar_that_fits(hub, user, clock, columns, env):
    hub.inject("GET", WEIGHTS, slow_download(user, clock, 0.4))
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    process = user.start(MODEL, stderr=terminal, env=env | clock.env)
    os.close(terminal)
    shown = ""
    with suppress(OSError):  # EIO, once the program has gone.
        while chunk := os.read(screen, 4096):
            shown += chunk.decode()
    os.close(screen)
    user.finish(process)

    plain = re.sub(r"\x1b\[\d*m", "", shown)
    assert max(map(len, plain.splitlines())) < columns
    assert "100%" in plain
    if columns >= 80:
        assert re.search(
            r"model.safetensors +\[=* +\] +\d+% of 293 KiB .*B/s +\d+:\d\d left", plain
        )
        assert (plain == shown) == ("NO_COLOR" in env)
