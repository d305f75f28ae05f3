"""Mixtures of experts, against what oracle/experts.py recorded from transformers."""

import json

import numpy as np
import pytest

from support import expert_cases as cases
from support import gguf_files as files
from support import tiny
from support.kvctl import Kvctl
from support.paths import DATA, SANITIZED, real_model
from support.replies import CPU_FLAGS, ISAS, check_tiny, count_greedy_like_transformers

EXPECTED = json.loads((DATA / "experts.json").read_text())


def write_case(folder, name, **changes):
    own, *storage = cases.TINY[name]
    return cases.write_model(folder, own | changes, *storage)


def convert_case(folder, name, fused=False):
    return cases.convert(write_case(folder, name), *cases.TINY[name][:2], fused)


@pytest.mark.parametrize("isa", [*ISAS, "ref"])
@pytest.mark.parametrize("name", cases.TINY)
def test_a_folder_answers_as_transformers_does(serve, tmp_path, name, isa):
    if ISAS.get(isa) and ISAS[isa] not in CPU_FLAGS:
        pytest.skip(f"this processor has no {isa}")
    flags = ["--backend", "ref"] if isa == "ref" else ["--isa", isa]
    check_tiny(serve("--model", write_case(tmp_path, name), *flags).connect(), name, EXPECTED[name])


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("name", cases.TINY_IN_GGUF)
def test_a_gguf_file_answers_as_transformers_does(serve, tmp_path, name, fused):
    path = files.write(tmp_path / "a.gguf", *convert_case(tmp_path, name, fused))
    check_tiny(serve("--model", path).connect(), name, EXPECTED[name])


@pytest.mark.skipif(SANITIZED, reason="a model of 1B parameters is too slow under a sanitizer")
def test_real_granite_is_greedy_like_transformers(serve):
    client = serve("--model", real_model(cases.GRANITE_MOE)).connect()
    assert (
        count_greedy_like_transformers(client, cases.GRANITE_CONVERSATIONS, EXPECTED["real"]) > 48
    )


@pytest.mark.parametrize("name", cases.TINY)
def test_plan_counts_experts_from_the_config_alone(serve, tmp_path, name):
    config, kind = tiny.BASE | cases.TINY[name][0], cases.TINY[name][1]
    daemon = serve("--model", write_case(tmp_path / "whole", name))
    client = daemon.connect()
    dtype = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}[kind]
    (tmp_path / "config.json").write_text(json.dumps(config | {"dtype": dtype}))
    plan = client.call("plan", model=str(tmp_path))
    assert plan["weight_bytes"] == client.call("status")["models"][0]["weight_bytes"]

    n_all = sum(values.size for values in cases.random_weights(config).values())
    n_experts, hidden = cases.sizes(config)
    n_idle = (n_experts - config.get("num_experts_per_tok", 2)) * len(cases.expert_layers(config))
    n_active = n_all - n_idle * 3 * hidden * config["hidden_size"]
    assert (plan["parameters"], plan["active_parameters"]) == (n_all, n_active)
    printed = Kvctl(KVSERVED_SOCKET=daemon.path)("plan", tmp_path)
    assert f"{n_all} parameters, {n_active} active" in printed.decode()


def test_quantising_at_load_leaves_routers_alone(serve, tmp_path):
    """Each router's rows differ by less than a step of q8_0, and yet decide the reply."""
    changes = cases.TINY["qwen3-moe"][0]
    weights, client, replies = cases.random_weights(tiny.BASE | changes), None, []
    for sign in (1, -1):
        routers = {
            name: 1 + sign * values / 1000
            for name, values in weights.items()
            if name.endswith("mlp.gate.weight")
        }
        folder = tiny.write_model(tmp_path / str(sign), changes, "F32", weights=weights | routers)
        client = client or serve("--weights", "q8_0").connect()
        ids = tiny.random_ids("routers", 30)
        replies.append(client.call("score", model=str(folder), tokens=ids)["logprobs"])
    assert np.abs(np.subtract(*replies)).mean() > 0.2


def test_a_file_takes_about_its_own_size_in_memory(serve, tmp_path):
    """With Gemma 4's expert width, which is not a whole number of K-quant blocks."""
    changes = cases.QWEN | {"hidden_size": 256, "moe_intermediate_size": 704, "num_experts": 512}
    changes |= {"num_experts_per_tok": 10, "num_hidden_layers": 1}
    shapes = dict(cases.qwen_gguf_shapes(tiny.BASE | changes))
    dense = {name: tiny.noise(name, shape) for name, shape in shapes.items() if len(shape) < 3}
    keys, tensors = files.convert(tiny.write_model(tmp_path, changes, weights=dense), "F32", dense)
    for name in shapes.keys() - dense.keys():
        kind = "Q5_0" if "down" in name else "Q4_K"
        number, _, raw = files.random_blocks(name, kind, shapes[name][1:], 1 / 16)
        tensors[files.tensor_name(name)] = number, shapes[name], raw * shapes[name][0]
    path = files.write(tmp_path / "a.gguf", keys, tensors)
    daemon = serve("--model", path)
    client = daemon.connect()
    assert client.generate(tokens=tiny.random_ids("wide", 300), max_tokens=2)["tokens"]
    assert client.call("status")["models"][0]["weight_bytes"] < 1.01 * path.stat().st_size
    assert SANITIZED or daemon.memory_bytes("VmHWM") < 1.1 * path.stat().st_size + 40e6
    path.unlink()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"num_experts_per_tok": 8}, "num_experts_per_tok is 8"),
        ({"num_experts": 2000}, "num_experts is 2000"),
        ({"mlp_only_layers": "all"}, "mlp_only_layers"),
        ({"decoder_sparse_step": 0}, "decoder_sparse_step is 0"),
        ({"hidden_act": "gelu"}, "'gelu'"),
        ({"moe_intermediate_size": 38}, "experts.0.gate_proj.weight as 37 x 40"),
    ],
)
def test_a_bad_config_is_refused_by_name(serve, tmp_path, changes, words):
    config = write_case(tmp_path, "qwen3-moe") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    error = serve().connect().call("generate", model=str(tmp_path), tokens=[1], max_tokens=1)
    assert words in error["message"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"qwen3moe.expert_used_count": None}, "expert_used_count is missing"),
        ({"qwen3moe.expert_weights_scale": 2.5}, "expert_weights_scale is 2.5"),
        ({"qwen3moe.expert_gating_func": 2}, "expert_gating_func is 2"),
        ({"blk.1.ffn_up_exps.weight": files.floats(np.ones((37, 7, 40)))}, "as 37 x 7 x 40"),
        ({"blk.1.ffn_up_exps.scale": files.floats(np.ones(7))}, "ffn_up_exps.scale"),
    ],
)
def test_a_bad_gguf_file_is_refused_by_name(serve, tmp_path, changes, words):
    keys, tensors = convert_case(tmp_path, "qwen3-moe")
    for name, value in changes.items():
        (tensors if name.startswith("blk") else keys)[name] = value
    path = files.write(tmp_path / "a.gguf", keys, tensors)
    assert words in serve().connect().call("plan", model=str(path))["message"]
