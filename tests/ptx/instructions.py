"""Translates one PTX instruction to C, with the meaning that the PTX ISA gives it.

A rule's regular expression must match the whole opcode, so a modifier that no rule names is an
error. Whatever takes more than a C expression is a call to the runtime (runtime.h).
"""

from functools import cache

from .operands import Operands
from .rules import collectives, control, floats, integers, memory, moves
from .rules.site import Rule, Site
from .syntax import Instruction, Unsupported

MODULES = [collectives, control, floats, integers, memory, moves]


@cache
def find_rule(opcode: str) -> tuple[Rule, tuple[str, ...]]:
    for module in MODULES:
        for pattern, rule in module.rules:
            if match := pattern.fullmatch(opcode):
                return rule, match.groups("")
    raise Unsupported("unknown instruction or modifier")


def translate_instruction(instruction: Instruction, operands: Operands) -> str:
    rule, groups = find_rule(instruction.opcode)
    code = rule(Site(instruction, operands), *groups)
    guard = f"if ({operands.bits(instruction.guard)}) " if instruction.guard else ""
    return f"{guard}{{ {code} }}"
