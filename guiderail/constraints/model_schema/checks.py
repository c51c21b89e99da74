"""Moves each check of a core schema down to the types whose values it tests.

Pydantic stores a constraint on its type when it can: `{"type": "int", "ge": 1}`. After a validator, or on a
union, it wraps the schema in a function that tests the finished Python value. We call that a late check. It
is attached here to each leaf under it: to each type that remains when validators, unions and references are
looked through. This assumes that a user's validator leaves a valid value as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

from pydantic_core import SchemaValidator

Core = dict[str, Any]  # a core schema
Change = Callable[[Core], Core | None]

BOUNDS = "gt", "ge", "lt", "le"
LENGTHS = "min_length", "max_length"
# In the order in which Pydantic applies them to a string.
TEXT_CHECKS = "strip_whitespace", "ascii_only", *LENGTHS, "pattern", "to_lower", "to_upper"

_LATE = "guiderail_late_checks"  # the key under which a leaf holds them
_INPUT = "json_schema_input_schema"  # what a user says that a validator takes, in place of its type
_NUMBER_CHECKS = *BOUNDS, "multiple_of"
_DIGIT_CHECKS = "max_digits", "decimal_places"
_NUMBERS = "int", "float", "decimal", "fraction", "ByteSize._validate"
_TEXTS = "str", "EmailStr._validate", "PaymentCardNumber.validate"
_SIZED = (
    *("bytes", "url", "multi-host-url", "EncodedStr.decode_str", "EncodedBytes.decode"),
    *("list", "deque", "tuple", "set", "frozenset", "named-tuple"),
    *("dict", "frozendict", "ordered-dict", "counter", "typed-dict"),
)
_MOMENTS = {datetime: "datetime", date: "date", time: "time", timedelta: "timedelta"}
_VALIDATORS = "function-before", "function-after", "function-wrap", "function-plain"


class Check(NamedTuple):
    """A constraint, such as ("ge", 1). A late one has the `function` with which Pydantic applies it."""

    name: str
    value: Any
    function: Callable[[Any], Any] | None = None


def checks_on(leaf: Core, names: tuple[str, ...]) -> list[Check]:
    """Return a leaf's own and late checks of the given names, in the order in which they are applied."""
    own = [Check(name, leaf[name]) for name in names if leaf.get(name) is not None]
    return [each for each in (*own, *late_checks(leaf)) if each.name in names and each.value is not False]


def late_checks(leaf: Core) -> list[Check]:
    return [*leaf.get(_LATE, ())]


def length_range(checks: list[Check]) -> tuple[int, int | None]:
    least = max((check.value for check in checks if check.name == "min_length"), default=0)
    return least, min((check.value for check in checks if check.name == "max_length"), default=None)


def function_of(core: Core) -> Any:
    """Return the function that a validator's schema calls, or None for any other schema."""
    core = core.get("lax_schema", core)
    return core["function"]["function"] if core["type"] in _VALIDATORS else None


def is_users_validator(core: Core) -> bool:
    function = function_of(core)
    function = function.func if isinstance(function, partial) else function
    return function is not None and not str(getattr(function, "__module__", "")).startswith("pydantic.")


def kind_of(core: Core) -> str:
    """Return the schema's type or, for a type that Pydantic implements in Python, its validator's name."""
    name = getattr(function_of(core), "__qualname__", None)
    return str(core["type"] if name is None or is_users_validator(core) else name)


def checks_added_by(core: Core) -> list[Check]:
    """Return the late checks that this schema applies to the value of the schema inside it."""
    function = function_of(core)
    if isinstance(function, partial) and not is_users_validator(core):
        names = *_NUMBER_CHECKS, *LENGTHS, *_DIGIT_CHECKS
        return [Check(name, value, function) for name, value in function.keywords.items() if name in names]
    checks = []
    for step in core["steps"][1:] if core["type"] == "chain" else ():
        text = step if is_users_validator(step) else step.get("schema", step)
        if text["type"] == "str":
            apply = SchemaValidator(text).validate_python
            checks += [check._replace(function=apply) for check in checks_on(text, TEXT_CHECKS)]
    return checks


def with_late_check(check: Check, leaf: Core) -> Core | None:
    """Return the leaf with the check, or None if the check raises an error for every value of its type."""
    kind = kind_of(leaf)
    if kind == "any":
        kinds = ["float"] if check.name in _NUMBER_CHECKS else ["str", "list", "dict"]
        choices = [typed for each in kinds if (typed := with_late_check(check, {"type": each}))]
        return leaf | {"type": "union", "choices": choices} if choices else None
    if kind in ("enum", "literal", "bool"):
        fits = True  # each of its values is put to the check itself
    elif check.name in _NUMBER_CHECKS and isinstance(check.value, int | float | Decimal | Fraction):
        fits = kind in _NUMBERS
    elif check.name in BOUNDS:
        # A datetime is an instance of date, but Python does not compare the two, so the first match counts.
        fits = kind == next((name for cls, name in _MOMENTS.items() if isinstance(check.value, cls)), None)
    elif check.name in _DIGIT_CHECKS:
        fits = kind == "decimal"
    else:
        fits = check.name in TEXT_CHECKS and (kind in _TEXTS or (check.name in LENGTHS and kind in _SIZED))
    # Checks arrive from the outside in, so each is applied before those that came earlier.
    return leaf | {_LATE: (check, *late_checks(leaf))} if fits else None


def _if_of_kind(kinds: set[str], change: Change, leaf: Core) -> Core | None:
    """An input of another type is converted first, so the field's checks do not describe it."""
    return change(leaf) if kind_of(leaf) in kinds else leaf


class Leaves:
    """Finds the leaves of core schemas.

    Attributes:
        definitions: The schemas that references name.
    """

    def __init__(self, built_in: Callable[[Core], bool]) -> None:
        """`built_in` tells which validators are whole types, and so are not to be looked through."""
        self.definitions: dict[str, Core] = {}
        self._is_built_in = built_in

    def changed(self, core: Core, change: Change) -> Core | None:
        """Return a copy with each leaf changed, and without those for which `change` returns None.

        Return None if no leaf is left, and `core` itself if none changed.
        """
        kind, result = core["type"], None
        if self._is_built_in(core):
            result = change(core)
        elif kind == "definition-ref":
            target = self.definitions[core["schema_ref"]]
            result = self.changed(target, change)
            if result is target:
                return core
            if result is not None:
                result = result | {"metadata": result.get("metadata", {}) | core.get("metadata", {})}
        elif parts := self._parts(core):
            if _INPUT in core and "schema" in core:
                change = partial(_if_of_kind, {*map(kind_of, self.down_to_leaves(core["schema"]))}, change)
            changed = {place: self.changed(part, change) for place, part in parts.items()}
            if all(changed[place] is part for place, part in parts.items()):
                return core
            if kept := {place: part for place, part in changed.items() if part is not None}:
                result = self._rebuilt(core, kept)
        else:
            result = change(core)
        if result is None or result is core:
            return result
        return {key: value for key, value in result.items() if key != "ref"}  # it is another type now

    def has_users_validator(self, core: Core) -> bool:
        """Whether a user's function may change a value on its way from a leaf."""
        return any(map(is_users_validator, self.down_to_leaves(core)))

    def down_to_leaves(self, core: Core) -> Iterator[Core]:
        """Yield the schema, its leaves and all that lies between."""
        core = self.definitions[core["schema_ref"]] if core["type"] == "definition-ref" else core
        yield core
        for part in self._parts(core).values():
            yield from self.down_to_leaves(part)

    @staticmethod
    def _parts(core: Core) -> Mapping[Any, Core]:
        """Return the schemas that give `core` its value, by their places in it."""
        match core["type"]:
            case "union":
                return dict(enumerate(one[0] if isinstance(one, tuple) else one for one in core["choices"]))
            case "tagged-union":
                return dict(core["choices"])
            case "nullable":
                return {0: core["schema"], 1: {"type": "none"}}
            case "chain":
                return {0: core["steps"][0]}
            case "json-or-python":
                return {"json_schema": core["json_schema"]}
            case "lax-or-strict":
                key = "strict_schema" if core.get("strict") else "lax_schema"
                return {key: core[key]}
            case "json":
                return {"schema": core.get("schema", {"type": "any"})}
            case kind if kind in (*_VALIDATORS, "default", "custom-error", "missing-sentinel"):
                key = _INPUT if _INPUT in core else "schema"
                return {key: core[key]} if key in core else {}
        return {}

    @staticmethod
    def _rebuilt(core: Core, parts: dict[Any, Core]) -> Core:
        match core["type"]:
            case "union" | "nullable":
                return {"type": "union", "choices": [*parts.values()], "metadata": core.get("metadata", {})}
            case "tagged-union":
                return core | {"choices": parts}
            case "chain":
                return core | {"steps": [parts[0], *core["steps"][1:]]}
        return core | parts
