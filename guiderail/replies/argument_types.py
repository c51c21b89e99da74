"""The JSON types that an argument may have, for the styles whose text does not say which it is.

In `<parameter=zip>90210</parameter>` the schema must decide. The reader takes such a text for a number, a
word, an array or an object if the argument may be one, and otherwise for a string. The compiler spells only
these types, and no string that would be taken for another. So what is read is valid even where this quick
look at the schema finds too many types.
"""

from __future__ import annotations

from typing import Any
from urllib.parse import unquote

from guiderail.constraints.shown import as_shown

ALL_TYPES = frozenset(["string", "integer", "number", "boolean", "null", "array", "object"])

# What is taken for each type. The syntax is both Python's and ECMA-262's.
_LOOKS = {
    "integer": r"-?(?:0|[1-9][0-9]*)",
    "number": r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?",
    "boolean": "[Tt]rue|[Ff]alse",
    "null": "null|None",
    "array": r"\[[\s\S]*",
    "object": r"\{[\s\S]*",
}
_NAMES = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}
_DEEPEST = 12


def lookalikes(types: frozenset[str]) -> str:
    """Return a regex of the texts that are not taken for strings. It is empty if there are none."""
    return "|".join(pattern for name, pattern in _LOOKS.items() if name in types)


class ArgumentTypes:
    def __init__(self, parameters: Any) -> None:
        self._document = self._root = parameters
        for _ in range(_DEEPEST):
            if isinstance(self._root, dict) and "$ref" in self._root:
                self._root = self._target(self._root["$ref"])
        if isinstance(self._root, dict) and "properties" not in self._root:
            self._root = as_shown(self._root)  # a class with several layouts shows the first
        self._known: dict[int, frozenset[str]] = {}

    def of(self, key: str | None) -> frozenset[str]:
        """None stands for every key that the schema's own `properties` do not name."""
        root = self._root if isinstance(self._root, dict) else {}
        declared = root.get("properties")
        if isinstance(declared, dict) and key in declared:
            return self._types(declared[key], 0)
        return ALL_TYPES if "patternProperties" in root else self._types(root.get("additionalProperties"), 0)

    def _target(self, reference: object) -> Any:
        if not isinstance(reference, str) or not reference.startswith("#/"):
            return self._document if reference == "#" else None
        schema = self._document
        for step in reference.split("/")[1:]:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            schema = schema.get(key) if isinstance(schema, dict) else None
        return schema

    def _types(self, schema: Any, depth: int) -> frozenset[str]:
        if not isinstance(schema, dict):
            return ALL_TYPES
        if not depth:  # so that an answer does not depend on the keys asked about before
            self._known.clear()
        if id(schema) in self._known or depth > _DEEPEST:
            return self._known.get(id(schema), ALL_TYPES)
        found = self._known[id(schema)] = ALL_TYPES

        def listed(keyword: str) -> list[Any]:
            value = schema[keyword]
            return value if isinstance(value, list) and keyword != "const" else [value]

        for keyword in schema:
            if keyword == "type":
                names = set(map(str, listed(keyword)))
            elif keyword in ("enum", "const"):
                names = {_NAMES.get(type(value), "null") for value in listed(keyword)}
            elif keyword in ("anyOf", "oneOf"):
                names = {name for branch in listed(keyword) for name in self._types(branch, depth + 1)}
            elif keyword in ("allOf", "$ref"):
                parts = listed(keyword) if keyword == "allOf" else [self._target(schema[keyword])]
                names = set(ALL_TYPES.intersection(*[self._types(part, depth + 1) for part in parts]))
            else:
                continue
            found &= names | {"integer"} if "number" in names else names
        if schema.get("nullable") is True:
            found |= {"null"}
        self._known[id(schema)] = found
        return found
