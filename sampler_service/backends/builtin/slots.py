"""Which sequence has which part of the KV cache. No tensors here.

The cache is one line of places, cut into equal slots, and never resized. Most sequences take one slot, so
neighbours make a rectangle that one attention call can read. A longer one takes several in a row, and moves
when it outgrows them. Nothing is reserved for tokens not yet made.

Slots keep their tokens after their sequence has left. A new sequence copies the longest prefix that any
hold, so `n` samples or a common system prompt cost one prefill. It never copies from a sequence with another
salt, so that callers can keep their prompts from showing in each other's speed.

So that a few kinds of request can take turns, a new sequence avoids the slots of the latest to have left,
unless it has much of one as its own prefix. Only a few are kept, since a place takes memory once used.
"""

from __future__ import annotations

from typing import Protocol

from sampler_service.backends.builtin.sequence import Sequence

_KEPT = 8  # sequences, running or gone, up to which those that have gone are not written over
_REPLACING_SHARE = 0.5  # of a sequence that has gone, which a new one must share to take its place
_WORTH_WAITING = 16  # shared tokens for which a sequence waits on another's prefill


class Cache(Protocol):
    shares_prefixes: bool

    def copy(self, source: int, target: int, length: int) -> None:
        """The two runs of places may overlap."""

    def clear(self, places: range) -> None: ...


class Slots:
    def __init__(self, cache: Cache, count: int, size: int) -> None:
        self.count, self.size = count, size
        self.holders: list[Sequence] = []  # in order of admission
        self._cache = cache
        # What free slots still hold, by the first of them. The latest to have left comes last.
        self._left: dict[int, Sequence] = {}

    @property
    def free(self) -> int:
        return self.count - sum(len(holder.slots) for holder in self.holders)

    @property
    def tokens(self) -> int:
        """How many places are filled. Any thread may ask."""
        return sum(holder.fed for holder in [*self.holders]) + sum(
            len(each.tokens) for each in [*self._left.values()]
        )

    def needed(self, sequence: Sequence) -> int:
        return -(-sequence.length // self.size)

    def places(self, sequence: Sequence) -> range:
        return range(sequence.slots.start * self.size, sequence.slots.stop * self.size)

    def give(self, sequence: Sequence) -> None:
        """Give a sequence the slots that it needs, with all of it that they can be given. Enough are free."""
        first = self._gap(sequence)
        source = sequence.slots.start
        if not sequence.slots:
            source, sequence.fed = self._best_prefix(sequence, first)
            self.holders.append(sequence)
        self._move(sequence, source, range(first, first + self.needed(sequence)))

    def take_back(self, sequence: Sequence, *, spoiled: bool = False) -> None:
        """If `spoiled`, its slots may hold garbage, and are wiped."""
        self.holders.remove(sequence)
        if spoiled or not self._cache.shares_prefixes:
            self._cache.clear(self.places(sequence))
        else:
            held = sequence.tokens[: sequence.fed]
            self._left[sequence.slots.start] = Sequence(held, salt=sequence.salt, is_long=sequence.is_long)
        sequence.slots, sequence.fed = range(0), 0

    def wipe(self, sequence: Sequence) -> None:
        """Have a sequence fed anew in the same slots, with nothing left there of their earlier holders."""
        self._cache.clear(self.places(sequence))
        sequence.fed, sequence.wiped_at = 0, len(sequence.settled)

    def awaits_prefix(self, sequence: Sequence) -> bool:
        """Whether another sequence is about to feed much of this one."""
        if not self._cache.shares_prefixes:
            return False
        wanted = _shareable(sequence)
        coming = max((_common_length(sequence, o, wanted) for o in self.holders), default=0)
        _, present = self._best_prefix(sequence, -1)
        return coming > present and (coming == wanted or coming - present >= _WORTH_WAITING)

    def _gap(self, sequence: Sequence) -> int:
        """Return the start of the gap to take. If none fits, others move apart to make one."""
        others = sorted((each for each in self.holders if each is not sequence), key=lambda o: o.slots.start)
        needed, taken = self.needed(sequence), [each.slots for each in others]
        kept = self._worth_keeping(sequence)
        for oldest in range(len(kept) + 1):
            first = 0
            for slots in [*sorted(taken + kept[oldest:], key=lambda each: each.start), range(self.count, 0)]:
                if slots.start - first >= needed:
                    return first
                first = slots.stop
        bottom, top, own = 0, self.count, sequence.slots.start if sequence.slots else self.count
        for other in (other for other in others if other.slots.start < own):
            self._move(other, other.slots.start, range(bottom, bottom := bottom + len(other.slots)))
        for other in (other for other in reversed(others) if other.slots.start > own):
            self._move(other, other.slots.start, range(top - len(other.slots), top))
            top = other.slots.start
        return bottom

    def _worth_keeping(self, sequence: Sequence) -> list[range]:
        """Return the slots of the latest to have left, oldest first, but for any that it replaces."""
        room = max(_KEPT - len({*self.holders, sequence}), 0)
        return [
            range(first, first + self.needed(left))
            for first, left in [*self._left.items()][max(len(self._left) - room, 0) :]
            if _common_length(sequence, left, len(left.tokens)) < len(left.tokens) * _REPLACING_SHARE
        ]

    def _move(self, sequence: Sequence, source: int, slots: range) -> None:
        if source != slots.start and sequence.fed:
            self._cache.copy(source * self.size, slots.start * self.size, sequence.fed)
        sequence.slots = slots
        self._left = {first: left for first, left in self._left.items() if first not in slots}
        for first, left in self._left.items():
            if first < slots.start:
                del left.tokens[(slots.start - first) * self.size :]

    def _best_prefix(self, sequence: Sequence, own: int) -> tuple[int, int]:
        """Return the slot that starts with the most of `sequence`, and how much. Its own wins a tie."""
        shared, wanted = {own: 0}, _shareable(sequence)
        if self._cache.shares_prefixes:
            for first, left in self._left.items():
                shared[first] = _common_length(sequence, left, wanted)
            for o in self.holders:
                shared[o.slots.start] = _common_length(sequence, o, min(wanted, o.fed))
        return max(shared.items(), key=lambda item: item[1])


def _shareable(sequence: Sequence) -> int:
    """How many of its tokens it may copy. It must feed those whose output it wants, and any tree's stem."""
    return min(sequence.first_read, len(sequence.tokens) - 1)


def _common_length(one: Sequence, other: Sequence, most: int) -> int:
    """The length of the prefix that they may share, up to `most`. Bisects, as comparing slices is fast."""
    if one.salt != other.salt or one.is_long != other.is_long:
        return 0
    first, second = one.tokens, other.tokens
    low, high = 0, min(most, len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
