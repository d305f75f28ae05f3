"""A pytest plugin: puts the state folder on a 2 MiB file system, for tests of a full disk.

PYTEST_DONT_REWRITE, since tests import it before pytest does.
"""

import subprocess

import pytest


@pytest.fixture
def small_disk(state):
    state.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2M,mode=700", "tmpfs", state]
    if subprocess.run(mount, capture_output=True, check=False).returncode:
        pytest.skip("cannot mount a small file system")
    yield
    subprocess.run(["umount", "--lazy", state], check=True)


def fill(folder):
    with pytest.raises(OSError, match="No space"):
        (folder / "ballast").write_bytes(bytes(2**22))
