"""Waiting for a daemon to be in some state."""

import time


def status_when(client, condition):
    """Each round trip waits for the daemon, so this needs no sleep."""
    deadline = time.monotonic() + 120
    while not condition(status := client.call("status")):
        assert time.monotonic() < deadline, status
    kv = status["kv"]
    assert kv["free"] + kv["cached"] + kv["pinned"] + kv["active"] == kv["pages"]
    return status


def is_idle(status):
    return status["running"] == status["waiting"] == status["kv"]["active"] == 0


def tenant_in(status, user):
    (tenant,) = [tenant for tenant in status["tenants"] if tenant["uid"] == user.uid]
    return tenant
