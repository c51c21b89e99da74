"""Filling σ in the background, one index at a time.

The work is in a process of low priority, not a thread, because a thread that the system has set aside may
be holding the GIL. Only the writing is done here. The queue is bounded: a fill that is dropped or cut off
is asked for again by the constraint's next compile, and then sends only what is missing. The worker
starts with the first fill, and ends when it has had none for a while.
"""

from __future__ import annotations

import dataclasses
import json
import logging
import threading

from guiderail.limits import Limits
from guiderail.service.masks import batch_from_proto
from guiderail.store.fill import Filled, fill_limit, needs_fill
from guiderail.store.records import IndexRecord
from guiderail.store.store import Store
from guiderail.v1.indexer_pb2 import MaskBatch
from guiderail.vocabulary.vocabulary import Vocabulary
from indexer_service.tally import Tally
from indexer_service.worker import IDLE_SECONDS, Worker, WorkerDied

log = logging.getLogger(__name__)

_MOST_WAITING = 256


class Filler:
    def __init__(
        self, store: Store, limits: Limits, tally: Tally, *, fill_states: int | None, niceness: int
    ) -> None:
        self._store = store
        self._tally = tally
        self._fill_states = fill_states
        self._arguments = json.dumps(dataclasses.asdict(limits)), str(niceness)
        self._changed = threading.Condition()
        self._jobs: dict[bytes, Vocabulary] = {}  # by index name; the first is running
        self._closed = False
        self._worker: Worker | None = None
        self._worker_vocabulary = ""
        self._thread = threading.Thread(target=self._run, name="filler", daemon=True)
        self._thread.start()

    @property
    def pending(self) -> int:
        return len(self._jobs)

    def is_filling(self, name: bytes) -> bool:
        """Return whether the index's fill is waiting or running."""
        return name in self._jobs

    def request(self, name: bytes, record: IndexRecord, vocabulary: Vocabulary) -> None:
        if not needs_fill(record, fill_limit(record.kind, self._fill_states)):
            return
        with self._changed:
            if len(self._jobs) < _MOST_WAITING:
                self._jobs.setdefault(name, vocabulary)
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
            if self._worker is not None:
                self._worker.kill()
        self._thread.join(1.0)  # on a busy machine, a process of low priority is slow even to die

    def _run(self) -> None:
        while True:
            with self._changed:
                patience = None if self._worker is None else IDLE_SECONDS
                self._changed.wait_for(lambda: self._jobs or self._closed, patience)
                if self._closed:
                    break
                job = next(iter(self._jobs.items()), None)
            if job is None:
                self._end_worker()
                continue
            name, vocabulary = job
            try:
                self._fill(name, vocabulary)
            except WorkerDied:
                self._end_worker()
                if not self._closed:
                    log.warning("the fill worker died, and is replaced")
            except Exception:
                self._end_worker()
                log.exception("a fill failed")
            with self._changed:
                del self._jobs[name]
        self._end_worker()

    def _fill(self, name: bytes, vocabulary: Vocabulary) -> None:
        store = self._store
        record = store.index(name)
        automaton = store.automaton(record.automaton_id) if record else None
        if record is None or automaton is None or store.database.fault:
            return
        if self._worker is None or not self._worker.is_alive:
            self._end_worker()
            self._worker = Worker("indexer_service.fill_worker", *self._arguments)
        worker, limit = self._worker, fill_limit(record.kind, self._fill_states)
        new_vocabulary = b"" if vocabulary.fingerprint == self._worker_vocabulary else vocabulary.to_bytes()
        self._worker_vocabulary = vocabulary.fingerprint
        stored = b"".join(store.state_digests(name))
        worker.send(json.dumps(limit).encode(), new_vocabulary, automaton, stored)
        while frame := worker.receive():
            states = batch_from_proto(MaskBatch.FromString(frame))
            self._tally.add("masks_filled", len(states))
            # The worker may be of a release installed since, the index evicted, or the disk full.
            if not states or not store.save_states(name, states):
                self._end_worker()
                return
        store.mark_filled(name, limit, Filled(*json.loads(worker.receive())))

    def _end_worker(self) -> None:
        with self._changed:
            worker, self._worker, self._worker_vocabulary = self._worker, None, ""
        if worker is not None:
            worker.close()
