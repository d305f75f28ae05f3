"""Loads, stores, atomics and cp.async.

Blocks run one at a time, so caching hints, scopes and fences cannot change a result.
"""

from ..operands import c_type
from ..syntax import Unsupported, width
from .site import OPERATORS, Rules, Site, call, constant

rules = Rules()


ORDER = "(?:.volatile|.(?:relaxed|acquire|release|acq_rel))?(?:.(?:cta|gpu|sys))?"
CACHING = "(?:.(?:ca|cg|cs|lu|cv|wb|wt))?(?:.nc)?(?:.L1::(?:no_allocate|evict_[a-z]+))?"
PREFETCH = "(?:.L2::(?:64|128|256)B)?"
SPACE = "global|shared|local|param|const"
TRANSFER = f"{ORDER}(?:.({SPACE}))?{CACHING}{PREFETCH}(?:.v([24]))?.([bsu](?:8|16|32|64)|f32|f64)"


@rules.match(f"ld{TRANSFER}")
def load(site: Site, space: str, vector: str, type_: str) -> str:
    site.expect(2)
    n = int(vector or 1)
    pointer = site.pointer("read", space, 1, n * width(type_) // 8)
    return f"const {c_type(type_)} *p = {pointer}; {site.results(type_, 'p', n)}"


@rules.match(f"st{TRANSFER}")
def store(site: Site, space: str, vector: str, type_: str) -> str:
    site.expect(2)
    values = [site.operands.read(each, type_) for each in site.vector(1, int(vector or 1))]
    pointer = site.pointer("write", space, 0, len(values) * width(type_) // 8)
    stores = (f"p[{i}] = {value};" for i, value in enumerate(values))
    return f"{c_type(type_)} *p = {pointer}; {' '.join(stores)}"


ATOMIC_UPDATES = {name: f"old {OPERATORS[name]} b" for name in ("add", "and", "or", "xor")} | {
    "min": "b < old ? b : old",
    "max": "b > old ? b : old",
    "inc": "old >= b ? 0 : old + 1",
    "exch": "b",
}


@rules.match(
    f"(atom|red){ORDER}(?:.(global|shared))?.({'|'.join(ATOMIC_UPDATES)}).([bsu](?:32|64))"
)
def atomic(site: Site, name: str, space: str, update: str, type_: str) -> str:
    """Atomics on floats are left out on purpose: their order would change the bits of a sum."""
    at = int(name == "atom")
    site.expect(at + 2)
    code = f"{c_type(type_)} *p = {site.pointer('write', space, at, width(type_) // 8)}, old = *p,"
    code += f" b = {site.operands.read(site.texts[-1], type_)}; *p = {ATOMIC_UPDATES[update]};"
    return code + (site.result(type_, "old") if name == "atom" else "")


@rules.match(f"cvta(.to)?.({SPACE}).u64")
def convert_address(site: Site, from_generic: str, space: str) -> str:
    function = "from_generic" if from_generic else "to_generic"
    return site.result("u64", call(function, constant(space), *site.sources("u64")))


@rules.match(
    "membar.(?:cta|gl|sys)", "fence(?:.sc|.acq_rel)?.(?:cta|gpu|sys)", "prefetch.global.L[12]"
)
def no_effect(site: Site) -> str:
    return ""


@rules.match(f"cp.async.(ca|cg).shared.global{PREFETCH}")
def start_copy(site: Site, caching: str) -> str:
    """The last operand is how many of the bytes are read, or a predicate that means none."""
    site.expect(3, 4)
    size, last = site.texts[2], site.texts[-1]
    if size not in (("4", "8", "16") if caching == "ca" else ("16",)):
        raise Unsupported(f"a copy of {size} bytes")
    n_read = site.operands.bits(last)
    if site.operands.kernel.registers.get(last) == "pred":
        n_read = f"{n_read} ? 0 : {size}"
    addresses = map(site.operands.address, site.texts[:2])
    return call("copy_start", *addresses, size, n_read, site.line) + ";"


@rules.match("cp.async.(commit_group|wait_all)")
def commit_copies(site: Site, name: str) -> str:
    site.expect(0)
    return "ptx_copy_commit();" + ("ptx_copy_wait(0);" if name == "wait_all" else "")


@rules.match("cp.async.wait_group")
def wait_for_copies(site: Site) -> str:
    site.expect(1)
    return call("copy_wait", int(site.texts[0])) + ";"
