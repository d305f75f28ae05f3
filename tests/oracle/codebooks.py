"""Writes kernels/formats/codebooks.inc, from the grids in the gguf package.

Run from tests/: python -m oracle.codebooks. It needs gguf.
"""

import textwrap
from pathlib import Path

import gguf

OUT = Path(__file__).parents[2] / "kernels/formats/codebooks.inc"

HEAD = """\
/*
 * The codebooks of GGUF's IQ formats, in the order and form that nibble.h describes.
 * tests/oracle/codebooks.py writes this file. Do not edit it.
 *
 * The codebooks are part of the formats' definition. Iwan Kawrakow chose them for ggml, and they
 * are read here from the gguf Python package: copyright the ggml authors, under the MIT licence.
 */
#define BOTH(entry) entry, (entry) | 0x88888888
"""


def entries(name):
    """Nibble i of an entry is the rank of its value i among the format's magnitudes."""
    kind = getattr(gguf.quants, name)
    kind.init_grid()
    for values in kind.grid.reshape(kind.grid_shape):
        ranks = [kind.grid_map.index(int(value)) for value in values]
        yield "0x" + "".join(map(str, reversed(ranks)))


def main():
    text = HEAD
    for name in ["IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_S"]:
        form = "BOTH({})," if name == "IQ1_S" else "{},"
        body = textwrap.fill(" ".join(map(form.format, entries(name))), 100)
        text += f"\n/* {name} */\n{body}\n"
    OUT.write_text(text + "\n#undef BOTH\n")


if __name__ == "__main__":
    main()
