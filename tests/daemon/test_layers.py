"""The daemon's object files refer to each other's symbols in no cycle.

source/test_includes.py checks the includes between the daemon's folders.
"""

import graphlib
import subprocess

from support.paths import BUILD, SOURCE


def symbols(path, flag):
    listing = subprocess.check_output(["nm", "-gP", flag, path], text=True)
    return {line.split()[0] for line in listing.splitlines()}


def test_no_files_refer_to_each_other_in_a_circle():
    sources = [path.relative_to(SOURCE) for path in (SOURCE / "daemon").rglob("*.c")]
    objects = [BUILD / path.with_suffix(".o") for path in sources]
    home = {name: path for path in objects for name in symbols(path, "--defined-only")}
    uses = {path: {home[name] for name in symbols(path, "-u") if name in home} for path in objects}
    assert any(uses.values())
    graphlib.TopologicalSorter(uses).prepare()  # Raises CycleError, which names the files.
