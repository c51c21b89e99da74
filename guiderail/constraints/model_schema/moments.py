"""The schemas of date, time and datetime.

Pydantic compares instants when the value and its bound both have an offset, and otherwise what their clocks
read. So near a bound that has an offset, the readings are cut into stretches, each with the range of offsets
that keeps it valid. The cuts are exact for the offsets that places on Earth keep.
"""

from __future__ import annotations

from datetime import UTC, date, datetime, time, timedelta, timezone
from itertools import pairwise
from typing import Any, NamedTuple

from pydantic_core import SchemaValidator, to_jsonable_python

from guiderail.constraints.model_schema import readings
from guiderail.constraints.model_schema.checks import BOUNDS, Check, Core, checks_on
from guiderail.constraints.model_schema.readings import DAY, MINUTE
from guiderail.constraints.model_schema.spelling import NOTHING, NoValue, any_of, either, strings_matching
from guiderail.constraints.subschemas import Schema

_MICROSECOND = timedelta(microseconds=1)
_LAST_MOMENT = (datetime.max - datetime.min) // _MICROSECOND
# Offsets are in minutes.
_WIDEST_OFFSET = 24 * 60 - 1
_CIVIL_OFFSETS = (*range(-720, 841, 60), -570, -210, -150, 210, 270, 330, 345, 390, 525, 570, 630, 765, 825)
# "Now" is rounded to this, so that the schema stays the same for a while and is not compiled every time.
_NOW_STEP = timedelta(minutes=10)
_SHOWN_BOUNDS = {
    "ge": "formatMinimum",
    "gt": "formatExclusiveMinimum",
    "le": "formatMaximum",
    "lt": "formatExclusiveMaximum",
}


class _Edge(NamedTuple):
    """The first or the last moment that a bound allows. Lengths of time are whole microseconds.

    Attributes:
        reading: What the bound's own clock reads, since the start of the year 1 or, for a time, of the day.
    """

    reading: int
    offset: int | None
    is_lower: bool


def bounds_of(leaf: Core) -> list[Check]:
    """Return the bounds as values of the leaf's own type, which a bound that was given as a string is not."""
    plain: Any = {"type": leaf["type"]}
    read = SchemaValidator(plain).validate_python
    return [check._replace(value=read(check.value)) for check in checks_on(leaf, BOUNDS)]


def shown_bounds(bounds: list[Check]) -> Schema:
    return {_SHOWN_BOUNDS[check.name]: to_jsonable_python(check.value) for check in bounds}


def date_schema(leaf: Core) -> Schema:
    written: Schema = {"type": "string", "format": "date"}
    if not (bounds := bounds_of(leaf) + _bounds_of_now(leaf)):
        return written
    pattern = _midnights(*_between(_edges(bounds), _LAST_MOMENT))
    return any_of(strings_matching(pattern), written | shown_bounds(bounds))


def clock_schema(leaf: Core, *, is_strict: bool) -> Schema:
    """Return the schema of a time or a datetime."""
    kind, zone = leaf["type"], leaf.get("tz_constraint")
    bounds = bounds_of(leaf) + _bounds_of_now(leaf)
    may_be_local, may_have_offset = zone in (None, "naive"), zone != "naive"
    for check in bounds:
        if check.function:  # a late check is Python's comparison, which cannot mix the two kinds
            may_be_local &= check.value.utcoffset() is None
            may_have_offset &= check.value.utcoffset() is not None
    if not (may_be_local or may_have_offset):
        raise NoValue("Python cannot compare a time that has an offset with one that has none")

    decimals = 6 if leaf.get("microseconds_precision") == "error" else 9
    write = readings.clocks if kind == "time" else readings.dates_with_clocks
    edges, end = _edges(bounds), DAY - 1 if kind == "time" else _LAST_MOMENT
    endings: dict[tuple[int, int], list[str]] = {}  # what may follow each stretch of readings
    if may_be_local:
        endings[_between(edges, end)] = [""]
    if may_have_offset:
        fixed = zone // 60 if isinstance(zone, int) else None
        for stretch, offsets in _stretches(edges, end, fixed):
            endings.setdefault(stretch, []).append(offsets)
    options = [write(*each, decimals) + either(ends) for each, ends in endings.items() if each[0] <= each[1]]
    if kind == "datetime" and may_be_local and not is_strict:
        options.append(_midnights(*_between(edges, end)))
    name = ("date-time" if kind == "datetime" else "time") + "-local" * may_be_local
    return any_of(
        strings_matching(either(options)), {"type": "string", "format": name} | shown_bounds(bounds)
    )


def _bounds_of_now(leaf: Core) -> list[Check]:
    """Return the bound of a type such as `PastDate` or `FutureDatetime`, as of this call."""
    if "now_op" not in leaf:
        return []
    seconds, is_past = leaf.get("now_utc_offset"), leaf["now_op"] == "past"
    now = datetime.now(UTC).astimezone(None if seconds is None else timezone(timedelta(seconds=seconds)))
    if leaf["type"] == "date":
        return [Check("lt" if is_past else "gt", now.date())]
    now -= (now.replace(tzinfo=None) - datetime.min) % _NOW_STEP
    # A future moment must still be one when the reply is complete, so it is at least a whole step away.
    return [Check("lt", now) if is_past else Check("ge", now + 2 * _NOW_STEP)]


def _edges(bounds: list[Check]) -> list[_Edge]:
    edges = []
    for name, value, _ in bounds:
        if isinstance(value, time):
            moment = datetime.combine(date.min, value)
        else:
            moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        reading = (
            (moment.replace(tzinfo=None) - datetime.min) // _MICROSECOND + (name == "gt") - (name == "lt")
        )
        offset = None if type(value) is date else value.utcoffset()
        edges.append(_Edge(reading, None if offset is None else offset // _MICROSECOND, name in ("gt", "ge")))
    return edges


def _between(edges: list[_Edge], end: int) -> tuple[int, int]:
    """Return the first and the last reading that are valid when offsets play no part."""
    low = max((edge.reading for edge in edges if edge.is_lower), default=0)
    return low, min((edge.reading for edge in edges if not edge.is_lower), default=end)


def _midnights(low: int, high: int) -> str:
    """Return the dates whose first moment is in a range."""
    first, last = -(-low // DAY), high // DAY
    return readings.dates(readings.day_at(first), readings.day_at(last)) if first <= last else NOTHING


def _stretches(edges: list[_Edge], end: int, fixed: int | None) -> list[tuple[tuple[int, int], str]]:
    """Return ranges of readings, each with the pattern of the offsets that are valid all through it."""
    low, high = _between([edge for edge in edges if edge.offset is None], end)
    instants = [(reading - offset, is_lower) for reading, offset, is_lower in edges if offset is not None]
    own = [edge.offset // MINUTE for edge in edges if edge.offset is not None]
    exact = [*_CIVIL_OFFSETS, *own, -_WIDEST_OFFSET, _WIDEST_OFFSET] if fixed is None else [fixed]
    cuts = {instant + (not is_lower) + offset * MINUTE for instant, is_lower in instants for offset in exact}
    stretches = []
    for first, after in pairwise([low, *sorted(cut for cut in cuts if low < cut <= high), high + 1]):
        most = min([max(exact), *[(first - instant) // MINUTE for instant, is_lower in instants if is_lower]])
        least = max(
            [
                min(exact),
                *[-((instant - after + 1) // MINUTE) for instant, is_lower in instants if not is_lower],
            ]
        )
        if least <= most:
            stretches.append(((first, after - 1), readings.offsets(least, most)))
    return stretches
