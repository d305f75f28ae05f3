"""GGUF files, made as llama.cpp's converter makes them from a folder.

oracle/gguf_files.py checks this writer, and the tensors' names, against the gguf package.
"""

import json
import re
import struct

import numpy as np

from . import hybrids, tiny

# ggml's number; the values and the bytes in a block; where its scales lie, and how large they
# may be for values of about 1.
TYPES = {
    "F32": (0, 1, 4, {}),
    "F16": (1, 1, 2, {}),
    "BF16": (30, 1, 2, {}),
    "Q8_0": (8, 32, 34, {0: 2**-7}),
    "Q4_0": (2, 32, 18, {0: 2**-3}),
    "Q5_0": (6, 32, 22, {0: 2**-4}),
    "Q5_1": (7, 32, 24, {0: 2**-5, 2: 2**-2}),
    "Q4_K": (12, 256, 144, {0: 2**-9, 2: 2**-7}),
    "Q5_K": (13, 256, 176, {0: 2**-10, 2: 2**-7}),
    "Q6_K": (14, 256, 210, {208: 2**-11}),
    "Q4_1": (3, 32, 20, {0: 2**-4, 2: 2**-2}),
    "Q2_K": (10, 256, 84, {80: 2**-5, 82: 2**-5}),
    "Q3_K": (11, 256, 110, {108: 2**-6}),
    "IQ4_NL": (20, 32, 18, {0: 2**-7}),
    "MXFP4": (39, 32, 17, {0: 2**-2}),
    "NVFP4": (40, 64, 36, dict.fromkeys(range(4), 2**-3)),
    "IQ4_XS": (23, 256, 136, {0: 2**-11}),
    "IQ3_S": (21, 256, 110, {0: 2**-8}),
    "IQ3_XXS": (18, 256, 98, {0: 2**-8}),
    "IQ2_S": (22, 256, 82, {0: 3 * 2**-8}),
    "IQ2_XS": (17, 256, 74, {0: 3 * 2**-8}),
    "IQ2_XXS": (16, 256, 66, {0: 3 * 2**-8}),
    "IQ1_M": (29, 256, 56, {49: 2**-4}),
    "IQ1_S": (19, 256, 50, {0: 2**-4}),
}
QUANTISED = [name for name, facts in TYPES.items() if facts[1] > 1]
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)

NUMBER_CODES = {"u1": 0, "i1": 1, "u2": 2, "i2": 3, "u4": 4, "i4": 5, "f4": 6, "b1": 7}
NUMBER_CODES |= {"u8": 10, "i8": 11, "f8": 12}
STRING, ARRAY = 8, 9

# The converter reorders the rows of Q and K for these, since llama.cpp rotates adjacent values.
INTERLEAVED = ["llama", "mistral3", "smollm3", "granite", "granitemoe"]
EXPERT_ARCHITECTURES = {"qwen3_moe": "qwen3moe", "granitemoeshared": "granitemoe"}


def encode_value(value):
    """Its type, and its bytes. A numpy value keeps its own type."""
    if isinstance(value, str | bytes):
        raw = value.encode() if isinstance(value, str) else value
        return STRING, struct.pack("<Q", len(raw)) + raw
    if isinstance(value, list | np.ndarray):
        items = [encode_value(item) for item in value]
        head = struct.pack("<IQ", items[0][0] if items else STRING, len(items))
        return ARRAY, head + b"".join(raw for _, raw in items)
    value = {bool: np.bool_, int: np.uint32, float: np.float32}.get(type(value), type(value))(value)
    return NUMBER_CODES[value.dtype.str[1:]], value.tobytes()


def encode_parts(keys, tensors):
    """A tensor is ggml's number for its type, its shape, and its bytes. None leaves either out."""
    keys = {name: value for name, value in keys.items() if value is not None}
    tensors = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    alignment = keys.get("general.alignment") or 32
    head, data, offset = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys)), [], 0
    for name, value in keys.items():
        code, raw = encode_value(value)
        head += encode_value(name)[1] + struct.pack("<I", code) + raw
    for name, (number, shape, raw) in tensors.items():
        head += encode_value(name)[1]
        head += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], number, offset)
        data += [raw, bytes(-len(raw) % alignment)]
        offset += len(raw) + len(data[-1])
    return [head, bytes(-len(head) % alignment), *data]


def encode(keys, tensors):
    return b"".join(encode_parts(keys, tensors))


def write(path, keys, tensors=()):
    with path.open("wb") as file:
        file.writelines(encode_parts(keys, dict(tensors)))
    return path


def write_split(folder, keys, tensors, n):
    """As llama-gguf-split does. The first shard has the keys, and none of the tensors."""
    paths = [folder / f"tiny-{i + 1:05}-of-{n:05}.gguf" for i in range(n)]
    for i, path in enumerate(paths):
        place = {"split.no": np.uint16(i), "split.count": np.uint16(n)}
        place["split.tensors.count"] = np.int32(len(tensors))
        own = list(tensors.items())[i - 1 :: n - 1] if i else []
        write(path, place if i else keys | place, own)
    return paths


def floats(values, kind="F32"):
    raw = values.astype("<f2" if kind == "F16" else "<f4")
    raw = (raw.view("<u4") >> 16).astype("<u2") if kind == "BF16" else raw
    return TYPES[kind][0], values.shape, raw.tobytes()


def rounded(values, kind):
    """The values as a file of this type holds them."""
    if kind == "BF16":
        return (values.astype("<f4").view("<u4") & 0xFFFF0000).view("<f4")
    return values.astype("<f2" if kind == "F16" else "<f4").astype("<f4")


def put_scales(blocks, kind, scales):
    if kind == "MXFP4":  # an f32's exponent
        blocks[:, :1] = np.abs(scales).astype("<f4").view("<u4") >> 23
    elif kind == "NVFP4":  # E4M3, saturated at its NaN
        blocks[:, :1] = np.minimum(np.abs(scales / 128).astype("<f2").view("<u2") >> 7, 127)
    elif kind == "IQ1_M":  # an f16 in the top nibbles of every other byte
        nibbles = (scales.astype("<f2").view("<u2") >> np.uint16([0, 4, 8, 12])) & 15
        blocks[:, ::2] = blocks[:, ::2] & 15 | nibbles << 4
    else:
        blocks[:, :2] = scales.astype("<f2").view(np.uint8)


def random_blocks(name, kind, shape, size=1):
    """A quantised tensor with every bit random, but for scales that give values of about `size`."""
    number, block, block_bytes, scales = TYPES[kind]
    n = int(np.prod(shape)) // block
    blocks = ((tiny.noise(name, (n, block_bytes)) + 1) * 128).astype(np.uint8)
    for at, limit in scales.items():
        put_scales(blocks[:, at:], kind, tiny.noise(f"{name} {at}", (n, 1)) * limit * size)
    return number, shape, blocks.tobytes()


def tokenizer_keys(document, pre):
    """From a tokenizer.json. Without `pre` it is SentencePiece, whose earlier pieces score more."""
    spellings = {i: spelling for spelling, i in document["model"]["vocab"].items()}
    types = {i: BYTE if re.fullmatch("<0x..>", s) else NORMAL for i, s in spellings.items()}
    for added in document["added_tokens"]:
        spellings[added["id"]] = added["content"]
        types[added["id"]] = CONTROL if added["special"] else USER_DEFINED
    ids = range(len(spellings))
    merges = [m if isinstance(m, str) else " ".join(m) for m in document["model"]["merges"]]
    keys = {
        "model": {None: "llama", "gemma4": "gemma4"}.get(pre, "gpt2"),
        "pre": pre or "default",
        "tokens": [spellings[i] for i in ids],
        "token_type": np.int32([types[i] for i in ids]),
    }
    keys |= {"merges": merges} if pre else {"scores": -np.float32(ids)}
    return {f"tokenizer.ggml.{name}": value for name, value in keys.items()}


def tensor_name(name, config=tiny.BASE):
    if hybrids.is_hybrid(config) and (own := hybrids.gguf_name(name)):
        return own
    modules = {
        "model.embed_tokens": "token_embd",
        "model.norm": "output_norm",
        "lm_head": "output",
        "input_layernorm": "attn_norm",
        "post_attention_layernorm": "ffn_norm",
        "self_attn.o_proj": "attn_output",
        "self_attn.qkv_proj": "attn_qkv",
        "mlp.gate_up_proj": "ffn_up",
    }
    modules |= {f"self_attn.{x}_proj": f"attn_{x}" for x in "qkv"}
    modules |= {f"self_attn.{x}_norm": f"attn_{x}_norm" for x in "qk"}
    modules |= {f"mlp.{x}_proj": f"ffn_{x}" for x in ["gate", "up", "down"]}
    modules |= {f"mlp.experts.{x}_proj": f"ffn_{x}_exps" for x in ["gate", "up", "down"]}
    modules["mlp.gate"] = "ffn_gate_inp"
    layer, module, kind = re.fullmatch(r"(?:model\.layers\.(\d+)\.)?(.*)\.(\w+)", name).groups()
    return f"{f'blk.{layer}.' if layer else ''}{modules[module]}.{kind}"


def llama3_divisors(rope, theta, dim):
    original = rope["original_max_position_embeddings"]
    turns = original / (2 * np.pi * theta ** (np.arange(0, dim, 2) / dim))
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return 1 / ((1 - kept) / rope["factor"] + kept)


def rope_of(config, dim):
    """The keys, and any tensors, that say what config.json does."""
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    kind = rope.get("rope_type") or rope.get("type")
    default_theta = 2e6 if config["model_type"] == "smollm3" else 1e4
    theta = float(rope.get("rope_theta") or config.get("rope_theta") or default_theta)
    original = (rope | config).get("original_max_position_embeddings")
    keys = {
        "rope.freq_base": theta,
        "rope.dimension_count": int(dim * config.get("partial_rotary_factor", 1)),
    }
    tensors = {}
    if kind in ("linear", "yarn"):
        keys |= {"rope.scaling.type": kind, "rope.scaling.factor": rope["factor"]}
        keys |= {f"rope.scaling.yarn_{key}": rope.get(key) for key in ["beta_fast", "beta_slow"]}
        keys["rope.scaling.original_context_length"] = original
    if config["model_type"] == "ministral3":
        keys["rope.scaling.yarn_log_multiplier"] = rope["mscale_all_dim"]
        keys["attention.temperature_scale"] = rope["llama_4_scaling_beta"]
    if kind == "llama3":
        tensors["rope_freqs.weight"] = floats(llama3_divisors(rope, theta, dim))
    if kind == "longrope":
        factor = config["max_position_embeddings"] / original
        keys["rope.scaling.attn_factor"] = float(np.sqrt(1 + np.log(factor) / np.log(original)))
        keys["rope.scaling.original_context_length"] = original
        for length in ["long", "short"]:
            tensors[f"rope_factors_{length}.weight"] = floats(np.array(rope[f"{length}_factor"]))
    return keys, tensors


def network(config, kind, weights):
    """The keys and tensors of a model without its tokenizer."""
    architecture, config = config["model_type"], config.get("text_config", config)
    architecture = {"mistral": "llama", "ministral3": "mistral3"}.get(architecture, architecture)
    architecture = EXPERT_ARCHITECTURES.get(architecture, architecture)
    dim = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])
    own, tensors = rope_of(config, dim)
    own |= {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "attention.key_length": config.get("head_dim"),
        "attention.value_length": config.get("head_dim"),
        "attention.scale": config.get("attention_multiplier"),
        "embedding_scale": config.get("embedding_multiplier"),
        "residual_scale": config.get("residual_multiplier"),
        "logit_scale": config.get("logits_scaling"),
    }
    if hybrids.is_hybrid(config):
        architecture = hybrids.ARCHITECTURES[config["model_type"]]
        weights = {name: rounded(values, kind) for name, values in weights.items()}
        own, weights = own | hybrids.gguf_keys(config), hybrids.gguf_weights(config, weights)
    if architecture in EXPERT_ARCHITECTURES.values():
        own |= {
            "expert_count": config.get("num_experts") or config["num_local_experts"],
            "expert_used_count": config.get("num_experts_per_tok", 2),
            "expert_feed_forward_length": config.get("moe_intermediate_size"),
            "expert_shared_feed_forward_length": config.get("shared_intermediate_size"),
        }
    keys = {"general.architecture": architecture}
    keys |= {f"{architecture}.{name}": value for name, value in own.items()}
    for name, values in weights.items():
        if architecture in INTERLEAVED and re.search("[qk]_proj", name):
            halves = values.reshape(-1, 2, dim // 2, *values.shape[1:])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        is_derived = hybrids.is_hybrid(config) and values.ndim == 1  # The converter keeps F32.
        tensors[tensor_name(name, config)] = floats(values, "F32" if is_derived else kind)
    return keys, tensors


def convert(folder, kind="BF16", weights=None):
    """Those of a folder that tiny.py wrote, with these weights or else its random ones."""
    config = json.loads((folder / "config.json").read_text())
    weights = weights or tiny.random_weights(config.get("text_config", config))
    keys, tensors = network(config, kind, weights)
    keys |= tokenizer_keys(json.loads((folder / "tokenizer.json").read_text()), "gpt-2")
    keys |= {
        "tokenizer.ggml.bos_token_id": tiny.BOS,
        "tokenizer.ggml.eos_token_id": tiny.EOS,
        "tokenizer.ggml.add_bos_token": True,
        "tokenizer.chat_template": (folder / "chat_template.jinja").read_text(),
    }
    return keys, tensors


def read_safetensors(path):
    """The weights that tiny.py wrote as BF16."""
    size, raw = struct.unpack("<Q", path.read_bytes()[:8])[0], path.read_bytes()[8:]
    weights = {}
    for name, info in json.loads(raw[:size]).items():
        if name != "__metadata__":
            halves = np.frombuffer(raw[size:][slice(*info["data_offsets"])], "<u2")
            weights[name] = (halves.astype("<u4") << 16).view("<f4").reshape(info["shape"])
    return weights
