"""Pydantic's writer of JSON Schemas, with our own schema for each type that it describes loosely.

Pydantic still walks the core schema, names the definitions, and applies titles, descriptions and hooks.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from pydantic.errors import PydanticInvalidForJsonSchema
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode

from guiderail.constraints import subschemas
from guiderail.constraints.model_schema import addresses, aliases, binary, members, moments, numbers, strings
from guiderail.constraints.model_schema.checks import (
    LENGTHS,
    TEXT_CHECKS,
    Check,
    Core,
    Leaves,
    checks_added_by,
    checks_on,
    is_users_validator,
    kind_of,
    late_checks,
    length_range,
    with_late_check,
)
from guiderail.constraints.model_schema.durations import duration_schema
from guiderail.constraints.model_schema.embedded import JsonPattern, key_schemas
from guiderail.constraints.model_schema.numerals import KEYWORDS
from guiderail.constraints.model_schema.spelling import NoValue, matching
from guiderail.constraints.shown import SHOWN, showing
from guiderail.constraints.subschemas import Schema
from guiderail.errors import ConstraintError

_FIELD = "x-field"  # a note on the string of a Json[...], which is finished last: its field, for errors
_TAGS = "x-tags"  # a note on a tagged union, which is finished last: the keys from which its tag may be read
_HOOKS = {"pydantic_js_functions", "pydantic_js_annotation_functions"}
_COUNTS = {"string": "Length", "array": "Items", "object": "Properties"}

# The types that Pydantic implements as a Python function, by that function's name. Each is given the type's
# core schema and the class's regex engine.
_BUILT_IN: dict[str, Callable[[Core, str], Schema]] = {
    "EmailStr._validate": partial(addresses.email_schema, may_have_name=False),
    "NameEmail._validate": partial(addresses.email_schema, may_have_name=True),
    "PaymentCardNumber.validate": strings.card_number_schema,
    "ByteSize._validate": lambda leaf, _: numbers.byte_size_schema(leaf),
    "validate_str_is_valid_iana_tz": lambda *_: strings.zone_schema(),
    "import_string": lambda *_: strings.import_path_schema(),
    "ip_v4_interface_validator": lambda *_: addresses.ip_schema((4,), "interface"),
    "ip_v6_interface_validator": lambda *_: addresses.ip_schema((6,), "interface"),
    "ip_v4_network_validator": lambda *_: addresses.ip_schema((4,), "network"),
    "ip_v6_network_validator": lambda *_: addresses.ip_schema((6,), "network"),
    "IPvAnyAddress._validate": lambda *_: addresses.ip_schema((4, 6), "address"),
    "IPvAnyInterface._validate": lambda *_: addresses.ip_schema((4, 6), "interface"),
    "IPvAnyNetwork._validate": lambda *_: addresses.ip_schema((4, 6), "network"),
}


def _is_built_in(core: Core) -> bool:
    return kind_of(core) in _BUILT_IN or binary.alphabet_of(core) is not None


class _FieldError(ConstraintError):
    """A refusal that already names its field."""


class Generator(GenerateJsonSchema):
    """Writes one schema. Raises `ConstraintError` for a field that no mask can keep valid."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._leaves = Leaves(_is_built_in)
        self._field = "the value"  # what is being written, in the words of a message
        self._is_converted = False  # whether a user's validator sees the JSON value before its type does

    @property
    def mode(self) -> JsonSchemaMode:
        return "validation"  # whatever a class's json_schema_mode_override says

    def generate(self, schema: Any, mode: JsonSchemaMode = "validation") -> Schema:
        """Finish what needs the definitions, which may still be incomplete while a field is written."""
        flat = super().generate(schema, mode)
        written = subschemas.mapped(flat, partial(_with_aliases, aliases.most_layouts(flat)))
        finished: Schema = subschemas.mapped(written, lambda part: _finished(part, written))
        return finished

    def generate_inner(self, schema: Any) -> Schema:
        if checks := checks_added_by(schema):
            return self._checked_schema(schema, checks)
        if _is_built_in(schema):
            write = _BUILT_IN.get(kind_of(schema), lambda leaf, _: binary.encoded_schema(leaf))
            leaf = schema | {"schema": self._with_text_settings(schema.get("schema", {}))}
            return super().generate_inner(_replaced(schema, write(leaf, self._config.regex_engine)))
        was_converted = self._is_converted
        self._is_converted |= schema["type"] != "function-after" and is_users_validator(schema)
        try:
            return super().generate_inner(schema)
        finally:
            self._is_converted = was_converted

    def definitions_schema(self, schema: Any) -> Schema:
        self._leaves.definitions |= {each["ref"]: each for each in schema["definitions"]}
        return super().definitions_schema(schema)

    # Checks that follow a validator or a union

    def _checked_schema(self, schema: Core, checks: list[Check]) -> Schema:
        inner = schema["steps"][0] if schema["type"] == "chain" else schema["schema"]
        placed = []
        for check in reversed(checks):
            if changed := self._leaves.changed(inner, partial(with_late_check, check)):
                inner = changed
                placed.append(check)
            elif not self._leaves.has_users_validator(inner):  # which may turn the value into another type
                raise ConstraintError(f"{check.name}={check.value!r} cannot be enforced on its type")
        # Pydantic has copied the check under a keyword that JSON Schema lacks, or that fits another type.
        copied = {*KEYWORDS, "max_digits", "decimal_places", "minLength", "maxLength", "minItems", "maxItems"}
        metadata = schema.get("metadata", {})
        updates = {
            key: one for key, one in metadata.get("pydantic_js_updates", {}).items() if key not in copied
        }
        around: Any = {"type": "custom-error", "schema": inner}  # a schema that adds nothing to its inner one
        around |= {"metadata": metadata | {"pydantic_js_updates": updates}} | _reference_of(schema)
        written = super().generate_inner(around)
        # A hook such as WithJsonSchema may have put a schema of its own in the place of ours.
        has_hook = any(
            _HOOKS & each.get("metadata", {}).keys() for each in self._leaves.down_to_leaves(around)
        )
        return _with_plain_keywords(written, placed) if has_hook and SHOWN not in written else written

    # Objects

    @contextmanager
    def _writing(self, name: str) -> Iterator[None]:
        outer, self._field = self._field, f"the field {name!r}"
        try:
            yield
        except _FieldError:
            raise
        except ConstraintError as error:
            raise _FieldError(f"{self._field}: {error}") from None
        except NoValue as error:
            raise NoValue(f"{self._field}: {error.message}") from None
        except PydanticInvalidForJsonSchema as error:
            raise PydanticInvalidForJsonSchema(f"{self._field}: {error.message}") from None
        finally:
            self._field = outer

    def _named_required_fields_schema(self, named_required_fields: Sequence[tuple[str, bool, Any]]) -> Schema:
        """Pydantic calls this for the fields of a model, a dataclass or a TypedDict."""
        config = self._config.config_dict
        by_alias = config.get("validate_by_alias", True)
        by_name = bool(config.get("validate_by_name", config.get("populate_by_name")))
        written: Schema = {"type": "object", "properties": {}}
        for name, is_required, field in named_required_fields:
            if field.get("init") is False:
                continue
            paths = aliases.paths_of(name, field, by_alias=by_alias, by_name=by_name)
            key = next((str(path[0]) for path in paths if len(path) == 1), name)
            while key in written["properties"]:  # two fields read the same key
                key += "_"
            try:
                with self._writing(name):
                    own = super()._named_required_fields_schema(
                        [(key, True, field | {"validation_alias": key})]
                    )
            except NoValue:
                if is_required:
                    raise
                continue
            written["properties"] |= own["properties"]
            if is_required and own["properties"]:
                written.setdefault("required", []).append(key)
            if paths != [[key]]:
                written.setdefault(aliases.PATHS, []).append([key, paths])
        return written

    def model_fields_schema(self, schema: Any) -> Schema:
        written = super().model_fields_schema(schema)
        if "extras_keys_schema" not in schema:
            return written
        aliased = [path[0] for _, paths in written.get(aliases.PATHS, ()) for path in paths]
        declared = (
            [{"enum": names}] if (names := [*dict.fromkeys([*written["properties"], *aliased])]) else []
        )
        return written | {
            "propertyNames": {"anyOf": declared + self._key_schemas(schema["extras_keys_schema"])}
        }

    def tagged_union_schema(self, schema: Any) -> Schema:
        """Pydantic reads the tag before any default can supply it, so the tag is required."""
        paths = schema["discriminator"]
        if callable(paths):
            return super().tagged_union_schema(schema)
        paths = [[paths]] if isinstance(paths, str) else paths if isinstance(paths[0], list) else [paths]
        return super().tagged_union_schema(schema) | {_TAGS: [path[0] for path in paths if len(path) == 1]}

    def union_schema(self, schema: Any) -> Schema:
        written = super().union_schema(schema)
        if written.get("anyOf") == []:
            raise NoValue("JSON can spell no member of its union")
        return written

    def nullable_schema(self, schema: Any) -> Schema:
        try:
            return super().nullable_schema(schema)
        except NoValue:
            return {"type": "null"}

    # Collections

    def dict_schema(self, schema: Any) -> Schema:
        values = self.generate_inner(schema.get("values_schema", {"type": "any"}))
        values = {key: value for key, value in values.items() if key != "title"}
        written: Schema = {"type": "object", "additionalProperties": values or True}
        keys = self._key_schemas(schema.get("keys_schema", {"type": "any"}))
        if not keys:
            reason = "Pydantic reads no JSON key as its key type (for integers, use int or an IntEnum)"
            return self._counted(written, schema, why_empty=reason)
        if not any(key.keys() <= {"type"} for key in keys):
            written["propertyNames"] = keys[0] if len(keys) == 1 else {"anyOf": keys}
        return self._counted(written, schema)

    frozendict_schema = ordered_dict_schema = counter_schema = dict_schema

    def _key_schemas(self, core: Core) -> list[Schema]:
        def readable(leaf: Core) -> Core | None:
            if leaf["type"] not in ("enum", "literal"):
                return leaf
            values = members.readable_values(leaf, as_keys=True)
            return leaf | {members.values_key(leaf): values} if values else None

        keys = self._leaves.changed(core, readable)
        if keys is None and (self._is_converted or self._leaves.has_users_validator(core)):
            keys = core
        return key_schemas(self.generate_inner(keys), self._resolved) if keys else []

    def _resolved(self, written: Schema) -> Schema:
        """Follow a reference, writing its definition first if Pydantic has not yet come to it."""
        for name, definition in self._leaves.definitions.items() if "$ref" in written else ():
            if self.core_to_json_refs.get((name, self.mode)) == written["$ref"]:  # type: ignore[arg-type]
                self.generate_inner(definition)
        return self.resolve_ref_schema(written)

    def set_schema(self, schema: Any) -> Schema:
        items = schema.get("items_schema", {"type": "any"})
        hashable = members.hashable_part(items, self._leaves)
        if hashable is None and not self._leaves.has_users_validator(items):
            return self._counted({"type": "array"}, schema, why_empty="Python cannot hash its items")
        return self._counted(super().set_schema(schema | {"items_schema": hashable or items}), schema)

    frozenset_schema = set_schema

    def list_schema(self, schema: Any) -> Schema:
        return self._counted(super().list_schema(schema), schema)

    deque_schema = list_schema

    def tuple_schema(self, schema: Any) -> Schema:
        bare: Any = {key: value for key, value in schema.items() if key not in LENGTHS}
        return self._counted(super().tuple_schema(bare), schema)

    def named_tuple_schema(self, schema: Any) -> Schema:
        return self._counted(super().named_tuple_schema(schema), schema)

    def typed_dict_schema(self, schema: Any) -> Schema:
        return self._counted(super().typed_dict_schema(schema), schema)

    def _counted(self, written: Schema, leaf: Core, why_empty: str = "") -> Schema:
        """Add a collection's lengths. With `why_empty`, nothing can be written in it, for that reason."""
        checks = checks_on(leaf, LENGTHS)
        if why_empty:
            if length_range(checks)[0]:
                raise NoValue(why_empty)
            warnings.warn(f"{self._field} will always be empty: {why_empty}", stacklevel=2)
            checks = [Check("max_length", 0)]
        return _with_plain_keywords(written, checks)

    def json_schema(self, schema: Any) -> Schema:
        return super().json_schema(schema) | {_FIELD: self._field}

    def chain_schema(self, schema: Any) -> Schema:
        first, last = schema["steps"][0], schema["steps"][-1]
        if last["type"] == "is-instance" and last["cls"].__name__ == "Hashable":
            first = members.hashable_part(first, self._leaves)
        return self.generate_inner(first)

    # Types with a list of values

    def literal_schema(self, schema: Any) -> Schema:
        return super().literal_schema(self._with_valid_values(schema))

    def enum_schema(self, schema: Any) -> Schema:
        return super().enum_schema(self._with_valid_values(schema))

    def bool_schema(self, schema: Any) -> Schema:
        if late_checks(schema):
            return self.literal_schema(schema | {"type": "literal", "expected": [False, True]})
        return super().bool_schema(schema)

    def _with_valid_values(self, leaf: Core) -> Any:
        key = members.values_key(leaf)
        values = members.passing_values(leaf)
        if values and not self._is_converted:
            values = members.readable_values(leaf | {key: values}, as_keys=False)
        if not values:
            raise NoValue(f"Pydantic accepts none of {leaf[key]!r:.100} from JSON")
        return leaf | {key: values}

    def is_subclass_schema(self, schema: Any) -> Schema:
        if self._is_converted:
            return {}
        raise NoValue("JSON cannot spell a class")

    # Numbers, times and strings

    def int_schema(self, schema: Any) -> Schema:
        return numbers.integer_schema(schema)

    def float_schema(self, schema: Any) -> Schema:
        return numbers.float_schema(schema)

    def decimal_schema(self, schema: Any) -> Schema:
        return numbers.decimal_schema(schema)

    def fraction_schema(self, schema: Any) -> Schema:
        return numbers.fraction_schema(schema)

    def complex_schema(self, schema: Any) -> Schema:
        return numbers.complex_schema(is_strict=schema.get("strict", self._config.strict))

    def date_schema(self, schema: Any) -> Schema:
        return moments.date_schema(schema)

    def datetime_schema(self, schema: Any) -> Schema:
        return moments.clock_schema(schema, is_strict=schema.get("strict", self._config.strict))

    time_schema = datetime_schema

    def timedelta_schema(self, schema: Any) -> Schema:
        return duration_schema(schema)

    def str_schema(self, schema: Any) -> Schema:
        engine = schema.get("regex_engine") or self._config.regex_engine
        return strings.text_schema(self._with_text_settings(schema), engine)

    def _with_text_settings(self, core: Core) -> Core:
        """Add what the class sets for all its strings, such as `str_max_length`."""
        config: Any = self._config.config_dict
        settings = {name: config.get(f"str_{name}") for name in TEXT_CHECKS}
        return core if core.get("type") == "bytes" else settings | core

    def bytes_schema(self, schema: Any) -> Schema:
        return binary.bytes_schema(schema, self._config.val_json_bytes)

    def uuid_schema(self, schema: Any) -> Schema:
        return strings.uuid_schema(schema)

    def url_schema(self, schema: Any) -> Schema:
        return addresses.url_schema(schema)

    multi_host_url_schema = url_schema


def _reference_of(core: Core) -> Core:
    return {"ref": core["ref"]} if "ref" in core else {}


def _replaced(core: Core, written: Schema) -> Any:
    """Return a core schema that Pydantic writes as `written`, with the user's annotations of `core`."""
    metadata = core.get("metadata", {})
    updates = written | metadata.get("pydantic_js_updates", {})
    metadata = metadata | {"pydantic_js_functions": [], "pydantic_js_updates": updates}
    return {"type": "any", "metadata": metadata} | _reference_of(core)


def _with_plain_keywords(written: Schema, checks: list[Check]) -> Schema:
    """Add the checks that have a keyword for the schema's type."""
    kind, written = str(written.get("type")), dict(written)
    for name, value, _ in checks:
        if name in LENGTHS and kind in _COUNTS:
            keyword, stricter = name[:3] + _COUNTS[kind], max if name == "min_length" else min
            written[keyword] = stricter(value, written.get(keyword, value))
        elif name in KEYWORDS and kind in ("integer", "number") and type(value) is int:
            written.setdefault(KEYWORDS[name], value)
    return written


def _with_aliases(most_layouts: int, part: Schema) -> Schema:
    if "contentSchema" in part:
        return part | {
            "contentSchema": subschemas.mapped(part["contentSchema"], partial(_with_aliases, most_layouts))
        }
    return aliases.laid_out(part, most_layouts)


def _finished(part: Schema, root: Schema) -> Schema:
    """Act on the notes of a tagged union and of a `Json[...]`."""
    rest = {key: value for key, value in part.items() if key not in (_TAGS, _FIELD)}
    if _TAGS in part:
        objects = [each["properties"] for each in subschemas.branches(part, root) if "properties" in each]
        keys = [key for key in dict.fromkeys(part[_TAGS]) if any(each.get(key) for each in objects)]
        if len(keys) > 1:
            return showing(rest | {"anyOf": [{"required": [key]} for key in keys]}, rest)
        return rest | {"required": keys} if keys else rest
    if _FIELD in part:
        content = subschemas.mapped(part["contentSchema"], lambda inner: _finished(inner, root))
        try:
            pattern = JsonPattern(partial(_finished_target, root)).of(content)
        except ConstraintError as error:
            raise ConstraintError(f"{part[_FIELD]}: {error}") from None
        rest["contentSchema"] = content
        return showing(rest | matching(pattern), rest)
    return part


def _finished_target(root: Schema, reference: str) -> Any:
    """Return a definition for use inside a `Json[...]`. Another `Json[...]` in it is left to be refused."""
    target = subschemas.target(reference, root)
    return subschemas.mapped(target, lambda part: part if _FIELD in part else _finished(part, root))
