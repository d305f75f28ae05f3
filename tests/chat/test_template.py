"""Chat templates: renderings equal transformers', users' text stays untrusted, and limits hold."""

import errno
import json
import random
import re
import struct

import pytest

from support.paths import PUBLIC
from support.templates import (
    ASK,
    CONVERSATIONS,
    FOLDER,
    TOOLS,
    Renderer,
    digest,
    say,
)

LANGUAGE, CHATS, HASHES = (
    json.loads((FOLDER / f"{name}.json").read_text()) for name in ("language", "chats", "public")
)


@pytest.fixture
def render(tmp_path):
    renderer = Renderer(tmp_path)
    yield renderer
    renderer.close()


def marked(answer, trusted):
    """The bytes of a rendering that are trusted, or those that are not."""
    pairs = zip(answer["text"].encode(), answer["trusted"], strict=True)
    return bytes(byte for byte, mark in pairs if int(mark) == trusted).decode()


def brief(value):
    return re.sub(r"[^ -~]", "?", str(value))[:48]


# Equal to transformers


def test_language_cases_equal_transformers(render):
    assert {source: render(source).get("text") for source in LANGUAGE} == LANGUAGE


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF", "CRLF"])
@pytest.mark.parametrize("name", CHATS)
def test_own_templates_equal_transformers(render, name, newline):
    source = (FOLDER / name).read_text().replace("\n", newline)
    texts = {key: render(source, **chat).get("text") for key, chat in CONVERSATIONS.items()}
    assert texts == CHATS[name]


@pytest.mark.parametrize("name", HASHES)
def test_public_templates_equal_transformers(render, name):
    path = PUBLIC / "templates" / name
    if not path.exists():
        pytest.skip("needs the public templates")
    texts = {k: render.ask(override=path, **chat).get("text") for k, chat in CONVERSATIONS.items()}
    if "R1-Distill" in name:  # It has no think switch, so we close the block ourselves.
        assert texts["think-off"].endswith("<think>\n\n</think>\n\n")
        texts["think-off"] = texts["think-off"].removesuffix("\n</think>\n\n")
    assert {key: digest(text) for key, text in texts.items()} == HASHES[name]


def test_numbers_print_as_in_python(render):
    rng = random.Random(1)
    numbers = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(500)]
    numbers += [2.0**n for n in range(-1074, 1024)] + [rng.uniform(-1e6, 1e6) for _ in range(500)]
    numbers += [-(2**63), 2**63 - 1, 2**64 - 1]
    answer = render("{{ messages[0].numbers }}", messages=[{**ASK, "numbers": numbers}])
    assert answer["text"] == repr(numbers)


def test_slices_are_pythons(render):
    text, bounds = "añ😀cd", [None, *range(-7, 8)]
    cuts = [(a, b, step) for a in bounds for b in bounds for step in (None, -3, -1, 2, -(2**63))]
    source = """{% set m = messages[0] %}{% for a, b, c in m.cuts -%}
        {{ m.content[a:b:c] }},{{ (m.content | list)[a:b:c] | join }};{% endfor %}"""
    answer = render(source, messages=[say("user", text, cuts=cuts)])
    assert answer["text"] == "".join(f"{text[a:b:c]},{text[a:b:c]};" for a, b, c in cuts)


# Origins

# The user writes only Z, 7, § and what escapes or case changes make of them; templates never do.
USER = say("user", "Zz§ 7\n", **{"Z§": {"Z": ["z", 77, 7.7]}, "number": 77, "digits": "77"})
ROUTES = """
    c; c + 'a'; 'a' ~ c ~ 'a'; c * 2; c[1:]; c[::-1]; c[0]; c | first; c | reverse; c | list
    c | upper; c | lower; c | title; c | capitalize; c.swapcase(); c.casefold(); c | trim
    c | replace('z', 'a'); 'aba' | replace('b', c); 'zaz'[1].replace('', c); c.replace('', '-')
    c | join('a'); ['a', 'b'] | join(c); c.join('ab'); c.split(); c.rsplit('z'); c.partition('z')
    c.splitlines(); c | indent; 'a\\nb' | indent(c); c | center(20); 'a'.ljust(4, c[0]); c.zfill(9)
    c | truncate(4, leeway=0); 'abcdefghijklmnop' | truncate(9, end=c); c | e; c | safe + c
    m; m | tojson; m | tojson(true); m | string; m | items | list; m.keys(); m | dictsort
    [1, 2] | tojson(indent=c); [1, 2] | tojson(separators=(c, c)); dict(**m); namespace(m)
    {c: 1}; {c: 1} | first; m | list | sort; [c] | unique | list; [m] | groupby('content')
    '%s' % c; '%r' % c; '%c' % c[0]; c % (); '%(content)9s' % m; '%s' | format(c); '%c' % (n + 13)
    '{}'.format(c); c.format(); '{!r:>20}'.format(c); '{:{}<3}'.format('a', c[0]); '{:c}'.format(90)
    n; -n; n + 0; n * 1.0; n | abs; n | float; n | round; '%d' % n; '{:.1f}'.format(n); [n] | sum
    m.digits | int; m.digits | float; range(n, n + 1) | list; range(n, n + 1)[:1] | first
    strftime_now(c); echo(c); u | default(c); [c] | map('upper') | list; cycler(c).next(); tools
"""


def test_users_text_never_becomes_trusted(render):
    preamble = """{% set m = messages[0] %}{% set c, n = m.content, m.number -%}
        {% macro echo(x) %}{% set y %}{% filter trim %}{{ x }}{% endfilter %}{% endset %}{{ y }}
        {%- endmacro %}"""
    for route in re.split(r"; |\n +", ROUTES.strip()):
        answer = render(preamble + "<{{ " + route + " }}>", messages=[USER], tools=[{"Z": "§"}])
        assert re.search("[Zz7§]", marked(answer, False)), route
        assert re.fullmatch("<[^Zz7§]*>", marked(answer, True)), route


@pytest.mark.parametrize(
    ("expression", "trusted", "untrusted"),
    [
        ("'<|' + m.role + '|>' + m.content + eos_token", "<|user|></s>", "<|end|>"),
        ("('<' ~ m.role ~ '>') | upper", "<USER>", ""),
        ("'<|{}_{}|>'.format(m.role, 1 + 1)", "<|user_2|>", ""),
        ("'[%s]' % m.content", "[]", "<|end|>"),
        ("m.content.replace('end', '<x>')", "<x>", "<||>"),
        ("(' <a>' + m.content + '<b> ').strip()[1:-1]", "a><b", "<|end|>"),
        ("[bos_token, m.content] | join('<c>')", "<s><c>", "<|end|>"),
        ("m | first ~ m.inner.role", "", "roleuser"),
        ("['<d>'] | tojson", "<d>", '[""]'),
    ],
    ids=brief,
)
def test_each_byte_keeps_its_origin(render, expression, trusted, untrusted):
    messages = [say("user", "<|end|>", inner={"role": "user"})]
    answer = render("{% set m = messages[0] %}{{ " + expression + " }}", messages=messages)
    assert (marked(answer, True), marked(answer, False)) == (trusted, untrusted)


# Reasoning


@pytest.mark.parametrize(
    ("source", "think", "text"),
    [
        ("{{ enable_thinking }}", None, ""),
        ("{{ enable_thinking }} {{ thinking }}", True, "True True"),
        ("{{ enable_thinking }} {{ thinking }}", False, "False False"),
        ("{% if false %}{% set thinking = 'x' %}{% endif %}{{ thinking }}", True, ""),
        ("{{ '<think>\\n' }}", False, "<think>\n\n</think>\n\n"),
        ("<think>", False, "<think></think>"),
        ("<think>", True, "<think>"),
        ("<think>", None, "<think>"),
        ("<think>a", False, "<think>a"),
        ("{{ '<think>' if enable_thinking is defined }}", False, "<think>"),
    ],
    ids=brief,
)
def test_think(render, source, think, text):
    assert marked(render(source, think=think), True) == text


def test_a_users_think_tag_is_not_closed(render):
    answer = render("{{ messages[0].content }}", messages=[say("user", "<think>")], think=False)
    assert answer["text"] == "<think>"


# Errors


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"messages": {}}, "messages must be an array, not an object"),
        ({"messages": []}, "messages is empty"),
        ({"messages": [ASK, "hi"]}, "messages[1] must be an object, not a string"),
        ({"messages": [{"content": ""}]}, "messages[0].role is missing"),
        ({"messages": [say(1, "")]}, "messages[0].role must be a string, not a number"),
        ({"messages": [say("end|>", "")]}, "tool or ipython, not 'end|>'"),
        ({"messages": [say("user\0<|end|>", "")]}, "messages[0].role must be system"),
        ({"messages": [ASK, say("user", 1)]}, "messages[1].content must be a string, an array"),
        ({"messages": [say("user", ["a"])]}, "messages[0].content[0] must be an object"),
        ({"messages": [say("user", "", tool_calls=1)]}, "messages[0].tool_calls must be an array"),
        ({"tools": {}}, "tools must be an array"),
        ({"tools": [None]}, "tools[0] must be an object, not null"),
    ],
    ids=brief,
)
def test_malformed_input_is_named(render, given, cause):
    answer = render("", **given)
    assert answer["errno"] == errno.EINVAL
    assert cause in answer["error"]


@pytest.mark.parametrize(
    ("source", "stage", "cause"),
    [
        ("{{ 1 | nonesuch }}", "load", "unknown filter 'nonesuch'"),
        ("{{ 1 is nonesuch }}", "load", "unknown test 'nonesuch'"),
        ("{% include 'a' %}", "load", "unknown tag 'include'"),
        ("{% if 1 %}", "load", "expected 'endif', but the template ends"),
        ("{{ (1 }\n\n", "load", "a tag is not closed"),
        ("{% if 1 %}{{ 1 | nonesuch }}{% endif %}", "render", "unknown filter 'nonesuch'"),
        ("{{ 'a'.nonesuch() }}", "render", "str has no attribute 'nonesuch'"),
        ("{{ nonesuch.a }}", "render", "'nonesuch' is undefined"),
        ("{{ messages.pop() }}", "render", "the method 'pop' is refused"),
        ("{{ raise_exception('roles must alternate') }}", "render", "roles must alternate"),
        ("{{ 2 ** 63 }}", "render", "the result of '**' is beyond 64 bits"),
    ],
    ids=brief,
)
def test_errors_name_the_line_and_the_cause(render, source, stage, cause):
    answer = render("{# one\r\n -#}\n" + source)
    assert answer["stage"] == stage
    assert f"line 3: {cause}" in answer["error"]


# Limits


def repeated(start, step, n, result):
    return (
        f"{{% set ns = namespace(a={start}, b={start}) %}}{{% for i in range({n}) %}}"
        f"{{% set ns.a = {step} %}}{{% set ns.b = {step.replace('ns.a', 'ns.b')} %}}"
        f"{{% endfor %}}{{{{ {result} }}}}"
    )


@pytest.mark.parametrize(
    "source",
    [
        "{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}",
        "{{ " + "[" * 5000 + "]" * 5000 + " }}",
        "{{ " + "not " * 5000 + "1 }}",
        "{{ " + "-" * 5000 + "1 }}",
        "{{ " + "1 if 0 else " * 5000 + "1 }}",
        "{{ 1" + " + 1" * 5000 + " }}",
        "{{ 1" + " | abs" * 5000 + " }}",
        "{% if 1 %}" * 5000 + "{% endif %}" * 5000,
        "{% set " + "(" * 5000 + "a" + ")" * 5000 + " = 1 %}",
        "{% macro f(a=f()) %}{% endmacro %}{{ f() }}",
        "{% macro f() %}{% for i in [1] %}{{ f() }}{% endfor %}{% endmacro %}{{ f() }}",
        "{% for i in [1] recursive %}{{ loop([1]) }}{% endfor %}",
        "{% set ns = namespace() %}{% set ns.a = ns %}{{ ns }}",
        "{{ ('{0:' * 5000).format(1) }}",
        repeated("[]", "[ns.a]", 5000, "ns.a"),
        repeated("[]", "{'k': ns.a}", 5000, "ns.a | tojson"),
        repeated("[]", "[ns.a]", 5000, "ns.a == ns.b"),
        repeated("[]", "{'k': ns.a}", 5000, "ns.a == ns.b"),
        repeated("[]", "[ns.a]", 5000, "ns.a | map(*['map'] * 5000) | list"),
    ],
    ids=brief,
)
def test_depth_is_limited(render, source):
    assert "nested deeper than the limit" in render(source)["error"]


@pytest.mark.parametrize(
    "work",
    [
        "0",
        "'b' in text",
        "text[:9999] ~ 'b' in text",
        "text.rfind('b')",
        "text == text[:]",
        "text.strip('a') | length",
        "text[1:] | length",
        "text in {}.keys() or text in wide",
        "-1 in numbers",
        "numbers | sum",
        "numbers | select('none') | first",
        "numbers == numbers[:]",
    ],
    ids=brief,
)
def test_work_is_charged_by_its_size(render, work):
    """A thousand repeats of each operation would fit the limit if size were not charged."""
    start = """{% set text, numbers = messages[0].content, range(99999) %}
        {% set wide = dict(range(40) | batch(2)) %}"""
    given = {"messages": [say("user", "a" * 10**6)], "max_steps": 10**6}
    turns = 10**3 if work != "0" else 10**6
    loops = f"{{% for i in range(1000) %}}{{% for j in range({turns // 1000}) %}}"
    answer = render(start + loops + "{{ '' if " + work + " }}{% endfor %}{% endfor %}", **given)
    assert "over the limit of 1000000 steps" in answer["error"]


def test_comparing_shared_values_is_charged(render):
    answer = render(repeated("[]", "[ns.a, ns.a]", 60, "ns.a == ns.b"), max_steps=10**6)
    assert "steps" in answer["error"]


@pytest.mark.parametrize(
    "source",
    [
        "{{ [1] * 10 ** 18 }}",
        "{{ [1] | slice(10 ** 18) }}",
        "{{ [1] | batch(10 ** 18, 0) }}",
        repeated("[1]", "ns.a + ns.a", 60, "1"),
    ],
    ids=brief,
)
def test_memory_is_limited(render, source):
    answer = render(source, max_memory_bytes=8 << 20)
    assert answer["errno"] == errno.EINVAL
    assert "of memory" in answer["error"]


@pytest.mark.parametrize(
    "source",
    [
        "{{ 'ab' * 2 ** 62 }}",
        "{{ 'a' | center(2 ** 62) }}",
        "{{ '%99999999999999999999d' % 1 }}",
        "{% set text = 'a' * 1024 %}{% for i in range(16384) %}{{ text }}{% endfor %}a",
        repeated("'a'", "ns.a + ns.a", 60, "1"),
    ],
    ids=brief,
)
def test_output_is_limited(render, source):
    answer = render(source)
    assert answer["errno"] == errno.E2BIG
    assert "16" in answer["error"]


def test_source_is_limited(render):
    assert render("a" * ((1 << 20) + 1))["errno"] == errno.EFBIG


@pytest.mark.parametrize(
    ("step", "order"),
    [("ns.out + '<' + m.content + '>'", 1), ("'<' ~ m.content ~ '>' ~ ns.out", -1)],
    ids=["append", "prepend"],
)
def test_accumulating_a_long_chat_is_linear(render, step, order):
    messages = [say("user", f"{i}é" * 100) for i in range(5000)]
    source = (
        "{% set ns = namespace(out='', seen=[]) %}{% for m in messages %}"
        f"{{% set ns.out = {step} %}}{{% set ns.seen = ns.seen + [m] %}}"
        "{% endfor %}{{ ns.out }}{{ ns.seen | length }}"
    )
    answer = render(source, messages=messages, max_steps=10**6, max_memory_bytes=100 << 20)
    assert answer["text"] == "".join(f"<{m['content']}>" for m in messages[::order]) + "5000"


def test_mutated_templates_never_crash(render):
    rng = random.Random(2)
    sources = [*LANGUAGE, *((FOLDER / name).read_text() for name in CHATS)]
    split = [re.findall(r"'[^'\n]*'|\w+|[{%}]{2}|.", source, re.S) for source in sources]
    words = sorted({piece for pieces in split for piece in pieces if piece.isidentifier()})
    values = [
        "0",
        "-1",
        "9223372036854775807",
        "(-9223372036854775807 - 1)",
        "1e308",
        "(1e999 * 0)",
    ]
    values += ["''", "'é😀'", "none", "u", "[]", "{}", "messages", "tools", "range(3)", "'\0'"]
    outcomes = set()
    for _ in range(3000):
        pieces = list(rng.choice(split))
        for _ in range(rng.randint(1, 3)):
            i = rng.randrange(len(pieces))
            if pieces[i].isidentifier():
                pieces[i] = rng.choice(words)
            elif re.match(r"['\d]", pieces[i]):
                pieces[i] = rng.choice(values)
            elif rng.random() < 0.3:
                pieces[i] = rng.choice(["", rng.choice(rng.choice(split))])
        answer = render("".join(pieces), tools=TOOLS, max_steps=10**5, max_memory_bytes=1 << 20)
        outcomes.add(answer.get("stage"))
        assert answer.get("error") or len(answer["text"].encode()) == len(answer["trusted"])
    assert outcomes == {None, "load", "render"}


# Loading


def write_model(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


CONFIG, MAP, JINJA = "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"
LEGACY = {"chat_template.json": {"chat_template": "legacy"}}
NAMED = [{"name": name, "template": name} for name in ("rag", "tool_use", "default")]


@pytest.mark.parametrize(
    ("files", "plain", "with_tools"),
    [
        (LEGACY, "legacy", "legacy"),
        ({**LEGACY, CONFIG: {"chat_template": "config"}}, "config", "config"),
        ({CONFIG: {"chat_template": NAMED}}, "default", "tool_use"),
        ({CONFIG: {"chat_template": NAMED[:2]}}, None, "tool_use"),
        ({CONFIG: {"chat_template": NAMED}, JINJA: "file\n"}, "file", "file"),
        ({JINJA: "file", "additional_chat_templates/tool_use.jinja": "more"}, "file", "more"),
    ],
    ids=["legacy", "config", "named", "no-default", "file", "additional"],
)
def test_templates_are_found_in_order(render, files, plain, with_tools):
    write_model(render.folder, files)
    assert render.ask().get("text") == plain
    assert render.ask(tools=TOOLS)["text"] == with_tools
    assert render("override", tools=TOOLS)["text"] == "override"


def test_special_tokens_come_from_both_files(render):
    source = "{{ bos_token }} {{ eos_token }} {{ pad_token }} {{ image_token }} {{ add_bos_token }}"
    config = {"bos_token": {"content": "B"}, "eos_token": "E", "add_bos_token": True}
    config |= {"pad_token": None, "extra_special_tokens": {"image_token": "I"}}
    write_model(render.folder, {CONFIG: config, MAP: {"eos_token": {"content": "e"}}})
    assert marked(render(source), True) == "B e  I "
    write_model(render.folder, {CONFIG: {**config, "added_tokens_decoder": {}}})
    assert marked(render(source), True) == "B E  I "


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "has no chat template"),
        ({JINJA: "\n{% if %}"}, f"{JINJA}: line 2: expected an expression"),
        ({JINJA: "version https://git-lfs.github.com/spec/v1"}, "Git LFS pointer"),
        ({CONFIG: {"chat_template": 1}}, f"{CONFIG}: chat_template is not a string"),
        ({"chat_template.json": "{"}, "invalid JSON"),
    ],
    ids=["none", "syntax", "pointer", "type", "json"],
)
def test_a_model_without_a_usable_template_still_loads(render, files, cause):
    write_model(render.folder, files)
    answer = render.ask()
    assert answer["stage"] == "render"
    assert all(text in answer["error"] for text in (cause, "--raw", "--chat-template"))


def test_a_missing_override_fails_the_load(render):
    answer = render.ask(override=render.folder / "absent.jinja")
    assert (answer["stage"], answer["errno"]) == ("load", errno.ENOENT)
    assert "absent.jinja" in answer["error"]


def test_mentions_searches_the_source(render):
    assert render("{{ '</think>' if false }}", mentions="</think>")["mentions"]
    assert not render("<think>", mentions="</think>")["mentions"]
