"""The gaps that `%ignore` allows between terminals.

Lark takes an ignored terminal's whole match, so a line comment runs to its line's end: `# a` is never a
comment and then `a`. Each way that an ignored text can end therefore bans some characters, those that
would lengthen it, from coming next. A gap ends in one of a few bans, and a terminal may follow only
the gaps whose ban it keeps.

Where no terminal starts with a banned character, as with plain whitespace, one gap serves all. It is then
put after each terminal, where the engine is in it once, not once for each terminal that may come next.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_

from guiderail.automata.algebra import Language, Look, Work, resolve
from guiderail.automata.algebra.extent import Extents
from guiderail.automata.algebra.neighbours import overlap, within
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Concat, Either, Expression, Graph, Rule

_NO_BAN = CharSet()


class Gaps:
    """Puts gaps around `terminals`, which are all that the grammar uses.

    `outlines` has, for each terminal that is more than text, a text that starts with the same characters.
    """

    def __init__(
        self,
        ignored: Sequence[Expression],
        terminals: Sequence[Expression],
        outlines: Mapping[Expression, Expression],
        work: Work,
    ) -> None:
        self._work = work
        self._outlines = outlines
        self._extents = Extents(work)
        self._bans = {_NO_BAN: 0}  # each is also a state of the gap's graph
        self._edges = self._connect([Language.of(one, work.limits, work) for one in ignored])
        self._gaps: dict[tuple[CharSet, ...], Expression] = {}
        self._every_ban = tuple(self._bans)
        self._is_uniform = all(self._kept_bans(terminal) == self._every_ban for terminal in terminals)

    def _connect(self, languages: list[Language]) -> list[list[tuple[Expression, int]]]:
        """Return a graph in which each ban starts every ignored text that keeps it."""
        endings = []
        for language in languages:
            ending = {}
            for state in sorted(language.accepting):
                longer = [label for label, target in language.edges[state] if target in language.accepting]
                ending[state] = self._bans.setdefault(reduce(or_, longer or [_NO_BAN]), len(self._bans))
            endings.append(ending)
        edges: list[list[tuple[Expression, int]]] = [[] for _ in self._bans]
        for language, ending in zip(languages, endings, strict=True):
            offset = len(edges)
            for state, row in enumerate(language.edges):
                edges.append([(label, offset + target) for label, target in row])
                if state in ending:
                    edges[-1].append(("", ending[state]))
            for ban, number in self._bans.items():
                for label, target in language.edges[0]:
                    self._work.spend(40 + 2 * (len(label.bounds) + len(ban.bounds)))
                    edges[number].append((label - ban, offset + target))
        return edges

    def _gap(self, bans: tuple[CharSet, ...]) -> Expression:
        """Return the gaps that end in one of `bans`."""
        if bans not in self._gaps:
            graph = Graph(self._edges, [self._bans[ban] for ban in bans])
            self._gaps[bans] = Rule(Language.of(graph, self._work.limits, self._work).graph(), "%ignore")
        return self._gaps[bans]

    def _kept_bans(self, terminal: Expression) -> tuple[CharSet, ...]:
        first = self._extents[self._outlines.get(terminal, terminal)].first
        self._work.spend(len(self._bans) - 1)
        return tuple(ban for ban in self._bans if not any(overlap(characters, ban) for characters in first))

    def around(self, body: Expression) -> Expression:
        """Return the whole text: `body`, with the gap that its terminals do not bring."""
        gap = self._gap(self._every_ban)
        return Concat((gap, body) if self._is_uniform else (body, gap))

    def beside(self, terminals: Sequence[Expression]) -> Expression:
        """Return any one of `terminals`, with its gap."""
        if self._is_uniform:
            return Concat((either(terminals), self._gap(self._every_ban)))
        by_bans: dict[tuple[CharSet, ...], list[Expression]] = {}
        for terminal in terminals:
            kept = self._kept_bans(terminal)
            by_bans.setdefault(kept, []).append(terminal)
            for ban in () if terminal in self._outlines else self._bans:
                if ban not in kept and not all(within(one, ban) for one in self._extents[terminal].first):
                    keeping = Concat(
                        (Look(ban, negated=True), terminal.body if isinstance(terminal, Rule) else terminal)
                    )
                    by_bans.setdefault((ban,), []).append(resolve(keeping, self._work.limits, self._work))
        return either([Concat((self._gap(bans), either(options))) for bans, options in by_bans.items()])


def either(options: Sequence[Expression]) -> Expression:
    return options[0] if len(options) == 1 else Either(options)
