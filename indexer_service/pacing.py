"""Keeping background work out of the way of a sampler on the same machine.

A low priority is not enough. Linux takes a core that runs even the nicest process to be occupied, and wakes
the model's threads on the other cores, where they take turns: on two cores a step took half as long again.
So the work also rests whenever it finds the cores wanted.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

_REST_PER_WORK = 19  # a twentieth of one core, while the machine is busy
_WORK_SECONDS = 0.01
_NAP_SECONDS = 0.03


class Pacer:
    """Lowers this process's priority. With a niceness of 0 it does nothing."""

    def __init__(self, niceness: int) -> None:
        self._yields = niceness > 0
        os.nice(niceness)
        if sys.platform == "linux" and niceness:
            # Linux may share the CPU between sessions before it looks at priorities within each, and the
            # sampler is often in another. So be a session too, and a nice one.
            with suppress(OSError):
                os.setsid()
                Path("/proc/self/autogroup").write_text(str(niceness))
        self._worked_until = time.process_time()

    def rest_if_busy(self) -> None:
        """Call it often. It returns as soon as a core is free, and in any case in time for its share."""
        worked = time.process_time() - self._worked_until
        if not self._yields or worked < _WORK_SECONDS:
            return
        deadline = time.monotonic() + worked * _REST_PER_WORK
        while time.monotonic() < deadline and _is_machine_busy():
            time.sleep(_NAP_SECONDS)
        self._worked_until = time.process_time()


def _is_machine_busy() -> bool:
    """Whether, at this instant, other threads are running and no core is to spare. Only Linux tells."""
    try:
        runnable = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])
    except (OSError, IndexError, ValueError):
        return False
    return runnable >= max(os.cpu_count() or 1, 2)
