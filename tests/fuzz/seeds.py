"""Each fuzz target's seed corpus: the tests' own cases, and inputs that once crashed it."""

import json
import random
import struct
from pathlib import Path

import msgpack
import numpy as np

from support import gguf_files, model_cases, schemas, templates, tiny, tokenizer_cases
from support.paths import DATA

FOUND = Path(__file__).parent / "found"


def parts(*values):
    """Joins several files into one input, with FUZZ_SEPARATOR (fuzz.h)."""

    def encode(value):
        if isinstance(value, bytes):
            return value
        return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).encode()

    return b"\x1c".join(map(encode, values))


def load(path):
    return json.loads((DATA / path).read_bytes())


def frame():
    sampling = {"temperature": 0.7, "top_k": 40, "top_p": 1, "min_p": 0.05, "seed": 2**64 - 1}
    penalties = {"repeat_penalty": 1.1, "presence_penalty": -1, "frequency_penalty": 0.5}
    requests = [
        *templates.CONVERSATIONS.values(),
        {"version": 1, "target": 70000},
        {"prompt": "Tórshavn", "model": "a/b", "max_tokens": 300, **sampling, **penalties},
        {"tokens": [1, 300, 70000], "stop": ["a", "\n\n"], "priority": "batch", "cache": False},
        {"messages": [], "session": "é", "rewind": 1, "stop": "x", "timeout_ms": 10**11},
        {"continue": True, "to": "b", "turns": 2, "kv": True, "name": None, "ttl_ms": 5},
        {"page": bytes(300), "last": True, "generated": [None]},
        {"text": "a", "context": 8, "concurrency": 2, "weights": "q8_0", "kv_type": "fp8"},
        {
            "messages": [],
            "tools": [{"name": "f", "parameters": "{}"}],
            "tool_choice": {"name": "f"},
        },
        {"prompt": "a", "suffix": "b", "files": [{"text": "c"}], "cache_key": "k", "choice": ["a"]},
        {"tokens": [1], "schema": {"type": "null"}, "top_logprobs": 3},
    ]
    for number, keys in enumerate(requests):
        yield msgpack.packb({"id": number, "op": "generate", **keys})
        yield msgpack.packb({**keys, "id": 2**40}, use_single_float=True)


def safetensors():
    header = {
        "__metadata__": {"format": "pt"},
        "a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
        "b": {"dtype": "BF16", "shape": [2], "data_offsets": [24, 28]},
        "c": {"dtype": "F16", "shape": [1, 1, 2], "data_offsets": [28, 32]},
        "d": {"dtype": "I8", "shape": [], "data_offsets": [32, 33]},
    }
    text, data = parts(header), bytes(range(64, 97))
    yield parts("", header, data)
    yield parts("", struct.pack("<Q", len(text)) + text + data)
    yield parts({"weight_map": dict.fromkeys("abcd", "a.safetensors")}, header, data)
    yield parts("", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")


def gguf():
    """Models of a few kilobytes, so that most mutations hit the header."""
    shape = {"hidden_size": 4, "intermediate_size": 2, "num_hidden_layers": 1, "vocab_size": 8}
    shape |= {"num_attention_heads": 1, "num_key_value_heads": 1, "attention_bias": True}
    tokens = ["<unk>", "<s>", "</s>", "a", "t", "aa", "\u2581", "<0x0A>"]
    common = {"tokens": tokens, "token_type": np.int32([2, 3, 4, 1, 1, 1, 1, 6]), "eos_token_id": 2}
    for family, vocabulary, scaling in [
        ("llama", {"model": "llama", "scores": -np.float32(range(8))}, "linear"),
        ("qwen2", {"model": "gpt2", "pre": "gpt-2", "merges": ["a a"]}, "none"),
        ("qwen3", {"model": "gpt2", "pre": "qwen2", "eos_token_ids": [1]}, "yarn"),
    ]:
        config = tiny.BASE | shape | {"model_type": family}
        keys, tensors = gguf_files.network(config, "F16", tiny.random_weights(config))
        keys |= {f"tokenizer.ggml.{name}": value for name, value in (common | vocabulary).items()}
        keys |= {f"{family}.rope.scaling.type": scaling, f"{family}.rope.scaling.factor": 2.0}
        keys |= {"general.sampling.temp": 0.5, "general.alignment": 8, "split.count": np.uint16(1)}
        keys |= {"tokenizer.chat_template": "{{ eos_token }}", "general.tags": [["a"], [1]]}
        yield gguf_files.encode(
            keys, tensors | {"rope_freqs.weight": gguf_files.floats(np.ones(2))}
        )
        yield gguf_files.encode(keys, {})
    for name in ["smollm3", "ministral3-text", "phi4-mini", "granite"]:
        config = tiny.BASE | model_cases.TINY[name][0] | shape | {"head_dim": 4}
        if "rope_scaling" in config:
            divisors = {"short_factor": [1], "long_factor": [2]}
            config["rope_scaling"] = config["rope_scaling"] | divisors
            config["partial_rotary_factor"] = 0.5
        own, tensors = gguf_files.network(config, "F16", tiny.random_weights(config))
        own[f"{own['general.architecture']}.attention.head_count_kv"] = [1]
        vocabulary = {key: value for key, value in keys.items() if key.startswith("tokenizer.")}
        yield gguf_files.encode(own | vocabulary, tensors)
    for kind in gguf_files.QUANTISED:
        tensor = gguf_files.random_blocks(kind, kind, (1, 256))
        yield gguf_files.encode(
            keys | {"qwen3.embedding_length": 256}, {"token_embd.weight": tensor}
        )


def model_config():
    for changes, _, _ in model_cases.TINY.values():
        config = tiny.BASE | changes
        if body := config.pop("multimodal", None):
            config, _ = tiny.wrap_in_mistral3(config, {}, body)
        yield parts(config, {"do_sample": True, "bad_words_ids": [[1, 2]], "stop_strings": ["a"]})


def tokenizer():
    text = "The tide's  at 10:45,\r\n\tTo\u0301rshavn ﬁ 潮 🌊<s> </s><|im_end|> <end> <right> \0 "
    families = {path.parent.name: load(path) for path in sorted(DATA.glob("*/*/tokenizer.json"))}
    for document in families.values():
        yield parts(text, document)
    for variant in load("tokenizer/variants.json").values():
        yield parts(text, tokenizer_cases.patched(families[variant["family"]], variant["patch"]))
    for case in load("tokenizer/configs.json").values():
        names = ["tokenizer_config.json", "special_tokens_map.json"]
        yield parts(text, families["llama2"], *(case["files"].get(name, "") for name in names))

    # With a tiny vocabulary, so that most mutations hit the pipeline's steps.
    small = {"type": "BPE", "vocab": {"a": 0, "t": 1, "at": 2, "?": 3}, "merges": ["a t"]}
    for variant in load("tokenizer/variants.json").values():
        document = tokenizer_cases.patched(families[variant["family"]], variant["patch"])
        yield parts(text, document | {"model": small | {"unk_token": "?"}})


def template():
    yield from map(parts, load("template/language.json"))
    for path in sorted(templates.FOLDER.glob("*.jinja")):
        for conversation in templates.CONVERSATIONS.values():
            yield parts(path.read_bytes(), conversation, templates.TOKENS)
    named = [{"name": name, "template": "{{ bos_token }}"} for name in ("default", "tool_use")]
    yield parts("", "", {"chat_template": named, "bos_token": {"content": "<s>"}})


def config():
    text = (DATA / "kvserved.conf").read_text()
    yield from map(parts, text.split("\n\n"))
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32"):
        yield text.replace("\n", "\r\n").encode(encoding)
    yield b'Max_Disk : \'Unlimited\' ; none\n\tsocket="~/a #b"\n[ GROUP "root" ]\nweight=3'


def session_import():
    export = load("session-v1.json")
    export["pages"] = [page[:64] for page in export["pages"]]
    yield parts(export)
    yield parts(dict(reversed(export.items())))
    for encoding in ("utf-8-sig", "utf-16", "utf-32"):
        yield json.dumps(export, ensure_ascii=False, indent=1).encode(encoding)
    yield msgpack.packb({key: export[key] for key in ("messages", "generated")})
    for conversation in templates.CONVERSATIONS.values():
        yield parts(conversation | {"name": "a"})
        yield parts(conversation["messages"])
        yield msgpack.packb({"messages": conversation["messages"]})


def schema():
    for seed in range(150):
        rng = random.Random(seed)
        yield parts(schemas.random_schema(rng), rng.randbytes(seed % 20))
    yield parts({"allOf": [{"$ref": "#/definitions/a%20b"}, True], "definitions": {"a b": {}}})


def reply():
    call = b'{"name": "get", "arguments": {"a": ["}\\"", 1]}, "id": "x"}'
    answers = [
        b"So: <tool_call>\n" + call + b"\n</tool_call>\n<tool_call>" + call + b" bye",
        b"\xff" + call[:-1] + b'\xfe\xff{"arguments": "{}", "name": "\\u00e9"}\xfe',
        b"[TOOL_CALLS] [" + call + b", " + call + b"]",
        call + b'; {"type": "function", "name": "other", "parameters": {}}',
        b'Ok.[TOOL_CALLS]get[CALL_ID]x[ARGS] {"a": [1]}\n[TOOL_CALLS]other[ARGS]{} bye',
        b'\xffget\xfdx\xfc{"a": "\xfc"\xff\xfc\xffother\xfc{}',
    ]
    for settings in range(32):
        yield from (bytes([settings + 32 * i]) + answer for i, answer in enumerate(answers))


TARGETS = {
    "config": config,
    "frame": frame,
    "gguf": gguf,
    "import": session_import,
    "model_config": model_config,
    "reply": reply,
    "safetensors": safetensors,
    "schema": schema,
    "template": template,
    "tokenizer": tokenizer,
}


def write(target, folder):
    """Writes a target's seeds into `folder`, and returns their paths."""
    inputs = {f"seed-{i}": seed for i, seed in enumerate(TARGETS[target]())}
    inputs |= {path.name: path.read_bytes() for path in FOUND.glob(f"{target}-*")}
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in inputs.items():
        (folder / name).write_bytes(content)
    return [folder / name for name in inputs]
