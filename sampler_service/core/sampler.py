"""Admission: the sampler as its ports see it. Submit a request, read its stream, and at the end drain.

A request is prepared and started on a thread of its own, so neither a slow compile nor a long prompt holds
up any other. It counts toward `max_queue` until that thread is done, even if its caller has left.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context

from sampler_service.core.backend import Backend
from sampler_service.core.decisions import Decider
from sampler_service.core.errors import DrainingError, QueueFullError
from sampler_service.core.metrics import Metrics
from sampler_service.core.prepared import Prepared
from sampler_service.core.request import Request
from sampler_service.core.settings import SamplerLimits
from sampler_service.core.stream import Stream
from sampler_service.core.turns import Abandoned, Turns

_USUAL_SECONDS = 0.03  # in which a request is prepared


class Sampler:
    """Use it from one event loop."""

    def __init__(
        self,
        prepare: Callable[[Request], Prepared],
        backend: Backend,
        limits: SamplerLimits,
        metrics: Metrics,
    ) -> None:
        self.model, self.limits = backend.model, limits
        self._prepare, self._backend, self._metrics = prepare, backend, metrics
        self._threads = ThreadPoolExecutor(limits.max_queue, "prepare")  # made as needed
        self._preparing = 0  # samples
        self._streams: set[Stream] = set()
        self._turns = Turns(lambda: len(self._streams) > 1)
        self._is_draining = False
        self.decide = Decider(self.submit).decide
        metrics.queue_depth.set_function(self._queue_depth)

    async def submit(self, request: Request) -> Stream:
        """Return once the request is accepted. Every refusal is raised here, before any chunk."""
        stream = Stream(request.n, self._metrics, self._turns)
        try:
            self._admit(request, stream)
            started = asyncio.get_running_loop().run_in_executor(
                self._threads, copy_context().run, self._start, request, stream
            )
            self._preparing += request.n
            started.add_done_callback(lambda _: self._count_out(request, started))
            await asyncio.shield(started)
        except BaseException as error:
            stream.close("refused" if isinstance(error, Exception) else "cancelled")
            raise
        return stream

    async def drain(self, timeout_s: float) -> None:
        """Refuse new requests, and fail those that last longer than `timeout_s`, or than the back end."""
        self._is_draining = True
        deadline = time.monotonic() + timeout_s
        while self._streams and time.monotonic() < deadline and not self._backend.failure.done():
            await asyncio.sleep(0.02)
        for stream in list(self._streams):
            stream.close("failed", DrainingError())

    def _admit(self, request: Request, stream: Stream) -> None:
        limits = self.limits
        limits.check(request)
        if self._is_draining or self._backend.failure.done():
            raise DrainingError
        # An `n` past the whole queue is taken when that is empty, or no retry would ever help.
        if self._queue_depth() + min(request.n, limits.max_queue) > limits.max_queue:
            raise QueueFullError(limits.max_queue)
        self._streams.add(stream)
        stream.on_close.append(lambda: self._streams.discard(stream))

    def _start(self, request: Request, stream: Stream) -> None:
        with suppress(Abandoned), stream.taking_turns(_USUAL_SECONDS):
            prepared = self._prepare(request)
            if not stream.is_closed:
                self._backend.start(prepared, stream)

    def _count_out(self, request: Request, started: asyncio.Future[None]) -> None:
        self._preparing -= request.n
        started.exception()  # or asyncio logs a refusal whose caller has left

    def _queue_depth(self) -> int:
        return self._preparing + self._backend.waiting
