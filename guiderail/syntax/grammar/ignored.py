"""The gaps that `%ignore` allows between terminals.

Lark takes an ignored terminal's whole match, so a line comment runs to its line's end: `# a` is never a
comment and then `a`. Each way that an ignored text can end therefore bans some characters, those that
would lengthen it, from coming next. A gap ends in one of a few bans, and a terminal may follow only
the gaps whose ban it keeps.

Where no terminal starts with a banned character, as with plain whitespace, one gap serves all. It is then
put after each terminal, where the engine is in it once, not once for each terminal that may come next.
With terminal ends, the gaps whose bans every terminal keeps always go there, and only the rest go before a
terminal.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import TypeAlias

from guiderail.automata.algebra import Language, Look, Work, resolve
from guiderail.automata.algebra.extent import Extents
from guiderail.automata.algebra.neighbours import overlap, within
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Concat, Either, Expression, Graph, Rule, TerminalEnd
from guiderail.syntax.grammar.whitespace import with_bounded_whitespace

Bans: TypeAlias = tuple[int, ...]  # by their numbers, ascending

_NO_BAN = CharSet()  # its number is 0


class Gaps:
    """Puts gaps around `terminals`, which are all that the grammar uses.

    `outlines` has, for each terminal that is more than text, a text that starts with the same characters.
    """

    def __init__(
        self,
        ignored: Sequence[Expression],
        terminals: Sequence[Expression],
        outlines: Mapping[Expression, Expression],
        extents: Extents,
        work: Work,
        terminal_end: TerminalEnd | None,
    ) -> None:
        self._terminal_end = terminal_end
        self._work = work
        self._outlines = outlines
        self._extents = extents
        self._bans = {_NO_BAN: 0}  # each is also a state of the gap's graph
        self._edges = self._connect([Language.of(one, work.limits, work) for one in ignored])
        self._gaps: dict[tuple[Bans, bool], Expression] = {}
        self._forms: dict[Expression, list[tuple[Bans, Expression]]] = {}
        self._kept_by_first: dict[frozenset[CharSet], Bans] = {}
        self._every_ban = tuple(self._bans.values())
        kept = set(map(self._kept_bans, terminals))
        self._common = tuple(sorted(set(self._every_ban).intersection(*kept)))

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

    def _gap(self, bans: Bans) -> Expression:
        """Return the gaps that end in one of `bans`: or with terminal ends, what follows the common gap."""
        if not self._terminal_end or bans == self._common:
            return self._paths(bans, is_past_common=False)
        own = [ban for ban in bans if ban not in self._common]
        return self._paths((0, *own), is_past_common=True) if own else ""

    def _paths(self, bans: Bans, *, is_past_common: bool) -> Expression:
        key = bans, is_past_common
        if key not in self._gaps:
            closed = set(self._common if is_past_common else ())
            graph = Graph([[edge for edge in row if edge[1] not in closed] for row in self._edges], bans)
            body = with_bounded_whitespace(Language.of(graph, self._work.limits, self._work))
            self._gaps[key] = Rule(
                Concat((body, self._terminal_end)) if self._terminal_end else body, "%ignore"
            )
        return self._gaps[key]

    def _kept_bans(self, terminal: Expression) -> Bans:
        """Return the bans that none of a terminal's texts starts by breaking."""
        if len(self._bans) == 1:
            return self._every_ban
        self._work.spend(len(self._bans) - 1)
        first = self._extents.first(self._outlines.get(terminal, terminal))
        if first not in self._kept_by_first:
            self._kept_by_first[first] = tuple(
                number for ban, number in self._bans.items() if not any(overlap(one, ban) for one in first)
            )
        return self._kept_by_first[first]

    def around(self, body: Expression) -> Expression:
        """Return the whole text: `body`, with the gaps that its terminals do not bring."""
        if self._common == self._every_ban:
            return Concat((self._gap(self._common), body))
        return Concat(
            (self._gap(self._common) if self._terminal_end else "", body, self._gap(self._every_ban))
        )

    def beside(
        self, terminals: Sequence[Expression], any_of: Callable[[Sequence[Expression]], Expression]
    ) -> Expression:
        """Return `any_of` the terminals, with their gaps."""
        if self._common == self._every_ban:
            return Concat((any_of(terminals), self._gap(self._common)))
        by_bans: dict[Bans, list[Expression]] = {}
        self._work.spend(len(terminals) * (len(self._bans) - 1))
        for terminal in terminals:
            for bans, form in self._forms.get(terminal) or self._forms_of(terminal):
                by_bans.setdefault(bans, []).append(form)
        if not self._terminal_end:
            return either([Concat((self._gap(bans), any_of(options))) for bans, options in by_bans.items()])
        led = [
            any_of(options) if bans == self._common else Concat((self._gap(bans), any_of(options)))
            for bans, options in by_bans.items()
        ]
        return Concat((either(led), self._gap(self._common)))

    def _forms_of(self, terminal: Expression) -> list[tuple[Bans, Expression]]:
        """Return the terminal with the bans that it keeps, and each other ban with its texts that do."""
        kept = self._kept_bans(terminal)
        forms = self._forms[terminal] = [(kept, terminal)]
        if kept == self._every_ban or terminal in self._outlines:
            return forms
        body = terminal.body if isinstance(terminal, Rule) else terminal
        for ban, number in self._bans.items():
            if number not in kept and not all(within(one, ban) for one in self._extents.first(terminal)):
                keeping = Concat((Look(ban, negated=True), body))
                forms.append(((number,), resolve(keeping, self._work.limits, self._work, self._extents)))
        return forms


def either(options: Sequence[Expression]) -> Expression:
    return options[0] if len(options) == 1 else Either(options)
