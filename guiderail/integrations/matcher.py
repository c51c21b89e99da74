"""Follows one request of another serving engine, such as vLLM or SGLang.

A `Cursor` knows the vocabulary's EOS tokens. An engine instead stops at tokens that each request chooses, and
calls any reply that ends with one a success. So a matcher allows a stop token only after a whole match.

Engines call a matcher on their scheduler's thread, where an exception would end every request. So when a mask
cannot be made, the matcher allows only a token that it will then refuse, and the engine ends that one request
with an error. Any other rank's matcher refuses that token too, so parallel ranks stay in step.
"""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Sequence
from itertools import chain

import numpy as np

from guiderail.errors import TokenError
from guiderail.index.cursor import Cursor
from guiderail.index.mask import MaskWords
from guiderail.vocabulary.vocabulary import Vocabulary

log = logging.getLogger(__name__)

AMPLE = 2**30  # A budget that never narrows a mask.


class Matcher:
    """Makes one request's masks and takes its tokens. Its answers depend only on the tokens and the budget.

    Attributes:
        taken: The tokens taken so far.
        is_ended: Whether the last of them is a stop token.
    """

    def __init__(
        self,
        cursor: Cursor,
        vocabulary: Vocabulary,
        stop_ids: Collection[int],
        *,
        may_stop_early: bool = False,
    ) -> None:
        """Take over a cursor, and its budget if it has one.

        Args:
            stop_ids: The tokens at which the engine stops.
            may_stop_early: Whether a stop token that the constraint names may come before the match is whole.
        """
        self.taken: list[int] = []
        self.is_ended = False
        self._cursor, self._budget = cursor, cursor.remaining
        self._may_stop_early = may_stop_early
        self._stop_ids = frozenset(token for token in stop_ids if 0 <= token < len(vocabulary))
        self._text_stops = [token for token in self._stop_ids if vocabulary.texts[token] is not None]
        self._other_eos = frozenset(vocabulary.eos_ids) - self._stop_ids
        # Usually the engine stops at the vocabulary's EOS tokens, and a cursor's mask needs no edit.
        self._has_own_stops = bool(self._text_stops) or self._stop_ids != frozenset(vocabulary.eos_ids)
        self._has_unread_stop = False  # The cursor does not read a stop token that follows a whole match.
        self._vocabulary = vocabulary

    def grant(self, budget: int) -> None:
        """Change the budget, if there is one, to this many tokens from the first, the stop token aside.

        A thought can leave too few. The text then overruns the budget, and the engine reports it as cut off.
        """
        if self._budget is not None:
            self._budget = budget
            self._restore_budget()

    def fill(self, row: MaskWords) -> None:
        """Write the allowed tokens to a row of int32, where token t is bit t % 32 of word t // 32."""
        cursor = self._cursor
        try:
            if self.is_ended:
                allow_only(row, self._stop_ids)
                return
            cursor.fill_mask(row)
            if self._has_own_stops or (self._budget is not None and cursor.is_near_end):
                self._adjust(row)
        except Exception:
            log.exception("a constraint has no mask, so its request fails")
            self._fail(row)

    def bar_stops(self, row: MaskWords) -> None:
        """Take the stop tokens out of a thought's mask, unless a reply with no answer is a match."""
        if not self._cursor.is_complete:
            bar(row, self._stop_ids)

    def cuts_off(self, token: int) -> bool:
        """Return whether a thought's token, or the last one taken, stops the reply before a whole match."""
        return token in self._stop_ids and not (self.is_ended or self._cursor.is_complete)

    def take(self, token: int) -> bool:
        """Take a token. Return False, and change nothing, if it is not allowed."""
        if self.is_ended:
            return False
        try:
            if token in self._stop_ids or token in self._other_eos:
                return self._take_special(token)
            if not (self._cursor.try_advance(token) or self._overrun(token)):
                return False
        except Exception:
            log.exception("a constraint cannot take a token")
            return False
        self.taken.append(token)
        return True

    def take_all(self, tokens: Sequence[int]) -> bool:
        """Take all of these tokens, or none."""
        for count, token in enumerate(tokens):
            if not self.take(token):
                self.rollback(count)
                return False
        return True

    def count_allowed(self, tokens: Sequence[int]) -> int:
        """Return how many of these tokens, from the first, the masks would allow. None is taken."""
        count = 0
        for token in tokens:
            if (self._budget is not None and not self._fits(token)) or not self.take(token):
                break
            count += 1
        self.rollback(count)
        return count

    def rollback(self, count: int) -> None:
        """Undo the last `count` tokens. It may be all of them."""
        if count:
            self._cursor.rollback(count - self._has_unread_stop)
            del self.taken[-count:]
            self.is_ended = self._has_unread_stop = False
            if self._budget is not None:
                self._restore_budget()

    def _fail(self, row: MaskWords) -> None:
        """Allow only one token that `take` refuses. If it refuses none, allow them all.

        A control token is best, as it shows no text. A stop token is the last resort, because SGLang ends a
        reply at its first token before it asks whether that token is allowed.
        """
        every = range(len(self._vocabulary))
        others = (token for token in chain(self._vocabulary.controls, every) if token not in self._stop_ids)
        for token in chain(others, self._stop_ids):
            if not self.take(token):
                allow_only(row, [token])
                return
            self.rollback(1)
        allow_only(row, every)

    def _restore_budget(self) -> None:
        if self._budget is not None:
            self._cursor.grant(max(self._budget - len(self.taken), 0))

    def _fits(self, token: int) -> bool:
        try:
            return token in self._stop_ids or self._cursor.allows(token)
        except Exception:  # `fill` reports it, if the text ever gets that far.
            return False

    def _adjust(self, row: MaskWords) -> None:
        """Put the request's stop tokens in the place of EOS, and lift a budget that leaves no way on."""
        if self._edit_stops(row):
            return
        try:
            self._cursor.grant(AMPLE)
            self._cursor.fill_mask(row)
        finally:
            self._restore_budget()
        if not self._edit_stops(row):
            raise TokenError("every token that could come next is one of the request's stop tokens")

    def _edit_stops(self, row: MaskWords) -> bool:
        """Allow the request's stop tokens only after a whole match. Return whether any token is left."""
        if self._cursor.is_complete:
            bar(row, self._other_eos)
            allow(row, self._stop_ids)
        elif self._text_stops:
            bar(row, self._text_stops)
        elif self._budget is None or not self._cursor.is_near_end:
            return True  # The mask is the cursor's own, and only a budget can leave that empty.
        return bool(row.any())

    def _overrun(self, token: int) -> bool:
        """Take a token if only the budget refuses it, as `_adjust` may allow one."""
        if self._budget is None:
            return False
        is_taken = False
        try:
            self._cursor.grant(AMPLE)
            is_taken = self._cursor.try_advance(token)
        finally:
            self._cursor.grant(max(self._budget - len(self.taken) - is_taken, 0))
        return is_taken

    def _take_special(self, token: int) -> bool:
        """Take a stop token or an EOS. Before the match is whole, the constraint must name it."""
        cursor, is_stop = self._cursor, token in self._stop_ids
        if cursor.is_complete:
            if not is_stop:
                return False
            self._has_unread_stop = True
        else:
            if token in self._text_stops or not (cursor.try_advance(token) or self._overrun(token)):
                return False
            if is_stop and not (cursor.is_complete or self._may_stop_early):
                cursor.rollback()
                self._restore_budget()
                return False
        self.taken.append(token)
        self.is_ended = is_stop
        return True


def allow(row: MaskWords, tokens: Iterable[int]) -> None:
    words = row.view(np.uint32)
    for token in tokens:
        words[token >> 5] |= 1 << (token & 31)


def bar(row: MaskWords, tokens: Iterable[int]) -> None:
    words = row.view(np.uint32)
    for token in tokens:
        words[token >> 5] &= 0xFFFFFFFF ^ 1 << (token & 31)


def allow_only(row: MaskWords, tokens: Iterable[int]) -> None:
    row.fill(0)
    allow(row, tokens)
