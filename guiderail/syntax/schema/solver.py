"""Resolves what a case excludes, and proves cases empty, by what is known of each JSON type."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

from guiderail.syntax.schema import arrays, scalars
from guiderail.syntax.schema.cases import ArrayCase, Case, ObjectCase, ScalarCase
from guiderail.syntax.schema.logic import Logic
from guiderail.syntax.schema.members import Members
from guiderail.syntax.schema.objects import are_disjoint, flat_conditions

AnyCase = TypeVar("AnyCase", bound=Case)


class Solver(Logic):
    def flatten(self, case: AnyCase, *, hopeful: bool = False) -> list[AnyCase]:
        """Return cases with the same values, whose exclusions overlap them and exclude nothing in turn.

        It rests on a - (b - c) = (a - b) | (a & b & c). Values that are not sure are in only if `hopeful`.
        """
        if not case.minus:
            return [case] if case.sure or hopeful else []
        if isinstance(case, ScalarCase) and all(other.sure and not other.minus for other in case.minus):
            return [case] if case.sure or hopeful else []
        if isinstance(case, ObjectCase):
            case = replace(case, minus=flat_conditions(case, self))
        done = []
        pending: list[tuple[AnyCase, tuple[AnyCase, ...], tuple[AnyCase, ...]]] = [
            (case.bare(), (), case.minus)
        ]
        for base, flat, rest in pending:
            if not (base.sure or hopeful):
                continue
            for place, excluded in enumerate(rest):
                if (hopeful and not excluded.sure) or self._are_disjoint(base, excluded):
                    continue
                overlap = base.meet(excluded.bare()) if excluded.minus else None
                for spared in excluded.minus:
                    self.spend(4, len(pending) - len(case.minus))
                    both = overlap and overlap.meet(spared)
                    if both is None:
                        continue
                    near = tuple([other for other in flat if not self._are_disjoint(both, other)])
                    if not self._is_barren(replace(both, minus=near)):
                        pending.append((both.bare(), near, both.minus + rest[place + 1 :]))
                flat += (excluded.bare(),)
                if excluded.minus and self._is_barren(replace(base, minus=flat)):
                    break
            else:
                done.append(replace(base, minus=flat))
        return done

    def _are_disjoint(self, base: Case, other: Case) -> bool:
        if isinstance(base, ObjectCase) and isinstance(other, ObjectCase):
            return are_disjoint(base, other, self)
        self.spend(1)
        both = base.meet(other)
        return both is None or (isinstance(both, ArrayCase) and arrays.is_barren(both, self))

    def _has_no_value(self, case: Case) -> bool:
        self.spend(1)
        return all(self._is_barren(flat) for flat in self.flatten(case, hopeful=True))

    def _is_barren(self, case: Case) -> bool:
        """Whether it is proved that a flat case has no value."""
        if not all(excluded.sure for excluded in case.minus):
            case = replace(case, minus=tuple([excluded for excluded in case.minus if excluded.sure]))
        if isinstance(case, ObjectCase):
            return Members.is_barren(case, self)
        if isinstance(case, ArrayCase):
            return all(arrays.is_barren(piece, self) for piece in arrays.pieces(case, self))
        assert isinstance(case, ScalarCase)
        return all(
            scalars.is_barren(piece, self.patterns)
            for piece in scalars.pieces(case, self.patterns, self.spend)
        )
