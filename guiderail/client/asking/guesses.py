"""Small models fill optional fields with guesses. This says which those are, and how to leave them out.

Each threshold is a confidence under which `benchmarks.accuracy` found far more values wrong than right.
"""

from __future__ import annotations

import math
from typing import Any

from guiderail.client.asking import schemas
from guiderail.client.asking.fields import Path

_LEAST_FOR_QUOTES, _LEAST_FOR_OTHERS = 0.2, 0.1
_LEAST_IF_UNSEEN = 0.5  # for a free string that the prompt does not have
_LONGEST_GUESS = 40  # characters; longer text is unlikely for its length alone


class Guesses:
    """For a schema that `is_plain`. `least` takes the place of every threshold."""

    def __init__(self, schema: Any, least: float | None) -> None:
        self._schema, self._least = schema, least
        described = (str(part.get("description")) for part in schemas.parts(schema))
        self._descriptions = {_bare(each) for each in described if " " in each}

    @staticmethod
    def may_be_in(schema: Any) -> bool:
        return any(schemas.optional_keys(part) or schemas.is_nullable(part) for part in schemas.parts(schema))

    def least_for(self, path: Path, value: Any, is_quote: bool, prompt: str) -> float:
        """Return the confidence under which a value is a guess. `prompt` is case-folded."""
        own = schemas.at(self._schema, path)
        is_free = isinstance(value, str) and not is_quote
        is_free &= all(each.keys().isdisjoint(("enum", "const", "format", "pattern")) for each in own)
        if value is None:
            return 0
        if is_free and _bare(value) in self._descriptions:
            return math.inf
        if self._least is not None:
            return self._least
        if any(each.get("default") is not None for each in own):  # which would pass for the model's answer
            return 0
        if is_quote:
            return _LEAST_FOR_QUOTES
        if len(str(value)) > _LONGEST_GUESS:
            return 0
        return _LEAST_IF_UNSEEN if is_free and _bare(value) not in prompt else _LEAST_FOR_OTHERS

    def without(self, path: Path) -> dict[Path, str | None]:
        """Return the change that leaves a member out or makes it null, if the schema allows either."""
        if not path or isinstance(name := path[-1], int):
            return {}
        holders = schemas.at(self._schema, path[:-1])
        declared = [each["properties"][name] for each in holders if name in each.get("properties", {})]
        if declared and not any(name in each.get("required", ()) for each in holders):
            return {path: None}
        takes_null = [
            any(map(schemas.is_nullable, schemas.branches(each, self._schema))) for each in declared
        ]
        return {path: "null"} if takes_null and all(takes_null) else {}


def _bare(text: str) -> str:
    return text.strip(". ").casefold()
