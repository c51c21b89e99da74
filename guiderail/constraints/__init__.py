"""The kinds of constraint. They hold their source; `compile` or the indexer reads it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from guiderail.constraints.schema_text import dump_schema
from guiderail.errors import ConstraintError
from guiderail.limits import DEFAULT_LIMITS


def _require_text(value: object, what: str) -> None:
    if not isinstance(value, str):
        raise ConstraintError(f"{what} must be a str, not {type(value).__name__}")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        message = f"{what} has a lone surrogate at position {error.start}, which UTF-8 cannot spell"
        raise ConstraintError(message, position=error.start) from None


@dataclass(frozen=True)
class Regex:
    """Text that `re.fullmatch(pattern, text)` matches."""

    pattern: str

    def __post_init__(self) -> None:
        _require_text(self.pattern, "a regex")


@dataclass(frozen=True, init=False)
class Choice:
    """Exactly one of some literal texts."""

    options: tuple[str, ...]

    def __init__(self, options: Iterable[str]) -> None:
        if isinstance(options, str | bytes) or not isinstance(options, Iterable):
            raise ConstraintError(f"Choice takes a list of texts, not one {type(options).__name__}")
        object.__setattr__(self, "options", tuple(options))
        if not self.options:
            raise ConstraintError("Choice needs at least one option")
        for number, option in enumerate(self.options):
            _require_text(option, f"option {number}")


@dataclass(frozen=True)
class Grammar:
    """Text that a grammar derives. The source is in Lark's syntax or in GBNF.

    Attributes:
        longest_match: A terminal takes all that it can, as in a lexer, so that a name cannot split in two.
    """

    text: str
    longest_match: bool = False

    def __post_init__(self) -> None:
        _require_text(self.text, "a grammar")


@dataclass(frozen=True)
class JsonSchema:
    """JSON that is valid under a schema: a dict, a boolean, JSON text or a Pydantic class.

    Attributes:
        any_order: Let required properties come in any order too, not only in the schema's.
        compact: Allow no whitespace between JSON's tokens.
        exact: Read the schema to the letter of the standard. Objects then take keys that it does not mention,
            and `nullable` means nothing.
    """

    schema: dict[str, Any] | bool | str | type
    any_order: bool = False
    compact: bool = False
    exact: bool = False

    @property
    def text(self) -> str:
        """The schema as JSON text, properties in their order. It compiles to the same automaton."""
        if isinstance(self.schema, str):
            _require_text(self.schema, "a schema")
            return self.schema
        return dump_schema(self.schema, DEFAULT_LIMITS)


@dataclass(frozen=True)
class StructuralTag:
    """A whole reply, as xgrammar's JSON describes it: a dict, its text, or xgrammar's own object.

    It may be a format, the `response_format` that holds one, or the legacy `structures` and `triggers`.
    """

    format: dict[str, Any] | str

    @property
    def text(self) -> str:
        """The tag as JSON text."""
        if isinstance(self.format, str):
            _require_text(self.format, "a structural tag")
            return self.format
        format = self.format.model_dump() if hasattr(self.format, "model_dump") else self.format
        if not isinstance(format, dict):
            message = f"a structural tag must be a dict or JSON text, not {type(format).__name__}"
            raise ConstraintError(message, pointer="")
        return dump_schema(format, DEFAULT_LIMITS)


@dataclass(frozen=True)
class ShapedReply:
    """What `ToolCalls` is sent and stored as: a `guiderail.replies.shape.Shape`, as JSON text."""

    text: str


Constraint: TypeAlias = Regex | Choice | JsonSchema | Grammar | StructuralTag | ShapedReply


def not_a_constraint(value: object) -> str:
    kinds = "Regex, Choice, JsonSchema, Grammar, StructuralTag or ToolCalls"
    return f"a constraint is a {kinds}, not {type(value).__name__}"
