"""The models that are timed, with random weights, and the work that a token costs in them."""

import json
import math
import struct
from pathlib import Path
from typing import Any

import numpy as np

from bench.bundle.stage import Stage
from tests.support import tiny

Config = dict[str, Any]
LLAMA3: Config = tiny.BASE | {
    "vocab_size": 128256,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "rope_theta": 500000.0,
}
SHAPES: dict[str, Config] = {
    "1B": {  # Llama-3.2-1B
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "head_dim": 64,
        "tie_word_embeddings": True,
    },
    "8B": {  # Llama-3.1-8B
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "head_dim": 128,
        "tie_word_embeddings": False,
    },
}
SHRUNKEN: Config = {
    "vocab_size": 30000,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}
BF16_BYTES = 2


def config_of(stage: Stage, shape: str) -> Config:
    return LLAMA3 | SHAPES[shape] | ({} if stage.on_gpu else SHRUNKEN)


def sizes(config: Config) -> dict[str, int]:
    return {name: math.prod(shape) for name, shape in tiny.shapes(config)}


def decode_bytes(config: Config) -> int:
    """The weights that a step reads: all but an embedding that is not also the output matrix."""
    n = sizes(config)
    unread = n["model.embed_tokens.weight"] if "lm_head.weight" in n else 0
    return BF16_BYTES * (sum(n.values()) - unread)


def prefill_flops(config: Config) -> int:
    """The matmuls' FLOPs for a prompt token. Of the last layer, it needs only Q, K and V."""
    last = f"model.layers.{config['num_hidden_layers'] - 1}."
    return 2 * sum(
        size
        for name, size in sizes(config).items()
        if "_proj" in name and (not name.startswith(last) or name.split(".")[4][0] in "qkv")
    )


def to_bf16(values: Any) -> memoryview:
    return memoryview((values.astype("<f4").view("<u4") >> 16).astype("<u2").tobytes())


def write_weights(path: Path, config: Config) -> None:
    """Repeats one run of noise, to go as fast as the disk. Its length is prime, so rows differ."""
    noise = to_bf16(tiny.noise("weights", (4_194_301,)) * 0.03)
    ones = to_bf16(np.ones(config["hidden_size"]))
    header: Config = {}
    end = 0
    for name, shape in tiny.shapes(config):
        start, end = end, end + BF16_BYTES * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)

    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name, entry in header.items():
            run = ones if name.endswith("norm.weight") else noise
            at, end = entry["data_offsets"]
            while at < end:
                at += file.write(run[at % len(run) :][: end - at])


def write_tokenizer(folder: Path, config: Config) -> Config:
    # Tokens that the tokenizer lacks would be left out of sampling, which would make it faster.
    n_named = len(tiny.write_tokenizer(folder, [], tiny.CHATML))
    tokenizer: Config = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"] |= {f"t{i}": i for i in range(n_named, config["vocab_size"])}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return tokenizer


def write(stage: Stage, shape: str) -> None:
    folder, config = stage.folder / shape, config_of(stage, shape)
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder, config)
    write_weights(folder / "model.safetensors", config)
    stage.report("parameters, in bf16", f"{sum(sizes(config).values()):,}")
