"""Bad sources, keywords that cannot be enforced, limits, and large schemas that must stay within them."""

import dataclasses
import decimal
import json
import subprocess
import sys

import pydantic
import pytest

from guiderail import ConstraintError, JsonSchema, Limits
from guiderail.compiler import build_automaton
from tests.matching import accepts, index_of

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def refusal(schema, limits=None, **options):
    with pytest.raises(ConstraintError) as caught:
        build_automaton(JsonSchema(schema, **options), limits or Limits())
    return caught.value


@pytest.mark.parametrize(
    ("schema", "pointer", "words"),
    [
        ({"type": "strin"}, "/type", "string"),
        ({"properties": {"a/b": {"type": 5}}}, "/properties/a~1b/type", "not 5"),
        ({"properties": {"a": "string"}}, "/properties/a", "a schema"),
        ({"properties": []}, "/properties", "an object"),
        ({"properties": {"a": {"required": True}}}, "/properties/a/required", "array of property names"),
        ({"required": ["a", 1]}, "/required/1", "property name"),
        ({"minLength": -1}, "/minLength", "negative"),
        ({"maxItems": "3"}, "/maxItems", "whole number"),
        ({"minimum": float("nan")}, "/minimum", "NaN"),
        ('{"maximum": 1e999}', "/maximum", "range"),
        ({"enum": [1, [float("inf")]]}, "/enum/1/0", "Infinity"),
        ({"multipleOf": 0}, "/multipleOf", "above zero"),
        ({"anyOf": []}, "/anyOf", "at least one"),
        ({"enum": ["a", "\ud800"]}, "/enum/1", "surrogate"),
        ('{"properties": {"\\udc00": {}}}', "/properties/\\udc00", "surrogate"),
        ({"items": {"const": decimal.Decimal(1)}}, "/items/const", "Decimal"),
        ({"enum": {"a", "b"}}, "/enum", "set"),
        ({"$ref": "#/$defs/missing"}, "/$ref", "not in the schema"),
        ({"$ref": "https://example.com/a.json"}, "/$ref", "no URL or file is read"),
        ({"$ref": "#/required", "required": []}, "/$ref", "not a schema"),
        ({"$schema": "http://json-schema.org/draft-03/schema#"}, "/$schema", "draft 4"),
        ({"name": "n", "schema": {"type": "obj"}}, "/schema/type", "object"),
        ({"name": "n", "schema": json.dumps(SCHEMA)}, "/schema", "not a string"),
        ({"name": "n", "schema": SCHEMA, "version": 1}, "/schema", "envelope"),
        ({"type": "function", "function": {"name": "n"}}, "/function/name", "envelope"),
        ({"name": "n", "parameters": None}, "/parameters", "a schema"),
        ([SCHEMA], "", "not list"),
        (None, "", "NoneType"),
        (b"{}", "", "bytes"),
        (json.dumps(json.dumps(SCHEMA)), "", "an object or a boolean"),
    ],
)
def test_faults_name_their_place(schema, pointer, words):
    error = refusal(schema)
    assert error.pointer == pointer
    assert words in str(error) and pointer in str(error)


def test_a_dict_that_holds_itself():
    schema = {"anyOf": []}
    schema["anyOf"] += [schema, schema]
    assert refusal(schema).pointer == "/anyOf/0"
    with pytest.raises(ConstraintError, match="contains itself"):
        _ = JsonSchema(schema).text


def test_classes_that_give_no_schema():
    class Opaque(pydantic.BaseModel, arbitrary_types_allowed=True):
        stream: type(sys.stdout)

    class Empty(pydantic.BaseModel):
        pass

    assert "TypeAdapter(Point)" in str(refusal(dataclasses.make_dataclass("Point", ["x"])))
    assert "Opaque" in str(refusal(Opaque))
    assert "pass the class" in str(refusal(Empty()))


@pytest.mark.parametrize(
    ("text", "words", "line", "column"),
    [
        ('{\n  // the kind\n  "type": "object"\n}', "comment", 2, 3),
        ('{"type": /* c */ "object"}', "comment", 1, 10),
        ('\ufeff{\r\n"type": "object",\r\n}', "trailing comma", 2, 17),
        ('{"enum": [1, 2, ]}', "trailing comma", 1, 15),
        ("{'type': 'object'}", "double quotes", 1, 2),
        ('{"additionalProperties": False}', "Python", 1, 26),
        ("{}".encode("utf-16-le").decode(), "UTF-16", 1, 2),
        ("```json\n{}\n```", "Markdown", 1, 1),
        (" \n", "empty", 1, 1),
        ("{} {}", "extra data", 1, 4),
    ],
)
def test_text_that_is_not_json(text, words, line, column):
    error = refusal(text)
    assert words in str(error)
    assert (error.line, error.column) == (line, column)


@pytest.mark.parametrize(
    "source",
    [
        "\ufeff" + json.dumps(SCHEMA),
        "\r\n\r\n" + json.dumps(SCHEMA, indent=1).replace("\n", "\r\n") + "\r\n",
        {"name": "n", "schema": SCHEMA},
        json.dumps({"name": "n", "description": "d", "strict": True, "schema": SCHEMA}),
        {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}},
        {"type": "json_schema", "name": "n", "schema": SCHEMA},
        {"type": "function", "function": {"name": "n", "parameters": SCHEMA}},
        {"name": "n", "input_schema": SCHEMA},
    ],
)
def test_wrappings_give_the_clean_automaton(source):
    assert build_automaton(JsonSchema(source)).id == build_automaton(JsonSchema(SCHEMA)).id


def nested(depth, wrap):
    schema = {"type": "integer"}
    for _ in range(depth):
        schema = wrap(schema)
    return schema


def chain(length, link):
    links = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}, n) for n in range(length)}
    return {"$ref": "#/$defs/d0", "$defs": {**links, f"d{length}": {"type": "object"}}}


def either_name(reference, number):
    return {"anyOf": [{**reference, "required": [f"{letter}{number}"]} for letter in "ab"]}


PAST_LIMITS = {
    "deep dict": (nested(5000, lambda inner: {"items": inner}), "max_nesting"),
    "deep text": ('{"items":' * 5000 + "{}" + "}" * 5000, "max_nesting"),
    "just too deep": (nested(110, lambda inner: {"items": inner}), "max_nesting"),
    "deep constant": ({"const": nested(150, lambda inner: [inner])}, "max_nesting"),
    "deep pattern": ({"pattern": "(" * 5000 + ")" * 5000}, "max_nesting"),
    "bare cycle": ({"$ref": "#"}, "max_nesting"),
    "cycle in a union": ({"anyOf": [{"$ref": "#"}, {"type": "null"}]}, "max_nesting"),
    "cycle in a member": ({"properties": {"a": {"not": {"$ref": "#/properties/a"}}}}, "max_nesting"),
    "shared dicts": (nested(40, lambda inner: {"anyOf": [inner, inner]}), "max_constraint_size"),
    "long pattern": ({"pattern": "a" * 3_000_000}, "max_constraint_size"),
    "unions side by side": ({"allOf": [either_name({}, number) for number in range(30)]}, "max_alternatives"),
    "unions in unions": (chain(40, either_name), "max_alternatives"),
    "patterns that multiply": ({"patternProperties": {c: {"minimum": 0} for c in "abcdefghijklm"}}, None),
    "a large step": ({"multipleOf": 1_000_003}, "max_fsm_states"),
}


@pytest.mark.parametrize("name", PAST_LIMITS)
def test_limits_are_named(name):
    schema, limit = PAST_LIMITS[name]
    error = refusal(schema)
    assert error.limit in ([limit] if limit else ["max_alternatives", "max_fsm_states"])
    assert error.limit in str(error)


def test_limits_can_be_moved():
    deep = nested(110, lambda inner: {"items": inner})
    assert build_automaton(JsonSchema(deep), Limits(max_nesting=120)).id
    assert refusal(SCHEMA, Limits(max_constraint_size=20)).limit == "max_constraint_size"
    assert refusal(chain(6, either_name), Limits(max_alternatives=20)).limit == "max_alternatives"


def fields(count, prefix="field"):
    return {f"{prefix}{n}": {"type": "string", "maxLength": n + 1} for n in range(count)}


def tagged(number):
    return {"properties": {"tag": {"const": number}, **fields(5)}, "required": ["tag"]}


def condition(name, value, needed):
    return {
        "if": {"properties": {name: {"const": value}}, "required": [name]},
        "then": {"required": [needed]},
    }


LARGE = {
    "properties": ({"properties": fields(5000)}, {"field4999": "x"}, {"field0": "xx"}),
    "enum": ({"enum": [f"v{n}" for n in range(20_000)]}, "v19999", "v20000"),
    "titled constants": ({"oneOf": [{"const": f"v{n}", "title": "t"} for n in range(3000)]}, "v7", "w"),
    "tagged union": (
        {"type": "object", "oneOf": [tagged(n) for n in range(200)]},
        {"tag": 199},
        {"tag": 200},
    ),
    "references": (chain(2000, lambda link, _: {"type": "array", "items": link}), [[[]]], [[1]]),
    "shared references": (chain(40, lambda link, _: {"allOf": [link, link], "not": SCHEMA}), {}, {"n": 1}),
    "one of many names": ({"oneOf": [{"required": [n]} for n in fields(50)]}, {"field9": 1}, fields(2)),
    "conditions on a tag": (
        {"required": ["tag"], "allOf": [condition("tag", n, f"field{n}") for n in range(60)]},
        {"tag": 59, "field59": 1},
        {"tag": 59, "field58": 1},
    ),
    "independent conditions": (
        {"allOf": [condition(f"a{n}", True, f"b{n}") for n in range(25)]},
        {"a1": True, "b1": 0, "a2": False},
        {"a1": True, "b1": 0, "a2": True},
    ),
}


@pytest.mark.parametrize("any_order", [False, True])
@pytest.mark.parametrize("name", LARGE)
def test_large_schemas_compile(name, any_order):
    schema, good, bad = LARGE[name]
    index = index_of(JsonSchema(schema, any_order=any_order))
    assert accepts(index, json.dumps(good))
    assert not accepts(index, json.dumps(bad))


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_large_schemas_fit_under_a_memory_cap():
    program = """
import json, resource, sys
from guiderail import JsonSchema
from guiderail.syntax.schema import parse_schema
from guiderail.automata.assembler import assemble
held = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (held + (256 << 20),) * 2)
print(len({assemble(parse_schema(JsonSchema(schema))).id for schema in json.load(sys.stdin)}))
"""
    schemas = json.dumps([schema for schema, _, _ in LARGE.values()])
    done = subprocess.run([sys.executable, "-c", program], input=schemas, capture_output=True, text=True)
    assert done.stdout.strip() == str(len(LARGE)), done.stderr


@pytest.mark.parametrize(
    "tool",
    [
        {"name": "n", "inputSchema": {"type": "null"}, "annotations": {"readOnlyHint": True}},
        {"name": "n", "input_schema": {"type": "null"}, "cache_control": {"type": "ephemeral"}},
        {"type": "function", "function": {"name": "n", "parameters": {"type": "null"}, "title": "N"}},
    ],
)
def test_a_tool_with_more_keys_is_not_read_as_any_json(tool):
    assert accepts(JsonSchema(tool), "null")
    assert not accepts(JsonSchema(tool), "12")


@pytest.mark.parametrize(
    ("schema", "pointer"),
    [
        ({"type": "integer", "minimum": 5, "maximum": 1}, ""),
        (
            {
                "type": "object",
                "properties": {
                    "a": {},
                    "b": {"type": "array", "minItems": 1, "items": {"$ref": "#/$defs/c"}},
                },
                "required": ["a", "b"],
                "$defs": {"c": {"type": "string", "enum": [1]}},
            },
            "/$defs/c",
        ),
    ],
)
def test_a_schema_with_no_value_names_the_part_at_fault(schema, pointer):
    with pytest.raises(
        ConstraintError, match='no value is valid under the schema: nothing meets "type"'
    ) as caught:
        build_automaton(JsonSchema(schema))
    assert caught.value.pointer == pointer


@pytest.mark.parametrize("text", ["type: object\n", "---\ntype: object", "# mine\n$schema: x\n"])
def test_yaml_is_named(text):
    with pytest.raises(ConstraintError, match="looks like YAML"):
        build_automaton(JsonSchema(text))
