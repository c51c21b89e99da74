"""Guesses at a guided sample's next few draws, so that one forward pass can serve them all.

Between two jumps a constraint often leaves a choice that the model always makes the same way: the line break
after a comma, the indent, the spelling of a held-back tail. A draft chains such guesses with the text that
each would force. It is fed as tentative tokens, and the draws then go on as usual, each from the model's
output at its own place, until one differs. So a draft changes the number of passes, and never the text.

A guess is what the same sample last drew in the same context, which is the held-back tail if there is one
and otherwise the token before. Failing that, it is the tail's first token, as the tokenizer spells it. Only
draws among few tokens are learned, so free text costs nothing.
"""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guiderail.errors import ConstraintError
from guiderail.index.cursor import Cursor
from sampler_service.guidance.moves import jump
from sampler_service.text.preparation import Plan

LONGEST_DRAFT = 8
_NARROW_SHARE = 4  # a mask is narrow if no more than a quarter of its words allow anything
_LEAST_TRUST, _FIRST_TRUST, _MOST_TRUST = -2, 1, 3


class _Guess(NamedTuple):
    token: int
    trust: int  # rises when it is right and falls when it is wrong; only above 0 is it worth a row


class Drafter:
    """One sample's. Use it from one thread at a time."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._guesses: dict[int | bytes, _Guess] = {}

    def learn(self, context: int | bytes, token: int, mask: NDArray[np.int32]) -> None:
        """Take note that `token` was drawn from `mask`."""
        if np.count_nonzero(mask) * _NARROW_SHARE > len(mask):
            return
        old = self._guesses.get(context)
        if old is None:
            self._guesses[context] = _Guess(token, _FIRST_TRUST)
        elif old.token == token:
            self._guesses[context] = _Guess(token, min(old.trust + 1, _MOST_TRUST))
        elif mask[old.token >> 5] >> (old.token & 31) & 1:  # if it was masked, it was not proved wrong
            self._guesses[context] = _Guess(token, max(old.trust - 1, _LEAST_TRUST))

    def has_guess(self, context: int | bytes) -> bool:
        guess = self._guesses.get(context)
        return guess is not None and guess.trust > 0

    def draft(self, cursor: Cursor, last: int, room: int) -> list[int]:
        """Return up to `room` tokens that may follow `last`, which `cursor` has taken. It can take long."""
        assert self._plan.opened is not None
        ahead, tokens, most = cursor.copy(), [last], min(room, LONGEST_DRAFT)
        with suppress(ConstraintError):  # a limit, on a path that the output may never take
            while len(tokens) <= most and (guess := self._guess(ahead, tokens[-1])) is not None:
                ahead.advance(guess)
                forced = jump(self._plan, ahead)
                if ahead.is_exhausted:  # nothing is drawn after these, so the model need not read them
                    break
                tokens += [guess, *forced]
                self._plan.opened.mask(ahead.mask_key)  # no pass of its own will hide this fetch
        return tokens[1 : most + 1]

    def _guess(self, cursor: Cursor, last: int) -> int | None:
        tail = cursor.forced_bytes()
        context = tail or last
        guesses = [self._guesses[context].token] if self.has_guess(context) else []
        if tail and (guesses or context not in self._guesses):
            guesses += self._plan.speller.encode(tail)[:1]
        return next(filter(cursor.allows, guesses), None)
