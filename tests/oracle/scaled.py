"""Writes data/scaled.json: what torch and transformers make of support/scaled_cases.py.

Run from tests/: python -m oracle.scaled. It needs torch and transformers.
"""

import json
import tempfile
from pathlib import Path

import torch
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from support import scaled_cases as cases
from support.gguf_cases import digest
from support.paths import DATA

from .models import clear_reply, load


def widened(codes):
    return torch.tensor(codes).view(torch.float8_e4m3fn).float()


def dequantised(codes, scales):
    """By transformers, which takes the size of a block from the two shapes."""
    scales = torch.atleast_2d(torch.tensor(scales))
    return Fp8Dequantize(None)._dequantize_one(widened(codes), scales, torch.float32)


def reply(case):
    config, tensors = cases.model_tensors(case)
    del config["quantization_config"]
    for name in [name for name, (dtype, _) in tensors.items() if dtype == "F8_E4M3"]:
        scales = tensors.pop(name + cases.MODELS[case][2])[1]
        tensors[name] = ("F32", dequantised(tensors[name][1], scales).numpy())
    with tempfile.TemporaryDirectory() as folder:
        return clear_reply(load(cases.write(Path(folder), config, tensors)), 20)


def expert_values(kind):
    codes, scales = (values for _, values in cases.expert_tensors(kind).values())
    if kind == "mxfp4":
        return convert_moe_packed_tensors(torch.tensor(codes), torch.tensor(scales)).transpose(1, 2)
    # transformers has no blocks that are cut short, so whole ones are cut afterwards.
    whole = torch.tensor(scales).repeat_interleave(128, 1).repeat_interleave(128, 2)
    return (widened(codes) * whole[:, : cases.SHAPE[1], : cases.SHAPE[2]]).bfloat16()


@torch.no_grad()
def main():
    record = {case: reply(case) for case in cases.MODELS}
    for kind in ["fp8", "mxfp4"]:  # Adding 0 turns -0 into 0.
        record[kind] = digest((expert_values(kind).float().contiguous().numpy() + 0).tobytes())
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(row)}" for name, row in record.items())
    (DATA / "scaled.json").write_text("{\n" + lines + "\n}\n")


if __name__ == "__main__":
    main()
