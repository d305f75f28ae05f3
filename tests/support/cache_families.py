"""One tiny model for each way in which a family differs from a dense one under the scheduler."""

from . import expert_cases, tiny, window_cases
from .model_cases import QWEN3_5

LONG = {"max_position_embeddings": 2**20}
WITH_SNAPSHOTS = {
    "hybrid": QWEN3_5 | LONG | {"num_hidden_layers": 4},
    "windowed": window_cases.TINY["qwen2"] | LONG | {"sliding_window": 37},
    "window-only": window_cases.TINY["mistral"] | LONG,
}
OTHERS = {
    "gemma4": (window_cases, window_cases.TINY["gemma4-26b"] | {"tie_word_embeddings": False}),
    "experts": (expert_cases, expert_cases.TINY["qwen3-moe"][0]),
}
FAMILIES = [*WITH_SNAPSHOTS, *OTHERS]


def write_stammerer(folder, family):
    if family in WITH_SNAPSHOTS:
        return tiny.write_stammerer(folder, WITH_SNAPSHOTS[family])
    cases, changes = OTHERS[family]
    return tiny.write_stammerer(folder, changes, weights=cases.random_weights(tiny.BASE | changes))


def sequence_bytes(client, n_tokens):
    """The smallest pool that a sequence of this length fits in."""
    plan, kv = client.call("plan", context=n_tokens), client.call("status")["kv"]
    return plan["sequence_bytes"] if plan["snapshot_bytes"] else n_tokens * kv["page_bytes"] // 16
