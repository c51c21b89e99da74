"""Makes guides' moves without ever holding up the step.

Nearly all are made on the spot. One that proves long, or finds its index busy, goes to another thread, and
so do that sample's next ones while they stay long. The step goes on without it. A search always does its
own work there, between its passes. Work on those threads takes turns: see `core/turns.py`.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from guiderail.index.memory import TooSlow
from sampler_service.backends.builtin.group import Sample
from sampler_service.backends.builtin.sequence import Sequence
from sampler_service.core.stream import Stream
from sampler_service.core.turns import Abandoned
from sampler_service.guidance.guide import Move

_LONGEST_SECONDS = 0.01  # for one move on the step thread
_USUAL_SECONDS = 0.003  # for the running mean of a sample's moves there
_SEARCH_SECONDS = 0.02  # that a search may work between two passes before it gives way to other requests


Next = Callable[[], None]  # what the step thread is to do with what another thread found


class Mover:
    """For the step thread. `on_found` is called, from any thread, when `found` has more."""

    def __init__(self, threads: int, on_found: Callable[[], None]) -> None:
        self._threads = ThreadPoolExecutor(threads, "slow-move")  # made as needed
        self._found: deque[tuple[Sequence, Future[Next]]] = deque()
        self._on_found = on_found

    def move(self, sample: Sample, stream: Stream) -> None:
        """If the sample's guide `is_moving` after this, its move will come from `found`."""

        def find_slowly() -> Next:
            move = _find(sample, None)

            def go_on() -> None:
                sample.apply(move)
                self.move(sample, stream)

            return go_on

        while sample.guide.is_moving:
            try:
                if sample.move_seconds > _USUAL_SECONDS:
                    raise TooSlow
                move = _find(sample, _LONGEST_SECONDS)
            except TooSlow:
                self._run(sample.sequence, stream, 0, find_slowly)
                return
            sample.apply(move)

    def search(self, sequence: Sequence, stream: Stream, work: Callable[[], Next]) -> None:
        """Do a search's work between two of its passes. What it leads to will come from `found`."""
        self._run(sequence, stream, _SEARCH_SECONDS, work)

    def _run(self, sequence: Sequence, stream: Stream, grace: float, work: Callable[[], Next]) -> None:
        def run() -> Next:
            try:
                with stream.taking_turns(grace):
                    return work()
            except Abandoned:
                return lambda: None

        def report(done: Future[Next]) -> None:
            self._found.append((sequence, done))
            self._on_found()

        self._threads.submit(run).add_done_callback(report)

    def found(self) -> Iterator[tuple[Sequence, Future[Next]]]:
        while self._found:
            yield self._found.popleft()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _find(sample: Sample, seconds: float | None) -> Move:
    started = time.perf_counter()
    move = sample.guide.find_move(seconds)
    # The cap keeps one long wait for the lock from marking a sample for many steps.
    sample.move_seconds += (min(time.perf_counter() - started, _LONGEST_SECONDS) - sample.move_seconds) / 4
    return move
