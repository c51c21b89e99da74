"""Random schemas against `jsonschema`: given values get its verdict, and drawn texts are valid."""

import copy
import json
import random

import pytest

import guiderail
from guiderail import ConstraintError, JsonSchema
from guiderail.compiler import build_automaton
from tests.matching import accepts
from tests.schema.generated import random_schema, random_value
from tests.schema.judge import faults, is_valid, says_nothing_is_valid
from tests.schema.walks import JSON_PIECES, walk

SCHEMAS_PER_SEED = 60


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 8))])
def test_verdicts_and_walks(seed):
    rng = random.Random(seed)
    refused = valid = missed = 0
    for _ in range(SCHEMAS_PER_SEED):
        schema = random_schema(rng)
        verdicts = {
            text: is_valid(schema, text) for text in [json.dumps(random_value(rng)) for _ in range(20)]
        }
        for any_order in (False, True):
            try:
                index = guiderail.compile(
                    JsonSchema(schema, any_order=any_order, exact=any_order), JSON_PIECES
                )
            except ConstraintError as error:
                refused += not says_nothing_is_valid(error) or any(verdicts.values())
                continue
            for text, verdict in verdicts.items():
                accepted = accepts(index, text)
                assert verdict or not accepted, (schema, text)
                valid += verdict and any_order
                missed += verdict and any_order and not accepted
            for _ in range(5):
                text = walk(index, rng, rng.choice([0, 3, 10, 30]))
                assert not faults(schema, text), (schema, text)
    assert refused <= 4
    assert valid > 100
    assert missed <= valid / 100  # the documented narrowings


def test_text_gives_the_same_automaton():
    rng = random.Random(0)
    shared = {"type": "object", "properties": {"b": {"enum": ("é", 1.5)}, "a": {"maxLength": 3}}}
    for schema in [
        {"properties": {"x": shared, "y": shared}},
        True,
        *[random_schema(rng) for _ in range(40)],
    ]:
        try:
            expected = build_automaton(JsonSchema(schema)).id
        except ConstraintError:
            continue
        assert build_automaton(JsonSchema(JsonSchema(schema).text)).id == expected
        assert build_automaton(JsonSchema(json.dumps(schema, indent=2))).id == expected


JUNK = [
    *[None, True, False, 0, -1, 1.5, 1e308, -1e-320, 10**400, float("nan"), float("inf"), b"x", {1, 2}],
    *[
        "",
        "#",
        "#/",
        "#/properties/a",
        "#/allOf/0",
        "#a",
        "http://[",
        "a.json",
        "(",
        "\\",
        "\ud800",
        "string",
    ],
    *[[], [[]], [None], ["a", 1], [{}], {}, {"a": None}, {"a": []}, {"$ref": "#"}, {"$id": "b"}, {(1,): 2}],
]
KEYS = (
    "$ref $id id $anchor $dynamicRef $dynamicAnchor $recursiveRef $recursiveAnchor $schema $defs definitions "
    "type enum const properties required items prefixItems dependencies format pattern multipleOf minimum "
    "exclusiveMaximum minLength maxItems minProperties uniqueItems oneOf if then not schema name function"
)


def _holders(value):
    if isinstance(value, dict | list):
        yield value
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _holders(inner)


def damaged_schema(rng):
    schema = random_schema(rng)
    for _ in range(rng.randint(1, 3)):
        holder = rng.choice([holder for holder in _holders(schema) if holder])
        keys = [*holder, *rng.sample(KEYS.split(), 3)] if isinstance(holder, dict) else range(len(holder))
        holder[rng.choice(keys)] = copy.deepcopy(rng.choice(JUNK))
    return schema


def damaged_text(rng):
    text = json.dumps(random_schema(rng))
    place = rng.randrange(len(text))
    return text[:place] + rng.choice(["", ",", "//", '"', "\\ud800", "1e999", "\0", "]"]) + text[place + 1 :]


@pytest.mark.parametrize("damage", [damaged_schema, damaged_text])
def test_only_constraint_errors_escape(damage):
    rng = random.Random(1)
    outcomes = set()
    for _ in range(400):
        try:
            outcomes.add(bool(guiderail.compile(JsonSchema(damage(rng)), JSON_PIECES)))
        except ConstraintError as error:
            outcomes.add(not str(error).encode())
    assert outcomes == {True, False}
