"""Floating-point arithmetic and conversions.

Without a rounding modifier, add, sub and mul round to nearest; see contraction.py.
"""

from ..syntax import width
from .site import Rules, Site, call, constant

rules = Rules()


ROUND = ".r[nzmp]"
HALF = "b?f16(?:x2)?"


def float_operation(site: Site, function: str, modifiers: str, type_: str, n_sources: int) -> str:
    """Calls the runtime once, or once for each half of a packed pair."""
    sources = site.sources(*[type_] * n_sources)
    form = constant(type_.removesuffix("x2"), modifiers)
    value = call(function, form, *sources)
    if type_.endswith("x2"):
        value += f" | {call(function, form, *(f'{each} >> 16' for each in sources))} << 16"
    return site.result(type_, value)


@rules.match(
    f"(add|sub|mul)((?:{ROUND})?(?:.ftz)?(?:.sat)?).(f32)",
    f"(add|sub|mul)(.rn)?.(f64|{HALF})",
    f"(fma)({ROUND}(?:.ftz)?(?:.sat)?).(f32)",
    f"(div|rcp|sqrt)({ROUND}(?:.ftz)?).(f32)",
    "(fma|div|rcp|sqrt)(.rn).(f64)",
    f"(fma)(.rn(?:.relu)?).({HALF})",
    "(min|max)((?:.ftz)?(?:.NaN)?).(f32)",
    "(abs|neg)(.ftz)?.(f32)",
    f"(min|max|abs|neg)().(f64|{HALF})",
)
def arithmetic(site: Site, name: str, modifiers: str, type_: str) -> str:
    n_sources = {"abs": 1, "neg": 1, "rcp": 1, "sqrt": 1, "fma": 3}.get(name, 2)
    return float_operation(site, name, modifiers, type_, n_sources)


@rules.match("(ex2|lg2|rcp|rsqrt|sqrt|div).approx(.ftz)?.f32", "(tanh).approx().f32")
def approximate(site: Site, name: str, modifiers: str) -> str:
    return float_operation(site, f"{name}_approx", modifiers, "f32", 2 if name == "div" else 1)


@rules.match("copysign.(f32|f64)")
def copy_sign(site: Site, type_: str) -> str:
    """The sign is the first source's, unlike C's copysign."""
    a, b = site.sources(type_, type_)
    sign = f"(1ULL << {width(type_) - 1})"
    return site.result(type_, f"({a} & {sign}) | ({b} & ~{sign})")


# Conversions

ANY_INT = "[su](?:8|16|32|64)"
FLOAT = "b?f16|f32|f64"


def flushing(type_: str, ftz: str) -> str:
    """In a conversion, .ftz applies only to the side that is f32."""
    return f"{type_}{ftz}" if type_ == "f32" else type_


@rules.match(f"cvt.({ANY_INT}).({ANY_INT})")
def convert_integer(site: Site, to: str, source: str) -> str:
    return site.result(to, *site.sources(source))


@rules.match(f"cvt({ROUND}).(b?f16|f32).({ANY_INT})", f"cvt(.rn).(f64).({ANY_INT})")
def convert_to_float(site: Site, rounding: str, to: str, source: str) -> str:
    function = "from_signed" if source[0] == "s" else "from_unsigned"
    return site.result(to, call(function, constant(to, rounding), *site.sources(source)))


@rules.match(f"cvt({ROUND})i(.ftz)?(?:.sat)?.({ANY_INT}).({FLOAT})")
def convert_to_integer(site: Site, rounding: str, ftz: str, to: str, source: str) -> str:
    """This always saturates, so .sat changes nothing."""
    form = constant(flushing(source, ftz), rounding)
    value = call("to_integer", form, width(to), int(to[0] == "s"), *site.sources(source))
    return site.result(to, value)


@rules.match(rf"cvt({ROUND})i((?:.ftz)?(?:.sat)?).(f32|f64).\3")
def round_to_integral(site: Site, rounding: str, modifiers: str, type_: str) -> str:
    return float_operation(site, "round", rounding + modifiers, type_, 1)


@rules.match(f"cvt({ROUND})?(.ftz)?(.sat|(?:.relu)?(?:.satfinite)?).({FLOAT}).({FLOAT})")
def convert_float(site: Site, rounding: str, ftz: str, clamp: str, to: str, source: str) -> str:
    forms = constant(flushing(to, ftz), rounding, clamp), constant(flushing(source, ftz))
    return site.result(to, call("convert", *forms, *site.sources(source)))


@rules.match("cvt(.r[nz](?:.relu)?(?:.satfinite)?).(b?f16)x2.f32")
def convert_pair(site: Site, modifiers: str, to: str) -> str:
    forms = constant(to, modifiers), constant("f32")
    high, low = (call("convert", *forms, each) for each in site.sources("f32", "f32"))
    return site.result("b32", f"{high} << 16 | {low}")
