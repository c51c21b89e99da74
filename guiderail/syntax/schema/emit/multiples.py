"""Numbers without a sign that a step divides, or does not, by an automaton of remainders.

A step's trailing zeros and decimal places cost a state each, so the size goes with its other digits: 86400 is
864 remainders. A short range of multiples is listed instead, whatever the step.
"""

from __future__ import annotations

from fractions import Fraction
from functools import lru_cache
from math import ceil, floor

from guiderail.automata.algebra import Language
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Concat, Either, Expression, Graph, Repeat
from guiderail.limits import Limits
from guiderail.syntax.schema.emit.magnitudes import DIGIT, magnitudes

MOST_WHOLE_DIGITS = 18
FLOAT_DIGITS = 15  # a float gives back any decimal of this many digits
_MOST_LISTED = 200
_WITH_POINT = Concat((Repeat(DIGIT), ".", Repeat(DIGIT)))


def multiples(
    low: str,
    high: str | None,
    step: Fraction | None,
    missed: tuple[Fraction, ...],
    limits: Limits,
    *,
    fractions: bool,
) -> Expression:
    """Return integers, or else texts with a point, that `step` divides and none of `missed` does."""
    if step and not fractions:
        step = Fraction(step.numerator)
    if step and high and (Fraction(high) - Fraction(low)) / step <= _MOST_LISTED:
        turns = range(ceil(Fraction(low) / step), floor(Fraction(high) / step) + 1)
        values = [turn * step for turn in turns if all(turn * step % other for other in missed)]
        return Either([_with_point(value) if fractions else str(value) for value in values])
    language = Language.of(magnitudes(low, high, fractions=fractions, most_digits=None), limits)
    if fractions:
        language &= Language.of(_WITH_POINT, limits)
    if step:
        language &= _divisible(step, fractions, limits)
    for other in missed:
        language -= _divisible(other if fractions else Fraction(other.numerator), fractions, limits)
    if fractions:
        return language.graph(most=FLOAT_DIGITS + 1)
    return language.graph(most=max(MOST_WHOLE_DIGITS, len(low) + 1, len(high or ""), len(str(step)) + 1))


def _places(value: Fraction) -> int:
    places = 0
    while 10**places % value.denominator:
        places += 1
    return places


def _with_point(value: Fraction) -> Expression:
    places = max(_places(value), 1)
    digits = str(int(value * 10**places)).rjust(places + 1, "0")
    if len(digits.strip("0")) > FLOAT_DIGITS:
        return Either(())
    return Concat((f"{digits[:-places]}.{digits[-places:]}", Repeat("0", 0, FLOAT_DIGITS)))


@lru_cache(maxsize=64)
def _divisible(step: Fraction, fractions: bool, limits: Limits) -> Language:
    """Return the digit strings, with a point if `fractions`, that are multiples of `step`."""
    places = _places(step)
    digits = str(int(step * 10**places))
    modulus = int(digits if places else digits.rstrip("0"))
    zeros = len(digits) - len(str(modulus))
    if modulus * (places + 1) * 4 > limits.max_fsm_states:  # a state here has up to ten edges
        raise limits.exceeded("max_fsm_states", 'the automaton for "multipleOf"')

    # State `place * modulus + remainder`: `place` digits of the fraction have been read.
    edges: list[list[tuple[Expression, int]]] = [[] for _ in range(modulus * (places + 1))]
    end = len(edges)
    edges.append([])
    accepting = [end]
    for place in range(places + 1):
        for remainder in range(modulus):
            row = edges[place * modulus + remainder]
            for digit in range(min(modulus, 10)):
                label = CharSet.of(map(str, range(digit, 10, modulus)))
                after = (remainder * 10 + digit) % modulus
                if not place:
                    row.append((label, after))
                if place < places:
                    row.append((label if place else Concat((".", label)), (place + 1) * modulus + after))
            if place and remainder * 10 ** (places - place) % modulus == 0:
                row.append((Repeat("0"), end))
    if not places:
        ending = Concat((".", Repeat("0"))) if fractions else ""
        edges[0].append((Concat(("0" * zeros, ending)), end))
        return Language.of(Either((Graph(edges, accepting), Concat(("0", ending)))), limits)
    return Language.of(Graph(edges, accepting), limits)
