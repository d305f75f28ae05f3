"""Runs one pytest file and reports it in TAP, for automake's driver."""

import os
import sys

import pytest


class Tap:
    def __init__(self, out):
        self.out = out
        self.count = 0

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
            self.line("ok", report, f" # SKIP {report.longrepr[2]}")
        elif report.when == "call":
            self.line("ok", report)


def main():
    # pytest's own report goes to stderr, which the driver keeps in the log.
    with os.fdopen(os.dup(1), "w") as out:
        os.dup2(2, 1)
        tap = Tap(out)
        status = pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[1:]], plugins=[tap])
        print(f"1..{tap.count}", file=out)
    return 0 if status == pytest.ExitCode.TESTS_FAILED else status


sys.exit(main())
