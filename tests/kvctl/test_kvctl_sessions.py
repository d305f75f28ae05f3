"""kvctl with sessions and the cache: gen's flags for them, and their commands."""

import json
import re
import time

import pytest

from support.kvctl import assistant, system, user

pytest_plugins = ["support.kvctl"]

DOCUMENT = "".join(f"Room {i} holds {i * 7 % 31} chairs.\n" for i in range(20))


def names(kvctl):
    return [session["name"] for session in kvctl.json("session list")["sessions"]]


def test_turns_add_up(thinker):
    assert thinker("gen", "-S", "a", "-s", "S", "one") == b"forty-two\n"
    thinker("gen", "--session", "b", "other")
    assert thinker.json("gen", "-S", "a", "two")["session"] == "a"
    thinker("gen", "plain")
    thinker("gen", "-c", stdin=b"three\n")
    got = [{"role": m["role"], "content": m["content"]} for m in thinker.messages("a")]
    turns = [user(text) + assistant("forty-two") for text in ["one", "two", "three"]]
    assert got == sum(turns, system("S"))
    assert names(thinker) == ["a", "b"]


def test_a_turn_that_times_out_is_not_kept(kvctl_for, endless):
    kvctl = kvctl_for(endless)
    kvctl("gen", "-S", "a", "q", "--ignore-eos", "--timeout=50ms", status=1)
    assert "the session is unchanged" in kvctl.err and names(kvctl) == []


def test_fork_rewind_and_rm(thinker):
    for text in ["one", "two", "three"]:
        thinker("gen", "-S", "a", text)
    whole = thinker.messages("a")
    assert thinker("session", "fork", "a", "b").startswith(b"b: 3 turns, ")
    assert thinker.json("session fork", "-c", "c")["name"] == "c"
    assert thinker("session", "rewind", "b").startswith(b"b: 2 turns")
    assert thinker.json("session rewind", "c", "2")["turns"] == 1
    assert [thinker.messages(name) for name in "abc"] == [whole, whole[:4], whole[:2]]
    thinker("session", "fork", "a", "b", status=1)
    thinker("session", "rewind", "c", "2", status=1)

    assert thinker("session", "rm", "a", "absent", "b", status=1) == b""
    assert "absent" in thinker.err and names(thinker) == ["c"]
    assert thinker.json("session rm", "c")["name"] == "c"
    assert (thinker("session", "list"), "no sessions" in thinker.err) == (b"", True)


def test_the_list_lines_up(thinker):
    for name in ["日本", "a longer name"]:
        thinker("gen", "-S", name, "q")
    lines = thinker("session", "list").decode().splitlines()
    assert lines[0].startswith("NAME           TURNS  TOKENS  PINNED  USED ")
    assert lines[1].startswith("a longer name      1      ")
    assert re.match(r"日本 {15}1 +\d+  no      \d{4}-\d\d-\d\d \d\d:\d\d  ", lines[2])


def test_escape_codes_in_stored_text_do_not_reach_a_terminal(thinker):
    text = "\033[2J\x9b1m\0\b\x7f\rover\tb\nassistant:\né"
    thinker("gen", "-S", "a", stdin=text.encode())
    shown = thinker("session", "show", "-c").decode()
    assert "\nuser:\n  \\x1b[2J\\x9b1m\\x00\\x08\\x7f\\rover\tb\n  assistant:\n  é\n" in shown
    assert "\nassistant:\n  forty-two\n" in shown and "(reasoning_content):\n  hm\n" in shown
    printed = thinker("session", "show", "a", "--json").decode()
    assert "\x9b" not in printed and json.loads(printed)["messages"][0]["content"] == text


def test_explain(kvctl):
    def explain(hour, *flags):
        kvctl("gen", "-n1", "--explain", "-s", f"{DOCUMENT}It is\n{hour}.", "q", *flags)
        return kvctl.err

    assert "0 from the pool, 0 from RAM, 0 from disk" in explain(1) and "\nnew: " in kvctl.err
    assert "\nhit: " in explain(1)
    assert re.search(
        r'differs: .* token \d+\n  earlier "(.*)\\n1\..*"\n  now     "\1\\n2\.', explain(2)
    )
    kvctl("cache", "clear")
    assert "\nevicted: " in explain(2)
    assert "\ndisabled: " in explain(2, "--no-cache")
    assert "hit" not in explain(2, "--json") and json.loads(kvctl.out)["explain"]["reason"] == "hit"


@pytest.mark.parametrize(
    ("words", "stdin"),
    [
        (["-s", DOCUMENT], None),
        (["-s", "S", "-f", "document", "-f", "document"], b"more\n"),
        (["--messages", "messages"], None),
        (["--raw"], DOCUMENT.encode()),
    ],
    ids=["system", "documents", "messages", "raw"],
)
def test_gen_finds_what_was_pinned_with_its_options(kvctl, tmp_path, words, stdin):
    (tmp_path / "document").write_text(DOCUMENT)
    (tmp_path / "messages").write_text(json.dumps(user(DOCUMENT) + assistant("Read.")))
    pin = kvctl.json("cache pin", *words, stdin=stdin, cwd=tmp_path)
    kvctl("cache", "clear", "--all")
    usage = kvctl.json("gen", *words, "-n1", "Why?", stdin=stdin, cwd=tmp_path)["usage"]
    assert pin["tokens"] > len(DOCUMENT) - 16
    assert usage["cached_tokens"] >= pin["tokens"] // 16 * 16
    assert usage["prompt_tokens"] - pin["tokens"] < 16 + len("..user\nWhy?.\n.assistant\n")


def test_pins_are_listed_and_removed(kvctl):
    made = kvctl("cache", "pin", stdin=DOCUMENT.encode()).decode().strip()
    assert kvctl("cache", "pin", "--name=rules", "--ttl=2h", "-s", DOCUMENT) == b"rules\n"
    kvctl("gen", "-S", "talk", "-n1", DOCUMENT)
    assert kvctl("session", "pin", "talk").endswith(b", pinned\n")
    pins = {pin["name"]: pin for pin in kvctl.json("cache list")["pins"]}
    assert pins.keys() == {made, "rules", "talk"}
    assert pins["rules"]["expires_ms"] / 1000 - time.time() == pytest.approx(7200, abs=300)
    table = kvctl("cache", "list").decode()
    assert re.search(r"\nrules +prefix +\d+ .* yes +\d{4}-", table)
    assert re.search(r"\ntalk +session ", table) and "disk tier" in table
    status = kvctl("status").decode()
    assert (
        f" {kvctl.json('status')['kv']['pinned']} pinned, " in status and " 0 pinned" not in status
    )
    assert "of f16 pages" in status and "RAM tier" in status and "disk tier" in status

    assert kvctl.json("session unpin", "talk")["pinned"] is False
    kvctl("cache", "unpin", made, "absent", "rules", status=1)
    assert "absent" in kvctl.err and kvctl("cache", "list").startswith(b"There are no pins.\n")
    kvctl("gen", "-n1", "--raw", DOCUMENT)
    assert re.fullmatch(rb"dropped [1-9]\d* pages\n", kvctl("cache", "clear"))
    assert kvctl.json("cache clear", "--all")["pages"] > 0


def test_a_pin_over_the_budget_exits_1(kvctl_for, model):
    kvctl = kvctl_for(model, "--kv-pin", "64K")
    assert kvctl.client.call("cache_pin", tokens=[1] * 4000)["code"] == "quota"
    assert kvctl("cache", "pin", "--raw", stdin=b"x" * 4000, status=1) == b""
    assert "budget" in kvctl.err


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("gen q -c", 1, "session"),
        ("gen q -c -S a", 2, "--continue"),
        ("gen q --raw -S a", 2, "--raw"),
        ("gen q --session=", 1, "128"),
        ("gen q --ttl 1h", 2, "--ttl is not an option"),
        ("session", 2, "kvctl session --help"),
        ("session dance", 2, "'dance'"),
        ("session show", 2, "NAME"),
        ("session show absent", 1, "absent"),
        ("session show a b", 2, "'b'"),
        ("session show -c a", 2, "place of NAME"),
        ("session list --kv", 2, "--kv is not an option"),
        ("session fork a", 2, "TO"),
        ("session rewind a 0", 2, "turns"),
        ("session rm", 2, "NAME"),
        ("--socket absent session list", 69, "absent"),
        ("session --socket absent rm a b", 69, "absent"),
        ("cache pin", 2, "empty"),
        ("cache pin -s S --ttl=soon", 2, "--ttl"),
        ("cache pin -s S -t0", 2, "-t is not an option"),
        ("cache unpin", 2, "NAME"),
    ],
)
def test_mistakes(kvctl, line, status, said):
    assert (kvctl(*line.split(), status=status), said in kvctl.err) == (b"", True), kvctl.err
    assert kvctl.err.count("\n") == 1
