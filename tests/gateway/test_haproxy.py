"""The shipped HAProxy configuration, in front of two gateways with a daemon each."""

import contextlib
import re
import shutil
import signal
import socket
import subprocess

import pytest

from support import tiny
from support.gateway import CHAT, COMPLETIONS, Endpoint
from support.gateways import FOREVER
from support.kvctl import system, user
from support.paths import SOURCE
from support.status import is_idle, states, status_when

pytest_plugins = ["support.gateways"]
pytestmark = pytest.mark.skipif(not shutil.which("haproxy"), reason="needs haproxy")


@pytest.fixture
def cluster(gateway_for, tmp_path, request):
    """Runs the configuration, with only its addresses and user changed.

    The fixture's parameter is the first daemon's expected exit status.
    """
    model = tiny.write_talker(tmp_path / "model", {"max_position_embeddings": 2**20})
    flags = ["--key-file", tmp_path / "key", "--keep-alive", "1s"]
    nodes = [gateway_for(model, *flags, status=n) for n in (getattr(request, "param", 0), 0)]
    text = (SOURCE / "client" / "gateway" / "haproxy.cfg").read_text()
    text = re.sub(r"(?m)^ +(user|group) haproxy\n", "", text)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        text = text.replace("127.0.0.1:8080", f"fd@{listener.fileno()}")
        for i, node in enumerate(nodes, 1):
            text = text.replace(f"192.0.2.{i}:8090", "{}:{}".format(*node.address))
        assert "192.0.2." not in text
        (tmp_path / "haproxy.cfg").write_text(text)
        words = ["haproxy", "-dW", "-db", "-f", tmp_path / "haproxy.cfg"]
        proxy = subprocess.Popen(
            words, pass_fds=[listener.fileno()], stderr=subprocess.PIPE, text=True
        )
        front = Endpoint("http://{}:{}".format(*listener.getsockname()), nodes[0].key)
    with proxy:
        try:
            front.nodes, front.log = nodes, proxy.stderr
            front.ok("/health")
            yield front
        finally:
            proxy.kill()


def n_prompt_tokens(node):
    return sum(tenant["prompt_tokens"] for tenant in node.client.call("status")["tenants"])


class Conversation:
    """One client's conversation. All have the same system message, as an agent's would."""

    def __init__(self, number, kind):
        opening = f'{number} is "my" number \\ 数 / ' + "x" * 40
        self.keys = {"max_tokens": 4, "temperature": 0}
        self.messages = system("You are one of many.") + user(opening)
        self.n_before = 0
        if kind == "key":  # The messages alone would not tell these apart.
            self.keys["prompt_cache_key"] = f"会話 {number}"
            self.messages[1:1] = user("The same for all.") + [{"role": "assistant", "content": ""}]
        elif kind == "parts":
            self.messages[1]["content"] = [{"type": "text", "text": opening}]
        elif kind == "bare":
            del self.messages[0]

    def take_turn(self, front):
        """Sends one more turn, and returns whether the earlier history was cached."""
        reply = front.ok(CHAT, {"messages": self.messages} | self.keys)
        self.messages += [reply["choices"][0]["message"], *user("Go on, and at some length. " * 3)]
        n_cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        is_warm = n_cached > self.n_before - 16
        self.n_before = reply["usage"]["prompt_tokens"]
        return is_warm


# An odd number of conversations, so that round-robin balancing would move each of them.
@pytest.mark.parametrize("kind", ["key", "plain", "parts", "bare"])
def test_conversations_are_spread_and_stay_warm(cluster, kind):
    conversations = [Conversation(number, kind) for number in range(5)]
    for _ in range(4):
        assert [it.take_turn(cluster) for it in conversations] == [True] * 5
    assert all(n_prompt_tokens(node) > 0 for node in cluster.nodes)


def test_a_key_is_found_after_a_long_history(cluster):
    for number in (0, 1, 0, 0, 1, 1):
        body = {"prompt": "a" * (1 + number), "max_tokens": 1, "user": "x" * 700_000}
        cluster.ok(COMPLETIONS, body | {"prompt_cache_key": str(number)})
    assert sorted(n_prompt_tokens(node) for node in cluster.nodes) == [3 * 2, 3 * 3]


@pytest.mark.parametrize("cluster", [-signal.SIGKILL], indirect=True)
def test_conversations_go_on_when_a_daemon_is_killed(cluster):
    conversations = [Conversation(n, "key" if n % 3 else "plain") for n in range(5)]
    for it in conversations * 2:
        it.take_turn(cluster)
    cluster.nodes[0].daemon.process.kill()
    cluster.nodes[0].daemon.process.wait()

    # No health check has failed yet, so each request for the dead daemon is retried on the other.
    assert {it.take_turn(cluster) for it in conversations} == {True, False}
    assert all(it.take_turn(cluster) for it in conversations)
    assert any("gateways/one is DOWN" in line for line in cluster.log)
    assert all(it.take_turn(cluster) for it in conversations)


@pytest.mark.parametrize("cluster", [-signal.SIGKILL], indirect=True)
def test_a_request_in_flight_moves_too(cluster):
    first, second = cluster.nodes
    ends = [cluster.send(COMPLETIONS, FOREVER | {"prompt_cache_key": key}) for key in "ab"]
    for node in cluster.nodes:
        status_when(node.client, lambda status: status["running"] == 1)
    first.daemon.process.kill()
    status_when(second.client, lambda status: status["running"] == 2)
    for end in ends:
        end.close()
    status_when(second.client, is_idle)


def test_an_endless_stream_passes_and_so_does_a_hang_up(cluster):
    def running():
        return [node for node in cluster.nodes if states(node.client.call("status"))]

    with cluster.send(COMPLETIONS, FOREVER | {"stream": True}) as end, end.makefile("rb") as lines:
        assert any(line.startswith(b"data: ") for line in lines)
        (node,) = running()
    status_when(node.client, lambda status: is_idle(status) and not states(status))

    with cluster.send(COMPLETIONS, {"prompt": "a" * 500_000}):
        status_when(node.client, lambda status: status["running"] == 1)
    status_when(node.client, is_idle)
    assert cluster(CHAT, {}, Authorization=None).status == 401


def test_one_address_cannot_take_every_connection(cluster):
    def is_served(source):
        try:  # The reset may come before connect() has returned.
            end = stack.enter_context(socket.create_connection(cluster.address, 60, (source, 0)))
            end.sendall(cluster.encode("/health"))
            return end.recv(12) == b"HTTP/1.1 200"
        except ConnectionError:
            return False

    with contextlib.ExitStack() as stack:
        assert [is_served("127.0.0.2") for _ in range(130)] == [True] * 128 + [False] * 2
        assert is_served("127.0.0.3")


def test_a_few_bytes_of_a_stream_are_not_held_back(cluster):
    """If the proxy buffered the stream, keep-alives would take hours to fill its buffer."""
    with cluster.send(COMPLETIONS, {"prompt": "a" * 500_000, "stream": True}) as end:
        assert b": keep-alive\n" in end.makefile("rb")
