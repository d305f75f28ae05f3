"""Writes data/windows.json from transformers, in fp32 on the CPU.

Run from tests/: python -m oracle.windows. It needs torch and transformers.
"""

import json
import re
import tempfile
from pathlib import Path

import torch
import transformers as tf

from support import tiny
from support import window_cases as cases
from support.paths import DATA

# A text is used only if no router is this near a tie.
ROUTER_MARGIN = 0.005


def load(folder, config):
    auto = tf.AutoModelForImageTextToText if "wrapper" in config else tf.AutoModelForCausalLM
    options = {"experts_implementation": "eager"} if cases.has_experts(config) else {}
    model, report = auto.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
        **options,
    )
    assert not report["unexpected_keys"]
    assert all(re.search("vision|multi_modal|audio", key) for key in report["missing_keys"])
    return model


def watch_routers(model):
    """Returns a list that gains the least margin in each call of a router."""
    margins = []

    def record(router, inputs, outputs):
        scores, _, chosen = outputs
        logits = scores.log() if "Gemma" in type(router).__name__ else scores
        best = logits.topk(chosen.shape[-1] + 1).values
        margins.append(float((best[:, -2] - best[:, -1]).min()))

    for module in model.modules():
        if type(module).__name__.endswith("Router"):
            module.register_forward_hook(record)
    return margins


def score(model, size):
    """The logprobs of the tokens of a random text, from the second on."""
    margins = watch_routers(model)
    for name in (f"text {attempt}" for attempt in range(100)):
        margins.clear()
        ids = torch.tensor(tiny.random_ids(name, size))
        logprobs = model(ids[None], use_cache=False).logits[0, :-1].log_softmax(-1)
        if min(margins, default=1) > ROUTER_MARGIN:
            scored = logprobs.gather(1, ids[1:, None])[:: cases.STRIDE, 0]
            return {"text": name, "logprobs": [round(float(x), 4) for x in scored]}
    raise RuntimeError("every text has a near tie")


def main():
    expected = {"transformers": tf.__version__}
    with tempfile.TemporaryDirectory() as root:
        for name in cases.TINY:
            config = cases.config_of(name)
            model = load(cases.write_model(Path(root) / name, config), config)
            expected[name] = score(model, cases.text_size(config))
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items()]
    (DATA / "windows.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with torch.no_grad():
        main()
