"""Finds where one of a grammar's parts could go on with the characters that start the next.

If a name can be adjacent to a name or a keyword, `notable` may be `not` and `able`. Nearly every word then
has a parse of its own, and the automaton needs terminal ends. With the longest match, the name takes those
characters instead.

This is the usual fixed point for FIRST sets, over characters. Each node also has a MORE set: the characters
that can lengthen a text that it already matches. Nodes are visited after their parts, so one pass is exact
wherever no rule recurs, and a worklist finishes the rest. The sets only grow, so an overlap that the first
pass finds is real, and most programming languages need only the start of that pass.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, reduce
from operator import and_, or_
from string import ascii_letters

from guiderail.automata.algebra import Language
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Concat, Either, Expression, Graph, Repeat, Rule
from guiderail.errors import ConstraintError
from guiderail.limits import Limits

TERMINAL = "%terminal"  # the name of each rule that is one
_WIDE = 128  # A set of characters has a bit for each one of ASCII, and this bit for all the others.
_LETTERS = sum(1 << ord(letter) for letter in ascii_letters)
_FEW_LETTERS, _FEW_TURNS = 5, 3

# A node's traits are the fields of one integer, so that those of a choice are the union of its options'.
_FIRST = (2 << _WIDE) - 1
_MORE_SHIFT = _WIDE + 1
_MORE = _FIRST << _MORE_SHIFT
_NULLABLE = 1 << 2 * _MORE_SHIFT
_SINGLE = _NULLABLE << 1  # It may be one character of a class, so that a repeat of it spells words.


def _more(traits: int) -> int:
    return traits >> _MORE_SHIFT & _FIRST


def _first_bits(label: Expression) -> int:
    if isinstance(label, CharSet):
        return _class_bits(label)
    return 1 << min(ord(label[0]), _WIDE) if isinstance(label, str) and label else 0


@lru_cache(maxsize=1024)
def _class_bits(characters: CharSet) -> int:
    bounds = characters.bounds
    bits = 1 << _WIDE if bounds and bounds[-1] > _WIDE else 0
    for place in range(0, bisect_left(bounds, _WIDE), 2):
        bits |= (1 << min(bounds[place + 1], _WIDE)) - (1 << bounds[place])
    return bits


def _spells_words(bits: int) -> bool:
    return (bits & _LETTERS).bit_count() > _FEW_LETTERS


def is_broad(characters: CharSet) -> bool:
    """Whether a class has enough letters to spell words."""
    return _spells_words(_class_bits(characters))


def parts_of(node: Expression) -> Sequence[Expression]:
    if isinstance(node, Concat):
        return node.parts
    if isinstance(node, Either):
        return node.options
    return (node.body,) if isinstance(node, (Rule, Repeat)) else ()


def _leaf_traits(node: Expression) -> int:
    if isinstance(node, str):
        return _first_bits(node) or _NULLABLE
    if isinstance(node, CharSet):
        return _class_bits(node) | _SINGLE
    if isinstance(node, Graph):
        first, more = (
            reduce(or_, [_first_bits(label) for state in states for label, _ in node.edges[state]], 0)
            for states in ([0], node.accepting)
        )
        return first | more << _MORE_SHIFT | (_NULLABLE if 0 in node.accepting else 0)
    return _NULLABLE if isinstance(node, Concat) else 0


def _characters_in(terminal: Expression) -> int:
    """Return the characters that a terminal's texts may hold, or more."""
    nodes, seen, bits = [terminal], {terminal}, 0
    for node in nodes:
        if isinstance(node, (str, CharSet)):
            bits |= reduce(or_, map(_first_bits, node if isinstance(node, str) else [node]), 0)
        elif isinstance(node, (Concat, Either, Repeat, Rule)):
            new = set(parts_of(node)) - seen
            seen |= new
            nodes += new
        else:
            return _FIRST
    return bits


def _always_taken(terminal: Language) -> int:
    """Return the characters that, after some start of a terminal, lengthen it wherever it goes on to end."""
    taken = [
        reduce(or_, [_class_bits(label) for label, _ in row], 0) if state in terminal.accepting else -1
        for state, row in enumerate(terminal.edges)
    ]
    before = None
    while taken != before:
        before = [*taken]
        for state, row in reversed([*enumerate(terminal.edges)]):
            taken[state] = reduce(and_, [taken[target] for _, target in row], taken[state])
    return reduce(or_, taken) & _FIRST


def can_split_names(root: Expression) -> bool:
    """Whether the grammar is recursive, and a name can be adjacent to something that starts with a letter."""
    sets, is_adjacent = _Sets(), False

    def splits(node: Expression) -> bool:
        seams = sets.seams(node)
        return bool(seams) and any(more & first & _LETTERS and _spells_words(more) for more, first in seams)

    for node in sets.visit(root):
        is_adjacent = is_adjacent or splits(node)
        if is_adjacent and sets.is_recursive:
            return True
    return sets.is_recursive and any(map(splits, sets.settle(root)))


def letter_loops(root: Expression) -> list[Repeat]:
    """Return the repeats that spell words, a character at a time."""
    sets = _Sets()
    loops = [node for node in sets.settle(root) if isinstance(node, Repeat) and sets.is_loop(node)]
    return [loop for loop in loops if _spells_words(_more(sets.traits[loop]))]


class LongestMatch:
    """What can go wrong where each terminal takes all that it can, and `ignored` text may part them."""

    def __init__(self, root: Expression, ignored: Sequence[Expression]) -> None:
        self._root = root
        gaps, any_gap = _Sets(), Either(ignored)
        gaps.settle(any_gap)
        self._separators = gaps.traits[any_gap] & _FIRST

    def has_unsure_costs(self, terminals: Sequence[Expression]) -> bool:
        """Whether a terminal could take the start of what must follow it, with nothing to part them."""
        sets, any_terminal = _Sets(self._separators), Either(terminals)
        sets.settle(any_terminal)
        if not sets.traits[any_terminal] & (_MORE | _SINGLE):  # Then no rule has a MORE set either.
            return False
        return any(more & first for more, first in self._required_seams(sets))

    def may_dead_end(self, terminals: Iterable[Expression], limits: Limits) -> bool:
        """Whether a terminal could take all that may follow it, however the text goes on.

        `terminals` are those that are nothing but text.
        """
        sets = _Sets(self._separators)
        for terminal in terminals:
            # A terminal that never holds some separator is ended by it, so its automaton is not needed.
            if isinstance(terminal, Rule) and not self._separators & ~_characters_in(terminal):
                with suppress(ConstraintError):  # one too large to look into is taken at its worst
                    sets.always_taken[terminal] = _always_taken(Language.of(terminal, limits))
        return any(first and not first & ~more for more, first in self._required_seams(sets))

    def _required_seams(self, sets: _Sets) -> Iterator[tuple[int, int]]:
        for node in sets.settle(self._root):
            yield from sets.seams(node, only_required=True)


class _Sets:
    """The traits of a grammar's nodes. A terminal that some one of `separators` ends has no MORE set.

    Attributes:
        always_taken: For some terminals, what to use in place of their MORE sets.
        is_recursive: Whether a node that was visited leads back to itself.
    """

    def __init__(self, separators: int = 0) -> None:
        self.traits: dict[Expression, int] = {}
        self.always_taken: dict[Expression, int] = {}
        self.is_recursive = False
        self._separators = separators
        self._visited: list[Expression] = []  # the nodes that have parts, each after them
        self._lexical: set[Expression] = set()  # those of them that are inside a terminal
        self._unsure: dict[Expression, None] = {}  # those whose parts' traits may have grown since

    def visit(self, root: Expression) -> Iterator[Expression]:
        """Yield each new node that has parts, once it has its first traits. Chains of rules may be long."""
        traits = self.traits
        if root in traits:
            return
        traits[root] = 0 if parts_of(root) else _leaf_traits(root)
        path = {root}
        stack = [(root, iter(parts_of(root)), False)] if parts_of(root) else []
        while stack:
            node, parts, is_lexical = stack[-1]
            for part in parts:
                if part in traits:
                    if part in path:
                        self.is_recursive, self._unsure[node] = True, None
                elif inner := parts_of(part):
                    traits[part] = 0
                    path.add(part)
                    stack.append(
                        (part, iter(inner), is_lexical or (type(node) is Rule and node.name == TERMINAL))
                    )
                    break
                else:
                    traits[part] = _leaf_traits(part)
            else:
                stack.pop()
                path.remove(node)
                if is_lexical:
                    self._lexical.add(node)
                traits[node] = self._combine(node)
                self._visited.append(node)
                yield node

    def settle(self, root: Expression) -> list[Expression]:
        """Reach the fixed point. Return every node so far that has parts."""
        for _ in self.visit(root):
            pass
        traits, holders = self.traits, defaultdict[Expression, list[Expression]](list)
        for node in self._visited if self._unsure else ():
            for part in parts_of(node):
                holders[part].append(node)
        while self._unsure:
            turn, self._unsure = self._unsure, {}
            for node in turn:
                if (grown := self._combine(node)) != traits[node]:
                    traits[node] = grown
                    for holder in holders[node]:
                        self._unsure[holder] = None
        return self._visited

    def is_loop(self, node: Repeat) -> bool:
        is_long = node.most is None or node.most - node.least > _FEW_TURNS
        return is_long and bool(self.traits[node.body] & _SINGLE)

    def _combine(self, node: Expression) -> int:
        """Return a node's traits, from those of its parts."""
        traits = self.traits
        if isinstance(node, Concat):
            if len(node.parts) == 1:
                return traits[node.parts[0]]
            first = more = 0
            for part in node.parts:
                first |= (own := traits[part])
                if not own & _NULLABLE:
                    break
            else:
                return first & ~_SINGLE
            for part in reversed(node.parts):
                more |= (own := traits[part])
                if not own & _NULLABLE:
                    break
            return first & _FIRST | more & _MORE
        if isinstance(node, Either):
            return reduce(or_, map(traits.__getitem__, node.options))
        if isinstance(node, Repeat):
            own = traits[node.body] & ~_SINGLE
            if self.is_loop(node) or (node.most != node.least and node in self._lexical):
                own |= (own & _FIRST) << _MORE_SHIFT
            return own if node.least else own | _NULLABLE
        assert isinstance(node, Rule)
        own = traits[node.body]
        if node.name != TERMINAL:
            return own
        more = self.always_taken.get(node, _more(own))
        return own & ~_MORE | (0 if self._separators & ~more else more << _MORE_SHIFT)

    def seams(self, node: Expression, *, only_required: bool = False) -> list[tuple[int, int]]:
        """Return a MORE set and the FIRST set after it, wherever two of a node's parts meet.

        With `only_required`, a part that can be left out does not count as coming next.
        """
        if isinstance(node, Concat):
            parts = node.parts
        elif isinstance(node, Repeat) and (node.least > 1 if only_required else node.most != 1):
            parts = (node.body, node.body)
        else:
            return []
        found, more = [], 0
        for part in () if node in self._lexical else parts:
            own = self.traits[part]
            if more and not (only_required and own & _NULLABLE):
                found.append((_more(more), own & _FIRST))
            more = (own | more if own & _NULLABLE else own) & _MORE
        return found
