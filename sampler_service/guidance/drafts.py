"""Jumps over forced text, and guesses at the next few tokens, so that one forward pass can serve them all.

Between two jumps a constraint often leaves a choice that the model always makes the same way: the line break
after a comma, the indent, the first token of a held-back tail. A draft chains such guesses with the text that
each would force. It is fed as tentative tokens, and sampling then goes on as usual, each token from the
model's output at its own place, until one differs. So a draft changes the number of passes, never the text.

A guess is what the same sample last chose in the same context, which is the held-back tail if there is one
and otherwise the token before. Failing that, it is the tail's first token, as the tokenizer has it. Only
choices among few tokens are learned, so free text costs nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from guiderail.errors import ConstraintError
from guiderail.index.cursor import Cursor
from guiderail.index.mask import MaskWords, is_few
from guiderail.index.memory import TooSlow

LONGEST_DRAFT = 8
_LEAST_TRUST, _FIRST_TRUST, _MOST_TRUST = -2, 1, 3


def jump(cursor: Cursor, encode: Callable[[bytes], list[int]], most: int | None = None) -> list[int]:
    """Take the tokens that are forced, or the first `most` of them, and return them."""
    forced = cursor.forced_tokens(encode)[:most]
    for token in forced:
        cursor.advance(token)
    return forced


class _Guess(NamedTuple):
    token: int
    trust: int  # rises when it is right and falls when it is wrong; only above 0 is it worth a row


class Drafter:
    """One sample's. Use it from one thread at a time."""

    def __init__(self, encode: Callable[[bytes], list[int]]) -> None:
        self._encode = encode
        self._guesses: dict[int | bytes, _Guess] = {}

    def learn(self, context: int | bytes, token: int, mask: MaskWords) -> None:
        """Take note that `token` was chosen from `mask`."""
        if not is_few(mask):
            return
        old = self._guesses.get(context)
        if old is None:
            self._guesses[context] = _Guess(token, _FIRST_TRUST)
        elif old.token == token:
            self._guesses[context] = _Guess(token, min(old.trust + 1, _MOST_TRUST))
        elif mask[old.token >> 5] >> (old.token & 31) & 1:  # if it was masked, it was not proved wrong
            self._guesses[context] = _Guess(token, max(old.trust - 1, _LEAST_TRUST))

    def draft(self, cursor: Cursor, last: int, room: int) -> list[int]:
        """Return up to `room` tokens that may follow `last`, which `cursor` has taken."""
        ahead, tokens, most = cursor.copy(), [last], min(room, LONGEST_DRAFT)
        with suppress(ConstraintError, TooSlow):  # on a path that the output may never take
            while len(tokens) <= most and (guess := self._guess(ahead, tokens[-1])) is not None:
                ahead.advance(guess)
                forced = jump(ahead, self._encode)
                if ahead.is_exhausted:  # nothing is sampled after these, so the model need not read them
                    break
                tokens += [guess, *forced]
        return tokens[1 : most + 1]

    def _guess(self, cursor: Cursor, last: int) -> int | None:
        tail = cursor.forced_bytes()
        known = self._guesses.get(tail or last)
        guesses = [known.token] if known and known.trust > 0 else []
        if tail and (guesses or known is None):
            guesses += self._encode(tail)[:1]
        return next(filter(cursor.allows, guesses), None)
