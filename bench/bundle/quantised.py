"""Quantised GGUF files of the 8B shape: the speed of Q4_K_M, and of each format's kernels."""

import contextlib
import functools
import math
import random
import statistics
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from bench.bundle import models, speed
from bench.bundle.stage import Stage
from bench.work import Work
from tests.support import gguf_files, tiny

FILE = "quantised.gguf"
WHOLE_BLOCKS: models.Config = {"hidden_size": 256, "intermediate_size": 256}
# The first layer is there to pay for cuBLAS's start, and the last computes little of a prompt.
LAYERS = ["BF16", *gguf_files.QUANTISED * 2, "BF16"]
KERNEL_WORKS = {
    "1 row": Work(1, 64, 1),
    "8 rows": Work(1, 64, 8),
    "32 rows": Work(1, 64, 32),
    speed.PREFILL: Work(2048, 1, 2),
}

Types = Callable[[str], str]  # gives a matrix's GGUF type from its name


def layer_of(name: str) -> int | None:
    return int(name.split(".")[2]) if ".layers." in name else None


def q4_k_m(n_layers: int, name: str) -> str:
    """The type that llama.cpp gives this matrix in a Q4_K_M file."""
    i, eighth = layer_of(name), n_layers // 8
    if i is None:
        return "Q6_K" if "lm_head" in name else "Q4_K"
    favoured = i < eighth or i >= 7 * n_layers // 8 or (i - eighth) % 3 == 2
    return "Q6_K" if favoured and ("v_proj" in name or "down_proj" in name) else "Q4_K"


def by_layer(name: str) -> str:
    kind: str = LAYERS[layer_of(name) or 0]
    return kind


def n_bytes(kind: str, n_values: int) -> int:
    _, block, block_bytes, _ = gguf_files.TYPES[kind]
    return int(n_values // block * block_bytes)


def noise(kind: str, size: int) -> memoryview:
    """Repeats a prime number of blocks, so that rows differ."""
    shape = (4099, 256)
    if kind in gguf_files.QUANTISED:
        _, _, raw = gguf_files.random_blocks("weights", kind, shape, 0.03)
    else:
        _, _, raw = gguf_files.floats(tiny.noise("weights", shape) * 0.03, kind)
    return memoryview(raw * math.ceil(size / len(raw)))


def matrices(config: models.Config) -> dict[str, tuple[int, int]]:
    return {name: shape for name, shape in tiny.shapes(config) if len(shape) == 2}


@contextlib.contextmanager
def written(stage: Stage, config: models.Config, types: Types) -> Iterator[None]:
    norms = {name: np.ones(shape) for name, shape in tiny.shapes(config) if len(shape) == 1}
    keys, tensors = gguf_files.network(config, "F32", norms)
    keys |= gguf_files.tokenizer_keys(models.write_tokenizer(stage.folder, config), "gpt-2")
    sizes = {name: n_bytes(types(name), math.prod(s)) for name, s in matrices(config).items()}
    longest = {types(name): sizes[name] for name in sorted(sizes, key=sizes.__getitem__)}
    runs = {kind: noise(kind, size) for kind, size in longest.items()}
    for name, shape in matrices(config).items():
        number, raw = gguf_files.TYPES[types(name)][0], runs[types(name)][: sizes[name]]
        tensors[gguf_files.tensor_name(name)] = number, shape, raw
    path = gguf_files.write(stage.folder / FILE, keys, tensors)
    try:
        yield
    finally:
        path.unlink()


def config_of(stage: Stage) -> models.Config:
    return models.config_of(stage, "8B") | ({} if stage.on_gpu else WHOLE_BLOCKS)


def values_read(config: models.Config, types: Types) -> Counter[str]:
    """How many weights of each type a step's matmuls read."""
    counts: Counter[str] = Counter()
    for name, shape in matrices(config).items():
        counts[types(name)] += 0 if "embed" in name else math.prod(shape)
    return counts


def percent_of(stage: Stage, limit: str, per_second: float) -> str:
    peak = stage.load_figure(limit)
    return f", {per_second / peak:.1%} of the {limit}" if peak else ""


def time_q4_k_m(stage: Stage) -> None:
    config, rng = config_of(stage), random.Random(0)
    types = functools.partial(q4_k_m, config["num_hidden_layers"])
    step_bytes = sum(n_bytes(*item) for item in values_read(config, types).items())
    limits = {
        speed.LONE: ("copy bandwidth", step_bytes),
        speed.PREFILL: ("cuBLAS rate", models.prefill_flops(config)),
    }
    with written(stage, config, types), speed.serve(stage, FILE) as (_, generate):
        for name, (limit, cost) in limits.items():
            work = speed.works(stage)[name]
            speed.run_once(generate, work, 2)
            rates = [speed.rate(generate, name, work, rng) for _ in range(speed.N_ROUNDS)]
            rate = statistics.median(rates)
            stage.report(name, f"{rate:,.0f} tokens/s{percent_of(stage, limit, rate * cost)}")


def time_formats(stage: Stage) -> None:
    """One model has layers in every format, and the profile tells their matmuls apart."""
    config = config_of(stage) | {"num_hidden_layers": len(LAYERS), "vocab_size": 30000}
    counts = values_read(config, by_layer)
    with written(stage, config, by_layer):
        if not stage.on_gpu:
            speed.profile_work(stage, FILE, Work(2, 2, 1))
            return stage.report("the formats", "time per kernel needs a GPU", "skipped")
        profiles = {name: speed.profile_work(stage, FILE, w) for name, w in KERNEL_WORKS.items()}

    for name, work in KERNEL_WORKS.items():
        kernels = {kernel: (ms / 1000, n_calls) for ms, n_calls, kernel in profiles[name]}
        for kind in gguf_files.QUANTISED:
            kernel = f"{'gemm' if name == speed.PREFILL else 'gemv'} {kind.lower()}"
            seconds, _ = kernels[kernel]
            if name == speed.PREFILL:
                rate = 2 * counts[kind] * work.n_in * work.streams / seconds
                text = f"{rate / 1e12:,.1f} TFLOP/s{percent_of(stage, 'cuBLAS rate', rate)}"
            else:
                _, n_steps = kernels["embed"]
                rate = n_bytes(kind, counts[kind]) * n_steps / seconds
                text = f"{rate / 1e9:,.0f} GB/s{percent_of(stage, 'copy bandwidth', rate)}"
            stage.report(f"{name}: {kernel}", text)
