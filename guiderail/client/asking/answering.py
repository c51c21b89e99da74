"""The plan for one prompt of `ask`: which requests to send, and what to do with their replies."""

from __future__ import annotations

from typing import Any

from guiderail.client.asking.decision import Decision
from guiderail.client.asking.plans import Plan
from guiderail.client.asking.question import Question
from guiderail.client.asking.retrying import History, corrected, correction
from guiderail.client.requests import Chat, Prompt, as_chat
from guiderail.client.results import Result
from guiderail.errors import AnswerError


def answering(question: Question, prompt: Prompt, source: str | None) -> Plan[Any]:
    """Return the value, or the whole `Answer` if that was asked for."""
    if isinstance(question, Decision):
        return question.returned((yield from question.decide(prompt)))
    chat, history = as_chat(prompt), History(question.retries)

    def send(corrections: Chat) -> Plan[Result]:
        history.results.append((yield from question.send([*chat, *corrections], source)))
        return history.results[-1]

    result: Result | None = yield from send([])
    corrections: Chat = []
    while result is not None:
        try:
            return question.returned(history.added_to(question.answer(result)))
        except AnswerError as error:
            refusal = error
        corrections = [*corrections, *correction(result.text, history.failed(refusal))]
        result = yield from corrected(send, corrections)
    raise history.without_room()
