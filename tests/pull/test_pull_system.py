"""Who can read what `kvctl pull --system` stores, tried as real users in a mount namespace."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.mock_hub import Pause
from support.paths import BUILD
from support.puller import FILES, GGUF_CONTENT, MODEL, TIMEOUT_S, WEIGHTS, wait_for_size

pytest_plugins = ["support.puller"]

SERVICE, STRANGER = 54321, 54322
GGUF = "Q8_0/tiny-Q8_0.gguf"
TOKEN = "hf_right"


class Host:
    """A mount namespace with its own /var/lib and users."""

    def __init__(self, root, hub):
        self.root, self.hub = root, hub
        self.store = root / "lib" / "kvserved-models"
        self.store.parent.mkdir()
        for folder in root, self.store.parent:
            folder.chmod(0o755)
        (root / "passwd").write_text(f"kvserved:x:{SERVICE}:{SERVICE}::/:/bin/false\n")

    def start(self, name=MODEL, token=TOKEN, endpoint=None):
        script = 'mount -n --bind "$0/lib" /var/lib && mount -n --bind "$0/passwd" /etc/passwd'
        command = ["unshare", "--mount", "sh", "-c", script + ' && exec "$@"', self.root]
        env = {k: v for k, v in os.environ.items() if k == "PATH" or k.endswith("SAN_OPTIONS")}
        env |= {"HF_ENDPOINT": endpoint or self.hub.url, "HF_TOKEN": token, "HOME": self.root}
        command += [BUILD / "kvctl-pull", "--system", name]
        return subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)

    def pull(self, *args, status=0, **keys):
        process = self.start(*args, **keys)
        self.err = process.communicate(timeout=TIMEOUT_S)[1]
        assert process.returncode == status, self.err

    def readers(self, pattern):
        """The users who can read the files. Each must be able to read all of them, or none."""
        files = list(self.store.glob(pattern))
        assert files
        readers = set()
        for uid in SERVICE, STRANGER:
            keys = {"user": uid, "group": uid, "extra_groups": [], "cwd": "/"}
            done = subprocess.run(["cat", *files], capture_output=True, **keys)
            assert done.returncode == 0 or done.stdout == b""
            readers |= {uid} if done.returncode == 0 else set()
        return readers


@pytest.fixture
def host(hub):
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("needs root and mount namespaces")
    if BUILD.is_relative_to("/var/lib"):
        pytest.skip("would hide the build")
    hub.push(MODEL, FILES | {GGUF: GGUF_CONTENT})
    with tempfile.TemporaryDirectory() as root:
        yield Host(Path(root), hub)


@pytest.mark.parametrize(("tag", "name"), [("", WEIGHTS), (":Q8_0", GGUF)])
def test_gated_weights_are_the_services_alone_from_the_first_byte(hub, host, tag, name):
    hub.token = TOKEN
    hub.inject("GET", name, pause := Pause(100_000))
    with host.start(MODEL + tag) as process:
        try:
            assert pause.reached.wait(TIMEOUT_S)
            (partial,) = host.store.glob("*/blobs/*.incomplete")
            wait_for_size(partial, pause.size)
            assert host.readers("*/blobs/*") == {SERVICE}
            assert partial.stat().st_mode & 0o777 == 0o640
        finally:
            pause.released.set()
        assert "only root and the service" in process.stderr.read()
    assert process.returncode == 0
    assert host.readers(f"*/snapshots/*/{name}") == host.readers("*/refs/main") == {SERVICE}


def test_a_public_model_stays_readable_though_a_token_is_set(host):
    host.pull()
    assert host.readers("*/blobs/*") == {SERVICE, STRANGER}


def test_a_mirror_with_a_login_counts_as_private(hub, host):
    host.pull(token="", endpoint=hub.url.replace("//", "//admin:secret@"))
    assert host.readers("*/blobs/*") == {SERVICE}


@pytest.mark.parametrize(
    ("name", "token", "status"), [(MODEL, TOKEN, 0), (MODEL, "", 1), ("acme/other", TOKEN, 0)]
)
def test_any_pull_restricts_gated_weights_that_are_world_readable(hub, host, name, token, status):
    hub.push("acme/other", FILES)
    host.pull()
    hub.token = TOKEN
    host.pull(name, token=token, status=status)
    assert host.readers("models--acme--tiny/blobs/*") == {SERVICE}


def test_without_the_services_account_only_root_can_read(hub, host):
    hub.token = TOKEN
    accounts = (host.root / "passwd").read_text()
    (host.root / "passwd").write_text("")
    host.pull()
    assert host.readers("*/blobs/*") == set() and "systemd-sysusers" in host.err
    (host.root / "passwd").write_text(accounts)
    host.pull()
    assert host.readers("*/blobs/*") == {SERVICE}
