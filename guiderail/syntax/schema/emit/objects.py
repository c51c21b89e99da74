"""An object case as an expression.

A member may come once every required member before it has. So required members keep the schema's order, and
an optional one that a model passes over can still be written later. With `any_order`, no member waits.

`json.loads` keeps the last of two members with one key. So a named key is never among the others, others
count toward `minProperties` only where their keys surely differ, and none follows a member that escapes an
exclusion by its value.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property
from itertools import islice, takewhile
from math import inf
from string import ascii_lowercase, digits
from typing import NamedTuple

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
from guiderail.syntax.schema.cases import ANYTHING, NO_VALUE, ObjectCase, Schema, StringCase
from guiderail.syntax.schema.emit.emitter import Emitter
from guiderail.syntax.schema.members import Members, Others

MOST_UNORDERED_WAYS = 64
_KEY_CLASSES = [*[f"[{letter}{letter.upper()}]" for letter in ascii_lowercase], *digits, "[^A-Za-z0-9]"]

Member = tuple[Expression, Presence]


def emit_object(case: ObjectCase, emitter: Emitter) -> Expression:
    """Emit a flat case whose exclusions' counts have been dealt with."""
    if max(case.least, len(case.required)) > case.most:
        return NOTHING
    for layer in case.layers:
        for key in () if layer.names is ANYTHING else emitter.logic.cases(layer.names):
            if isinstance(key, StringCase) and key.is_quote:
                raise emitter.logic.refusal(key, "x-quote", "is for values, and cannot be enforced on keys")
    layout = _Layout(Members(case, emitter.logic), emitter)
    is_plain = not (case.minus or layout.least) and case.most == inf
    members = layout.plain() if is_plain else layout.unordered_ways()
    return Concat((emitter.marks.open_object, members, emitter.marks.close_object))


class _Phase(Enum):
    KEY = auto()  # a member must come
    VALUE_READ = auto()  # a comma may come
    CLOSING = auto()  # no member may come


class _Place(NamedTuple):
    """A state of the diagram. `written` stops at `minProperties`."""

    phase: _Phase
    name: int
    live: int
    written: int


class _Layout:
    def __init__(self, members: Members, emitter: Emitter) -> None:
        self.members = members
        self.emitter = emitter
        self.case = members.case
        self.least = self.case.least if self.case.least > len(self.case.required) else 0
        self._rules: dict[tuple[int, Schema], Expression] = {}

    def _parts(self, name: str, value: Schema) -> tuple[Expression, ...]:
        return self.emitter.member(self.emitter.named_key(name), name, value)

    def _named(self, place: int, value: Schema) -> Expression:
        """Return a member that is used many times."""
        if (place, value) not in self._rules:
            self._rules[place, value] = Rule(Concat(self._parts(self.members.names[place], value)))
        return self._rules[place, value]

    def _keyed(self, key: Expression, value: Schema) -> Expression:
        return Concat(self.emitter.member(key, None, value))

    def _other(self, others: Others) -> Expression:
        return self._keyed(self.emitter.keys.value(others.keys), others.value)

    def _any_other(self) -> Expression | None:
        schemas = []
        for layer in self.case.layers:
            if not layer.is_plain:
                classes = self.members.others
                return Either([self._other(others) for others in classes]) if classes else None
            if layer.additional is NO_VALUE:
                return None
            schemas.append(layer.additional)
        key = self.emitter.other_key(tuple(self.members.names))
        return self._keyed(key, self.emitter.logic.all_of(schemas))

    @cached_property
    def _shared_other(self) -> Expression | None:
        other = self._any_other()
        return other and Rule(other)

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
        if (other := self._any_other()) is not None:
            members.append((other, Presence.REPEATABLE))
        fixed = [*takewhile(lambda member: member[1] is Presence.LEADING, members)]
        if len(fixed) == len(members):
            return Concat([part for member, _ in fixed for part in (comma, member)][1:])
        head = fixed[:-1]  # the last stays in the set, so that a member follows each of these commas
        parts = [part for member, _ in head for part in (member, comma)]
        return Concat((*parts, Unordered(members[len(head) :], comma)))

    def diagram(self) -> Expression:
        """In order, remembering the live exclusions and the count."""
        edges: list[list[tuple[Expression, int]]] = []
        pending = [_Place(phase, 0, self.members.all_live, 0) for phase in (_Phase.KEY, _Phase.CLOSING)]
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
        end = numbers.get(_Place(_Phase.CLOSING, len(self.members.names), 0, self.least))
        most = None if self.case.most == inf else max(2 * int(self.case.most) - 1, 0)
        return NOTHING if end is None else Graph(edges, (end,), most)

    def _moves(self, place: _Place) -> Iterator[tuple[Expression, _Place]]:
        phase, name, live, count = place
        if phase is _Phase.VALUE_READ:
            yield self.emitter.marks.comma, _Place(_Phase.KEY, name, live, count)
            yield "", _Place(_Phase.CLOSING, name, live, count)
        elif name < len(self.members.names):
            for value, left in self.members.choices(name, live):
                if value is None:
                    yield "", _Place(phase, name + 1, left, count)
                elif phase is _Phase.KEY:
                    after = _Place(_Phase.VALUE_READ, name + 1, left, min(count + 1, self.least))
                    yield self._named(name, value), after
        elif phase is _Phase.KEY and self._shared_other is not None:
            yield from self._other_moves(place, self._shared_other)

    def _other_moves(self, place: _Place, other: Expression) -> Iterator[tuple[Expression, _Place]]:
        _, name, live, count = place
        comma, lacking = self.emitter.marks.comma, self.least - count
        end = _Place(_Phase.CLOSING, name, 0, self.least)
        escapes = list(self.members.escapes(live)) if live else []
        if lacking <= 1:
            yield other, _Place(_Phase.VALUE_READ, name, live, self.least)
            for escape in escapes:
                yield self._other(escape), end._replace(phase=_Phase.VALUE_READ) if escape.by_key else end
            for escape, left in self.members.escapes_by_key(live) if live else ():
                yield self._other(escape), _Place(_Phase.VALUE_READ, name, left, self.least)
            return
        most = None if self.case.most == inf else int(self.case.most) - count - bool(live)
        distinct = Either([Unordered(classes, comma, lacking, most) for classes in self._distinct_others])
        if not live:
            yield distinct, end
        for escape in escapes:
            yield Concat((distinct, comma, self._other(escape))), end

    @cached_property
    def _distinct_others(self) -> list[list[Member]]:
        """Ways to cut the other members into classes with no key in common: by first or by last character."""
        emitter, logic = self.emitter, self.emitter.logic
        listed: list[Member] = []
        unlisted = []
        for others in self.members.others:
            keys = emitter.keys.each_value(others.keys)
            if keys is None:
                unlisted.append(others)
            else:
                listed += [(Rule(self._keyed(key, others.value)), Presence.OPTIONAL) for key in keys.values()]
        if unlisted and self.least > len(self.members.names) + len(listed) + len(_KEY_CLASSES):
            problem = (
                f'can count at most {len(_KEY_CLASSES)} free keys: name more in "properties", or lower it'
            )
            raise logic.refusal(self.case, "minProperties", problem)
        ways = []
        for shape in ("^{}", "{}$")[: 1 + bool(unlisted)]:
            classes = [logic.matching(shape.format(characters)) for characters in _KEY_CLASSES]
            cut = [
                Others(logic.all_of((keys, each)), value) for keys, value, _ in unlisted for each in classes
            ]
            logic.spend(100 * len(cut))
            ways.append(listed + [(Rule(self._other(each)), Presence.REPEATABLE) for each in cut])
        return ways

    def unordered_ways(self) -> Expression:
        """One `Unordered` for each path through the diagram. What they miss is still there in order."""
        comma, most = self.emitter.marks.comma, None if self.case.most == inf else int(self.case.most)
        paths = list(islice(self._paths(), MOST_UNORDERED_WAYS + 1))
        is_whole = len(paths) <= MOST_UNORDERED_WAYS and not any(live for _, live in paths)
        options = [] if is_whole else [self.diagram()]
        other = self._shared_other
        for named, live in paths[:MOST_UNORDERED_WAYS]:
            lacking = self.least - sum(presence is not Presence.OPTIONAL for _, presence in named)
            tails: list[list[Member]] = [[]]
            if other is not None:
                tails = self._distinct_others if lacking > 1 else [[(other, Presence.REPEATABLE)]]
            if live:
                tails = [
                    [(self._other(escape), Presence.REQUIRED), *tails[0] * (escape.by_key and lacking <= 1)]
                    for escape in self.members.escapes(live)
                ]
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
