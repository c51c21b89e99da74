"""The engine as a server sees it: submit a request, read its chunks, cancel it, drain.

A request waits for its constraint on the event loop and is tokenized in a worker thread. Only then does
the step thread hear of it, so neither can hold up a running stream.
"""

from __future__ import annotations

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from prometheus_client import REGISTRY, CollectorRegistry

from guiderail.constraints import Constraint
from sampler_service.backends.builtin.decoder import Decoder
from sampler_service.backends.builtin.job import Job, Work
from sampler_service.backends.builtin.model import Model
from sampler_service.backends.builtin.scheduler import Scheduler
from sampler_service.backends.builtin.step_loop import StepLoop
from sampler_service.core.errors import DrainingError, QueueFullError
from sampler_service.core.metrics import Metrics
from sampler_service.core.request import Request
from sampler_service.core.settings import EngineSettings
from sampler_service.core.stream import Generation
from sampler_service.guidance.step_masks import StepMasks
from sampler_service.masks import MaskSource, OpenIndex
from sampler_service.text.preparation import Planner
from sampler_service.text.shaping import Shaper

_CPU_CACHE_MB = 2048
_CPU_PREFILL_CHUNK = 64
_GPU_PREFILL_CHUNK = 2048
_PLANNING_THREADS = 64  # made as needed; asyncio's own are so few that some slow starts would take them all


class Engine:
    """Use it from one event loop."""

    def __init__(
        self,
        model: Model,
        source: MaskSource,
        settings: EngineSettings = EngineSettings(),  # noqa: B008 (frozen)
        registry: CollectorRegistry = REGISTRY,
    ) -> None:
        self._model, self._source, self._settings = model, source, settings
        self._metrics = metrics = Metrics(registry)
        self._preparing = 0
        self._draining = False
        self._planning = ThreadPoolExecutor(_PLANNING_THREADS, "plan")
        decoder = Decoder(
            model.network, model.vocabulary, max(settings.device_masks, settings.max_batch), metrics
        )
        token_bytes = decoder.runner.token_bytes
        capacity = _cache_bytes(settings, model.device) // token_bytes
        self.context_length = min(settings.max_context, capacity, model.positions or capacity)
        self._masks = StepMasks()
        self._planner = Planner(model, source, self._masks, settings, self.context_length)
        chunk = settings.prefill_chunk or (
            _CPU_PREFILL_CHUNK if model.device == "cpu" else _GPU_PREFILL_CHUNK
        )
        scheduler: Scheduler[Work] = Scheduler(
            decoder.runner, max_rows=settings.max_batch, capacity=capacity, prefill_chunk=chunk
        )
        self._loop = StepLoop(decoder, scheduler, metrics)
        metrics.queue_depth.set_function(self._queue_depth)
        metrics.kv_cache_bytes.set_function(lambda: scheduler.cache_tokens * token_bytes)

    async def submit(self, request: Request) -> Generation:
        """Return once the request is accepted. Every refusal is raised here, before any chunk."""
        try:
            self._planner.check_limits(request)
            if self._draining:
                raise DrainingError
            if self._queue_depth() >= self._settings.max_queue:
                raise QueueFullError(self._settings.max_queue)
            return await self._accept(request)
        except Exception:
            self._metrics.requests.labels("refused").inc()
            raise

    async def drain(self, timeout_s: float) -> None:
        """Refuse new requests, give the others `timeout_s` to end, and fail those that have not."""
        self._draining = True
        deadline = time.monotonic() + timeout_s
        while (self._preparing or self._loop.jobs()) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        await asyncio.to_thread(self.close)

    def close(self) -> None:
        self._draining = True
        self._loop.stop()
        self._masks.close()

    async def _accept(self, request: Request) -> Generation:
        arrived, generation = time.perf_counter(), Generation(request.n, self._loop.wake)
        self._preparing += request.n
        try:
            opened = None if request.constraint is None else await self._open(request.constraint)
            shaper = Shaper(self._model, request, None if opened is None else opened.index)
            in_thread = partial(generation.loop.run_in_executor, self._planning)
            if shaper.has_calls:
                opened = await self._open(await in_thread(shaper.calls))
            job = await in_thread(
                lambda: Job(self._planner.plan(request, shaper, opened), generation, arrived, self._loop.wake)
            )
            self._loop.add(job)
        finally:
            self._preparing -= request.n
        return generation

    async def _open(self, constraint: Constraint) -> OpenIndex:
        return await asyncio.wrap_future(self._source.open(constraint))

    def _queue_depth(self) -> int:
        return self._preparing + sum(job.queued for job in self._loop.jobs())


def _cache_bytes(settings: EngineSettings, device: str) -> int:
    if not settings.kv_cache_mb and device.startswith("cuda"):
        return torch.cuda.mem_get_info(device)[0] // 2
    return (settings.kv_cache_mb or _CPU_CACHE_MB) << 20
