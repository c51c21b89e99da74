"""The normal form: a schema is a union of cases, and a case constrains values of one JSON type.

A case holds its subschemas unread, which lets recursion close, and holds what it excludes as a list, so that
negation multiplies nothing out. Cases are never changed once they are shared.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any, NamedTuple, Self, TypeVar

from guiderail.syntax.schema.document import Raw
from guiderail.syntax.schema.patterns import Pattern

Value = TypeVar("Value")


class Schema:
    """A set of JSON values: a `raw` subschema, an intersection of `parts`, or the negation of `opposite`.

    Attributes:
        cases: The normal form, once `Logic.cases` has worked it out.
        depth: Subschemas between it and the root, or the reference that first led to it.
    """

    __slots__ = ("cases", "depth", "opposite", "parts", "raw")

    def __init__(
        self,
        cases: Sequence[Case] | None = None,
        raw: Raw | None = None,
        depth: int = 0,
        parts: tuple[Schema, ...] = (),
        opposite: Schema | None = None,
    ) -> None:
        self.cases = cases
        self.raw = raw
        self.depth = depth
        self.parts = parts
        self.opposite = opposite


@dataclass(slots=True, eq=False, kw_only=True)
class Case:
    """What cases of every type have.

    Attributes:
        minus: Cases of the same type whose values are left out.
        sure: False where validators differ, as at the edges of a format. Such values are never generated, and
            count as matches where the case is excluded, so the output is valid under every reading.
        sources: The subschemas that it came from, for `unevaluated*` and for messages.
    """

    minus: tuple[Self, ...] = ()
    sure: bool = True
    sources: tuple[Raw, ...] = ()

    def meet(self, other: Self) -> Self | None:
        """Return the intersection, or None if it is plain that there is none."""
        both = self._meet(other)
        if both is not None:
            both.minus = _union(self.minus, other.minus)
            both.sure = self.sure and other.sure
            both.sources = self.sources + other.sources
            if self.sources and other.sources:
                both.sources = tuple({id(raw): raw for raw in both.sources}.values())
        return both

    def _meet(self, other: Self) -> Self | None:
        raise NotImplementedError

    def bare(self) -> Self:
        """Return it with nothing excluded."""
        return replace(self, minus=()) if self.minus else self


def _shared(one: dict[Value, None] | None, other: dict[Value, None] | None) -> dict[Value, None] | None:
    if one is None or other is None:
        return other if one is None else one
    if len(one) > len(other):
        one, other = other, one
    return {value: None for value in one if value in other}


def _union(one: tuple[Value, ...], other: tuple[Value, ...]) -> tuple[Value, ...]:
    return tuple(dict.fromkeys(one + other)) if one and other else one or other


@dataclass(slots=True, eq=False)
class ScalarCase(Case):
    """A case that may list its `values`, as an ordered set."""

    values: dict[Any, None] | None = None


@dataclass(slots=True, eq=False)
class WordCase(ScalarCase):
    """Some of `null`, `true` and `false`, as texts. It always lists them."""

    def _meet(self, other: WordCase) -> WordCase | None:
        values = _shared(self.values, other.values)
        return WordCase(values) if values else None


class Bound(NamedTuple):
    """An end of a range. `side` is +1 or -1 where the value is left out: the range ends just beside it."""

    value: float
    side: int = 0


NO_LOW, NO_HIGH = Bound(-inf), Bound(inf)


@dataclass(slots=True, eq=False)
class NumberCase(ScalarCase):
    """Numbers in a range, that all `steps` divide and no `missed_steps` do. An `integer` has no fraction."""

    low: Bound = NO_LOW
    high: Bound = NO_HIGH
    integer: bool = False
    steps: tuple[float, ...] = ()
    missed_steps: tuple[float, ...] = ()

    def _meet(self, other: NumberCase) -> NumberCase | None:
        values = _shared(self.values, other.values)
        low, high = max(self.low, other.low), min(self.high, other.high)
        if low > high or values == {}:
            return None
        steps, missed = _union(self.steps, other.steps), _union(self.missed_steps, other.missed_steps)
        return NumberCase(values, low, high, self.integer or other.integer, steps, missed)


@dataclass(slots=True, eq=False)
class StringCase(ScalarCase):
    """Strings of `least` to `most` characters, in which all `patterns` are found and no `missed_patterns`.

    `is_quote` narrows what is written. It is no part of what a case excludes, as validators know no source.
    """

    least: int = 0
    most: float = inf
    patterns: tuple[Pattern, ...] = ()
    missed_patterns: tuple[Pattern, ...] = ()
    missed_values: tuple[str, ...] = ()
    is_quote: bool = False

    def _meet(self, other: StringCase) -> StringCase | None:
        values = _shared(self.values, other.values)
        least, most = max(self.least, other.least), min(self.most, other.most)
        if least > most or values == {}:
            return None
        patterns = _union(self.patterns, other.patterns)
        missed_patterns = _union(self.missed_patterns, other.missed_patterns)
        missed_values = _union(self.missed_values, other.missed_values)
        is_quote = self.is_quote or other.is_quote
        return StringCase(values, least, most, patterns, missed_patterns, missed_values, is_quote)


ANYTHING = Schema()
NO_VALUE = Schema(())


class Items(NamedTuple):
    """One subschema's rule for an array's items."""

    prefix: tuple[Schema, ...] = ()
    rest: Schema = ANYTHING


class Contains(NamedTuple):
    """From `least` to `most` of the items from index `start` on match `schema`."""

    schema: Schema
    least: int = 1
    most: float = inf
    start: int = 0


@dataclass(slots=True, eq=False)
class ArrayCase(Case):
    """Arrays that obey every one of `layers`. `constant` identifies an enum's member."""

    layers: tuple[Items, ...] = ()
    least: int = 0
    most: float = inf
    contains: tuple[Contains, ...] = ()
    unique: bool = False
    constant: Hashable = None

    @property
    def prefix_length(self) -> int:
        return max([len(layer.prefix) for layer in self.layers], default=0)

    def schemas_at(self, index: int) -> list[Schema]:
        return [prefix[index] if index < len(prefix) else rest for prefix, rest in self.layers]

    def _meet(self, other: ArrayCase) -> ArrayCase | None:
        least, most = max(self.least, other.least), min(self.most, other.most)
        if least > most or (self.constant and other.constant and self.constant != other.constant):
            return None
        layers, contains = _union(self.layers, other.layers), _union(self.contains, other.contains)
        unique = self.unique or other.unique
        return ArrayCase(layers, least, most, contains, unique, self.constant or other.constant)


@dataclass(slots=True, eq=False)
class Properties:
    """One subschema's rule for an object's members. `patterns` pairs a set of keys with their values.

    `is_breach` marks an exclusion's layer that says how a member which the schema asks for can be amiss.
    """

    declared: Mapping[str, Schema]
    patterns: Sequence[tuple[Schema, Schema]] = ()
    additional: Schema = ANYTHING
    names: Schema = ANYTHING
    is_breach: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether it treats all keys that it does not declare alike."""
        return not self.patterns and self.names is ANYTHING


@dataclass(slots=True, eq=False)
class ObjectCase(Case):
    """Objects that obey every one of `layers`, whose order is the order of their properties.

    `siblings` are the objects of the `anyOf` unions that it came from. They constrain nothing, but
    `closing` keeps their keys.
    """

    layers: tuple[Properties, ...] = ()
    required: dict[str, None] = field(default_factory=dict)
    least: int = 0
    most: float = inf
    constant: Hashable = None
    siblings: tuple[ObjectCase, ...] = ()

    def _meet(self, other: ObjectCase) -> ObjectCase | None:
        least, most = max(self.least, other.least), min(self.most, other.most)
        required = self.required | other.required
        if max(least, len(required)) > most:
            return None
        if self.constant and other.constant and self.constant != other.constant:
            return None
        layers, siblings = _union(self.layers, other.layers), _union(self.siblings, other.siblings)
        return ObjectCase(layers, required, least, most, self.constant or other.constant, siblings)


ALL_WORDS = WordCase(dict.fromkeys(["null", "true", "false"]))
ALL_NUMBERS, ALL_STRINGS, ALL_ARRAYS, ALL_OBJECTS = NumberCase(), StringCase(), ArrayCase(), ObjectCase()
ALL_VALUES: tuple[Case, ...] = (ALL_WORDS, ALL_NUMBERS, ALL_STRINGS, ALL_ARRAYS, ALL_OBJECTS)
ANYTHING.cases = ALL_VALUES

TYPES: dict[str, Case] = {
    "null": WordCase({"null": None}),
    "boolean": WordCase(dict.fromkeys(["true", "false"])),
    "integer": NumberCase(integer=True),
    "number": ALL_NUMBERS,
    "string": ALL_STRINGS,
    "array": ALL_ARRAYS,
    "object": ALL_OBJECTS,
}
TYPE_SCHEMAS = {name: Schema((case,)) for name, case in TYPES.items()}
