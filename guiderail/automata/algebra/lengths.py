"""Takes bounds on a text's length out of an expression, so that they can be counted and not unrolled.

A host name's pattern has about 130 states. With `(?=.{1,253}$)` in front it has that many for each length,
which is too many to build. Yet the 253 only limits the length of the text, and a `Graph` counts that for
nothing. Three kinds of bound are lifted out in this way:

- a long repeat beside parts of a fixed width, as in `(?!foo).{1,5000}`;
- the same inside a lookahead that reads to the end of the text, as in `(?=.{1,253}$)`;
- a negative lookahead that only says how long the text may not be, as in `(?!.{254})`.

If the parts beside the repeat have a few possible widths, each width gives a bound of its own. So
`(?=.{1,253}\\.?$)` allows 253 characters, or 254 that end in a dot. Lower bounds stay in the expression.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import inf
from typing import NamedTuple

from guiderail.automata.algebra.alphabet import single
from guiderail.automata.algebra.extent import Extents
from guiderail.automata.algebra.look import LAST_LINE_END, TEXT_END, Look
from guiderail.automata.algebra.neighbours import overlap, within
from guiderail.automata.algebra.work import Work
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Concat, Either, Expression, Repeat

_ALWAYS_UNROLLED = 8  # a bound this small gives fewer run-time states unrolled than counted
_MOST_WAYS = 6  # each way becomes an automaton of its own


class Bounded(NamedTuple):
    """The whole texts that match `parts` in turn and have at most `most` characters."""

    parts: Sequence[Expression]
    most: float = inf


class Lengths:
    """Lifts bounds. Each result is a list of ways that match the same whole texts between them."""

    def __init__(self, extents: Extents, work: Work) -> None:
        self._extents = extents
        self._work = work

    def lift(self, parts: Sequence[Expression]) -> list[Bounded]:
        """Lift the bounds of the lookaheads among `parts`, and then that of their own repeat."""
        ways = self.lift_lookaheads(parts)
        lifted = [
            Bounded(inner.parts, min(way.most, inner.most))
            for way in ways
            for inner in self.lift_repeat(way.parts) or [way]
        ]
        return lifted if len(lifted) <= _MOST_WAYS else ways

    def lift_repeat(self, parts: Sequence[Expression]) -> list[Bounded]:
        """Lift the bound of the widest repeat. Return no way if that bound is more than one on length."""
        repeats = [(place, part) for place, part in enumerate(parts) if self._is_long_repeat(part)]
        if not repeats:
            return []
        place, repeat = max(repeats, key=lambda found: self._extents[found[1]].widest)
        assert isinstance(repeat, Repeat) and repeat.most is not None
        heads, tails = self._by_width(parts[:place]), self._by_width(parts[place + 1 :])
        count = len(heads) * len(tails)
        if count > _MOST_WAYS or repeat.most <= _ALWAYS_UNROLLED * count:
            return []
        unbounded, widest = Repeat(repeat.body, repeat.least), self._extents[repeat].widest
        return [
            Bounded([*head, unbounded, *tail], before + widest + after)
            for before, head in heads.items()
            for after, tail in tails.items()
        ]

    def lift_lookaheads(self, parts: Sequence[Expression]) -> list[Bounded]:
        """Lift the bound of each lookahead that stands a known distance from the start of the text."""
        ways = [Bounded(())]  # of the parts before `done`
        done = 0
        for place, part in enumerate(parts):
            if self._extents[part].widest == inf:
                break
            if not isinstance(part, Look) or part.behind:
                continue
            rest = parts[place + 1 :]
            self._work.spend(len(rest) // 100)
            options = self._lift_negative(part, rest) if part.negated else self._lift_positive(part, rest)
            if not options:
                continue
            lifted = [
                Bounded([*head, *option.parts], min(way.most, width + option.most))
                for way in ways
                for width, head in self._by_width([*way.parts, *parts[done:place]]).items()
                for option in options
            ]
            if not 0 < len(lifted) <= _MOST_WAYS:
                break
            ways, done = lifted, place + 1
        return [self._drop_needless(Bounded([*way.parts, *parts[done:]], way.most)) for way in ways]

    def _drop_needless(self, way: Bounded) -> Bounded:
        """Unbound each repeat that could not take another turn anyway, as 127 labels in 253 characters."""
        spare = way.most - sum(self._extents[part].narrowest for part in way.parts)
        parts = list(way.parts)
        for place, part in enumerate(parts):
            if isinstance(part, Repeat) and part.most is not None and part.most > _ALWAYS_UNROLLED:
                turns = part.most + 1 - part.least
                if turns > 1 and turns * self._extents[part.body].narrowest > spare:
                    parts[place] = Repeat(part.body, part.least)
        return Bounded(parts, way.most)

    def _lift_positive(self, look: Look, rest: Sequence[Expression]) -> list[Bounded]:
        """Return what may replace a lookahead, each with its bound on the length of `rest`."""
        *inner, end = _flat(look.pattern) or [""]
        if end is not TEXT_END and end is not LAST_LINE_END:
            return []
        if end is LAST_LINE_END and any(
            overlap(last, single("\n")) for last in self._extents[Concat(rest)].last
        ):
            inner.append(Repeat("\n", 0, 1))  # Python's `$` also holds before a final line break
        return [Bounded([Look(Concat([*way.parts, TEXT_END]))], way.most) for way in self.lift_repeat(inner)]

    def _lift_negative(self, look: Look, rest: Sequence[Expression]) -> list[Bounded]:
        """Drop a negative lookahead that would match `rest` exactly when `rest` is long enough."""
        inner, extent = _flat(look.pattern), self._extents[look.pattern]
        if not _ALWAYS_UNROLLED < extent.narrowest < 2**31:
            return []
        if extent.widest == inf and (inner[-1] is TEXT_END or inner[-1] is LAST_LINE_END):
            inner.pop()
        for part in inner:
            characters = part.body if isinstance(part, Repeat) else part
            if not isinstance(characters, CharSet) or not self._reads_only(rest, characters):
                return []
        return [Bounded((), extent.narrowest - 1)]

    def _reads_only(self, nodes: Iterable[Expression], characters: CharSet) -> bool:
        """Whether it is sure that `nodes` match no character outside `characters`."""
        waiting = list(nodes)
        for node in waiting:
            self._work.spend(2)
            if isinstance(node, Concat):
                waiting += node.parts
            elif isinstance(node, Either):
                waiting += node.options
            elif isinstance(node, Repeat):
                waiting.append(node.body)
            elif isinstance(node, str):
                waiting += map(single, node)
            elif not (isinstance(node, Look) or (isinstance(node, CharSet) and within(node, characters))):
                return False
        return True

    def _is_long_repeat(self, node: Expression) -> bool:
        """Whether `node` is a repeat whose large upper bound is a bound on its length and no more."""
        if not isinstance(node, Repeat) or (node.most or 0) <= max(node.least, _ALWAYS_UNROLLED):
            return False
        body = self._extents[node.body]
        return 0 < body.narrowest == body.widest and self._extents[node].widest < inf

    def _by_width(self, parts: Sequence[Expression]) -> dict[float, list[Expression]]:
        """Sort the matches of `parts` by their width. Return nothing if there are too many widths."""
        found: dict[float, list[Expression]] = {0: []}
        for part in parts:
            extent = self._extents[part]
            self._work.spend(4 * len(found))
            if extent.narrowest == extent.widest:
                found = {width + extent.widest: head for width, head in found.items()}
                for head in found.values():
                    head.append(part)
                continue
            heads = {width: Concat(head) for width, head in found.items()}
            grouped: dict[float, list[Expression]] = {}
            for option in self._options(part):
                if not (tails := self._by_width(option)):
                    return {}
                for before, joined in heads.items():
                    for after, tail in tails.items():
                        grouped.setdefault(before + after, []).append(Concat([joined, *tail]))
            if not 0 < len(grouped) <= _MOST_WAYS:
                return {}
            found = {width: [Either(options)] for width, options in grouped.items()}
        return found

    def _options(self, node: Expression) -> list[Sequence[Expression]]:
        """Return the few sequences of smaller parts that `node` stands for, or none if they are many."""
        if isinstance(node, Concat):
            return [node.parts]
        if isinstance(node, Either):
            return [[option] for option in node.options]
        if isinstance(node, Repeat) and node.most is not None and node.most < _MOST_WAYS:
            return [[node.body] * turns for turns in range(node.least, node.most + 1)]
        return []


def _flat(node: Expression) -> list[Expression]:
    return [inner for part in node.parts for inner in _flat(part)] if isinstance(node, Concat) else [node]
