"""Compares logprobs with the cpu back end's, on a few layers of a model at their real size.

The self-test's matrices are too small to reach every tile shape, split or large offset. Here the
GPU generates at several batch sizes and scores a long text, and the CPU scores the same tokens.
The weights give the logits a spread of about 1, so a wrong matrix moves a logprob by about as much.
"""

import math
import random

from bench.bundle import weights
from bench.bundle.models import Model
from bench.bundle.stage import Stage, checked
from tests.support.daemon import Client

TOLERANCE = 0.25
SAMPLED = {"temperature": 1, "top_k": 0, "logprobs": True, "ignore_eos": True, "cache": False}

# Tokens, and the logprobs of the last of them.
Sample = tuple[list[int], list[float]]


def score(client: Client, tokens: list[int]) -> list[float]:
    (reply,) = checked([client.call("score", tokens=tokens)])
    return list(reply["logprobs"])


def generate(client: Client, prompts: list[list[int]], n_out: int) -> list[Sample]:
    """Keeps the batch's first, middle and last streams, which is all that the CPU has time for."""
    requests = [SAMPLED | {"tokens": p, "max_tokens": n_out, "seed": p[0]} for p in prompts]
    replies = checked(client.generate_all(requests))
    kept = sorted({0, len(prompts) // 2, len(prompts) - 1})
    return [(prompts[i] + replies[i]["tokens"], replies[i]["logprobs"]) for i in kept]


def largest_gap(reference: Client, samples: list[Sample]) -> float:
    gaps = [
        abs(got - expected)
        for tokens, logprobs in samples
        for got, expected in zip(logprobs, score(reference, tokens)[-len(logprobs) :], strict=True)
    ]
    return max(math.inf if math.isnan(gap) else gap for gap in gaps)


def check(stage: Stage, model: Model) -> None:
    model, rng = model.changed(num_hidden_layers=model.n_checked_layers), random.Random(0)
    flags = ["--model", weights.write(stage.scratch, model), "--context", 4096]
    batch_sizes, n_out = stage.sized([1, 5, 16, 40, 64, 256], [1, 9]), stage.sized(8, 3)

    with stage.serve(*flags, "--max-seqs", batch_sizes[-1]) as daemon:
        client = daemon.connect()
        decodes = [
            sample
            for n in batch_sizes
            for sample in generate(client, [model.prompt(rng, 3) for _ in range(n)], n_out)
        ]
        ((text, logprobs),) = generate(client, [model.prompt(rng, stage.sized(600, 40))], n_out)
        prefill = text, score(client, text)[:-n_out] + logprobs

    backend = "cpu" if stage.on_gpu else "ref"
    with stage.serve(*flags, "--backend", backend) as daemon:
        for what, samples in [
            (f"1 to {batch_sizes[-1]} streams", decodes),
            (f"a text of {len(text)}", [prefill]),
        ]:
            gap = largest_gap(daemon.connect(), samples)
            stage.report_gap(f"{what}, from {backend}", gap, TOLERANCE)
