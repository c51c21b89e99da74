"""Reads a request's JSON body into a model of its fields."""

from __future__ import annotations

import json
from collections import Counter
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from sampler_service.core.errors import RequestError


class Fields(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


class Echoed(Fields):
    """Clients send a reply back as history, with whatever fields they have added to it."""

    model_config = ConfigDict(extra="ignore")


_Body = TypeVar("_Body", bound=Fields)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Python keeps a repeated key's last value, which could drop a constraint in silence."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise RequestError(f"the body has the key {key[:64]!r} twice in one object", field="body")
    return fields


def read_body(data: bytes, kind: type[_Body]) -> _Body:
    try:
        value = json.loads(data, parse_constant=_refuse_constant, object_pairs_hook=_refuse_repeats)
    except RequestError:
        raise
    except (ValueError, RecursionError) as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
        raise RequestError(f"the body is not JSON: {reason}", field="body") from None
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
    if isinstance(refusal := fault.get("ctx", {}).get("error"), RequestError):
        raise refusal
    place = ".".join(map(str, fault["loc"]))[:200] or "body"
    reasons = {
        "extra_forbidden": "this server does not support it",
        "model_type": "Input should be an object",
    }
    reason = reasons.get(fault["type"], fault["msg"].removeprefix("Value error, "))
    raise RequestError(f"{place}: {reason}", field=place)
