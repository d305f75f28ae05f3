"""GGUF models: their values against the gguf package, their replies against transformers, and
what is said of files that cannot be loaded."""

import json
import os
import struct
import subprocess

import numpy as np
import pytest

from support import gguf_cases, model_cases, tiny
from support import gguf_files as files
from support.daemon import run_daemon
from support.kvctl import Kvctl, user
from support.paths import BUILD, DATA

ORACLE = json.loads((DATA / "gguf.json").read_text())
REPLIES = json.loads((DATA / "models.json").read_text())
ASK = {"tokens": [1, 2, 3], "max_tokens": 8, "logprobs": True, "ignore_eos": True}
ASK |= {"temperature": 0}
FLAGS = ["--threads", 1, "--kv-memory", "64M", "--drain-timeout", 0]


@pytest.fixture(scope="module")
def plain(model):
    """The keys and tensors of the plain tiny model."""
    return files.convert(model)


@pytest.fixture(scope="module")
def daemon(model):
    with run_daemon(BUILD / "kvserved", "--backend", "cpu", "--model", model, *FLAGS) as daemon:
        yield daemon


@pytest.fixture
def client(daemon):
    return daemon.connect()


def reply(client, path=None, **keys):
    got = client.generate(**ASK | keys | ({"model": str(path)} if path else {}))
    return got["tokens"], got["logprobs"]


# Values


def read_tensor(tmp_path, tensor, *format):
    path = files.write(tmp_path / "file", {}, {"a": tensor})
    return subprocess.run([BUILD / "tests/model/tensor", path, "a", *format], capture_output=True)


def test_the_tests_write_files_as_the_gguf_package_does():
    assert gguf_cases.digest(files.encode(*gguf_cases.sample())) == ORACLE["sample"]


@pytest.mark.parametrize("kind", files.TYPES)
def test_values_have_the_bits_that_the_gguf_package_gives(tmp_path, kind):
    result = read_tensor(tmp_path, gguf_cases.stored(kind))
    assert (result.returncode, gguf_cases.digest(result.stdout)) == (0, ORACLE["decoded"][kind])


@pytest.mark.parametrize("kind", ORACLE["encoded"])
def test_quantising_gives_what_the_gguf_package_does(tmp_path, kind):
    result = read_tensor(tmp_path, files.floats(gguf_cases.to_quantise()), kind.lower())
    assert (result.returncode, gguf_cases.digest(result.stdout)) == (0, ORACLE["encoded"][kind])


def test_every_other_type_is_refused_by_name(tmp_path):
    for name, number in (ORACLE["types"] | {"type 999": 999}).items():
        result = read_tensor(tmp_path, (number, (1, 256), bytes(2048)))
        assert (result.returncode, f"a as {name}, which" in result.stderr.decode()) == (1, True)


# Replies


@pytest.mark.parametrize("name", model_cases.TINY_IN_GGUF)
def test_tiny_model_answers_as_transformers_does(serve, tmp_path, name):
    changes, kind, _ = model_cases.TINY[name]
    keys, tensors = files.convert(tiny.write_model(tmp_path, changes), kind)
    client = serve("--model", files.write(tmp_path / "a.gguf", keys, tensors)).connect()
    for expected in REPLIES[name]:
        ids = tiny.random_ids(expected["prompt"], expected["size"])
        tokens, logprobs = reply(client, tokens=ids, max_tokens=model_cases.REPLY_SIZE)
        assert tokens == expected["tokens"]
        assert logprobs == pytest.approx(expected["logprobs"], abs=0.02)
        worst = np.abs(np.subtract(logprobs, expected["logprobs"])).max()
        print(f"{name}, {expected['size']} tokens in: logprobs differ by at most {worst:.4f}")


def test_yarns_other_keys_mean_what_they_do_in_a_folder(client, tmp_path):
    rope = {"type": "yarn", "beta_fast": 8, "beta_slow": 2, **model_cases.YARN}
    rope["attention_factor"] = 0.75 * (1 + 0.1 * np.log(8))
    folder = tiny.write_model(tmp_path, {"rope_scaling": rope, "head_dim": 32})
    keys, tensors = files.convert(folder)
    own = {"yarn_beta_fast": 8.0, "yarn_beta_slow": 2.0, "attn_factor": 0.75}
    keys |= {f"llama.rope.scaling.{name}": value for name, value in own.items()}
    ids = tiny.random_ids("yarn", 200)
    got = reply(client, files.write(tmp_path / "a.gguf", keys, tensors), tokens=ids)
    expected = reply(client, folder, tokens=ids)
    assert got == (expected[0], pytest.approx(expected[1], abs=0.01))


def test_each_quantised_type_on_cpu_and_ref_is_near_its_values_as_floats(serve, tmp_path):
    wide = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1, "head_dim": 64}
    keys, tensors = files.convert(tiny.write_model(tmp_path, wide | {"vocab_size": 288}))
    cpu, ref = (serve("--backend", backend).connect() for backend in ["cpu", "ref"])
    ask = {"tokens": tiny.random_ids("quantised", 20)}
    # The down projection's input has outliers. With some types' random blocks, rounding that input
    # to 8 bits takes most or all of the tolerance, unless the projection is made smaller.
    quieter = {"token_embd.weight": 3, "blk.0.ffn_down.weight": 1 / 16}
    for kind in files.QUANTISED:
        sizes = quieter if kind in ("Q3_K", "IQ3_S", "IQ1_M") else {}
        blocks = {
            name: files.random_blocks(name, kind, shape, sizes.get(name, 3 / 16))
            for name, (_, shape, _) in tensors.items()
            if len(shape) == 2
        }
        floats = {n: (0, t[1], read_tensor(tmp_path, t).stdout) for n, t in blocks.items()}
        if kind == "NVFP4":  # Each matrix gets a factor of its own.
            for i, (name, (_, shape, raw)) in enumerate(floats.items()):
                factor = np.float32([0.5 + i / 16])
                floats[name] = files.floats(np.frombuffer(raw, "<f4").reshape(shape) * factor)
                for suffix in ["scale", "input_scale"]:
                    blocks[name.replace("weight", suffix)] = files.floats(factor)
        path = str(files.write(tmp_path / kind, keys, tensors | blocks))
        twin = str(files.write(tmp_path / f"{kind}-f32", keys, tensors | floats))
        got = cpu.call("score", model=path, **ask)["logprobs"]
        assert np.std(got) > 0.5
        assert got == pytest.approx(ref.call("score", model=path, **ask)["logprobs"], abs=0.05)
        assert got == pytest.approx(cpu.call("score", model=twin, **ask)["logprobs"], abs=0.1)

        stored = sum(len(raw) for _, _, raw in (tensors | blocks).values())
        assert stored * 0.9 < cpu.call("plan", model=path)["weight_bytes"] <= stored * 1.1


# What the keys say


def test_chat_and_kvctl_are_as_for_the_folder(daemon, model, plain, tmp_path):
    files.write(tmp_path / "sha256-0123", *plain)
    (tmp_path / "messages").write_text(json.dumps(user("é </s>")))
    kvctl = Kvctl(KVSERVED_SOCKET=daemon.path)

    def ask(name):
        own = {"cwd": tmp_path}
        plan = kvctl.json("plan", name, **own)
        return [
            kvctl.json("gen", "-m", name, "-n8", "-t0", "--messages", "messages", **own)["tokens"],
            kvctl.json("gen", "-m", name, "-n8", "-t0", "--raw", "é", **own)["tokens"],
            kvctl("template", "-m", name, "--messages", "messages", **own),
            kvctl("tokenize", "-m", name, stdin="é</s>".encode(), **own),
            [plan[key] for key in ["parameters", "weight_bytes", "token_bytes", "model_context"]],
        ]

    assert ask("sha256-0123") == ask(model)
    rows = [row for row in kvctl.json("models")["models"] if "sha256-0123" in row["name"]]
    assert [(row["architecture"], row["loaded"]) for row in rows] == [("llama", True)]


def test_the_template_for_tools_and_an_override(serve, client, plain, tmp_path):
    templates = {"tokenizer.chat_template": "a", "tokenizer.chat_template.tool_use": "b{{tools}}"}
    path = files.write(tmp_path / "a.gguf", plain[0] | templates, plain[1])
    ask = {"model": str(path), "messages": user("?")}
    tool = {"type": "function", "function": {"name": "f"}}
    assert client.call("template", **ask)["text"] == "<s>a"
    assert client.call("template", **ask, tools=[tool])["text"].startswith("<s>b[")
    (tmp_path / "own").write_text("{{ bos_token }}c{{ eos_token }}")
    other = serve("--chat-template", tmp_path / "own").connect()
    assert other.call("template", **ask)["text"] == "<s>c</s>"


@pytest.mark.parametrize("key", ["eos_token_id", "eot_token_id", "eom_token_id", "eos_token_ids"])
def test_each_end_id_ends_a_reply(serve, tmp_path, key):
    folder = tiny.write_reciter(tmp_path / "reciter", [b"one", "<halt>", b"two"])
    weights = files.read_safetensors(folder / "model.safetensors")
    keys, tensors = files.convert(folder, weights=weights)
    client = serve("--model", files.write(tmp_path / "a", keys, tensors)).connect()
    assert client.generate(prompt="?")["text"] == "one<halt>two"
    keys[f"tokenizer.ggml.{key}"] = [5, 261] if key == "eos_token_ids" else 261
    path = files.write(tmp_path / "b", keys, tensors)
    assert client.generate(prompt="?", model=str(path))["text"] == "one"


def test_sampling_defaults(client, plain, tmp_path):
    asked = {"temperature": 2.0, "top_k": 30, "top_p": 0.9, "min_p": 0.1, "repeat_penalty": 1.5}
    names = ["temp", "top_k", "top_p", "min_p", "penalty_repeat"]
    keys = {f"general.sampling.{n}": v for n, v in zip(names, asked.values(), strict=True)}
    path = files.write(tmp_path / "a.gguf", plain[0] | keys, plain[1])
    long = {"seed": 1, "max_tokens": 60}
    own = reply(client, path, **long, temperature=None)
    assert own == reply(client, **long, **asked) != reply(client, **long)


def test_a_vocabulary_alone_tokenises_whatever_its_architecture(client, plain, tmp_path):
    path = str(files.write(tmp_path / "a.gguf", plain[0] | {"general.architecture": "gpt2"}))
    ids = client.wait(client.send("tokenize", model=path, text="a</s>"), "token")["tokens"]
    assert ids == [97, tiny.EOS]
    assert "only a vocabulary" in client.call("generate", model=path, **ASK)["message"]


# Files


def test_layouts_that_mean_the_same(serve, plain, tmp_path):
    keys, tensors = plain
    whole = files.encode(keys, tensors)
    wide = {k: np.uint64(v) for k, v in keys.items() if type(v) is int}
    layouts = [
        whole[:4] + b"\2" + whole[5:],
        files.encode(keys | {"general.alignment": 256}, tensors),
        files.encode(
            keys | wide | {"unknown": [[1.0], ["a"], []]}, dict(reversed(tensors.items()))
        ),
        files.encode(keys | {"split.count": np.uint16(0), "split.no": np.uint16(0)}, tensors),
    ]
    client = serve("--model", files.write(tmp_path / "a.gguf", keys, tensors)).connect()
    for i, layout in enumerate(layouts):
        (tmp_path / str(i)).write_bytes(layout)
        assert reply(client, tmp_path / str(i)) == reply(client)


def test_any_shard_stands_for_the_set_even_through_links(serve, model, plain, tmp_path):
    client = serve("--model", model).connect()
    paths = files.write_split(tmp_path, *plain, 3)
    (tmp_path / "latest").symlink_to(paths[1])
    for path in [*paths, tmp_path / "latest"]:
        assert reply(client, path) == reply(client)
    assert len(client.call("status")["models"]) == 2
    for i, path in enumerate(paths):  # as in the hub cache
        path.symlink_to(path.rename(tmp_path / f"blob{i}"))
    assert reply(client, paths[2]) == reply(client)


def test_a_shard_that_is_replaced_is_loaded_again(serve, model, plain, tmp_path):
    client = serve("--model", model).connect()
    keys, tensors = plain
    paths = files.write_split(tmp_path, keys, tensors, 2)
    assert reply(client, paths[0]) == reply(client)
    (tmp_path / "new").mkdir()
    tensors = tensors | {"output.weight": tensors["token_embd.weight"]}
    files.write_split(tmp_path / "new", keys, tensors, 2)[1].rename(paths[1])
    assert reply(client, paths[0]) != reply(client)


def refusal(client, path):
    error = client.call("generate", model=str(path), **ASK)
    assert error["event"] == "error"
    return error["message"]


def test_faults_in_a_set_of_shards(client, plain, tmp_path):
    paths = files.write_split(tmp_path, *plain, 3)
    (tmp_path / "renamed.gguf").write_bytes(paths[0].read_bytes())
    assert "-00001-of-00003.gguf" in refusal(client, tmp_path / "renamed.gguf")
    os.truncate(paths[2], 5000)
    assert f"{paths[2].name} is truncated" in refusal(client, paths[0])
    files.write(paths[2], {"split.no": 2, "split.count": 3})
    assert "different sets" in refusal(client, paths[0])
    paths[2].write_bytes(paths[1].read_bytes())
    assert "should be shard 3 of 3" in refusal(client, paths[0])
    paths[2].unlink()
    assert f"{paths[2].name}, shard 3 of 3, is missing" in refusal(client, paths[1])


def test_a_folder_of_files_is_answered_with_one_of_them(client, plain, tmp_path):
    first = files.write_split(tmp_path, *plain, 2)[0]
    assert refusal(client, tmp_path).endswith(f"name one GGUF file, such as {first}")


@pytest.mark.parametrize(
    ("weights", "advice"),
    [("native", "--weights q8_0 or q4_0, a"), ("q8_0", "--weights q4_0, a"), ("q4_0", "a")],
)
def test_only_weights_that_would_shrink_a_model_are_advised(model, weights, advice):
    flags = ["--backend", "cpu", "--weights", weights, "--model-memory", "1K", *FLAGS]
    with run_daemon(BUILD / "kvserved", *flags) as daemon:
        assert f"try {advice} smaller model" in refusal(daemon.connect(), model)


def patch(at, raw):
    return lambda whole: whole[:at] + raw + whole[at + len(raw) :]


BROKEN_BYTES = {
    "is empty": lambda whole: b"",
    "truncated within its header": lambda whole: whole[:1000],
    "truncated: it has": lambda whole: whole[:-40],
    "Git LFS": lambda whole: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n",
    "not a GGUF file": lambda whole: b"<!DOCTYPE html>" * 9,
    "GGML format": patch(0, b"tjgg"),
    "big-endian": patch(4, struct.pack(">I", 3)),
    "version 1": patch(4, b"\1"),
    "version 4": patch(4, b"\4"),
    f"{2**63} tensors": patch(8, struct.pack("<Q", 2**63)),
    f"{2**32} keys": patch(16, struct.pack("<Q", 2**32)),
    "impossibly large": patch(24, struct.pack("<Q", 2**64 - 1)),
    "unknown type 13": patch(32 + len("general.architecture"), b"\x0d"),
    "bos_token_id twice": lambda whole: whole.replace(b"eos_token_id", b"bos_token_id"),
    "attn_k.weight twice": lambda whole: whole.replace(b"attn_v.weight", b"attn_k.weight"),
}
BROKEN_KEYS = {
    "architecture 'gemma2'": {"general.architecture": "gemma2"},
    "'adapter'": {"general.type": "adapter"},
    "mixture of experts": {"llama.expert_count": 8},
    "for embeddings": {"llama.pooling_type": 3},
    "'dynamic'": {"llama.rope.scaling.type": "dynamic"},
    "lacks the tensor rope_factors_long.weight": {"llama.rope.scaling.type": "longrope"},
    "part of each head": {"llama.rope.dimension_count": 4},
    "different lengths": {"llama.attention.value_length": 12},
    "does not divide": {"llama.attention.head_count_kv": 3},
    "llama.block_count is missing": {"llama.block_count": None},
    "llama.block_count is 4000000000": {"llama.block_count": 4 * 10**9},
    "head_count is not a number": {"llama.attention.head_count": "4"},
    "head_count_kv is not one number": {"llama.attention.head_count_kv": [2, 0]},
    "general.alignment is 0": {"general.alignment": 0},
    "lacks the tensor blk.2.attn_norm.weight": {"llama.block_count": 3},
    "75 x 40, but its keys make it 76 x 40": {"llama.feed_forward_length": 76},
}
BROKEN_TENSORS = {
    "blk.1.ffn_up.weight as TQ2_0": {"blk.1.ffn_up.weight": (35, (75, 40), b"0")},
    "impossible shape": {"blk.1.ffn_up.weight": (8, (75, 40), bytes(9000))},
    "as 2 x 75 x 40, but": {"blk.1.ffn_up.weight": files.floats(np.ones((2, 75, 40)))},
    "lacks the tensor token_embd.weight": {"token_embd.weight": None},
    "has the tensor output.bias": {"output.bias": files.floats(np.ones(260))},
    "rope_freqs.weight holds 0": {"rope_freqs.weight": files.floats(np.zeros(5))},
}


@pytest.mark.parametrize("words", [*BROKEN_BYTES, *BROKEN_KEYS, *BROKEN_TENSORS])
def test_a_fault_is_named_with_its_file(client, plain, tmp_path_factory, words):
    keys, tensors = plain[0] | BROKEN_KEYS.get(words, {}), plain[1] | BROKEN_TENSORS.get(words, {})
    path = tmp_path_factory.mktemp("broken") / "a.gguf"
    path.write_bytes(BROKEN_BYTES.get(words, bytes)(files.encode(keys, tensors)))
    message = refusal(client, path)
    assert str(path) in message and words in message


def test_check_config_finds_a_file_beside_it_and_checks_its_tensors(plain, tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "conf").write_text("model = models/a.gguf\n")
    command = [BUILD / "kvserved", "--config", tmp_path / "conf", "--check-config"]
    for changes, status in [({}, 0), ({"output.weight": (34, (260, 40), b"0")}, 1)]:
        files.write(tmp_path / "models/a.gguf", plain[0], plain[1] | changes)
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (result.returncode, "TQ1_0, which" in result.stderr) == (status, bool(status))
