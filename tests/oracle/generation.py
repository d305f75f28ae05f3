"""Writes data/generation.json: what transformers' `generate` does under each configuration.

Run from tests/: python -m oracle.generation. It needs torch and transformers.
"""

import json
import tempfile
from pathlib import Path

import torch
import transformers as tf

from support import model_cases as cases
from support import tiny
from support.paths import DATA

from .models import CLEAR_MARGIN, load

SIZE = 24
LIMIT = {"max_new_tokens": SIZE}
PROMPT = [0, 1, 2, 3, 4] * 3

# The model counts from 0 to 4 and round again, so each of these changes its reply.
GREEDY = {
    "plain": LIMIT,
    "temperature alone": LIMIT | {"temperature": 30.0},
    "suppress_tokens": LIMIT | {"suppress_tokens": [3, 999]},
    "begin_suppress_tokens": LIMIT | {"begin_suppress_tokens": [0, 2]},
    "bad word": LIMIT | {"bad_words_ids": [[2]]},
    "bad phrases": LIMIT | {"bad_words_ids": [[0, 1, 2, 3], [9, 1], [7] * 40]},
    "bad phrase from the prompt": LIMIT | {"bad_words_ids": [[3, 4, 0]]},
    "bad phrase late in a draft": LIMIT | {"bad_words_ids": [[0, 1, 2, 3, 4] * 5 + [0, 1, 2]]},
    "an end is no bad word": LIMIT | {"eos_token_id": 3, "bad_words_ids": [[3]]},
    "no_repeat_ngram_size": LIMIT | {"no_repeat_ngram_size": 18},
    "min_new_tokens": LIMIT | {"eos_token_id": 3, "min_new_tokens": 4},
    "min_new_tokens, just met": LIMIT | {"eos_token_id": 3, "min_new_tokens": 3},
    "min_length": LIMIT | {"eos_token_id": 3, "min_length": 19},
    "min_length, just met": LIMIT | {"eos_token_id": 3, "min_length": 18},
    "max_length": {"max_length": 22},
    "max_new_tokens outranks max_length": {"max_length": 17, "max_new_tokens": 5},
}
SAMPLED = {
    "usual": {"do_sample": True},
    "hot": {"do_sample": True, "temperature": 4.0},
    "hot without top_k": {"do_sample": True, "temperature": 4.0, "top_k": 0},
}


def generate(folder, prompt, **keys):
    ids = torch.tensor([prompt])
    return load(folder).generate(
        ids,
        attention_mask=torch.ones_like(ids),
        output_scores=True,
        return_dict_in_generate=True,
        **keys,
    )


def greedy(folder):
    """The reply up to its first near tie, and whether that is all of it."""
    result = generate(folder, PROMPT)
    tokens = result.sequences[0, len(PROMPT) :].tolist()
    margins = [float(-scores[0].topk(2).values.diff()) for scores in result.scores]
    n = next((i for i, margin in enumerate(margins) if margin < CLEAR_MARGIN), len(tokens))
    return {"tokens": tokens[:n], "whole": n == len(tokens)}


def candidates(folder):
    scores = generate(folder, cases.SAMPLING_PROMPT, max_new_tokens=1).scores[0][0]
    return scores.isfinite().nonzero().flatten().tolist()


def main():
    expected = {"transformers": tf.__version__, "prompt": PROMPT, "greedy": {}, "sampled": {}}
    with tempfile.TemporaryDirectory() as root:
        folder = tiny.write_stammerer(Path(root) / "stammerer")
        for name, keys in GREEDY.items():
            (folder / "generation_config.json").write_text(json.dumps(keys))
            expected["greedy"][name] = {"keys": keys} | greedy(folder)
        keys = GREEDY["bad phrases"]
        folder = tiny.write_stammerer(Path(root) / "old", keys)
        expected["config.json"] = {"keys": keys} | greedy(folder)
        folder = tiny.write_model(Path(root) / "random")
        for name, keys in SAMPLED.items():
            (folder / "generation_config.json").write_text(json.dumps(keys))
            expected["sampled"][name] = {"keys": keys, "candidates": candidates(folder)}
    text = json.dumps(expected).replace("}, ", "},\n")
    (DATA / "generation.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
