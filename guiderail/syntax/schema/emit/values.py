"""Emits each case as its JSON type is written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from guiderail.automata.expression import Either, Expression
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
    StringCase,
)
from guiderail.syntax.schema.closing import all_closed
from guiderail.syntax.schema.emit.arrays import emit_array
from guiderail.syntax.schema.emit.emitter import Emitter
from guiderail.syntax.schema.emit.forms import Form
from guiderail.syntax.schema.emit.numbers import emit_number, number_texts
from guiderail.syntax.schema.emit.objects import emit_object
from guiderail.syntax.schema.emit.quotes import emit_quote
from guiderail.syntax.schema.objects import without_counts


class ValueEmitter(Emitter):
    def with_strings(self, forms: tuple[Form, ...]) -> Emitter:
        return ValueEmitter(self.logic, replace(self.notation, strings=forms), any_order=False)

    def _union(self, cases: Sequence[Case]) -> Expression:
        logic = self.logic
        options: list[Expression] = []
        objects: list[ObjectCase] = []
        for case in cases:
            for flat in logic.flatten(case):
                if isinstance(flat, ScalarCase):
                    for piece in scalars.pieces(flat, logic.patterns, logic.spend) if flat.minus else (flat,):
                        options += self._scalars(piece)
                elif self.is_punctuated and (flat is ALL_OBJECTS or flat is ALL_ARRAYS):
                    options.append(self._emitted[TYPE_SCHEMAS["object" if flat is ALL_OBJECTS else "array"]])
                elif isinstance(flat, ObjectCase):
                    objects.append(flat)
                elif isinstance(flat, ArrayCase):
                    options += [emit_array(piece, self) for piece in arrays.pieces(flat, logic) if piece.sure]
        if objects:
            options += self.objects(all_closed(objects, logic) if self.closes else objects)
        return options[0] if len(options) == 1 else Either(list(dict.fromkeys(options)))

    def objects(self, cases: Sequence[ObjectCase]) -> list[Expression]:
        """Emit flat cases, with the keys that they have."""
        return [
            emit_object(piece, self)
            for case in cases
            for piece in (without_counts(case, self.logic) if case.minus else [case])
        ]

    def _scalars(self, case: ScalarCase) -> Sequence[Expression]:
        patterns = self.logic.patterns
        if isinstance(case, StringCase) and case.is_quote:
            return [emit_quote(case, self)]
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
