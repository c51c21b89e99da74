"""A number case as an expression whose texts are valid both as written and as `json.loads` reads them.

Rounding to a float keeps order, so a text between two floats' shortest spellings is read as a float between
them. An exclusive bound moves to the next float. A multiple with a fraction has at most 15 digits, which a
float gives back unchanged. No text overflows a float, or has more digits than Python converts to an integer.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from math import inf, nextafter
from typing import TypeVar

from guiderail.automata.charset import CharSet
from guiderail.automata.expression import NOTHING, Concat, Either, Expression, Graph, Repeat, Rule
from guiderail.limits import Limits
from guiderail.syntax.schema.cases import Bound, NumberCase
from guiderail.syntax.schema.emit.magnitudes import DIGIT, MOST_FRACTION_DIGITS, NONZERO, magnitudes
from guiderail.syntax.schema.emit.multiples import multiples
from guiderail.syntax.schema.patterns import Patterns
from guiderail.syntax.schema.scalars import common_step, exact, multipliers

Amount = TypeVar("Amount", Decimal, float)

MOST_DIGITS = 200  # before the point; with a two-digit exponent this is still a float
_WIDEST_EXPONENT = 307
_SMALLEST_PLAIN = Decimal("1e-20")  # a bound nearer to zero is approached with exponents only
_LARGEST = Decimal(repr(sys.float_info.max))
_PLAIN_EXPONENTS = range(-4, 16)  # where `repr` writes no exponent

_E = CharSet.of("eE")
_MINUS, _PLUS, _ZERO = Repeat("-", 0, 1), Repeat("+", 0, 1), Repeat("0", 0, 1)
_FRACTION = Repeat(Concat((".", Repeat(DIGIT, 1, MOST_FRACTION_DIGITS))), 0, 1)
_WHOLE = Either(("0", Concat((NONZERO, Repeat(DIGIT, 0, MOST_DIGITS - 1)))))
_SIGNED_E = Concat((_E, Repeat(CharSet.of("+-"), 0, 1)))
_LONG_EXPONENT = magnitudes("100", str(_WIDEST_EXPONENT), fractions=False, most_digits=None)

INTEGER = Rule(Concat((_MINUS, _WHOLE)), "integer")
NUMBER = Rule(
    Concat(
        (
            _MINUS,
            Either(
                (
                    Concat((_WHOLE, _FRACTION, Repeat(Concat((_SIGNED_E, Repeat(DIGIT, 1, 2))), 0, 1))),
                    Concat((NONZERO, _FRACTION, _SIGNED_E, _LONG_EXPONENT)),
                )
            ),
        )
    ),
    "number",
)


def number_texts(value: float, *, integer: bool) -> list[str]:
    """Return the texts of a listed number."""
    if value % 1:
        return list(dict.fromkeys([repr(value), format(Decimal(repr(value)), "f")]))
    texts = [str(int(value))]
    if not integer and (isinstance(value, float) or abs(value) < 2**53):
        texts.append(repr(float(value)))
    return texts


def emit_number(case: NumberCase, patterns: Patterns) -> Expression:
    """Emit a case that has no exclusions and lists no values."""
    if case.low > case.high:
        return NOTHING
    if case.steps or case.missed_steps:
        step = common_step(case)
        missed = tuple([exact(step) for step in case.missed_steps])
        if step != 1 or missed:
            key = *case.low, *case.high, case.integer, step, missed
            emitted, states = _multiples(*key, patterns.limits)
            patterns.charge(key, states=states)
            return emitted
        return _integers(*case.low, *case.high, not case.integer)
    if case.low.value == -inf and case.high.value == inf:
        return INTEGER if case.integer else NUMBER
    return _integers(*case.low, *case.high, False) if case.integer else _decimals(*case.low, *case.high)


def _signed(
    low: Amount, high: Amount, zero: Amount, unsigned: Callable[[Amount, Amount], Expression]
) -> Expression:
    options = []
    if low <= high and high >= 0:
        options.append(unsigned(max(low, zero), high))
    if low <= high and low < 0:
        options.append(Concat(("-", unsigned(max(_negated(high), zero), _negated(low)))))
    return options[0] if len(options) == 1 else Either(options)


def _negated(amount: Amount) -> Amount:
    """Decimal's minus sign would round to the context's precision."""
    if isinstance(amount, Decimal):
        return amount.copy_negate() if amount else amount
    return -amount


def _whole_magnitudes(low: float, high: float, most_digits: int = MOST_DIGITS) -> Expression:
    most_digits = max(most_digits, len(str(low)) + 1)
    is_open = high == inf or len(str(high)) > most_digits
    return magnitudes(str(low), None if is_open else str(high), fractions=False, most_digits=most_digits)


def _whole_range(low: Bound, high: Bound) -> tuple[float, float]:
    return multipliers(NumberCase(None, low, high), Fraction(1))


@lru_cache(maxsize=512, typed=True)
def _integers(low: float, low_side: int, high: float, high_side: int, may_have_point: bool) -> Expression:
    first, last = _whole_range(Bound(low, low_side), Bound(high, high_side))
    whole = _signed(first, last, 0, _whole_magnitudes)
    if may_have_point:
        exact_range = _signed(max(first, -(2**53)), min(last, 2**53), 0, _whole_magnitudes)
        whole = Either((whole, Concat((exact_range, ".", Repeat("0", 1, MOST_FRACTION_DIGITS)))))
    return Rule(whole, "integer")


def _inward(bound: float, side: int, direction: int) -> Decimal:
    """Return the nearest decimal from which on every text is within the bound, however it is read."""
    if abs(bound) == inf:
        return _LARGEST.copy_sign(Decimal(bound))
    number = float(bound)
    if number * direction < bound * direction or (side and number == bound):
        number = nextafter(number, direction * inf)
    readings = [Decimal(repr(number))]
    if abs(number) >= 2**53:
        readings.append(Decimal(number))
    return max(readings) if direction > 0 else min(readings)


@lru_cache(maxsize=512, typed=True)
def _decimals(low: float, low_side: int, high: float, high_side: int) -> Expression:
    texts = _signed(_inward(low, low_side, 1), _inward(high, high_side, -1), Decimal(0), _decimal_magnitudes)
    if any(2**53 <= abs(bound) < inf for bound in (low, high)):  # integers there are finer than floats
        texts = Either((texts, _integers(low, low_side, high, high_side, False)))
    return Rule(texts, "number")


def _plain(amount: Decimal) -> str:
    text = format(amount.copy_abs(), "f")
    return text.rstrip("0").rstrip(".") if "." in text else text


def _decimal_magnitudes(low: Decimal, high: Decimal) -> Expression:
    options = _with_exponents(low, high)
    low = max(low, _SMALLEST_PLAIN) if low else low
    high = high if high >= _SMALLEST_PLAIN else Decimal(0)
    if low <= high and low.adjusted() < MOST_DIGITS:
        upper = _plain(high) if high.adjusted() < MOST_DIGITS else None
        options.append(magnitudes(_plain(low), upper, fractions=True, most_digits=MOST_DIGITS))
    return Either(options)


def _with_exponents(low: Decimal, high: Decimal) -> list[Expression]:
    """Emit each decade that is wholly in range, and a bound's own where `repr` writes an exponent."""
    if not high:
        return []
    options: list[Expression] = []
    lowest, highest = low.adjusted() if low else -_WIDEST_EXPONENT - 1, high.adjusted()
    for exponent in dict.fromkeys((lowest, highest)):
        if exponent not in _PLAIN_EXPONENTS and abs(exponent) <= _WIDEST_EXPONENT:
            first = _mantissa(low) if exponent == lowest else "1"
            last = _mantissa(high) if exponent == highest else None
            digits = magnitudes(first, last, fractions=True, most_digits=1)
            options.append(Concat((digits, _exponents(exponent, exponent))))
    lowest, highest = max(lowest + 1, -_WIDEST_EXPONENT), min(highest - 1, _WIDEST_EXPONENT)
    if lowest <= highest:
        options.append(Concat((NONZERO, _FRACTION, _exponents(lowest, highest))))
    return options


def _mantissa(amount: Decimal) -> str:
    first, *rest = amount.as_tuple().digits
    return f"{first}.{''.join(map(str, rest))}".rstrip("0").rstrip(".")


@lru_cache(maxsize=256)
def _exponents(lowest: int, highest: int) -> Expression:
    options = []
    if highest >= 0:
        options.append(Concat((_PLUS, _ZERO, _whole_magnitudes(max(lowest, 0), highest))))
    if lowest < 0:
        options.append(Concat(("-", _ZERO, _whole_magnitudes(max(-highest, 1), -lowest))))
    return Concat((_E, Rule(Either(options), "exponent")))


@lru_cache(maxsize=128, typed=True)
def _multiples(
    low: float,
    low_side: int,
    high: float,
    high_side: int,
    integer: bool,
    step: Fraction | None,
    missed: tuple[Fraction, ...],
    limits: Limits,
) -> tuple[Expression, int]:
    """Return the expression, and a measure of the work that it took."""
    sizes = []

    def between(first: str, last: str | None, fractions: bool) -> Expression:
        emitted = multiples(first, last, step, missed, limits, fractions=fractions)
        sizes.append(sum(map(len, emitted.edges)) if isinstance(emitted, Graph) else 0)
        return emitted

    def whole(first: float, last: float) -> Expression:
        return between(str(first), None if last == inf else str(last), fractions=False)

    def fractional(first: Decimal, last: Decimal) -> Expression:
        first = max(first, _SMALLEST_PLAIN) if first else first
        if first.adjusted() >= 15 or last < max(first, _SMALLEST_PLAIN):
            return NOTHING
        upper = _plain(last) if last.adjusted() < 15 else None
        return between(_plain(first), upper, fractions=True)

    options = [_signed(*_whole_range(Bound(low, low_side), Bound(high, high_side)), 0, whole)]
    if not integer:
        options.append(
            _signed(_inward(low, low_side, 1), _inward(high, high_side, -1), Decimal(0), fractional)
        )
    return Rule(Either(options), "multiple"), sum(sizes)
