"""Decides which sequences run, and which tokens each feeds. No tensors here.

Requests take turns: a free slot goes to the one that holds fewest, and then to the oldest. If none is free, a
request that runs several sequences gives some up, down to the newcomer's share. So does one, or else the
youngest, when a sequence outgrows the cache. What is *preempted* so waits again, and is fed anew.

A long sequence that does not fit lets shorter ones pass, but only as many as leave it room.
"""

from __future__ import annotations

from bisect import insort
from collections import defaultdict
from collections.abc import Hashable, Iterable
from heapq import heapify, heappop, heappush
from itertools import count

from sampler_service.backends.builtin.sequence import Feed, Sequence
from sampler_service.backends.builtin.slots import Slots

_SHORT_FEED = 16  # a jump of this many tokens is fed at once, outside the step's allowance for prompts
_OLDEST_SHARE = 4  # a quarter of that allowance, so that short prompts cannot starve a long one


class Scheduler:
    def __init__(self, slots: Slots, prefill_chunk: int) -> None:
        """No sequence may grow longer than all the slots together."""
        self.running = slots.holders
        self._waiting: dict[Hashable, list[Sequence]] = {}  # by owner, in order of arrival
        self._slots, self._prefill_chunk = slots, prefill_chunk
        self._arrivals = count()

    def add(self, sequence: Sequence) -> None:
        sequence.arrival = next(self._arrivals)
        self._wait(sequence)

    def remove(self, sequence: Sequence, *, spoiled: bool = False) -> None:
        if sequence.slots:
            self._slots.take_back(sequence, spoiled=spoiled)
            return
        self._waiting[sequence.owner].remove(sequence)
        if not self._waiting[sequence.owner]:
            del self._waiting[sequence.owner]

    def schedule(self) -> dict[Sequence, Feed]:
        """Return the next step's feeds, in order of place. The caller adds them to `fed` once they run."""
        for sequence in [*self.running]:
            if self._slots.needed(sequence) > len(sequence.slots):
                self._grow(sequence)
        self._admit()
        counts = {each: len(each.tokens) - each.fed for each in self.running}
        counts |= self._share_prefill({each: unfed for each, unfed in counts.items() if unfed > _SHORT_FEED})
        batch = {}
        for sequence in sorted(filter(counts.get, counts), key=lambda each: each.slots.start):
            start, end = sequence.fed, sequence.fed + counts[sequence]
            reads = max(0, end - max(start, sequence.first_read))
            batch[sequence] = Feed(self._slots.places(sequence), start, sequence.tokens[start:end], reads)
        return batch

    def _grow(self, sequence: Sequence) -> None:
        while sequence.slots and self._slots.needed(sequence) - len(sequence.slots) > self._slots.free:
            owned = self._by_owner()
            self._preempt(max(self.running, key=lambda each: (len(owned[each.owner]) > 1, each.arrival)))
        if sequence.slots:
            self._slots.give(sequence)

    def _admit(self) -> None:
        slots, owned = self._slots, self._by_owner()
        if not (slots.free or any(len(own) > 1 for own in owned.values())):
            return
        turns = [
            (_held(owned.get(owner, ())), own[0].arrival, own[0]) for owner, own in self._waiting.items()
        ]
        heapify(turns)
        spare = slots.count  # for those that pass a sequence that does not fit
        while turns and spare > 0:
            held, _, sequence = heappop(turns)
            needed = slots.needed(sequence)
            victims = _victims(owned.values(), needed - slots.free, held + needed)
            if victims is None:
                passed = _held(each for each in self.running if each.arrival > sequence.arrival)
                spare = 0 if needed == 1 else min(spare, slots.count - needed - passed)
            elif needed <= spare and not slots.awaits_prefix(sequence):
                for victim in victims:
                    self._preempt(victim)
                self.remove(sequence)
                slots.give(sequence)
                sequence.reused = sequence.fed if sequence.reused is None else sequence.reused
                spare, owned = spare - needed, self._by_owner()
                if own := self._waiting.get(sequence.owner):
                    heappush(turns, (held + needed, own[0].arrival, own[0]))

    def _share_prefill(self, unfed: dict[Sequence, int]) -> dict[Sequence, int]:
        """Divide a step's allowance for prompts: the shortest go first, but the oldest is sure of a part."""
        counts = dict.fromkeys(unfed, 0)
        if not unfed:
            return counts
        oldest = next(iter(unfed))
        counts[oldest] = min(unfed[oldest], self._prefill_chunk // _OLDEST_SHARE)
        allowance = self._prefill_chunk - counts[oldest]
        for sequence in sorted(unfed, key=unfed.__getitem__):
            more = min(unfed[sequence] - counts[sequence], allowance)
            counts[sequence] += more
            allowance -= more
        return counts

    def _by_owner(self) -> dict[Hashable, list[Sequence]]:
        owned = defaultdict(list)
        for sequence in self.running:
            owned[sequence.owner].append(sequence)
        return owned

    def _preempt(self, sequence: Sequence) -> None:
        self._slots.take_back(sequence)
        self._wait(sequence)

    def _wait(self, sequence: Sequence) -> None:
        insort(self._waiting.setdefault(sequence.owner, []), sequence, key=lambda each: each.arrival)


def _held(sequences: Iterable[Sequence]) -> int:
    return sum(len(sequence.slots) for sequence in sequences)


def _victims(owned: Iterable[list[Sequence]], lacking: int, share: int) -> list[Sequence] | None:
    """Return sequences that hold `lacking` slots, and leave each owner at least `share`; or None."""
    victims: list[Sequence] = []
    left = [[*own] for own in owned if len(own) > 1]
    while _held(victims) < lacking:
        richest = max(left, key=lambda own: _held(own[:-1]), default=[])
        if _held(richest[:-1]) < share:
            return None
        victims.append(richest.pop())
    return victims
