"""kvctl decodes input by its byte-order mark or --encoding, and never guesses.

Python's codecs make the inputs. The tiny tokenizer's ids are the bytes of the UTF-8.
"""

import json
import select
import subprocess

import pytest

from support import tiny
from support.kvctl import user
from support.terminal import TIMEOUT_S

pytest_plugins = ["support.kvctl"]

FINGERPRINT = ["-n2", "--ignore-eos", "--logprobs"]
RUSSIAN = "Привет, мир"
# iconv's name, Python's, and a text. In Shift-JIS, the second byte of 表 is a backslash's.
SAMPLES = [
    ("CP1251", "cp1251", RUSSIAN),
    ("windows-1252", "cp1252", "café “olé”"),
    ("CP1255", "cp1255", "שלום"),
    ("SHIFT_JIS", "shift_jis", "日本語の表示"),
    ("ISO-2022-JP", "iso2022_jp", "日本語の表示"),
    ("GB18030", "gb18030", "中文😀"),
    ("UTF-16LE", "utf-16-le", "éਊ഍😀"),
    ("UTF-16BE", "utf-16-be", "éਊ഍😀"),
    ("UTF-32BE", "utf-32-be", "éਊ😀"),
]


def fingerprint(kvctl, text):
    keys = {"max_tokens": 2, "ignore_eos": True, "logprobs": True}
    return kvctl.client.generate(messages=user(text), **keys)["logprobs"]


@pytest.mark.parametrize(("name", "codec", "text"), SAMPLES, ids=[s[0] for s in SAMPLES])
def test_a_named_encoding(kvctl, name, codec, text):
    for whole in (text, text * 30_000):
        got = kvctl.json("tokenize", "--encoding", name, stdin=whole.encode(codec))
        assert bytes(got["tokens"]) == whole.encode()

    words = ["map", "--json", "--encoding", name, *FINGERPRINT]
    with kvctl.start(*words, stdin=subprocess.PIPE, bufsize=0) as process:
        try:
            for line in (text + "\r", "\n" + text + "\n"):
                for byte in line.encode(codec):
                    process.stdin.write(bytes([byte]))
                assert select.select([process.stdout], [], [], TIMEOUT_S)[0]
                assert json.loads(process.stdout.readline())["logprobs"] == fingerprint(kvctl, text)
            assert (process.communicate(timeout=TIMEOUT_S)[0], process.returncode) == (b"", 0)
        finally:
            process.kill()


@pytest.mark.parametrize(
    "command",
    [
        "gen -n1",
        "gen -n1 q -f FILE",
        "gen -n1 --messages FILE",
        "map -n1 -f FILE",
        "chat -n1",
        "cache pin",
        "tokenize",
        "template --messages FILE",
        "perplexity FILE",
        "session import s FILE",
    ],
)
def test_every_command_refuses_other_bytes_until_they_are_named(kvctl, tmp_path, command):
    data = json.dumps(user(RUSSIAN), ensure_ascii=False).encode("cp1251")
    (tmp_path / "FILE").write_bytes(data)
    keys = {"cwd": tmp_path, "stdin": None if "FILE" in command else data}
    assert kvctl(*command.split(), status=1, **keys) == b""
    name = "FILE" if "FILE" in command else "stdin"
    assert f"{name} is not valid UTF-8 at byte {data.index(0xCF)}; " in kvctl.err
    assert "--encoding" in kvctl.err and kvctl.json("session list")["sessions"] == []
    kvctl(*command.split(), "--encoding=cp1251", **keys)


def test_a_bom_overrides_the_flag_and_arguments_stay_utf8(kvctl, tmp_path):
    (tmp_path / "a").write_text("один", "utf-8-sig")
    (tmp_path / "b").write_text("два", "utf-16")
    words = ["--encoding=CP1251", "-f", tmp_path / "a", "-f", tmp_path / "b", "четыре"]
    got = kvctl.json("gen", *FINGERPRINT, *words, stdin="три".encode("cp1251"))
    assert got["logprobs"] == fingerprint(kvctl, "один\n\nдва\n\nтри\n\nчетыре")


@pytest.mark.parametrize(
    ("flags", "stdin", "said"),
    [
        ([], b"x" * 300_000 + b"\xe9!", "UTF-8 at byte 300000; name"),
        ([], b"ab\xe6\x97", "UTF-8 at byte 2; name"),
        ([], b"a\xf4\x90\x80\x80", "UTF-8 at byte 1; name"),
        ([], b"\xef\xbb\xbfa\xe9!", "UTF-8 at byte 4; its byte-order mark"),
        ([], b"\xff\xfea\0\x00\xd8b\0", "UTF-16LE at byte 4; its byte-order mark"),
        ([], b"\xff\xfea\0b", "UTF-16LE at byte 4; its byte-order mark"),
        (["--encoding=CP932"], b"a\x93", "CP932 at byte 1; give --encoding"),
    ],
    ids=range(7),
)
def test_the_offset_counts_the_bytes_of_the_file(kvctl, flags, stdin, said):
    assert (kvctl("tokenize", *flags, stdin=stdin, status=1), said in kvctl.err) == (b"", True)


@pytest.mark.parametrize(
    ("flags", "codec", "bad"),
    [
        ([], "utf-8", b"\xe9"),
        (["--encoding=CP932"], "cp932", b"\x93"),
        (["--encoding=UTF-16LE"], "utf-16-le", b"\x00\xd8"),
    ],
)
def test_in_map_only_the_line_fails(kvctl, flags, codec, bad):
    parts = [part.encode(codec) for part in ["日\nab", "\n本\r", "\n語\n", ""]]
    out = kvctl("map", "--json", *FINGERPRINT, *flags, stdin=bad.join(parts), status=1)
    got = [json.loads(line) for line in out.splitlines()]
    expected = [text and fingerprint(kvctl, text) for text in ["日", None, "本", None, "語", None]]
    assert [result.get("logprobs") for result in got] == expected
    assert f"at byte {len(parts[0])}; " in got[1]["error"]["message"]
    assert "line 2: stdin is not valid" in kvctl.err and "3 of 6 lines failed" in kvctl.err


@pytest.mark.parametrize("words", ["gen", "gen q -s", "gen q --stop", "map --choice", "chat -s"])
def test_an_argument_must_be_utf8(kvctl, words):
    kvctl(*words.split(), b"caf\xe9", "-n1", status=2)
    assert "not valid UTF-8 at byte 3" in kvctl.err


@pytest.mark.parametrize("name", ["klingon", "", "//IGNORE"])
def test_an_unknown_encoding(kvctl, name):
    kvctl("gen", "q", "--encoding", name, status=2)
    assert "iconv -l" in kvctl.err


def test_the_encodings_that_are_offered_exist(kvctl):
    offered = kvctl("--complete", "gen", "--encoding", "").decode().splitlines()
    assert "CP1251\tWindows, Cyrillic" in offered
    for line in offered:
        kvctl("tokenize", "--encoding", line.split("\t")[0])


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json", "tokenizer.json"])
@pytest.mark.parametrize("codec", ["cp1252", "utf-16"])
def test_model_files_are_utf8(kvctl, tmp_path, name, codec):
    path = tiny.write_model(tmp_path / "model") / name
    text = json.dumps({"é": 1} | json.loads(path.read_text()), ensure_ascii=False)
    path.write_bytes(text.encode(codec, "replace"))
    kvctl("gen", "q", "-n1", "-m", path.parent, status=1)
    assert f"{name} is not valid UTF-8 at byte {2 if codec == 'cp1252' else 0}; " in kvctl.err
