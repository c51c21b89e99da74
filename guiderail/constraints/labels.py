"""Schemas whose value is one of a list."""

from __future__ import annotations

from typing import Any, NamedTuple

from guiderail.constraints.subschemas import branches

_VALUES_OF_TYPE: dict[str, list[Any]] = {"null": [None], "boolean": [True, False]}


class Label(NamedTuple):
    value: str | float | bool | None
    description: str = ""


def listed_labels(schema: Any, root: Any) -> list[Label]:
    """Return the values that a schema lists, or none if it takes any others, or an array or an object.

    Its other keywords may rule some of them out.
    """
    labels = []
    for part in [*branches(schema, root)][::-1]:  # in the order in which they are written
        if part.keys() & {"anyOf", "oneOf", "$ref"}:
            continue
        values = [part["const"]] if "const" in part else part.get("enum")
        values = _VALUES_OF_TYPE.get(str(part.get("type"))) if values is None else values
        if not isinstance(values, list) or any(isinstance(value, dict | list) for value in values):
            return []
        description = str(part.get("description", "")) if len(values) == 1 else ""
        labels += [Label(value, description) for value in values]
    return labels
