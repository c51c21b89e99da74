"""What the indexer has: the store, and in front of it the vocabularies and indexes in use.

Whatever is stored is answered from the store, without building an index, so a restart computes nothing
again. Whatever is computed is stored before it is answered. If the store takes no writes, or has evicted an
index, those in memory still serve. All methods block, and are thread-safe.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from cachetools import LRUCache

from guiderail.automata.automaton import Automaton
from guiderail.constraints import Constraint
from guiderail.errors import ServiceError, StoreError
from guiderail.index.index import Index
from guiderail.index.vocabulary_tables import tables_of
from guiderail.limits import Limits
from guiderail.store.records import IndexRecord, StateMask, encode_mask, index_name, short_digest
from guiderail.store.store import Store
from guiderail.vocabulary.vocabulary import Vocabulary
from indexer_service.filler import Filler
from indexer_service.tally import Tally

_OPEN_VOCABULARIES = 8
_TOUCH_SECONDS = 10.0
# A call stops computing after this long and answers what it has, so that no batch can hold a thread.
_COMPUTE_SECONDS = 0.5


@dataclass(frozen=True)
class Compiled:
    record: IndexRecord
    automaton: bytes
    start: StateMask
    cached: bool
    is_filling: bool


def _not_found(what: str) -> ServiceError:
    """The remedy is in indexer.proto, and not here: a sampler may pass these words on to its own caller."""
    return ServiceError(f"this indexer lacks {what}", code="NOT_FOUND")


class Catalog:
    def __init__(
        self, store: Store, filler: Filler, limits: Limits, tally: Tally, max_open_indexes: int
    ) -> None:
        self.store = store
        self._filler = filler
        self._limits = limits
        self._tally = tally
        self._lock = threading.Lock()
        self._loading = threading.Lock()  # one vocabulary at a time, so that each is loaded once
        self._vocabularies: LRUCache[str, Vocabulary] = LRUCache(_OPEN_VOCABULARIES)
        self._fingerprints: LRUCache[bytes, str] = LRUCache(
            _OPEN_VOCABULARIES
        )  # by the hash of what was sent
        self._touched: LRUCache[bytes, float] = LRUCache(4096)
        self._indexes: LRUCache[bytes, Index] = LRUCache(max_open_indexes)

    def register(self, data: bytes) -> str:
        digest = short_digest(data)
        with self._loading:
            vocabulary = self._open_vocabulary(self._fingerprints.get(digest, ""))
            if vocabulary is None:
                try:
                    vocabulary = Vocabulary.from_bytes(data)
                except StoreError as error:
                    raise ServiceError(
                        f"this is not a vocabulary: {error}", code="INVALID_ARGUMENT"
                    ) from None
                self._fingerprints[digest] = vocabulary.fingerprint
                with self._lock:
                    vocabulary = self._vocabularies.setdefault(vocabulary.fingerprint, vocabulary)
        self.store.save_vocabulary(vocabulary)
        tables_of(vocabulary)  # so that the first compile does not wait for it
        return vocabulary.fingerprint

    def vocabulary(self, fingerprint: str) -> Vocabulary:
        if (vocabulary := self._open_vocabulary(fingerprint)) is not None:
            return vocabulary
        with self._loading:
            vocabulary = self._open_vocabulary(fingerprint) or self.store.vocabulary(fingerprint)
            if vocabulary is None:
                raise _not_found(f"the vocabulary {fingerprint}")
            with self._lock:
                return self._vocabularies.setdefault(fingerprint, vocabulary)

    def find(self, constraint: Constraint, vocabulary: Vocabulary) -> Compiled | bytes | None:
        """The stored index; or only the automaton, if it was compiled for another vocabulary; or None."""
        automaton_id = self.store.automaton_id(constraint)
        automaton = self.store.automaton(automaton_id) if automaton_id else None
        if automaton_id is None or automaton is None:
            return None
        self._tally.add("compile_cache_hits")
        name = index_name(vocabulary.fingerprint, automaton_id)
        record = self.store.index(name)
        if record is None:
            return automaton
        self.store.touch(name)
        return self._compiled(record, automaton, vocabulary, cached=True)

    def admit(self, constraint: Constraint, data: bytes, vocabulary: Vocabulary, *, cached: bool) -> Compiled:
        """Make and store the index. Raises `ConstraintError` if nothing can match in this vocabulary."""
        index = self._open_index(Automaton.from_bytes(data), vocabulary)
        return self._compiled(self.store.save_index(constraint, index), data, vocabulary, cached=cached)

    def automaton(self, automaton_id: str) -> bytes:
        if (data := self.store.automaton(automaton_id)) is not None:
            return data
        with self._lock:
            held = [index.automaton for index in list(self._indexes.values())]
        for automaton in held:
            if automaton.id == automaton_id:
                return automaton.to_bytes()
        raise _not_found(f"the automaton {automaton_id}")

    def masks(self, fingerprint: str, automaton_id: str, keys: Sequence[bytes]) -> list[StateMask]:
        """The masks of `keys`, or of as many of the first as there was time to compute."""
        name = index_name(fingerprint, automaton_id)
        found = self.store.states(name, keys)
        self._tally.add("masks_read", len(found))
        answer, computed, index, stop_at = [], [], None, 0.0
        for key in keys:
            if key not in found:
                if index is None:
                    index = self._index(name, fingerprint, automaton_id)
                    stop_at = time.monotonic() + _COMPUTE_SECONDS
                elif time.monotonic() > stop_at:
                    break
                try:
                    found[key] = encode_mask(key, index.mask_for(key))
                except StoreError as error:
                    raise ServiceError(
                        f"a state key is malformed: {error}", code="INVALID_ARGUMENT"
                    ) from None
                computed.append(found[key])
            answer.append(found[key])
        if computed:
            self._tally.add("masks_computed", len(computed))
            self.store.save_states(name, computed)
        self._touch_now_and_then(name)
        return answer

    def _compiled(
        self, record: IndexRecord, automaton: bytes, vocabulary: Vocabulary, *, cached: bool
    ) -> Compiled:
        [start] = self.masks(record.fingerprint, record.automaton_id, [bytes.fromhex(record.start_key)])
        self._filler.request(record.name, record, vocabulary)
        return Compiled(record, automaton, start, cached, self._filler.is_filling(record.name))

    def _open_vocabulary(self, fingerprint: str) -> Vocabulary | None:
        with self._lock:
            return self._vocabularies.get(fingerprint)

    def _index(self, name: bytes, fingerprint: str, automaton_id: str) -> Index:
        with self._lock:
            index = self._indexes.get(name)
        if index is not None:
            return index
        data = self.store.automaton(automaton_id) if self.store.index(name) else None
        if data is None:
            raise _not_found(f"an index of the automaton {automaton_id}")
        return self._open_index(Automaton.from_bytes(data), self.vocabulary(fingerprint))

    def _open_index(self, automaton: Automaton, vocabulary: Vocabulary) -> Index:
        index = Index(automaton, vocabulary, self._limits)
        with self._lock:
            self._indexes[index_name(vocabulary.fingerprint, automaton.id)] = index
        return index

    def _touch_now_and_then(self, name: bytes) -> None:
        now = time.monotonic()
        with self._lock:
            due = now - self._touched.setdefault(name, now) > _TOUCH_SECONDS
            if due:
                self._touched[name] = now
        if due:
            self.store.touch(name)
