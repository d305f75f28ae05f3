"""What `make install` gives: the programs, the library with its example, and the manual."""

import json
import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import tiny
from support.kvctl import Kvctl
from support.paths import BUILD, SOURCE


def output(*command, **keys):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **keys).stdout


def manual(name):
    return (SOURCE / "man" / name).read_text()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("root")
    output("make", "-C", BUILD, "install", f"DESTDIR={folder}", env=os.environ | {"MAKEFLAGS": ""})
    return folder


def installed(root, name):
    (path,) = root.rglob(name)
    return path


@pytest.mark.parametrize(
    ("number", "printed"),
    [
        (1, "forty-two\n"),
        (2, "user: Name a city.\nassistant: forty-two\n"),
        (3, 'clock {"zone": "UTC"}\nforty-two\n'),
    ],
)
def test_the_manuals_examples_compile_and_run(root, serve, tmp_path, number, printed):
    source = manual("libkvclient.3").split(".Sh EXAMPLES")[1].split(".Bd -literal\n")[number]
    (tmp_path / "ask.c").write_text(source.split(".Ed")[0].replace("\\e", "\\"))
    env = os.environ | {
        "PKG_CONFIG_PATH": str(installed(root, "libkvclient.pc").parent),
        "PKG_CONFIG_SYSROOT_DIR": str(root),
    }
    flags = output("pkg-config", "--cflags", "--libs", "libkvclient", env=env)
    compiler = f"{os.environ.get('CC', 'cc')} {os.environ.get('SANITIZER_FLAGS', '')}"
    strict = "-std=c99 -pedantic -Wall -Wextra -Werror"
    output(*shlex.split(f"{compiler} {strict} ask.c -o ask {flags}"), cwd=tmp_path)

    daemon = serve("--model", tiny.write_reciter(tmp_path / "model", [b"forty", b"-two"]))
    env["KVSERVED_SOCKET"] = str(daemon.path)
    env["LD_LIBRARY_PATH"] = str(installed(root, "libkvclient.so").parent)
    assert output(tmp_path / "ask", "Why?", env=env) == printed


def functions():
    header = (SOURCE / "client" / "lib" / "kvclient.h").read_text()
    return set(re.findall(r"^(?!typedef)\w.*?\b(kvc_\w+)\(", header, re.MULTILINE))


def test_the_library_exports_its_header_with_versions_and_nothing_else(root):
    lines = output("nm", "-D", "--defined-only", installed(root, "libkvclient.so")).splitlines()
    symbols = {line.split()[2] for line in lines if line.split()[1] != "A"}
    tools = ["kvc_request_add_reply", "kvc_request_add_tool", "kvc_request_add_tool_result"]
    later = dict.fromkeys(tools, 2)
    later |= dict.fromkeys(["kvc_call_with_data", "kvc_poll_timeout", "kvc_set_timeout"], 3)
    assert symbols == {f"{name}@@KVCLIENT_0.{later.get(name, 1)}" for name in functions()}


def test_the_library_neither_prints_nor_exits_nor_starts_threads(root):
    needed = output("nm", "-D", "--undefined-only", installed(root, "libkvclient.so"))
    assert re.search(r" send\b", needed)
    assert not re.search(r" (_?exit|abort|stdout|stderr|f?puts|pthread_create|signal)\b", needed)


def test_only_the_puller_can_reach_the_network(root):
    for name, has_curl in [("kvserved", False), ("kvctl", False), ("kvctl-pull", True)]:
        (program,) = [path for path in root.rglob(name) if path.is_file()]
        assert ("libcurl" in output("readelf", "-d", program)) == has_curl


@pytest.mark.parametrize(("command", "library"), [("chat", "libedit"), ("top", "libncursesw")])
def test_only_its_own_command_loads_a_terminal_library(root, command, library):
    for name, has_it in [("kvctl", False), (f"kvctl-{command}", True)]:
        assert (library in output("readelf", "-d", installed(root, name))) == has_it


@pytest.mark.parametrize("command", ["pull", "chat", "top", "gateway"])
def test_kvctl_finds_its_helpers_wherever_the_prefix_is(root, command):
    assert output(installed(root, "kvctl"), command, "--help").startswith(f"usage: kvctl {command}")


@pytest.mark.skipif(os.path.exists("/run/kvserved/kvserved.sock"), reason="has a system daemon")
def test_chat_finds_the_daemon_wherever_the_prefix_is(root):
    with tempfile.TemporaryDirectory() as home:
        env = Kvctl(XDG_RUNTIME_DIR=home, XDG_STATE_HOME=home, HF_HOME=home).env
        kvctl = installed(root, "kvctl")
        try:
            output(kvctl, "chat", input="", env=env)
            pid = json.loads(output(kvctl, "status", "--json", env=env))["pid"]
            assert Path(f"/proc/{pid}/exe").resolve().is_relative_to(root)
        finally:
            output(kvctl, "stop", env=env)


@pytest.mark.parametrize(
    "path",
    [
        "bash-completion/completions/kvctl.bash",
        "fish/vendor_completions.d/kvctl.fish",
        "zsh/site-functions/_kvctl",
    ],
)
def test_each_shell_has_its_completions_where_it_looks(root, path):
    assert installed(root, Path(path).name).match(f"share/{path}")


def helps(*words):
    """The help of a program, or of each command within it."""
    text = output(*words, "--help")
    if "COMMAND" not in text:
        return {words[1:]: text}
    commands = re.findall(r"^  (\w+) ", text, re.MULTILINE)
    return {name: text for command in commands for name, text in helps(*words, command).items()}


@pytest.mark.parametrize(("program", "name"), [("kvctl", "kvctl.1"), ("kvserved", "kvserved.8")])
def test_the_manual_has_every_command_and_flag(root, program, name):
    for words, text in helps(BUILD / program).items():
        if words == ("gateway",):  # It has a page of its own.
            page, words = installed(root, "kvctl-gateway.1").read_text(), ()
        else:
            page = installed(root, name).read_text()
        flags = re.findall(r"--([a-z-]+)", text)
        assert flags and [flag for flag in flags if f"Fl -{flag}" not in page] == []
        for word, heading in zip(words, [".Ss", ".It Cm"], strict=False):
            assert f"{heading} {word}" in page


def test_the_manual_has_every_function_and_key():
    assert [name for name in functions() if name not in manual("libkvclient.3")] == []
    source = "".join(path.read_text() for path in (SOURCE / "daemon").rglob("*.[ch]"))
    keys = set(re.findall(r'{"(\w+)",\s+PARAM_', source))
    assert {"version", "model", "tool_choice", "timeout_ms", "page", "top_logprobs"} <= keys
    assert [k for k in keys if f"Cm {k}" not in manual("kvserved-protocol.7")] == []
