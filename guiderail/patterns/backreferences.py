"""Backreferences to groups with few values.

What lies from the group to its last reference is written once for each value, so `<(b|i)>.*</\\1>` becomes
`<(?:b>.*</b|i>.*</i)>`. Where a reference could see an earlier turn of a repeat, or a group inside an
assertion, the pattern is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from guiderail.automata.algebra import Language, Look, Work
from guiderail.automata.expression import NOTHING, Concat, Either, Expression, Repeat, Rule

MOST_VALUES = 256

_Cases = dict[str | None, list[Expression]]  # a node's texts, by the value that they leave in a group


class Group(Rule):
    __slots__ = ("number",)

    def __init__(self, body: Expression, number: int) -> None:
        super().__init__(body, "group")
        self.number = number


class Reference(Rule):
    """`spell` gives what it matches for the group's value, which is None if the group took no part."""

    __slots__ = ("number", "position", "spell")

    def __init__(self, number: int, position: int, spell: Callable[[str | None], Expression]) -> None:
        super().__init__(NOTHING, "backreference")
        self.number = number
        self.position = position
        self.spell = spell


class UnenforceableError(Exception):
    def __init__(self, reference: Reference, reason: str) -> None:
        super().__init__(reason)
        self.position = reference.position


def expand_references(expression: Expression, work: Work) -> Expression:
    """Return the expression with no `Group` or `Reference` in it."""
    return _Expansion(work).expand(expression, is_repeated=False)


def _children(node: Expression) -> Sequence[Expression]:
    if isinstance(node, Concat | Either):
        return node.parts if isinstance(node, Concat) else node.options
    return (
        [node.pattern] if isinstance(node, Look) else [node.body] if isinstance(node, Repeat | Group) else []
    )


def _rebuilt(node: Expression, children: list[Expression]) -> Expression:
    if isinstance(node, Concat | Either):
        return type(node)(children)
    if isinstance(node, Repeat):
        return type(node)(children[0], node.least, node.most)
    if isinstance(node, Look):
        return Look(children[0], node.behind, node.negated)
    assert isinstance(node, Group)
    return Group(children[0], node.number)


class _Expansion:
    def __init__(self, work: Work) -> None:
        self._work = work
        self._marks = cache(self._find_marks)

    def _find_marks(self, node: Expression) -> list[Expression]:
        """Return the groups, references and assertions in a node, in the order in which they end."""
        marks = [mark for child in _children(node) for mark in self._marks(child)]
        self._work.spend(5 + len(marks))
        return [*marks, node] if isinstance(node, Rule) else marks

    def _groups(self, node: Expression) -> list[int]:
        return [mark.number for mark in self._marks(node) if isinstance(mark, Group)]

    def _references(self, node: Expression) -> list[Reference]:
        return [mark for mark in self._marks(node) if isinstance(mark, Reference)]

    def expand(self, node: Expression, *, is_repeated: bool) -> Expression:
        if isinstance(node, Reference):
            raise UnenforceableError(node, "its group does not come before it in the same alternative")
        if not self._groups(node) and not self._references(node):
            return node
        if isinstance(node, Concat):
            node = self._sequence(node.parts, is_repeated)
        is_repeated |= isinstance(node, Repeat) and node.most != 1
        children = [self.expand(child, is_repeated=is_repeated) for child in _children(node)]
        return children[0] if isinstance(node, Group) else _rebuilt(node, children)

    def _sequence(self, parts: Sequence[Expression], is_repeated: bool) -> Concat:
        """Return `parts`, with no reference from one of them to another's group."""
        lasts = {
            one.number: (place, one) for place, part in enumerate(parts) for one in self._references(part)
        }
        done: list[Expression] = []
        place = 0
        while place < len(parts):
            stop, wanted = place + 1, []
            for inner, part in enumerate(parts[place:], place):
                if inner >= stop:
                    break
                for last, reference in [lasts[number] for number in self._groups(part) if number in lasts]:
                    stop = max(stop, last + 1)
                    wanted += [reference] * (last > inner)
            done.append(self._by_value(parts[place:stop], wanted[0], is_repeated) if wanted else parts[place])
            place = stop
        return Concat(done)

    def _by_value(self, parts: Sequence[Expression], reference: Reference, is_repeated: bool) -> Expression:
        options = []
        for value, firsts in self._cases(parts[0], reference).items():
            if value is None and is_repeated:
                raise UnenforceableError(reference, "inside a repeat, its group must take part in every turn")
            written = [Either(firsts), *parts[1:]]
            options.append(Concat([self._replaced(part, reference.number, value) for part in written]))
        return Either(options)

    def _replaced(self, node: Expression, number: int, value: str | None) -> Expression:
        self._work.spend(20)
        if isinstance(node, Reference):
            return node.spell(value) if node.number == number else node
        if all(one.number != number for one in self._references(node)):
            return node
        return _rebuilt(node, [self._replaced(child, number, value) for child in _children(node)])

    def _cases(self, node: Expression, reference: Reference) -> _Cases:
        if reference.number not in self._groups(node):
            return {None: [node]}
        if isinstance(node, Look):
            raise UnenforceableError(reference, "its group is inside an assertion")
        if isinstance(node, Group) and node.number == reference.number:
            return {value: [value] for value in self._values(node, reference)}
        if isinstance(node, Repeat):
            return self._last_turns(node, reference)
        cases: _Cases = {}
        children = list(_children(node))
        for place, child in enumerate(children):
            if isinstance(node, Either) or reference.number in self._groups(child):
                for value, texts in self._cases(child, reference).items():
                    self._work.spend(1 if isinstance(node, Either) else len(children))
                    if not isinstance(node, Either):
                        texts = [_rebuilt(node, [*children[:place], Either(texts), *children[place + 1 :]])]
                    cases.setdefault(value, []).extend(texts)
        return cases

    def _last_turns(self, node: Repeat, reference: Reference) -> _Cases:
        cases = self._cases(node.body, reference)
        if node.most != 1:
            if None in cases or len(set(self._groups(node))) > 1 or "" in cases:
                raise UnenforceableError(
                    reference, "its group is repeated, and not simply once in every turn"
                )
            earlier = Repeat(node.body, max(node.least - 1, 0), node.most and node.most - 1)
            before = self.expand(earlier, is_repeated=True)
            cases = {value: [Concat((before, Either(texts)))] for value, texts in cases.items()}
        if not node.least:
            cases.setdefault(None, []).append("")
        return cases

    def _values(self, group: Group, reference: Reference) -> list[str]:
        body = self.expand(group.body, is_repeated=False)
        if self._marks(body):
            raise UnenforceableError(reference, "its group holds an assertion")
        values = Language.of(body, self._work.limits, self._work).texts(MOST_VALUES)
        if values is None:
            raise UnenforceableError(reference, f"its group can match over {MOST_VALUES} texts")
        return values
