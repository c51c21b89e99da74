"""The form of a schema that a model reads, where it differs from the form that the masks enforce.

The schema of a Pydantic class has generated patterns of thousands of characters, which would only confuse a
model. So a subschema may have the annotation "x-shown". Each keyword in it replaces the subschema's own in
a prompt, and null hides one. The compiler ignores the annotation.
"""

from __future__ import annotations

from typing import Any

from guiderail.constraints.subschemas import Schema

SHOWN = "x-shown"

_MAPS = "properties", "$defs"
_NESTED = (
    *("items", "prefixItems", "additionalProperties", "propertyNames", "contentSchema"),
    *("anyOf", "oneOf", "allOf"),
)


def showing(enforced: Schema, shown: Schema) -> Schema:
    """Return `enforced`, annotated so that a model reads `shown`."""
    changes = {key: None for key in enforced if key not in shown and key != SHOWN}
    changes |= {key: value for key, value in shown.items() if enforced.get(key) != value}
    return enforced | {SHOWN: changes} if changes else enforced


def as_shown(schema: Any) -> Any:
    """Return a copy of a schema with every "x-shown" applied."""
    if isinstance(schema, list):
        return [as_shown(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    changes = schema[SHOWN] if isinstance(schema.get(SHOWN), dict) else {}
    hidden = {SHOWN, *[key for key, value in changes.items() if value is None]}
    shown = {key: value for key, value in (schema | changes).items() if key not in hidden}
    for key, value in shown.items():
        if key in _NESTED:
            shown[key] = as_shown(value)
        elif key in _MAPS and isinstance(value, dict):
            shown[key] = {name: as_shown(each) for name, each in value.items()}
    return shown
