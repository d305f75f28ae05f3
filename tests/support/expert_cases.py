"""Mixtures of experts: what oracle/experts.py asks transformers, and the tests ask kvserved."""

import re

import numpy as np

from . import gguf_files, tiny
from .model_cases import CONVERSATIONS

QWEN = {"model_type": "qwen3_moe", "moe_intermediate_size": 37, "num_experts_per_tok": 3}
GRANITE = {
    "model_type": "granitemoe",
    "hidden_size": 48,
    "intermediate_size": 29,
    "num_local_experts": 5,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.6,
    "attention_multiplier": 0.15,
    "logits_scaling": 1.7,
}

# Changes to tiny.BASE, the weights' type, and the number of shards. "experts" picks one of LAYOUTS.
TINY = {
    "qwen3-moe": (
        QWEN | {"num_experts": 7, "norm_topk_prob": True, "head_dim": 24, "experts": "apart"},
        "BF16",
        2,
    ),
    "qwen3-moe-fused": (
        QWEN | {"num_local_experts": 6, "norm_topk_prob": True, "experts": "fused"},
        "F16",
        1,
    ),
    "qwen3-moe-mixed": (
        QWEN
        | {
            "num_experts": 4,
            "num_hidden_layers": 6,
            "decoder_sparse_step": 2,
            "mlp_only_layers": [3],
            "attention_bias": True,
            "experts": "apart",
        },
        "F32",
        1,
    ),
    # Every layer slides, whatever max_window_layers says.
    "qwen3-moe-window": (
        QWEN
        | {"num_experts": 5, "use_sliding_window": True, "sliding_window": 20}
        | {"max_window_layers": 48, "experts": "fused"},
        "F16",
        1,
    ),
    "granite-moe": (GRANITE | {"tie_word_embeddings": True, "experts": "granite"}, "BF16", 1),
    "granite-moe-renamed": (
        GRANITE | {"attention_bias": True, "mlp_bias": True, "experts": "granite-renamed"},
        "F16",
        1,
    ),
    "granite-moe-shared": (
        GRANITE
        | {"model_type": "granitemoeshared", "shared_intermediate_size": 53, "experts": "granite"},
        "BF16",
        1,
    ),
}
# llama.cpp's converter refuses the others, or loses some of their keys.
TINY_IN_GGUF = ["qwen3-moe", "qwen3-moe-fused", "granite-moe", "granite-moe-shared"]
PROMPT_SIZES = [1, 37, 300]

# The module of a layer's block, and within it the router, gate and up, and down.
LAYOUTS = {
    "apart": ("mlp", "gate.weight", None, None),
    "fused": ("mlp", "gate.weight", "experts.gate_up_proj", "experts.down_proj"),
    "granite": (
        "block_sparse_moe",
        "router.layer.weight",
        "input_linear.weight",
        "output_linear.weight",
    ),
    "granite-renamed": (
        "block_sparse_moe",
        "router.weight",
        "experts.gate_up_proj",
        "experts.down_proj",
    ),
}

GRANITE_MOE = "ibm-granite/granite-3.1-1b-a400m-instruct"
# A system message keeps today's date out of the prompt.
GRANITE_CONVERSATIONS = [[CONVERSATIONS[2][0], messages[-1]] for messages in CONVERSATIONS]


def sizes(config):
    n_experts = config.get("num_experts") or config["num_local_experts"]
    return n_experts, config.get("moe_intermediate_size", config["intermediate_size"])


def expert_layers(config):
    step, dense = config.get("decoder_sparse_step", 1), config.get("mlp_only_layers", [])
    return [i for i in range(step - 1, config["num_hidden_layers"], step) if i not in dense]


def matrices(name, *shape):
    return (tiny.noise(name, shape) * 3 / shape[-1] ** 0.5).astype(np.float32)


def block_weights(config, layer):
    """A layer's router, its experts' gate and up projections, and their down projections."""
    (n, hidden), width = sizes(config), config["hidden_size"]
    return (
        matrices(f"router {layer}", n, width),
        matrices(f"gate and up {layer}", n, 2 * hidden, width),
        matrices(f"down {layer}", n, width, hidden),
    )


def other_weights(config):
    """All but those of block_weights()."""
    family = {"qwen3_moe": "qwen3", "granitemoeshared": "granitemoehybrid"}
    weights = tiny.random_weights(config | {"model_type": family.get(config["model_type"], "")})
    replaced = "|".join(rf"layers\.{layer}\.mlp\." for layer in expert_layers(config))
    return {name: values for name, values in weights.items() if not re.search(replaced, name)}


def random_weights(config):
    weights, (module, *names) = other_weights(config), LAYOUTS[config["experts"]]
    for layer in expert_layers(config):
        router, gate_up, down = block = block_weights(config, layer)
        own = dict(zip(names, block, strict=True))
        if config["experts"] == "apart":
            projections = zip(["gate", "up", "down"], [*np.split(gate_up, 2, 1), down], strict=True)
            own = {names[0]: router} | {
                f"experts.{expert}.{projection}_proj.weight": matrix
                for projection, values in projections
                for expert, matrix in enumerate(values)
            }
        weights |= {f"model.layers.{layer}.{module}.{name}": own[name] for name in own}
    return weights


def write_model(folder, changes, dtype="BF16", n_shards=1):
    return tiny.write_model(folder, changes, dtype, n_shards, random_weights(tiny.BASE | changes))


def convert(folder, changes, kind="BF16", fused=False):
    """The keys and tensors that llama.cpp's converter gives the folder of write_model()."""
    config, tensors = tiny.BASE | changes, {}
    weights = other_weights(config)
    for layer in expert_layers(config):
        router, gate_up, down = block_weights(config, layer)
        gate, up = np.split(gate_up, 2, 1)
        own = {"gate_inp": router, "down_exps": down}
        own |= {"gate_up_exps": gate_up} if fused else {"gate_exps": gate, "up_exps": up}
        if "shared_intermediate_size" in config:
            shared = f"model.layers.{layer}.shared_mlp"
            gate, up = np.split(weights.pop(f"{shared}.input_linear.weight"), 2)
            own |= {"gate_shexp": gate, "up_shexp": up}
            own["down_shexp"] = weights.pop(f"{shared}.output_linear.weight")
        tensors |= {f"blk.{layer}.ffn_{n}.weight": gguf_files.floats(own[n], kind) for n in own}

    keys, others = gguf_files.convert(folder, kind, weights)
    return keys, others | tensors


def qwen_gguf_shapes(config):
    """Like tiny.shapes(), for a Qwen3-MoE with each projection's experts in one tensor."""
    (n, hidden), width = sizes(config), config["hidden_size"]
    for name, shape in tiny.shapes(config | {"model_type": "qwen3", "intermediate_size": hidden}):
        if "mlp.gate_proj" in name:
            yield name.replace("gate_proj", "gate"), (n, width)
        yield (
            (name.replace(".mlp.", ".mlp.experts."), (n, *shape))
            if ".mlp." in name
            else (name, shape)
        )
