"""The translator and its runtime, one instruction at a time. None of this needs nvcc."""

import ctypes
import math
import random
import struct
import subprocess
from fractions import Fraction

import pytest

from ptx.contraction import contractible_pairs
from ptx.instructions import translate_instruction
from ptx.operands import Operands
from ptx.syntax import Unsupported, parse
from ptx.translate import COMPILER, FLAGS, translate
from support.paths import SOURCE

F32_NAN, F32_INFINITY, F32_MAX, MINUS_ZERO = 0x7FFFFFFF, 0x7F800000, 0x7F7FFFFF, 0x80000000
ALL_ONES = 2**64 - 1


def f32(value):
    return struct.unpack("I", struct.pack("f", value))[0]


def value_of(bits):
    return struct.unpack("f", struct.pack("I", bits))[0]


def kernel(body, declarations=""):
    text = f".version 8.0\n.target sm_80\n.address_size 64\n{declarations}\n.entry k()\n"
    (only,) = parse(f"{text}{{\n.reg .b64 %r<8>;\n{body}\n\n}}\n", "k.ptx")
    return only


# The answers follow from the PTX ISA's definitions. Each row is an opcode, its sources and its
# result. Registers have 64 bits here, so a result of a signed type is extended with its sign.
ANSWERS = [
    ("add.s32", 0x7FFFFFFF, 1, -(2**31)),
    ("mul.lo.u16", 0xFFFF, 0xFFFF, 1),
    ("mul.hi.s32", -2, 2**30, -1),
    ("mul.hi.u32", -2, 2**30, 2**30 - 1),
    ("mul.hi.u64", ALL_ONES, ALL_ONES, ALL_ONES - 1),
    ("mul.wide.s32", -3, 2**30, -3 * 2**30),
    ("mul.wide.u16", 0xFFFF, 2, 0x1FFFE),
    ("mad.wide.u32", 2**31, 4, 2**40, 2**40 + 2**33),
    ("div.s32", -7, 2, -3),
    ("div.s32", -(2**31), -1, -(2**31)),
    ("div.u32", 7, 0, 2**32 - 1),
    ("rem.s32", -7, 2, -1),
    ("min.s32", -1, 1, -1),
    ("min.u32", -1, 1, 1),
    ("abs.s16", -5, 5),
    ("shl.b32", 1, 32, 0),
    ("shr.s32", -8, 1, -4),
    ("shr.s32", -8, 99, -1),
    ("shr.u32", -8, 28, 15),
    ("shf.l.wrap.b32", 0x80000000, 1, 33, 3),
    ("shf.r.clamp.b32", 1, 2, 33, 2),
    ("popc.b32", -1, 32),
    ("clz.b32", 0, 32),
    ("clz.b64", 1, 63),
    ("bfind.u32", 0, 2**32 - 1),
    ("bfind.shiftamt.u32", 2, 30),
    ("brev.b32", 6, 0x60000000),
    ("bfe.u32", 0xABCD, 4, 8, 0xBC),
    ("bfe.s32", 0xABCD, 4, 8, 0xBC - 256),
    ("bfe.s32", 0x80000000, 28, 8, -8),
    ("bfe.s32", -1, 4, 0, 0),
    ("bfi.b32", 0xF5, 0xABCD, 4, 4, 0xAB5D),
    ("prmt.b32", 0x33221100, 0x77665544, 0x0527, 0x00552277),
    ("prmt.b32", 0x7F80, 0, 0x0198, 0x807F00FF),
    ("lop3.b32", 0xF0, 0xCC, 0xAA, 0x6A, 0x6A),
    ("dp4a.s32.s32", 0xFF02, 0xFF03, 10, 17),
    ("dp4a.u32.s32", 0xFF02, 0xFF03, 1000, 1006 - 255),
    ("setp.lt.s32", -1, 0, 1),
    ("setp.lt.u32", -1, 0, 0),
    ("setp.ne.f32", F32_NAN, 0, 0),
    ("setp.neu.f32", F32_NAN, 0, 1),
    ("setp.eq.f32", MINUS_ZERO, 0, 1),
    ("setp.gt.f32", 1, 0, 1),
    ("setp.gt.ftz.f32", 1, 0, 0),
    ("selp.b32", 5, 6, 0, 6),
    ("cvt.s32.s8", 0x180, -128),
    ("cvt.u64.u16", -1, 0xFFFF),
    ("sub.f32", F32_INFINITY, F32_INFINITY, F32_NAN),
    ("sub.rm.f32", f32(1), f32(1), MINUS_ZERO),
    ("add.rz.f32", f32(1), f32(-(2**-100)), f32(1) - 1),
    ("add.rz.f32", F32_MAX, F32_MAX, F32_MAX),
    ("add.ftz.f32", 1, 0x00800000, 0x00800000),
    ("mul.ftz.f32", 0x00800000, f32(-0.5), MINUS_ZERO),
    ("mul.sat.f32", F32_NAN, f32(1), 0),
    ("fma.rn.f32", f32(1 + 2**-12), f32(1 + 2**-12), f32(-1), f32(2**-11 + 2**-24)),
    ("fma.rn.f16x2", 0x40003C00, 0x42003C00, 0x3C00BC00, 0x47000000),
    ("max.f32", F32_NAN, f32(-2), f32(-2)),
    ("max.NaN.f32", F32_NAN, f32(-2), F32_NAN),
    ("max.f32", MINUS_ZERO, 0, 0),
    ("min.f32", 0, MINUS_ZERO, MINUS_ZERO),
    ("copysign.f32", f32(-1), f32(3), f32(-3)),
    ("sqrt.rp.f32", f32(2), f32(math.sqrt(2)) + 1),
    ("cvt.rni.s32.f32", f32(2.5), 2),
    ("cvt.rmi.s32.f32", f32(-2.5), -3),
    ("cvt.rzi.s32.f32", f32(1e10), 2**31 - 1),
    ("cvt.rni.sat.s8.f32", f32(-200), -128),
    ("cvt.rzi.u32.f32", f32(-5), 0),
    ("cvt.rzi.s32.f32", F32_NAN, 0),
    ("cvt.rzi.u64.f32", F32_NAN, 2**63),
    ("cvt.rzi.u64.f32", F32_INFINITY, ALL_ONES),
    ("cvt.rpi.f32.f32", f32(-0.5), MINUS_ZERO),
    ("cvt.sat.f32.f32", f32(7), f32(1)),
    ("cvt.rn.f32.s32", -3, f32(-3)),
    ("cvt.rn.f32.u64", 2**63 + 2**39 + 1, f32(2**63) + 1),  # By way of a double, this is a tie.
    ("cvt.rm.f32.s32", 0, 0),
    ("cvt.rn.f16.f32", f32(65520), 0x7C00),
    ("cvt.rn.satfinite.f16.f32", F32_INFINITY, 0x7BFF),
    ("cvt.rn.f16.f32", 0xFFC00000, 0x7FFF),
    ("cvt.rn.bf16x2.f32", f32(1), f32(2), 0x3F804000),
    ("cvt.f32.f16", 0x8001, f32(-(2**-24))),
    ("ex2.approx.f32", MINUS_ZERO, f32(1)),
    ("ex2.approx.f32", f32(-math.inf), 0),
    ("ex2.approx.ftz.f32", f32(-130), 0),
]

# For each float type, the bits of its exponent and fraction.
FORMATS = {"f32": (8, 23), "f16": (5, 10), "bf16": (8, 7)}
ROUNDINGS = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
# Each opcode with its result's type, its sources' type, and the exact operation.
EXACT = {"fma.rn.f16": ("f16", "f16", lambda a, b, c: a * b + c)}
for mode in ROUNDINGS:
    EXACT[f"add.{mode}.f32"] = "f32", "f32", lambda a, b: a + b
    EXACT[f"mul.{mode}.f32"] = "f32", "f32", lambda a, b: a * b
    EXACT[f"div.{mode}.f32"] = "f32", "f32", lambda a, b: a / b
    EXACT[f"fma.{mode}.f32"] = "f32", "f32", lambda a, b, c: a * b + c
    EXACT[f"cvt.{mode}.f16.f32"] = "f16", "f32", lambda a: a
    EXACT[f"cvt.{mode}.bf16.f32"] = "bf16", "f32", lambda a: a

# Each with the true function, and a bound on the relative error. An ulp is at most 2^-23.
APPROXIMATE = {
    "ex2.approx.f32": (lambda x: 2**x, 2**-22),
    "rcp.approx.ftz.f32": (lambda x: 1 / x, 2**-23),
    "rsqrt.approx.f32": (lambda x: x**-0.5, 2**-22.9),
    "sqrt.approx.f32": (math.sqrt, 2**-23),
    "tanh.approx.f32": (math.tanh, 2**-11),
}


@pytest.fixture(scope="module")
def execute(tmp_path_factory):
    """Runs an instruction of the tables above on its sources' bits."""
    arities = {opcode: len(rest) - 1 for opcode, *rest in ANSWERS} | dict.fromkeys(APPROXIMATE, 1)
    arities |= {opcode: function.__code__.co_argcount for opcode, (*_, function) in EXACT.items()}
    code = '#include "tests/ptx/runtime.h"\n'
    parameters = ", ".join(f"uint64_t reg_r{i}" for i in range(5))
    for opcode, n in arities.items():
        one = kernel(f"{opcode} {', '.join(f'%r{i}' for i in range(n + 1))};")
        body = translate_instruction(one.instructions[0], Operands(one))
        code += f"uint64_t {opcode.replace('.', '_')}({parameters}) {{ {body} return reg_r0; }}\n"

    folder = tmp_path_factory.mktemp("instructions")
    (folder / "each.c").write_text(code)
    runtime = [SOURCE / "tests" / "ptx" / f"{name}.c" for name in ("approximate", "bits", "float")]
    command = [*COMPILER, *FLAGS, "-shared", "-o", "each.so", "each.c", *runtime, "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    library = ctypes.CDLL(folder / "each.so")

    def execute(opcode, *sources):
        function = library[opcode.replace(".", "_")]
        function.restype = ctypes.c_uint64
        return function(*map(ctypes.c_uint64, [0, *sources, 0, 0, 0][:5]))

    return execute


def test_known_answers(execute):
    got = [(opcode, *sources, execute(opcode, *sources)) for opcode, *sources, _ in ANSWERS]
    assert got == [(*row[:-1], row[-1] % 2**64) for row in ANSWERS]


def decode(bits, type_):
    """The exact value of a finite float. Infinity comes out as the next power of two."""
    n_exponent, n_fraction = FORMATS[type_]
    rest, fraction = divmod(bits, 2**n_fraction)
    sign, exponent = divmod(rest, 2**n_exponent)
    scale = Fraction(2) ** (max(exponent, 1) - (2 ** (n_exponent - 1) - 1) - n_fraction)
    return (-1) ** sign * (fraction + (2**n_fraction if exponent else 0)) * scale


def rounded(value, type_, mode):
    n_exponent, n_fraction = FORMATS[type_]
    top = 2 ** (n_exponent - 1)
    exponent = next((e for e in range(top - 1, 2 - top, -1) if abs(value) >= 2.0**e), 2 - top)
    ulp = Fraction(2) ** (exponent - n_fraction)
    result = ROUNDINGS[mode](value / ulp) * ulp
    is_inward = mode in ("rz", "rm" if value > 0 else "rp")
    limit = 2**top - ulp if is_inward and exponent == top - 1 else 2**top
    return max(-limit, min(result, limit))


@pytest.mark.parametrize("opcode", EXACT)
def test_a_result_is_the_exact_value_rounded_once(execute, opcode):
    to, source, function = EXACT[opcode]
    n_exponent, n_fraction = FORMATS[source]
    draw = random.Random(opcode)

    def random_bits():
        """Favours subnormals, overflow, cancellation and ties, and is never zero."""
        top = 2**n_exponent - 2
        exponent = draw.choice([0, top, draw.randint(0, top), top // 2 + draw.randint(-14, 14)])
        n_zeros = draw.randrange(n_fraction)
        fraction = (draw.getrandbits(n_fraction) >> n_zeros | 1) << n_zeros
        return (draw.getrandbits(1) << n_exponent | exponent) << n_fraction | fraction

    for _ in range(150):
        sources = [random_bits() for _ in range(function.__code__.co_argcount)]
        exact = function(*(decode(each, source) for each in sources))
        expected = rounded(exact, to, opcode.split(".")[1])
        assert decode(execute(opcode, *sources), to) == expected, list(map(hex, sources))


@pytest.mark.parametrize("opcode", APPROXIMATE)
def test_an_approximation_is_often_off_but_within_its_bound(execute, opcode):
    function, bound = APPROXIMATE[opcode]
    inputs = [value_of(f32(i / 37)) for i in range(1, 500)]
    pairs = [(value_of(execute(opcode, f32(x))), function(x)) for x in inputs]
    assert all(abs(got - true) <= bound * true for got, true in pairs)
    assert sum(f32(got) != f32(true) for got, true in pairs) > 50


@pytest.mark.parametrize(
    ("body", "declarations"),
    [
        ("wgmma.fence.sync.aligned;", ""),
        ("add.sat.s32 %r0, %r1, %r2;", ""),
        ("add.rz.f64 %r0, %r1, %r2;", ""),
        ("prmt.b32.f4e %r0, %r1, %r2, %r3;", ""),
        ("ld.global.mystery.u32 %r0, [%r1];", ""),
        ("ld.global.v2.u32 {%r0, %r1, %r2}, [%r3];", ""),
        ("atom.global.add.f32 %r0, [%r1], %r2;", ""),
        ("max.f32 %r0, %r1, %r2, %r3;", ""),
        ("setp.lt.s32 %r0|%r1, %r2, %r3;", ""),
        ("add.f32 %r0, %r1, 1;", ""),
        ("mov.u32 %r0, %clock;", ""),
        ("bar.sync 1, 64;", ""),
        ("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%r0}, {%r1}, {%r2}, {%r3};", ""),
        (".loc 1 2 3;", ""),
        ("ret;", ".func f() { ret; }"),
        ("mov.u64 %r0, counter;", ".global .u32 counter;"),
    ],
)
def test_what_is_not_understood_is_an_error(body, declarations):
    with pytest.raises(Unsupported):
        translate(kernel(body, declarations))


def test_registers_of_a_nested_scope_shadow_the_kernels():
    inner, outer = kernel("{ .reg .b16 %r1, x; mov.b16 %r1, x; }\nmov.b64 %r1, 0;").instructions
    assert (inner.line, outer.line) == (8, 9)
    assert len({*inner.operands, "%r1", "x"}) == 4 and outer.operands[0] == "%r1"


@pytest.mark.parametrize(
    ("body", "n_pairs"),
    [
        ("mul.f32 %r0, %r1, %r2; add.f32 %r3, %r4, %r0;", 1),
        ("mul.ftz.f32 %r0, %r1, %r2; neg.f32 %r5, %r0; sub.ftz.f32 %r3, %r5, %r4;", 1),
        ("mul.rn.f32 %r0, %r1, %r2; add.f32 %r3, %r4, %r0;", 0),
        ("mul.f32 %r0, %r1, %r2; add.rn.f32 %r3, %r4, %r0;", 0),
        ("mul.f32 %r0, %r1, %r2; add.f32 %r3, %r1, %r2;", 0),
    ],
)
def test_a_multiply_and_add_without_rounding_modifiers_may_be_fused(body, n_pairs):
    assert len(contractible_pairs(kernel(body))) == n_pairs
