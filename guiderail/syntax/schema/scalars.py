"""Strings, numbers and the three words: membership, and a case less its exclusions as plain pieces."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from math import ceil, floor, gcd, inf, lcm
from typing import Any

from guiderail.syntax.schema.cases import Bound, NumberCase, ScalarCase, StringCase
from guiderail.syntax.schema.patterns import Patterns


def exact(number: float) -> Fraction:
    """Return the number as it was written: 0.1 is a tenth."""
    return Fraction(number) if isinstance(number, int) else Fraction(repr(number))


def common_step(case: NumberCase) -> Fraction | None:
    """Return the least number of which all the case's values are multiples."""
    steps = [exact(step) for step in (*case.steps, *[1] * case.integer)]
    if not steps:
        return None
    return Fraction(lcm(*[step.numerator for step in steps]), gcd(*[step.denominator for step in steps]))


def multipliers(case: NumberCase, step: Fraction) -> tuple[float, float]:
    """Return the least and greatest k for which k * step is in range. Either may be infinite."""
    (low, low_side), (high, high_side) = case.low, case.high
    if low != -inf:
        low = floor(_strictest(low, 1) / step) + 1 if low_side else ceil(_strictest(low, 1) / step)
    if high != inf:
        high = ceil(_strictest(high, -1) / step) - 1 if high_side else floor(_strictest(high, -1) / step)
    return low, high


def _strictest(bound: float, inward: int) -> Fraction:
    """A float past 2**53 is not the integer that was written, and validators compare with either."""
    if abs(bound) < 2**53:
        return exact(bound)
    return inward * max(inward * exact(bound), inward * Fraction(bound))


def admits(case: ScalarCase, value: Any, patterns: Patterns) -> bool:
    """Whether a value of the case's type meets its constraints, exclusions aside."""
    if case.values is not None and value not in case.values:
        return False
    if isinstance(case, StringCase):
        return (
            case.least <= len(value) <= case.most
            and all(value in patterns.language((pattern,)) for pattern in case.patterns)
            and not any(value in patterns.language((pattern,)) for pattern in case.missed_patterns)
            and value not in case.missed_values
        )
    if isinstance(case, NumberCase):
        return (
            case.low <= (value, 0) <= case.high
            and not (case.integer and value % 1)
            and not any(exact(value) % exact(step) for step in case.steps)
            and all(exact(value) % exact(step) for step in case.missed_steps)
        )
    return True


def listed_values(case: ScalarCase, patterns: Patterns) -> dict[Any, None]:
    """Return those of a flat case's listed values that are in it."""
    assert case.values is not None
    if not case.minus and isinstance(case, StringCase) and is_only_a_list(case):
        return case.values
    return {
        value: None
        for value in case.values
        if admits(case, value, patterns) and not any(admits(other, value, patterns) for other in case.minus)
    }


def is_only_a_list(case: StringCase) -> bool:
    return case.most == inf and not (
        case.least or case.patterns or case.missed_patterns or case.missed_values
    )


def pieces(case: ScalarCase, patterns: Patterns, spend: Callable[[int, int], None]) -> list[ScalarCase]:
    """Return cases with no exclusions that have a flat case's values between them.

    `spend` is told of the work, as `Logic.spend` is.
    """
    if not case.minus:
        return [case]
    if case.values is not None:
        spend(len(case.values) * len(case.minus) // 10, 0)
        return [replace(case, values=listed_values(case, patterns), minus=())]
    left: list[ScalarCase] = [case.bare()]
    for excluded in case.minus:
        before, left = left, []
        for piece in before:
            overlap = piece.meet(excluded)
            if overlap is None or is_barren(overlap, patterns):
                left.append(piece)
                continue
            for outside in _outside(overlap if overlap.values else excluded, patterns):
                rest = piece.meet(outside)
                if rest and not is_barren(rest, patterns):
                    left.append(rest)
        spend(2 * len(before) + len(left), len(left) - len(excluded.values or ()))
    return left


def _outside(case: ScalarCase, patterns: Patterns) -> Iterator[ScalarCase]:
    """Yield cases that have the values of its type that `case` lacks between them."""
    if isinstance(case, StringCase):
        if case.values is not None:
            yield StringCase(missed_values=tuple(listed_values(case.bare(), patterns)))
            return
        if case.least:
            yield StringCase(most=case.least - 1)
        if case.most != inf:
            yield StringCase(least=int(case.most) + 1)
        for pattern in case.patterns:
            yield StringCase(missed_patterns=(pattern,))
        return
    assert isinstance(case, NumberCase)
    if case.values is not None:
        ends = [-inf, *sorted(listed_values(case.bare(), patterns)), inf]
        for low, high in pairwise(ends):
            yield NumberCase(low=Bound(low, int(low != -inf)), high=Bound(high, -(high != inf)))
        return
    if case.low.value != -inf:
        yield NumberCase(high=Bound(case.low.value, case.low.side - 1))
    if case.high.value != inf:
        yield NumberCase(low=Bound(case.high.value, case.high.side + 1))
    for step in (*case.steps, *[1] * case.integer):
        yield NumberCase(missed_steps=(step,))


def is_barren(case: ScalarCase, patterns: Patterns) -> bool:
    """Whether it is proved that a case with no exclusions has no value."""
    if case.values is not None:
        return not any(admits(case, value, patterns) for value in case.values)
    if isinstance(case, NumberCase):
        step = common_step(case)
        if step is None:
            return case.low > case.high
        first, last = multipliers(case, step)
        return first > last or any(step % exact(missed) == 0 for missed in case.missed_steps)
    assert isinstance(case, StringCase)
    if case.least > case.most or any(pattern in case.patterns for pattern in case.missed_patterns):
        return True
    if len(case.patterns) <= 1 and not case.missed_patterns:
        return False  # one pattern is seldom empty, and not worth an automaton
    language = patterns.language(case.patterns, case.missed_patterns)
    if language.shortest is None or language.shortest > case.most:
        return True
    if language.longest is not None and language.longest < case.least:
        return True
    texts = language.texts(len(case.missed_values)) if case.missed_values else None
    return texts is not None and set(texts) <= set(case.missed_values)
