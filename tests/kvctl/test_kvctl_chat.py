"""kvctl chat: on a terminal, and from a script."""

import json
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import tiny
from support.kvctl import Kvctl, assistant, system, user
from support.terminal import Terminal

pytest_plugins = ["support.kvctl"]

PASTE_ON, PASTE_OFF = "\033[?2004h", "\033[?2004l"
UP, LEFT, BACKSPACE, CTRL_C, CTRL_D = "\033[A", "\033[D", "\x7f", "\x03", "\x04"
ANSWER = assistant("forty-two")


class Chat(Terminal):
    def __enter__(self):
        self.opening = self.expect(PASTE_ON)
        return self

    def __exit__(self, failure, *rest):
        if not failure and self.status == 0:
            self.type(CTRL_D)
        super().__exit__(failure, *rest)

    def press(self, keys):
        """Gives what is printed between these keys and the next prompt."""
        self.type(keys)
        self.expect(PASTE_OFF)
        return self.expect(PASTE_ON)

    def enter(self, line):
        return self.press(line + "\r")


@pytest.fixture
def reciter(tmp_path):
    return tiny.write_reciter(tmp_path / "reciter", [b"forty", b"-two"])


@pytest.fixture
def talk(kvctl_for, tmp_path):
    def connect(folder):
        kvctl = kvctl_for(folder)
        kvctl.env |= {"XDG_STATE_HOME": str(tmp_path), "HOME": str(tmp_path)}
        return kvctl

    return connect


@pytest.fixture
def kvctl(talk, reciter):
    return talk(reciter)


def said(kvctl, name):
    return [message["content"] for message in kvctl.messages(name) if message["role"] == "user"]


def test_a_conversation_is_saved_under_the_printed_name(kvctl):
    with Chat(kvctl, "chat") as chat:
        name = re.search(r"new session ([\w-]+)", chat.opening)[1]
        reply = chat.enter("one")
        assert re.search(
            r"forty-two\r\n\033\[2m3 tokens, [\d.]+ a second; context 26 of 4096", reply
        )
        assert chat.enter("  ") == ""
    assert f"kept as session {name}" in chat.rest
    with Chat(kvctl, "chat", "-c") as chat:
        assert f"{name}, after 1 turn" in chat.opening
        chat.enter("two")
    assert kvctl.messages(name) == user("one") + ANSWER + user("two") + ANSWER


def test_editing_is_by_characters_whatever_the_locale(kvctl):
    with Chat(kvctl, "chat", "-S", "s") as chat:
        chat.enter(f"é😀日本{BACKSPACE}{LEFT}ü")
        assert "not valid UTF-8" in chat.press(b"a\xffb\xc3c\r")
        chat.press(b"abc\xe9d" + BACKSPACE.encode() * 2 + b"\r")
        assert chat.press("dropped" + CTRL_C).strip() == "\033[J"
        chat.enter("kept")
    assert said(kvctl, "s") == ["é😀ü日", "abc", "kept"]


def test_several_lines(kvctl):
    long = "\r".join(f"line {i}" for i in range(300))
    with Chat(kvctl, "chat", "-S", "s") as chat:
        chat.enter("<\033[200~a\rb\r\n\r\n\tc\n/exit\r\033[201~>")
        chat.enter("d\033\re")
        for line in ["f\\", "g", '"""', "/exit", "", "h\\", '"""', "dropped\\"]:
            chat.enter(line)
        chat.press(CTRL_C)
        chat.enter(f"\033[200~{long}\033[201~")
    expected = ["<a\nb\n\n\tc\n/exit\n>", "d\ne", "f\ng", "/exit\n\nh\\", long.replace("\r", "\n")]
    assert said(kvctl, "s") == expected


def test_history_is_what_was_said_in_the_latest_sessions(kvctl):
    with Chat(kvctl, "chat", "-S", "a") as first, Chat(kvctl, "chat", "-S", "b") as second:
        first.enter("é one\033\r\\ 😀")
        second.enter("//two")
    with Chat(kvctl, "chat", "-S", "c") as chat:
        chat.enter(UP + UP)
        chat.enter(UP + UP)
    assert said(kvctl, "c") == ["é one\n\\ 😀", "/two"]
    with Chat(kvctl, "chat", "-S", "a") as chat:
        chat.enter(UP)
    assert said(kvctl, "a") == ["é one\n\\ 😀"] * 2


def test_text_that_was_taken_back_is_in_no_history(kvctl, tmp_path):
    with Chat(kvctl, "chat", "-S", "a") as chat:
        for line in ["kept", "secret1", "secret2", "/undo", "/fork b", "secret3"]:
            chat.enter(line)
    kvctl("session", "rewind", "a")
    kvctl("session", "rm", "b")
    with Chat(kvctl, "chat", "-S", "c") as chat:
        chat.enter(UP)
    assert said(kvctl, "c") == ["kept"]
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize("words", [["chat"], ["session", "rm", "s"], ["session", "rewind", "s"]])
def test_the_history_file_of_earlier_releases_is_removed(kvctl, tmp_path, words):
    kvctl("gen", "-S", "s", "secret")
    (tmp_path / "kvctl").mkdir()
    (tmp_path / "kvctl" / "history").write_text("_HiStOrY_V2_\nsecret\n")
    kvctl(*words)
    assert list((tmp_path / "kvctl").iterdir()) == []


def test_ctrl_c_stops_the_reply_and_not_the_program(talk, endless):
    kvctl = talk(endless)
    kvctl("gen", "-S", "s", "-n2", "one")
    before = kvctl.messages("s")
    with Chat(kvctl, "chat", "-S", "s", "--ignore-eos") as chat:
        for line in ["two", "/retry"]:
            chat.type(line + "\r")
            chat.expect(PASTE_OFF)
            chat.expect("\ufffd")
            chat.type(CTRL_C)
            assert "the session is unchanged" in chat.expect(PASTE_ON)
    assert kvctl.messages("s") == before


def test_retry_after_a_failure_sends_that_message(talk, reciter, tmp_path):
    kvctl = talk(reciter)
    with Chat(kvctl, "chat", "-S", "s", "-s", "S", "-m", tmp_path / "late") as chat:
        assert "late" in chat.enter("one")
        tiny.write_reciter(tmp_path / "late", [b"here"])
        assert "here" in chat.enter("/retry")
    assert kvctl.messages("s") == system("S") + user("one") + assistant("here")


def test_a_mistake_does_not_end_it(kvctl):
    mistakes = {
        "/dance": "no command /dance",
        "/retry": "nothing to retry",
        "/undo": "nothing to undo",
        "/undo x": "'x'",
        "/fork": "nothing to fork",
        "/file absent": "absent",
        "/file": "needs the path",
        "/exit now": "takes no argument",
        "/help": "/retry",
    }
    with Chat(kvctl, "chat") as chat:
        for line, answer in mistakes.items():
            assert answer in chat.enter(line)
    assert "kept" not in chat.rest and kvctl.json("session list") == {"sessions": []}


def test_a_signal_leaves_the_terminal_as_it_was(kvctl):
    with Chat(kvctl, "chat", status=-signal.SIGTERM) as chat:
        chat.process.terminate()
        chat.expect(PASTE_OFF)


def test_escape_codes_in_a_reply_do_not_reach_the_terminal(talk, tmp_path):
    kvctl = talk(tiny.write_reciter(tmp_path / "rude", [b"\033]0;title\a"]))
    with Chat(kvctl, "chat") as chat:
        assert "\\x1b]0;title\\x07" in chat.enter("one")
    assert kvctl("gen", "one") == b"\033]0;title\a\n"


def test_commands_from_a_script(kvctl, tmp_path):
    (tmp_path / "a").write_text("A\n")
    (tmp_path / "b c").write_text("B\n")
    lines = ["one", "/system Be brief.", "/file ~/b c", "two", "/system", "/fork t", "//undo"]
    lines += ["/usr/bin is?", "wrong", "worse", "/undo 2", "/exit", "never"]
    script = "\r\n".join(lines).encode("utf-16")
    assert kvctl("chat", "-S", "s", "-f", tmp_path / "a", stdin=script) == b"forty-two\n" * 6
    assert "\nBe brief.\n" in kvctl.err and "\033" not in kvctl.err
    start = system("Be brief.") + user("A\n\none") + ANSWER + user("B\n\ntwo") + ANSWER
    assert kvctl.messages("s") == start
    assert kvctl.messages("t") == start + user("/undo") + ANSWER + user("/usr/bin is?") + ANSWER
    assert not (tmp_path / "kvctl").exists()


def test_retry_replaces_the_last_reply(talk, model):
    kvctl = talk(model)
    flags = ["-n6", "--ignore-eos", "-t2"]
    kvctl("chat", "-S", "s", "-s", "S", *flags, "--seed=1", stdin=b"one\n/retry\ntwo")
    before = kvctl.messages("s")
    result = kvctl.json("chat", "-c", *flags, "--seed=2", stdin=b"/retry\n")
    assert result["text"] != before[-1]["content"] and len(before) == 5
    assert kvctl.messages("s") == before[:-1] + assistant(result["text"])


def test_retry_keeps_what_led_to_the_reply(kvctl):
    turn = user("a") + user("b") + assistant("call") + [{"role": "tool", "content": "42"}]
    start = system("S") + user("first") + assistant("reply") + turn
    kvctl("session", "import", "s", stdin=json.dumps(start + assistant("old")).encode())
    kvctl("chat", "-c", stdin=b"/retry\n")
    assert kvctl.messages("s") == start + ANSWER


@pytest.mark.parametrize(
    ("words", "stdin", "status", "complaint"),
    [
        (["-c"], b"one\n", 1, "session"),
        (["-t", "hot"], b"one\n", 2, "--temperature"),
        (["--raw"], b"one\n", 2, "--raw is not an option"),
        (["hello"], b"one\n", 2, "takes no argument"),
        ([], b"/file absent\none\n", 1, "absent"),
        ([], b"x" * 5000 + b"\none\n", 1, "4096"),
    ],
    ids=range(6),
)
def test_a_script_ends_at_its_first_failure(kvctl, words, stdin, status, complaint):
    assert (kvctl("chat", *words, stdin=stdin, status=status), complaint in kvctl.err) == (
        b"",
        True,
    )


@pytest.mark.skipif(Path("/run/kvserved/kvserved.sock").exists(), reason="has a system daemon")
def test_chat_outlives_the_daemon(reciter):
    with tempfile.TemporaryDirectory() as home:
        kvctl = Kvctl(XDG_RUNTIME_DIR=home, XDG_STATE_HOME=home, HF_HOME=home)
        words = ["chat", "-S", "s", "-m", reciter, "--json"]
        try:
            with kvctl.start(*words, stdin=subprocess.PIPE, bufsize=0) as process:
                for line in [b"a\n", b"b\n"]:
                    process.stdin.write(line)
                    assert json.loads(process.stdout.readline())["text"] == "forty-two"
                    kvctl("stop")
            assert process.returncode == 0 and said(kvctl, "s") == ["a", "b"]
        finally:
            kvctl("stop")
