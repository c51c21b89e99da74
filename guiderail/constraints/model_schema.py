"""A Pydantic class's JSON Schema, with the checks that Pydantic makes but leaves out of it.

Its own schema lets a union's tag be missing, and a `Decimal` or a `UUID4` be any string, so text that is
valid under it can fail `model_validate_json`. Where a check has no exact keyword, the common spellings
are kept. Only a caller who holds a Pydantic class imports this module.
"""

from __future__ import annotations

import operator
import sys
import typing
from types import UnionType
from typing import Any

import typing_extensions
from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from guiderail.errors import ConstraintError

_HEX = "[0-9A-Fa-f]"
_SHORT_COUNTS = r"^(?:\D+\d{1,5})+\D$"  # of a duration: longer ones overflow a timedelta
_DIGITS = r"\d{1,200}"

# These schemes' hosts are parsed: a last label of digits makes an address, and "xn--" starts Punycode.
_WEB_SCHEMES = frozenset(["http", "https", "ftp", "ws", "wss"])
_LABEL = "[A-Za-z0-9]*(?:-[A-Za-z0-9]+)*"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_HOST = rf"(?:(?:[A-Za-z0-9]{_LABEL}\.)*[A-Za-z]{_LABEL}|(?:{_OCTET}\.){{3}}{_OCTET})"
_PORT = r"(?:[1-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])"

_MOST_PLACES = 15  # a float keeps no more


def model_schema(model: Any) -> object:
    """Return the schema of a class. One that writes its own `model_json_schema` is taken at its word."""
    if (
        getattr(model.model_json_schema, "__func__", None)
        is not vars(BaseModel)["model_json_schema"].__func__
    ):
        return model.model_json_schema()
    return model.model_json_schema(schema_generator=_Generator)


def adapted(wanted: Any) -> tuple[TypeAdapter[Any], object]:
    """Return the validator and the schema of any type that Pydantic knows. Raises `ConstraintError`."""
    if wanted is None or isinstance(wanted, list | tuple | set | BaseModel):
        kinds = "a type, such as int, list[str], Literal['a', 'b'] or a class; or a constraint"
        raise ConstraintError(f"ask takes {kinds}, not an instance of {type(wanted).__name__}")
    try:
        adapter = TypeAdapter(_portable(wanted))
        if isinstance(wanted, type) and issubclass(wanted, BaseModel):
            return adapter, model_schema(wanted)
        return adapter, adapter.json_schema(schema_generator=_Generator)
    except Exception as error:  # a type's own hooks may raise anything
        name = getattr(wanted, "__name__", wanted)
        raise ConstraintError(f"Pydantic cannot make a schema of {name}: {error}") from error


def _portable(wanted: Any, within: tuple[Any, ...] = ()) -> Any:
    """Before Python 3.12, Pydantic takes only the `TypedDict` of typing_extensions, so others are remade."""
    if sys.version_info >= (3, 12) or wanted in within:
        return wanted
    if typing.is_typeddict(wanted):
        fields = {}
        for name, hint in typing.get_type_hints(wanted, include_extras=True).items():
            hint = _portable(hint, (*within, wanted))
            is_marked = typing.get_origin(hint) in (typing.Required, typing.NotRequired)
            fields[name] = hint if is_marked or name in wanted.__required_keys__ else typing.NotRequired[hint]
        maker: Any = typing_extensions.TypedDict
        remade = maker(wanted.__name__, fields)
        remade.__doc__ = wanted.__doc__
        return remade
    given = typing.get_args(wanted)
    arguments = tuple(_portable(each, within) for each in given)
    if all(map(operator.is_, arguments, given)):
        return wanted
    origin: Any = typing.Union if isinstance(wanted, UnionType) else typing.get_origin(wanted)
    return origin[arguments if len(arguments) > 1 else arguments[0]]


class _Generator(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        written = super().generate_inner(schema)
        if written.get("format") == "ipvanyaddress":  # it has no method of its own
            return {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]} | written
        return written

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        written = super().str_schema(schema)
        if "pattern" in schema:
            from guiderail.constraints.model_patterns import (
                schema_pattern,  # only now are the parsers worth loading
            )

            engine = schema.get("regex_engine") or self._config.regex_engine
            try:
                written["pattern"] = schema_pattern(schema["pattern"], engine)
            except ConstraintError as error:
                raise ConstraintError(
                    f"the pattern {written['pattern'][:100]!r} is refused: {error}"
                ) from None
        return written

    def chain_schema(self, schema: Any) -> JsonSchemaValue:
        """Pydantic checks a `Quote`'s pattern in a later step, and describes only the first."""
        written = super().chain_schema(schema)
        for step in schema["steps"][1:] if written.get("x-quote") else ():
            if "pattern" in (inner := step.get("schema", step)):
                written["pattern"] = self.str_schema(inner)["pattern"]
        return written

    def tagged_union_schema(self, schema: Any) -> JsonSchemaValue:
        written = super().tagged_union_schema(schema)
        paths = schema["discriminator"]
        if "discriminator" in written:
            written["required"] = [written["discriminator"]["propertyName"]]
        elif isinstance(paths, list) and isinstance(paths[-1], list) and len(paths[-1]) == 1:
            written["required"] = paths[-1]  # the tag's alias, in a union of unions
        return written

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        written = super().dict_schema(schema)
        keys = schema.get("keys_schema", {})
        if keys.get("type") == "definition-ref":
            keys = self._definition(keys)
        if "patternProperties" in written:
            written["additionalProperties"] = False
        elif names := _key_names(keys):
            written["propertyNames"] = names
        return written

    def _definition(self, reference: Any) -> JsonSchemaValue:
        """Return the core schema that a reference names, if it is an enum of integers."""
        try:
            written = self.resolve_ref_schema(self.generate_inner(reference))
        except RuntimeError:  # it is still being written
            return {}
        is_enum = written.get("type") == "integer" and "enum" in written
        return {"type": "enum", "sub_type": "int", "members": written["enum"]} if is_enum else {}

    def uuid_schema(self, schema: Any) -> JsonSchemaValue:
        written = super().uuid_schema(schema)
        if version := schema.get("version"):
            middle = f"{version}{_HEX}{{3}}-[89ABab]{_HEX}{{3}}"
            written["pattern"] = f"^{_HEX}{{8}}-{_HEX}{{4}}-{middle}-{_HEX}{{12}}$"
        return written

    def timedelta_schema(self, schema: Any) -> JsonSchemaValue:
        return super().timedelta_schema(schema) | {"pattern": _SHORT_COUNTS}

    def datetime_schema(self, schema: Any) -> JsonSchemaValue:
        if schema.get("tz_constraint") != "naive":
            return super().datetime_schema(schema)
        from guiderail.patterns.formats import FORMATS  # "date-time" would demand an offset

        clock = r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,6})?"
        return {"type": "string", "pattern": f"{FORMATS['date'].sure.removesuffix('$')}T{clock}$"}

    def url_schema(self, schema: Any) -> JsonSchemaValue:
        written = super().url_schema(schema)
        schemes = schema.get("allowed_schemes")
        if schemes and _WEB_SCHEMES.issuperset(schemes):
            written["pattern"] = f"^(?:{'|'.join(schemes)})://{_HOST}(?::{_PORT})?(?:[/?#]|$)"
        return written

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        """A number or a string of digits; a number only if it has bounds, which no pattern here states."""
        bounds = {key: float(schema[key]) for key in ("multiple_of", "le", "ge", "lt", "gt") if key in schema}
        core: Any = {"type": "float", **bounds}
        number = self.float_schema(core)
        shapes = _decimal_shapes(schema.get("max_digits"), schema.get("decimal_places"))
        if shapes != [(None, None)]:
            number["anyOf"] = [_decimal_number(*shape) for shape in shapes]
        pattern = f"^-?(?:{'|'.join(_decimal_pattern(*shape) for shape in shapes)})$"
        return {"anyOf": [number] if bounds else [number, {"type": "string", "pattern": pattern}]}


def _key_names(keys: Any) -> JsonSchemaValue | None:
    """Return the names that Pydantic reads as keys of a type other than a string."""
    kind = keys.get("type")
    if kind == "bool":
        return {"enum": ["true", "false"]}
    if kind == "enum" and keys.get("sub_type") == "int":
        return {"enum": [str(int(member)) for member in keys["members"]]}
    if kind == "int":
        least = max(keys.get("ge", -1), keys.get("gt", -2) + 1)
        return {"pattern": f"^{'-?' if least < 0 else '(?!0)' if least else ''}{_DIGITS}$"}
    return {"pattern": rf"^-?{_DIGITS}(?:\.\d+)?$"} if kind in ("float", "decimal") else None


def _decimal_shapes(digits: int | None, places: int | None) -> list[tuple[int | None, int | None]]:
    """Return the ways to share digits out: how many may come before the point, and how many after."""
    if digits is None:
        return [(None, places)]
    shares = range(min(digits, _MOST_PLACES) + 1) if places is None else [min(places, digits)]
    return [(digits - after, after) for after in shares]


def _decimal_number(before: int | None, after: int | None) -> JsonSchemaValue:
    written: JsonSchemaValue = {"multipleOf": float(f"1e-{min(after or 0, _MOST_PLACES)}")}
    if before is not None:
        written |= {"exclusiveMinimum": -(10 ** min(before, 300)), "exclusiveMaximum": 10 ** min(before, 300)}
    return written | {"not": {"const": 0}} if before == 0 else written  # a bare 0 counts as a digit


def _decimal_pattern(before: int | None, after: int | None) -> str:
    fraction = rf"\.\d{{1,{after or ''}}}"
    if before == 0:
        return f"0{fraction}"
    return rf"\d{{1,{before or ''}}}" + ("" if after == 0 else f"(?:{fraction})?")
