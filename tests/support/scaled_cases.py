"""FP8 and MXFP4 safetensors, shared by model/test_scaled.py and oracle/scaled.py."""

import json

import numpy as np

from . import tiny

FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}
CHANNELS = {"quant_method": "compressed-tensors", "format": "float-quantized"}
WIDE = {"hidden_size": 64, "intermediate_size": 96, "head_dim": 16, "dtype": "float32"}

# The changes to the tiny model; its quantization_config; and how a matrix's scales are named, and
# what each covers. The cases are as Qwen's, as Ministral 3's, and as llm-compressor writes them.
MODELS = {
    "blocks": ({"model_type": "qwen3"}, FP8 | {"weight_block_size": [16, 32]}, "_scale_inv"),
    "tensor": ({"model_type": "mistral"}, FP8 | {"weight_block_size": None}, "_scale_inv"),
    "channels": ({"model_type": "phi3", "pad_token_id": 0}, CHANNELS, "_scale"),
}

# Experts in one tensor, whose sides end inside FP8's blocks.
NAME, SHAPE = "model.experts.down_proj", (3, 200, 288)


def random_bytes(name, shape):
    return ((tiny.noise(name, shape) + 1) * 128).astype(np.uint8)


def random_e4m3(name, shape):
    """Every code but NaN."""
    codes = random_bytes(name, shape)
    return np.where(codes & 127 == 127, codes - 1, codes)


def scales_shape(case, rows, columns):
    return {"blocks": (rows // 16, columns // 32), "tensor": (), "channels": (rows, 1)}[case]


def model_tensors(case):
    """The config of a model, and each tensor with its dtype."""
    changes, quantisation, suffix = MODELS[case]
    config = tiny.BASE | WIDE | changes
    tensors = {}
    for name, values in tiny.random_weights(config).items():
        tensors[name] = ("F32", values)
        if "_proj" in name:
            shape = scales_shape(case, *values.shape)
            sizes = 1.5 + tiny.noise(name + suffix, (*shape, 1)).reshape(shape)
            tensors[name] = ("F8_E4M3", random_e4m3(name, values.shape))
            tensors[name + suffix] = ("F32", np.float32(sizes / 100 / values.shape[1] ** 0.5))
    return config | {"quantization_config": quantisation}, tensors


def expert_tensors(kind):
    n, rows, columns = SHAPE
    if kind == "fp8":
        scales = 1.5 + tiny.noise("scales", (n, -(-rows // 128), -(-columns // 128)))
        return {NAME: ("F8_E4M3", random_e4m3(NAME, SHAPE)), f"{NAME}_scale_inv": ("F32", scales)}
    blocks = (n, rows, columns // 32)
    return {
        f"{NAME}_blocks": ("U8", random_bytes(NAME, (*blocks, 16))),
        f"{NAME}_scales": ("U8", random_bytes("scales", blocks) // 4 + 96),
    }


def write(folder, config, tensors):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    tiny.write_tokenizer(folder, [], tiny.CHATML)
    tiny.write_typed_safetensors(folder / "model.safetensors", tensors)
    return folder
