"""A vocabulary's tokens by their bytes: a lookup, and a trie in flat arrays. It is built once, with numpy."""

from __future__ import annotations

import threading
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from guiderail.index.tables import NODE
from guiderail.vocabulary.vocabulary import Vocabulary

Array = NDArray[Any]

NO_TOKEN = -1


class Trie:
    """The text tokens of one vocabulary. Immutable.

    Attributes:
        ids: Each text's token id. Of two, the higher is the ordinary piece and the lower a byte fallback.
        longest: The longest token's length in bytes.
        twins: For each token, the next lower id with the same bytes, or NO_TOKEN.
        text: All the tokens' bytes. Those of token t run from `offsets[t]` to `offsets[t + 1]`.
        nodes: The root, and then each level in turn.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        texts = [token or b"" for token in vocabulary.texts]
        self.ids: dict[bytes, int] = {}
        self.twins = np.full(len(texts), NO_TOKEN, np.int32)
        for token_id, text in enumerate(texts):
            if text in self.ids:
                self.twins[token_id] = self.ids[text]
            if text:
                self.ids[text] = token_id
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        self.longest = int(lengths.max())
        self.offsets = np.concatenate([[0], np.cumsum(lengths)])
        self.text = np.frombuffer(b"".join(texts), np.uint8)
        order = np.array([self.ids[text] for text in sorted(self.ids)], np.int64)
        self.nodes = _build_nodes(order, self.text, self.offsets, self.twins)

    def ids_of(self, text: bytes) -> list[int]:
        """Return all the tokens that spell a text."""
        ids = [self.ids.get(text, NO_TOKEN)]
        while ids[-1] != NO_TOKEN:
            ids.append(int(self.twins[ids[-1]]))
        return ids[:-1]


_tries: weakref.WeakKeyDictionary[Vocabulary, Trie] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def trie_of(vocabulary: Vocabulary) -> Trie:
    trie = _tries.get(vocabulary)
    if trie is None:
        with _lock:
            trie = _tries[vocabulary] = _tries.get(vocabulary) or Trie(vocabulary)
    return trie


def _build_nodes(order: Array, text: Array, offsets: Array, twins: Array) -> Array:
    """Build the trie a level at a time from the sorted tokens, so that a node's children are adjacent."""
    levels = [np.array([(0, 0, 0, NO_TOKEN, 0, 0, 0)], NODE)]
    parents = np.zeros(len(order), np.int64)  # of each token that is still going, within the last level
    total = 1
    while len(order):
        depth = len(levels) - 1
        byte = text[offsets[order] + depth]
        is_new = np.concatenate([[True], (parents[1:] != parents[:-1]) | (byte[1:] != byte[:-1])])
        own = np.cumsum(is_new) - 1
        above, level = levels[-1], np.zeros(own[-1] + 1, NODE)
        level["byte"], level["token"] = byte[is_new], NO_TOKEN
        ends = offsets[order + 1] - offsets[order] == depth + 1
        level["token"][own[ends]] = order[ends]
        level["has_twin"][own[ends]] = twins[order[ends]] != NO_TOKEN
        counts = np.bincount(parents[is_new], minlength=len(above))
        above["count"], above["first"] = counts, total + np.cumsum(counts) - counts
        for half, name in enumerate(("low", "high")):
            chosen = is_new & (byte >> 6 == half)
            np.add.at(above[name], parents[chosen], 1 << (byte[chosen] & 63).astype(np.int64))
        levels.append(level)
        total += len(level)
        order, parents = order[~ends], own[~ends]
    return np.concatenate(levels)
