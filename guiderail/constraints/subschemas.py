"""Quick looks at a JSON Schema's usual parts, for prompts and for `ask`. The compiler reads it in full."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

_MAPS = "properties", "$defs", "definitions"
_NESTED = "items", "prefixItems", "additionalProperties", "anyOf", "oneOf"
_UNIONS = "anyOf", "oneOf", "$ref"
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


def sole_member(schema: Any) -> tuple[str, Schema]:
    """Return the key and the schema of a record's one required value, if that is all the record is."""
    properties = schema.get("properties") if isinstance(schema, dict) else None
    match [*properties.items()] if isinstance(properties, dict) else []:
        case [(key, dict(value))] if not optional_keys(schema):
            return key, value
    return "", {}


def is_nullable(part: Schema) -> bool:
    kinds = part.get("type")
    if part.get("nullable") is True:
        return True
    return "null" in (kinds if isinstance(kinds, list) else [kinds]) and not {"enum", "const"} & part.keys()


def is_plain(schema: Any) -> bool:
    """Whether each subschema says by itself which keys an object may have, and which it may lack."""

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
            pending += [part.get("anyOf"), part.get("oneOf"), target(part.get("$ref"), root)]


def target(reference: object, root: Any) -> Any:
    """Return what a reference by JSON pointer leads to, or None."""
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
