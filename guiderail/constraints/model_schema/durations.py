"""The schema of a timedelta: an ISO 8601 duration, or hh:mm:ss.

A duration is a sum, and the sums within a range have no small pattern. So under a bound, only the first unit
may hold more than one of the unit above it: PT90M and PT1H30M are allowed, and PT1H90M is not. Such a text is
a numeral in mixed bases, whose range is cut up unit by unit like that of any other numeral.
"""

from __future__ import annotations

from datetime import timedelta
from fractions import Fraction

from guiderail.constraints.model_schema.checks import Core
from guiderail.constraints.model_schema.moments import bounds_of, shown_bounds
from guiderail.constraints.model_schema.numerals import Range, integers, magnitudes, split_range
from guiderail.constraints.model_schema.readings import DAY, HOUR, MINUTE, SECOND, clocks
from guiderail.constraints.model_schema.spelling import NOTHING, any_of, either, matching
from guiderail.constraints.subschemas import Schema

# Each unit's letter and its length in microseconds. Pydantic gives a month 30 days, and a year 365.
_Unit = tuple[str, int]
_SECOND, _MINUTE, _HOUR, _DAY = ("S", SECOND), ("M", MINUTE), ("H", HOUR), ("D", DAY)
_WEEK, _MONTH, _YEAR = ("W", 7 * DAY), ("M", 30 * DAY), ("Y", 365 * DAY)
_OF_A_DAY = _HOUR, _MINUTE, _SECOND
_UNIT_SEQUENCES = (
    (_YEAR, _DAY, *_OF_A_DAY),
    (_YEAR, _MONTH),
    (_MONTH, _DAY),
    (_WEEK, _DAY),
    (_DAY, *_OF_A_DAY),
    *[_OF_A_DAY[first:] for first in range(len(_OF_A_DAY))],
)
_LONGEST = 99_999 * 365 * DAY
_LONGEST_ON_A_CLOCK = 100 * HOUR - 1
_LONGEST_IN_HOURS = 999_999_999 * SECOND  # Pydantic adds up what follows the T in 32 bits

_COUNT, _DECIMALS = r"\d{1,5}", r"\.\d{1,6}"
_AFTER_T = (
    rf"(?:{_COUNT}H)?(?:{_COUNT}M)?(?:\d{{1,9}}(?:{_DECIMALS})?S)?"
    rf"|{_COUNT}{_DECIMALS}H|(?:{_COUNT}H)?{_COUNT}{_DECIMALS}M"
)
_ISO = rf"P(?:{_COUNT}Y)?(?:{_COUNT}M)?(?:{_COUNT}W)?(?:\d{{1,8}}D)?(?:T(?:{_AFTER_T}))?"
_CLOCK = rf"\d\d:[0-5]\d:[0-5]\d(?:{_DECIMALS})?"


def duration_schema(leaf: Core) -> Schema:
    bounds, allowed = bounds_of(leaf), Range()
    for name, value, _ in bounds:
        allowed = allowed.narrowed(name, value // timedelta(microseconds=1))
    low, high = allowed.counts(Fraction(1))
    if bounds:
        signed = ("-", _between(max(-high, 1), -low)), ("", _between(max(low, 0), high))
        pattern = either(sign + lengths for sign, lengths in signed if lengths != NOTHING)
    else:
        pattern = f"-?(?:{_ISO}|{_CLOCK})"
    options = [] if pattern == NOTHING else [matching(f"{pattern}(?<![PT])")]  # a unit must follow P and T
    return any_of(options, {"type": "string", "format": "duration"} | shown_bounds(bounds))


def _between(low: int, high: int) -> str:
    """Return the durations without a sign that are from `low` to `high` microseconds long."""
    options = []
    for units in _UNIT_SEQUENCES:
        start, longest = ("PT", _LONGEST_IN_HOURS) if units[0] in _OF_A_DAY else ("P", _LONGEST)
        if (counts := _counts(low, min(high, longest), units)) != NOTHING:
            options.append(start + counts)
    options.append(clocks(low, min(high, _LONGEST_ON_A_CLOCK), 6, needs_seconds=True))
    return either(options)


def _counts(low: int, high: int, units: tuple[_Unit, ...]) -> str:
    """Return the counts of the units whose sum is in the range. A count of zero can be left out."""
    if low > high:
        return NOTHING
    if not units:
        return NOTHING if low else ""
    (letter, size), smaller = units[0], units[1:]
    if units[0] == _SECOND:
        return f"(?:{magnitudes(low, high, 6)}S)" + "?" * (not low)
    options = []
    for first, last, rest_low, rest_high in split_range(low, high, size):
        if (rest := _counts(rest_low, rest_high, smaller)) != NOTHING:
            if units[0] == _DAY and smaller:
                rest = f"(?:T{rest})" + "?" * (not rest_low)
            options.append(f"(?:{integers(first, last)}{letter})" + "?" * (not first) + rest)
    return either(options)
