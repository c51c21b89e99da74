"""The one interface through which the step loop gets masks. Only `framed` blocks.

A constraint is opened once: its automaton comes from an origin, and cursors then advance in this process.
A mask comes from the cache, else from the origin, else from the local automaton, so losing the indexer
costs a stream some time and nothing more. Each index has at most one fetch in flight; misses that come
meanwhile make up its next batch, and a slow index holds up no other.

Successors are not prefetched by walking the vocabulary: that costs more than the fetch it might save,
which overlaps the forward pass anyway. An index that is opened again has its stored states paged in.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial

import numpy as np
from cachetools import LRUCache
from prometheus_client import Counter

from guiderail.constraints import Constraint
from guiderail.constraints.serialization import as_text, check_size
from guiderail.errors import ServiceError, StoreError
from guiderail.index.index import Index
from guiderail.index.mask import Mask
from guiderail.limits import DEFAULT_LIMITS, Limits
from guiderail.replies.thought import Frame
from guiderail.store.records import StateMask, short_digest
from guiderail.vocabulary.vocabulary import Vocabulary
from sampler_service.masks.cache import MaskCache, SharedMask
from sampler_service.masks.origin import Feed, Origin

log = logging.getLogger(__name__)

DEFAULT_CACHE_BYTES = 128 * 2**20
DEFAULT_OPEN_INDEXES = 256

_MASKS = Counter("guiderail_sampler_masks", "Masks asked for, by where they came from", ["source"])
_FROM_CACHE, _FETCHED, _COMPUTED = (_MASKS.labels(source) for source in ("cache", "fetched", "computed"))
_OPENS = Counter(
    "guiderail_sampler_index_opens", "Constraints asked for, by whether they were open", ["result"]
)

_OPENING_THREADS = 64  # they mostly wait for the indexer, so a slow compile holds up no other
_FETCHING_THREADS = 8
_BYTES_PER_SLOT = 2**18  # a large automaton takes several of the slots for open indexes


class OpenIndex:
    """An index with its masks. It works for as long as it is held, whatever has been evicted."""

    def __init__(
        self, index: Index, feed: Feed | None, cache: MaskCache, threads: ThreadPoolExecutor
    ) -> None:
        self.index = index
        self.slots = 1 + len(index.automaton.to_bytes()) // _BYTES_PER_SLOT
        self.is_reused = False
        self._id = index.automaton.id
        self._feed = feed
        self._cache = cache
        self._threads = threads
        self._lock = threading.Lock()
        self._waiting: dict[bytes, Future[SharedMask]] = {}  # not empty while a fetch is queued or running

    def mask(self, key: bytes) -> Future[SharedMask]:
        """The mask of the state with this key. The future may be shared, and cannot be cancelled."""
        future: Future[SharedMask] = Future()
        if (cached := self._cache.get(self._id, key)) is not None:
            _FROM_CACHE.inc()
            future.set_result(cached)
            return future
        future.set_running_or_notify_cancel()
        with self._lock:
            if not self._waiting:
                self._threads.submit(self._serve_waiting)
            return self._waiting.setdefault(key, future)

    def within_budget(self, key: bytes, remaining: int) -> SharedMask | None:
        """The state's mask when only `remaining` tokens do, if `keep` has had it."""
        return self._cache.get(self._id, key, remaining)

    def keep(self, key: bytes, mask: Mask, remaining: int | None = None) -> SharedMask:
        """Cache a mask that was computed here."""
        data = mask.words.tobytes()
        shared = SharedMask(np.frombuffer(data, np.int32), mask.horizon, short_digest(data))
        return self._cache.add(self._id, key, shared, remaining)

    def _serve_waiting(self) -> None:
        with self._lock:
            batch = dict(self._waiting)
        try:
            fetched = self._keep_fetched(self._feed.fetch(list(batch)) if self._feed else ())
        except Exception:
            log.exception("masks could not be fetched, and are computed here")
            fetched = {}
        _FETCHED.inc(len(fetched))
        outcomes = {key: fetched.get(key) or self._compute(key) for key in batch}
        with self._lock:
            for key in batch:
                del self._waiting[key]
            more = bool(self._waiting)
        for key, outcome in outcomes.items():
            if isinstance(outcome, Exception):
                batch[key].set_exception(outcome)
            else:
                batch[key].set_result(outcome)
        if more:
            self._threads.submit(self._serve_waiting)
        elif self.is_reused and self._feed:
            self._keep_fetched(self._feed.prefetch())

    def _keep_fetched(self, states: Sequence[StateMask]) -> dict[bytes, SharedMask]:
        kept = {}
        for state in states:
            try:
                kept[state.key] = self._cache.add_encoded(self._id, state)
            except StoreError as error:
                log.warning("a damaged mask is ignored", extra={"reason": str(error)})
        return kept

    def _compute(self, key: bytes) -> SharedMask | Exception:
        try:
            mask = self.index.mask_for(key)
        except Exception as error:
            return error
        _COMPUTED.inc()
        return self.keep(key, mask)


class MaskSource:
    """Opens constraints from the first of `origins` that has them. Thread-safe."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        origins: Sequence[Origin],
        limits: Limits = DEFAULT_LIMITS,
        *,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
        max_open_indexes: int = DEFAULT_OPEN_INDEXES,
    ) -> None:
        self._vocabulary = vocabulary
        self._origins = origins
        self._limits = limits
        self._cache = MaskCache(cache_bytes, len(vocabulary))
        self._lock = threading.Lock()
        self._open: LRUCache[Constraint | tuple[str, Frame], OpenIndex] = LRUCache(
            max_open_indexes, getsizeof=lambda opened: min(opened.slots, max_open_indexes)
        )
        self._opening: dict[Constraint, Future[OpenIndex]] = {}
        self._opening_threads = ThreadPoolExecutor(_OPENING_THREADS, "open-index")
        self._fetching_threads = ThreadPoolExecutor(_FETCHING_THREADS, "fetch-masks")

    def open(self, constraint: Constraint) -> Future[OpenIndex]:
        """The future is the caller's own to cancel. It fails with `ConstraintError` or `ServiceError`."""
        constraint = as_text(constraint)
        future: Future[OpenIndex] = Future()
        with self._lock:
            opened = self._open.get(constraint)
            _OPENS.labels("miss" if opened is None else "hit").inc()
            if opened is not None:
                opened.is_reused = True
                future.set_result(opened)
                return future
            if constraint not in self._opening:
                self._opening[constraint] = self._opening_threads.submit(
                    copy_context().run, self._load, constraint
                )
            shared = self._opening[constraint]
        shared.add_done_callback(partial(_pass_on, future))
        return future

    def framed(self, answer: OpenIndex | None, frame: Frame) -> OpenIndex:
        """Return a frame around an open index, or around free text. This one blocks, to assemble it.

        No origin has this index, so its masks are computed here.
        """
        automaton = None if answer is None else answer.index.automaton
        key = automaton.id if automaton else "", frame
        with self._lock:
            opened = self._open.get(key)
        if opened is None:
            index = Index(
                frame.around(automaton, self._vocabulary.eos_ids, self._limits),
                self._vocabulary,
                self._limits,
            )
            with self._lock:
                opened = self._open[key] = OpenIndex(index, None, self._cache, self._fetching_threads)
        return opened

    def close(self) -> None:
        for origin in self._origins:
            origin.close()
        self._opening_threads.shutdown(cancel_futures=True)
        self._fetching_threads.shutdown()

    def _load(self, constraint: Constraint) -> OpenIndex:
        opened = None
        try:
            check_size(constraint, self._limits)
            feed = self._first_feed(constraint)
            index = Index(feed.automaton, self._vocabulary, self._limits)
            opened = OpenIndex(index, feed, self._cache, self._fetching_threads)
            return opened
        finally:
            with self._lock:
                del self._opening[constraint]
                if opened is not None:
                    self._open[constraint] = opened

    def _first_feed(self, constraint: Constraint) -> Feed:
        refusal = ServiceError(
            "this sampler has no indexer and no snapshot, so it takes no constraints",
            code="FAILED_PRECONDITION",
        )
        for origin in self._origins:
            try:
                return origin.open(constraint)
            except ServiceError as error:
                if error.code != "FAILED_PRECONDITION":
                    raise
                refusal = error
        raise refusal


def _pass_on(own: Future[OpenIndex], shared: Future[OpenIndex]) -> None:
    with suppress(InvalidStateError):  # the caller has cancelled
        if shared.cancelled():
            own.set_exception(ServiceError("the sampler is shutting down", code="UNAVAILABLE"))
        elif (error := shared.exception()) is not None:
            own.set_exception(error)
        else:
            own.set_result(shared.result())
