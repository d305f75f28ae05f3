"""Checks that no bit of a reply depends on how the daemon came to compute it.

Each request is first run alone. Then it is batched, cached, chunked, preempted and drafted, and
the daemon's counters must show that this really happened.
"""

import itertools
import random
from typing import Any

from bench.bundle import weights
from bench.bundle.models import Model
from bench.bundle.stage import FAILED, OK, SKIPPED, Stage, checked
from tests.support import drafts
from tests.support.daemon import Client, Event

Request = dict[str, Any]
SAMPLINGS: list[Request] = [
    {"temperature": 0},
    {"temperature": 0.9, "top_p": 0.9},
    {"temperature": 1.1, "top_k": 30, "frequency_penalty": 0.4},
]
N_SHORT = 3  # The first requests have short prompts, and copies of them fill batches.
CHUNK_TOKENS = 37


def make_requests(stage: Stage, model: Model) -> list[Request]:
    rng = random.Random(0)
    sizes = stage.sized([1, 15, 17, 257, 1100, 2500], [1, 15, 17, 70])
    requests = [
        {"tokens": model.prompt(rng, size), **sampling}
        for size, sampling in zip(sizes, itertools.cycle(SAMPLINGS), strict=False)
    ]
    # Random weights repeat nothing, so rewards for repeating bring drafts about. The first reply
    # is one token throughout, and the second wanders among a few, so some of its drafts fail.
    few = model.prompt(rng, 6)
    requests += [
        {"tokens": model.prompt(rng, sizes[-2]), "temperature": 0, "presence_penalty": -100},
        {"tokens": rng.choices(few, k=100), "temperature": 0, "repeat_penalty": 0.01},
    ]
    common = {"max_tokens": stage.sized(64, 24), "logprobs": True, "ignore_eos": True}
    return [request | common | {"seed": i, "cache": False} for i, request in enumerate(requests)]


def first_difference(reply: Event, expected: Event) -> str | None:
    pairs = (zip(r["tokens"], r["logprobs"], strict=True) for r in (reply, expected))
    for i, (got, wanted) in enumerate(zip(*pairs, strict=True)):
        if got != wanted:
            size = expected["usage"]["prompt_tokens"]
            return f"token {i} after a prompt of {size} is {got}, and was {wanted}"
    return None


def one_by_one(client: Client, requests: list[Request]) -> list[Event]:
    return checked([client.call("generate", **request) for request in requests])


def check(stage: Stage, model: Model) -> None:
    requests, path = make_requests(stage, model), weights.path_in(stage.folder, model)

    def filled(items: list[Any], n: int) -> list[Any]:
        return items + [items[i % N_SHORT] for i in range(n - len(items))]

    def compare(what: str, replies: list[Event], n_times: int = 1, counted: str = "") -> None:
        """`n_times` is how often the daemon did what is under test, by its count of `counted`."""
        pairs = zip(checked(replies), filled(alone, len(replies)), strict=True)
        if differences := [text for pair in pairs if (text := first_difference(*pair))]:
            print(what, *differences, sep="\n  ")
            stage.report(what, f"{len(differences)} replies differ: {differences[0]}", FAILED)
        else:
            evidence = f"; {n_times:,} {counted}" if counted else ""
            stage.report(what, f"the same bits{evidence}", OK if n_times else SKIPPED)

    with stage.serve("--model", path, "--max-seqs", 256) as daemon:
        client = daemon.connect()
        alone = one_by_one(client, requests)
        compare("alone again", one_by_one(client, requests))
        for n in stage.sized([len(requests), 64, 256], [20]):
            compare(f"in a batch of {n}", client.generate_all(filled(requests, n)))
        caching = [request | {"cache": True} for request in requests]
        checked(client.generate_all(caching))
        replies = one_by_one(client, caching)
        compare("cached", replies, drafts.count(replies, "cached"), "tokens were hits")
        kv = client.call("status")["kv"]
        n_tokens = max(len(r["tokens"]) + r["max_tokens"] for r in requests) + 2 * kv["page_tokens"]
        n_bytes = client.call("plan", context=n_tokens)["sequence_bytes"]

    # This pool holds the longest request, but not a full batch of short ones with their replies.
    n_bytes = max(n_bytes, n_tokens // kv["page_tokens"] * kv["page_bytes"])
    cramped = ["--step-tokens", CHUNK_TOKENS, "--kv-memory", n_bytes]
    with stage.attempt("chunked and preempted"), stage.serve("--model", path, *cramped) as daemon:
        client = daemon.connect()
        compare(f"in chunks of {CHUNK_TOKENS}", one_by_one(client, requests))
        replies = client.generate_all(filled(requests, stage.sized(64, 20)))
        compare("preempted", replies, client.call("status")["preemptions"], "preemptions")

    with stage.serve("--model", path, "--speculate", "auto") as daemon:
        replies = one_by_one(daemon.connect(), requests)
        n_accepted, n_drafted = (drafts.count(replies, kind) for kind in ("accepted", "drafted"))
        compare("drafted", replies, n_accepted, f"of {n_drafted} drafted tokens were accepted")
