"""The gateway's key is never sent to a port that another user owns."""

import contextlib
import errno
import json
import os
import pwd
import socket
import subprocess
import sys

import pytest

from support.gateway import TIMEOUT_S, Endpoint, read_reply
from support.kvctl import PIPES, Kvctl
from support.paths import BUILD

pytest_plugins = ["support.gateways"]

OTHER_UID = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act for another user")


def tcp_socket(host):
    if ":" not in host:
        return socket.socket()
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("needs IPv6")
    return socket.socket(socket.AF_INET6)


@pytest.fixture
def listen():
    """Gives a listening socket that belongs to a user."""
    with contextlib.ExitStack() as stack:

        def run(host, uid=OTHER_UID):
            server = stack.enter_context(tcp_socket(host))
            if host == "::":
                server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, True)
            os.fchown(server.fileno(), uid, -1)
            server.bind((host, 0))
            server.listen()
            return server

        yield run


@pytest.fixture
def kvctl(tmp_path):
    return Kvctl(XDG_STATE_HOME=tmp_path, KVSERVED_SOCKET=tmp_path / "none")


def assert_refused(process, name):
    with process:
        try:
            assert process.stdout.readline() == b""
            assert process.wait(TIMEOUT_S) == 1
        finally:
            process.kill()
        message = process.stderr.read().decode()
    assert f"another user, {name}," in message and "--listen" in message


@needs_root
@pytest.mark.parametrize("flags", [[], ["--print-key"]], ids=["serve", "print"])
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("127.0.0.1", "127.0.0.1"),
        ("127.0.0.1", "localhost"),
        ("127.0.0.2", "0.0.0.0"),
        ("0.0.0.0", "127.0.0.2"),
        ("::1", "[::1]"),
        ("::1", "127.0.0.1"),
        ("::", "127.0.0.1"),
        ("::ffff:127.0.0.1", "127.0.0.1"),
    ],
)
def test_another_users_port_is_refused_by_name(kvctl, listen, flags, theirs, ours):
    port = listen(theirs).getsockname()[1]
    process = kvctl.start("gateway", *flags, f"--listen={ours}:{port}")
    assert_refused(process, pwd.getpwuid(OTHER_UID).pw_name)


@needs_root
def test_a_user_without_a_name_is_given_by_number(kvctl, listen):
    port = listen("127.0.0.1", uid=54321).getsockname()[1]
    assert_refused(kvctl.start("gateway", "--print-key", "--json", f"--listen={port}"), "uid 54321")


@needs_root
def test_the_default_port_is_checked(kvctl):
    """Runs in a network namespace, so that the default port is free."""
    script = (
        "import os, socket, sys; server = socket.create_server(('', 8090));"
        f"os.fchown(server.fileno(), {OTHER_UID}, -1); server.set_inheritable(True);"
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("needs network namespaces")
    command = ["unshare", "--net", sys.executable, "-c", script, BUILD / "kvctl", "gateway"]
    process = subprocess.Popen([*command, "--print-key"], env=kvctl.env, **PIPES)
    assert_refused(process, pwd.getpwuid(OTHER_UID).pw_name)


@needs_root
def test_another_users_socket_at_another_address_is_no_obstacle(kvctl, listen):
    port = listen("127.0.0.2").getsockname()[1]
    assert kvctl("gateway", "--print-key", f"--listen={port}").startswith(b"kv-")


def test_the_key_is_printed_for_the_users_own_port(kvctl, start_gateway):
    assert kvctl("gateway", "--print-key", f"--listen={start_gateway().address[1]}").startswith(
        b"kv-"
    )


@pytest.mark.parametrize("reuse", [False, True])
@pytest.mark.parametrize(("ours", "other"), [("127.0.0.1", "::1"), ("[::1]", "127.0.0.1")])
def test_nobody_can_take_the_other_address_of_localhost(start_gateway, ours, other, reuse):
    tcp_socket("::1").close()
    port = start_gateway(f"--listen={ours}:0").address[1]
    with tcp_socket(other) as late, pytest.raises(OSError) as refusal:
        late.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, reuse)
        late.bind((other, port))
        late.listen()
    assert refusal.value.errno == errno.EADDRINUSE


def activate(kvctl, server):
    """Starts a gateway as systemd does for a socket unit."""
    script = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" gateway --json --listen=0 3<&0 </dev/null'
    command = ["sh", "-c", script, BUILD / "kvctl"]
    return subprocess.Popen(command, stdin=server, env=kvctl.env, **PIPES)


def test_a_socket_unit_keeps_the_port_across_a_restart(kvctl, listen):
    server = listen("127.0.0.1", uid=os.geteuid())
    url = f"http://127.0.0.1:{server.getsockname()[1]}"
    for _ in range(2):
        with Endpoint(url, "wrong").send("/v1/models") as early, activate(kvctl, server) as process:
            try:
                assert json.loads(process.stdout.readline())["url"] == url
                assert read_reply(early).status == 401
            finally:
                process.terminate()
        assert process.returncode == 0


def test_a_passed_socket_must_be_a_tcp_listener(kvctl):
    with socket.socket(type=socket.SOCK_DGRAM) as datagrams, activate(kvctl, datagrams) as process:
        try:
            assert process.stdout.readline() == b""
            assert process.wait(TIMEOUT_S) == 1 and b"ListenStream" in process.stderr.read()
        finally:
            process.kill()
