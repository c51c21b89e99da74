"""Which values of an enum or a `Literal` can be written, and which types can be the items of a set."""

from __future__ import annotations

import json
from enum import Enum
from typing import Any

from pydantic_core import PydanticSerializationError, SchemaValidator, to_jsonable_python

from guiderail.constraints.model_schema.checks import Core, Leaves, late_checks
from guiderail.constraints.model_schema.embedded import key_text

_SCALARS = [{"type": kind} for kind in ("str", "float", "bool", "none")]
_UNHASHABLE = "list", "deque", "set", "dict", "ordered-dict", "counter", "typed-dict"


def values_key(leaf: Core) -> str:
    return "members" if leaf["type"] == "enum" else "expected"


def passing_values(leaf: Core) -> list[Any]:
    """Return the values of an enum or a `Literal` that pass its late checks."""

    def passes(value: Any) -> bool:
        try:
            for check in late_checks(leaf):
                value = check.function(value) if check.function else value
        except (TypeError, ValueError):
            return False
        return True

    return [value for value in leaf[values_key(leaf)] if passes(value)]


def readable_values(leaf: Core, *, as_keys: bool) -> list[Any]:
    """Return the values that Pydantic reads back from JSON. It does not read the key "1" as `Literal[1]`."""
    own: Any = {key: leaf[key] for key in ("type", "cls", "sub_type", values_key(leaf)) if key in leaf}
    validator = SchemaValidator({"type": "dict", "keys_schema": own} if as_keys else own)

    def is_readable(value: Any) -> bool:
        value = value.value if isinstance(value, Enum) else value
        try:
            written = to_jsonable_python(value)
            validator.validate_json(json.dumps({key_text(written): 0} if as_keys else written))
        except (PydanticSerializationError, ValueError):
            return False
        return True

    return [value for value in leaf[values_key(leaf)] if is_readable(value)]


def hashable_part(core: Core, leaves: Leaves) -> Core | None:
    """Return the schema without the types that Python cannot hash, or None if it has no others."""

    def change(leaf: Core) -> Core | None:
        if leaf["type"] == "any":
            return leaf | {"type": "union", "choices": _SCALARS}
        if leaf["type"] == "tuple" and id(leaf) not in open_tuples:
            open_tuples.add(id(leaf))
            items = [leaves.changed(each, change) for each in leaf["items_schema"]]
            open_tuples.remove(id(leaf))
            return None if None in items else leaf | {"items_schema": items}
        is_record = leaf["type"] in ("model", "dataclass")
        return None if leaf["type"] in _UNHASHABLE or (is_record and not leaf["cls"].__hash__) else leaf

    open_tuples: set[int] = set()  # a recursive alias leads back to one
    return leaves.changed(core, change)
