"""The stages that need PyTorch: the GPU's peak rates, and transformers' logprobs and speed.

Each imports torch itself, so that the other stages start quickly, and run without PyTorch.
"""

import functools
import random
import time
from collections.abc import Callable
from typing import Any

from bench.bundle import models, speed
from bench.bundle.stage import FAILED, Stage
from bench.work import Prompts
from tests.support import tiny

SMALL = {"hidden_size": 256, "intermediate_size": 704, "num_attention_heads": 8, "head_dim": 64}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 256,
}
# Changes to SMALL, the weights' type, --weights, and the tolerance. These weights make attention
# sharp, which magnifies rounding; a wrong position or key moves a logprob by 1 or more.
CASES: dict[str, tuple[models.Config, str, str, float]] = {
    "llama3, bf16": ({"rope_scaling": LLAMA3_ROPE}, "BF16", "native", 0.25),
    "qwen2, f16": ({"model_type": "qwen2", "tie_word_embeddings": True}, "F16", "native", 0.05),
    "qwen3, bf16": ({"model_type": "qwen3", "head_dim": 128}, "BF16", "native", 0.25),
    "llama, q8_0": ({"head_dim": 128}, "BF16", "q8_0", 0.7),
}
PROMPT_SIZES = [1, 37, 300, 1500]
REPLY_SIZE = 16


def logprob_gap(model: Any, prompt: list[int], reply: dict[str, Any]) -> float:
    """The largest gap from the reply's logprobs to the model's, for its tokens and the best."""
    import torch

    with torch.no_grad():
        logits = model(torch.tensor([prompt + reply["tokens"][:-1]], device=model.device)).logits
    expected = logits[0, len(prompt) - 1 :].log_softmax(-1).cpu()
    chosen = expected[range(REPLY_SIZE), reply["tokens"]]
    gaps = torch.stack([chosen, expected.max(-1).values]) - torch.tensor(reply["logprobs"])
    return float(gaps.abs().max().nan_to_num(float("inf")))


def check_logprobs(stage: Stage) -> None:
    import transformers

    prompts = [tiny.random_ids(f"prompt {size}", size) for size in PROMPT_SIZES]
    keys = {"max_tokens": REPLY_SIZE, "temperature": 0, "logprobs": True, "ignore_eos": True}
    for name, (changes, dtype, weights, tolerance) in CASES.items():
        folder = tiny.write_model(stage.folder / name, SMALL | changes, dtype)
        with stage.serve(folder, "--weights", weights, "--kv-memory", "256M") as daemon:
            client = daemon.connect()
            # Together, then alone, which finds each prompt in the prefix cache.
            replies = client.generate_all([{"tokens": prompt, **keys} for prompt in prompts])
            replies += [client.generate(tokens=prompt, **keys) for prompt in prompts]
        if errors := [reply for reply in replies if reply["event"] != "done"]:
            raise RuntimeError(errors[0])
        model = transformers.AutoModelForCausalLM.from_pretrained(
            folder, attn_implementation="eager"
        )
        model = model.float().to(stage.backend)
        worst = max(map(functools.partial(logprob_gap, model), 2 * prompts, replies))
        text = f"within {worst:.4f} of transformers in fp32; {tolerance} allowed"
        stage.report(name, text, "ok" if worst <= tolerance else FAILED)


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

    stage.report("name", torch.cuda.get_device_name() if stage.on_gpu else "the CPU, rehearsing")
    n_bytes, n = (1 << 30, 8192) if stage.on_gpu else (1 << 25, 256)
    source, target = torch.ones(2, n_bytes, dtype=torch.uint8, device=stage.backend)
    bandwidth = 2 * n_bytes / seconds(lambda: target.copy_(source))
    stage.save_figure("copy bandwidth", bandwidth)
    stage.report("copy bandwidth", f"{bandwidth / 1e9:,.0f} GB/s, read plus written")

    a, b, out = torch.randn(3, n, n, dtype=torch.bfloat16, device=stage.backend)
    flops = 2 * n**3 / seconds(lambda: torch.mm(a, b.T, out=out))
    stage.save_figure("cuBLAS rate", flops)
    stage.report("cuBLAS rate", f"{flops / 1e12:,.2f} TFLOP/s, bf16, {n} cubed")


def time_transformers(stage: Stage, shape: str) -> None:
    import torch
    import transformers

    # Weights made in place time the same as those in the files, and are there sooner.
    config = transformers.AutoConfig.for_model(**models.config_of(stage, shape))
    torch.set_default_dtype(torch.bfloat16)
    with torch.device(stage.backend):
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
    torch.set_default_dtype(torch.float32)
    model.generation_config.eos_token_id = None

    def generate(prompts: Prompts, n_out: int) -> None:
        ids = torch.tensor(prompts, device=stage.backend)
        mask = torch.ones_like(ids)
        out = model.generate(ids, attention_mask=mask, max_new_tokens=n_out, do_sample=False)
        if out.cpu().shape[1] != ids.shape[1] + n_out:
            raise RuntimeError("transformers did other work than it was asked to")

    for name, work in speed.works(stage).items():
        speed.run_once(generate, work, 2)
        theirs = speed.rate(generate, name, work, random.Random(0))
        ours = stage.load_figure(f"{shape} {name}")
        beside = f"; kvserved is {ours / theirs:.2f}x that" if ours else ""
        stage.report(name, f"{theirs:,.0f} tokens/s{beside}")
