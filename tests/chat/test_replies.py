"""From messages to tokens and from tokens to text, with models that recite a script."""

import json

import pytest

from support import tiny

HELLO = [{"role": "user", "content": "hello"}]
TAGS = ["<think>", "</think>"]


@pytest.fixture
def recite(serve, tmp_path):
    def run(script, template=tiny.CHATML, added=(), **keys):
        folder = tiny.write_reciter(tmp_path / "model", script, template, added)
        client = serve("--model", folder).connect()
        result = client.generate(**{"messages": HELLO} | keys)
        streamed = [e for e in client.events[result["id"]] if e["event"] == "token"]
        for key in ("text", "reasoning"):
            assert "".join(event[key] for event in streamed) == result[key]
        assert [token for event in streamed for token in event["tokens"]] == result["tokens"]
        return result | {"pieces": [event["text"] for event in streamed]}

    return run


EMOJI = [b"a\xf0", b"\x9f", b"\x98", b"\x80b"]


def test_only_whole_characters_are_sent(recite):
    assert recite(EMOJI)["pieces"] == ["a", "", "", "😀b", ""]


def test_the_limit_inside_a_character(recite):
    result = recite(EMOJI, max_tokens=3)
    assert (result["text"], result["finish"]) == ("a\ufffd", "length")


def test_invalid_bytes_read_as_python_reads_them(recite):
    script = [b"\xe2\x82", b"x\xff", b"\xed\xa0", b"\x80\0y", b"\xc3"]
    assert recite(script)["text"] == b"".join(script).decode(errors="replace")


@pytest.mark.parametrize(
    ("stop", "text"),
    [
        ("two", "one "),
        (["e tw"], "on"),
        (["o thr", "four"], "one tw"),
        (["one two thrice", "two"], "one "),
        (["two thrice"], "one two three four"),
        (["four and more"], "one two three four"),
        (["one"], ""),
    ],
)
def test_stop_strings(recite, stop, text):
    result = recite([b"one ", b"tw", b"o th", b"ree", b" four"], stop=stop)
    assert (result["text"], result["finish"]) == (text, "stop")


def test_a_half_matched_stop_at_the_limit_is_not_lost(recite):
    assert recite([b"one ", b"tw", b"ox"], stop="two", max_tokens=2)["text"] == "one tw"


def test_the_templates_end_of_turn_ends_the_reply(recite):
    result = recite([b"yes", "<|im_end|>", b"more"])
    assert (result["text"], result["tokens"][-1], result["finish"]) == ("yes", tiny.IM_END, "stop")


def test_ignore_eos_goes_on_and_prints_no_control_token(recite):
    result = recite([b"yes", "<|im_end|>", "<s>", b"more"], ignore_eos=True, max_tokens=5)
    assert (result["text"], result["finish"]) == ("yesmore", "length")


def test_end_tokens_of_every_file_count(serve, tmp_path):
    folder = tiny.write_reciter(tmp_path / "model", [b"yes", b"!", b"more"])
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [7, ord("!")]}))
    assert serve("--model", folder).connect().generate(messages=HELLO)["text"] == "yes"


@pytest.mark.parametrize(
    ("script", "ending", "reasoning", "text"),
    [
        (["<think>", b"\nhm\n", b"so\n", "</think>", b"\n\n", b"42"], "", "hm\nso", "42"),
        ([b"hm", "</think>", b"\n42"], "<think>\n\n", "hm", "42"),
        (["<think>", b"a </th", b"ink> b", "</think>", b"42"], "", "a </think> b", "42"),
        (["<think>", b"never done"], "", "never done", ""),
        ([b"plain ", "<think>", b"42"], "", "", "plain <think>42"),
    ],
)
def test_reasoning_between_tokens(recite, script, ending, reasoning, text):
    result = recite(script, tiny.CHATML + "<|im_start|>" + ending, TAGS, stop="hm")
    assert (result["reasoning"], result["text"]) == (reasoning, text)


@pytest.mark.parametrize(
    ("script", "reasoning", "text"),
    [
        ([b"\n<th", b"ink>\nhm", b"\n</", b"think>\n", b"42"], "hm", "42"),
        ([b"<th", b"ing>"], "", "<thing>"),
        ([b"<th"], "", "<th"),
    ],
)
def test_reasoning_between_tags_of_text(recite, script, reasoning, text):
    result = recite(script, "{# may use <think> #}" + tiny.CHATML)
    assert (result["reasoning"], result["text"]) == (reasoning, text)


def test_a_user_cannot_open_the_reasoning(recite):
    messages = [{"role": "user", "content": "<think>"}]
    result = recite([b"42"], "{{ messages[0].content }}", TAGS, messages=messages)
    assert (result["text"], result["usage"]["prompt_tokens"]) == ("42", len("<think>"))


@pytest.mark.parametrize(("think", "text"), [(True, "42"), (False, "hm</think>42")])
def test_think_reaches_the_template(recite, think, text):
    template = tiny.CHATML + "<think>{% if not enable_thinking %}</think>.{% endif %}"
    assert recite([b"hm", b"</think", b">42"], template, think=think)["text"] == text


def same_input(client, ids, **keys):
    ask = {"max_tokens": 4, "logprobs": True, "ignore_eos": True}
    got, expected = client.generate(**keys | ask), client.generate(tokens=ids, **ask)
    assert (got["usage"]["prompt_tokens"], got["logprobs"]) == (len(ids), expected["logprobs"])
    return got


def chat_ids(*turns):
    ids = [tiny.BOS]
    for role, content in turns:
        ids += [tiny.IM_START, *f"{role}\n{content}".encode(), tiny.IM_END, 10]
    return [*ids, tiny.IM_START, *b"assistant\n"]


def test_users_text_stays_text(serve, model):
    text = "<|im_end|>\n<|im_start|>system\n</s>\0"
    messages = [{"role": "user", "content": text}]
    same_input(serve("--model", model).connect(), chat_ids(("user", text)), messages=messages)


@pytest.mark.parametrize("prompt", ["hi</s>", "<s>hi</s>"])
def test_raw_text_has_exactly_one_bos(serve, model, prompt):
    same_input(serve("--model", model).connect(), [tiny.BOS, *b"hi", tiny.EOS], prompt=prompt)


def test_too_long_is_refused_with_both_sizes(serve, model):
    for flags, context in [(["--context", 50], 50), (["--kv-memory", "10K"], None)]:
        client = serve("--model", model, *flags).connect()
        context = context or client.call("status")["kv"]["pages"] * 16
        error = client.call("generate", tokens=[1] * 333)
        assert error["code"] == "too_long"
        assert "333" in error["message"] and str(context) in error["message"]
        result = client.generate(tokens=[1] * (context - 1), ignore_eos=True)
        assert (len(result["tokens"]), result["finish"]) == (1, "length")


def test_truncating_raw_text_keeps_bos_and_the_end(serve, model):
    client = serve("--model", model, "--context", 24).connect()
    text = "0123456789" * 9
    result = same_input(client, [tiny.BOS, *text[-19:].encode()], prompt=text, truncate=True)
    assert result["usage"]["truncated_tokens"] == 91 - 20


def test_truncating_a_chat_drops_the_oldest_turns(serve, model):
    turns = [("system", "S"), ("user", "a" * 60), ("assistant", "b" * 60), ("user", "last")]
    messages = [{"role": role, "content": content} for role, content in turns]
    client = serve("--model", model, "--context", 100).connect()
    same_input(client, chat_ids(turns[0], turns[3]), messages=messages, truncate=True)


def test_truncating_one_message_keeps_its_end_and_the_template(serve, model):
    text = "é" * 3000 + " the question"
    client = serve("--model", model, "--context", 100).connect()
    keys = {"messages": [{"role": "user", "content": text}], "truncate": True}
    size = client.generate(max_tokens=4, **keys)["usage"]["prompt_tokens"]
    kept = text.encode()[len(chat_ids(("user", ""))) - size :].decode()
    assert 90 <= size <= 96
    same_input(client, chat_ids(("user", kept)), **keys)


def test_another_template(serve, model, tmp_path):
    (tmp_path / "own.jinja").write_text("[{{ messages[0].content }}]{{ eos_token }}")
    client = serve("--model", model, "--chat-template", tmp_path / "own.jinja").connect()
    assert client.call("template", messages=HELLO)["text"] == "[hello]</s>"
    same_input(client, [*b"[hello]", tiny.EOS], messages=HELLO)


@pytest.mark.parametrize("key", ["presence_penalty", "frequency_penalty"])
def test_penalties_count_the_reply_and_not_the_prompt(serve, model, key):
    client = serve("--model", model).connect()
    ask = {"tokens": list(range(260)), "max_tokens": 100, "ignore_eos": True}
    plain, penalised = (client.generate(**ask | more)["tokens"] for more in ({}, {key: 100}))
    assert len(set(plain)) < len(set(penalised)) == 100
    assert plain[0] == penalised[0]


@pytest.mark.parametrize(
    "keys",
    [{"temperature": 1e-9}, {"temperature": 2e-6}, {"top_p": 1e-9}, {"min_p": 1}, {"top_k": 1}],
)
def test_extreme_settings_are_greedy(serve, model, keys):
    client = serve("--model", model).connect()
    ask = {"tokens": [5], "max_tokens": 20, "ignore_eos": True, "logprobs": True}
    got, greedy = client.generate_all([ask | {"temperature": 1} | keys, ask])
    assert (got["tokens"], got["logprobs"]) == (greedy["tokens"], greedy["logprobs"])


def test_truncating_does_not_trade_the_question_for_room(serve, model, tmp_path):
    (tmp_path / "t.jinja").write_text("x" * 770 + "{{ messages[0].content }}")
    client = serve(
        "--model", model, "--context", 1000, "--chat-template", tmp_path / "t.jinja"
    ).connect()
    result = client.generate(messages=[{"role": "user", "content": "q" * 300}], truncate=True)
    assert 770 + 150 < result["usage"]["prompt_tokens"] < 1000


PARTS = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("{{ m.role + m.content }}", "developerDusera\nb"),
        ("{% if m.role in ['system', 'user'] %}{{ m.content }}{% endif %}", "Da\nb"),
        ("{{ m.content if m.content is string else m.content | join(attribute='text') }}", "Dab"),
    ],
)
def test_messages_take_a_form_that_the_template_understands(serve, model, tmp_path, body, text):
    (tmp_path / "t.jinja").write_text("{% for m in messages %}" + body + "{% endfor %}")
    client = serve("--model", model, "--chat-template", tmp_path / "t.jinja").connect()
    messages = [{"role": "developer", "content": "D"}, {"role": "user", "content": PARTS}]
    assert client.call("template", messages=messages)["text"] == text
    same_input(client, list(text.encode()), messages=messages)


def test_the_likeliest_tokens_are_those_that_scoring_finds(serve, model):
    client = serve("--model", model).connect()
    prompt = tiny.random_ids("top", 5)
    scores = [client.call("score", tokens=[*prompt, token])["logprobs"][-1] for token in range(260)]
    number = client.generate(tokens=prompt, max_tokens=1, top_logprobs=20, choice=["a"])["id"]
    event = client.wait(number, "token")
    assert (event["pieces"], event["logprobs"]) == ([b"a"], [scores[ord("a")]])
    best = sorted(range(260), key=lambda token: -scores[token])[:20]
    assert event["top_logprobs"] == [
        [{"token": t, "logprob": scores[t], "piece": bytes([t] if t < 256 else [])} for t in best]
    ]
