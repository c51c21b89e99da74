"""A type's JSON Schema as `ask` enforces it, and as it shows it to the model."""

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
_UNSHOWN = "title", "$schema", "$id", "$comment", "discriminator", "x-quote", "default"
_MOST_SHOWN_OPTIONS = 200


def _mapped(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    """Return a copy with each subschema changed, the inner ones first."""
    if isinstance(schema, list):
        return [_mapped(each, change) for each in schema]
    if not isinstance(schema, dict):
        return schema
    inner = {key: _mapped(schema[key], change) for key in _NESTED if key in schema}
    for key in _MAPS:
        if isinstance(schema.get(key), dict):
            inner[key] = {name: _mapped(each, change) for name, each in schema[key].items()}
    return change(schema | inner)


def parts(schema: Any) -> list[Schema]:
    found: list[Schema] = []

    def keep(part: Schema) -> Schema:
        found.append(part)
        return part

    _mapped(schema, keep)
    return found


def optional_keys(part: Schema) -> set[str]:
    properties, required = part.get("properties"), part.get("required")
    declared = set(properties) if isinstance(properties, dict) else set()
    return declared - set(map(str, required if isinstance(required, list) else ()))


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
    return _mapped(
        schema, lambda part: part | {"additionalProperties": False} | part if "properties" in part else part
    )


def wrapped(schema: Any) -> Schema | None:
    """Return the schema as an object's one property, or None if it is an object's own or cannot be moved."""
    if not isinstance(schema, dict):
        return None
    is_object = any(each.get("type") == "object" or "properties" in each for each in branches(schema, schema))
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


def shown(schema: Any) -> Any:
    """Leave out what says nothing of the answer. A small model copies titles and defaults back as values."""

    def trimmed(part: Schema) -> Schema:
        kept = {key: value for key, value in part.items() if key not in _UNSHOWN}
        if kept.get("additionalProperties") is False:
            del kept["additionalProperties"]
        if part.get("x-quote") is True:
            kept.pop("minLength", None)
        if isinstance(kept.get("enum"), list) and len(kept["enum"]) > _MOST_SHOWN_OPTIONS:
            del kept["enum"]
        match kept:
            case {"anyOf": [dict() as only, {"type": "null"}], **rest} if part.get("default", "") is None:
                return only | rest
        return kept

    return _mapped(schema, trimmed)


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
