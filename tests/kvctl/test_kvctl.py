"""kvctl as a shell uses it: stdin, stdout, stderr, exit statuses and the private daemon."""

import json
import os
import pty
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import tiny
from support.daemon import Client
from support.holds import occupy
from support.kvctl import Kvctl, user
from support.status import status_when

pytest_plugins = ["support.kvctl"]


def assert_asks(kvctl, words, stdin, **request):
    """Checks that kvctl sends this request, by its logprobs, which depend on every prompt token."""
    got = kvctl.json("gen", "-n4", "--logprobs", "--ignore-eos", *words, stdin=stdin)
    expected = kvctl.client.generate(max_tokens=4, logprobs=True, ignore_eos=True, **request)
    assert (got["tokens"], got["logprobs"]) == (expected["tokens"], expected["logprobs"])


@pytest.mark.parametrize(
    ("words", "stdin", "prompt"),
    [
        ([], b"one\n", "one"),
        ([], b"one\n\n", "one\n"),
        ([], b"one\r\n", "one"),
        ([], b"one\r", "one"),
        (["two", "words"], None, "two words"),
        (["two"], b"one\n", "one\n\ntwo"),
        (["two"], b"one\n\n", "one\n\n\ntwo"),
        (["two", "--no-stdin"], b"one\n", "two"),
        (["--", "-two"], None, "-two"),
        ([], b"a\0b", "a\0b"),
        ([], "é😀\n".encode("utf-8-sig"), "é😀"),
        ([], "é😀\r\n".encode("utf-16"), "é😀"),
        ([], b"\xfe\xff" + "é😀".encode("utf-16-be"), "é😀"),
    ],
)
def test_the_prompt(kvctl, words, stdin, prompt):
    assert_asks(kvctl, words, stdin, messages=user(prompt))
    assert "warning" not in kvctl.err


def test_raw_keeps_the_last_newline(kvctl):
    assert_asks(kvctl, ["--raw"], b"one</s>\n", tokens=[tiny.BOS, *b"one", tiny.EOS, 10])


def test_files_system_and_messages(kvctl, tmp_path):
    earlier = [*user("earlier"), {"role": "assistant", "content": "yes"}]
    (tmp_path / "a").write_text("A\n")
    (tmp_path / "b").write_text("B")
    (tmp_path / "m").write_text(json.dumps(earlier, indent=1), "utf-16", newline="\r\n")
    words = [
        "-f",
        tmp_path / "a",
        "-f",
        tmp_path / "b",
        "-s",
        "S",
        "--messages",
        tmp_path / "m",
        "Q",
    ]
    messages = [{"role": "system", "content": "S"}, *earlier, *user("A\n\nB\n\nin\n\nQ")]
    assert_asks(kvctl, words, b"in\n", messages=messages)


def test_sampling_flags(kvctl):
    keys = {"temperature": 3, "top_k": 99, "top_p": 0.9, "min_p": 0.01, "seed": 2**62}
    keys |= {"repeat_penalty": 1.5, "presence_penalty": -9, "frequency_penalty": 0.5}
    words = [f"--{key.replace('_', '-')}={value}" for key, value in keys.items()]
    assert_asks(kvctl, [*words, "--priority=batch"], b"hi", messages=user("hi"), **keys)


def test_stdout_has_the_answer_and_nothing_else(thinker):
    assert thinker("gen", "q", "-u") == b"forty-two\n"
    assert thinker.err.startswith("hm\n") and "6 out" in thinker.err and "\033" not in thinker.err
    assert thinker("gen", "q", "--stop", "x", "--stop", "y-") == b"fort\n"


def test_json(thinker):
    result = thinker.json("gen", "q", "--seed", "7", "--no-cache")
    assert " ".join(result) == "model text reasoning tokens finish seed usage timing"
    assert (result["text"], result["reasoning"], result["seed"]) == ("forty-two", "hm", 7)
    assert thinker.err == ""
    assert thinker.json("status")["kv"]["cached"] == 0


@pytest.mark.parametrize(("no_color", "dim"), [("", True), ("1", False)])
def test_colour_on_a_terminal(thinker, no_color, dim):
    ours, theirs = pty.openpty()
    thinker.env["NO_COLOR"] = no_color
    assert thinker.start("gen", "q", stdin=theirs, stderr=theirs).communicate()[0] == b"forty-two\n"
    assert (b"\033[2mhm" in os.read(ours, 1000)) == dim
    os.close(ours)
    os.close(theirs)


def test_a_reply_that_is_cut_off_says_so(kvctl_for, model):
    kvctl = kvctl_for(model, "--context", 40)
    kvctl("gen", "q", "-n2", "--ignore-eos")
    assert "--max-tokens" in kvctl.err
    kvctl("gen", "q", "--ignore-eos", status=1)
    assert "end of the context" in kvctl.err
    kvctl("gen", "q" * 100, status=1)
    assert "--truncate" in kvctl.err
    kvctl("gen", "q" * 100, "--truncate", "-n2")
    assert "was cut by" in kvctl.err


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ([], 2, "command"),
        (["dance"], 2, "'dance'"),
        (["gen"], 2, "empty"),
        (["gen", "q", "--colour"], 2, "--colour is not an option"),
        (["gen", "q", "-zu"], 2, "-z is not an option"),
        (["gen", "q", "-n"], 2, "-n needs a value"),
        (["gen", "q", "-t", "0,7"], 2, "--temperature: '0,7'"),
        (["gen", "q", "--top-p", "2"], 2, "from 0 to 1"),
        (["gen", "q", "--think", "maybe"], 2, "off or on"),
        (["gen", "q", "--raw", "-s", "x"], 2, "--raw"),
        (["gen", "q", "-f", "absent"], 1, "absent"),
        (["gen", "--messages", __file__], 1, "line 1"),
        (["gen", "q", "-m", "no/such"], 1, "kvctl pull no/such"),
        (["--socket", "absent", "gen", "q"], 69, "absent"),
        (["gen", "- item"], 2, "put -- before"),
        (["-m", "x", "gen"], 2, "command comes before"),
        (["status", "extra"], 2, "'extra'"),
        (["template"], 2, "--messages"),
    ],
)
def test_mistakes(kvctl, words, status, said):
    assert (kvctl(*words, status=status), said in kvctl.err) == (b"", True), kvctl.err


def test_busy_and_timeout(kvctl_for, endless):
    kvctl = kvctl_for(endless, "--max-seqs", 1, "--max-queue", 0)
    kvctl("gen", "q", "--ignore-eos", "--timeout", "50ms", status=1)
    assert "timed out" in kvctl.err
    occupy(kvctl.client)
    kvctl("gen", "q", status=75)


def test_a_pipe_that_is_empty_or_silent(kvctl):
    kvctl("gen", "q", "-n1", stdin=b"")
    assert "stdin was empty" in kvctl.err
    with kvctl.start("gen", "q", "-n1", stdin=subprocess.PIPE) as process:
        assert b"--no-stdin" in process.stderr.readline()
        process.communicate(b"late")
    assert process.returncode == 0


@pytest.mark.parametrize("ending", [signal.SIGPIPE, signal.SIGINT])
def test_head_and_ctrl_c_cancel_quietly(kvctl_for, endless, ending):
    kvctl = kvctl_for(endless)
    default = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with kvctl.start("gen", "q", "--ignore-eos", **default) as process:
        process.stdout.read(1)
        process.stdout.close() if ending == signal.SIGPIPE else process.send_signal(ending)
        assert (process.wait(60), process.stderr.read()) == (-ending, b"")
    status_when(kvctl.client, lambda status: status["kv"]["active"] == 0)


def test_a_reader_that_leaves_during_the_prompt_ends_it(kvctl_for, endless):
    with kvctl_for(endless).start("gen", stdin=subprocess.PIPE) as process:
        process.stdout.close()
        process.stdin.write(b"x" * 900_000)
        process.stdin.close()
        assert process.wait(60) == -signal.SIGPIPE


@pytest.mark.parametrize("words", [["gen", "q"], ["status"], ["tokenize"], ["--help"]])
def test_a_full_disk_is_an_error(thinker, words):
    with open("/dev/full", "wb") as full:
        thinker(*words, stdout=full, status=1)
    assert "No space left" in thinker.err


def test_tokenize_and_back(kvctl):
    assert kvctl("tokenize", stdin=b"hi</s>\n") == b"104 105 257 10\n"
    assert kvctl.json("tokenize", stdin=b"hi") == {"tokens": [104, 105]}
    assert kvctl("tokenize", stdin=b"") == b"\n"
    assert kvctl("tokenize", "--decode", stdin=b"[104, 0]\r\n257") == b"h\0</s>"
    kvctl("tokenize", "--decode", stdin=b"104 hi", status=1)
    assert "'hi'" in kvctl.err


def test_template_with_tools(kvctl_for, model, tmp_path):
    (tmp_path / "t.jinja").write_text("{{ tools | tojson }} {{ messages }} {{ enable_thinking }}")
    tools = [{"name": "é/", "z": 1.0, "a": [None, True, -3]}]
    (tmp_path / "tools").write_text(json.dumps(tools))
    kvctl = kvctl_for(model, "--chat-template", tmp_path / "t.jinja")
    words = ["template", "--messages", "-", "--tools", tmp_path / "tools", "--think", "off"]
    got = kvctl(*words, stdin=json.dumps(user("q")).encode())
    saved = json.dumps({"messages": user("q"), "tools": tools}).encode()
    assert (kvctl(*words[:3], *words[5:], stdin=saved), kvctl.err) == (got, "")
    assert got.decode() == f"{json.dumps(tools, ensure_ascii=False)} {user('q')} False"


def test_tools_that_the_template_ignores_still_reach_the_model(kvctl, tmp_path):
    (tmp_path / "m").write_text(json.dumps(user("q")))
    words, tools = ["--messages", tmp_path / "m", "--tools", "-"], b'[{"name": "weather"}]'
    prompt = kvctl("template", *words, stdin=tools)
    assert b'{"name": "weather"}' in prompt
    assert prompt == kvctl("template", *words, "--tool-choice=auto", stdin=tools)
    flags = ["-n2", "--logprobs", "--ignore-eos"]
    raw = kvctl.json("gen", "--raw", *flags, stdin=prompt)
    assert kvctl.json("gen", *words, *flags, stdin=tools)["logprobs"] == raw["logprobs"]


def test_status_and_models(kvctl, model, tmp_path):
    kvctl.env["HF_HOME"] = str(tmp_path)
    repo = tmp_path / "hub" / "models--some--tiny"
    (repo / "snapshots").mkdir(parents=True)
    (repo / "refs").mkdir()
    (repo / "refs" / "main").write_text("a" * 40)
    tiny.write_model(repo / "snapshots" / ("a" * 40))
    rows = [(row["name"], row["loaded"]) for row in kvctl.json("models")["models"]]
    assert rows == [("some/tiny", False), (str(model), True)]
    assert kvctl("models").startswith(b"some/tiny ")
    kvctl("gen", "q", "-m", "some/tiny", status=1)
    assert "started with another cache" in kvctl.err
    status = kvctl.json("status")
    assert (status["backend"], status["threads"], status["kv"]["page_tokens"]) == ("cpu", 2, 16)
    assert str(model).encode() in kvctl("status")


@pytest.mark.skipif(os.path.exists("/run/kvserved/kvserved.sock"), reason="has a system daemon")
def test_many_at_once_start_one_private_daemon(model):
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        kvctl = Kvctl(XDG_RUNTIME_DIR=home, XDG_STATE_HOME=home, HF_HOME=home)
        assert (kvctl("models"), list(home.iterdir())) == (b"", [])
        inherited, kept = os.pipe()
        words = ["gen", "-m", model.name, "-n3", "--ignore-eos", "q"]
        processes = [kvctl.start(*words, cwd=model.parent, pass_fds=[kept]) for _ in range(6)]
        os.close(kept)
        replies = {process.communicate(timeout=120)[0] for process in processes}
        client = Client(home / "kvserved.sock")
        pid = client.call("status")["pid"]
        try:
            assert len(replies) == 1 and all(process.returncode == 0 for process in processes)
            assert os.read(inherited, 1) == b"" and os.getsid(pid) != os.getsid(0)
            kvctl("gen", "q", status=1)
            assert "kvctl pull" in kvctl.err
        finally:
            os.close(inherited)
            client.close()
            kvctl("stop")
        log = (home / "kvserved.sock.log").read_text()
        assert log.count("listening") == 1 and log.endswith("a client asked it to\n")
        assert (kvctl("stop"), "no daemon" in kvctl.err) == (b"", True)

        kvctl.env["XDG_STATE_HOME"] = "/dev/null"
        kvctl("status", status=69)
        assert "/dev/null" in kvctl.err
