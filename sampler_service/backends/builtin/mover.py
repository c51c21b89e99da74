"""Makes guides' moves without ever holding up the step.

Nearly all are made on the spot. One that proves long, or finds its index busy, goes to another thread, and
so do that sample's next ones while they stay long. The step goes on without it.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from guiderail.index.memory import TooSlow
from sampler_service.backends.builtin.group import Sample
from sampler_service.guidance.guide import Move

_LONGEST_SECONDS = 0.01  # for one move on the step thread
_USUAL_SECONDS = 0.003  # for the running mean of a sample's moves there


class Mover:
    """For the step thread. `on_found` is called, from any thread, when `found` has more."""

    def __init__(self, threads: int, on_found: Callable[[], None]) -> None:
        self._threads = ThreadPoolExecutor(threads, "slow-move")  # made as needed
        self._found: deque[tuple[Sample, Future[Move]]] = deque()
        self._on_found = on_found

    def move(self, sample: Sample) -> None:
        """If the sample's guide `is_moving` after this, its move will come from `found`."""
        while sample.guide.is_moving:
            try:
                if sample.move_seconds > _USUAL_SECONDS:
                    raise TooSlow
                move = _find(sample, _LONGEST_SECONDS)
            except TooSlow:
                later = self._threads.submit(_find, sample, None)
                later.add_done_callback(lambda done: self._report(sample, done))
                return
            sample.apply(move)

    def found(self) -> Iterator[tuple[Sample, Future[Move]]]:
        while self._found:
            yield self._found.popleft()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _report(self, sample: Sample, move: Future[Move]) -> None:
        self._found.append((sample, move))
        self._on_found()


def _find(sample: Sample, seconds: float | None) -> Move:
    started = time.perf_counter()
    move = sample.guide.find_move(seconds)
    # The cap keeps one long wait for the lock from marking a sample for many steps.
    sample.move_seconds += (min(time.perf_counter() - started, _LONGEST_SECONDS) - sample.move_seconds) / 4
    return move
