"""Finds a vocabulary's tokens by their bytes, with a dict for Python and a trie for the kernels.

The trie is built once for a vocabulary, by `kernels/vocabulary.py`. It is kept in flat arrays, in which the
children of a node are adjacent and in order of their bytes (see `NODE` in `tables`).
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from guiderail.index.extension import vocabulary_entries
from guiderail.index.header import Header
from guiderail.index.per_vocabulary import once_per_vocabulary
from guiderail.index.tables import BYTES, LARGE_SUBTREE
from guiderail.vocabulary.vocabulary import Vocabulary

Array = NDArray[Any]

NO_TOKEN = -1


class Trie:
    """The text tokens of one vocabulary. Immutable.

    Attributes:
        longest: The longest token's length in bytes.
        next_duplicate: For each token, the next lower id with the same bytes, or NO_TOKEN.
        text: All the tokens' bytes. Those of token t run from `offsets[t]` to `offsets[t + 1]`.
        nodes: The trie's nodes in breadth-first order, starting with the root.
        tables: Those arrays and the others that kernels walk the trie by, under their names in `Tables`.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._texts = texts = vocabulary.texts
        lengths = np.fromiter((len(text) if text else 0 for text in texts), np.int32, len(texts))
        self.longest = int(lengths.max())
        text = bytearray()
        # `bytes.join` would take 80 bytes of temporary memory for each token.
        for token in filter(None, texts):
            text += token
        header = Header()
        header.attach(
            text=np.frombuffer(text, np.uint8),
            offsets=np.concatenate([[0], np.cumsum(lengths)]),
            next_duplicate=np.full(len(texts), NO_TOKEN),
            trie_order=np.flatnonzero(lengths),
        )
        # These are upper bounds. Each byte of a token adds at most one node, and each large subtree takes a
        # byte from at least LARGE_SUBTREE tokens.
        header.allocate(nodes=len(text) + 1, subtrees=len(text) // LARGE_SUBTREE + 1)
        scratch = np.empty(BYTES + 2 + len(texts), np.int32)
        node_count = vocabulary_entries.build_trie(header.address, scratch)
        self.tables = header.tables | {"nodes": header.tables["nodes"][:node_count]}
        self.nodes, self.next_duplicate = self.tables["nodes"], self.tables["next_duplicate"]
        self.text, self.offsets = self.tables["text"], self.tables["offsets"]

    @cached_property
    def ids(self) -> dict[bytes, int]:
        """The token id of each text.

        If two tokens have the same text, this has the higher id. That is the ordinary piece, and the lower is
        a byte fallback.
        """
        return {text: token_id for token_id, text in enumerate(self._texts) if text}

    def ids_of(self, text: bytes) -> list[int]:
        """Return the ids of all the tokens whose bytes are exactly this text, highest first."""
        ids = [self.ids.get(text, NO_TOKEN)]
        while ids[-1] != NO_TOKEN:
            ids.append(int(self.next_duplicate[ids[-1]]))
        return ids[:-1]


trie_of = once_per_vocabulary(Trie)
