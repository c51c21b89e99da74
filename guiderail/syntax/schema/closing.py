"""Closes objects: forbids the keys that a schema does not mention, which a model would otherwise invent.

Closing is applied to flat cases as they are emitted, after every negation. So it only removes values, and
`not`, `oneOf` and `if` mean what they do in the standard.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from guiderail.syntax.schema.cases import ANYTHING, NO_VALUE, ObjectCase, Properties, Schema
from guiderail.syntax.schema.dialects import APPLICATORS, KEYWORDS, Dialect
from guiderail.syntax.schema.document import Raw
from guiderail.syntax.schema.logic import Logic
from guiderail.syntax.schema.objects import are_disjoint, value_of

_ABOUT_OTHER_KEYS = frozenset(["additionalProperties", "propertyNames", "unevaluatedProperties"])


def closed(case: ObjectCase, logic: Logic, *, even_if_bare: bool = False) -> ObjectCase:
    """Return the case with only the keys that it declares, requires or matches by a pattern.

    It stays open if its schema says what other keys may be, or needs more keys than it names. So does one
    that declares no key, unless `even_if_bare`.
    """
    layers = case.layers
    patterns = [(keys, ANYTHING) for layer in layers for keys, _ in layer.patterns]
    is_bare = not (patterns or any(layer.declared for layer in layers))
    if (is_bare and not even_if_bare) or any(_allows_others(raw, logic) for raw in case.sources):
        return case
    naming = [*layers, *[layer for other in case.minus for layer in other.layers if layer.is_breach]]
    names = dict.fromkeys([*[name for layer in naming for name in layer.declared], *case.required], ANYTHING)
    names |= _siblings_members(case, names, logic)
    if case.least > len(names) and not patterns:
        return case
    if len(layers) == 1 and len(layers[0].declared) == len(names):
        return replace(case, layers=(replace(layers[0], additional=NO_VALUE),))
    return replace(case, layers=(*layers, Properties(names, patterns, NO_VALUE)))


def all_closed(cases: Sequence[ObjectCase], logic: Logic) -> Sequence[ObjectCase]:
    """Close a union's objects, unless none would be left: a `not` may ask for a key that nothing declares."""
    narrowed = [closed(case, logic) for case in cases]
    may_be_empty = all(case.minus for case in cases)
    return cases if may_be_empty and logic.is_empty(Schema(narrowed)) else narrowed


def _allows_others(raw: Raw, logic: Logic) -> bool:
    """Whether a subschema says what other keys may be, or may name some in keywords its draft ignores."""
    if not _ABOUT_OTHER_KEYS.isdisjoint(raw):
        return True
    applicators = APPLICATORS.intersection(raw)
    if not applicators:
        return False
    dialect = logic.document.dialect_of(raw)
    return not applicators <= KEYWORDS[dialect] or ("$ref" in raw and dialect <= Dialect.SEVEN)


def _siblings_members(case: ObjectCase, own: dict[str, Schema], logic: Logic) -> dict[str, Schema]:
    """Return the members that other branches of an `anyOf` name, if one value can match both branches."""
    values: dict[str, list[Schema]] = {}
    for sibling in case.siblings:
        declared = [name for layer in sibling.layers for name in layer.declared]
        names = [name for name in dict.fromkeys([*declared, *sibling.required]) if name not in own]
        if names and not are_disjoint(case, sibling, logic):
            for name in names:
                values.setdefault(name, []).append(value_of(sibling, name, logic))
    return {name: logic.any_of(options) for name, options in values.items()}
