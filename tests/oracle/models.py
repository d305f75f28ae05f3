"""Writes data/models.json from transformers, in fp32 on the CPU.

Run from tests/: python -m oracle.models. It needs torch, transformers, the test model, and
SmolLM3-3B, which takes 13 GB of memory.
"""

import json
import re
import tempfile
from pathlib import Path

import torch
import transformers as tf

from support import model_cases as cases
from support import tiny
from support.paths import DATA, TEST_MODEL

# A tiny prompt is used only if its whole reply is this far from a tie.
CLEAR_MARGIN = 0.05


def load(name, **options):
    is_multimodal = hasattr(tf.AutoConfig.from_pretrained(name), "vision_config")
    auto = tf.AutoModelForImageTextToText if is_multimodal else tf.AutoModelForCausalLM
    model, report = auto.from_pretrained(
        name, dtype=torch.float32, attn_implementation="eager", output_loading_info=True, **options
    )
    assert not report["unexpected_keys"]
    assert all(re.search("vision_tower|multi_modal|visual", key) for key in report["missing_keys"])
    return model


def greedy(model, ids, size, end=None):
    reply = {"tokens": [], "logprobs": [], "margins": []}
    step = model(torch.tensor([ids]), logits_to_keep=1, use_cache=True)
    while len(reply["tokens"]) < size and end not in reply["tokens"]:
        best = step.logits[0, -1].log_softmax(-1).topk(2)
        reply["tokens"].append(int(best.indices[0]))
        reply["logprobs"].append(round(float(best.values[0]), 4))
        reply["margins"].append(round(float(best.values[0] - best.values[1]), 3))
        step = model(best.indices[None, :1], past_key_values=step.past_key_values, use_cache=True)
    return reply


def clear_reply(model, size):
    for attempt in range(100):
        name = f"prompt {attempt}"
        reply = greedy(model, tiny.random_ids(name, size), cases.REPLY_SIZE)
        if min(reply.pop("margins")) > CLEAR_MARGIN:
            return {"prompt": name, "size": size, **reply}
    raise RuntimeError("every reply has a near tie")


def distribution(model, sampling):
    ids = torch.tensor([cases.SAMPLING_PROMPT])
    scores = model(ids).logits[:, -1]
    for key, processor in [
        ("repeat_penalty", tf.RepetitionPenaltyLogitsProcessor),
        ("temperature", tf.TemperatureLogitsWarper),
        ("top_k", tf.TopKLogitsWarper),
        ("top_p", tf.TopPLogitsWarper),
        ("min_p", tf.MinPLogitsWarper),
    ]:
        if key in sampling:
            scores = processor(sampling[key])(ids, scores)
    return {i: round(float(p), 5) for i, p in enumerate(scores[0].softmax(-1)) if p > 0}


def real_replies(name, conversations):
    model, tokenizer = load(name), tf.AutoTokenizer.from_pretrained(name)
    for messages in conversations:
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        reply = greedy(model, ids, cases.REAL_REPLY_SIZE, tokenizer.eos_token_id)
        text = tokenizer.decode(reply["tokens"], skip_special_tokens=True)
        yield {"prompt_tokens": len(ids), "text": text, **reply}


def main():
    expected = {"transformers": tf.__version__}
    with tempfile.TemporaryDirectory() as root:
        for name, (changes, *storage) in cases.TINY.items():
            changes = cases.with_long_divisors_only(changes)
            model = load(tiny.write_model(Path(root) / name, changes, *storage))
            expected[name] = [clear_reply(model, size) for size in cases.PROMPT_SIZES]
        model = load(tiny.write_model(Path(root) / "short", *cases.TINY["phi4-mini"]))
        expected["phi4-mini, short"] = [clear_reply(model, n) for n in cases.PROMPT_SIZES[:2]]
        model = load(tiny.write_model(Path(root) / "base"))
        expected["sampling"] = [distribution(model, sampling) for sampling in cases.SAMPLINGS]
    expected["real"] = list(real_replies(TEST_MODEL, cases.CONVERSATIONS))
    expected["real smollm3"] = list(real_replies(cases.SMOLLM3, cases.SMOLLM3_CONVERSATIONS))
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items()]
    (DATA / "models.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with torch.no_grad():
        main()
