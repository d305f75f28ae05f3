"""What every stage of the bundle is given, and how it reports."""

import contextlib
import dataclasses
import json
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from tests.support.daemon import Daemon, Event, run_daemon

SOURCE = Path(__file__).resolve().parents[2]
KVSERVED = SOURCE.parent / "kvserved"
OK, FAILED, SKIPPED = "ok", "FAILED", "skipped"

T = TypeVar("T")


class Row(NamedTuple):
    stage: str
    what: str
    value: str = ""
    verdict: str = ""


@dataclasses.dataclass
class Stage:
    """A stage has a process of its own, so what it learns goes through files in `folder`."""

    name: str
    folder: Path  # shared by all stages
    backend: str = "cpu"
    flags: list[str] = dataclasses.field(default_factory=list)  # the caller's, for kvserved
    rebuild: bool = False
    small: bool = True  # whether this is a rehearsal, with small models and workloads

    @property
    def on_gpu(self) -> bool:
        return self.backend == "cuda"

    @property
    def scratch(self) -> Path:
        """A folder that is removed when this stage ends, even if it is killed."""
        return self.folder / "scratch"

    def sized(self, full: T, small: T) -> T:
        return small if self.small else full

    def report(self, what: str, value: str = "", verdict: str = "") -> None:
        with (self.folder / "rows").open("a") as file:
            print(json.dumps(Row(self.name, what, value, verdict)), file=file)

    def report_gap(self, what: str, gap: float, tolerance: float) -> None:
        self.report(what, f"{gap:.4f}, of {tolerance} allowed", OK if gap <= tolerance else FAILED)

    @contextlib.contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Reports an exception as a failure, so that the rest of the stage still runs."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.report(what, last_line(str(error)) or type(error).__name__, FAILED)

    def rows(self) -> list[Row]:
        """The rows of all stages so far."""
        path = self.folder / "rows"
        path.touch()
        return [Row(*json.loads(line)) for line in path.read_text().splitlines()]

    def save_figure(self, key: str, value: float) -> None:
        (self.folder / f"{key}.figure").write_text(repr(value))

    def load_figure(self, key: str) -> float | None:
        """None if the stage that measures it failed, or was not chosen."""
        path = self.folder / f"{key}.figure"
        return float(path.read_text()) if path.exists() else None

    @contextlib.contextmanager
    def serve(self, *flags: object) -> Iterator[Daemon]:
        """Runs kvserved. Later flags win: the defaults here, then the caller's, then `flags`."""
        defaults = ["--backend", self.backend, "--speculate", "off", "--kv-disk", 0]
        print("kvserved", *defaults, *self.flags, *flags)
        with run_daemon(KVSERVED, *defaults, *self.flags, *flags) as daemon:
            try:
                yield daemon
            finally:
                print(daemon.log())


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def checked(replies: list[Event]) -> list[Event]:
    """Raises the first error among these final events."""
    for reply in replies:
        if reply["event"] != "done":
            raise RuntimeError(f"{reply['code']}: {reply['message']}")
    return replies
