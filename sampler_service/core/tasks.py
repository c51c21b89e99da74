"""Running the parts of one call together."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

_Outcome = TypeVar("_Outcome")


async def run_together(jobs: Iterable[Coroutine[Any, Any, _Outcome]]) -> list[_Outcome]:
    """Run all at once. The first failure cancels the rest, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [*map(group.create_task, jobs)]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]
