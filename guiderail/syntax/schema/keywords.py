"""Reads a subschema as a union of cases: `type`, `enum`, `const` and each type's own keywords.

A keyword is checked when it is read, not in a pass against the meta-schema: that pass would cost more than
the whole compile. So a fault in a part that constrains nothing, such as an unused definition, goes
unreported.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable, Sequence
from dataclasses import replace
from math import inf
from typing import Any

from guiderail.errors import ConstraintError
from guiderail.patterns.formats import EXACT_FORMATS, FORMATS
from guiderail.syntax.schema import dialects
from guiderail.syntax.schema.cases import (
    ALL_STRINGS,
    ALL_VALUES,
    ANYTHING,
    NO_VALUE,
    TYPE_SCHEMAS,
    TYPES,
    ArrayCase,
    Bound,
    Case,
    Contains,
    Items,
    NumberCase,
    ObjectCase,
    Properties,
    Schema,
    StringCase,
    WordCase,
)
from guiderail.syntax.schema.dialects import KEYWORDS, Dialect
from guiderail.syntax.schema.document import Raw
from guiderail.syntax.schema.logic import Logic
from guiderail.syntax.schema.patterns import Pattern
from guiderail.syntax.schema.references import References

_TYPE_NAMES = ", ".join(f'"{name}"' for name in TYPES)
_WORDS = {None: "null", True: "true", False: "false"}


class Keywords:
    """The subschemas of one document, and what each asks for by itself.

    Attributes:
        is_exact: The schema is read to the letter of the standard, in which `nullable` means nothing.
    """

    def __init__(self, logic: Logic, is_exact: bool) -> None:
        self.is_exact = is_exact
        self.document = document = logic.document
        self.logic = logic
        self._limits = logic.limits
        self._references = References(document)
        self._schemas: dict[int, Schema] = {}
        self._keywords = None if document.mixes_dialects else KEYWORDS[document.dialect]

    def root(self) -> Schema:
        return self._schema_of(self.document.root, 0)

    def keywords_in(self, raw: Raw) -> frozenset[str]:
        return (self._keywords or KEYWORDS[self.document.dialect_of(raw)]).intersection(raw)

    def is_nullable(self, raw: Raw) -> bool:
        """OpenAPI 3.0's keyword allows null, whatever the rest of its subschema says."""
        return raw.get("nullable") is True and not self.is_exact

    def is_only_reference(self, raw: Raw, present: frozenset[str]) -> bool:
        """Up to draft 7, the keywords beside a `$ref` are ignored."""
        return "$ref" in present and (len(present) == 1 or self.document.dialect_of(raw) <= Dialect.SEVEN)

    def child(self, holder: Any, key: str | int, depth: int) -> Schema:
        """Return the subschema `holder[key]`, unread."""
        raw = holder[key]
        if type(raw) is not dict and type(raw) is not bool:
            raise self.document.malformed(holder, key, "a schema (an object or a boolean)")
        return self._schema_of(raw, depth + 1)

    def children(self, raw: Raw, keyword: str, depth: int) -> list[Schema]:
        listed = self.typed(raw, keyword, list)
        return [self.child(listed, number, depth) for number in range(len(listed))]

    def target(self, raw: Raw, keyword: str) -> Schema:
        return self._schema_of(self._references.target(raw, keyword), 0)

    def _schema_of(self, raw: Raw | bool, depth: int) -> Schema:
        """Bare types share constants, and a bare reference is its target, so equal sets are often one."""
        hops = 0
        while isinstance(raw, dict):
            present = self._keywords.intersection(raw) if self._keywords else self.keywords_in(raw)
            name, adds_null = raw.get("type"), "nullable" in raw and self.is_nullable(raw)
            if len(present) == 1 and type(name) is str and name in TYPE_SCHEMAS and not adds_null:
                return TYPE_SCHEMAS[name]
            is_bare = "$ref" in present and self.is_only_reference(raw, present) and not adds_null
            if is_bare and (self.is_exact or "properties" not in raw):
                hops += 1
                if hops > self._limits.max_nesting:
                    what = 'a "$ref" chain, or a cycle that consumes nothing,'
                    raise self._limits.exceeded(
                        "max_nesting", what, pointer=self.document.pointer(raw, "$ref")
                    )
                raw, depth = self._references.target(raw, "$ref"), 0
                continue
            if not present:
                return ANYTHING
            schema = self._schemas.get(id(raw))
            if schema is None:
                schema = self._schemas[id(raw)] = Schema(None, raw, depth)
            return schema
        return ANYTHING if raw else NO_VALUE

    def own_cases(self, raw: Raw, present: frozenset[str], depth: int) -> Sequence[Case]:
        """Return a subschema's cases, its applicators aside. `present` is what `keywords_in` finds."""
        cases: list[Case] = []
        for case in self._types(raw) if "type" in raw else ALL_VALUES:
            kind = type(case)
            if kind is ObjectCase and not present.isdisjoint(dialects.OBJECT_KEYWORDS):
                cases.append(self._object(raw, present, depth))
            elif kind is StringCase and not present.isdisjoint(dialects.STRING_KEYWORDS):
                cases += self._strings(raw)
            elif kind is ArrayCase and not present.isdisjoint(dialects.ARRAY_KEYWORDS):
                cases.append(self._array(raw, present, depth))
            elif kind is NumberCase and not present.isdisjoint(dialects.NUMBER_KEYWORDS):
                cases.append(self._number(raw, integer=case is TYPES["integer"]))
            else:
                cases.append(case)
        own: Sequence[Case] = cases
        if "enum" in present:
            own = self._among(own, self.typed(raw, "enum", list), depth)
        if "const" in present:
            own = self._among(own, raw, depth, "const")
        return own

    def typed(self, holder: Raw, key: str, kind: type) -> Any:
        if type(holder[key]) is not kind:
            names = {dict: "an object", list: "an array", str: "a string", bool: "true or false"}
            raise self.document.malformed(holder, key, names[kind])
        return holder[key]

    def names(self, holder: Raw, key: str) -> dict[str, None]:
        listed = holder[key]
        if type(listed) is not list:
            raise self.document.malformed(holder, key, "an array of property names")
        for number, name in enumerate(listed):
            if type(name) is not str:
                raise self.document.malformed(listed, number, "a property name")
        return dict.fromkeys(listed)

    def _count(self, raw: Raw, keyword: str) -> int:
        count = raw[keyword]
        if type(count) not in (int, float) or not 0 <= count < inf or count % 1:
            raise self.document.malformed(raw, keyword, "a whole number that is not negative")
        return int(count)

    def _counts(self, raw: Raw, least: str, most: str) -> tuple[int, float]:
        return self._count(raw, least) if least in raw else 0, self._count(raw, most) if most in raw else inf

    def _finite(self, holder: Any, key: str | int) -> float:
        number: float = holder[key]
        if type(number) not in (int, float) or not abs(number) <= sys.float_info.max:
            raise self.document.malformed(holder, key, "a number within a float's range")
        return number

    def _types(self, raw: Raw) -> list[Case]:
        named = raw["type"]
        if type(named) is str and named in TYPES:
            return [TYPES[named]]
        names = named if type(named) is list else [named]
        for name in names:
            if type(name) is not str or name not in TYPES:
                raise self.document.malformed(raw, "type", f"one or more of {_TYPE_NAMES}")
        if len(names) > 1:
            names = [name for name in dict.fromkeys(names) if name != "integer" or "number" not in names]
        return [TYPES[name] for name in names]

    def _number(self, raw: Raw, *, integer: bool) -> NumberCase:
        case = NumberCase(integer=integer, sources=(raw,))
        if "minimum" in raw:
            case.low = Bound(self._finite(raw, "minimum"), int(raw.get("exclusiveMinimum") is True))
        if "maximum" in raw:
            case.high = Bound(self._finite(raw, "maximum"), -(raw.get("exclusiveMaximum") is True))
        if type(raw.get("exclusiveMinimum", False)) is not bool:
            case.low = max(case.low, Bound(self._finite(raw, "exclusiveMinimum"), 1))
        if type(raw.get("exclusiveMaximum", False)) is not bool:
            case.high = min(case.high, Bound(self._finite(raw, "exclusiveMaximum"), -1))
        if "multipleOf" in raw:
            case.steps = (self._finite(raw, "multipleOf"),)
            if case.steps[0] <= 0:
                raise self.document.malformed(raw, "multipleOf", "above zero")
        return case

    def _strings(self, raw: Raw) -> list[StringCase]:
        least, most = self._counts(raw, "minLength", "maxLength")
        formats = EXACT_FORMATS if self.is_exact else FORMATS
        known = formats.get(self.typed(raw, "format", str)) if "format" in raw else None
        is_quote = "x-quote" in raw and self.typed(raw, "x-quote", bool)
        cases = [StringCase(None, least, most, is_quote=is_quote, sources=(raw,))]
        if "pattern" in raw:
            ways = self._ways(raw, "pattern", self.typed(raw, "pattern", str))
            cases = [replace(cases[0], most=min(most, longest), patterns=(way,)) for way, longest in ways]
        if known is None:
            return cases
        return [
            *[
                replace(case, most=min(case.most, known.longest), patterns=(*case.patterns, known.sure))
                for case in cases
            ],
            *[replace(case, patterns=(*case.patterns, known.possible), sure=False) for case in cases],
        ]

    def _ways(self, holder: Raw, key: str, source: str) -> list[tuple[Pattern, float]]:
        """Return `Patterns.ways`, or refuse the pattern with its pointer."""
        try:
            ways = self.logic.patterns.ways(source)
            for pattern, _ in ways:
                self.logic.patterns.expression(pattern)
        except ConstraintError as error:
            if error.limit:
                pointer = self.document.pointer(holder, key)
                raise self._limits.exceeded(error.limit, "the pattern", pointer=pointer) from None
            raise self.document.error(holder, key, f"cannot be enforced: {error}") from None
        return ways

    def matching(self, patterns: Raw, source: str) -> Schema:
        """Return the keys that one of the `patternProperties` applies to."""
        self._ways(patterns, source, source)
        return self.logic.matching(source)

    def _array(self, raw: Raw, present: frozenset[str], depth: int) -> ArrayCase:
        prefix, rest = self.item_keywords(raw, present)
        items = Items(
            tuple(self.children(raw, prefix, depth)) if prefix else (),
            self.child(raw, rest, depth) if rest else ANYTHING,
        )
        case = ArrayCase((items,), *self._counts(raw, "minItems", "maxItems"), sources=(raw,))
        if items.rest is NO_VALUE:
            case.most = min(case.most, len(items.prefix))
        if "uniqueItems" in raw:
            case.unique = self.typed(raw, "uniqueItems", bool)
        if "contains" in present:
            counted = raw if self.document.dialect_of(raw) >= Dialect.Y2019 else {}
            least, most = self._counts(counted, "minContains", "maxContains")
            case.contains = (
                Contains(self.child(raw, "contains", depth), least if "minContains" in counted else 1, most),
            )
        return case

    def item_keywords(self, raw: Raw, present: frozenset[str]) -> tuple[str | None, str | None]:
        """Return the keywords that hold the first items' schemas and the others'."""
        if "prefixItems" in present:
            return "prefixItems", "items" if "items" in raw else None
        if type(raw.get("items")) is list:
            return "items", "additionalItems" if "additionalItems" in raw else None
        return None, "items" if "items" in raw else None

    def _object(self, raw: Raw, present: frozenset[str], depth: int) -> ObjectCase:
        declared = self.typed(raw, "properties", dict) if "properties" in raw else {}
        layer = Properties({name: self.child(declared, name, depth) for name in declared})
        if "additionalProperties" in raw:
            layer.additional = self.child(raw, "additionalProperties", depth)
        if "patternProperties" in raw:
            patterns = self.typed(raw, "patternProperties", dict)
            layer.patterns = [
                (self.matching(patterns, key), self.child(patterns, key, depth)) for key in patterns
            ]
        if "propertyNames" in present:
            layer.names = self.child(raw, "propertyNames", depth)
        required = self.names(raw, "required") if "required" in raw else {}
        least, most = self._counts(raw, "minProperties", "maxProperties")
        return ObjectCase((layer,), required, least, most, sources=(raw,))

    def _among(self, cases: Sequence[Case], holder: Any, depth: int, *keys: str) -> Sequence[Case]:
        """Keep the values that `holder` has: all of them, or those at `keys`."""
        if not keys and holder and set(map(type, holder)) == {str}:
            texts = [StringCase(dict.fromkeys(holder))]
            return texts if ALL_STRINGS in cases else self.logic.product(cases, texts)
        scalars: dict[type, dict[Any, None]] = {}
        listed: list[Case] = []
        for key in keys or range(len(holder)):
            case, _ = self._constant(holder, key, depth)
            if isinstance(case, ArrayCase | ObjectCase):
                listed.append(case)
            else:
                scalars.setdefault(type(case), {}).update(case.values or {})
        return self.logic.product(cases, [kind(values) for kind, values in scalars.items()] + listed)

    def _constant(
        self, holder: Any, key: str | int, depth: int
    ) -> tuple[WordCase | NumberCase | StringCase | ArrayCase | ObjectCase, Hashable]:
        """Return the case of one value, and a key that is equal for values that JSON Schema holds equal."""
        value = holder[key]
        if depth > self._limits.max_nesting:
            raise self.logic.exceeded("max_nesting", "a constant's nesting")
        if isinstance(value, str):
            return StringCase({value: None}), value
        if value is None or isinstance(value, bool):
            return WordCase({_WORDS[value]: None}), (_WORDS[value],)
        if isinstance(value, list):
            items = [self._constant(value, index, depth + 1) for index in range(len(value))]
            identity: Hashable = "[", *[inner for _, inner in items]
            layer = Items(tuple([Schema((case,)) for case, _ in items]), NO_VALUE)
            return ArrayCase((layer,), len(value), len(value), constant=identity), identity
        if isinstance(value, dict):
            members = {name: self._constant(value, name, depth + 1) for name in value}
            identity = "{", frozenset([(name, inner) for name, (_, inner) in members.items()])
            closed = Properties({name: Schema((case,)) for name, (case, _) in members.items()}, (), NO_VALUE)
            return ObjectCase((closed,), dict.fromkeys(value), constant=identity), identity
        return NumberCase({self._finite(holder, key): None}), value
