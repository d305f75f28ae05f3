"""Writes data/perplexity.json from transformers, with the chunks of llama.cpp's llama-perplexity.

Run from tests/: python -m oracle.perplexity. It needs torch and transformers.
"""

import json
import tempfile
from pathlib import Path

import torch
import transformers as tf
from oracle.models import load

from support import perplexity_cases as cases
from support import tiny
from support.paths import DATA


def measure(folder, has_bos, size, context, n_chunks):
    model = load(cases.write_model(folder, has_bos))
    tokenizer = tf.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    ids = torch.tensor(tokenizer(cases.TEXT[:size])["input_ids"])
    context = min(context or 512, len(ids))
    chunks = ids[: len(ids) // context * context].view(-1, context)[:n_chunks]
    if has_bos:
        chunks[:, 0] = tiny.BOS
    first = context // 2
    logits = model(chunks).logits[:, first:-1].flatten(0, 1).double()
    losses = torch.nn.functional.cross_entropy(
        logits, chunks[:, first + 1 :].flatten(), reduction="none"
    )
    perplexity = float(losses.mean().exp())
    return {
        "perplexity": round(perplexity, 4),
        "standard_error": round(perplexity * float(losses.std()) / len(losses) ** 0.5, 4),
        "tokens": len(losses),
        "chunks": len(chunks),
        "context": context,
    }


if __name__ == "__main__":
    with torch.no_grad(), tempfile.TemporaryDirectory() as root:
        expected = {name: measure(Path(root) / name, *case) for name, case in cases.CASES.items()}
    (DATA / "perplexity.json").write_text(json.dumps(expected, indent=1) + "\n")
