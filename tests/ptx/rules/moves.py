"""Comparisons, selection and moves between registers."""

from ..syntax import elements, width
from .site import BITS, INT, Rules, Site, call, constant

rules = Rules()


RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
UNSIGNED_RELATIONS = {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
# The outcomes of ptx_compare() for which each relation between floats holds.
OUTCOMES = {"eq": "equal", "ne": "less.greater", "lt": "less", "le": "less.equal"}
OUTCOMES |= {"gt": "greater", "ge": "greater.equal"}
OUTCOMES |= {f"{name}u": f"{outcomes}.unordered" for name, outcomes in OUTCOMES.items()}
OUTCOMES |= {"num": "less.equal.greater", "nan": "unordered"}
ANY = f"{INT}|{BITS}|f32|f64"


@rules.match(f"setp.({'|'.join(RELATIONS)}).({INT})", f"setp.(eq|ne).({BITS})")
@rules.match(f"setp.({'|'.join(UNSIGNED_RELATIONS)}).(u16|u32|u64)")
def compare_integers(site: Site, relation: str, type_: str) -> str:
    operator = (RELATIONS | UNSIGNED_RELATIONS)[relation]
    return site.result("pred", f" {operator} ".join(site.sources(type_, type_)))


@rules.match(f"setp.({'|'.join(OUTCOMES)})(.ftz)?.(f16|f32|f64)")
def compare_floats(site: Site, relation: str, ftz: str, type_: str) -> str:
    outcome = call("compare", constant(type_, ftz), *site.sources(type_, type_))
    return site.result("pred", f"{outcome} & ({constant(OUTCOMES[relation])})")


@rules.match(f"selp.({ANY})")
def select(site: Site, type_: str) -> str:
    a, b, predicate = site.sources(type_, type_, "pred")
    return site.result(type_, f"{predicate} ? {a} : {b}")


@rules.match(f"mov.({ANY}|pred)")
def move(site: Site, type_: str) -> str:
    """Also packs a vector into one register, or unpacks it, with the first element lowest."""
    site.expect(2)
    to, source = map(elements, site.texts)
    bits = width(type_) // max(len(to), len(source))
    if len(to) > 1:
        (whole,) = site.sources(type_)
        parts = enumerate(to)
        return "".join(
            site.operands.write(x, f"u{bits}", f"{whole} >> {i * bits}") for i, x in parts
        )
    if len(source) > 1:
        values = enumerate(site.operands.read(each, f"u{bits}") for each in source)
        return site.result(type_, " | ".join(f"(uint64_t){x} << {i * bits}" for i, x in values))
    return site.result(type_, *site.sources(type_))
