"""Replays each fuzz target's seeds and past crashes, without libFuzzer."""

import subprocess

import pytest

from fuzz import seeds
from support.paths import BUILD


@pytest.mark.parametrize("target", seeds.TARGETS)
def test_target_survives_its_seeds(target, tmp_path):
    files = seeds.write(target, tmp_path)
    command = [BUILD / "tests" / "fuzz" / target, *files]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=300)
    assert result.returncode == 0, result.stdout[-500:] + result.stderr[-5000:]
    assert result.stdout.splitlines() == list(map(str, files))
