"""What can be told of an expression without an automaton: its widths, its end characters, its reach."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from math import inf
from typing import NamedTuple

from guiderail.automata.algebra.alphabet import single
from guiderail.automata.algebra.look import Look
from guiderail.automata.algebra.work import Work
from guiderail.automata.charset import ANY_CHARACTER, CharSet
from guiderail.automata.expression import Concat, Either, Expression, Graph, Repeat, Rule

_NONE: frozenset[CharSet] = frozenset()
_ANY = frozenset([ANY_CHARACTER])
_MOST_SETS = 64  # past this many, "any character" stands in, which keeps long expressions linear
_WIDEST = 2.0**52  # floats count exactly up to here


class Extent(NamedTuple):
    """Bounds that hold for every match. Assertions count as true, so they may be loose.

    Attributes:
        narrowest: Fewest characters.
        widest: Most characters.
        first: Sets that hold the first character between them.
        last: The same for the last.
        asserts: Whether it holds an assertion.
        behind: How many characters before the match its assertions may read.
        ahead: The same after the match.
    """

    narrowest: float
    widest: float
    first: frozenset[CharSet]
    last: frozenset[CharSet]
    asserts: bool = False
    behind: float = 0
    ahead: float = 0


_EMPTY_TEXT = Extent(0, 0, _NONE, _NONE)


def joined(left: frozenset[CharSet], right: frozenset[CharSet]) -> frozenset[CharSet]:
    both = left | right
    return both if len(both) <= _MOST_SETS else _ANY


class Extents(dict[Expression, Extent]):
    """Each expression's extent, measured when first asked for."""

    def __init__(self, work: Work) -> None:
        self._work = work

    def __missing__(self, node: Expression) -> Extent:
        extent = self[node] = self._measure(node)
        return extent

    def first(self, node: Expression) -> frozenset[CharSet]:
        """Return an expression's `first` sets. Those of a word need no more than its first character."""
        start = node.body if type(node) is Rule else node
        if isinstance(start, Concat) and start.parts:
            start = start.parts[0]
        if isinstance(start, str) and start:
            start = single(start[0])
        return frozenset([start]) if isinstance(start, CharSet) else self[node].first

    def _measure(self, node: Expression) -> Extent:
        if isinstance(node, CharSet):
            only = frozenset([node])
            return Extent(1, 1, only, only)
        if isinstance(node, str):
            if not node:
                return _EMPTY_TEXT
            return Extent(len(node), len(node), frozenset([single(node[0])]), frozenset([single(node[-1])]))
        if isinstance(node, Concat):
            parts = node.parts
            self._work.spend(12 * len(parts))
            if set(map(type, parts)) == {CharSet}:  # Every keyword that ignores case is such a sequence.
                return Extent(len(parts), len(parts), self[parts[0]].first, self[parts[-1]].last)
            return _in_turn(list(map(self.__getitem__, parts)))
        if isinstance(node, Either):
            return _one_of(list(map(self.__getitem__, node.options))) if node.options else _EMPTY_TEXT
        if isinstance(node, Repeat):
            body = self[node.body]
            most = inf if node.most is None else node.most
            widest = body.widest * most if body.widest and most else 0
            narrowest = min(body.narrowest * node.least, _WIDEST)
            return Extent(narrowest, widest if widest < _WIDEST else inf, *body[2:])
        if isinstance(node, Look):
            seen = self[node.pattern]
            if node.behind:
                return Extent(0, 0, _NONE, _NONE, True, seen.widest + seen.behind, seen.ahead)
            return Extent(0, 0, _NONE, _NONE, True, seen.behind, seen.widest + seen.ahead)
        if isinstance(node, Graph):
            asserts = any(self[label].asserts for row in node.edges for label, _ in row)
            reach = inf if asserts else 0
            starts = [self[label] for label, _ in node.edges[0]]
            if not all(start.narrowest for start in starts):
                return Extent(0, inf, _ANY, _ANY, asserts, reach, reach)
            first = reduce(joined, [start.first for start in starts], _NONE)
            return Extent(int(0 not in node.accepting), inf, first, _ANY, asserts, reach, reach)
        return self[node.body] if isinstance(node, Rule) else Extent(0, inf, _ANY, _ANY)


def _in_turn(parts: Iterable[Extent]) -> Extent:
    narrowest, widest, first, last, asserts, behind, ahead = _EMPTY_TEXT
    for part in parts:
        if not narrowest:
            first = joined(first, part.first)
        last = part.last if part.narrowest else joined(last, part.last)
        if asserts := asserts or part.asserts:
            behind, ahead = max(behind, part.behind - narrowest), max(part.ahead, ahead - part.narrowest)
        narrowest += part.narrowest
        widest += part.widest
    return Extent(narrowest, widest, first, last, asserts, behind, ahead)


def _one_of(options: Iterable[Extent]) -> Extent:
    narrowest, widest, first, last, asserts, behind, ahead = zip(*options, strict=True)
    ends = reduce(joined, first), reduce(joined, last)
    return Extent(min(narrowest), max(widest), *ends, any(asserts), max(behind), max(ahead))
