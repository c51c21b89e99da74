"""Finds where the output so far is a copy of earlier text, and so what it would copy next.

The search is by bytes, as a value is seldom cut into the same tokens between quotation marks as in a
sentence.
"""

from __future__ import annotations

import string
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from sampler_service.core.prepared import Prepared

_LENGTHS = 1, 2, 3, 5, 8, 13, 21  # of the output's ends that are looked for
_AHEAD = 32  # bytes that are tokenized to find one token
_MOST_STARTS = 256
_KINDS = {
    **dict.fromkeys(range(128, 256), ord("a")),
    **dict.fromkeys(string.ascii_lowercase.encode(), ord("a")),
    **dict.fromkeys(string.ascii_uppercase.encode(), ord("A")),
    **dict.fromkeys(string.digits.encode(), ord("0")),
}
_SHAPES = bytes(_KINDS.get(byte, byte) for byte in range(256))


class Copy(NamedTuple):
    """`shape` is what the guess's chance depends on, and holds no letter or digit of the text."""

    token: int
    shape: Hashable


class Trail(NamedTuple):
    """The output's last bytes, and the place in the text that they have been copying up to."""

    end: bytes = b""
    place: int = 0

    def then(self, data: bytes, place: int | None = None) -> Trail:
        return Trail((self.end + data)[-_LENGTHS[-1] :], self.place if place is None else place)


class Copier:
    """One sample's: its prompt, any source that it quotes from, and its own output."""

    def __init__(self, prepared: Prepared) -> None:
        self._prepared = prepared
        self._spelling = prepared.vocabulary.spelling
        self._tokens: dict[int, int] = {}  # by where they start in the text
        self._unread: list[int] = []

    @cached_property
    def _text(self) -> bytearray:
        text, source = bytearray(), (self._prepared.request.quote_from or "").encode()
        self._write(text, self._prepared.prompt)
        if source not in text:
            text += source + b"\n"
        self._given = len(text)
        return text

    @cached_property
    def _string_starts(self) -> list[int]:
        """The prompt's tokens that follow a quotation mark and begin a word, each once and in order."""
        prompt, size = self._prepared.prompt, len(self._prepared.vocabulary)
        spelled = [self._spelling(token) if token < size else b"" for token in prompt]
        pairs = zip(prompt[1:], pairwise(spelled), strict=True)
        starts = (token for token, (last, own) in pairs if last.endswith(b'"') and own[:1].isalnum())
        return [*dict.fromkeys(starts)][:_MOST_STARTS]

    def first_listed(self, allows: Callable[[int], bool]) -> int | None:
        """Return the first allowed token that begins a string in the prompt, as a schema's first key does."""
        return next(filter(allows, self._string_starts), None)

    def add(self, tokens: Iterable[int]) -> None:
        self._unread += tokens

    def guess(self, trail: Trail) -> tuple[Copy | None, int]:
        """Return what follows the longest match of the trail's end, and where. A later place wins a tie."""
        text, found, rank = self._text, -1, 0
        self._write(text, self._unread)
        self._unread.clear()
        for length in _LENGTHS:
            end = trail.end[-length:]
            at = text.find(end, max(trail.place - len(end), 0), -1)
            if at < 0 or at >= self._given:
                at = text.find(end, 0, -1)
            if at < 0 or len(end) < length:
                break
            found, rank = at + length, rank + 1
        if found < 0:
            return None, trail.place
        token = self._tokens.get(found)
        if token is None:
            ahead = bytes(text[found : found + _AHEAD]).decode(errors="ignore").encode()
            token = next(iter(self._prepared.encode(ahead)), None)
        word = trail.end.replace(b'"', b" ").rpartition(b" ")[2]
        around = bytes(word[:1] + text[found - 1 : found + 2]).translate(_SHAPES)
        return None if token is None else Copy(token, (min(rank, 4), found > self._given, around)), found

    def _write(self, text: bytearray, tokens: Iterable[int]) -> None:
        size = len(self._prepared.vocabulary)
        for token in tokens:
            self._tokens[len(text)] = token
            text += self._spelling(token) if token < size else b""
