"""Emits a schema and all that it leads to, each once.

A schema with arrays or objects becomes a `Rule` whose body is filled in from a queue, so recursion closes,
and a long chain of references takes no Python stack. `arrays` and `objects` emit what they hold through this
class, and `values` completes it with them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from math import inf

from guiderail.automata.expression import NOTHING, Expression, Rule
from guiderail.errors import ConstraintError
from guiderail.syntax.schema import scalars
from guiderail.syntax.schema.cases import (
    ArrayCase,
    Case,
    NumberCase,
    ObjectCase,
    ScalarCase,
    Schema,
    StringCase,
)
from guiderail.syntax.schema.emit.forms import Form
from guiderail.syntax.schema.emit.notation import Notation, one_of
from guiderail.syntax.schema.solver import Solver

MOST_ENUMERATED = 1000  # values of a range or a pattern that are listed to keep them distinct


class Emitter(ABC):
    """With `closes`, objects take only the keys that their schemas mention: see `closing`.

    If it `is_punctuated`, the notation's marks alone say how arrays and objects are written, so it can use
    the notation's ready-made rules for those that may hold anything.
    """

    def __init__(
        self,
        logic: Solver,
        notation: Notation,
        *,
        any_order: bool,
        closes: bool = False,
        is_punctuated: bool = True,
    ) -> None:
        self.logic = logic
        self.notation = notation
        self.any_order = any_order
        self.closes = closes
        self.marks = notation.marks
        self.is_punctuated = is_punctuated
        self._emitted = dict(notation.constants) if is_punctuated else {}
        self._queue: list[tuple[Schema, Rule]] = []

    @cached_property
    def keys(self) -> Emitter:
        """Emits sets of keys that are not named."""
        forms = self.notation.other_keys
        return self if forms == self.notation.strings else self.with_strings(forms)

    @abstractmethod
    def with_strings(self, forms: tuple[Form, ...]) -> Emitter:
        """Return an emitter of sets of strings, which writes them in these forms."""

    def named_key(self, name: str) -> Expression:
        forms = [form.listed(name) for form in self.notation.keys]
        if forms == [NOTHING]:
            raise self.unwritable_key(name)
        return one_of(forms)

    def unwritable_key(self, name: str) -> ConstraintError:
        problem = f"has the name {name[:60]!r}, which this model's format has no way to write"
        return self.logic.document.error(self.logic.focus.raw, "properties", problem)

    def other_key(self, names: tuple[str, ...]) -> Expression:
        return one_of([form.any_but(names, self.logic.patterns) for form in self.notation.other_keys])

    def member(
        self, key: Expression, name: str | None, value: Schema, colon: Expression = ":"
    ) -> tuple[Expression, ...]:
        return key, colon, self.marks.after_colon, self.value(value)

    def item(self, schema: Schema) -> Expression:
        """Return a value as an array's item."""
        return self.value(schema)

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

    @abstractmethod
    def _union(self, cases: Sequence[Case]) -> Expression:
        """Return the values of any of the cases."""

    def each_value(self, schema: Schema, most: int = MOST_ENUMERATED) -> dict[Hashable, Expression] | None:
        """Return a schema's values as items, equal ones under one key, or None if they are too many."""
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
                for piece in scalars.pieces(flat, logic.patterns, logic.spend):
                    values = self._enumerate(piece, most)
                    if values is None or (most < MOST_ENUMERATED and len(values) > most):
                        return None
                    for value in values:
                        found.setdefault((type(piece).__name__, value), []).append(
                            replace(piece, values={value: None})
                        )
        logic.spend(len(found) // 4)
        return {key: self.item(Schema(cases)) for key, cases in found.items()}

    def _enumerate(self, case: ScalarCase, most: int) -> Sequence[Hashable] | None:
        patterns = self.logic.patterns
        candidates: Sequence[Hashable] | None = None
        if case.values is not None:
            candidates = list(case.values)
        elif isinstance(case, StringCase) and case.most == 0:
            candidates = [""]
        elif isinstance(case, StringCase) and case.patterns:
            candidates = patterns.language(case.patterns, case.missed_patterns).texts(most)
        elif isinstance(case, NumberCase) and (step := scalars.common_step(case)) and step.denominator == 1:
            first, last = scalars.multipliers(case, step)
            if -inf < first and last < inf and last - first < most:
                candidates = [turn * step.numerator for turn in range(int(first), int(last) + 1)]
        if candidates is None:
            return None
        return [value for value in candidates if scalars.admits(case, value, patterns)]
