"""Finds the newline terminal of a grammar that has Lark's _INDENT and _DEDENT, and checks where those stand.

Lark's `Indenter` makes them only after a newline. So the newline is the terminal that comes before _INDENT.
Which terminals can be neighbours follows from the FIRST and LAST sets of the grammar's parts.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from guiderail.automata.algebra import Language, Work
from guiderail.automata.charset import ANY_CHARACTER, CharSet
from guiderail.automata.expression import Concat, Either, Expression, Repeat, Rule
from guiderail.automata.names import Layout
from guiderail.errors import ConstraintError
from guiderail.syntax.grammar.adjacency import TERMINAL, parts_of

INDENT, DEDENT = "_INDENT", "_DEDENT"
BLANKS = CharSet.of(" \t")
_OTHER = "another terminal"
_STEPS = (" ", "\t", *[" " * width for width in range(2, 9)])
_DEEP = 300  # steps of indentation


class _Edges(NamedTuple):
    """Whether a part may be empty, and the terminals that it can start and end with."""

    may_be_empty: bool = False
    first: frozenset[Expression] = frozenset()
    last: frozenset[Expression] = frozenset()


class Newline(NamedTuple):
    """The newline terminal, those of its texts that end in a line's indentation, and its mark."""

    terminal: Rule
    language: Language
    mark: Layout


def find_newline(
    start: Rule, terminals: Sequence[Expression], declared: Mapping[str, Rule], work: Work
) -> Newline:
    """`declared` has the rules that stand for _INDENT and _DEDENT. A `ConstraintError` names any fault."""
    line_end = Language.of(Concat((Repeat(ANY_CHARACTER), "\n", Repeat(BLANKS))), work.limits, work)
    candidates: dict[Expression, Newline] = {}
    for terminal in terminals:
        if isinstance(terminal, Rule) and _has_newline(terminal.body):
            language = Language.of(terminal, work.limits, work) & line_end
            if (mark := _mark_of(language)) is not None:
                candidates[terminal] = Newline(terminal, language, mark)
    blank_starts = {each for each in terminals if isinstance(each, str) and each[:1] in (" ", "\t")}
    indent, dedent = declared.get(INDENT), declared.get(DEDENT)
    neighbours = _Neighbours(start, {*candidates, *declared.values(), *blank_starts}, set(candidates))
    before = {last for last, first in neighbours.pairs() if first is indent}
    if indent is None or dedent is None:
        raise ConstraintError(f"the rules must use both {INDENT} and {DEDENT}")
    if len(before) != 1 or not before <= candidates.keys():
        raise ConstraintError(
            f"the newline terminal is unclear: one terminal must come before every {INDENT}, and match a "
            "line break with any amount of indentation after it, as _NL: /(\\n[ \\t]*)+/ does"
        )
    newline = candidates[terminal := before.pop()]
    if any(last not in (terminal, indent, dedent) for last, first in neighbours.pairs() if first is dedent):
        raise ConstraintError(f"a {DEDENT} comes only after a newline, so end each line of a block with one")
    if newline.mark.takes_blank_lines and neighbours.must_follow(dedent, terminal):
        raise ConstraintError(
            f"no newline comes straight after a {DEDENT}, as the block's last line has taken it"
        )
    if newline.mark.takes_blank_lines and neighbours.must_follow(terminal, terminal):
        raise ConstraintError("no newline comes straight after another, as the first takes all blank lines")
    if any(
        last in (terminal, indent, dedent) and first in blank_starts for last, first in neighbours.pairs()
    ):
        raise ConstraintError("a line cannot start with a terminal's own blank, as that is indentation")
    return newline


def _mark_of(newline: Language) -> Layout | None:
    """Return how a terminal breaks a line and indents the next, or None if it cannot indent without limit."""
    for line_break, step in product(("\n", "\r\n"), _STEPS):
        if all(line_break + step * count in newline for count in (0, 1, 2, 3, _DEEP)):
            takes_blank_lines = all(text * 2 in newline for text in (line_break, line_break + step))
            return Layout("newline", line_break, step, takes_blank_lines)
    return None


def _has_newline(node: Expression) -> bool:
    """Whether a terminal may hold a line break. It spares the others a closer look."""
    if isinstance(node, str):
        return "\n" in node
    if isinstance(node, CharSet):
        return ord("\n") in node
    return not isinstance(node, Concat | Either | Repeat | Rule) or any(map(_has_newline, parts_of(node)))


class _Neighbours:
    """Only the terminals in `named` are told apart. An optional newline counts as written, as it can be."""

    def __init__(self, start: Rule, named: set[Expression], newlines: set[Expression]) -> None:
        self._named, self._newlines = named, newlines
        self._edges: dict[Expression, _Edges] = defaultdict(_Edges)
        self._nodes: list[Expression] = [start]
        holders: dict[Expression, list[Expression]] = {start: []}
        for node in self._nodes:
            for part in () if self._is_terminal(node) else parts_of(node):
                self._nodes += [part] * (part not in holders)
                holders.setdefault(part, []).append(node)
        waiting = dict.fromkeys(reversed(self._nodes))
        while waiting:
            turn, waiting = waiting, {}
            for node in turn:
                if (edges := self._work_out(node)) != self._edges[node]:
                    self._edges[node] = edges
                    waiting.update(dict.fromkeys(holders[node]))

    def pairs(self) -> Iterator[tuple[Expression, Expression]]:
        """Yield each terminal with each that can come straight after it. The text starts after `_OTHER`."""
        yield from product([_OTHER], self._edges[self._nodes[0]].first)
        for last, following in self._joins():
            yield from product(last, following.first)

    def must_follow(self, one: Expression, other: Expression) -> bool:
        """Whether some sequence has nothing but `other` to come after a part that can end with `one`."""
        joins, only = self._joins(in_loops=False), frozenset([other])
        return any(one in last and edges == _Edges(False, only, only) for last, edges in joins)

    def _is_terminal(self, node: Expression) -> bool:
        return node in self._named or not parts_of(node) or (isinstance(node, Rule) and node.name == TERMINAL)

    def _joins(self, *, in_loops: bool = True) -> Iterator[tuple[frozenset[Expression], _Edges]]:
        """Yield what the text can end with, and the part that comes next, wherever two parts meet."""
        for node in self._nodes:
            is_loop = in_loops and isinstance(node, Repeat) and node.most != 1
            last = frozenset[Expression]()
            for part in node.parts if isinstance(node, Concat) else [*parts_of(node)] * 2 * is_loop:
                yield last, self._edges[part]
                last = self._last_after(last, self._edges[part])

    def _last_after(self, last: frozenset[Expression], edges: _Edges) -> frozenset[Expression]:
        is_newline = bool(edges.first) and edges.first | edges.last <= self._newlines
        return edges.last | last if edges.may_be_empty and not is_newline else edges.last

    def _work_out(self, node: Expression) -> _Edges:
        if node == "" or (isinstance(node, Concat) and not node.parts):
            return _Edges(True)
        if self._is_terminal(node):
            own = frozenset([node if node in self._named else _OTHER])
            return _Edges(False, own, own)
        parts, known = [self._edges[part] for part in parts_of(node)], self._edges[node]
        may_be_empty, first, last = isinstance(node, Concat), known.first, frozenset[Expression]()
        for edges in parts:
            if isinstance(node, Concat):
                first, last = first | edges.first if may_be_empty else first, self._last_after(last, edges)
                may_be_empty &= edges.may_be_empty
            else:
                first, last, may_be_empty = (
                    first | edges.first,
                    last | edges.last,
                    may_be_empty or edges.may_be_empty,
                )
        return _Edges(may_be_empty or (isinstance(node, Repeat) and not node.least), first, last | known.last)
