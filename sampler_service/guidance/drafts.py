"""Jumps over forced text, and guesses at the next few tokens, so that one forward pass can serve them all.

A draft is fed as tentative tokens. Sampling then goes on as usual, each token from the model's output at its
own place, until one differs. So a draft changes the number of passes, never the text. It chains guesses, each
allowed by the constraint and followed by the text that it forces, so one pass can finish a value and the next
key. There are three kinds of guess:

    a copy    what follows the output's last bytes in the prompt, the source or the output itself
    a tail    the first token of forced text that is held back
    a habit   the punctuation that was last chosen under the same mask, such as an indent or a closing mark

Each guess's chance is counted as the output is written, whether or not it was fed. A draft is as long as
pays: a right guess saves its row a pass, and a wrong one wastes its tokens and all those after it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import NamedTuple

from cachetools import LRUCache

from guiderail.errors import ConstraintError
from guiderail.index.cursor import Cursor
from guiderail.index.mask import MaskWords, has_token
from guiderail.index.memory import TooSlow
from sampler_service.core.prepared import Prepared
from sampler_service.guidance.copies import Copier, Trail

LONGEST_DRAFT = 15  # so that with the token before it, it is still a short feed
_KEPT = 20_000  # counts, and habits
_MEMORY = 32  # a count follows about so many of its last tries
_FIRST_CHANCES = {"copy": 0.4, "tail": 0.9, "habit": 0.5}
_IS_MARKS = re.compile(rb'[\s"{}\[\],:]+').fullmatch


def jump(cursor: Cursor, encode: Callable[[bytes], list[int]], most: int | None = None) -> list[int]:
    """Take the tokens that are forced, or the first `most` of them, and return them."""
    forced = cursor.forced_tokens(encode)[:most]
    for token in forced:
        cursor.advance(token)
    return forced


class Spot(NamedTuple):
    """What guesses go by in a state: its mask, whether that allows few tokens, and its held-back text."""

    mask: int = 0
    is_few: bool = False
    tail: bytes = b""


FREE = Spot()


def spot_of(cursor: Cursor | None) -> Spot:
    return FREE if cursor is None else Spot(*cursor.mask_signature, cursor.forced_bytes())


class Draft(NamedTuple):
    """After each of `broad_choices` of the tokens, the next is one of many."""

    tokens: list[int]
    broad_choices: list[int]


class _Guess(NamedTuple):
    """`keys` name its counts, from its kind to the most particular."""

    token: int
    keys: tuple[Hashable, ...]


class Habits:
    """What all requests have shown of the model. It holds counts and punctuation, and none of their text.

    It is for one thread.
    """

    def __init__(self) -> None:
        self.marks: LRUCache[Hashable, int] = LRUCache(_KEPT)
        self._counts: dict[Hashable, tuple[float, float]] = {}  # hits and tries

    def chance(self, guess: _Guess) -> float:
        """Each count starts from the more general one before it."""
        chance = _FIRST_CHANCES[str(guess.keys[0])]
        for key in guess.keys[1:]:
            hits, tries = self._counts.get(key, (0.0, 0.0))
            chance = (hits + chance) / (tries + 1)
        return chance

    def count(self, guess: _Guess, is_hit: bool) -> None:
        if len(self._counts) > _KEPT:
            self._counts.clear()
        for key in guess.keys[1:]:
            hits, tries = self._counts.get(key, (0.0, 0.0))
            kept = 1 - 1 / _MEMORY
            self._counts[key] = hits * kept + is_hit, tries * kept + 1


class Drafter:
    """One sample's, for the thread of its `habits`. It rests while no draft is asked of it."""

    def __init__(self, prepared: Prepared, habits: Habits) -> None:
        self._encode, self._vocabulary, self._habits = prepared.encode, prepared.vocabulary, habits
        self._copier, self._trail = Copier(prepared), Trail()
        self._field = 0  # a hash of the last jump, which in a record is a key
        self._is_greedy = prepared.request.sampling.temperature < 0.3
        self._unasked = LONGEST_DRAFT + 1  # choices since a draft was asked for

    def add(self, tokens: list[int], *, is_forced: bool = False) -> None:
        """Take note of the output's next tokens."""
        self._copier.add(tokens)
        self._trail = self._trail.then(self._spelled(tokens))
        self._field = hash(tuple(tokens)) if is_forced else self._field

    def learn(self, spot: Spot, token: int, mask: MaskWords) -> None:
        """Take note that `token` was chosen from `mask`. Call it before `add`."""
        self._unasked += 1
        if self._unasked > LONGEST_DRAFT + 1:
            return
        guesses, place = self._guesses(spot, self._trail, self._field)
        self._trail = self._trail._replace(place=place)
        for guess in guesses:
            if has_token(mask, guess.token):  # if it was masked, it was not proved wrong
                self._habits.count(guess, guess.token == token)
        spelling = self._vocabulary.spelling(token)
        if spot is not FREE and _IS_MARKS(spelling) and (spot.is_few or spelling.strip(b" ,:")):
            self._habits.marks[self._context(spot, self._trail)] = token

    def draft(self, cursor: Cursor | None, room: int, worth: float, *, reads_end: bool = False) -> Draft:
        """Return up to `room` tokens that may come next. `worth` is as in `Guide.draft`.

        Nothing is sampled after a text's last tokens, so they are left out, unless the model `reads_end`.
        """
        ahead, trail, field = cursor and cursor.copy(), self._trail, self._field
        tokens: list[int] = []
        broad_choices, chance, self._unasked = [], 1.0, 0
        with suppress(ConstraintError, TooSlow):  # on a path that the output may never take
            while True:
                spot = spot_of(ahead)
                broad_choices += [len(tokens)] * (not spot.is_few)
                guesses, place = self._guesses(spot, trail, field)
                allowed = [each for each in guesses if ahead is None or ahead.allows(each.token)]
                best = max(allowed, key=self._habits.chance, default=None)
                if best is None or best.token in self._vocabulary.eos_ids:
                    break
                chance *= self._habits.chance(best)
                step = [best.token]
                if ahead is not None:
                    ahead.advance(best.token)
                    step += jump(ahead, self._encode)
                    if ahead.is_exhausted and not reads_end:
                        break
                if chance * worth <= (1 - chance) * len(step) or len(tokens + step) > min(
                    room, LONGEST_DRAFT
                ):
                    break
                tokens += step
                trail, field = (
                    trail.then(self._spelled(step), place),
                    hash(tuple(step[1:])) if step[1:] else field,
                )
        return Draft(tokens, broad_choices)

    def _guesses(self, spot: Spot, trail: Trail, field: int) -> tuple[list[_Guess], int]:
        """Return the guesses, allowed or not, and the place that a copy would come from."""
        copy, place = self._copier.guess(trail)
        context, shape = self._context(spot, trail), None if spot.tail or copy is None else copy.shape
        found: list[tuple[str, int | None, Hashable]] = [("habit", self._habits.marks.get(context), shape)]
        if spot.tail:
            found.append(("tail", next(iter(self._encode(spot.tail)), None), None))
        elif copy is not None:
            found.append(("copy", copy.token, shape))
        guesses = []
        for kind, token, detail in found:
            general = kind, self._is_greedy, spot is FREE, spot.is_few, bool(spot.tail), context[1]
            keys = kind, general, (general, detail), (general, detail, context, field)
            guesses += [] if token is None else [_Guess(token, keys)]
        return guesses, place

    def _context(self, spot: Spot, trail: Trail) -> tuple[int, bytes]:
        """The mask, and the output's last mark or space, where that bears on what follows."""
        last = trail.end[-1:]
        return spot.mask, last if last in b'"{[\n' or (spot.is_few and _IS_MARKS(last)) else b""

    def _spelled(self, tokens: Iterable[int]) -> bytes:
        return b"".join(map(self._vocabulary.spelling, tokens))
