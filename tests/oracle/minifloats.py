"""Writes data/minifloats.inc: E4M3 as torch has it, and E2M1 as ml_dtypes has it.

Run from tests/: python -m oracle.minifloats. It needs torch and ml_dtypes.
"""

import textwrap

import ml_dtypes
import numpy as np
import torch

from support.paths import DATA


def e4m3_encode(values):
    return torch.from_numpy(values).to(torch.float8_e4m3fn).view(torch.uint8).numpy()


def e4m3_decode(codes):
    return torch.from_numpy(codes).view(torch.float8_e4m3fn).float().numpy()


def e2m1_encode(values):
    return values.astype(ml_dtypes.float4_e2m1fn).view(np.uint8)


def e2m1_decode(codes):
    return codes.view(ml_dtypes.float4_e2m1fn).astype(np.float32)


def table(name, n_codes, encode, decode):
    """Each positive code's value, and the least float that rounds to it, found by bisection."""
    codes = np.arange(n_codes, dtype=np.uint8)
    values = decode(codes)
    low, high = np.zeros(n_codes, np.int32), values.view(np.int32)
    while (low < high).any():
        middle = low + (high - low) // 2
        reaches = encode(middle.view(np.float32)) >= codes
        low, high = np.where(reaches, low, middle + 1), np.where(reaches, middle, high)
    pairs = zip(values, high.view(np.float32), strict=True)
    body = " ".join(f"{{{value!s}F,{least!s}F}}," for value, least in pairs)
    lines = textwrap.fill(body, 100, initial_indent="    ", subsequent_indent="    ")
    return f"static const struct step {name}_steps[] = {{\n{lines}\n}};\n"


if __name__ == "__main__":
    (DATA / "minifloats.inc").write_text(
        "/* Written by oracle/minifloats.py. */\n"
        + table("e4m3", 127, e4m3_encode, e4m3_decode)
        + table("e2m1", 8, e2m1_encode, e2m1_decode)
    )
