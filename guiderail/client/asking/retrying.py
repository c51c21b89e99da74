"""`retries=`: shows the model why a validator refused its reply, and asks again.

Only a `ValidationError` is worth another attempt, because it has a message that the model can act on. Any
other exception from a validator is a bug in that validator. A reply that a limit cut off would be cut off
again, or else be shortened in silence.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from guiderail.client.asking.answer import Answer, Value
from guiderail.client.asking.fields import Path, dotted
from guiderail.client.asking.plans import Plan
from guiderail.client.requests import Chat
from guiderail.client.results import Result
from guiderail.errors import AnswerError, ServiceError

_MOST_PROBLEMS = 10  # in one message; a long list may have the same fault in every item
_LONGEST_VALUE = 80
_COUNTS = "prompt_tokens", "cached_tokens", "completion_tokens", "reasoning_tokens", "forced_tokens"
_SIZE_LIMITS = "max_context", "max_prompt_size", "max_quote_source"


class Problem(NamedTuple):
    """One complaint of a validator. `value` is what it refused."""

    path: Path
    message: str
    value: Any

    def __str__(self) -> str:
        place = dotted(self.path)
        if isinstance(self.value, str | int | float) and len(repr(self.value)) <= _LONGEST_VALUE:
            place = f"{place} = {self.value!r}" if place else repr(self.value)
        return f"{place}: {self.message}" if place else self.message


def problems_in(error: BaseException | None) -> list[Problem]:
    """Return the complaints in Pydantic's `ValidationError`. Any other error has none."""
    from pydantic_core import ValidationError

    if not isinstance(error, ValidationError):
        return []
    return [
        Problem(
            each["loc"],
            each["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, "),
            each["input"],
        )
        for each in error.errors()
    ]


def summary(problems: Sequence[Problem]) -> str:
    more = [f"and {len(problems) - _MOST_PROBLEMS} more"] * (len(problems) > _MOST_PROBLEMS)
    return "; ".join([*map(str, problems[:_MOST_PROBLEMS]), *more])


def correction(reply: str, problems: Sequence[Problem]) -> Chat:
    """Return the two turns to add to a chat: the refused reply, and what was wrong with it.

    The wording matters to a small model. If it is shown the wrong value again, it repeats that. If the
    message follows the field's name and a colon, it copies the message into the field.
    """
    lines = [
        f'Correct the value of "{dotted(path)}" ({message}).' if path else f"Correct the answer ({message})."
        for path, message, _ in problems[:_MOST_PROBLEMS]
    ]
    return [{"role": "assistant", "content": reply}, {"role": "user", "content": "\n".join(lines)}]


def lacks_room(error: Exception) -> bool:
    """Whether the sampler refused a request because its prompt or its source is too long."""
    return isinstance(error, ServiceError) and error.limit in _SIZE_LIMITS


def with_advice(error: ServiceError, advice: str) -> ServiceError:
    return ServiceError(f"{error}. {advice}", **vars(error))


def corrected(send: Callable[[Chat], Plan[Result]], corrections: Chat) -> Plan[Result | None]:
    """Ask again with all the corrections so far, or with only the last if they do not all fit.

    Return None if the context has no room even for that one and the new reply.
    """
    for turns in [corrections, corrections[-2:]][: 1 + (len(corrections) > 2)]:
        try:
            result = yield from send(turns)
        except ServiceError as error:
            if not lacks_room(error):
                raise
        else:
            if result.cut_by != "max_context":
                return result
    return None


class History:
    """The replies that one answer has taken so far, and the errors of those that were refused."""

    def __init__(self, retries: int) -> None:
        self.results: list[Result] = []
        self._retries = retries
        self._failed: list[AnswerError] = []

    def failed(self, error: AnswerError) -> list[Problem]:
        """Record a failed attempt and return its problems. Raise if there is to be no further attempt."""
        self._failed.append(error)
        problems = problems_in(error.__cause__)
        if not problems or len(self._failed) > self._retries:
            hint = "With retries=1 or more, ask shows the model this message and lets it try again"
            raise self.final(hint if problems and not self._retries else "")
        return problems

    def allow_another(self) -> None:
        """Do not count the next attempt against `retries`."""
        self._retries += 1

    def final(self, remark: str) -> AnswerError:
        """Return the error that ends the attempts: the last one's, with a remark and all those before it."""
        last, count = self._failed[-1], len(self._failed)
        message = f"after {count} attempts, " * (count > 1) + str(last)
        error = AnswerError(
            f"{message.rstrip('.')}. {remark}" if remark else message,
            text=last.text,
            failed_attempts=self._failed,
        )
        error.__cause__ = last.__cause__
        return error

    def without_room(self) -> AnswerError:
        return self.final("The context has no room to show the model this and to let it answer again")

    def added_to(self, answer: Answer[Value]) -> Answer[Value]:
        """Return the answer with its failed attempts, and with the token counts of all the replies."""
        if len(self.results) < 2:
            return answer
        counts: dict[str, Any] = {name: sum(getattr(each, name) for each in self.results) for name in _COUNTS}
        return replace(answer, result=replace(answer.result, **counts), failed_attempts=self._failed)
