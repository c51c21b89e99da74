"""Keeps long mask work from holding up other requests, and stops it when its own request has gone.

Such work runs on a thread of its own, but it is mostly Python, and so keeps the GIL from the thread that runs
the model. While there are other requests, all such threads together therefore work only a share of the time.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from guiderail.index.checkpoints import at_checkpoints

_SHARE = 0.05
_LONGEST_SLICE = 0.005  # seconds that are charged at one checkpoint; a longer stretch was not mask work
_LONGEST_SLEEP = 0.05  # between two looks at whether the request is still wanted


class Abandoned(Exception):
    """The request that some work was for has ended."""


class Turns:
    """Thread-safe. `is_contended` says whether more than one request is under way."""

    def __init__(self, is_contended: Callable[[], bool]) -> None:
        self._is_contended = is_contended
        self._lock = threading.Lock()
        self._free_at = 0.0

    def taking(self, is_gone: Callable[[], bool], grace: float) -> AbstractContextManager[None]:
        """Within this, mask work takes turns after its first `grace` seconds, and may raise `Abandoned`."""
        charged = time.thread_time() + grace

        def wait_for_turn() -> None:
            nonlocal charged
            turn = 0.0
            if (worked := time.thread_time() - charged) > 0:
                charged += worked
                turn = self._book(min(worked, _LONGEST_SLICE))
            while not is_gone():
                if (wait := turn - time.monotonic()) <= 0 or not self._is_contended():
                    return
                time.sleep(min(wait, _LONGEST_SLEEP))
            raise Abandoned

        return at_checkpoints(wait_for_turn)

    def _book(self, worked: float) -> float:
        """Return when a thread that has just worked so long may go on."""
        with self._lock:
            now = time.monotonic()
            self._free_at = max(self._free_at, now) + worked / _SHARE if self._is_contended() else now
            return self._free_at
