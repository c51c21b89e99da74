"""Every error that guiderail raises on purpose."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum


class Reason(StrEnum):
    """Why a service failed a call, where the status code alone does not tell a caller what to do next."""

    BUDGET_TOO_SMALL = "BUDGET_TOO_SMALL"
    CONSTRAINT_REFUSED = "CONSTRAINT_REFUSED"
    INDEXER_REFUSED = "INDEXER_REFUSED"  # the indexer refused the sampler's own call, as for its size
    INVALID_QUESTION = "INVALID_QUESTION"  # a decision's question is at fault, whatever the input is
    NO_INDEXER = "NO_INDEXER"  # the sampler has already retried its indexer, so its caller should not
    NOT_SERVING = "NOT_SERVING"  # this replica is loading or shutting down, and another may serve the call
    QUEUE_FULL = "QUEUE_FULL"  # the same call may succeed after a pause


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
    """A reply was cut off, or one of the type's own validators refused it.

    Attributes:
        text: The reply.
        failed_attempts: From `ask`, the error of each attempt in order, including the last.
    """

    def __init__(self, message: str, *, text: str = "", failed_attempts: Sequence[AnswerError] = ()) -> None:
        super().__init__(message)
        self.text = text
        self.failed_attempts = list(failed_attempts)


class TokenError(GuiderailError, ValueError):
    """A cursor was given a token that its mask does not allow."""


class VocabularyError(GuiderailError, ValueError):
    """A tokenizer cannot be found, read or turned into exact bytes."""


class StoreError(GuiderailError):
    """Stored or transferred data is damaged, of a newer format, or for another vocabulary."""


class ServiceError(GuiderailError):
    """A service refused or failed a call, or could not be reached.

    The message is for people, and its wording may change. Programs read the attributes.

    Attributes:
        code: The gRPC status code's name, such as "UNAVAILABLE" or "RESOURCE_EXHAUSTED".
        reason: One of `Reason`, or else the code's name. None if no service gave the error, as when
            none could be reached.
        field: The request's field at fault, such as "top_p".
        limit: Name of the service's limit that was exceeded, such as "max_context".
        request_id: What the call is named in the service's log.
    """

    def __init__(
        self,
        message: str,
        *,
        code: str = "INTERNAL",
        reason: str | None = None,
        field: str | None = None,
        limit: str | None = None,
        request_id: str | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason
        self.field = field
        self.limit = limit
        self.request_id = request_id
