"""Sets of Unicode scalar values, as sorted ranges. Surrogates are never members: UTF-8 has none."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence

MAX_CODE_POINT = 0x10FFFF
FIRST_SURROGATE = 0xD800
LAST_SURROGATE = 0xDFFF


class CharSet:
    """One character out of a set. Immutable, and equal by content.

    Attributes:
        bounds: Start, stop, start, stop, ... of disjoint half-open ranges, ascending.
    """

    __slots__ = ("_hash", "bounds")

    def __init__(self, ranges: Iterable[tuple[int, int]] = ()) -> None:
        """Take inclusive (first, last) code points, in any order, overlapping or not."""
        bounds: list[int] = []
        for first, last in sorted(ranges):
            if bounds and first <= bounds[-1]:
                bounds[-1] = max(bounds[-1], last + 1)
            elif first <= last:
                bounds += (first, last + 1)
        if bounds and bounds[-1] > FIRST_SURROGATE:
            below = [bound for bound in bounds if bound < FIRST_SURROGATE]
            above = [bound for bound in bounds if bound > LAST_SURROGATE + 1]
            gap = [FIRST_SURROGATE] * (len(below) % 2) + [LAST_SURROGATE + 1] * (len(above) % 2)
            bounds = below + gap + above
        self.bounds = tuple(bounds)
        self._hash = hash(self.bounds)

    @classmethod
    def of(cls, characters: Iterable[str]) -> CharSet:
        return cls([(code_point, code_point) for code_point in map(ord, characters)])

    @classmethod
    def from_bounds(cls, bounds: Iterable[int]) -> CharSet:
        """Take `bounds` that are already as the attribute has them."""
        made = cls.__new__(cls)
        made.bounds = tuple(bounds)
        made._hash = hash(made.bounds)
        return made

    @property
    def ranges(self) -> list[tuple[int, int]]:
        """Inclusive (first, last) code points, ascending."""
        return [(start, stop - 1) for start, stop in zip(self.bounds[::2], self.bounds[1::2], strict=True)]

    def __contains__(self, code_point: int) -> bool:
        return bisect_right(self.bounds, code_point) % 2 == 1

    def __or__(self, other: CharSet) -> CharSet:
        if not self.bounds or not other.bounds:
            return self if self.bounds else other
        return CharSet.from_bounds(_opposite(_common(_opposite(self.bounds), _opposite(other.bounds))))

    def __invert__(self) -> CharSet:
        return ANY_CHARACTER - self

    def __and__(self, other: CharSet) -> CharSet:
        return CharSet.from_bounds(_common(self.bounds, other.bounds))

    def __sub__(self, other: CharSet) -> CharSet:
        return CharSet.from_bounds(_common(self.bounds, _opposite(other.bounds)))

    def __bool__(self) -> bool:
        return bool(self.bounds)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CharSet) and self.bounds == other.bounds

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return f"CharSet({self.ranges})"


def _opposite(bounds: Sequence[int]) -> list[int]:
    """Return the bounds of all other code points, surrogates included."""
    edges = [0, *bounds, MAX_CODE_POINT + 1]
    if bounds and bounds[-1] > MAX_CODE_POINT:
        del edges[-2:]
    return edges[2:] if bounds and bounds[0] == 0 else edges


def _common(one: Sequence[int], other: Sequence[int]) -> list[int]:
    """Return the bounds of an intersection. Each range of the smaller set takes a slice of the larger."""
    small, large = (one, other) if len(one) < len(other) else (other, one)
    bounds: list[int] = []
    for place in range(0, len(small), 2):
        start, stop = small[place], small[place + 1]
        low, high = bisect_right(large, start), bisect_left(large, stop)
        if low % 2:
            bounds.append(start)
        bounds += large[low:high]
        if high % 2:
            bounds.append(stop)
    return bounds


ANY_CHARACTER = CharSet([(0, MAX_CODE_POINT)])
