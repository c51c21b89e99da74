"""Knows which texts a single token can write before a closing quotation mark.

Where keys are endless, one is refused only at its closing mark, and only if it equals an earlier key. So
until one token could write the whole rest of an earlier key, the shared mask needs no screening.
"""

from __future__ import annotations

import json
from contextlib import suppress
from functools import lru_cache
from itertools import combinations
from typing import Any

from guiderail.index.remembering.entry_trie import Edge, EntryTrie
from guiderail.index.remembering.json_text import QUOTE
from guiderail.index.remembering.tokens import Tokens


class Closers:
    """For one vocabulary. Texts are kept as they are on a path of `EntryTrie`, with their quotation marks.

    Attributes:
        whole_strings: The strings that one token can write from their opening mark to their closing one.
    """

    def __init__(self, tokens: Tokens) -> None:
        self.whole_strings: set[bytes] = set()
        self._endings: dict[Edge, Any] = {}  # A trie of the ways in which one token can finish a string.
        for text in map(tokens.text_of, tokens.matching(b'"').tolist()):
            marks = [index for index, byte in enumerate(text) if byte == QUOTE]
            for start, stop in combinations([-1, *marks], 2):
                if (path := _path_of(text[start + 1 : stop])) is None:
                    continue
                if start >= 0:
                    self.whole_strings.add(b'"' + path)
                    continue
                node = self._endings
                for byte in path:
                    node = node.setdefault(byte, {})

    def can_finish(self, trie: EntryTrie) -> bool:
        """Whether one token can write the rest of any of these strings, which are under way."""
        waiting = [(trie, self._endings)]
        for node, endings in waiting:
            for byte in node.children.keys() & endings.keys():
                if not endings[byte]:
                    return True
                waiting.append((node.children[byte], endings[byte]))
        return False


def _path_of(inside: bytes) -> bytes | None:
    """Return the path of the end of a string, or None if no string can end so."""
    # A token may start inside a character. Surrogate escapes carry such bytes through unchanged.
    with suppress(ValueError):
        text = json.loads('"' + inside.decode(errors="surrogateescape") + '"')
        return json.dumps(text, ensure_ascii=False)[1:].encode(errors="surrogateescape")
    return None


closers_of = lru_cache(maxsize=8)(Closers)
