"""Lets a service interrupt long mask work, or make it give way to other threads.

Work that can last calls `checkpoint` every few hundred microseconds, when it holds no lock.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_callback: ContextVar[Callable[[], None] | None] = ContextVar("checkpoint", default=None)


@contextmanager
def at_checkpoints(callback: Callable[[], None]) -> Iterator[None]:
    """Within this, call `callback` at each checkpoint. It may sleep, or raise to stop the work."""
    token = _callback.set(callback)
    try:
        yield
    finally:
        _callback.reset(token)


def checkpoint() -> None:
    if (callback := _callback.get()) is not None:
        callback()
