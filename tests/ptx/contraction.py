"""Finds the multiplies and adds that ptxas may fuse.

The PTX ISA lets ptxas contract a mul and an add or sub into an fma, with one rounding for two, if
neither has a rounding modifier. The PTX then does not decide the result's bits, and running it
here would prove nothing about them.
"""

import re
from collections import defaultdict

from .syntax import Instruction, Kernel

UNROUNDED = r"(\.ftz)?(\.sat)?\.b?f(16|16x2|32|64)"
MULTIPLY = re.compile(f"mul{UNROUNDED}")
ADD = re.compile(f"(add|sub){UNROUNDED}")
COPY = re.compile(r"(mov|neg|selp)\..*")  # ptxas may look through these


def registers(operands: tuple[str, ...]) -> list[str]:
    return re.findall(r"%\w+", ",".join(operands))


def contractible_pairs(kernel: Kernel) -> list[tuple[Instruction, Instruction]]:
    """Each mul with each add that its product may reach, whatever the control flow."""
    readers = defaultdict(list)
    for instruction in kernel.instructions:
        for register in set(registers(instruction.operands[1:])):
            readers[register].append(instruction)

    pairs = []
    for multiply in (each for each in kernel.instructions if MULTIPLY.fullmatch(each.opcode)):
        holders = registers(multiply.operands[:1])
        for register in holders:  # The list grows as copies are found.
            for reader in readers[register]:
                if ADD.fullmatch(reader.opcode):
                    pairs.append((multiply, reader))
                elif COPY.fullmatch(reader.opcode):
                    holders += [it for it in registers(reader.operands[:1]) if it not in holders]
    return pairs
