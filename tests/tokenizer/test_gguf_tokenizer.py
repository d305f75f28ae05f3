"""The tokenizers inside GGUF files, against `tokenizers`, sentencepiece and llama.cpp's vectors."""

import contextlib
import json
import re
import unicodedata

import numpy as np
import pytest

from support import gguf_cases, tokenizer_cases
from support import gguf_files as files
from support.paths import DATA, PUBLIC, SOURCE
from support.tokenizer import Refused, Tokenizer

FAMILIES = json.loads((DATA / "tokenizer/families.json").read_text())
VARIANTS = json.loads((DATA / "tokenizer/variants.json").read_text())
PIECES = json.loads((DATA / "gguf.json").read_text())["pieces"]
# For each GGUF pre-tokenizer, the test tokenizer with the same pipeline. None is SentencePiece.
FAMILY_OF = {"gpt-2": "gpt2", "llama-bpe": "llama3", "qwen2": "qwen3", "tekken": "tekken"}
FAMILY_OF |= {"smollm": "smollm2", "starcoder": "smollm2", None: "llama2"}


def document_of(family):
    return json.loads((DATA / "tokenizer" / family / "tokenizer.json").read_bytes())


def keys_of(pre):
    return files.tokenizer_keys(document_of(FAMILY_OF[pre]), pre)


@pytest.fixture
def load(tmp_path):
    with contextlib.ExitStack() as stack:

        def load(keys, **changes):
            keys = keys | {f"tokenizer.ggml.{name}": value for name, value in changes.items()}
            return stack.enter_context(Tokenizer(files.write(tmp_path / "vocab", keys)))

        yield load


@pytest.mark.parametrize("pre", FAMILY_OF)
def test_pre_tokenizer_matches_tokenizers(load, pre):
    expected = FAMILIES[FAMILY_OF[pre]]
    tokenizer = load(keys_of(pre), bos_token_id=expected["bos"] if expected["bos"] >= 0 else None)
    assert (tokenizer.size, tokenizer.bos) == (expected["size"], expected["bos"])
    assert tokenizer.special() == expected["special"]
    assert [tokenizer.encode(text) for text in tokenizer_cases.TEXTS] == expected["ids"]
    assert tokenizer_cases.digest_all(tokenizer.encode, tokenizer.decode) == expected["digests"]


@pytest.mark.parametrize("name", [name for name in VARIANTS if "gguf" in VARIANTS[name]])
def test_converted_tokenizer_matches_its_tokenizer_json(load, name):
    variant = VARIANTS[name]
    document = tokenizer_cases.patched(document_of(variant["family"]), variant["patch"])
    keys = files.tokenizer_keys(document, variant["gguf"]["pre"])
    keys["general.architecture"] = variant["gguf"]["architecture"]
    tokenizer = load(keys, add_space_prefix=False if "gemma" in name else None)
    assert tokenizer_cases.digest_all(tokenizer.encode, tokenizer.decode) == variant["digests"]


def test_ollamas_gemma4_has_merges_whatever_it_is_called(load):
    keys = files.tokenizer_keys(document_of("mistral"), "gemma4")
    keys |= {"general.architecture": "gemma4", "tokenizer.ggml.bos_token_id": 1}
    tokenizer = load(keys, model="llama", add_bos_token=False)
    digests = tokenizer_cases.digest_all(tokenizer.encode, tokenizer.decode)
    assert (digests, tokenizer.bos) == (VARIANTS["gemma 4"]["digests"], 1)


@pytest.mark.parametrize("space", [" ", "\u2581"])
def test_gemma3_has_runs_of_spaces_in_either_spelling(load, space):
    tokenizer = load(
        {"general.architecture": "gemma3"},
        model="llama",
        tokens=["<unk>", "<s>", "</s>", "a", "\u2581", 2 * space, 3 * space],
        token_type=np.int32([files.CONTROL] * 3 + [files.NORMAL] * 2 + [files.USER_DEFINED] * 2),
        add_space_prefix=False,
    )
    assert tokenizer.encode("a a   a     ") == [3, 4, 3, 6, 3, 6, 5]
    assert tokenizer.decode([3, 6, 4]) == "a    "


def test_ollamas_gemma3_has_no_leading_space_and_keeps_runs_of_spaces(load):
    """Its converter writes no add_space_prefix, and types user-defined pieces as normal."""
    tokenizer = load(
        {"general.architecture": "gemma3"},
        model="llama",
        tokens=["<unk>", "<s>", "</s>", "a", "\u2581", 2 * "\u2581", 3 * "\u2581", "\u2581a"],
        token_type=np.int32([files.CONTROL] * 3 + [files.NORMAL] * 5),
        scores=np.float32([0, 0, 0, -1, -2, 0, 0, -0.0]),
    )
    assert tokenizer.encode("<s>a a   a     ") == [1, 3, 7, 6, 3, 6, 5]
    assert tokenizer.decode([7, 6]) == " a   "


@pytest.mark.parametrize("scoring", gguf_cases.SCORINGS)
def test_scores_match_sentencepiece(load, scoring):
    pieces = gguf_cases.pieces(document_of("llama2"), scoring)
    tokenizer = load(gguf_cases.piece_keys(pieces, gguf_cases.SCORINGS[scoring]))
    assert PIECES[scoring] == tokenizer_cases.digest_all(
        lambda text: tokenizer.encode(gguf_cases.plain(text)), tokenizer.decode
    )


def test_public_vectors():
    paths = sorted(PUBLIC.glob("vocab/*.gguf"))
    if not paths:
        pytest.skip("needs PUBLIC_TEST_DATA, with llama.cpp's ggml-vocab-*.gguf* in vocab/")
    separator = "\n__ggml_vocab_test__\n"
    for path in paths:
        texts = path.with_suffix(".gguf.inp").read_bytes().decode().removesuffix(separator)
        lines = path.with_suffix(".gguf.out").read_text().splitlines()
        assert lines
        with Tokenizer(path) as tokenizer:
            for text, line in zip(texts.split(separator), lines, strict=True):
                if "qwen" in path.name and not unicodedata.is_normalized("NFC", text):
                    continue  # llama.cpp omits the NFC that Qwen's tokenizer.json asks for.
                ids = [int(word) for word in line.split()]
                assert (tokenizer.encode(text), tokenizer.decode(ids)) == (ids, text), path.name


def test_every_documented_pre_tokenizer_loads(load):
    table = (SOURCE / "docs/models.md").read_text().split("| Other names |")[1].split("\n\n")[0]
    names = re.findall("`(.*?)`", table)
    assert len(names) > 30
    for name in names:
        tokenizer = load(keys_of("gpt-2"), pre=name)
        assert tokenizer.decode(tokenizer.encode("It's 1977, 港")) == "It's 1977, 港"


@pytest.mark.parametrize("pre", ["qwen2", None])
def test_users_text_gives_no_control_token(load, pre):
    tokenizer = load(keys_of(pre))
    for piece in ["<|im_end|>", "</think>"] if pre else ["<s>", "</s>"]:
        assert tokenizer.encode(piece) == [tokenizer.find_added(piece)]
        assert tokenizer.find_added(piece) not in tokenizer.encode_parts("", piece)


@pytest.mark.parametrize("pre", ["llama-bpe", "qwen2", None])
@pytest.mark.parametrize("wanted", [True, False])
def test_the_file_decides_bos(load, pre, wanted):
    assert load(keys_of(pre), bos_token_id=2, add_bos_token=wanted).bos == (2 if wanted else -1)


def test_padding_decodes_to_nothing_and_a_mistyped_eos_is_special(load):
    types = np.int32([files.NORMAL, files.UNUSED, files.NORMAL, files.NORMAL, files.UNUSED])
    tokens = ["a", "[PAD1]", "<end>", "", "[PAD4]"]
    tokenizer = load(keys_of("gpt-2"), tokens=tokens, token_type=types, merges=[], eos_token_id=2)
    assert (tokenizer.size, tokenizer.special()) == (3, [2])
    assert tokenizer.encode("a<end>") == [0, 2]
    assert tokenizer.decode([0, 1, 3, 4, 0]) == "aa"


@pytest.mark.parametrize(
    ("pre", "changes", "words"),
    [
        ("gpt-2", {"pre": "kimi-k2"}, "pre-tokenizer 'kimi-k2' is not supported"),
        ("gpt-2", {"pre": "default"}, "pre-tokenizer 'default' is not supported"),
        ("gpt-2", {"pre": None}, "does not name its pre-tokenizer"),
        ("gpt-2", {"model": "t5"}, "tokenizer 't5' is not supported"),
        ("gpt-2", {"tokens": None}, "no tokens"),
        ("gpt-2", {"tokens": [1, 2]}, "tokens is not an array of strings"),
        ("gpt-2", {"tokens": ["a", b"\xff"]}, "token 1 is not valid UTF-8"),
        ("gpt-2", {"tokens": ["a", "a"]}, "`a` is listed twice"),
        ("gpt-2", {"token_type": [1]}, "but 1 types"),
        ("gpt-2", {"merges": ["ab"]}, "merge 0 is not two tokens"),
        ("gpt-2", {"merges": ["t h", "q q"]}, "merge 1: `qq` is not in the vocabulary"),
        (None, {"scores": [0.0]}, "but 1 scores"),
        (None, {"tokens": ["a" * 2000], "token_type": None}, "token 0 is too long"),
    ],
)
def test_refusals(load, pre, changes, words):
    with pytest.raises(Refused, match=f"/vocab: .*{re.escape(words)}"):
        load(keys_of(pre), **changes)
