"""Malformed schemas of tools, each judged by `jsonschema` on the schema that its author meant."""

import copy
import json

import jsonschema
import pytest

import guiderail
from guiderail import ConstraintError, ToolCalls
from guiderail.replies.tools import read_offer
from tests.matching import BYTES, accepts
from tests.replies.families import folder_of, takes, vocabulary_of, written

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
WIDE = {"type": "object", "properties": {"wide": {"type": "boolean"}}}
VALUES = [None, True, 2, 7, 2.5, "two", "2", [], [1], [1, 1], ["a"], [[1]], {}, {"wide": True}, {"wide": 1}]
SLIPS = [
    *[(WIDE | {"required": value}, WIDE) for value in (True, False, None, {}, "")],
    (WIDE | {"required": "wide"}, WIDE | {"required": ["wide"]}),
    (STRING | {"required": True}, STRING),
    *[({"type": "object", "properties": value}, {"type": "object"}) for value in ([], None)],
    ({"type": "object", "additionalProperties": [], "patternProperties": []}, {"type": "object"}),
    ({"type": "object", "additionalProperties": "false"}, {"type": "object", "additionalProperties": False}),
    ({"type": "object", "properties": {"wide": []}}, {"type": "object"}),
    ({"type": "object", "properties": {"wide": "bool"}}, WIDE),
    *[({"type": "array", "items": value}, {"type": "array"}) for value in ([], None)],
    ({"type": "array", "items": "int"}, {"type": "array", "items": INTEGER}),
    ({"type": "list", "maxItems": "1"}, {"type": "array", "maxItems": 1}),
    ({"type": "int", "maximum": "2.5"}, INTEGER | {"maximum": 2.5}),
    (STRING | dict.fromkeys(["enum", "description", "pattern", "format", "$ref", "not", "const"]), STRING),
    (STRING | {"anyOf": [], "oneOf": [], "allOf": [], "enum": {}}, STRING),
    ({"type": None, "anyOf": [{"type": "INTEGER"}, {"type": "None"}]}, {"type": ["integer", "null"]}),
    *[
        ({"type": name}, {"type": kind})
        for kind, names in {
            "string": ["str", "String", "STRING"],
            "integer": ["int", "long", "int64"],
            "number": ["float", "double", "NUMBER"],
            "boolean": ["bool"],
            "array": ["list", "tuple", "ARRAY"],
            "object": ["dict", "HashMap", "OBJECT"],
        }.items()
        for name in names
    ],
    *[({"type": name}, {}) for name in ("any", "Any", ["int", "any"], [], "TYPE_UNSPECIFIED")],
    *[
        ({"type": name}, {"type": ["string", "null"]})
        for name in (["str", None], ["str", "string", "null"], "str | None", "Optional[str]")
    ],
    *[({"type": name}, {"type": "array", "items": INTEGER}) for name in ("List[int]", "integer[]")],
    ({"type": "list[list[int]]"}, {"type": "array", "items": {"type": "array", "items": INTEGER}}),
]


def tools_with(parameters):
    return [{"type": "function", "function": {"name": "act", "parameters": parameters}}]


def as_read(parameters):
    return json.loads(read_offer(tools_with(parameters)).tools[0].parameters)


def call(arguments):
    return f"<tool_call>\n{json.dumps({'name': 'act', 'arguments': arguments})}\n</tool_call>"


@pytest.mark.parametrize(("slip", "meant"), SLIPS, ids=lambda schema: json.dumps(schema)[:50])
def test_a_plain_slip_is_read_as_it_was_meant_at_any_depth(slip, meant, tmp_path):
    deep = {"type": "array", "items": {"anyOf": [{"additionalProperties": slip, "type": "object"}]}}
    parameters = {
        "type": "OBJECT",
        "properties": {"top": slip, "deep": deep, "far": {"$ref": "#/components/schemas/Far"}},
        "components": {"schemas": {"Far": slip}},
    }
    before = copy.deepcopy(parameters)
    index = guiderail.compile(ToolCalls(tools_with(parameters), tmp_path, "required"), BYTES)
    assert parameters == before and accepts(index, call({}))
    jsonschema.Draft202012Validator.check_schema(as_read(parameters))
    for value in VALUES:
        is_valid = jsonschema.Draft202012Validator(meant).is_valid(value)
        for arguments in ({"top": value}, {"deep": [{"key": value}]}, {"far": value}):
            assert accepts(index, call(arguments)) == is_valid, arguments


@pytest.mark.parametrize(
    "parameters", [None, [], {"type": "dict", "properties": [], "required": None}, {"required": False}]
)
def test_each_way_to_write_no_parameters_takes_only_the_empty_object(parameters, tmp_path):
    calls = ToolCalls(tools_with(parameters), tmp_path, "required")
    assert accepts(calls, call({})) and not accepts(calls, call({"a": 1}))


def test_a_valid_schema_is_left_as_it_is():
    data = {"type": "int", "required": True, "enum": None, "properties": []}
    parameters = {
        "properties": {
            "type": {"const": data, "default": None, "examples": [data]},
            "required": {"enum": [data, None]},
            "properties": {"type": ["string"], "const": None},
            "items": {"enum": []},
        },
        "dependencies": {"type": []},
        "required": [],
    }
    jsonschema.Draft7Validator.check_schema(parameters)
    assert as_read(parameters) == parameters


@pytest.mark.parametrize(
    ("slip", "place"),
    [
        *[({"type": name}, "type") for name in ("datetime", "list[Point]", ["int", "file"], 3, "int|")],
        ({"type": "dict", "properties": ["wide"]}, "properties"),
        ({"type": "dict", "properties": {"wide": None}}, "properties/wide"),
        ({"type": "dict", "properties": {"type": "string"}}, "properties/type"),
        (WIDE | {"required": "wide, tall"}, "required"),
        (WIDE | {"required": {"wide": True}}, "required"),
        ({"type": "str", "enum": "a, b"}, "enum"),
        ({"type": "int", "minimum": "one"}, "minimum"),
        ({"not": []}, "not"),
    ],
)
def test_a_slip_that_is_not_plain_is_refused_with_its_pointer(slip, place, tmp_path):
    with pytest.raises(ConstraintError) as refusal:
        guiderail.compile(ToolCalls(tools_with({"properties": {"a": slip}}), tmp_path), BYTES)
    assert refusal.value.pointer == f"/tools/0/function/parameters/properties/a/{place}"


def test_unquoted_arguments_are_typed_by_the_mended_schema(tmp_path):
    types = {"zip": "str", "copies": "int", "wide": "BOOLEAN", "pages": "list[int]"}
    parameters = {"type": "dict", "properties": {key: {"type": name} for key, name in types.items()}}
    calls = ToolCalls(tools_with(parameters), folder_of("qwen3_coder", tmp_path))
    arguments = {"zip": "90210", "copies": 2, "wide": True, "pages": [1, 2]}
    text = written("qwen3_coder", [("act", arguments)])
    assert takes(guiderail.compile(calls, vocabulary_of("qwen3_coder")), text)
    assert calls.parse(text).calls[0].arguments == arguments
