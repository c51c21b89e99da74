"""Gives a bare value something to follow, as the first word of a small model's reply is seldom its answer."""

from __future__ import annotations

import re
import warnings
from typing import Any

from guiderail.constraints.subschemas import Schema, branches, is_plain, parts

_ANSWER = "answer"
# What looks back at the start or sets flags; and what may be refused, by a position that a lead would shift.
_UNLEADABLE = re.compile(r"(?:(?<!\[)|(?<=\\\[))\^|\\[AB1-9]|\(\?(?!:|P<)|[*+?}]\+")


def wrapped(schema: Any) -> Schema | None:
    """Return the schema as an object's one property, or None if it is a record's or cannot be moved."""
    if not isinstance(schema, dict):
        return None
    is_record = any("properties" in each for each in branches(schema, schema))
    is_envelope = bool({"json_schema", "schema", "function", "parameters"} & schema.keys())
    references = [str(part["$ref"]) for part in parts(schema) if "$ref" in part]
    has_own_references = all(each.startswith(("#/$defs/", "#/definitions/")) for each in references)
    if is_record or is_envelope or not (has_own_references and is_plain(schema)):
        return None
    kept = {key: schema[key] for key in ("$schema", "$id", "$defs", "definitions") if key in schema}
    value = {key: each for key, each in schema.items() if key not in kept}
    outer = {"type": "object", "properties": {_ANSWER: value}, "required": [_ANSWER]}
    return outer | {"additionalProperties": False} | kept


def lead_for(pattern: str) -> str:
    """Return text to write before a regex's match, if the regex allows any."""
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return ""
    return "" if _UNLEADABLE.search(pattern) else "Answer: "
