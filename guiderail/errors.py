"""Every error that guiderail raises on purpose."""

from __future__ import annotations


class GuiderailError(Exception):
    """The base of guiderail's errors."""


class ConstraintError(GuiderailError, ValueError):
    """A constraint is malformed, cannot be enforced, or is past a limit.

    The message is whole: it already names the place. The attributes repeat the place for programs.

    Attributes:
        position: Offset in the regex, grammar or JSON text, in characters from 0.
        line: Line in that text, from 1.
        column: Column in that line, from 1.
        pointer: JSON pointer of the schema's keyword.
        limit: Name of the `Limits` field that was exceeded.
    """

    def __init__(
        self,
        message: str,
        *,
        position: int | None = None,
        line: int | None = None,
        column: int | None = None,
        pointer: str | None = None,
        limit: str | None = None,
    ) -> None:
        super().__init__(message)
        self.position = position
        self.line = line
        self.column = column
        self.pointer = pointer
        self.limit = limit


class BudgetError(ConstraintError):
    """`max_tokens` is too small to be sure of a complete match; `needed` tokens would do."""

    def __init__(self, message: str, *, needed: int = 0) -> None:
        super().__init__(message)
        self.needed = needed


class AnswerError(GuiderailError, ValueError):
    """A reply, which is `text`, was cut off, or one of the type's own validators refused it."""

    def __init__(self, message: str, *, text: str = "") -> None:
        super().__init__(message)
        self.text = text


class TokenError(GuiderailError, ValueError):
    """A cursor was given a token that its mask does not allow."""


class VocabularyError(GuiderailError, ValueError):
    """A tokenizer cannot be found, read or turned into exact bytes."""


class StoreError(GuiderailError):
    """Stored or transferred data is damaged, of a newer format, or for another vocabulary."""


class ServiceError(GuiderailError):
    """A service refused or failed a call, or could not be reached.

    Attributes:
        code: The gRPC status code's name, such as "UNAVAILABLE" or "RESOURCE_EXHAUSTED".
    """

    def __init__(self, message: str, *, code: str = "INTERNAL") -> None:
        super().__init__(message)
        self.code = code
