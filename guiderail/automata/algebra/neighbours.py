"""Settles the assertions that the characters beside them decide, such as both in `\\b\\w{1,500}\\b`.

Most anchors and word boundaries go this way, at no cost in states.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from guiderail.automata.algebra.alphabet import single
from guiderail.automata.algebra.extent import Extents, joined
from guiderail.automata.algebra.look import Look
from guiderail.automata.algebra.work import Work
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import NOTHING, Concat, Either, Expression, Repeat


class Neighbour(NamedTuple):
    """What may stand on one side of a place: a character of `sets`, or the text's edge."""

    sets: frozenset[CharSet]
    may_be_edge: bool

    def past(self, sets: frozenset[CharSet], narrowest: float) -> Neighbour:
        """Return the neighbour once a part that ends with `sets` comes between."""
        return Neighbour(sets, False) if narrowest else Neighbour(joined(self.sets, sets), self.may_be_edge)


_EDGE = Neighbour(frozenset(), True)


def settle(expression: Expression, extents: Extents, work: Work) -> Expression:
    """Return the whole text's expression with each assertion that is sure to hold, or to fail, replaced."""

    @cache
    def visit(node: Expression, before: Neighbour, after: Neighbour) -> Expression:
        work.spend(8)
        if not extents[node].asserts:
            return node
        if isinstance(node, Look):
            matches = _matches(node, before if node.behind else after, extents)
            return node if matches is None else NOTHING if matches == node.negated else ""
        if isinstance(node, Either):
            options = [visit(option, before, after) for option in node.options]
            if options == list(node.options):
                return node
            options = [option for option in options if option is not NOTHING]
            if "" in options and not extents[node].widest:
                return ""
            return NOTHING if not options else options[0] if len(options) == 1 else Either(options)
        if isinstance(node, Repeat):
            if node.most != 1:
                body = extents[node.body]
                before, after = before.past(body.last, 0), after.past(body.first, 0)
            return Repeat(visit(node.body, before, after), node.least, node.most)
        return visit_parts(node.parts, before, after) if isinstance(node, Concat) else node

    def visit_parts(parts: Sequence[Expression], before: Neighbour, after: Neighbour) -> Expression:
        afters = []
        for part in reversed(parts):
            afters.append(after)
            after = after.past(extents[part].first, extents[part].narrowest)
        flat: list[Expression] = []
        for part in parts:
            extent, after = extents[part], afters.pop()
            settled = visit(part, before, after) if extent.asserts else part
            if settled is NOTHING:
                return NOTHING
            if isinstance(settled, Concat):
                flat += settled.parts
            elif settled != "":
                flat.append(settled)
            before = before.past(extent.last, extent.narrowest)
        return "" if not flat else flat[0] if len(flat) == 1 else Concat(flat)

    return visit(expression, _EDGE, _EDGE)


def _matches(look: Look, neighbour: Neighbour, extents: Extents) -> bool | None:
    """Return whether the assertion's pattern matches, or None if the neighbour does not tell."""
    pattern = look.pattern
    extent = extents[pattern]
    nearest = extent.last if look.behind else extent.first
    if extent.narrowest and not any(overlap(one, other) for one in nearest for other in neighbour.sets):
        return False
    if isinstance(pattern, str) and len(pattern) == 1:
        pattern = single(pattern)
    if isinstance(pattern, CharSet) and not neighbour.may_be_edge:
        return all(within(one, pattern) for one in neighbour.sets) or None
    return None


@lru_cache(maxsize=1024)
def overlap(one: CharSet, other: CharSet) -> bool:
    small, large = one.bounds, other.bounds
    if len(large) < len(small):
        small, large = large, small
    for place in range(0, len(small), 2):
        passed = bisect_right(large, small[place])  # It is odd inside one of the set's ranges.
        if passed % 2 or (passed < len(large) and large[passed] < small[place + 1]):
            return True
    return False


@lru_cache(maxsize=1024)
def within(one: CharSet, other: CharSet) -> bool:
    inner, outer = one.bounds, other.bounds
    if inner == outer:
        return True
    for place in range(0, len(inner), 2):
        passed = bisect_right(outer, inner[place])
        if not passed % 2 or outer[passed] < inner[place + 1]:
            return False
    return True
