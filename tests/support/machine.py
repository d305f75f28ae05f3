"""A pytest plugin: a `machine` whose /run, /var/lib and /sys are temporary folders.

Its programs run in a mount namespace, as root but with no capabilities, so that file permissions
apply to them.

PYTEST_DONT_REWRITE, since tests import it before pytest does.
"""

import json
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import tiny
from support.daemon import TIMEOUT_S
from support.kvctl import Kvctl
from support.paths import BUILD

SHARED = "/run/kvserved/kvserved.sock"
PER_USER = "/run/kvserved/users/root.sock"
STORE = "/var/lib/kvserved-models"
FOLDERS = ["/run", "/var/lib", "/sys"]


def add_to_cache(cache, name):
    repo = cache / ("models--" + name.replace("/", "--"))
    (repo / "snapshots").mkdir(parents=True)
    (repo / "refs").mkdir()
    (repo / "refs" / "main").write_text("a" * 40)
    return tiny.write_model(repo / "snapshots" / ("a" * 40))


class Machine:
    def __init__(self, root):
        self.root, self.home, self.daemons = root, root / "home", []
        for folder in [*FOLDERS, "/run/kvserved/users", "/home"]:
            self.path(folder).mkdir(0o755, parents=True, exist_ok=True)
        homes = ["HOME", "HF_HOME", "XDG_RUNTIME_DIR", "XDG_STATE_HOME"]
        self.env = Kvctl(**dict.fromkeys(homes, self.home), XDG_CONFIG_HOME=root / "config").env

    def path(self, inside):
        return self.root / inside.lstrip("/")

    def write(self, inside, text):
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_text(text)
        return self.path(inside)

    def start(self, *command, **keys):
        mounts = "".join(f'mount -n --bind "$0{folder}" {folder} && ' for folder in FOLDERS)
        script = mounts + 'exec setpriv --bounding-set=-all --inh-caps=-all "$@"'
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, self.root, *command]
        return subprocess.Popen(command, env=self.env, text=True, **pipes | keys)

    def kvctl(self, *words, status=0, **keys):
        process = self.start(BUILD / "kvctl", *words, **keys)
        out, self.err = process.communicate(timeout=TIMEOUT_S)
        assert process.returncode == status, out + self.err
        return out

    def json(self, *words, **keys):
        return json.loads(self.kvctl(*words, "--json", **keys))

    def serve(self, *flags, sockets=(SHARED,)):
        """Starts a shared daemon by socket activation, as the system service is started."""
        if not shutil.which("systemd-socket-activate"):
            pytest.skip("needs systemd-socket-activate")
        listen = [f"--listen={path}" for path in sockets]
        passed = [f"--setenv={name}" for name in self.env if name.endswith("SAN_OPTIONS")]
        passed += [f"--setenv=OLLAMA_MODELS={os.devnull}"]
        usual = ["--shared", "--state-dir=/var/lib/kvserved", "--backend=cpu", "--threads=1"]
        activate = ["systemd-socket-activate", *listen, *passed, f"--setenv=HF_HUB_CACHE={STORE}"]
        self.daemons.append(self.start(*activate, BUILD / "kvserved", *usual, *flags))
        for path in sockets:
            assert self.daemons[-1].stderr.readline().startswith(f"Listening on {path}")
            self.path(path).chmod(0o666 if path == SHARED else 0o600)
        return self.daemons[-1]

    def leave_dead_socket(self, inside):
        with socket.socket(socket.AF_UNIX) as dead:
            dead.bind(str(self.path(inside)))
        self.path(inside).chmod(0o600)


@pytest.fixture
def machine():
    if not shutil.which("unshare") or not shutil.which("setpriv"):
        pytest.skip("needs unshare and setpriv")
    if any(BUILD.is_relative_to(folder) for folder in FOLDERS):
        pytest.skip("would hide the build")
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory() as root:
        machine = Machine(Path(root))
        probe = machine.start("true")
        refusal = probe.communicate()[1]
        if probe.returncode != 0:
            pytest.skip(f"needs user namespaces: {refusal.strip()}")
        yield machine
        for daemon in machine.daemons:
            daemon.terminate()
            log = daemon.communicate(timeout=TIMEOUT_S)[1]
            assert daemon.returncode == 0, log
    os.umask(umask)
