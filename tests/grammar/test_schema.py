"""Replies under a schema or a choice. Python's json and jsonschema say what is valid."""

import itertools
import json
import math
import random
import shutil
import subprocess
from decimal import Decimal

import jsonschema
import pytest

from support import schemas, tiny
from support.paths import BUILD, DATA, SANITIZED, real_model
from support.sessions import bits, messages, user
from support.status import preempts

ASK = {"messages": [user("Go.")], "temperature": 3, "top_k": 0, "max_tokens": 3000}


def is_valid(schema, text):
    try:
        return jsonschema.Draft202012Validator(schema).is_valid(json.loads(text))
    except json.JSONDecodeError:
        return False


def match(schema, texts=()):
    """A verdict character for each text, or the schema's error. See match.c."""
    line = json.dumps({"schema": schema, "texts": list(texts)}) + "\n"
    return subprocess.check_output([BUILD / "tests/grammar/match"], input=line, text=True).strip()


@pytest.fixture(scope="module")
def json_model(tmp_path_factory):
    """A random model whose tokens span JSON's punctuation, and split UTF-8 characters."""
    return schemas.write_speller(tmp_path_factory.mktemp("json_model"), added=["<b>"])


@pytest.fixture(scope="module")
def sentencepiece(tmp_path_factory):
    """A model whose first token loses its space, and which has byte fallback tokens."""
    source = DATA / "tokenizer" / "llama2" / "tokenizer.json"
    vocab = json.loads(source.read_text())["model"]["vocab"]
    changes = {"vocab_size": len(vocab), "eos_token_id": 2}
    closing = [vocab[f"<0x{byte:02X}>"] for byte in b'"]}']
    folder = schemas.write_closer(tmp_path_factory.mktemp("pieces"), changes, closing, 2)
    shutil.copyfile(source, folder / "tokenizer.json")
    return folder


@pytest.fixture
def client(serve, json_model):
    return serve("--model", json_model).connect()


@pytest.mark.parametrize(
    ("name", "backend", "n"),
    [("json_model", "cpu", 400), ("json_model", "ref", 15), ("sentencepiece", "cpu", 60)],
)
def test_random_schemas_always_give_valid_replies(request, serve, name, backend, n):
    client = serve("--model", request.getfixturevalue(name), "--backend", backend).connect()
    drawn = [schemas.random_schema(random.Random(seed)) for seed in range(n // (1 + 3 * SANITIZED))]
    asks = [ASK | {"schema": json.dumps(s) if i % 2 else s, "seed": i} for i, s in enumerate(drawn)]
    results = client.generate_all(asks)
    for schema, result in zip(drawn, results, strict=True):
        assert result.get("finish") == "stop", (schema, result)
        assert is_valid(schema, result["text"]), (schema, result["text"])
    assert len({result["text"] for result in results}) > len(drawn) / 2


NUMERALS = [
    sign + whole + fraction
    for sign in ("", "-")
    for whole in ("0", "00", "1", "2", "9", "10", "11", "19", "99", "100", "101", "01", "")
    for fraction in ("", ".", ".0", ".05", ".1", ".10", ".25", ".2501", ".3", ".99")
]
BOUNDS = [None, -100, -10.25, -1, -0.1, 0, 0.25, 1, 9.99, 11, 100]


@pytest.mark.parametrize("kind", ["integer", "number"])
@pytest.mark.parametrize("keys", [("minimum", "maximum"), ("exclusiveMinimum", "exclusiveMaximum")])
def test_the_numbers_within_bounds_are_exactly_those_allowed(kind, keys):
    texts = [text for text in NUMERALS if kind == "number" or "." not in text]
    for pair in itertools.product(BOUNDS, repeat=2):
        schema = {"type": kind} | {
            key: x for key, x in zip(keys, pair, strict=True) if x is not None
        }
        valid = {text for text in texts if is_valid(schema, text)}
        verdicts = match(schema, texts)
        if "satisfies" in verdicts:
            assert not valid
            continue
        taken = {text for text, verdict in zip(texts, verdicts, strict=True) if verdict == "1"}
        assert taken <= valid and all(text[0] == "-" and float(text) == 0 for text in valid - taken)


@pytest.mark.parametrize("bound", [2**53 + 1, 1e23, 10**15 - 0.5, 1e-30, 0.1 + 0.2, 2**63, 1e300])
@pytest.mark.parametrize("key", ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"])
def test_numbers_at_a_bound_that_rounding_could_cross(bound, key):
    exact = [f"{Decimal(bound):f}", f"{Decimal(repr(bound)):f}"]
    texts = exact + [f"{int(bound) + step}{end}" for step in (-1, 0, 1) for end in ("", ".0", ".9")]
    texts += [f"{Decimal(math.nextafter(bound, to)):f}" for to in (0, math.inf)]
    schema = {"type": "number", key: bound}
    taken = [
        text for text, verdict in zip(texts, match(schema, texts), strict=True) if verdict == "1"
    ]
    assert taken and all(is_valid(schema, text) for text in taken)


def test_strings_follow_json_and_their_length_is_in_characters():
    parts = [
        "",
        "a",
        "é",
        "😀",
        "\\n",
        "\\u00e9",
        "\\uD83D\\ude00",
        "\\",
        "\\x",
        "\n",
        '"',
        "\\u12",
    ]
    texts = ['"' + "".join(three) + '"' for three in itertools.product(parts, repeat=3)]
    schema = {"type": "string", "minLength": 1, "maxLength": 2}
    assert [v == "1" for v in match(schema, texts)] == [is_valid(schema, text) for text in texts]
    assert match(schema, ['"\\ud83d"', '"\\ude00"']) == "00"


def test_members_may_be_left_out_exactly_where_they_are_optional():
    names = ["a", "ab", "b", "c"]
    subsets = [part for n in range(5) for part in itertools.combinations(names, n)]
    texts = [json.dumps(dict.fromkeys(part)) for part in subsets]
    for required in subsets:
        schema = {"properties": {name: {"type": "null"} for name in names}, "required": required}
        assert [v == "1" for v in match(schema, texts)] == [
            set(required) <= set(p) for p in subsets
        ]


def operation(name):
    operand = {"$ref": "#"}
    return {"properties": {"left": operand, "op": {"const": name}}, "required": ["left", "op"]}


@pytest.mark.parametrize(
    ("schema", "allowed", "refused"),
    [
        ({"enum": [1, 12, "a"], "type": "integer"}, [1, 12], ["a", 2]),
        (
            {"enum": [[1], [1, 2], {"a": 1}], "maxItems": 1, "required": ["b"]},
            [[1]],
            [[1, 2], {"a": 1}],
        ),
        ({"prefixItems": [{"const": 1}], "items": False}, [[], [1]], [[1, 1], [2]]),
        ({"type": "object"}, [{}, {"a": [1.5e-7, {"b": None}], "": "x"}], [[]]),
        ({"properties": {"a": False, "b": True}}, [{}, {"b": 1}], [{"a": 1}]),
        (
            {"required": ["a"], "additionalProperties": {"type": "null"}},
            [{"a": None}],
            [{"a": 1}, {}],
        ),
        ({"allOf": [{"minimum": 3}, {"maximum": 4}], "type": "integer"}, [3, 4], [2, 5]),
        ({"$ref": "#/$defs/a~1b%20c", "$defs": {"a/b c": {"const": 7}}}, [7], [8]),
        (
            {
                "properties": {"a": True, "b": True},
                "anyOf": [{"required": ["a"]}, {"required": ["b"]}],
            },
            [{"a": 1}, {"b": 1}, {"a": 1, "b": 2}],
            [{}],
        ),
        (
            {"anyOf": [operation("+"), operation("-"), {"type": "integer"}]},
            [{"left": {"left": {"left": 1, "op": "-"}, "op": "+"}, "op": "-"}],
            [{"left": 1, "op": "*"}],
        ),
        ({"enum": list(range(20000))}, [0, 19999], [20000]),
    ],
)
def test_values_that_a_schema_allows_and_refuses(schema, allowed, refused):
    texts = [json.dumps(value) for value in allowed + refused]
    expected = [True] * len(allowed) + [False] * len(refused)
    assert [is_valid(schema, text) for text in texts] == expected
    assert [verdict == "1" for verdict in match(schema, texts)] == expected


def test_nesting_stops_where_it_can_still_be_closed():
    schema = {"type": "array", "items": {"$ref": "#"}}
    assert match(schema, ["[" * 48, "[" * 48 + "]" * 48, "[" * 49]) == "~10"


def any_minimum_of(*values):
    return {"anyOf": [{"minimum": value} for value in values]}


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        *[
            ({"properties": {"x": {keyword: value}}}, f"'{keyword}' at #/properties/x cannot be")
            for keyword, value in {
                "pattern": "a",
                "format": "date",
                "oneOf": [{}],
                "not": {},
                "if": {},
                "multipleOf": 2,
                "uniqueItems": True,
                "minProperties": 1,
                "patternProperties": {},
                "maxlength": 1,
                "$id": "https://example.com/x",
            }.items()
        ],
        ({"$ref": "https://example.com/x"}, "'$ref' at # must point to"),
        ({"$ref": "#/$defs/none"}, "'$ref' at # must point to"),
        ({"anyOf": [{"$ref": "#"}, {"type": "null"}]}, "in a circle"),
        ({"type": "text"}, "'type' at # must name"),
        ({"minLength": -1}, "'minLength' at # must be a whole number"),
        ('{"const": {"a\\u0000b": 1}}', "a key holds a NUL"),
        pytest.param('{"enum": [' + "{}," * 2**17 + "1]}", "262144 commas", id="many values"),
        pytest.param(
            {"enum": [{"x": 1}] * 2000, "required": ["x" * 99999]}, "too large", id="long name"
        ),
        ({"properties": {"a": None}}, "#/properties/a must be a schema"),
        ('{"const": 123456789012345678901234567890}', "over 64 bits"),
        ({"type": "integer", "minimum": 1.2, "maximum": 1.8}, "no value"),
        ({"properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "no value"),
        (False, "no value"),
        (any_minimum_of(*range(300)), "over 256 alternatives"),
        ({"allOf": [any_minimum_of(i, -i) for i in range(40)]}, "multiply"),
        ('{"type": ', "invalid JSON at line 1"),
        ("null", "must be an object"),
        (3, "must be a JSON Schema"),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(client, schema, words):
    result = client.call("generate", **ASK, schema=schema)
    assert result["code"] in ("bad_request", "too_long") and words in result["message"]


@pytest.mark.parametrize(
    "keys",
    [{"choice": []}, {"choice": ["a", ""]}, {"choice": "a"}]
    + [
        {"choice": ["a"], **other}
        for other in ({"stop": "x"}, {"ignore_eos": True}, {"schema": {}})
    ],
)
def test_a_bad_choice_is_refused(client, keys):
    result = client.call("generate", **ASK, **keys)
    assert result["code"] == "bad_request" and "choice" in result["message"]


@pytest.mark.parametrize("name", ["json_model", "sentencepiece"])
@pytest.mark.parametrize("prompt", [ASK, {"prompt": "Go", "temperature": 3}])
def test_replies_cover_every_choice_and_nothing_else(request, serve, name, prompt):
    client = serve("--model", request.getfixturevalue(name)).connect()
    choices = ["a", "ab", " a", "\nb", "é😀", "</s>", "x\0y"]
    asks = [prompt | {"choice": choices, "seed": seed} for seed in range(200)]
    results = client.generate_all(asks)
    assert {(r["text"], r["finish"]) for r in results} == {(choice, "stop") for choice in choices}


def test_a_choice_is_the_likeliest_allowed_token_and_needs_no_end_token(client):
    ask = {"messages": [user("Go.")], "temperature": 0, "max_tokens": 1}
    number = client.generate(**ask, top_logprobs=20)["id"]
    (top,) = client.wait(number, "token")["top_logprobs"]
    letters = [entry for entry in top[1:] if entry["token"] < 128]
    result = client.generate(
        **ask, choice=[chr(entry["token"]) for entry in letters], logprobs=True
    )
    assert (result["tokens"], result["logprobs"]) == (
        [letters[0]["token"]],
        [letters[0]["logprob"]],
    )
    assert result["finish"] == "stop"


def test_a_reply_that_is_cut_short_finishes_with_length(client):
    assert (
        client.generate(**ASK | {"max_tokens": 3}, schema={"minLength": 99})["finish"] == "length"
    )


@pytest.mark.parametrize("added", [["<think>", "</think>"], []])
@pytest.mark.parametrize("opened", [False, True])
def test_the_mask_applies_to_the_answer_and_not_to_reasoning(serve, tmp_path, added, opened):
    tags = added or [b"<think>", b"</think>junk"]
    template = tiny.CHATML + ("<think>" if opened else ":{# <think> #}")
    script = [tags[0]] * (not opened) + [b"hm, ", b"well", tags[1], b"\n", b"forty", b"-two"]
    folder = tiny.write_reciter(
        tmp_path / "model", script[:-3] + script[-2:] if opened else script, template, added
    )
    ask = {"messages": [user("Go.")], "temperature": 0}
    result = (
        serve("--model", folder)
        .connect()
        .generate(**ask, choice=["forty", "fifty"][: 1 + bool(added)])
    )
    assert (result["text"], result["finish"]) == ("forty", "stop")
    assert result["reasoning"] == ("hm, well" if added or opened else "")


def test_a_masked_reply_does_not_depend_on_drafts_batching_or_preemption(serve, tmp_path, clock):
    folder = tmp_path
    string = {"type": "string", "minLength": 60, "maxLength": 70}
    weights = tiny.random_weights(tiny.BASE)
    for step in range(5):  # The model cycles through five letters, so drafts are accepted.
        weights["model.embed_tokens.weight"][97 + step, step] += 12
        weights["lm_head.weight"][97 + (step + 1) % 5, step] += 9
    tiny.write_model(folder, weights=weights)
    schema = {"type": "array", "items": string, "minItems": 2, "maxItems": 2}
    ask = {"prompt": "abcde" * 9, "temperature": 0.7, "logprobs": True, "schema": schema}
    asks = [ask | {"seed": seed} for seed in range(4)]
    plain = serve("--model", folder, "--speculate", "off").connect()
    expected = bits(plain.generate(**ask) for ask in asks)
    # The clock stands still, since a slow step would leave no budget for drafts.
    client = serve("--model", folder, "--kv-memory", "64K", clock=clock).connect()
    alone = [client.generate(**ask) for ask in asks]
    assert bits(alone) == expected
    assert sum(result["usage"].get("accepted_tokens", 0) for result in alone) > 0

    def run_together():
        assert bits(client.generate_all(asks)) == expected

    assert preempts(client, run_together)


def test_escaped_characters_in_a_schemas_text_are_read_as_python_reads_them(client):
    text = json.dumps({"const": "\U0001d800\U0002dfff\U0010dc00😀\\ud836\0:"})
    assert json.loads(client.generate(**ASK, schema=text)["text"]) == json.loads(text)["const"]


def test_tuples_of_draft_7():
    schema = {"items": [{"const": 1}], "additionalItems": {"type": "null"}}
    values = [[], [1], [1, None], [2], [1, 1]]
    expected = [jsonschema.Draft7Validator(schema).is_valid(value) for value in values]
    assert [verdict == "1" for verdict in match(schema, map(json.dumps, values))] == expected


def test_a_turn_of_a_session_takes_a_schema(client):
    result = client.generate(**ASK, session="s", schema={"const": {"a": [1]}})
    assert messages(client, "s")[-1]["content"] == result["text"] == '{"a": [1]}'


def test_a_vocabulary_that_lacks_a_byte_fails_that_request(serve, tmp_path):
    folder = tiny.write_model(tmp_path, {"eos_token_id": [tiny.EOS, ord("z")]})
    client = serve("--model", folder).connect()
    for choice in ("z", "az"):
        assert (
            "no token for a character" in client.call("generate", **ASK, choice=[choice])["message"]
        )


def test_a_shared_daemon_stops_a_schema_that_would_slow_everyone(serve, json_model):
    item = {"anyOf": [{"minLength": 2, "maxLength": 300 + i} for i in range(200)]}
    branches = [
        {"items": {"$ref": "#/$defs/item"}, "minItems": 40, "maxItems": 40 + i} for i in range(200)
    ]
    ask = ASK | {
        "schema": {"anyOf": branches, "$defs": {"item": item}},
        "seed": 1,
        "max_tokens": 60,
    }
    client = serve("--model", json_model, "--shared").connect()
    assert "too long to enforce" in client.call("generate", **ask)["message"]
    assert (
        client.generate(**ask | {"schema": {"items": item["anyOf"][0], "minItems": 40}})["finish"]
        == "length"
    )


def test_a_real_model_extracts_fields_under_a_schema(serve):
    properties = {"name": {"type": "string"}, "age": {"type": "integer"}}
    schema = {"type": "object", "properties": properties, "required": ["name", "age"]}
    question = [user("Give the name and age as JSON: Ada is 36 years old.")]
    result = (
        serve("--model", real_model())
        .connect()
        .generate(messages=question, schema=schema, temperature=0)
    )
    assert json.loads(result["text"]) == {"name": "Ada", "age": 36}
