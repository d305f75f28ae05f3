"""The installed systemd units and configuration, checked with systemd's own tools."""

import os
import re
import shutil
import subprocess

import pytest

from support.paths import BUILD, SOURCE

CONF = SOURCE / "systemd" / "kvserved.conf"


def run(*command, **variables):
    """Runs a command that must succeed, and returns all its output."""
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    env = os.environ | {"MAKEFLAGS": ""} | variables
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def make(target, root):
    run("make", "-C", BUILD, target, f"DESTDIR={root}")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """An installed tree, whose units run the programs inside that tree."""
    root = tmp_path_factory.mktemp("root")
    make("install", root)
    for unit in root.rglob("kvserved*.service"):
        unit.write_text(re.sub(r"=(/\S*/(kvserved|kvctl) )", rf"={root}\1", unit.read_text()))
    return root


def find(root, pattern):
    (path,) = root.rglob(pattern)
    return path


@pytest.mark.parametrize(("scope", "n_units"), [("system", 5), ("user", 5)])
def test_the_units_verify_without_warnings(root, tmp_path, scope, n_units):
    units = [str(unit).replace("@.", "@root.") for unit in root.rglob(f"systemd/{scope}/*")]
    assert len(units) == n_units
    verify = ["systemd-analyze", f"--{scope}", "verify", "--man=no", "--recursive-errors=no"]
    assert run(*verify, *units, XDG_RUNTIME_DIR=tmp_path, XDG_CONFIG_HOME=tmp_path) == ""


def test_the_service_has_an_exposure_score_of_at_most_2_5(root):
    report = run(
        "systemd-analyze", "security", "--offline=true", find(root, "system/kvserved.service")
    )
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1]) <= 2.5


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_the_user_and_the_folders_are_made(root, tmp_path):
    (tmp_path / "etc").mkdir()
    run("systemd-sysusers", f"--root={tmp_path}", find(root, "sysusers.d/*"))
    assert (tmp_path / "etc" / "passwd").read_text().startswith("kvserved:")
    run("systemd-tmpfiles", f"--root={tmp_path}", "--create", find(root, "tmpfiles.d/*"))
    for folder in ["run/kvserved/users", "var/lib/kvserved-models"]:
        assert (tmp_path / folder).stat().st_mode & 0o777 == 0o755


def test_the_configuration_is_valid_and_so_is_each_example_in_it(model, tmp_path):
    run(BUILD / "kvserved", "--shared", "--check-config", "--config", CONF)
    examples = re.sub(r"^#(?=\S)", "", CONF.read_text(), flags=re.MULTILINE)
    examples = re.sub(r"(?m)^model = .*", f"model = {model}", examples)
    (tmp_path / "all").write_text(re.sub("alice|bob|(?<= )(users|sudo)", "root", examples))
    run(BUILD / "kvserved", "--shared", "--check-config", "--config", tmp_path / "all")


def test_a_changed_configuration_is_neither_overwritten_nor_removed(tmp_path):
    make("install-data-local", tmp_path)
    conf = find(tmp_path, "kvserved.conf")
    assert conf.read_text() == CONF.read_text()
    conf.write_text("mine")
    make("install-data-local", tmp_path)
    make("uninstall-local", tmp_path)
    assert conf.read_text() == "mine"


def test_the_package_has_the_programs_version():
    version = run(BUILD / "kvserved", "--version").split()[1]
    assert (SOURCE / "debian" / "changelog").read_text().startswith(f"kvserved ({version})")
