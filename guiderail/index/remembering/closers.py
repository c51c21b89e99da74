"""Knows which strings a single token can finish, up to and including the closing quotation mark.

An object has *endless keys* if any unfinished key can still grow into a new one. A key is then refused only
at its closing mark, and only if it equals an earlier key. So the shared mask needs no screening until one
token could write the whole rest of an earlier key.

For example, with the earlier key `"name"`, the filter can stay idle after `"na` unless some token starts with
`me"`. Most steps in a map are like this, and so they take the cursor's fast path.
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
    """The ways in which one vocabulary's tokens can close a string.

    Texts are spelled as on a path of an `EntryTrie`, with their quotation marks.

    Attributes:
        whole_strings: The strings that one token can write from their opening mark to their closing one.
    """

    def __init__(self, tokens: Tokens) -> None:
        self.whole_strings: set[bytes] = set()
        self._endings: dict[Edge, Any] = {}  # A trie of the ways in which one token can finish a string.
        for text in map(tokens.text_of, tokens.matching(b'"').tolist()):
            marks = [index for index, byte in enumerate(text) if byte == QUOTE]
            # Any mark may close a string, and any earlier one may open it. A start of -1 means that the
            # string was opened before this token.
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
        """Return whether one token can write the rest of any of the unfinished strings in `trie`."""
        waiting = [(trie, self._endings)]
        for node, endings in waiting:
            for byte in node.children.keys() & endings.keys():
                if not endings[byte]:
                    return True
                waiting.append((node.children[byte], endings[byte]))
        return False


def _path_of(inside: bytes) -> bytes | None:
    """Return the trie path for the last part of a string and its closing mark, or None if it is invalid."""
    # A token may start inside a character. Surrogate escapes carry such bytes through unchanged.
    with suppress(ValueError):
        text = json.loads('"' + inside.decode(errors="surrogateescape") + '"')
        return json.dumps(text, ensure_ascii=False)[1:].encode(errors="surrogateescape")
    return None


closers_of = lru_cache(maxsize=8)(Closers)
