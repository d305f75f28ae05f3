"""GGUF files of window_cases.py's models, as llama.cpp's converter and Ollama's write them."""

import json
import re

import numpy as np

from . import gguf_files as files
from . import window_cases as cases

# The names that gguf_files.tensor_name() lacks, or that differ from Llama's.
NAMES = {
    "model.embed_tokens_per_layer": "per_layer_token_embd",
    "model.per_layer_model_projection": "per_layer_model_proj",
    "model.per_layer_projection_norm": "per_layer_proj_norm",
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "pre_feedforward_layernorm_2": "pre_ffw_norm_2",
    "post_feedforward_layernorm": "post_ffw_norm",
    "post_feedforward_layernorm_1": "post_ffw_norm_1",
    "post_feedforward_layernorm_2": "post_ffw_norm_2",
    "per_layer_input_gate": "inp_gate",
    "per_layer_projection": "proj",
    "post_per_layer_input_norm": "post_norm",
    "router.proj": "ffn_gate_inp",
    "mlp.router": "ffn_gate_inp",
    "layer_scalar": "layer_output_scale.weight",
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
    "experts.gate_up_proj": "ffn_gate_up_exps.weight",
    "experts.down_proj": "ffn_down_exps.weight",
    "self_attn.sinks": "attn_sinks.weight",
}


def tensor_name(name):
    pattern = r"(?:model\.layers\.(\d+)\.)?(.*?)(\.weight|\.bias)?"
    layer, module, kind = re.fullmatch(pattern, name).groups()
    if module not in NAMES:
        return files.tensor_name(name)
    return f"{f'blk.{layer}.' if layer else ''}{NAMES[module]}{kind or ''}"


def gpt_oss_experts(name, values):
    """Transposed back, and with gate and up apart."""
    layer, kind = name.split(".")[2], "bias" if name.endswith("bias") else "weight"
    values = values if kind == "bias" else values.swapaxes(1, 2)
    parts = {"down": values} if "down" in name else {"gate": values[:, ::2], "up": values[:, 1::2]}
    return {f"blk.{layer}.ffn_{part}_exps.{kind}": own for part, own in parts.items()}


def gemma4_keys(config):
    layers, ropes = range(config["num_hidden_layers"]), config["rope_parameters"]
    keys = {
        "attention.head_count_kv": [cases.gemma4_heads(config, i)[0] for i in layers],
        "feed_forward_length": [cases.mlp_width(config, i) for i in layers],
        "attention.sliding_window_pattern": [t == cases.SLIDING for t in cases.layer_types(config)],
        "attention.shared_kv_layers": config["num_kv_shared_layers"],
        "embedding_length_per_layer_input": config["hidden_size_per_layer_input"],
        "rope.freq_base": ropes[cases.FULL]["rope_theta"],
        "rope.freq_base_swa": ropes[cases.SLIDING]["rope_theta"],
        "expert_count": config.get("num_experts"),
        "expert_used_count": config.get("top_k_experts"),
        "expert_feed_forward_length": config.get("moe_intermediate_size"),
    }
    for key in ["attention.key_length", "attention.value_length", "rope.dimension_count"]:
        keys |= {key: config["global_head_dim"], f"{key}_swa": config["head_dim"]}
    return keys


def network(config, weights):
    """The keys and tensors of Gemma or gpt-oss, without the tokenizer."""
    family = config["model_type"]
    architecture = "gpt-oss" if family == "gpt_oss" else family[: len("gemmaN")]
    keys, _ = files.network(config | {"model_type": architecture}, "F32", {})
    own = {"attention.sliding_window": config["sliding_window"]}
    own["final_logit_softcapping"] = config.get("final_logit_softcapping")
    arrays = {}
    for name, values in weights.items():
        if ".mlp.experts." in name:
            arrays |= gpt_oss_experts(name, values)
        else:
            arrays[tensor_name(name)] = values + (architecture == "gemma3" and "norm" in name)
    if architecture == "gemma3":
        own["rope.freq_base"] = 1e6
    elif architecture == "gemma4":
        own |= gemma4_keys(config)
        pairs = np.arange(config["global_head_dim"] // 2)
        arrays["rope_freqs.weight"] = np.where(pairs < len(pairs) // 4, 1, 1e30)
    else:
        own["expert_count"] = config["num_local_experts"]
        own["expert_used_count"] = config["num_experts_per_tok"]
        own["expert_feed_forward_length"] = config["intermediate_size"]
    keys |= {f"{architecture}.{key}": value for key, value in own.items()}
    tensors = {n: files.floats(a, "F32" if a.ndim == 1 else "BF16") for n, a in arrays.items()}
    return keys, tensors


def convert(folder, config):
    """The keys and tensors that llama.cpp's converter gives a folder of write_model()."""
    weights = cases.random_weights(config)
    if config["model_type"] in ["mistral", "phi3"]:
        keys, tensors = files.convert(folder, weights=weights)
        window = f"{keys['general.architecture']}.attention.sliding_window"
        return keys | {window: config["sliding_window"]}, tensors
    keys, tensors = network(config, weights)
    document = json.loads((folder / "tokenizer.json").read_text())
    pre = "gemma4" if keys["general.architecture"] == "gemma4" else "gpt-2"
    return keys | files.tokenizer_keys(document, pre), tensors


def renamed(items, names):
    for old, new in names.items():
        items = {re.sub(old, new, name): value for name, value in items.items()}
    return items


def as_ollama(keys, tensors):
    """The same model of convert(), in Ollama's dialect."""
    architecture, vision = keys["general.architecture"], files.floats(np.ones((8, 3, 2, 2)))
    if architecture == "gemma3":
        keys = {k: v for k, v in keys.items() if not re.search("rope|rms_epsilon", k)}
        return keys | {"gemma3.mm.tokens_per_image": 256}, tensors | {"v.patch.weight": vision}
    if architecture == "gemma4":
        tensors = renamed(tensors, {"ffn_down_exps.scale": "ffn_gate_inp.per_expert_scale"})
        keys = keys | {"tokenizer.ggml.model": "llama", "tokenizer.ggml.pre": "gemma4"}
        return keys, tensors | {"model.vision_tower.std_bias": vision, "a.conv.weight": vision}
    keys = renamed(keys, {"^gpt-oss": "gptoss"}) | {"general.architecture": "gptoss"}
    keys |= {"gptoss.rope.scaling.type": None, "gptoss.expert_feed_forward_length": None}
    names = {"attn_output": "attn_out", "sinks.weight": "sinks", "post_attention_norm": "ffn_norm"}
    return keys | {"tokenizer.ggml.pre": "default"}, renamed(tensors, names)
