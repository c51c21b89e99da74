"""Admission: the sampler as its ports see it. Submit a request, read its stream, and at the end drain.

A request is prepared and started on a thread of its own, so neither a slow compile nor a long prompt holds
up any other. It counts toward `max_queue` until that thread is done, even if its caller has left.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context

from guiderail.service.summary import Summary, current_summary
from sampler_service.core.backend import Backend
from sampler_service.core.decisions import Decider
from sampler_service.core.errors import DrainingError, QueueFullError
from sampler_service.core.metrics import Metrics
from sampler_service.core.prepared import Prepared, Rendered
from sampler_service.core.request import Request
from sampler_service.core.settings import SamplerLimits
from sampler_service.core.stream import Stream
from sampler_service.core.turns import Abandoned, Turns

_USUAL_SECONDS = 0.03  # in which a request is prepared


class Sampler:
    """Use it from one event loop, except for `render`, which is for other threads."""

    def __init__(
        self,
        prepare: Callable[[Request], Prepared],
        backend: Backend,
        limits: SamplerLimits,
        metrics: Metrics,
        render: Callable[[Request], Rendered] | None = None,
    ) -> None:
        """A sampler that only generates, as in a benchmark, needs no `render`."""
        self.model, self.limits = backend.model, limits
        self._prepare, self._backend, self._metrics = prepare, backend, metrics
        self._render, self._render_places = render, threading.Semaphore(limits.max_queue)
        self._threads = ThreadPoolExecutor(limits.max_queue, "prepare")  # made as needed
        self._preparing = 0  # samples
        self._streams: set[Stream] = set()
        self._turns = Turns(lambda: len(self._streams) > 1)
        self._is_draining = False
        self.decide = Decider(self.submit).decide
        metrics.queue_depth.set_function(self._queue_depth)

    async def submit(self, request: Request) -> Stream:
        """Return once the request is accepted. Every refusal is raised here, before any chunk."""
        # A decision is many requests that only score, and the decider logs their totals itself.
        summary = Summary() if request.scored_replies else current_summary()
        stream = Stream(request.n, self._metrics, self._turns, summary)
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

    def render(self, request: Request) -> Rendered:
        """Return the prompt that `submit` would give the model, and generate nothing.

        This blocks, and may wait for a compile. A prompt that is too long for the context is not refused,
        as a caller counts tokens in order to find that out.
        """
        assert self._render is not None
        self.limits.require("max_prompt_size", request.prompt_size, "the prompt's size", "prompt")
        if not self._render_places.acquire(blocking=False):
            raise QueueFullError(self.limits.max_queue)
        try:
            with self._turns.taking(lambda: self._is_draining, _USUAL_SECONDS):
                rendered = self._render(request)
        except Abandoned:
            raise DrainingError from None
        finally:
            self._render_places.release()
        current_summary().count(rendered_tokens=rendered.token_count)
        return rendered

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
