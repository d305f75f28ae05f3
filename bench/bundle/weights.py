"""Writes a model's random weights, at nearly the speed of a copy and in little memory."""

import dataclasses
import functools
import json
import math
import struct
import time
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bench.bundle.models import Config, Model, n_bytes
from bench.bundle.stage import Stage
from tests.support import gguf_files, hybrids, tiny, window_cases, window_gguf

RUN_VALUES = 256  # a whole number of blocks in every type
POOL_RUNS = 1024
MEAN_CODES = {"Q5_1": -15.5, "Q4_K": 7.5, "Q5_K": 15.5}  # with the sign that the minimum has


def centre(raw: bytes, kind: str) -> bytes:
    """Sets each block's minimum so that its mean is 0, as in real weights.

    With random minimums, most of a matmul would come from the sums of its input's blocks. Such a
    matrix is close to low rank, which both hides faults and magnifies rounding.
    """
    blocks = np.frombuffer(raw, np.uint8).reshape(-1, gguf_files.TYPES[kind][2]).copy()
    halves = blocks.view("<f2")
    halves[:, 1] = MEAN_CODES[kind] * halves[:, 0]
    if kind.endswith("_K"):  # Each sub-block's 6-bit minimum becomes equal to its 6-bit scale.
        blocks[:, 8:12] = blocks[:, 4:8]
        blocks[:, 12:16] = (blocks[:, 12:16] & 15) * 17
    return bytes(blocks)


@functools.cache
def pool(kind: str, scale: float) -> Any:
    """Runs of random values of about this size, already encoded: one row of bytes for each."""
    shape = (POOL_RUNS, RUN_VALUES)
    if kind in MEAN_CODES:  # Centring halves the values.
        raw = centre(gguf_files.random_blocks("weights", kind, shape, 2 * scale)[2], kind)
    elif kind in gguf_files.QUANTISED:
        _, _, raw = gguf_files.random_blocks("weights", kind, shape, scale)
    else:
        _, _, raw = gguf_files.floats(tiny.noise("weights", shape) * scale, kind)
    return np.frombuffer(raw, np.uint8).reshape(POOL_RUNS, -1)


@dataclasses.dataclass
class RandomMatrix:
    """The bytes of a matrix, made as they are written by drawing runs from a pool.

    That is many times faster than drawing each value, and still no two rows are alike.
    """

    name: str
    kind: str
    shape: tuple[int, ...]
    scale: float

    def __len__(self) -> int:
        return n_bytes(self.kind, math.prod(self.shape))

    def write(self, file: BinaryIO) -> None:
        runs = pool(self.kind, self.scale)
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        chunk, n_left = np.empty((4096, runs.shape[1]), np.uint8), len(self)
        while n_left:
            runs.take(rng.integers(POOL_RUNS, size=len(chunk)), axis=0, out=chunk, mode="clip")
            n_left -= file.write(chunk.reshape(-1)[:n_left].data)


def write_parts(path: Path, parts: list[bytes | RandomMatrix]) -> None:
    with path.open("wb") as file:
        for part in parts:
            if isinstance(part, RandomMatrix):
                part.write(file)
            else:
                file.write(part)


def scale_of(model: Model, name: str, n_columns: int) -> float:
    """Outputs are about as large as inputs. Larger queries make attention depend on the keys."""
    if "embed" in name and name != model.output_matrix():
        return 1
    return (4 if "q_proj" in name else 2) / math.sqrt(n_columns)


def matrices(model: Model) -> dict[str, RandomMatrix]:
    return {
        name: RandomMatrix(name, model.type_of(name), shape, scale_of(model, name, shape[-1]))
        for name, shape in model.shapes().items()
        if len(shape) > 1
    }


def vectors(model: Model) -> dict[str, Any]:
    """Norms' weights are near 1, and biases near 0."""
    shapes = model.shapes().items()
    if model.is_gemma():
        return {n: window_cases.random_tensor(model.config, n, s) for n, s in shapes if len(s) == 1}
    made = {name: ("norm" in name) + tiny.noise(name, s) / 4 for name, s in shapes if len(s) == 1}
    if hybrids.is_hybrid(model.config):
        return {name: hybrids.adjust_weight(name, values) for name, values in made.items()}
    return made


def write_tokenizer(folder: Path, model: Model) -> Config:
    # Tokens that the tokenizer lacks would be left out of sampling, which would make it faster.
    n_named = len(tiny.write_tokenizer(folder, [], tiny.CHATML))
    tokenizer: Config = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"] |= {f"t{i}": i for i in range(n_named, model.config["vocab_size"])}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return tokenizer


def write_safetensors(folder: Path, model: Model) -> None:
    tensors = {name: gguf_files.floats(v, model.format)[2] for name, v in vectors(model).items()}
    tensors |= matrices(model)
    header, end, shapes = {}, 0, model.shapes()
    for name, raw in tensors.items():
        start, end = end, end + len(raw)
        header[name] = {"dtype": model.format, "shape": shapes[name], "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    head = struct.pack("<Q", len(text)) + text
    write_parts(folder / "model.safetensors", [head, *tensors.values()])
    (folder / "config.json").write_text(json.dumps(model.config))


def write_gguf(path: Path, model: Model, tokenizer: Config) -> None:
    if model.is_gemma():
        keys, tensors = window_gguf.network(model.config, vectors(model))
    else:
        keys, tensors = gguf_files.network(model.config, "F32", vectors(model))
    keys |= gguf_files.tokenizer_keys(tokenizer, "gpt-2")
    for name, matrix in matrices(model).items():
        number = gguf_files.TYPES[matrix.kind][0]
        shape = matrix.shape[::2] if "conv1d" in name else matrix.shape
        tensors[gguf_files.tensor_name(name, model.config)] = number, shape, matrix
    write_parts(path, gguf_files.encode_parts(keys, tensors))


def path_in(parent: Path, model: Model) -> Path:
    """What to give kvserved for the model that write() puts under `parent`."""
    folder = parent / model.name.replace(" ", "-")
    return folder if model.format == "BF16" else folder / "model.gguf"


def write(parent: Path, model: Model) -> Path:
    path = path_in(parent, model)
    folder = path.parent if path.suffix == ".gguf" else path
    folder.mkdir(exist_ok=True)
    tokenizer = write_tokenizer(folder, model)
    if path == folder:
        write_safetensors(folder, model)
    else:
        write_gguf(path, model, tokenizer)
    return path


def write_shared(stage: Stage, model: Model) -> None:
    """The stage that writes a model for later stages to load."""
    start = time.monotonic()
    write(stage.folder, model)
    text = f"{model.file_bytes() / 1e9:.2f} GB in {time.monotonic() - start:.1f} s"
    stage.report("written", f"{text}; a step reads {model.decode_bytes() / 1e9:.2f} GB")
