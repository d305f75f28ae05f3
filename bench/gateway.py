"""Measures the gateway's added time to first token, and an agent's prefix cache hit rate.

Run from the top of the source: python3 -m bench.gateway --help
"""

import argparse
import http.client
import json
import random
import socket
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.sessions import WORDS
from tests.support.daemon import Client, run_daemon
from tests.support.gateway import CHAT, Gateway, run_gateway

Request = dict[str, Any]
FILES = ["src/main.c", "src/naïve.c", "tests/run.sh", "README.md"]
ARGUMENTS = {
    "read_file": {
        "path": {"enum": FILES},
        "first_line": {"type": "integer", "minimum": 1, "maximum": 999},
    },
    "search": {"text": {"type": "string", "maxLength": 24}, "ignore_case": {"type": "boolean"}},
    "run_tests": {"path": {"enum": FILES}, "verbose": {"type": "boolean"}},
}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": f"Use this to {name.replace('_', ' ')}.",
            "parameters": {
                "type": "object",
                "properties": properties,
                "required": list(properties),
                "additionalProperties": False,
            },
        },
    }
    for name, properties in ARGUMENTS.items()
]


def text(rng: random.Random, n_words: int) -> str:
    """Random words, each of which is one token."""
    return " ".join(rng.choices(WORDS, k=n_words))


def time_socket(client: Client, request: Request) -> float:
    start = time.perf_counter()
    number = client.send("generate", **request, tool_choice="auto")
    client.wait(number, "token")
    elapsed = time.perf_counter() - start
    if (done := client.wait(number))["event"] != "done":
        raise RuntimeError(done)
    client.events.clear()
    return elapsed


def time_http(gateway: Gateway, end: socket.socket, request: Request) -> float:
    """Seconds to the first token. The headers arrive with it, and are parsed after the timing."""
    start = time.perf_counter()
    end.sendall(gateway.encode(CHAT, request | {"stream": True}))
    first = end.recv(1 << 16, socket.MSG_PEEK)
    elapsed = time.perf_counter() - start
    with http.client.HTTPResponse(end) as response:
        response.begin()
        if b"[DONE]" not in response.read() or first.count(b'"content"') < 2:
            raise RuntimeError(f"the first bytes had no token: {first!r}")
    return elapsed


def first_token(gateway: Gateway, client: Client, n_words: int, rounds: int) -> None:
    """Compares HTTP with the socket on a cached prompt, where the model adds little noise."""
    rng = random.Random(n_words)
    roles = ["user", "assistant"] * (n_words // 200) + ["user"]
    messages = [{"role": role, "content": text(rng, n_words // len(roles))} for role in roles]
    request = {"messages": messages, "max_tokens": 1, "temperature": 0}
    n_tokens = gateway.ok(CHAT, request)["usage"]["prompt_tokens"]

    def on_new_connection() -> float:
        start = time.perf_counter()
        with gateway.connect() as end:
            return time.perf_counter() - start + time_http(gateway, end, request)

    with gateway.connect() as kept:
        ways: dict[str, Callable[[], float]] = {
            "the socket": lambda: time_socket(client, request),
            "HTTP, kept open": lambda: time_http(gateway, kept, request),
            "HTTP, connecting": on_new_connection,
        }
        times: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(rounds):
            for name in rng.sample(list(ways), len(ways)):
                times[name].append(1e3 * ways[name]())

    print(f"first token of a cached prompt of {n_tokens} tokens, median of {rounds}:")
    direct = times.pop("the socket")
    print(f"  {'the socket':18}{statistics.median(direct):7.2f} ms")
    for name, own in times.items():
        low, added, high = statistics.quantiles(a - b for a, b in zip(own, direct, strict=True))
        ratio = statistics.median(own) / statistics.median(direct)
        spread = f"{added:+.2f} ms (quartiles {low:+.2f} and {high:+.2f})"
        print(f"  {name:18}{statistics.median(own):7.2f} ms, {ratio:.3f}x: {spread}")


def reserialise(call: Request, turn: int) -> None:
    """Rewrites a call's arguments in a different JSON style each turn, as some clients do."""
    arguments = dict(reversed(json.loads(call["function"]["arguments"]).items()))
    styles: list[Request] = [{"separators": (",", ":")}, {"indent": 2}, {"sort_keys": True}]
    call["function"]["arguments"] = json.dumps(arguments, **styles[turn % len(styles)])


def agent(gateway: Gateway, key: str | None, n_turns: int) -> None:
    """Runs a tool-calling loop, and prints how much of each turn's history was cached.

    The history is the previous prompt and its reply, which the client sends again.
    """
    rng = random.Random(0)
    messages: list[Request] = [
        {"role": "system", "content": "You are a coding agent. " + text(rng, 300)},
        {"role": "user", "content": "Find out why the tests fail."},
    ]
    keys = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}
    shares, n_history, n_computed = [], 0, 0
    for turn in range(n_turns):
        own = {"messages": messages, "prompt_cache_key": key, "seed": turn, "temperature": 0.7}
        reply = gateway.ok(CHAT, keys | own)
        usage, message = reply["usage"], reply["choices"][0]["message"]
        n_cached = usage["prompt_tokens_details"]["cached_tokens"]
        if turn:
            shares.append(min(n_cached, n_history) / n_history)
        n_history = usage["total_tokens"]
        n_computed += usage["prompt_tokens"] - n_cached
        result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"]}
        messages += [message, result | {"content": text(rng, rng.randrange(20, 200))}]
        for call in (call for earlier in messages for call in earlier.get("tool_calls", [])):
            reserialise(call, turn)
    name = "with prompt_cache_key" if key else "without"
    print(
        f"  {name:22}least {min(shares):.1%}, median {statistics.median(shares):.1%};"
        f" {n_computed} prompt tokens computed, for a history of {n_history}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=200, help="0 skips the first token")
    parser.add_argument("--turns", type=int, default=20, help="0 skips the agent")
    args = parser.parse_args()
    with (
        run_daemon(args.build / "kvserved", "--model", args.model, "--weights", "q8_0") as daemon,
        run_gateway(args.build / "kvctl", "--socket", daemon.path) as gateway,
    ):
        client = daemon.connect()
        for n_words in (20, 4000) if args.rounds else ():
            first_token(gateway, client, n_words, args.rounds)
        if args.turns:
            print(f"of each resent history of {args.turns} turns, the share that was cached:")
            for key in (None, "agent"):
                client.call("cache_clear", all=True)
                agent(gateway, key, args.turns)


if __name__ == "__main__":
    main()
