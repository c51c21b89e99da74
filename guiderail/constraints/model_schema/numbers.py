"""The schemas of the numeric types: int, float, Decimal, Fraction, complex and ByteSize."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction
from math import isinf

from pydantic import ByteSize

from guiderail.constraints.model_schema.checks import BOUNDS, Core, checks_on
from guiderail.constraints.model_schema.numerals import MOST_PLACES, Range
from guiderail.constraints.model_schema.spelling import (
    NOTHING,
    any_of,
    either,
    in_any_case,
    matching,
    strings_matching,
)
from guiderail.constraints.subschemas import Schema
from guiderail.errors import ConstraintError

_FLOAT_DIGITS = 15  # a float keeps every number of this many digits
_DECIMAL_DIGITS = 28  # the precision in which Python takes the remainder of a Decimal
_LARGEST_DENOMINATOR = 100  # of a bounded Fraction: each denominator needs its own range of numerators


def _range_of(leaf: Core) -> Range:
    numbers, is_float = Range(), leaf["type"] == "float"
    for name, value, function in checks_on(leaf, (*BOUNDS, "multiple_of")):
        is_inexact = (is_float or isinstance(value, float)) and not isinf(value)
        if function and is_inexact and name == "multiple_of":
            if Fraction(float(value)) != Fraction(str(value)):
                raise ConstraintError(
                    f"after a validator or on a union, Pydantic tests multiple_of={value} with Python's %, "
                    "which refuses most multiples; put the constraint directly on the float"
                )
        elif function and is_inexact and not is_float:
            value = Fraction(value)  # Python compares a float by its binary value
        elif function and is_inexact and float(value) != value:
            name = name[0] + ("t" if (float(value) < value) == (name[0] == "g") else "e")
            value = float(value)
        numbers = numbers.narrowed(name, value)
    return numbers


def _numbers(kind: str, numbers: Range) -> list[Schema]:
    return [] if numbers.is_empty else [{"type": kind} | numbers.keywords()]


def _below(numbers: Range, size: int | Fraction) -> Range:
    return numbers.narrowed("gt", -size).narrowed("lt", size)


def integer_schema(leaf: Core) -> Schema:
    numbers = _range_of(leaf)
    return any_of(_numbers("integer", numbers), {"type": "integer"} | numbers.keywords())


def float_schema(leaf: Core) -> Schema:
    numbers = _range_of(leaf)
    # A longer multiple would be rounded to a float that is not one.
    exact = _below(numbers, 10**_FLOAT_DIGITS) if numbers.step else numbers
    return any_of(_numbers("number", exact), {"type": "number"} | numbers.keywords())


def decimal_schema(leaf: Core) -> Schema:
    """A Decimal is a number or a string. Pydantic reads the number as a float, so it has fewer digits."""
    numbers = _range_of(leaf)
    digits, places = (
        min((check.value for check in checks_on(leaf, (name,))), default=None)
        for name in ("max_digits", "decimal_places")
    )
    shown = {"type": "number"} | numbers.keywords()
    if numbers.step:
        numbers = _below(numbers, numbers.step * 10 ** (_DECIMAL_DIGITS - 1))
    if digits is None and places is None:
        return any_of([*_numbers("number", numbers), *strings_matching(numbers.pattern())], shown)

    options: list[Schema] = []
    patterns = []
    # The ways to share the digits between the two sides of the point.
    most_places = min(each for each in (digits, places, MOST_PLACES) if each is not None)
    for after in range(most_places + 1) if places is None else [most_places]:
        share = numbers if digits is None else _below(numbers, 10 ** (digits - after))
        # A zero without a point has one digit before it, and 0.0 has none.
        needs_point = digits == after
        if (pattern := share.pattern(after)) and pattern != NOTHING:
            patterns.append(r"(?!0$)" * needs_point + pattern)
        share = share.narrowed("multiple_of", Fraction(1, 10 ** min(after, _FLOAT_DIGITS)))
        for part in [share.narrowed("gt", 0), share.narrowed("lt", 0)] if needs_point else [share]:
            options += _numbers("number", part)
    if places is not None:
        shown = {"multipleOf": float(f"1e-{places}")} | shown
    return any_of([*options, *strings_matching(either(patterns))], shown)


def fraction_schema(leaf: Core) -> Schema:
    numbers = _range_of(leaf)
    patterns = [numbers.pattern() or NOTHING]
    if numbers == Range():
        patterns.append(r"-?\d{1,60}/[1-9]\d{0,59}")
    elif numbers.step is None:
        for denominator in range(1, _LARGEST_DENOMINATOR + 1):
            first, last = numbers.counts(Fraction(1, denominator))
            if (numerators := Range(Fraction(first), high=Fraction(last)).pattern(0)) != NOTHING:
                patterns.append(f"{numerators}/{denominator}")
    shown = {"type": ["number", "string"], "format": "fraction"} | numbers.keywords()
    return any_of([*_numbers("number", numbers), *strings_matching(either(patterns))], shown)


def complex_schema(*, is_strict: bool) -> Schema:
    part = r"\d{1,60}(?:\.\d{1,30})?(?:[Ee][+-]?\d\d?)?"
    text = matching(rf"-?{part}(?:j|[+-]{part}j)?")
    return any_of([text] if is_strict else [text, {"type": "number"}], {"type": "string", "format": "a+bj"})


def byte_size_schema(leaf: Core) -> Schema:
    """A ByteSize is a count of bytes, or a string such as "1.5 GiB"."""
    sizes = _range_of(leaf).narrowed("ge", 0)
    low, high = sizes.counts(Fraction(1))
    patterns = []
    for size in sorted(set(ByteSize.byte_sizes.values())) if sizes.step is None else ():
        unit = Fraction(size)
        counts = Range(low / unit, high=high / unit)
        # The size is computed in floats and rounded down, so a count with a point may come out a byte short.
        numerals = [counts.pattern(0), replace(counts, low=(low + bool(low)) / unit).pattern(3)]
        names = either(in_any_case(name) for name, each in ByteSize.byte_sizes.items() if each == size)
        if (count := either(filter(None, numerals))) != NOTHING:
            patterns.append(f"{count}(?: ?{names})" + "?" * (size == 1))
    shown = {"type": ["integer", "string"], "format": "byte-size"} | sizes.keywords()
    return any_of([*_numbers("integer", sizes), *strings_matching(either(patterns))], shown)
