"""Writes tests/data/template/*.json: what transformers renders. null stands for a refusal.

Usage: PYTHONPATH=tests python tests/oracle/template.py, with transformers installed and the public
templates where support.paths looks for them.
"""

import json
from datetime import datetime, timezone
from pathlib import Path

from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast
from transformers.utils import chat_template_utils

from support.paths import PUBLIC
from support.templates import CHAT, CONVERSATIONS, FOLDER, NOW, TOKENS, digest

TOKENIZER = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), **TOKENS)


class FixedClock:
    @staticmethod
    def now():
        return datetime.fromtimestamp(NOW, timezone.utc).replace(tzinfo=None)


chat_template_utils.datetime = FixedClock


def render(source, messages, tools=None, think=None):
    switches = {} if think is None else {"enable_thinking": think, "thinking": think}
    try:
        return TOKENIZER.apply_chat_template(
            messages,
            tools=tools,
            chat_template=source,
            add_generation_prompt=True,
            tokenize=False,
            **switches,
        )
    except Exception:
        return None


def render_folder(folder, keep):
    return {
        path.name: {
            name: keep(render(path.read_text(), **conversation))
            for name, conversation in CONVERSATIONS.items()
        }
        for path in sorted(folder.glob("*.jinja"))
    }


def write(name, value):
    assert value, f"nothing to write to {name}"
    (FOLDER / name).write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def main():
    lines = Path(__file__).with_name("template_cases.txt").read_text().split("\n")
    cases = [
        line.replace("␊", "\n").replace("␍", "\r")
        for line in lines
        if line and not line.startswith("##")
    ]
    write("language.json", {source: render(source, CHAT) for source in cases})
    write("chats.json", render_folder(FOLDER, lambda text: text))
    write("public.json", render_folder(PUBLIC / "templates", digest))


if __name__ == "__main__":
    main()
