"""A kernel's operands as C expressions.

A register is an unsigned C variable of the register's width, whatever its PTX type, so floats are
held as their bits. An address in the shared, local, param or const space is an offset from the
start of that space.
"""

import re
from collections import Counter

from .syntax import Kernel, Unsupported, width

SPECIAL_REGISTER = re.compile(r"%(tid|ntid|ctaid|nctaid)\.([xyz])")
INTEGER = re.compile(r"(-?(?:0|[1-9]\d*|0x[0-9a-f]+))U?", re.I)
FLOAT = re.compile(r"0(?:f([0-9a-f]{8})|d([0-9a-f]{16}))", re.I)


def c_type(type_: str) -> str:
    if type_ == "pred":
        return "bool"
    return f"{'int' if type_[0] == 's' else 'uint'}{width(type_)}_t"


class Operands:
    """Lays out one kernel's variables, and records which of its registers are used."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.used: dict[str, str] = {}  # the C type of each register's C variable
        self.sizes: Counter[str] = Counter()  # of each space, without dynamic shared memory
        self.offsets: dict[str, int] = {}
        self.constants = bytearray()  # the const space, which also holds read-only globals
        self.globals = {each.name for each in kernel.variables if each.space == "global"}

        for variable in sorted(kernel.variables, key=lambda each: each.size is None):
            space = "const" if variable.space == "global" else variable.space
            offset = self.sizes[space] + -self.sizes[space] % variable.alignment
            self.offsets[variable.name] = offset
            self.sizes[space] = offset + (variable.size or 0)
            if (space == "const") != (variable.data is not None):
                raise Unsupported(f"{variable.name} is a variable that the host or a kernel sets")
            if variable.data is not None:
                self.constants = self.constants.ljust(offset, b"\0") + variable.data
        self.constants = self.constants.ljust(self.sizes["const"], b"\0")

    def register(self, operand: str) -> str:
        if operand not in self.kernel.registers:
            raise Unsupported(f"{operand} is not a declared register")
        name = "reg_" + operand.lstrip("%")
        self.used[name] = c_type(self.kernel.registers[operand].replace("s", "u"))
        return name

    def bits(self, operand: str) -> str:
        """The operand's value, with no conversion."""
        if operand in self.kernel.registers:
            return self.register(operand)
        if operand.startswith("!"):
            return "!" + self.register(operand[1:])
        if match := INTEGER.fullmatch(operand):
            return f"{int(match[1], 0) % 2**64:#x}ULL"
        if match := FLOAT.fullmatch(operand):
            return f"0x{match[1] or match[2]}ULL"
        if match := SPECIAL_REGISTER.fullmatch(operand):
            return f"ptx_coordinate(PTX_{match[1].upper()}, {'xyz'.index(match[2])})"
        if operand == "%laneid":
            return "(ptx_coordinate(PTX_TID, 0) % 32)"
        if operand in self.globals:
            return f"ptx_to_generic(PTX_CONST, {self.offsets[operand]})"
        if operand in self.offsets:
            return f"{self.offsets[operand]}ULL"
        raise Unsupported(f"unknown operand {operand}")

    def read(self, operand: str, type_: str) -> str:
        """The operand as a value of the type. A wider register is truncated."""
        if "f" in type_ and INTEGER.fullmatch(operand):
            raise Unsupported(f"{operand} is an integer where a float is expected")
        return f"({c_type(type_)}){self.bits(operand)}"

    def write(self, operand: str, type_: str, value: str) -> str:
        """A statement that sets the operand. A signed type extends its sign in a wider register."""
        return "" if operand == "_" else f"{self.register(operand)} = ({c_type(type_)})({value});"

    def address(self, operand: str) -> str:
        """The address in an operand such as [%r1+-16], which wraps at the register's width."""
        match = re.fullmatch(r"\[([%$\w]+)(?:\+(-?\d+))?\]", operand)
        if not match:
            raise Unsupported(f"unknown address {operand}")
        bits = width(self.kernel.registers.get(match[1], "u64"))
        return f"(uint{bits}_t)({self.bits(match[1])} + {match[2] or 0})"
