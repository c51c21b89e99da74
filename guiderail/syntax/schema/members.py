"""An object case, laid out as its named members in order and the classes of its other keys.

Exclusions are not multiplied out. Each is a bit, and an object must *escape* every one somewhere: by lacking
a name that it requires, or by having a member that it forbids. Going through the members in order, with the
set of exclusions not yet escaped as the state, gives a decision diagram that stays small for `oneOf` and
dependencies, where a list of the combinations would not.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from guiderail.syntax.schema.cases import (
    ANYTHING,
    NO_VALUE,
    TYPE_SCHEMAS,
    ObjectCase,
    Schema,
    StringCase,
)
from guiderail.syntax.schema.logic import Logic
from guiderail.syntax.schema.objects import (
    limits_other_keys,
    list_other_values,
    listed_among,
    value_of,
    value_under,
    without_counts,
)


class Choice(NamedTuple):
    """A way past a named member: its `value`, or None to leave it out, and the exclusions still `live`."""

    value: Schema | None
    live: int


class Others(NamedTuple):
    """Members whose keys are not named. `by_key` is whether the key alone escapes what it is meant to."""

    keys: Schema
    value: Schema
    by_key: bool = True


class Members:
    """The layout of a flat case whose exclusions' counts have been dealt with.

    Attributes:
        names: Declared names, then required ones, then those that only exclusions mention.
        values: What each may hold.
        all_live: A bit for each exclusion.
    """

    def __init__(self, case: ObjectCase, logic: Logic) -> None:
        self.case = case
        self._logic = logic
        names: dict[str, object] = {}
        for each in (case, *case.minus):
            for layer in each.layers:
                names.update(layer.declared)
            names.update(each.required)
        self.names = list(names)
        if len(case.layers) == 1 and (layer := case.layers[0]).is_plain:
            self.values = [layer.declared.get(name, layer.additional) for name in names]
        else:
            self.values = [value_of(case, name, logic) for name in names]
        self.all_live = (1 << len(case.minus)) - 1
        if len(case.layers) > 1 or case.minus:
            logic.spend(len(names) * (len(case.layers) + len(case.minus)) // 4)

    @classmethod
    def is_barren(cls, case: ObjectCase, logic: Logic) -> bool:
        """Whether it is proved that a flat case has no value. Each exclusion is looked at by itself."""
        if max(case.least, len(case.required)) > case.most:
            return True
        if any(logic.is_empty(value_of(case, name, logic)) for name in case.required):
            return True
        if not case.minus:
            return False
        return all(cls(piece, logic)._is_trapped() for piece in without_counts(case, logic))

    def _is_trapped(self) -> bool:
        return bool(self.all_live & ~self._escapable[0])

    @cached_property
    def _tests(self) -> list[tuple[int, dict[Schema, int]]]:
        """For each name: the exclusions escaped by its absence, and by a value outside each schema."""
        logic = self._logic
        tests = []
        for name, value in zip(self.names, self.values, strict=True):
            absence = 0
            schemas: dict[Schema, int] = {}
            for number, other in enumerate(self.case.minus):
                if name in other.required and name not in self.case.required:
                    absence |= 1 << number
                if value is not NO_VALUE:
                    schema = value_of(other, name, logic)
                    if schema in schemas or not logic.is_empty(logic.difference(value, schema)):
                        schemas[schema] = schemas.get(schema, 0) | 1 << number
            tests.append((absence, schemas))
        return tests

    @cached_property
    def _escapable(self) -> list[int]:
        """For each place, and for the other keys after the last: the exclusions that can still be escaped."""
        bits = [1 << number for number in range(len(self.case.minus))]
        escapable = [sum(bit for bit in bits if any(self.escapes(bit)))]
        for absence, schemas in reversed(self._tests):
            escapable.append(escapable[-1] | absence | sum(schemas.values()))
        return escapable[::-1]

    def choices(self, place: int, live: int) -> list[Choice]:
        """Return the ways past a named member after which every live exclusion can still be escaped."""
        logic = self._logic
        value = self.values[place]
        absence, schemas = self._tests[place] if live else (0, {})
        parts = [] if value is NO_VALUE else [(value, value, live)]  # what is emitted, the exact part, live
        for schema, bits in schemas.items():
            if bits & live:
                logic.spend(2 * len(parts), len(parts))
                before, parts = parts, []
                for emitted, exact, left in before:
                    if list_other_values(emitted, schema):
                        parts.append((emitted, exact, left & ~bits))
                        continue
                    if logic.is_empty(inside := logic.all_of((exact, schema))):
                        is_needless = logic.is_empty(logic.all_of((emitted, schema)))
                        parts.append(
                            (
                                emitted if is_needless else logic.difference(emitted, schema),
                                exact,
                                left & ~bits,
                            )
                        )
                        continue
                    # A tag is emitted as itself, which also ends its other tests at a glance.
                    is_tag = listed_among(inside) is not None
                    parts.append((inside if is_tag else emitted, inside, left))
                    if not logic.is_empty(outside := logic.difference(exact, schema)):
                        parts.append((logic.difference(emitted, schema), outside, left & ~bits))
        choices = [Choice(emitted, left) for emitted, _, left in parts]
        if self.names[place] not in self.case.required:
            choices.append(Choice(None, live & ~absence))
        if live:
            return [choice for choice in choices if not choice.live & ~self._escapable[place + 1]]
        return choices

    @cached_property
    def others(self) -> list[Others]:
        """The disjoint classes of keys that are not named, each with what it may hold."""
        return [Others(keys, value) for keys, _, value in self._classes([self.case])]

    def escapes(self, live: int) -> Iterator[Others]:
        """Yield the classes of one member, with a key that is not named, that escapes all of `live`."""
        logic = self._logic
        excluded = [other for number, other in enumerate(self.case.minus) if live >> number & 1]
        if not all(map(limits_other_keys, excluded)):
            return
        for keys, holders, value in self._classes([self.case, *excluded]):
            by_key = True
            for other in excluded:
                schema = value_under(other.layers, None, holders.__contains__, logic)
                if not logic.is_empty(logic.all_of((value, schema))) or not by_key:
                    value, by_key = logic.difference(value, schema), False
            if not logic.is_empty(value):
                yield Others(keys, value, by_key)

    def escapes_by_key(self, live: int) -> Iterator[tuple[Others, int]]:
        """Yield the classes of keys that escape some of `live` but not all, each with what it leaves live."""
        logic = self._logic
        excluded = {1 << number: other for number, other in enumerate(self.case.minus) if live >> number & 1}
        if len(excluded) == 1:
            return
        for keys, holders, value in self._classes([self.case, *excluded.values()]):
            left = 0
            for bit, other in excluded.items():
                schema = value_under(other.layers, None, holders.__contains__, logic)
                left |= 0 if logic.is_empty(logic.all_of((value, schema))) else bit
            if 0 < left < live:
                yield Others(keys, value), left

    def _classes(self, cases: Sequence[ObjectCase]) -> list[tuple[Schema, frozenset[Schema], Schema]]:
        """Return classes of unnamed keys, each with the key sets of `cases` that it is in, and its value."""
        logic = self._logic
        layers = self.case.layers
        if any(layer.additional is NO_VALUE and not layer.patterns for layer in layers):
            return []
        own_names = frozenset([layer.names for layer in layers])
        unnamed = (
            Schema((StringCase(missed_values=tuple(self.names)),)) if self.names else TYPE_SCHEMAS["string"]
        )
        classes = [(logic.all_of([unnamed, *[layer.names for layer in layers]]), own_names)]
        splitters = [
            keys
            for case in cases
            for layer in case.layers
            for keys in (layer.names, *[keys for keys, _ in layer.patterns])
            if keys is not ANYTHING and keys not in own_names
        ]
        for splitter in dict.fromkeys(splitters):
            logic.spend(100 * len(classes), len(classes))
            before, classes = classes, []
            for keys, holders in before:
                if logic.is_empty(inside := logic.all_of((keys, splitter))):
                    classes.append((keys, holders))
                    continue
                classes += [(inside, holders | {splitter}), (logic.difference(keys, splitter), holders)]
            classes = [(keys, holders) for keys, holders in classes if not logic.is_empty(keys)]
        valued = [
            (keys, holders, value_under(layers, None, holders.__contains__, logic))
            for keys, holders in classes
        ]
        return [entry for entry in valued if entry[2] is not NO_VALUE]
