"""A part of a structural tag with its JSON pointer, so that each fault names its place."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from guiderail.automata.names import Tokens
from guiderail.constraints.schema_text import describe, pointer_of
from guiderail.errors import ConstraintError

_LARGEST_COUNT = 2**31 - 1


class Node(NamedTuple):
    """`value` is None for a field that is null or missing."""

    value: Any
    pointer: str

    def error(self, problem: str) -> ConstraintError:
        return ConstraintError(
            f"the structural tag at {self.pointer or 'the root'} {problem}", pointer=self.pointer
        )

    def malformed(self, expected: str) -> ConstraintError:
        return self.error(
            f"must be {expected}, {'and is missing' if self.value is None else f'not {describe(self.value)}'}"
        )

    def field(self, key: str) -> Node:
        if not isinstance(self.value, dict):
            raise self.malformed("an object")
        return Node(self.value.get(key), self.pointer + pointer_of([key]))

    def require_only(self, keys: Collection[str]) -> None:
        self.field("type")
        for key in self.value:
            if key != "type" and key not in keys:
                raise self.field(key).error(f"is an unknown field: this takes {', '.join(keys)}")

    def entries(self, *, may_be_empty: bool = False) -> list[Node]:
        if self.value is None and may_be_empty:
            return []
        if not isinstance(self.value, list):
            raise self.malformed("an array")
        if not self.value and not may_be_empty:
            raise self.error("must not be empty")
        return [Node(value, f"{self.pointer}/{number}") for number, value in enumerate(self.value)]

    def text(self, *, may_be_empty: bool = True) -> str:
        if not isinstance(self.value, str):
            raise self.malformed("a string")
        if not self.value and not may_be_empty:
            raise self.error("must not be empty")
        try:
            self.value.encode()
        except UnicodeEncodeError:
            raise self.error("has a lone surrogate, which UTF-8 cannot spell") from None
        return self.value

    def texts(self) -> list[str]:
        return [each.text(may_be_empty=False) for each in self.entries(may_be_empty=True)]

    def flag(self, default: bool = False) -> bool:
        if self.value is not None and not isinstance(self.value, bool):
            raise self.malformed("true or false")
        return default if self.value is None else self.value

    def count(self, least: int = 0) -> int:
        if type(self.value) is not int or not least <= self.value <= _LARGEST_COUNT:
            raise self.malformed(f"a whole number from {least} to {_LARGEST_COUNT}")
        return self.value

    def bound(self) -> int | None:
        return None if self.value is None else self.count()

    def token(self) -> Tokens:
        """Return the token that an id or a spelling names."""
        if isinstance(self.value, str):
            return Tokens(texts=(self.text(may_be_empty=False),), pointer=self.pointer)
        if type(self.value) is not int:
            raise self.malformed("a token's id or its text")
        return Tokens(ids=((self.count(), self.value),), pointer=self.pointer)
