"""A Pydantic class as a JSON Schema whose values `model_validate_json` accepts.

The schema that Pydantic writes is documentation. It loses the bounds of dates, any check that follows a
validator, alias paths, and the syntax of most types that are written as strings. So `generator` reads the
class's core schema, from which Pydantic builds its validator, and says the same in standard keywords, mostly
as patterns. Where the valid texts have no pattern of a practical size, the usual spellings are kept.

Only a caller who holds a Pydantic class imports this package.
"""

from __future__ import annotations

import operator
import sys
import typing
from types import UnionType
from typing import Any

import typing_extensions
from pydantic import BaseModel, TypeAdapter

from guiderail.constraints.model_schema.generator import Generator
from guiderail.errors import ConstraintError


def model_schema(model: Any) -> object:
    """Return the schema of a class. One that writes its own `model_json_schema` is taken at its word."""
    if (
        getattr(model.model_json_schema, "__func__", None)
        is not vars(BaseModel)["model_json_schema"].__func__
    ):
        return model.model_json_schema()
    return model.model_json_schema(schema_generator=Generator)


def adapted(wanted: Any) -> tuple[TypeAdapter[Any], object]:
    """Return the validator and the schema of any type that Pydantic knows. Raises `ConstraintError`."""
    if wanted is None or isinstance(wanted, list | tuple | set | BaseModel):
        kinds = "a type, such as int, list[str], Literal['a', 'b'] or a class; or a constraint"
        raise ConstraintError(f"ask takes {kinds}, not an instance of {type(wanted).__name__}")
    try:
        adapter = TypeAdapter(_portable(wanted))
        if isinstance(wanted, type) and issubclass(wanted, BaseModel):
            return adapter, model_schema(wanted)
        return adapter, adapter.json_schema(schema_generator=Generator)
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
