"""Writes data/experts.json from transformers, in fp32 on the CPU.

Run from tests/: python -m oracle.experts. It needs torch, transformers, and Granite 3.1 1B, which
takes 8 GB of memory.
"""

import json
import tempfile
from pathlib import Path

import torch
import transformers as tf

from support import expert_cases as cases
from support import tiny
from support.model_cases import REPLY_SIZE
from support.paths import DATA

from .models import CLEAR_MARGIN, greedy, load, real_replies

# A prompt is used only if no router is this near a tie, in the rows that give the reply's tokens.
ROUTER_MARGIN = 0.02


def watch_routers(model):
    """Returns a list that gains the margin of each routing of a sequence's last row."""
    margins, k = [], model.config.num_experts_per_tok

    def record(router, inputs, outputs):
        best = outputs[0][-1].topk(k + 1).values
        margins.append(float(best[-2] - best[-1]))

    for module in model.modules():
        if type(module).__name__.endswith("TopKRouter"):
            module.register_forward_hook(record)
    return margins


def clear_replies(model):
    margins = watch_routers(model)
    for size in cases.PROMPT_SIZES:
        for name in (f"prompt {attempt}" for attempt in range(1000)):
            margins.clear()
            reply = greedy(model, tiny.random_ids(name, size), REPLY_SIZE)
            if min(reply.pop("margins")) > CLEAR_MARGIN and min(margins) > ROUTER_MARGIN:
                yield {"prompt": name, "size": size, **reply}
                break
        else:
            raise RuntimeError("every reply has a near tie")


def main():
    expected = {"transformers": tf.__version__}
    with tempfile.TemporaryDirectory() as root:
        for name, case in cases.TINY.items():
            # torch's grouped matmul refuses the awkward widths.
            model = load(
                cases.write_model(Path(root) / name, *case), experts_implementation="eager"
            )
            expected[name] = list(clear_replies(model))
    expected["real"] = list(real_replies(cases.GRANITE_MOE, cases.GRANITE_CONVERSATIONS))
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items()]
    (DATA / "experts.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with torch.no_grad():
        main()
