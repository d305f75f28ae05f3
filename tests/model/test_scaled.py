"""Weights whose scales are tensors of their own: FP8 and MXFP4 folders, and NVFP4's factors."""

import json
import subprocess

import numpy as np
import pytest

from support import gguf_files, model_cases, tiny, window_cases, window_gguf
from support import scaled_cases as cases
from support.gguf_cases import digest
from support.paths import BUILD, DATA

EXPECTED = json.loads((DATA / "scaled.json").read_text())


def read_tensor(*arguments):
    command = [BUILD / "tests/model/tensor", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True)
    return np.frombuffer(result.stdout, np.float32), result.stderr.decode()


def read_experts(folder, tensors):
    return read_tensor(cases.write(folder, {}, tensors), cases.NAME, *cases.SHAPE)


@pytest.mark.parametrize("kind", ["fp8", "mxfp4"])
def test_values_are_transformers(tmp_path, kind):
    values, _ = read_experts(tmp_path, cases.expert_tensors(kind))
    assert digest((values + 0).tobytes()) == EXPECTED[kind]


@pytest.mark.parametrize("backend", ["cpu", "ref"])
@pytest.mark.parametrize("case", cases.MODELS)
def test_fp8_model_answers_as_transformers_does(serve, tmp_path, case, backend):
    folder, expected = cases.write(tmp_path, *cases.model_tensors(case)), EXPECTED[case]
    client = serve("--model", folder, "--backend", backend).connect()
    ids = tiny.random_ids(expected["prompt"], expected["size"])
    got = client.generate(
        tokens=ids, max_tokens=model_cases.REPLY_SIZE, logprobs=True, ignore_eos=True
    )
    assert got["tokens"] == expected["tokens"]
    assert got["logprobs"] == pytest.approx(expected["logprobs"], abs=0.02)
    print(f"{case}: {np.abs(np.subtract(got['logprobs'], expected['logprobs'])).max():.4f}")


def test_gpt_oss_in_mxfp4_is_near_its_values_as_floats_in_both_containers(serve, tmp_path):
    config = window_cases.config_of("gpt-oss") | {"num_experts_per_tok": 5}  # No router has ties.
    floats = window_cases.random_weights(config)
    tensors, blocks = {name: ("F32", values) for name, values in floats.items()}, {}
    for name in [name for name in floats if name.endswith("_proj")]:
        n, columns, rows = floats[name].shape
        codes = cases.random_bytes(name, (n, rows, columns // 32, 16))
        scales = cases.random_bytes(f"{name} scales", codes.shape[:3]) // 128 + 121
        nibbles = np.stack([codes & 15, codes >> 4], -1).reshape(n, rows, -1, 32)
        raw = np.concatenate([scales[..., None], nibbles[..., :16] | nibbles[..., 16:] << 4], -1)
        blocks[name] = (gguf_files.TYPES["MXFP4"][0], (n, rows, columns), raw)
        path = gguf_files.write(tmp_path / "file", {}, {"a": (*blocks[name][:2], raw.tobytes())})
        floats[name] = read_tensor(path, "a")[0].reshape(n, rows, columns).swapaxes(1, 2)
        del tensors[name]
        tensors |= {f"{name}_blocks": ("U8", codes), f"{name}_scales": ("U8", scales)}

    twin = cases.write(tmp_path / "twin", config, {n: ("F32", v) for n, v in floats.items()})
    config_of_folder = config | {"quantization_config": {"quant_method": "mxfp4"}}
    folder = cases.write(tmp_path / "folder", config_of_folder, tensors)
    keys, converted = window_gguf.convert(twin, config)
    for name, (number, (n, rows, columns), raw) in blocks.items():
        parts = {"gate": raw[:, ::2], "up": raw[:, 1::2]} if "gate_up" in name else {"down": raw}
        for part, own in parts.items():
            tensor = (number, (n, rows // len(parts), columns), own.tobytes())
            converted[f"blk.{name.split('.')[2]}.ffn_{part}_exps.weight"] = tensor
    path = gguf_files.write(tmp_path / "a.gguf", keys, converted)

    cpu, ref = (serve("--backend", backend).connect() for backend in ["cpu", "ref"])

    def score(client, model):
        return client.call("score", model=str(model), tokens=tiny.random_ids("a", 30))["logprobs"]

    expected = score(cpu, twin)
    assert np.std(expected) > 0.5
    for client, model in [(cpu, folder), (ref, folder), (cpu, path)]:
        assert score(client, model) == pytest.approx(expected, abs=0.1)


ONES = np.ones((3, 2, 2), np.float32)
FAULTS = {
    "but no model.experts.down_proj_scale_inv": ("fp8", "_scale_inv", None),
    "in BF16, F16 or F32": ("fp8", "_scale_inv", ("U8", np.uint8(ONES))),
    "has 6 x 2 scales": ("fp8", "_scale_inv", ("F32", ONES)),
    "in another shape": ("fp8", "", ("F8_E4M3", np.uint8(ONES))),
    "lacks MXFP4 blocks and scales": ("mxfp4", "_scales", None),
    "gives, 3 x 200 x 288": ("mxfp4", "_blocks", ("U8", np.uint8(ONES))),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_in_the_scales_is_named(tmp_path, words):
    kind, suffix, tensor = FAULTS[words]
    tensors = cases.expert_tensors(kind) | {cases.NAME + suffix: tensor}
    values, message = read_experts(tmp_path, {n: t for n, t in tensors.items() if t})
    assert values.size == 0 and words in message


def test_each_nvfp4_expert_has_its_own_factor(tmp_path):
    number, _, raw = gguf_files.random_blocks("a", "NVFP4", (3 * 5, 128))

    def read(factors):
        tensors = {"a.weight": (number, (3, 5, 128), raw), "a.scale": factors}
        return read_tensor(gguf_files.write(tmp_path / "file", {}, tensors), "a.weight")

    factors = np.float32([0.5, 3, 2**-9])
    plain, scaled = (read(f)[0].reshape(3, -1) for f in (None, gguf_files.floats(factors)))
    assert plain.any() and np.array_equal(scaled, plain * factors[:, None])
    assert "a.scale must have one float for each matrix" in read(gguf_files.floats(factors[:2]))[1]
