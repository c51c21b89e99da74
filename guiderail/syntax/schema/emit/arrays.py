"""An array case as an expression: a counted loop, a set of distinct items, or a graph that counts matches."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import inf
from typing import NamedTuple

from guiderail.automata.expression import (
    NOTHING,
    Concat,
    Expression,
    Graph,
    Presence,
    Unordered,
)
from guiderail.automata.names import Distinct
from guiderail.syntax.schema.cases import ArrayCase, ScalarCase, Schema
from guiderail.syntax.schema.emit.emitter import Emitter
from guiderail.syntax.schema.emit.punctuation import marked, separated


def emit_array(case: ArrayCase, emitter: Emitter) -> Expression:
    """Emit a case that has no exclusions."""
    marks, least = emitter.marks, case.least
    if least > case.most:
        return NOTHING
    if case.unique and case.most > 1 and not _is_listed(case, emitter):
        if not emitter.notation.is_json:
            problem = (
                'can be enforced in this format only where the items\' values can be listed, as by "enum"'
            )
            raise emitter.logic.refusal(case, "uniqueItems", problem)
        least = max([least, *[rule.start + rule.least for rule in case.contains], len(case.contains)])
        _require_spare_values(case, emitter)
        items = _items(replace(case, unique=False), emitter)
        return marked(Distinct("[", least), marks.open_array, items, marks.close_array)
    return Concat((marks.open_array, _items(case, emitter), marks.close_array))


def _require_spare_values(case: ArrayCase, emitter: Emitter) -> None:
    """Refuse a tuple whose earlier items could take all the values that a later one must choose from."""
    logic, count = emitter.logic, min(case.least, case.prefix_length + 1)
    places = [logic.all_of(case.schemas_at(place)) for place in range(count)]
    for place, item in enumerate(places):
        logic.spend(place)
        taking = [each for each in places[:place] if not logic.is_empty(logic.all_of((each, item)))]
        if all(logic.is_empty(logic.difference(each, item)) for each in taking):
            continue  # then any choice of theirs leaves as many values as any other
        values, wanted = (
            emitter.each_value(item),
            len(taking) + (case.least - place if place == count - 1 else 1),
        )
        is_scalar = any(isinstance(each, ScalarCase) for each in logic.cases(item))
        if (len(values) < wanted) if values is not None else not is_scalar:
            problem = f"cannot be enforced, as earlier items could take all the values of item {place}"
            raise logic.refusal(case, "uniqueItems", problem)


def _is_listed(case: ArrayCase, emitter: Emitter) -> bool:
    """Whether the items have so few values that the automaton can keep them apart by itself."""
    places = range(int(min(case.most, case.prefix_length + 1)))
    return all(
        emitter.each_value(emitter.logic.all_of(case.schemas_at(place))) is not None for place in places
    )


def _items(case: ArrayCase, emitter: Emitter) -> Expression:
    marks = emitter.marks
    least, most = case.least, None if case.most == inf else int(case.most)
    items: Expression
    if case.contains or case.prefix_length:
        items = _Items(case, emitter).graph()
    elif most == 0:
        items = ""
    elif case.unique and most != 1:
        values = _distinct_values(case, emitter.logic.all_of(case.schemas_at(0)), emitter)
        items = Unordered([(value, Presence.OPTIONAL) for value in values.values()], marks.comma, least, most)
    else:
        item = emitter.item(emitter.logic.all_of(case.schemas_at(0)))
        items = separated(item, marks.comma, least, most)
    return items


def _distinct_values(case: ArrayCase, item: Schema, emitter: Emitter) -> dict[Hashable, Expression]:
    values = emitter.each_value(item)
    if values is None:
        raise emitter.logic.refusal(case, "uniqueItems", 'cannot be enforced beside this "contains"')
    return values


class _Progress(NamedTuple):
    """What must be remembered of the items so far. Numbers stop growing where they stop mattering."""

    length: int
    matches: tuple[int, ...]
    used: frozenset[Hashable]


class _Items:
    def __init__(self, case: ArrayCase, emitter: Emitter) -> None:
        self.case = case
        self.emitter = emitter
        self.prefix_length = max([case.prefix_length, *[rule.start for rule in case.contains]])
        self.longest = max(self.prefix_length, case.least)
        self.distinct: dict[Schema, dict[Hashable, Expression]] = {}

    def graph(self) -> Graph:
        """Each progress has two states: before an item, and after the last one."""
        case = self.case
        start = _Progress(0, (0,) * len(case.contains), frozenset())
        numbers = {start: 1}
        edges: list[list[tuple[Expression, int]]] = [[("", 1)]]
        accepting = [0] * self._is_done(start)
        pending = [start]
        for progress in pending:
            row = []
            for item, after in self._steps(progress):
                self.emitter.logic.spend(1)
                if after not in numbers:
                    numbers[after] = 2 * len(numbers) + 1
                    pending.append(after)
                row.append((item, numbers[after] + 1))
            edges += [row, [(self.emitter.marks.comma, len(edges))]]
            accepting += [len(edges) - 1] * self._is_done(progress)
        return Graph(
            edges, accepting, max(2 * int(case.most) - 1, 0) if self.longest < case.most < inf else None
        )

    def _is_done(self, progress: _Progress) -> bool:
        counts = zip(progress.matches, self.case.contains, strict=True)
        return progress.length >= self.case.least and all(count >= rule.least for count, rule in counts)

    def _steps(self, progress: _Progress) -> Iterator[tuple[Expression, _Progress]]:
        case, logic = self.case, self.emitter.logic
        if progress.length >= case.most:
            return
        schemas = case.schemas_at(progress.length)
        length = min(progress.length + 1, self.longest)
        # For each rule: what more may be asked of the item, and the count after it.
        ways: list[Sequence[tuple[tuple[Schema, ...], int]]] = []
        for count, rule in zip(progress.matches, case.contains, strict=True):
            if progress.length < rule.start or (rule.most == inf and count >= rule.least):
                ways.append([((), count)])
            elif rule.most == inf:
                ways.append([((), count), ((rule.schema,), count + 1)])
            else:
                ways.append(
                    [((logic.negation(rule.schema),), count), ((rule.schema,), count + 1)][
                        : 1 + (count < rule.most)
                    ]
                )
        for way in product(*ways):
            logic.spend(2)
            item = logic.all_of([*schemas, *[schema for asked, _ in way for schema in asked]])
            matches = tuple([count for _, count in way])
            if logic.is_empty(item):
                continue
            if not case.unique or case.most == 1:
                yield self.emitter.item(item), _Progress(length, matches, progress.used)
                continue
            if item not in self.distinct:
                self.distinct[item] = _distinct_values(case, item, self.emitter)
            for key, value in self.distinct[item].items():
                if key not in progress.used:
                    yield value, _Progress(length, matches, progress.used | {key})
