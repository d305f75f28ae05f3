"""Shell completion: the candidates that kvctl prints, and what Tab does in each real shell."""

import os
import re
import select
import shlex
import shutil
import socket
import subprocess

import pytest

from support.kvctl import Kvctl
from support.paths import BUILD, SOURCE
from support.terminal import Terminal

pytest_plugins = ["support.kvctl"]

SCRIPTS = SOURCE / "client" / "completions"
SESSIONS = ["work", "my notes", "it's $HOME", "a:b=c"]


@pytest.fixture
def no_daemon(tmp_path, model, clock):
    """A Kvctl with no daemon, one cached model, and a frozen clock so that it never times out."""
    repo = tmp_path / "hf" / "hub" / "models--owner--tiny"
    shutil.copytree(model, repo / "snapshots" / ("a" * 40))
    (repo / "refs").mkdir()
    (repo / "refs" / "main").write_text("a" * 40)
    (tmp_path / "run").mkdir(0o700)
    return Kvctl(
        HF_HOME=tmp_path / "hf", XDG_RUNTIME_DIR=tmp_path / "run", HOME=tmp_path, **clock.env
    )


@pytest.fixture
def with_daemon(no_daemon, kvctl):
    """A Kvctl like `no_daemon`, but with a daemon that has sessions and a pin."""
    for name in SESSIONS:
        kvctl("gen", "-n1", "-S", name, "q")
    kvctl("cache", "pin", "--name=manual", "-s", "x" * 40)
    kvctl("session", "pin", "work")
    no_daemon.env["KVSERVED_SOCKET"] = str(kvctl.daemon.path)
    return no_daemon


def offers(kvctl, line):
    out = kvctl("--complete", *line.split(" ")).decode()
    assert kvctl.err == ""
    return sorted(row.split("\t")[0] for row in out.splitlines())


def commands(kvctl, line=""):
    """Maps each command that --help lists, recursively, to its own help text."""
    text = kvctl(*line.split(), "--help").decode()
    if "COMMAND" not in text.splitlines()[0]:
        return {line: text}
    names = re.findall(r"^  (\w+) ", text, re.MULTILINE)
    assert offers(kvctl, line) == sorted(names)
    return {k: v for name in names for k, v in commands(kvctl, f"{line}{name} ").items()}


def test_every_command_and_flag_of_the_help_is_offered_and_no_other(no_daemon):
    helps = commands(no_daemon)
    assert {"map ", "pull ", "top ", "session fork "} < set(helps)
    for line, text in helps.items():
        rows = re.findall(r"^  (?:(-\w),|   ) (--[\w-]+)", text, re.MULTILINE)
        assert offers(no_daemon, line + "-") == sorted(flag for row in rows for flag in row if flag)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--v", ["--version"]),
        ("--socket ", ["files"]),
        ("--socket=x", ["files"]),
        ("--socket x se", ["session"]),
        ("--socket=x session --socket y r", ["rewind", "rm"]),
        ("help session f", ["fork"]),
        ("gen ", []),
        ("gen -n ", []),
        ("gen -- --s", []),
        ("gen --stop --s", []),
        ("gen word --think ", ["off", "on"]),
        ("gen --tool-choice ", ["auto", "none", "required"]),
        ("chat --priority=b", ["--priority=batch"]),
        ("map -uf ", ["files"]),
        ("map --schema ", ["files"]),
        ("map --sche ", []),
        ("top -m ", []),
        ("gen -m ", ["owner/tiny"]),
        ("gen -m ./", ["files"]),
        ("plan o", ["owner/tiny"]),
        ("plan owner/tiny ", []),
        ("plan --kv-type f", ["f16", "fp8"]),
        ("bench -w chat,pr", ["chat,prefix", "chat,pressure"]),
        ("bench ", ["compare", "show"]),
        ("bench compare a ", ["files"]),
        ("bench show a ", []),
        ("perplexity ", ["files"]),
        ("session import ", ["files"]),
        ("session import a ", ["files"]),
        ("session show ", []),
        ("cache unpin ", []),
        ("pull ", []),
    ],
)
def test_values_with_no_daemon_and_none_started(no_daemon, tmp_path, line, expected):
    assert offers(no_daemon, line) == expected
    assert os.listdir(tmp_path / "run") == []


def test_sessions_and_pins(with_daemon):
    for line in ("gen -S ", "chat --session ", "session show ", "session rm work "):
        assert offers(with_daemon, line) == sorted(SESSIONS)
    assert offers(with_daemon, "session fork work ") == []
    assert offers(with_daemon, "cache unpin ") == ["manual"]
    path = with_daemon.env.pop("KVSERVED_SOCKET")
    assert offers(with_daemon, f"--socket {path} session pin w") == ["work"]


def test_a_shared_daemon_has_its_own_models(no_daemon, serve, model):
    daemon = serve("--model", model, "--shared")
    assert offers(no_daemon, f"gen --socket {daemon.path} -m ") == [str(model)]


@pytest.mark.parametrize("is_active", [False, True])
def test_a_socket_of_systemds_is_used_only_while_its_service_runs(no_daemon, tmp_path, is_active):
    (tmp_path / "systemctl").write_text(f"#!/bin/sh\nexit {0 if is_active else 3}\n")
    (tmp_path / "systemctl").chmod(0o755)
    no_daemon.env["PATH"] = str(tmp_path)
    del no_daemon.env["FAKE_CLOCK_FILE"]
    (tmp_path / "run" / "kvserved.sock.lock").touch()
    path = tmp_path / "run" / "kvserved.sock"
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:

        def connects():
            assert offers(no_daemon, "session show ") == []  # It returns though nothing answers.
            return select.select([listener], [], [], 0)[0]

        # On a busy machine, kvctl may time out before it connects.
        assert any(connects() for _ in range(5)) == is_active


class Shell:
    """Has Kvctl's interface but starts a shell, so that `Terminal` can run one."""

    def __init__(self, env):
        self.env = env

    def start(self, *words, **keys):
        return subprocess.Popen(words, env=self.env, cwd=self.env["HOME"], **keys)


BASH_COMPLETION = "/usr/share/bash-completion/bash_completion"

# Each shell finds its completion script in the same way as an installed one.
SHELLS = {
    "bash": (["--norc"], f"source {BASH_COMPLETION}"),
    "zsh": (["-f"], f"fpath=('{SCRIPTS}' $fpath); autoload compinit; compinit -uD"),
    "fish": (
        ["--no-config"],
        f"set fish_complete_path '{SCRIPTS}'; set fish_autosuggestion_enabled 0",
    ),
}
TABS = [
    ("ma", "map"),
    ("session exp", "session|export"),
    ("map --jsonl --paral", "map|--jsonl|--parallel"),
    ("gen --priority b", "gen|--priority|batch"),
    ("gen --priority=b", "gen|--priority=batch"),
    ("bench -w chat,f", "bench|-w|chat,fixed"),
    ("gen --schema peo", "gen|--schema|people of.json"),
    ("gen --schema=peo", "gen|--schema=people of.json"),
    ("gen peo", "gen|peo"),
    ("gen -m ow", "gen|-m|owner/tiny"),
    ("gen -m ./peo", "gen|-m|./people of.json"),
    ("gen -s 'a b' -S my", "gen|-s|a b|-S|my notes"),
    ("session show my\\ n", "session|show|my notes"),
    ("session show 'my n", "session|show|my notes"),
    ("session show 'it", "session|show|it's $HOME"),
    ('session show "it', "session|show|it's $HOME"),
    ("session show it", "session|show|it's $HOME"),
    ("session show a:", "session|show|a:b=c"),
    ("gen --session=a:b=", "gen|--session=a:b=c"),
]


@pytest.mark.parametrize("name", SHELLS)
def test_tab_in_a_shell(with_daemon, tmp_path, clock, name):
    if not shutil.which(name):
        pytest.skip(f"needs {name}")
    if name == "bash" and not os.path.exists(BASH_COMPLETION):
        pytest.skip("needs bash-completion")
    (tmp_path / "people of.json").touch()
    # A stand-in for kvctl: it passes --complete to the real one, and otherwise prints its words.
    (tmp_path / "bin").mkdir()
    still = shlex.join(f"{k}={v}" for k, v in clock.env.items())
    (tmp_path / "bin" / "kvctl").write_text(
        f'#!/bin/sh\n[ "$1" = --complete ] && exec env {still} "{BUILD}/kvctl" "$@"\n'
        'IFS="|"; printf "<got>%s</got>\\n" "$*"\n'
    )
    (tmp_path / "bin" / "kvctl").chmod(0o755)
    env = {
        k: v for k, v in with_daemon.env.items() if not k.startswith("XDG") and k not in clock.env
    }
    env |= {
        "PATH": f"{tmp_path / 'bin'}:{env['PATH']}",
        "BASH_COMPLETION_USER_DIR": str(SCRIPTS.parent),
    }
    flags, set_up = SHELLS[name]
    got = []
    with Terminal(Shell(env), name, *flags, "-i", size=(50, 200)) as terminal:
        terminal.type(f"{set_up}; kvctl ready\r")
        terminal.expect("</got>")
        for line, _ in TABS:
            terminal.type(f"kvctl {line}\t\r")
            got.append((line, terminal.expect("</got>").split("<got>")[-1]))
        terminal.type("exit\r")
    assert got == TABS
