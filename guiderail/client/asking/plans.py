"""Lets the blocking client and the asyncio client share the logic of an answer that takes several calls.

That logic is written as a *plan*, which is a generator that does no I/O itself. When it yields a `Call`, it
is resumed with the sampler's response, or the call's error is raised inside it. When it yields a list of
plans, those run concurrently, and it is resumed with the list of their values. An error that escapes from
any plan ends the whole run.

A client only has to send the calls that a `Run` has ready, and to hand back their outcomes.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

_Value = TypeVar("_Value")


class Call(NamedTuple):
    """A request, and the name of the sampler's method that takes it."""

    method: str
    request: Any


Plan: TypeAlias = Generator[Call | list[Any], Any, _Value]


class Step(NamedTuple):
    """A call, and the function that resumes the plan which waits for it."""

    call: Call
    resume: Callable[[Any], Iterator[Step]]


def _advance(plan: Plan[Any], then: Callable[[Any], Iterator[Step]], outcome: Any = None) -> Iterator[Step]:
    """Resume a plan, and yield the steps that can now be sent. If the plan ends, `then` gets its value."""
    try:
        wanted = plan.throw(outcome) if isinstance(outcome, BaseException) else plan.send(outcome)
    except StopIteration as end:
        value = end.value
    else:
        resume = partial(_advance, plan, then)
        yield from [Step(wanted, resume)] if isinstance(wanted, Call) else _together(wanted, resume)
        return
    yield from then(value)


def _together(plans: list[Plan[Any]], then: Callable[[Any], Iterator[Step]]) -> Iterator[Step]:
    values: dict[int, Any] = {}

    def collect(index: int, value: Any) -> Iterator[Step]:
        values[index] = value
        if len(values) == len(plans):
            yield from then([values[each] for each in range(len(plans))])

    if not plans:
        yield from then([])
    for index, plan in enumerate(plans):
        yield from _advance(plan, partial(collect, index))


class Run:
    """A plan in progress. It has ended, and has its `value`, once no step is `ready` or being sent."""

    def __init__(self, plan: Plan[Any]) -> None:
        self.value: Any = None
        self.ready = deque(_advance(plan, self._end))

    def take(self, most: int) -> list[Step]:
        """Return up to `most` steps to send."""
        return [self.ready.popleft() for _ in range(min(most, len(self.ready)))]

    def resume(self, step: Step, outcome: Any) -> None:
        """Give a step its response or its error.

        The steps that follow from it go to the front of the line. So a plan that is going to fail does so
        early, before work is spent on all the others.
        """
        self.ready.extendleft(reversed([*step.resume(outcome)]))

    def _end(self, value: Any) -> Iterator[Step]:
        self.value = value
        return iter(())
