"""One sample's guide: which tokens may come next, and what follows from the one that is chosen.

    guide = Guide(prepared, transcript)
    tokens += guide.move()
    while not guide.is_done:
        tokens += guide.take(choose(guide.mask))
        tokens += guide.move()

A *move* takes the cursor past the chosen token, jumps over any forced text, and finds the next mask. That
usually takes microseconds, but an ambiguous grammar can make it take seconds. So a back end that must not
wait has it in two halves: `find_move`, which changes nothing and can run on any thread, and `apply`.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from guiderail.index.cursor import Cursor
from guiderail.index.mask import MaskWords
from sampler_service.core.events import FinishReason, TokenScore
from sampler_service.core.metrics import MASKS
from sampler_service.core.prepared import Prepared
from sampler_service.guidance.drafts import Drafter, jump
from sampler_service.text.transcript import Transcript

_KNOWN, _COMPUTED = MASKS.labels("cache"), MASKS.labels("computed")


class Move(NamedTuple):
    cursor: Cursor
    forced: list[int]
    mask: MaskWords | None  # None if the output ends here
    is_narrowed: bool = False  # the mask, by the budget
    tail: bytes = b""  # forced, but held back
    draft: Sequence[int] = ()


class Guide:
    """It writes each token to the transcript, which knows how much of the budget that leaves.

    Attributes:
        mask: The tokens that may be chosen now, unless it `is_moving` or `is_done`.
        healing: Until the first token is chosen, how that replaces the prompt's last.
    """

    def __init__(self, prepared: Prepared, transcript: Transcript, *, can_draft: bool = False) -> None:
        request, index = prepared.request, prepared.index
        self.healing = prepared.healing
        self.mask = prepared.free_mask
        self.is_moving = self.is_done = False
        self._prepared, self._transcript = prepared, transcript
        budget = transcript.room if request.finish_in_budget else None
        self._cursor = None if index is None else index.cursor(budget)
        self._unread: list[int] = []  # by the cursor
        self._drafter = Drafter(prepared.encode) if can_draft and request.jump_forward else None
        self._last, self._tail = prepared.prompt[-1], b""
        self._wrote_eos = False
        self._forced = 0
        self._is_narrowed = self.healing is not None and self.healing.budget_narrowed
        if self.healing is None:
            self._go_on()
        else:
            self.mask = self.healing.allowed

    def take(self, token: int, score: TokenScore | None = None) -> list[int]:
        """Go on by a token from `mask`. Return it if the model is to read it."""
        is_eos = token in self._prepared.vocabulary.eos_ids
        if is_eos and self._is_complete:
            self._finish(FinishReason.STOP)
            return []
        if self._drafter and self._cursor and not (is_eos or self.healing):
            self._drafter.learn(self._tail or self._last, token, self.mask)
        self._unread = [token] if self.healing is None else self.healing.rest_of(token)
        self.healing = None
        is_read = all([self._transcript.write(each) for each in self._unread])  # noqa: C419 (write them all)
        if is_read:
            self._last, self._wrote_eos = token, is_eos  # such an EOS is one that the constraint names
            if score is not None:
                self._add_scores(score)
        self._go_on()
        return [token] if is_read else []

    def move(self) -> list[int]:
        """Make any move that is due, however long it takes, and return the tokens that it forces."""
        forced: list[int] = []
        while self.is_moving:
            forced += self.apply(self.find_move()).forced
        return forced

    def find_move(self, seconds: float | None = None, *, with_draft: bool = False) -> Move:
        """Given `seconds`, raise `TooSlow` sooner than take much longer, or wait for another thread."""
        assert self._cursor is not None
        cursor, room, prepared = self._cursor.copy(), self._transcript.room, self._prepared
        jumps = prepared.request.jump_forward
        with nullcontext() if seconds is None else cursor.briefly(seconds):
            for token in self._unread:
                cursor.follow(token)
            cursor.grant(room)
            forced = jump(cursor, prepared.encode, room) if jumps else []
            if cursor.is_exhausted or len(forced) >= room:
                return Move(cursor, forced, None)
            mask = self._mask_of(cursor)
            is_narrowed = not self._is_narrowed and cursor.is_near_end and cursor.budget_narrows
            move = Move(cursor, forced, mask, is_narrowed, cursor.forced_bytes() if jumps else b"")
            if self._drafter is None or not with_draft:
                return move
            last = forced[-1] if forced else self._last
            return move._replace(draft=self._drafter.draft(cursor, last, room - len(forced) - 1))

    def apply(self, move: Move) -> Move:
        """Return the move as it was made. If its text has changed the budget, another is due."""
        transcript, room = self._transcript, self._transcript.room - len(move.forced)
        self._cursor, self._unread, self._tail = move.cursor, [], move.tail
        self._forced += len(move.forced)
        for token in move.forced:
            transcript.write(token)
            self._last = token
        self.is_moving = transcript.room != room
        if self.is_moving:
            return move._replace(draft=())
        if move.cursor.is_exhausted or (self._is_complete and self._wrote_eos and not move.forced):
            self._finish(FinishReason.STOP)
        elif move.mask is None:
            is_whole = self._prepared.request.finish_in_budget and not transcript.is_cut_off
            self._is_narrowed |= is_whole
            self._finish(FinishReason.STOP if is_whole else FinishReason.LENGTH)
        else:
            self.mask = move.mask
            self._is_narrowed |= move.is_narrowed
        return move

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
        if transcript.has_stopped:
            self._finish(FinishReason.STOP_STRING)
        elif self._cursor is not None:
            self.is_moving = True
        elif transcript.room <= 0:
            self._finish(FinishReason.LENGTH)
        else:
            may_end = transcript.length >= prepared.request.min_tokens
            self.mask = prepared.free_mask if may_end else prepared.endless_mask

    def _finish(self, reason: FinishReason) -> None:
        if reason is FinishReason.STOP and not self._is_complete:
            raise RuntimeError("a mask let the output end before its match was complete")
        self.is_done = True
        self._transcript.close(reason, forced_tokens=self._forced, budget_narrowed=self._is_narrowed)
