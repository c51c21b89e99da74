"""What a sample's tokens mean to its caller: its thought, its text and its calls, as chunks.

Its guide knows only what this tells it: whether the model reads a token, and how many more there is room for.
"""

from __future__ import annotations

import codecs
from collections import deque
from dataclasses import replace
from enum import Enum, auto

from guiderail.constraints import ShapedReply, StructuralTag
from guiderail.replies.arguments import Opening
from guiderail.replies.reader import Part, Piece, Reader
from sampler_service.core.events import (
    CallPiece,
    Chunk,
    Finish,
    FinishReason,
    OptionScore,
    Overruled,
    QuoteSpan,
    TokenScore,
)
from sampler_service.core.prepared import Prepared
from sampler_service.text.calls import Calls
from sampler_service.text.stops import StopFilter, TaggedText

_RECENT = 512  # characters, which is more than a reader needs to see that a value has begun


class _Owner(Enum):
    THOUGHT = auto()
    ANSWER = auto()
    NEITHER = auto()  # a marker that is written around a thought that `max_tokens` does not count


class Transcript:
    """`has_stopped` says that free text has reached a stop string or a stop token. Nothing is added after."""

    def __init__(self, prepared: Prepared, number: int) -> None:
        self.has_stopped = False
        self._prepared, self._number = prepared, number
        self._reader = Reader(prepared.shape)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")  # only free text can be invalid
        request, shape = prepared.request, prepared.shape
        self._has_free_text = shape.answer is None and not shape.offer.is_required
        is_tagged = isinstance(request.constraint, StructuralTag | ShapedReply)
        self._tagged = (
            TaggedText(prepared) if is_tagged and (request.stop or request.stop_token_ids) else None
        )
        self._stops = StopFilter(request.stop if self._has_free_text or self._tagged else (), self._may_drop)
        thought = prepared.shape.thought
        self._is_apart = thought is not None and thought.is_apart  # `max_tokens` does not count the thought
        self._thought_limit = thought.most_tokens if thought else None
        self._thought_length = 0  # in tokens, after any opening marker
        self._is_closing = False  # a thought that is apart is over, but for its marker
        self._is_thought_cut = False
        self._characters = 0
        self._recent = ""  # the text's end
        self._counts = dict.fromkeys(_Owner, 0)
        self._undecided: list[tuple[int, int, int]] = []  # tokens, with the characters before and after each
        self._unsent: list[tuple[int, _Owner]] = []
        self._scores: deque[TokenScore] = deque()
        self._chunks: list[Chunk] = []
        self._calls = Calls(prepared.shape.offer.tools)
        self._finish: Finish | None = None

    @property
    def length(self) -> int:
        return sum(self._counts.values()) + len(self._undecided)

    @property
    def answer_length(self) -> int:
        """How many of the tokens came after any thought."""
        return self._counts[_Owner.ANSWER]

    @property
    def room(self) -> int:
        """How many more tokens the budget allows."""
        budget = self._prepared.budget
        if self._reader.answer_start is None:
            return budget.whole - self.length
        return max(min(budget.whole - self.length, budget.answer - self._counts[_Owner.ANSWER]), 0)

    @property
    def limit(self) -> str:
        """The name of the limit that leaves no more `room`."""
        budget = self._prepared.budget
        counted = self._counts[_Owner.ANSWER] if self._is_apart else self.length
        if budget.is_given and counted >= budget.answer:
            return "max_tokens"
        return "max_context" if self.length >= budget.context else "max_output_tokens"

    @property
    def is_at_answer_start(self) -> bool:
        """Whether nothing has been written but any whole thought."""
        return self._characters == (self._reader.answer_start or 0) and not self._reader.in_thought

    @property
    def is_in_counted_thought(self) -> bool:
        """Whether a thought is open that will be closed at a count, if the model does not close it."""
        return self._reader.in_thought and self._thought_limit is not None

    @property
    def is_cut_off(self) -> bool:
        """Whether the text, if it ends here, ends in the middle of free text."""
        return self._reader.in_free_text and not self._calls.count

    @property
    def may_stop_in_answer(self) -> bool:
        """Whether a stop may be found within the constraint's own text, as under a structural tag."""
        return self._tagged is not None

    @property
    def is_closed(self) -> bool:
        return self._finish is not None

    @property
    def opening(self) -> Opening | None:
        """The start of the answer, or of a call's arguments or one of them, whichever came last."""
        return self._reader.opening

    def written_since(self, start: int) -> bytes:
        """Return the text from a recent character on."""
        text = self._recent[max(len(self._recent) - (self._characters - start), 0) :]
        return text.encode() + self._decoder.getstate()[0]

    def write(self, token: int) -> bool:
        """Add a token, and return whether the model is to read it."""
        if self.has_stopped:
            return True
        prepared, reader = self._prepared, self._reader
        vocabulary = prepared.vocabulary
        self._stops.is_on = self.length >= prepared.request.min_tokens
        is_stop_token = token in prepared.request.stop_token_ids
        if token in vocabulary.controls:
            is_stop_token |= self._stops.is_stop(vocabulary.spelling(token).decode())
        is_stopping = is_stop_token and self._is_in_free_text()
        if self._tagged is not None:
            self._tagged.add(token)
        if self._is_apart and reader.answer_start is None and token in vocabulary.eos_ids:
            self._end_thought()
            return False
        data = vocabulary.spelling(token)
        is_control = token in vocabulary.controls
        if is_stopping:
            self.has_stopped, data = True, b""
        text = self._decoder.decode(data if vocabulary.tokens[token] or token in prepared.shown_ids else b"")
        self._undecided.append((token, self._characters, self._characters + len(text)))
        self._characters += len(text)
        self._recent = self._recent[-_RECENT:] + text
        self._take(reader.feed(text, is_control=is_control))
        if self._thought_length == self._thought_limit and not self._is_closing:
            self._is_thought_cut |= reader.in_thought
            self._is_closing = self._is_apart
            if self._is_apart and prepared.shape.thought is not None and not prepared.shape.thought.close:
                self._end_thought()
        return True

    def add_score(self, score: TokenScore) -> None:
        """Scores come in the order of their tokens, before or after those."""
        if score.token_id in self._prepared.shown_ids:
            score = replace(score, token=self._prepared.vocabulary.spelling(score.token_id))
        self._scores.append(score)

    def drop_scores(self, count: int) -> None:
        """Forget the last scores, whose tokens will not be written after all."""
        for _ in range(min(count, len(self._scores))):
            self._scores.pop()

    def close(
        self,
        reason: FinishReason,
        forced_tokens: int = 0,
        budget_narrowed: bool = False,
        quotes: tuple[QuoteSpan, ...] = (),
        cut_by: str = "",
        overruled: tuple[Overruled, ...] = (),
    ) -> None:
        """End the sample, so that the next `flush` gives its last chunk."""
        pieces = self._reader.feed(self._decoder.decode(b"", final=True))
        whole_calls, rest = self._reader.calls_read, self._reader.close()
        if reason is FinishReason.LENGTH:  # the reader takes the text's end for the end of a call
            rest = [piece for piece in rest if piece.part in (Part.TEXT, Part.THOUGHT)]
            self._reader.calls_read = whole_calls
        self._take(pieces + rest)
        self._add_text(self._stops.close())
        if reason is FinishReason.STOP and self._prepared.index is not None and self._reader.fault:
            raise RuntimeError(f"a complete reply could not be read: {self._reader.fault}")
        thought, answer = self._counts[_Owner.THOUGHT], self._counts[_Owner.ANSWER]
        self._finish = Finish(
            reason=FinishReason.TOOL_CALLS
            if self._calls.count and reason is not FinishReason.LENGTH
            else reason,
            prompt_tokens=len(self._prepared.prompt),
            completion_tokens=thought + answer,
            reasoning_tokens=thought,
            forced_tokens=forced_tokens,
            cut_by=cut_by,
            reasoning_cut=self._is_thought_cut,
            budget_narrowed=budget_narrowed,
            quotes=quotes,
            overruled=overruled,
        )

    def flush(self, reused_tokens: int = 0, options: tuple[OptionScore, ...] = ()) -> list[Chunk]:
        """Return what has not been sent. Call it only when every token that is to have a score has it."""
        chunks, self._chunks = self._chunks, []
        scores = [self._scores.popleft() for _ in self._unsent] if self._scores else []
        for owner in (_Owner.THOUGHT, _Owner.ANSWER):
            if own := [at for at, (_, each) in enumerate(self._unsent) if each is owner]:
                is_reasoning = owner is _Owner.THOUGHT
                if not any(chunk.is_reasoning == is_reasoning for chunk in chunks):
                    chunks.insert(
                        0 if is_reasoning else len(chunks),
                        Chunk(sample=self._number, is_reasoning=is_reasoning),
                    )
                place = [chunk.is_reasoning for chunk in chunks].index(is_reasoning)
                token_ids = tuple(self._unsent[at][0] for at in own)
                chunks[place] = replace(
                    chunks[place], token_ids=token_ids, scores=tuple(scores[at] for at in own if scores)
                )
        self._unsent = []
        if (finish := self._finish) is not None:
            counted = replace(finish, reused_tokens=min(reused_tokens, finish.prompt_tokens), options=options)
            last = chunks.pop() if chunks and not chunks[-1].is_reasoning else Chunk(sample=self._number)
            chunks.append(replace(last, finish=counted))
        return chunks

    def _is_in_free_text(self) -> bool:
        if self._reader.in_thought:
            return False
        if self._tagged is not None:
            return self._tagged.is_free_before(0)
        return self._has_free_text and (self._reader.in_free_text or self._prepared.index is None)

    def _may_drop(self, end: str) -> bool:
        """Whether a stop string that starts this end of the text is in free text."""
        dropped = len(end.encode()) + len(self._decoder.getstate()[0])
        return self._tagged is None or self._tagged.is_free_before(dropped)

    def _end_thought(self) -> None:
        self._is_closing = True
        self._take(self._reader.end_thought())

    def _take(self, pieces: list[Piece]) -> None:
        for part, text in pieces:
            if part is Part.TEXT:
                self._add_text(self._stops.push(text))
                self.has_stopped |= self._stops.has_stopped
            elif part is Part.THOUGHT:
                self._add(Chunk(sample=self._number, text=text, is_reasoning=True))
            elif self.has_stopped:
                continue
            elif part is Part.NAME:
                self._add_text(self._stops.close())
                self._add_calls(self._calls.begin(text))
            else:
                self._add_calls(self._calls.add_arguments(text))
        self._add_calls(self._calls.end(self._reader.calls_read))
        self._decide()

    def _add_text(self, text: str) -> None:
        if text:
            self._add(Chunk(sample=self._number, text=text))

    def _add_calls(self, pieces: list[CallPiece]) -> None:
        for piece in pieces:
            self._add(Chunk(sample=self._number, call=piece))

    def _add(self, chunk: Chunk) -> None:
        """Add a chunk, as more of the last one if that is of the same part."""
        last = self._chunks[-1] if self._chunks else None
        if last and last.call and chunk.call and not chunk.call.name:
            self._chunks[-1] = replace(
                last, call=replace(last.call, arguments=last.call.arguments + chunk.call.arguments)
            )
        elif last and not (last.call or chunk.call) and last.is_reasoning == chunk.is_reasoning:
            self._chunks[-1] = replace(last, text=last.text + chunk.text)
        else:
            self._chunks.append(chunk)

    def _decide(self) -> None:
        """Give each token to a part, once the reader knows where the parts meet."""
        thought_start, answer_start = self._reader.thought_start, self._reader.answer_start
        if thought_start is None and answer_start is None:
            return
        for token, before, after in self._undecided:
            owner = _Owner.THOUGHT
            if answer_start is not None and (after > answer_start or before >= answer_start):
                owner = _Owner.ANSWER
            elif self._is_closing or before < (thought_start or 0) >= after:
                owner = _Owner.NEITHER if self._is_apart else _Owner.THOUGHT
            else:
                self._thought_length += 1
            self._counts[owner] += 1
            self._unsent.append((token, owner))
        self._undecided = []
