"""Which types are lists that can be gathered from pieces, and what to ask of each piece."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from guiderail.client.asking.fields import Path
from guiderail.constraints import subschemas
from guiderail.constraints.subschemas import Schema

# Under these keywords a part of a valid list need not be valid, or valid parts need not make a valid list.
_ABOUT_THE_WHOLE = {
    *("prefixItems", "contains", "unevaluatedItems", "enum", "const"),
    *("allOf", "anyOf", "oneOf", "not", "if", "$ref", "$dynamicRef", "$recursiveRef"),
}
_LENGTHS = "minItems", "maxItems"
_MOST_REFERENCES = 20


@dataclass(frozen=True)
class ListShape:
    """A schema for a list, or for a record whose only field is a list.

    Attributes:
        path: Where a reply has the list. It is the record's one key, or empty.
        piece_schema: The schema with no bounds on the list's length, so that a piece may have no items.
        least, most: The bounds, which hold for the whole list.
    """

    path: Path
    piece_schema: Schema
    least: float
    most: float
    is_unique: bool

    @classmethod
    def of(cls, schema: Any) -> ListShape | None:
        """Return None for any other schema."""
        if not isinstance(schema, dict) or any(part.get("$ref") == "#" for part in subschemas.parts(schema)):
            return None
        is_record = _has_one_field(schema)
        key, array = next(iter(schema["properties"].items())) if is_record else (None, schema)
        if (array := _as_array(array, schema)) is None:
            return None
        least, most = array.get("minItems", 0), array.get("maxItems", math.inf)
        if not (isinstance(least, int | float) and isinstance(most, int | float)):
            return None  # the sampler refuses the schema, and names the place
        unbounded = {name: value for name, value in array.items() if name not in _LENGTHS}
        is_unique = array.get("uniqueItems") is True
        if key is None:
            return cls((), unbounded, least, most, is_unique)
        return cls(
            (key,),
            schema | {"properties": {key: unbounded}, "required": [key], "additionalProperties": False},
            least,
            most,
            is_unique,
        )

    def may_be_quote(self, path: Path) -> bool:
        kinds = self._kinds_at(path)
        return not kinds or any(each.get("x-quote") is True for each in kinds)

    def is_label(self, path: Path) -> bool:
        """Whether the value at a reply's `path` is one of a fixed set, and not taken from the source."""
        kinds = self._kinds_at(path)
        return bool(kinds) and all(
            "enum" in each or "const" in each or each.get("type") in ("boolean", "null") for each in kinds
        )

    @cached_property
    def _is_plain(self) -> bool:
        return subschemas.is_plain(self.piece_schema)

    def _kinds_at(self, path: Path) -> list[Schema]:
        """Return the subschemas that the value at a reply's `path` may have, or none if that is not clear."""
        found = subschemas.at(self.piece_schema, path) if self._is_plain else []
        return [each for each in found if each.keys().isdisjoint(("$ref", "anyOf", "oneOf"))]

    def written(self, items: Sequence[str]) -> str:
        """Return the reply that has these items, each of which is JSON text."""
        text = f"[{', '.join(items)}]"
        return f"{{{json.dumps(self.path[0])}: {text}}}" if self.path else text


def _has_one_field(schema: Schema) -> bool:
    """Whether a schema is for a record with one field, and asks for nothing else."""
    members, required = schema.get("properties"), schema.get("required", [])
    return (
        isinstance(members, dict)
        and len(members) == 1
        and required in ([], [*members])
        and schema.keys().isdisjoint(_ABOUT_THE_WHOLE | {"patternProperties", "minProperties"})
    )


def _as_array(part: Any, root: Schema) -> Schema | None:
    """Follow references, and leave out the null of an optional list. Return None unless an array is left."""
    for _ in range(_MOST_REFERENCES):
        match part:
            case {"$ref": reference, **rest}:
                inner = subschemas.target(reference, root)
            case {"anyOf": [inner, {"type": "null"}] | [{"type": "null"}, inner], **rest}:
                pass
            case {"type": "array" | ["array", "null"] | ["null", "array"]}:
                is_list = _ABOUT_THE_WHOLE.isdisjoint(part) and not isinstance(part.get("items"), list)
                array = {name: value for name, value in part.items() if name != "nullable"}
                return array | {"type": "array"} if is_list else None
            case _:
                return None
        if not isinstance(inner, dict) or inner.keys() & rest.keys() - {"title", "description"}:
            return None
        part = inner | rest
    return None
