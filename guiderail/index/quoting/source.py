"""A text to quote from, as a suffix trie that is made where it is walked.

A piece is known by where its occurrences end, and one more character narrows those with one comparison. The
tokens that can follow it come from walking the vocabulary's trie at all those places at once, a level at a
time. So nothing is built up front, and a step costs in step with the occurrences: all of the text at a
quote's start, and a handful after that.
"""

from __future__ import annotations

import json
import threading
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from guiderail.errors import ConstraintError
from guiderail.index.mask import MaskWords, pack
from guiderail.limits import Limits
from guiderail.vocabulary.trie import NO_TOKEN, trie_of
from guiderail.vocabulary.vocabulary import Vocabulary, longest_match

_KEPT_BYTES = 16 << 20  # of the pieces that were last asked about
_NODE_BYTES = 1000
_END = -1  # as a character's code, after the text


@lru_cache(maxsize=4096)
def spellings(character: str) -> tuple[bytes, ...]:
    """Return the ways to write a character in a JSON string, the usual one first. Hex is in lower case."""
    forms = (json.dumps(character, ensure_ascii=each)[1:-1].encode() for each in (False, True))
    return tuple(dict.fromkeys(forms))


class Node(NamedTuple):
    """A piece of the text.

    Attributes:
        ends: Where each occurrence ends, in characters, ascending.
        following: For each spelling of a character that comes next somewhere, that character. For each start
            of such a spelling, "".
    """

    ends: NDArray[np.int32]
    following: dict[bytes, str]


class Source:
    """Thread-safe. It `is_doubtful` if the vocabulary has some character of it only within longer tokens."""

    def __init__(self, text: str, vocabulary: Vocabulary, limits: Limits) -> None:
        if not isinstance(text, str):
            raise ConstraintError(f"quote_from must be a str, not {type(text).__name__}")
        if len(text) > limits.max_quote_source:
            raise limits.exceeded("max_quote_source", f"quote_from, of {len(text)} characters,")
        try:
            data = np.frombuffer(text.encode() + b'"', np.uint8)  # which ends every walk
        except UnicodeEncodeError as error:
            message = f"quote_from has a lone surrogate at position {error.start}, which UTF-8 cannot spell"
            raise ConstraintError(message) from None
        self.text, self.limits = text, limits
        self._vocabulary, self._trie, self._data = vocabulary, trie_of(vocabulary), data
        self._offsets = np.flatnonzero(data & 0xC0 != 0x80)  # of each character in `data`
        self._codes = np.append(np.frombuffer(text.encode("utf-32-le"), np.int32), _END)
        self._lock = threading.Lock()
        self._nodes: LRUCache[str, Node] = LRUCache(_KEPT_BYTES + 8 * len(text), _size)
        self._root = self._node_at(np.arange(len(text) + 1, dtype=np.int32))
        self._first_tokens = self._tokens_at(self._root.ends)
        self.is_doubtful = not all(
            _is_spelled(spelling, vocabulary) for spelling, whole in self._root.following.items() if whole
        )

    def node(self, piece: str) -> Node:
        with self._lock:
            known = len(piece)
            while known and piece[:known] not in self._nodes:
                known -= 1
            node = self._nodes[piece[:known]] if known else self._root
            for length in range(known + 1, len(piece) + 1):
                node = self._node_at(node.ends[self._codes[node.ends] == ord(piece[length - 1])] + 1)
                if _size(node) <= self._nodes.maxsize:
                    self._nodes[piece[:length]] = node
            return node

    def tokens_after(self, piece: str) -> MaskWords:
        """Return the tokens whose bytes follow the piece somewhere, but for those that JSON must escape."""
        return self._tokens_at(self.node(piece).ends) if piece else self._first_tokens

    def _node_at(self, ends: NDArray[np.int32]) -> Node:
        codes = self._codes[ends]
        following: dict[bytes, str] = {}
        for code in set(codes.tolist()) - {_END}:
            following |= _steps(chr(code), self._vocabulary)
        return Node(ends, following)

    def _tokens_at(self, ends: NDArray[np.int32]) -> MaskWords:
        edges, nodes = _edges(self._vocabulary), self._trie.nodes
        places, reached = self._offsets[ends], np.zeros(len(ends), np.int64)
        is_seen = np.zeros(len(nodes), np.bool_)
        while len(places):
            wanted = reached << 8 | self._data[places]
            reached = edges.searchsorted(wanted)
            goes_on = (edges[reached] == wanted) & _IS_PLAIN[wanted & 255]
            places, reached = places[goes_on] + 1, reached[goes_on]
            is_seen[reached] = True
        token_ids = found = nodes["token"][np.flatnonzero(is_seen)]
        while len(found := self._trie.twins[found[found != NO_TOKEN]]):
            token_ids = np.append(token_ids, found)
        return pack(token_ids[token_ids != NO_TOKEN], len(self._vocabulary))


_IS_PLAIN = np.array([byte >= 0x20 and byte not in b'"\\' for byte in range(256)])


def _size(node: Node) -> int:
    return _NODE_BYTES + node.ends.nbytes + 100 * len(node.following)


@lru_cache(maxsize=16384)
def _is_spelled(spelling: bytes, vocabulary: Vocabulary) -> bool:
    trie = trie_of(vocabulary)
    return vocabulary.decode(longest_match(spelling, trie.ids, trie.longest)) == spelling


@lru_cache(maxsize=16384)
def _steps(character: str, vocabulary: Vocabulary) -> dict[bytes, str]:
    """Return a character's entries in `following`. One that the vocabulary cannot spell has none."""
    trie, steps = trie_of(vocabulary), dict[bytes, str]()
    for spelling in spellings(character):
        if _is_spelled(spelling, vocabulary) or any(spelling in token for token in trie.ids):
            steps |= {spelling[:length]: "" for length in range(1, len(spelling))} | {spelling: character}
    return steps


@lru_cache(maxsize=8)
def _edges(vocabulary: Vocabulary) -> NDArray[np.int64]:
    """Return `parent << 8 | byte` for each node of the trie, which is ascending, and a last that is none."""
    nodes = trie_of(vocabulary).nodes
    parents = np.repeat(np.arange(len(nodes)), nodes["count"])
    return np.concatenate([[-1], parents << 8 | nodes["byte"][1:], [np.iinfo(np.int64).max]])
