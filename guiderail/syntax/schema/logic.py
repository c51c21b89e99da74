"""Intersection, negation and emptiness of schemas.

Intersections and negations are interned and unread until asked for, so a recursive schema makes finitely
many. `is_empty` errs only toward "not empty", which costs size and never soundness. Deciding a schema is
NP-hard, so all work is counted, and `max_alternatives` bounds both one union and the total.

What is known of arrays and objects is written in terms of these operations, and `solver` adds it to them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from guiderail.errors import ConstraintError
from guiderail.limits import Limits
from guiderail.syntax.schema import scalars
from guiderail.syntax.schema.cases import (
    ALL_VALUES,
    ANYTHING,
    NO_VALUE,
    Case,
    ScalarCase,
    Schema,
    StringCase,
)
from guiderail.syntax.schema.document import Document
from guiderail.syntax.schema.patterns import Patterns

_Subject = TypeVar("_Subject")

_STEPS_PER_ALTERNATIVE = 75  # a step takes a few microseconds
_PRUNE_FROM = 24  # a product with fewer cases is left for the emitter to prune
_DEEPEST_PROOF = 8  # levels of nested values in which a contradiction is looked for


class _Circular(ConstraintError):
    """A schema's cases were needed to work out those same cases."""


class Logic(ABC):
    """The sets of one document. `read` gives the cases of a subschema as it was written."""

    def __init__(self, document: Document, limits: Limits, read: Callable[[Schema], Sequence[Case]]) -> None:
        self.document = document
        self.limits = limits
        self.patterns = Patterns(limits, len(document.text))
        self._read = read
        self._steps_left = limits.max_alternatives * _STEPS_PER_ALTERNATIVE + len(document.text)
        self._intersections: dict[tuple[Schema, ...], Schema] = {}
        self._negations: dict[Schema, Schema] = {}
        self._matching: dict[str, Schema] = {}
        self._emptiness: dict[Schema, bool] = {}
        self._open: list[Schema] = []
        self._proof_depth = 0
        self.focus = ANYTHING  # the schema being emitted, which is where a limit is reported

    def exceeded(self, limit: str, what: str) -> ConstraintError:
        schemas = [*reversed(self._open), self.focus]
        for schema in schemas:
            if schema.raw is not None:
                return self.limits.exceeded(limit, what, pointer=self.document.pointer(schema.raw))
            schemas += [schema.opposite] if schema.opposite else schema.parts
        return self.limits.exceeded(limit, what, pointer="")

    def spend(self, steps: int, alternatives: int = 0) -> None:
        self._steps_left -= steps
        if self._steps_left < 0 or alternatives > self.limits.max_alternatives:
            raise self.exceeded("max_alternatives", "the number of ways to combine unions and conditions")

    def refusal(self, case: Case, keyword: str, problem: str) -> ConstraintError:
        """Return the error for a keyword that went into `case`."""
        holder = next((raw for raw in case.sources if raw.get(keyword)), self.focus.raw)
        return self.document.error(holder, keyword, problem)

    def all_of(self, schemas: Iterable[Schema]) -> Schema:
        parts: dict[Schema, None] = {}
        for schema in schemas:
            if schema is NO_VALUE:
                return NO_VALUE
            if schema.parts:
                parts.update(dict.fromkeys(schema.parts))
            elif schema is not ANYTHING:
                parts[schema] = None
        if len(parts) <= 1:
            return next(iter(parts), ANYTHING)
        key = tuple(parts)
        found = self._intersections.get(key)
        if found is None:
            self.spend(1 + len(key) // 8)
            is_contradiction = any(self._negations.get(part) in parts for part in parts)
            found = self._intersections[key] = NO_VALUE if is_contradiction else Schema(parts=key)
        return found

    def any_of(self, schemas: Iterable[Schema]) -> Schema:
        return self.negation(self.all_of(map(self.negation, schemas)))

    def negation(self, schema: Schema) -> Schema:
        if schema is ANYTHING or schema is NO_VALUE:
            return NO_VALUE if schema is ANYTHING else ANYTHING
        if schema.opposite:
            return schema.opposite
        if schema not in self._negations:
            self._negations[schema] = Schema(opposite=schema)
        return self._negations[schema]

    def difference(self, schema: Schema, excluded: Schema) -> Schema:
        if excluded is schema or (excluded.parts and set(excluded.parts) <= set(schema.parts)):
            return NO_VALUE
        return self.all_of((schema, self.negation(excluded)))

    def matching(self, pattern: str) -> Schema:
        """Return the strings in which `pattern` is found."""
        if pattern not in self._matching:
            ways = self.patterns.ways(pattern)
            self._matching[pattern] = Schema([StringCase(most=most, patterns=(way,)) for way, most in ways])
        return self._matching[pattern]

    def cases(self, schema: Schema) -> Sequence[Case]:
        if schema.cases is None:
            schema.cases = self.within(schema, self._work_out)
        return schema.cases

    def within(self, schema: Schema, work: Callable[[Schema], Sequence[Case]]) -> Sequence[Case]:
        """Do `work` on a schema, guarding against cycles and depth."""
        if schema in self._open:
            error = self.exceeded("max_nesting", 'a "$ref" cycle that consumes nothing')
            advice = 'recursion must pass through a keyword such as "properties" or "items"'
            raise _Circular(f"{error}: {advice}", pointer=error.pointer, limit=error.limit)
        self._open.append(schema)
        try:
            if max(schema.depth, len(self._open)) > self.limits.max_nesting:
                raise self.exceeded("max_nesting", "the schema's nesting")
            return work(schema)
        finally:
            self._open.pop()

    def _work_out(self, schema: Schema) -> Sequence[Case]:
        if schema.raw is not None:
            return self._read(schema)
        if schema.opposite:
            return self.without(ALL_VALUES, self.cases(schema.opposite))
        known = self._intersections.get(schema.parts[:-1])  # they are often built up a part at a time
        parts = (known, schema.parts[-1]) if known and known.cases is not None else schema.parts
        cases: Sequence[Case] = ALL_VALUES
        for part in parts:
            cases = self.product(cases, self.cases(part))
            if not cases:
                break
        return cases

    def product(self, left: Sequence[Case], right: Sequence[Case]) -> Sequence[Case]:
        """Return the intersection of two unions."""
        if left is ALL_VALUES or right is ALL_VALUES:
            return right if left is ALL_VALUES else left
        self.spend(len(left) * len(right) // 20)
        pairs = [(one, other) for one in left for other in right if type(one) is type(other)]
        self.spend(len(pairs))
        cases = [both for one, other in pairs if (both := one.meet(other))]
        if len(cases) > max(_PRUNE_FROM, len(left), len(right)):
            cases = [case for case in cases if not self._is_hollow(case, self._has_no_value)]
            self.spend(0, len(cases) - max(len(left), len(right)))
        return cases

    def without(self, cases: Sequence[Case], excluded: Sequence[Case]) -> list[Case]:
        self.spend(len(cases) * len(excluded) // 50)
        left = []
        for case in cases:
            minus = tuple([other for other in excluded if type(other) is type(case)])
            if not any(other in ALL_VALUES for other in minus):
                left.append(replace(case, minus=case.minus + minus) if minus else case)
        return left

    def exactly_one(self, branches: Sequence[Sequence[Case]]) -> list[Case]:
        """Return the values of exactly one branch. Listed values are counted, so thousands stay linear."""
        listed: list[list[ScalarCase]] = [[] for _ in branches]
        general: list[list[Case]] = [[] for _ in branches]
        for number, branch in enumerate(branches):
            for case in branch:
                if isinstance(case, ScalarCase) and case.values and case.sure and not case.minus:
                    listed[number].append(replace(case, values=scalars.listed_values(case, self.patterns)))
                else:
                    general[number].append(case)
        owned = [{(type(case), value) for case in branch for value in case.values or ()} for branch in listed]
        owners = Counter(value for values in owned for value in values)
        all_general = [(number, case) for number, branch in enumerate(general) for case in branch]
        all_cases = all_general + [(number, case) for number, branch in enumerate(listed) for case in branch]
        cases: list[Case] = []
        for number in range(len(branches)):
            alone = [
                replace(case, values=values)
                for case in listed[number]
                if (values := {value: None for value in case.values or () if owners[type(case), value] == 1})
            ]
            for own, rivals in ((alone, all_general), (general[number], all_cases)):
                if own:
                    cases += self.without(own, [case for owner, case in rivals if owner != number])
        return cases

    def is_empty(self, schema: Schema) -> bool:
        """Whether it is proved that no value matches."""
        if schema is ANYTHING or schema is NO_VALUE:
            return schema is NO_VALUE
        verdict = self._emptiness.get(schema)
        if verdict is None:
            if self._proof_depth >= _DEEPEST_PROOF:
                return False
            self._emptiness[schema] = False  # a value that needs another of its kind proves nothing
            verdict = self._emptiness[schema] = self._is_hollow(schema, self._has_no_case)
        return verdict

    def _is_hollow(self, subject: _Subject, prove: Callable[[_Subject], bool]) -> bool:
        self._proof_depth += 1
        try:
            return prove(subject)
        except _Circular:
            return (
                False  # its meaning is still being worked out; a true cycle is met again when it is emitted
            )
        finally:
            self._proof_depth -= 1

    def _has_no_case(self, schema: Schema) -> bool:
        return all(self._has_no_value(case) for case in self.cases(schema))

    @abstractmethod
    def _has_no_value(self, case: Case) -> bool:
        """Whether it is proved that a case has no value."""

    def holds_key(self, keys: Schema, name: str) -> bool | None:
        """Whether a property's name is in a set of strings. None where validators differ."""
        if keys is ANYTHING:
            return True
        return self._holds([case for case in self.cases(keys) if isinstance(case, StringCase)], name)

    def _holds(self, cases: Sequence[StringCase], name: str) -> bool | None:
        verdict: bool | None = False
        for case in cases:
            if scalars.admits(case, name, self.patterns):
                excluded = self._holds(case.minus, name)
                if excluded is False and case.sure:
                    return True
                if not excluded:
                    verdict = None
        return verdict
