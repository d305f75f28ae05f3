"""unit/backend.c on the loops that this processor cannot run: NEON under qemu, AVX-512 in SIMDe."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from support.paths import BUILD, SANITIZED, SOURCE

pytestmark = pytest.mark.skipif(SANITIZED, reason="these are built without sanitizers anyway")

SOURCES = [
    "kernels/*.c",
    "kernels/cpu/*.c",
    "kernels/formats/*.c",
    "kernels/ir/*.c",
    "kernels/ref/*.c",
    "common/base/alloc.c",
    "common/base/error.c",
    "common/base/machine.c",
    "common/base/units.c",
    "common/base/utf8.c",
    "libkv/selftest/one_table.c",
    "libkv/selftest/random_block.c",
    "libkv/selftest/test_experts.c",
    "libkv/selftest/transformer.c",
    "tests/isa/others.c",
    "tests/support/random_model.c",
    "tests/unit/backend.c",
]
N_TESTS = (SOURCE / "tests/unit/backend.c").read_text().count("cmocka_unit_test(")


def build(folder, compiler, isa, loops_flags, flags=()):
    common = [compiler, "-std=gnu11", "-ffp-contract=off", "-ffunction-sections", "-Wall"]
    common += ["-include", BUILD / "config.h", '-DPKGLIBDIR=""', "-idirafter", "/usr/include"]
    common += [f"-I{SOURCE / path}" for path in (".", "tests/isa")]
    loops, program = folder / "loops.o", folder / "backend"
    source = SOURCE / "kernels/cpu" / isa / "loops.c"
    subprocess.run([*common, *loops_flags, "-c", source, "-o", loops], check=True)
    sources = [path for pattern in SOURCES for path in SOURCE.glob(pattern)]
    link = [loops, "-Wl,--gc-sections", "-pthread", "-lm", "-o", program]
    subprocess.run([*common, "-O1", *flags, *sources, *link], check=True)
    return program


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False)


def assert_passes(result):
    assert result.returncode == 0, result.stderr
    assert sum(line.startswith("ok ") for line in result.stdout.splitlines()) == N_TESTS


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")),
    reason="needs gcc-aarch64-linux-gnu and qemu-user",
)
def test_neon(tmp_path):
    flags = ["-O2", "-Werror", "-march=armv8.2-a+dotprod"]
    program = build(tmp_path, "aarch64-linux-gnu-gcc", "neon", flags)
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu"]
    assert_passes(run(*qemu, "cortex-a76", program, "neon"))
    assert "cannot run the neon loops" in run(*qemu, "cortex-a53", program, "neon").stdout


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not Path("/usr/include/simde").exists(),
    reason="needs libsimde-dev, on x86-64",
)
@pytest.mark.skipif(
    "avx512_vnni" in Path("/proc/cpuinfo").read_text() and not os.environ.get("SIMDE"),
    reason="unit/backend.c runs these loops natively; set SIMDE=1 to insist",
)
def test_avx512(tmp_path):
    flags = ["-O1", "-w", "-Wno-psabi", f"-I{SOURCE / 'tests/isa/simde'}"]
    program = build(tmp_path, "cc", "avx512", flags, ["-D__builtin_cpu_supports(feature)=1"])
    assert_passes(run(program, "avx512"))
