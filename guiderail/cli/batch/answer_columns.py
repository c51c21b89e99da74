"""Spreads an answer over a table's columns: a record's field `NAME` goes in the column `answer.NAME`.

The columns come from the schema, since the header is written before the first answer. A record within a
record is spread too, as `answer.a.b`. Every other value takes one cell, as JSON if it is a list or a map.

Nothing is lost. If a record may also have keys that the schema does not name, or may be something other than
a record, it keeps a column of its own, which takes whatever its fields' columns do not.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from guiderail.cli.batch.rows.header import unused
from guiderail.constraints.subschemas import Schema, target

Keys = tuple[str, ...]
"""The keys that lead from an answer to one of its values. The answer itself has none."""

Fields = Mapping[str, Keys]
"""The answer's columns in order, each with the place of its value."""

WHOLE: Fields = {"answer": ()}

_DEEPEST = 8
_MOST_COLUMNS = 1000  # a few definitions that refer to each other can stand for millions of fields
_COMBINING = ("allOf", "anyOf", "oneOf", "then", "else")
_OPENING = (  # with any of these, an object may have keys that are not among its `properties`
    *("additionalProperties", "unevaluatedProperties", "patternProperties", "propertyNames", "minProperties"),
    *("dependencies", "dependentRequired", "dependentSchemas", "if", "not", "const", "enum"),
    *("$dynamicRef", "$recursiveRef"),
)


def fields_of(schema: Any, *, is_exact: bool, has_tools: bool) -> Fields:
    """With `is_exact`, an object is open unless it says otherwise. With tools, an answer may be calls."""
    for depth in range(_DEEPEST, -1, -1):
        places = [*islice(_Walk(schema, is_exact, depth).places([schema], (), set()), _MOST_COLUMNS + 1)]
        if len(places) <= _MOST_COLUMNS:
            break
    fields: dict[str, Keys] = {}
    for keys in dict.fromkeys(places + [()] * has_tools):
        fields[unused(".".join(["answer", *keys]), fields)] = keys  # a key may have a dot in it
    return fields


def spread(answer: Any, fields: Fields) -> tuple[dict[str, Any], Any]:
    """Return the answer's cells by their columns, and any part of it that has no column, or else None."""
    columns = {keys: name for name, keys in fields.items()}
    records = {keys[:length] for keys in columns for length in range(len(keys))}
    cells: dict[str, Any] = {}

    def place(value: Any, keys: Keys) -> Any:
        if keys in records and isinstance(value, dict):
            left = {key: place(each, (*keys, key)) for key, each in value.items()}
            value = {
                key: each
                for key, each in left.items()
                if each is not None or not ((*keys, key) in records or (*keys, key) in columns)
            } or None
        if keys not in columns:
            return value
        cells[columns[keys]] = value
        return None

    return cells, place(answer, ())


class _Walk:
    def __init__(self, root: Any, is_exact: bool, depth: int) -> None:
        self._root, self._is_exact, self._depth = root, is_exact, depth

    def places(self, schemas: list[Any], keys: Keys, outer: set[int]) -> Iterator[Keys]:
        """Yield the places of the columns for a value of any of `schemas`.

        `outer` has the ids of the records around it, so that a recursive one is spread only once.
        """
        parts = [*self._parts(schemas)]
        records = [part for part in parts if isinstance(part.get("properties"), dict) and part["properties"]]
        ids = set(map(id, records))
        if not records or ids & outer or len(keys) == self._depth:
            yield keys
            return
        members: dict[str, list[Any]] = {}
        for record in records:
            for name, member in record["properties"].items():
                members.setdefault(name, []).append(member)
        for name, alternatives in members.items():
            yield from self.places(alternatives, (*keys, name), outer | ids)
        is_record = all(self._is_record(each, set()) for each in schemas)
        if not is_record or any(self._is_open(part, members) for part in parts):
            yield keys

    def _parts(self, schemas: list[Any]) -> Iterator[Schema]:
        """Yield the schemas and all that they refer to or combine, in the order written."""
        pending, seen = [*reversed(schemas)], set()
        while pending:
            part = pending.pop()
            if isinstance(part, list):
                pending += reversed(part)
            elif isinstance(part, dict) and id(part) not in seen:
                seen.add(id(part))
                yield part
                pending.append([target(part.get("$ref"), self._root), *map(part.get, _COMBINING)])

    def _is_record(self, schema: Any, within: set[int]) -> bool:
        """Whether the schema surely allows nothing but null, and objects whose properties it lists."""
        if not isinstance(schema, dict) or id(schema) in within:
            return False
        kinds = schema.get("type")
        kinds = kinds if isinstance(kinds, list) else [kinds]
        if kinds == ["null"]:
            return True
        if schema.get("properties") and all(kind in ("object", "null") for kind in kinds):
            return True

        def verdicts(schemas: Any) -> list[bool]:
            each_of = schemas if isinstance(schemas, list) and schemas else [None]
            return [self._is_record(each, within | {id(schema)}) for each in each_of]

        return (
            any(verdicts([target(schema.get("$ref"), self._root)]) + verdicts(schema.get("allOf")))
            or all(verdicts(schema.get("anyOf")))
            or all(verdicts(schema.get("oneOf")))
        )

    def _is_open(self, part: Schema, members: Mapping[str, Any]) -> bool:
        """Whether this part lets an object have keys other than `members`."""
        required, reference = part.get("required"), part.get("$ref")
        return (
            any(part.get(keyword, False) is not False for keyword in _OPENING)
            or (self._is_exact and "properties" in part and "additionalProperties" not in part)
            or (isinstance(required, list) and any(str(name) not in members for name in required))
            or (reference is not None and target(reference, self._root) is None)
        )
