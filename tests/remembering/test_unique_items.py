"""`uniqueItems` over values that cannot be listed, which the cursor's memory enforces."""

import copy
import itertools
import json
import pickle

import pytest
from pydantic import BaseModel

import guiderail
from guiderail import ConstraintError, Grammar, JsonSchema, TokenError
from tests.matching import accepts, index_of
from tests.remembering.walks import AWKWARD
from tests.schema.judge import faults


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
        ("[2, 1.99999999999999999]", False),
        ("[0.1, 0.10000000000000001, 3]", False),
        ("[1, 1.05, 0.3, 0.30000000000000004, 1000000000000000000, 1000000000000000001]", True),
        ("[0.1, 0.1000000000000001, 1e-113, 1e-11]", True),
        ("[1e-113, 0.0001e-99, 0.1e-99, 0.00000000000001e-99]", False),
        ('["😀", "\\uD83D\\ude00"]', False),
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


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ('Here: ["x[0]","x[1]"]', True),
        ('Here: ["x[0]","x[0]"]', False),
        ('See [1] and ["odd\nHere: ["a[","b["]', True),
        ('See [the "list ["a","b"]', True),
        ('See [the "list ["a","a"]', False),
    ],
)
def test_free_text_before_it_hides_no_repeat(text, is_valid):
    parts = [{"type": "any_text"}, {"type": "json_schema", "json_schema": unique({"type": "string"})}]
    assert accepts(guiderail.StructuralTag({"type": "sequence", "elements": parts}), text) == is_valid


def test_a_cursor_in_a_long_item_can_be_pickled():
    cursor = index_of(JsonSchema(unique({"type": "array"}), compact=True)).cursor()
    for byte in b"[[" + b"1," * 1100 + b"1],[1":
        cursor.advance(byte)
    assert pickle.loads(pickle.dumps(cursor)).allowed_ids() == cursor.allowed_ids()


def test_too_few_values_for_min_items_is_refused():
    with pytest.raises(ConstraintError, match='"uniqueItems" its "minItems"'):
        index_of(JsonSchema(unique(record(a=FLAG), minItems=3)))


def test_such_an_array_is_never_begun_where_it_is_optional():
    index = index_of(JsonSchema({"properties": {"a": unique(record(a=FLAG), minItems=3), "b": FLAG}}))
    cursor = index.cursor()
    for byte in b'{"':
        cursor.advance(byte)
    assert bytes(cursor.allowed_ids()) == b"b"


def test_a_tuple_whose_first_item_could_take_the_second_ones_only_value_is_refused():
    with pytest.raises(ConstraintError, match="could take all the values of item 1"):
        index_of(JsonSchema(unique({"const": "x"}, prefixItems=[{"type": "string"}], minItems=2)))


def test_in_a_union_only_the_unique_branch_is_held_to_it():
    index = index_of(JsonSchema({"anyOf": [unique({"type": "integer"}), {"type": "array", "maxItems": 2}]}))
    assert [accepts(index, text) for text in ("[1,1]", "[1,2,3]", "[1,1,3]")] == [True, True, False]


@pytest.mark.parametrize(
    ("item", "count"),
    [
        ({"type": "string"}, 40),
        ({"type": "integer"}, 40),
        (record(a={"type": "number"}), 12),
        pytest.param(record(a={"type": "number"}), 40, marks=pytest.mark.slow),
    ],
)
def test_many_items_can_be_required_and_fit_the_smallest_budget(item, count):
    index = index_of(JsonSchema(schema := unique(item, minItems=count), compact=True))
    cursor, taken = index.cursor(index.min_tokens), bytearray()
    while not cursor.is_complete:
        taken.append(cursor.allowed_ids()[-1])
        cursor.advance(taken[-1])
    assert len(taken) <= index.min_tokens < 400 and not faults(schema, taken.decode())


def all_texts(values, least, most):
    rows = (row for count in range(least, most + 1) for row in itertools.permutations(values, count))
    return {json.dumps(row, separators=(",", ":")).encode() for row in rows}


@pytest.mark.parametrize(
    ("item", "values"),
    [
        ({"type": "array", "items": {"type": "integer", "enum": [10, 1]}, "maxItems": 1}, [[], [1], [10]]),
        (record(a={"enum": ["a", "aa", "b"]}), [{"a": "a"}, {"a": "aa"}, {"a": "b"}]),
        ({"type": "string", "x-quote": True}, ["", "a", "b", "ab"]),
    ],
)
def test_masks_are_exactly_the_tokens_that_lead_to_some_valid_text(item, values):
    index = guiderail.compile(JsonSchema(unique(item, minItems=2), compact=True), AWKWARD)
    index = index.quoting("ab") if "x-quote" in item else index
    starts = {text[:end] for text in all_texts(values, 2, len(values)) for end in range(len(text) + 1)}
    for start in sorted(starts):
        cursor = index.cursor()
        for byte in start:
            cursor.advance(byte)
        expected = [token for token, text in enumerate(AWKWARD.texts) if text and start + text in starts]
        assert [token for token in cursor.allowed_ids() if AWKWARD.texts[token]] == expected, start
