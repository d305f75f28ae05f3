"""Reads the counts of speculative decoding from `done` events."""


def count(results, kind):
    return sum(result["usage"].get(f"{kind}_tokens", 0) for result in results)


def is_tested(results):
    """Whether both paths ran: some drafted tokens were accepted, and some were rejected."""
    return 0 < count(results, "accepted") < count(results, "drafted")
