"""One sample's guide: which tokens may come next, and what follows from the one that is chosen.

    guide = Guide(prepared, transcript)
    tokens += guide.move()
    while not guide.is_done:
        tokens += guide.take(choose(guide.mask))
        tokens += guide.move()

A *move* takes the cursor past the chosen token, jumps over any forced text, and finds the next mask. That
usually takes microseconds, but an ambiguous grammar can make it take seconds. So a back end that must not
wait has it in two halves: `find_move`, which changes nothing and can run on any thread, and `apply`.

A limit never changes a mask: it cuts the reply off. Even under `finish_in_budget`, the model chooses as if
there were no limit, until it first chooses a token that does not fit. `take` then refuses that token, and
from there on the masks are the budget's. In the same way, a model that has a tool's result chooses freely how
to begin. If it chooses prose, `take` refuses that and leaves it the answer's tokens, and not a call's.
"""

from __future__ import annotations

from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from guiderail.constraints.quote import locate
from guiderail.index.cursor import Cursor
from guiderail.index.index import QuotingIndex
from guiderail.index.mask import MaskWords, has_token
from guiderail.index.memory import TooSlow
from sampler_service.core.events import FinishReason, QuoteSpan, TokenScore
from sampler_service.core.metrics import MASKS
from sampler_service.core.prepared import Prepared
from sampler_service.guidance.drafts import FREE, Draft, Drafter, Habits, Spot, jump, spot_of
from sampler_service.guidance.loops import SPAN, Loops
from sampler_service.text.transcript import Transcript

_KNOWN, _COMPUTED = MASKS.labels("cache"), MASKS.labels("computed")
_DRAFT_SECONDS = 0.01
_AMPLE = 2**30  # as a budget


class Move(NamedTuple):
    cursor: Cursor
    forced: list[int]
    mask: MaskWords | None  # None if the output ends here
    fitting: MaskWords | None = None  # the part of the mask that the budget leaves, if it is not all
    spot: Spot = FREE
    is_loop: bool = False


class Guide:
    """It writes each token to the transcript, which knows how much of the budget that leaves.

    Attributes:
        mask: The tokens that may be chosen now, unless it `is_moving` or `is_done`.
        healing: Until the first token is chosen, how that replaces the prompt's last.
        is_narrowed: The budget has refused a token that the model chose.
    """

    def __init__(self, prepared: Prepared, transcript: Transcript, habits: Habits | None = None) -> None:
        """With `habits`, it can draft."""
        request, index = prepared.request, prepared.index
        self.healing = prepared.healing
        self.mask = prepared.free_mask
        self.is_moving = self.is_done = self.is_narrowed = False
        self._prepared, self._transcript = prepared, transcript
        budget = transcript.room if request.finish_in_budget else None
        self._cursor = None if index is None else index.cursor(budget)
        self._unread: list[int] = []  # by the cursor
        self._drafter = Drafter(prepared, habits) if habits and request.jump_forward else None
        self._spot = FREE
        self._taken: list[int] = []  # by the cursor
        self._wrote_eos = False
        self._forced = 0
        self._fitting: MaskWords | None = None
        self._behind_free: MaskWords | None = None  # the cursor's mask, while the model chooses how to begin
        self._is_beginning = False  # from then until it has begun
        # A caller who asks for a whole match within the budget gets one, even from a model that loops.
        self._loops = Loops(prepared) if request.stop_loops and (budget is None or index is None) else None
        self._is_repeating = False
        if self.healing is None:
            self._go_on()
        else:
            self.mask, self._fitting = self.healing.allowed, self.healing.fitting

    @property
    def has_own_mask(self) -> bool:
        """Whether `mask` is one that no cursor would give, so that an engine must be handed it."""
        return self.healing is not None or self._is_beginning

    def refuses(self, token: int) -> bool:
        """Whether `take` would narrow `mask` in place of taking this token from it."""
        return any(
            mask is not None and not has_token(mask, token) for mask in (self._behind_free, self._fitting)
        )

    def take(self, token: int, score: TokenScore | None = None) -> list[int]:
        """Go on by a token from `mask`, and return it if the model is to read it.

        If it `refuses` the token, another is due.
        """
        if self.refuses(token):
            self._narrow(token)
            return []
        self._behind_free, self._is_beginning = None, False
        is_eos = token in self._prepared.vocabulary.eos_ids
        if self._drafter and not self.healing:
            self._drafter.learn(self._spot, token, self.mask)
        if is_eos and self._is_complete:
            self._finish(FinishReason.STOP)
            return []
        self._unread = [token] if self.healing is None else self.healing.rest_of(token)
        del self._unread[self._transcript.room :]  # a healed token's rest may be past the limit
        self.healing = None
        is_read = all([self._transcript.write(each) for each in self._unread])  # noqa: C419 (write them all)
        if is_read:
            self._wrote_eos = is_eos  # such an EOS is one that the constraint names
            if self._drafter:
                self._drafter.add(self._unread)
            if score is not None:
                self._add_scores(score)
            if self._loops:
                self._loops.add(self._unread)
        self._go_on()
        return [token] if is_read else []

    def move(self) -> list[int]:
        """Make any move that is due, however long it takes, and return the tokens that it forces."""
        forced: list[int] = []
        while self.is_moving:
            self.apply(move := self.find_move())
            forced += move.forced
        return forced

    def find_move(self, seconds: float | None = None) -> Move:
        """Given `seconds`, raise `TooSlow` sooner than take much longer, or wait for another thread."""
        assert self._cursor is not None
        cursor, room, prepared = self._cursor.copy(), self._transcript.room, self._prepared
        jumps = prepared.request.jump_forward
        with nullcontext() if seconds is None else cursor.briefly(seconds):
            for token in self._unread:
                cursor.follow(token)
            cursor.grant(room)
            if self._is_repeating and not (cursor.is_exhausted or _is_nearing_end(cursor)):
                return Move(cursor, [], None, is_loop=True)
            forced = jump(cursor, prepared.encode, room) if jumps else []
            if cursor.is_exhausted or (len(forced) >= room and not self.may_look_past_budget):
                return Move(cursor, forced, None)
            mask, fitting = self._mask_of(cursor), None
            if not self.is_narrowed and cursor.is_near_end and cursor.budget_narrows:
                unlimited = cursor.copy()
                unlimited.grant(_AMPLE)
                mask, fitting = self._mask_of(unlimited), mask
            return Move(cursor, forced, mask, fitting, spot_of(cursor) if self._drafter else FREE)

    @property
    def may_look_past_budget(self) -> bool:
        """Whether, when the budget is spent, one more token is chosen to see if the model would end there."""
        transcript, prepared = self._transcript, self._prepared
        has_place = transcript.length + transcript.room < prepared.budget.context
        is_budgeted = bool(prepared.request.finish_in_budget) and self._cursor is not None
        return is_budgeted and has_place and not self.is_narrowed

    def draft(self, worth: float) -> Draft | None:
        """Guess what comes next, if a pass that is saved is `worth` as much as feeding so many tokens."""
        if self._drafter is None or self.is_moving or self.is_done or self.healing:
            return None
        cursor = self._cursor
        with suppress(TooSlow), nullcontext() if cursor is None else cursor.briefly(_DRAFT_SECONDS):
            return self._drafter.draft(cursor, self._transcript.room - 1, worth)
        return None

    def apply(self, move: Move) -> None:
        """If the move's text has changed the budget, another is due."""
        transcript, room = self._transcript, self._transcript.room - len(move.forced)
        self._taken += self._unread + move.forced
        self._cursor, self._unread, self._spot = move.cursor, [], move.spot
        self._forced += len(move.forced)
        for token in move.forced:
            transcript.write(token)
        if self._drafter and move.forced:
            self._drafter.add(move.forced, is_forced=True)
        if self._loops:
            self._loops.add(move.forced)
        self._is_repeating = False
        self.is_moving = transcript.room != room
        if self.is_moving:
            return
        if move.cursor.is_exhausted or (self._is_complete and self._wrote_eos and not move.forced):
            self._finish(FinishReason.STOP)
        elif move.is_loop:
            self._finish(FinishReason.LENGTH, "stop_loops")
        elif move.mask is None:
            self._run_out()
        else:
            self.mask, self._fitting = move.mask, move.fitting
            if self._prepared.answer_starts is not None and transcript.is_at_answer_start:
                self.mask, self._behind_free, self._is_beginning = self._prepared.free_mask, move.mask, True

    @property
    def _is_complete(self) -> bool:
        return self._cursor is None or self._cursor.is_complete

    def _mask_of(self, cursor: Cursor) -> MaskWords:
        index, mask = self._prepared.index, np.empty_like(self._prepared.free_mask)
        assert index is not None
        before = index.masks_computed
        cursor.fill_mask(mask)
        (_KNOWN if index.masks_computed == before else _COMPUTED).inc()
        return mask

    def _add_scores(self, score: TokenScore) -> None:
        """A healed token's score goes to the first token of its rest; the others came with it."""
        for token in self._unread:
            piece = self._prepared.vocabulary.decode([token])
            self._transcript.add_score(replace(score, token_id=token, token=piece))
            score = TokenScore(token, piece, 0.0, 0.0)

    def _go_on(self) -> None:
        prepared, transcript = self._prepared, self._transcript
        may_end = transcript.length >= prepared.request.min_tokens
        if self._loops and may_end and not transcript.is_in_counted_thought:
            self._is_repeating = self._loops.has_found_one()
        if transcript.has_stopped:
            self._finish(FinishReason.STOP_STRING)
        elif self._cursor is not None:
            self.is_moving = True
        elif transcript.room <= 0:
            self._finish(FinishReason.LENGTH, transcript.limit)
        elif self._is_repeating:
            self._finish(FinishReason.LENGTH, "stop_loops")
        else:
            self.mask = prepared.free_mask if may_end else prepared.endless_mask

    def _narrow(self, refused: int) -> None:
        mask, answer_starts = self._behind_free, self._prepared.answer_starts
        self._behind_free = None
        if mask is not None and answer_starts is not None and not has_token(mask, refused):
            self.mask = mask & answer_starts if (mask & answer_starts).any() else mask
        elif self._fitting is not None and self._transcript.room > 0:
            self.mask, self._fitting, self.is_narrowed = self._fitting, None, True
        else:
            self._run_out()

    def _run_out(self) -> None:
        """End a guided reply that has no room left, and could have gone on."""
        if self._prepared.request.finish_in_budget and not self._transcript.is_cut_off:
            self.is_narrowed = True
            self._finish(FinishReason.STOP)
        else:
            self._finish(FinishReason.LENGTH, self._transcript.limit)

    def _finish(self, reason: FinishReason, cut_by: str = "") -> None:
        if reason is FinishReason.STOP and not self._is_complete:
            raise RuntimeError("a mask let the output end before its match was complete")
        self.is_done = True
        index, quotes = self._prepared.index, []
        if isinstance(index, QuotingIndex):
            pieces = index.pieces(self._taken)
            spans = {each: QuoteSpan(each, *locate(each, index.source)) for each in set(pieces)}
            quotes = [spans[each] for each in pieces]
        self._transcript.close(reason, self._forced, self.is_narrowed, tuple(quotes), cut_by)


def _is_nearing_end(cursor: Cursor) -> bool:
    """Whether the last `SPAN` tokens were progress, as they are in a list that `minItems` makes long."""
    earlier = cursor.copy()
    earlier.rollback(SPAN)
    return cursor.need < earlier.need
