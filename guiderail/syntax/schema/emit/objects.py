"""An object case as an expression.

A member may come once every required member before it has. So required members keep the schema's order, and
an optional one that a model passes over can still be written later. With `any_order`, no member waits.

`json.loads` keeps the last of two members with one key, so no key may repeat. A named key is never among the
others. If the others have few keys, each is a member of its own; otherwise their colon is a mark, and the
cursor's filter keeps them apart. Only JSON's own notation has that filter. For the other exception,
see `_escape`.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property, lru_cache
from itertools import islice, takewhile
from math import inf
from typing import NamedTuple

from guiderail.automata.algebra.language import Language
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import (
    NOTHING,
    Concat,
    Either,
    Expression,
    Graph,
    Presence,
    Rule,
    Unordered,
)
from guiderail.automata.names import LONGEST_ENDLESS_KEY, Distinct
from guiderail.syntax.schema import scalars
from guiderail.syntax.schema.cases import ANYTHING, NO_VALUE, ObjectCase, ScalarCase, Schema, StringCase
from guiderail.syntax.schema.emit.emitter import MOST_ENUMERATED, Emitter
from guiderail.syntax.schema.emit.punctuation import marked, separated
from guiderail.syntax.schema.members import Members, Others

MOST_UNORDERED_WAYS = 64
_FEW_KEYS = 64
_PLAIN_CHARACTERS = bytes(range(ord(" "), ord("~") + 1)).translate(None, b'"\\')
_ENOUGH_CHARACTERS = 8
_ENDLESS_LENGTH = LONGEST_ENDLESS_KEY + 16  # This leaves room for the characters that make a key new.

Member = tuple[Expression, Presence]


def emit_object(case: ObjectCase, emitter: Emitter) -> Expression:
    """Emit a flat case whose exclusions' counts have been dealt with."""
    if max(case.least, len(case.required)) > case.most:
        return NOTHING
    for layer in case.layers:
        for key in () if layer.names is ANYTHING else emitter.logic.cases(layer.names):
            if isinstance(key, StringCase) and key.is_quote:
                raise emitter.logic.refusal(key, "x-quote", "is for values, and cannot be enforced on keys")
    layout, marks = _Layout(Members(case, emitter.logic), emitter), emitter.marks
    is_plain = not (case.minus or layout.least) and case.most == inf
    members = layout.plain() if is_plain else layout.unordered_ways()
    if layout.needed_keys is None or not emitter.notation.watches_keys:
        return Concat((marks.open_object, members, marks.close_object))
    return marked(Distinct("{", layout.needed_keys), marks.open_object, members, marks.close_object)


@lru_cache(maxsize=1024)
def _count_plain(characters: CharSet) -> int:
    return sum(plain in characters for plain in _PLAIN_CHARACTERS)


def _can_grow(language: Language) -> bool:
    """Whether each of its texts, up to _ENDLESS_LENGTH, stays in it with any of several more characters."""
    seen, layer = {0}, {0}
    for _ in range(_ENDLESS_LENGTH):
        for state in layer & language.accepting:
            labels = [label for label, target in language.edges[state] if target in language.accepting]
            if sum(map(_count_plain, labels)) < _ENOUGH_CHARACTERS:
                return False
        layer = {target for state in layer for _, target in language.edges[state]} - seen
        if not layer:
            break
        seen |= layer
    return True


class _Phase(Enum):
    KEY = auto()  # a member must come
    VALUE_READ = auto()  # a comma may come
    CLOSING = auto()  # no member may come


class _State(NamedTuple):
    """A state of the diagram. `written` stops at `minProperties`."""

    phase: _Phase
    name: int
    live: int
    written: int


class _Layout:
    """`needed_keys` is set if the filter must watch the object from its start, as its keys may run out.

    It is then the most other keys that the object can need.
    """

    def __init__(self, members: Members, emitter: Emitter) -> None:
        self.members = members
        self.emitter = emitter
        self.case = members.case
        self.least = self.case.least if self.case.least > len(self.case.required) else 0
        self.needed_keys: int | None = None
        self._rules: dict[tuple[int, Schema], Expression] = {}

    def _parts(self, name: str, value: Schema) -> tuple[Expression, ...]:
        return self.emitter.member(self.emitter.named_key(name), name, value)

    def _named(self, place: int, value: Schema) -> Expression:
        """Return a member that is used many times."""
        if (place, value) not in self._rules:
            self._rules[place, value] = Rule(Concat(self._parts(self.members.names[place], value)))
        return self._rules[place, value]

    def _keyed(
        self, key: Expression, value: Schema, *, is_watched: bool = True, is_endless: bool = False
    ) -> Expression:
        colon = self.emitter.notation.other_colon(has_endless_keys=is_endless) if is_watched else ":"
        return Concat(self.emitter.member(key, None, value, colon))

    def _are_endless(self, keys: Schema) -> bool:
        """Whether each short one of these keys stays a key with any of several characters added to it."""
        logic = self.emitter.logic
        # Emitting the keys has already paid for splitting their cases.
        return all(
            isinstance(piece, StringCase)
            and piece.values is None
            and piece.most >= _ENDLESS_LENGTH
            and _can_grow(logic.patterns.language(piece.patterns, piece.missed_patterns))
            for case in logic.cases(keys)
            for flat in logic.flatten(case)
            if isinstance(flat, ScalarCase)
            for piece in scalars.pieces(flat, logic.patterns, lambda steps, states: None)
        )

    def _few_keys(self, others: Others) -> list[Expression] | None:
        most = _FEW_KEYS if self.emitter.notation.watches_keys else MOST_ENUMERATED
        keys = self.emitter.keys.each_value(others.keys, most)
        return None if keys is None else [*keys.values()]

    def _other(self, others: Others) -> Expression:
        key = self.emitter.keys.value(others.keys)
        return self._keyed(key, others.value, is_endless=self._are_endless(others.keys))

    def _escape(self, others: Others) -> Expression:
        """Return a member that escapes some exclusions. To do so by its value, it needs an unused key."""
        if others.by_key:
            return self._other(others)
        if self._few_keys(others) is not None:  # earlier members may have taken them all
            return self._keyed(self.emitter.keys.value(others.keys), others.value, is_watched=False)
        self._need(2)
        return self._other(others)

    def _need(self, keys: int) -> None:
        self.needed_keys = max(self.needed_keys or 0, keys)

    @cached_property
    def _split_others(self) -> tuple[list[Member], Expression | None]:
        """A member for each other key of a class that has few, and one member for all the rest."""
        layers = self.case.layers
        if any(layer.is_plain and layer.additional is NO_VALUE for layer in layers):
            return [], None
        if all(layer.is_plain for layer in layers):
            value = self.emitter.logic.all_of([layer.additional for layer in layers])
            return [], self._keyed(self.emitter.other_key(tuple(self.members.names)), value, is_endless=True)
        listed, unlisted = list[Member](), []
        for others in self.members.others:
            if (keys := self._few_keys(others)) is None:
                unlisted.append(self._other(others))
            for key in keys or ():
                listed.append((self._keyed(key, others.value, is_watched=False), Presence.OPTIONAL))
        return listed, Either(unlisted) if unlisted else None

    @cached_property
    def _unlisted(self) -> Expression | None:
        return self._split_others[1] and Rule(self._split_others[1])

    @cached_property
    def _shared_other(self) -> Expression | None:
        """Any other member, for where the members that were written cannot be kept in a set."""
        if not self._split_others[0]:
            return self._unlisted
        self._need(0)
        return Rule(Either([self._other(others) for others in self.members.others]))

    def _presence(self, name: str) -> Presence:
        if name not in self.case.required:
            return Presence.OPTIONAL
        return Presence.REQUIRED if self.emitter.any_order else Presence.LEADING

    def plain(self) -> Expression:
        """With no exclusions and no counts. The first members need no set while their order is fixed."""
        comma = self.emitter.marks.comma
        members: list[Member] = [
            (Concat(self._parts(name, value)), self._presence(name))
            for name, value in zip(self.members.names, self.members.values, strict=True)
            if value is not NO_VALUE or name in self.case.required
        ]
        listed, unlisted = self._split_others
        members += listed + ([] if unlisted is None else [(unlisted, Presence.REPEATABLE)])
        fixed = [*takewhile(lambda member: member[1] is Presence.LEADING, members)]
        if len(fixed) == len(members):
            return Concat([part for member, _ in fixed for part in (comma, member)][1:])
        head = fixed[:-1]  # the last stays in the set, so that a member follows each of these commas
        parts = [part for member, _ in head for part in (member, comma)]
        return Concat((*parts, Unordered(members[len(head) :], comma)))

    def diagram(self) -> Expression:
        """In order, remembering the live exclusions and the count."""
        edges: list[list[tuple[Expression, int]]] = []
        pending = [_State(phase, 0, self.members.all_live, 0) for phase in (_Phase.KEY, _Phase.CLOSING)]
        numbers = {place: number for number, place in enumerate(pending, 1)}
        edges.append([("", 1), ("", 2)])
        for place in pending:
            self.emitter.logic.spend(2)
            row = []
            for label, target in self._moves(place):
                if target not in numbers:
                    numbers[target] = len(numbers) + 1
                    pending.append(target)
                row.append((label, numbers[target]))
            edges.append(row)
        end = numbers.get(_State(_Phase.CLOSING, len(self.members.names), 0, self.least))
        most = None if self.case.most == inf else max(2 * int(self.case.most) - 1, 0)
        return NOTHING if end is None else Graph(edges, (end,), most)

    def _moves(self, place: _State) -> Iterator[tuple[Expression, _State]]:
        phase, name, live, count = place
        if phase is _Phase.VALUE_READ:
            yield self.emitter.marks.comma, _State(_Phase.KEY, name, live, count)
            yield "", _State(_Phase.CLOSING, name, live, count)
        elif name < len(self.members.names):
            for value, left in self.members.choices(name, live):
                if value is None:
                    yield "", _State(phase, name + 1, left, count)
                elif phase is _Phase.KEY:
                    after = _State(_Phase.VALUE_READ, name + 1, left, min(count + 1, self.least))
                    yield self._named(name, value), after
        elif phase is _Phase.KEY and self._shared_other is not None:
            yield from self._other_moves(place, self._shared_other)

    def _other_moves(self, place: _State, other: Expression) -> Iterator[tuple[Expression, _State]]:
        _, name, live, count = place
        comma, lacking = self.emitter.marks.comma, self.least - count
        end = _State(_Phase.CLOSING, name, 0, self.least)
        escapes = list(self.members.escapes(live)) if live else []
        if lacking <= 1:
            yield other, _State(_Phase.VALUE_READ, name, live, self.least)
            for escape in escapes:
                yield self._escape(escape), end._replace(phase=_Phase.VALUE_READ) if escape.by_key else end
            for escape, left in self.members.escapes_by_key(live) if live else ():
                yield self._escape(escape), _State(_Phase.VALUE_READ, name, left, self.least)
            return
        most = None if self.case.most == inf else int(self.case.most) - count - bool(live)
        distinct = Either([Unordered(classes, comma, lacking, most) for classes in self._counted(lacking, 0)])
        if not live:
            yield distinct, end
        for escape in escapes:
            yield Concat((distinct, comma, self._escape(escape))), end

    def _counted(self, lacking: int, optional: int) -> list[list[Member]]:
        """Return lists of the other members, for an object that needs `lacking` more than its required ones.

        `Unordered` counts a repeatable member only once, so each further key is a required copy of it. There
        is a list for each number of copies, since the object's `optional` members may make up the rest.
        """
        listed, other = self._split_others[0], self._unlisted
        if other is None:
            return [listed]
        most = max(lacking - 1, 0)
        copies = range(max(most - optional - len(listed), 0), most + 1)
        if most and not self.emitter.notation.watches_keys:
            problem = "can count two undeclared keys only where keys are written as in JSON"
            raise self.emitter.logic.refusal(self.case, "minProperties", problem)
        if most:
            self._need(lacking)
            self.emitter.logic.spend(len(copies) * (most + optional + len(listed)))
        return [
            [*listed, *[(other, Presence.LEADING)] * count, (other, Presence.REPEATABLE)] for count in copies
        ]

    def unordered_ways(self) -> Expression:
        """One `Unordered` for each path through the diagram. What they miss is still there in order."""
        comma, most = self.emitter.marks.comma, None if self.case.most == inf else int(self.case.most)
        is_map = not (self.members.names or self.case.minus or self._split_others[0])
        if is_map and self._unlisted is not None and self.emitter.notation.watches_keys:
            if self.least > 1:
                self._need(self.least)
            return separated(self._unlisted, comma, self.least, most)
        paths = list(islice(self._paths(), MOST_UNORDERED_WAYS + 1))
        is_whole = len(paths) <= MOST_UNORDERED_WAYS and not any(live for _, live in paths)
        options = [] if is_whole else [self.diagram()]
        for named, live in paths[:MOST_UNORDERED_WAYS]:
            optional = sum(presence is Presence.OPTIONAL for _, presence in named)
            lacking = self.least - len(named) + optional
            if live:
                other = self._shared_other if lacking <= 1 else None
                tails = [
                    [(self._escape(escape), Presence.REQUIRED)]
                    + ([(other, Presence.REPEATABLE)] if other and escape.by_key else [])
                    for escape in self.members.escapes(live)
                ]
            else:
                tails = self._counted(lacking, optional)
            options += [Unordered(named + tail, comma, self.least, most) for tail in tails]
        return Either(options)

    @cached_property
    def _free_members(self) -> list[Member]:
        """Each named member, as it is once no exclusion is live."""
        return [
            (self._named(place, value), self._presence(name))
            for place, (name, value) in enumerate(zip(self.members.names, self.members.values, strict=True))
        ]

    def _paths(self) -> Iterator[tuple[list[Member], int]]:
        """Yield the named members of each way past them all, and the exclusions that it leaves live."""
        pending: list[tuple[int, int, list[Member]]] = [(0, self.members.all_live, [])]
        while pending:
            place, live, named = pending.pop()
            if place == len(self.members.names) or not live:
                self.emitter.logic.spend(len(self.members.names) // 4)
                rest = zip(self._free_members[place:], self.members.values[place:], strict=True)
                yield named + [member for member, value in rest if value is not NO_VALUE or member[1]], live
                continue
            self.emitter.logic.spend(1)
            ways: dict[int, list[Schema | None]] = {}
            for value, left in self.members.choices(place, live):
                ways.setdefault(left, []).append(value)
            for left, values in ways.items():
                member = [self._named(place, value) for value in values if value is not None]
                path = named if len(ways) == 1 else list(named)
                if member:
                    presence = self._presence(self.members.names[place])
                    is_needed = presence is Presence.OPTIONAL and None not in values
                    path.append((Either(member), Presence.REQUIRED if is_needed else presence))
                pending.append((place + 1, left, path))
