"""OpenAI's API, through its official client. Expected replies come from the daemon's socket."""

import json

import pytest

from support import tiny
from support.gateway import CHAT, COMPLETIONS
from support.gateways import FIM, FOREVER
from support.kvctl import system, user
from support.status import status_when

pytest_plugins = ["support.gateways"]
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The client warns of /v1/completions.
ASK = user("Why is the sea salt, and not the rivers?")
SAMPLED = {"temperature": 1.5, "top_p": 0.9, "presence_penalty": 0.5, "seed": 7, "max_tokens": 24}
DIRECT = SAMPLED | {"sample": True}  # The keys that the gateway sends to the daemon.
PLACE = {
    "type": "object",
    "properties": {"port": {"enum": ["Brest", "Cádiz"]}, "metric": {"type": "boolean"}},
    "required": ["port", "metric"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": n, "parameters": PLACE}} for n in ("tide", "wind")
]


@pytest.fixture
def gateway(gateway_for, talker):
    return gateway_for(talker)


@pytest.fixture
def client(openai_client, gateway):
    return openai_client(gateway)


@pytest.fixture(params=["whole", "streamed"])
def chat(request, openai_client):
    """Requests a chat completion, whole or streamed. OpenAI's client assembles the stream."""

    def ask(gateway, **keys):
        completions = openai_client(gateway).chat.completions
        if request.param == "whole":
            return validated(completions.create(model="default", **keys))
        from openai.lib.streaming.chat import ChatCompletionStreamState

        state = ChatCompletionStreamState()
        usage = {"include_usage": True}
        for chunk in completions.create(model="default", stream=True, stream_options=usage, **keys):
            state.handle_chunk(validated(chunk))
        return state.current_completion_snapshot

    return ask


def validated(reply):
    """Checks a reply against OpenAI's types, which the client does not do by default."""
    return type(reply).model_validate(reply.to_dict())


def test_models(client, openai, talker):
    (listed,) = client.models.list()
    assert validated(listed).id == talker.name
    assert client.models.retrieve(talker.name) == listed
    with pytest.raises(openai.NotFoundError, match="no model 'gpt-4o'"):
        client.models.retrieve("gpt-4o")


def test_a_chat_is_the_daemons_reply_and_is_cached(chat, gateway, talker):
    extra = {"top_k": 20, "min_p": 0.01}
    first = chat(gateway, messages=ASK, **SAMPLED, extra_body=extra | {"repetition_penalty": 1.3})
    direct = gateway.client.generate(messages=ASK, **DIRECT, **extra, repeat_penalty=1.3)
    (choice,) = first.choices
    assert (choice.message.role, choice.message.content) == ("assistant", direct["text"])
    assert (choice.finish_reason, first.model) == ("length", talker.name)
    n_prompt = direct["usage"]["prompt_tokens"]
    usage = first.usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (n_prompt, 24)
    assert (usage.total_tokens, usage.prompt_tokens_details.cached_tokens) == (n_prompt + 24, 0)
    again = chat(gateway, messages=ASK, max_tokens=1)
    assert again.usage.prompt_tokens_details.cached_tokens == direct["usage"]["cached_tokens"] > 0
    assert again.id != first.id


def test_choices_have_consecutive_seeds(chat, gateway):
    reply = chat(gateway, messages=ASK, n=3, **SAMPLED)
    direct = [gateway.client.generate(messages=ASK, **DIRECT | {"seed": s}) for s in (7, 8, 9)]
    assert [it.message.content for it in reply.choices] == [it["text"] for it in direct]
    assert len({it["text"] for it in direct}) == 3
    assert reply.usage.prompt_tokens == direct[0]["usage"]["prompt_tokens"]
    assert reply.usage.completion_tokens == sum(it["usage"]["output_tokens"] for it in direct)


def test_other_spellings_of_a_request_mean_the_same(chat, gateway):
    parts = [{"type": "text", "text": "Be brief."}]
    blank = [{"role": "assistant", "content": ""}]
    plain = system("Be brief.") + ASK + (blank + ASK) * 3
    spelled = [{"role": "developer", "content": parts}, *ASK]
    spelled += [{"role": "assistant", "content": None, "tool_calls": None, "refusal": None}, *ASK]
    spelled += [{"role": "assistant"}, *ASK, {"role": "assistant", "content": []}, *ASK]
    idle = {"logit_bias": {}, "stop": [], "tools": [], "user": "ann", "store": False, "n": None}
    keys = SAMPLED | {"max_tokens": 99, "max_completion_tokens": 24, "modalities": ["text"]}
    reply = chat(gateway, messages=spelled, **keys, **idle, extra_body={"unknown": [1]})
    direct = gateway.client.generate(messages=plain, **DIRECT)
    assert reply.choices[0].message.content == direct["text"]
    assert reply.usage.prompt_tokens == direct["usage"]["prompt_tokens"]


def test_characters_are_whole_and_stops_do_not_leak(chat, gateway_for, tmp_path):
    script = [b'"\\\n\xf0\x9f', b"\x99\x82 EN", b"D of it"]
    gateway = gateway_for(tiny.write_reciter(tmp_path / "model", script))
    for stop in ["END", ["", "never", "END"]]:
        (choice,) = chat(gateway, messages=ASK, stop=stop).choices
        assert (choice.message.content, choice.finish_reason) == ('"\\\n🙂 ', "stop")


def test_a_stream_ends_with_usage_only_if_asked(gateway):
    request = {"messages": ASK, "max_tokens": 3, "stream": True}
    reply = gateway(CHAT, request)
    assert reply.headers["Content-Type"] == "text/event-stream"
    *chunks, done = reply.events()
    assert done == "[DONE]" and not any("usage" in chunk for chunk in chunks)
    assert [it["choices"][0]["finish_reason"] for it in chunks] == [None] * 4 + ["length"]
    *chunks, last, _ = gateway(CHAT, request | {"stream_options": {"include_usage": True}}).events()
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 3)
    assert [chunk["usage"] for chunk in chunks] == [None] * 5


def test_reasoning_is_separate_and_can_be_turned_off(chat, gateway_for, tmp_path):
    template = tiny.CHATML + "{% if enable_thinking is false %}<think></think>{% endif %}"
    script = ["<think>", b"hm", "</think>", b"forty", b"-two"]
    gateway = gateway_for(tiny.write_reciter(tmp_path / "thinker", script, template))
    for keys, reasoning in [
        ({}, "hm"),
        ({"reasoning_effort": "high"}, "hm"),
        ({"reasoning_effort": "none"}, None),
        ({"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}, None),
    ]:
        message = chat(gateway, messages=ASK, **keys).choices[0].message
        assert message.content == "forty-two"
        assert getattr(message, "reasoning_content", None) == reasoning


def test_chat_logprobs(chat, gateway):
    keys = {"messages": ASK, "temperature": 0, "max_tokens": 6}
    (choice,) = chat(gateway, **keys, logprobs=True, top_logprobs=3).choices
    direct = gateway.client.generate(**keys, logprobs=True)
    content = choice.logprobs.content
    assert [it.logprob for it in content] == pytest.approx(direct["logprobs"], rel=1e-7)
    assert "".join(it.token for it in content) == direct["text"]
    for it in content:
        best, second, third = it.top_logprobs
        assert (best.token, best.logprob, bytes(it.bytes)) == (
            it.token,
            it.logprob,
            it.token.encode(),
        )
        assert best.logprob >= second.logprob >= third.logprob


def test_logprobs_give_the_bytes_of_half_a_character(chat, gateway_for, openai_client, tmp_path):
    gateway = gateway_for(tiny.write_reciter(tmp_path / "model", [b"\xf0\x9f", b"\x99\x82", b"ok"]))
    (choice,) = chat(gateway, messages=ASK, logprobs=True).choices
    assert b"".join(bytes(it.bytes) for it in choice.logprobs.content) == "🙂ok".encode()
    old = (
        openai_client(gateway)
        .completions.create(model="", prompt="é", logprobs=0)
        .choices[0]
        .logprobs
    )
    assert old.tokens == [r"bytes:\xf0\x9f", r"bytes:\x99\x82", "ok"]
    assert old.text_offset[::2] == [1, 2]


def test_response_formats(chat, gateway, client):
    import jsonschema
    import pydantic

    schema = {"type": "json_schema", "json_schema": {"name": "place", "schema": PLACE}}
    (choice,) = chat(gateway, messages=ASK, response_format=schema).choices
    jsonschema.validate(json.loads(choice.message.content), PLACE)

    class Verdict(pydantic.BaseModel):
        salt: bool
        sure: bool | None

    parsed = client.chat.completions.parse(model="", messages=ASK, response_format=Verdict)
    assert isinstance(parsed.choices[0].message.parsed, Verdict)
    keys = {"messages": ASK, "response_format": {"type": "json_object"}, "max_tokens": 1}
    assert chat(gateway, **keys).choices[0].message.content.startswith("{")


@pytest.mark.parametrize("key", [None, "agent"])
def test_a_tool_loop_stays_warm_though_its_json_is_reserialised(
    chat, gateway_for, model, talker, key
):
    gateway = gateway_for(
        talker if key else model
    )  # Only a key remembers how a reply was tokenised.
    messages, n_before = list(ASK), 0
    keys = {"tools": TOOLS, "parallel_tool_calls": False, "prompt_cache_key": key, "seed": 1}
    for wanted in ["tide", "wind", None]:
        named = {"type": "function", "function": {"name": wanted}}
        reply = chat(
            gateway, messages=messages, tool_choice=named if wanted else "required", **keys
        )
        (choice,) = reply.choices
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, call.type) == ("tool_calls", "function")
        assert call.function.name == wanted or not wanted
        arguments = json.loads(call.function.arguments)
        assert arguments["port"] in ("Brest", "Cádiz") and isinstance(arguments["metric"], bool)
        assert reply.usage.prompt_tokens_details.cached_tokens >= n_before - 16
        n_before = reply.usage.total_tokens

        replayed = choice.message.model_dump()
        replayed["tool_calls"][0]["function"]["arguments"] = json.dumps(arguments, indent=3)
        messages += [replayed, {"role": "tool", "tool_call_id": call.id, "content": "2.5 m"}]
    last = chat(gateway, messages=messages, tool_choice="none", max_tokens=5, **keys).choices[0]
    assert last.message.content and not last.message.tool_calls


@pytest.mark.parametrize("key", [None, "agent", "k" * 129, "ü\n\0"], ids=range(4))
def test_any_cache_key_holds_its_conversation_as_it_was_generated(client, gateway, key):
    """This model's replies do not tokenise as they were generated."""
    keys = {"model": "", "prompt_cache_key": key, "temperature": 0, "max_tokens": 64}
    first = client.chat.completions.create(messages=ASK, **keys)
    assert (gateway.client.call("status")["kv"]["pinned"] > 0) == bool(key)
    second = client.chat.completions.create(messages=[*ASK, first.choices[0].message, *ASK], **keys)
    n_cached = second.usage.prompt_tokens_details.cached_tokens
    assert (n_cached >= first.usage.total_tokens - 16) == bool(key)


def test_two_calls_in_one_reply(chat, gateway_for, tmp_path):
    script = [
        b'<tool_call>\n{"name": "tide", "arguments": {"port": "Br',
        b'est", "metric": true}}\n</tool_call>\n<tool_call>\n{"name": "wind", ',
        b'"arguments": {"port": "Brest", ',
        b'"metric": false}}\n</tool_call>',
    ]
    gateway = gateway_for(tiny.write_reciter(tmp_path / "model", script))
    (choice,) = chat(gateway, messages=ASK, tools=TOOLS).choices
    calls = choice.message.tool_calls
    assert [(it.function.name, json.loads(it.function.arguments)) for it in calls] == [
        ("tide", {"port": "Brest", "metric": True}),
        ("wind", {"port": "Brest", "metric": False}),
    ]
    assert calls[0].id != calls[1].id and not choice.message.content

    chunks = gateway(CHAT, {"messages": ASK, "tools": TOOLS, "stream": True}).events()[:-1]
    deltas = [it for chunk in chunks for it in chunk["choices"][0]["delta"].get("tool_calls", [])]
    for index in (0, 1):
        first, *rest = [delta for delta in deltas if delta["index"] == index]
        assert first["id"] and first["function"]["name"] == calls[index].function.name
        assert not any("id" in delta or "name" in delta["function"] for delta in rest)


def complete(client, stream, **keys):
    """Each choice's text and why it ended, and the usage."""
    if not stream:
        reply = validated(client.completions.create(model="default", **keys))
        return [(it.text, it.finish_reason) for it in reply.choices], reply.usage
    usage = {"include_usage": True}
    *chunks, last = client.completions.create(model="", stream=True, stream_options=usage, **keys)
    choices = {}
    for (it,) in (chunk.choices for chunk in chunks):
        text, finish = choices.get(it.index, ("", None))
        assert finish is None
        choices[it.index] = (text + it.text, it.finish_reason)
    return [choices[i] for i in range(len(choices))], last.usage


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("echo", [False, True])
def test_completions_take_every_form_of_prompt(client, gateway, stream, echo):
    def expect(prompts, n):
        for prompt in prompts:
            form = {"prompt": prompt} if isinstance(prompt, str) else {"tokens": prompt}
            start = prompt if isinstance(prompt, str) else bytes(prompt).decode()
            for seed in range(7, 7 + n):
                direct = gateway.client.generate(
                    **form, seed=seed, temperature=1, max_tokens=16, sample=True
                )
                yield start * echo + direct["text"], "length"

    for given, prompts, n, n_prompt in [
        ("héllo", ["héllo"], 1, 7),
        ([104, 105], [[104, 105]], 2, 2),
        (["ab", "cd"], ["ab", "cd"], 2, 6),
        ([[104], [105, 106]], [[104], [105, 106]], 1, 3),
    ]:
        choices, usage = complete(
            client, stream, prompt=given, n=n, echo=echo, seed=7, temperature=1
        )
        assert choices == list(expect(prompts, n))
        assert (usage.prompt_tokens, usage.completion_tokens) == (n_prompt, 16 * len(choices))


def test_completion_logprobs(client, gateway):
    keys = {"prompt": "héllo", "temperature": 0, "max_tokens": 6}
    (choice,) = validated(client.completions.create(model="", logprobs=2, **keys)).choices
    direct, logprobs = gateway.client.generate(logprobs=True, **keys), choice.logprobs
    assert logprobs.token_logprobs == pytest.approx(direct["logprobs"], rel=1e-7)
    assert "".join(logprobs.tokens) == direct["text"]
    for token, offset, top in zip(
        logprobs.tokens, logprobs.text_offset, logprobs.top_logprobs, strict=True
    ):
        assert ("héllo" + choice.text)[offset:].startswith(token)
        assert len(top) == 2 and max(top, key=top.get) == token
    chunks = client.completions.create(model="", logprobs=2, stream=True, **keys)
    assert [it for chunk in chunks for it in chunk.choices[0].logprobs.tokens] == logprobs.tokens


@pytest.mark.parametrize("stream", [False, True])
def test_a_suffix_fills_in_the_middle(gateway_for, openai_client, openai, client, tmp_path, stream):
    gateway = gateway_for(tiny.write_reciter(tmp_path / "coder", [b"return", b" 1"], added=FIM))
    keys = {"prompt": "def f(): ", "suffix": "\nf()"}
    choices, usage = complete(openai_client(gateway), stream, **keys)
    assert choices == [("return 1", "stop")]
    assert usage.prompt_tokens == gateway.client.generate(**keys)["usage"]["prompt_tokens"] >= 16
    with pytest.raises(openai.BadRequestError, match="middle"):
        complete(client, stream, **keys)


@pytest.mark.parametrize("stream", [False, True])
def test_errors_are_real_statuses_even_for_a_stream(
    gateway_for, endless, openai_client, openai, stream
):
    gateway = gateway_for(endless, daemon_flags=["--context", 10**5])

    def fail(kind, key=None, **keys):
        keys = {"model": "default", "prompt": "a", "stream": stream} | keys
        with pytest.raises(kind) as caught:
            openai_client(gateway, key).completions.create(**keys)
        return caught.value

    assert fail(openai.AuthenticationError, "wrong").code == "invalid_api_key"
    error = fail(openai.NotFoundError, model="gpt-4o")
    assert (error.code, error.param) == ("model_not_found", "model")
    error = fail(openai.BadRequestError, prompt=["a", "a" * 200_000])
    assert (error.code, error.type) == ("context_length_exceeded", "invalid_request_error")
    assert "200001" in error.message and "--truncate" not in error.message
    assert "this model's maximum context length is 100000 tokens" in error.body["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_is_a_rate_limit(gateway_for, endless, openai_client, openai, stream):
    flags = ["--context", 10**5, "--max-seqs", 1, "--max-queue", 1]
    gateway = gateway_for(endless, daemon_flags=flags)
    with gateway.send(COMPLETIONS, FOREVER | {"n": 2}):
        status_when(gateway.client, lambda status: (status["running"], status["waiting"]) == (1, 1))
        with pytest.raises(openai.RateLimitError) as caught:
            openai_client(gateway).completions.create(model="default", prompt="a", stream=stream)
    error = caught.value
    assert (error.code, error.response.headers["Retry-After"]) == ("rate_limit_exceeded", "1")


def test_what_is_wrong_or_cannot_be_honoured_is_refused_by_name(gateway):
    image = [{"type": "text", "text": "This?"}, {"type": "image_url", "image_url": {"url": "x"}}]
    pattern = {"schema": {"type": "string", "pattern": "a+"}}
    for path, keys, param, cause in [
        (CHAT, {"messages": None}, "messages", "at least one"),
        (CHAT, {"messages": ["hi"]}, "messages", "messages[0] must be an object"),
        (CHAT, {"messages": []}, "messages", "messages"),
        (CHAT, {"messages": [None]}, "messages", "messages[0] must be an object"),
        (CHAT, {"messages": [{"content": "hi"}]}, "messages", "role"),
        (CHAT, {"messages": [{"role": 5, "content": "hi"}]}, "messages", "role"),
        (CHAT, {"messages": user(5), "tools": TOOLS}, "messages", "messages[0].content must be"),
        (CHAT, {"messages": user({}), "stream": True, "n": 2}, "messages", "content must be"),
        (
            CHAT,
            {"messages": [*ASK, {"role": "tool", "content": 5}], "prompt_cache_key": "k"},
            "messages",
            "messages[1].content must be",
        ),
        (CHAT, {"messages": user(5)}, "messages", "messages[0].content must be"),
        (CHAT, {"messages": user(["hi"])}, "messages", "content[0] needs a text"),
        (CHAT, {"messages": user(image)}, "messages", "content[1] has the type image_url"),
        (CHAT, {"messages": [{"role": "function"}]}, "messages", "use tool_calls"),
        (CHAT, {"messages": [{"role": "wizard", "content": ""}]}, None, "role"),
        (CHAT, {"logit_bias": {"5": -100}}, "logit_bias", "not supported"),
        (CHAT, {"functions": [{"name": "f"}]}, "functions", "use tools"),
        (CHAT, {"tools": [{"type": "custom"}]}, "tools", "tools[0]"),
        (CHAT, {"tool_choice": {"type": "allowed_tools"}}, "tool_choice", "auto, none"),
        (CHAT, {"modalities": ["text", "audio"]}, "modalities", "only text"),
        (CHAT, {"web_search_options": {}}, "web_search_options", "not supported"),
        (CHAT, {"chat_template_kwargs": {"x": 1}}, "chat_template_kwargs", "kwargs.x"),
        (CHAT, {"response_format": "json"}, "response_format.type", "format must be an object"),
        (CHAT, {"response_format": {"type": "xml"}}, "response_format.type", "json_schema"),
        (
            CHAT,
            {"response_format": {"type": "json_schema", "json_schema": pattern}},
            None,
            "pattern",
        ),
        (CHAT, {"guided_regex": "a+"}, "guided_regex", "response_format"),
        (CHAT, {"temperature": "hot"}, "temperature", "a number"),
        (CHAT, {"top_p": 2}, None, "top_p must be a number from 0 to 1"),
        (CHAT, {"max_tokens": 1.5}, "max_tokens", "a whole number"),
        (CHAT, {"n": 0}, "n", "from 1 to 128"),
        (CHAT, {"top_logprobs": 21}, "top_logprobs", "from 0 to 20"),
        (CHAT, {"stream": "yes"}, "stream", "true or false"),
        (CHAT, {"stop": [1]}, "stop", "a string"),
        (CHAT, {"model": 4}, "model", "a string"),
        (COMPLETIONS, {"prompt": None}, "prompt", "a string"),
        (COMPLETIONS, {"prompt": [1, "a"]}, "prompt", "a string"),
        (COMPLETIONS, {"prompt": [10**6], "echo": True}, None, "1000000"),
        (COMPLETIONS, {"prompt": ["a"] * 65, "n": 2}, "prompt", "130 choices"),
        (COMPLETIONS, {"best_of": 2}, "best_of", "not supported"),
        (COMPLETIONS, {"echo": True, "logprobs": 0}, "echo", "not supported"),
    ]:
        reply = gateway(path, {"messages": ASK, "prompt": "a", "max_tokens": 1} | keys)
        assert reply.status == 400, keys
        assert (reply.error()["param"], cause in reply.error()["message"]) == (param, True), reply
