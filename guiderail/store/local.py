"""In-process `compile(..., store=path)`: an index that shares σ with the services.

A folder is a store, read and written alongside any indexer that uses it. A file is a snapshot, only read.
Each is opened once in a process, as LMDB requires, and a snapshot again when its file has changed.
"""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable
from pathlib import Path

from guiderail.automata.automaton import Automaton
from guiderail.constraints import Constraint
from guiderail.constraints.serialization import as_text, check_size
from guiderail.errors import StoreError
from guiderail.index.index import Index
from guiderail.index.mask import Mask
from guiderail.limits import Limits
from guiderail.store.records import decode_words, encode_mask, index_name
from guiderail.store.snapshot import file_version, open_snapshot, require_vocabulary
from guiderail.store.store import Store
from guiderail.vocabulary.vocabulary import Vocabulary

_opening = threading.Lock()
_stores: dict[Path, Store] = {}
_snapshots: dict[Path, tuple[object, Store]] = {}


class StoredMasks:
    """An index's `MaskTable` in a store."""

    def __init__(self, store: Store, vocabulary: Vocabulary, automaton: Automaton) -> None:
        self.name = index_name(vocabulary.fingerprint, automaton.id)
        self._store = store
        self._vocabulary_size = len(vocabulary)

    def get(self, key: bytes) -> Mask | None:
        state = self._store.states(self.name, [key]).get(key)
        try:
            return (
                None
                if state is None
                else Mask(decode_words(state.encoded, self._vocabulary_size), state.horizon)
            )
        except StoreError:
            return None

    def put(self, key: bytes, mask: Mask) -> None:
        if self._store.is_live:
            self._store.save_states(self.name, [encode_mask(key, mask)])


def load_index(
    path: str | os.PathLike[str],
    constraint: Constraint,
    vocabulary: Vocabulary,
    limits: Limits,
    build: Callable[[], Automaton],
) -> Index:
    """Return the constraint's index, calling `build` only if `path` lacks its automaton."""
    constraint = as_text(constraint)
    check_size(constraint, limits)
    store = _shared_store(Path(path).expanduser().resolve())
    if not store.is_live:
        require_vocabulary(store, path, vocabulary)
    automaton_id = store.automaton_id(constraint)
    data = store.automaton(automaton_id) if automaton_id else None
    automaton = build() if data is None else Automaton.from_bytes(data)
    table = StoredMasks(store, vocabulary, automaton)
    index = Index(automaton, vocabulary, limits, table)
    if data is not None and store.index(table.name):
        store.touch(table.name)
    elif store.is_live:
        store.save_index(constraint, index)
    return index


def _shared_store(path: Path) -> Store:
    with _opening:
        if path.is_file():
            version = file_version(path)
            if path not in _snapshots or _snapshots[path][0] != version:
                _snapshots[path] = version, open_snapshot(path)
            return _snapshots[path][1]
        if path.suffix == ".snapshot" and not path.exists():
            raise StoreError(f"there is no snapshot {path}")
        if path not in _stores:
            _stores[path] = Store.open(path)
            atexit.register(_stores[path].close)
        return _stores[path]
