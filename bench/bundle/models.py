"""The table of models that run at full size, and the work that a token costs in them."""

import dataclasses
import math
import random
import re
from typing import Any

from tests.support import expert_cases, gguf_files, tiny, window_cases

Config = dict[str, Any]
LLAMA3: Config = tiny.BASE | {
    "vocab_size": 128256,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "rope_theta": 500000.0,
}
LLAMA_1B = LLAMA3 | {  # Llama-3.2-1B
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "head_dim": 64,
    "tie_word_embeddings": True,
}
LLAMA_8B = LLAMA3 | {  # Llama-3.1-8B
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "head_dim": 128,
    "tie_word_embeddings": False,
}
QWEN3_5 = tiny.BASE | {  # Qwen3.5-27B, with an eighth of its layers and of its vocabulary
    "model_type": "qwen3_5_text",
    "vocab_size": 31040,
    "hidden_size": 5120,
    "intermediate_size": 17408,
    "num_hidden_layers": 8,
    "num_attention_heads": 24,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 48,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "max_position_embeddings": 262144,
    "rope_theta": 1e7,
}
GEMMA4_12B: Config = tiny.BASE | {  # with a quarter of its layers
    "model_type": "gemma4_unified_text",
    "vocab_size": 262144,
    "hidden_size": 3840,
    "intermediate_size": 15360,
    "num_hidden_layers": 12,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 256,
    "num_global_key_value_heads": 1,
    "global_head_dim": 512,
    "attention_k_eq_v": True,
    "num_kv_shared_layers": 0,
    "hidden_size_per_layer_input": 0,
    "sliding_window": 1024,
    "rope_parameters": window_cases.GEMMA4["rope_parameters"],
    "max_position_embeddings": 131072,
    "final_logit_softcapping": 30.0,
    "tie_word_embeddings": True,
}
QWEN3_MOE = tiny.BASE | {  # Qwen3-30B-A3B, with a quarter of its layers
    "model_type": "qwen3_moe",
    "vocab_size": 151936,
    "hidden_size": 2048,
    "num_hidden_layers": 12,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "max_position_embeddings": 40960,
    "rope_theta": 1e6,
}
SHRUNKEN: Config = {
    "vocab_size": 512,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "max_position_embeddings": 4096,
    "full_attention_interval": 2,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
}
SHRUNKEN_EXPERTS: Config = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 256,
}
MIXED = "MIXED"  # a format in which each layer has the next quantised type


@dataclasses.dataclass(frozen=True)
class Model:
    """A model with random weights. Its stages are named "NAME SUITE"."""

    name: str
    config: Config  # config.json, for an architecture that tests/support/tiny.py knows
    format: str  # BF16 in safetensors; or in GGUF, Q4_K_M, MIXED or one quantised type
    suites: tuple[str, ...] = ()  # keys of main.SUITES
    optional: tuple[str, ...] = ()  # suites that run if time is left
    targets: dict[str, float] = dataclasses.field(default_factory=dict)  # by row of `speed`
    n_checked_layers: int = 2  # the depth at which `accuracy` compares it with the CPU

    def changed(self, **changes: Any) -> "Model":
        return dataclasses.replace(self, config=self.config | changes)

    def shrunken(self) -> "Model":
        return self.changed(
            **SHRUNKEN, **(SHRUNKEN_EXPERTS if "num_experts" in self.config else {})
        )

    def prompt(self, rng: random.Random, size: int) -> list[int]:
        return rng.choices(range(self.config["vocab_size"]), k=size)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        if self.config["model_type"] == "qwen3_moe":
            return dict(expert_cases.qwen_gguf_shapes(self.config))
        return dict(window_cases.shapes(self.config))

    def is_gemma(self) -> bool:
        return str(self.config["model_type"]).startswith("gemma")

    def active_share(self, tensor: str) -> float:
        """The part of a tensor that one token uses."""
        if ".experts." not in tensor:
            return 1
        return float(self.config["num_experts_per_tok"] / self.config["num_experts"])

    def type_of(self, tensor: str) -> str:
        """A matrix's type. Q4_K_M follows llama.cpp's choice between Q4_K and Q6_K."""
        layer = int(tensor.split(".")[2]) if ".layers." in tensor else None
        if "conv1d" in tensor or tensor.endswith("mlp.gate.weight"):
            return "F32"
        if self.format == MIXED:
            return str(gguf_files.QUANTISED[(layer or 0) % len(gguf_files.QUANTISED)])
        if self.format != "Q4_K_M":
            return self.format
        if layer is None:
            return "Q6_K" if tensor == self.output_matrix() else "Q4_K"
        n_layers = self.config["num_hidden_layers"]
        eighth = n_layers // 8
        favoured = layer < eighth or layer >= 7 * n_layers // 8 or (layer - eighth) % 3 == 2
        return "Q6_K" if favoured and re.search("v_proj|_qkv|down_proj", tensor) else "Q4_K"

    def output_matrix(self) -> str:
        tied = self.config.get("tie_word_embeddings")
        return "model.embed_tokens.weight" if tied else "lm_head.weight"

    def matrix_bytes(self) -> dict[str, int]:
        return {
            name: n_bytes(self.type_of(name), math.prod(shape))
            for name, shape in self.shapes().items()
            if len(shape) > 1
        }

    def file_bytes(self) -> int:
        return sum(self.matrix_bytes().values())

    def decode_bytes(self) -> int:
        """The weights that a lone stream's step reads: the layers and the output matrix."""
        sizes = self.matrix_bytes()
        layers = sum(sizes[n] * self.active_share(n) for n in sizes if ".layers." in n)
        return sizes[self.output_matrix()] + round(layers)

    def prefill_flops(self) -> int:
        """The matmuls' FLOPs for a prompt token. Of the last layer, it needs only Q, K and V."""
        last = f"model.layers.{self.config['num_hidden_layers'] - 1}."
        return 2 * sum(
            round(math.prod(shape) * self.active_share(name))
            for name, shape in self.shapes().items()
            if "_proj" in name and (not name.startswith(last) or name.split(".")[4][0] in "qkv")
        )


def n_bytes(kind: str, n_values: int) -> int:
    _, block, block_bytes, _ = gguf_files.TYPES[kind]
    return int(n_values // block * block_bytes)


# The targets are for an H100, in the units that speed.time_streams() gives each row.
MODELS = [
    Model(
        "8B q4_k_m",
        LLAMA_8B,
        "Q4_K_M",
        ("speed", "context", "invariance", "accuracy"),
        optional=("profile",),
        targets={"1 stream": 70, "64 streams": 20},
    ),
    Model(
        "8B bf16",
        LLAMA_8B,
        "BF16",
        ("speed", "accuracy"),
        optional=("context", "transformers", "profile"),
        targets={"1 stream": 75, "prefill": 60, "256 streams and their prefill": 12_000},
    ),
    Model(
        "8B formats",
        LLAMA_8B | {"vocab_size": 32000},
        MIXED,
        ("accuracy",),
        optional=("by type",),
        n_checked_layers=len(gguf_files.QUANTISED),
    ),
    Model(
        "hybrid",
        QWEN3_5,
        "Q4_K_M",
        ("accuracy",),
        optional=("recurrence", "speed", "invariance", "profile"),
        n_checked_layers=4,
    ),
    Model("3B windows", GEMMA4_12B, "Q4_K_M", optional=("speed", "context", "invariance")),
    Model("8B experts", QWEN3_MOE, "Q4_K_M", ("speed",), optional=("invariance", "profile")),
    Model("1B bf16", LLAMA_1B, "BF16", optional=("speed", "transformers", "profile")),
]
