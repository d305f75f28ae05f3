"""Integer arithmetic, and operations on bits."""

from ..syntax import width
from .site import BITS, INT, OPERATORS, Rules, Site, call, constant

rules = Rules()


def widened(type_: str, value: str) -> str:
    """A cast under which a product of two values of the type cannot overflow."""
    wide = "__int128" if width(type_) == 64 else "long long"
    return f"({'signed' if type_[0] == 's' else 'unsigned'} {wide}){value}"


def product(half: str, type_: str, a: str, b: str) -> str:
    if half == "lo":
        return f"{a} * {b}"
    return f"({widened(type_, a)} * {b} >> {width(type_) if half == 'hi' else 0})"


@rules.match(f"(add|sub).({INT})", f"(and|or|xor).({BITS}|pred)")
def binary(site: Site, name: str, type_: str) -> str:
    return site.result(type_, f" {OPERATORS[name]} ".join(site.sources(type_, type_)))


@rules.match("(add|sub)(c)?(.cc)?.[su](32|64)")
def add_with_carry(site: Site, name: str, carry_in: str, carry_out: str, bits: str) -> str:
    a, b = site.sources(f"u{bits}", f"u{bits}")
    terms = [f"(unsigned __int128){a}", b, "carry" if carry_in else "0"]
    code = f"unsigned __int128 sum = {OPERATORS[name].join(terms)};"
    code += site.result(f"u{bits}", "sum")
    return code + (f"carry = sum >> {bits} & 1;" if carry_out else "")


@rules.match(f"(mul|mad).(lo|hi).({INT})", "(mul|mad).(wide).([su](?:16|32))")
def multiply(site: Site, name: str, half: str, type_: str) -> str:
    out = f"{type_[0]}{2 * width(type_)}" if half == "wide" else type_
    a, b, *addend = site.sources(type_, type_, *[out] * (name == "mad"))
    return site.result(out, " + ".join([product(half, type_, a, b), *addend]))


@rules.match(f"(div|rem).({INT})")
def divide(site: Site, name: str, type_: str) -> str:
    """Dividing by zero gives an unspecified value, and never a trap."""
    a, b = site.sources(type_, type_)
    return site.result(type_, f"{b} ? {widened(type_, a)} {'/' if name == 'div' else '%'} {b} : -1")


@rules.match(f"(min|max).({INT})")
def integer_min_max(site: Site, name: str, type_: str) -> str:
    a, b = site.sources(type_, type_)
    return site.result(type_, f"{a} {'<' if name == 'min' else '>'} {b} ? {a} : {b}")


@rules.match("(neg|abs).(s16|s32|s64)", f"(not).({BITS}|pred)")
def unary(site: Site, name: str, type_: str) -> str:
    (a,) = site.sources(type_)
    values = {"neg": f"-{a}", "abs": f"{a} < 0 ? -{a} : {a}", "not": f"~{a}"}
    return site.result(type_, f"!{a}" if type_ == "pred" else values[name])


@rules.match(f"(shl).({BITS})", f"(shr).({BITS}|{INT})")
def shift(site: Site, name: str, type_: str) -> str:
    """A count beyond the width shifts every bit out."""
    a, count = site.sources(type_, "u32")
    operator, last = "<<" if name == "shl" else ">>", width(type_) - 1
    beyond = f"{a} >> {last}" if type_[0] == "s" else "0"
    return site.result(type_, f"{count} > {last} ? {beyond} : {a} {operator} {count}")


@rules.match("shf.(l|r).(wrap|clamp).b32")
def funnel_shift(site: Site, direction: str, mode: str) -> str:
    low, high, count = site.sources("u32", "u32", "u32")
    count = f"({count} & 31)" if mode == "wrap" else f"({count} < 32 ? {count} : 32)"
    pair = f"((uint64_t){high} << 32 | {low})"
    return site.result(
        "u32", f"{pair} << {count} >> 32" if direction == "l" else f"{pair} >> {count}"
    )


@rules.match("(popc|clz|brev).(b32|b64)", "(bfind).(u32|u64)")
def scan_bits(site: Site, name: str, type_: str) -> str:
    out = type_ if name == "brev" else "u32"
    return site.result(out, call(name, width(type_), *site.sources(type_)))


@rules.match("bfind.shiftamt.(u32|u64)")
def shift_to_top(site: Site, type_: str) -> str:
    (a,) = site.sources(type_)
    return site.result("u32", f"{a} ? {call('clz', width(type_), a)} : UINT32_MAX")


@rules.match("bfe.([su](?:32|64))")
def extract_field(site: Site, type_: str) -> str:
    sources = site.sources(type_, "u8", "u8")
    return site.result(type_, call("bfe", width(type_), int(type_[0] == "s"), *sources))


@rules.match("bfi.(b32|b64)")
def insert_field(site: Site, type_: str) -> str:
    return site.result(type_, call("bfi", *site.sources(type_, type_, "u8", "u8")))


@rules.match("prmt.b32")
def permute_bytes(site: Site) -> str:
    return site.result("b32", call("prmt", *site.sources("b32", "b32", "b32")))


@rules.match("lop3.b32")
def truth_table(site: Site) -> str:
    return site.result("b32", call("lop3", *site.sources("b32", "b32", "b32", "u8")))


@rules.match("dp4a.([su])32.([su])32")
def dot_bytes(site: Site, *signs: str) -> str:
    types = (constant(f"{sign}8") for sign in signs)
    return site.result("u32", call("dp4a", *types, *site.sources("u32", "u32", "u32")))
