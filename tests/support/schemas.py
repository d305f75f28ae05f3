"""Seeded random schemas that some value satisfies, and tiny models to decode them with."""

import itertools

from support import tiny

DEPTH = 3
NAMES = ["a", "ab", "b", "name", "é", 'q"uote', "new\nline", "a/b", "😀", ""]
VALUES = [None, True, False, 0, 1, 12, -3, 1.5, 1e22, "", "a", "ab", "é\n", [], [1, "x"], {"k": {}}]
NUMBERS = [0, 1, 9, 10, 99, 0.5, 0.1, 1e-7, 1e-30, 2.5e10, 2**53, 2**53 + 1, 1e23, 10**15 - 0.5]


def number(rng):
    low, high = sorted(rng.sample([sign * x for x in NUMBERS[1:] for sign in (1, -1)] + [0], 2))
    schema = {"type": rng.choice(["number", "integer"]) if high - low > 2 else "number"}
    for name, value in [("Minimum", low), ("Maximum", high)]:
        key = rng.choice([name.lower(), "exclusive" + name if high - low != 1 else None, None])
        schema |= {key: value} if key else {}
    return schema


def counts(rng, noun):
    low = rng.randrange(4)
    both = {
        "min" + noun: low,
        "max" + noun: low + rng.choice([0, 1, 3, 20] if noun == "Length" else [0, 2]),
    }
    return {key: value for key, value in both.items() if rng.random() < 0.7}


def array(rng, depth):
    schema = {"type": "array", "items": draw(rng, depth), **counts(rng, "Items")}
    if rng.random() < 0.3:
        schema["prefixItems"] = [draw(rng, depth) for _ in range(rng.randint(1, 2))]
    return schema


def an_object(rng, depth):
    if rng.random() < 0.15:
        return {"type": "object", "additionalProperties": draw(rng, depth)}
    names = rng.sample(NAMES, rng.randrange(5))
    schema = {"type": "object", "properties": {name: draw(rng, depth) for name in names}}
    schema["required"] = [name for name in names if rng.random() < 0.5]
    if rng.random() < 0.4:  # A deeply nested reference to the root would recurse without end.
        schema["properties"]["again"] = {"$ref": "#" if depth == DEPTH - 1 else "#/$defs/tree"}
    return schema | ({"additionalProperties": False} if rng.random() < 0.5 else {})


def draw(rng, depth):
    leaves = [
        lambda: number(rng),
        lambda: number(rng) | {"anyOf": [{"type": "number"}, {"type": "null"}]},
        lambda: {"type": "string", **counts(rng, "Length")},
        lambda: {"type": rng.sample(["null", "boolean", "integer", "string"], 2), "maxLength": 4},
        lambda: {"enum": rng.sample(VALUES, rng.randint(1, 6))},
        lambda: {"enum": VALUES, "type": ["string", "integer"], "minLength": 2, "minimum": 1},
        lambda: {"const": rng.choice(VALUES)},
        lambda: {"$ref": "#/$defs/small", "minimum": rng.randrange(9)},
        lambda: rng.choice([True, {}]),
    ]
    branches = [
        lambda: array(rng, depth - 1),
        lambda: an_object(rng, depth - 1),
        lambda: an_object(rng, depth - 1),
        lambda: {"anyOf": [draw(rng, depth - 1) for _ in range(rng.randint(1, 3))]},
        lambda: {"$ref": "#/$defs/tree"},
    ]
    return rng.choice(branches if depth > 0 and rng.random() < 0.7 else leaves)()


def random_schema(rng):
    tree = {
        "anyOf": [
            {"type": "null"},
            {"type": "array", "items": {"$ref": "#/$defs/tree"}, "maxItems": 2},
        ]
    }
    root = draw(rng, DEPTH)
    definitions = {"tree": tree, "small": {"type": "integer", "maximum": 8}}
    return ({} if root is True else root) | {"$defs": definitions}


def write_closer(folder, changes, closing_ids, lean):
    """Writes a random model whose logits are biased by `lean` towards `closing_ids`.

    Without that bias, it would seldom close a string or an array that has no length limit.
    """
    weights = tiny.random_weights(tiny.BASE | changes)
    weights["model.embed_tokens.weight"][:, 0] = 8
    weights["lm_head.weight"][closing_ids, 0] = lean
    return tiny.write_model(folder, changes, weights=weights)


def write_speller(folder, template=tiny.CHATML, added=()):
    """Writes a random model whose tokens span JSON's punctuation and split UTF-8 characters."""
    marks = [b'"', b",", b" ", b":", b"]", b"}", b"[", b"{", b"a", b"1", b"\\", b"."]
    pieces = [b"".join(pair) for pair in itertools.product(marks, repeat=2)]
    pieces += [
        b'", "',
        b'": ',
        b'"}, {"',
        b"true",
        b"null",
        b"\\n",
        b"\\u00",
        b"\\ud83d",
        b"e-",
        b"\n\n",
    ]
    pieces += ["é😀".encode()[start:end] for start, end in [(0, 2), (0, 4), (2, 6), (3, 6), (1, 3)]]
    pieces += [b"seventeen letters", b"00000000", *added]
    write_closer(folder, {"vocab_size": 260 + len(pieces) + 5}, list(b'"]}'), 2)
    tiny.write_tokenizer(folder, pieces, template)
    return folder
