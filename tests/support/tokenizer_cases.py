"""Texts shared by the tokenizer tests and oracle/tokenizer.py, which records the answers."""

import hashlib
import json
import random
import struct

TEXTS = [
    "",
    " ",
    "The ferry leaves at noon, and the keeper's lamp is out.",
    "  two before, three between   and one after ",
    "I'LL say we've 1234567 oars; she'd 3.14 or \u0663\u0664 or \u00bd. It'\u017f so",
    "line\r\n\r\n\tnext \n \n\x0b\x0c\x85end\n",
    "a\u180e b \u180e\u00a0c\u2003\u3000d\u200b\x1c e",
    "nul\x00 \x00\x00 and \x04\x7f\u00ad",
    "cafe\u0301 caf\u00e9 q\u0307\u0323 \u212b \ufb01 "
    "\u1100\u1161\u11a8 \uac00\u11a7 a\u1df8\u0323",
    "\u0130stanbul \u039f\u0394\u039f\u03a3 HTTPServer camelCase/path\n/x",
    "\u6e2f\u306e\u706f\u53f0 \u043c\u0430\u044f\u043a \U0001f6a2\U0001f3fd\u200d\u2640",
    "\u2581marked\u2581 \u2581 <0x41> \u0120the",
    "<s>one</s> <s> two <unk></s>",
    "<|im_start|>user\nhi<|im_end|>\n<think>\n\n</think><|endoftext|>",
    "<|begin_of_text|>[INST] the [/INST]<|eot_id|> <\uff5cUser\uff5c>the<|im_",
    "a <left> b <right> c  <both>\n\n\n d word, words sword _word Loud LOUD <left><both>",
    "--a-b--c- $5+x^2 ...",
]

FRAGMENTS = [
    *"aet  \n\t-'.7\u00e9\u0301\u0323\u2581\u6e2f\U0001f6a2",
    *["the", " the", "The", "'s", "  ", "\r\n", "42", "lamp", "word", "<s>", "</s>", "<|im_end|>"],
    *["<left>", "<right>", "<both>", "\n\n", "<think>"],
]

# Each unit is repeated and then followed by an x, which makes a pattern backtrack over the run.
RUNS = {
    "letter": "e",
    "capital": "E",
    "space": " ",
    "newline": "\n",
    "blank lines": " \n",
    "digit": "7",
    "marks": "\u0301\u0323",
    "syllable": "the",
    "emoji": "\U0001f6a2",
    "unfinished token": "<|im_",
}
RUN_BYTES = 100_000


def run_text(name, size=RUN_BYTES):
    unit = RUNS[name]
    return "e" + unit * (size // len(unit.encode())) + "x"


def random_texts():
    choose = random.Random(1).choices
    return ["".join(choose(FRAGMENTS, k=1 + i % 24)) for i in range(400)]


def digest(ids):
    return hashlib.sha256(struct.pack(f"<{len(ids)}i", *ids)).hexdigest()[:16]


def digest_all(encode, decode):
    """One digest of the ids of every text, and one of what those decode to."""
    rows = [encode(text) for text in TEXTS + random_texts()]
    texts = json.dumps([decode(ids) for ids in rows])
    return [digest([i for ids in rows for i in [*ids, -1]]), digest(texts.encode())]


def patched(document, patch):
    """A tokenizer.json with some members replaced. The members of `model` are merged."""
    return document | patch | {"model": document["model"] | patch.get("model", {})}


# Llama's tokenizer classes differ on these: spaces at the start, and after a special token.
SPACED_TEXTS = ["the lamp", " the lamp", "<s>the lamp</s>\n<s> the sea", "a</s>  b </s>c\u00e9"]
