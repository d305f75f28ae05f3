"""Translates kernels to C, and compiles them into a library that the runtime loads (launch.c)."""

import os
import shlex
import subprocess
from collections.abc import Iterable
from pathlib import Path

from .instructions import translate_instruction
from .operands import Operands
from .syntax import Kernel, Label, Unsupported

SOURCE = Path(__file__).resolve().parents[2]
COMPILER = shlex.split(os.environ.get("CC", "cc"))
# Optimising these huge functions takes far longer than it saves. PTX integers wrap and pun freely.
FLAGS = ["-O0", "-fPIC", "-fno-plt", "-fwrapv", "-fno-strict-aliasing", "-pipe", f"-I{SOURCE}"]
FLAGS += ["-Werror=implicit-function-declaration", "-Wno-overflow", "-Wno-shift-count-overflow"]


def translate_body(kernel: Kernel, operands: Operands) -> list[str]:
    lines = []
    for each in kernel.body:
        if isinstance(each, Label):
            lines.append(f"{each.name}:;")
            continue
        try:
            lines.append(translate_instruction(each, operands))
        except Unsupported as error:
            raise Unsupported(f"{kernel.file}:{each.line}: {each.opcode}: {error}") from None
    return lines


def translate(kernel: Kernel) -> str:
    """A C file that defines the kernel's `struct ptx_kernel`, as ptx_kernel_NAME."""
    operands = Operands(kernel)
    body = translate_body(kernel, operands)
    parameters = [each for each in kernel.variables if each.space == "param"]
    spans = "".join(f"{{{operands.offsets[each.name]}, {each.size}}}, " for each in parameters)
    constants = ", ".join(map(str, operands.constants))
    lines = [
        '#include "tests/ptx/runtime.h"',
        "static void run_thread(void) {",
        "bool carry;",
        *(f"{type_} {name};" for name, type_ in operands.used.items()),
        *body,
        "}",
        f"static const struct ptx_parameter parameters[] = {{{spans}}};",
        f"static _Alignas(16) const uint8_t constants[] = {{{constants}}};",
        f"const struct ptx_kernel ptx_kernel_{kernel.name} = {{",
        f'.file = "{kernel.file}", .run_thread = run_thread, .constants = constants,',
        f".parameters = parameters, .n_parameters = {len(parameters)},",
        f".max_threads = {kernel.max_threads or 1024},",
        *(f".sizes[PTX_{space.upper()}] = {size}," for space, size in operands.sizes.items()),
        "};",
    ]
    return "\n".join(lines) + "\n"


class Builder:
    """Compiles in `folder`. Equal kernels share an object file, and equal sets a library."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.compiled: list[Kernel] = []  # Kernel i is in i.o.
        self.libraries: dict[tuple[str, ...], Path] = {}

    def object_file(self, kernel: Kernel) -> str:
        if kernel not in self.compiled:
            source = self.folder / f"{len(self.compiled)}.c"
            source.write_text(translate(kernel))
            subprocess.run([*COMPILER, *FLAGS, "-c", source.name], cwd=self.folder, check=True)
            self.compiled.append(kernel)
        return f"{self.compiled.index(kernel)}.o"

    def library(self, kernels: Iterable[Kernel]) -> Path:
        objects = tuple(map(self.object_file, kernels))
        if objects not in self.libraries:
            path = self.folder / f"{len(self.libraries)}.so"
            subprocess.run(
                [*COMPILER, "-shared", "-o", path, *objects], cwd=self.folder, check=True
            )
            self.libraries[objects] = path
        return self.libraries[objects]
