"""The tokenizer against `tokenizers` (see oracle/tokenizer.py), hostile text and broken files."""

import contextlib
import json
import random
from array import array

import pytest

from support import tokenizer_cases as cases
from support.paths import DATA, SANITIZED, real_model
from support.tokenizer import Refused, Tokenizer

FOLDER = DATA / "tokenizer"
FAMILIES, VARIANTS, CONFIGS, CLASSES = (
    json.loads((FOLDER / f"{name}.json").read_text())
    for name in ["families", "variants", "configs", "classes"]
)
BOTH_ENGINES = pytest.mark.parametrize("jit", [True, False], ids=["jit", "interpreted"])


def folder_of(family):
    return real_model() if family == "real" else FOLDER / family


def document_of(family):
    return json.loads((FOLDER / family / "tokenizer.json").read_bytes())


@pytest.fixture
def load(tmp_path):
    """Loads a family's tokenizer.json with `patch` applied and `files` beside it."""
    with contextlib.ExitStack() as stack:

        def load(family, patch=None, files=None, jit=True):
            document = cases.patched(document_of(family), patch or {})
            for name, content in ({"tokenizer.json": document} | (files or {})).items():
                raw = content if isinstance(content, bytes) else json.dumps(content).encode()
                (tmp_path / name).write_bytes(raw)
            return stack.enter_context(Tokenizer(tmp_path, jit))

        yield load


def split(regex):
    step = {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": False}
    return {"pre_tokenizer": step}


def with_words(family, *words):
    """A patch that adds top-ranked merges to build each word from left to right."""
    model = document_of(family)["model"]
    merges = [[word[:i], word[i]] for word in words for i in range(1, len(word))]
    for left, right in merges:
        for piece in [left, right, left + right]:
            model["vocab"].setdefault(piece, len(model["vocab"]))
    return {"model": model | {"merges": merges + [m for m in model["merges"] if m not in merges]}}


def added(*contents, **options):
    return {"added_tokens": [{"content": c, "normalized": False} | options for c in contents]}


# Agreement with `tokenizers` and transformers


@BOTH_ENGINES
@pytest.mark.parametrize("family", FAMILIES)
def test_family_matches_tokenizers(family, jit):
    expected = FAMILIES[family]
    with Tokenizer(folder_of(family), jit) as tokenizer:
        assert (tokenizer.size, tokenizer.bos) == (expected["size"], expected["bos"])
        assert tokenizer.special() == expected["special"]
        for i, (text, ids) in enumerate(zip(cases.TEXTS, expected["ids"], strict=True)):
            assert tokenizer.encode(text) == ids, text
            assert tokenizer.decode(ids) == expected["changed"].get(str(i), text)
        assert cases.digest_all(tokenizer.encode, tokenizer.decode) == expected["digests"]


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_matches_tokenizers(load, name):
    variant = VARIANTS[name]
    tokenizer = load(variant["family"], variant["patch"])
    assert cases.digest_all(tokenizer.encode, tokenizer.decode) == variant["digests"]


@pytest.mark.parametrize("name", CONFIGS)
def test_config_matches_transformers(load, name):
    expected = CONFIGS[name]
    tokenizer = load("llama2", files=expected["files"])
    for fact in ["size", "bos", "eos"]:
        assert getattr(tokenizer, fact) == expected[fact], fact
    assert tokenizer.special() == expected["special"]
    assert tokenizer.encode(expected["text"]) == expected["ids"]


@pytest.mark.parametrize("name", CLASSES)
def test_legacy_and_the_prefix_space_are_read_as_by_transformers(load, name):
    expected = CLASSES[name]
    tokenizer = load(expected["family"], files=expected["files"])
    assert [tokenizer.encode(text) for text in cases.SPACED_TEXTS] == expected["ids"]
    assert [tokenizer.decode(ids) for ids in expected["ids"]] == expected["texts"]


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("llama", {"split_special_tokens": True}),
        ("llama", {"fast_tokenizer_files": ["tokenizer.4.0.json"]}),
        ("llama", {"legacy": "no"}),
        ("qwen2", {"add_prefix_space": True}),
        ("mistral", {"fix_mistral_regex": True}),
        (
            "llama",
            {
                "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": True,
                "clean_up_tokenization_spaces": True,
            },
        ),
    ],
)
def test_a_key_of_the_config_that_cannot_be_applied_is_refused(load, kind, config):
    files = {"tokenizer_config.json": config, "config.json": {"model_type": kind}}
    with pytest.raises(Refused, match=f"tokenizer_config.json: .*{next(iter(config))}"):
        load("qwen3", files=files)


def test_fix_mistral_regex_is_accepted_when_the_pattern_is_correct(load):
    files = {"tokenizer_config.json": {"fix_mistral_regex": True}}
    tokenizer = load("tekken", files=files | {"config.json": {"model_type": "mistral"}})
    assert [tokenizer.encode(text) for text in cases.TEXTS] == FAMILIES["tekken"]["ids"]


@pytest.mark.parametrize("wanted", [True, False])
def test_config_decides_bos_without_template_processing(load, wanted):
    config = {"add_bos_token": wanted, "bos_token": {"content": "<|im_start|>"}}
    tokenizer = load("qwen3", files={"tokenizer_config.json": config})
    assert tokenizer.bos == (tokenizer.find_added("<|im_start|>") if wanted else -1)


def test_layout_of_the_file_does_not_matter(load):
    document = document_of("gpt2")
    document["model"]["merges"].insert(0, "#version: 0.2")
    del document["model"]["type"]
    raw = (
        json.dumps(document, sort_keys=True, indent="\t").replace("\n", "\r\n").encode("utf-8-sig")
    )
    tokenizer = load("gpt2", files={"tokenizer.json": raw})
    assert cases.digest_all(tokenizer.encode, tokenizer.decode) == FAMILIES["gpt2"]["digests"]


def test_pieces_may_hold_nul_and_surrogate_pairs(load):
    patch = with_words("mistral", "\0a\0", "\0b", "\U0001f6a2\U0001f6a2")
    tokenizer = load("mistral", patch | {"pre_tokenizer": None})
    for word in ["\0a\0", "\0b", "\U0001f6a2\U0001f6a2"]:
        assert tokenizer.encode(word) == [patch["model"]["vocab"][word]]


def test_only_added_tokens_are_found_and_padding_ids_decode_to_nothing(load):
    tokenizer = load("qwen3")
    assert [tokenizer.find_added("</think>")] == tokenizer.encode("</think>")
    assert [tokenizer.find_added(text) for text in ["e", "", "</think"]] == [-1] * 3
    assert tokenizer.decode([-1, tokenizer.size, 2**31 - 1]) == ""


# Trust


@pytest.mark.parametrize("family", FAMILIES)
def test_trust_changes_nothing_in_ordinary_text(family):
    cut = random.Random(2).randint
    with Tokenizer(folder_of(family)) as tokenizer:
        for text, ids in zip(cases.TEXTS[:11], FAMILIES[family]["ids"], strict=False):
            for _ in range(10):
                a, b = sorted([cut(0, len(text)), cut(0, len(text))])
                assert tokenizer.encode_parts(text[:a], text[a:b], text[b:]) == ids


@pytest.mark.parametrize("family", FAMILIES)
def test_one_untrusted_character_prevents_an_added_token_match(family):
    document = json.loads((folder_of(family) / "tokenizer.json").read_bytes())
    controls = {token["content"]: token["id"] for token in document["added_tokens"]}
    with Tokenizer(folder_of(family)) as tokenizer:
        for piece, control in controls.items():
            assert tokenizer.encode_parts("", "a", piece, "b").count(control) == 1
            for i in range(len(piece)):
                ids = tokenizer.encode_parts(piece[:i], piece[i], piece[i + 1 :])
                assert not set(ids) & set(controls.values())
                assert tokenizer.decode(ids) == piece


def test_longest_trusted_token_wins(load):
    tokenizer = load("qwen3", added("<a>", "<a>b"))
    assert tokenizer.encode_parts("<a>", "b") == tokenizer.encode("<a>") + tokenizer.encode("b")


def test_trust_follows_text_through_the_normalizer(load):
    steps = [{"type": "NFKC"}, {"type": "Lowercase"}]
    steps.append({"type": "Replace", "pattern": {"String": "--"}, "content": "_"})
    patch = {"normalizer": {"type": "Sequence", "normalizers": steps}}
    tokenizer = load("qwen3", patch | added("<\u00e9_d>", normalized=True))
    control = tokenizer.find_added("<\u00e9_d>")
    unnormalized = "\uff1cE\u0301--D\uff1e"
    assert tokenizer.encode_parts("", "\ufb01--", unnormalized, "\ufb01").count(control) == 1
    for i in range(len(unnormalized)):
        assert control not in tokenizer.encode_parts(
            unnormalized[:i], unnormalized[i], unnormalized[i + 1 :]
        )


def test_space_before_a_normalized_token_may_be_untrusted(load):
    tokenizer = load("llama2", added("</s>", normalized=True, special=True))
    assert tokenizer.encode_parts("", "the ", "</s>") == tokenizer.encode("the </s>")
    assert tokenizer.encode("the </s>")[-1] == 2
    assert 2 not in tokenizer.encode_parts("the ", "</s>")


@pytest.mark.parametrize("special", [True, False])
@pytest.mark.parametrize("ignore_merges", [True, False])
def test_merges_do_not_produce_a_control_token(load, special, ignore_merges):
    patch = with_words("mistral", "<end>") | added("<end>", special=special)
    patch["model"]["ignore_merges"] = ignore_merges
    tokenizer = load("mistral", patch | {"pre_tokenizer": None})
    for text in ["<end>", "the<end>" * 5000]:
        ids = tokenizer.encode_parts("", text)
        assert tokenizer.find_added("<end>") not in ids
        assert tokenizer.decode(ids) == text


def test_bpe_cache_keeps_trusted_and_untrusted_text_apart(load):
    tokenizer = load("qwen3", with_words("qwen3", "\u0120end") | added("\u0120end", "<a>"))
    control = tokenizer.find_added("\u0120end")
    ids = tokenizer.encode_parts(" end<a>", " end")
    assert ids[0] == control and ids.count(control) == 1


def test_control_token_of_one_character_falls_back_to_bytes(load):
    tokenizer = load("mistral", added("\u6e2f"))
    ids = tokenizer.encode_parts("", "the\u6e2f")
    assert tokenizer.find_added("\u6e2f") not in ids
    assert tokenizer.decode(ids) == "the\u6e2f"


def test_unknown_untrusted_character_does_not_become_eos(load):
    config = {"tokenizer_config.json": {"eos_token": "<|endoftext|>"}}
    tokenizer = load("smollm2", {"model": {"unk_token": "<|endoftext|>"}}, config)
    assert tokenizer.encode("\x04") == [tokenizer.eos]
    assert tokenizer.encode_parts("", "\x04") == []


def test_white_space_tokens_are_ordinary_text(load):
    tokenizer = load("mistral", added("\n\t", "\u2581\u2581"))
    ids = tokenizer.encode_parts("", "a\n\t  ")
    assert ids[-2:] == [tokenizer.find_added("\n\t"), tokenizer.find_added("\u2581\u2581")]


# Hostile text


@BOTH_ENGINES
@pytest.mark.parametrize("family", FAMILIES)
def test_long_runs_match_tokenizers(family, jit):
    with Tokenizer(folder_of(family), jit) as tokenizer:
        digests = {run: cases.digest(tokenizer.encode(cases.run_text(run))) for run in cases.RUNS}
    assert digests == FAMILIES[family]["runs"]


@pytest.mark.parametrize(
    ("family", "run", "mebibytes", "jit"),
    [
        ("qwen3", "space", 16, False),  # Beyond PCRE2's own limit on steps.
        ("qwen3", "marks", 2, True),
        ("tekken", "capital", 2, True),
        ("smollm2", "newline", 2, True),
        ("llama2", "letter", 2, True),
    ],
)
def test_megabytes_survive_a_round_trip(family, run, mebibytes, jit):
    text = cases.run_text(run, (1 if SANITIZED else mebibytes) << 20)
    with Tokenizer(FOLDER / family, jit) as tokenizer:
        ids = array("i", tokenizer.ask(b"e", text.encode()))
        decoded = tokenizer.decode(ids)
    if run == "marks":
        n = text.count("\u0301")
        text = "\u1eb9" + "\u0323" * (n - 1) + "\u0301" * n + "x"
    # Not ==, whose failure would have pytest compute a diff of megabytes.
    assert len(decoded) == len(text) and decoded.startswith(text)


@BOTH_ENGINES
def test_search_for_trailing_space_is_not_quadratic(load, jit):
    tokenizer = load("llama2", split(r"\s+$"), jit=jit)
    text = cases.run_text("space", 1 << 20).replace(" ", "\t")
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_stripping_tokens_are_not_quadratic(load):
    tokenizer = load("qwen3", added("\t", lstrip=True, rstrip=True))
    assert set(tokenizer.encode("\t" * (1 << 20))) == {tokenizer.find_added("\t")}


def test_pattern_too_deep_for_the_jit_stack_still_matches(load):
    text = "the" * 5000
    assert load("llama2", split("(?:\u2581|t|h|e)+")).encode(text) == load("llama2").encode(text)


@BOTH_ENGINES
def test_catastrophic_backtracking_is_an_error(load, jit):
    tokenizer = load("llama2", split(r"(?:e+e+)+\d"), jit=jit)
    with pytest.raises(Refused, match="gave up on this text"):
        tokenizer.encode("e" * 100 + "x7")
    assert tokenizer.decode(tokenizer.encode("ee7")) == "ee7"


def test_exponential_normalizer_is_an_error(load):
    double = {"type": "Replace", "pattern": {"String": "e"}, "content": "ee"}
    tokenizer = load("llama2", {"normalizer": {"type": "Sequence", "normalizers": [double] * 60}})
    with pytest.raises(Refused, match="times as long"):
        tokenizer.encode("e")


@pytest.mark.parametrize("bad", [b"\xff", b"\xe2\x96", b"\xed\xa0\x80", b"\xc0\x80"])
def test_invalid_utf8_is_refused_with_its_offset(load, bad):
    with pytest.raises(Refused, match="not valid UTF-8 at byte 3"):
        load("qwen3").ask(b"e", b"the" + bad)


def test_missing_unk_is_an_error_only_when_needed(load):
    tokenizer = load("llama2", {"model": {"byte_fallback": False, "unk_token": "<nothing>"}})
    assert tokenizer.decode(tokenizer.encode("the")) == "the"
    with pytest.raises(Refused, match="U.1F6A2"):
        tokenizer.encode("\U0001f6a2")


# Refusals


def template(*single, ids=(1,)):
    step = {"single": single, "special_tokens": {"<s>": {"ids": ids}}}
    return {"post_processor": {"type": "TemplateProcessing"} | step}


BOS, TEXT, FUSE = {"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}, {"type": "Fuse"}
REFUSALS = {
    "model: the type `Unigram`": {"model": {"type": "Unigram", "vocab": [["a", 0.0]]}},
    "`dropout` is not": {"model": {"dropout": 0.1}},
    "`end_of_word_suffix` is not": {"model": {"end_of_word_suffix": "</w>"}},
    "`fuse_unk` must be of type boolean": {"model": {"fuse_unk": "yes"}},
    "`vocab` must be": {"model": {"vocab": None}},
    "`a` has an id outside": {"model": {"vocab": {"a": -1}}},
    "`b` has an id outside": {"model": {"vocab": {"b": 1.5}}},
    "`c` has an id outside": {"model": {"vocab": {"c": 10**30}}},
    "two tokens have the id 0": {"model": {"vocab": {"a": 0, "b": 0}}},
    "token 0 is too long": {"model": {"vocab": {"a" * 70000: 0}}},
    "invalid escape": {"model": {"vocab": {"\ud800": 0}}},
    "`merges` must be": {"model": {"merges": {}}},
    "merge 0: `ae` is not in the vocabulary": {"model": {"vocab": {"a": 0}, "merges": ["a ae"]}},
    "merge 0: it is not two tokens": {"model": {"merges": ["t h e"]}},
    "merge 1: it is not two tokens": {"model": {"merges": ["#version", ["t", "h", "e"]]}},
    "merge 0: one of its tokens is empty": {"model": {"merges": [["", "e"]]}},
    "normalizer: the type `Precompiled`": {"normalizer": {"type": "Precompiled"}},
    "normalizer: `type` is missing": {"normalizer": 7},
    "pre_tokenizer: the type `Novel`": {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Novel"}]}
    },
    "'Sideways' is not": {"pre_tokenizer": {"type": "Punctuation", "behavior": "Sideways"}},
    "must be one character": {"pre_tokenizer": {"type": "Metaspace", "replacement": "ab"}},
    "decoder: the type `WordPiece`": {"decoder": {"type": "WordPiece"}},
    "ByteFallback: it is not supported after": {
        "decoder": {"type": "Sequence", "decoders": [FUSE, {"type": "ByteFallback"}]}
    },
    "over 64 steps": {"decoder": {"type": "Sequence", "decoders": [FUSE] * 99}},
    "can be stripped": {"decoder": {"type": "Strip", "content": " ", "start": 0, "stop": 1}},
    "post_processor: the type `BertProcessing`": {"post_processor": {"type": "BertProcessing"}},
    "only one token may come before": template(BOS, BOS, TEXT),
    "no token has the id 9999": template(BOS, TEXT, ids=[9999]),
    "no place for the text": template(BOS),
    "added_tokens: a token must be": {"added_tokens": [7]},
    "1 to 1024 bytes": added("a" * 2000),
    "missing closing parenthesis": split("(a"),
    "the pattern is empty": split(""),
    **{
        f"the syntax at `{rest}`": split(start + rest)
        for start, rest in [
            ("a", r"\h"),
            ("a", "\\"),
            ("", "(?m:.)"),
            ("a", "{1,3}+"),
            ("[a-z", "&&b]"),
            ("[", "[:alpha:]]"),
            ("", "(*ACCEPT)"),
        ]
    },
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusal_names_the_file_and_the_cause(load, cause):
    with pytest.raises(Refused) as refusal:
        load("llama2", REFUSALS[cause])
    assert "tokenizer.json: " in str(refusal.value) and cause in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "raw", "cause"),
    [
        ("tokenizer.json", b"", "unexpected end"),
        ("tokenizer.json", b"[]", "not hold a JSON object"),
        ("tokenizer.json", b"{}", "`model` is missing"),
        ("tokenizer.json", b'{\n"model" 1}', "line 2, column 9: expected a colon"),
        ("tokenizer.json", b"[" * 1000, "nesting too deep"),
        ("tokenizer.json", b'{"model": {"vocab": {"a": 0, "a": 1}}}', "listed twice"),
        ("tokenizer.json", b"version https://git-lfs", "Git LFS pointer"),
        ("tokenizer_config.json", b"{", "invalid JSON"),
        ("tokenizer_config.json", b'{"added_tokens_decoder": {"x": "a"}}', "added_tokens_decoder"),
        ("special_tokens_map.json", b'{"eos_token": 2}', "eos_token"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_broken_file_is_refused(load, name, raw, cause):
    with pytest.raises(Refused, match=f"{name}.*{cause}"):
        load("llama2", files={name: raw})


def test_missing_file_is_named(tmp_path):
    with pytest.raises(Refused, match="cannot open .*tokenizer.json"):
        Tokenizer(tmp_path)


@pytest.mark.parametrize("family", ["llama2", "qwen3"])
def test_damaged_file_is_refused_or_usable(tmp_path, family):
    whole = (FOLDER / family / "tokenizer.json").read_bytes()
    rng = random.Random(3)
    outcomes = set()
    for _ in range(60):
        at = rng.randrange(rng.choice([1200, len(whole)]))
        junk = rng.choice([b"", b"\0", b"\\", b'"', b"]", b"9", b"\xff", b"e"])
        (tmp_path / "tokenizer.json").write_bytes(whole[:at] + junk + whole[at + 1 :])
        try:
            with Tokenizer(tmp_path) as tokenizer:
                ids = tokenizer.encode("".join(cases.TEXTS))
                assert all(0 <= i < tokenizer.size for i in ids)
            outcomes.add("usable")
        except Refused as refusal:
            assert "tokenizer.json" in str(refusal)
            outcomes.add("refused")
    assert outcomes == {"usable", "refused"}


@pytest.mark.parametrize("kind", ["qwen3_5", "qwen3_5_moe"])
def test_qwen3_5_has_its_own_pattern_whatever_tokenizer_json_says(load, kind):
    tokenizer = load("qwen3", files={"config.json": {"model_type": kind}})
    assert cases.digest_all(tokenizer.encode, tokenizer.decode) == VARIANTS["qwen3.5"]["digests"]
