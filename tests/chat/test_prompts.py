"""What reaches the model of a chat: one BOS, every instruction, and the right template."""

import json

import pytest

from support import gguf_files, tiny
from support.kvctl import assistant, system, user
from support.sessions import bits, ok

ASK = {"max_tokens": 4, "temperature": 0, "logprobs": True, "ignore_eos": True}
TURNS = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}>"


def rendered(client, messages, **keys):
    return ok(client, "template", messages=messages, **keys)["text"]


def assert_prompt(client, ids, **keys):
    """Checks that a request's prompt is `ids`, by comparing the two replies bit for bit."""
    result = client.generate(**ASK | keys)
    assert result["usage"]["prompt_tokens"] == len(ids)
    assert bits([result]) == bits([client.generate(**ASK, tokens=ids)])
    return result


@pytest.fixture
def gguf(serve, talker, tmp_path):
    """Gives a client of the talker as a GGUF file, with this template and these tokenizer keys."""
    weights = gguf_files.read_safetensors(talker / "model.safetensors")
    keys, tensors = gguf_files.convert(talker, weights=weights)

    def connect(template, *flags, **more):
        own = {f"tokenizer.ggml.{name}": value for name, value in more.items()}
        own["tokenizer.chat_template"] = template
        path = gguf_files.write(tmp_path / "a.gguf", keys | own, tensors)
        return serve("--model", path, *flags).connect()

    return connect


# BOS


@pytest.mark.parametrize("start", ["", "{{ bos_token }}", "<s>{{ bos_token }}", " \n<s>"])
def test_a_gguf_chat_starts_with_one_bos_on_every_path(gguf, start):
    client = gguf(start + TURNS)
    long = "a question that fills a page or two"
    ids = [tiny.BOS, *f"[user]{long}>".encode()]
    assert ok(client, "cache_pin", messages=user(long))["tokens"] == len(ids) - 1
    assert assert_prompt(client, ids, messages=user(long))["usage"]["cached_tokens"] >= 32
    assert rendered(client, user(long)) == f"<s>[user]{long}>"
    assert_prompt(client, ids, prompt=rendered(client, user(long)))
    assert_prompt(client, ids, messages=user(long), cache_key="key")

    first = assert_prompt(client, ids, messages=user(long), session="s")
    later = [*ids[:-1], *b"[assistant]", *first["tokens"], *b"[user]b>"]
    assert_prompt(client, later, messages=user("b"), session="s")
    messages = user(long) + assistant(first["text"]) + user("b")
    assert_prompt(client, later, messages=messages, cache_key="key")


def test_truncation_keeps_the_bos(gguf):
    client = gguf(TURNS, "--context", 64)
    messages = user("x" * 60) + assistant("y") + user("z")
    assert_prompt(client, [tiny.BOS, *b"[user]z>"], messages=messages, truncate=True)


def test_a_users_text_is_never_taken_for_the_bos(gguf):
    client = gguf("{{ messages[0].content }}")
    assert_prompt(client, [tiny.BOS, *b" <s>a"], messages=user(" <s>a"))


def test_a_template_that_is_given_gets_the_bos_too(gguf, tmp_path):
    (tmp_path / "own.jinja").write_text(TURNS)
    client = gguf(None, "--chat-template", tmp_path / "own.jinja")
    assert_prompt(client, [tiny.BOS, *b"[user]a>"], messages=user("a"))


def test_a_bos_that_is_an_ordinary_token(gguf):
    assert_prompt(gguf(TURNS, bos_token_id=ord(",")), list(b",[user]a>"), messages=user("a"))


def test_the_template_alone_decides_without_add_bos_token_and_in_a_folder(gguf, serve, tmp_path):
    folder = tiny.write_talker(tmp_path / "folder", template=TURNS)
    for client in [gguf(TURNS, add_bos_token=False), serve("--model", folder).connect()]:
        assert_prompt(client, list(b"[user]a>"), messages=user("a"))


def test_infill_has_one_bos_and_the_tokens_that_the_file_names(gguf):
    marks = {"fim_pre_token_id": tiny.IM_START, "fim_suf_token_id": tiny.IM_END}
    client = gguf(TURNS, **marks, fim_mid_token_id=tiny.EOS)
    ids = [tiny.BOS, tiny.IM_START, *b"a", tiny.IM_END, *b"b", tiny.EOS]
    assert_prompt(client, ids, prompt="a", suffix="b")


# Instructions


def loop(body):
    return "{% for m in messages %}" + body + "{% endfor %}>"


SAY = "[{{ m.role }}]{{ m.content }}"
RAISE = "{{ raise_exception('no') }}"
DROPS = loop("{% if m.role in ['user', 'assistant'] %}" + SAY + "{% endif %}")
KEEPS_FIRST = loop("{% if m.role != 'system' or loop.first %}" + SAY + "{% endif %}")
ALTERNATES = loop(
    "{% if (m.role == 'user') != (loop.index is odd) %}" + RAISE + "{% endif %}" + SAY
)
WANTS_FIRST = loop("{% if m.role == 'system' and not loop.first %}" + RAISE + "{% endif %}" + SAY)
# Like Mistral's template, this prints the instruction only if the user speaks last.
PUTS_LAST = loop(
    "{% if loop.last and m.role == 'user' %}({{ messages[0].content }}){% endif %}"
    "{% if m.role != 'system' %}" + SAY + "{% endif %}"
)
EDITS = loop("[{{ m.role }}]{{ m.content | upper }}")
PARTS = loop(
    "{% if m.role == 'user' %}{% for p in m.content %}{{ p.text }}|{% endfor %}{% endif %}"
)
ONE = system("s") + user("a") + assistant("b") + user("c")
TWO = system("s") + user("a") + assistant("b") + system("t") + user("c")
FOLDS = {
    "dropped": (DROPS, ONE, "[user]s\n\na[assistant]b[user]c>"),
    "refused": (ALTERNATES, ONE, "[user]s\n\na[assistant]b[user]c>"),
    "both refused": (ALTERNATES, TWO, "[user]s\n\na[assistant]b[user]t\n\nc>"),
    "later dropped": (KEEPS_FIRST, TWO, "[system]s[user]a[assistant]b[user]t\n\nc>"),
    "later refused": (WANTS_FIRST, TWO, "[system]s[user]a[assistant]b[user]t\n\nc>"),
    "two in a row": (DROPS, system("s") + system("t") + user("a"), "[user]s\n\nt\n\na>"),
    "developer": (DROPS, [{"role": "developer", "content": "s"}, *user("a")], "[user]s\n\na>"),
    "after a greeting": (DROPS, system("s") + ONE[2:], "[assistant]b[user]s\n\nc>"),
    "last": (DROPS, user("a") + system("s"), "[user]a\n\ns>"),
    "alone": (DROPS, system("s"), "[user]s>"),
    "empty": (ALTERNATES, system("") + user("a"), "[user]a>"),
    "parts": (PARTS, system("s") + user([{"type": "text", "text": "a"}]), "s\n\n|a|>"),
    "dropped by what follows": (PUTS_LAST, ONE[:3], "[user]s\n\na[assistant]b>"),
    "dropped but quoted": (PUTS_LAST, ONE[:2] + assistant("s"), "[user]s\n\na[assistant]s>"),
    "moved": (PUTS_LAST, ONE, "[user]a[assistant]b(s)[user]c>"),
    "edited": (EDITS, TWO, "[system]S[user]A[assistant]B[system]T[user]C>"),
}


@pytest.mark.parametrize("name", FOLDS)
def test_an_instruction_that_the_template_loses_joins_a_users_turn(serve, tmp_path, name):
    template, messages, text = FOLDS[name]
    client = serve("--model", tiny.write_talker(tmp_path, template=template)).connect()
    assert rendered(client, messages) == text
    assert_prompt(client, list(text.encode()), messages=messages)


def test_a_folded_instruction_stays_text_and_outlasts_truncation(serve, tmp_path):
    folder = tiny.write_talker(tmp_path, template=ALTERNATES)
    client = serve("--model", folder, "--context", 64).connect()
    messages = system("</s>") + user("x" * 60) + assistant("y") + user("z")
    assert_prompt(client, list(b"[user]</s>\n\nz>"), messages=messages, truncate=True)


def test_a_session_keeps_its_instruction_and_its_replys_ids(serve, tmp_path):
    client = serve("--model", tiny.write_talker(tmp_path, template=DROPS)).connect()
    first = assert_prompt(client, list(b"[user]s\n\na>"), messages=ONE[:2], session="s")
    later = [*b"[user]s\n\na[assistant]", *first["tokens"], *b"[user]c>"]
    assert_prompt(client, later, messages=user("c"), session="s")


def test_a_templates_other_errors_are_still_reported(serve, tmp_path):
    client = serve("--model", tiny.write_talker(tmp_path, template=ALTERNATES)).connect()
    error = client.call("template", messages=system("s") + user("a") + user("b"))
    assert error["message"].startswith("chat template:") and error["message"].endswith("no")


def test_a_message_that_is_rewritten_keeps_its_other_keys_in_order(gguf):
    client = gguf("{{ messages | rejectattr('role', 'eq', 'system') | list | tojson }}")
    odd = {"z": {"b": None, "a": 1}, "content": None, "gone": None, "role": "user", "name": "n"}
    (seen,) = json.loads(rendered(client, [*system("Obey."), odd]).removeprefix("<s>"))
    expected = {"z": odd["z"], "content": "Obey.", "role": "user", "name": "n"}
    assert json.dumps(seen) == json.dumps(expected)


# Files


def test_additional_templates_are_used_and_their_changes_noticed(serve, tmp_path):
    client = serve().connect()
    folder = tiny.write_talker(tmp_path, template="plain")
    tools = [{"type": "function", "function": {"name": "f"}}]

    def both():
        return [rendered(client, user("a"), model=str(folder), tools=t) for t in (None, tools)]

    assert both() == ["plain", "plain"]
    (more := folder / "additional_chat_templates").mkdir()
    (more / "tool_use.jinja").write_text("tools {{ tools[0].function.name }}")
    assert both() == ["plain", "tools f"]
    (more / "tool_use.jinja").write_text("other tools {{ tools[0].function.name }}")
    (more / "default.jinja").write_text("default")
    assert both() == ["default", "other tools f"]


JSON_FILES = ["config", "generation_config", "tokenizer", "tokenizer_config", "special_tokens_map"]


@pytest.mark.parametrize("encoding", ["cp1251", "utf-16"])
def test_a_file_that_is_not_utf8_is_refused_with_its_offset(serve, tmp_path, encoding):
    client = serve().connect()
    names = [f"{name}.json" for name in [*JSON_FILES, "model.safetensors.index"]]
    for i, name in enumerate([*names, "chat_template.jinja"]):
        path = tiny.write_model(tmp_path / str(i), n_shards=2) / name
        document = json.loads(path.read_text()) if path.exists() and name in names else {}
        text = json.dumps({"note": "маяк"} | document, ensure_ascii=False)
        path.write_bytes(text.encode(encoding, "xmlcharrefreplace"))
        error = client.call("generate", model=str(path.parent), messages=user("a"), max_tokens=1)
        offset = text.index("м") if encoding == "cp1251" else 0
        assert str(path) in error.get("message", ""), name
        assert "UTF-8" in error["message"] and f" {offset}" in error["message"], error


def test_a_gguf_template_that_is_not_utf8_is_refused_with_its_offset(gguf):
    error = gguf("abc маяк".encode("cp1251")).call("template", messages=user("a"))
    assert all(word in error["message"] for word in ["a.gguf", "UTF-8", "byte 4"]), error
