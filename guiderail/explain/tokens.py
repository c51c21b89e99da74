"""The tokens that an index allows: along a given text, and along random matches."""

from __future__ import annotations

import random
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from guiderail.index.cursor import Cursor
from guiderail.index.index import Index

_SPARE_TOKENS = 30  # a sample may be this much longer than the shortest match
_STOP_CHANCE = 0.2


@dataclass(frozen=True)
class Allowed:
    """A state's tokens: how many there are, some of them, and whether EOS is allowed too."""

    count: int
    examples: list[int]
    eos: bool


@dataclass(frozen=True)
class Step:
    """What is allowed after `offset` bytes of a text, and the token taken. The last step takes none."""

    offset: int
    allowed: Allowed
    token_id: int | None


class Visit(NamedTuple):
    """A cursor after `offset` bytes of a text, and the token and the place that it came by."""

    cursor: Cursor
    offset: int
    token_id: int | None = None
    before: Visit | None = None


class Explorer:
    """Reads an index's masks for people. It shows up to `shown` tokens of each."""

    def __init__(self, index: Index, shown: int) -> None:
        self.index = index
        self._shown = shown
        vocabulary = index.vocabulary
        self._tokens = [token or b"" for token in vocabulary.texts]
        if index.automaton.has_tokens:
            self._tokens = list(map(vocabulary.spelling, range(len(vocabulary))))
        self._ids: dict[bytes, list[int]] = defaultdict(list)
        for token_id, token in enumerate(self._tokens):
            self._ids[token].append(token_id)
        self._longest = max(map(len, self._tokens))

    def allowed(self, cursor: Cursor) -> Allowed:
        token_ids = self._text_ids(cursor)
        shown = min(self._shown, len(token_ids))
        examples = [token_ids[number * len(token_ids) // shown] for number in range(shown)]
        return Allowed(len(token_ids), examples, cursor.is_complete)

    def _text_ids(self, cursor: Cursor) -> list[int]:
        ends = self.index.vocabulary.eos_ids if cursor.is_complete else ()
        return [each for each in cursor.allowed_ids() if self._tokens[each] and each not in ends]

    def follow(self, data: bytes) -> Visit:
        """Spell `data` in allowed tokens, the longest first: as a match, or else as far as it can be."""
        furthest = Visit(self.index.cursor(), 0)
        pending, seen = [furthest], set()
        while pending:
            cursor, offset, *_ = place = pending.pop()
            if offset == len(data) and cursor.is_complete:
                return place
            furthest = place if offset > furthest.offset else furthest
            for end in range(offset + 1, min(len(data), offset + self._longest) + 1):
                for token_id in filter(cursor.allows, self._ids.get(data[offset:end], ())):
                    after = cursor.copy()
                    after.advance(token_id)
                    if (key := (end, after.state_key, after.is_finished)) not in seen:
                        seen.add(key)
                        pending.append(Visit(after, end, token_id, place))
        return furthest

    def steps(self, data: bytes) -> list[Step]:
        """Follow `data`, to its end or to where no token fits."""
        steps, token_id = [], None
        place: Visit | None = self.follow(data)
        while place is not None:
            steps.append(Step(place.offset, self.allowed(place.cursor), token_id))
            token_id, place = place.token_id, place.before
        return steps[::-1]

    def allowed_after(self, data: bytes) -> Allowed | None:
        """Return what may follow `data`, or None if allowed tokens do not spell it."""
        place = self.follow(data)
        return self.allowed(place.cursor) if place.offset == len(data) else None

    def samples(self, count: int, seed: int) -> list[str]:
        """Return up to `count` different matches."""
        rng = random.Random(seed)
        found: dict[str, None] = {}
        for _ in range(4 * count):
            if len(found) < count:
                found[self._sample(rng)] = None
        return list(found)

    def _sample(self, rng: random.Random) -> str:
        cursor = self.index.cursor(max_tokens=self.index.min_tokens + _SPARE_TOKENS)
        text = b""
        while not (cursor.is_complete and text and rng.random() < _STOP_CHANCE):
            # Drawing the first byte first gives a closing quote a fair chance against 50,000 words.
            by_first_byte: dict[int, list[int]] = {}
            for token_id in self._text_ids(cursor):
                by_first_byte.setdefault(self._tokens[token_id][0], []).append(token_id)
            if not by_first_byte:
                break
            readable = [byte for byte in by_first_byte if 0x20 <= byte < 0x7F]
            token_id = rng.choice(by_first_byte[rng.choice(readable or list(by_first_byte))])
            cursor.advance(token_id)
            text += self._tokens[token_id]
        return text.decode(errors="replace")  # a tag may take any tokens
