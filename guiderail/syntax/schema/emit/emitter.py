"""Emits a schema and all that it leads to, each once.

A schema with arrays or objects becomes a `Rule` whose body is filled in from a queue, so recursion closes,
and a long chain of references takes no Python stack.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from math import inf

from guiderail.automata.expression import NOTHING, Either, Expression, Rule
from guiderail.errors import ConstraintError
from guiderail.syntax.schema import arrays, scalars
from guiderail.syntax.schema.cases import (
    ALL_ARRAYS,
    ALL_OBJECTS,
    TYPE_SCHEMAS,
    ArrayCase,
    Case,
    NumberCase,
    ObjectCase,
    ScalarCase,
    Schema,
    StringCase,
)
from guiderail.syntax.schema.emit.arrays import emit_array
from guiderail.syntax.schema.emit.notation import Notation, one_of
from guiderail.syntax.schema.emit.numbers import emit_number, number_texts
from guiderail.syntax.schema.emit.objects import emit_object
from guiderail.syntax.schema.logic import Logic
from guiderail.syntax.schema.objects import closed, without_counts

MOST_ENUMERATED = 1000  # values of a range or a pattern that are listed to keep them distinct


class Emitter:
    """With `closes`, an object that names some properties has no others, unless its schema speaks of them."""

    def __init__(self, logic: Logic, notation: Notation, *, any_order: bool, closes: bool = False) -> None:
        self.logic = logic
        self.notation = notation
        self.any_order = any_order
        self.closes = closes
        self.marks = notation.marks
        self._emitted = dict(notation.constants)
        self._queue: list[tuple[Schema, Rule]] = []

    @cached_property
    def keys(self) -> Emitter:
        """Emits sets of keys that are not named."""
        notation = self.notation
        if notation.other_keys == notation.strings:
            return self
        return Emitter(self.logic, replace(notation, strings=notation.other_keys), any_order=False)

    def named_key(self, name: str) -> Expression:
        forms = [form.listed(name) for form in self.notation.keys]
        if self.closes and forms == [NOTHING]:
            problem = f"has the name {name[:60]!r}, which this model's format has no way to write"
            raise self.logic.document.error(self.logic.focus.raw, "properties", problem)
        return one_of(forms)

    def other_key(self, names: tuple[str, ...]) -> Expression:
        return one_of([form.any_but(names, self.logic.patterns) for form in self.notation.other_keys])

    def member(self, key: Expression, name: str | None, value: Schema) -> tuple[Expression, ...]:
        return key, ":", self.marks.after_colon, self.value(value)

    def preset(self, schema: Schema, emitted: Expression) -> None:
        self._emitted[schema] = emitted

    def finish(self, emit_root: Callable[[], Expression]) -> Expression:
        """Return what `emit_root` does, once all that it leads to is emitted."""
        logic = self.logic
        try:
            root = emit_root()
            for logic.focus, rule in self._queue:  # grows as it is read
                rule.body = self._union(logic.cases(logic.focus))
        except ConstraintError as error:
            if error.limit and error.pointer is None:  # the algebra knows no pointers
                what = str(error).partition(" is past the limit")[0]
                raise logic.exceeded(error.limit, what) from None
            raise
        return root

    def value(self, schema: Schema) -> Expression:
        """Return an expression that is small enough to use many times."""
        emitted = self._emitted.get(schema)
        if emitted is None:
            logic = self.logic
            outer, logic.focus = logic.focus, schema
            cases = logic.cases(schema)
            for case in cases:
                if not isinstance(case, ScalarCase):
                    emitted = Rule()
                    self._queue.append((schema, emitted))
                    break
            else:
                emitted = self._union(cases)
                if type(emitted) is not Rule and type(emitted) is not str:
                    emitted = Rule(emitted)
            self._emitted[schema] = emitted
            logic.focus = outer
        return emitted

    def _union(self, cases: Sequence[Case]) -> Expression:
        logic = self.logic
        options: list[Expression] = []
        for case in cases:
            for flat in logic.flatten(case):
                if isinstance(flat, ScalarCase):
                    for piece in scalars.pieces(flat, logic) if flat.minus else (flat,):
                        options += self._scalars(piece)
                elif flat is ALL_OBJECTS or flat is ALL_ARRAYS:
                    options.append(self._emitted[TYPE_SCHEMAS["object" if flat is ALL_OBJECTS else "array"]])
                elif isinstance(flat, ObjectCase):
                    options += self.objects(flat)
                elif isinstance(flat, ArrayCase):
                    options += [emit_array(piece, self) for piece in arrays.pieces(flat, logic) if piece.sure]
        return options[0] if len(options) == 1 else Either(list(dict.fromkeys(options)))

    def objects(self, case: ObjectCase, *, even_if_bare: bool = False) -> list[Expression]:
        """Emit a flat case. One that names no property is closed only if `even_if_bare`."""
        case = closed(case, even_if_bare=even_if_bare) if self.closes else case
        return [
            emit_object(piece, self) for piece in (without_counts(case, self.logic) if case.minus else [case])
        ]

    def _scalars(self, case: ScalarCase) -> Sequence[Expression]:
        patterns = self.logic.patterns
        if case.values is None:
            if isinstance(case, StringCase):
                return [form.emit(case, patterns) for form in self.notation.strings]
            assert isinstance(case, NumberCase)
            return [emit_number(case, patterns)]
        values = scalars.listed_values(case, patterns)
        if isinstance(case, StringCase):
            return [form.listed(value) for value in values for form in self.notation.strings]
        if isinstance(case, NumberCase):
            return [text for value in values for text in number_texts(value, integer=case.integer)]
        return self.notation.words(*values)

    def each_value(self, schema: Schema) -> dict[Hashable, Expression] | None:
        """Return a schema's values one by one, equal ones under one key, or None if they are too many."""
        logic = self.logic
        found: dict[Hashable, list[Case]] = {}
        for case in logic.cases(schema):
            for flat in logic.flatten(case):
                if isinstance(flat, ArrayCase | ObjectCase):
                    if flat.constant:
                        found.setdefault(flat.constant, []).append(flat)
                    elif not logic.is_empty(Schema((flat,))):
                        return None
                    continue
                assert isinstance(flat, ScalarCase)
                for piece in scalars.pieces(flat, logic):
                    values = self._enumerate(piece)
                    if values is None:
                        return None
                    for value in values:
                        found.setdefault((type(piece).__name__, value), []).append(
                            replace(piece, values={value: None})
                        )
        logic.spend(len(found) // 4)
        return {key: self.value(Schema(cases)) for key, cases in found.items()}

    def _enumerate(self, case: ScalarCase) -> Sequence[Hashable] | None:
        patterns = self.logic.patterns
        candidates: Sequence[Hashable] | None = None
        if case.values is not None:
            candidates = list(case.values)
        elif isinstance(case, StringCase) and case.patterns:
            candidates = patterns.language(case.patterns, case.missed_patterns).texts(MOST_ENUMERATED)
        elif isinstance(case, NumberCase) and (step := scalars.common_step(case)) and step.denominator == 1:
            first, last = scalars.multipliers(case, step)
            if -inf < first and last < inf and last - first < MOST_ENUMERATED:
                candidates = [turn * step.numerator for turn in range(int(first), int(last) + 1)]
        if candidates is None:
            return None
        return [value for value in candidates if scalars.admits(case, value, patterns)]
