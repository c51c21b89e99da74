"""The indexer's RPCs. Work leaves the event loop for one of three pools of threads.

Lookups, compiles and long listings each have their own pool, so a slow compile or export delays no mask.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from guiderail.constraints import Constraint
from guiderail.constraints.serialization import check_size
from guiderail.errors import Reason, ServiceError
from guiderail.limits import Limits
from guiderail.service.masks import PIECE_BYTES, batch_to_proto, in_pieces
from guiderail.service.messages import constraint_from_proto
from guiderail.store import records
from guiderail.store.revisions import compiler_revision
from guiderail.store.snapshot import snapshot_pieces
from guiderail.v1 import indexer_pb2 as pb
from guiderail.v1.indexer_pb2_grpc import IndexerServiceServicer
from guiderail.vocabulary.vocabulary import Vocabulary
from indexer_service.catalog import Catalog, Compiled
from indexer_service.compile_pool import CompilePool
from indexer_service.filler import Filler
from indexer_service.tally import Tally

T = TypeVar("T")

_MAX_VOCABULARY_BYTES = 64 * 2**20
_DEFAULT_PAGE, _LARGEST_PAGE = 256, 4096


def _hex(text: str, field: str) -> str:
    if not records.is_hex(text):
        raise ServiceError(f"{field} must be a hash in lower-case hex", code="INVALID_ARGUMENT")
    return text


def _index_id(message: pb.IndexId) -> tuple[str, str]:
    return (
        _hex(message.vocabulary_fingerprint, "vocabulary_fingerprint"),
        _hex(message.automaton_id, "automaton_id"),
    )


def _run(threads: ThreadPoolExecutor, work: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(threads, copy_context().run, work, *arguments)


class Servicer(IndexerServiceServicer):
    def __init__(
        self,
        catalog: Catalog,
        pool: CompilePool,
        filler: Filler,
        tally: Tally,
        limits: Limits,
        max_queued: int,
    ) -> None:
        self._catalog = catalog
        self._store = catalog.store
        self._pool = pool
        self._filler = filler
        self._tally = tally
        self._limits = limits
        self._max_queued = max_queued
        self._lookups = ThreadPoolExecutor(8, "lookup")
        self._compiles = ThreadPoolExecutor(pool.size, "compile")
        self._listings = ThreadPoolExecutor(2, "listing")
        self._running: dict[tuple[Constraint, str], asyncio.Future[Compiled]] = {}
        self._queued = 0
        tally.watch_level("compile_queue", "Compiles that are waiting or running", lambda: self._queued)

    def close(self) -> None:
        for threads in (self._lookups, self._compiles, self._listings):
            threads.shutdown(cancel_futures=True)

    async def RegisterVocabulary(
        self, request_iterator: AsyncIterator[pb.RegisterVocabularyRequest], context: Any
    ) -> pb.RegisterVocabularyResponse:
        data = bytearray()
        async for request in request_iterator:
            data += request.data
            if len(data) > _MAX_VOCABULARY_BYTES:
                message = f"the vocabulary is past the limit of {_MAX_VOCABULARY_BYTES} bytes"
                raise ServiceError(message, code="RESOURCE_EXHAUSTED")
        fingerprint = await _run(self._listings, self._catalog.register, bytes(data))
        return pb.RegisterVocabularyResponse(vocabulary_fingerprint=fingerprint)

    async def Compile(self, request: pb.CompileRequest, context: Any) -> pb.CompileResponse:
        fingerprint = _hex(request.vocabulary_fingerprint, "vocabulary_fingerprint")
        constraint = constraint_from_proto(request.constraint)
        check_size(constraint, self._limits)
        # Identical calls share one task, which goes on, and stores its result, if they are all cancelled.
        if (task := self._running.get((constraint, fingerprint))) is None:
            task = self._running[constraint, fingerprint] = asyncio.create_task(
                self._compile(constraint, fingerprint)
            )
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        compiled = await asyncio.shield(task)
        return pb.CompileResponse(
            index=pb.IndexId(
                vocabulary_fingerprint=compiled.record.fingerprint, automaton_id=compiled.record.automaton_id
            ),
            automaton=compiled.automaton if len(compiled.automaton) < PIECE_BYTES else b"",
            start=batch_to_proto([compiled.start]),
            min_tokens=compiled.record.min_tokens,
            cached=compiled.cached,
            compiler_revision=compiler_revision(constraint),
            has_costly_masks=bool(compiled.record.costly),
            is_filling=compiled.is_filling,
        )

    async def _compile(self, constraint: Constraint, fingerprint: str) -> Compiled:
        def find() -> tuple[Vocabulary, Compiled | bytes | None]:
            vocabulary = self._catalog.vocabulary(fingerprint)
            return vocabulary, self._catalog.find(constraint, vocabulary)

        def build(vocabulary: Vocabulary, stored: bytes | None) -> Compiled:
            if stored is not None:
                return self._catalog.admit(constraint, stored, vocabulary, cached=True)
            self._tally.add("compiles")
            with self._tally.compile_seconds.time():
                automaton = self._pool.build(constraint)
            return self._catalog.admit(constraint, automaton, vocabulary, cached=False)

        try:
            vocabulary, found = await _run(self._lookups, find)
            if isinstance(found, Compiled):
                return found
            if self._queued >= self._max_queued:
                message = f"the queue of compiles is at the limit max_queued_compiles = {self._max_queued}"
                raise ServiceError(
                    message, code="RESOURCE_EXHAUSTED", reason=Reason.QUEUE_FULL, limit="max_queued_compiles"
                )
            self._queued += 1
            try:
                return await _run(self._compiles, build, vocabulary, found)
            finally:
                self._queued -= 1
        finally:
            del self._running[constraint, fingerprint]

    async def GetAutomaton(
        self, request: pb.GetAutomatonRequest, context: Any
    ) -> AsyncIterator[pb.GetAutomatonResponse]:
        data = await _run(self._lookups, self._catalog.automaton, _hex(request.automaton_id, "automaton_id"))
        for piece in in_pieces([data]):
            yield pb.GetAutomatonResponse(data=piece)

    async def GetMasks(self, request: pb.GetMasksRequest, context: Any) -> pb.GetMasksResponse:
        keys = request.state_keys[:_LARGEST_PAGE]
        states = await _run(self._lookups, self._catalog.masks, *_index_id(request.index), keys)
        return pb.GetMasksResponse(batch=batch_to_proto(states))

    async def ListMasks(self, request: pb.ListMasksRequest, context: Any) -> pb.ListMasksResponse:
        name = records.index_name(*_index_id(request.index))
        if len(request.page_token) not in (0, records.DIGEST_BYTES):
            raise ServiceError("page_token is not one that ListMasks gave", code="INVALID_ARGUMENT")

        def read() -> pb.ListMasksResponse:
            if self._store.index(name) is None:
                raise ServiceError("this indexer has not stored that index", code="NOT_FOUND")
            size = min(request.page_size or _DEFAULT_PAGE, _LARGEST_PAGE)
            is_filling = self._filler.is_filling(name)  # Ask first, as the fill may end during the read.
            page = self._store.costly_page if request.costly_only else self._store.state_page
            states, token = page(name, request.page_token, size)
            batch = batch_to_proto(states)
            if len(batch.states) < len(states):
                token = records.short_digest(batch.states[-1].state_key)
            return pb.ListMasksResponse(batch=batch, next_page_token=token, is_filling=is_filling)

        return await _run(self._lookups, read)

    async def Describe(self, request: pb.DescribeRequest, context: Any) -> pb.DescribeResponse:
        def describe() -> pb.DescribeResponse:
            store, tally, pending = self._store, self._tally, self._filler.pending
            return pb.DescribeResponse(
                format_version=records.FORMAT_VERSION,
                vocabulary_fingerprints=store.fingerprints(),
                index_count=sum(1 for _ in store.indexes()),
                store_bytes=store.database.used_bytes(),
                max_store_bytes=store.max_bytes,
                store_fault=store.database.fault,
                compiles=tally["compiles"],
                masks_computed=tally["masks_computed"] + tally["masks_filled"],
                fills_pending=pending,
            )

        return await _run(self._listings, describe)

    async def ListIndexes(
        self, request: pb.ListIndexesRequest, context: Any
    ) -> AsyncIterator[pb.ListIndexesResponse]:
        def rows() -> Iterator[pb.ListIndexesResponse]:
            for name, record in self._store.indexes():
                if request.vocabulary_fingerprint in ("", record.fingerprint):
                    yield pb.ListIndexesResponse(
                        index=pb.IndexId(
                            vocabulary_fingerprint=record.fingerprint, automaton_id=record.automaton_id
                        ),
                        kind=record.kind,
                        preview=record.preview,
                        state_count=len(self._store.state_digests(name)),
                        complete=record.complete,
                        last_used_seconds=record.last_used,
                    )

        pending = rows()
        while row := await _run(self._listings, next, pending, None):
            yield row

    async def ExportSnapshot(
        self, request: pb.ExportSnapshotRequest, context: Any
    ) -> AsyncIterator[pb.ExportSnapshotResponse]:
        fingerprints = []
        if request.vocabulary_fingerprint:
            fingerprints = [_hex(request.vocabulary_fingerprint, "vocabulary_fingerprint")]
            await _run(
                self._listings, self._catalog.vocabulary, *fingerprints
            )  # which refuses an unknown one
        pieces = in_pieces(snapshot_pieces(self._store, fingerprints))
        while piece := await _run(self._listings, next, pieces, None):
            yield pb.ExportSnapshotResponse(data=piece)
