"""What kvctl does at the context limit: which text --truncate cuts, and replies that are cut off.

The tiny tokenizer has one token per byte, and logprobs depend on every token of a prompt. So a test
checks a truncation by comparing its logprobs with those of the expected prompt, sent whole.
"""

import json

import pytest

from support import tiny
from support.kvctl import assistant, system, user

pytest_plugins = ["support.kvctl"]

CONTEXT = 400
FLAGS = ["-n4", "--ignore-eos", "--logprobs", "--truncate", "--json"]
LONG = "".join(f"{i} " for i in range(1000)) + "end"
SHORT = "Say if it is a list."
# More than half of the context, and so longer than what is left of the text.
WORDY = "Read with care. " * 15


@pytest.fixture
def kvctl(kvctl_for, model):
    return kvctl_for(model, "--context", CONTEXT)


def assert_cut(kvctl, out, prompt_of):
    """`prompt_of` builds the expected messages, or raw text, from the part of LONG that is kept."""

    def ask(rest):
        prompt = prompt_of(rest)
        keys = {"prompt" if isinstance(prompt, str) else "messages": prompt}
        return kvctl.client.generate(max_tokens=4, ignore_eos=True, logprobs=True, **keys)

    got = json.loads(out)
    n_left = got["usage"]["prompt_tokens"] - ask("")["usage"]["prompt_tokens"]
    assert n_left >= 8 and got["usage"]["truncated_tokens"] > 0
    assert got["logprobs"] == ask(LONG[-n_left:])["logprobs"]


@pytest.mark.parametrize("instruction", [SHORT, WORDY], ids=["short", "wordy"])
def test_map_cuts_only_the_line(kvctl, instruction):
    out = kvctl("map", *FLAGS, instruction, stdin=LONG.encode())
    assert_cut(kvctl, out, lambda rest: user(f"{instruction}\n\n{rest}"))
    out = kvctl("map", *FLAGS, "--raw", instruction, stdin=LONG.encode())
    assert_cut(kvctl, out, lambda rest: f"{instruction}\n\n{rest}")


def test_map_keeps_its_files_and_examples(kvctl, tmp_path):
    examples = user("1 2 3") + assistant("yes") + user("cat") + assistant("no")
    (tmp_path / "m").write_text(json.dumps(examples))
    (tmp_path / "f").write_text("Rules.\n")
    words = ["-s", "S", "--messages", tmp_path / "m", "-f", tmp_path / "f", SHORT]
    out = kvctl("map", *FLAGS, *words, stdin=LONG.encode())
    assert_cut(
        kvctl, out, lambda rest: system("S") + examples + user(f"Rules.\n\n{SHORT}\n\n{rest}")
    )


def test_map_keeps_the_turn_of_a_record_that_has_the_instruction(kvctl):
    record = user("a") + assistant("b") + user("old") + assistant("older") + user(LONG)
    out = kvctl("map", *FLAGS, "--jsonl", SHORT, stdin=json.dumps(record).encode())
    assert_cut(kvctl, out, lambda rest: user(f"{SHORT}\n\na") + assistant("b") + user(rest))


@pytest.mark.parametrize("flags", [[], ["-S", "s"], ["--cache-key=k"], ["--raw"]], ids=str)
def test_gen_cuts_only_the_longest_input(kvctl, tmp_path, flags):
    (tmp_path / "f").write_text("Rules.")
    out = kvctl("gen", *FLAGS, *flags, "-f", tmp_path / "f", WORDY, stdin=LONG.encode())
    form = str if "--raw" in flags else user
    assert_cut(kvctl, out, lambda rest: form(f"Rules.\n\n{rest}\n\n{WORDY}"))


def test_old_turns_go_although_they_start_with_the_file_that_is_kept(kvctl, tmp_path):
    (tmp_path / "f").write_text("Rules.")
    (tmp_path / "m").write_text(json.dumps((user("Rules.\n\nold") + assistant("older")) * 20))
    words = ["gen", *FLAGS, "-f", tmp_path / "f"]
    out = kvctl(*words, "--messages", tmp_path / "m", stdin=b"b" * 350)
    alone = kvctl(*words, stdin=b"b" * 350)
    assert json.loads(out)["logprobs"] == json.loads(alone)["logprobs"]


def test_map_keeps_an_example_that_the_line_starts_with(kvctl, tmp_path):
    examples = user("0") + assistant("yes")
    (tmp_path / "m").write_text(json.dumps(examples))
    out = kvctl("map", *FLAGS, "--messages", tmp_path / "m", stdin=LONG.encode())
    assert_cut(kvctl, out, lambda rest: examples + user(f"0{rest}"))


def test_chat_cuts_the_file_and_not_what_was_typed(kvctl, tmp_path):
    (tmp_path / "f").write_text(LONG)
    out = kvctl("chat", *FLAGS, "-f", tmp_path / "f", stdin=WORDY.encode())
    assert_cut(kvctl, out, lambda rest: user(f"{rest}\n\n{WORDY}"))


def test_a_system_message_is_never_cut(kvctl):
    out = kvctl("gen", *FLAGS, "-s", WORDY, LONG)
    assert_cut(kvctl, out, lambda rest: system(WORDY) + user(rest))
    later = user("old") + assistant("older") + system(SHORT)
    out = kvctl("gen", *FLAGS, "--messages", "-", LONG, stdin=json.dumps(later).encode())
    assert_cut(kvctl, out, lambda rest: system(SHORT) + user(rest))


@pytest.mark.parametrize("words", ["gen", "gen -s", "gen --raw", "map", "map -s", "map --raw"])
def test_an_instruction_that_does_not_fit_is_refused(kvctl, words):
    assert kvctl(*words.split(), LONG, *FLAGS, stdin=b"text\n", status=1) == b""
    assert "no system message or instruction" in kvctl.err


@pytest.mark.parametrize("command", ["gen", "map", "chat"])
def test_a_reply_that_the_context_ends_is_a_failure_unless_it_had_a_limit(kvctl, command):
    result = kvctl.json(command, "--ignore-eos", stdin=b"q\n", status=1)
    assert result["finish"] == "length" and "by the end of the context" in kvctl.err
    assert sum(result["usage"][key] for key in ("prompt_tokens", "output_tokens")) == CONTEXT
    kvctl(command, "--ignore-eos", "-n", str(CONTEXT), stdin=b"q\n")
    assert "by the end of the context" in kvctl.err
    kvctl(command, "--ignore-eos", "-n2", stdin=b"q\n")
    assert "by --max-tokens" in kvctl.err


@pytest.mark.parametrize("command", ["gen", "map"])
def test_a_limit_that_the_model_states_is_not_the_context(kvctl_for, tmp_path, command):
    folder = tiny.write_model(tmp_path / "brief")
    (folder / "generation_config.json").write_text('{"max_new_tokens": 3}')
    kvctl = kvctl_for(folder)
    assert len(kvctl.json(command, "--ignore-eos", stdin=b"q\n")["tokens"]) == 3
    assert "by the model's own limit" in kvctl.err


@pytest.mark.parametrize("words", ["gen", "gen -S s", "map"])
def test_max_length_is_the_context_of_a_request_without_a_limit(kvctl_for, tmp_path, words):
    """Llama 3's generation_config.json has a max_length of half its context."""
    folder = tiny.write_model(tmp_path / "half")
    (folder / "generation_config.json").write_text('{"max_length": 200}')
    kvctl = kvctl_for(folder, "--context", CONTEXT)
    words, text = [*words.split(), "--ignore-eos"], b"x" * 250 + b"\n"
    kvctl(*words, stdin=text, status=1)
    assert "max_length" in kvctl.err and "-n" in kvctl.err
    assert len(kvctl.json(*words, "-n3", stdin=text)["tokens"]) == 3
    usage = kvctl.json(*words, "--truncate", stdin=text, status=1)["usage"]
    assert (usage["prompt_tokens"], usage["output_tokens"]) == (150, 50)
    assert "by the end of the context" in kvctl.err
