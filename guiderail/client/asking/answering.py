"""The plan for one prompt of `ask`: which requests to send, and what to do with their replies."""

from __future__ import annotations

import math
from typing import Any

from guiderail.client.asking.answer import Answer
from guiderail.client.asking.decision import Decision
from guiderail.client.asking.pieces.reading import LONGEST_WHOLE, PieceReader, has_source, is_short
from guiderail.client.asking.plans import Plan
from guiderail.client.asking.question import SMALLEST_PIECE, Question
from guiderail.client.asking.retrying import History, corrected, correction, lacks_room, with_advice
from guiderail.client.requests import Chat, Prompt, as_chat
from guiderail.client.results import Result
from guiderail.errors import AnswerError, ServiceError

_LONGEST_BY_CHANCE = 20  # characters


def answering(question: Question, prompt: Prompt, source: str | None) -> Plan[Any]:
    """Return the value, or the whole `Answer` if that was asked for."""
    if isinstance(question, Decision):
        return question.returned((yield from question.decide(prompt)))
    if not isinstance(source, str | None):
        raise TypeError(f"a source is text, not {type(source).__name__}")
    chat, history = as_chat(prompt), History(question.retries)
    if question.shows_source and source is not None and not _surely_has(chat, source):
        chat = _with_source(chat, source)
    answer = yield from _whole_or_in_pieces(question, chat, source, history)
    return question.returned(history.added_to(answer))


def _surely_has(chat: Chat, source: str) -> bool:
    """A source such as "good" may be among the prompt's own words by chance, as in "Is it good or bad?"."""
    return has_source(chat, source) and not 0 < len(source.strip()) <= _LONGEST_BY_CHANCE


def _with_source(chat: Chat, source: str) -> Chat:
    """Add the source to the end of the chat, in the user's turn."""
    match chat:
        case [*earlier, {"role": "user", "content": str(text)} as last]:
            return [*earlier, {**last, "content": f"{text}\n\n{source}"}]
    return [*chat, {"role": "user", "content": source}]


def _whole_or_in_pieces(
    question: Question, chat: Chat, source: str | None, history: History
) -> Plan[Answer[Any]]:
    shape, reader = question.list_shape, None
    if shape and source and source.strip() and has_source(chat, source):
        reader = PieceReader(question, shape, chat, source, history)
        # A list with a bound, such as the best three, is about the whole, so it is read whole if it can be.
        longest = question.piece_size or (LONGEST_WHOLE if shape.most == math.inf else math.inf)
        if len(source) > longest:
            return (yield from reader.answer(was_too_long=False))
    try:
        result = yield from question.send(chat, source)
    except ServiceError as error:
        if not lacks_room(error):
            raise
        if reader is None:
            raise with_advice(error, _advice(question, source)) from None
    else:
        history.results.append(result)
        # The caller's own `max_tokens` is a limit on cost, which reading the source again would defeat.
        is_own_limit = result.cut_by == "max_tokens" or (result.budget_narrowed and question.has_max_tokens)
        if reader is None or len(source or "") <= SMALLEST_PIECE or is_own_limit or not is_short(result):
            return (yield from _accepted(question, chat, source, result, history))
    return (yield from reader.answer(was_too_long=True))


def _accepted(
    question: Question, chat: Chat, source: str | None, first: Result, history: History
) -> Plan[Answer[Any]]:
    """Return the answer in the first reply, or ask again while it is refused and retries are left."""

    def send(corrections: Chat) -> Plan[Result]:
        history.results.append((yield from question.send([*chat, *corrections], source)))
        return history.results[-1]

    corrections: Chat = []
    result: Result | None = first
    while result is not None:
        try:
            return question.answer(result)
        except AnswerError as error:
            refusal = error
        if result.cut_by == "max_context" and question.list_shape and source is None:
            refusal = AnswerError(f"{refusal}. {_advice(question, source)}", text=refusal.text)
        corrections = [*corrections, *correction(result.text, history.failed(refusal))]
        result = yield from corrected(send, corrections)
    raise history.without_room()


def _advice(question: Question, source: str | None) -> str:
    """Say what to do about a prompt that is too long, and that cannot be read in pieces."""
    if question.list_shape is None:
        return (
            "Only a list can be read from a long text in pieces. Ask for a list, such as list[Quote] for the "
            "passages that matter, and pass the text as source=text; then ask about that list. "
            "Or shorten the text, or serve a model with a larger context"
        )
    if source is None:
        return (
            "To have a long text read in pieces, say which part of the prompt it is: pass source=text, "
            "or in batch, --source '{column}'"
        )
    return (
        "To have it read in pieces, the prompt must hold quote_from exactly as it is. "
        "Or leave the text out of the prompt, and pass it as source=text in place of quote_from"
    )
