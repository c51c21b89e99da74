"""A type's JSON Schema as `ask` enforces it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

ANSWER = "answer"
_MAPS = "properties", "$defs", "definitions"
_NESTED = "items", "prefixItems", "additionalProperties", "anyOf", "oneOf"
_UNIONS = "anyOf", "oneOf", "$ref"
# With any of these, one subschema does not say by itself which keys an object may have, or may lack.
_TANGLING = {
    *("allOf", "not", "if", "contains", "patternProperties", "minProperties", "unevaluatedProperties"),
    *("dependencies", "dependentRequired", "dependentSchemas", "$dynamicRef", "$recursiveRef"),
}


def mapped(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    """Return a copy with each subschema changed, the inner ones first."""
    if isinstance(schema, list):
        return [mapped(each, change) for each in schema]
    if not isinstance(schema, dict):
        return schema
    inner = {key: mapped(schema[key], change) for key in _NESTED if key in schema}
    for key in _MAPS:
        if isinstance(schema.get(key), dict):
            inner[key] = {name: mapped(each, change) for name, each in schema[key].items()}
    return change(schema | inner)


def parts(schema: Any) -> Iterator[Schema]:
    """Yield the subschemas that `mapped` changes."""
    if isinstance(schema, dict):
        yield schema
        maps = [[*schema[key].values()] for key in _MAPS if isinstance(schema.get(key), dict)]
        schema = [*map(schema.get, _NESTED), *maps]
    for each in schema if isinstance(schema, list) else ():
        yield from parts(each)


def optional_keys(part: Schema) -> set[str]:
    properties, required = part.get("properties"), part.get("required")
    declared = set(properties) if isinstance(properties, dict) else set()
    return declared - set(map(str, required if isinstance(required, list) else ()))


def is_nullable(part: Schema) -> bool:
    kinds = part.get("type")
    return "null" in (kinds if isinstance(kinds, list) else [kinds]) and not {"enum", "const"} & part.keys()


def is_plain(schema: Any) -> bool:
    """Whether closing its objects, or leaving out an optional key, can never make a value invalid."""

    def is_tangled(part: Schema) -> bool:
        is_union = not part.keys().isdisjoint(_UNIONS)
        is_tagged = "discriminator" in part
        properties, required = part.get("properties", {}), part.get("required", [])
        return (
            not (_TANGLING.isdisjoint(part) and isinstance(properties, dict) and isinstance(required, list))
            or ("oneOf" in part and not is_tagged)
            or (is_union and "properties" in part)
            or (not is_tagged and any(str(name) not in properties for name in required))
        )

    return not any(map(is_tangled, parts(schema)))


def closed(schema: Any) -> Any:
    """Forbid undeclared keys, wherever the schema is silent on them."""
    if not is_plain(schema):
        return schema
    return mapped(
        schema, lambda part: part | {"additionalProperties": False} | part if "properties" in part else part
    )


def wrapped(schema: Any) -> Schema | None:
    """Return the schema as an object's one property, or None if it is a record's or cannot be moved."""
    if not isinstance(schema, dict):
        return None
    is_object = any("properties" in each for each in branches(schema, schema))
    references = [str(part["$ref"]) for part in parts(schema) if "$ref" in part]
    may_move = all(each.startswith(("#/$defs/", "#/definitions/")) for each in references) and is_plain(
        schema
    )
    if is_object or not may_move or {"json_schema", "schema", "function", "parameters"} & schema.keys():
        return None
    kept = {key: schema[key] for key in ("$schema", "$id", "$defs", "definitions") if key in schema}
    value = {key: each for key, each in schema.items() if key not in kept}
    outer = {"type": "object", "properties": {ANSWER: value}, "required": [ANSWER]}
    return outer | {"additionalProperties": False} | kept


def branches(schema: Any, root: Any) -> Iterator[Schema]:
    """Yield the schema, and all that its references and unions stand for."""
    pending, seen = [schema], set()
    while pending:
        part = pending.pop()
        if isinstance(part, list):
            pending += part
        elif isinstance(part, dict) and id(part) not in seen:
            seen.add(id(part))
            yield part
            pending += [part.get("anyOf"), part.get("oneOf"), _target(part.get("$ref"), root)]


def _target(reference: object, root: Any) -> Any:
    if isinstance(reference, str) and reference.partition("/")[0] == "#":
        with suppress(LookupError, TypeError):
            for step in unquote(reference).split("/")[1:]:
                root = root[step.replace("~1", "/").replace("~0", "~")]
            return root
    return None


def at(root: Any, path: Sequence[str | int]) -> list[Schema]:
    """Return every subschema that may describe the value at `path`."""
    found = [*branches(root, root)]
    for step in path:
        if isinstance(step, int):
            inner = [each.get("prefixItems", [])[step : step + 1] or each.get("items") for each in found]
        else:
            inner = [each.get("properties", {}).get(step, each.get("additionalProperties")) for each in found]
        found = [*branches(inner, root)]
    return found
