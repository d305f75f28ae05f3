"""Retries for tests of a timeout that cannot use a fake clock."""

LONGER_TIMEOUTS_S = (5, 20)


def retry_with_longer_timeouts(check, seconds):
    """Calls `check` with a timeout of `seconds` and, while it fails, with longer timeouts.

    A real bug fails at every timeout, while a busy machine upsets only the short ones.
    """
    *earlier, last = seconds, *LONGER_TIMEOUTS_S
    for limit in earlier:
        try:
            return check(limit)
        except AssertionError as failure:
            print(f"with a limit of {limit} s: {failure}")
    return check(last)
