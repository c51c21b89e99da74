"""Objects, arrays, references, drafts, layout and Pydantic models, by example."""

import datetime
import enum
import json
import random
import uuid
from typing import Literal

import pydantic
import pytest

import guiderail
from guiderail import JsonSchema
from tests.matching import accepts, index_of, random_walk, reported_faults
from tests.schema.judge import is_valid

DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 7))
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"
INTEGER, STRING = {"type": "integer"}, {"type": "string"}

EXAMPLES = {
    "a declared key does not come back": (
        {"properties": {"on": {"type": "boolean"}, "é": INTEGER, 'a"b': INTEGER}},
        ['{"on":true,"onn":1,"o":1}', '{"\\u00e9":1}', '{"a\\"b":1,"a":"x"}', '{"x\\n":1}'],
        ['{"on":true,"on":1}', '{"\\u006fn":1}', '{"o\\u006e":1}', '{"\\u00E9":"x"}', '{"a\\"b":"x"}'],
    ),
    "repeated keys are not counted twice": (
        {"minProperties": 3, "properties": {"a": {}}},
        ['{"a":1,"b":1,"c":1}', '{"key1":1,"key2":1,"key3":1}', '{"x":1,"y":1,"z":1,"w":1}'],
        ['{"a":1,"b":1,"b":2}', '{"b":1,"b":1,"b":1}', '{"b":1,"\\u0062":1,"c":1}', '{"a":1,"a":1,"b":1}'],
    ),
    "a repeated key does not undo a negation": (
        {"type": "object", "not": {"additionalProperties": INTEGER}},
        ['{"a":1,"b":"x"}'],
        ['{"b":"x","b":1}', "{}"],
    ),
    "two keys escape two exclusions": (
        {"allOf": [{"not": {"propertyNames": {"not": {"const": name}}}} for name in "ab"]},
        ['{"a":1,"b":2}', '{"b":1,"c":0,"a":2}'],
        ['{"a":1}', '{"a":1,"a":2}'],
    ),
    "overlapping patterns all apply": (
        {"properties": {"ab": {"maximum": 5}}, "patternProperties": {"^a": INTEGER, "b$": {"minimum": 2}}},
        ['{"ab":3,"axb":9,"b":2.5,"c":"x"}'],
        ['{"ab":1}', '{"ab":6}', '{"axb":2.5}', '{"ax":"x"}'],
    ),
    "distinct items": (
        {"items": {"enum": [1, 1.0, True, "a", [1], {"k": 1}]}, "uniqueItems": True},
        ['[true,1,"a",[1],{"k":1}]', "[]"],
        ["[1,1.0]", '["a",1,"a"]', "[[1],[1.0]]"],
    ),
    "distinct items of a range": (
        {"items": {"type": "integer", "minimum": 0, "maximum": 99}, "uniqueItems": True, "minItems": 2},
        ["[99,0,5]"],
        ["[5,5]", "[5]", "[0,-0]"],
    ),
    "siblings of $ref count from 2019 on": (
        {"$ref": "#/$defs/n", "minimum": 3, "$defs": {"n": INTEGER}},
        ["3"],
        ["2", "3.5"],
    ),
    "siblings of $ref do not count before": (
        {"$schema": DRAFT_7, "$ref": "#/definitions/n", "minimum": 3, "definitions": {"n": INTEGER}},
        ["2"],
        ["3.5"],
    ),
    "draft 4": (
        {
            "$schema": DRAFT_4,
            "minimum": 1,
            "exclusiveMinimum": True,
            "items": [STRING],
            "additionalItems": False,
        },
        ["1.5", '["a"]'],
        ["1", '["a",1]', "[1]"],
    ),
    "draft 4 has id and no const": (
        {
            "$schema": DRAFT_4,
            "items": {"$ref": "#n"},
            "definitions": {"n": {"id": "#n", "const": 1, **INTEGER}},
        },
        ["[2]"],
        ['["a"]'],
    ),
    "an inner $id is the base": (
        {
            "$id": "https://example.com/root",
            "items": {"$ref": "inner"},
            "$defs": {"n": STRING, "i": {"$id": "inner", "$ref": "#/$defs/n", "$defs": {"n": INTEGER}}},
        },
        ["[1]"],
        ['["a"]'],
    ),
    "$recursiveRef": (
        {"$schema": DRAFT_2019, "$recursiveAnchor": True, "type": "array", "items": {"$recursiveRef": "#"}},
        ["[[],[[]]]"],
        ["[[1]]"],
    ),
    "recursion is unbounded": ({"type": "array", "items": {"$ref": "#"}}, ["[" * 300 + "]" * 300], ["[[0]]"]),
    "recursion under oneOf": (
        {"oneOf": [{"type": "array", "items": {"$ref": "#"}}, {"type": "array", "maxItems": 0}, INTEGER]},
        ["[[1],2]"],
        ["[]", "[[]]"],
    ),
}


@pytest.mark.parametrize("any_order", [False, True])
@pytest.mark.parametrize("name", EXAMPLES)
def test_examples(name, any_order):
    schema, good, bad = EXAMPLES[name]
    index = index_of(JsonSchema(schema, any_order=any_order, exact=True))
    for text in good + bad:
        assert accepts(index, text) == (text in good), text
        assert len(text) > 500 or is_valid(schema, text) == (text in good), text


@pytest.mark.parametrize("any_order", [False, True])
@pytest.mark.parametrize("row", reported_faults("json_schema"), ids=lambda row: row["kind"])
def test_reported_faults(row, any_order):
    index = index_of(JsonSchema(row["constraint"], any_order=any_order))
    assert [text for text in row["accept"] if not accepts(index, text)] == []
    assert [text for text in row["reject"] if accepts(index, text)] == []


def test_any_order_builds_no_subsets():
    names = [f"name{number}" for number in range(300)]
    index = index_of(
        JsonSchema({"properties": dict.fromkeys(names, INTEGER), "required": names}, any_order=True)
    )
    random.Random(0).shuffle(names)
    assert accepts(index, json.dumps(dict.fromkeys(names, 1)))
    assert not accepts(index, json.dumps(dict.fromkeys(names[1:], 1)))


@pytest.mark.parametrize("schema", [{"type": "object"}, {"properties": {"a": {"items": {"minimum": 0}}}}])
def test_whitespace(schema):
    value = {"a": [1, {"b": []}, {}], "c": None}
    spaced, compact = [index_of(JsonSchema(schema, compact=compact, exact=True)) for compact in (False, True)]
    for layout in [{}, {"indent": 2}, {"indent": 4}, {"indent": "\t"}, {"indent": 0}]:
        assert accepts(spaced, json.dumps(value, **layout))
        assert not accepts(compact, json.dumps(value, **layout))
    assert accepts(spaced, tight := json.dumps(value, separators=(",", ":"))) and accepts(compact, tight)
    for text in ['{\n\n"a":1}', '{  "a":1}', "{\n" + " " * 100 + "}", "{} ", " {}"]:
        assert not accepts(spaced, text)


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Leaf(pydantic.BaseModel):
    kind: Literal["leaf"]
    weight: float = pydantic.Field(gt=0, le=10)
    code: str = pydantic.Field(pattern=r"^[A-Z]{2}\d+$", max_length=5)
    limit: float = float("inf")


class Tree(pydantic.BaseModel):
    kind: Literal["tree"]
    id: uuid.UUID
    planted: datetime.date
    seen: datetime.datetime | None = None
    colours: set[Colour] = set()
    size: tuple[int, bool] = (0, False)
    notes: dict[str, pydantic.NonNegativeInt] = {}
    children: "list[Tree | Leaf]" = pydantic.Field(min_length=1, max_length=3)


@pytest.mark.parametrize("any_order", [False, True])
def test_walks_satisfy_a_pydantic_model(gpt2, any_order):
    index = guiderail.compile(JsonSchema(Tree, any_order=any_order), gpt2)
    rng = random.Random(0)
    for _ in range(12):
        assert Tree.model_validate_json(
            random_walk(index, rng, index.min_tokens + rng.randrange(150))
        ).children
