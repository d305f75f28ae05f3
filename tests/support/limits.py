"""Tests of time limits that cannot control the clock."""

LONGER_LIMITS_S = (5, 20)


def passes_with_some_limit(check, seconds):
    """Calls `check` with this time limit and, while it fails, with longer ones.

    This is for a fault that would show at every limit. A busy machine can only upset short ones.
    """
    *earlier, last = seconds, *LONGER_LIMITS_S
    for limit in earlier:
        try:
            return check(limit)
        except AssertionError as failure:
            print(f"with a limit of {limit} s: {failure}")
    return check(last)
