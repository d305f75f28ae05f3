"""Tiny model folders, made the same way on every machine: random ones, and ones that recite."""

import json
import re
import struct
import zlib

import numpy as np

from . import hybrids

SPECIAL = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]
BOS, EOS, IM_START, IM_END = range(256, 260)
CHATML = (
    "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
    "{% endfor %}<|im_start|>assistant{{ '\\n' }}"
)
BASE = {
    "model_type": "llama",
    "vocab_size": 260,
    "hidden_size": 40,
    "intermediate_size": 75,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
    "eos_token_id": EOS,
}


def noise(name, shape):
    """Uniform in [-1, 1), from a hash of the name and the index."""
    x = np.arange(np.prod(shape), dtype=np.uint64) + np.uint64(zlib.crc32(name.encode()) << 32)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        x *= np.uint64(multiplier)
        x ^= x >> np.uint64(31)
    return ((x >> np.uint64(40)).astype(np.float32) / 2**23 - 1).reshape(shape)


def random_ids(name, n):
    return [int(x) for x in (noise(name, (n,)) + 1) * 128]


def layer_shapes(config, layer):
    if hybrids.is_hybrid(config):
        return hybrids.layer_shapes(config, layer)
    width, mlp, family = config["hidden_size"], config["intermediate_size"], config["model_type"]
    heads = config["num_attention_heads"]
    dim = config.get("head_dim", width // heads)
    kv = config.get("num_key_value_heads", heads) * dim
    bias = config.get("attention_bias", False)
    linears = {
        "self_attn.q_proj": (heads * dim, width, bias or family == "qwen2"),
        "self_attn.k_proj": (kv, width, bias or family == "qwen2"),
        "self_attn.v_proj": (kv, width, bias or family == "qwen2"),
        "self_attn.o_proj": (width, heads * dim, bias),
        "mlp.gate_proj": (mlp, width, config.get("mlp_bias")),
        "mlp.up_proj": (mlp, width, config.get("mlp_bias")),
        "mlp.down_proj": (width, mlp, config.get("mlp_bias")),
    }
    if family == "phi3":
        linears = {name: shape for name, shape in linears.items() if re.search("o_|down", name)}
        linears["self_attn.qkv_proj"] = (heads * dim + 2 * kv, width, False)
        linears["mlp.gate_up_proj"] = (2 * mlp, width, False)
    if family == "granitemoehybrid":
        linears = {name: shape for name, shape in linears.items() if "mlp" not in name}
        shared = config["shared_intermediate_size"]
        linears["shared_mlp.input_linear"] = (2 * shared, width, False)
        linears["shared_mlp.output_linear"] = (width, shared, False)
    norms = {"input_layernorm": width, "post_attention_layernorm": width}
    if family == "qwen3":
        norms |= {"self_attn.q_norm": dim, "self_attn.k_norm": dim}

    found = {}
    for name, (rows, columns, biased) in linears.items():
        found[f"{name}.weight"] = (rows, columns)
        if biased:
            found[f"{name}.bias"] = (rows,)
    return found | {f"{name}.weight": (size,) for name, size in norms.items()}


def shapes(config):
    width = config["hidden_size"]
    yield "model.embed_tokens.weight", (config["vocab_size"], width)
    for layer in range(config["num_hidden_layers"]):
        for name, shape in layer_shapes(config, layer).items():
            yield f"model.layers.{layer}.{name}", shape
    yield "model.norm.weight", (width,)
    if not config.get("tie_word_embeddings"):
        yield "lm_head.weight", (config["vocab_size"], width)


def random_weights(config):
    """Large enough that attention is sharp, so that a wrong position or key shows in the logits."""
    weights = {}
    for name, shape in shapes(config):
        values = noise(name, shape)
        if name.endswith("norm.weight"):
            values = (1.6 if "self_attn" in name else 1) + values / 3
        elif len(shape) == 2:
            values = values * 3 / shape[1] ** 0.5
        if hybrids.is_hybrid(config):
            values = hybrids.adjust_weight(name, values)
        weights[name] = values.astype(np.float32)
    return weights


def write_safetensors(path, tensors, dtype):
    write_typed_safetensors(path, {name: (dtype, values) for name, values in tensors.items()})


def write_typed_safetensors(path, tensors):
    """Each tensor comes with its dtype. FP8 is given as bytes."""
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, (dtype, values) in tensors.items():
        if dtype == "BF16":
            raw = (values.astype("<f4").view("<u4") >> 16).astype("<u2").tobytes()
        else:
            raw = values.astype({"F32": "<f4", "F16": "<f2", "I8": "i1"}.get(dtype, "u1")).tobytes()
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": offsets}
        data += raw
    text = json.dumps(header).encode()
    text += b" " * (1 - len(text) % 2)  # so that no tensor is aligned
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def byte_alphabet():
    plain = [b for b in range(256) if 33 <= b <= 126 or (b >= 161 and b != 173)]
    others = [b for b in range(256) if b not in plain]
    return [chr(b) if b in plain else chr(256 + others.index(b)) for b in range(256)]


BYTE_ALPHABET = byte_alphabet()


def spell(raw):
    """Bytes as a byte-level vocabulary writes them."""
    return "".join(BYTE_ALPHABET[b] for b in raw)


def write_tokenizer(folder, pieces, template):
    """A token for each byte, SPECIAL, then `pieces`: bytes are plain tokens, strings added ones."""
    names = [bytes([b]) for b in range(256)] + SPECIAL + pieces
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    sequence = [
        {"SpecialToken": {"id": "<s>", "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    ]
    vocab = {spell(n) if isinstance(n, bytes) else n: i for i, n in enumerate(names)}
    tokenizer = {
        "added_tokens": [
            {"id": i, "content": n, "special": n in SPECIAL, **flags}
            for i, n in enumerate(names)
            if isinstance(n, str)
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": sequence,
            "pair": sequence,
            "special_tokens": {"<s>": {"id": "<s>", "ids": [BOS], "tokens": ["<s>"]}},
        },
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    settings = {"bos_token": "<s>", "eos_token": "</s>", "model_max_length": int(1e30)}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "chat_template.jinja").write_text(template)
    return names


def wrap_in_mistral3(config, weights, body):
    """A multimodal checkpoint around a text model, whose "model." prefix becomes `body`."""
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "patch_size": 2}
    outer = {
        "model_type": "mistral3",
        "architectures": ["Mistral3ForConditionalGeneration"],
        "text_config": config,
        "tie_word_embeddings": config.get("tie_word_embeddings", False),
        "vision_config": {"model_type": "pixtral", "num_attention_heads": 2, **vision},
    }
    head = "language_model.lm_head." if body.startswith("language_model.") else "lm_head."
    weights = {
        re.sub(r"^model\.", body, name).replace("lm_head.", head): values
        for name, values in weights.items()
    }
    return outer, weights | {"vision_tower.patch_conv.weight": noise("vision", (8, 3, 2, 2))}


def write_model(folder, changes=(), dtype="BF16", n_shards=1, weights=None):
    """The change "multimodal" gives the `body` for wrap_in_mistral3()."""
    config = BASE | dict(changes)
    weights = weights or random_weights(config)
    if body := config.pop("multimodal", None):
        wrap = hybrids.wrap if hybrids.is_hybrid(config) else wrap_in_mistral3
        config, weights = wrap(config, weights, body)
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder, [], CHATML)
    if n_shards == 1:
        write_safetensors(folder / "model.safetensors", weights, dtype)
        return folder
    files = {name: f"model-{i % n_shards + 1:05}.safetensors" for i, name in enumerate(weights)}
    for file in set(files.values()):
        own = {name: values for name, values in weights.items() if files[name] == file}
        write_safetensors(folder / file, own, dtype)
    index = {"metadata": {}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder


def write_reciter(folder, script, template=CHATML, added=()):
    """A model that says these distinct pieces, then </s>, after any token not among them."""
    script = [*script, "</s>"]
    pieces = [p for p in [*added, *script] if p not in SPECIAL and len(p) > 1]
    pieces = list(dict.fromkeys(pieces))
    config = BASE | {"vocab_size": 260 + len(pieces)}
    weights = {
        name: np.full(shape, name.endswith("norm.weight"), np.float32)
        for name, shape in shapes(config)
    }
    folder.mkdir()
    names = write_tokenizer(folder, pieces, template)
    weights["model.embed_tokens.weight"][:, 0] = 1
    for step, piece in enumerate(script):
        weights["lm_head.weight"][names.index(piece), step] = 10
        weights["model.embed_tokens.weight"][names.index(piece)] = np.eye(40)[step + 1]
    write_model(folder, config, weights=weights)
    write_tokenizer(folder, pieces, template)
    return folder


def write_stammerer(folder, changes=(), dtype="BF16", weights=None):
    """A random model that mostly counts round five tokens, until its context leads it astray."""
    weights = weights or random_weights(BASE | dict(changes))
    for digit in range(5):
        weights["model.embed_tokens.weight"][digit::5, digit] += 12
        weights["lm_head.weight"][(digit + 1) % 5, digit] += 9
    return write_model(folder, changes, dtype, weights=weights)


def write_talker(folder, changes=(), template=CHATML, dtype="BF16"):
    """A random model whose likeliest tokens are letters, and pairs that no text is tokenised as."""
    pairs = [bytes([a, b]) for a in b"abcd" for b in b"efgh"]
    config = BASE | {"vocab_size": 260 + len(pairs)} | dict(changes)
    weights = random_weights(config)
    weights["lm_head.weight"][[i for i in range(260) if not 97 <= i <= 122]] = 0
    write_model(folder, config, dtype, weights=weights)
    write_tokenizer(folder, pairs, template)
    return folder
