"""Decide which sequences run, in which rows of the KV cache, and which tokens each feeds. No tensors here.

Sequences start in order of arrival, each in the lowest free row. The cache is a rectangle, rows by length,
whose area is bounded. Nothing is reserved for tokens not yet made: if the rows outgrow the area, the
highest goes back to the head of the queue, and is fed again later.

A row keeps its tokens after its sequence ends. A new sequence copies the longest prefix that any row
holds, and waits for one that is being fed, so `n` samples or a common system prompt cost one prefill.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

_WORTH_WAITING = 16  # shared tokens for which a sequence waits on another's prefill
_MIN_LENGTH = 128
_SHORT_FEED = 16  # a jump of this many tokens is fed at once, outside the step's allowance for prompts
_OLDEST_SHARE = 4  # a quarter of that allowance, so that short prompts cannot starve a long one


@dataclass(frozen=True)
class Feed:
    """Tokens for one row, from position `start`. The model's output is wanted for the last `reads`."""

    row: int
    start: int
    tokens: list[int]
    reads: int


class Rows(Protocol):
    """The KV cache, as the scheduler sees it."""

    shares_prefixes: bool

    def resize(self, rows: int, length: int) -> None: ...
    def copy(self, source: int, target: int, length: int) -> None: ...
    def clear(self, row: int) -> None: ...


class Sequence:
    """Tokens for the model to read. Their owner appends to them, and the scheduler finds them a row."""

    def __init__(self, tokens: list[int]) -> None:
        self.tokens = tokens
        self.unscored = 0  # last tokens whose own probabilities are wanted
        self.tentative = 0  # last tokens that are fed as a guess, until `extend` confirms or drops them
        self.is_paused = False  # more tokens may be on their way, so none is fed
        self.row: int | None = None
        self.fed = 0  # tokens in the row
        self.reused: int | None = None  # tokens that it found in the cache, once it has started

    @property
    def first_read(self) -> int:
        """The first position at which the model's output is still wanted."""
        return len(self.tokens) - self.unscored - self.tentative - 1

    @property
    def settled(self) -> list[int]:
        return self.tokens[: len(self.tokens) - self.tentative]

    def extend(self, tokens: list[int]) -> None:
        """Add tokens after the settled ones. Those that were guessed need not be fed again."""
        for token in tokens:
            if self.tentative and self.tokens[-self.tentative] == token:
                self.tentative -= 1
                continue
            del self.tokens[len(self.tokens) - self.tentative :]
            self.tentative, self.fed = 0, min(self.fed, len(self.tokens))
            self.tokens.append(token)


S = TypeVar("S", bound=Sequence)


class Scheduler(Generic[S]):
    def __init__(self, cache: Rows, *, max_rows: int, capacity: int, prefill_chunk: int) -> None:
        """`capacity` is the cache's area in tokens. No sequence may grow longer than that."""
        self.waiting: deque[S] = deque()
        self.running: list[S] = []  # in order of admission
        self._cache = cache
        self._max_rows = max_rows
        self._capacity = capacity
        self._prefill_chunk = prefill_chunk
        self._shape = (0, 0)
        self._left: dict[int, list[int]] = {}  # what free rows still hold

    @property
    def cache_tokens(self) -> int:
        return self._shape[0] * self._shape[1]

    def add(self, sequence: S) -> None:
        self.waiting.append(sequence)

    def remove(self, sequence: S, *, spoiled: bool = False) -> None:
        """Take a sequence out. If `spoiled`, its row may hold garbage, and is wiped."""
        row = sequence.row
        if row is None:
            self.waiting.remove(sequence)
            return
        self.running.remove(sequence)
        self._left[row] = [] if spoiled else sequence.tokens[: sequence.fed]
        sequence.row, sequence.fed = None, 0
        if spoiled:
            self._cache.clear(row)

    def plan(self) -> list[tuple[S, Feed]]:
        """Return the next step's feeds, in order of row. The caller adds them to `fed` once they have run."""
        while self.running and not self._make_room(0, 0):
            highest = max(self.running, key=lambda sequence: sequence.row or 0)
            self.remove(highest)
            self.waiting.appendleft(highest)
        self._admit()
        feeds = []
        counts = {each: len(each.tokens) - each.fed for each in self.running if not each.is_paused}
        counts |= self._share({each: count for each, count in counts.items() if count > _SHORT_FEED})
        for sequence, count in counts.items():
            assert sequence.row is not None
            start = sequence.fed
            if count:
                end = start + count
                reads = max(0, end - max(start, sequence.first_read))
                feeds.append((sequence, Feed(sequence.row, start, sequence.tokens[start:end], reads)))
        return sorted(feeds, key=lambda pair: pair[1].row)

    def _share(self, unfed: dict[S, int]) -> dict[S, int]:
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

    def _admit(self) -> None:
        if not self.waiting:
            return
        free = deque(sorted(set(range(self._max_rows)) - {sequence.row or 0 for sequence in self.running}))
        # One that waits for a prefix keeps its claim to a row, so later arrivals cannot starve it.
        for sequence in list(self.waiting)[: len(free)]:
            if self._awaits_prefix(sequence):
                continue
            if not self._make_room(free[0] + 1, len(sequence.tokens)):
                return
            self._start(sequence, free.popleft())

    def _start(self, sequence: S, row: int) -> None:
        source, shared = self._best_prefix(sequence, row)
        if source != row:
            self._cache.copy(source, row, shared)
        self._left.pop(row, None)
        self.waiting.remove(sequence)
        self.running.append(sequence)
        sequence.row, sequence.fed = row, shared
        if sequence.reused is None:
            sequence.reused = shared

    def _best_prefix(self, sequence: S, own_row: int) -> tuple[int, int]:
        """Return the row that holds the most of `sequence`, and how much. Its own row wins a tie."""
        if not self._cache.shares_prefixes:
            return own_row, 0
        wanted = sequence.first_read
        shared = {own_row: 0}
        for row, tokens in self._left.items():
            shared[row] = _common_length(sequence.tokens, tokens, wanted)
        for other in self.running:
            shared[other.row or 0] = _common_length(sequence.tokens, other.tokens, min(wanted, other.fed))
        return max(shared.items(), key=lambda item: item[1])

    def _awaits_prefix(self, sequence: S) -> bool:
        if not self._cache.shares_prefixes:
            return False
        wanted = sequence.first_read
        coming = max((_common_length(sequence.tokens, o.tokens, wanted) for o in self.running), default=0)
        _, present = self._best_prefix(sequence, -1)
        return coming > present and (coming == wanted or coming - present >= _WORTH_WAITING)

    def _make_room(self, rows: int, length: int) -> bool:
        """Reshape the cache, if need be, to hold this rectangle and all that runs. False if it cannot."""
        for sequence in self.running:
            rows, length = max(rows, (sequence.row or 0) + 1), max(length, len(sequence.tokens))
        if rows <= self._shape[0] and length <= self._shape[1]:
            return True
        if rows * length > self._capacity:
            return False
        # Doubling keeps copies rare. Once that no longer fits, the rows needed share the whole area.
        more_rows = min(max(_power_of_two(rows), self._shape[0]), self._max_rows)
        more_length = max(_power_of_two(length), self._shape[1], _MIN_LENGTH)
        if more_rows * more_length > self._capacity:
            more_length = min(max(_power_of_two(length), _MIN_LENGTH), self._capacity // rows)
            more_rows = min(more_rows, self._capacity // more_length)
        self._left = {row: tokens[:more_length] for row, tokens in self._left.items() if row < more_rows}
        self._shape = (0, 0)  # so that a resize that fails is tried again
        self._cache.resize(more_rows, more_length)
        self._shape = (more_rows, more_length)
        return True


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _common_length(first: list[int], second: list[int], most: int) -> int:
    """The length of the common prefix, up to `most`. Bisects, as comparing slices is fast."""
    low, high = 0, min(most, len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
