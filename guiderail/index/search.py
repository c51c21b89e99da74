"""Lists where each token leads from a state, and finds the needs of states that may dead-end.

The kernels judge by characters whether a state can be finished. Most vocabularies can spell each of their
characters alone, so a state that can be finished by characters can be finished by tokens too. But if the only
token with a "4" is "42", a state that requires "43" is a dead end. A terminal can cause one as well, if its
longest match swallows all the text that must follow it.

The kernels give such a state a need of at least UNSURE. A breadth-first search over tokens then looks for a
state whose need is known. It is much slower than the kernels, but exact unless it reaches its limits.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guiderail.index.extension import entries
from guiderail.index.memory import Memory
from guiderail.index.tables import SLOTS, UNSURE, WITH_STATES

# The need of a state that cannot be finished.
NEVER = 2**31 - 1
# A recursive grammar has infinitely many states. So a search gives up once it has met this many states or
# made this many items, and treats the state that it started from as dead.
_MOST_STATES, _MOST_ITEMS = 20_000, 500_000


class Successors(NamedTuple):
    """The tokens that a state allows, EOS aside, and the handle and the need of the state after each."""

    token_ids: NDArray[np.int32]
    handles: NDArray[np.int64]
    needs: NDArray[np.int32]


class Search:
    """Searches one engine's states. It is not thread-safe, so the engine holds a lock around every use.

    Attributes:
        has_given_up: Whether any search has reached its limits, and so may have called a live state dead.
    """

    def __init__(self, memory: Memory, size: int, may_dead_end: bool) -> None:
        self._memory = memory
        self.has_given_up = False
        self._size = size
        self._may_dead_end = may_dead_end
        # The needs that searches have found, for states that may dead-end.
        self._needs: dict[int, int] = {}

    def need(self, handle: int) -> int:
        """Return the need of a state that may dead-end, or NEVER if no way to finish is found.

        It is the fewest tokens that reach a state with a known need, plus that state's need.
        """
        if handle in self._needs:
            return self._needs[handle]
        came_from = {handle: handle}
        layer = [handle]
        numbers, items = self._memory.numbers, SLOTS["item_count"]
        last_item = numbers[items] + _MOST_ITEMS
        while layer and len(came_from) <= _MOST_STATES and numbers[items] <= last_item:
            following, best, last = [], NEVER, handle
            for state in layer:
                _, handles, needs = self._walk(state)
                if (least := int(needs.min(initial=NEVER))) < best:
                    best, last = least, state
                for after in np.unique(handles).tolist():
                    if after not in came_from and self._needs.get(after) != NEVER:
                        came_from[after] = state
                        following.append(after)
            if best < NEVER:
                # Record a need for each state on the path back to the start.
                while True:
                    best = self._needs[last] = min(best + 1, NEVER - 1)
                    if last == handle:
                        return best
                    last = came_from[last]
            layer = following
        self.has_given_up |= bool(layer)
        # A search that ran out of states has proved all of them dead. One that gave up has proved nothing
        # about the others, so only its start is recorded.
        self._needs.update(dict.fromkeys([handle] if layer else came_from, NEVER))
        return NEVER

    def _walk(self, handle: int) -> Successors:
        """Return the state's successors as the kernels see them. An unknown need is given as NEVER."""
        needs = np.empty(self._size, np.int32)
        count = self._memory.run(entries.make_mask, handle, WITH_STATES, needs)
        token_ids, handles = (self._memory.table(name)[:count].copy() for name in ("allowed", "reached"))
        return Successors(token_ids, handles, needs[:count].copy())

    def successors(self, handle: int) -> Successors:
        """Return the state's successors, without the tokens that lead to dead ends."""
        walked = self._walk(handle)
        if not self._may_dead_end:
            return walked
        token_ids, handles, needs = walked
        unknown = needs == NEVER
        states, which = np.unique(handles[unknown], return_inverse=True)
        needs[unknown] = np.array([self._settle(state) for state in states.tolist()], np.int32)[which]
        alive = needs < NEVER
        return Successors(token_ids[alive], handles[alive], needs[alive])

    def _settle(self, handle: int) -> int:
        """Return the need of a state for which `_walk` gave NEVER.

        The kernel's need may be sure but too large for 32 bits, and then the state is alive without a search.
        """
        is_sure = self._memory.run(entries.need, handle, 0) < UNSURE
        return NEVER - 1 if is_sure else self.need(handle)
