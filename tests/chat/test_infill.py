"""Fill-in-the-middle. Prompts are compared through their replies, bit for bit."""

import pytest

from support import tiny
from support.sessions import bits

QWEN = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>", "<|file_sep|>"]
PREFIX, SUFFIX, MIDDLE, REPO, FILE = range(260, 265)
ASK = {"max_tokens": 4, "temperature": 0, "logprobs": True, "ignore_eos": True}
FILES = [{"name": "a.c", "text": "one"}, {"name": "b.c", "text": "two"}]


@pytest.fixture
def coder(serve, tmp_path):
    def connect(added, *flags):
        tiny.write_model(tmp_path, {"vocab_size": 260 + len(added)})
        tiny.write_tokenizer(tmp_path, added, tiny.CHATML)
        return serve("--model", tmp_path, *flags).connect()

    return connect


def assert_prompt(client, parts, **keys):
    ids = [tiny.BOS] + [x for part in parts for x in ([part] if isinstance(part, int) else part)]
    result = client.generate(**ASK, **keys)
    assert result["usage"]["prompt_tokens"] == len(ids)
    assert bits([result]) == bits([client.generate(**ASK, tokens=ids)])
    return result


@pytest.mark.parametrize(
    ("added", "parts"),
    [
        (QWEN, [PREFIX, b"a</s>", SUFFIX, b"<|fim_middle|>", MIDDLE]),
        (
            ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],
            [PREFIX, b"a</s>", SUFFIX, b"<|fim_middle|>", MIDDLE],
        ),
        (["[PREFIX]", "[SUFFIX]"], [SUFFIX, b"<|fim_middle|>", PREFIX, b"a</s>"]),
    ],
)
def test_the_models_own_tokens_go_around_text_that_stays_text(coder, added, parts):
    assert_prompt(coder(added), parts, prompt="a</s>", suffix="<|fim_middle|>")


def test_both_texts_may_be_empty(coder):
    assert_prompt(coder(QWEN), [PREFIX, SUFFIX, MIDDLE], prompt="", suffix="")


@pytest.mark.parametrize(
    ("added", "parts"),
    [
        (QWEN, [REPO, b"project\n", FILE, b"a.c\none", FILE, b"b.c\ntwo", FILE, b"current\n"]),
        (QWEN[:3], [b"one\n\ntwo\n\n"]),
    ],
)
def test_files_go_first(coder, added, parts):
    assert_prompt(
        coder(added),
        [*parts, PREFIX, b"a", SUFFIX, b"b", MIDDLE],
        prompt="a",
        suffix="b",
        files=FILES,
    )


def test_truncation_takes_the_first_files_and_then_the_far_ends(coder):
    client = coder(QWEN, "--context", 48)
    keys = {"prompt": "a" * 10, "suffix": "b", "files": FILES}
    assert client.call("generate", **ASK, **keys)["code"] == "too_long"
    parts = [
        REPO,
        b"project\n",
        FILE,
        b"b.c\ntwo",
        FILE,
        b"current\n",
        PREFIX,
        b"a" * 10,
        SUFFIX,
        b"b",
        MIDDLE,
    ]
    assert assert_prompt(client, parts, **keys, truncate=True)["usage"]["truncated_tokens"] == 8
    keys |= {"prompt": "x" * 99 + "a" * 30, "suffix": "b" * 10 + "y" * 99}
    assert_prompt(client, [PREFIX, b"a" * 30, SUFFIX, b"b" * 10, MIDDLE], **keys, truncate=True)


def test_the_next_file_ends_the_middle(serve, tmp_path):
    folder = tiny.write_reciter(tmp_path / "m", [b" x = 1", QWEN[-1], b"more"], added=QWEN)
    result = serve("--model", folder).connect().generate(prompt="a", suffix="b")
    assert (result["text"], result["finish"]) == (" x = 1", "stop")


@pytest.mark.parametrize(
    ("added", "keys", "words"),
    [
        ([], {"prompt": "a", "suffix": "b"}, "no tokens for filling in the middle"),
        (QWEN, {"tokens": [1], "suffix": "b"}, "suffix goes with prompt"),
        (QWEN, {"prompt": "a", "files": FILES}, "files goes with suffix"),
        (QWEN, {"prompt": "a", "suffix": "b", "files": ["c"]}, "files[0] must be"),
    ],
)
def test_mistakes_are_named(coder, added, keys, words):
    assert words in coder(added).call("generate", **keys)["message"]
