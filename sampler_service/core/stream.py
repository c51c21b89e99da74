"""A request's results on the event loop's side. The step thread never waits for a reader.

Chunks queue up without a limit of their own: `n` and `max_tokens` bound them.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Self

from sampler_service.core.events import Chunk, Result


class Generation:
    """An async iterator of chunks. Use it as a context manager, so that leaving early cancels it."""

    def __init__(self, samples: int, on_cancel: Callable[[], None]) -> None:
        self.loop = asyncio.get_running_loop()
        self.cancelled = False
        self._samples = self._unfinished = samples
        self._on_cancel = on_cancel
        self._events: asyncio.Queue[Chunk | Exception | None] = asyncio.Queue()

    def put(self, event: Chunk | Exception) -> None:
        """Call it on `loop`."""
        self._events.put_nowait(event)

    def cancel(self) -> None:
        """Free the request's rows at the next step, and end the iteration."""
        if self._unfinished and not self.cancelled:
            self.cancelled = True
            self._events.put_nowait(None)
            self._on_cancel()

    async def results(self) -> list[Result]:
        """Wait for all the samples, and return them in order."""
        chunks: list[list[Chunk]] = [[] for _ in range(self._samples)]
        with self:
            async for chunk in self:
                chunks[chunk.sample].append(chunk)
            if self.cancelled:
                raise asyncio.CancelledError
        return [Result.join(sample) for sample in chunks]

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        event = await self._events.get() if self._unfinished and not self.cancelled else None
        if event is None:
            raise StopAsyncIteration
        if isinstance(event, Exception):
            self._unfinished = 0
            raise event
        self._unfinished -= event.finish is not None
        return event

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()
