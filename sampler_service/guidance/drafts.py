"""Jumps over forced text, and guesses the next few tokens, so that one forward pass can serve them all.

This is speculative decoding without a draft model. A draft is fed to the model as tentative tokens. Sampling
then goes on as usual, each token from the model's output at its own position, until one differs from the
draft. So a draft changes the number of passes, and never the text.

A draft is a chain of guesses. Each is allowed by the constraint and is followed by the text that it forces,
so one pass can finish a value and write the next key. There are five kinds of guess:

    a copy    the token that follows the output's last bytes in the prompt, the source or the output itself
    a tail    the first token of the forced text that `Cursor.forced_tokens` held back
    a habit   the punctuation that was last chosen in the same context, such as an indent or a closing mark
    an ending a copy's full stop or question mark, as one token with the habit that closes a string
    a name    where a string has few beginnings, as a key has, the first of them in the prompt

How often each guess is right is counted as the output is written, whether or not the guess was fed. A draft
grows for as long as that pays. A right guess saves its sample a pass, and a wrong one wastes the work of
feeding its tokens and all those after it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from cachetools import LRUCache

from guiderail.errors import ConstraintError
from guiderail.index.cursor import Cursor
from guiderail.index.mask import MaskWords, has_token
from guiderail.index.memory import TooSlow
from sampler_service.core.prepared import Prepared
from sampler_service.guidance.copies import Copier, Trail

# Together with the token before it, a draft must fit in the scheduler's `_SHORT_FEED`. It is then fed at
# once, and does not wait for a share of the step's allowance for prompts.
LONGEST_DRAFT = 15
# The most counts that `Habits` keeps, and the most habits.
_KEPT = 20_000
# Counts decay, so that each reflects about this many of its latest tries.
_MEMORY = 32
# The chance that each kind of guess is right, before anything has been counted.
_FIRST_CHANCES = {"copy": 0.4, "tail": 0.9, "habit": 0.5, "ending": 0.3, "name": 0.5}
_SENTENCE_ENDS = b".?!"
# This tests whether some bytes are all whitespace or JSON punctuation, which this module calls marks.
_IS_MARKS = re.compile(rb'[\s"{}\[\],:]+').fullmatch


def jump(cursor: Cursor, encode: Callable[[bytes], list[int]], most: int | None = None) -> list[int]:
    """Advance the cursor over the tokens that are forced, or the first `most` of them, and return them."""
    forced = cursor.forced_tokens(encode)[:most]
    for token in forced:
        cursor.advance(token)
    return forced


class Spot(NamedTuple):
    """What guessing needs to know about a cursor's state.

    Attributes:
        mask: The hash from the state's mask signature.
        is_few: Whether the mask allows few tokens.
        tail: The forced bytes that a jump has held back.
    """

    mask: int = 0
    is_few: bool = False
    tail: bytes = b""


# The spot of an output that has no constraint.
FREE = Spot()


def spot_of(cursor: Cursor | None) -> Spot:
    return FREE if cursor is None else Spot(*cursor.mask_signature, cursor.forced_bytes())


class Draft(NamedTuple):
    """The tokens to feed tentatively.

    Attributes:
        broad_choices: Each count n such that, after the first n tokens, the mask allows many tokens and not
            just a few.
        guesses: For each guess, the count of tokens up to the end of what it forces, and the chance that it
            and all before it are right.
    """

    tokens: list[int]
    broad_choices: list[int]
    guesses: list[tuple[int, float]]


class _Guess(NamedTuple):
    """A guessed token. `keys` holds the kind of guess, then the keys of its counts, most general first."""

    token: int
    keys: tuple[Hashable, ...]


class Habits:
    """What all requests so far have shown about the model's choices. Use it from one thread only.

    Requests share it, so it holds only counts and punctuation, and none of their text.

    Attributes:
        marks: The punctuation token that was last chosen in each context (see `Drafter._context`), and in
            each pair of a context and a field.
    """

    def __init__(self) -> None:
        self.marks: LRUCache[Hashable, int] = LRUCache(_KEPT)
        # The hits and the tries for each key of a guess.
        self._counts: dict[Hashable, tuple[float, float]] = {}

    def chance(self, guess: _Guess) -> float:
        """Return the estimated probability that a guess is right.

        Each count takes the estimate from the more general one before it as a prior that is worth one try. So
        a context that has seldom been seen falls back on what is known of similar ones.
        """
        chance = _FIRST_CHANCES[str(guess.keys[0])]
        for key in guess.keys[1:]:
            hits, tries = self._counts.get(key, (0.0, 0.0))
            chance = (hits + chance) / (tries + 1)
        return chance

    def count(self, guess: _Guess, is_hit: bool) -> None:
        """Record whether a guess was right, under each of its keys."""
        if len(self._counts) > _KEPT:
            self._counts.clear()
        for key in guess.keys[1:]:
            hits, tries = self._counts.get(key, (0.0, 0.0))
            kept = 1 - 1 / _MEMORY
            self._counts[key] = hits * kept + is_hit, tries * kept + 1


class Drafter:
    """Makes the drafts for one sample. Use it only on the thread that owns its `habits`.

    It stops learning while no drafts are asked of it, so that it then costs almost nothing.
    """

    def __init__(self, prepared: Prepared, habits: Habits) -> None:
        self._encode, self._vocabulary, self._habits = prepared.encode, prepared.vocabulary, habits
        self._copier, self._trail = Copier(prepared), Trail()
        # A hash of the last forced tokens. In a JSON object those are a key, so this tells which field is
        # being written. Before any, it tells the constraints apart.
        self._field = id(prepared.index)
        self._is_greedy = prepared.request.sampling.temperature < 0.3
        # How many tokens have been chosen since a draft was last asked for. It starts high enough that
        # learning is off.
        self._unasked = LONGEST_DRAFT + 1

    def add(self, tokens: list[int], *, is_forced: bool = False) -> None:
        """Record the output's next tokens. `is_forced` says that they were jumped over, and not sampled."""
        self._copier.add(tokens)
        self._trail = self._trail.then(self._spelled(tokens))
        self._field = hash(tuple(tokens)) if is_forced else self._field

    def learn(self, spot: Spot, token: int, mask: MaskWords) -> None:
        """Score a spot's guesses against the `token` that was chosen from `mask`. Call it before `add`."""
        self._unasked += 1
        if self._unasked > LONGEST_DRAFT + 1:
            return
        guesses, place = self._guesses(spot, self._trail, self._field, partial(has_token, mask))
        self._trail = self._trail._replace(place=place)
        for guess in guesses:
            self._habits.count(guess, guess.token == token)
        spelling = self._vocabulary.spelling(token)
        if not spot.is_few and spelling[1:2] == b'"' and spelling[:1] in _SENTENCE_ENDS:
            spelling = spelling[1:]
            token = next(iter(self._encode(spelling)), token)
        if spot is not FREE and _IS_MARKS(spelling) and (spot.is_few or spelling.strip(b" ,:")):
            context = self._context(spot, self._trail)
            self._habits.marks[context] = self._habits.marks[context, self._field] = token

    def draft(self, cursor: Cursor | None, room: int, worth: float, *, reads_end: bool = False) -> Draft:
        """Return up to `room` tokens that are likely to come next. The cursor is left unchanged.

        `worth` is how many fed tokens cost as much as the pass that a right guess saves. Nothing is sampled
        after a text's last tokens, so they are left out, unless `reads_end` says that the model's output
        after them is needed.
        """
        ahead, trail, field = cursor and cursor.copy(), self._trail, self._field
        tokens: list[int] = []
        chances = []
        broad_choices, chance, self._unasked = [], 1.0, 0
        # These errors only end the draft, since they arise on a path that the output may never take.
        with suppress(ConstraintError, TooSlow):
            while True:
                spot = spot_of(ahead)
                broad_choices += [len(tokens)] * (not spot.is_few)
                guesses, place = self._guesses(spot, trail, field, None if ahead is None else ahead.allows)
                best = max(guesses, key=self._habits.chance, default=None)
                if best is None or best.token in self._vocabulary.eos_ids:
                    break
                chance *= self._habits.chance(best)
                step = [best.token]
                if ahead is not None:
                    ahead.advance(best.token)
                    step += jump(ahead, self._encode)
                    if ahead.is_exhausted and not reads_end:
                        break
                # Stop once the expected saving is no more than the expected waste, or the draft would be too
                # long.
                if chance * worth <= (1 - chance) * len(step) or len(tokens + step) > min(
                    room, LONGEST_DRAFT
                ):
                    break
                tokens += step
                chances.append((len(tokens), chance))
                trail, field = (
                    trail.then(self._spelled(step), place),
                    hash(tuple(step[1:])) if step[1:] else field,
                )
        return Draft(tokens, broad_choices, chances)

    def _guesses(
        self, spot: Spot, trail: Trail, field: int, allows: Callable[[int], bool] | None
    ) -> tuple[list[_Guess], int]:
        """Return the allowed guesses at a spot, and the offset in the text that a copy comes from."""
        copy, place = self._copier.guess(trail)
        context, shape = self._context(spot, trail), None if spot.tail or copy is None else copy.shape
        habit = self._habits.marks.get((context, field), self._habits.marks.get(context))
        found: list[tuple[str, int | None, Hashable]] = [("habit", habit, shape)]
        if spot.tail:
            found.append(("tail", next(iter(self._encode(spot.tail)), None), None))
        elif copy is not None:
            found.append(("copy", copy.token, shape))
            found.append(("ending", self._ending(copy.token, habit), shape))
        if spot.is_few and context[1] == b'"' and allows is not None and not spot.tail:
            found.append(("name", self._copier.first_listed(allows), None))
        guesses = []
        for kind, token, detail in found:
            general = kind, self._is_greedy, spot is FREE, spot.is_few, bool(spot.tail), context[1]
            keys = kind, general, (general, detail), (general, detail, context, field)
            if token is not None and (allows is None or allows(token)):
                guesses.append(_Guess(token, keys))
        return guesses, place

    def _ending(self, copy: int, habit: int | None) -> int | None:
        """Return the token that ends both a sentence and its string, if the two tokens would do so."""
        stop = self._vocabulary.spelling(copy)[:1] if copy < len(self._vocabulary) else b""
        mark = b"" if habit is None else self._vocabulary.spelling(habit)
        if not (stop and stop in _SENTENCE_ENDS and mark.startswith(b'"')):
            return None
        token = next(iter(self._encode(stop + mark)), None)
        return None if token == copy else token

    def _context(self, spot: Spot, trail: Trail) -> tuple[int, bytes]:
        """Return the key under which a habit is kept: the mask's hash, and the last byte if that matters.

        A quotation mark, an opening bracket or a newline always matters. Other punctuation and spaces matter
        only if few tokens are allowed. Any other byte is left out, so the key holds none of the request's
        text.
        """
        last = trail.end[-1:]
        return spot.mask, last if last in b'"{[\n' or (spot.is_few and _IS_MARKS(last)) else b""

    def _spelled(self, tokens: Iterable[int]) -> bytes:
        return b"".join(map(self._vocabulary.spelling, tokens))
