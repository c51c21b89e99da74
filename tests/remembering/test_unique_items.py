"""`uniqueItems` over values that cannot be listed, which the cursor's memory enforces."""

import copy
import json
import pickle
import random

import pytest
from pydantic import BaseModel

import guiderail
from guiderail import ConstraintError, Grammar, JsonSchema, TokenError, Vocabulary
from tests.matching import accepts, index_of
from tests.schema.judge import faults

PIECES = [bytes([byte]) for byte in range(256)]
PIECES += b'"" "," ", ["a "a" aa "] [1,1 10 00 }, ],[ true false \xc3\xa9 [] "],'.split()
VOCABULARY = Vocabulary.from_tokens([*PIECES, None], eos_ids=[len(PIECES)])
LIKELY = {number for number, piece in enumerate(PIECES) if len(piece) > 1 or piece in b'ab"01.,[]{}:'}


def unique(items, **more):
    return {"type": "array", "items": items, "uniqueItems": True, **more}


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


FLAG = {"type": "boolean"}
SCHEMAS = {
    "strings": unique({"type": "string"}),
    "short strings": unique({"type": "string", "maxLength": 1}, minItems=3),
    "patterns": unique({"type": "string", "pattern": "^[a-zé]{1,3}$"}, minItems=2, maxItems=9),
    "integers": unique({"type": "integer", "minimum": 0, "maximum": 1100}),
    "numbers": unique({"type": "number"}, minItems=4),
    "four records": unique(record(a=FLAG, b=FLAG)),
    "all four records": unique(record(a=FLAG, b=FLAG), minItems=4),
    "sets of sets": unique(unique({"type": "string", "maxLength": 2})),
    "anything": unique({}),
    "optional": record(a=FLAG) | {"properties": {"a": FLAG, "b": unique({"type": "string"}, minItems=3)}},
    "tuple": unique({"type": "integer"}, prefixItems=[{"type": "string"}, {"type": "integer"}], minItems=3),
}


@pytest.mark.parametrize("any_order", [False, True])
@pytest.mark.parametrize("name", SCHEMAS)
def test_walks_that_seek_repeats_stay_valid_and_in_budget(name, any_order):
    index = guiderail.compile(JsonSchema(SCHEMAS[name], any_order=any_order), VOCABULARY)
    rng = random.Random(name)
    for spare in (0, 1, 2, 5, 8, 12, 20, 30, 50):
        cursor, taken = index.cursor(index.min_tokens + spare), []
        while not cursor.is_finished:
            allowed = cursor.allowed_ids()
            assert allowed, VOCABULARY.decode(taken)
            if rng.random() < 0.1:
                assert allowed == [one for one in range(len(VOCABULARY)) if cursor.allows(one)]
            weights = [300 * taken.count(one) + (100 if one in LIKELY else 1) for one in allowed]
            taken += rng.choices(
                allowed,
                [
                    1 if b"]" in (VOCABULARY.tokens[a] or b"") else w
                    for a, w in zip(allowed, weights, strict=True)
                ],
            )
            cursor.advance(taken[-1])
        assert not faults(SCHEMAS[name], VOCABULARY.decode(taken).decode())


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ('[1, true, "1", [1], {"1": 1}, 10, 0.1, null, false, 0]', True),
        ("[1234567890123456789, 1234567890123456788]", True),
        ('["a,b]", "a,b", "[\\"", "[\\\\"]', True),
        ("[[1, 1], [1, 2], [2, 1]]", True),
        ("[1, 1.0]", False),
        ("[100, 1e2]", False),
        ("[0, -0.0]", False),
        ('["é", "\\u00e9"]', False),
        ('[{"a": 1, "b": [2]}, 3, {"b":[2.0],"a":1}]', False),
        ('[{"a": 1}, {"a": 2, "a": 1}]', False),
    ],
)
def test_equal_means_equal_as_json_values(text, is_valid):
    assert accepts(JsonSchema(unique({})), text) == is_valid
    assert accepts(JsonSchema({"type": "array"}), text)


class Recipe(BaseModel):
    steps: list[str]
    spices: set[str]


def test_only_the_unique_array_is_watched_and_its_memory_goes_with_the_cursor():
    cursor = index_of(JsonSchema(Recipe)).cursor()
    for byte in b'{"steps":["a","a"],"spices":["mace","mace':
        cursor.advance(byte)
    for twin in (cursor, copy.copy(cursor), pickle.loads(pickle.dumps(cursor))):
        with pytest.raises(TokenError, match="would then repeat another"):
            twin.advance(ord('"'))
    cursor.rollback(len(b'e","mace'))
    for byte in b'","mace"]}':
        cursor.advance(byte)
    assert cursor.is_complete


def test_a_grammars_json_is_watched_too():
    grammar = Grammar(f"%llguidance {{}}\nstart: /[a-z]+/ %json {json.dumps(unique({'type': 'integer'}))}")
    assert [accepts(grammar, text) for text in ("x[1,2]", "x[1,1]")] == [True, False]


def test_too_few_values_for_min_items_is_refused():
    with pytest.raises(ConstraintError, match='"uniqueItems" its "minItems"'):
        index_of(JsonSchema(unique(record(a=FLAG), minItems=3)))
