"""Answers questions about one input, with a probability for each option, from the model's own scores.

Each wording of each question is a request that scores its replies and generates nothing. They all begin with
the input, so the prefix cache lets them share the model's work on it, and with one id they share one turn.
"""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

from cachetools import LRUCache

from guiderail.errors import Reason
from guiderail.service.summary import current_summary
from sampler_service.core.errors import RequestError
from sampler_service.core.events import Finish
from sampler_service.core.questions import Question, Wording
from sampler_service.core.request import Message, Request
from sampler_service.core.stream import Stream
from sampler_service.core.tasks import run_together

MAX_QUESTIONS = 400
_AT_ONCE = 8  # of one call's requests, so that it cannot fill the queue
_KEPT_PRIORS = 4096
_NO_INPUT = (Message("user", "N/A"),)


@dataclass(frozen=True)
class Decisions:
    probabilities: list[list[float]]  # for each question, of each option
    prompt_tokens: int  # the input's, counted once, and each wording's own
    cached_tokens: int


@dataclass
class _Prior:
    """What a wording's replies score when there is no input. Calls that need it wait for one to find it."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    logprobs: list[float] | None = None


class Decider:
    """Use it from one event loop."""

    def __init__(self, submit: Callable[[Request], Awaitable[Stream]]) -> None:
        self._submit = submit
        self._priors: LRUCache[bytes, _Prior] = LRUCache(_KEPT_PRIORS)

    async def decide(self, subject: Request, questions: Sequence[Question]) -> Decisions:
        """Answer each question about the `messages` of `subject`."""
        check_question_count(len(questions))
        wordings = await asyncio.to_thread(_wordings, questions)
        subject = replace(subject, template_variables={"enable_thinking": False})
        turns = asyncio.Semaphore(_AT_ONCE)

        async def score(wording: Wording, messages: tuple[Message, ...]) -> Finish:
            try:
                return await self._score(subject, _asking(messages, wording.text), wording.replies)
            except RequestError as error:
                number = next(at for at, own in enumerate(wordings) if wording in own)
                raise _of_question(number, error) from None

        async def prior_of(wording: Wording) -> list[float]:
            # A chat template may print the date. The salt keeps a prior's timing from other callers.
            key = hashlib.sha256(ascii((date.today(), subject.cache_salt, wording)).encode()).digest()
            async with turns, (prior := self._priors.setdefault(key, _Prior())).lock:
                if prior.logprobs is None:
                    prior.logprobs = _logprobs(await score(wording, _NO_INPUT))
                return prior.logprobs

        async def after_input(wording: Wording) -> Finish:
            async with turns:
                return await score(wording, subject.messages)

        # An empty reply needs no model. This counts the input's tokens, and refuses too many at once.
        input_tokens = (await self._score(subject, subject.messages, ("",))).prompt_tokens
        # The longest go first, as they are the ones that the context may have no room for.
        asked = sorted({each for own in wordings for each in own}, key=lambda each: (-len(each.text), each))
        # Priors come before the input, or they could push it out of the cache.
        priors = dict(zip(asked, await run_together(map(prior_of, asked)), strict=True))
        finishes = await run_together(map(after_input, asked))
        scores = dict(zip(asked, map(_logprobs, finishes), strict=True))
        found = Decisions(
            [
                question.probabilities([scores[each] for each in own], [priors[each] for each in own])
                for question, own in zip(questions, wordings, strict=True)
            ],
            input_tokens + sum(each.prompt_tokens - input_tokens for each in finishes),
            min(each.cached_tokens for each in finishes),
        )
        current_summary().count(
            questions=len(questions), prompt_tokens=found.prompt_tokens, cached_tokens=found.cached_tokens
        )
        return found

    async def _score(
        self, subject: Request, messages: tuple[Message, ...], replies: tuple[str, ...]
    ) -> Finish:
        stream = await self._submit(replace(subject, messages=messages, scored_replies=replies))
        [result] = await stream.results()
        return result.finish


def check_question_count(count: int) -> None:
    if not 1 <= count <= MAX_QUESTIONS:
        raise RequestError(f"there must be 1 to {MAX_QUESTIONS} questions, not {count}", field="questions")


def _wordings(questions: Sequence[Question]) -> list[list[Wording]]:
    for number, question in enumerate(questions):
        try:
            question.check()
        except RequestError as error:
            raise _of_question(number, error, Reason.INVALID_QUESTION) from None
    return [question.wordings() for question in questions]


def _of_question(number: int, error: RequestError, reason: Reason | None = None) -> RequestError:
    field = f"questions.{number}"
    return RequestError(f"{field}: {error}", field=field, limit=error.limit, reason=reason)


def _asking(messages: tuple[Message, ...], text: str) -> tuple[Message, ...]:
    """Put a question after the input, in the user's last turn if the input ends with one."""
    *earlier, last = messages
    if last.role != "user":
        return (*messages, Message("user", text))
    return (*earlier, replace(last, content=f"{last.content}\n\n{text}"))


def _logprobs(finish: Finish) -> list[float]:
    return [option.logprob for option in finish.options]
