"""What the cache needs of the indexer or a snapshot. Any of these calls may block."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from guiderail.automata.automaton import Automaton
from guiderail.constraints import Constraint
from guiderail.store.records import StateMask

PAGE_STATES = 1024  # A fill finds fewer costly masks than this by default.

# Returns the masks that are quicker to fetch than to compute, or None if the source does not know them yet.
Fetch: TypeAlias = Callable[[], Sequence[StateMask] | None]


class Compiled(NamedTuple):
    """A constraint's automaton, and what its source knows about its index.

    Attributes:
        fetch: None if the source has no costly masks, and is not looking for any.
        is_filling: Whether the source is still looking for costly masks, so that it is too early to fetch.
        min_tokens: The index's `min_tokens`, if the source has it.
    """

    automaton: Automaton
    fetch: Fetch | None = None
    is_filling: bool = False
    min_tokens: int | None = None


class MaskSource(Protocol):
    def open(self, constraint: Constraint) -> Compiled:
        """Raises `ServiceError` with the code FAILED_PRECONDITION to let the next source try."""

    def close(self) -> None: ...
