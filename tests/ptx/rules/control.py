"""Branches, and the ends of a thread."""

from .site import Rules, Site, call

rules = Rules()


@rules.match("bra(?:.uni)?")
def branch(site: Site) -> str:
    site.expect(1)
    return f"goto {site.texts[0]};"


@rules.match("brx.idx(?:.uni)?")
def branch_by_table(site: Site) -> str:
    site.expect(2)
    targets = site.operands.kernel.branch_tables[site.texts[1]]
    cases = " ".join(f"case {i}: goto {target};" for i, target in enumerate(targets))
    return f"switch ({site.operands.bits(site.texts[0])}) {{ {cases} }} {trap(site)}"


@rules.match("ret", "exit")
def finish(site: Site) -> str:
    site.expect(0)
    return "return;"


@rules.match("trap")
def trap(site: Site) -> str:
    return call("trap", site.line) + ";"
