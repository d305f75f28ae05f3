"""kvctl doctor, models and pull --system, on machines with and without a system service."""

import os
import signal
import socket
import stat

import pytest

from support.machine import PER_USER, SHARED, STORE, add_to_cache
from support.paths import BUILD

pytest_plugins = ["support.machine", "support.puller"]

MODEL = "acme/tiny"  # what the mock hub has
DEFAULT = "HuggingFaceTB/SmolLM2-360M-Instruct"
CHECKS = {"socket", "permissions", "units", "configuration", "driver", "models"}


@pytest.fixture
def private(machine):
    """A machine on which a private daemon would work."""
    add_to_cache(machine.home / "hub", DEFAULT)
    return machine


@pytest.fixture
def service(machine):
    add_to_cache(machine.path(STORE), "acme/one")
    machine.serve("--model=acme/one")
    return machine


def faults(machine, *words, status=1):
    """The doctor's warnings and problems, as lines."""
    report = machine.json("doctor", *words, status=status)
    found = [finding for finding in report["findings"] if finding["verdict"] != "ok"]
    assert report["problems"] == [finding["verdict"] for finding in found].count("problem")
    return ["{verdict} {check}: {message} | {mend}".format(**finding) for finding in found]


def assert_fault(machine, start, *phrases, words=()):
    (line,) = faults(machine, *words, status=int(start.startswith("problem")))
    assert line.startswith(start) and all(phrase in line for phrase in phrases), line


def socket_in_use(machine):
    return machine.json("doctor")["findings"][0]["message"].split()[-1]


def test_a_sound_machine_passes_every_check_and_gets_no_daemon(private):
    lines = [line.split() for line in private.kvctl("doctor").splitlines()]
    assert {(words[0], words[1]) for words in lines} == {("ok", check) for check in CHECKS}
    assert os.listdir(private.home) == ["hub"]


def test_a_sound_service_passes(service):
    assert faults(service, status=0) == []
    assert socket_in_use(service) == SHARED


def test_a_missing_default_is_a_problem_until_there_is_another_model(machine):
    assert_fault(machine, "problem models", f"kvctl pull {DEFAULT}")
    assert "to mend:" in machine.kvctl("doctor", status=1)
    add_to_cache(machine.home / "hub", "acme/one")
    assert_fault(machine, "warning models", "KVSERVED_MODEL")
    machine.env["KVSERVED_MODEL"] = "acme/one"
    assert faults(machine, status=0) == []
    machine.env["KVSERVED_MODEL"] = "acme/two"
    assert_fault(machine, "problem models", "kvctl pull acme/two")


def test_a_named_socket_that_is_absent_closed_or_silent(private):
    path = private.home / "named"
    words = ["--socket", path, "--wait=1"]
    assert_fault(private, "problem socket", "No such file", "start kvserved", words=words)
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(path))
        silent.listen()
        assert_fault(private, "problem socket", "no answer in 1 s", "restart", words=words)
        path.chmod(0)
        assert_fault(private, "problem socket", "Permission denied", "its owner", words=words)


def test_a_frozen_service_is_reported(service):
    service.kvctl("status")
    service.daemons[0].send_signal(signal.SIGSTOP)
    try:
        assert_fault(service, "problem socket", "no answer", words=["--wait=1"])
    finally:
        service.daemons[0].send_signal(signal.SIGCONT)


@pytest.mark.parametrize("path", [SHARED, PER_USER])
def test_a_dead_system_socket_is_not_replaced_by_a_private_daemon(private, path):
    private.leave_dead_socket(path)
    assert_fault(private, "problem socket", path, "restart kvserved.socket")
    private.kvctl("gen", "q", status=69)
    assert "kvctl doctor" in private.err
    private.kvctl("models", status=69)
    assert os.listdir(private.home) == ["hub"]


@pytest.mark.parametrize("path", [PER_USER, "/run/kvserved/users/0.sock"])
def test_the_users_system_socket_comes_before_the_shared_one(machine, model, path):
    machine.serve("--model", model, sockets=[SHARED, path])
    assert socket_in_use(machine) == path
    machine.path(path).chmod(0o666)
    assert_fault(machine, "warning permissions", f"chmod 600 {path}")


def test_a_users_socket_that_is_not_live_is_passed_over(service):
    service.leave_dead_socket(PER_USER)
    assert socket_in_use(service) == SHARED


def test_conversations_must_be_private_and_writable(private):
    state = private.home / "kvserved"
    state.mkdir(0o755)
    assert_fault(private, "problem permissions", f"chmod 700 {state}")
    state.chmod(0o500)
    assert_fault(private, "problem permissions", "cannot keep conversations")


def test_a_model_that_the_service_may_not_read(service):
    (weights,) = service.path(STORE).rglob("model.safetensors")
    weights.chmod(0o600)
    assert_fault(service, "problem permissions", "model.safetensors", "chmod -R g+rX")


def test_a_mistake_in_the_configuration(private):
    private.write("/config/kvserved/kvserved.conf", "threads = 2\n")
    assert faults(private, status=0) == []
    private.write("/config/kvserved/kvserved.conf", "threads = 2\nthraeds = 2\n")
    assert_fault(private, "problem configuration", "kvserved.conf:2", "thraeds")


@pytest.mark.parametrize(
    ("states", "start", "mend"),
    [
        ({"kvserved.socket": "enabled inactive"}, "problem units", "start kvserved.socket"),
        ({"kvserved@root.socket": "enabled failed"}, "problem units", "stop kvserved.service"),
        ({"kvserved.socket": "disabled active"}, "warning units", "enable kvserved.socket"),
        (
            {"kvserved.socket": "enabled active", "kvserved.service": "static failed"},
            "problem units",
            "journalctl -u kvserved",
        ),
    ],
)
def test_units(private, states, start, mend):
    """Uses a fake systemctl. tests/boot covers the real one."""
    private.path("/run/systemd/system").mkdir(parents=True)
    shown = "LoadState=loaded\\nUnitFileState=%s\\nActiveState=%s\\n"
    cases = "".join(f"--system*' {k}') printf '{shown}' {v};; " for k, v in states.items())
    private.write("/bin/systemctl", f'#!/bin/sh\ncase "$*" in {cases}esac\n').chmod(0o755)
    private.env["PATH"] = f"{private.path('/bin')}:{private.env['PATH']}"
    assert_fault(private, start, mend)


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="has a real driver")
def test_a_card_needs_its_driver_and_the_service_needs_the_nodes(service):
    service.write("/sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de\n")
    service.write("/sys/bus/pci/devices/0000:01:00.0/class", "0x040300\n")
    assert faults(service, status=0) == []
    service.write("/sys/bus/pci/devices/0000:01:00.0/class", "0x030200\n")
    assert_fault(service, "warning driver", "driver is not loaded")
    service.path("/sys/module/nvidia").mkdir(parents=True)
    assert_fault(service, "problem driver", "/dev/nvidiactl", "nvidia-modprobe")


@pytest.mark.skipif(not (BUILD / ".libs" / "cuda.so").exists(), reason="built without CUDA")
def test_a_broken_driver_stops_a_private_daemon_and_the_doctor_agrees(private):
    (private.home / "libcuda.so.1").write_text("")
    private.env["LD_LIBRARY_PATH"] = str(private.home)
    assert_fault(private, "problem driver", "library cannot be loaded", "`backend = cpu`")
    private.kvctl("gen", "q", status=69)
    assert "library cannot be loaded" in private.err and "--backend cpu" in private.err
    private.write("/config/kvserved/kvserved.conf", "backend = cpu\n")
    assert faults(private, status=0) == []


def test_models_are_the_services_and_not_the_users(private):
    for name in ["acme/one", "acme/two", "acme/unlisted"]:
        add_to_cache(private.path(STORE), name)
    private.serve("--model=acme/one", "--model=acme/two")
    private.kvctl("gen", "-n1", "q")
    one, two = private.json("models")["models"]
    assert (one["name"], one["loaded"]) == ("acme/one", True)
    assert (two["name"], two["size_bytes"] > 0) == ("acme/two", True)

    private.kvctl("gen", "-m", DEFAULT, "q", status=1)
    assert "administrator" in private.err and "kvctl stop" not in private.err
    private.kvctl("session", "show", "absent", status=1)
    assert "administrator" not in private.err


def test_a_service_without_its_model_is_for_the_administrator_to_mend(private):
    private.serve()
    private.kvctl("gen", "q", status=1)
    assert "--system" in private.err and "kvctl stop" not in private.err
    assert_fault(private, "problem models", f"sudo kvctl pull --system {DEFAULT}")


def test_pull_fills_the_store_for_all_to_read_whatever_the_umask(machine, hub):
    machine.env["HF_ENDPOINT"] = hub.url
    folder = machine.kvctl("pull", "--system", MODEL, umask=0o077).strip()
    assert folder.startswith(STORE) and machine.path(folder + "/model.safetensors").exists()
    assert f"model = {MODEL}`" in machine.err and os.listdir(machine.home) == []
    paths = [machine.path(STORE), *machine.path(STORE).rglob("*")]
    assert {stat.filemode(path.stat().st_mode) for path in paths} == {"drwxr-xr-x", "-rw-r--r--"}


@pytest.mark.parametrize("closed", ["/var/lib", STORE])
def test_pull_says_when_it_lacks_the_rights(machine, hub, closed):
    machine.env["HF_ENDPOINT"] = hub.url
    machine.path(closed).mkdir(exist_ok=True)
    machine.path(closed).chmod(0o555)
    machine.kvctl("pull", "--system", MODEL, status=1)
    assert STORE in machine.err and "sudo" in machine.err and not hub.bodies
