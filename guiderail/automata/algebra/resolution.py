"""Removes the assertions from an expression, determinising as little of it as will do.

1. Assertions that their neighbours decide are dropped.
2. Each other one takes the shortest run of parts that holds all it can read, and only that run becomes a
   `Graph`. The rest keeps its counted repeats.
3. In such a run, a bound that only limits the run's length is lifted out by `lengths`, and `Graph.most`
   counts it. So `(?!foo).{1,5000}` has five states.

Whatever else lies in a run is unrolled, within `max_fsm_states`.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

from guiderail.automata.algebra.extent import Extents
from guiderail.automata.algebra.language import Language
from guiderail.automata.algebra.lengths import Lengths
from guiderail.automata.algebra.neighbours import settle
from guiderail.automata.algebra.work import Work
from guiderail.automata.expression import Concat, Either, Expression, Repeat
from guiderail.limits import DEFAULT_LIMITS, Limits


def resolve(
    expression: Expression,
    limits: Limits = DEFAULT_LIMITS,
    work: Work | None = None,
    extents: Extents | None = None,
) -> Expression:
    """Return an expression with no `Look` that matches the same whole texts.

    A caller that has already measured its parts passes those `extents`, so that they are not measured again.
    """
    work = work or Work(limits)
    resolution = _Resolution(Extents(work) if extents is None else extents, work)
    try:
        settled = settle(expression, resolution.extents, work)
        return resolution.resolve(settled, at_start=True, at_end=True)
    except RecursionError:
        raise limits.exceeded("max_nesting", "the depth of an expression") from None


class _Resolution:
    def __init__(self, extents: Extents, work: Work) -> None:
        self.extents = extents
        self._lengths = Lengths(self.extents, work)
        self._work = work

    def _stands_alone(self, node: Expression, at_start: bool, at_end: bool) -> bool:
        """Whether `node`'s assertions read nothing outside it, given the text's edges that it touches."""
        extent = self.extents[node]
        return (at_start or not extent.behind) and (at_end or not extent.ahead)

    def resolve(self, node: Expression, at_start: bool, at_end: bool) -> Expression:
        """Resolve a node that stands alone."""
        if not self.extents[node].asserts:
            return node
        if isinstance(node, Either):
            return Either([self.resolve(option, at_start, at_end) for option in node.options])
        if isinstance(node, Concat):
            return self._resolve_parts(node.parts, at_start, at_end)
        if isinstance(node, Repeat):
            edges = (at_start, at_end) if node.most == 1 else (False, False)
            if self._stands_alone(node.body, *edges):
                return Repeat(self.resolve(node.body, *edges), node.least, node.most)
        return self._determinise([node])

    def _resolve_parts(self, parts: Sequence[Expression], at_start: bool, at_end: bool) -> Expression:
        resolved: list[Expression] = []
        done = 0
        for start, stop in self._runs(parts):
            resolved += parts[done:start]
            if stop - start == 1:
                resolved.append(
                    self.resolve(parts[start], at_start and not start, at_end and stop == len(parts))
                )
            else:
                resolved.append(self._determinise(list(parts[start:stop])))
            done = stop
        resolved += parts[done:]
        return resolved[0] if len(resolved) == 1 else Concat(resolved)

    def _runs(self, parts: Sequence[Expression]) -> list[tuple[int, int]]:
        """Return disjoint slices of `parts`, in order, that hold the assertions and all that they read."""
        runs: list[tuple[int, int]] = []
        for place, part in enumerate(parts):
            extent = self.extents[part]
            if not extent.asserts:
                continue
            start, stop, behind, ahead = place, place + 1, extent.behind, extent.ahead
            while behind > 0 and start > 0:
                start -= 1
                behind -= self.extents[parts[start]].narrowest
            while ahead > 0 and stop < len(parts):
                ahead -= self.extents[parts[stop]].narrowest
                stop += 1
            self._work.spend(stop - start)
            while runs and runs[-1][1] > start:
                earlier = runs.pop()
                start, stop = min(start, earlier[0]), max(stop, earlier[1])
            runs.append((start, stop))
        return runs

    def _determinise(self, parts: list[Expression]) -> Expression:
        graphs = []
        for way in self._lengths.lift(parts):
            self._work.spend(200)  # the cost of setting up, which adds up over many small runs
            language = Language.of(Concat(way.parts), self._work.limits, self._work)
            graphs.append(language.graph(most=None if way.most == inf else int(way.most)))
        return graphs[0] if len(graphs) == 1 else Either(graphs)
