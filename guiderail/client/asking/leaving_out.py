"""Which values `min_confidence` may leave out of an answer, and how. The schema must be plain."""

from __future__ import annotations

from typing import Any

from guiderail.client.asking.fields import Path
from guiderail.constraints import subschemas


def may_leave_out(schema: Any) -> bool:
    """Whether any field is optional or nullable."""
    return any(
        subschemas.optional_keys(part) or subschemas.is_nullable(part) for part in subschemas.parts(schema)
    )


def without(schema: Any, path: Path) -> dict[Path, str | None]:
    """Return the change that leaves a member out or makes it null, if the schema allows either."""
    if not path or isinstance(name := path[-1], int):
        return {}
    holders = subschemas.at(schema, path[:-1])
    declared = [each["properties"][name] for each in holders if name in each.get("properties", {})]
    if declared and not any(name in each.get("required", ()) for each in holders):
        return {path: None}
    takes_null = [any(map(subschemas.is_nullable, subschemas.branches(each, schema))) for each in declared]
    return {path: "null"} if takes_null and all(takes_null) else {}
