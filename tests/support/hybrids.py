"""The tensors of Qwen3.5 and Qwen3-Next, and what llama.cpp's converter makes of them."""

import re

import numpy as np

ARCHITECTURES = {
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
    "qwen3_next": "qwen3next",
}
# Within a layer, for what has another name than in Llama.
GGUF_NAMES = {
    "post_attention_layernorm.weight": "post_attention_norm.weight",
    "linear_attn.in_proj_qkv.weight": "attn_qkv.weight",
    "linear_attn.in_proj_z.weight": "attn_gate.weight",
    "linear_attn.in_proj_a.weight": "ssm_alpha.weight",
    "linear_attn.in_proj_b.weight": "ssm_beta.weight",
    "linear_attn.in_proj_ba.weight": "ssm_ba.weight",
    "linear_attn.conv1d.weight": "ssm_conv1d.weight",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "linear_attn.norm.weight": "ssm_norm.weight",
    "linear_attn.out_proj.weight": "ssm_out.weight",
    "mlp.gate.weight": "ffn_gate_inp.weight",
    "mlp.shared_expert_gate.weight": "ffn_gate_inp_shexp.weight",
}
for part in ["gate", "up", "down"]:
    GGUF_NAMES[f"mlp.experts.{part}_proj"] = f"ffn_{part}_exps.weight"
    GGUF_NAMES[f"mlp.shared_expert.{part}_proj.weight"] = f"ffn_{part}_shexp.weight"


def is_hybrid(config):
    return config["model_type"] in ARCHITECTURES


def delta_heads(config):
    """The numbers of key and value heads, and their sizes."""
    names = ["num_key_heads", "num_value_heads", "key_head_dim", "value_head_dim"]
    return [config[f"linear_{name}"] for name in names]


def is_recurrent(config, layer):
    if "layer_types" in config:
        return config["layer_types"][layer] == "linear_attention"
    return (layer + 1) % config.get("full_attention_interval", 4) != 0


def delta_net_shapes(config):
    width, (n_keys, n_values, key_dim, value_dim) = config["hidden_size"], delta_heads(config)
    n_z = n_values * value_dim
    n_qkv = 2 * n_keys * key_dim + n_z
    rows = {"qkv": n_qkv, "z": n_z, "a": n_values, "b": n_values}
    if config["model_type"] == "qwen3_next":
        rows = {"qkvz": n_qkv + n_z, "ba": 2 * n_values}
    return {f"in_proj_{name}.weight": (n, width) for name, n in rows.items()} | {
        "conv1d.weight": (n_qkv, 1, config.get("linear_conv_kernel_dim", 4)),
        "A_log": (n_values,),
        "dt_bias": (n_values,),
        "norm.weight": (value_dim,),
        "out_proj.weight": (width, n_z),
    }


def attention_shapes(config):
    width, dim = config["hidden_size"], config["head_dim"]
    n_q, n_kv = config["num_attention_heads"] * dim, config["num_key_value_heads"] * dim
    linears = {"q": (2 * n_q, width), "k": (n_kv, width), "v": (n_kv, width), "o": (width, n_q)}
    shapes = {f"{name}_proj.weight": shape for name, shape in linears.items()}
    if config.get("attention_bias"):
        shapes |= {f"{name}_proj.bias": shape[:1] for name, shape in linears.items()}
    return shapes | {"q_norm.weight": (dim,), "k_norm.weight": (dim,)}


def mlp_shapes(config, layer):
    width, n_experts = config["hidden_size"], config.get("num_experts")

    def swiglu(prefix, n):
        shapes = {"gate": (n, width), "up": (n, width), "down": (width, n)}
        return {f"{prefix}{name}_proj.weight": shape for name, shape in shapes.items()}

    is_dense = layer in config.get("mlp_only_layers", [])
    if not n_experts or is_dense or (layer + 1) % config.get("decoder_sparse_step", 1):
        return swiglu("", config["intermediate_size"])
    shapes = {"gate.weight": (n_experts, width), "shared_expert_gate.weight": (1, width)}
    shapes |= swiglu("shared_expert.", config["shared_expert_intermediate_size"])
    n = config["moe_intermediate_size"]
    if config["model_type"] != "qwen3_next":
        shapes["experts.gate_up_proj"] = (n_experts, 2 * n, width)
        return shapes | {"experts.down_proj": (n_experts, width, n)}
    for expert in range(n_experts):
        shapes |= swiglu(f"experts.{expert}.", n)
    return shapes


def layer_shapes(config, layer):
    blocks = {"linear_attn": delta_net_shapes} if is_recurrent(config, layer) else {}
    blocks = blocks or {"self_attn": attention_shapes}
    blocks["mlp"] = lambda config: mlp_shapes(config, layer)
    shapes = {f"{b}.{name}": s for b, of in blocks.items() for name, s in of(config).items()}
    norms = ["input_layernorm.weight", "post_attention_layernorm.weight"]
    return shapes | dict.fromkeys(norms, (config["hidden_size"],))


def has_offset(name):
    return name.endswith("norm.weight") and "linear_attn" not in name


def adjust_weight(name, values):
    """Adapts random values that were made as for Llama."""
    if name.endswith("A_log"):
        return 3 * values - 3  # Heads remember from about one token to hundreds.
    if "experts" in name and values.ndim == 3:
        return values * 3 / values.shape[2] ** 0.5
    return values - has_offset(name)


def wrap(config, weights, body):
    """As published: multimodal, with "model." turned into `body`, and with MTP tensors."""
    kind = config["model_type"].removesuffix("_text")
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2}
    outer = {
        "model_type": kind,
        "architectures": [f"Qwen3_5{'Moe' * ('moe' in kind)}ForConditionalGeneration"],
        "text_config": config,
        "tie_word_embeddings": config.get("tie_word_embeddings", False),
        "vision_config": vision | {"out_hidden_size": 8, "num_position_embeddings": 4},
    }
    weights = {re.sub(r"^model\.", body, name): values for name, values in weights.items()}
    others = {"model.visual.pos_embed.weight": (4, 8), "mtp.norm.weight": (config["hidden_size"],)}
    return outer, weights | {name: np.ones(shape, np.float32) for name, shape in others.items()}


def gguf_keys(config):
    n_keys, n_values, key_dim, value_dim = delta_heads(config)
    share = config.get("rope_parameters", {}).get("partial_rotary_factor", 0.25)
    keys = {
        "ssm.conv_kernel": config.get("linear_conv_kernel_dim", 4),
        "ssm.state_size": key_dim,
        "ssm.group_count": n_keys,
        "ssm.time_step_rank": n_values,
        "ssm.inner_size": n_values * value_dim,
        "full_attention_interval": config.get("full_attention_interval", 4),
        "rope.dimension_count": int(config["head_dim"] * share),
        "expert_count": config.get("num_experts"),
        "expert_used_count": config.get("num_experts_per_tok"),
        "expert_feed_forward_length": config.get("moe_intermediate_size"),
        "expert_shared_feed_forward_length": config.get("shared_expert_intermediate_size"),
    }
    if config["model_type"] != "qwen3_next":
        keys["rope.dimension_sections"] = np.int32([11, 11, 10, 0])
    return keys


def tile_value_heads(config, name, values):
    """From [key head][its value heads] to [round][key head], along the axis that has them."""
    n_keys, n_values, _, value_dim = delta_heads(config)
    if "out_proj" in name:
        return tile_value_heads(config, "in_proj_z", values.T).T
    n = n_values * (value_dim if re.search("_qkv|_z|conv", name) else 1)
    heads = values[-n:].reshape(n_keys, n_values // n_keys, -1).swapaxes(0, 1)
    return np.concatenate([values[:-n], heads.reshape(values[-n:].shape)])


def split_qkvz(config, values):
    n_keys, _, key_dim, _ = delta_heads(config)
    groups = values.reshape(n_keys, -1, values.shape[1])
    cuts = [key_dim, 2 * key_dim, key_dim + groups.shape[1] // 2]
    *qkv, z = (part.reshape(-1, values.shape[1]) for part in np.split(groups, cuts, axis=1))
    return np.concatenate(qkv), z


def gguf_weights(config, weights, reorders=None):
    """The converter's values, under the names of a folder's tensors."""
    reorders = config["model_type"] != "qwen3_next" if reorders is None else reorders
    out = {}
    for name, values in weights.items():
        values = -np.exp(values) if name.endswith("A_log") else values + has_offset(name)
        values = values[:, 0] if "conv1d" in name else values
        if reorders and "linear_attn" in name and "norm" not in name:
            values = tile_value_heads(config, name, values)
        if "qkvz" in name:
            out[name.replace("qkvz", "qkv")], out[name.replace("qkvz", "z")] = split_qkvz(
                config, values
            )
        elif "gate_up_proj" in name:
            out[name.replace("_up", "")], out[name.replace("gate_", "")] = np.split(values, 2, 1)
        elif match := re.fullmatch(r"(.*experts)\.\d+(\.\w+)\.weight", name):
            out.setdefault(match[1] + match[2], []).append(values)
        else:
            out[name] = values
    return {name: np.asarray(values) for name, values in out.items()}


def gguf_name(name):
    """None for a tensor that is named as in Llama."""
    match = re.fullmatch(r"model\.layers\.(\d+)\.(.*)", name)
    return f"blk.{match[1]}.{GGUF_NAMES[match[2]]}" if match and match[2] in GGUF_NAMES else None
