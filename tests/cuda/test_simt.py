"""Faults planted in a kernel, which the SIMT emulator must catch, and its variables."""

import os
import signal
import subprocess

import pytest

from support.paths import BUILD

PLANT = BUILD / "tests" / "simt" / "plant"
pytestmark = pytest.mark.skipif(not PLANT.exists(), reason="built without CUDA")

ASAN = "address" in os.environ.get("SANITIZER_FLAGS", "")
TSAN = "thread" in os.environ.get("SANITIZER_FLAGS", "")
ORDERS = ["forward", "reverse", "shuffled"]


def plant(fault, **settings):
    variables = {f"SIMT_{name.upper()}": str(value) for name, value in settings.items()}
    return subprocess.run(
        [PLANT, fault],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )


@pytest.mark.parametrize("order", ORDERS)
def test_a_sound_kernel_passes(order):
    result = plant("none", order=order, seed=7)
    assert (result.returncode, result.stdout, result.stderr) == (0, "right\n", "")


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("fault", ["no-barrier", "no-warp-barrier"])
def test_a_missing_barrier_gives_a_wrong_result_and_a_race(fault, order):
    result = plant(fault, order=order)
    assert result.stdout == "wrong\n"
    assert ("data race" in result.stderr) == TSAN


@pytest.mark.parametrize("fault", ["no-wait", "no-commit"])
def test_a_copy_lands_only_at_its_wait(fault):
    assert plant(fault).stdout == "wrong\n"


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("divergent-barrier", "simt: divergent barrier"),
        ("divergent-warp", "simt: divergent barrier"),
        ("misaligned-copy", "simt: misaligned global address"),
        ("misaligned-matrix", "simt: misaligned shared address"),
        ("global-overrun", "use-after-poison" if ASAN else "simt: overrun"),
    ],
)
def test_undefined_behaviour_is_reported(fault, report):
    result = plant(fault)
    assert result.returncode != 0
    assert report in result.stderr


@pytest.mark.parametrize("fault", ["host-read", "dynamic-overrun"])
def test_memory_out_of_reach_faults(fault):
    result = plant(fault)
    assert result.stdout == ""
    assert result.returncode == -signal.SIGSEGV or "Sanitizer: SEGV" in result.stderr


# Only ASan sees these.
if ASAN:

    @pytest.mark.parametrize(
        ("fault", "report"),
        [
            ("static-overrun", "global-buffer-overflow"),
            ("global-overread", "use-after-poison"),
        ],
    )
    def test_asan_sees_into_kernels(fault, report):
        assert report in plant(fault).stderr


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"driver_version": 0}, "driver"),
        ({"n_devices": 0}, "no device"),
        ({"capability": 75}, "no kernel image"),
        ({"memory_mib": 0}, "out of memory"),
        ({"fail_after": 0}, "illegal memory access"),
        ({"order": "sideways"}, "SIMT_ORDER"),
        ({"n_sms": "many"}, "SIMT_N_SMS"),
    ],
)
def test_variables_describe_the_machine(setting, message):
    result = plant("none", **setting)
    assert result.returncode != 0
    assert message in result.stdout + result.stderr
