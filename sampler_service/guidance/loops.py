"""Finds a reply that only repeats itself.

A reply loops if its last `SPAN` tokens are an exact repeat of the text just before them, and that text has
come several times in a row. A list whose items differ in any way, as by a counter, is never a loop. Nor is a
copy: the reply may repeat its words as often as the prompt has them.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from sampler_service.core.prepared import Prepared

SPAN = 256
_LEAST_REPEATS = 4
_CHECK_EVERY = 16  # tokens
# What JSON adds to the text that it copies: keys, escapes and its own words.
_JSON_SYNTAX = re.compile(r'"[^"\\]{0,100}"\s*:|\\u[0-9a-f]{4}|\\.|\b(?:true|false|null)\b')
_WORD = re.compile(r"\w+")
_SYMBOL = re.compile(r"""[^\w\s"',:\[\]{}]""")


class Loops:
    """Watches one sample."""

    def __init__(self, prepared: Prepared) -> None:
        self._prepared = prepared
        self._text = bytearray()
        self._starts: list[int] = []  # of each token in the text
        self._next_check = SPAN

    def add(self, token_ids: Iterable[int]) -> None:
        for token in token_ids:
            self._starts.append(len(self._text))
            self._text += self._prepared.vocabulary.spelling(token)

    def drop(self, count: int) -> None:
        """Forget the last `count` tokens."""
        if count:
            del self._text[self._starts[-count] :]
            del self._starts[-count:]

    def has_found_one(self) -> bool:
        """It looks only now and then, so ask after every token."""
        if len(self._starts) < self._next_check:
            return False
        self._next_check = len(self._starts) + _CHECK_EVERY
        text, start = self._text, self._starts[-SPAN]
        earlier = text.rfind(text[start:], 0, len(text) - 1)
        if not 0 <= earlier < start:
            return False
        unit = text[earlier - start :]
        if not text.endswith(unit * _LEAST_REPEATS):
            return False
        repeats = self._repeats(unit)
        is_verbatim = (unit * repeats).decode(errors="ignore").casefold() in self._source
        return not is_verbatim and repeats > self._copies(unit)

    def _repeats(self, unit: bytearray) -> int:
        """Return how many times in a row the text ends with `unit`."""
        count = 0
        while self._text.endswith(unit, 0, len(self._text) - count * len(unit)):
            count += 1
        return count

    def _copies(self, unit: bytearray) -> int:
        """Return how often the prompt has the rarest of the unit's words, or else of its symbols."""
        # The unit may begin in the middle of a word or a key, so the words are read from the middle of three.
        text = _JSON_SYNTAX.sub(" ", (unit * 3).decode(errors="ignore").casefold())
        words = _WORD.findall(text)
        third = len(words) // 3
        parts = words[third : len(words) - third] if words else _SYMBOL.findall(text)
        return min((self._counts[part] for part in parts), default=0)

    @cached_property
    def _counts(self) -> Counter[str]:
        """How often the prompt has each word and each symbol."""
        return Counter(_WORD.findall(self._source) + _SYMBOL.findall(self._source))

    @cached_property
    def _source(self) -> str:
        prepared = self._prepared
        known = [token for token in prepared.prompt if token < len(prepared.vocabulary)]
        prompt = prepared.vocabulary.decode(known).decode(errors="ignore")
        return (prompt + (prepared.request.quote_from or "")).casefold()
