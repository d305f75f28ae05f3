"""Small templates in each call format, and a client's side of a tool-calling loop."""

import json


def template(before, each, between, after, guard=""):
    """A ChatML template that prints `each` for every call, with the other parts around them."""
    return (
        "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content + '' }}"
        "{% if m.tool_calls is defined %}" + guard + before + "{% for c in m.tool_calls %}"
        "{% if not loop.first %}{{ '"
        + between
        + "' }}{% endif %}"
        + each
        + "{% endfor %}"
        + after
        + "{% endif %}"
        "<|im_end|>\n{% endfor %}<|im_start|>assistant{{ '\\n' }}"
    )


ONE_CALL = "{% if m.tool_calls | length > 1 %}{{ raise_exception('one call') }}{% endif %}"
FUNCTION = "{{ c.function | tojson }}"
TEMPLATES = {
    "hermes": template("", "<tool_call>\n" + FUNCTION + "\n</tool_call>", "\\n", ""),
    "llama": template(
        "",
        '{"name": "{{ c.function.name }}", "parameters": {{ c.function.arguments | tojson }}}',
        "",
        "",
        ONE_CALL,
    ),
    "mistral": template("[TOOL_CALLS][", FUNCTION, ", ", "]"),
    "devstral": template(
        "", "[TOOL_CALLS]{{ c.function.name }}[ARGS]{{ c.function.arguments | tojson }}", "", ""
    ),
}
TAGS = {
    "hermes": ["<tool_call>", "</tool_call>"],
    "llama": [],
    "mistral": ["[TOOL_CALLS]"],
    "devstral": ["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"],
}


def tool(name, strict=False, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": name, "description": "Does it.", "parameters": parameters}
    return {"type": "function", "function": function | ({"strict": True} if strict else {})}


WORD = {"type": "string", "maxLength": 8}
TOOLS = [
    tool("get", where=WORD, count={"type": "integer", "minimum": 1, "maximum": 9}),
    tool("get_time"),
]


def calls_of(result):
    return [(call["name"], json.loads(call["arguments"])) for call in result.get("tool_calls", [])]


def reserialise(text):
    return json.dumps(json.loads(text), sort_keys=True, separators=(",", ":"))


def resend(result, change=reserialise):
    """The messages that a client sends back after a reply: the reply, and its calls' results."""
    calls = [
        {
            "id": c["id"],
            "type": "function",
            "function": {"arguments": change(c["arguments"]), "name": c["name"]},
        }
        for c in result.get("tool_calls", [])
    ]
    answers = [{"role": "tool", "tool_call_id": call["id"], "content": "fine"} for call in calls]
    reply = {"role": "assistant", "content": result["text"] or None, "tool_calls": calls}
    return [reply, *(answers or [{"role": "user", "content": "Go on."}])]
