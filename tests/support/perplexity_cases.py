"""Inputs shared by the perplexity tests and oracle/perplexity.py, which records the answers."""

import json

from support import tiny

TEXT = "".join(f"Room {i} holds {i * 7 % 31} chairs, café.\n" for i in range(60))

# Whether the model has a BOS, how many characters of TEXT to use, --context and --chunks.
CASES = {
    "default": (True, len(TEXT), None, None),
    "many": (True, len(TEXT), 33, None),
    "first": (True, len(TEXT), 64, 3),
    "short": (True, 100, None, None),
    "no-bos": (False, len(TEXT), 64, None),
}


def write_model(folder, has_bos):
    path = tiny.write_model(folder) / "tokenizer.json"
    if not has_bos:
        path.write_text(json.dumps(json.loads(path.read_text()) | {"post_processor": None}))
    return folder
