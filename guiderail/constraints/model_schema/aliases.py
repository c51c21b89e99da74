"""Lays out an object whose fields are read from alias paths, or from any of several places.

While Pydantic writes the schema, an object has one flat property for each field, as users' own hooks expect,
and a note of where the fields are really read. The finished schema is then rewritten: the object becomes a
union with one layout for each way of choosing among the places. A model is shown the first.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import product
from math import prod
from typing import Any, NamedTuple

from guiderail.constraints import subschemas
from guiderail.constraints.model_schema.checks import Core
from guiderail.constraints.shown import showing
from guiderail.constraints.subschemas import Schema

PATHS = "x-paths"  # the note: pairs of a property and the paths that are tried for it, in order

Path = list[str | int]

_LAYOUT_KEYWORDS = "type", "properties", "required", "additionalProperties"
_MOST_LAYOUTS = 64  # of one object
_MOST_CHARACTERS = 60_000  # in the layouts of all a schema's objects, which bounds the time to compile them
_LENGTHS_TRIED = 8  # of an array that is indexed from its end


class _Member(NamedTuple):
    path: Path
    schema: Any
    is_required: bool


def paths_of(name: str, field: Core, *, by_alias: bool, by_name: bool) -> list[Path]:
    """Return the places from which Pydantic tries to read a field, in order."""
    alias = field.get("validation_alias") if by_alias else None
    if alias is None:
        return [[name]]
    paths: list[Path] = (
        [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
    )
    return [*paths, [name]] if by_name and [name] not in paths else paths


def most_layouts(root: Schema) -> int:
    """Return how many layouts each object of a schema can afford."""
    size = sum(len(str(part["properties"])) for part in subschemas.parts(root) if PATHS in part)
    return min(_MOST_CHARACTERS // max(size, 1), _MOST_LAYOUTS)


def laid_out(flat: Schema, most: int) -> Schema:
    """Return an object's schema with its properties where its note says that they are read.

    If that takes more than `most` layouts, the fields choose together: all their first places, or all their
    second, and so on.
    """
    if PATHS not in flat:
        return flat
    noted = dict(flat[PATHS])
    choices: list[list[Path]] = [noted.get(key, [[key]]) for key in flat["properties"]]
    ranks: Iterable[tuple[int, ...]] = product(*[range(len(paths)) for paths in choices])
    if prod(map(len, choices)) > most:
        longest = max(map(len, choices))
        ranks = [tuple(min(rank, len(paths) - 1) for paths in choices) for rank in range(longest)]
    layouts = [_layout(flat, choices, each) for each in ranks if not _is_shadowed(choices, each)]
    rest = {key: value for key, value in flat.items() if key not in (*_LAYOUT_KEYWORDS, PATHS)}
    if len(layouts) == 1:
        return layouts[0] | rest
    return showing({"type": "object", "anyOf": layouts}, layouts[0]) | rest


def _is_shadowed(choices: list[list[Path]], ranks: tuple[int, ...]) -> bool:
    """Whether a field could find a value at a place that it tries before the one chosen for it."""

    def may_overlap(one: Path, other: Path) -> bool:
        return all(a == b or isinstance(a, int) for a, b in zip(one, other, strict=False))

    chosen = [paths[rank] for paths, rank in zip(choices, ranks, strict=True)]
    passed = [path for paths, rank in zip(choices, ranks, strict=True) for path in paths[:rank]]
    return any(may_overlap(one, other) for one in passed for other in chosen)


def _layout(flat: Schema, choices: list[list[Path]], ranks: tuple[int, ...]) -> Schema:
    others, required = flat.get("additionalProperties"), flat.get("required", ())
    members = [
        _Member(paths[rank], schema, key in required)
        for (key, schema), paths, rank in zip(flat["properties"].items(), choices, ranks, strict=True)
    ]
    layout = _object(members, forbids_extras=others is False)
    unused = [path[0] for paths in choices for path in paths if path[0] not in layout["properties"]]
    if others not in (None, False):  # an extra key must not be one that a field reads
        layout["properties"] |= dict.fromkeys(unused, False)
    if others is not None or unused:
        layout["additionalProperties"] = False if others is None else others
    return layout


def _by_first_step(members: list[_Member]) -> dict[Any, list[_Member]]:
    groups: dict[Any, list[_Member]] = {}
    for member in members:
        groups.setdefault(member.path[0], []).append(member._replace(path=member.path[1:]))
    return groups


def _value(members: list[_Member], *, forbids_extras: bool) -> Any:
    """Return the schema of a value that is, or holds, all the members."""
    parts = [member.schema for member in members if not member.path]
    deeper = [member for member in members if member.path]
    if forbids_extras and deeper and not parts and not any(member.is_required for member in deeper):
        # A key in which no field finds its value counts as an extra, so one of them must be there.
        first = [[each._replace(is_required=each is member) for each in deeper] for member in deeper]
        options = [_value(each, forbids_extras=False) for each in first]
        return options[0] if len(options) == 1 else {"anyOf": options}
    if keyed := [member for member in deeper if isinstance(member.path[0], str)]:
        parts.append(_object(keyed, forbids_extras=False))
    if indexed := [member for member in deeper if isinstance(member.path[0], int)]:
        parts.append(_array(indexed))
    return parts[0] if len(parts) == 1 else {"allOf": parts}


def _object(members: list[_Member], *, forbids_extras: bool) -> Schema:
    groups = _by_first_step(members)
    properties = {key: _value(group, forbids_extras=forbids_extras) for key, group in groups.items()}
    required = [key for key, group in groups.items() if any(member.is_required for member in group)]
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _array(members: list[_Member]) -> Schema:
    groups = _by_first_step(members)

    def length_for(indexes: Iterable[int]) -> int:
        return max((index + 1 if index >= 0 else -index for index in indexes), default=0)

    def items(length: int) -> list[Any]:
        places = [groups.get(place, []) + groups.get(place - length, []) for place in range(length)]
        return [_value(each, forbids_extras=False) if each else {} for each in places]

    least = length_for(index for index, group in groups.items() if any(each.is_required for each in group))
    full = length_for(groups)
    if min(groups) >= 0:
        return {"type": "array", "prefixItems": items(full), "minItems": least}
    # No keyword counts from the end of an array, so each length has a schema of its own.
    options = [
        {"type": "array", "minItems": length, "maxItems": length}
        | ({"prefixItems": items(length)} if length else {})
        for length in range(least, full + _LENGTHS_TRIED)
    ]
    if len(groups) == 1:  # an array of any length will do if all its items are like the one that is read
        options.insert(0, {"type": "array", "items": items(full)[0], "minItems": least})
    return showing({"anyOf": options}, options[0 if len(groups) == 1 else full - least])
