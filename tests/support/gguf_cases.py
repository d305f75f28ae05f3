"""Inputs shared by the GGUF tests and oracle/gguf_files.py, which records the right answers."""

import hashlib

import numpy as np

from support import gguf_files as files
from support import tiny

SHAPE = (64, 512)


def digest(raw):
    return hashlib.sha256(raw).hexdigest()[:16]


def stored(kind):
    """A tensor of this type, with scales from the subnormal to the largest."""
    if kind not in files.QUANTISED:
        sizes = 2.0 ** np.linspace(-26, 15, SHAPE[0]).round()[:, None]
        return files.floats(tiny.noise(kind, SHAPE) * sizes, kind)
    sizes = [2**-14, 1, 2**10, 2**17]
    if kind == "MXFP4":
        sizes = [2.0**-120, 1, 2.0**60, 2.0**126]
    parts = [files.random_blocks(f"{kind} {s}", kind, (SHAPE[0] // 4, SHAPE[1]), s) for s in sizes]
    return parts[0][0], SHAPE, b"".join(part[2] for part in parts)


def to_quantise():
    """Noise of every magnitude, with rows of zeros, tied extremes, and ties in rounding."""
    values = tiny.noise("quantise", SHAPE) * 2.0 ** np.linspace(-20, 12, SHAPE[0]).round()[:, None]
    values[0], values[1], values[2] = 0, np.resize([1, -1], SHAPE[1]), np.resize([-3, 3], SHAPE[1])
    for row, peak in [(3, 127), (4, 8), (5, -8)]:
        values[row] = (tiny.noise("halves", SHAPE[1:]) * peak * 2).round() / 2
        values[row, ::32] = peak
    return values.astype(np.float32)


def sample():
    """Keys of every type, and tensors, for comparing our writer with the gguf package's."""
    keys = {"general.architecture": "llama", "text": "é", "texts": ["a", ""], "number": 1.5}
    keys |= {f"one.{code}": np.dtype(code).type(1) for code in files.NUMBER_CODES}
    return keys | {"numbers": np.int32([1, -2])}, {kind: stored(kind) for kind in files.TYPES}


def piece_keys(pieces, prefix):
    """A SentencePiece vocabulary from its pieces, each with a score and a type."""
    spellings, scores, types = zip(*pieces, strict=True)
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": list(spellings),
        "tokenizer.ggml.scores": np.float32(scores),
        "tokenizer.ggml.token_type": np.int32(types),
        "tokenizer.ggml.add_space_prefix": prefix,
    }


def pieces(document, scoring):
    """A tokenizer.json as SentencePiece pieces, with scores that are ranked, tied or noise."""
    keys = files.tokenizer_keys(document, None)
    spellings, types = keys["tokenizer.ggml.tokens"], keys["tokenizer.ggml.token_type"].tolist()
    noise = tiny.noise("scores", (len(types),))
    # Adding 0 turns -0 into 0. sentencepiece ranks -0 lower, unlike llama.cpp and kvserved.
    scores = {"ranked": keys["tokenizer.ggml.scores"], "tied": noise.round() + 0, "noise": noise}
    rows = zip(spellings, scores[scoring].tolist(), [files.UNKNOWN, *types[1:]], strict=True)
    return [row for row in rows if "\0" not in row[0]]  # sentencepiece refuses NUL.


def plain(text):
    """Breaks the spelling of control tokens, which sentencepiece never matches in text."""
    return text.replace("<", "(")


# Each scoring, and whether its tokenizer prepends a space.
SCORINGS = {"ranked": True, "tied": True, "noise": False}
