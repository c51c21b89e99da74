"""A cursor's work between two draws, and the threads that do it.

A move usually takes microseconds. But an ambiguous grammar can make it take seconds, and it waits for any
mask that its index is computing. So the step thread makes only those that are sure to be brief, which are
most. It hands each index's others to a thread, waits a moment, and goes on without the samples that are late.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Generic, NamedTuple, Protocol, TypeVar

from guiderail.index.cursor import Cursor
from sampler_service.guidance.step_masks import StepMask
from sampler_service.text.preparation import Plan

_THREADS = 64  # made as needed; each slow index holds one
_PATIENCE_SECONDS = 0.02


class Move(NamedTuple):
    cursor: Cursor
    forced: list[int]
    is_complete: bool
    is_exhausted: bool
    mask: Future[StepMask] | None  # None if the answer ends here
    tail: bytes = b""  # forced, but held back
    draft: Sequence[int] = ()


def start_cursor(plan: Plan, max_tokens: int) -> Cursor:
    assert plan.opened is not None
    return plan.opened.index.cursor(max_tokens if plan.request.finish_in_budget else None)


def jump(plan: Plan, cursor: Cursor, most: int | None = None) -> list[int]:
    """Take the tokens that are forced, or the first `most` of them, and return them."""
    forced = cursor.forced_tokens(plan.speller.encode)[:most]
    for token in forced:
        cursor.advance(token)
    return forced


def make_quick_move(plan: Plan, cursor: Cursor | None, tokens: list[int], room: int) -> Move | None:
    """Like `make_move`, without ever waiting; or None, with the cursor as it was."""
    assert plan.opened is not None
    if cursor is None or len(tokens) > 1:
        return None
    key = cursor.hurry(tokens[0] if tokens else None)
    if key is None:
        return None
    cursor.grant(room)
    mask = plan.masks.request(plan.opened, cursor, key) if room > 0 else None
    return Move(cursor, [], cursor.is_complete, False, mask)


def make_move(plan: Plan, cursor: Cursor | None, tokens: list[int], room: int) -> Move:
    """Take `tokens`, or start if there is no cursor yet. Then jump. `room` is what the budget has left."""
    assert plan.opened is not None
    if cursor is None:
        cursor = start_cursor(plan, room + len(tokens))
    for token in tokens:
        cursor.follow(token)
    cursor.grant(room)
    forced = jump(plan, cursor, room) if plan.request.jump_forward else []
    is_exhausted = cursor.is_exhausted
    goes_on = not is_exhausted and len(forced) < room
    mask = plan.masks.request(plan.opened, cursor, cursor.mask_key) if goes_on else None
    tail = cursor.forced_bytes() if goes_on and plan.request.jump_forward else b""
    return Move(cursor, forced, cursor.is_complete, is_exhausted, mask, tail)


class Movable(Protocol):
    @property
    def index(self) -> object: ...
    def next_move(self) -> Move: ...


M = TypeVar("M", bound=Movable)


class Mover(Generic[M]):
    """For the step thread alone. `on_late` is called, from any thread, when a late move is done."""

    def __init__(self, on_late: Callable[[], None]) -> None:
        self._on_late = on_late
        self._threads = ThreadPoolExecutor(_THREADS, "moves")
        self._started: list[Future[list[tuple[M, Move | Exception]]]] = []

    def start(self, samples: Iterable[M]) -> None:
        """Return when their moves are done, or have taken too long."""
        by_index: defaultdict[object, list[M]] = defaultdict(list)
        for sample in samples:
            by_index[sample.index].append(sample)
        if not by_index:
            return
        futures = [self._threads.submit(_make_moves, group) for group in by_index.values()]
        self._started += futures
        for late in wait(futures, _PATIENCE_SECONDS).not_done:
            late.add_done_callback(lambda _: self._on_late())

    def collect(self) -> list[tuple[M, Move | Exception]]:
        done = [future for future in self._started if future.done()]
        self._started = [future for future in self._started if future not in done]
        return [outcome for future in done for outcome in future.result()]

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _make_moves(samples: list[M]) -> list[tuple[M, Move | Exception]]:
    outcomes: list[tuple[M, Move | Exception]] = []
    for sample in samples:
        try:
            outcomes.append((sample, sample.next_move()))
        except Exception as error:
            outcomes.append((sample, error))
    return outcomes
