"""Default sizes under a control group's limit, and under ulimit."""

import subprocess

import pytest

from support import tiny
from support.daemon import run_daemon
from support.paths import BUILD, SANITIZED
from support.sessions import bits, ok
from support.tenants import ASK

PROMPT = ASK | {"tokens": tiny.random_ids("prompt", 50)}


def daemon_after(folder, script, *flags, wrapper=""):
    """A daemon with its default pool, started by a shell that first runs `script`."""
    program = folder / "kvserved"
    (folder / "inner").write_text(f'{script} && exec "{BUILD}/kvserved" "$@"')
    program.write_text(f'#!/bin/sh\nexec {wrapper} sh "{folder}/inner" "$@"')
    program.chmod(0o755)
    return run_daemon(program, "--backend", "cpu", "--threads", 2, *flags)


def in_cgroup(folder, limit, *flags):
    """The daemon sees this limit on its control group. Nothing enforces it."""
    wrapper = "unshare --map-root-user --mount"
    script = f"mount -t tmpfs none /sys/fs/cgroup && echo {limit} >/sys/fs/cgroup/memory.max"
    probe = f"grep -q ^0:: /proc/self/cgroup && {wrapper} sh -c '{script}'"
    if subprocess.run(probe, shell=True, capture_output=True).returncode != 0:
        pytest.skip("needs user namespaces and cgroup v2")
    return daemon_after(folder, script, *flags, wrapper=wrapper)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    top = tmp_path_factory.mktemp("pair")
    shape = {"hidden_size": 128, "intermediate_size": 512}
    return [str(tiny.write_model(top / str(n), shape | {"rope_theta": n})) for n in (100, 1000)]


@pytest.mark.parametrize(("n_weights", "n_resident"), [(2.4, 1), (3.2, 2)])
def test_the_weights_and_default_pools_of_two_models_stay_within_the_limit(
    serve, tmp_path, pair, n_weights, n_resident
):
    (alone,) = ok(serve("--model", pair[0]).connect(), "status")["models"]
    limit = int(n_weights * alone["weight_bytes"])
    with in_cgroup(tmp_path, limit) as daemon:
        client = daemon.connect()
        for name in pair:
            client.generate(**PROMPT, model=name)
        status = ok(client, "status")
    weights = sum(model["weight_bytes"] for model in status["models"])
    pools = sum(model["kv"]["pages"] * model["kv"]["page_bytes"] for model in status["models"])
    assert weights + min(pools, status["kv_memory_bytes"]) <= 0.9 * limit
    assert len(status["models"]) == n_resident


needs_address_space = pytest.mark.skipif(SANITIZED, reason="sanitizers map terabytes")


@needs_address_space
@pytest.mark.parametrize("limit", ["-v 400000", "-v 2000000", "-d 400000"])
def test_models_load_under_ulimit_as_planned(serve, tmp_path, pair, limit):
    free = serve().connect()
    with daemon_after(tmp_path, f"ulimit -s 8192 && ulimit {limit}") as daemon:
        client = daemon.connect()
        for name in pair * 2:
            assert ok(client, "plan", model=name)["fits"]
            assert bits([client.generate(**PROMPT, model=name)]) == bits(
                [free.generate(**PROMPT, model=name)]
            )


@needs_address_space
def test_what_ulimit_leaves_no_room_for_is_planned_and_refused_so(tmp_path, pair):
    with daemon_after(tmp_path, "ulimit -s 8192 && ulimit -v 150000") as daemon:
        client = daemon.connect()
        assert not ok(client, "plan", model=pair[0])["fits"]
        assert "ulimit -v" in client.call("generate", **PROMPT, model=pair[0])["message"]
