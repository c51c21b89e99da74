"""What is most likely wrong with a schema that is well formed: it has no value, or a keyword is misspelt."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from guiderail.constraints.schema_text import pointer_of
from guiderail.errors import ConstraintError
from guiderail.syntax.schema.cases import ArrayCase, ObjectCase, Schema
from guiderail.syntax.schema.dialects import KEYWORDS
from guiderail.syntax.schema.logic import Logic
from guiderail.syntax.schema.objects import value_of

_KNOWN = frozenset().union(*KEYWORDS.values()) | {"then", "else", "minContains", "maxContains"}
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
_DATA = ("enum", "const", "default", "examples", "example")
_NEARNESS = 0.8


def no_value_error(root: Schema, logic: Logic) -> ConstraintError:
    """Return the error for a schema with no value, placed at the innermost part that is to blame."""
    path = [root]
    while inner := next(
        (one for one in _needed(path[-1], logic) if one not in path and logic.is_empty(one)), None
    ):
        path.append(inner)
    raw = next((schema.raw for schema in reversed(path) if schema.raw is not None), None)
    if raw is None:
        return ConstraintError("no value is valid under the schema", pointer="")
    pointer = logic.document.pointer(raw)
    keywords = ", ".join([f'"{keyword}"' for keyword in raw if keyword in _KNOWN][:8])
    problem = f"no value is valid under the schema: nothing meets {keywords} at {pointer[:200] or 'the root'}"
    return ConstraintError(problem, pointer=pointer)


def _needed(schema: Schema, logic: Logic) -> list[Schema]:
    """Return the schemas for which a value of this one must have a value."""
    match logic.cases(schema):
        case [ObjectCase() as case]:
            return [*schema.parts, *[value_of(case, name, logic) for name in case.required]]
        case [ArrayCase() as case]:
            places = range(min(case.least, case.prefix_length + 1))
            return [*schema.parts, *[logic.all_of(case.schemas_at(place)) for place in places]]
    return list(schema.parts)


def misspellings(schema: Any, path: tuple[object, ...] = ()) -> Iterator[str]:
    """Yield a line for each unknown keyword that is nearly a known one. The standard has those ignored."""
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key in _BY_NAME and isinstance(value, dict):
            for name, inner in value.items():
                yield from misspellings(inner, (*path, key, name))
        elif key not in _KNOWN:
            place = pointer_of((*path, key))
            for meant in get_close_matches(key[:40], _KNOWN, 1, _NEARNESS):
                yield f'"{key}" at {place} is no keyword, and has no effect: is it "{meant}"?'
        elif isinstance(value, list) and key not in _DATA:
            for number, inner in enumerate(value):
                yield from misspellings(inner, (*path, key, number))
        elif key not in _DATA:
            yield from misspellings(value, (*path, key))
