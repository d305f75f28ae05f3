"""Runs one pytest file and reports it in TAP, for automake's driver.

The tests that were skipped are listed beside the log. With ONLY_SKIPPED set, only those run.
"""

import os
import sys
from pathlib import Path

import pytest


class Tap:
    def __init__(self, out, only):
        self.out = out
        self.only = only
        self.count = 0
        self.skipped = []

    def pytest_collection_modifyitems(self, items):
        if self.only is not None:
            items[:] = [item for item in items if item.nodeid in self.only]

    def line(self, status, report, note=""):
        self.count += 1
        name = report.nodeid.partition("::")[2].replace("#", "") or report.nodeid
        print(f"{status} {self.count} {name}{note}", file=self.out, flush=True)

    def pytest_collectreport(self, report):
        if report.failed:
            self.line("not ok", report)

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self.line("not ok", report)
        elif report.skipped:
            self.skipped.append(report.nodeid)
            self.line("ok", report, f" # SKIP {report.longrepr[2]}")
        elif report.when == "call":
            self.line("ok", report)


def main():
    record = Path(*Path(sys.argv[-1]).parts[-3:]).with_suffix(".skipped")
    only = set(record.read_text().splitlines()) if os.environ.get("ONLY_SKIPPED") else None
    # pytest's own report goes to stderr, which the driver keeps in the log.
    with os.fdopen(os.dup(1), "w") as out:
        os.dup2(2, 1)
        tap = Tap(out, only)
        status = pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[1:]], plugins=[tap])
        print(f"1..{tap.count}", file=out)
    record.write_text("".join(f"{name}\n" for name in tap.skipped))
    return 0 if status == pytest.ExitCode.TESTS_FAILED else status


sys.exit(main())
