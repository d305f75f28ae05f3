"""The stages that need PyTorch: the GPU's peak rates, and transformers' logprobs and speed.

Each imports torch itself, so that the other stages start quickly, and run without PyTorch.
"""

import functools
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from bench.bundle import speed
from bench.bundle.models import Config, Model
from bench.bundle.stage import Stage, checked
from bench.work import Prompts, Work
from tests.support import model_cases, tiny, window_cases
from tests.support.daemon import Client, Event


class Case(NamedTuple):
    changes: Config  # to tiny.BASE
    dtype: str = "F16"
    weights: str = "native"  # for --weights
    # The weights make attention sharp, which magnifies rounding. A wrong position or key moves a
    # logprob by 1 or more.
    tolerance: float = 0.05
    has_window: bool = False  # so window_cases.py knows its tensors


WIDE = {"hidden_size": 256, "intermediate_size": 704, "num_attention_heads": 8, "head_dim": 64}
REPLY_SIZE = 16


def logprob_cases() -> dict[str, list[Case]]:
    """A row for each family with a tiny model, in f16 for its tight bound; then other types."""
    rows: dict[str, list[Case]] = {}
    for changes, _, _ in model_cases.TINY.values():
        config = tiny.BASE | model_cases.with_long_divisors_only(changes)
        config.pop("multimodal", None)
        rows.setdefault(config["model_type"], []).append(Case(config))
    for name in window_cases.TINY:
        # With every expert in use, no router has a near tie.
        config = window_cases.config_of(name)
        config |= {"top_k_experts": config["num_experts"]} if "num_experts" in config else {}
        if "num_local_experts" in config:
            config["num_experts_per_tok"] = config["num_local_experts"]
        config.pop("wrapper", None)
        rows.setdefault(config["model_type"], []).append(Case(config, has_window=True))
    rows["qwen2"].append(Case(WIDE | {"model_type": "qwen2", "tie_word_embeddings": True}))
    llama3, qwen3 = {"rope_scaling": model_cases.LLAMA3}, {"model_type": "qwen3", "head_dim": 128}
    rows["bf16"] = [Case(WIDE | changes, "BF16", tolerance=0.25) for changes in (llama3, qwen3)]
    rows["q8_0"] = [Case(WIDE | {"head_dim": 128}, "BF16", "q8_0", 0.7)]
    return rows


def write_case(folder: Path, case: Case) -> None:
    weights = window_cases.random_weights(case.changes) if case.has_window else None
    tiny.write_model(folder, case.changes, case.dtype, weights=weights)


def logprob_gap(model: Any, prompt: list[int], reply: Event) -> float:
    """The largest gap from the reply's logprobs to the model's, for its tokens and the best."""
    import torch

    with torch.no_grad():
        logits = model(torch.tensor([prompt + reply["tokens"][:-1]])).logits
    expected = logits[0, len(prompt) - 1 :].log_softmax(-1)
    chosen = expected[range(REPLY_SIZE), reply["tokens"]]
    gaps = torch.stack([chosen, expected.max(-1).values]) - torch.tensor(reply["logprobs"])
    return float(gaps.abs().max().nan_to_num(float("inf")))


def case_gap(client: Client, folder: Path, prompts: Prompts) -> float:
    """Runs the prompts together, and then alone, which finds each in the prefix cache."""
    import torch
    import transformers

    keys = speed.GREEDY | {"model": str(folder), "max_tokens": REPLY_SIZE, "logprobs": True}
    replies = checked(client.generate_all([{"tokens": prompt, **keys} for prompt in prompts]))
    replies += [client.generate(tokens=prompt, **keys) for prompt in prompts]
    # torch's grouped matmul refuses the awkward widths of tiny experts.
    has_experts = "expert" in (folder / "config.json").read_text()
    options = {"experts_implementation": "eager"} if has_experts else {}
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", **options
    )
    return max(map(functools.partial(logprob_gap, model), 2 * prompts, replies))


def check_logprobs(stage: Stage) -> None:
    """transformers runs in fp32 on the CPU. One daemon serves all the models of a --weights."""
    import transformers

    stage.report("gaps from transformers", transformers.__version__)
    sizes = stage.sized([1, 37, 300, 1500], [1, 37])
    prompts = [tiny.random_ids(f"prompt {size}", size) for size in sizes]
    rows = logprob_cases()
    for weights in dict.fromkeys(cases[0].weights for cases in rows.values()):
        flags = ["--weights", weights, "--kv-memory", stage.sized("32M", "2M"), "--max-seqs", 4]
        with stage.serve(*flags) as daemon:
            for name, cases in rows.items():
                if cases[0].weights != weights:
                    continue
                with stage.attempt(name):
                    gaps = []
                    for i, case in enumerate(cases):
                        folder = stage.scratch / f"{name}-{i}"
                        write_case(folder, case)
                        gaps.append(case_gap(daemon.connect(), folder, prompts))
                        print(f"{name}: {gaps[-1]:.4f} for {case}")
                    stage.report_gap(name, max(gaps), cases[0].tolerance)


def measure_card(stage: Stage) -> None:
    import torch

    def seconds(run: Callable[[], object], n_runs: int = 10) -> float:
        times = []
        for _ in range(4):
            start = time.perf_counter()
            for _ in range(n_runs):
                run()
            if stage.on_gpu:
                torch.cuda.synchronize()
            times.append((time.perf_counter() - start) / n_runs)
        return min(times)

    stage.report("PyTorch", torch.__version__)
    n_bytes, n = stage.sized((1 << 30, 8192), (1 << 24, 128))
    source, target = torch.ones(2, n_bytes, dtype=torch.uint8, device=stage.backend)
    bandwidth = 2 * n_bytes / seconds(lambda: target.copy_(source))
    stage.save_figure(speed.BANDWIDTH, bandwidth)
    stage.report(speed.BANDWIDTH, f"{bandwidth / 1e9:,.0f} GB/s, read plus written")

    a, b, out = torch.randn(3, n, n, dtype=torch.bfloat16, device=stage.backend)
    flops = 2 * n**3 / seconds(lambda: torch.mm(a, b.T, out=out))
    stage.save_figure(speed.FLOPS, flops)
    stage.report(speed.FLOPS, f"{flops / 1e12:,.2f} TFLOP/s, bf16, {n} cubed")


def time_transformers(stage: Stage, model: Model) -> None:
    import torch
    import transformers

    # Weights made in place time the same as those in the files, and are there sooner.
    config = transformers.AutoConfig.for_model(**model.config)
    with torch.device(stage.backend):
        peer = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    peer.generation_config.eos_token_id = None

    def generate(prompts: Prompts, n_out: int) -> None:
        ids = torch.tensor(prompts, device=stage.backend)
        mask = torch.ones_like(ids)
        out = peer.generate(ids, attention_mask=mask, max_new_tokens=n_out, do_sample=False)
        if out.cpu().shape[1] != ids.shape[1] + n_out:
            raise RuntimeError("transformers did other work than it was asked to")

    def report(what: str, theirs: float) -> None:
        ours = stage.load_figure(f"{model.name} {what}")
        beside = f"; kvserved is {ours / theirs:.2f}x that" if ours else ""
        stage.report(what, f"{theirs:,.0f} tokens/s{beside}")

    def seconds(work: Work) -> float:
        prompts = [model.prompt(rng, work.n_in) for _ in range(work.streams)]
        generate(prompts, 2)  # to warm up
        start = time.perf_counter()
        generate(prompts, work.n_out)
        return time.perf_counter() - start

    rng = random.Random(0)
    lone, prefill = speed.streams_of(stage, 1), speed.prompts_of(stage)
    many = speed.streams_of(stage, stage.sized(256, 4))
    report(speed.LONE, lone.n_out / seconds(lone._replace(n_in=1)))
    report(speed.PREFILL, prefill.streams * prefill.n_in / seconds(prefill))
    report(speed.END_TO_END, many.streams * many.n_out / seconds(many))
