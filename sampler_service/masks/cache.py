"""The open indexes, bounded by the memory that they hold. Each keeps its own masks.

Most masks are quicker to compute than to fetch. So a source offers only the few that are not (see
guiderail/store/fill.py), and most constraints have none. Those are fetched once, in the background. No step
waits for them: it computes what has not come.
"""

from __future__ import annotations

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from guiderail.automata.automaton import Automaton
from guiderail.constraints import Constraint
from guiderail.constraints.serialization import as_text, check_size
from guiderail.errors import GuiderailError, ServiceError
from guiderail.index.index import Index
from guiderail.index.mask import Mask
from guiderail.limits import DEFAULT_LIMITS, Limits
from guiderail.replies.thought import Frame
from guiderail.service.sampler_flags import DEFAULT_CACHE_BYTES, DEFAULT_OPEN_INDEXES
from guiderail.store.records import StateMask, decode_words
from guiderail.vocabulary.vocabulary import Vocabulary
from sampler_service.core.metrics import INDEX_BYTES, INDEX_OPENS, MASKS
from sampler_service.core.turns import Abandoned
from sampler_service.masks.source import Fetch, MaskSource

log = logging.getLogger(__name__)


@dataclass
class _Entry:
    index: Index
    fetch: Fetch | None = None  # It is None once there is nothing left to fetch.
    is_fetching: bool = False
    uses: int = 0
    fetch_at_use: int = 1


class IndexCache:
    """Thread-safe. An index works for as long as it is held, whatever has been evicted."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        sources: Sequence[MaskSource],
        limits: Limits = DEFAULT_LIMITS,
        *,
        max_bytes: int = DEFAULT_CACHE_BYTES,
        max_indexes: int = DEFAULT_OPEN_INDEXES,
    ) -> None:
        self._vocabulary, self._sources, self._limits = vocabulary, sources, limits
        self._max_bytes, self._max_indexes = max_bytes, max_indexes
        self._lock = threading.Lock()
        self._open: OrderedDict[Hashable, _Entry] = OrderedDict()  # the least recently used first
        self._opening: dict[Hashable, Future[_Entry]] = {}
        self._fetcher = ThreadPoolExecutor(1, "fetch-masks")
        INDEX_BYTES.set_function(lambda: self.nbytes)

    @property
    def nbytes(self) -> int:
        with self._lock:
            return sum(entry.index.nbytes for entry in self._open.values())

    def open(self, constraint: Constraint) -> Index:
        """Wait for the first source that has it. Raises `ConstraintError` or `ServiceError`."""
        constraint = as_text(constraint)
        entry = self._get(constraint, lambda: self._load(constraint))
        with self._lock, suppress(RuntimeError):  # the cache is closed
            entry.uses += 1
            if entry.fetch is not None and entry.uses >= entry.fetch_at_use and not entry.is_fetching:
                # A fill can take long on a busy machine, so each try waits for twice as many uses.
                entry.is_fetching, entry.fetch_at_use = True, 2 * entry.uses
                self._fetcher.submit(self._fetch, entry, entry.fetch)
        return entry.index

    def framed(self, answer: Index | None, frame: Frame) -> Index:
        """Return a frame around an open index, or around free text. No source has its masks."""
        inner = None if answer is None else answer.automaton
        vocabulary, limits = self._vocabulary, self._limits

        def assemble() -> _Entry:
            return _Entry(Index(frame.around(inner, vocabulary.eos_ids, limits), vocabulary, limits))

        return self._get((inner and inner.id, frame), assemble).index

    def given(self, automaton: Automaton, limits: Limits) -> Index:
        """Return the index of an automaton that came with a request."""
        return self._get(automaton.id, lambda: _Entry(Index(automaton, self._vocabulary, limits))).index

    def close(self) -> None:
        self._fetcher.shutdown(wait=False, cancel_futures=True)
        for source in self._sources:
            source.close()

    def _get(self, key: Hashable, load: Callable[[], _Entry]) -> _Entry:
        """Callers that want the same key share one `load`, and its error, unless its own caller has left."""
        own: Future[_Entry] = Future()
        with self._lock:
            entry = self._open.get(key)
            INDEX_OPENS.labels("miss" if entry is None else "hit").inc()
            if entry is not None:
                self._keep(key, entry)
                return entry
            shared = self._opening.setdefault(key, own)
        if shared is own:
            try:
                entry = load()
            except Exception as error:
                with self._lock:
                    del self._opening[key]
                own.set_exception(error)
            else:
                with self._lock:
                    del self._opening[key]
                    self._keep(key, entry)
                own.set_result(entry)
        elif isinstance(shared.exception(), Abandoned):
            return self._get(key, load)
        return shared.result()

    def _keep(self, key: Hashable, entry: _Entry) -> None:
        """Indexes grow as they are used, so all are weighed again each time."""
        self._open[key] = entry
        self._open.move_to_end(key)
        room, places = self._max_bytes, self._max_indexes
        for other in list(reversed(self._open)):
            size = self._open[other].index.nbytes
            if size <= room and places:
                room, places = room - size, places - 1
            else:
                del self._open[other]

    def _load(self, constraint: Constraint) -> _Entry:
        check_size(constraint, self._limits)
        for source in self._sources:
            try:
                compiled = source.open(constraint)
            except ServiceError as error:
                if error.code != "FAILED_PRECONDITION" or source is self._sources[-1]:
                    raise
            else:
                break
        index = Index(compiled.automaton, self._vocabulary, self._limits)
        if compiled.min_tokens is not None:
            # Finding it means following every token from the start, which takes longer than most masks.
            index.min_tokens = compiled.min_tokens
        return _Entry(index, compiled.fetch, fetch_at_use=2 if compiled.is_filling else 1)

    def _fetch(self, entry: _Entry, fetch: Fetch) -> None:
        try:
            if (states := fetch()) is not None:
                entry.fetch = None
                self._adopt(entry.index, states)
        except GuiderailError as error:
            log.warning("no stored masks came, so they are computed here", extra={"reason": str(error)})
        finally:
            entry.is_fetching = False

    def _adopt(self, index: Index, states: Sequence[StateMask]) -> None:
        decode = cache(lambda encoded: decode_words(encoded, len(self._vocabulary)))
        for state in states:
            try:
                index.adopt(state.key, Mask(decode(state.encoded), state.horizon))
                MASKS.labels("fetched").inc()
            except GuiderailError as error:
                log.warning("a stored mask is ignored", extra={"reason": str(error)})
