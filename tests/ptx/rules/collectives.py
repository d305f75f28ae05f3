"""The instructions that a warp or a block runs together: barriers, shuffles, votes and mma."""

from ..syntax import Unsupported, width
from .site import Rules, Site, call, constant

rules = Rules()


@rules.match("(?:bar|barrier).sync(?:.aligned)?")
def block_barrier(site: Site) -> str:
    if site.texts != ("0",):
        raise Unsupported("a named barrier")
    return call("block_barrier", site.line) + ";"


@rules.match("bar.warp.sync")
def warp_barrier(site: Site) -> str:
    site.expect(1)
    return call("warp_barrier", site.operands.read(site.texts[0], "u32"), site.line) + ";"


@rules.match("shfl.sync.(up|down|bfly|idx).b32")
def shuffle(site: Site, mode: str) -> str:
    """The destination may be "d|p", where p tells whether the source lane was in range."""
    to, _, predicate = site.texts[0].partition("|")
    value = call("shuffle", constant(mode), *site.sources(*["b32"] * 4), "&in_range", site.line)
    code = "bool in_range; " + site.operands.write(to, "b32", value)
    return code + site.operands.write(predicate or "_", "pred", "in_range")


@rules.match("vote.sync.(ballot).(b32)", "vote.sync.(any|all).(pred)")
def vote(site: Site, mode: str, type_: str) -> str:
    predicate, mask = site.sources("pred", "b32")
    negation = "!" if mode == "all" else ""
    return site.result(type_, negation + call("ballot", negation + predicate, mask, site.line))


@rules.match("redux.sync.(add|min|max).([su]32)")
def reduce_warp(site: Site, name: str, type_: str) -> str:
    return site.result(
        type_, call("reduce", constant(name), *site.sources(type_, "b32"), site.line)
    )


@rules.match("ldmatrix.sync.aligned.m8n8.x([124])(.trans)?.shared.b16")
def load_matrices(site: Site, count: str, transposed: str) -> str:
    site.expect(2)
    row = site.operands.address(site.texts[1])
    code = call("ldmatrix", "d", count, int(bool(transposed)), row, site.line)
    return f"uint32_t d[4]; {code}; {site.results('b32', 'd', int(count))}"


@rules.match("movmatrix.sync.aligned.m8n8.trans.b16")
def transpose_matrix(site: Site) -> str:
    return site.result("b32", call("movmatrix", *site.sources("b32"), site.line))


def multiply_matrices(site: Site, function: str, k: int, *types: str) -> str:
    """D (16 x 8) = A (16 x k) B (k x 8) + C, where each matrix is spread evenly over 32 lanes."""
    site.expect(4)
    n_b = k * 8 * width(types[0]) // (32 * 32)
    code = f"uint32_t a[] = {site.array(1, 2 * n_b)}, b[] = {site.array(2, n_b)},"
    code += f" c[] = {site.array(3, 4)};"
    code += call(function, k, *map(constant, types), "a", "b", "c", site.line)
    return f"{code}; {site.results('b32', 'c', 4)}"


@rules.match(r"mma.sync.aligned.m16n8k(8|16).row.col.f32.(b?f16).\2.f32")
def float_mma(site: Site, k: str, type_: str) -> str:
    return multiply_matrices(site, "mma_float", int(k), type_)


@rules.match("mma.sync.aligned.m16n8k(16|32).row.col.s32.([su]8).([su]8).s32")
def integer_mma(site: Site, k: str, a_type: str, b_type: str) -> str:
    return multiply_matrices(site, "mma_integer", int(k), a_type, b_type)
