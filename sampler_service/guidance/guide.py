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

A back end that sees the logits from before the mask has the guide *watch*. It then passes on what the model
wished for, to `take` and to `judge`. Once the guide `has_doubt`, the back end runs the scoring that `search`
returns, gives its outcome to `follow`, and goes on as usual, but takes each `planned` token as if it had
sampled it. So scores, budgets and usage need know nothing of the search.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from guiderail.constraints.quote import locate
from guiderail.index.cursor import Cursor
from guiderail.index.mask import MaskWords, has_token, pack
from guiderail.index.memory import TooSlow
from sampler_service.core.events import FinishReason, QuoteSpan, TokenScore
from sampler_service.core.metrics import MASKS
from sampler_service.core.prepared import Prepared
from sampler_service.guidance.drafts import FREE, Draft, Drafter, Habits, Spot, jump, spot_of
from sampler_service.guidance.loops import SPAN, Loops
from sampler_service.guidance.scoring import Scoring
from sampler_service.guidance.search.beams import Outcome, Search
from sampler_service.guidance.search.candidates import End
from sampler_service.guidance.search.lookback import AMPLE, Fork, Lookback
from sampler_service.guidance.search.overrules import Wish
from sampler_service.text.transcript import Transcript

_KNOWN, _COMPUTED = MASKS.labels("cache"), MASKS.labels("computed")
_DRAFT_SECONDS = 0.01


class Move(NamedTuple):
    cursor: Cursor
    forced: list[int]
    mask: MaskWords | None  # None if the output ends here
    fitting: MaskWords | None = None  # the part of the mask that the budget leaves, if it is not all
    spot: Spot = FREE
    is_loop: bool = False


class Guide:
    """It writes each token to the transcript, by way of its lookback, which knows what is left of the budget.

    Attributes:
        mask: The tokens that may be chosen now, unless it `is_moving` or `is_done`.
        healing: Until the first token is chosen, how that replaces the prompt's last.
        is_narrowed: The budget has refused a token that the model chose.
    """

    def __init__(
        self,
        prepared: Prepared,
        transcript: Transcript,
        habits: Habits | None = None,
        *,
        watches: bool = False,
    ) -> None:
        """With `habits`, it can draft."""
        request, index = prepared.request, prepared.index
        self.healing = prepared.healing
        self.mask = prepared.free_mask
        self.is_moving = self.is_done = self.is_narrowed = False
        self._prepared, self._transcript = prepared, transcript
        self._lookback = Lookback(prepared, transcript, watches=watches)
        self._plan: deque[int] = deque()  # a search's tokens that are still to be taken
        self._plan_ends_value = False
        self._ending: Callable[[], None] | None = None  # closes the transcript, once nothing is in doubt
        budget = transcript.room if request.finish_in_budget else None
        self._cursor = None if index is None else index.cursor(budget)
        self._unread: list[int] = []  # by the cursor
        self._drafter = Drafter(prepared, habits) if habits and request.jump_forward else None
        self._spot = FREE
        self._taken: list[int] = []  # by the cursor
        self._wrote_eos = False
        self._fitting: MaskWords | None = None
        self._behind_free: MaskWords | None = None  # the cursor's mask, while the model chooses how to begin
        self._is_beginning = False  # from then until it has begun
        # A caller who asks for a whole match within the budget gets one, even from a model that loops.
        self._loops = Loops(prepared) if request.stop_loops and (budget is None or index is None) else None
        self._is_repeating = False
        if request.scored_replies:
            self._finish(FinishReason.STOP)
        elif self.healing is None:
            self._go_on()
        else:
            self.mask, self._fitting = self.healing.allowed, self.healing.fitting

    @property
    def has_own_mask(self) -> bool:
        """Whether `mask` is one that no cursor would give, so that an engine must be handed it."""
        return self.healing is not None or self._is_beginning

    @property
    def is_watching(self) -> bool:
        """Whether `take` wants the model's wish."""
        return self._lookback.is_watched(self._lookback.place)

    @property
    def unjudged(self) -> int:
        """How many tokens, at the start of the last jump, await `judge`."""
        return self._lookback.unjudged

    @property
    def has_doubt(self) -> bool:
        return self._lookback.doubt is not None

    @property
    def planned(self) -> int | None:
        """The token to take next, if a search has chosen it."""
        return self._plan[0] if self._plan and has_token(self.mask, self._plan[0]) else None

    def refuses(self, token: int) -> bool:
        """Whether `take` would narrow `mask` in place of taking this token from it."""
        return any(
            mask is not None and not has_token(mask, token) for mask in (self._behind_free, self._fitting)
        )

    def take(self, token: int, score: TokenScore | None = None, wish: Wish | None = None) -> list[int]:
        """Go on by a token from `mask`, and return it if the model is to read it.

        If it `refuses` the token, another is due.
        """
        if self.refuses(token):
            self._plan.clear()
            self._narrow(token)
            return []
        lookback, fork = self._lookback, self._fork(token)
        self._behind_free, self._is_beginning = None, False
        is_eos = token in self._prepared.vocabulary.eos_ids
        if self._drafter and not self.healing:
            self._drafter.learn(self._spot, token, self.mask)
        if is_eos and self._is_complete:
            if self.is_watching:
                lookback.choose(token, [], wish, fork, None)
            self._finish(FinishReason.STOP)
            return []
        self._unread = [token] if self.healing is None else self.healing.rest_of(token)
        del self._unread[lookback.room :]  # a healed token's rest may be past the limit
        is_read = lookback.choose(token, self._unread, wish, fork, self.healing)
        self.healing = None
        if is_read:
            self._wrote_eos = is_eos  # such an EOS is one that the constraint names
            if self._drafter:
                self._drafter.add(self._unread)
            if score is not None:
                self._add_scores(score)
            if self._loops:
                self._loops.add(self._unread)
        if not self.has_doubt:
            self._go_on()
        return [token] if is_read else []

    def judge(self, wish: Wish | None) -> None:
        """Take what the model wished for in place of the first forced token that is `unjudged`."""
        self._lookback.judge(wish)
        if self._is_cut and not self.is_moving:
            self._run_out()
        else:
            self._close_if_settled()

    def search(self, generator: np.random.Generator) -> tuple[int, Scoring[Outcome]]:
        """Go back to where the value in doubt began. Return how many tokens the model is to forget."""
        lookback = self._lookback
        doubt = lookback.take_back()
        fork, self.healing = doubt.steps[0].fork, doubt.steps[0].healing
        assert fork is not None
        self._cursor, self.mask, self._fitting, self._spot, taken = fork
        del self._taken[taken:]
        if self._loops:
            self._loops.drop(sum(len(step.written) for step in doubt.steps))
        self.is_done = self._is_repeating = self._wrote_eos = False
        self._unread, self._ending = [], None
        room = self._prepared.budget.context - self._length
        count = sum(bool(step.written or step.healing) for step in doubt.steps)
        return count, Search(self._prepared, doubt, room, generator).run()

    def follow(self, outcome: Outcome) -> list[int]:
        """Plan to write what a search found. Return as much of that as the model will read."""
        is_whole, is_omitted = outcome.end is End.WHOLE, outcome.end is End.OMITTED
        self._lookback.conclude(
            outcome.doubt, is_whole=is_whole, is_omitted=is_omitted, is_wanted=outcome.is_wanted
        )
        self._plan, self._plan_ends_value = deque(outcome.tokens), is_whole
        read = outcome.tokens[: -1 if outcome.tokens[-1] in self._prepared.vocabulary.eos_ids else None]
        return read[: max(self._lookback.room, 0)]

    def watched_in(self, tokens: list[int]) -> list[int]:
        """Return after how many of some tokens that may come next it would be watching."""
        lookback, place, counts = self._lookback, self._lookback.place, []
        for count, token in enumerate(tokens if lookback.watches else (), 1):
            place = place.after(self._prepared.vocabulary.spelling(token))
            counts += [count] * lookback.is_watched(place)
        return counts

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
        cursor, room, prepared = self._cursor.copy(), self._lookback.room, self._prepared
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
                unlimited.grant(AMPLE)
                mask, fitting = self._mask_of(unlimited), mask
            return Move(cursor, forced, mask, fitting, spot_of(cursor) if self._drafter else FREE)

    @property
    def may_look_past_budget(self) -> bool:
        """Whether, when the budget is spent, one more token is chosen to see if the model would end there."""
        prepared = self._prepared
        has_place = self._length + self._lookback.room < prepared.budget.context
        is_budgeted = bool(prepared.request.finish_in_budget) and self._cursor is not None
        return is_budgeted and has_place and not self.is_narrowed

    def draft(self, worth: float) -> Draft | None:
        """Guess what comes next, if a pass that is saved is `worth` as much as feeding so many tokens."""
        if self._drafter is None or self.is_moving or self.is_done or self.healing or self._plan:
            return None
        cursor = self._cursor
        with suppress(TooSlow), nullcontext() if cursor is None else cursor.briefly(_DRAFT_SECONDS):
            room, reads_end = self._lookback.room - 1, self._lookback.may_doubt_end
            return self._drafter.draft(cursor, room, worth, reads_end=reads_end)
        return None

    def apply(self, move: Move) -> None:
        """If the move's text has changed the budget, another is due."""
        lookback, room = self._lookback, self._lookback.room - len(move.forced)
        self._taken += self._unread + move.forced
        self._cursor, self._unread, self._spot = move.cursor, [], move.spot
        lookback.force(move.forced)
        for token in move.forced:
            self._pass_planned(token)
        if self._drafter and move.forced:
            self._drafter.add(move.forced, is_forced=True)
        if self._loops:
            self._loops.add(move.forced)
        self._is_repeating = False
        self.is_moving = lookback.room != room and not self._is_cut
        if self.is_moving:
            return
        vocabulary = self._prepared.vocabulary
        if self._is_cut:
            self._run_out()
        elif move.cursor.is_exhausted and lookback.doubts_end and vocabulary.eos_ids and not self._wrote_eos:
            self.mask, self._fitting = pack(np.array(vocabulary.eos_ids), len(vocabulary)), None
        elif move.cursor.is_exhausted or (self._is_complete and self._wrote_eos and not move.forced):
            self._finish(FinishReason.STOP)
        elif move.is_loop:
            self._finish(FinishReason.LENGTH, "stop_loops")
        elif move.mask is None:
            self._run_out()
        else:
            self.mask, self._fitting = move.mask, move.fitting
            if self._prepared.answer_starts is not None and self._transcript.is_at_answer_start:
                self.mask, self._behind_free, self._is_beginning = self._prepared.free_mask, move.mask, True

    @property
    def _is_complete(self) -> bool:
        return self._cursor is None or self._cursor.is_complete

    @property
    def _is_cut(self) -> bool:
        """Whether the transcript takes no more tokens, as it has reached a stop or refused one at a limit."""
        return self._transcript.has_stopped or self._lookback.dropped > 0

    @property
    def _length(self) -> int:
        return self._transcript.length + self._lookback.held

    def _fork(self, token: int) -> Fork | None:
        """Return the state to go back to, if a search may choose another token in place of this one.

        A search's own tokens stand, but for one that ends a value, as that may also lead to the next key.
        """
        was_planned = self._pass_planned(token)
        if self._cursor is None or (was_planned and (self._plan or not self._plan_ends_value)):
            return None
        return Fork(self._cursor, self.mask, self._fitting, self._spot, len(self._taken))

    def _pass_planned(self, token: int) -> bool:
        """Return whether a token that is written was the plan's next. If not, the plan is dropped."""
        if self._plan and self._plan.popleft() == token:
            return True
        self._plan.clear()
        return False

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
        if self._is_cut:
            self._run_out()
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
        elif self._fitting is not None and self._lookback.room > 0:
            self.mask, self._fitting, self.is_narrowed = self._fitting, None, True
            self._lookback.stop_watching()  # the text is no longer the model's, and `is_narrowed` says so
        else:
            self._run_out()

    def _run_out(self) -> None:
        """End a reply that could have gone on, but has reached a stop or has no room left."""

        def close() -> None:
            if self._prepared.request.finish_in_budget and not self._transcript.is_cut_off:
                self.is_narrowed = True
                self._close(FinishReason.STOP)
            else:
                self._close(FinishReason.LENGTH, self._transcript.limit)

        self.is_done, self._ending = True, close
        self._close_if_settled()

    def _finish(self, reason: FinishReason, cut_by: str = "") -> None:
        self.is_done, self._ending = True, partial(self._close, reason, cut_by)
        self._close_if_settled()

    def _close_if_settled(self) -> None:
        """The guide may be ahead of the transcript, so a stop or a limit there overrides its ending."""
        if self._ending is None or self.unjudged or self.has_doubt:
            return
        self._lookback.stop_watching()
        if self._is_cut:
            del self._taken[self._transcript.length :]
        if self._transcript.has_stopped:
            self._close(FinishReason.STOP_STRING)
        elif self._lookback.dropped:
            self._close(FinishReason.LENGTH, self._transcript.limit)
        else:
            self._ending()

    def _close(self, reason: FinishReason, cut_by: str = "") -> None:
        if reason is FinishReason.STOP and not self._is_complete:
            raise RuntimeError("a mask let the output end before its match was complete")
        index, quotes = self._prepared.index, []
        if index is not None and index.source is not None:
            pieces = index.pieces(self._taken)
            spans = {each: QuoteSpan(each, *locate(each, index.source)) for each in set(pieces)}
            quotes = [spans[each] for each in pieces]
        self._transcript.close(
            reason, self._lookback.forced, self.is_narrowed, tuple(quotes), cut_by, self._lookback.overruled
        )


def _is_nearing_end(cursor: Cursor) -> bool:
    """Whether the last `SPAN` tokens were progress, as they are in a list that `minItems` makes long."""
    earlier = cursor.copy()
    earlier.rollback(SPAN)
    return cursor.need < earlier.need
