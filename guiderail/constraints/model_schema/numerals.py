"""Patterns for the numbers in a range, for where a number is written inside a string."""

from __future__ import annotations

from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from math import ceil, floor, gcd, inf, isinf, lcm, nextafter
from typing import Any

from guiderail.constraints.model_schema.spelling import NOTHING, either
from guiderail.constraints.subschemas import Schema

MOST_PLACES = 30
KEYWORDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
}

_LARGEST = Fraction(10**60 - 1)  # of the numerals in a pattern
_MOST_LISTED = 1000  # multiples, or endings of multiples, that a pattern spells out


def as_written(number: Any) -> Fraction:
    """Return a number's exact value, taking the float 0.1 for a tenth."""
    return Fraction(repr(number) if isinstance(number, float) else number)


@dataclass(frozen=True)
class Range:
    """The numbers between two ends that are multiples of `step`. An open end is not in the range."""

    low: Fraction | None = None
    is_low_open: bool = False
    high: Fraction | None = None
    is_high_open: bool = False
    step: Fraction | None = None

    @classmethod
    def of_schema(cls, schema: Schema) -> Range:
        """Return the numbers that a JSON Schema allows, both as written and when read as floats."""
        numbers = cls(step=Fraction(1) if schema.get("type") == "integer" else None)
        for name, keyword in KEYWORDS.items():
            if keyword in schema and name in ("gt", "lt") and schema.get("type") != "integer":
                inside = nextafter(schema[keyword], inf if name == "gt" else -inf)
                numbers = numbers.narrowed(f"{name[0]}e", inside)
            elif keyword in schema:
                numbers = numbers.narrowed(name, schema[keyword])
        return numbers

    def narrowed(self, name: str, number: Any) -> Range:
        """Return the range with one more constraint: "gt", "ge", "lt", "le" or "multiple_of"."""
        if isinstance(number, float | Decimal) and isinf(number):
            return self
        value, is_open = as_written(number), name in ("gt", "lt")
        if name == "multiple_of":
            other = self.step or abs(value)
            step = Fraction(lcm(value.numerator, other.numerator), gcd(value.denominator, other.denominator))
            return replace(self, step=step)
        if name in ("gt", "ge") and (self.low is None or (value, is_open) > (self.low, self.is_low_open)):
            return replace(self, low=value, is_low_open=is_open)
        if name in ("lt", "le") and (self.high is None or (value, self.is_high_open) < (self.high, is_open)):
            return replace(self, high=value, is_high_open=is_open)
        return self

    def counts(self, unit: Fraction) -> tuple[int, int]:
        """Return the least and the greatest whole number of units that is between the ends."""
        low = -_LARGEST if self.low is None else max(self.low, -_LARGEST)
        high = _LARGEST if self.high is None else min(self.high, _LARGEST)
        first = floor(low / unit) + 1 if self.is_low_open else ceil(low / unit)
        return first, ceil(high / unit) - 1 if self.is_high_open else floor(high / unit)

    @property
    def is_empty(self) -> bool:
        if self.low is None or self.high is None:
            return False
        if self.step:
            first, last = self.counts(self.step)
            return first > last and max(abs(self.low), abs(self.high)) <= _LARGEST
        return self.low > self.high or (self.low == self.high and (self.is_low_open or self.is_high_open))

    def keywords(self) -> Schema:
        """Return the range in JSON Schema's words. An end that no float spells is moved inward."""
        written: Schema = {}
        for end, is_open, side in (self.low, self.is_low_open, "g"), (self.high, self.is_high_open, "l"):
            if end is not None:
                number = _json_number(end)
                if as_written(number) != end:
                    is_open = (as_written(number) < end) == (side == "g")
                written[KEYWORDS[side + ("t" if is_open else "e")]] = number
        return written | ({"multipleOf": _json_number(self.step)} if self.step else {})

    def pattern(self, places: int = MOST_PLACES) -> str | None:
        """Return the numerals of up to `places` decimal places, or None if the step has no pattern."""
        unit = Fraction(1, 10**places)
        first, last = self.counts(unit)
        pattern = either(
            [
                f"-{negative}"
                if (negative := magnitudes(max(-last, 1), -first, places)) != NOTHING
                else NOTHING,
                magnitudes(max(first, 0), last, places),
            ]
        )
        if self.step is None or (unit / self.step).denominator == 1 or pattern == NOTHING:
            return pattern
        multiples = _endings(self.step) or self._listed(self.step)
        return multiples and rf"(?={multiples}(?![\d.])){pattern}(?![\d.])"

    def _listed(self, step: Fraction) -> str | None:
        first, last = self.counts(step)
        if last - first >= _MOST_LISTED:
            return None
        parts = [(count < 0, *_digits(abs(count) * step)) for count in range(first, last + 1)]
        return either("-" * is_negative + whole + _exactly(rest) for is_negative, whole, rest in parts)


def _json_number(number: Fraction) -> int | float:
    return int(number) if number.denominator == 1 else float(number)


def _digits(number: Fraction) -> tuple[str, str]:
    """Return the digits before the point, and those after it without trailing zeros."""
    whole, rest = divmod(floor(number * 10**MOST_PLACES), 10**MOST_PLACES)
    return str(whole), str(rest).zfill(MOST_PLACES).rstrip("0")


def _exactly(decimals: str) -> str:
    return rf"\.{decimals}0*" if decimals else r"(?:\.0+)?"


def _endings(step: Fraction) -> str | None:
    """Return the multiples of a step that divides a power of ten, which their last digits give away."""
    powers = range(-MOST_PLACES, MOST_PLACES)
    power = next((each for each in powers if Fraction(10) ** each % step == 0), None)
    if power is None or (count := int(Fraction(10) ** power / step)) > _MOST_LISTED:
        return None
    options = []
    for whole, rest in (_digits(number * step) for number in range(count)):
        if power > 0:
            options.append(rf"(?:\d*{whole.zfill(power)}|{whole}){_exactly(rest)}")
        else:
            free = rf"\d{{{-power}}}"
            options.append(rf"\d+\.{free}{rest[-power:]}0*" if rest else rf"\d+(?:\.\d{{0,{-power}}}0*)?")
    return "-?" + either(options)


def split_range(low: int, high: int, unit: int) -> list[tuple[int, int, int, int]]:
    """Cut a range into at most three parts, each a range of whole units with a range of what is left over."""
    (first, low_rest), (last, high_rest) = divmod(low, unit), divmod(high, unit)
    if first >= last:
        return [(first, first, low_rest, high_rest)] if low <= high else []
    before = [(first, first, low_rest, unit - 1)] if low_rest else []
    after = [(last, last, 0, high_rest)] if high_rest < unit - 1 else []
    first, last = first + len(before), last - len(after)
    return [*before, *[(first, last, 0, unit - 1)] * (first <= last), *after]


def digit_strings(low: int, high: int, width: int, *, may_stop: bool = False) -> str:
    """Return the strings of `width` digits in a range. With `may_stop`, zeros at the end can be left off."""
    if low == 0 and high in (0, 10**width - 1):
        return (r"\d" if high else "0") + (f"{{1,{width}}}" if may_stop else f"{{{width}}}") * (width > 1)
    options = []
    for first, last, rest_low, rest_high in split_range(low, high, 10 ** (width - 1)):
        rest = digit_strings(rest_low, rest_high, width - 1, may_stop=may_stop) if width > 1 else ""
        rest = f"(?:{rest})?" if rest and may_stop and not rest_low else rest
        options.append((str(first) if first == last else f"[{first}-{last}]") + rest)
    return options[0] if len(options) == 1 else either(options)


def integers(low: int, high: int) -> str:
    """Return the numerals from `low` to `high`, neither of which is negative, without leading zeros."""
    options, whole_widths = [], []
    for width in range(len(str(low)), len(str(high)) + 1) if low <= high else ():
        least, most = 10 ** (width - 1) * (width > 1), 10**width - 1
        if width > 1 and low <= least and most <= high:
            whole_widths.append(width)
        else:
            options.append(digit_strings(max(low, least), min(high, most), width))
    if whole_widths:
        options.append(rf"[1-9]\d{{{whole_widths[0] - 1},{whole_widths[-1] - 1}}}")
    return either(options)


def magnitudes(low: int, high: int, places: int) -> str:
    """Return the unsigned numerals in a range whose ends are counted in units of the last decimal place."""
    if not places:
        return integers(low, high)
    return either(
        integers(first, last)
        + rf"(?:\.{digit_strings(rest_low, rest_high, places, may_stop=True)})"
        + "?" * (not rest_low)
        for first, last, rest_low, rest_high in split_range(low, high, 10**places)
    )
