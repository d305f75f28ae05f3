"""Conversations shared by the template tests and oracle/template.py, which records the answers."""

import hashlib
import json
import os
import subprocess

from support.paths import BUILD, DATA

FOLDER = DATA / "template"
NOW = 1_709_622_489  # 5 March 2024, 07:08:09 UTC
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def function(name, description, required, **properties):
    parameters = {"type": "object", "properties": properties, "required": required}
    inner = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": inner}


def calls(*functions):
    return [
        {"id": f"call0000{i}", "type": "function", "function": {"name": name, "arguments": given}}
        for i, (name, given) in enumerate(functions)
    ]


def field(kind, description, **more):
    return {"type": kind, "description": description, **more}


TOOLS = [
    function(
        "tide",
        "Height of the tide at a <port>, in mètres",
        ["port"],
        port=field("string", 'The port\'s "name"'),
        unit=field("string", "Unit", enum=["m", "ft"], default="m"),
        hours=field("array", "Hours from now", items={"type": "integer", "maximum": 2**64 - 1}),
    ),
    function(
        "moor",
        "Books a berth.\nCosts money.",
        ["boat"],
        boat=field("object", "The boat", properties={"draft": field("number", "Depth")}),
        power=field("boolean", "Shore power", default=False),
    ),
]
TIDE = ("tide", {"port": "Tórshavn", "hours": [1, 2]})
MOOR = ("moor", {"boat": {"draft": 1.5, "name": None}, "power": True})
ASK = say("user", "Can I sail tonight?")
SYSTEM = say("system", "You are a harbour master.")
CHAT = [SYSTEM, ASK, say("assistant", " Not before ten.\n"), say("user", "And then?")]
TOOL_TURNS = [
    SYSTEM,
    ASK,
    say("assistant", "", tool_calls=calls(TIDE), reasoning_content="\nLook it up.\n"),
    say("tool", '{"height": 2.5}', tool_call_id="call00000", name="tide"),
]

CONVERSATIONS = {
    "one": {"messages": [ASK]},
    "chat": {"messages": CHAT},
    "think-on": {"messages": CHAT, "think": True},
    "think-off": {"messages": CHAT, "think": False},
    "non-ascii": {"messages": [say("user", '\u3000潮は? 🌊 "é"\\\r\n\x00<b>&\n')]},
    "parts": {"messages": [say("user", [{"type": "text", "text": t} for t in ("Ahoy", "there")])]},
    "developer": {"messages": [say("developer", "Be brief."), ASK]},
    "late-system": {"messages": [ASK, SYSTEM, ASK]},
    "reasoning": {
        "messages": [
            ASK,
            say("assistant", "<think>\nIt is dark.\n</think>\n\nNo."),
            say("user", "Tomorrow?"),
            say("assistant", "Yes.", reasoning="It will be light."),
        ]
    },
    "no-tools": {"messages": [ASK], "tools": []},
    "tools": {"messages": [ASK], "tools": TOOLS},
    "tool-result": {"messages": TOOL_TURNS, "tools": TOOLS},
    "tool-history": {
        "messages": [*TOOL_TURNS, say("assistant", "At ten."), say("user", "Thanks")],
        "tools": TOOLS,
    },
    "two-calls": {
        "messages": [
            ASK,
            say("assistant", None, tool_calls=calls(TIDE, MOOR)),
            say("tool", "2.5", tool_call_id="call00000"),
            say("tool", "booked", tool_call_id="call00001"),
        ],
        "tools": TOOLS,
    },
    "string-arguments": {
        "messages": [
            ASK,
            say("assistant", "Wait.", tool_calls=calls(("tide", '{"port": "Cork"}'))),
            say("tool", "1", tool_call_id="call00000"),
        ],
        "tools": TOOLS,
    },
}


def digest(text):
    """A short hash of a rendering; None stands for a refusal."""
    return None if text is None else hashlib.sha256(text.encode()).hexdigest()[:16]


class Renderer:
    """Drives the program tests/chat/render, on a model folder that has only special tokens."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "tokenizer_config.json").write_text(json.dumps(TOKENS))
        self.process = subprocess.Popen(
            [BUILD / "tests/chat/render"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "TZ": "UTC"},
        )

    def close(self):
        self.process.communicate()
        assert self.process.returncode == 0

    def ask(self, **request):
        request = {"folder": self.folder, "messages": CHAT, "now": NOW, **request}
        self.process.stdin.write(json.dumps(request, default=str).encode() + b"\n")
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        assert line, "the renderer died"
        return json.loads(line)

    def __call__(self, source, **request):
        path = self.folder / "override.jinja"
        path.unlink(missing_ok=True)
        path.write_bytes(source.encode())
        return self.ask(override=path, **request)
