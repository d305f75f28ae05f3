"""The whole daemon on CUDA, under the SIMT emulator."""

import contextlib
import json
import os
import random
import re
import subprocess

import jsonschema
import numpy as np
import pytest

from support import expert_cases, gguf_files, schemas, sessions, tiny, window_cases
from support import model_cases as cases
from support.daemon import run_daemon
from support.drafts import is_tested
from support.paths import BUILD, DATA, SANITIZED
from support.replies import check_tiny
from support.status import preempts

DAEMON = BUILD / "tests" / "kvserved-simt"
pytestmark = pytest.mark.skipif(not DAEMON.exists(), reason="built without CUDA")

EXPECTED = json.loads((DATA / "models.json").read_text())
SMALL = ["--backend", "cuda", "--max-seqs", 4, "--step-tokens", 24]
ASK = {"max_tokens": 12, "logprobs": True, "ignore_eos": True}


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setenv("SIMT_SKIP_SELF_TEST", "1")
    with contextlib.ExitStack() as stack:

        def run(*flags, status=0, clock=None):
            env = clock and os.environ | clock.env
            daemon = stack.enter_context(run_daemon(DAEMON, *SMALL, *flags, status=status, env=env))
            if clock:
                stack.callback(clock.run)  # A daemon needs its timers to stop.
            return daemon

        yield run


def assert_agree(got, expected, tolerance):
    """Up to and including the first token that differs, where both are then as likely."""
    pairs = list(zip(got["tokens"], expected["tokens"], strict=True))
    n = next((i + 1 for i, (a, b) in enumerate(pairs) if a != b), len(pairs))
    assert got["logprobs"][:n] == pytest.approx(expected["logprobs"][:n], abs=tolerance)
    return n


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("qwen2-yarn", 0.02),
        ("llama-mqa-biased", 0.15),
        ("smollm2-tied", 0.15),
        ("qwen3", 0.15),
        ("qwen3.5-listed", 0.02),
        ("smollm3-listed", 0.02),
        ("ministral3-text", 0.02),
        ("phi4-mini", 0.02),
        ("granite", 0.15),
    ],
)
def test_logprobs_are_transformers(serve, tmp_path, name, tolerance):
    folder = tiny.write_model(tmp_path, *cases.TINY[name])
    client = serve("--model", folder, "--kv-memory", "1M").connect()
    replies = EXPECTED[name][:2]
    asks = [ASK | {"tokens": tiny.random_ids(reply["prompt"], reply["size"])} for reply in replies]
    results = client.generate_all(asks)
    assert sum(assert_agree(*pair, tolerance) for pair in zip(results, replies, strict=True)) > 12


@pytest.mark.parametrize(
    "name", ["mistral", "gemma3-older-keys", "gemma4-e2b", "gemma4-26b", "gpt-oss"]
)
def test_windowed_logprobs_are_transformers(serve, tmp_path, name):
    config = window_cases.config_of(name)
    config.pop("wrapper", None)
    folder = tiny.write_model(tmp_path, config, "F16", weights=window_cases.random_weights(config))
    client = serve("--model", folder, "--kv-memory", "1M").connect()
    expected = json.loads((DATA / "windows.json").read_text())[name]
    ids = tiny.random_ids(expected["text"], window_cases.text_size(config))[:70]
    got = client.call("score", tokens=ids)["logprobs"][:: window_cases.STRIDE]
    assert got == pytest.approx(expected["logprobs"][: len(got)], abs=0.02)


def test_experts_logprobs_are_transformers(serve, tmp_path):
    name = "granite-moe-renamed"
    folder = expert_cases.write_model(tmp_path, *expert_cases.TINY[name])
    replies = json.loads((DATA / "experts.json").read_text())[name][:2]
    check_tiny(serve("--model", folder, "--kv-memory", "1M").connect(), name, replies)


def test_masks_hold_beside_a_stream_without_one(serve, tmp_path):
    client = serve("--model", schemas.write_speller(tmp_path), "--kv-memory", "1M").connect()
    drawn = [schemas.random_schema(random.Random(seed)) for seed in range(12)]
    asks = [
        {"prompt": "?", "schema": s, "seed": i, "temperature": 3, "max_tokens": 30}
        for i, s in enumerate(drawn)
    ]
    _, *results = client.generate_all([ASK | {"prompt": "!"}, *asks])
    whole = [(r["text"], s) for r, s in zip(results, drawn, strict=True) if r["finish"] == "stop"]
    assert len(whole) > 6
    for text, schema in whole:
        jsonschema.Draft202012Validator(schema).validate(json.loads(text))


@pytest.mark.parametrize("first", range(0, len(gguf_files.QUANTISED), 7))
def test_a_gguf_file_of_many_formats_stays_quantised_and_gives_refs_reply(serve, tmp_path, first):
    kinds = gguf_files.QUANTISED[first : first + 7]
    changes = {"hidden_size": 256, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 16}
    if first:  # These need whole blocks of 256 in every matrix.
        changes |= {"intermediate_size": 256, "head_dim": 64, "num_key_value_heads": 1}
    folder = tiny.write_model(tmp_path / "model", changes | {"tie_word_embeddings": True})
    keys, tensors = gguf_files.convert(folder)
    modules = ["ffn_gate", "ffn_up", "ffn_down", "attn_output", "attn_q", "attn_k"]
    names = [*(f"blk.0.{module}.weight" for module in modules), "token_embd.weight"]
    for name, kind in zip(names, kinds, strict=True):
        shape = tensors[name][1]
        # Sharp attention magnifies any rounding tenfold, and so do outliers in a block of 256.
        size = 1 if "attn_q" in name or (first and "ffn_down" in name) else 3
        tensors[name] = gguf_files.random_blocks(name, kind, shape, size / shape[1] ** 0.5)
        if kind == "NVFP4":
            tensors[name.replace("weight", "scale")] = gguf_files.floats(np.float32([0.7]))
    path = gguf_files.write(tmp_path / "mixed.gguf", keys, tensors)

    flags = ["--kv-memory", "1M", "--step-tokens", 40]
    asks = [ASK | {"tokens": tiny.random_ids(f"p{n}", n), "temperature": 0} for n in (36, 2, 3)]
    expected = serve(*flags, "--model", path, "--backend", "ref").connect().generate_all(asks)
    daemon = serve(*flags, "--model", path, "--profile")
    results = daemon.connect().generate_all(asks)
    assert sum(assert_agree(*pair, 0.06) for pair in zip(results, expected, strict=True)) > 12
    sessions.stop(daemon)
    matmuls = set(re.findall(r"profile: matmul (\w+) ", daemon.log()))
    alone = {kinds[i].lower() for i in (2, 3, 6)}
    assert alone <= matmuls <= {"mixed", *map(str.lower, kinds)}
    assert first or matmuls == {"mixed", *alone}


def test_prefix_hits_and_preemption(serve, tmp_path):
    folder = tiny.write_model(tmp_path, {"num_key_value_heads": 1}, "F16")
    page_bytes = 2 * 2 * 16 * 64 * 2
    client = serve("--model", folder, "--kv-memory", 7 * page_bytes).connect()
    shared = tiny.random_ids("shared", 16)
    asks = [ASK | {"tokens": [*shared, i], "max_tokens": 40} for i in range(3)]
    alone = [client.generate(**ask, cache=False) for ask in asks]
    client.generate(**asks[0] | {"max_tokens": 1})
    together = client.generate_all(asks)
    assert [result["usage"]["cached_tokens"] for result in together] == [16] * 3
    assert sum(assert_agree(*pair, 0.02) for pair in zip(together, alone, strict=True)) > 80

    status = client.call("status")
    assert (status["backend"], status["isa"], status["kv"]["pages"]) == ("cuda", "sm_86", 7)
    assert status["preemptions"] > 0 and 0 < status["device"]["busy"] <= 1


def test_a_reply_with_drafts_is_refs_without(serve, tmp_path, clock):
    folder = tiny.write_stammerer(tmp_path, {"num_key_value_heads": 1}, "F16")
    flags = ["--model", folder, "--kv-memory", "1M"]
    ask = ASK | {"tokens": [0, 1, 2, 3, 4] * 2 + [9, 0], "max_tokens": 30, "temperature": 0}
    expected = serve(*flags, "--backend", "ref", "--speculate", "off").connect().generate(**ask)
    # The clock stands still, since a slow step would leave no budget for drafts.
    result = serve(*flags, clock=clock).connect().generate(**ask)
    assert assert_agree(result, expected, 0.02) == 30 and is_tested([result])


@pytest.mark.parametrize("weights", ["q4_0", "K-quants", "experts"][: 1 if SANITIZED else 3])
def test_quantised_weights_give_the_same_bits_under_any_load(serve, tmp_path, clock, weights):
    """The file of K-quants keeps its output matrix in floats, and experts their router."""
    changes = {"num_key_value_heads": 1, "num_hidden_layers": 1, "head_dim": 16}
    if weights == "q4_0":
        flags = ["--model", tiny.write_stammerer(tmp_path, changes), "--weights", weights]
    elif weights == "experts":
        changes |= expert_cases.QWEN | {
            "num_experts": 5,
            "num_experts_per_tok": 2,
            "experts": "fused",
        }
        tensors = expert_cases.random_weights(tiny.BASE | changes)
        flags = ["--model", tiny.write_stammerer(tmp_path, changes, weights=tensors)]
        flags += ["--weights", "q8_0"]
    else:
        changes |= {"hidden_size": 256, "intermediate_size": 32}
        keys, tensors = gguf_files.convert(tiny.write_stammerer(tmp_path / "model", changes))
        for name, (_, shape, _) in tensors.items():
            if name.startswith("blk.") and len(shape) == 2:
                kind = "Q6_K" if "attn_v" in name else "Q4_K" if shape[1] == 256 else "Q8_0"
                tensors[name] = gguf_files.random_blocks(name, kind, shape, 1 / shape[1] ** 0.5)
        flags = ["--model", gguf_files.write(tmp_path / "model.gguf", keys, tensors)]
    asks = [
        ASK
        | {"tokens": ([0, 1, 2, 3, 4] * 14)[:n] + [9, 0], "seed": n, "temperature": t}
        | {"max_tokens": 40 if n < 20 else 6}
        for n, t in [(10, 0), (13, 1.5), (28, 0), (70, 1.0)]
    ]

    def connect(n_pages, step_tokens, speculate):
        # The clock stands still, since a slow step would leave no budget for drafts.
        more = ["--kv-memory", n_pages * 2 * 16 * 64 * 2, "--step-tokens", step_tokens]
        more += ["--speculate", speculate, "--max-seqs", 12]
        return serve(*flags, *more, clock=clock).connect()

    client = connect(32, 160, "off")
    alone = sessions.bits([client.generate(**ask, cache=False) for ask in asks])
    assert sessions.bits(client.generate_all([ask | {"cache": False} for ask in asks])) == alone

    client = connect(32, 13, "auto")
    chunked = [client.generate(**ask) for ask in asks]
    assert sessions.bits(chunked) == alone and is_tested(chunked)
    cached = client.generate_all(asks)
    assert sessions.bits(cached) == alone and cached[-1]["usage"]["cached_tokens"] == 64

    def crowd():
        assert sessions.bits(client.generate_all([a | {"cache": False} for a in asks])) == alone

    client = connect(6, 24, "off")
    assert preempts(client, crowd)


KV_TYPES = [("nvfp4", 38, 0.2), ("fp8", 66, 0.1), ("q8", 66, 0.05)]


@pytest.mark.parametrize(("kv_type", "head_bytes", "tolerance"), KV_TYPES[: 1 if SANITIZED else 3])
def test_a_smaller_kv_type_gives_refs_reply(
    serve, tmp_path, monkeypatch, kv_type, head_bytes, tolerance
):
    """Rounding before the store changes some codes. unit/cuda_kv.c has the tight bounds."""
    changes = {"model_type": "qwen2", "num_key_value_heads": 1, "head_dim": 64}
    flags = ["--model", tiny.write_model(tmp_path, changes, "F16"), "--kv-memory", "1M"]
    flags += ["--kv-type", kv_type]
    ask = ASK | {"tokens": tiny.random_ids("prompt", 30)}
    expected = serve(*flags, "--backend", "ref").connect().generate(**ask)
    monkeypatch.delenv("SIMT_SKIP_SELF_TEST")  # which has cases for the type in use
    client = serve(*flags).connect()
    cold, warm = client.generate(**ask), client.generate(**ask)
    assert warm["usage"]["cached_tokens"] >= 16
    assert assert_agree(cold, expected, tolerance) + assert_agree(warm, expected, tolerance) > 8
    assert client.call("status")["kv"]["page_bytes"] == 2 * 2 * 16 * head_bytes


def test_the_pool_is_sized_from_free_memory(serve, model):
    status = serve("--model", model).connect().call("status")
    pool = status["kv"]["pages"] * status["kv"]["page_bytes"]
    assert 0.7 < pool / status["device"]["memory_bytes"] < 0.9
    assert 0 < status["models"][0]["scratch_bytes"] < status["device"]["memory_bytes"] - pool


def test_a_model_that_does_not_fit_is_refused_with_numbers_and_flags(serve, model):
    error = serve("--kv-memory", "1G").connect().call("generate", model=str(model), tokens=[1])
    assert all(word in error["message"] for word in ["1.0 GiB for KV", "256 MiB", "--kv-memory"])


@pytest.mark.parametrize("flags", [[], ["--model-memory", "50%"]])
def test_weights_on_a_card_may_be_larger_than_the_host(serve, model, monkeypatch, flags):
    monkeypatch.setenv("SIMT_HOST_BYTES", "4096")
    client = serve("--model", model, "--kv-memory", "1M", *flags).connect()
    assert client.generate(tokens=[1], max_tokens=1, ignore_eos=True)["finish"] == "length"
    assert client.call("status")["models"][0]["weight_bytes"] > 4096
    assert client.call("plan", context=16)["fits"]


def test_model_memory_still_limits_the_weights_on_a_card(serve, model):
    client = serve("--model-memory", "1K", "--kv-memory", "1M").connect()
    assert "--model-memory" in client.call("generate", model=str(model), tokens=[1])["message"]


def test_profile(serve, model):
    daemon = serve("--model", model, "--profile", "--kv-memory", "1M")
    daemon.connect().generate(tokens=[1] * 9, max_tokens=2, ignore_eos=True)
    daemon.process.terminate()
    daemon.process.wait()
    calls = dict(re.findall(r"profile: (\w+) (\d+) ", daemon.log()))
    assert (calls["prefill"], calls["decode"], calls["sample"]) == ("2", "2", "2")


def start(tmp_path, *flags, **variables):
    command = [DAEMON, "--socket", "s", "--state-dir", ".", "--idle-exit", "1ms", *flags]
    env = os.environ | variables
    return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("variables", "flags", "words"),
    [
        ({"SIMT_FAIL_AFTER": "3"}, [], "CUDA failed"),
        ({"SIMT_DRIVER_VERSION": "11040"}, [], "supports CUDA 11.4"),
        ({"SIMT_N_DEVICES": "0"}, [], "no card"),
        ({"SIMT_CAPABILITY": "75"}, [], "capability 7.5"),
        ({}, ["--device", "1"], "numbered 0 to 0"),
    ],
)
def test_a_driver_that_fails_is_an_error_that_names_the_cure(tmp_path, variables, flags, words):
    for more in ([], ["--backend", "cuda"], ["--check-backend"]):
        result = start(tmp_path, *flags, *more, **variables)
        last_line = result.stderr.splitlines()[-1]  # which is all that kvctl shows
        assert result.returncode == 1 and "back end cpu" not in result.stderr
        assert all(it in last_line for it in ["card cannot be used", words, "--backend cpu"])
    assert start(tmp_path, *flags, "--backend", "cpu", **variables).returncode == 0


def test_without_a_driver_auto_takes_the_cpu_and_a_named_back_end_does_not(tmp_path):
    named = start(tmp_path, "--backend", "cuda", SIMT_DRIVER_VERSION="0")
    assert (named.returncode, "no NVIDIA driver" in named.stderr) == (1, True)
    auto = start(tmp_path, SIMT_DRIVER_VERSION="0")
    assert auto.returncode == 0 and re.search("back end cpu.*no NVIDIA driver", auto.stderr)


def test_a_sticky_error_fails_the_requests_and_ends_the_daemon(serve, model, monkeypatch):
    monkeypatch.setenv("SIMT_FAIL_AFTER", "60")
    client = serve("--model", model, "--kv-memory", "1M", status=1).connect()
    for result in client.generate_all([{"tokens": [1], "ignore_eos": True}] * 2):
        assert (result["code"], "CUDA failed" in result["message"]) == ("internal", True)
        assert client.events[result["id"]][0]["event"] == "token"


def test_the_real_module_exports_only_its_class():
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", BUILD / ".libs" / "cuda.so"])
    assert symbols.split()[2::3] == [b"backend_cuda"]


def test_a_sticky_error_while_loading_ends_the_daemon_too(serve, tmp_path, monkeypatch):
    monkeypatch.setenv("SIMT_FAIL_AFTER", "60")
    folder = tiny.write_model(tmp_path, {"num_hidden_layers": 10})
    client = serve("--kv-memory", "8M", status=1).connect()
    assert "CUDA failed" in client.call("generate", model=str(folder), tokens=[1])["message"]


def test_the_real_module_is_loaded_and_a_missing_cublas_is_named(tmp_path):
    """Beside a driver that is an empty library, so that the daemon gets as far as the module."""

    def complaint():
        env = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
        command = [BUILD / "kvserved", "--check-backend"]
        result = subprocess.run(command, env=env, capture_output=True, text=True)
        assert result.returncode == 1 and "--backend cpu" in result.stderr
        return result.stderr

    compile_empty = ["cc", "-shared", "-x", "c", "/dev/null", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compile_empty, check=True)
    assert "driver" in complaint() and "cannot load" not in complaint()
    for major in (12, 13):
        (tmp_path / f"libcublas.so.{major}").write_text("")
    assert "cuBLAS is missing" in complaint()
    (tmp_path / "libcuda.so.1").write_text("")
    assert "driver's library cannot be loaded" in complaint()


def test_a_session_moves_through_every_tier_and_to_another_daemon(serve, tmp_path):
    folder = tiny.write_talker(tmp_path / "model", {"num_key_value_heads": 1}, dtype="F16")
    flags = ["--model", folder, "--kv-memory", 12 * 2 * 2 * 16 * 64 * 2]
    kept = [*flags, "--state-dir", tmp_path / "state"]
    short = {"messages": [sessions.user("hi")], "max_tokens": 5, "temperature": 0}
    expected = sessions.talk(serve(*flags).connect(), "a", range(5), **short)

    daemon = serve(*kept)
    client = daemon.connect()
    results = sessions.talk(client, "a", range(2), **short)
    sessions.flood(client, 1, size=12 * 16 - 2)
    results.append(sessions.turn(client, "a", 2, **short))
    sessions.stop(daemon)
    client = serve(*kept).connect()
    results.append(sessions.turn(client, "a", 3, **short))
    other = serve(*flags).connect()
    n_pages = sessions.import_(other, "a", sessions.export(client, "a", kv=True))["pages"]
    results.append(sessions.turn(other, "a", 4, **short))

    for i, tier in enumerate(["pool", "ram", "disk"]):
        assert results[i + 1]["explain"][f"{tier}_tokens"] == sessions.n_computed(results[i])
    assert results[4]["usage"]["cached_tokens"] == 16 * n_pages > 100
    assert sessions.bits(results[:4]) == sessions.bits(expected[:4])
    assert assert_agree(results[4], expected[4], 0.02) == 5  # Its batches were different.
