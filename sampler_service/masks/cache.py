"""The bounded cache of masks, for all open indexes together.

Two LRU tables: states name their masks by digest, and each distinct mask is held once. A lookup needs both,
so either can drop an entry without telling the other. Besides its ordinary mask, a state may have one for
each budget within its horizon.
"""

from __future__ import annotations

import threading
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from guiderail.store.records import StateMask, decode_words

_ENTRY_BYTES = 400  # Python's objects around one entry


class SharedMask(NamedTuple):
    """A state's mask.

    Attributes:
        words: Read-only int32[ceil(V / 32)], the same array for states that allow the same tokens.
        horizon: Under a budget, the ordinary mask holds while more tokens than this remain.
        digest: A hash of `words`.
    """

    words: np.ndarray
    horizon: int
    digest: bytes


class MaskCache:
    """Thread-safe. A quarter of `max_bytes` is for states, and the rest for masks."""

    def __init__(self, max_bytes: int, vocabulary_size: int) -> None:
        self._vocabulary_size = vocabulary_size
        self._lock = threading.Lock()
        self._states: LRUCache[tuple[str, bytes, int | None], tuple[bytes, int, int]] = LRUCache(
            max_bytes // 4, getsizeof=lambda entry: entry[2]
        )
        self._words: LRUCache[bytes, np.ndarray] = LRUCache(
            max(1, max_bytes * 3 // 4 // (vocabulary_size // 8 + _ENTRY_BYTES))
        )

    def get(self, automaton_id: str, key: bytes, remaining: int | None = None) -> SharedMask | None:
        with self._lock:
            try:
                digest, horizon, _ = self._states[automaton_id, key, remaining]
                return SharedMask(self._words[digest], horizon, digest)
            except KeyError:
                return None

    def add_encoded(self, automaton_id: str, state: StateMask) -> SharedMask:
        """Raises `StoreError` if the mask does not fit the vocabulary."""
        with self._lock:
            words = self._words.get(state.digest)
        if words is None:
            words = decode_words(state.encoded, self._vocabulary_size)
        return self.add(automaton_id, state.key, SharedMask(words, state.horizon, state.digest))

    def add(
        self, automaton_id: str, key: bytes, mask: SharedMask, remaining: int | None = None
    ) -> SharedMask:
        size = len(key) + _ENTRY_BYTES
        with self._lock:
            if size <= self._states.maxsize:
                self._states[automaton_id, key, remaining] = mask.digest, mask.horizon, size
            return mask._replace(words=self._words.setdefault(mask.digest, mask.words))
