"""Each target's first inputs, made from the tests' own cases, and those that once broke it."""

import json
import struct
from pathlib import Path

import msgpack

from support import templates, tokenizer_cases
from support.paths import DATA

FOUND = Path(__file__).parent / "found"


def parts(*values):
    """Several files as one input; see fuzz.h."""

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

    # With next to no vocabulary, so that changes fall on the steps.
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


TARGETS = {
    "config": config,
    "frame": frame,
    "import": session_import,
    "safetensors": safetensors,
    "template": template,
    "tokenizer": tokenizer,
}


def write(target, folder):
    """Returns the files."""
    inputs = {f"seed-{i}": seed for i, seed in enumerate(TARGETS[target]())}
    inputs |= {path.name: path.read_bytes() for path in FOUND.glob(f"{target}-*")}
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in inputs.items():
        (folder / name).write_bytes(content)
    return [folder / name for name in inputs]
