"""Which keywords validate in which dialect of JSON Schema. Every other key is an annotation."""

from __future__ import annotations

from enum import IntEnum


class Dialect(IntEnum):
    FOUR = 4
    SIX = 6
    SEVEN = 7
    Y2019 = 2019
    Y2020 = 2020


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


NUMBER_KEYWORDS = _words("minimum maximum exclusiveMinimum exclusiveMaximum multipleOf")
STRING_KEYWORDS = _words("minLength maxLength pattern format x-quote")
ARRAY_KEYWORDS = _words("items prefixItems minItems maxItems uniqueItems contains")
OBJECT_KEYWORDS = _words(
    "properties required additionalProperties patternProperties propertyNames minProperties maxProperties"
)
REFERENCES = _words("$ref $recursiveRef $dynamicRef")
DEPENDENCIES = _words("dependencies dependentRequired dependentSchemas")
UNEVALUATED = _words("unevaluatedItems unevaluatedProperties")
APPLICATORS = _words("allOf anyOf oneOf not if") | REFERENCES | DEPENDENCIES | UNEVALUATED

# `then`, `else`, `additionalItems`, `minContains` and `maxContains` are read with the keyword they serve.
_ALL = _words("type enum const") | NUMBER_KEYWORDS | STRING_KEYWORDS | ARRAY_KEYWORDS | OBJECT_KEYWORDS
_ALL |= APPLICATORS
_SEVEN = (
    _ALL - _words("$recursiveRef $dynamicRef prefixItems dependentRequired dependentSchemas") - UNEVALUATED
)

KEYWORDS = {
    Dialect.FOUR: _SEVEN - _words("if const contains propertyNames"),
    Dialect.SIX: _SEVEN - {"if"},
    Dialect.SEVEN: _SEVEN,
    Dialect.Y2019: _ALL - _words("$dynamicRef prefixItems"),
    Dialect.Y2020: _ALL - {"$recursiveRef"},
}

DIALECTS_BY_ADDRESS = {
    "json-schema.org/draft-04/schema": Dialect.FOUR,
    "json-schema.org/draft-04/hyper-schema": Dialect.FOUR,
    "json-schema.org/draft-05/schema": Dialect.FOUR,
    "json-schema.org/draft-06/schema": Dialect.SIX,
    "json-schema.org/draft-07/schema": Dialect.SEVEN,
    "json-schema.org/draft/2019-09/schema": Dialect.Y2019,
}
OLDER_ADDRESSES = tuple(f"json-schema.org/draft-0{number}/" for number in range(4))
