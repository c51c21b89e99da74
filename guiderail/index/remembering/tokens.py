"""Looks up a vocabulary's tokens by their prefixes and by what they contain.

A filter cannot afford to read every token, but only a few can matter to it, such as those that contain a
quotation mark. Each such list is worked out on first use and then cached for the vocabulary, so that all
indexes share it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from guiderail.index.extension import filter_entries
from guiderail.index.mask import word_count
from guiderail.index.tables import Words
from guiderail.index.trie import NO_TOKEN, trie_of
from guiderail.vocabulary.vocabulary import Vocabulary

TokenIds: TypeAlias = NDArray[np.int32]

TRIE_ROOT = 0


def as_ids(token_ids: Iterable[int]) -> TokenIds:
    return np.fromiter(token_ids, np.int32)


NO_IDS = as_ids(())


def among(words: Words, token_ids: TokenIds) -> TokenIds:
    """Return those of `token_ids` that a mask allows."""
    found = np.empty_like(token_ids)
    return found[: filter_entries.select_tokens(words, token_ids, found)]


def set_tokens(words: Words, token_ids: TokenIds, is_allowed: bool) -> None:
    """Allow or refuse some tokens in a mask, in place."""
    filter_entries.set_tokens(words, token_ids, int(is_allowed))


class Tokens:
    """Thread-safe lookups in one vocabulary. A `node` is the number of a node in the vocabulary's trie.

    Most lookups are cached forms of the private methods of the same names. `packed_at` gives the ids of `at`
    as int32 bytes, which are cheap to concatenate. Callers must not change what a cached lookup returns.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self.trie = vocabulary, trie_of(vocabulary)
        self.texts = vocabulary.texts
        self.children = cache(self._children)
        self.at = cache(self._at)
        self.below = cache(self._below)
        self.matching = cache(self._matching)
        self.packed_at = cache(lambda node: as_ids(self.at(node)).tobytes())
        self.has_long_escape = cache(self._has_long_escape)
        self.staying = cache(self._staying)
        self.is_blank_below = cache(self._is_blank_below)

    def node_of(self, start: bytes) -> int:
        """Return the node that a text leads to. Some token must start with that text."""
        node = TRIE_ROOT
        for byte in start:
            node = self.children(node)[byte]
        return node

    def mask_of(self, *token_ids: TokenIds) -> Words:
        words = np.zeros(word_count(len(self.texts)), np.int32)
        for each in token_ids:
            set_tokens(words, each, True)
        return words

    def text_of(self, token_id: int) -> bytes:
        return self.texts[token_id] or b""

    def _children(self, node: int) -> dict[int, int]:
        """Return a node's children by their bytes."""
        nodes = self.trie.nodes
        first, count = int(nodes["first"][node]), int(nodes["count"][node])
        return dict(
            zip(nodes["byte"][first : first + count].tolist(), range(first, first + count), strict=True)
        )

    def _at(self, node: int) -> tuple[int, ...]:
        """Return the tokens that end at a node. There are several if tokens have the same text."""
        found = [int(self.trie.nodes["token"][node])]
        while found[-1] != NO_TOKEN:
            found.append(int(self.trie.next_duplicate[found[-1]]))
        return tuple(found[:-1])

    def _below(self, node: int) -> TokenIds:
        """Return the tokens that end at a node or below it."""
        nodes, found, first, stop = self.trie.nodes, [], node, node + 1
        # Each level of a subtree is one contiguous range of nodes, so a level is read in one slice.
        while first < stop:
            found.append(nodes["token"][first:stop])
            first, stop = nodes["first"][first], nodes["first"][stop - 1] + nodes["count"][stop - 1]
        token_ids = next_duplicate = np.concatenate(found)
        while len(next_duplicate := self.trie.next_duplicate[next_duplicate[next_duplicate != NO_TOKEN]]):
            token_ids = np.append(token_ids, next_duplicate)
        return np.extract(token_ids != NO_TOKEN, token_ids)

    def _matching(self, byte: bytes, pattern: bytes = b"") -> TokenIds:
        """Return the tokens that contain `byte` and in which the regex `pattern` is found.

        The byte is searched for in all tokens at once, so that the regex runs on only a few.
        """
        occurrences = np.flatnonzero(self.trie.text == ord(byte))
        holders = np.unique(self.trie.offsets.searchsorted(occurrences, "right") - 1).tolist()
        search = re.compile(pattern, re.DOTALL).search
        return as_ids(each for each in holders if search(self.text_of(each)))

    def _has_long_escape(self, node: int) -> bool:
        """Return whether a token goes on from a backslash's node with `u00` and at least one more byte.

        That is enough of a `\\u00XX` escape to narrow down which ASCII character it spells.
        """
        for byte in b"u00":
            if (node := self.children(node).get(byte, TRIE_ROOT)) == TRIE_ROOT:
                return False
        return bool(self.children(node))

    def _staying(self, lead: bytes) -> Words:
        """Return a mask of the tokens that go on from `lead` with no quotation mark or backslash.

        If `lead` ends inside a JSON string, these tokens stay inside it.
        """
        words = self.mask_of(self.below(self.node_of(lead)))
        for sign in (b'"', b"\\"):
            set_tokens(words, self.matching(sign, rb"\A.{%d}.*%b" % (len(lead), re.escape(sign))), False)
        return words

    def _is_blank_below(self, node: int) -> bool:
        """Return whether all the tokens below a node add only whitespace to the node's text."""
        children = self.children(node).items()
        return all(byte in b" \t\r\n" and self.is_blank_below(child) for byte, child in children)


tokens_of = lru_cache(maxsize=8)(Tokens)
