"""What the rules have in common. A rule is a function that returns the C for one instruction."""

import re
from collections.abc import Callable

from ..operands import Operands
from ..syntax import Instruction, Unsupported, elements

# Regular expressions for groups of PTX's types.
INT = "[su](?:16|32|64)"
BITS = "b(?:16|32|64)"

OPERATORS = {"add": "+", "sub": "-", "and": "&", "or": "|", "xor": "^"}


class Site:
    """One instruction and its kernel's operands. Operand 0 is the destination, if there is one."""

    def __init__(self, instruction: Instruction, operands: Operands) -> None:
        self.line = instruction.line
        self.texts = instruction.operands
        self.operands = operands

    def expect(self, *counts: int) -> None:
        if len(self.texts) not in counts:
            raise Unsupported(f"{len(self.texts)} operands")

    def sources(self, *types: str) -> list[str]:
        """All the operands after the first, each as a value of its type."""
        self.expect(1 + len(types))
        return list(map(self.operands.read, self.texts[1:], types))

    def result(self, type_: str, value: str) -> str:
        return self.operands.write(self.texts[0], type_, value)

    def vector(self, index: int, length: int) -> list[str]:
        names = elements(self.texts[index])
        if len(names) != length:
            raise Unsupported(f"{self.texts[index]} should have {length} elements")
        return names

    def array(self, index: int, length: int) -> str:
        """The initialiser of an array that holds a vector operand."""
        return "{" + ", ".join(map(self.operands.bits, self.vector(index, length))) + "}"

    def results(self, type_: str, array: str, length: int) -> str:
        """Sets a vector destination from an array."""
        names = enumerate(self.vector(0, length))
        return " ".join(self.operands.write(name, type_, f"{array}[{i}]") for i, name in names)

    def pointer(self, access: str, space: str, index: int, size: int) -> str:
        """A checked host pointer to `size` bytes, for an `access` of "read" or "write"."""
        address = self.operands.address(self.texts[index])
        return f"ptx_{access}({constant(space or 'generic')}, {address}, {size}, {self.line})"


Rule = Callable[..., str]


class Rules(list[tuple[re.Pattern[str], Rule]]):
    """Rules, each with a regular expression for its opcodes, whose groups are its arguments."""

    def match(self, *patterns: str) -> Callable[[Rule], Rule]:
        """A decorator that adds a rule. In a pattern, a dot is a literal dot."""

        def add(rule: Rule) -> Rule:
            self.extend((re.compile(each.replace(".", r"\.")), rule) for each in patterns)
            return rule

        return add


def constant(*modifiers: str) -> str:
    """The union of the runtime's constants for modifiers such as "f32" and ".rz.ftz"."""
    return " | ".join(f"PTX_{word.upper()}" for word in ".".join(modifiers).split(".") if word)


def call(function: str, *arguments: object) -> str:
    return f"ptx_{function}({', '.join(map(str, arguments))})"
