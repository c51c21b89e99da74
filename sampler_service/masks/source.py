"""What the cache needs of the indexer or a snapshot. Any of these calls may block."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from guiderail.automata.automaton import Automaton
from guiderail.constraints import Constraint
from guiderail.store.records import StateMask

PAGE_STATES = 1024  # all that is stored for a schema or a grammar, by default


# Takes "" or what it last returned, and returns some stored masks and where to go on, or "" at their end.
Page: TypeAlias = Callable[[bytes], tuple[Sequence[StateMask], bytes]]


class Compiled(NamedTuple):
    automaton: Automaton
    page: Page | None = None
    masks: Sequence[StateMask] = ()  # any that came with it
    is_new: bool = False  # compiled just now, so no more of σ is stored yet


class MaskSource(Protocol):
    def open(self, constraint: Constraint) -> Compiled:
        """Raises `ServiceError` with the code FAILED_PRECONDITION to let the next source try."""

    def close(self) -> None: ...
