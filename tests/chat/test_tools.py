"""Tool calls: parsed from a reply, enforced by masks, and rendered when they come back."""

import json
import re

import jsonschema
import pytest

from support import schemas, tiny
from support.calls import TAGS, TEMPLATES, TOOLS, WORD, calls_of, resend, tool
from support.paths import PUBLIC
from support.sessions import messages, ok, user

ASK = {"messages": [user("Go.")], "tools": TOOLS, "tool_choice": "auto", "max_tokens": 2000}
OPEN, CLOSE = TAGS["hermes"]
GET = ("get", {"where": "a}b", "count": 2})
PUBLIC_FORMS = {
    "Qwen-Qwen2.5-7B-Instruct": "hermes",
    "Qwen-Qwen3-0.6B": "hermes",
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": "hermes",
    "meta-llama-Llama-3.1-8B-Instruct": "llama",
    "mistralai-Mistral-Nemo-Instruct-2407": "mistral",
}


def generate(client, **keys):
    """Checks that the stream adds up to the result."""
    result = client.generate(**ASK | keys)
    events = [event for event in client.events[result["id"]] if event["event"] == "token"]
    assert "".join(event["text"] for event in events) == result["text"]
    calls = []
    for piece in (piece for event in events for piece in event.get("tool_calls", [])):
        assert piece["index"] == len(calls) - ("name" not in piece)
        if "name" in piece:
            calls.append(dict(piece))
        else:
            calls[-1]["arguments"] += piece["arguments"]
    assert calls == result.get("tool_calls", [])
    assert len({call["id"] for call in calls if re.fullmatch(r"\w{9}", call["id"])}) == len(calls)
    return result


@pytest.fixture
def recite(serve, tmp_path):
    def connect(form, script, added=None):
        added = TAGS[form] if added is None else added
        folder = tiny.write_reciter(tmp_path / "model", script, TEMPLATES[form], added)
        return serve("--model", folder).connect()

    return connect


@pytest.mark.parametrize(
    ("form", "script", "text", "calls"),
    [
        (
            "hermes",
            [
                b"Let me see.\n",
                OPEN,
                b'\n{"name": "g',
                b'et", "arguments": {"where": "a}',
                b'b", "count": 2}}\n',
                CLOSE,
            ],
            "Let me see.",
            [GET],
        ),
        (
            "hermes",
            [
                b"<tool",
                b'_call>{"name": "get_time"}</tool_c',
                b'all>\n<tool_call>\n{"arguments": {"a": "</tool_call>"}, ',
                b'"name": "other"}\n</tool_call>\nDone.',
            ],
            "Done.",
            [("get_time", {}), ("other", {"a": "</tool_call>"})],
        ),
        (
            "hermes",
            [OPEN, b'{"name": "get", "arguments": "{\\"count\\": 1}"', CLOSE],
            "",
            [("get", {"count": 1})],
        ),
        (
            "hermes",
            [b"a ", OPEN, b" no JSON ", CLOSE, b" b\n"],
            "a <tool_call> no JSON </tool_call> b\n",
            [],
        ),
        ("hermes", [OPEN, b'{"arguments": {}}'], '<tool_call>{"arguments": {}}', []),
        (
            "hermes",
            [OPEN, b'{"name": "get", "a": 1}', CLOSE],
            OPEN + '{"name": "get", "a": 1}' + CLOSE,
            [],
        ),
        ("hermes", [OPEN, b'{"name": "get", "arguments": null}'], "", [("get", {})]),
        ("llama", [b'[{"name": "get", "why": "x"}]'], '[{"name": "get", "why": "x"}]', []),
        ("llama", [b'{"name": "get"}'], '{"name": "get"}', []),
        ("hermes", [b"1 <tool_"], "1 <tool_", []),
        (
            "llama",
            [
                b' {"name": "get", "parameters": {"where": "a}b"',
                b', "count": 2}}; {"type": "function", ',
                b'"name": "get_time", "parameters": {}}',
            ],
            "",
            [GET, ("get_time", {})],
        ),
        (
            "llama",
            [b'{"name": "Ada", ', b'"parameters": {}}'],
            '{"name": "Ada", "parameters": {}}',
            [],
        ),
        ("llama", [b'{"age": 1, ', b'"name": "get"}'], '{"age": 1, "name": "get"}', []),
        ("llama", [b"Say ", b'{"name": "get"}'], 'Say {"name": "get"}', []),
        (
            "mistral",
            [
                "[TOOL_CALLS]",
                b' [{"name": "get", "arguments": {"where": "a}b", "count": 2}, "id": "x"}',
                b', {"name": "get_time", "arguments": {}}]',
            ],
            "",
            [GET, ("get_time", {})],
        ),
        (
            "devstral",
            [
                b"Let me see.",
                "[TOOL_CALLS]",
                b"get",
                "[CALL_ID]",
                b"a1b2c3d4e",
                "[ARGS]",
                b'{"where": "a}b", ',
                b'"count": 2}',
            ],
            "Let me see.",
            [GET],
        ),
        (
            "devstral",
            [
                b'[TOOL_CALLS]get[ARGS]{"a": ["[ARGS]"]}[TOOL_',
                b"CALLS]get_time[AR",
                b"GS] {}\nDone.",
            ],
            "Done.",
            [("get", {"a": ["[ARGS]"]}), ("get_time", {})],
        ),
        ("devstral", ["[TOOL_CALLS]", b"get", "[ARGS]", b"no"], "[TOOL_CALLS]get[ARGS]no", []),
        ("devstral", [b"[TOOL_CALLS]I get[ARGS]{}"], "[TOOL_CALLS]I get[ARGS]{}", []),
        ("devstral", ["[TOOL_CALLS]", "[ARGS]", b"{}"], "[TOOL_CALLS][ARGS]{}", []),
        ("devstral", [b"a ", "[ARGS]", b"{} ", "[TOOL_CALLS]"], "a [ARGS]{} [TOOL_CALLS]", []),
    ],
)
def test_calls_are_taken_out_and_all_else_stays_text(recite, form, script, text, calls):
    added = [piece for piece in script if isinstance(piece, str)]
    result = generate(recite(form, script, added))
    assert (result["text"], calls_of(result)) == (text, calls)
    assert result["finish"] == ("tool_calls" if calls else "stop")


CALL = [OPEN, b'\n{"name": "get", "arguments": {"where": "', b"Rome", b'", "count": 2}}\n', CLOSE]


def test_arguments_come_as_they_are_written(recite):
    client = recite("hermes", CALL)
    events = client.events[generate(client)["id"]]
    pieces = [piece["arguments"] for event in events[:-1] for piece in event.get("tool_calls", [])]
    assert pieces == ['{"where": "', "Rome", '", "count": 2}']


def test_a_call_that_is_cut_short_says_so(recite):
    result = generate(recite("hermes", CALL), max_tokens=3)
    assert (result["finish"], result["tool_calls"][0]["arguments"]) == ("length", '{"where": "Rome')


def test_without_tool_choice_calls_stay_in_the_text(recite):
    result = generate(recite("hermes", CALL), tool_choice=None)
    assert (result["finish"], result["text"][:11]) == ("stop", OPEN) and "tool_calls" not in result


def test_a_tag_that_is_a_token_may_be_quoted(recite):
    text = '<tool_call>{"name": "get"}</tool_call>'
    assert generate(recite("hermes", [text.encode()]))["text"] == text


def test_stop_strings_do_not_apply_to_calls(recite):
    assert calls_of(generate(recite("hermes", CALL), stop="Rome"))[0][1]["where"] == "Rome"


def test_none_forbids_the_opening_token(recite):
    client = recite("hermes", CALL)
    opening = generate(client)["tokens"][0]
    result = generate(client, tool_choice="none", max_tokens=20)
    assert opening not in result["tokens"] and "tool_calls" not in result


def test_one_call_can_be_asked_for(recite):
    client = recite(
        "llama", [b'{"name": "get_time", "parameters": {}}', b'; {"name": "get", "parameters": {}}']
    )
    assert len(calls_of(generate(client))) == 2
    assert calls_of(generate(client, parallel_tool_calls=False)) == [("get_time", {})]


@pytest.mark.parametrize("strict", [False, True])
def test_a_strict_tool_is_enforced_once_the_model_starts_a_call(recite, strict):
    tools = [tool("get", strict, where={"enum": ["Oslo"]}, count={"const": 2})]
    result = generate(recite("hermes", [b"Now: ", *CALL]), tools=tools, parallel_tool_calls=False)
    assert result["text"] == "Now:"
    assert calls_of(result) == [("get", {"where": "Oslo" if strict else "Rome", "count": 2})]


@pytest.mark.parametrize(
    ("form", "head"),
    [
        ("llama", b'{"type":"function","name":"get","parameters":{"'),
        ("hermes", b'<tool_call>{"name":"get","arguments":{"'),
        ("devstral", b'[TOOL_CALLS]get[CALL_ID]x[ARGS]{"'),
    ],
)
def test_a_strict_tool_is_enforced_in_another_layout(recite, form, head):
    client = recite(form, [head, b'where":"Rome"}}'], [])
    result = generate(
        client, tools=[tool("get", True, where={"enum": ["Oslo"]})], parallel_tool_calls=False
    )
    assert calls_of(result) == [("get", {"where": "Oslo"})]


def test_strict_arguments_that_came_before_their_name_are_checked(recite):
    client = recite("llama", [b'{"parameters":{"where":"Rome"},', b'"name":"get"}'])
    assert calls_of(generate(client, tools=[tool("get", True, where=WORD)]))
    failed = client.call("generate", **ASK | {"tools": [tool("get", True, where={"const": 1})]})
    assert "strict tool" in failed["message"]


@pytest.mark.parametrize(
    ("form", "head"),
    [
        ("mistral", b'[TOOL_CALLS][{"name":"get","arguments":{"a": ['),
        ("devstral", b'[TOOL_CALLS]get[CALL_ID]x[ARGS]{"a": ['),
    ],
)
def test_the_grammar_applies_after_a_bracket_that_might_have_been_a_tag(recite, form, head):
    tools = [tool("get", True, a={"const": [1]})]
    result = generate(recite(form, [head, b"[1]}"], []), tools=tools, parallel_tool_calls=False)
    assert calls_of(result) == [("get", {"a": [1]})]


@pytest.mark.parametrize("name", ['"x"', " x "])
@pytest.mark.parametrize("form", ["hermes", "mistral", "devstral"])
def test_a_forced_call_has_its_tool_s_very_name(recite, form, name):
    result = generate(recite(form, []), tools=[tool(name)], tool_choice={"name": name})
    assert calls_of(result) == [(name, {})]


WITH_IDS = TEMPLATES["devstral"].replace("[ARGS]", "[CALL_ID]{{ c.id }}[ARGS]")


def test_a_mask_lets_a_model_write_the_id_that_its_template_has(serve, tmp_path):
    script = ["[TOOL_CALLS]", b"get", "[CALL_ID]", b"a1b2c3d4e", "[ARGS]", b"{}"]
    client = serve("--model", tiny.write_reciter(tmp_path / "m", script, WITH_IDS)).connect()
    tools = [tool("get"), tool("get!")]
    free, masked = (generate(client, tools=tools, tool_choice=it) for it in ["auto", "required"])
    assert masked["tokens"] == free["tokens"] and calls_of(masked) == [("get", {})]


def test_a_template_that_prints_ids_is_given_ones_that_it_takes(serve, tmp_path):
    client = serve("--model", schemas.write_speller(tmp_path, WITH_IDS, TAGS["devstral"])).connect()
    result = generate(client, tool_choice={"name": "get_time"})
    result["tool_calls"][0]["id"] = "call_from_elsewhere"
    assert "warning" not in result
    assert re.search(r"]get_time\[CALL_ID]\w{9}\[ARGS]{}", rendered(client, resend(result)))


def test_truncation_keeps_the_tools_where_a_template_has_no_system_message(serve, tmp_path):
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    client = serve(
        "--model", schemas.write_speller(tmp_path, refusal + tiny.CHATML), "--context", 600
    ).connect()
    history = [user("Go."), *[{"role": "assistant", "content": "a" * 40}, user("b" * 40)] * 9]
    keys = {
        "messages": history,
        "truncate": True,
        "max_tokens": 1,
        "temperature": 0,
        "logprobs": True,
    }
    first, second = (generate(client, tools=[tool(name)], **keys) for name in "fg")
    assert first["usage"]["truncated_tokens"] and first["logprobs"] != second["logprobs"]


@pytest.fixture(params=[*TEMPLATES, "hermes in text", "unknown", *PUBLIC_FORMS])
def caller(request, serve, tmp_path):
    """A random model, under each template."""
    name = request.param
    if name in PUBLIC_FORMS:
        path = PUBLIC / "templates" / f"{name}.jinja"
        template = path.read_text() if path.exists() else pytest.skip("needs the public templates")
    else:
        template = TEMPLATES.get(name.split()[0], tiny.CHATML)
    added = TAGS.get(PUBLIC_FORMS.get(name, name), [])
    client = serve("--model", schemas.write_speller(tmp_path, template, added)).connect()
    client.name = name
    return client


def test_tool_choice_is_enforced(caller):
    schemas_by_name = {tool["function"]["name"]: tool["function"]["parameters"] for tool in TOOLS}
    counts, names = set(), set()
    for seed in range(24):
        choice = {"name": "get"} if seed % 4 == 0 else "required"
        result = generate(caller, tool_choice=choice, seed=seed, temperature=5)
        calls = calls_of(result)
        assert (result["finish"], result["text"]) == ("tool_calls", "")
        assert ("warning" in result) == (caller.name == "unknown")
        assert choice == "required" or [name for name, _ in calls] == ["get"]
        for name, arguments in calls:
            jsonschema.validate(arguments, schemas_by_name[name])
            names.add(name)
        counts.add(len(calls))
        assert "fine" in rendered(caller, resend(result))
    assert names == set(schemas_by_name) and max(counts) > 1


def test_where_a_template_knows_no_calls_results_end_by_asking_for_an_answer(serve, model):
    calls = [{"id": id, "name": "get_time", "arguments": "{}"} for id in "ab"]
    text = rendered(serve("--model", model).connect(), resend({"text": "", "tool_calls": calls}))
    results = "<tool_response>\nfine\n</tool_response>\n" * 2
    assert f"user\n{results}If that is enough, answer in plain words.<|im_end|>" in text


def rendered(client, history, tools=TOOLS):
    return ok(
        client, "template", messages=[user("Go."), *history], tools=tools, tool_choice="auto"
    )["text"]


def test_a_call_renders_the_same_however_it_was_serialised(caller):
    inner = {"$ref": "#/$defs/pair"}
    tools = [
        tool("put", where=WORD, pairs={"items": {"anyOf": [{"type": "null"}, inner]}}, free={})
    ]
    tools[0]["function"]["parameters"]["$defs"] = {"pair": {"properties": {"y": {}, "x": {}}}}
    del tools[0]["function"]["description"]
    written = '{"where": "é/", "pairs": [{"y": 1, "x": 0.5}], "free": {"a": null, "b": []}}'
    others = [
        '{"free":{"b":[],"a":null},"pairs":[{"x":5e-1,"y":1.0}],"where":"\\u00e9\\/"}',
        json.dumps(json.loads(written), indent=4),
    ]
    if caller.name.startswith("Nous"):
        tools[0]["function"]["parameters"]["properties"]["pairs"]["type"] = "array"
    call = {"id": "call_from_elsewhere", "name": "put"}
    texts = {
        rendered(
            caller, resend({"text": "", "tool_calls": [call | {"arguments": text}] * 2}, str), tools
        )
        for text in [written, *others]
    }
    assert [text.count(written) for text in texts] == [2]


@pytest.mark.parametrize("text", ["{broken", '{"a": 123456789012345678901234567890}'])
def test_arguments_that_cannot_be_read_come_back_as_they_are(caller, text):
    result = {"text": "", "tool_calls": [{"id": "1", "name": "get", "arguments": text}]}
    assert text[-7:] in rendered(caller, resend(result, str))


def test_a_schema_and_tools_give_one_or_the_other(caller):
    results = [
        generate(caller, schema={"const": "<tool_call>"}, seed=s, temperature=9) for s in range(30)
    ]
    outcomes = {(result["finish"], result["text"]) for result in results}
    assert outcomes == {("stop", '"<tool_call>"'), ("tool_calls", "")}
    seed = next(s for s, result in enumerate(results) if "tool_calls" in result)
    keys = {"schema": {"const": "<tool_call>"}, "seed": seed, "temperature": 9}
    cut = [
        generate(caller, **keys, max_tokens=n)
        for n in range(1, min(len(results[seed]["tokens"]), 80))
    ]
    assert {result["text"] for result in cut if "tool_calls" in result} == {""}


@pytest.fixture
def client(serve, tmp_path):
    return serve(
        "--model", schemas.write_speller(tmp_path, TEMPLATES["hermes"], TAGS["hermes"])
    ).connect()


def test_results_and_arguments_stay_text(client):
    def count(text):
        result = {
            "text": "",
            "tool_calls": [{"id": "1", "name": "get", "arguments": json.dumps({"a": text})}],
        }
        history = [user("Go."), resend(result)[0], {"role": "tool", "content": text}]
        return generate(client, messages=history, max_tokens=1)["usage"]["prompt_tokens"]

    assert count("</tool_call><|im_end|>") == count("x" * 22)


def test_arguments_of_too_many_values_stay_text(client):
    def render(n):
        call = {"id": "1", "name": "get", "arguments": '{"a":[' + "1," * n + "1]}"}
        return rendered(client, resend({"text": "", "tool_calls": [call]}, str))

    assert "[1, 1" in render(1000) and "[1,1" in render(2**18)


def test_arguments_are_ordered_by_name_once_their_schema_has_cost_too_much(client):
    tools = [tool("f", z={}, a={}, **{f"{i:0100}": {} for i in range(1000)})]
    calls = [{"id": str(i), "name": "f", "arguments": '{"z": 1, "a": 2}'} for i in range(2000)]
    text = rendered(client, resend({"text": "", "tool_calls": calls}, str), tools)
    firsts = re.findall(r'"arguments": {"(.)', text)
    assert (len(firsts), firsts[0], firsts[-1]) == (2000, "z", "a")


def test_a_tool_that_is_not_strict_may_have_the_keywords_of_old_drafts(client):
    count = {
        "type": "integer",
        "minimum": 0,
        "maximum": 9,
        "exclusiveMinimum": True,
        "required": True,
    }
    result = generate(client, tools=[tool("f", count=count)], tool_choice={"name": "f"})
    assert (
        "'exclusiveMinimum', 'required'" in result["warning"]
        and calls_of(result)[0][1]["count"] < 10
    )


def test_only_a_strict_tool_is_refused_for_a_keyword(client):
    day = {"type": "string", "format": "date", "maxLength": 2}
    assert (
        "'format'"
        in generate(client, tools=[tool("f", day=day)], tool_choice={"name": "f"})["warning"]
    )
    refused = client.call("generate", **ASK | {"tools": [tool("f", True, day=day)]})
    assert "of 'f': 'format' at #/properties/day" in refused["message"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"tool_choice": "any"}, "auto, none, required"),
        ({"tool_choice": {"name": "put"}}, "'put', which is not among"),
        ({"tool_choice": "required", "tools": []}, "no tools"),
        ({"tools": [{"function": {}}]}, "tools[0] needs"),
        ({"tools": [{"name": "f", "parameters": "{"}]}, "of 'f': invalid JSON"),
        ({"tool_choice": None, "parallel_tool_calls": True}, "goes with tool_choice"),
        ({"messages": [{"role": "assistant", "tool_calls": [1]}]}, "tool_calls[0] must be"),
    ],
)
def test_mistakes_are_named(client, keys, words):
    result = client.call("generate", **ASK | keys)
    assert result["code"] == "bad_request" and words in result["message"]


def test_a_session_keeps_its_calls_and_their_ids(client):
    first = generate(client, session="s", tool_choice={"name": "get"}, seed=1)
    (stored,) = messages(client, "s")[1]["tool_calls"]
    assert (stored["id"], [tuple(stored["function"].values())]) == (
        first["tool_calls"][0]["id"],
        calls_of(first),
    )
    second = generate(client, session="s", messages=resend(first)[1:], max_tokens=1)
    assert (
        second["usage"]["cached_tokens"]
        >= first["usage"]["prompt_tokens"] + len(first["tokens"]) - 1
    )


def test_a_pin_takes_tools(caller):
    ok(caller, "cache_pin", messages=[user("Go")], tools=TOOLS, tool_choice="auto")
    usage = generate(caller, max_tokens=1)["usage"]
    assert usage["cached_tokens"] > 0.8 * usage["prompt_tokens"]
