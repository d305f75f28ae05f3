"""The two files that a run leaves: a table of bounded size, and an archive of logs."""

import itertools
import tarfile
from pathlib import Path

from bench.bundle.stage import FAILED, OK, Row

TABLE, ARCHIVE = "table.txt", "logs.tar.gz"
TABLE_CHARS_MAX = 8000
VALUE_CHARS_MAX = 200
LOG_BYTES_MAX = 1 << 20


def tabulate(rows: list[Row]) -> str:
    """Lists the rows under their stages' names, and then all the failures under one heading."""
    failures = [row for row in rows if row.verdict == FAILED]
    rows = [row for row in rows if row.verdict != FAILED]
    rows += [Row(FAILED, f"{row.stage}: {row.what}", row.value) for row in failures]
    lines = []
    for heading, group in itertools.groupby(rows, lambda row: row.stage):
        section = list(group)
        width = min(max(len(row.what) for row in section), 32)
        lines.append(heading)
        for _, what, value, verdict in section:
            lines.append(f"  {what:{width}}  {value[:VALUE_CHARS_MAX]}  {verdict}".rstrip())
    return "".join(f"{line}\n" for line in lines)


def tabulate_briefly(rows: list[Row]) -> str:
    """Drops rows until the table fits, from the end: passes, then figures, verdicts, failures."""
    keep_order = {OK: 0, "": 1, FAILED: 3}
    droppable = sorted(reversed(range(len(rows))), key=lambda i: keep_order.get(rows[i].verdict, 2))
    for n_dropped in itertools.count():
        dropped = set(droppable[:n_dropped])
        note = f"{n_dropped} more rows are in {ARCHIVE}.\n" if dropped else ""
        table = note + tabulate([row for i, row in enumerate(rows) if i not in dropped])
        if len(table) < TABLE_CHARS_MAX:
            break
    return table


def shorten(log: Path) -> None:
    """Cuts the middle out of a log that would make the archive too large to carry back."""
    if log.stat().st_size > LOG_BYTES_MAX:
        text, half = log.read_bytes(), LOG_BYTES_MAX // 2
        log.write_bytes(text[:half] + b"\n[...]\n" + text[-half:])


def write(rows: list[Row], logs: Path, out: Path) -> str:
    """Returns the table. The archive also has a table with every row."""
    table = tabulate_briefly(rows)
    (out / TABLE).write_text(table)
    (logs / TABLE).write_text(tabulate(rows))
    with tarfile.open(out / ARCHIVE, "w:gz", compresslevel=1) as archive:
        for log in sorted(logs.iterdir()):
            shorten(log)
            archive.add(log, f"logs/{log.name}")
    return table
