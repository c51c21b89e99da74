"""The thread that runs the model. `_step` is the whole of continuous batching.

Whatever goes wrong fails the requests that it touched, and the loop goes on.
"""

from __future__ import annotations

import logging
import threading
import time
from asyncio import AbstractEventLoop
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress

import torch

from guiderail.errors import GuiderailError
from sampler_service.backends.builtin.decoder import Decoder
from sampler_service.backends.builtin.job import Job, Work
from sampler_service.backends.builtin.scheduler import Feed, Scheduler
from sampler_service.core.errors import DrainingError, GenerationError
from sampler_service.core.events import Chunk
from sampler_service.core.metrics import Metrics
from sampler_service.core.stream import Generation
from sampler_service.guidance.guide import Sample
from sampler_service.guidance.moves import Mover

log = logging.getLogger(__name__)

_MOST_ROWS_TO_DRAFT = 4  # a small batch waits on the weights, so a few more tokens are nearly free

_Mail = list[tuple[Generation, Chunk | Exception]]


class StepLoop:
    def __init__(self, decoder: Decoder, scheduler: Scheduler[Work], metrics: Metrics) -> None:
        self._decoder, self._scheduler, self._metrics = decoder, scheduler, metrics
        self._lock = threading.Lock()  # over `_jobs` and `_stopping`
        self._jobs: set[Job] = set()
        self._arrivals: deque[Job] = deque()
        self._stopping = False
        self._owners: dict[Work, Job] = {}  # all that the scheduler has
        self._touched: dict[Job, None] = {}  # jobs that may have something to send, in order
        self._mail: _Mail = []
        self._wakeup = threading.Event()
        self._mover: Mover[Sample] = Mover(self.wake)
        self._thread = threading.Thread(target=self._run, name="step-loop", daemon=True)
        self._thread.start()

    def add(self, job: Job) -> None:
        with self._lock:
            if self._stopping:
                raise DrainingError
            self._jobs.add(job)
            self._arrivals.append(job)
        self.wake()

    def jobs(self) -> list[Job]:
        with self._lock:
            return list(self._jobs)

    def wake(self) -> None:
        self._wakeup.set()

    def stop(self) -> None:
        """Fail what is left, and wait for the thread to end."""
        with self._lock:
            self._stopping = True
        self.wake()
        self._thread.join()
        self._mover.close()

    def _run(self) -> None:
        with torch.inference_mode():
            while not self._stopping:
                self._wakeup.clear()
                try:
                    busy = self._step()
                except Exception as error:  # such as no memory for a larger cache
                    held = [*self._scheduler.running] or [*self._scheduler.waiting][:1]
                    self._fail([self._owners[work] for work in held] or self.jobs(), error)
                    busy = True
                self._post()
                if not busy and not self._stopping:
                    self._wakeup.wait()
            self._fail(self.jobs(), DrainingError())
            self._post()

    def _step(self) -> bool:
        """Return False if there was nothing to do."""
        started = time.perf_counter()
        self._resume()
        self._take_arrivals()
        for job in self.jobs():
            if job.generation.cancelled:
                self._close(job, "cancelled")
        planned = self._scheduler.plan()
        if planned:
            self._forward(planned)
        busy = bool(planned)
        # A draw adds a token to feed, unless it confirms a tentative one: that sample draws again.
        # Such draws go first, on the restricted head, so that the whole head runs once a step.
        while ready := [sample for sample in self._due() if sample.has_mask]:
            self._draw([sample for sample in ready if sample.may_draw_twice] or ready)
            self._mover.start(sample for sample in ready if sample.is_paused)
            self._resume()
            busy = True
        self._flush()
        self._metrics.running.set(len(self._scheduler.running))
        if busy:
            self._metrics.late_masks.inc(len(self._due()))
            self._metrics.step_seconds.observe(time.perf_counter() - started)
        return busy

    def _due(self) -> list[Sample]:
        """The samples that have nothing left to feed, and more to draw."""
        samples = [work for work in self._scheduler.running if isinstance(work, Sample)]
        return [sample for sample in samples if sample.fed == len(sample.tokens) and sample.reason is None]

    def _take_arrivals(self) -> None:
        while self._arrivals:
            self._touched[self._arrivals.popleft()] = None
        self._flush()
        self._post()  # forced text at the start needs no model

    def _forward(self, planned: list[tuple[Work, Feed]]) -> None:
        jobs = {work: self._owners[work] for work, _ in planned}
        self._metrics.batch_size.observe(len(planned))
        self._metrics.tokens.labels("fed").inc(sum(len(feed.tokens) for _, feed in planned))
        try:
            scores = self._decoder.forward(planned)
        except Exception as error:
            self._fail(jobs.values(), error)
            return
        for work, score in scores:
            if score is None:
                self._fail([jobs[work]], _not_finite())
            elif work in self._owners:
                work.add_score(score)
                self._touched[jobs[work]] = None

    def _draw(self, samples: list[Sample]) -> None:
        jobs, masks = {sample: self._owners[sample] for sample in samples}, {}
        for sample in samples:
            try:
                masks[sample] = sample.mask()
            except Exception as error:
                self._fail([jobs[sample]], error)
        samples = [sample for sample in masks if sample in self._owners]
        try:
            drawn = self._decoder.draw(samples, [masks[sample] for sample in samples]) if samples else []
        except Exception as error:
            self._fail(jobs.values(), error)
            return
        self._metrics.tokens.labels("drawn").inc(len(samples))
        for sample, choice in zip(samples, drawn, strict=True):
            if sample in self._owners:
                self._touched[jobs[sample]] = None
                try:
                    if choice is None:
                        raise _not_finite()
                    sample.take(*choice, may_draft=len(self._scheduler.running) <= _MOST_ROWS_TO_DRAFT)
                except Exception as error:
                    self._fail([jobs[sample]], error)

    def _resume(self) -> None:
        while moves := self._mover.collect():
            for sample, move in moves:
                if (job := self._owners.get(sample)) is None:
                    continue
                self._touched[job] = None
                try:
                    if isinstance(move, Exception):
                        raise move
                    sample.resume(move)
                except Exception as error:
                    self._fail([job], error)
            self._mover.start(sample for sample, _ in moves if sample.is_paused and sample in self._owners)

    def _flush(self) -> None:
        """Collect the touched jobs' chunks, and bring the scheduler in line with what they have left."""
        now = time.perf_counter()
        while self._touched:
            job = next(iter(self._touched))
            del self._touched[job]
            before = job.active
            try:
                chunks = job.flush()
            except Exception as error:
                self._fail([job], error)
                continue
            for work in before:
                if work.is_over:
                    self._release(work)
            for work in job.active:
                if work not in self._owners:
                    self._owners[work] = job
                    self._scheduler.add(work)
            if chunks:
                self._mail += [(job.generation, chunk) for chunk in chunks]
                self._metrics.sent(job, chunks, now)
            if not job.active:
                self._close(job, "ok")

    def _fail(self, jobs: Iterable[Job], error: Exception) -> None:
        live = set(jobs) & set(self.jobs())
        if not isinstance(error, GuiderailError):
            log.error("generation failed", exc_info=error, extra={"request_ids": [job.id for job in live]})
            error = GenerationError(f"generation failed with {type(error).__name__}; the log has the details")
        for job in live:
            self._mail.append((job.generation, error))
            self._close(job, "failed")

    def _close(self, job: Job, outcome: str) -> None:
        for work in job.active:
            self._release(work, spoiled=outcome == "failed")
        self._touched.pop(job, None)
        self._metrics.requests.labels(outcome).inc()
        self._post()  # before the job is gone, so that a drain does not end with its last chunk unsent
        with self._lock:
            self._jobs.discard(job)
            with suppress(ValueError):
                self._arrivals.remove(job)

    def _release(self, work: Work, *, spoiled: bool = False) -> None:
        if self._owners.pop(work, None) is not None:
            self._decoder.forget(work)
            self._scheduler.remove(work, spoiled=spoiled)

    def _post(self) -> None:
        """Hand the mail over, waking each event loop once."""
        by_loop: defaultdict[AbstractEventLoop, _Mail] = defaultdict(list)
        for generation, event in self._mail:
            by_loop[generation.loop].append((generation, event))
        self._mail = []
        for loop, mail in by_loop.items():
            with suppress(RuntimeError):  # the loop has closed, and its readers with it
                loop.call_soon_threadsafe(_deliver, mail)


def _deliver(mail: _Mail) -> None:
    for generation, event in mail:
        generation.put(event)


def _not_finite() -> GenerationError:
    return GenerationError("the model gave logits that are not finite; a wider --dtype may help")
