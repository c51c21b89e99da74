"""Values that are written inside a string: the keys of a dict, and the JSON of a `Json[...]` field.

No keyword applies a schema to the content of a string, so the schema is turned into a pattern. A pattern
cannot count brackets, and so values without a type, and recursive ones, are nested only a few levels deep.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from guiderail.constraints.model_schema.numerals import MOST_PLACES, Range
from guiderail.constraints.model_schema.spelling import NOTHING, either, literal, matching
from guiderail.constraints.shown import SHOWN, as_shown, showing
from guiderail.constraints.subschemas import Schema
from guiderail.errors import ConstraintError
from guiderail.patterns.formats import FORMATS

_UNTYPED_DEPTH = 3  # levels of arrays and objects in a value that has no type
_MOST_RECURSIONS = 2  # times that a definition is open at once
_UNESCAPED = r'[^"\\\0-\x1f]'
_CHARACTER = rf'(?:{_UNESCAPED}|\\["\\/bfnrt]|\\u(?:[0-9A-Ca-cEeFf][0-9A-Fa-f]|[Dd][0-7])[0-9A-Fa-f]{{2}})'
_ANY_NUMBER = r"-?(?:0|[1-9]\d{0,59})(?:\.\d{1,30})?(?:[Ee][+-]?\d\d?)?"
_COMMA, _COLON = ", ?", ": ?"
_TYPES = "null", "boolean", "number", "string", "array", "object"


def _numerals(schema: Schema) -> str:
    pattern = Range.of_schema(schema).pattern(0 if schema.get("type") == "integer" else MOST_PLACES)
    if pattern is None:
        raise ConstraintError(
            f"multiple_of={schema['multipleOf']} cannot be enforced on a number that is written in a string, "
            "unless it divides a power of ten or the bounds leave at most 1,000 multiples"
        )
    return pattern


def key_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def key_schemas(schema: Schema, resolve: Callable[[Schema], Schema]) -> list[Schema]:
    """Return the schemas of the keys that spell a value of `schema`. `resolve` follows a reference."""
    schema = {key: value for key, value in resolve(schema).items() if key != "title"}
    if "enum" in schema or "const" in schema:
        return [{"enum": [key_text(each) for each in schema.get("enum") or [schema["const"]]]}]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        keys = [key for option in options for key in key_schemas(option, resolve)]
        return [showing({"anyOf": keys}, as_shown(schema))] if keys and SHOWN in schema else keys
    match schema.get("type", "string"):
        case "string":
            return [schema]
        case "boolean":
            return [{"enum": ["true", "false"]}]
        case "integer" | "number" as kind:
            shown = as_shown(schema) | {"type": "string", "format": kind}
            return [showing(matching(_numerals(schema)), shown)]
    return []


class JsonPattern:
    """Writes the pattern of the JSON texts that are valid under a schema that `Generator` wrote."""

    def __init__(self, resolve: Callable[[str], Any]) -> None:
        """`resolve` returns the schema that a reference names."""
        self._resolve = resolve
        self._open: list[str] = []

    def of(self, schema: Any, depth: int = _UNTYPED_DEPTH) -> str:
        if schema is False:
            return NOTHING
        schema = {} if schema is True else schema
        if "allOf" in schema or ("uniqueItems" in schema and schema.get("minItems", 0) > 1):
            raise ConstraintError("inside Json[...], no mask can enforce a set's length or shared aliases")
        if schema.get("minProperties", 0) > 1:
            raise ConstraintError("inside Json[...], no mask can keep the keys of a dict with a length apart")
        if "$ref" in schema:
            return self._referred(schema)
        if options := schema.get("anyOf") or schema.get("oneOf"):
            rest = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf")}
            return either(self.of(_merged(rest, option), depth) for option in options)
        if "enum" in schema or "const" in schema:
            values = schema.get("enum") or [schema["const"]]
            return either(literal(json.dumps(each, ensure_ascii=False)) for each in values)
        if "type" not in schema:
            return either(self._typed(kind, schema, depth - 1) for kind in _TYPES[: None if depth else -2])
        kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        return either(self._typed(kind, schema | {"type": kind}, min(depth, 2)) for kind in kinds)

    def _referred(self, schema: Schema) -> str:
        if self._open.count(reference := schema["$ref"]) >= _MOST_RECURSIONS:
            return NOTHING
        self._open.append(reference)
        rest = {key: value for key, value in schema.items() if key != "$ref"}
        pattern = self.of(_merged(rest, self._resolve(reference)))
        self._open.pop()
        return pattern

    def _typed(self, kind: str, schema: Schema, depth: int) -> str:
        match kind:
            case "null":
                return "null"
            case "boolean":
                return "true|false"
            case "number" if Range.of_schema(schema) == Range():
                return _ANY_NUMBER
            case "integer" | "number":
                return _numerals(schema)
            case "string":
                return self._string(schema)
            case "array":
                return rf"\[ ?{self._items(schema, depth)} ?\]"
        return rf"\{{ ?{self._members(schema, depth)} ?\}}"

    def _string(self, schema: Schema) -> str:
        from guiderail.constraints.model_schema.patterns import between_quotes  # it loads the regex parsers

        if "contentSchema" in schema:
            raise ConstraintError("no mask can enforce one Json[...] inside another")
        patterns = [schema["pattern"]] if "pattern" in schema else []
        patterns += [FORMATS[schema["format"]].sure] if schema.get("format") in FORMATS else []
        count = f"{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}}"
        searches = "".join(f"(?={_UNESCAPED}*{between_quotes(each)})" for each in patterns)
        return f'"{searches}{_UNESCAPED if patterns else _CHARACTER}{count}"'

    def _items(self, schema: Schema, depth: int) -> str:
        least, most = schema.get("minItems", 0), schema.get("maxItems")
        first = [self.of(each, depth) for each in schema.get("prefixItems", [])][:most]
        if most == len(first):
            rest = ""
        else:
            item = self.of(schema.get("items", True), depth)
            first = first or [item]
            rest = _repeated(item, least - len(first), None if most is None else most - len(first))
        for place, item in reversed([*enumerate(first)]):
            rest = f"(?:{_COMMA * bool(place)}{item}{rest})" + "?" * (place >= least)
        return rest

    def _members(self, schema: Schema, depth: int) -> str:
        if "properties" not in schema:
            if schema.get("maxProperties") == 0:
                return ""
            key = self.of({"type": "string"} | schema.get("propertyNames", {}))
            member = f"{key}{_COLON}{self.of(schema.get('additionalProperties', True), depth)}"
            rest = _repeated(member, 0, schema["maxProperties"] - 1 if "maxProperties" in schema else None)
            return f"(?:{member}{rest})" + "?" * (not schema.get("minProperties"))
        required = schema.get("required", [])
        if not schema["properties"].keys() >= set(required):
            return NOTHING
        members = [
            (f"{self.of({'const': key})}{_COLON}{self.of(value, depth)}", key in required)
            for key, value in schema["properties"].items()
        ]
        # Every member but the first has a comma before it, so there is an option for each that can be first.
        options = []
        for place, (member, is_required) in enumerate(members):
            later = [f"(?:{_COMMA}{each})" + "?" * (not needed) for each, needed in members[place + 1 :]]
            options.append(member + "".join(later))
            if is_required:
                return either(options)
        return either([*options, ""])


def _merged(outer: Schema, inner: Schema) -> Schema:
    required = [*outer.get("required", ()), *inner.get("required", ())]
    return outer | inner | ({"required": required} if required else {})


def _repeated(item: str, least: int, most: int | None) -> str:
    return f"(?:{_COMMA}{item}){{{max(least, 0)},{'' if most is None else most}}}"
