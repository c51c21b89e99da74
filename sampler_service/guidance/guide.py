"""One sample's progress: which tokens it may draw next, and what a drawn token does. No tensors here.

A cursor guides it if there is a constraint, and its transcript says what its tokens mean. After each guided
draw it makes a move, or pauses for one, which jumps over forced text, sees whether it is over, and asks for
its next mask. That then has a whole forward pass to arrive in. A move may end in a draft.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from guiderail.index.cursor import Cursor
from sampler_service.backends.builtin.scheduler import Sequence
from sampler_service.core.events import Chunk, Finish, FinishReason, OptionScore, TokenScore
from sampler_service.guidance.drafts import Drafter
from sampler_service.guidance.moves import Move, make_move, make_quick_move, start_cursor
from sampler_service.guidance.step_masks import StepMask
from sampler_service.text.preparation import Plan
from sampler_service.text.transcript import Transcript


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
        self._plan, self._on_mask = plan, on_mask
        self._vocabulary = plan.speller.vocabulary
        self._transcript = Transcript(plan, number)
        self._healing = plan.healing
        self._cursor: Cursor | None = None
        self._unread: list[int] = []  # by the cursor
        self._tail = b""
        # A forced token's score comes with the pass that feeds it, which for a draft would be too early.
        can_draft = request.jump_forward and plan.can_rewind and self.alternatives is None
        self._drafter = Drafter(plan) if can_draft else None
        self._wants_draft = self._wrote_eos = False
        self._is_complete = plan.opened is None
        self._mask: Future[StepMask] | None = None
        self._forced = 0
        self._narrowed = plan.healing is not None and plan.healing.budget_narrowed
        if self._healing is None:
            self._go_on()
        elif plan.opened is not None:
            self._cursor = start_cursor(plan, self._transcript.room)
            plan.opened.mask(self._cursor.mask_key)  # to have it at hand
        while self.is_paused:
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

    def mask(self) -> NDArray[np.int32]:
        """Return the tokens that may be drawn now. Call it only if `has_mask`."""
        if self._healing is not None:
            return self._healing.allowed
        if self._mask is None:
            may_end = self._transcript.length >= self._plan.request.min_tokens
            return self._plan.free_mask if may_end else self._plan.endless_mask
        mask = self._mask.result()
        self._narrowed |= mask.is_narrowed
        return mask.words

    def take(self, token: int, score: TokenScore | None, *, may_draft: bool) -> None:
        """Move on by a token that was drawn from `mask`."""
        self._wants_draft = False
        is_eos = token in self._vocabulary.eos_ids
        if is_eos and self._is_complete:
            self._finish(FinishReason.STOP)
            return
        if self._drafter is not None and self._mask is not None and not is_eos:
            self._drafter.learn(self._tail or self.tokens[-1 - self.tentative], token, self.mask())
        output = [token]
        if self._healing is not None:
            rest = self._vocabulary.decode(output).removeprefix(self._healing.prefix)
            output, self._healing = self._plan.speller.longest_match(rest), None
        if all([self._transcript.write(each) for each in output]):  # noqa: C419 (each must be written)
            self.extend([token])
            self._wrote_eos = is_eos  # the constraint names it
            for each in self._spread(score, output) if score is not None else ():
                self._transcript.add_score(each)
        self._wants_draft = may_draft and self.fed < len(self.tokens)  # if a pass is due in any case
        self._unread = output
        self._go_on()

    def next_move(self) -> Move:
        """For a paused sample, in any thread. Of the sample it changes only the cursor."""
        room = self._transcript.room
        move = make_move(self._plan, self._cursor, self._unread, room)
        if self._drafter is None or not self._wants_draft or move.mask is None:
            return move
        last, room = (move.forced or self.tokens)[-1], room - len(move.forced) - 1
        return move._replace(draft=self._drafter.draft(move.cursor, last, room))

    def resume(self, move: Move) -> None:
        """Take a move's results. The sample stays paused if it needs another."""
        self._unread, transcript = [], self._transcript
        self._cursor, self._is_complete, self._mask = move.cursor, move.is_complete, move.mask
        self._forced += len(move.forced)
        self.extend(move.forced)
        self.unscored += len(move.forced) * (self.alternatives is not None)
        assumed_room = transcript.room - len(move.forced)
        for token in move.forced:
            transcript.write(token)
        self.is_paused = transcript.room != assumed_room
        if self.is_paused:
            return
        self.tokens += move.draft
        self.tentative += len(move.draft)
        self._tail = move.tail
        if move.is_exhausted or (move.is_complete and self._wrote_eos and not move.forced):
            self._finish(FinishReason.STOP)
        elif move.mask is None:
            in_budget = self._plan.request.finish_in_budget
            self._narrowed |= in_budget and not transcript.is_cut_off
            self._finish(
                FinishReason.STOP if in_budget and not transcript.is_cut_off else FinishReason.LENGTH
            )
        elif not move.mask.done():
            on_mask = self._on_mask
            move.mask.add_done_callback(lambda _: on_mask())

    def add_score(self, score: TokenScore) -> None:
        """Take the score of the first unscored token."""
        self.unscored -= 1
        self._transcript.add_score(score)

    def flush(self, options: tuple[OptionScore, ...]) -> list[Chunk]:
        """Return what can be sent. Once `is_over`, that ends with the sample's last chunk."""
        return [] if self.unscored or self.is_paused else self._transcript.flush(self._summary(options))

    def _spread(self, score: TokenScore, output: list[int]) -> list[TokenScore]:
        """A healed token's score goes to the first token of its rest; the others came with it."""
        scores = [TokenScore(token, self._vocabulary.decode([token]), 0.0, 0.0) for token in output]
        return [replace(score, token_id=first.token_id, token=first.token) for first in scores[:1]] + scores[
            1:
        ]

    def _go_on(self) -> None:
        room = self._transcript.room
        if self._transcript.has_stopped:
            self._finish(FinishReason.STOP_STRING)
        elif self._plan.opened is not None:
            self.is_paused = True
            if self._wants_draft and self._drafter is not None and self._drafter.has_guess(self.tokens[-1]):
                return
            if (move := make_quick_move(self._plan, self._cursor, self._unread, room)) is not None:
                self.resume(move)
        elif room <= 0:
            self._finish(FinishReason.LENGTH)

    def _finish(self, reason: FinishReason) -> None:
        if reason is FinishReason.STOP and not self._is_complete:
            raise RuntimeError("a mask let the output end before its match was complete")
        self.reason = self._transcript.close(reason)

    def _summary(self, options: tuple[OptionScore, ...]) -> Finish | None:
        if self.reason is None:
            return None
        return Finish(
            reason=self.reason,
            prompt_tokens=len(self._plan.prompt),
            cached_tokens=min(self.reused or 0, len(self._plan.prompt)),
            forced_tokens=self._forced,
            budget_narrowed=self._narrowed,
            options=options,
        )
