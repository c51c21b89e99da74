"""Filling σ: finding the masks that a sampler gains by fetching, and storing them.

Most masks are quicker to compute than to fetch, decode and adopt, and most states are never reached. So a
fill visits the states nearest the start, and calls a mask *costly* if the time to compute it, times the
chance that a sampler needs it, is more than the time to adopt it. Samplers fetch only the costly masks. By
default a fill stores no others, and stops when it no longer finds any.

The times are estimated from counts of tokens and bytes, not read from a clock, so a fill has the same result
on every machine. `benchmarks/stored_masks.py` measures what the choice gains.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container, Iterator
from typing import TYPE_CHECKING, NamedTuple

from guiderail.errors import ConstraintError
from guiderail.index.mask import word_count
from guiderail.store.records import IndexRecord, StateMask, encode_mask, short_digest

if TYPE_CHECKING:
    from guiderail.index.index import Index

FILL_STATES_HELP = (
    "store the masks of N states of a regex or choice, and a tenth as many of a schema or grammar; "
    "if unset, store only the masks that a sampler gains by fetching"
)

# Rough times in nanoseconds. Only their ratios matter.
# Computing a mask takes this for each token that is walked. Its other work, such as making slices and states,
# is shared with later masks, so adopting the mask would only put that work off.
_TOKEN_NS = 80
_ADOPT_NS, _KEY_BYTE_NS, _MASK_WORD_NS = 25_000, 130, 13  # Adopting one reads its key and inflates its words.
_FETCH_NS = 1_000_000  # A call for masks takes this, so together they must gain more.

# The chance that a sampler reaches a state falls about in inverse proportion to the number of states that are
# nearer the start. It is a half after this many.
_EVEN_CHANCE_STATES = 16

_MOST_STATES = 1000  # A fill with no limit of its own visits at most this many.
_MOST_CHEAP_IN_A_ROW = 64  # It gives up after this many states without a costly mask.
_BATCH_STATES = 64
# A grammar's keys grow with its stacks, so the count of states alone would not bound the work.
_KEY_BYTES_PER_STATE = 1024


def fill_limit(kind: str, fill_states: int | None) -> int | None:
    """A regex's σ is often small enough to fill whole. Of a schema's or grammar's, outputs use little."""
    return fill_states if fill_states is None or kind in ("regex", "choice") else -(-fill_states // 10)


def needs_fill(record: IndexRecord, limit: int | None) -> bool:
    """Return whether a fill with this limit would add to what the index has. A limit of 0 means no fill."""
    lacks_states = limit is not None and not record.complete and record.filled_to < limit
    return limit != 0 and (lacks_states or not record.knows_costly)


class Filled(NamedTuple):
    """What a finished fill found.

    Attributes:
        complete: Whether it stored every state that tokens can reach.
        costly: The `short_digest` of the key of each state whose mask is costly, joined and in hex.
    """

    complete: bool = False
    costly: str = ""


class Fill:
    """Iterate for batches of masks to store. After the last batch, `result` says what was found."""

    def __init__(
        self,
        index: Index,
        limit: int | None = None,
        stored: Container[bytes] = (),
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        """Prepare a fill.

        Args:
            index: One that has given no cursor a mask yet, as a mask that is known takes no work.
            limit: If set, visit this many states and give all their masks, costly or not.
            stored: The digests of states whose masks are not wanted again.
            pause: Called between pieces of work.
        """
        self.result = Filled()
        self._index, self._limit, self._stored, self._pause = index, limit, stored, pause

    def __iter__(self) -> Iterator[list[StateMask]]:
        batch: list[StateMask] = []
        has_failed = False
        for key in self._keys_to_store():
            self._pause()
            try:
                if short_digest(key) not in self._stored:
                    batch.append(encode_mask(key, self._index.mask_for(key)))
            except ConstraintError:  # A run-time limit fails the requests that get this far, not the fill.
                has_failed = True
            if len(batch) == _BATCH_STATES:
                yield batch
                batch = []
        if batch:
            yield batch
        if has_failed:
            self.result = self.result._replace(complete=False)

    def _keys_to_store(self) -> Iterator[bytes]:
        stores_all = self._limit is not None
        states = NearestStates(self._index, _MOST_STATES if self._limit is None else self._limit, self._pause)
        gains: dict[bytes, int] = {}
        last_costly = -1
        for rank, key in enumerate(states):
            if (gain := _expected_gain(self._index, key, rank)) > 0:
                gains[key], last_costly = gain, rank
            if stores_all:
                yield key
            elif rank - last_costly >= _MOST_CHEAP_IN_A_ROW:
                break
        costly = list(gains) if sum(gains.values()) > _FETCH_NS else []
        if not stores_all:
            yield from costly
        self.result = Filled(
            stores_all and states.complete, b"".join(sorted(map(short_digest, costly))).hex()
        )


def _expected_gain(index: Index, key: bytes, rank: int) -> int:
    """Estimate the nanoseconds that adopting a mask saves. `rank` states are nearer the start."""
    try:
        computing = _TOKEN_NS * index.tokens_walked(key)
    except ConstraintError:
        return 0
    adopting = _ADOPT_NS + _KEY_BYTE_NS * len(key) + _MASK_WORD_NS * word_count(len(index.vocabulary))
    return computing * _EVEN_CHANCE_STATES // (_EVEN_CHANCE_STATES + rank) - adopting


class NearestStates:
    """Iterate for the keys of up to `limit` states, breadth-first from the start.

    States in the middle of a UTF-8 character come after all others. They outnumber the rest a hundred to one
    wherever any character is allowed, and few outputs meet them.

    Attributes:
        complete: After the last key, whether those were all the states that tokens can reach.
    """

    def __init__(self, index: Index, limit: int, pause: Callable[[], None] = lambda: None) -> None:
        self.complete = False
        self._index, self._limit, self._pause = index, limit, pause

    def __iter__(self) -> Iterator[bytes]:
        index, limit = self._index, self._limit
        seen = {index.start_key}
        between, inside, unexpanded = deque([index.start_key]), deque[bytes](), deque[bytes]()
        done, key_room, whole = 0, limit * _KEY_BYTES_PER_STATE, True
        while (between or inside) and done < limit:
            self._pause()
            key, done = (between or inside).popleft(), done + 1
            yield key
            unexpanded.append(key)
            # Finding successors is most of the work, so it waits until more states are needed.
            while unexpanded and not between and (whole or (done < limit and key_room > 0)):
                self._pause()
                try:
                    successors = index.successors_for(unexpanded.popleft())
                except ConstraintError:
                    successors, whole = [], False
                for successor in sorted(set(successors) - seen):
                    waiting = inside if _is_inside_character(successor) else between
                    if done + len(waiting) < limit and key_room > 0:
                        key_room -= len(successor)
                        seen.add(successor)
                        waiting.append(successor)
                    else:
                        whole = False
        self.complete = whole and not (between or inside)


def _is_inside_character(key: bytes) -> bool:
    """A key's first word holds the bytes read so far of an unfinished character."""
    return any(key[:4])
