"""One sample's progress: which tokens it may draw next, and what a drawn token does. No tensors here.

A sample has an optional free preamble and then its answer, which a cursor guides if there is a constraint.
After each guided draw it makes a move, or pauses for one, which jumps over forced text, sees whether it is
over, and asks for its next mask. That then has a whole forward pass to arrive in. A move may end in a draft.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from guiderail.index.cursor import Cursor
from sampler_service.drafts import Drafter
from sampler_service.events import Chunk, Finish, FinishReason, OptionScore, TokenScore
from sampler_service.moves import Move, make_move, make_quick_move, start_cursor
from sampler_service.plan import Plan
from sampler_service.requests import Reasoning, Trigger
from sampler_service.scheduler import Sequence
from sampler_service.step_masks import StepMask
from sampler_service.text_stream import Stop, TextStream


class _Part:
    """The preamble or the answer, and what of it has not been sent."""

    def __init__(self, stops: tuple[str, ...]) -> None:
        self.stream = TextStream(stops)
        self.length = 0
        self.unsent: list[int] = []
        self.scores: list[TokenScore] = []


class Sample(Sequence):
    def __init__(self, plan: Plan, number: int, on_mask: Callable[[], None]) -> None:
        """`on_mask` is called, from any thread, when a mask that was not at hand arrives."""
        super().__init__(list(plan.prompt))
        # Healing often draws the prompt's last token again. Feeding it beforehand then saves a pass.
        if plan.healing is not None and plan.can_rewind:
            self.tentative = 1
        elif plan.healing is not None:
            self.tokens.pop()
        request, seed = plan.request, plan.request.sampling.seed
        self.sampling = request.sampling
        self.generator = np.random.default_rng(None if seed is None else [seed % 2**64, number])
        self.prompt_length = len(plan.prompt)
        self.alternatives = request.top_logprobs if request.logprobs or request.top_logprobs else None
        self.reason: FinishReason | None = None
        self._plan, self._number, self._on_mask = plan, number, on_mask
        self._vocabulary = plan.speller.vocabulary
        self._healing = plan.healing
        self._cursor: Cursor | None = None
        self._unread: list[int] = []  # of the answer, by the cursor
        self._tail = b""
        # A forced token's score comes with the pass that feeds it, which for a draft would be too early.
        can_draft = request.jump_forward and plan.can_rewind and self.alternatives is None
        self._drafter = Drafter(plan) if can_draft else None
        self._wants_draft = False
        self._is_complete = plan.opened is None
        self._mask: Future[StepMask] | None = None
        self._max_tokens = plan.max_tokens  # for the answer
        self._forced = 0
        self._narrowed = plan.healing is not None and plan.healing.budget_narrowed
        self._unscored_marker = 0  # of the unscored tokens, the first ones, which belong to neither part
        preamble = request.preamble
        marker = (preamble.marker,) if preamble and preamble.marker else ()
        self._preamble = _Part(marker + request.stop if isinstance(preamble, Trigger) else marker)
        self._answer = _Part(request.stop if plan.opened is None else ())
        self._part = self._preamble
        if preamble is None:
            self._start_answer()
        if self.is_paused:
            self.resume(self.next_move())

    @property
    def index(self) -> object:
        return self._plan.opened

    @property
    def is_over(self) -> bool:
        return self.reason is not None and not self.unscored

    @property
    def has_mask(self) -> bool:
        return not self.is_paused and (self._mask is None or self._mask.done())

    @property
    def given(self) -> NDArray[np.int32] | None:
        """While healing, the tokens that agree with the prompt. Scores are conditional on them."""
        return None if self._healing is None else self._healing.candidates

    @property
    def may_draw_twice(self) -> bool:
        """Whether a draw among few tokens is due, which may confirm a tentative one and so add nothing."""
        return bool(self.tentative) and (self._healing is None or self._healing.is_narrow)

    @property
    def _room(self) -> int:
        return self._max_tokens - self._answer.length

    def mask(self) -> NDArray[np.int32]:
        """Return the tokens that may be drawn now. Call it only if `has_mask`."""
        if self._healing is not None:
            return self._healing.allowed
        if self._mask is None:
            return self._plan.free_mask
        mask = self._mask.result()
        self._narrowed |= mask.is_narrowed
        return mask.words

    def take(self, token: int, score: TokenScore | None, *, may_draft: bool) -> None:
        """Move on by a token that was drawn from `mask`."""
        self._wants_draft = False
        if token in self._vocabulary.eos_ids:
            if self._part is self._preamble and isinstance(self._plan.request.preamble, Reasoning):
                self._write_marker()
            else:
                self._finish(FinishReason.STOP)
            return
        if self._drafter is not None and self._mask is not None:
            self._drafter.learn(self._tail or self.tokens[-1 - self.tentative], token, self.mask())
        self.extend([token])
        self._wants_draft = may_draft and self.fed < len(self.tokens)  # if a pass is due in any case
        output = [token]
        if self._healing is not None:
            rest = self._vocabulary.decode(output).removeprefix(self._healing.prefix)
            output, self._healing = self._plan.speller.longest_match(rest), None
        if score is not None:
            self._part.scores += self._spread(score, output)
        stop = self._write(output)
        if self._part is self._preamble:
            self._continue_preamble(stop)
        elif stop is not None:
            self._finish(FinishReason.STOP_STRING)
        else:
            self._unread = output
            self._continue_answer()

    def next_move(self) -> Move:
        """For a paused sample, in any thread. Of the sample it changes only the cursor."""
        move = make_move(self._plan, self._cursor, self._unread, self._room)
        if self._drafter is None or not self._wants_draft or move.mask is None:
            return move
        last, room = (move.forced or self.tokens)[-1], self._room - len(move.forced) - 1
        return move._replace(draft=self._drafter.draft(move.cursor, last, room))

    def resume(self, move: Move) -> None:
        self.is_paused, self._unread = False, []
        self._cursor, self._is_complete, self._mask = move.cursor, move.is_complete, move.mask
        self._forced += len(move.forced)
        self._append_forced(move.forced)
        self._write(move.forced)
        self.tokens += move.draft
        self.tentative += len(move.draft)
        self._tail = move.tail
        if move.is_exhausted:
            self._finish(FinishReason.STOP)
        elif move.mask is None:
            self._narrowed |= self._plan.request.finish_in_budget
            self._finish(FinishReason.STOP if self._plan.request.finish_in_budget else FinishReason.LENGTH)
        elif not move.mask.done():
            on_mask = self._on_mask
            move.mask.add_done_callback(lambda _: on_mask())

    def add_score(self, score: TokenScore) -> None:
        """Take the score of the first unscored token."""
        self.unscored -= 1
        if self._unscored_marker:
            self._unscored_marker -= 1
        else:
            self._answer.scores.append(score)

    def flush(self, options: tuple[OptionScore, ...]) -> list[Chunk]:
        """Return what can be sent. Once `is_over`, that ends with the sample's last chunk."""
        if self.unscored or self.is_paused:
            return []
        chunks = []
        for part in (self._preamble, self._answer):
            text, finish = part.stream.take(), self._summary(options) if part is self._part else None
            if text or part.unsent or finish:
                chunk = Chunk(
                    sample=self._number,
                    text=text,
                    token_ids=tuple(part.unsent),
                    scores=tuple(part.scores),
                    in_preamble=part is self._preamble,
                    finish=finish,
                )
                chunks.append(chunk)
                part.unsent, part.scores = [], []
        return chunks

    def _write(self, tokens: list[int]) -> Stop | None:
        part, stop = self._part, None
        for token in tokens:
            data = self._vocabulary.tokens[token]
            special = self._plan.speller.special_texts.get(token)
            if special is not None and special in part.stream.stops:
                stop = Stop(special, 0)
            elif data is not None and stop is None:
                stop = part.stream.push(data)
        part.unsent += tokens
        part.length += len(tokens)
        return stop

    def _spread(self, score: TokenScore, output: list[int]) -> list[TokenScore]:
        """A healed token's score goes to the first token of its rest; the others came with it."""
        scores = [TokenScore(token, self._vocabulary.decode([token]), 0.0, 0.0) for token in output]
        return [replace(score, token_id=first.token_id, token=first.token) for first in scores[:1]] + scores[
            1:
        ]

    def _continue_preamble(self, stop: Stop | None) -> None:
        preamble, length = self._plan.request.preamble, self._preamble.length
        assert preamble is not None
        if stop is None:
            if isinstance(preamble, Reasoning) and length >= preamble.max_tokens:
                self._write_marker()
            elif isinstance(preamble, Trigger) and length >= self._max_tokens:
                self._finish(FinishReason.LENGTH)
            return
        if stop.text.decode() != preamble.marker:
            self._finish(FinishReason.STOP_STRING)
            return
        if stop.overrun:
            # The answer starts right after the marker, so the model should not read what followed it.
            kept = self._vocabulary.decode(self.tokens[-1:])[: -stop.overrun]
            self.tokens[-1] = self._plan.speller.ids.get(kept, self.tokens[-1])
        if isinstance(preamble, Trigger) and self._plan.opened is not None:
            self._max_tokens -= length
            if self._max_tokens < self._plan.opened.index.min_tokens and self._plan.request.finish_in_budget:
                self._finish(FinishReason.LENGTH)
                return
        self._start_answer()

    def _write_marker(self) -> None:
        self._append_forced(self._plan.marker)
        self._unscored_marker = self.unscored
        self._start_answer()

    def _start_answer(self) -> None:
        self._preamble.stream.close()
        self._part = self._answer
        if self._healing is None:
            self._continue_answer()
        elif (opened := self._plan.opened) is not None:
            self._cursor = start_cursor(self._plan, self._room)
            opened.mask(self._cursor.mask_key)  # to have it at hand

    def _continue_answer(self) -> None:
        if self._plan.opened is not None:
            self.is_paused = True
            if self._wants_draft and self._drafter is not None and self._drafter.has_guess(self.tokens[-1]):
                return
            if (move := make_quick_move(self._plan, self._cursor, self._unread, self._room)) is not None:
                self.resume(move)
        elif self._room <= 0:
            self._finish(FinishReason.LENGTH)

    def _append_forced(self, tokens: list[int]) -> None:
        self.extend(tokens)
        if self.alternatives is not None:
            self.unscored += len(tokens)

    def _finish(self, reason: FinishReason) -> None:
        if reason is FinishReason.STOP and self._part is self._answer and not self._is_complete:
            raise RuntimeError("a mask let the output end before its match was complete")
        self._part.stream.close()
        self.reason = reason

    def _summary(self, options: tuple[OptionScore, ...]) -> Finish | None:
        if self.reason is None:
            return None
        return Finish(
            reason=self.reason,
            prompt_tokens=len(self._plan.prompt),
            cached_tokens=min(self.reused or 0, len(self._plan.prompt)),
            completion_tokens=self._preamble.length + self._answer.length,
            preamble_tokens=self._preamble.length,
            forced_tokens=self._forced,
            budget_narrowed=self._narrowed,
            options=options,
        )
