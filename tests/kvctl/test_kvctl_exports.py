"""kvctl session export and import: the stored format, and files as people really have them."""

import base64
import json
import resource
import signal

import pytest

from support import tiny
from support.kvctl import assistant, system, user
from support.paths import DATA, SANITIZED

pytest_plugins = ["support.kvctl"]

VERSION_1 = DATA / "session-v1.json"
TALK = system("Sé brief.") + user('a "😀"\0\\') + assistant("b\r\nc")
TURN = ["-n8", "--ignore-eos", "--logprobs"]


@pytest.fixture
def source(kvctl):
    """A Kvctl whose daemon has a session `s` of two turns."""
    kvctl("gen", "-S", "s", "-s", "Be brief.", *TURN, "What is in the first room? é😀")
    kvctl("gen", "-S", "s", *TURN, "And in the second?")
    return kvctl


def export(kvctl, *words):
    return json.loads(kvctl("session", "export", *words))


def test_the_format(source):
    plain = export(source, "s")
    assert " ".join(plain) == "format version name model messages generated"
    assert (plain["format"], plain["version"], plain["name"]) == ("kvserved-session", 1, "s")
    assert plain["messages"] == source.messages("s")
    assert [entry and len(entry["ids"]) for entry in plain["generated"]] == [None, None, 8, None, 8]

    full = export(source, "--kv", "-c")
    number = source.client.send("session_export", session="s", kv=True)
    source.client.wait(number)
    pages = [event["page"] for event in source.client.events[number] if "page" in event]
    assert pages and full == plain | {"pages": [base64.b64encode(page).decode() for page in pages]}


def test_version_1_opens(kvctl):
    stored = json.loads(VERSION_1.read_bytes())
    summary = kvctl.json("session import", VERSION_1)
    assert summary["pages"] + summary["pages_refused"] == len(stored["pages"]) > 0
    again = export(kvctl, stored["name"])
    assert (again["messages"], again["generated"]) == (stored["messages"], stored["generated"])
    assert kvctl.json("gen", "-c", *TURN, "more")["session"] == stored["name"]


REWRITES = {
    "as it is": lambda text: text,
    "sorted": lambda text: json.dumps(json.loads(text), indent=4, sort_keys=True).encode(),
    "pages first": lambda text: json.dumps(dict(reversed(json.loads(text).items()))).encode(),
    "more keys": lambda text: json.dumps({"a": 1} | json.loads(text) | {"z": [{}]}).encode(),
    "escaped": lambda text: text.replace(b"/", b"\\/"),
    "windows": lambda text: text.decode().replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("rewrite", REWRITES)
def test_another_daemon_carries_on_from_the_full_pages(source, kvctl_for, model, rewrite):
    text = source("session", "export", "s", "--kv")
    target = kvctl_for(model)
    summary = target.json("session import", "t", stdin=REWRITES[rewrite](text))
    assert (summary["pages"], summary["pages_refused"]) == (len(json.loads(text)["pages"]), 0)
    here = source.json("gen", "-S", "s", *TURN, "more")
    there = target.json("gen", "-S", "t", *TURN, "more")
    assert there["logprobs"] == here["logprobs"]
    assert there["usage"]["cached_tokens"] == here["usage"]["cached_tokens"] // 16 * 16 > 0


def test_bad_pages_and_an_unknown_model_cost_only_time(source, kvctl_for, model):
    stored = export(source, "s", "--kv")
    stored["pages"][-3:] = [stored["pages"][-1][:-9], "not base64!", None]
    target = kvctl_for(model)
    stdin = json.dumps(stored | {"model": "no/such"}).encode()
    assert target("session", "import", stdin=stdin).startswith(b"s: 2 turns")
    assert "3 pages will be recomputed" in target.err
    here, there = (kvctl.json("gen", "-S", "s", *TURN, "more") for kvctl in (source, target))
    assert there["logprobs"] == here["logprobs"]


def test_the_model_travels_as_a_hint(kvctl, kvctl_for, model, endless):
    kvctl("gen", "-S", "s", "-m", endless, *TURN, "What is in the first room?")
    text = kvctl("session", "export", "s", "--kv")
    target = kvctl_for(model)
    summary = target.json("session import", stdin=text)
    assert (summary["model"], summary["pages_refused"]) == (str(endless), 0)
    assert target.json("session import", "t", "-m", model, stdin=text)["model"] == str(model)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_messages_and_saved_requests(kvctl, tmp_path, encoding):
    """The long text takes several reads, whose boundaries fall inside characters."""
    talk = TALK + user("é😀日" * 100_000) + assistant("😀" * 100_000)
    request = {"model": "gpt-4o", "temperature": 1, "messages": talk, "tools": [{"name": "f"}]}
    for name, value in [("array", talk), ("request", request)]:
        text = "\ufeff" * (encoding == "utf-16-be") + json.dumps(
            value, indent=1, ensure_ascii=False
        )
        (tmp_path / "f").write_text(text, encoding, newline="\r\n")
        assert kvctl.json("session import", name, tmp_path / "f")["model"] is None
        assert kvctl.err.count("warning") == kvctl.err.count("tools") // 2 == (name == "request")
        assert kvctl.messages(name) == talk


def test_a_long_conversation(kvctl):
    talk = [message for i in range(10_000) for message in user(f"q{i}") + assistant(f"a{i}")]
    generated = [{"tokenizer": "f00d", "ids": [i]} if i % 2 else None for i in range(len(talk))]
    stdin = json.dumps({"messages": talk, "generated": generated}).encode()
    assert kvctl("session", "import", "s", stdin=stdin) == b"s: 10000 turns\n"
    stored = export(kvctl, "s")
    assert (stored["messages"], stored["generated"]) == (talk, generated)


def test_latin1_is_refused_until_it_is_named(kvctl):
    talk = user("x" * 300_000 + "é" * 300_000)
    stdin = json.dumps(talk, ensure_ascii=False).encode("latin-1")
    kvctl("session", "import", "s", stdin=stdin, status=1)
    assert f"byte {stdin.index(0xE9)};" in kvctl.err
    kvctl("session", "import", "s", "--encoding=latin1", stdin=stdin)
    assert kvctl.messages("s") == talk


def test_messages_that_were_edited_lose_their_ids(source):
    stored = export(source, "s")
    del stored["messages"][1:3]
    source("session", "import", "t", stdin=json.dumps(stored).encode())
    assert "`generated`" in source.err and export(source, "t")["generated"] == [None] * 3


@pytest.mark.parametrize(
    ("stdin", "said"),
    [
        (b" \n", "stdin is empty"),
        (b"hello", "line 1, column 1"),
        (b'{"messages":\n [] "a": 1}', "line 2, column 5: expected ','"),
        (b"{1: 2}", "expected '\"'"),
        (b"[] []", "more follows"),
        (b'{"prompt": "q"}', "array of messages"),
        (b'[{"role": "oracle", "content": "q"}]', "oracle"),
        (b'{"format": "kvserved-session", "messages": []}', "valid version"),
        (b'{"format": "kvserved-session", "pages": [{}], "version": 2}', "version 2"),
        (b'{"pages": [], "pages": []}', "twice"),
    ],
)
def test_what_is_refused(kvctl, stdin, said):
    assert (kvctl("session", "import", "s", stdin=stdin, status=1), said in kvctl.err) == (
        b"",
        True,
    )
    assert kvctl.err.count("\n") == 1 and kvctl.json("session list") == {"sessions": []}


def test_an_export_that_is_cut_short_stores_nothing(source):
    text = source("session", "export", "s", "--kv").rstrip()
    for size in [*range(1, len(text), len(text) // 20), len(text) - 2, len(text) - 1]:
        source("session", "import", "t", stdin=text[:size], status=1)
        assert "unexpected end of data" in source.err
    source("session", "import", "t", stdin=text)
    source("session", "import", "t", stdin=text, status=1)


def test_a_name_is_needed(kvctl):
    kvctl("session", "import", stdin=json.dumps(TALK).encode(), status=2)
    assert "import NAME" in kvctl.err
    kvctl("session", "import", "absent.json", status=1)
    assert "no file absent.json" in kvctl.err


def test_a_file_is_replaced_whole_or_not_at_all(source, tmp_path):
    path = tmp_path / "out.json"
    path.write_text("old")
    path.chmod(0o644)
    (tmp_path / "link").symlink_to(path)

    def fill_disk(action):
        signal.signal(signal.SIGXFSZ, action)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    words = ["session", "export", "--kv", "-o", tmp_path / "link"]
    source(*words, "absent", status=1)
    source(*words, "s", status=-signal.SIGXFSZ, preexec_fn=lambda: fill_disk(signal.SIG_DFL))
    source(*words, "s", status=1, preexec_fn=lambda: fill_disk(signal.SIG_IGN))
    assert "File too large" in source.err
    assert (path.read_text(), len(list(tmp_path.iterdir()))) == ("old", 2)

    assert source(*words, "s").startswith(b"s: 2 turns")
    assert (path.stat().st_mode & 0o777, len(list(tmp_path.iterdir()))) == (0o600, 2)
    assert path.read_bytes() == source("session", "export", "--kv", "s")
    source("session", "export", "s", "-o", "/dev/full", status=1)
    assert "No space left" in source.err


@pytest.mark.skipif(SANITIZED, reason="a sanitizer maps more than the limit")
def test_pages_pass_through_little_memory(kvctl_for, tmp_path):
    shape = {"num_hidden_layers": 16, "num_key_value_heads": 4, "head_dim": 128}
    folder = tiny.write_model(tmp_path / "wide", shape)
    source, limit = kvctl_for(folder), 12 << 20
    small = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))}
    source("gen", "-S", "s", "-n1", "x" * 1000)

    with source.start("session", "export", "s", "--kv", **small) as exporter:
        target = kvctl_for(folder)
        target.env["TMPDIR"] = "/dev/null"
        piped = json.loads(
            target.start(
                "session", "import", "--json", stdin=exporter.stdout, **small
            ).communicate()[0]
        )
    text = REWRITES["sorted"](source("session", "export", "s", "--kv"))
    assert len(text) > 3 * limit and piped["pages"] == len(json.loads(text)["pages"])
    target("session", "import", "t", stdin=text, status=1)
    assert "TMPDIR" in target.err
    assert kvctl_for(folder).json("session import", stdin=text, **small)["pages"] == piped["pages"]
