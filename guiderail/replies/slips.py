"""Mends the small slips in a tool's schema whose meaning is plain.

Tools are written by many hands and pass through many serializers, and one malformed tool would have a whole
request refused. A tool's schema is mended once, as it is read, so the prompt, the masks and the reader of
arguments all see the same one.

Only what JSON Schema does not allow is changed, so a valid schema keeps its meaning. Nothing is moved, so a
slip that is left as it is can still be refused with a pointer into what the caller wrote.
"""

from __future__ import annotations

import json
import re
from typing import Any

from guiderail.constraints.subschemas import Schema, target

# Keywords, by the kind of value that they take.
_SCHEMA_MAPS = {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
_SCHEMA_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_MEMBER_SCHEMAS = {
    *("items", "additionalItems", "unevaluatedItems"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}
# An empty list in one of these may be the schema {} or no schema at all, and the two mean different things.
_CONDITIONS = {"not", "if", "then", "else", "contains"}
_NUMBERS = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "minContains", "maxContains"),
    *("minProperties", "maxProperties"),
}
_BOOLEANS = {"uniqueItems", "additionalProperties"}
_MAY_BE_NULL = {"const", "default"}

_TYPE_NAMES = {
    "string": "string str",
    "integer": "integer int long bigint int32 int64",
    "number": "number float double decimal float32 float64",
    "boolean": "boolean bool",
    "null": "null none nonetype",
    "array": "array list tuple arraylist",
    "object": "object dict dictionary map hashmap",
    "any": "any type_unspecified",
}
_TYPES = {name: kind for kind, names in _TYPE_NAMES.items() for name in names.split()}
_LIST_OF = re.compile(r"(?:list|array)\[(.+)\]|(?:list|array)<(.+)>|([\w\[\]]+)\[\]")
_OPTIONAL = re.compile(r"optional\[(.+)\]")
_LONGEST_TYPE = 60  # characters, which also bounds the recursion over a type's brackets
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(?:\.[0-9]{1,30})?")


def mend(root: Schema) -> None:
    """Mend, in place, each subschema of a tree that was just parsed from JSON."""
    waiting: list[Any] = [root]
    seen = set()
    while waiting:
        schema = waiting.pop()
        if isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            _drop_absent(schema)
            _mend_type(schema)
            _mend_values(schema)
            waiting += _mend_subschemas(schema)
            waiting.append(target(schema.get("$ref"), root))


def _drop_absent(schema: Schema) -> None:
    """Remove the keywords whose values are a serializer's way to write that they are not set."""
    nulls = [keyword for keyword, value in schema.items() if value is None and keyword not in _MAY_BE_NULL]
    # Among other unset fields, a null "const" is one more, unless the type says that null is meant.
    if nulls and schema.get("const", True) is None and schema.get("type") not in (None, "null"):
        nulls += ["const"] * isinstance(schema["type"], str)
    for keyword in nulls:
        del schema[keyword]
    for keyword in (_SCHEMA_LISTS | {"type"}) & schema.keys():
        if schema[keyword] in ([], {}, ""):
            del schema[keyword]
    if schema.get("enum") == {}:  # an empty list is left, as it is a valid way to allow no value
        del schema["enum"]
    # Only an object's own list says which of its properties are required.
    if isinstance(schema.get("required"), bool) or schema.get("required") in ({}, ""):
        del schema["required"]


def _mend_type(schema: Schema) -> None:
    written = schema.get("type")
    if isinstance(written, list):
        names = ["null" if name is None else name for name in written]
        meant = _union(names) if all(isinstance(name, str) for name in names) else None
    else:
        meant = _schema_of_type(written)
    if meant is None:
        return
    if "type" not in meant:
        del schema["type"]
    elif isinstance(written, list) and isinstance(meant["type"], str):
        schema["type"] = [meant["type"]]
    else:
        schema["type"] = meant["type"]
    if "items" in meant:
        schema.setdefault("items", meant["items"])


def _schema_of_type(written: object) -> Schema | None:
    """Return what a type such as `int`, `list[str]` or `str | None` means, or None if that is not plain."""
    if not isinstance(written, str) or len(written) > _LONGEST_TYPE:
        return None
    name = written.strip().lower()
    if found := _OPTIONAL.fullmatch(name):
        inner = _schema_of_type(found[1])
        if not inner:
            return inner
        kinds = inner["type"] if isinstance(inner["type"], list) else [inner["type"]]
        return inner | {"type": list(dict.fromkeys([*kinds, "null"]))}
    if found := _LIST_OF.fullmatch(name):
        items = _schema_of_type(found[1] or found[2] or found[3])
        return None if items is None else {"type": "array", "items": items}
    return _union(name.split("|"))


def _union(names: list[str]) -> Schema | None:
    kinds = list(dict.fromkeys(_TYPES.get(name.strip().lower()) for name in names))
    if None in kinds:
        return None
    return {} if "any" in kinds else {"type": kinds[0] if len(kinds) == 1 else kinds}


def _mend_values(schema: Schema) -> None:
    """Mend the values that are of the wrong JSON type, but can mean only one thing."""
    for keyword, value in schema.items():
        if value == [] and (keyword in _SCHEMA_MAPS or keyword == "dependentRequired"):
            schema[keyword] = {}
        elif not isinstance(value, str):
            continue
        elif keyword in _NUMBERS and _NUMBER.fullmatch(value):
            schema[keyword] = json.loads(value)
        elif keyword in _BOOLEANS and value.lower() in ("true", "false"):
            schema[keyword] = value.lower() == "true"
        elif keyword == "required" and isinstance(names := schema.get("properties"), dict) and value in names:
            schema[keyword] = [value]


def _mend_subschemas(schema: Schema) -> list[Any]:
    """Turn what stands in place of a subschema into one, and return the subschemas."""
    inner: list[Any] = []
    for keyword, value in schema.items():
        if keyword in _SCHEMA_MAPS and isinstance(value, dict):
            # A dependency may be a list of names. A "type" here may be a keyword one level too deep.
            for name in value if keyword != "dependencies" else ():
                if name != "type" or not isinstance(value[name], str):
                    value[name] = _as_schema(value[name])
            inner += value.values()
        elif (keyword in _SCHEMA_LISTS or keyword == "items") and isinstance(value, list) and value:
            value[:] = map(_as_schema, value)
            inner += value
        elif keyword in _MEMBER_SCHEMAS:
            # Beside "additionalItems", an empty list of items is a tuple, as older drafts write one.
            if not (keyword == "items" and value == [] and "additionalItems" in schema):
                schema[keyword] = _as_schema(value)
            inner.append(schema[keyword])
        elif keyword in _CONDITIONS:
            inner.append(value)
    return inner


def _as_schema(value: object) -> object:
    """PHP writes the empty schema as an empty list, and people write a type's name for its schema."""
    meant = {} if value == [] else _schema_of_type(value)
    return value if meant is None else meant
