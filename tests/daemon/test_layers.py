"""The daemon is layered: its folders include only lower ones, and its files call in no circle."""

import graphlib
import re
import subprocess

from support.paths import BUILD, SOURCE

# Lowest first. The last is the daemon's top folder.
LAYERS = ["config", "core", "tenants", "models", "net", "request", "sessions", "expiry", "ops", ""]


def layer(path):
    return LAYERS.index(str(path).rpartition("/")[0])


def test_a_folder_includes_only_lower_layers():
    for path in (SOURCE / "daemon").rglob("*.[ch]"):
        own = layer(path.relative_to(SOURCE / "daemon"))
        included = re.findall(r'#include "daemon/(.*)"', path.read_text())
        assert [name for name in included if layer(name) > own] == [], path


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
