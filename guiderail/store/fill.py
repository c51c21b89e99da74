"""Filling σ breadth-first: the states nearest the start, which most outputs pass through, come first.

States in the middle of a UTF-8 character come after all others. They outnumber the rest a hundred to one
wherever any character is allowed, and few outputs meet them.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container, Iterator
from typing import TYPE_CHECKING

from guiderail.errors import ConstraintError
from guiderail.store.records import StateMask, encode_mask, short_digest

if TYPE_CHECKING:
    from guiderail.index.index import Index

DEFAULT_FILL_STATES = 10_000
FILL_STATES_HELP = "states to fill ahead of use for a regex or choice; a schema or grammar gets a tenth"

_BATCH_STATES = 64
# A grammar's keys grow with its stacks, so the count of states alone would not bound the work.
_KEY_BYTES_PER_STATE = 1024


def fill_limit(kind: str, fill_states: int) -> int:
    """A regex's σ is often small enough to fill whole. Of a schema's or grammar's, outputs use little."""
    return fill_states if kind in ("regex", "choice") else -(-fill_states // 10)


class Fill:
    """Iterate for batches of masks, of up to `limit` states less those whose digests are in `stored`.

    Attributes:
        complete: After the last batch, whether every state that tokens can reach was seen.
    """

    def __init__(
        self,
        index: Index,
        limit: int,
        stored: Container[bytes] = (),
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        """`pause` is called before each state."""
        self._pause = pause
        self.complete = False
        self._index = index
        self._limit = limit
        self._stored = stored

    def __iter__(self) -> Iterator[list[StateMask]]:
        index, limit = self._index, self._limit
        seen = {index.start_key}
        between, inside = deque([index.start_key]), deque[bytes]()
        done, key_room, whole = 0, limit * _KEY_BYTES_PER_STATE, True
        batch: list[StateMask] = []
        while (between or inside) and done < limit:
            self._pause()
            key, done = (between or inside).popleft(), done + 1
            successors: list[bytes] = []
            try:
                if short_digest(key) not in self._stored:
                    batch.append(encode_mask(key, index.mask_for(key)))
                # Finding successors is most of the work, and is of no use once the rest is sure to be cut.
                ahead = len(between) + (len(inside) if _is_inside_character(key) else 0)
                if whole or (done + ahead < limit and key_room > 0):
                    successors = index.successors_for(key)
            except ConstraintError:  # a run-time limit: it fails the requests that get this far, not the fill
                whole = False
            for successor in sorted(set(successors) - seen):
                waiting = inside if _is_inside_character(successor) else between
                if done + len(waiting) < limit and key_room > 0:
                    key_room -= len(successor)
                    seen.add(successor)
                    waiting.append(successor)
                else:
                    whole = False
            if len(batch) == _BATCH_STATES:
                yield batch
                batch = []
        if batch:
            yield batch
        self.complete = whole and not (between or inside)


def _is_inside_character(key: bytes) -> bool:
    """A key's first word holds the bytes read so far of an unfinished character."""
    return any(key[:4])
