"""Seeded walks over combinations of quotes, unique items and maps, with budgets, rollback and wide text."""

import random

import pytest

import guiderail
from guiderail import ConstraintError, JsonSchema
from tests.remembering.walks import AWKWARD, ONE_KEY, walk, without_repeated_keys
from tests.schema.judge import faults

SOURCE = 'Oslo in 2024, "hi" \\ é😀\n\x01 12. aab ab'
QUOTE = {"type": "string", "x-quote": True}
FLAG, TEXT, WHOLE = {"type": "boolean"}, {"type": "string"}, {"type": "integer"}


def unique(items, **more):
    return {"type": "array", "items": items, "uniqueItems": True, **more}


def record(required, **properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [*required],
        "additionalProperties": False,
    }


def mapping(values, **more):
    return {"type": "object", "additionalProperties": values, **more}


STRINGS = [
    TEXT,
    TEXT | {"maxLength": 1},
    TEXT | {"minLength": 2, "maxLength": 2},
    TEXT | {"pattern": "^[a-zé]{1,3}$"},
    TEXT | {"pattern": "^[ab]{11}$"},
]
QUOTES = [
    QUOTE,
    QUOTE | {"minLength": 1},
    QUOTE | {"minLength": 2, "maxLength": 3},
    QUOTE | {"minLength": 12},
    QUOTE | {"pattern": "[0-9]{2}"},
    QUOTE | {"pattern": "^[a-z]+$", "maxLength": 2},
    QUOTE | {"pattern": "[é😀]"},
    QUOTE | {"pattern": "^Z"},
    QUOTE | {"enum": ["Oslo", "Bergen", '"hi"']},
]
OTHERS = [
    FLAG,
    WHOLE,
    WHOLE | {"minimum": 0, "maximum": 1100},
    {"type": "number"},
    {"type": "number", "minimum": 0, "maximum": 1},
    {"type": "number", "minimum": 0, "maximum": 5, "multipleOf": 0.5},
    {"enum": ["a", 1, None]},
]


def random_schema(rng, depth, scalars):
    def inner():
        return (
            random_schema(rng, depth - 1, scalars)
            if depth > 1 and rng.random() < 0.6
            else rng.choice(scalars)
        )

    def counts(least, most):
        bounds = {least: rng.choice([0, 0, 1, 2, 3, 5])}
        return bounds | {most: bounds[least] + rng.randint(1, 3)} if rng.random() < 0.3 else bounds

    kind = rng.choice(["unique"] * 3 + ["map"] * 2 + ["record"] * 2 + ["union", "tuple"])
    if kind == "unique":
        return unique(inner(), **counts("minItems", "maxItems"))
    if kind == "map":
        keys = rng.choice(
            [{}, {}, {"propertyNames": rng.choice(STRINGS[1:])}, {"properties": {"a": inner()}}]
        )
        return mapping(inner(), **keys, **counts("minProperties", "maxProperties"))
    if kind == "union":
        return {"anyOf": [inner(), inner()]}
    if kind == "tuple":
        return unique(inner(), prefixItems=[inner()], **counts("minItems", "maxItems"))
    return record(rng.choice(["", "a", "ab"]), a=inner(), b=inner())


def assert_valid(index, schema, token_ids):
    text = index.vocabulary.decode(token_ids).decode()
    without_repeated_keys(text)
    assert not faults(schema, text), text
    assert all(piece in SOURCE for piece in index.pieces(token_ids)) or "anyOf" in str(schema), text


def index_of(schema, vocabulary, **options):
    index = guiderail.compile(JsonSchema(schema, **options), vocabulary)
    return index.quoting(SOURCE) if "x-quote" in str(schema) else index


def walk_about(index, schema, rng, spares):
    for spare in spares:
        token_ids = walk(index, rng, None if spare is None else index.min_tokens + spare)
        if token_ids is not None:
            assert_valid(index, schema, token_ids)


CHOSEN = {
    "objects with an optional quote": unique(record("", q=QUOTE), minItems=5),
    "halves": unique(OTHERS[5], minItems=3),
    "fractions": unique(OTHERS[4]),
    "all four records": unique(record("ab", a=FLAG, b=FLAG), minItems=4),
    "sets of sets": unique(unique(TEXT | {"maxLength": 2})),
    "anything": unique({}),
    "quotes": unique(QUOTES[1], minItems=3),
    "a quote or a word": unique({"anyOf": [QUOTES[1], {"enum": ["none", "Oslo-ish"]}]}),
    "unique or not": {
        "anyOf": [unique(STRINGS[3]), {"type": "array", "items": {"const": "a"}, "minItems": 2}]
    },
    "one must be there": unique(TEXT, contains={"const": "ab"}, minItems=2),
    "any object": {"type": "object"},
    "counted keys": mapping(WHOLE, minProperties=4),
    "listed keys": mapping(WHOLE, propertyNames={"enum": ["a", "ab", "b"]}, minProperties=2),
    "named and counted keys": mapping(QUOTES[4], properties={"a": FLAG, "b": FLAG}, minProperties=3),
    "keys that escape": mapping({}, **{"not": mapping(WHOLE)}),
}


@pytest.mark.parametrize("name", CHOSEN)
def test_chosen_schemas(name):
    walk_about(index_of(CHOSEN[name], AWKWARD), CHOSEN[name], random.Random(name), (None, 0, 2, 6, 20))


MAPS = {
    "any keys": {"type": "object"},
    "declared keys too": mapping(mapping(WHOLE), properties={"a": FLAG}),
    "keys by a pattern": {"type": "object", "patternProperties": {"^[a-z0-9]*$": WHOLE}},
    "keys up to a length": mapping(FLAG, propertyNames={"pattern": "^[a-z0-9]{1,70}$"}),
}


@pytest.mark.parametrize("name", MAPS)
def test_maps_whose_cursors_take_the_shared_mask(name):
    index, rng = index_of(MAPS[name], ONE_KEY, exact=True), random.Random(name)
    cursor = index.cursor()
    for byte in b'{"key":':
        cursor.advance(byte)
    assert cursor._remembered is not None and cursor._is_idle
    for budget in (None, None, 30, 60, 60):
        if (token_ids := walk(index, rng, budget, checked=0.5)) is not None:
            assert_valid(index, MAPS[name], token_ids)


def test_a_key_with_no_room_to_grow_is_no_dead_end():
    schema = mapping(FLAG, propertyNames={"pattern": "^[a-z]{1,69}$|^[a-z]{69}[0-9]!$"})
    key = b"a" * 69 + b"1!"
    cursor = index_of(schema, ONE_KEY).cursor()
    for byte in b'{"%b":true,"%b' % (key, key[:69]):
        cursor.advance(byte)
    assert (cursor.allows(ord("1")), cursor.allows(ord("2"))) == (False, True)


def walk_random_schemas(seeds, vocabulary):
    walked = 0
    for seed in seeds:
        rng = random.Random(seed)
        schema = random_schema(rng, 2, [*STRINGS, *OTHERS, *QUOTES * (seed % 2)])
        try:
            index = index_of(schema, vocabulary, any_order=rng.random() < 0.3)
        except ConstraintError as error:
            assert any(
                cause in str(error) for cause in ("too few", "no piece", "no value", "could take", "no text")
            )
            continue
        if index.automaton.marks:
            walked += 1
            walk_about(index, schema, rng, (None, rng.randint(0, 3), rng.randint(4, 30)))
    assert walked > len(seeds) / 2


def test_random_schemas():
    walk_random_schemas(range(18, 30), AWKWARD)
    walk_random_schemas(range(30, 36), ONE_KEY)


def test_random_schemas_with_a_real_vocabulary(smollm2):
    walk_random_schemas(range(100, 104), smollm2)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(1000, 1600, 100))
def test_many_random_schemas(first, gpt2):
    walk_random_schemas(range(first, first + 100), AWKWARD)
    walk_random_schemas(range(first, first + 50), ONE_KEY)
    walk_random_schemas(range(first, first + 10), gpt2)
