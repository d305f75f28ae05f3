"""The flags that constrain a reply: schemas, choices, tool calls and fill-in-the-middle."""

import json
import os

import jsonschema
import pytest

from support import tiny
from support.kvctl import Kvctl, user
from support.relay import Relay

pytest_plugins = ["support.kvctl"]

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "minLength": 3, "maxLength": 6},
        "path": {"const": "C:\\dir\n"},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
    },
    "required": ["name", "path", "age"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": n, "parameters": SCHEMA}} for n in ("f", "g")]
HERMES = (
    "{% for tool in tools or [] %}{{ tool.function.name }} {% endfor %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<tool_call>\n{{ call.function | tojson }}\n</tool_call>"
    "{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant{{ '\\n' }}"
)
CALL = '<tool_call>\n{"name": "f", "arguments": {"name": "Ann"}}\n</tool_call>'


@pytest.fixture
def save(tmp_path):
    def write(name, value, encoding="utf-8"):
        (tmp_path / name).write_text(json.dumps(value, indent=1), encoding, newline="\r\n")
        return tmp_path / name

    return write


@pytest.fixture
def caller(kvctl_for, tmp_path):
    script = [b"Wait.", CALL[:30].encode(), CALL[30:].encode()]
    return kvctl_for(tiny.write_reciter(tmp_path / "caller", script, HERMES))


def request_of(kvctl, *words, **keys):
    with Relay(kvctl.daemon) as relay:
        Kvctl(KVSERVED_SOCKET=relay.path)(*words, **keys)
    return relay.log[2]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("command", "n"), [("gen", 1), ("map", 3), ("chat", 3)])
def test_a_schema_gives_a_line_of_json(kvctl, save, command, n, encoding):
    out = kvctl(command, "--schema", save("s", SCHEMA, encoding), stdin=b"a\nb\nc\n")
    assert out.count(b"\n") == n
    for line in out.split(b"\n")[:-1]:
        jsonschema.validate(json.loads(line), SCHEMA)


@pytest.mark.parametrize("command", ["map", "chat"])
def test_a_schema_is_read_once_so_that_it_may_be_a_pipe(kvctl, command):
    out, into = os.pipe()
    os.write(into, b'{"const": 7}')
    os.close(into)
    assert kvctl(command, f"--schema=/dev/fd/{out}", stdin=b"a\nb\n", pass_fds=[out]) == b"7\n7\n"
    os.close(out)


def test_a_schema_may_be_stdin(kvctl):
    assert kvctl("gen", "--schema", "-", "q", stdin=b'{"const": 7}') == b"7\n"
    assert kvctl.err == ""


@pytest.mark.parametrize("command", ["gen", "map", "chat"])
def test_a_schema_that_cannot_be_used_is_said_once(kvctl, save, tmp_path, command):
    (tmp_path / "torn").write_text('{"type":\n')
    unfit = save("unfit", {"type": "string", "pattern": "a+"})
    for path, cause in [(tmp_path / "torn", "torn: invalid JSON"), (unfit, "pattern")]:
        assert kvctl(command, "--schema", path, stdin=b"x\n" * 300, status=1) == b""
        assert kvctl.err.count(cause) == 1 and "line 1:" not in kvctl.err


@pytest.mark.parametrize("command", ["gen", "map", "chat"])
def test_a_reply_that_is_cut_short_is_a_failure(kvctl, save, command):
    for words in (["--schema", save("s", SCHEMA)], ["--choice", "north,south"]):
        out = kvctl(command, "-n3", *words, stdin=b"x\n", status=1)
        assert "cut off at token 3" in kvctl.err
        assert (out == b"\n") == (command == "map")
        assert kvctl.json(command, "-n3", *words, stdin=b"x\n", status=1)["finish"] == "length"


@pytest.mark.parametrize("command", ["gen", "map", "chat"])
def test_a_choice(kvctl, command):
    assert kvctl(command, "--choice", r"up\, é,down", stdin=b"x\n").decode() in (
        "up, é\n",
        "down\n",
    )


def test_the_list_of_choices(kvctl):
    words = ["--choice", r"a\,b,c\\,\d", "--choice", " e\\"]
    assert request_of(kvctl, "gen", "q", *words)["choice"] == ["a,b", "c\\", "\\d", " e\\"]


def test_records_may_have_their_own_constraints(kvctl):
    records = [{"schema": {"const": "a\nb"}}, {"choice": ["a\nb"]}, {"schema": {"format": "uri"}}]
    stdin = "\n".join(json.dumps(record | {"prompt": "q"}) for record in records).encode()
    assert kvctl("map", "--jsonl", stdin=stdin, status=1) == b'"a\\nb"\na\\nb\n\n'
    assert "line 3: " in kvctl.err and "format" in kvctl.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--choice", "a,,b"], "--choice: one is empty"),
        (["--choice", "a,"], "--choice: one is empty"),
        (["--choice", ""], "--choice: one is empty"),
        (["--schema", "s", "--choice", "a"], "--choice: --schema"),
        (["--schema", "s", "--stop", "a"], "--stop: --schema"),
        (["--suffix", "s", "-s", "a"], "--system: it needs the chat template"),
        (["--raw", "--tool-choice", "auto"], "--tool-choice: it needs the chat template"),
        (["--cache-key", "k", "-c"], "--continue: a session's pages"),
    ],
)
def test_mistakes_need_no_daemon(tmp_path, words, cause):
    kvctl = Kvctl(KVSERVED_SOCKET=tmp_path / "none")
    kvctl("gen", "q", *words, status=2)
    assert cause in kvctl.err


def test_calls_stay_text_without_a_tool_choice(caller, save):
    assert caller("gen", "q", "--tools", save("t", TOOLS)).decode() == f"Wait.{CALL}\n"


def test_calls_follow_the_text_as_lines_of_json(caller, save):
    words = ["q", "--tools", save("t", TOOLS), "--tool-choice=auto"]
    text, line = caller("gen", *words).splitlines()
    call = json.loads(line)
    assert (text, call["name"], call["arguments"]) == (b"Wait.", "f", {"name": "Ann"})
    assert call["id"]
    result = caller.json("gen", *words)
    assert (result["finish"], result["tool_calls"][0]["name"]) == ("tool_calls", "f")


@pytest.mark.parametrize(("choice", "names"), [("required", {"f", "g"}), ("g", {"g"})])
def test_a_call_can_be_required(kvctl_for, tmp_path, save, choice, names):
    kvctl = kvctl_for(tiny.write_talker(tmp_path / "model", template=HERMES))
    words = ["q", "--tools", save("t", TOOLS), "--tool-choice", choice, "-t1", "--seed=1"]
    calls = [json.loads(line) for line in kvctl("gen", *words).splitlines()]
    assert calls and {call["name"] for call in calls} <= names
    jsonschema.validate(calls[0]["arguments"], SCHEMA)
    assert kvctl("gen", *words, "-n2", status=1) == b""
    assert kvctl("gen", *words, "-n50", status=1) == b""


def test_template_shows_the_prompt_of_a_tool_choice(kvctl_for, save, tmp_path):
    """This template prints tools but no calls, so a tool choice changes the prompt."""
    kvctl = kvctl_for(tiny.write_talker(tmp_path / "lister", template="{{ tools }} {{ messages }}"))
    words = ["--messages", save("m", user("q")), "--tools", save("t", TOOLS)]
    shown = kvctl("template", *words, "--tool-choice=auto").decode()
    keys = {"messages": user("q"), "tools": TOOLS, "tool_choice": "auto"}
    assert shown == kvctl.client.call("template", **keys)["text"]
    assert shown != kvctl("template", *words).decode()


def test_a_cache_key_holds_the_pages(kvctl):
    kvctl("gen", "-n1", "q" * 100)
    assert kvctl.json("status")["kv"]["pinned"] == 0
    kvctl("gen", "-n1", "q" * 100, "--cache-key", "mine")
    assert kvctl.json("status")["kv"]["pinned"] >= 6


def test_a_suffix_keeps_every_newline(kvctl_for, tmp_path):
    marks = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
    kvctl = kvctl_for(tiny.write_reciter(tmp_path / "coder", [b"middle"], added=marks))
    (tmp_path / "after").write_text("\nafter\n", "utf-16")
    words = ["gen", "--suffix", tmp_path / "after"]
    request = request_of(kvctl, *words, stdin=b"before\n")
    assert (request["prompt"], request["suffix"]) == ("before\n", "\nafter\n")
    assert kvctl(*words, stdin=b"before\n") == kvctl(*words) == b"middle"


@pytest.mark.parametrize("command", ["gen", "map", "chat"])
def test_a_choice_is_greedy_unless_a_temperature_is_given(kvctl_for, tmp_path, command):
    folder = tiny.write_model(tmp_path / "hot")
    (folder / "generation_config.json").write_text('{"do_sample": true, "temperature": 50}')
    kvctl = kvctl_for(folder)

    def labels(*flags, stdin=b"q\n"):
        return {kvctl(command, *flags, f"--seed={seed}", stdin=stdin) for seed in range(8)}

    choice = "--choice=a,b,c,d,e,f"
    assert labels(choice) == {kvctl(command, choice, "-t0", stdin=b"q\n")}
    assert len(labels(choice, "-t50")) > 1
    if command == "map":
        record = {"prompt": "q", "choice": list("abcdef")}
        assert labels("--jsonl", stdin=json.dumps(record).encode()) == labels(choice)
        assert len(labels("--jsonl", stdin=json.dumps(record | {"temperature": 50}).encode())) > 1


# The flags of the first release, which scripts may use.
RELEASED = {
    "gen": """
        model system file messages tools raw think no-stdin session continue max-tokens
        temperature top-k top-p min-p repeat-penalty presence-penalty frequency-penalty seed
        stop ignore-eos priority timeout truncate no-cache logprobs explain usage socket json
        help""",
    "chat": """
        model system file think session continue max-tokens temperature top-k top-p min-p
        repeat-penalty presence-penalty frequency-penalty seed stop ignore-eos priority timeout
        truncate no-cache logprobs explain usage socket json help""",
    "template": """
        model messages tools think socket json help""",
    "cache pin": """
        model system file messages tools raw think no-stdin name ttl publish socket json help""",
}


@pytest.mark.parametrize("command", RELEASED)
def test_every_released_flag_works(kvctl, command):
    flags = [word for name in RELEASED[command].split() for word in (f"--{name}", "x")]
    assert kvctl(*command.split(), *flags).startswith(b"usage")


@pytest.mark.parametrize(
    "words, flag",
    [
        ("gen --temp 0 hi", "--temperature"),
        ("gen hi --temp=0", "--temperature"),
        ("gen hi --temp", "--temperature"),
        ("gen hi --c", "--continue or --cache-key"),
        ("gen --tool x", "--tools or --tool-choice"),
        ("status --js", "--json"),
        ("chat --sess x", "--session"),
        ("gateway --print", "--print-key"),
        ("pull --forc --help", "--force"),
    ],
)
def test_an_abbreviated_flag_is_refused_by_name(kvctl, words, flag):
    assert kvctl(*words.split(), status=2) == b""
    assert f"is not an option; write {flag}" in kvctl.err
