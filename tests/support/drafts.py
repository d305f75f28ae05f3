"""What results say about speculation."""


def count(results, kind):
    return sum(result["usage"].get(f"{kind}_tokens", 0) for result in results)


def is_tested(results):
    """Whether some drafted tokens were accepted, and some were not."""
    return 0 < count(results, "accepted") < count(results, "drafted")
