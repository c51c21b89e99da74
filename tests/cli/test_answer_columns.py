"""Which columns a schema's answers take in a table, and that no part of an answer is lost."""

import pytest

from guiderail.cli.batch.answer_columns import fields_of, spread

TEXT, NULL = {"type": "string"}, {"type": "null"}


def record(**properties):
    return {"type": "object", "properties": properties}


def row(schema, answer, *, is_exact=False, has_tools=False):
    fields = fields_of(schema, is_exact=is_exact, has_tools=has_tools)
    cells, left = spread(answer, fields)
    assert left is None
    return [(name.removeprefix("answer"), cells.get(name)) for name in fields]


HOME = record(home={"anyOf": [{"$ref": "#/$defs/Home"}, NULL]}) | {"$defs": {"Home": record(z=TEXT, a=TEXT)}}
CASES = {
    "no record": ({"type": "array", "items": record(a=TEXT)}, [{"a": "x"}], {"": [{"a": "x"}]}),
    "any value": (True, {"a": 1}, {"": {"a": 1}}),
    "missing and null": (
        record(b=TEXT, a=NULL, c={}),
        {"c": 0, "a": None},
        {".b": None, ".a": None, ".c": 0},
    ),
    "nested": (HOME, {"home": {"a": "", "z": "x"}}, {".home.z": "x", ".home.a": ""}),
    "a null record": (HOME, {"home": None}, {".home.z": None, ".home.a": None}),
    "an empty map": (record(a={"additionalProperties": TEXT}), {"a": {}}, {".a": {}}),
    "open": (
        record(a=TEXT) | {"additionalProperties": True},
        {"a": "x", "b": None},
        {".a": "x", "": {"b": None}},
    ),
    "open within": (
        record(a=record(b=TEXT) | {"patternProperties": {"^c": TEXT}}),
        {"a": {"c": "y"}},
        {".a.b": None, ".a": {"c": "y"}},
    ),
    "a key that is only required": (
        record(a=TEXT) | {"required": ["b"]},
        {"b": 1},
        {".a": None, "": {"b": 1}},
    ),
    "no type": ({"properties": {"a": TEXT}}, 5, {".a": None, "": 5}),
    "a union": ({"oneOf": [record(a=TEXT), record(b=TEXT, a=TEXT)]}, {"b": "x"}, {".a": None, ".b": "x"}),
    "a record or text": (
        {"anyOf": [record(a=record(b=TEXT)), record(a=TEXT)]},
        {"a": "x"},
        {".a.b": None, ".a": "x"},
    ),
    "a record or any object": (
        {"anyOf": [record(a=TEXT), {"type": "object"}]},
        {"b": 1},
        {".a": None, "": {"b": 1}},
    ),
    "all of two": (
        {"allOf": [record(a=TEXT), {"properties": {"b": TEXT}}]},
        {"b": "x"},
        {".a": None, ".b": "x"},
    ),
    "recursive": (
        record(a=TEXT, next={"$ref": "#"}),
        {"next": {"a": "x"}},
        {".a": None, ".next": {"a": "x"}},
    ),
    "a dot in a key": (
        record(a=record(b=TEXT), **{"a.b": TEXT}),
        {"a": {"b": "x"}, "a.b": "y"},
        {".a.b": "x", ".a.b_2": "y"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_answer_is_spread_in_the_schemas_order(case):
    schema, answer, cells = CASES[case]
    assert row(schema, answer) == [*cells.items()]


def test_an_exact_schema_and_tools_keep_a_column_for_the_rest():
    assert row(record(a=TEXT), {"b": 1}, is_exact=True) == [(".a", None), ("", {"b": 1})]
    assert row(record(a=TEXT) | {"additionalProperties": False}, {}, is_exact=True) == [(".a", None)]
    assert row(record(a=TEXT), [{"name": "f"}], has_tools=True) == [(".a", None), ("", [{"name": "f"}])]


def test_what_the_schema_does_not_foresee_is_returned():
    fields = fields_of(record(a=record(b=TEXT)), is_exact=False, has_tools=False)
    assert spread({"a": {"b": "x", "c": 1}}, fields) == ({"answer.a.b": "x"}, {"a": {"c": 1}})


def test_a_schema_of_millions_of_fields_is_spread_less_deeply():
    levels = {str(n): record(**{key: {"$ref": f"#/$defs/{n + 1}"} for key in "abcdefghij"}) for n in range(9)}
    schema = {"$ref": "#/$defs/0", "$defs": levels | {"9": TEXT}}
    assert len(fields_of(schema, is_exact=False, has_tools=False)) == 1000
