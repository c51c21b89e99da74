"""Numbers without a sign that lie in a range, as a graph built digit by digit.

A state is a place in the text and whether the digits so far equal those of the lower and of the upper bound.
Once neither holds, any digits will do, so the graph is linear in the bounds' length.
"""

from __future__ import annotations

from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Concat, Expression, Graph, Repeat

_DIGITS = {
    (first, last): CharSet([(48 + first, 48 + last)]) for last in range(10) for first in range(last + 1)
}
DIGIT, NONZERO = _DIGITS[0, 9], _DIGITS[1, 9]

# A model that loops on a fraction's digits has to move on after this many, not counting those of a bound.
MOST_FRACTION_DIGITS = 100

_START, _WHOLE, _FRACTION, _END = range(4)  # the middle two: free of both bounds, before and in the fraction


def magnitudes(low: str, high: str | None, *, fractions: bool, most_digits: int | None) -> Graph:
    """Return the numbers from `low` to `high`, which are in plain decimal notation and in order.

    With no `high`, there are at most `most_digits` digits before the point. If `most_digits` is None, the
    digits on neither side of the point are bounded, and the caller bounds the whole text.
    """
    builder = _Builder(fractions, is_bounded=most_digits is not None)
    low_whole, _, low_fraction = low.partition(".")
    high_whole, _, high_fraction = (high or "").partition(".")
    low_digits, high_digits = low_whole + low_fraction, high_whole + high_fraction
    if len(low_whole) == len(high_whole):
        builder.follow(len(low_whole), low_digits, high_digits)
    else:
        builder.follow(len(low_whole), low_digits, None)
        longest = len(high_whole) - 1 if high else most_digits
        if longest is None or longest > len(low_whole):
            more = Repeat(DIGIT, len(low_whole), None if longest is None else longest - 1)
            builder.edges[_START].append((Concat((NONZERO, more)), _WHOLE))
        if high:
            builder.follow(len(high_whole), "1", high_digits)
    return Graph(builder.edges, builder.accepting)


class _Builder:
    def __init__(self, fractions: bool, is_bounded: bool) -> None:
        self.fractions, self.is_bounded = fractions, is_bounded
        self.edges: list[list[tuple[Expression, int]]] = [[], []]
        self.accepting = [_WHOLE]
        if fractions:
            self.edges[_WHOLE].append((Concat((".", DIGIT)), _FRACTION))
            self.edges += [[(self.more(DIGIT), _END)], []]
            self.accepting.append(_END)

    def more(self, digit: Expression) -> Expression:
        """Return the rest of a fraction, after its first free digit."""
        return Repeat(digit, 0, MOST_FRACTION_DIGITS - 1 if self.is_bounded else None)

    def _new_state(self) -> int:
        self.edges.append([])
        return len(self.edges) - 1

    def follow(self, whole: int, low: str, high: str | None) -> None:
        """Add the numbers with `whole` digits before the point, whose digits lie between two bounds'."""
        low = low.rstrip("0")  # past its last other digit, any text is at least the bound
        high_ends = 0 if high is None else len(high.rstrip("9")) if not self.fractions else None
        last_place = max(len(low), len(high or ""), whole) + 1
        states = {(0, bool(low), high is not None): _START}
        pending = list(states)
        for key in pending:
            place, at_low, at_high = key
            state = states[key]
            if place >= whole and not at_low:
                self.accepting.append(state)
            if place == last_place and self.fractions:  # it equals the upper bound, so only zeros follow
                self.edges[state].append((self.more("0"), _END))
                continue
            if place == whole:
                if not self.fractions:
                    continue
                self.edges[state].append((".", state := self._new_state()))
            first = int(low[place]) if at_low else 0
            last = int((high or "")[place : place + 1] or 0) if at_high else 9
            stays_low = at_low and place + 1 < len(low)
            stays_high = at_high and (high_ends is None or place + 1 < high_ends)
            for digit in sorted({first, last}) if first <= last else ():
                tight = stays_low and digit == first, stays_high and digit == last
                if any(tight):
                    target = min(place + 1, last_place), *tight
                    if target not in states:
                        states[target] = self._new_state()
                        pending.append(target)
                    self.edges[state].append((str(digit), states[target]))
            free = _DIGITS.get((first + stays_low, last - stays_high))
            if free and place >= whole:
                self.edges[state].append((free, _FRACTION))
            elif free:
                left = whole - place - 1
                self.edges[state].append(
                    (Concat((free, Repeat(DIGIT, left, left))) if left else free, _WHOLE)
                )
