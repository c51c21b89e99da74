"""Masks from indexer replicas, over gRPC.

Opening a constraint needs an indexer, so it waits and retries until a deadline. Fetching masks does not,
so it gives up quickly and leaves them to be computed here; after a failure the indexer is left alone for
a moment. A replica that answers NOT_FOUND is sent the vocabulary or the constraint again. The channel, not
the caller, picks each call's replica, so what must reach a particular one is sent several times in a row.
"""

from __future__ import annotations

import logging
import random
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import grpc

from guiderail.automata.automaton import Automaton
from guiderail.constraints import Constraint
from guiderail.errors import GuiderailError, ServiceError, StoreError
from guiderail.service.access import ClientAccess
from guiderail.service.channels import open_channel
from guiderail.service.logs import request_id
from guiderail.service.masks import batch_from_proto, in_pieces
from guiderail.service.messages import constraint_to_proto
from guiderail.service.status import from_rpc_error
from guiderail.store.records import StateMask
from guiderail.v1 import indexer_pb2, indexer_pb2_grpc
from guiderail.vocabulary.vocabulary import Vocabulary

log = logging.getLogger(__name__)

DEFAULT_TIMEOUT_SECONDS = 30.0

_FETCH_SECONDS = 1.0
_REST_SECONDS = 1.0
_REST_AFTER_TIMEOUT_SECONDS = 10.0  # each try of an indexer that hangs stalls a stream
_SHARE_PER_CALL = 0.4  # of the timeout, so that a replica that hangs leaves time for another
_RESEND_SECONDS = 5.0
_RESEND_CALLS = 4
_MOST_REPEATS = 16
_MOST_PAGES = 32
# How the loss of a replica shows, by the moment at which it comes.
_PASSING = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED", "UNKNOWN")


class IndexerOrigin:
    def __init__(
        self,
        address: str,
        vocabulary: Vocabulary,
        access: ClientAccess,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        self._vocabulary = vocabulary
        self._access = access
        self._timeout = timeout
        self._channel = open_channel(address, access)
        self.stub = indexer_pb2_grpc.IndexerServiceStub(self._channel)
        self._closed = threading.Event()
        self._registering = threading.Lock()
        self._registered_at = self._rest_until = 0.0
        self._background = ThreadPoolExecutor(1, "resend")

    def open(self, constraint: Constraint) -> IndexerFeed:
        reply, data = self._compile(constraint)
        automaton = Automaton.from_bytes(data)
        if automaton.id != reply.index.automaton_id:
            raise StoreError("the automaton from the indexer does not match its id")
        return IndexerFeed(self, constraint, automaton, reply)

    def close(self) -> None:
        self._closed.set()
        self._channel.close()
        self._background.shutdown(cancel_futures=True)

    def register_soon(self) -> None:
        """Send the vocabulary in the background, so that the first request need not."""
        self._background.submit(self._register, 1, time.monotonic(), time.monotonic() + self._timeout)

    def resend_soon(self, constraint: Constraint) -> None:
        """Compile it again in the background, on whichever replica lacks it."""

        def resend() -> None:
            with suppress(GuiderailError):
                for _ in range(_RESEND_CALLS):
                    if not self._compile(constraint)[0].cached:
                        break

        if not self._closed.is_set():
            self._background.submit(resend)

    def ask(self, method: Any, request: object) -> Any:
        """One quick call. None if the indexer is away; `ServiceError` if it lacks the index."""
        if time.monotonic() < self._rest_until or self._closed.is_set():
            return None
        try:
            return method(request, timeout=_FETCH_SECONDS, metadata=self._access.metadata)
        except grpc.RpcError as failure:
            error = from_rpc_error(failure)
        if isinstance(error, ServiceError) and error.code == "NOT_FOUND":
            raise error
        if isinstance(error, ServiceError):
            rest = _REST_AFTER_TIMEOUT_SECONDS if error.code == "DEADLINE_EXCEEDED" else _REST_SECONDS
            self._rest_until = time.monotonic() + rest
            log.warning("the indexer gave no masks, so they are computed here", extra={"code": error.code})
        return None

    def _options(self, deadline: float) -> dict[str, Any]:
        traced = (("x-request-id", request_id.get()),) if request_id.get() else ()
        left = min(max(deadline - time.monotonic(), 0.001), self._timeout * _SHARE_PER_CALL)
        return {"timeout": left, "metadata": self._access.metadata + traced}

    def _compile(self, constraint: Constraint) -> tuple[indexer_pb2.CompileResponse, bytes]:
        request = indexer_pb2.CompileRequest(
            vocabulary_fingerprint=self._vocabulary.fingerprint, constraint=constraint_to_proto(constraint)
        )
        deadline, pause, repeats = time.monotonic() + self._timeout, 0.05, 0
        reason, asked_at = "", 0.0
        while not self._closed.is_set() and time.monotonic() < deadline:
            try:
                self._register(repeats, asked_at, deadline)
                asked_at = time.monotonic()
                reply = self.stub.Compile(request, **self._options(deadline))
                return reply, reply.automaton or self._download(reply.index.automaton_id, deadline)
            except grpc.RpcError as failure:
                error = from_rpc_error(failure)
            if not isinstance(error, ServiceError):
                raise error
            if error.code == "NOT_FOUND":
                repeats = min(2 * repeats or 1, _MOST_REPEATS)
            elif error.code in _PASSING:
                self._closed.wait(min(pause * random.uniform(0.5, 1), max(deadline - time.monotonic(), 0)))
                pause = min(2 * pause, 1.0)
            else:
                # The sampler's own credentials are at fault, not its caller's.
                code = "UNAVAILABLE" if error.code == "UNAUTHENTICATED" else error.code
                raise ServiceError(f"the indexer refused the sampler: {error}", code=code)
            if not reason or error.code != "DEADLINE_EXCEEDED":  # the last try's timeout says the least
                reason = str(error)
        raise ServiceError(f"no indexer answered within {self._timeout:g} s: {reason}", code="UNAVAILABLE")

    def _register(self, repeats: int, lacked_at: float, deadline: float) -> None:
        if not repeats:
            return
        with self._registering:
            if self._registered_at > lacked_at:
                return  # another request has just done it
            pieces = list(in_pieces([self._vocabulary.to_bytes()]))
            for _ in range(repeats):
                requests = (indexer_pb2.RegisterVocabularyRequest(data=piece) for piece in pieces)
                self.stub.RegisterVocabulary(requests, **self._options(deadline))
            self._registered_at = time.monotonic()

    def _download(self, automaton_id: str, deadline: float) -> bytes:
        def attempt() -> bytes:
            request = indexer_pb2.GetAutomatonRequest(automaton_id=automaton_id)
            return b"".join(
                piece.data for piece in self.stub.GetAutomaton(request, **self._options(deadline))
            )

        for _ in range(_MOST_REPEATS):
            try:
                return attempt()
            except grpc.RpcError as failure:
                if failure.code() != grpc.StatusCode.NOT_FOUND:
                    raise
        return attempt()


class IndexerFeed:
    def __init__(
        self,
        origin: IndexerOrigin,
        constraint: Constraint,
        automaton: Automaton,
        reply: indexer_pb2.CompileResponse,
    ) -> None:
        self.automaton = automaton
        self._origin = origin
        self._constraint = constraint
        self._id = indexer_pb2.IndexId()
        self._id.CopyFrom(reply.index)  # a part of the reply would keep all of it alive
        self._start = {state.key: state for state in batch_from_proto(reply.start)}
        self._resend_at = 0.0
        self._page_token = b""
        self._pages_left = _MOST_PAGES
        self._paging = threading.Lock()

    def fetch(self, keys: Sequence[bytes]) -> Sequence[StateMask]:
        found = [self._start[key] for key in keys if key in self._start]
        wanted = [key for key in keys if key not in self._start]
        while wanted:
            request = indexer_pb2.GetMasksRequest(index=self._id, state_keys=wanted)
            reply = self._ask(self._origin.stub.GetMasks, request)
            if reply is None or not reply.batch.states:
                break
            found += batch_from_proto(reply.batch)
            wanted = wanted[len(reply.batch.states) :]
        return found

    def prefetch(self) -> Sequence[StateMask]:
        """The next page of stored states. Each miss earns one, so paging costs in step with use."""
        if not self._pages_left or not self._paging.acquire(blocking=False):
            return ()
        try:
            request = indexer_pb2.ListMasksRequest(index=self._id, page_token=self._page_token)
            reply = self._ask(self._origin.stub.ListMasks, request)
            if reply is None:
                return ()
            self._page_token = reply.next_page_token
            self._pages_left = self._pages_left - 1 if self._page_token else 0
            return batch_from_proto(reply.batch)
        finally:
            self._paging.release()

    def _ask(self, method: Any, request: object) -> Any:
        try:
            return self._origin.ask(method, request)
        except ServiceError:
            if time.monotonic() > self._resend_at:
                self._resend_at = time.monotonic() + _RESEND_SECONDS
                self._origin.resend_soon(self._constraint)
            return None
