"""How many calls one client has before its samplers at once, so that a full queue makes callers wait.

Calls past a window wait in line, and each that ends lets the next one go. A refusal narrows the window to
the calls that are still out, which is what the samplers were just seen to hold. While some call waits, the
window is widened by the clock: quickly while nothing is refused, and by one call after ever longer pauses
while the queue stays full. So refusals come about once a second, however many calls are waiting.

A place is held only by a caller who is blocked on the call, never by a stream that lies unread, so none can
leak, and no caller can wait for one of their own.
"""

from __future__ import annotations

import math
import threading
import time
from collections import OrderedDict
from typing import Protocol

_FIRST_WINDOW = 128
_LARGEST_STEP = 32
_SHORTEST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 1.0


class Wakeup(Protocol):
    """A thread's or a task's event. It stands for its call, and is set when that should ask again."""

    def set(self) -> None: ...
    def clear(self) -> None: ...


class Throttle:
    """Thread-safe, and never blocks."""

    def __init__(self) -> None:
        self.is_closed = False
        self._lock = threading.RLock()  # the collector may end an abandoned task while it is held
        self._out: set[Wakeup] = set()
        self._line: OrderedDict[Wakeup, None] = OrderedDict()
        self._window = _FIRST_WINDOW
        self._step = _LARGEST_STEP
        self._pause = _SHORTEST_PAUSE_SECONDS
        self._widen_at = 0.0
        self._was_refused = False  # since the window was last widened

    @property
    def has_room(self) -> bool:
        return not self._line and len(self._out) < self._window

    def ask(self, call: Wakeup) -> float:
        """Give the call a place and return 0, or keep it in line and return the seconds to its next ask."""
        with self._lock:
            self._line.setdefault(call)
            if call is not next(iter(self._line)):
                return math.inf
            if len(self._out) >= self._window:
                if (seconds := self._widen_at - time.monotonic()) > 0:
                    return seconds
                self._widen()
            del self._line[call]
            self._out.add(call)
            self._wake_first()
            return 0.0

    def count(self, call: Wakeup) -> None:
        """Give a place to a call that has been sent already."""
        with self._lock:
            self._out.add(call)

    def refused(self, call: Wakeup) -> None:
        """Put the call first in line. If it had no place, the refusal is old, and says nothing of now."""
        with self._lock:
            if call in self._out:
                self._out.remove(call)
                self._window = min(self._window, len(self._out))
                self._widen_at = time.monotonic() + self._pause
                self._was_refused = True
            self._line[call] = None
            self._line.move_to_end(call, last=False)

    def leave(self, call: Wakeup) -> None:
        """Free whatever the call has: a place, a turn in line or nothing."""
        with self._lock:
            self._out.discard(call)
            self._line.pop(call, None)
            self._wake_first()

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
            self._wake_first()  # which wakes the next as it leaves

    def _widen(self) -> None:
        if self._was_refused:
            self._step, self._pause = 1, min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        else:
            self._step, self._pause = min(2 * self._step, _LARGEST_STEP), _SHORTEST_PAUSE_SECONDS
        self._window = len(self._out) + self._step
        self._widen_at = time.monotonic() + self._pause
        self._was_refused = False

    def _wake_first(self) -> None:
        if self._line:
            next(iter(self._line)).set()
