"""A request's chunks, on their way from a back end's thread to a reader on the event loop.

A back end never waits for a reader. Chunks queue up without a limit of their own: `n` and `max_tokens`
bound them.
"""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from typing import Self

from guiderail.service.summary import Summary
from sampler_service.core.events import Chunk, Finish, Result
from sampler_service.core.metrics import Metrics
from sampler_service.core.turns import Turns


class Stream:
    """An async iterator of chunks. Use it as a context manager, so that leaving early cancels it.

    Attributes:
        is_closed: Nothing more is wanted: every sample has ended, or the request failed or was cancelled.
        on_close: Each is called on the event loop when that happens.
    """

    def __init__(self, samples: int, metrics: Metrics, turns: Turns, summary: Summary) -> None:
        """The counts for the request's log line go to `summary`."""
        self.is_closed = False
        self.on_close: list[Callable[[], object]] = []
        self._loop = asyncio.get_running_loop()
        self._samples = self._unfinished = samples
        self._metrics, self._turns, self._summary = metrics, turns, summary
        self._arrived = time.perf_counter()
        self._last_sent: float | None = None
        self._is_cancelled = False
        self._events: asyncio.Queue[Chunk | Exception] = asyncio.Queue()

    def send(self, news: list[Chunk] | Exception) -> None:
        """For a back end, from any thread. An error ends the stream."""
        Stream.send_all([(self, news)])

    @staticmethod
    def send_all(mail: Iterable[tuple[Stream, list[Chunk] | Exception]]) -> None:
        """As `send` for each, but waking the event loop once: each waking takes the GIL from the caller."""

        def deliver(own: list[tuple[Stream, list[Chunk] | Exception]]) -> None:
            for stream, news in own:
                stream._receive(news)

        by_loop = defaultdict(list)
        for stream, news in mail:
            by_loop[stream._loop].append((stream, news))
        for loop, own in by_loop.items():
            with suppress(RuntimeError):  # the loop has closed, and its readers with it
                loop.call_soon_threadsafe(deliver, own)

    def taking_turns(self, grace: float = 0) -> AbstractContextManager[None]:
        """For a thread that does this request's mask work. That raises `Abandoned` once this is closed."""
        return self._turns.taking(lambda: self.is_closed, grace)

    def cancel(self) -> None:
        """Have the back end free what the request holds, and end the iteration."""
        self._is_cancelled = True
        self.close("cancelled", StopAsyncIteration())

    def close(self, outcome: str, error: Exception | None = None) -> None:
        """Call it on the event loop. The reader gets `error` after the chunks that have come."""
        if self.is_closed:
            return
        self.is_closed = True
        self._metrics.requests.labels(outcome).inc()
        if error is not None:
            self._events.put_nowait(error)
        for callback in self.on_close:
            callback()
        self.on_close = []

    async def results(self) -> list[Result]:
        """Wait for all the samples, and return them in order."""
        chunks: list[list[Chunk]] = [[] for _ in range(self._samples)]
        with self:
            async for chunk in self:
                chunks[chunk.sample].append(chunk)
            if self._is_cancelled:
                raise asyncio.CancelledError
        return [Result.join(sample) for sample in chunks]

    def _receive(self, news: list[Chunk] | Exception) -> None:
        if isinstance(news, Exception):
            self.close("failed", news)
        elif news and not self.is_closed:
            metrics, now = self._metrics, time.perf_counter()
            gaps = metrics.first_token_seconds if self._last_sent is None else metrics.token_gap_seconds
            gaps.observe(now - (self._last_sent or self._arrived))
            self._last_sent = now
            for chunk in news:
                self._events.put_nowait(chunk)
                # Tokens are counted as they come, so that a cancelled request shows how far it got.
                self._summary.count(completion_tokens=len(chunk.token_ids))
                if chunk.finish is not None:
                    self._count_finished(chunk.finish)
            if not self._unfinished:
                metrics.request_seconds.observe(now - self._arrived)
                self.close("ok")

    def _count_finished(self, finish: Finish) -> None:
        metrics, summary = self._metrics, self._summary
        metrics.tokens.labels("cached").inc(finish.reused_tokens)
        metrics.tokens.labels("forced").inc(finish.forced_tokens)
        metrics.overruled.inc(len(finish.overruled))
        if self._unfinished == self._samples:  # the samples share one prompt
            summary.count(prompt_tokens=finish.prompt_tokens, cached_tokens=finish.cached_tokens)
        summary.count(reasoning_tokens=finish.reasoning_tokens, overruled=len(finish.overruled))
        summary.mention("finish_reason", finish.reason.value)
        if finish.cut_by:
            summary.mention("cut_by", finish.cut_by)
        self._unfinished -= 1

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        if self._is_cancelled or (self.is_closed and self._events.empty()):
            raise StopAsyncIteration
        event = await self._events.get()
        if isinstance(event, Exception):
            raise event
        return event

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()
