"""What an Ollama name adds to its weights: the SYSTEM, MESSAGE and PARAMETER of its Modelfile."""

import pytest

from support import gguf_files, tiny
from support.gateway import COMPLETIONS
from support.kvctl import Kvctl, assistant, system, user
from support.ollama import Store
from support.sessions import bits, ok

pytest_plugins = ["support.gateways"]

TURNS = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}>"
EXAMPLES = user("2+2") + assistant("4")
# DefaultOptions in Ollama's api/types.go
OLLAMA = {"temperature": 0.8, "top_k": 40, "top_p": 0.9, "min_p": 0}
GREEDY = {"max_tokens": 4, "temperature": 0, "logprobs": True, "ignore_eos": True}
LONG = {"prompt": "a", "max_tokens": 200, "seed": 1, "ignore_eos": True}


def as_gguf(folder, template=TURNS, **more):
    weights = gguf_files.read_safetensors(folder / "model.safetensors")
    keys, tensors = gguf_files.convert(folder, weights=weights)
    return gguf_files.encode(keys | {"tokenizer.chat_template": template} | more, tensors)


@pytest.fixture(scope="module")
def weights(talker):
    return as_gguf(talker)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    return Store(tmp_path.resolve() / "ollama")


@pytest.fixture
def client(serve, store, talker):
    return serve("--model", talker).connect()


def rendered(client, name, messages):
    return ok(client, "template", model=name, messages=messages)["text"]


def test_system_and_messages_go_before_the_requests_own(client, store, weights):
    store.create("pirate", weights, system="Say arr.", messages=EXAMPLES)
    text = "<s>[system]Say arr.[user]2+2[assistant]4[user]a>"
    assert rendered(client, "pirate", user("a")) == text
    assert rendered(client, "pirate", system("No.") + user("a")) == text.replace("Say arr", "No")
    assert "is empty" in client.call("template", model="pirate", messages=[])["message"]

    ask = GREEDY | {"model": "pirate"}
    first = client.generate(**ask, messages=user("a"), session="s")
    assert bits([first]) == bits([client.generate(**ask, prompt=text)])
    assert bits([first]) == bits([client.generate(**ask, messages=user("a"))])
    second = client.generate(**ask, messages=user("b"), session="s")
    ids = [tiny.BOS, *text[3:-1].encode(), *b"[assistant]", *first["tokens"], *b"[user]b>"]
    assert bits([second]) == bits([client.generate(**ask, tokens=ids)])
    assert client.generate(**ask, prompt="a")["usage"]["prompt_tokens"] == 2


def test_system_stays_text_and_reaches_a_template_that_drops_it(client, store, talker):
    drops = "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}"
    store.create("a", as_gguf(talker, drops), system="</s>")
    assert rendered(client, "a", user("a")) == "<s></s>\n\na"
    result = client.generate(**GREEDY, model="a", messages=user("a"))
    assert result["usage"]["prompt_tokens"] == 1 + len("</s>\n\na")


def test_names_that_share_weights_are_models_of_their_own(serve, store, weights):
    store.create("bare", weights)
    store.create("one", weights, system="1")
    store.create("two", weights, system="2")
    daemon = serve()
    client, blob = daemon.connect(), str(store.blob(weights))
    starts = {"one": "[system]1", "two": "[system]2", blob: ""}
    for name, start in [*starts.items(), *starts.items()]:
        assert rendered(client, name, user("a")) == f"<s>{start}[user]a>"

    daemon = serve("--model", "two")
    kvctl = Kvctl(KVSERVED_SOCKET=daemon.path, HF_HUB_CACHE=store.root / "none")
    rows = [(r["name"], r["folder"], r["loaded"]) for r in kvctl.json("models")["models"]]
    assert rows == [(f"{name}:latest", blob, name == "two") for name in ["bare", "one", "two"]]


def test_creating_a_name_again_is_noticed(client, store, weights):
    for text in ["1", "2", None, "1"]:
        store.create("a", weights, system=text, params={"num_predict": int(text or 3)})
        start = f"[system]{text}" if text else ""
        assert rendered(client, "a", user("a")) == f"<s>{start}[user]a>"
        assert len(client.generate(model="a", prompt="a")["tokens"]) == int(text or 3)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"temperature": 1.5, "top_k": 9},
        {"temperature": 0},
        {"top_p": 0.6, "min_p": 0.2},
    ],
)
def test_sampling_is_the_modelfiles_or_else_ollamas(client, store, weights, params):
    store.create("a", weights, params=params or None)
    got = client.generate(**LONG, model="a")["tokens"]
    assert got == client.generate(**LONG | OLLAMA | params)["tokens"]
    own = {"temperature": 2.5, "top_k": 0, "top_p": 1, "min_p": 0}
    got = client.generate(**LONG | own, model="a")["tokens"]
    assert got == client.generate(**LONG | own)["tokens"]


def test_the_gguf_files_sampling_keys_come_between(client, store, talker):
    stated = {"general.sampling.temp": 1.5, "general.sampling.top_k": 3}
    store.create("a", as_gguf(talker, **stated), params={"top_k": 9})
    expected = client.generate(**LONG | OLLAMA | {"temperature": 1.5, "top_k": 9})["tokens"]
    assert client.generate(**LONG, model="a")["tokens"] == expected


@pytest.mark.parametrize("penalty", ["repeat_penalty", "presence_penalty", "frequency_penalty"])
def test_penalties_count_the_last_n_tokens_of_prompt_and_reply(client, store, weights, penalty):
    store.create("a", weights, params={"temperature": 0, penalty: 100, "repeat_last_n": 3})
    prompt = client.generate(**GREEDY, prompt="a")["tokens"]
    ids = prompt + client.generate(model="a", tokens=prompt, max_tokens=80)["tokens"]
    gaps = [i - j for i in range(len(prompt), len(ids)) for j in range(i) if ids[i] == ids[j]]
    assert min(gaps) == 4


def test_a_seed_repeats_a_reply_but_not_among_choices(serve, start_gateway, store, weights):
    store.create("a", weights, params={"seed": 42, "num_predict": 60})
    daemon = serve("--model", "a")
    client = daemon.connect()
    replies = [client.generate(prompt="a", seed=seed) for seed in (None, 42, 7)]
    assert [reply["seed"] for reply in replies] == [42, 42, 7]
    assert replies[0]["tokens"] == replies[1]["tokens"] != replies[2]["tokens"]
    reply = start_gateway("--socket", daemon.path).ok(
        COMPLETIONS, {"prompt": "a", "n": 3, "max_tokens": 60}
    )
    assert len({choice["text"] for choice in reply["choices"]}) == 3


def test_stops_may_be_text_or_control_tokens(client, store, tmp_path):
    script = [b"one ", b"two", "<|im_start|>", b" three"]
    weights = as_gguf(tiny.write_reciter(tmp_path / "m", script))
    store.create("text", weights, params={"stop": ["e t", "zz"]})
    store.create("token", weights, params={"stop": ["<|im_start|>"]})

    def said(name, **keys):
        return client.generate(model=name, messages=user("?"), **keys)["text"]

    assert (said("text"), said("token")) == ("on", "one two")
    assert said("text", stop="ree") == said("token", stop="ree") == "one two th"
    assert said("text", choice=["one two"]) == "one two"


def test_num_predict_and_num_ctx(client, store, weights):
    store.create("a", weights, params={"num_predict": 5, "num_ctx": 100})
    store.create("b", weights, params={"num_predict": -1, "num_ctx": 100})
    sizes = [
        len(client.generate(model=name, prompt="a", max_tokens=n, ignore_eos=True)["tokens"])
        for name, n in [("a", None), ("a", 9), ("b", None)]
    ]
    assert sizes == [5, 9, 98]
    assert ok(client, "plan", model="a")["model_context"] == 100
    assert "raise num_ctx" in client.call("generate", model="a", prompt="a" * 100)["message"]


def test_what_only_tunes_ollama_is_ignored(client, store, weights):
    tuning = {"num_keep": 24, "num_gpu": 1, "num_thread": 4, "num_batch": 64, "use_mmap": False}
    tuning |= {"num_gqa": 8, "penalize_newline": False, "mirostat": 0, "typical_p": 1}
    store.create("a", weights, params=tuning | {"num_ctx": 10**6})
    assert (
        client.generate(**LONG, model="a")["tokens"] == client.generate(**LONG | OLLAMA)["tokens"]
    )


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ({"params": {"typical_p": 0.7}}, ["PARAMETER", "typical_p"]),
        ({"params": {"dry_multiplier": 0.8}}, ["PARAMETER", "dry_multiplier"]),
        ({"params": {"temperature": "hot"}}, ["PARAMETER", "temperature"]),
        ({"params": {"stop": ["a"] * 33}}, ["PARAMETER", "stop"]),
        ({"params": [1]}, ["PARAMETER", "JSON object"]),
        ({"messages": [{"role": "narrator"}]}, ["MESSAGE", "narrator"]),
        ({"system": "abc маяк".encode("cp1251")}, ["SYSTEM", "/blobs/sha256-", "UTF-8"]),
    ],
)
def test_a_layer_that_cannot_be_applied_is_refused_by_name(client, store, weights, layers, words):
    store.create("a", weights, **layers)
    message = client.call("generate", model="a", prompt="a", max_tokens=1).get("message", "")
    assert all(word in message for word in ["library/a/latest", *words]), message


def test_a_missing_layer_is_not_passed_over(client, store, weights):
    store.create("a", weights, system="Say arr.")
    store.blob(b"Say arr.").unlink()
    error = client.call("generate", model="a", prompt="a", max_tokens=1)
    assert "is missing; `ollama pull`" in error.get("message", "")


def test_a_go_template_alone_is_named_with_the_cure(client, serve, store, talker, tmp_path):
    store.create("a", as_gguf(talker, None), system="s")
    message = client.call("generate", model="a", messages=user("a"))["message"]
    assert "Go TEMPLATE" in message and "--chat-template" in message
    assert client.generate(**GREEDY, model="a", prompt="a")["tokens"]
    (tmp_path / "own.jinja").write_text(TURNS)
    cured = serve("--chat-template", tmp_path / "own.jinja").connect()
    assert rendered(cured, "a", user("a")) == "<s>[system]s[user]a>"


def test_a_store_may_keep_its_manifests_elsewhere(client, store, weights, tmp_path):
    store.create("a", weights, system="s")
    (store.root / "manifests").rename(tmp_path / "elsewhere")
    (store.root / "manifests").symlink_to(tmp_path / "elsewhere")
    assert rendered(client, "a", user("a")) == "<s>[system]s[user]a>"
