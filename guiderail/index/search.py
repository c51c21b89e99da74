"""The token-by-token view of a state: where each token leads, and what that needs to finish.

It also settles *doubtful* states. Most vocabularies can spell each of their characters alone, so a state
that is alive by characters is alive by tokens. In one whose only "4" is in "42", that is not so, and a
breadth-first search over tokens decides: slower, but exact. The same search keeps a text out of a terminal
that, taking the longest match, would take all that must follow it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guiderail.index.extension import entries
from guiderail.index.memory import Memory
from guiderail.index.tables import SLOTS, UNSURE, WITH_STATES

NEVER = 2**31 - 1  # as a need
# Recursion makes endless states, so a search that has met this many, or made this many items, gives up and
# counts its state as dead.
_MOST_STATES, _MOST_ITEMS = 20_000, 500_000


class Successors(NamedTuple):
    """The tokens that a state allows, EOS aside, and the handle and the need of the state after each."""

    token_ids: NDArray[np.int32]
    handles: NDArray[np.int64]
    needs: NDArray[np.int32]


class Search:
    """Not thread-safe: its engine holds a lock around every use."""

    def __init__(self, memory: Memory, size: int, may_dead_end: bool) -> None:
        self._memory = memory
        self.has_given_up = False
        self._size = size
        self._may_dead_end = may_dead_end
        self._needs: dict[int, int] = {}  # of doubtful states

    def need(self, handle: int) -> int:
        """Return a doubtful state's need: by the fewest tokens to a sure state, and then that one's need."""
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
                while True:
                    best = self._needs[last] = min(best + 1, NEVER - 1)
                    if last == handle:
                        return best
                    last = came_from[last]
            layer = following
        self.has_given_up |= bool(layer)
        self._needs.update(dict.fromkeys([handle] if layer else came_from, NEVER))
        return NEVER

    def _walk(self, handle: int) -> Successors:
        needs = np.empty(self._size, np.int32)
        count = self._memory.run(entries.make_mask, handle, WITH_STATES, needs)
        token_ids, handles = (self._memory.table(name)[:count].copy() for name in ("allowed", "reached"))
        return Successors(token_ids, handles, needs[:count].copy())

    def successors(self, handle: int) -> Successors:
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
        is_sure = self._memory.run(entries.need, handle, 0) < UNSURE
        return NEVER - 1 if is_sure else self.need(handle)
