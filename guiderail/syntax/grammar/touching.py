"""Finds where one of a grammar's parts could go on with the characters that start the next.

If a name can touch a name or a keyword, `notable` may be `not` and `able`. Nearly every word then has a parse
of its own, and the automaton needs pauses. With the longest match, the name takes those characters instead.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from graphlib import CycleError, TopologicalSorter
from operator import and_, or_
from string import ascii_letters
from typing import NamedTuple

from guiderail.automata.algebra import Language
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Concat, Either, Expression, Graph, Repeat, Rule
from guiderail.errors import ConstraintError
from guiderail.limits import Limits

TERMINAL = "%terminal"  # the name of each rule that is one
_WIDE = 128  # the one bit for all characters past ASCII
_LETTERS = sum(1 << ord(letter) for letter in ascii_letters)
_FEW_LETTERS, _FEW_TURNS = 5, 3


class _Traits(NamedTuple):
    """`first` and `more` have a bit for each character that can start it, and lengthen it once it matches."""

    may_be_empty: bool = False
    may_be_single: bool = False
    first: int = 0
    more: int = 0


def _bits(label: Expression) -> int:
    spans = (
        label.ranges
        if isinstance(label, CharSet)
        else [(ord(label[0]),) * 2]
        if type(label) is str and label
        else []
    )
    return reduce(or_, [(2 << min(last, _WIDE)) - (1 << min(first, _WIDE)) for first, last in spans], 0)


def _always_taken(terminal: Language) -> int:
    """Return the characters that, after some start of a terminal, lengthen it wherever it goes on to end."""
    taken = [
        reduce(or_, [_bits(label) for label, _ in row], 0) if state in terminal.accepting else -1
        for state, row in enumerate(terminal.edges)
    ]
    before = None
    while taken != before:
        before = [*taken]
        for state, row in reversed([*enumerate(terminal.edges)]):
            taken[state] = reduce(and_, [taken[target] for _, target in row], taken[state])
    return reduce(or_, taken)


def _spells_words(bits: int) -> bool:
    return (bits & _LETTERS).bit_count() > _FEW_LETTERS


def is_broad(node: Expression) -> bool:
    """Whether it is a class with enough letters to spell words."""
    return isinstance(node, CharSet) and _spells_words(_bits(node))


def _parts(node: Expression) -> Sequence[Expression]:
    if isinstance(node, Concat | Either):
        return node.parts if isinstance(node, Concat) else node.options
    return [node.body] if isinstance(node, Rule | Repeat) else []


def _below(roots: Sequence[Expression]) -> list[Expression]:
    nodes = list(dict.fromkeys(roots))
    seen = set(nodes)
    for node in nodes:
        new = [part for part in dict.fromkeys(_parts(node)) if part not in seen]
        seen.update(new)
        nodes += new
    return nodes


class Touching:
    def __init__(self, root: Expression) -> None:
        self._nodes = _below([root])
        self._lexical = set(
            _below([one.body for one in self._nodes if isinstance(one, Rule) and one.name == TERMINAL])
        )
        self._traits: dict[Expression, _Traits] = defaultdict(_Traits)
        self._separators = 0
        self._always_taken: dict[Expression, int] = {}
        self._holders: dict[Expression, list[Expression]] = defaultdict(list)
        for node in self._nodes:
            for part in _parts(node):
                self._holders[part].append(node)

    def splitting_loops(self) -> list[Repeat] | None:
        """Return the loops over letters if the grammar is recursive and a name can touch another."""
        try:
            TopologicalSorter(self._holders).prepare()
        except CycleError:
            if any(_spells_words(more) and more & first & _LETTERS for more, first in self._joins(False)):
                loops = [node for node in self._nodes if isinstance(node, Repeat) and self._is_loop(node)]
                return [loop for loop in loops if _spells_words(self._traits[loop].more)]
        return None

    def is_contested(self, ignored: Sequence[Expression]) -> bool:
        """Whether a terminal could take the start of what must follow it, with nothing to part them."""
        gaps = Touching(Either(ignored))
        gaps._settle()
        self._separators = gaps._traits[gaps._nodes[0]].first
        return any(more & first for more, first in self._joins(True))

    def may_trap(self, terminals: Iterable[Expression], limits: Limits) -> bool:
        """Whether a terminal could take all that may follow it, however the text goes on.

        Ask it after `is_contested`. `terminals` are those that are nothing but text.
        """
        for terminal in terminals:
            with suppress(ConstraintError):  # one too large to look into is taken at its worst
                self._always_taken[terminal] = _always_taken(Language.of(terminal, limits))
        self._traits.clear()
        return any(first and not first & ~more for more, first in self._joins(True))

    def _settle(self) -> None:
        waiting = dict.fromkeys(reversed(self._nodes))
        while waiting:
            turn, waiting = waiting, {}
            for node in turn:
                if (traits := self._work_out(node)) != self._traits[node]:
                    self._traits[node] = traits
                    waiting.update(dict.fromkeys(self._holders.get(node, ())))

    def _is_loop(self, node: Repeat) -> bool:
        return self._traits[node.body].may_be_single and (
            node.most is None or node.most - node.least > _FEW_TURNS
        )

    def _work_out(self, node: Expression) -> _Traits:
        if isinstance(node, str | CharSet):
            return _Traits(node == "", isinstance(node, CharSet), _bits(node))
        if isinstance(node, Graph):
            first, more = (
                reduce(or_, [_bits(label) for state in states for label, _ in node.edges[state]], 0)
                for states in ([0], node.accepting)
            )
            return _Traits(0 in node.accepting, False, first, more)
        parts = [self._traits[part] for part in _parts(node)]
        if isinstance(node, Concat) and len(parts) != 1:
            first = reduce(or_, [one.first for one in _reached(parts)], 0)
            more = reduce(or_, [one.more for one in _reached(parts[::-1])], 0)
            return _Traits(all(one.may_be_empty for one in parts), False, first, more)
        traits = _Traits(*[reduce(or_, values) for values in zip(_Traits(), *parts, strict=True)])
        if isinstance(node, Repeat):
            goes_on = self._is_loop(node) or (node in self._lexical and node.most != node.least)
            return _Traits(
                traits.may_be_empty or not node.least,
                False,
                traits.first,
                traits.more | traits.first * goes_on,
            )
        if node in self._always_taken:
            traits = traits._replace(more=self._always_taken[node])
        is_parted = isinstance(node, Rule) and node.name == TERMINAL and self._separators & ~traits.more
        return traits._replace(more=0) if is_parted else traits

    def _joins(self, only_required: bool) -> Iterator[tuple[int, int]]:
        """Yield what could lengthen a part and what starts the next, wherever two parts meet."""
        self._settle()
        for node in self._nodes:
            is_repeated = isinstance(node, Repeat) and (node.least > 1 if only_required else node.most != 1)
            parts = _parts(node) if isinstance(node, Concat) else [*_parts(node)] * 2 * is_repeated
            more = 0
            for traits in [self._traits[part] for part in parts if node not in self._lexical]:
                if not (only_required and traits.may_be_empty):
                    yield more, traits.first
                more = traits.more | more * traits.may_be_empty


def _reached(parts: list[_Traits]) -> list[_Traits]:
    """Return the parts up to the first that cannot be empty."""
    return parts[: next((place + 1 for place, one in enumerate(parts) if not one.may_be_empty), len(parts))]
