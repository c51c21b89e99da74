"""Compile workers: started as they are needed, ended at a deadline, and replaced when they die.

One is always kept, so that no first request waits for a process to start. Most compiles are much quicker than
such a start, so they queue for that one. Another starts when a compile has run, or has queued, for longer
than most take, and it ends when it has been idle for a while. A compile whose worker dies is tried once more,
as the cause may have been outside it.

The deadline that refuses a constraint is in CPU time, which the worker counts, so it means the same on a busy
host. A worker that is too long by the clock is ended too, but that is the host's fault, and may be retried.
"""

from __future__ import annotations

import dataclasses
import json
import logging
import signal
import threading
import time

from guiderail.constraints import Constraint
from guiderail.constraints.serialization import source_of
from guiderail.errors import ConstraintError, ServiceError
from guiderail.limits import Limits
from indexer_service.worker import IDLE_SECONDS, Worker, WorkerDied

log = logging.getLogger(__name__)

_USUAL_COMPILE_SECONDS = 0.2
_TRIES = 2
_START_SECONDS = 120.0
_CLOCK_SECONDS_PER_CPU_SECOND = 12


class CompilePool:
    """`build` blocks. Call it from at most `size` threads."""

    def __init__(self, limits: Limits, *, size: int, max_seconds: float, max_bytes: int) -> None:
        self.size = size
        self._max_seconds = max_seconds
        self._max_bytes = max_bytes
        self._arguments = json.dumps(dataclasses.asdict(limits)), str(max_bytes), str(max_seconds)
        self._lock = threading.Condition()  # notified when a worker becomes idle
        self._closed = threading.Event()
        self._all: set[Worker] = set()
        self._starting: set[Worker] = set()  # their first frame, which says that they are ready, is unread
        self._idle: dict[Worker, float] = {}  # since when; taken from the end, where the warmest are
        self._keep_one_idle()
        threading.Thread(target=self._let_idle_ones_go, name="compile pool", daemon=True).start()

    def wait_until_ready(self) -> None:
        worker = self._take()
        try:
            self._await_start(worker)
        except (WorkerDied, TimeoutError):
            raise ServiceError("a compile worker could not start; its error is above") from None
        self._give_back(worker)

    def build(self, constraint: Constraint) -> bytes:
        """Return the automaton's bytes."""
        request = json.dumps(source_of(constraint)).encode()
        deaths = 0  # that the constraint may have caused
        for _ in range(_TRIES):
            worker = self._take()
            try:
                self._await_start(worker)
                worker.send(request)
                if worker.is_silent_for(_USUAL_COMPILE_SECONDS):
                    self._keep_one_idle()
                header = json.loads(worker.receive(self._max_seconds * _CLOCK_SECONDS_PER_CPU_SECOND))
                data = worker.receive()
            except TimeoutError:
                self._discard(worker)
                message = "the indexer's host is too busy to compile this constraint: try again later"
                raise ServiceError(message, code="UNAVAILABLE") from None
            except WorkerDied:
                had_started, status = worker not in self._starting, self._discard(worker)
                if status == -signal.SIGPROF:
                    raise _past(
                        "max_compile_seconds", f"{self._max_seconds:g}", "the time to compile"
                    ) from None
                log.warning("a compile worker died, and is replaced", extra={"status": status})
                deaths += had_started and not self._closed.is_set()
                continue
            if header.get("retiring"):
                self._discard(worker)
            else:
                self._give_back(worker)
            if "refusal" in header:
                raise ConstraintError(header["refusal"], **header["places"])
            if "out_of_memory" in header:
                raise _past("max_compile_bytes", str(self._max_bytes), "the memory to compile")
            if "traceback" in header:
                raise RuntimeError(f"the compiler failed:\n{header['traceback']}")
            return data
        if deaths < _TRIES:
            raise ServiceError("the indexer has no worker to compile with", code="UNAVAILABLE")
        raise _past(
            "max_compile_bytes", str(self._max_bytes), "two workers died, so it seems the memory to compile"
        )

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            for worker in self._all:
                worker.kill()
            while self._idle:
                self._idle.popitem()[0].close()

    def _take(self) -> Worker:
        with self._lock:
            idle = list(self._idle)
        for worker in idle:
            with self._lock:
                died = worker in self._idle and not worker.is_alive
                if died:
                    del self._idle[worker]
            if died:
                log.warning("a compile worker died, and is replaced", extra={"status": self._discard(worker)})
        with self._lock:
            self._lock.wait_for(lambda: self._idle, _USUAL_COMPILE_SECONDS)
            if self._closed.is_set():
                raise ServiceError("the indexer is shutting down", code="UNAVAILABLE")
            return self._idle.popitem()[0] if self._idle else self._start()

    def _give_back(self, worker: Worker) -> None:
        with self._lock:
            self._idle[worker] = time.monotonic()
            self._lock.notify()

    def _await_start(self, worker: Worker) -> None:
        if worker in self._starting:
            worker.receive(_START_SECONDS)
            self._starting.discard(worker)

    def _start(self) -> Worker:
        worker = Worker("indexer_service.compile_worker", *self._arguments)
        self._all.add(worker)
        self._starting.add(worker)
        return worker

    def _discard(self, worker: Worker) -> int:
        with self._lock:
            self._all.discard(worker)
            self._starting.discard(worker)
        status = worker.close()
        self._keep_one_idle()
        return status

    def _keep_one_idle(self) -> None:
        with self._lock:
            if not (self._idle or self._closed.is_set()) and len(self._all) < self.size:
                self._give_back(self._start())

    def _let_idle_ones_go(self) -> None:
        while not self._closed.wait(IDLE_SECONDS / 4):
            with self._lock:
                spare = [*self._idle.items()][:-1]
                unused = [worker for worker, since in spare if time.monotonic() - since > IDLE_SECONDS]
                for worker in unused:
                    del self._idle[worker]
            for worker in unused:
                self._discard(worker)


def _past(limit: str, value: str, what: str) -> ConstraintError:
    return ConstraintError(f"{what} this constraint is past the limit {limit} = {value}", limit=limit)
