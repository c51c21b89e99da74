"""By default a schema means what its author means: the order of keys, closed objects and `nullable`."""

import itertools
import json
import random

import pytest

import guiderail
from guiderail import ConstraintError, Grammar, JsonSchema
from tests.matching import accepts, index_of
from tests.schema.generated import random_schema, random_value
from tests.schema.judge import is_valid, says_nothing_is_valid
from tests.schema.walks import JSON_PIECES, walk

INTEGER, STRING = {"type": "integer"}, {"type": "string"}


def record(names, required="", **keywords):
    return {
        "type": "object",
        "properties": dict.fromkeys(names, INTEGER),
        "required": [*required],
        **keywords,
    }


def with_keys(keys):
    return json.dumps(dict.fromkeys(keys, 1))


@pytest.mark.parametrize("required", ["", "a", "d", "bd", "ac", "ab", "abcd"])
@pytest.mark.parametrize(
    "keywords",
    [{}, {"minProperties": 2}, {"maxProperties": 3}, {"dependentRequired": {"c": ["b"]}}],
    ids=["plain", "least", "most", "dependent"],
)
def test_a_key_may_come_once_the_required_keys_before_it_have(required, keywords):
    schema = record("abcd", required, **keywords)
    if len(required) > keywords.get("maxProperties", 4):
        schema["maxProperties"] = 4
    ordered, unordered = index_of(JsonSchema(schema)), index_of(JsonSchema(schema, any_order=True))
    for keys in (keys for size in range(5) for keys in itertools.permutations("abcd", size)):
        text = with_keys(keys)
        is_in_order = all(
            first in keys[:at] for at, key in enumerate(keys) for first in required if first < key
        )
        assert accepts(unordered, text) == is_valid(schema, text), text
        assert accepts(ordered, text) == (is_valid(schema, text) and is_in_order), text
    assert not accepts(ordered, '{"a":1,"b":1,"c":1,"d":1,"a":1}')


def test_the_order_runs_through_all_of_and_undeclared_keys_come_after_the_required():
    schema = record("z", "ma", allOf=[record("a")], additionalProperties=True)
    index = index_of(JsonSchema(schema))
    taken = {"".join(keys) for keys in itertools.permutations("zamx") if accepts(index, with_keys(keys))}
    assert taken == {"zamx", "azmx", "amzx", "amxz"}


def tagged(tag, name):
    return {"properties": {"k": {"const": tag}, name: INTEGER}, "required": ["k"]}


# Each schema, the sets of keys that it takes, and those that only `exact` lets it take.
CLOSED = {
    "declared": (record("ab"), ["", "ab"], ["x", "ax"]),
    "required": (record("a", "r"), ["ar"], ["arx"]),
    "patterns": (record("a", patternProperties={"^p": INTEGER}), ["ap"], ["ax"]),
    "only patterns": ({"patternProperties": {"^p": INTEGER}}, ["p"], ["x"]),
    "allOf": ({"allOf": [record("a"), record("b")]}, ["ab"], ["abx"]),
    "$ref": (record("a", **{"$ref": "#/$defs/b", "$defs": {"b": record("b")}}), ["ab"], ["abx"]),
    "anyOf": ({"anyOf": [record("a", "a"), record("b", "b")]}, ["a", "b", "ab", "ba"], ["ax"]),
    "anyOf beside properties": (record("a", anyOf=[record("b"), record("c")]), ["abc"], ["ax"]),
    "anyOf that only requires": (record("c", anyOf=[{"required": [each]} for each in "ab"]), ["ab"], ["ax"]),
    "tagged anyOf": ({"anyOf": [tagged(1, "a"), tagged(2, "b")]}, ["ka"], ["kb"]),
    "oneOf": ({"oneOf": [record("a", "a"), record("b", "b")]}, ["a", "b"], ["ax"]),
    "if and then": (record("a", **{"if": record("i", "i"), "then": record("t", "t")}), ["a", "ait"], ["ax"]),
    "else": (record("a", **{"if": tagged(2, "i"), "else": record("e")}), ["aek", "ae"], ["ax"]),
    "dependentRequired": (record("a", dependentRequired={"a": ["d"]}), ["ad"], ["adx"]),
    "dependentSchemas": (record("a", dependentSchemas={"a": record("d")}), ["ad"], ["adx"]),
    "not": (record("ab", **{"not": {"required": ["a", "b"]}}), ["a", "b"], ["ax"]),
    "declares none": ({"type": "object", "required": ["r"]}, ["rx"], []),
    "true": (record("a", additionalProperties=True), ["ax"], []),
    "a schema": (record("a", additionalProperties=INTEGER), ["ax"], []),
    "unevaluated": (record("a", unevaluatedProperties={}), ["ax"], []),
    "allowed by a part": ({"allOf": [record("a"), record("b", additionalProperties={})]}, ["abx"], []),
    "needs more": (record("a", minProperties=2), ["ax"], []),
}


@pytest.mark.parametrize("name", CLOSED)
def test_an_object_takes_only_the_keys_that_its_schema_mentions(name):
    schema, taken, invented = CLOSED[name]
    nested = {"type": "array", "items": {"$id": "inner", **schema}}
    for subject, form in [(schema, "{}"), (nested, "[{}]")]:
        closed, exact = (
            index_of(JsonSchema(subject)),
            index_of(JsonSchema(subject, exact=True, any_order=True)),
        )
        for keys in taken + invented:
            text = form.format(with_keys(keys))
            assert is_valid(subject, text) and accepts(exact, text), text
            assert accepts(closed, text) == (keys in taken), text


@pytest.mark.parametrize(
    "ignored",
    [{"$ref": "#/definitions/b", "definitions": {"b": record("b")}}, {"if": {}, "then": record("b")}],
    ids=["properties beside $ref", "if"],
)
def test_keys_in_keywords_that_an_old_draft_ignores_are_not_lost(ignored):
    schema = record("a", **{"$schema": "http://json-schema.org/draft-04/schema#"} | ignored)
    assert accepts(JsonSchema(schema), with_keys("ab"))


def test_closing_does_not_change_what_not_and_one_of_mean():
    """If the inner objects were closed first, each of these would take the text."""
    for schema, text in [
        (record("ab", **{"not": record("a")}) | {"type": ["object", "null"]}, '{"a":1,"b":1}'),
        ({"oneOf": [record("a", "a"), record("ab", "b")]}, '{"a":1,"b":1}'),
    ]:
        assert not is_valid(schema, text)
        assert not accepts(JsonSchema(schema), text)


def test_an_object_that_needs_an_undeclared_key_stays_open():
    assert accepts(JsonSchema(record("a", **{"not": {"properties": {"b": STRING}}})), '{"a":1,"b":1}')


@pytest.mark.parametrize("seed", range(2))
def test_on_random_schemas_the_defaults_only_narrow_and_leave_a_value(seed):
    rng, narrowed = random.Random(seed), 0
    for _ in range(60):
        schema = random_schema(rng)
        try:
            exact = guiderail.compile(JsonSchema(schema, exact=True), JSON_PIECES)
        except ConstraintError:
            continue
        try:
            closed = guiderail.compile(JsonSchema(schema), JSON_PIECES)
        except ConstraintError as error:
            assert not says_nothing_is_valid(error), schema
            continue
        for text in [walk(closed, rng, 20) for _ in range(4)]:
            assert is_valid(schema, text), (schema, text)
        for text in [json.dumps(random_value(rng)) for _ in range(20)]:
            assert is_valid(schema, text) or not accepts(closed, text), (schema, text)
            narrowed += accepts(exact, text) and not accepts(closed, text)
    assert narrowed


@pytest.mark.parametrize("draft", ["http://json-schema.org/draft-07/schema#", None])
@pytest.mark.parametrize(
    "value",
    [
        STRING,
        STRING | {"minLength": 1},
        {"enum": ["a"]},
        {"$ref": "#/$defs/s"},
        {"allOf": [{"$ref": "#/$defs/s"}]},
    ],
)
def test_nullable_allows_null_unless_the_schema_is_exact(value, draft):
    schema = {"items": value | {"nullable": True}, "$defs": {"s": STRING}} | (
        {"$schema": draft} if draft else {}
    )
    texts = '["a"]', "[null]", "[1]"
    assert [accepts(JsonSchema(schema), text) for text in texts] == [True, True, False]
    assert [accepts(JsonSchema(schema, exact=True), text) for text in texts] == [True, False, False]
    assert not accepts(JsonSchema(schema | {"items": value | {"nullable": False}}), "[null]")


def test_a_schema_in_a_grammar_has_the_same_defaults():
    grammar = Grammar(f"start: %json {json.dumps(record('ab', 'b'))}")
    assert [accepts(grammar, with_keys(keys)) for keys in ("ba", "bx")] == [True, False]


@pytest.mark.parametrize(
    ("keywords", "start", "digit"),
    [
        ({}, "0.", "3"),
        ({"minimum": 0}, "12.", "3"),
        ({"minimum": 0, "maximum": 1}, "0.", "9"),
        ({"minimum": 0, "maximum": 1}, "1.", "0"),
        ({"minimum": -2.5, "maximum": 0}, "-2.5", "0"),
        ({"exclusiveMinimum": 0.25}, "0.25", "1"),
        ({"multipleOf": 1}, "4.", "0"),
        ({"multipleOf": 0.5, "minimum": 0, "maximum": 5}, "1.5", "0"),
        ({"multipleOf": 0.01}, "1.5", "0"),
    ],
)
def test_a_fractions_digits_are_bounded(keywords, start, digit):
    index = index_of(JsonSchema({"type": "number"} | keywords))
    assert accepts(index, start + digit * (10 if "multipleOf" in keywords else 60))
    assert not accepts(index, start + digit * 120)
