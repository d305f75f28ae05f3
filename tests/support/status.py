"""Waits for a daemon to reach a state, by polling `status`."""

import time


def status_when(client, condition):
    """Returns the first status that meets `condition`. Backs off, to leave the daemon the CPU."""
    start = time.monotonic()
    while not condition(status := client.call("status")):
        del client.events[status["id"]]
        waited_s = time.monotonic() - start
        assert waited_s < 120, status
        time.sleep(min(waited_s / 10, 0.01))
    kv = status["kv"]
    assert kv["free"] + kv["cached"] + kv["pinned"] + kv["active"] == kv["pages"]
    return status


def states(status):
    return [it["state"] for it in status["requests"] if it["op"] == "generate"]


def is_idle(status):
    return status["running"] == status["waiting"] == status["kv"]["active"] == 0


def preempts(client, work):
    """Whether `work` causes a preemption.

    It is tried up to 10 times, because on a busy machine its requests may not overlap.
    """
    for _ in range(10):
        work()
        if client.call("status")["preemptions"] > 0:
            return True
    return False


def tenant_in(status, user):
    (tenant,) = [tenant for tenant in status["tenants"] if tenant["uid"] == user.uid]
    return tenant
