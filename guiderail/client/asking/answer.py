"""What `ask` returns when it is asked for more than the value."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from guiderail.client.results import Overruled, Result
from guiderail.errors import AnswerError

Value = TypeVar("Value")


class LeftOut(NamedTuple):
    """A value that the model wrote, and that `min_confidence` took out of the answer."""

    value: Any
    confidence: float


@dataclass(frozen=True)
class Answer(Generic[Value]):
    """A value, and how likely the model found it.

    Attributes:
        confidence: The probability of the whole value. NaN if only `detailed` was asked for.
        field_confidence: That of each field that the model wrote, by its path: "city", or "items.0.price".
        left_out: The fields that were under `min_confidence`, by their paths.
        overruled: The values in which the mask overruled the model, by the same paths.
        failed_attempts: With `retries`, the error of each reply that was refused before this one.
        pieces: If the source was read in pieces, the start and the end of each.
        result: The reply, with its text and reasoning. Its token counts cover all the answer's requests.
            After pieces, its text is the joined list, and it has no tokens or scores.
    """

    value: Value
    confidence: float
    field_confidence: dict[str, float]
    result: Result = field(repr=False)
    left_out: dict[str, LeftOut] = field(default_factory=dict)
    overruled: list[Overruled] = field(default_factory=list)
    failed_attempts: list[AnswerError] = field(default_factory=list)
    pieces: list[tuple[int, int]] = field(default_factory=list)
