"""Masks from a snapshot file, with no indexer.

A replaced file is loaded when a constraint is asked for that the old one lacks: what both hold is the
same in both. A replacement that is damaged, or for another tokenizer, is logged, and the old one stays.
"""

from __future__ import annotations

import logging
import os
import threading
from functools import partial

from guiderail.automata.automaton import Automaton
from guiderail.constraints import Constraint
from guiderail.errors import ServiceError, StoreError
from guiderail.store.migration import migration_command
from guiderail.store.records import StateMask, index_name
from guiderail.store.snapshot import file_version, open_snapshot, require_vocabulary
from guiderail.store.store import Store
from guiderail.vocabulary.vocabulary import Vocabulary
from sampler_service.masks.source import PAGE_STATES, Compiled

log = logging.getLogger(__name__)


class SnapshotSource:
    """Raises `StoreError` if the file is missing, damaged, of a newer format, or for another tokenizer."""

    def __init__(self, path: str | os.PathLike[str], vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._path = path
        self._reloading = threading.Lock()
        self.snapshot = self._load()

    def open(self, constraint: Constraint) -> Compiled:
        data = self._automaton(constraint)
        if data is None:
            self._reload_if_replaced()
            data = self._automaton(constraint)
        if data is not None:
            automaton = Automaton.from_bytes(data)
            name = index_name(self.vocabulary.fingerprint, automaton.id)
            if (record := self.snapshot.index(name)) is None:  # Other kernels made the snapshot.
                return Compiled(automaton)
            fetch = partial(self._fetch, name) if record.costly else None
            return Compiled(automaton, fetch, min_tokens=record.min_tokens)
        reason = "the sampler's snapshot lacks this constraint"
        remedy = "build the snapshot again with it"
        if self._is_outdated:
            reason += ", or has it from another revision of the compiler"
            remedy = f"migrate the snapshot with {migration_command('OLD')}"
        message = f"{reason}, and there is no indexer; {remedy}, or start the sampler with --indexer"
        raise ServiceError(message, code="FAILED_PRECONDITION")

    def close(self) -> None:
        self.snapshot.close()

    def _fetch(self, name: bytes) -> list[StateMask]:
        return self.snapshot.costly_page(name, b"", PAGE_STATES)[0]

    def _automaton(self, constraint: Constraint) -> bytes | None:
        snapshot = self.snapshot
        automaton_id = snapshot.automaton_id(constraint)
        return snapshot.automaton(automaton_id) if automaton_id else None

    def _load(self) -> Store:
        self._version = file_version(self._path)
        snapshot = open_snapshot(self._path)
        require_vocabulary(snapshot, self._path, self.vocabulary)
        self._is_outdated = snapshot.has_outdated_constraints()
        if self._is_outdated:
            remedy = migration_command(self._path)
            log.warning(
                "the snapshot has automata of another release, which are not served", extra={"run": remedy}
            )
        return snapshot

    def _reload_if_replaced(self) -> None:
        with self._reloading:
            if file_version(self._path) == self._version:
                return
            try:
                self.snapshot = self._load()  # the old one closes when its last reader lets go
                log.info("the snapshot was replaced, and is loaded again")
            except StoreError as error:
                log.error("the new snapshot is refused, and the old one stays", extra={"reason": str(error)})
