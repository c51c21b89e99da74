"""σ, and all that it is computed from, by name.

    constraint's digest -> automaton's id -> automaton
    (vocabulary's fingerprint, automaton's id, kernels' revision) -> index
    (index, state key) -> mask's digest -> mask

A mask is stored once, whichever states and indexes share it. Any record may be missing. What a
compiler or kernels of another revision made is never served: see revisions.py.
"""

from __future__ import annotations

import hashlib
import os
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from guiderail.constraints import Constraint
from guiderail.constraints.serialization import digest_of, kind_of, preview_of
from guiderail.errors import StoreError
from guiderail.store import eviction, records, revisions
from guiderail.store.database import Database, LiveDatabase, Records
from guiderail.store.records import ConstraintRecord, IndexRecord, StateMask, index_name, short_digest
from guiderail.store.revisions import compiler_revision

if TYPE_CHECKING:
    from guiderail.index.index import Index
    from guiderail.store.fill import Filled
    from guiderail.vocabulary.vocabulary import Vocabulary

DEFAULT_MAX_BYTES = 2**30

# Eviction starts and stops at these shares of the cap. The rest is for the pages that LMDB copies on write.
_EVICT_FROM, _EVICT_TO = 0.75, 0.6
# Evicting from a large store takes seconds, so writers go on meanwhile, up to this share of the cap.
_EVICT_IN_BACKGROUND_BYTES, _WAIT_FROM = 32 * 2**20, 0.85

_decode_index = partial(records.decode_fields, IndexRecord)
_decode_constraint = partial(records.decode_fields, ConstraintRecord)


@lru_cache(maxsize=2)
def _compressed(vocabulary: Vocabulary) -> bytes:
    return zlib.compress(vocabulary.to_bytes(), 1)


def _decode_cap(payload: bytes) -> int:
    return int.from_bytes(payload[:8], "little")


class Store:
    """A store or an opened snapshot. Thread-safe. What is absent or damaged reads as None.

    Attributes:
        evictions: How many indexes this process has evicted.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self.evictions = 0
        self._own_cap: int | None = None
        self._evicting = threading.Lock()

    @classmethod
    def open(cls, path: str | os.PathLike[str], max_bytes: int | None = None) -> Store:
        """Open or create a store. A cap is kept in it, and holds for processes that give none."""
        store = cls(LiveDatabase(Path(path).absolute()))
        if max_bytes is not None:
            store._own_cap = max_bytes
            store.database.write(lambda view: view.put(records.CAP, max_bytes.to_bytes(8, "little")))
            store._keep_under_cap()
        return store

    def close(self) -> None:
        self.database.close()

    @property
    def is_live(self) -> bool:
        """False for a snapshot, which drops every write."""
        return isinstance(self.database, LiveDatabase)

    @property
    def max_bytes(self) -> int:
        return self._own_cap or self.database.get(records.CAP, _decode_cap) or DEFAULT_MAX_BYTES

    def fingerprints(self) -> list[str]:
        return [key[1:].hex() for key in self.database.keys(records.VOCABULARY)]

    def vocabulary(self, fingerprint: str) -> Vocabulary | None:
        from guiderail.vocabulary.vocabulary import Vocabulary

        def decode(payload: bytes) -> Vocabulary:
            vocabulary = Vocabulary.from_bytes(records.inflate(payload))
            if vocabulary.fingerprint != fingerprint:
                raise StoreError("a vocabulary does not match its fingerprint")
            return vocabulary

        return self.database.get(records.VOCABULARY + bytes.fromhex(fingerprint), decode)

    def save_vocabulary(self, vocabulary: Vocabulary) -> None:
        """Write it, unless a sound copy is there."""
        key = records.VOCABULARY + bytes.fromhex(vocabulary.fingerprint)
        if self.database.get(key, len) is None:
            payload = _compressed(vocabulary)
            self.database.write(lambda view: view.put(key, payload))
            self._keep_under_cap()

    def compiled(self, constraint: Constraint) -> ConstraintRecord | None:
        """The constraint's record, of whichever revision."""
        return self.database.get(records.CONSTRAINT + digest_of(constraint), _decode_constraint)

    def automaton_id(self, constraint: Constraint) -> str | None:
        """What the constraint compiled to, if this release's compiler would agree."""
        record = self.compiled(constraint)
        return record.automaton_id if record and record.is_current else None

    def has_outdated_constraints(self) -> bool:
        """Whether another revision of the compiler made any of its automata."""
        found = (self.database.get(key, _decode_constraint) for key in self.database.keys(records.CONSTRAINT))
        return any(record and not record.is_current for record in found)

    def automaton(self, automaton_id: str) -> bytes | None:
        def decode(payload: bytes) -> bytes:
            data = records.inflate(payload)
            if hashlib.sha256(data).hexdigest() != automaton_id:
                raise StoreError("an automaton does not match its id")
            return data

        return self.database.get(records.AUTOMATON + bytes.fromhex(automaton_id), decode)

    def constraints(self) -> Iterator[Constraint]:
        for key in self.database.keys(records.SOURCE):
            if constraint := self.database.get(key, records.decode_source):
                yield constraint

    def index(self, name: bytes) -> IndexRecord | None:
        return self.database.get(records.INDEX + name, _decode_index)

    def indexes(self) -> Iterator[tuple[bytes, IndexRecord]]:
        """Each index once, by the name that these kernels give it. One that only others filled is empty."""
        listed = set()
        for key in self.database.keys(records.INDEX):
            if (record := self.index(key[1:])) is None:
                continue
            name = index_name(record.fingerprint, record.automaton_id)
            if name != key[1:]:
                if name in listed or self.index(name):
                    continue
                listed.add(name)
                record = replace(record, filled_to=0, complete=False, knows_costly=False, costly="")
            yield name, record

    def save_index(self, constraint: Constraint, index: Index) -> IndexRecord:
        """Keep, in one commit, all that opening this index again needs."""
        automaton, vocabulary, kind = index.automaton, index.vocabulary, kind_of(constraint)
        record = IndexRecord(
            fingerprint=vocabulary.fingerprint,
            automaton_id=automaton.id,
            kind=kind,
            preview=preview_of(constraint),
            start_key=index.start_key.hex(),
            min_tokens=int(index.min_tokens),
            filled_to=0,
            complete=False,
            last_used=time.time(),
            mask_revision=revisions.MASK_REVISION,
        )
        digest, key = digest_of(constraint), records.INDEX + record.name
        compiled = ConstraintRecord(automaton.id, kind, compiler_revision(constraint))
        payloads = {
            records.AUTOMATON + bytes.fromhex(automaton.id): zlib.compress(automaton.to_bytes(), 1),
            records.CONSTRAINT + digest: records.encode_fields(compiled),
            records.SOURCE + digest: records.encode_source(constraint),
        }

        def save(view: Records) -> IndexRecord:
            for other, payload in payloads.items():
                view.put(other, payload)
            earlier = view.get(key, _decode_index)  # another constraint may have the same automaton
            saved = replace(earlier, last_used=record.last_used) if earlier else record
            view.put(key, records.encode_fields(saved))
            return saved

        saved = self.database.write(save)
        self.save_vocabulary(vocabulary)
        self._keep_under_cap()
        return saved or record

    def touch(self, name: bytes) -> None:
        """Mark an index as just used, which puts it last in line for eviction."""
        self._amend(name, last_used=time.time())

    def mark_filled(self, name: bytes, limit: int | None, filled: Filled) -> None:
        """Record a finished fill. One with no limit says nothing about which other states are stored."""
        extent = {} if limit is None else {"filled_to": limit, "complete": filled.complete}
        self._amend(name, knows_costly=True, costly=filled.costly, **extent)

    def states(self, name: bytes, keys: Sequence[bytes]) -> dict[bytes, StateMask]:
        """Those of the states that are stored."""
        prefix = records.STATE + name
        found = self.database.read(
            lambda view: _read_states(view, [prefix + short_digest(key) for key in keys])
        )
        return {state.key: state for state in found or ()}

    def state_page(self, name: bytes, after: bytes, most: int) -> tuple[list[StateMask], bytes]:
        """Some stored states, and the `after` for the next page, which is empty at the end."""
        prefix = records.STATE + name

        def read(view: Records) -> tuple[list[StateMask], bytes]:
            keys = view.keys(prefix, prefix + after, most)
            return _read_states(view, keys), keys[-1][len(prefix) :] if len(keys) == most else b""

        return self.database.read(read) or ([], b"")

    def costly_page(self, name: bytes, after: bytes, most: int) -> tuple[list[StateMask], bytes]:
        """As `state_page`, but of only the states whose masks a sampler gains by fetching."""
        record = self.index(name)
        rest = [digest for digest in record.costly_digests if digest > after] if record else []
        keys = [records.STATE + name + digest for digest in rest[:most]]
        states = self.database.read(lambda view: _read_states(view, keys))
        return states or [], rest[most - 1] if len(rest) > most else b""

    def state_digests(self, name: bytes) -> set[bytes]:
        """The `short_digest` of each stored state's key."""
        prefix = records.STATE + name
        return {key[len(prefix) :] for key in self.database.keys(prefix)}

    def save_states(self, name: bytes, states: Sequence[StateMask]) -> bool:
        """False if they were not kept: the index has been evicted, or the store takes no writes."""

        def save(view: Records) -> bool:
            if view.get(records.INDEX + name, len) is None:
                return False
            for digest, encoded in {state.digest: state.encoded for state in states}.items():
                if view.get(records.MASK + digest, len) is None:
                    view.put(records.MASK + digest, encoded)
                if view.get(records.USE + digest + name, len) is None:
                    view.put(records.USE + digest + name, b"")
            for state in states:
                view.put(records.STATE + name + short_digest(state.key), records.encode_state(state))
            return True

        saved = bool(self.database.write(save))
        if saved:
            self._keep_under_cap()
        return saved

    def _amend(self, name: bytes, **changes: Any) -> None:
        def amend(view: Records) -> None:
            if record := view.get(records.INDEX + name, _decode_index):
                view.put(records.INDEX + name, records.encode_fields(replace(record, **changes)))

        self.database.write(amend)

    def _keep_under_cap(self) -> None:
        cap, used = self.max_bytes, self.database.used_bytes()
        if used <= cap * _EVICT_FROM or not self._evicting.acquire(blocking=used > cap * _WAIT_FROM):
            return
        if used > _EVICT_IN_BACKGROUND_BYTES:
            threading.Thread(target=self._evict, args=(cap,), name="eviction", daemon=True).start()
        else:
            self._evict(cap)

    def _evict(self, cap: int) -> None:
        try:
            if self.database.used_bytes() > cap * _EVICT_FROM:  # the one waited for may have done it
                self.evictions += eviction.evict(self.database, int(cap * _EVICT_TO))
        finally:
            self._evicting.release()


def _read_states(view: Records, record_keys: list[bytes]) -> list[StateMask]:
    masks: dict[bytes, bytes | None] = {}
    found = []
    for record_key in record_keys:
        if state := view.get(record_key, records.decode_state):
            key, horizon, digest = state
            if digest not in masks:
                masks[digest] = view.get(records.MASK + digest, bytes)
            if encoded := masks[digest]:
                found.append(StateMask(key, horizon, digest, encoded))
    return found
