"""Measures time to first token after a long session, and how the store scales to many sessions.

Run from the top of the source: python3 -m bench.sessions --help
"""

import argparse
import contextlib
import itertools
import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.support.daemon import Client, run_daemon

WORDS = ["the", "river", "runs", "past", "old", "town", "and", "under", "a", "stone", "bridge"]
HISTORY_TOKENS, TURN_TOKENS = 4000, 20
PIPELINED = 500


class Bench:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder
        self.rng = random.Random(0)

    @contextlib.contextmanager
    def serve(self, state: str) -> Iterator[Client]:
        """Starts a daemon on this state folder, and yields a client once the model is loaded."""
        flags = [
            "--model",
            self.args.model,
            "--weights",
            "q8_0",
            "--state-dir",
            self.folder / state,
        ]
        with run_daemon(self.args.build / "kvserved", *flags) as daemon:
            client = daemon.connect()
            client.call("status")
            yield client

    def ask(self, session: str, n_words: int, **keys: Any) -> dict[str, Any]:
        """A request for a turn of random words, each of which is one token."""
        text = " ".join(self.rng.choices(WORDS, k=n_words))
        usual = {"max_tokens": 4, "temperature": 0, "explain": True}
        return usual | {"session": session, "messages": [{"role": "user", "content": text}]} | keys

    def drop_page_cache(self, state: str) -> None:
        """Drops the KV page files from the kernel's page cache, as a reboot would."""
        os.sync()
        for path in (self.folder / state / "pages").iterdir():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def long_history(self) -> None:
        with self.serve("history") as client:
            client.generate(**self.ask("long", HISTORY_TOKENS - 35))
        times: dict[str, list[float]] = {}
        for _ in range(self.args.rounds):
            for case in ("from disk", "from the disk itself"):
                if case == "from the disk itself":
                    self.drop_page_cache("history")
                with self.serve("history") as client:
                    self.measure(client, case, "disk_tokens", times)
                    self.measure(client, "resident", "pool_tokens", times)
                    if case == "from disk":
                        self.measure(client, "cold", "computed_tokens", times)
        cold = times["cold"]
        print(f"first token after {HISTORY_TOKENS} tokens, for a turn of {TURN_TOKENS}:")
        for case, own in times.items():
            ms = [1e3 * f(own) for f in (statistics.median, min, max)]
            ratio = statistics.median(cold) / statistics.median(own)
            print(f"  {case:22}{ms[0]:7.1f} ms ({ms[1]:.1f} to {ms[2]:.1f}), {ratio:5.1f}x")

    def measure(
        self, client: Client, case: str, source: str, times: dict[str, list[float]]
    ) -> None:
        """Times one turn, on a fork so that the history does not grow.

        `source` is the key of `explain` that must account for the history's tokens.
        """
        client.call("session_fork", session="long", to="trial")
        start = time.perf_counter()
        number = client.send("generate", **self.ask("trial", TURN_TOKENS, cache=case != "cold"))
        client.wait(number, "token")
        times.setdefault(case, []).append(time.perf_counter() - start)
        if (explain := client.wait(number)["explain"])[source] < HISTORY_TOKENS - 16:
            raise RuntimeError(f"the history was not {case}: {explain}")
        client.call("session_rm", session="trial")

    def populate(self, count: int) -> None:
        with self.serve(str(count)) as client:
            for first in range(0, count, PIPELINED):
                last = min(first + PIPELINED, count)
                client.generate_all([self.ask(str(i), 6, max_tokens=1) for i in range(first, last)])
                client.events.clear()
        n_pages = len(os.listdir(self.folder / str(count) / "pages"))
        print(f"{count} sessions have {n_pages} pages on disk")

    def many_sessions(self) -> None:
        counts = (10, self.args.sessions)
        for count in counts:
            self.populate(count)
        os.sync()
        names = ("start-up", "the first turn", "a later turn")
        times: dict[int, list[list[float]]] = {count: [] for count in counts}
        for turn in range(5 * self.args.rounds):
            for count in counts:
                marks = [time.perf_counter()]
                with self.serve(str(count)) as client:
                    marks.append(time.perf_counter())
                    for _ in range(2):
                        client.generate(**self.ask(str(turn % 10), TURN_TOKENS))
                        marks.append(time.perf_counter())
                times[count].append([b - a for a, b in itertools.pairwise(marks)])
        for i, name in enumerate(names):
            few, many = (statistics.median(row[i] for row in times[count]) for count in counts)
            both = f"{few * 1e3:7.1f} ms with {counts[0]},{many * 1e3:7.1f} ms with {counts[1]}"
            print(f"  {name:16}{both}: {many / few:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--folder", default="/var/tmp", help="on the disk to measure; needs 8 GB")
    parser.add_argument("--sessions", type=int, default=10000, help="0 skips that part")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        bench = Bench(args, Path(folder))
        bench.long_history()
        if args.sessions:
            bench.many_sessions()


if __name__ == "__main__":
    main()
