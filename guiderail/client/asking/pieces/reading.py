"""The plan that asks for a list from each piece of a source, and returns one answer.

Every piece is asked with the user's own chat, in which the piece stands in for the source. The client has no
tokenizer, so it only estimates how much of the source leaves room for a reply. A piece that turns out not to
fit, or whose reply is cut off, is cut into smaller pieces. So a wrong estimate costs time, but never items.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from guiderail.client.asking.answer import Answer
from guiderail.client.asking.lists import ListShape
from guiderail.client.asking.pieces.cutting import Span, cut
from guiderail.client.asking.pieces.joining import join
from guiderail.client.asking.pieces.merging import Merged, merge
from guiderail.client.asking.pieces.placing import Item, Reading
from guiderail.client.asking.plans import Call, Plan
from guiderail.client.asking.question import SMALLEST_PIECE, Question
from guiderail.client.asking.retrying import History, Problem, corrected, correction, lacks_room, with_advice
from guiderail.client.requests import Chat
from guiderail.client.results import FinishReason, Result
from guiderail.errors import AnswerError, ServiceError
from guiderail.v1.sampler_pb2 import GetModelRequest

# These two are in characters. A model that can hold far more still leaves items out of a long list.
# `benchmarks.long_documents` chose them for the default model.
DEFAULT_PIECE_SIZE = 1000
LONGEST_WHOLE = 4000

_BYTES_PER_TOKEN = 3.5
_SOURCE_SHARE = 1 / 3  # of the free context; a list in JSON can be twice as long as the text that it is from
_SMALLER_SHARE = 0.65  # a piece that was too long becomes two or three of at most this share of its size
# A request with these settings does little more than count its prompt's tokens.
_COUNTING_ONLY: dict[str, Any] = {"max_tokens": 1, "finish_in_budget": False}
_COUNTING_ONLY |= dict.fromkeys(("reasoning_marker", "reasoning_tokens", "thinking_token_budget"))


def has_source(chat: Chat, source: str) -> bool:
    """Whether a message holds the source. Whitespace around the source does not count."""
    return any(source.strip() in text for text in map(_content, chat))


def _content(message: Any) -> str:
    content = message.get("content") if isinstance(message, Mapping) else None
    return content if isinstance(content, str) else ""


def is_short(result: Result) -> bool:
    """Whether a limit cut a reply off, or made it end early, so that it may lack items."""
    return result.finish_reason == FinishReason.LENGTH or result.budget_narrowed


class PieceReader:
    """Reads one source, which `chat` must hold."""

    def __init__(
        self, question: Question, shape: ListShape, chat: Chat, source: str, history: History
    ) -> None:
        self._question, self._shape, self._source, self._history = question, shape, source, history
        self._chat = [(message, _content(message).split(source.strip())) for message in chat]
        # Labels cannot be found in the source, so two copies of one could not be told from two items.
        self._overlaps = not shape.is_label((*shape.path, 0))

    def answer(self, *, was_too_long: bool) -> Plan[Answer[Any]]:
        """With `was_too_long`, the whole source has been tried, and is not tried again as one piece."""
        whole = Span(0, len(self._source))
        size = min((yield from self._size_that_fits()), self._question.piece_size or DEFAULT_PIECE_SIZE)
        readings = yield from self._read_pieces(whole, min(size, _smaller(whole)) if was_too_long else size)
        while True:
            readings, merged = yield from self._merged(readings)
            try:
                answer = self._validated(merged.items, readings)
            except AnswerError as error:
                refusal = error
            else:
                return replace(answer, pieces=sorted((each.piece.start, each.piece.end) for each in readings))
            faults = self._by_reading(self._history.failed(refusal), merged)
            mended = yield [self._read_again(reading, problems) for reading, problems in faults.items()]
            if any(not again.corrections for each in mended for again in each):
                # A piece was read afresh, so the model has yet to be shown its problems.
                self._history.allow_another()
            readings = [each for each in readings if each not in faults] + _flat(mended)

    def _size_that_fits(self) -> Plan[int]:
        """Estimate how many characters of the source fit in the context, beside the prompt and a reply."""
        model = yield Call("GetModel", GetModelRequest())
        try:
            bare = yield from self._send("...", **_COUNTING_ONLY)
        except ServiceError as error:
            if not lacks_room(error):
                raise
            raise with_advice(error, "The prompt is too long even without its source") from None
        tokens = (model.context_length - bare.prompt_tokens) * _SOURCE_SHARE
        characters_per_byte = len(self._source) / len(self._source.encode(errors="replace"))
        return max(int(tokens * _BYTES_PER_TOKEN * characters_per_byte), SMALLEST_PIECE)

    def _send(self, text: str, corrections: Chat = (), **settings: Any) -> Plan[Result]:
        chat = [
            {**message, "content": text.strip().join(parts)} if len(parts) > 1 else message
            for message, parts in self._chat
        ]
        schema = self._shape.piece_schema
        result = yield from self._question.send([*chat, *corrections], text.strip(), schema, **settings)
        self._history.results.append(result)
        return result

    def _read_pieces(self, span: Span, size: int) -> Plan[list[Reading]]:
        pieces = cut(self._source, span, size, overlaps=self._overlaps)
        return _flat((yield [self._read(piece) for piece in pieces]))

    def _read(self, piece: Span) -> Plan[list[Reading]]:
        """Read a piece, or else the smaller pieces that it takes."""
        text = piece.of(self._source)
        start = piece.start + len(text) - len(text.lstrip())
        piece, may_cut = Span(start, start + len(text.strip())), piece.size > SMALLEST_PIECE
        where = f"characters {piece.start} to {piece.end} of the source"
        try:
            result = yield from self._send(text)
            if not (may_cut and is_short(result)):
                result.require_finished()
                return [Reading(piece, result)]
        except ServiceError as error:
            if not lacks_room(error):
                raise
            if not may_cut:
                raise with_advice(error, f"The prompt leaves no room even for {where}") from None
        except AnswerError as error:
            message = f"{error}. It was for only {where}, which is too little to cut into pieces"
            raise AnswerError(message, text=error.text) from None
        return (yield from self._read_pieces(piece, _smaller(piece)))

    def _merged(self, readings: list[Reading]) -> Plan[tuple[list[Reading], Merged]]:
        """Merge the readings. An item that no piece held whole is first read in a new piece around it."""
        merged = merge(readings, self._shape, self._source)
        if merged.broken:
            around = [
                Span(max(each.start - SMALLEST_PIECE, 0), min(each.end + SMALLEST_PIECE, len(self._source)))
                for each in merged.broken
            ]
            readings = readings + _flat((yield [self._read(piece) for piece in around]))
            merged = merge(readings, self._shape, self._source)
        for span in merged.broken:
            raise AnswerError(
                f"the item at characters {span.start} to {span.end} of the source is too long for one piece: "
                "pass a larger piece_size, or give the sampler a larger context",
                text=self._shape.written([item.text for item in merged.items]),
            )
        return readings, merged

    def _validated(self, items: list[Item], readings: list[Reading]) -> Answer[Any]:
        shape, count = self._shape, len(items)
        joined = join(items, readings, shape, self._question.chances)
        if not shape.least <= count <= shape.most:
            bound = f"at least {shape.least}" if count < shape.least else f"at most {shape.most}"
            message = f"the source's {len(readings)} pieces have {count} items, and the type takes {bound}"
            raise AnswerError(message, text=joined.result.text)
        return self._question.validated(*joined)

    def _by_reading(self, problems: list[Problem], merged: Merged) -> dict[Reading, list[Problem]]:
        """Give each problem to every reading that has its item, with the path that it has there."""
        faults, items = defaultdict(list), merged.items
        for problem in problems:
            path = problem.path
            depth = next((depth for depth, step in enumerate(path) if isinstance(step, int)), None)
            if depth is None or int(path[depth]) >= len(items):
                raise self._history.final("This is about the whole list, so no piece can be asked again")
            for item in merged.equals[items[int(path[depth])].key]:
                own = *path[:depth], item.field.path[-1], *path[depth + 1 :]
                faults[item.reading].append(problem._replace(path=own))
        return faults

    def _read_again(self, reading: Reading, problems: list[Problem]) -> Plan[list[Reading]]:
        """Show the model a piece's problems. With no room for that, read it afresh in smaller pieces."""
        piece = reading.piece
        corrections = [*reading.corrections, *correction(reading.result.text, problems)]
        result = yield from corrected(partial(self._send, piece.of(self._source)), corrections)
        if result is not None and not is_short(result):
            return [Reading(piece, result, corrections)]
        if piece.size <= SMALLEST_PIECE:
            raise self._history.without_room()
        return (yield from self._read_pieces(piece, _smaller(piece)))


def _smaller(piece: Span) -> int:
    return max(int(piece.size * _SMALLER_SHARE), 1)


def _flat(lists: Iterable[list[Reading]]) -> list[Reading]:
    return [reading for each in lists for reading in each]
