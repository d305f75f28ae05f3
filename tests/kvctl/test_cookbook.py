"""The recipes of docs/cookbook.md, as they are printed there, on a real model."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess

import pytest

from support.daemon import run_daemon
from support.kvctl import Kvctl
from support.paths import BUILD, SANITIZED, SOURCE, real_model

pytestmark = [
    pytest.mark.skipif(SANITIZED, reason="a real model is too slow under the sanitizers"),
    pytest.mark.skipif(not (shutil.which("jq") and shutil.which("git")), reason="needs jq and git"),
]

RECIPES = {
    section.split("\n")[0]: re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    for section in (SOURCE / "docs" / "cookbook.md").read_text().split("\n## ")[1:]
}
LOG = ["Listening on port 8431", "Failed to write /var/db: disk full", "Connection to db1 refused"]
FILES = {
    "README.md": "# Pond\n\nPond is a small web server for photos of ducks. Maria Lind wrote it.\n",
    "server.py": "from http.server import HTTPServer\n\nPORT = 8431\n\n\ndef serve(handler):\n"
    '    HTTPServer(("", PORT), handler).serve_forever()\n',
}


class Workspace:
    """A repository in which to run the recipes, with plain sh."""

    def __init__(self, folder, socket):
        self.folder = folder
        self.kvctl = Kvctl(KVSERVED_SOCKET=socket)
        self.env = {k: v for k, v in self.kvctl.env.items() if not k.startswith("GIT_")}
        self.env |= {"PATH": f"{BUILD}:{os.environ['PATH']}", "HOME": str(folder)}
        self.env |= {"GIT_EDITOR": "true", "GIT_CONFIG_NOSYSTEM": "1"}
        folder.mkdir()
        for name, text in FILES.items():
            (folder / name).write_text(text)
        self.run("git init; git config user.name Ann; git config user.email a@b.test; git add .")

    def write(self, name, lines):
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines))

    def start(self, script):
        ends = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        keys = {"cwd": self.folder, "env": self.env, "text": True, "start_new_session": True}
        return subprocess.Popen(["sh", "-ec", script], **ends, **keys)

    def run(self, script):
        process = self.start(script)
        out, self.err = process.communicate(timeout=300)
        assert process.returncode == 0, self.err
        return out


@pytest.fixture(scope="module")
def daemon():
    flags = ["--model", real_model(), "--backend", "cpu", "--kv-memory", "256M"]
    with run_daemon(BUILD / "kvserved", *flags) as running:
        yield running


@pytest.fixture
def workspace(daemon, tmp_path):
    return Workspace(tmp_path / "pond", daemon.path)


def test_no_recipe_is_left_out():
    assert [len(blocks) for blocks in RECIPES.values()] == [1, 2, 2, 1]


def test_a_commit_message(workspace):
    workspace.run("git commit -m Start; sed -i s/8431/9000/ server.py; git add .")
    workspace.run(RECIPES["A commit message"][0])
    assert workspace.run("git rev-list --count HEAD") == "2\n"
    message = workspace.run("git log -1 --format=%B")
    assert "server" in message and "diff --git" not in message


def test_log_triage(workspace):
    workspace.write("app.log", LOG)
    counts = workspace.run(RECIPES["Log triage"][0]).split()
    rows = [row.split("\t") for row in (workspace.folder / "triage.tsv").read_text().splitlines()]
    assert rows == [["ok", LOG[0]], ["error", LOG[1]], ["error", LOG[2]]]
    assert counts == ["2", "error", "1", "ok"]


def test_following_a_log(workspace):
    workspace.write("app.log", LOG)
    with workspace.start(RECIPES["Log triage"][1]) as process:
        try:
            first = process.stdout.readline()
            with (workspace.folder / "app.log").open("a") as log:
                log.write("All is well\nLogin failed: wrong password\n")
            second = process.stdout.readline()
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    assert "disk" in first and "password" in second


def test_extraction(workspace):
    people = ["Maria Lind, 34, lives in Oslo.", "", "Tom Baker is 61 years old and lives in Leeds."]
    workspace.write("people.txt", people)
    out = workspace.run(RECIPES["Extraction into jq"][0])
    rows = [[cell.strip() for cell in row] for row in csv.reader(out.splitlines())]
    assert rows == [["Maria Lind", "34", "Oslo"], ["Tom Baker", "61", "Leeds"]]


def test_records(workspace):
    bodies = {7: "It crashes.\nHere is the trace.", 12: "How do I set the port?"}
    workspace.write(
        "tickets.jsonl", [json.dumps({"number": n, "body": b}) for n, b in bodies.items()]
    )
    rows = [json.loads(row) for row in workspace.run(RECIPES["Extraction into jq"][1]).splitlines()]
    assert [row["id"] for row in rows] == list(bodies)
    assert {row["kind"] for row in rows} <= {"bug", "question"}


def test_questions_over_a_pinned_repository(workspace):
    workspace.write(
        "questions.txt",
        ["What is the name of the person who wrote Pond?", "What does Pond show photos of?"],
    )
    out = workspace.run(RECIPES["Questions over a pinned repository"][0])
    name, *port, author, purpose = out.splitlines()
    assert name == "repository" and "8431" in "".join(port)
    assert "Maria Lind" in author and "duck" in purpose
    pinned = int(re.search(r"pinned (\d+) tokens", workspace.err)[1])
    one, two = map(int, re.findall(r"\((\d+) cached\)", workspace.err))
    assert pinned > 64 and one > pinned - 16 and two > 2 * (pinned - 16)
    assert workspace.kvctl.json("cache list")["pins"] == []
