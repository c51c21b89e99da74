"""Schemas whose value is one of a list."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from guiderail.constraints.subschemas import target

_VALUES_OF_TYPE: dict[str, list[Any]] = {"null": [None], "boolean": [True, False]}


class Option(NamedTuple):
    """One of the values that a label may have, and what it means."""

    value: str | float | bool | None
    description: str = ""

    @property
    def json(self) -> str:
        return json.dumps(self.value, ensure_ascii=False)


def listed_labels(schema: Any, root: Any) -> list[Option]:
    """Return the values that a schema lists, or none if it takes any others, or an array or an object.

    Its other keywords may rule some of them out.
    """
    known: dict[int, list[Option]] = {}

    def labels_of(part: Any) -> list[Option]:
        if isinstance(part, dict) and id(part) not in known:
            known[id(part)] = []  # for a reference back to itself
            known[id(part)] = [*{json.dumps(each.value): each for each in find(part)}.values()]
        return known.get(id(part), [])

    def find(part: dict[str, Any]) -> list[Option]:
        values = [part["const"]] if "const" in part else part.get("enum")
        if isinstance(values, list):
            description = str(part.get("description", "")) if len(values) == 1 else ""
            is_scalar = not any(isinstance(value, dict | list) for value in values)
            return [Option(value, description) for value in values] if is_scalar else []
        for keyword in ("anyOf", "oneOf"):
            if (lists := [*map(labels_of, _list(part.get(keyword)))]) and all(lists):
                return [label for each in lists for label in each]
        for each in [target(part.get("$ref"), root), *_list(part.get("allOf"))]:
            if labels := labels_of(each):
                return labels
        return [*map(Option, _VALUES_OF_TYPE.get(str(part.get("type")), []))]

    try:
        return labels_of(schema)
    except RecursionError:  # a chain of very many references
        return []


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
