"""A vocabulary's tokens by their bytes: a lookup, and a trie in flat arrays. It is built once."""

from __future__ import annotations

import threading
import weakref
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from guiderail.index.extension import vocabulary_entries
from guiderail.index.header import Header
from guiderail.index.tables import BYTES, LARGE_SUBTREE
from guiderail.vocabulary.vocabulary import Vocabulary

Array = NDArray[Any]

NO_TOKEN = -1


class Trie:
    """The text tokens of one vocabulary. Immutable.

    Attributes:
        longest: The longest token's length in bytes.
        twins: For each token, the next lower id with the same bytes, or NO_TOKEN.
        text: All the tokens' bytes. Those of token t run from `offsets[t]` to `offsets[t + 1]`.
        nodes: The root, and then each level in turn.
        tables: Those arrays and the others that kernels walk the trie by, under their names in `Tables`.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._texts = texts = vocabulary.texts
        lengths = np.fromiter((len(text) if text else 0 for text in texts), np.int32, len(texts))
        self.longest = int(lengths.max())
        text = bytearray()
        for token in filter(None, texts):  # `join` would take 80 bytes for each token meanwhile.
            text += token
        header = Header()
        header.attach(
            text=np.frombuffer(text, np.uint8),
            offsets=np.concatenate([[0], np.cumsum(lengths)]),
            next_duplicate=np.full(len(texts), NO_TOKEN),
            trie_order=np.flatnonzero(lengths),
        )
        header.allocate(nodes=len(text) + 1, subtrees=len(text) // LARGE_SUBTREE + 1)
        scratch = np.empty(BYTES + 2 + len(texts), np.int32)
        node_count = vocabulary_entries.build_trie(header.address, scratch)
        self.tables = header.tables | {"nodes": header.tables["nodes"][:node_count]}
        self.nodes, self.next_duplicate = self.tables["nodes"], self.tables["next_duplicate"]
        self.text, self.offsets = self.tables["text"], self.tables["offsets"]

    @cached_property
    def ids(self) -> dict[bytes, int]:
        """Each text's token id. Of two, the higher is the ordinary piece and the lower a byte fallback."""
        return {text: token_id for token_id, text in enumerate(self._texts) if text}

    def ids_of(self, text: bytes) -> list[int]:
        """Return all the tokens that spell a text."""
        ids = [self.ids.get(text, NO_TOKEN)]
        while ids[-1] != NO_TOKEN:
            ids.append(int(self.next_duplicate[ids[-1]]))
        return ids[:-1]


_tries: weakref.WeakKeyDictionary[Vocabulary, Trie] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def trie_of(vocabulary: Vocabulary) -> Trie:
    trie = _tries.get(vocabulary)
    if trie is None:
        with _lock:
            trie = _tries[vocabulary] = _tries.get(vocabulary) or Trie(vocabulary)
    return trie
