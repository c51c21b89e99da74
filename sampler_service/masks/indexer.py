"""Automata and masks from indexer replicas, over gRPC.

Opening a constraint needs an indexer, so `open` retries, until one deadline. Nothing else retries: masks
that do not come are asked for at a later use of the index. The channel, not the caller, picks each call's
replica, so what must reach a particular one is sent several times in a row.
"""

from __future__ import annotations

import random
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any

import grpc

from guiderail.automata.automaton import Automaton
from guiderail.constraints import Constraint
from guiderail.errors import Reason, ServiceError, StoreError
from guiderail.service.access import ClientAccess
from guiderail.service.channels import open_channel
from guiderail.service.logs import request_id
from guiderail.service.masks import batch_from_proto, in_pieces, is_current
from guiderail.service.messages import constraint_from_proto, constraint_to_proto
from guiderail.service.sampler_flags import DEFAULT_TIMEOUT_SECONDS
from guiderail.service.status import from_rpc_error
from guiderail.store.records import StateMask
from guiderail.store.revisions import compiler_revision
from guiderail.v1 import indexer_pb2 as wire
from guiderail.v1.indexer_pb2_grpc import IndexerServiceStub
from guiderail.vocabulary.vocabulary import Vocabulary
from sampler_service.core.errors import NoIndexerError
from sampler_service.masks.source import PAGE_STATES, Compiled

_PAGE_SECONDS = 2.0
_MOST_PAGES = 8  # A page ends at about 1 MiB.
_SHARE_PER_CALL = 0.4  # of the timeout, so that a replica that hangs leaves time for another
_MOST_REPEATS = 16
# How the loss of a replica shows, by the moment at which it comes.
_PASSING = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED", "UNKNOWN")


class IndexerSource:
    def __init__(
        self,
        address: str,
        vocabulary: Vocabulary,
        access: ClientAccess,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        self._vocabulary, self._access, self._timeout = vocabulary, access, timeout
        self._channel = open_channel(address, access)
        self._stub = IndexerServiceStub(self._channel)
        self._closed = threading.Event()
        self._registering = threading.Lock()
        self._registered_at = 0.0

    def register(self) -> None:
        """Send the vocabulary if an indexer is up, so that the first request need not."""
        with suppress(grpc.RpcError):
            self._register(1, time.monotonic(), time.monotonic() + _PAGE_SECONDS)

    def open(self, constraint: Constraint) -> Compiled:
        request = wire.CompileRequest(
            vocabulary_fingerprint=self._vocabulary.fingerprint, constraint=constraint_to_proto(constraint)
        )
        deadline, pause, repeats = time.monotonic() + self._timeout, 0.05, 0
        reason, asked_at = "", 0.0
        while not self._closed.is_set() and time.monotonic() < deadline:
            try:
                self._register(repeats, asked_at, deadline)
                asked_at = time.monotonic()
                return self._compile(request, deadline)
            except grpc.RpcError as failure:
                error = from_rpc_error(failure)
            if not isinstance(error, ServiceError):
                raise error
            if error.code == "NOT_FOUND":
                repeats, reason = min(2 * repeats or 1, _MOST_REPEATS), "one has just started"
            elif error.code in _PASSING:
                self._closed.wait(min(pause * random.uniform(0.5, 1), max(deadline - time.monotonic(), 0)))
                pause = min(2 * pause, 1.0)
                if not reason or error.code != "DEADLINE_EXCEEDED":  # the last try's timeout says the least
                    reason = str(error)
            else:
                # The sampler's own credentials are at fault, not its caller's.
                code = "UNAVAILABLE" if error.code == "UNAUTHENTICATED" else error.code
                raise ServiceError(
                    f"the indexer refused the sampler: {error}",
                    code=code,
                    reason=Reason.QUEUE_FULL if error.reason == Reason.QUEUE_FULL else Reason.INDEXER_REFUSED,
                    limit=error.limit,
                )
        raise NoIndexerError(self._timeout, reason)

    def close(self) -> None:
        self._closed.set()
        self._channel.close()

    def _fetch(self, index: wire.IndexId) -> list[StateMask] | None:
        request = wire.ListMasksRequest(index=index, page_size=PAGE_STATES, costly_only=True)
        states: list[StateMask] = []
        for _ in range(_MOST_PAGES):
            try:
                reply = self._stub.ListMasks(request, **self._options(time.monotonic() + _PAGE_SECONDS))
            except grpc.RpcError as failure:
                if failure.code() == grpc.StatusCode.NOT_FOUND:  # This replica did not compile the index.
                    return states or None
                raise from_rpc_error(failure) from None
            if reply.is_filling:
                return states or None
            states += batch_from_proto(reply.batch, with_digests=False)
            request.page_token = reply.next_page_token
            if not request.page_token:
                break
        return states

    def _options(self, deadline: float) -> dict[str, Any]:
        traced = (("x-request-id", request_id.get()),) if request_id.get() else ()
        left = min(max(deadline - time.monotonic(), 0.001), self._timeout * _SHARE_PER_CALL)
        return {"timeout": left, "metadata": self._access.metadata + traced}

    def _compile(self, request: wire.CompileRequest, deadline: float) -> Compiled:
        reply = self._stub.Compile(request, **self._options(deadline))
        if (reply.compiler_revision or 1) != compiler_revision(constraint_from_proto(request.constraint)):
            message = "the indexer's release gives this constraint another meaning: upgrade both services"
            raise ServiceError(message, code="UNAVAILABLE")
        automaton_id = reply.index.automaton_id
        automaton = Automaton.from_bytes(reply.automaton or self._download(automaton_id, deadline))
        if automaton.id != automaton_id:
            raise StoreError("the automaton from the indexer does not match its id")
        index = wire.IndexId.FromString(reply.index.SerializeToString())  # a part would keep all the reply
        fetch = partial(self._fetch, index) if reply.has_costly_masks or reply.is_filling else None
        min_tokens = reply.min_tokens if is_current(reply.start) else None
        return Compiled(automaton, fetch, reply.is_filling, min_tokens)

    def _register(self, repeats: int, lacked_at: float, deadline: float) -> None:
        if not repeats or not self._registering.acquire(timeout=max(deadline - time.monotonic(), 0)):
            return
        try:
            if self._registered_at <= lacked_at:  # or another request has just done it
                pieces = list(in_pieces([self._vocabulary.to_bytes()]))
                for _ in range(repeats):
                    requests = (wire.RegisterVocabularyRequest(data=piece) for piece in pieces)
                    self._stub.RegisterVocabulary(requests, **self._options(deadline))
                self._registered_at = time.monotonic()
        finally:
            self._registering.release()

    def _download(self, automaton_id: str, deadline: float) -> bytes:
        def attempt() -> bytes:
            request = wire.GetAutomatonRequest(automaton_id=automaton_id)
            pieces = self._stub.GetAutomaton(request, **self._options(deadline))
            return b"".join(piece.data for piece in pieces)

        for _ in range(_MOST_REPEATS):
            try:
                return attempt()
            except grpc.RpcError as failure:
                if failure.code() != grpc.StatusCode.NOT_FOUND:
                    raise
        return attempt()
