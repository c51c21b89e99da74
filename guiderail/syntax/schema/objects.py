"""Object cases: what a member may hold, quick proofs that two are disjoint, and simpler exclusions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from math import inf

from guiderail.syntax.schema.cases import (
    ANYTHING,
    NO_VALUE,
    ObjectCase,
    Properties,
    ScalarCase,
    Schema,
)
from guiderail.syntax.schema.logic import Logic

_MOST_SPLIT_CONDITIONS = 5


def value_of(case: ObjectCase, name: str, logic: Logic) -> Schema:
    """Return what a member of this name may hold."""
    layers = case.layers
    if len(layers) == 1 and layers[0].is_plain:
        return layers[0].declared.get(name, layers[0].additional)

    def holds(keys: Schema) -> bool:
        verdict = logic.holds_key(keys, name)
        if verdict is None:
            problem = (
                f"has a format on which validators differ for the name {name!r}: write a pattern instead"
            )
            raise logic.refusal(case, "propertyNames", problem)
        return verdict

    return value_under(layers, name, holds, logic)


def value_under(
    layers: Sequence[Properties], name: str | None, holds: Callable[[Schema], bool], logic: Logic
) -> Schema:
    schemas = []
    for layer in layers:
        if layer.names is not ANYTHING and not holds(layer.names):
            return NO_VALUE
        own = [layer.declared[name]] if name is not None and name in layer.declared else []
        own += [value for keys, value in layer.patterns if holds(keys)]
        schemas += own or [layer.additional]
    return logic.all_of(schemas)


def are_disjoint(one: ObjectCase, other: ObjectCase, logic: Logic) -> bool:
    """Whether a required member proves that two cases share no value, whatever they exclude."""
    if max(one.least, other.least) > min(one.most, other.most):
        return True
    if one.constant and other.constant:
        return one.constant != other.constant
    values = []
    for name in one.required | other.required:
        left, right = value_of(one, name, logic), value_of(other, name, logic)
        if left is NO_VALUE or right is NO_VALUE or list_other_values(left, right):
            return True
        values.append((left, right))
    logic.spend(1 + len(values))
    return any(logic.is_empty(logic.all_of(pair)) for pair in values)


def list_other_values(left: Schema, right: Schema) -> bool:
    """The usual tag of a union, told apart with nothing built, as each pair of branches is compared."""
    one, other = listed_among(left), listed_among(right)
    return bool(one and other and one.keys().isdisjoint(other))


def listed_among(schema: Schema) -> dict[object, None] | None:
    """Return the values that a schema which has been read is known to lie among."""
    if schema.cases is not None and len(schema.cases) == 1 and isinstance(schema.cases[0], ScalarCase):
        return schema.cases[0].values
    return None


def flat_conditions(case: ObjectCase, logic: Logic) -> tuple[ObjectCase, ...]:
    """Return the case's exclusions, with its conditions flattened if many can hold at once.

    "`if` but not `then`" becomes one exclusion for each member at which `then` can fail.
    """
    conditions = [other for other in case.minus if other.minus]
    if len(conditions) <= _MOST_SPLIT_CONDITIONS:
        return case.minus
    bare = case.bare()
    overlapping = [
        one
        for one, following in pairwise(conditions)
        if (both := bare.meet(one)) and not are_disjoint(both, following, logic)
    ]
    if len(overlapping) < _MOST_SPLIT_CONDITIONS:
        return case.minus
    minus: list[ObjectCase] = []
    for other in case.minus:
        then = other.minus[0] if len(other.minus) == 1 else None
        if then is None or not _is_about_names(then):
            minus.append(other)
        else:
            names = dict.fromkeys([name for layer in then.layers for name in layer.declared]) | then.required
            for name in names:
                wrong = Properties({name: logic.negation(value_of(then, name, logic))}, is_breach=True)
                failure = ObjectCase((wrong,), {} if name in then.required else {name: None})
                minus += filter(None, [other.bare().meet(failure)])
    return tuple(minus)


def _is_about_names(case: ObjectCase) -> bool:
    """Whether an object can fail the case only at a member that it names."""
    return case.sure and not (case.minus or case.least or case.most != inf or limits_other_keys(case))


def limits_other_keys(case: ObjectCase) -> bool:
    return any(layer.additional is not ANYTHING or not layer.is_plain for layer in case.layers)


def without_counts(case: ObjectCase, logic: Logic) -> list[ObjectCase]:
    """Split a flat case by its number of members, so that no exclusion has a count left."""
    ends = {
        end for other in case.minus for end in (other.least, other.most + 1) if case.least < end <= case.most
    }
    starts = [case.least, *sorted(int(end) for end in ends - {inf})]
    logic.spend(len(starts) * len(case.minus), len(starts))
    pieces = []
    for least, most in zip(starts, [*[start - 1 for start in starts[1:]], case.most], strict=True):
        minus = tuple([other for other in case.minus if other.least <= least <= other.most])
        pieces.append(replace(case, least=least, most=most, minus=minus))
    return pieces
