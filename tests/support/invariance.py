"""Requests of awkward sizes and with every kind of sampling, some of which share prefixes."""

import random


def make_requests():
    rng = random.Random(20)
    shared = [rng.randrange(256) for _ in range(300)]
    requests = []
    for size in [1, 15, 16, 17, 100, 250, 256, 257, 290, 520, 40, 64]:
        own = [rng.randrange(256) for _ in range(size)]
        sampling = rng.choice(
            [
                {"temperature": 0},
                {"temperature": 1.2},
                {"temperature": 0.9, "top_k": 30, "top_p": 0.9, "frequency_penalty": 0.4},
                {"temperature": 1.0, "min_p": 0.02, "repeat_penalty": 1.3},
            ]
        )
        tokens = (shared[: rng.randrange(size)] + own)[:size]
        requests.append(
            {"tokens": tokens, "max_tokens": 90, "seed": rng.randrange(2**40), **sampling}
            | {"logprobs": True, "ignore_eos": True}
        )
    return requests


REQUESTS = make_requests()
