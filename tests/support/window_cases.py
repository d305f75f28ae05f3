"""Models with sliding windows: what oracle/windows.py asks transformers, and the tests kvserved."""

import json
import re

from . import tiny

SLIDING, FULL = "sliding_attention", "full_attention"
GEMMA = {"tie_word_embeddings": True, "pad_token_id": 0, "bos_token_id": tiny.BOS}
GEMMA3 = GEMMA | {"model_type": "gemma3_text", "head_dim": 18, "sliding_window": 21}
GEMMA4 = GEMMA | {
    "model_type": "gemma4_text",
    "head_dim": 12,
    "sliding_window": 19,
    "num_hidden_layers": 3,
    "layer_types": [SLIDING, SLIDING, FULL],
    "final_logit_softcapping": 7.0,
    "hidden_size_per_layer_input": 0,
    "num_kv_shared_layers": 0,
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 500.0},
        FULL: {"rope_type": "proportional", "rope_theta": 90.0, "partial_rotary_factor": 0.25},
    },
}
GPT_OSS = {
    "model_type": "gpt_oss",
    "hidden_size": 64,
    "intermediate_size": 32,
    "head_dim": 20,
    "num_hidden_layers": 3,
    "num_local_experts": 5,
    "num_experts_per_tok": 2,
    "sliding_window": 13,
    "rope_theta": 150000.0,
    "rope_scaling": {
        "rope_type": "yarn",
        "factor": 32.0,
        "original_max_position_embeddings": 128,
        "truncate": False,
    },
}

# Changes to tiny.BASE. "wrapper" is the model_type of a multimodal model around the text model.
TINY = {
    "mistral": {"model_type": "mistral", "sliding_window": 24},
    "ministral": {
        "model_type": "mistral",
        "head_dim": 10,
        "sliding_window": 5,
        "layer_types": [FULL, SLIDING],
    },
    "phi3": {"model_type": "phi3", "sliding_window": 47, "pad_token_id": None},
    "qwen2": {
        "model_type": "qwen2",
        "num_hidden_layers": 3,
        "use_sliding_window": True,
        "sliding_window": 16,
        "max_window_layers": 1,
    },
    "smollm3": {
        "model_type": "smollm3",
        "no_rope_layer_interval": 2,
        "use_sliding_window": True,
        "sliding_window": 30,
        "tie_word_embeddings": True,
        "pad_token_id": None,
    },
    # With the keys that the published files have.
    "gemma3": GEMMA3
    | {
        "num_hidden_layers": 7,
        "query_pre_attn_scalar": 18,
        "rms_norm_eps": 1e-6,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        "wrapper": "gemma3",
    },
    "gemma3-older-keys": GEMMA3
    | {
        "num_hidden_layers": 3,
        "sliding_window_pattern": 2,
        "query_pre_attn_scalar": 30,
        "rope_theta": 3000.0,
        "rope_local_base_freq": 70.0,
        "attention_bias": True,
        "final_logit_softcapping": 6.0,
    },
    "gemma3-newer-keys": GEMMA3
    | {
        "layer_types": [FULL, SLIDING],
        "tie_word_embeddings": False,
        "rope_parameters": {
            SLIDING: {"rope_type": "linear", "factor": 2.0, "rope_theta": 70.0},
            FULL: {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024},
        },
    },
    "gemma4-e2b": GEMMA4
    | {
        "num_hidden_layers": 6,
        "layer_types": [SLIDING, FULL, SLIDING, SLIDING, SLIDING, FULL],
        "num_key_value_heads": 1,
        "global_head_dim": 24,
        "num_global_key_value_heads": None,
        "num_kv_shared_layers": 3,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 6,
        "vocab_size_per_layer_input": 260,
        "wrapper": "gemma4",
    },
    "gemma4-26b": GEMMA4
    | {
        "attention_k_eq_v": True,
        "global_head_dim": 32,
        "num_global_key_value_heads": 1,
        "enable_moe_block": True,
        "num_experts": 6,
        "top_k_experts": 3,
        "moe_intermediate_size": 23,
    },
    "gemma4-newer-keys": GEMMA4
    | {
        "per_layer_config": {"2": {"head_dim": 40, "num_key_value_heads": 4}},
        "attention_bias": True,
        "rope_parameters": None,
    },
    "gemma4-12b": GEMMA4
    | {
        "model_type": "gemma4_unified_text",
        "attention_k_eq_v": True,
        "global_head_dim": 24,
        "num_global_key_value_heads": 1,
        "wrapper": "gemma4_unified",
    },
    "gpt-oss": GPT_OSS,
    "gpt-oss-other-keys": GPT_OSS
    | {
        "rope_scaling": None,
        "layer_types": [FULL, SLIDING, SLIDING],
        "swiglu_limit": 2.5,
        "swiglu_alpha": 1.2,
        "attention_bias": False,
    },
}
# GGUF has no keys for what is particular to the others.
TINY_IN_GGUF = ["mistral", "phi3", "gemma3", "gemma4-e2b", "gemma4-26b", "gemma4-12b", "gpt-oss"]
STRIDE = 3  # between the tokens whose logprobs are recorded


def config_of(name):
    return tiny.BASE | TINY[name]


def has_experts(config):
    return config.get("enable_moe_block") or config["model_type"] == "gpt_oss"


def text_size(config):
    """A long text would have a router's near tie somewhere."""
    return 70 if has_experts(config) else 290


def layer_types(config):
    period = config.get("sliding_window_pattern", 2 if config["model_type"] == "gpt_oss" else 6)
    usual = [SLIDING if (i + 1) % period else FULL for i in range(config["num_hidden_layers"])]
    if config["model_type"].startswith("gemma4"):
        usual[-1] = FULL
    return config.get("layer_types", usual)


def gemma4_heads(config, layer):
    """The layer's KV heads, and their size."""
    own = config | config.get("per_layer_config", {}).get(str(layer), {})
    n_kv_heads, dim = own["num_key_value_heads"], own["head_dim"]
    if layer_types(config)[layer] == SLIDING:
        return n_kv_heads, dim
    return own.get("num_global_key_value_heads") or n_kv_heads, own.get("global_head_dim", dim)


def shares_kv(config, layer):
    return layer >= config["num_hidden_layers"] - config.get("num_kv_shared_layers", 0)


def mlp_width(config, layer):
    is_double = shares_kv(config, layer) and config.get("use_double_wide_mlp")
    return config["intermediate_size"] * (2 if is_double else 1)


def llama_layer(config):
    """The names within a layer, and the shapes, that tiny.py gives it."""
    prefix = "model.layers.0."
    return {n.removeprefix(prefix): s for n, s in tiny.shapes(config) if n.startswith(prefix)}


def gemma_layer(config, layer):
    width, (n_kv_heads, dim) = config["hidden_size"], gemma4_heads(config, layer)
    sizes = {"num_key_value_heads": n_kv_heads, "head_dim": dim}
    sizes["intermediate_size"] = mlp_width(config, layer)
    shapes = llama_layer(config | sizes | {"model_type": "qwen3"})
    norms = ["pre_feedforward_layernorm", "post_feedforward_layernorm"]
    if config["model_type"] != "gemma3_text":
        shapes["layer_scalar"] = (1,)
    if n := config.get("hidden_size_per_layer_input"):
        norms.append("post_per_layer_input_norm")
        shapes["per_layer_input_gate.weight"] = (n, width)
        shapes["per_layer_projection.weight"] = (width, n)
    if has_experts(config):
        n, hidden = config["num_experts"], config["moe_intermediate_size"]
        norms += [f"{norms[0]}_2", f"{norms[1]}_1", f"{norms[1]}_2"]
        shapes |= {
            "router.proj.weight": (n, width),
            "router.scale": (width,),
            "router.per_expert_scale": (n,),
            "experts.gate_up_proj": (n, 2 * hidden, width),
            "experts.down_proj": (n, width, hidden),
        }
    absent = ()
    if shares_kv(config, layer):
        absent = ("self_attn.k_", "self_attn.v_")
    elif config.get("attention_k_eq_v") and layer_types(config)[layer] == FULL:
        absent = ("self_attn.v_",)
    shapes |= {f"{norm}.weight": (width,) for norm in norms}
    return {name: shape for name, shape in shapes.items() if not name.startswith(absent)}


def gpt_oss_layer(config, layer):
    n, width = config["num_local_experts"], config["hidden_size"]
    hidden, shapes = config["intermediate_size"], llama_layer({"attention_bias": True} | config)
    return {name: shape for name, shape in shapes.items() if "mlp" not in name} | {
        "self_attn.sinks": (config["num_attention_heads"],),
        "mlp.router.weight": (n, width),
        "mlp.router.bias": (n,),
        "mlp.experts.gate_up_proj": (n, width, 2 * hidden),
        "mlp.experts.gate_up_proj_bias": (n, 2 * hidden),
        "mlp.experts.down_proj": (n, hidden, width),
        "mlp.experts.down_proj_bias": (n, width),
    }


def shapes(config):
    if not config["model_type"].startswith(("gemma", "gpt_oss")):
        return dict(tiny.shapes(config))
    layer_shapes = gpt_oss_layer if config["model_type"] == "gpt_oss" else gemma_layer
    n_layers, found = config["num_hidden_layers"], {}
    for layer in range(n_layers):
        found |= {f"model.layers.{layer}.{n}": s for n, s in layer_shapes(config, layer).items()}
    if n := config.get("hidden_size_per_layer_input"):
        found["model.embed_tokens_per_layer.weight"] = (config["vocab_size"], n_layers * n)
        found["model.per_layer_model_projection.weight"] = (n_layers * n, config["hidden_size"])
        found["model.per_layer_projection_norm.weight"] = (n,)
    return found | dict(tiny.shapes(config | {"num_hidden_layers": 0}))


def random_tensor(config, name, shape):
    values, family = tiny.noise(name, shape), config["model_type"]
    if name.endswith("router.scale"):
        return 8 + 3 * values
    if name.endswith("sinks"):
        return 2 + 3 * values
    if name.endswith("k_norm.weight") and family.startswith("gemma4"):
        return (1 + values / 3) * 2 / shape[0] ** 0.5  # since nothing else scales the scores
    if re.search("norm|scal", name):
        return values / 3 + (family != "gemma3_text")
    if name.endswith("mlp.experts.gate_up_proj"):
        return values * 6 / shape[1] ** 0.5  # so that the clamp acts
    if name.endswith("mlp.experts.down_proj"):
        return values / 2 / shape[1] ** 0.5
    return values if name.endswith("bias") else values * 3 / shape[-1] ** 0.5


def random_weights(config):
    """Each is exact in BF16."""
    weights = {name: random_tensor(config, name, shape) for name, shape in shapes(config).items()}
    return {
        name: (values.astype("<f4").view("<u4") >> 16 << 16).view("<f4")
        for name, values in weights.items()
    }


def wrap(config, weights):
    """A multimodal checkpoint, named as the published ones are."""
    kind = config["wrapper"]
    outer = {"model_type": kind, "text_config": {k: v for k, v in config.items() if k != "wrapper"}}
    body = "model.language_model."
    if kind == "gemma3":
        vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
        outer["vision_config"] = vision | {"num_attention_heads": 2, "patch_size": 14}
        body = "language_model.model."
    return outer, {re.sub(r"^model\.", body, name): values for name, values in weights.items()}


def write_model(folder, config, weights=None):
    weights = weights or random_weights(config)
    if "wrapper" in config:
        config, weights = wrap(config, weights)
    tiny.write_model(folder, weights=weights)
    (folder / "config.json").write_text(json.dumps(config))
    return folder
