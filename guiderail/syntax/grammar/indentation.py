"""Finds the newline terminal of a grammar that has Lark's _INDENT and _DEDENT, and checks where those stand.

Lark's `Indenter` makes them only after a newline. So the newline is the terminal that comes before _INDENT.
Which terminals can be neighbours follows from the FIRST and LAST sets of the grammar's parts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import product
from operator import or_
from typing import NamedTuple, TypeAlias

from guiderail.automata.algebra import Language, Work
from guiderail.automata.charset import ANY_CHARACTER, CharSet
from guiderail.automata.expression import Concat, Either, Expression, Repeat, Rule
from guiderail.automata.names import Layout
from guiderail.errors import ConstraintError
from guiderail.syntax.grammar.adjacency import TERMINAL, parts_of

INDENT, DEDENT = "_INDENT", "_DEDENT"
BLANKS = CharSet.of(" \t")
_OTHER = 1  # A set of terminals has a bit for each that is told apart, and this bit for all the others.
_STEPS = (" ", "\t", *[" " * width for width in range(2, 9)])
_DEEP = 300  # steps of indentation

_Ends: TypeAlias = tuple[bool, int, int]  # whether a part may be empty, and its FIRST and LAST sets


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
    if indent is None or dedent is None:
        raise ConstraintError(f"the rules must use both {INDENT} and {DEDENT}")
    neighbours = _Neighbours(start, [*candidates, *declared.values(), *blank_starts], candidates)
    before = neighbours.before([indent])
    found = [each for each in candidates if neighbours.set_of([each]) == before]
    if not found:
        raise ConstraintError(
            f"the newline terminal is unclear: one terminal must come before every {INDENT}, and match a "
            "line break with any amount of indentation after it, as _NL: /(\\n[ \\t]*)+/ does"
        )
    terminal = found[0]
    newline, layout = candidates[terminal], neighbours.set_of([terminal, indent, dedent])
    if neighbours.before([dedent]) & ~layout:
        raise ConstraintError(f"a {DEDENT} comes only after a newline, so end each line of a block with one")
    if newline.mark.takes_blank_lines and neighbours.must_follow(dedent, terminal):
        raise ConstraintError(
            f"no newline comes straight after a {DEDENT}, as the block's last line has taken it"
        )
    if newline.mark.takes_blank_lines and neighbours.must_follow(terminal, terminal):
        raise ConstraintError("no newline comes straight after another, as the first takes all blank lines")
    if neighbours.before(blank_starts) & layout:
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

    def __init__(self, start: Rule, named: Iterable[Expression], newlines: Iterable[Expression]) -> None:
        self._bits = {terminal: 2 << number for number, terminal in enumerate(named)}
        self._newlines = self.set_of(newlines)
        self._ends: dict[Expression, _Ends] = {start: (False, 0, 0)}
        self._nodes: list[Expression] = [start]  # those that have parts
        holders: dict[Expression, list[Expression]] = {start: []}
        for node in self._nodes:
            for part in parts_of(node):
                if part not in holders:
                    holders[part] = []
                    self._add(part)
                holders[part].append(node)
        # Whether an optional part is a newline depends on its FIRST set, so those are all found first.
        self._settle(holders, self._with_first)
        self._settle(holders, self._with_last)
        self._sequence_seams = set(
            self._seams(node.parts for node in self._nodes if isinstance(node, Concat))
        )
        loops = [
            (node.body, node.body) for node in self._nodes if isinstance(node, Repeat) and node.most != 1
        ]
        opening = _OTHER, self._ends[start]  # The text starts as if after some other terminal.
        self._all_seams = {opening, *self._sequence_seams, *self._seams(loops)}

    def _add(self, node: Expression) -> None:
        if node == "" or (isinstance(node, Concat) and not node.parts):
            self._ends[node] = True, 0, 0
        elif node in self._bits or not parts_of(node) or (isinstance(node, Rule) and node.name == TERMINAL):
            own = self._bits.get(node, _OTHER)
            self._ends[node] = False, own, own
        else:
            self._ends[node] = False, 0, 0
            self._nodes.append(node)

    def _settle(
        self, holders: Mapping[Expression, list[Expression]], update: Callable[[Expression], _Ends]
    ) -> None:
        waiting = dict.fromkeys(reversed(self._nodes))
        while waiting:
            turn, waiting = waiting, {}
            for node in turn:
                if (ends := update(node)) != self._ends[node]:
                    self._ends[node] = ends
                    for holder in holders[node]:
                        waiting[holder] = None

    def set_of(self, terminals: Iterable[Expression]) -> int:
        return sum(self._bits[terminal] for terminal in terminals)

    def before(self, terminals: Iterable[Expression]) -> int:
        """Return the set of terminals that can come straight before any of these."""
        wanted = self.set_of(terminals)
        return reduce(or_, [last for last, (_, first, _) in self._all_seams if first & wanted], 0)

    def must_follow(self, one: Expression, other: Expression) -> bool:
        """Whether some sequence has nothing but `other` to come after a part that can end with `one`."""
        only = False, self._bits[other], self._bits[other]
        return any(last & self._bits[one] and ends == only for last, ends in self._sequence_seams)

    def _seams(self, sequences: Iterable[Sequence[Expression]]) -> Iterator[tuple[int, _Ends]]:
        """Yield what the text can end with, and the part that comes next, wherever two parts meet."""
        for parts in sequences:
            last = 0
            for part in parts:
                yield last, self._ends[part]
                last = self._last_after(last, self._ends[part])

    def _last_after(self, last: int, ends: _Ends) -> int:
        may_be_empty, own_first, own_last = ends
        if not may_be_empty or (own_first and not (own_first | own_last) & ~self._newlines):
            return own_last
        return own_last | last

    def _with_first(self, node: Expression) -> _Ends:
        is_sequence = may_be_empty = isinstance(node, Concat)
        first = 0
        for part in parts_of(node):
            own_may_be_empty, own_first, _ = self._ends[part]
            first |= own_first
            if is_sequence and not own_may_be_empty:
                return False, first, 0
            may_be_empty |= own_may_be_empty
        return may_be_empty or (isinstance(node, Repeat) and not node.least), first, 0

    def _with_last(self, node: Expression) -> _Ends:
        is_sequence, last = isinstance(node, Concat), 0
        for part in parts_of(node):
            ends = self._ends[part]
            last = self._last_after(last, ends) if is_sequence else last | ends[2]
        may_be_empty, first, _ = self._ends[node]
        return may_be_empty, first, last
