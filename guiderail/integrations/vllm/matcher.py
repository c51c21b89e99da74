"""A cursor behind the interface that vLLM calls a grammar.

vLLM calls it on the scheduler's thread, where an exception would end the engine. So a failure allows only
the stop tokens and then refuses them, and vLLM ends that one request with an error.
"""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from guiderail.errors import TokenError
from guiderail.index.cursor import Cursor
from guiderail.index.mask import MaskWords
from guiderail.integrations.vllm.budget import AMPLE, Budget
from guiderail.vocabulary.vocabulary import Vocabulary

log = logging.getLogger(__name__)


class _Progress(NamedTuple):
    cursor: Cursor | None  # None after a failure
    depth: int = 0  # tokens taken
    is_ended: bool = False
    forced: Sequence[int] = ()  # what is left of a jump


class Matcher:
    def __init__(
        self,
        cursor: Cursor,
        vocabulary: Vocabulary,
        stop_ids: Collection[int],
        *,
        budget: Budget | None = None,
        drafts: int = 0,
        encode: Callable[[bytes], Sequence[int]] | None = None,
        may_stop_early: bool = False,
    ) -> None:
        """Follow one request.

        Args:
            stop_ids: The tokens at which vLLM stops.
            budget: Without it, any budget is the cursor's own.
            drafts: The most tokens that vLLM speculates on, and so rolls back.
            encode: Given this, forced text is jumped over, in these tokens.
            may_stop_early: Whether a stop token that the constraint names may come before the match is whole.
        """
        self._first = _Progress(cursor)
        self._places = deque([self._first], maxlen=drafts + 2)
        self._budget, self._drafts, self._encode = budget, drafts, encode
        self._stop_ids, self._may_stop_early = frozenset(stop_ids), may_stop_early
        known = [token for token in self._stop_ids if 0 <= token < len(vocabulary)]
        self._stops, self._other_eos = known, set(vocabulary.eos_ids) - self._stop_ids
        self._text_stops = [token for token in known if vocabulary.texts[token] is not None]

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        row = np.asarray(bitmask)[batch_index]
        try:
            self._fill(row)
        except Exception:
            log.exception("a constraint has no mask, so its request fails")
            self._places[-1] = self._places[-1]._replace(cursor=None)
            row.fill(0)
            _set(row, self._stops, True)

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        """Take all the tokens, or none."""
        places = self._follow(tokens, may_overrun=True)
        if len(places) == len(tokens):
            self._places += places
        return len(places) == len(tokens)

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        """Return as many of the first tokens as could be taken."""
        self._observe()
        return tokens[: len(self._follow(tokens, may_overrun=False))]

    def forced_tokens(self) -> list[int]:
        """Return a draft that is sure to be accepted."""
        with suppress(Exception):  # it comes again from `fill_bitmask`
            self._observe()
            return list(self._forced()[: self._drafts])
        return []

    def close_reasoning(self, rows: MaskWords) -> None:
        """Make this step's masks end the request's reasoning, if the budget can spare no more."""
        for row, token in zip(rows, self._budget.closing() if self._budget else (), strict=False):
            row.fill(0)
            _set(row, [token], True)

    def fitted_to_closing(self, draft: list[int]) -> list[int]:
        """Cut a draft where it leaves those masks. vLLM counts on a draft's fitting its masks."""
        pairs = enumerate(zip(draft, self._budget.closing() if self._budget else (), strict=False))
        return draft[: next((at for at, (drafted, due) in pairs if drafted != due), None)]

    def rollback(self, num_tokens: int) -> None:
        for _ in range(num_tokens):
            self._places.pop()

    def is_terminated(self) -> bool:
        return self._places[-1].is_ended

    def reset(self) -> None:
        self._places.clear()
        self._places.append(self._first)

    def _observe(self) -> None:
        if self._budget is not None:
            self._budget.observe(self._places[-1].depth)

    def _cursor(self, place: _Progress, *, overruns: bool = False) -> Cursor:
        """Reasoning can leave too little of a budget. The text then `overruns`, and ends with `length`."""
        if place.cursor is None:
            raise TokenError("the request has failed")
        cursor = place.cursor.copy()
        if self._budget is not None:
            cursor.grant(AMPLE if overruns else self._budget.room(place.depth))
        return cursor

    def _forced(self) -> Sequence[int]:
        place = self._places[-1]
        if self._encode is not None and not (place.forced or place.is_ended):
            forced = self._cursor(place).forced_tokens(self._encode)
            self._places[-1] = place._replace(forced=forced if self._stop_ids.isdisjoint(forced) else ())
        return self._places[-1].forced

    def _fill(self, row: MaskWords) -> None:
        self._observe()
        if forced := self._forced():
            row.fill(0)
            _set(row, forced[:1], True)
            return
        for overruns in (False, True):
            cursor = self._cursor(self._places[-1], overruns=overruns)
            cursor.fill_mask(row)
            if cursor.is_complete:
                _set(row, self._other_eos, False)
                _set(row, self._stops, True)
            else:
                _set(row, self._text_stops, False)
            if row.any():
                return
        raise TokenError("every token that could come next is one of the request's stop tokens")

    def _follow(self, tokens: list[int], *, may_overrun: bool) -> list[_Progress]:
        places = [self._places[-1]]
        try:
            for token in tokens:
                after = self._after(places[-1], token, overruns=False)
                if after is None and may_overrun:
                    after = self._after(places[-1], token, overruns=True)
                if after is None:
                    break
                places.append(after)
        except Exception:
            log.exception("a constraint cannot take a token")
        return places[1:]

    def _after(self, place: _Progress, token: int, *, overruns: bool) -> _Progress | None:
        if place.is_ended:
            return None
        is_stop = token in self._stop_ids
        try:
            cursor = self._cursor(place, overruns=overruns)
            if not (is_stop and cursor.is_complete):
                cursor.advance(token)
                if token in self._text_stops or (
                    is_stop and not (cursor.is_complete or self._may_stop_early)
                ):
                    return None  # vLLM would stop here, and call that a success
        except TokenError:
            return None
        return _Progress(
            cursor, place.depth + 1, is_stop, place.forced[1:] if token in place.forced[:1] else ()
        )


def _set(row: MaskWords, token_ids: Iterable[int], is_allowed: bool) -> None:
    words = row.view(np.uint32)
    for token in token_ids:
        bit = 1 << (token & 31)
        words[token >> 5] = words[token >> 5] & (0xFFFFFFFF ^ bit) | bit * is_allowed
