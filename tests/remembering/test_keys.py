"""No object has a key twice, and `minProperties` counts keys whatever they are like."""

import json
import pickle
import random

import pytest
from pydantic import BaseModel

import guiderail
from guiderail import ConstraintError, JsonSchema, Limits, StructuralTag, TokenError
from tests.matching import BYTES, accepts, index_of
from tests.schema.judge import is_valid

WHOLE = {"type": "integer"}
MAP = {"type": "object", "additionalProperties": WHOLE}


class Stock(BaseModel):
    counts: dict[str, int]


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"type": "object"},
        MAP,
        MAP | {"minProperties": 3},
        MAP | {"minProperties": 2, "maxProperties": 3},
        MAP | {"properties": {"ab": WHOLE, "b": WHOLE}},
        MAP | {"properties": {"ab": WHOLE, "b": WHOLE}, "minProperties": 4},
        MAP | {"properties": {"ab": WHOLE}, "required": ["ab"], "minProperties": 3, "maxProperties": 4},
        MAP | {"propertyNames": {"enum": ["a", "ab", "aab", "é"]}, "minProperties": 2},
        MAP | {"propertyNames": {"pattern": "^[a-zé]{1,2}$"}},
        {"type": "object", "patternProperties": {"^a": WHOLE, "^b$": WHOLE}, "minProperties": 2},
        {"oneOf": [MAP | {"required": ["a"]}, MAP | {"required": ["b"]}]},
    ],
    ids=json.dumps,
)
def test_an_object_matches_just_if_it_is_valid_and_its_keys_differ(schema):
    index, rng = index_of(JsonSchema(schema, exact=True, any_order=True)), random.Random(0)
    verdicts = set()
    for _ in range(60):
        keys = rng.choices(["a", "ab", "aab", "b", "é", 'a"'], k=rng.randint(0, 5))
        text = "{" + ",".join(f"{json.dumps(key, ensure_ascii=rng.random() < 0.5)}:1" for key in keys) + "}"
        verdicts.add(expected := len(set(keys)) == len(keys) and is_valid(schema, text))
        assert accepts(index, text) == expected, text
    assert verdicts == {True, False}


def test_each_object_has_keys_of_its_own():
    index = index_of(JsonSchema({}))
    assert accepts(index, '{"a":{"a":{"b":"a"},"b":["a",{"a":"\\"a\\":"}]},"b":{"b":1}}')
    assert not accepts(index, '{"a":{"b":1},"b":{"a":[],"c":{"d":1},"\\u0061":2}}')
    assert not accepts(JsonSchema(Stock), '{"counts": {"nut": 1, "bolt": 2, "nut": 3}}')


def test_a_hundred_keys_can_be_required():
    index = index_of(JsonSchema(MAP | {"minProperties": 100}))
    texts = [json.dumps({f"k{number}": 0 for number in range(count)}) for count in (99, 100)]
    assert [accepts(index, text) for text in texts] == [False, True]


def test_the_first_key_is_remembered_across_a_pickle_and_a_fresh_engine():
    schema = JsonSchema(MAP | {"propertyNames": {"maxLength": 3000}})
    cursor = guiderail.compile(schema, BYTES, limits=Limits(max_states=2048)).cursor()
    key = b'"' + b"k" * 2200
    for byte in b"{" + key:
        cursor.advance(byte)
    for twin in (pickle.loads(pickle.dumps(cursor)), cursor):
        for byte in b'":1,' + key:
            twin.advance(byte)
        with pytest.raises(TokenError, match="would then repeat another"):
            twin.advance(ord('"'))


def test_too_few_keys_and_keys_that_are_not_json_are_refused():
    with pytest.raises(ConstraintError, match='object its "minProperties"'):
        index_of(JsonSchema(MAP | {"propertyNames": {"pattern": "^[a-j]{2}$"}, "minProperties": 101}))
    tag = {"type": "json_schema", "json_schema": MAP | {"minProperties": 2}, "style": "qwen_xml"}
    with pytest.raises(ConstraintError, match="only where keys are written as in JSON"):
        index_of(StructuralTag(tag))
