"""At 32k tokens, a windowed model's KV is within 1.25 times what its layers need."""

import json

import pytest

from support import tiny
from support.cache_families import LONG, WITH_SNAPSHOTS
from support.sessions import ok
from support.status import is_idle, status_when
from support.window_cases import FULL, GEMMA3, GEMMA4, GPT_OSS, SLIDING


def test_a_long_prompt_keeps_little_more_than_its_windows(serve, tmp_path):
    """As in Gemma 3, five layers in six have a window. Tiny heads keep attention cheap."""
    n_tokens, window = 32768, 1024
    shape = {"num_hidden_layers": 6, "sliding_window": window, "head_dim": 2}
    shape |= {"num_attention_heads": 1, "num_key_value_heads": 1, "hidden_size": 8}
    shape["layer_types"] = ["sliding_attention"] * 5 + ["full_attention"]
    folder = tiny.write_model(tmp_path / "model", WITH_SNAPSHOTS["window-only"] | shape)
    client = serve("--model", folder).connect()
    client.generate(tokens=tiny.random_ids("long", n_tokens), max_tokens=1)
    kv = status_when(client, is_idle)["kv"]
    # The pool never shrinks, so this is the peak, and includes the snapshots that stay cached.
    ratio = kv["committed_bytes"] / (kv["page_bytes"] * (n_tokens + 5 * window) / 16)
    print(f"{ratio:.3f} times what the layers need")
    assert 1 <= ratio <= 1.25


def gemma4(n_layers, period, **keys):
    kinds = [FULL if (i + 1) % period == 0 else SLIDING for i in range(n_layers)]
    sizes = {"num_hidden_layers": n_layers, "head_dim": 256, "global_head_dim": 512}
    return GEMMA4 | sizes | {"layer_types": kinds} | keys


def kv_shape(n_layers, n_kv_heads, head_dim, window):
    sizes = {"num_hidden_layers": n_layers, "num_key_value_heads": n_kv_heads}
    return sizes | {"head_dim": head_dim, "sliding_window": window}


# The KV shapes of published models, and a token's keys in all full and in all window layers.
LARGE = {"attention_k_eq_v": True, "sliding_window": 1024}
PUBLISHED = {
    "gemma3-1b": (GEMMA3 | kv_shape(26, 1, 256, 512), 4 * 256, 22 * 256),
    "gemma3-27b": (GEMMA3 | kv_shape(62, 16, 128, 1024), 10 * 2048, 52 * 2048),
    "gemma4-e2b": (
        gemma4(35, 5, num_key_value_heads=1, num_kv_shared_layers=20, sliding_window=512),
        3 * 512,
        12 * 256,
    ),
    "gemma4-26b": (
        gemma4(30, 6, num_key_value_heads=8, num_global_key_value_heads=2, **LARGE),
        5 * 1024,
        25 * 2048,
    ),
    "gemma4-31b": (
        gemma4(60, 6, num_key_value_heads=16, num_global_key_value_heads=4, **LARGE),
        10 * 2048,
        50 * 4096,
    ),
    "gpt-oss-20b": (GPT_OSS | kv_shape(24, 8, 64, 128), 12 * 512, 12 * 512),
    "mistral-7b": ({"model_type": "mistral"} | kv_shape(32, 8, 128, 4096), 0, 32 * 1024),
}


@pytest.mark.parametrize("step_tokens", [256, 4096])
def test_published_shapes_need_little_more_than_their_windows(serve, model, tmp_path, step_tokens):
    client = serve("--model", model, "--step-tokens", step_tokens).connect()
    for name, (shape, n_full, n_window) in PUBLISHED.items():
        (tmp_path / name).mkdir()
        config = tiny.BASE | LONG | shape | {"num_attention_heads": 32}
        (tmp_path / name / "config.json").write_text(json.dumps(config))
        n_needed = 2 * 2 * (32768 * n_full + shape["sliding_window"] * n_window)
        ratio = ok(client, "plan", model=str(tmp_path / name), context=32768)["kv_bytes"] / n_needed
        print(f"{name}: {ratio:.3f} times what the layers need")
        assert 1 <= ratio <= 1.25
