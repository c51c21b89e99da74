"""The small pieces from which the modules of this package put patterns and schemas together."""

from __future__ import annotations

import re
from collections.abc import Iterable

from pydantic.errors import PydanticInvalidForJsonSchema

from guiderail.constraints.shown import showing
from guiderail.constraints.subschemas import Schema
from guiderail.patterns.formats import FORMATS

NOTHING = r"[^\s\S]"  # a pattern that no text matches
HEX = "[0-9A-Fa-f]"


class NoValue(PydanticInvalidForJsonSchema):
    """No JSON is valid as a type. A union does without such a member, and a class without such a field,
    unless the field is required.
    """


def either(options: Iterable[str]) -> str:
    """Return a group that matches any of the patterns."""
    kept = [option for option in dict.fromkeys(options) if option != NOTHING]
    return f"(?:{'|'.join(kept)})" if kept else NOTHING


def literal(text: str) -> str:
    return re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", text)


def in_any_case(word: str) -> str:
    return "".join(f"[{each.lower()}{each.upper()}]" if each.isalpha() else literal(each) for each in word)


def format_pattern(name: str) -> str:
    """Return the pattern of a JSON Schema format, without its anchors."""
    return FORMATS[name].sure.removeprefix("^").removesuffix("$")


def all_found(patterns: list[str]) -> str:
    """Return a pattern that is found in a text only if all of `patterns` are."""
    if len(patterns) == 1:
        return patterns[0]
    return "^" + "".join(rf"(?=[\s\S]*(?:{pattern}))" for pattern in patterns)


def lengths(least: int, most: int | None) -> Schema:
    return ({"minLength": least} if least else {}) | ({} if most is None else {"maxLength": most})


def matching(pattern: str, least: int = 0, most: int | None = None) -> Schema:
    """Return the schema of the strings that a pattern matches as a whole."""
    return {"type": "string", "pattern": f"^{pattern}$"} | lengths(least, most)


def strings_matching(pattern: str | None) -> list[Schema]:
    """Return `matching(pattern)` as the only option of a union, or no option if there is no such string."""
    return [] if pattern is None or pattern == NOTHING else [matching(pattern)]


def any_of(options: list[Schema], shown: Schema) -> Schema:
    """Return the union of the options, which a model reads as `shown`."""
    if not options:
        raise NoValue("no value is within its bounds")
    return showing(options[0] if len(options) == 1 else {"anyOf": options}, shown)


def formatted(name: str, pattern: str) -> Schema:
    """Return the schema of the strings that a pattern matches, which a model reads as a format's name."""
    return showing(matching(pattern), {"type": "string", "format": name})
