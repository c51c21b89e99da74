"""Lets a service interrupt long mask work, or make it give way to other threads.

Python cannot stop a thread from outside, so the work must cooperate. Work that can last calls `checkpoint`
every few hundred microseconds, at a point where it holds no lock. The callback is kept in a context variable,
so it applies only to the thread that set it and need not be passed down through every call.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_callback: ContextVar[Callable[[], None] | None] = ContextVar("checkpoint", default=None)


@contextmanager
def at_checkpoints(callback: Callable[[], None]) -> Iterator[None]:
    """Return a context in which each checkpoint calls `callback`, which may sleep, or raise to stop."""
    token = _callback.set(callback)
    try:
        yield
    finally:
        _callback.reset(token)


def checkpoint() -> None:
    if (callback := _callback.get()) is not None:
        callback()
