"""kvctl perplexity and kvctl plan."""

import json
import math

import pytest

from support import perplexity_cases as cases
from support import tiny
from support.paths import DATA
from support.terminal import Terminal

pytest_plugins = ["support.kvctl"]


@pytest.mark.parametrize("name", cases.CASES)
def test_perplexity_is_that_of_transformers(kvctl_for, tmp_path, name):
    has_bos, size, context, n_chunks = cases.CASES[name]
    kvctl = kvctl_for(cases.write_model(tmp_path / "model", has_bos))
    (tmp_path / "text").write_text(cases.TEXT[:size], "utf-8")
    flags = [f"--{k}={v}" for k, v in [("context", context), ("chunks", n_chunks)] if v]
    got = kvctl.json("perplexity", tmp_path / "text", *flags)
    expected = json.loads((DATA / "perplexity.json").read_text())[name]
    assert got.pop("model") == str(tmp_path / "model")
    assert got == pytest.approx(expected, rel=1e-3)
    line = kvctl("perplexity", "-", *flags, stdin=cases.TEXT[:size].encode("utf-16")).decode()
    assert line.startswith(f"perplexity {got['perplexity']:.4f} +/- {got['standard_error']:.4f}, ")
    assert kvctl.err == ""


def test_perplexity_stays_within_a_short_queue_and_shows_progress(kvctl_for, model, tmp_path):
    (tmp_path / "text").write_text(cases.TEXT, "utf-8")
    words = ["perplexity", tmp_path / "text", "--context=33"]
    with Terminal(kvctl_for(model, "--max-seqs", 2, "--max-queue", 0), *words) as terminal:
        terminal.expect("chunk 2 of ")
        terminal.expect("\r\033[K" + kvctl_for(model)(*words).decode().strip())


@pytest.mark.parametrize(
    ("words", "stdin", "status", "said"),
    [
        ([], None, 2, "FILE is needed"),
        (["a", "b"], None, 2, "'b' is one argument too many"),
        (["absent"], None, 1, "absent"),
        (["-"], b"", 1, "stdin has 0 tokens"),
        (["-"], b"abc", 1, "at least 5"),
        (["-", "--context=1"], b"", 2, "--context"),
        (["-", "--context=5000"], b"x" * 5000, 1, "4096"),
    ],
)
def test_perplexity_mistakes(kvctl, words, stdin, status, said):
    assert kvctl("perplexity", *words, stdin=stdin, status=status) == b""
    assert said in kvctl.err


def test_plan_needs_only_the_configuration(kvctl, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(tiny.BASE))
    words = [tmp_path, "--context=1000", "--concurrency=3"]
    plan = kvctl.json("plan", *words)
    assert plan["parameters"] == sum(math.prod(shape) for _, shape in tiny.shapes(tiny.BASE))
    assert (plan["token_bytes"], plan["context"], plan["concurrency"]) == (160, 1000, 3)
    text = kvctl("plan", *words).decode()
    assert "2 x 2 layers x 2 KV heads x 10 values x 2 bytes (f16)" in text
    assert "x 1000 tokens x 3 sequences" in text and "It fits" in text
    text = kvctl("plan", tmp_path, "--context=2000000000", "--concurrency=1000").decode()
    assert "It does not fit" in text and "own context is only 4096" in text


def test_plan_takes_formats(kvctl, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(tiny.BASE | {"hidden_size": 256}))
    usual = kvctl.json("plan", tmp_path)
    small = kvctl.json("plan", "-m", tmp_path, "--weights=q8_0", "--kv-type=q8")
    assert (small["weights"], small["kv_type"], small["context"]) == ("q8_0", "q8", 4096)
    assert small["weight_bytes"] < usual["weight_bytes"] and small["kv_bytes"] < usual["kv_bytes"]
    kvctl("plan", "--kv-type=q3", status=1)
    assert "nvfp4" in kvctl.err
    kvctl("plan", "--concurrency=0", status=2)
