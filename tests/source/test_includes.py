"""The source's layering: which folders may include which, and where each outside library is used.

This reads only #include lines, so it needs neither a build nor git. It sees direct includes: a
folder may still use the types that reach it through a header that it is allowed.
"""

import graphlib
import re
import shutil
from collections import defaultdict
from fnmatch import fnmatchcase

import pytest

from support.paths import SOURCE

# Each source folder, and the folders that it may include. Every folder may also include itself and
# common/base. A sub-folder is a folder of its own, and needs its own row. Rows go from the lowest
# layer up, and name only earlier rows, so the table cannot allow a cycle.
#
#   client -> common        daemon -> libkv -> kernels -> common
BELOW_DAEMON = "libkv/* kernels kernels/ir kernels/formats common/*"  # No back end is among them.
GATEWAY = "client/common client/gateway/http client/gateway/core"
ALLOWED = {
    "common/base": "",
    "common/wire": "",
    "common/gguf": "",
    "common/catalog": "common/gguf",
    #
    "kernels/formats": "",
    "kernels/ir": "kernels/formats",
    "kernels": "kernels/ir",  # The interface of a back end.
    "kernels/ref": "kernels kernels/ir kernels/formats",
    "kernels/cuda": "kernels kernels/ir kernels/formats",
    "kernels/cpu": "kernels kernels/ir kernels/formats",
    "kernels/cpu/loops": "kernels/cpu kernels/formats",
    "kernels/cpu/portable": "kernels/cpu/loops",
    "kernels/cpu/avx2": "kernels/cpu/loops",
    "kernels/cpu/avx512": "kernels/cpu/loops",
    "kernels/cpu/neon": "kernels/cpu/loops",
    #
    "libkv/selftest": "kernels kernels/ir kernels/formats",
    "libkv/cache": "kernels kernels/ir",
    "libkv/sched": "libkv/cache kernels/ir",
    "libkv/grammar": "",
    "libkv/jinja": "",
    "libkv/tokenizer": "common/gguf",
    "libkv/chat/formats": "libkv/grammar",
    "libkv/chat": "libkv/chat/formats libkv/grammar libkv/jinja libkv/tokenizer common/gguf",
    "libkv/session": "libkv/cache libkv/chat libkv/chat/formats",
    "libkv/model/load": "kernels/ir common/catalog common/gguf",
    "libkv/model/arch": "libkv/model/load kernels/ir",
    "libkv/model": "libkv/model/* libkv/chat libkv/tokenizer kernels/ir common/catalog",
    "libkv/engine": "libkv/cache libkv/sched libkv/chat libkv/model libkv/model/arch kernels",
    #
    "daemon/config": BELOW_DAEMON,
    "daemon/core": f"{BELOW_DAEMON} daemon/config",
    "daemon/tenants": f"{BELOW_DAEMON} daemon/config daemon/core",
    "daemon/models": f"{BELOW_DAEMON} daemon/core daemon/tenants",
    "daemon/net": f"{BELOW_DAEMON} daemon/core daemon/tenants",
    "daemon/request": f"{BELOW_DAEMON} daemon/core daemon/models daemon/net",
    "daemon/sessions": f"{BELOW_DAEMON} daemon/core daemon/net daemon/request",
    "daemon/expiry": f"{BELOW_DAEMON} daemon/config daemon/core daemon/request",
    "daemon/ops": f"{BELOW_DAEMON} daemon/models daemon/net daemon/request daemon/sessions"
    " daemon/expiry",
    "daemon": f"{BELOW_DAEMON} daemon/*",
    #
    "client/lib": "common/wire",
    "client/common": "client/lib common/catalog common/wire",
    "client/chat": "client/common",
    "client/top": "client/common client/lib",
    "client/pull": "client/common common/catalog",
    "client/kvctl": "client/common common/catalog",
    "client/kvctl/bench": "client/common client/kvctl",
    "client/kvctl/doctor": "client/common client/kvctl common/catalog common/wire",
    "client/kvctl/map": "client/common client/kvctl",
    "client/kvctl/session": "client/common client/kvctl",
    "client/gateway/http": "",
    "client/gateway/core": "client/common client/gateway/http common/catalog",
    "client/gateway/api/openai": GATEWAY,
    "client/gateway/api": f"{GATEWAY} client/gateway/api/openai",
    "client/gateway": "client/common client/gateway/*",
}

# Single files that may include a folder against the table.
EXCEPTIONS = {
    # pull judges a model with the daemon's own loader, so that the two never disagree.
    "client/pull/support.c": "libkv/model",
}

# Each outside library by its name in configure.ac: its headers, and the folders that include them.
LIBRARIES = {
    "CRYPTO": ("openssl/*", "common/base"),
    "CUDA": ("cuda* cublas*", "kernels/cuda"),
    "CURL": ("curl/*", "client/pull"),
    "EDIT": ("histedit.h editline/*", "client/chat"),
    "EVENT": ("event2/* event.h", "daemon/core daemon/net client/gateway/http"),
    "EVHTTP": ("event2/http* evhttp.h", "client/gateway/http"),
    "INIH": ("ini.h", "daemon/config"),
    "JSON": ("json-c/* json.h", "common/base libkv/grammar"),
    "MSGPACK": ("msgpack*", "common/wire"),
    "NCURSES": ("*curses* term.h", "client/top"),
    "PCRE": ("pcre2*", "libkv/tokenizer"),
    "SQLITE": ("sqlite3*", "libkv/session"),
    "SYSTEMD": ("systemd/*", "daemon daemon/core daemon/net client/gateway client/gateway/http"),
    "UTF8PROC": ("utf8proc.h", "libkv/jinja libkv/tokenizer"),
    "XXHASH": ("xxhash.h xxh3.h", "common/base"),
}

UNLAYERED = {"tests", "bench"}  # They may include anything, and the product may not include them.
GENERATED = {"libkv/model/arch/families.inc"}  # It is in the build folder.
SUFFIXES = {".c", ".h", ".cc", ".cu", ".cuh", ".inc"}
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(["<])([^">\n]+)', re.MULTILINE)


def matches(name, patterns):
    return any(fnmatchcase(name, pattern) for pattern in patterns.split())


def folder_of(path):
    return path.rpartition("/")[0]


def top_of(path):
    return path.partition("/")[0]


def source_files(root):
    """Every C, C++ and CUDA file in the top folders that Makefile.am builds."""
    tops = set(re.findall(r"^include (\w+)/", (root / "Makefile.am").read_text(), re.MULTILINE))
    paths = (path.relative_to(root) for top in tops for path in (root / top).rglob("*"))
    return sorted(
        str(path)
        for path in paths
        if path.suffix in SUFFIXES and path.name != "Makefile.inc" and ".libs" not in path.parts
    )


def is_allowed(file, target):
    own = folder_of(file)
    allowed = f"{own} common/base {ALLOWED.get(own, '')} {EXCEPTIONS.get(file, '')}"
    return matches(target, allowed)


def violations(root):
    """Yields a message for each breach of the rules in the tree at `root`."""
    files = source_files(root)
    headers, tops = GENERATED.union(files), set(map(top_of, files))
    edges = defaultdict(set)

    for folder in sorted(set(map(folder_of, files)) - set(ALLOWED)):
        if top_of(folder) not in UNLAYERED:
            yield f"{folder} has no row in ALLOWED"

    for file in files:
        own, is_layered = folder_of(file), top_of(file) not in UNLAYERED
        for bracket, header in INCLUDE.findall((root / file).read_text()):
            if bracket == '"' and header not in headers:
                yield f'{file}: "{header}" is not a path from the top of the source'
            elif bracket == "<" and top_of(header) in tops:
                yield f"{file}: <{header}> is the project's own, and needs quotes"
            elif is_layered and bracket == "<":
                for library, (patterns, homes) in LIBRARIES.items():
                    if matches(header, patterns) and not matches(own, homes):
                        yield f"{file}: <{header}> is from {library}, whose home is {homes}"
            elif is_layered and folder_of(header) != own:
                edges[own].add(folder_of(header))
                if not is_allowed(file, folder_of(header)):
                    yield f"{file}: {own} may not include {header}"

    try:
        graphlib.TopologicalSorter(edges).prepare()
    except graphlib.CycleError as error:
        yield "folders include each other: " + " -> ".join(reversed(error.args[1]))


def test_the_source_keeps_to_the_tables():
    found = list(violations(SOURCE))
    assert not found, "\n".join(found)


def test_each_row_names_only_earlier_rows():
    folders = list(ALLOWED)
    for i, (folder, allowed) in enumerate(ALLOWED.items()):
        assert [it for it in folders[i:] if matches(it, allowed)] == [], folder
        for pattern in allowed.split():
            assert any(matches(it, pattern) for it in folders[:i]), (folder, pattern)


def test_the_tables_name_only_what_exists():
    files = source_files(SOURCE)
    homes = {home for _, folders in LIBRARIES.values() for home in folders.split()}
    assert homes.union(ALLOWED) <= set(map(folder_of, files))
    assert set(EXCEPTIONS) <= set(files)


def test_every_configured_library_has_a_row():
    configured = re.findall(r"PKG_CHECK_MODULES\(\[(\w+)", (SOURCE / "configure.ac").read_text())
    assert set(configured) - set(LIBRARIES) == {"CMOCKA"}  # Only the tests use cmocka.


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    root = tmp_path_factory.mktemp("source")
    for name in ["Makefile.am", *source_files(SOURCE)]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(SOURCE / name, root / name)
    return root


@pytest.fixture
def plant(copy):
    """Adds a file that includes one header to the copy, and returns the new violations."""
    known = set(violations(copy))

    def run(folder, header):
        path = copy / folder / "planted.c"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#include {header}\n")
        found = [message for message in violations(copy) if message not in known]
        path.unlink()
        return found

    return run


@pytest.mark.parametrize(
    ("folder", "header", "words"),
    [
        ("client/chat", '"libkv/model/model.h"', "may not include"),
        ("client/pull", '"libkv/model/model.h"', "may not include"),  # Only support.c may.
        ("kernels/cuda", '"kernels/ref/ref.h"', "may not include"),
        ("daemon/ops", '"kernels/cpu/plan.h"', "may not include"),
        ("libkv/jinja", '"tests/support/unit.h"', "may not include"),
        ("libkv/new", "<stdio.h>", "libkv/new has no row"),
        ("libkv/cache/new", "<stdio.h>", "libkv/cache/new has no row"),
        ("libkv/cache", '"cache.h"', "is not a path from the top"),
        ("libkv/sched", '"../cache/cache.h"', "is not a path from the top"),
        ("libkv/cache", '"libkv/cache/../engine/engine.h"', "is not a path from the top"),
        ("tests/unit", '"unit.h"', "is not a path from the top"),
        ("libkv/cache", "<libkv/engine/engine.h>", "needs quotes"),
        ("daemon/ops", "<sqlite3.h>", "is from SQLITE"),
        ("daemon/net", "<event2/http.h>", "is from EVHTTP"),
        ("kernels/cpu", "<cuda_runtime.h>", "is from CUDA"),
    ],
)
def test_a_planted_include_is_reported(plant, folder, header, words):
    (message,) = plant(folder, header)
    assert folder in message and words in message


def test_a_planted_include_that_is_allowed_passes(plant):
    assert plant("libkv/sched", '"libkv/cache/cache.h"') == []


@pytest.mark.parametrize(
    ("folder", "header"),
    [
        ("libkv/cache", "libkv/sched/scheduler.h"),
        ("libkv/chat/formats", "libkv/chat/message.h"),  # A sub-folder and its parent.
        ("client/gateway/http", "client/gateway/api/openai/openai.h"),  # Through a third folder.
    ],
)
def test_a_planted_cycle_is_reported_even_if_allowed(plant, monkeypatch, folder, header):
    monkeypatch.setitem(ALLOWED, folder, f"{ALLOWED[folder]} {folder_of(header)}")
    (message,) = plant(folder, f'"{header}"')
    assert message.startswith("folders include each other")
    assert f"{folder} -> {folder_of(header)}" in message
