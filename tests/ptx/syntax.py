"""Parses the PTX that nvcc emits into kernels. Text that this parser does not know is an error."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import prod
from pathlib import Path


class Unsupported(Exception):
    """PTX whose meaning the translator does not know."""


@dataclass(frozen=True)
class Instruction:
    line: int
    opcode: str  # with its modifiers, as in "ld.global.v2.u32"
    operands: tuple[str, ...]  # without spaces, as in "{%r1,%r2}" and "[%rd3+8]"
    guard: str = ""  # the predicate after "@", as in "!%p1"


@dataclass(frozen=True)
class Label:
    name: str


@dataclass(frozen=True)
class Variable:
    name: str
    space: str  # param, shared, local, const or global
    alignment: int
    size: int | None  # None for dynamic shared memory
    data: bytes | None  # the initialiser


@dataclass
class Kernel:
    name: str
    file: str
    max_threads: int | None = None  # from __launch_bounds__
    variables: list[Variable] = field(default_factory=list)  # with the parameters in order
    registers: dict[str, str] = field(default_factory=dict)  # the type of each
    branch_tables: dict[str, list[str]] = field(default_factory=dict)
    body: list[Instruction | Label] = field(default_factory=list)

    @property
    def instructions(self) -> list[Instruction]:
        return [each for each in self.body if isinstance(each, Instruction)]


NAME = r"[%$\w]+"
HEADER = re.compile(r"\.version \S+\s+\.target (\w+)\s+\.address_size 64")
# Inline assembly may put a closing brace at the start of a line too, but never after a blank line.
ENTRY = re.compile(r"(?:\.visible |\.weak )?\.entry (\w+)\((.*?)\)(.*?)\{(.*?)\n\n\}", re.S)
VARIABLE = re.compile(
    r"(?:\.(?:extern|visible|weak) )?\.(?P<space>param|shared|local|const|global)"
    r"(?: \.align (?P<alignment>\d+))? \.[bsuf](?P<bits>\d+)(?: \.ptr(?: \.global)? \.align \d+)?"
    r" (?P<name>[$\w]+)(?:\[(?P<count>\d*)\])?(?: = \{?(?P<values>[-\d, ]+)\}?)?"
)
# A brace that opens or closes a scope, a label, or a statement up to its semicolon.
STATEMENT = re.compile(r"\s*([{}]|[$\w]+:(?!:)|[^;]+;)")
INSTRUCTION = re.compile(rf"(?:@(!?{NAME}) )?([a-z][\w.:]*) ?(.*)")
OPERAND = re.compile(r"\{.*?\}|[^,]+")


def width(type_: str) -> int:
    """The bits in a value of a PTX type, such as u32, pred or f16x2."""
    return prod(map(int, re.findall(r"\d+", type_)))


def elements(operand: str) -> list[str]:
    """The registers of a vector operand, or a list of the one scalar."""
    return operand.strip("{}").split(",")


def squeeze(text: str) -> str:
    return " ".join(text.split())


def parse_variable(text: str) -> Variable:
    match = VARIABLE.fullmatch(squeeze(text))
    if not match:
        raise Unsupported(f"unknown declaration: {squeeze(text)[:100]}")
    unit = int(match["bits"]) // 8
    size = None if match["count"] == "" else unit * int(match["count"] or 1)
    data = None
    if match["values"]:
        values = (int(value) % 256**unit for value in match["values"].split(","))
        data = b"".join(value.to_bytes(unit, "little") for value in values)
    return Variable(match["name"], match["space"], int(match["alignment"] or unit), size, data)


def parse_launch_bounds(kernel: Kernel, text: str) -> None:
    for directive in map(squeeze, text.split(".")[1:]):
        name, _, values = directive.partition(" ")
        if name == "maxntid":
            kernel.max_threads = prod(map(int, values.split(",")))
        elif name != "minnctapersm":  # That only limits the registers that ptxas uses.
            raise Unsupported(f"{kernel.name}: unknown directive .{directive}")


def statements(text: str, line: int) -> Iterator[tuple[int, str]]:
    """Yields each statement of `text` with its line number, where the text starts on `line`."""
    position, text = 0, text.rstrip()
    while position < len(text):
        match = STATEMENT.match(text, position)
        if not match:
            raise Unsupported(f"line {line}: a statement has no end")
        yield line + text.count("\n", position, match.start(1)), squeeze(match[1].rstrip(";"))
        line += match[0].count("\n")
        position = match.end()


def register_names(declaration: str) -> Iterator[str]:
    """Expands a list such as "low, %r<3>"."""
    for name in declaration.replace(" ", "").split(","):
        stem, _, count = name.rstrip(">").partition("<")
        yield from (f"{stem}{i}" for i in range(int(count))) if count else [name]


def parse_body(kernel: Kernel, text: str, first_line: int) -> None:
    """Flattens inline assembly's nested scopes, by giving their registers unique names."""
    scopes: list[dict[str, str]] = [{}]

    def rename(operands: str) -> str:
        names = scopes[-1]
        return re.sub(NAME, lambda m: names.get(m[0], m[0]), operands) if names else operands

    for line, statement in statements(text, first_line):
        if statement == "{":
            scopes.append(dict(scopes[-1]))
        elif statement == "}":
            scopes.pop()
        elif statement.endswith(":"):
            kernel.body.append(Label(statement[:-1]))
        elif re.fullmatch(r'\.pragma "(nounroll|used_bytes_mask \w+)"', statement):
            pass  # These are hints to ptxas.
        elif match := re.fullmatch(r"\.reg ?\.(\w+) (.*)", statement):
            for name in register_names(match[2]):
                if len(scopes) > 1:
                    scopes[-1][name] = f"%{name.lstrip('%')}_{len(kernel.registers)}"
                kernel.registers[rename(name)] = match[1]
        elif statement.startswith(".branchtargets ") and isinstance(kernel.body[-1], Label):
            kernel.branch_tables[kernel.body[-1].name] = re.findall(NAME, statement)[1:]
        elif match := INSTRUCTION.fullmatch(statement):
            operands = OPERAND.findall(rename(match[3]).replace(" ", ""))
            kernel.body.append(Instruction(line, match[2], tuple(operands), rename(match[1] or "")))
        else:
            kernel.variables.append(parse_variable(statement))


def parse(text: str, file: str) -> list[Kernel]:
    """Each kernel gets its own copy of the module's variables that it names."""
    text = re.sub(r"//.*", " ", text)
    declarations, n_headers = HEADER.subn("", ENTRY.sub("", text))
    if n_headers != 1:
        raise Unsupported(f"{file} is not one module of 64-bit PTX")
    variables = [parse_variable(each) for each in declarations.split(";") if each.strip()]

    kernels = []
    for entry in ENTRY.finditer(text):
        name, parameters, bounds, body = entry.groups()
        kernel = Kernel(name, file)
        kernel.variables += [parse_variable(each) for each in parameters.split(",") if each.strip()]
        kernel.variables += [each for each in variables if each.name in body]
        parse_launch_bounds(kernel, bounds)
        parse_body(kernel, body, 1 + text.count("\n", 0, entry.start(4)))
        kernels.append(kernel)
    return kernels


def read_kernels(paths: Iterable[Path], target: str) -> list[Kernel]:
    """The kernels in those of the files that are for a target such as "sm_80"."""
    kernels = []
    for path in paths:
        text = path.read_text()
        if HEADER.findall(text) == [target]:
            kernels += parse(text, f"{path.name.partition('.')[0]}.ptx")
    return kernels
