"""Patterns for the dates, clock readings and offsets in a range, as ISO 8601 writes them.

Each range is cut into a ragged start, a run of whole units and a ragged end, and the ragged parts are cut
again by the next smaller unit. No pattern has a lookaround, so the compiler need not build an automaton.
Ranges include both their ends.
"""

from __future__ import annotations

from calendar import isleap, monthrange
from datetime import date

from guiderail.constraints.model_schema.numerals import digit_strings, split_range
from guiderail.constraints.model_schema.spelling import NOTHING, either

# Lengths of time are whole microseconds.
SECOND = 10**6
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_COMMON_YEAR = 2001


def dates(first: date, last: date) -> str:
    if first > last:
        return NOTHING
    if first.year == last.year:
        return f"{first.year:04}-{_days_of_a_year(first, last)}"
    options = [dates(first, date(first.year, 12, 31)), dates(date(last.year, 1, 1), last)]
    low, high = first.year + 1, last.year - 1
    if low <= high:
        any_day = _days_of_a_year(date(_COMMON_YEAR, 1, 1), date(_COMMON_YEAR, 12, 31))
        options.append(f"{digit_strings(low, high, 4)}-{any_day}")
        leap_years = [f"{year:04}" for year in range(400, high + 1, 400) if year >= low]
        for early, late, least, most in split_range(low, high, 100):
            if endings := [f"{year:02}" for year in range(max(least, 1), most + 1) if isleap(year)]:
                leap_years.append(digit_strings(early, late, 2) + either(endings))
        options += [f"{either(leap_years)}-02-29"] * bool(leap_years)
    return either(options)


def _days_of_a_year(first: date, last: date) -> str:
    months_by_days: dict[tuple[int, int], list[str]] = {}
    for month in range(first.month, last.month + 1):
        start = first.day if month == first.month else 1
        end = last.day if month == last.month else monthrange(first.year, month)[1]
        months_by_days.setdefault((start, end), []).append(f"{month:02}")
    return either(f"{either(months)}-{digit_strings(*days, 2)}" for days, months in months_by_days.items())


def clocks(low: int, high: int, decimals: int, *, needs_seconds: bool = False) -> str:
    """Return the readings hh:mm:ss with up to `decimals` decimal places, which is at least six."""

    def fraction(least: int, most: int) -> str:
        is_any = most - least == SECOND - 1
        digits = rf"\d{{1,{decimals}}}" if is_any else digit_strings(least, most, 6, may_stop=True)
        return rf"(?:\.{digits})" + "?" * (not least)

    def fields(least: int, most: int, unit: int) -> str:
        options = []
        for first, last, rest_low, rest_high in split_range(least, most, unit):
            if unit == SECOND:
                rest = fraction(rest_low, rest_high)
            else:
                rest = f":{fields(rest_low, rest_high, unit // 60)}"
            may_end = unit == MINUTE and not (rest_low or needs_seconds)
            options.append(digit_strings(first, last, 2) + (f"(?:{rest})?" if may_end else rest))
        return either(options)

    return fields(low, high, HOUR)


def dates_with_clocks(low: int, high: int, decimals: int) -> str:
    """The ends are counted from the start of the year 1."""
    return either(
        f"{dates(day_at(first), day_at(last))}[Tt ]{clocks(rest_low, rest_high, decimals)}"
        for first, last, rest_low, rest_high in split_range(low, high, DAY)
    )


def day_at(count: int) -> date:
    """Return the day that is `count` days after the first of the year 1."""
    return date.fromordinal(count + 1)


def offsets(low: int, high: int) -> str:
    """The ends are in minutes."""
    options = ["[Zz]"] * (low <= 0 <= high)
    for sign, least, most in ("[+]", max(low, 0), high), ("-", max(-high, 0), -low):
        for first, last, rest_low, rest_high in split_range(least, most, 60):
            options.append(f"{sign}{digit_strings(first, last, 2)}:{digit_strings(rest_low, rest_high, 2)}")
    return either(options)
