"""Decides which sequences run, and which tokens each feeds. No tensors here.

Requests take turns: a free slot goes to the one that holds fewest, and then to the oldest. One that does not
fit lets others pass, and may *preempt* running sequences, which then wait again and are fed anew:

- A request with nothing running may take others' second and further sequences, and those that came after it.
  So a large `n` holds up nobody, and a long prompt is neither starved nor in the way.
- Any other may take from those that hold more, down to an equal share.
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
        self.running, self.wipe = slots.holders, slots.wipe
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
        counts = {each: each.length - each.fed for each in self.running}
        counts |= self._share_prefill({each: unfed for each, unfed in counts.items() if unfed > _SHORT_FEED})
        batch = {}
        for sequence in sorted(filter(counts.get, counts), key=lambda each: each.slots.start):
            start, end = sequence.fed, sequence.fed + counts[sequence]
            reads = max(0, end - max(start, sequence.first_read))
            tokens, places = sequence.between(start, end), self._slots.places(sequence)
            batch[sequence] = Feed(places, start, tokens, reads, sequence.tree, sequence.is_long)
        return batch

    def _grow(self, sequence: Sequence) -> None:
        while sequence.slots and self._slots.needed(sequence) - len(sequence.slots) > self._slots.free:
            owned = self._by_owner()
            self._preempt(max(self.running, key=lambda each: (len(owned[each.owner]) > 1, each.arrival)))
        if sequence.slots:
            self._slots.give(sequence)

    def _admit(self) -> None:
        owned = self._by_owner()
        turns = [(_held(owned[owner]), own[0].arrival, own[0]) for owner, own in self._waiting.items()]
        heapify(turns)
        while turns:
            held, _, sequence = heappop(turns)
            needed, victims = self._slots.needed(sequence), self._victims(sequence, owned)
            if victims is None and needed == 1:
                return  # nor can any after it
            if victims is None or self._slots.awaits_prefix(sequence):
                continue
            for victim in victims:
                self._preempt(victim)
            self.remove(sequence)
            self._slots.give(sequence)
            sequence.reused = sequence.fed if sequence.reused is None else sequence.reused
            owned = self._by_owner()
            if own := self._waiting.get(sequence.owner):
                heappush(turns, (held + needed, own[0].arrival, own[0]))

    def _victims(self, sequence: Sequence, owned: dict[Hashable, list[Sequence]]) -> list[Sequence] | None:
        """Return the sequences to preempt so that this one fits, or None if it may not take enough."""
        needed, held = self._slots.needed(sequence), _held(owned[sequence.owner])
        lacking, least_left = needed - self._slots.free, held + needed if held else 1
        left, victims = [[*own] for own in owned.values() if own], list[Sequence]()
        while _held(victims) < lacking:
            own = max(left, key=lambda own: (_held(own[:-1]), own[-1].arrival if own else -1))
            if _held(own[:-1]) < least_left and (held or not own or own[-1].arrival < sequence.arrival):
                return None
            victims.append(own.pop())
        return victims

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
