"""An array case less its exclusions, as plain pieces: one for each way in which an array can fail them."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf

from guiderail.syntax.schema.cases import ANYTHING, ArrayCase, Contains, Items
from guiderail.syntax.schema.logic import Logic


def pieces(case: ArrayCase, logic: Logic) -> list[ArrayCase]:
    """Return cases with no exclusions that have a flat case's values between them."""
    left = [case.bare()]
    for excluded in case.minus:
        before, left = left, []
        for piece in before:
            overlap = piece.meet(excluded)
            if overlap is None or is_barren(overlap, logic):
                left.append(piece)
                continue
            for outside in _outside(excluded, piece, logic):
                logic.spend(3, len(left))
                rest = piece.meet(outside)
                if rest and not is_barren(rest, logic):
                    left.append(rest)
    return left


def _outside(case: ArrayCase, within: ArrayCase, logic: Logic) -> Iterator[ArrayCase]:
    if case.least:
        yield ArrayCase(most=case.least - 1)
    if case.most != inf:
        yield ArrayCase(least=int(case.most) + 1)
    length = case.prefix_length
    for index in range(length + 1):
        wrong = logic.negation(logic.all_of(case.schemas_at(index)))
        if index < length:
            yield ArrayCase((Items((*[ANYTHING] * index, wrong)),), least=index + 1)
        elif index < case.most:
            yield ArrayCase(contains=(Contains(wrong, start=index),), least=index + 1)
    for schema, least, most, start in case.contains:
        if least:
            yield ArrayCase(contains=(Contains(schema, 0, least - 1, start),))
        if most != inf:
            yield ArrayCase(contains=(Contains(schema, int(most) + 1, inf, start),))
    if case.unique and not within.unique:
        yield ArrayCase(least=2, sure=False)  # a repeated item cannot be demanded, so none is generated


def is_barren(case: ArrayCase, logic: Logic) -> bool:
    """Whether it is proved that the case has no value, whatever it excludes."""
    length = case.prefix_length
    if case.least > case.most:
        return True
    if any(
        logic.is_empty(logic.all_of(case.schemas_at(index))) for index in range(min(case.least, length + 1))
    ):
        return True
    for schema, least, most, start in case.contains:
        if least > min(most, max(case.most - start, 0)):
            return True
        places = range(start, max(start, length) + 1)
        if least and all(logic.is_empty(logic.all_of([*case.schemas_at(index), schema])) for index in places):
            return True
    return False
