"""kvctl map as a filter: one line out for each line in, whatever happens on either side."""

import codecs
import contextlib
import fcntl
import json
import os
import pty
import select
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from support import tiny
from support.holds import LONG_PROMPT
from support.kvctl import Kvctl, assistant, system, user
from support.paths import SANITIZED
from support.relay import Relay
from support.status import status_when
from support.terminal import TIMEOUT_S, Terminal
from support.timeouts import retry_with_longer_timeouts

pytest_plugins = ["support.kvctl"]

SHORT = ["-n4", "--ignore-eos"]
FOREVER = {"prompt": "slow", "max_tokens": 2**19}


@pytest.fixture
def says_ok(kvctl_for, tmp_path):
    """A Kvctl whose model answers everything with "ok"."""
    return kvctl_for(tiny.write_reciter(tmp_path / "parrot", [b"ok"]))


def lines_of(*items):
    return b"".join(json.dumps(item).encode() + b"\n" for item in items)


def results(kvctl, *words, **keys):
    out = kvctl("map", "--json", *words, **keys)
    return [json.loads(line) if line else None for line in out.split(b"\n")[:-1]]


def assert_asks(kvctl, words, stdin, *requests):
    """Checks that map sends these requests, by their logprobs. None stands for a blank line."""
    got = results(kvctl, *SHORT, "--logprobs", *words, stdin=stdin)
    usual = {"max_tokens": 4, "logprobs": True, "ignore_eos": True}
    requests = [{"messages": user(r)} if isinstance(r, str) else r for r in requests]
    expected = [r and kvctl.client.generate(**usual | r) for r in requests]
    assert [r and r["logprobs"] for r in got] == [r and r["logprobs"] for r in expected]


@contextlib.contextmanager
def running(kvctl, *words, **keys):
    with kvctl.start("map", *words, **{"stdin": subprocess.PIPE, "bufsize": 0} | keys) as process:
        try:
            yield process
        finally:
            process.kill()


def next_line(pipe):
    assert select.select([pipe], [], [], TIMEOUT_S)[0]
    return pipe.readline()


@contextlib.contextmanager
def relayed(kvctl, **keys):
    with Relay(kvctl.daemon, **keys) as relay:
        yield Kvctl(KVSERVED_SOCKET=relay.path), relay.log


def sent(log):
    return [frame for frame in log if frame.get("op") == "generate"]


def no_answer_before(n_begun):
    """An `edit` for a Relay that delays every answer until `n_begun` lines have had a token."""
    begun, held = set(), []

    def edit(event):
        if event["event"] == "token":
            begun.add(event["id"])
        if len(begun) >= n_begun:
            return [*(held.pop(0) for _ in range(len(held))), event]
        if "finish" not in event:
            return [event]
        held.append(event)
        return []

    return edit


def most_in_flight(log):
    flying, most = set(), 0
    for frame in log:
        if frame.get("op") == "generate":
            flying.add(frame["id"])
        elif frame.get("event") in ("done", "error"):
            flying.discard(frame["id"])
        most = max(most, len(flying))
    return most


def test_the_answers_are_those_of_gen(kvctl_for, talker):
    kvctl = kvctl_for(talker)
    words, lines = ["-n9", "-t1", "--seed=5"], [f"line {i * 'x'}" for i in range(12)]
    got = kvctl("map", *words, "Do", "this.", stdin="\n".join(lines).encode())
    each = [kvctl("gen", *words, "--no-cache", f"Do this.\n\n{line}") for line in lines]
    assert codecs.escape_decode(got)[0] == b"".join(each) and len(set(each)) > 6


def test_lines_keep_their_order_when_later_ones_end_first(kvctl_for, talker):
    sizes, answers = [300, 1, 150, 2, 1, 40], []

    def first_answer_last(event):
        if "finish" not in event:
            return [event]
        answers.append(event)
        return sorted(answers, key=lambda it: len(it["tokens"])) * (len(answers) == len(sizes))

    stdin = lines_of(*({"prompt": "p", "max_tokens": n, "id": [n]} for n in sizes))
    with relayed(kvctl_for(talker), edit=first_answer_last) as (kvctl, log):
        got = results(kvctl, "--jsonl", "--ignore-eos", stdin=stdin)
    assert [(r["line"], r["id"], len(r["tokens"])) for r in got] == [
        (i + 1, [n], n) for i, n in enumerate(sizes)
    ]
    assert [len(frame["tokens"]) for frame in log if "finish" in frame] != sizes


@pytest.mark.parametrize(
    ("stdin", "prompts"),
    [
        (b"", []),
        (b"a\nb", ["a", "b"]),
        (b"\na\n \t\n\r\n b \n", [None, "a", None, None, " b "]),
        (b"a\r\nb\rc\r\r\n\nd\r", ["a", "b", "c", None, None, "d"]),
        (b"a\0b\n\0\n", ["a\0b", "\0"]),
        ("é\n😀\n".encode("utf-8-sig"), ["é", "😀"]),
        ("éਊ\r\n\r\n😀".encode("utf-16"), ["éਊ", None, "😀"]),
        (b"\xfe\xff" + "é\n😀\n".encode("utf-16-be"), ["é", "😀"]),
        ("é\n😀\n".encode("utf-32"), ["é", "😀"]),
    ],
)
def test_stdin_as_people_save_it(kvctl, stdin, prompts):
    assert_asks(kvctl, [], stdin, *prompts)
    assert "warning" not in kvctl.err


def test_the_instruction_comes_first(kvctl, tmp_path):
    (tmp_path / "f").write_text("F\n")
    (tmp_path / "m").write_text(json.dumps(earlier := [*user("q"), *assistant("a")]))
    words = ["-s", "S", "--messages", tmp_path / "m", "-f", tmp_path / "f", "P"]
    assert_asks(kvctl, words, b"x\n", {"messages": [*system("S"), *earlier, *user("F\n\nP\n\nx")]})
    assert_asks(kvctl, ["--raw", "P"], b"x</s>\n", {"prompt": "P\n\nx</s>"})


def test_the_instruction_is_computed_once_in_a_full_batch(kvctl_for, model):
    with relayed(kvctl_for(model), edit=no_answer_before(64)) as (kvctl, log):
        stdin = b"".join(b"%d\n" % i for i in range(300))
        got = results(kvctl, "-n1", "--explain", "i" * 800, stdin=stdin)
    computed = sum(r["usage"]["prompt_tokens"] - r["usage"]["cached_tokens"] for r in got)
    assert computed < 800 + 300 * 40
    assert most_in_flight(log) >= 64
    assert [request["priority"] for request in sent(log)] == ["batch"] * 300


def test_parallel_and_priority(says_ok):
    with relayed(says_ok, edit=no_answer_before(3)) as (kvctl, log):
        assert kvctl("map", "-P3", "--priority=normal", stdin=b"x\n" * 40) == b"ok\n" * 40
    assert (most_in_flight(log), {r["priority"] for r in sent(log)}) == (3, {"normal"})


def test_escapes_are_read_back_by_printf(kvctl_for, tmp_path):
    pieces = [b"a\nb", b"\\n\t", b"\r\x1b[1m", b"\x001", "é\\c".encode()]
    kvctl = kvctl_for(tiny.write_reciter(tmp_path / "model", pieces))
    out = kvctl("map", stdin=b"x\n")
    assert out == "a\\nb\\\\n\\t\\r\\x1b[1m\\x001é\\\\c\n".encode()
    assert subprocess.check_output(["bash", "-c", 'read -r x; printf %b "$x"'], input=out) == (
        b"".join(pieces)
    )
    plain = b"".join(pieces).replace(b"\0", "\ufffd".encode())
    assert kvctl("map", "-0", stdin=b"x\0\0y") == plain + b"\0\0" + plain + b"\0"


def test_nul_ends_a_line_under_null(kvctl):
    assert_asks(kvctl, ["-0"], b"a\nb\r\0\0c\n", "a\nb\r", None, "c\n")


def test_a_whole_number_may_have_a_point(kvctl):
    record = {"prompt": "a", "max_tokens": 3.0, "seed": 5.0, "temperature": 1}
    whole = {"messages": user("a"), "max_tokens": 3, "seed": 5, "temperature": 1}
    assert_asks(kvctl, ["--jsonl"], lines_of(record), whole)
    assert_asks(kvctl, ["-n3.0", "--seed=5.00", "-t1"], b"a", whole)
    inexact = [{"max_tokens": 3.5}, {"max_tokens": -3.0}, {"seed": 2.0**53}, {"seed": float("nan")}]
    got = results(kvctl, "--jsonl", stdin=lines_of(*(record | keys for keys in inexact)), status=1)
    assert all("whole number" in result["error"]["message"] for result in got)


def test_records(kvctl):
    chat = [*system("S"), *user("q"), *assistant("a"), *user("r")]
    instructed = {"messages": [*system("S"), *user("P\n\nq"), *chat[2:]]}
    hot = {"temperature": 2, "seed": 3}
    stdin = lines_of("a\nb", {"prompt": "c", "other": 1}, {"text": "d"} | hot, "", chat, "e")
    stdin += lines_of({"messages": chat})
    asked = ["P\n\na\nb", "P\n\nc", {"messages": user("P\n\nd")} | hot, None, instructed, "P\n\ne"]
    assert_asks(kvctl, ["--jsonl", "P"], stdin, *asked, instructed)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (b'{"prompt": "a"', "invalid JSON"),
        (b"7", "a record is a string"),
        (b"null", "a record is a string"),
        (b'{"body": "a"}', "`prompt`"),
        (b'{"prompt": "a", "messages": [{}]}', "not both"),
        (b'{"prompt": "a", "max_tokens": "many"}', "max_tokens"),
        (b'[{"role": "wizard", "content": "a"}]', "role"),
        (b"[" * 40 + b"]" * 40, "nests deeper"),
        (b'"' + b"x" * 5000 + b'"', "4096"),
        (b'"' + b"x" * 2**24 + b'"', "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("place", [0, 2])
def test_a_failed_line_keeps_its_place(says_ok, record, cause, place):
    stdin, expected = [b'"a"'] * 2, [b"ok"] * 2
    stdin.insert(place, record)
    expected.insert(place, b"")
    assert says_ok("map", "--jsonl", stdin=b"\n".join(stdin), status=1).splitlines() == expected
    first, last = says_ok.err.splitlines()
    assert first.startswith(f"kvctl: line {place + 1}: ") and cause in first
    assert last == "kvctl: 1 of 3 lines failed"


def test_a_failure_in_json(says_ok):
    stdin = lines_of({"id": "x", "prompt": "x" * 5000}, "", "y")
    failed, blank, fine = results(says_ok, "--jsonl", stdin=stdin, status=1)
    assert (failed["line"], failed["id"], failed["error"]["code"]) == (1, "x", "too_long")
    assert (blank, fine["line"], fine["text"], "error" in fine) == (None, 3, "ok", False)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-m", "/no/such/model"], "/no/such/model"),
        (["i" * 5000], "4096"),
        (["-m", b"\xff"], "UTF"),
    ],
)
def test_an_error_that_would_fail_every_line_is_reported_once(says_ok, words, cause):
    assert says_ok("map", *words, stdin=b"x\n" * 3000, status=1) == b""
    assert says_ok.err.count("\n") == 1 and cause in says_ok.err


def test_cuts_are_said_once_and_counted(kvctl):
    stdin = b"a\n" + (b"x" * 5000 + b"\n") * 3
    assert kvctl("map", *SHORT, "--truncate", "-u", stdin=stdin).count(b"\n") == 4
    reply, prompt, usage, *totals = kvctl.err.splitlines()
    assert reply == "kvctl: line 1: the reply was cut off at token 4, by --max-tokens"
    assert prompt.startswith("kvctl: line 2: the prompt was cut by")
    assert usage.startswith("4 lines, ") and usage.endswith(" 16 out")
    assert totals == ["kvctl: 3 prompts in all were cut", "kvctl: 4 replies in all were cut off"]


@pytest.mark.parametrize(
    "words", [["-f", "-"], ["--schema=-"], ["--logprobs"], ["-P0"], ["-S", "x"], ["--raw", "-sx"]]
)
def test_mistakes_need_no_daemon(tmp_path, words):
    assert Kvctl(KVSERVED_SOCKET=tmp_path / "none")("map", *words, stdin=b"x\n", status=2) == b""


@pytest.mark.parametrize(("words", "end"), [([], b"\n"), (["-0", "--json"], b"\0")])
def test_each_answer_comes_while_stdin_stays_open(says_ok, words, end):
    with running(says_ok, *words) as process:
        for piece in (b"a" + end, b"b" + end + b"caf\xc3", b"\xa9" + end):
            process.stdin.write(piece)
            assert b"ok" in next_line(process.stdout)
        process.stdin.close()
        assert (process.wait(TIMEOUT_S), process.stdout.read(), process.stderr.read()) == (
            (0, b"", b"")
        )


def test_a_full_queue_is_waited_for(kvctl_for, endless):
    kvctl = kvctl_for(endless, "--max-seqs", 2, "--max-queue", 2)
    hogs = kvctl.daemon.connect()
    hogs.send_all("generate", [LONG_PROMPT] * 4)  # Unread endless replies would be paused.
    status_when(kvctl.client, lambda status: status["running"] + status["waiting"] == 4)
    kvctl("map", "--timeout=1ms", stdin=b"x\n", status=1)
    assert "line 1: timed out" in kvctl.err
    with running(kvctl, "--json", *SHORT) as process:
        process.stdin.write(b"x\n" * 30)
        process.stdin.close()
        assert b"busy" in next_line(process.stderr)
        hogs.close()
        assert [json.loads(line)["line"] for line in process.stdout] == list(range(1, 31))
        assert process.wait() == 0


def test_lines_refused_as_busy_are_sent_again(kvctl_for, talker):
    def edit(event):
        if "finish" in event and event["id"] % 7 == 0:
            return [{"id": event["id"], "event": "error", "code": "busy", "message": "full"}]
        return [event]

    direct, stdin = kvctl_for(talker), b"".join(b"%d\n" % i for i in range(20))
    with relayed(direct, edit=edit) as (kvctl, log):
        assert kvctl("map", *SHORT, stdin=stdin) == direct("map", *SHORT, stdin=stdin)
    assert len(sent(log)) > 20


def test_a_timeout_leaves_out_the_wait_behind_other_lines(kvctl_for, endless):
    kvctl = kvctl_for(endless, "--max-seqs", 1)
    stdin = lines_of(FOREVER, FOREVER, "quick")

    def check(seconds):
        got = results(kvctl, "--jsonl", *SHORT, f"--timeout={seconds}s", stdin=stdin, status=1)
        assert [r.get("finish") for r in got] == ["timeout", "timeout", "length"]
        assert got[1]["tokens"] and f"line 2: timed out after {seconds}s" in kvctl.err

    retry_with_longer_timeouts(check, 1)


def peak_bytes(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) << 10


def feed(pipe, data):
    """Writes `data` to the pipe over and over, on a background thread."""

    def write():
        with contextlib.suppress(BrokenPipeError, ValueError):
            while True:
                pipe.write(data)

    threading.Thread(target=write, daemon=True).start()


def position(process):
    return int(Path(f"/proc/{process.pid}/fdinfo/0").read_text().split()[1])


@pytest.mark.skipif(SANITIZED, reason="the sanitizers keep freed memory")
def test_endless_input_takes_constant_memory(says_ok):
    with running(says_ok, "-n1", bufsize=-1) as process:
        feed(process.stdin.raw, b"x\n\n" * 1000)
        peaks = []
        for n in (2000, 10000):
            assert process.stdout.read(4 * n) == b"ok\n\n" * n
            peaks.append(peak_bytes(process))
        assert peaks[1] < peaks[0] + 2**19


@pytest.mark.skipif(SANITIZED, reason="the sanitizers keep freed memory")
def test_an_endless_line_takes_constant_memory(says_ok):
    with running(says_ok, bufsize=-1) as process:
        for _ in range(128):
            process.stdin.write(b"x" * 2**20)
        process.stdin.write(b"\ny\n")
        process.stdin.flush()
        assert process.stdout.read(4) == b"\nok\n"
        assert peak_bytes(process) < 64 * 2**20


def test_reading_stops_behind_one_slow_line(kvctl_for, endless, tmp_path):
    kvctl = kvctl_for(endless)
    (tmp_path / "in").write_bytes(lines_of(FOREVER) + (b" " * 99 + b"\n") * 100_000)
    with (
        (tmp_path / "in").open() as stdin,
        running(kvctl, "--jsonl", *SHORT, stdin=stdin) as process,
    ):
        status_when(
            kvctl.client, lambda s: s["requests"] and s["tenants"][0]["output_tokens"] > 2000
        )
        assert position(process) < 2**20


def test_reading_and_work_stop_behind_a_slow_reader(says_ok, tmp_path):
    (tmp_path / "in").write_bytes(b"x\n" * 2**20)
    with (tmp_path / "in").open() as stdin, running(says_ok, "--json", stdin=stdin) as process:
        fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, 2**16)
        status_when(
            says_ok.client, lambda s: s["tenants"][0]["output_tokens"] > 400 and not s["running"]
        )
        assert position(process) < 2**20
        numbers = [json.loads(next_line(process.stdout))["line"] for _ in range(600)]
        assert numbers == list(range(1, 601))


@pytest.mark.parametrize("number", [signal.SIGPIPE, signal.SIGINT])
def test_head_and_ctrl_c_end_it_quietly_with_its_work(kvctl_for, endless, number):
    kvctl = kvctl_for(endless)
    default = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with running(kvctl, "--jsonl", "--ignore-eos", **default) as process:
        process.stdin.write(lines_of(*[FOREVER] * 3))
        status_when(kvctl.client, lambda status: status["running"] == 3)
        process.stdout.close() if number == signal.SIGPIPE else process.send_signal(number)
        assert (process.wait(TIMEOUT_S), process.stderr.read()) == (-number, b"")
    status_when(kvctl.client, lambda status: status["running"] == 0)


def test_a_full_disk_is_an_error(says_ok):
    with open("/dev/full", "wb") as full:
        says_ok("map", stdin=b"x\n" * 9, stdout=full, status=1)
    assert says_ok.err == "kvctl: cannot write the output: No space left on device\n"


def test_unreadable_stdin_is_an_error(says_ok, tmp_path):
    folder = os.open(tmp_path, os.O_RDONLY)
    with running(says_ok, stdin=folder) as process:
        os.close(folder)
        assert process.wait(TIMEOUT_S) == 1 and b"cannot read stdin" in process.stderr.read()


def test_a_daemon_that_dies_is_reported_once_with_how_far_it_got(serve, endless):
    daemon = serve("--model", endless, status=-signal.SIGKILL)
    with running(Kvctl(KVSERVED_SOCKET=daemon.path), "--jsonl", "--json", *SHORT) as process:
        process.stdin.write(lines_of("quick", *[FOREVER] * 9))
        assert json.loads(next_line(process.stdout))["line"] == 1
        daemon.process.kill()
        assert (process.wait(TIMEOUT_S), process.stdout.read()) == (69, b"")
        assert process.stderr.read().splitlines()[1:] == [
            b"kvctl: the daemon closed the connection",
            b"kvctl: stopped after line 1",
        ]


def test_progress_is_on_a_terminal_and_not_in_the_output(kvctl_for, endless):
    ours, theirs = pty.openpty()
    with running(kvctl_for(endless), "--jsonl", *SHORT, stderr=theirs) as process:
        process.stdin.write(lines_of("", "", FOREVER))
        process.stdin.close()
        shown = b""
        while b"2 of 3 lines done" not in shown:
            assert select.select([ours], [], [], TIMEOUT_S)[0], shown
            shown += os.read(ours, 4096)
        assert process.stdout.read(99) == b"\n\n"
    os.close(ours)
    os.close(theirs)


def test_lines_may_be_typed(says_ok):
    with Terminal(says_ok, "map") as terminal:
        terminal.expect("Ctrl-D")
        terminal.type("x\n")
        terminal.expect("ok\r\n")
        terminal.type("\x04")


def test_a_record_with_no_text_keeps_its_id_and_one_with_an_inexact_id_fails(says_ok):
    stdin = lines_of({"id": 1, "prompt": " "}, {"id": 10**30, "prompt": "a"})
    blank, failed = results(says_ok, "--jsonl", stdin=stdin, status=1)
    assert blank == {"line": 1, "id": 1, "text": ""} and "64 bits" in failed["error"]["message"]


def test_a_records_constraint_replaces_the_flags_and_its_parts_take_the_instruction(kvctl):
    parts = [{"role": "user", "content": [{"type": "text", "text": "b"}]}]
    stdin = lines_of({"prompt": "b", "schema": {"const": 7}}, parts, "b")
    own, *same = results(kvctl, "--jsonl", "--choice=x,y", "--logprobs", "-t0", "a", stdin=stdin)
    assert own["text"] == "7" and same[0]["logprobs"] == same[1]["logprobs"]


def test_a_bad_line_behind_a_full_batch_stops_no_timeout(kvctl_for, endless):
    kvctl = kvctl_for(endless, "--max-seqs", 2)
    stdin = lines_of(
        {"prompt": "a", "seed": 1}, {"prompt": "b", "seed": 1}, {"prompt": "c", "temperature": -1}
    )
    words = ["--jsonl", "--priority=interactive", "--ignore-eos"]

    def check(seconds):
        got = results(kvctl, *words, f"--timeout={seconds * 1000:.0f}ms", stdin=stdin, status=1)
        assert [result["error"]["code"] for result in got] == ["timeout", "timeout", "bad_request"]

    retry_with_longer_timeouts(check, 0.3)
