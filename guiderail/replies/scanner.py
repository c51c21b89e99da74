"""Text that arrives in pieces, for readers that are written as if they had it all.

Each method is a generator that yields while it waits for more text, so a reader is ordinary code with
`yield from`, and reads the same parts however the text is cut.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Generator
from typing import TypeAlias, TypeVar

Result = TypeVar("Result")
Reading: TypeAlias = Generator[None, None, Result]

SPACE = re.compile(r"[ \t\r\n]+")


class Misread(Exception):
    """The text leaves the format, or ends, where the argument was expected."""


class Scanner:
    """Holds only what has not been read.

    Attributes:
        is_closed: No more text will come.
        is_parted: What comes next cannot complete a word that the text so far has begun.
    """

    def __init__(self) -> None:
        self.is_closed = self.is_parted = False
        self._text = ""
        self._at = self._dropped = 0

    @property
    def position(self) -> int:
        """Characters read so far."""
        return self._dropped + self._at

    def add(self, text: str) -> None:
        self._text, self._dropped, self._at = self._text[self._at :] + text, self.position, 0

    def skip(self, count: int) -> None:
        self._at += count

    def next_character(self) -> Reading[str]:
        """Return it, unread; or "" at the end."""
        while self._at == len(self._text) and not self.is_closed:
            yield
        return self._text[self._at : self._at + 1]

    def peek(self, words: Collection[str]) -> Reading[str | None]:
        """Return the longest of `words` that comes next, unread."""
        while not self.is_closed and any(self._is_begun(word, self._at) for word in words):
            yield
        return max((word for word in words if self._text.startswith(word, self._at)), key=len, default=None)

    def take(self, words: Collection[str]) -> Reading[str | None]:
        word = yield from self.peek(words)
        self._at += len(word or "")
        return word

    def expect(self, *words: str) -> Reading[str]:
        if (word := (yield from self.take(words))) is None:
            raise Misread(" or ".join(map(repr, list(dict.fromkeys(words))[:3])))
        return word

    def run(self, pattern: re.Pattern[str], send: Callable[[str], None]) -> Reading[None]:
        """Pass on the characters that come next, for as long as `pattern`, a repeated class, matches."""
        while (yield from self.next_character()) and (found := pattern.match(self._text, self._at)):
            self._at = found.end()
            send(found[0])

    def look(self, pattern: re.Pattern[str]) -> Reading[str]:
        """Return what `run` would pass on, unread."""
        while True:
            found = pattern.match(self._text, self._at)
            if self.is_closed or (found.end() if found else self._at) < len(self._text):
                return found[0] if found else ""
            yield

    def until(self, words: Collection[str], send: Callable[[str], None]) -> Reading[str | None]:
        """Pass on the text before the first of `words` to be whole, and return that one unread."""
        longest = max(map(len, words), default=0)
        while True:
            text, at = self._text, self._at
            found = [
                (start + len(word), start, word) for word in words if (start := text.find(word, at)) >= 0
            ]
            stop = min(found)[1] if found else len(text)
            if not (found or self.is_closed or self.is_parted):
                starts = range(max(at, stop - longest), stop)
                stop = next((start for start in starts if any(self._is_begun(w, start) for w in words)), stop)
            self._at = stop
            if stop > at:
                send(text[at:stop])
            if found or self.is_closed or self.is_parted:
                return min(found)[2] if found else None
            yield

    def rest(self) -> Reading[str]:
        """Return all that is left, unread, once it has come."""
        while not self.is_closed:
            yield
        return self._text[self._at :]

    def _is_begun(self, word: str, start: int) -> bool:
        return len(self._text) - start < len(word) and word.startswith(self._text[start:])
