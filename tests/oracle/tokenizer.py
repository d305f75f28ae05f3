"""Writes tests/data/tokenizer: small tokenizers, and the ids that `tokenizers` gives with them.

Each small tokenizer has the pipeline of a published family, and a vocabulary trained on CORPUS.
Run as: PYTHONPATH=tests python tests/oracle/tokenizer.py
"""

import copy
import json
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from support import tokenizer_cases as cases
from support.paths import DATA, TEST_MODEL

OUT = DATA / "tokenizer"
METASPACE = "\u2581"
CORPUS = [
    "The ferry leaves at noon, and the keeper's lamp is out. The keeper sees the ferry leave.",
    "We've three oars and she'll have the other three; they're between the trees on the green.",
    "In 1977 there were 777 lamps, 42 keepers and 1234 words for the sea... -- or 3.14?\n\n",
    "def keep(lamp):\n    if lamp:\n        return the_lamp\r\n\r\n\t\treturn None\n\n\n\n",
    "caf\u00e9 caf\u00e9 \u6e2f\u306e\u706f\u53f0 \u6e2f\u306e \u043c\u0430\u044f\u043a \x00\x00",
    "eeeeeeee EEEE thethethe        one two line next end a-b a-b e. e. e, e,",
]

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LLAMA3 = CONTRACTIONS + "|" + LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
QWEN = LLAMA3.replace("{1,3}", "")
QWEN35 = QWEN.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
TEKKEN = (
    f"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|" r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
)
GPT4O = (
    f"{LEAD}{UPPER}*{LOWER}+{CONTRACTIONS}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTIONS}?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
)
DEEPSEEK = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|" + SPACES,
]


def step(kind, **members):
    return {"type": kind, **members}


def split(regex, behavior="Isolated", invert=False):
    return step("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def byte_level(regex=False, prefix=False):
    return step("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=regex)


def metaspace(scheme, cut):
    return step("Metaspace", replacement=METASPACE, prepend_scheme=scheme, split=cut)


def replace(old, new, kind="String"):
    return step("Replace", pattern={kind: old}, content=new)


def splits(*steps):
    return {"pre_tokenizer": step("Sequence", pretokenizers=list(steps))}


def normalizes(*steps):
    return {"normalizer": step("Sequence", normalizers=list(steps))}


def decodes(*steps):
    return {"decoder": step("Sequence", decoders=list(steps))}


def token(content, special=True, **options):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": 0, "content": content, "special": special} | flags | options


def template(bos, bos_id):
    text = {"Sequence": {"id": "A", "type_id": 0}}
    single = [{"SpecialToken": {"id": bos, "type_id": 0}}, text]
    tokens = {bos: {"id": bos, "ids": [bos_id], "tokens": [bos]}}
    return step("TemplateProcessing", single=single, pair=single, special_tokens=tokens)


def train(first, alphabet, n_merges):
    """Trains on unsplit lines, so that a wrong or missing pre-tokenizer split changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    if alphabet:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    lines = CORPUS + cases.TEXTS[2:11]
    lines = lines if alphabet else [line.replace(" ", METASPACE) for line in CORPUS]
    size = len(first) + len(alphabet or set("".join(lines))) + n_merges
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=first, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(lines, trainer)
    return json.loads(tokenizer.to_str()) | {"added_tokens": []}


def byte_level_family(added, patch, first=(), missing=""):
    document = train(list(first), pre_tokenizers.ByteLevel.alphabet(), 140)
    model = document["model"]
    kept = [piece for piece in model["vocab"] if not set(piece) & set(missing)]
    model["vocab"] = {piece: i for i, piece in enumerate(kept)}
    model["merges"] = [pair for pair in model["merges"] if "".join(pair) in kept]
    return cases.patched(document, {"decoder": byte_level(), "added_tokens": added} | patch)


def sentencepiece_family(added, patch):
    document = train(["<unk>", "<s>", "</s>", *(f"<0x{b:02X}>" for b in range(256))], [], 90)
    vocab = document["model"]["vocab"]
    # As when converted from SentencePiece: every way to make a token is a merge.
    cuts = [[word[:i], word[i:]] for word in vocab for i in range(1, len(word))]
    merges = [pair for pair in cuts if pair[0] in vocab and pair[1] in vocab]
    model = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True, "merges": merges}
    strip = step("Strip", content=" ", start=1, stop=0)
    common = decodes(replace(METASPACE, " "), step("ByteFallback"), step("Fuse"), strip)
    common |= {"model": model, "added_tokens": added, "post_processor": template("<s>", 1)}
    return cases.patched(document, common | patch)


def with_string_merges(document):
    merges = [" ".join(pair) for pair in document["model"]["merges"]]
    return cases.patched(document, {"model": {"merges": merges}})


def families():
    chatml = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    pieces = [token(content) for content in ["<unk>", "<s>", "</s>"]]
    instruct = [token("[INST]"), token("[/INST]")]
    think = [token("<think>", False), token("</think>", False)]
    prepend = normalizes(step("Prepend", prepend=METASPACE), replace(" ", METASPACE))
    whole_words = {"model": {"ignore_merges": True}}

    llama3 = byte_level_family(
        [token("<|begin_of_text|>"), token("<|eot_id|>")],
        splits(split(LLAMA3), byte_level()) | whole_words,
    )
    vocab = llama3["model"]["vocab"]
    vocab["\u0120sword"] = len(vocab)  # No merge produces it, so it tests ignore_merges.
    processors = [byte_level(), template("<|begin_of_text|>", len(vocab))]
    llama3["post_processor"] = step("Sequence", processors=processors)
    gpt2 = {"pre_tokenizer": byte_level(True), "post_processor": byte_level()}
    smollm2 = splits(step("Digits", individual_digits=True), byte_level(True))
    tekken = splits(split(TEKKEN), byte_level()) | {"post_processor": template("<s>", 1)}
    return {
        "gpt2": with_string_merges(byte_level_family([token(chatml[0], normalized=True)], gpt2)),
        "smollm2": byte_level_family(list(map(token, chatml)), smollm2, chatml, missing="\u0104"),
        "llama3": llama3,
        "qwen3": byte_level_family(
            [*map(token, chatml), *think],
            {"normalizer": step("NFC")} | splits(split(QWEN), byte_level()),
        ),
        "tekken": byte_level_family(
            pieces + instruct, tekken | whole_words, [t["content"] for t in pieces + instruct]
        ),
        "deepseek": byte_level_family(
            [token("<\uff5cUser\uff5c>", False, normalized=True), *think],
            normalizes() | splits(*map(split, DEEPSEEK), byte_level()),
        ),
        "llama2": with_string_merges(sentencepiece_family(pieces, prepend)),
        "mistral": sentencepiece_family(
            pieces + instruct, {"pre_tokenizer": metaspace("first", False)}
        ),
    }


def variants():
    """Yields (name, family, patch) for the steps and options that no family uses."""
    for behavior in ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]:
        for invert in [False, True]:
            patch = splits(split("[e ]", behavior, invert), byte_level())
            yield f"split {behavior} {invert}", "gpt2", patch
        patch = splits(step("Punctuation", behavior=behavior), byte_level())
        yield f"punctuation {behavior}", "gpt2", patch
    regexes = [r"\s+$", r"^.", r"e*", r"\w+|\W", r"[^\S\n]\d?", r"[^(\s|[.,])]+", r"\p{Han}|\u0065"]
    for regex in regexes:
        yield f"regex {regex}", "gpt2", splits(split(regex, "MergedWithNext"), byte_level())
    for name, first in {
        "string": split("") | {"pattern": {"String": "."}},
        "digits": step("Digits", individual_digits=False),
        "whitespace": step("Whitespace"),
        "whitespace split": step("WhitespaceSplit"),
    }.items():
        yield name, "gpt2", splits(first, byte_level())
    yield "prefix space", "gpt2", splits(split(r"\n"), byte_level(True, True))
    yield "split after bytes", "gpt2", splits(byte_level(True), split(r"\p{N}|\u0120"))
    for scheme in ["always", "first", "never"]:
        for cut in [False, True]:
            both = dict.fromkeys(["pre_tokenizer", "decoder"], metaspace(scheme, cut))
            yield f"metaspace {scheme} {cut}", "mistral", both
    old = step("Metaspace", replacement=METASPACE, add_prefix_space=True)
    yield "old metaspace", "mistral", {"pre_tokenizer": old}
    for name in ["NFD", "NFKC", "NFKD", "Lowercase"]:
        yield name, "gpt2", {"normalizer": step(name)}
    for left, right in [(True, False), (False, True)]:
        strip = step("Strip", strip_left=left, strip_right=right)
        yield f"strip {left} {right}", "mistral", {"normalizer": strip}
    yield "replace regex", "mistral", {"normalizer": replace(r"\s{2,}", "e", "Regex")}
    for fuse in [False, True]:
        yield f"unk {fuse}", "llama2", {"model": {"byte_fallback": False, "fuse_unk": fuse}}
    yield "no unk", "llama2", {"model": {"byte_fallback": False, "unk_token": None}}
    yield "no decoder", "llama2", {"decoder": None}
    yield "strip each", "llama2", decodes(step("Strip", content=METASPACE, start=1, stop=0))
    for normalized in [False, True]:
        added = [
            token("<left>", False, lstrip=True),
            token("<right>", False, rstrip=True),
            token("<both>", False, lstrip=True, rstrip=True),
            token("word", False, single_word=True),
            *(token(content, False) for content in ["Loud", "<s", "<s>", "s>", "\n\n", "\n\n\n"]),
        ]
        patch = {"added_tokens": [t | {"normalized": normalized} for t in added]}
        yield f"added {normalized}", "llama2", patch
        yield f"added lowercase {normalized}", "gpt2", patch | {"normalizer": step("Lowercase")}


def conversions():
    """Yields (name, family, patch, architecture, pre) for pipelines that GGUF gives only by name.

    The last two are general.architecture and tokenizer.ggml.pre. A `pre` of None is SentencePiece.
    """
    plain = [token(content) for content in ["<unk>", "<s>", "<|endoftext|>"]]
    chat = ["</s>", "<|im_end|>", "<|assistant|>"]
    phi3 = {"added_tokens": plain + [token(content, rstrip=True) for content in chat]}
    chat = ["<|endoftext|>", "<|im_end|>", "<|im_sep|>"]
    phi4 = {"added_tokens": [token(content, lstrip=True, rstrip=True) for content in chat]}
    gpt4o = splits(split(GPT4O, "Removed", True), byte_level())
    cl100k = splits(split(LLAMA3, "Removed", True), byte_level())
    merged = {"model": {"ignore_merges": False}, "post_processor": None}
    yield "gpt-4o", "llama3", gpt4o | merged, "llama", "gpt-4o"
    yield "smaug", "llama3", merged, "llama", "smaug-bpe"
    yield "smollm3", "llama3", {"post_processor": None}, "smollm3", "smaug-bpe"
    yield "refact", "smollm2", {}, "granite", "refact"
    yield "granite 4", "llama3", cl100k | merged, "granite", "dbrx"
    yield "granite docling", "gpt2", {}, "llama", "granite-docling"
    yield "ministral 3", "tekken", {}, "mistral3", "tekken"
    yield "phi-3", "llama2", phi3, "phi3", None
    yield "phi-4", "llama3", cl100k | merged | phi4, "phi3", "dbrx"
    yield "phi-4-mini", "llama3", gpt4o | merged | phi3, "phi3", "gpt-4o"
    yield "qwen3.5", "qwen3", splits(split(QWEN35), byte_level()), "qwen35", "qwen35"
    yield "phi with other tokens", "qwen3", {}, "phi3", "qwen2"
    yield "gpt-oss", "llama3", gpt4o | {"post_processor": None}, "gpt-oss", "gpt-4o"
    yield "gpt-oss by ollama", "llama3", gpt4o | {"post_processor": None}, "gptoss", "default"
    gemma = decodes(replace(METASPACE, " "), step("ByteFallback"), step("Fuse"))
    gemma["normalizer"] = replace(" ", METASPACE)
    gemma["pre_tokenizer"] = split("", "MergedWithPrevious") | {"pattern": {"String": " "}}
    yield "gemma 3", "mistral", gemma, "gemma3", None
    yield "gemma 4", "mistral", gemma, "gemma4", "gemma4"


def configs():
    """Files beside the Llama 2 tokenizer.json, for transformers to read."""
    end = {"content": "<end>", "lstrip": True, "normalized": False}
    numbered = {
        "901": {"content": "<right>", "rstrip": True, "normalized": False, "special": False},
        "900": end | {"special": True},
        "2": {"content": "</s>", "rstrip": True, "normalized": False, "special": True},
    }
    config, legacy = "tokenizer_config.json", "special_tokens_map.json"
    return {
        "strings": {config: {"eos_token": "</s>", "pad_token": "<end>", "unk_token": None}},
        "objects": {config: {"eos_token": end | {"__type": "AddedToken"}}},
        "numbered": {config: {"eos_token": "<end>", "added_tokens_decoder": numbered}},
        "list": {config: {"additional_special_tokens": ["<right>", "the"]}},
        "map": {config: {"eos_token": "</s>"}, legacy: {"eos_token": end}},
        "stale map": {config: {"added_tokens_decoder": {}}, legacy: {"eos_token": end}},
        "template outranks config": {config: {"bos_token": "</s>", "add_bos_token": False}},
    }


def classes():
    """Yields (name, family, files), where the files select transformers' tokenizer class."""
    llama, code = {"tokenizer_class": "LlamaTokenizer"}, {"tokenizer_class": "CodeLlamaTokenizer"}
    marks = dict.fromkeys(["prefix_token", "middle_token", "suffix_token", "eot_token"])
    gemma_marks = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": None, "mask_token": None}
    rows = {
        "not legacy": ("llama2", "llama", llama | {"legacy": False}),
        "legacy": ("llama2", "llama", llama | {"legacy": True}),
        "unsaid": ("llama2", "llama", {"tokenizer_class": "LlamaTokenizerFast"}),
        "no prefix space": ("llama2", "llama", llama | {"add_prefix_space": False}),
        "legacy over a newer file": ("mistral", "llama", llama | {"legacy": True}),
        "code llama": ("llama2", "llama", code | marks | {"legacy": True, "fill_token": None}),
        "no class": ("llama2", "llama", {"legacy": False}),
        "mistral": ("mistral", "mistral", llama | {"legacy": True}),
        "older mistral": ("llama2", "mistral", llama | {"legacy": False}),
        "phi3": ("llama2", "phi3", llama | {"legacy": False}),
        "mistral3": ("llama2", "mistral3", llama | {"legacy": False}),
        "granite": ("llama2", "granite", llama | {"legacy": False}),
        "granite digits": ("smollm2", "granite", {"tokenizer_class": "GPT2Tokenizer"}),
        "gemma": ("llama2", "gemma3_text", {"tokenizer_class": "GemmaTokenizer"} | gemma_marks),
        "byte level": ("deepseek", "llama", llama | {"legacy": False, "add_prefix_space": True}),
    }
    for name, (family, kind, config) in rows.items():
        yield name, family, {"tokenizer_config.json": config, "config.json": {"model_type": kind}}


def describe_class(document, files):
    with tempfile.TemporaryDirectory() as folder:
        for name, content in (files | {"tokenizer.json": document}).items():
            (Path(folder) / name).write_text(json.dumps(content))
        tokenizer = AutoTokenizer.from_pretrained(folder)
    rows = [tokenizer.encode(text, add_special_tokens=False) for text in cases.SPACED_TEXTS]
    return {"files": files, "ids": rows, "texts": [tokenizer.decode(ids) for ids in rows]}


def functions(tokenizer):
    return (
        lambda text: tokenizer.encode(text, add_special_tokens=False).ids,
        lambda ids: tokenizer.decode(ids, skip_special_tokens=False),
    )


def facts(tokenizer):
    added = tokenizer.get_added_tokens_decoder()
    return {
        "size": max(tokenizer.get_vocab().values()) + 1,
        "bos": (tokenizer.encode("").ids or [-1])[0],
        "special": sorted(i for i in added if added[i].special),
    }


def describe(tokenizer):
    encode, decode = functions(tokenizer)
    rows = [encode(text) for text in cases.TEXTS]
    texts = [decode(ids) for ids in rows]
    return facts(tokenizer) | {
        "ids": rows,
        "changed": {i: text for i, text in enumerate(texts) if text != cases.TEXTS[i]},
        "digests": cases.digest_all(encode, decode),
        "runs": {name: cases.digest(encode(cases.run_text(name))) for name in cases.RUNS},
    }


def describe_config(document, files):
    with tempfile.TemporaryDirectory() as folder:
        for name, content in (files | {"tokenizer.json": document}).items():
            (Path(folder) / name).write_text(json.dumps(content))
        tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    text = "the </s> a <end> b <right> c"
    eos = tokenizer.eos_token_id
    return facts(tokenizer.backend_tokenizer) | {
        "files": files,
        "eos": -1 if eos is None else eos,
        "text": text,
        "ids": tokenizer.encode(text, add_special_tokens=False),
    }


def compact(value, **options):
    return json.dumps(value, separators=(",", ":"), **options)


def write_rows(name, rows):
    lines = ",\n".join(f"{compact(key)}:{compact(row)}" for key, row in rows.items())
    (OUT / name).write_text("{\n" + lines + "\n}\n")


def number_added_tokens(document):
    """Writes into `document` the ids that `tokenizers` gives its added tokens."""
    tokenizer = Tokenizer.from_str(compact(document))
    for added in document["added_tokens"]:
        added["id"] = tokenizer.token_to_id(added["content"])
    return tokenizer


def main():
    documents, expected = families(), {}
    for name, document in documents.items():
        tokenizer = number_added_tokens(document)
        (OUT / name).mkdir(parents=True, exist_ok=True)
        text = compact(document, ensure_ascii=False) + "\n"
        (OUT / name / "tokenizer.json").write_text(text, encoding="utf-8")
        expected[name] = describe(tokenizer)
    expected["real"] = describe(Tokenizer.from_file(hf_hub_download(TEST_MODEL, "tokenizer.json")))
    write_rows("families.json", expected)

    rows = {}
    for name, family, patch in variants():
        tokenizer = Tokenizer.from_str(compact(cases.patched(documents[family], patch)))
        digests = cases.digest_all(*functions(tokenizer))
        rows[name] = {"family": family, "patch": patch, "digests": digests}
    for name, family, patch, architecture, pre in conversions():
        patch = copy.deepcopy(patch)
        tokenizer = number_added_tokens(cases.patched(documents[family], patch))
        digests = cases.digest_all(*functions(tokenizer))
        gguf = {"architecture": architecture, "pre": pre}
        rows[name] = {"family": family, "patch": patch, "digests": digests, "gguf": gguf}
    write_rows("variants.json", rows)
    rows = {name: describe_config(documents["llama2"], files) for name, files in configs().items()}
    write_rows("configs.json", rows)
    rows = {
        name: {"family": family} | describe_class(documents[family], files)
        for name, family, files in classes()
    }
    write_rows("classes.json", rows)


if __name__ == "__main__":
    main()
