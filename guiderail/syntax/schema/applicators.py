"""The keywords that apply other schemas to the same value: references, unions, conditions and `unevaluated*`.

`unevaluated*` depends on which subschemas matched, so beneath it schemas are read again, *annotated*: each
case then lists in `sources` the subschemas that match all its values, and `anyOf` gets a case for each set of
branches.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from guiderail.syntax.schema.cases import (
    ALL_OBJECTS,
    ALL_VALUES,
    ANYTHING,
    NO_VALUE,
    TYPES,
    ArrayCase,
    Case,
    Items,
    ObjectCase,
    Properties,
    Schema,
)
from guiderail.syntax.schema.dialects import APPLICATORS, DEPENDENCIES, REFERENCES, UNEVALUATED, Dialect
from guiderail.syntax.schema.keywords import Keywords

_NOT_OBJECTS = [case for case in ALL_VALUES if case is not ALL_OBJECTS]
_MOST_SIBLINGS = 32  # each object of an `anyOf` takes the keys of the others, so the work is quadratic


def read_cases(keywords: Keywords, schema: Schema, annotated: bool = False) -> Sequence[Case]:
    """Return a subschema's cases. If `annotated`, their `sources` hold all that `unevaluated*` sees."""
    assert schema.raw is not None
    raw, present = schema.raw, keywords.keywords_in(schema.raw)
    if keywords.is_only_reference(raw, present):
        cases = _Application(keywords, schema, annotated).read(keywords.target(raw, "$ref"))
        if "properties" in raw and not annotated:  # they constrain nothing, but `closing` must know of them
            cases = keywords.logic.product(cases, [*_NOT_OBJECTS, ObjectCase(sources=(raw,))])
    else:
        cases = keywords.own_cases(raw, present, schema.depth)
        if not present.isdisjoint(APPLICATORS):
            cases = _Application(keywords, schema, annotated).cases(cases)
    return [*cases, TYPES["null"]] if keywords.is_nullable(raw) else cases


def _with_siblings(cases: list[Case]) -> list[Case]:
    """Let the objects of one `anyOf` know of each other."""
    objects = tuple([case for case in cases if isinstance(case, ObjectCase) and case.layers])
    if not 1 < len(objects) <= _MOST_SIBLINGS:
        return cases
    return [
        replace(case, siblings=case.siblings + objects)
        if isinstance(case, ObjectCase) and case.layers
        else case
        for case in cases
    ]


def _naming(condition: Sequence[Case]) -> Sequence[Case]:
    """Return all values, with a sibling that declares a condition's keys, so that closing keeps those."""
    layers = [layer for case in condition if isinstance(case, ObjectCase) for layer in case.layers]
    names = dict.fromkeys([name for layer in layers for name in layer.declared], ANYTHING)
    return [*_NOT_OBJECTS, ObjectCase(siblings=(ObjectCase((Properties(names),)),))] if names else ALL_VALUES


class _Application:
    """Intersects a subschema's own cases with its applicators, in the order written."""

    def __init__(self, keywords: Keywords, schema: Schema, annotated: bool) -> None:
        assert schema.raw is not None
        self.keywords = keywords
        self.logic = keywords.logic
        self.raw = schema.raw
        self.depth = schema.depth
        self.present = keywords.keywords_in(schema.raw)
        self.annotated = annotated or not self.present.isdisjoint(UNEVALUATED)

    def cases(self, own: Sequence[Case]) -> Sequence[Case]:
        declares = "properties" in self.raw
        cases = ALL_VALUES if declares else own
        for keyword in self.raw:
            if keyword == "properties":
                cases = self.logic.product(cases, own)
            elif keyword in self.present and keyword in APPLICATORS:
                for union in self._conjuncts(keyword):
                    cases = self.logic.product(cases, union)
        if "unevaluatedProperties" in self.present:
            cases = [self._close_object(case) if isinstance(case, ObjectCase) else case for case in cases]
        if "unevaluatedItems" in self.present:
            cases = [self._close_array(case) if isinstance(case, ArrayCase) else case for case in cases]
        return cases

    def read(self, schema: Schema) -> Sequence[Case]:
        if not self.annotated or schema.raw is None:
            return self.logic.cases(schema)
        self.logic.spend(10)
        return self.logic.within(schema, lambda schema: read_cases(self.keywords, schema, annotated=True))

    def _child(self, keyword: str) -> Schema:
        return self.keywords.child(self.raw, keyword, self.depth) if keyword in self.raw else ANYTHING

    def _conjuncts(self, keyword: str) -> Iterator[Sequence[Case]]:
        """Yield the unions that a keyword's values must all be in."""
        logic = self.logic
        if keyword in REFERENCES:
            yield self.read(self.keywords.target(self.raw, keyword))
        elif keyword in DEPENDENCIES:
            yield from self._dependencies(keyword)
        elif keyword == "not":
            yield logic.without(ALL_VALUES, logic.cases(self._child("not")))
        elif keyword == "if":
            condition = self.read(self._child("if"))
            yield self._conditional(condition, self._child("then"), self._child("else"))
            if not self.keywords.is_exact:
                yield _naming(condition)
        elif keyword not in UNEVALUATED:
            branches = [self.read(branch) for branch in self.keywords.children(self.raw, keyword, self.depth)]
            if not branches:
                raise self.keywords.document.error(self.raw, keyword, "must hold at least one schema")
            if keyword == "allOf":
                yield from branches
            else:
                yield self._any_of(branches) if keyword == "anyOf" else logic.exactly_one(branches)

    def _any_of(self, branches: list[Sequence[Case]]) -> Sequence[Case]:
        total = sum(map(len, branches))
        self.logic.spend(total // 10, total - len(ALL_VALUES) * len(branches))
        if not self.annotated:
            if any(branch is ALL_VALUES for branch in branches):
                return ALL_VALUES
            return _with_siblings(list(dict.fromkeys([case for branch in branches for case in branch])))
        cases: list[Case] = []
        for branch in branches:
            cases += self.logic.product([case for case in cases if case.sources], branch)
            cases += branch
        return cases

    def _conditional(self, condition: Sequence[Case], then: Schema, otherwise: Schema) -> Sequence[Case]:
        logic = self.logic
        if otherwise is ANYTHING and not self.annotated:
            # As an exclusion it multiplies nothing until the keywords around it can rule combinations out.
            return logic.without(ALL_VALUES, logic.without(condition, logic.cases(then)))
        holding = logic.product(condition, self.read(then))
        return [*holding, *logic.without(self.read(otherwise), condition)]

    def _dependencies(self, keyword: str) -> Iterator[Sequence[Case]]:
        keywords = self.keywords
        rules = keywords.typed(self.raw, keyword, dict)
        # `dependencies` left the standard after draft 7, and only some validators still apply it.
        is_disputed = keyword == "dependencies" and keywords.document.dialect_of(self.raw) > Dialect.SEVEN
        disputed = [ObjectCase(sure=False)] * is_disputed
        broken = []
        for name, rule in rules.items():
            has_name = {name: None}
            if keyword == "dependentRequired" or (keyword == "dependencies" and type(rule) is list):
                for needed in keywords.names(rules, name):
                    broken.append(ObjectCase((Properties({needed: NO_VALUE}, is_breach=True),), has_name))
            else:
                then = keywords.child(rules, name, self.depth)
                yield [*self._conditional([ObjectCase((), has_name)], then, ANYTHING), *disputed]
        if broken:
            yield [*_NOT_OBJECTS, ObjectCase(minus=tuple(broken)), *disputed]

    def _close_object(self, case: ObjectCase) -> ObjectCase:
        closed = replace(case, sources=(*case.sources, self.raw))
        declared: dict[str, Schema] = {}
        patterns = []
        for source in case.sources:
            present = self.keywords.keywords_in(source)
            if "additionalProperties" in source or (
                "unevaluatedProperties" in present and source is not self.raw
            ):
                return closed
            declared |= dict.fromkeys(source.get("properties", ()), ANYTHING)
            patterns += [(self.logic.matching(key), ANYTHING) for key in source.get("patternProperties", ())]
        closed.layers += (Properties(declared, patterns, self._child("unevaluatedProperties")),)
        return closed

    def _close_array(self, case: ArrayCase) -> ArrayCase:
        closed = replace(case, sources=(*case.sources, self.raw))
        length = 0
        allowed = [self._child("unevaluatedItems")]
        for source in case.sources:
            present = self.keywords.keywords_in(source)
            prefix, rest = self.keywords.item_keywords(source, present)
            if rest or ("unevaluatedItems" in present and source is not self.raw):
                return closed
            length = max(length, len(source[prefix]) if prefix else 0)
            if "contains" in present and self.keywords.document.dialect_of(source) is Dialect.Y2020:
                allowed.append(self.keywords.child(source, "contains", self.depth))
        closed.layers += (Items((ANYTHING,) * length, self.logic.any_of(allowed)),)
        return closed
