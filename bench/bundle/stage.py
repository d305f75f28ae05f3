"""What every stage of the bundle is given, and how it reports."""

import contextlib
import dataclasses
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tests.support.daemon import Daemon, run_daemon

SOURCE = Path(__file__).resolve().parents[2]
KVSERVED = SOURCE.parent / "kvserved"
FAILED = "FAILED"


class Row(NamedTuple):
    stage: str
    what: str
    value: str = ""
    verdict: str = ""


@dataclasses.dataclass
class Stage:
    """A stage has a process of its own, so what it learns goes through files in `folder`."""

    name: str
    backend: str
    flags: list[str]
    rebuild: bool
    folder: Path

    @property
    def on_gpu(self) -> bool:
        return self.backend == "cuda"

    def report(self, what: str, value: str = "", verdict: str = "") -> None:
        with (self.folder / "rows").open("a") as file:
            print(json.dumps(Row(self.name, what, value, verdict)), file=file)

    def rows(self) -> list[Row]:
        path = self.folder / "rows"
        path.touch()
        return [Row(*json.loads(line)) for line in path.read_text().splitlines()]

    def save_figure(self, key: str, value: float) -> None:
        (self.folder / f"{key}.figure").write_text(repr(value))

    def load_figure(self, key: str) -> float | None:
        """None if the stage that measures it failed."""
        path = self.folder / f"{key}.figure"
        return float(path.read_text()) if path.exists() else None

    @contextlib.contextmanager
    def serve(self, model: Path, *flags: object) -> Iterator[Daemon]:
        own = ["--backend", self.backend, "--model", model]
        with run_daemon(KVSERVED, *own, *flags, *self.flags) as daemon:
            try:
                yield daemon
            finally:
                print(daemon.log())


def find_tool(name: str) -> str | None:
    return shutil.which(name, path=os.environ.get("PATH", os.defpath) + ":/usr/local/cuda/bin")
