"""A request's text to quote from, indexed by a suffix array.

The suffix array lists the offsets at which characters start, sorted by the text that follows. So the
occurrences of any piece are one range of it, which binary search finds.

A quote may also have to match a pattern or bounds on its length. For each kind of quote, one pass finds where
a quote that starts at each offset can first end and last end. A piece can be finished if one of its
occurrences has not passed its last end. So all the work that depends on the source's length is done once, and
the work of a step depends on the tokens that it allows. `kernels/quoting.py` describes the arrays.
"""

from __future__ import annotations

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guiderail.automata.names import Quoted
from guiderail.errors import ConstraintError
from guiderail.index.checkpoints import checkpoint
from guiderail.index.extension import filter_entries
from guiderail.index.remembering.entry_trie import spelled
from guiderail.index.remembering.states import States
from guiderail.index.tables import MEMO_SLOTS, NONE, STARTS_CHARACTER, Words
from guiderail.index.trie import trie_of
from guiderail.limits import Limits
from guiderail.vocabulary.vocabulary import Vocabulary, longest_match

# UTF-8 never has this byte, so no quote can cross it. It ends the text, and it hides each character that no
# token can spell.
_BARRIER = 0xFF
# The first round of sorting compares this many bytes of each suffix, as one 64-bit integer.
_WIDTH = 8


class Ends(NamedTuple):
    """For each offset in the source, where a quote that starts there can first end and last end, or NONE."""

    first: Words
    last: Words


class Source:
    """One source text and its arrays. It is thread-safe once `match` has been called for each kind of quote.

    Attributes:
        data: The text as JSON spells it inside a string, and then a barrier.
        flagged: The same bytes as int32, with STARTS_CHARACTER added to each that starts a character.
        order: The suffix array.
        may_dead_end: Whether some character of the text occurs only inside longer tokens of the vocabulary.
    """

    def __init__(self, text: str, vocabulary: Vocabulary, limits: Limits) -> None:
        if not isinstance(text, str):
            raise ConstraintError(f"quote_from must be a str, not {type(text).__name__}")
        if len(text) > limits.max_quote_source:
            raise limits.exceeded("max_quote_source", f"quote_from, of {len(text)} characters,")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            message = f"quote_from has a lone surrogate at position {error.start}, which UTF-8 cannot spell"
            raise ConstraintError(message) from None
        self.text, self._limits, self._work = text, limits, 0
        codes, which = np.unique(np.frombuffer(text.encode("utf-32-le"), np.int32), return_inverse=True)
        characters = [spelled(chr(code)) for code in codes.tolist()]
        starts = np.cumsum(
            np.append(0, np.array([len(each) for each in characters], np.int32)[which]), dtype=np.int32
        )
        data = np.frombuffer(spelled(text) + bytes([_BARRIER]), np.uint8).copy()
        # A character is lacking if tokens cannot spell it alone, and hidden if no longer token holds it
        # either.
        lacking = [number for number, each in enumerate(characters) if not _is_spelled(each, vocabulary)]
        hidden = [number for number in lacking if not _is_in_a_token(characters[number], vocabulary)]
        data[starts[:-1][np.isin(which, hidden)]] = _BARRIER
        self.may_dead_end = len(hidden) < len(lacking)
        self.data, self._starts = data.tobytes(), starts
        self.flagged = data.astype(np.int32)
        self.flagged[starts] += STARTS_CHARACTER
        order = _suffix_array(data)
        self.order = order[self.flagged[order] >= STARTS_CHARACTER]
        self._ends: dict[tuple[int, ...], Ends] = {}
        self._segments: tuple[Words, Words] | None = None

    def match(self, states: States, mark: int, name: Quoted) -> None:
        """Find and store the `Ends` of the quote that has this mark.

        Raises:
            ConstraintError: The work for all of the constraint's quotes together exceeds `max_step_work`.
        """
        if (mark,) in self._ends:
            return
        ends = Ends(*np.full((2, len(self.data)), NONE, np.int32))
        if name.has_only_lengths:
            self._match_lengths(name, ends)
        elif (alone := states.alone(mark)) != NONE:
            self._match_pattern(states, states.step(alone, ord('"')), ends)
        self._ends[(mark,)] = ends

    def ends(self, marks: tuple[int, ...]) -> Ends:
        """Return the `Ends` of a string that may be any one of the quotes with these marks."""
        if marks not in self._ends:
            first, last = zip(*[self._ends[(mark,)] for mark in marks], strict=True)
            # Viewed as unsigned, NONE is the largest value, so the minimum ignores it.
            nearest = np.min(np.array(first).view(np.uint32), axis=0).view(np.int32)
            self._ends[marks] = Ends(nearest, np.max(last, axis=0))
        return self._ends[marks]

    def characters(self, low: int, high: int, depth: int, lowest: bytes, highest: bytes) -> Iterator[bytes]:
        """Yield in order each character from `lowest` to `highest` that follows an occurrence of a piece."""
        data, order, flagged = self.data, self.order.data, self.flagged.data

        def following(start: int, length: int) -> bytes:
            return data[start + depth : start + depth + length]

        low = bisect_left(order, lowest, low, high, key=lambda start: following(start, len(lowest)))
        while low < high and following(order[low], len(highest)) <= highest:
            length = 1
            while flagged[order[low] + depth + length] < STARTS_CHARACTER:
                length += 1
            yield (character := following(order[low], length))
            low = bisect_right(order, character, low, high, key=lambda start: following(start, length))

    def next_bytes(self, low: int, high: int, depth: int) -> set[int]:
        """Return the bytes that follow some occurrence of a piece."""
        data, order, found = self.data, self.order.data, set()
        while low < high:
            found.add(byte := data[order[low] + depth])
            low = bisect_right(order, byte, low, high, key=lambda start: data[start + depth])
        return found

    def piece(self, occurrence: int, depth: int) -> str:
        """Return the decoded text of the first `depth` bytes of the suffix at `order[occurrence]`."""
        start = int(self.order[occurrence])
        text: str = json.loads(b'"%b"' % self.data[start : start + depth])
        return text

    def token_counts(self, states: States, spans: NDArray[np.int32]) -> NDArray[np.int32]:
        """Return for each span of the source an upper bound on the tokens that spell it.

        The whole source is cut into tokens once. A span counts the tokens that lie wholly inside it, and one
        token for each byte that is left at either end.
        """
        if self._segments is None:
            counts = np.full(len(self.data), NONE, np.int32)
            states.engine.run(filter_entries.segment_source, self.flagged, counts)
            cuts = np.flatnonzero(counts != NONE).astype(np.int32)
            self._segments = cuts, counts
        cuts, counts = self._segments
        start, end = spans.T
        inner_start, inner_end = cuts[cuts.searchsorted(start)], cuts[cuts.searchsorted(end, "right") - 1]
        by_segments = inner_start - start + counts[inner_end] - counts[inner_start] + end - inner_end
        bounds: Words = np.where(inner_start < inner_end, by_segments, end - start).astype(np.int32)
        return bounds

    def _match_lengths(self, name: Quoted, ends: Ends) -> None:
        """Fill in `ends` for a quote that is bounded only in its length, which needs no automaton."""
        starts, count = self._starts, len(self._starts)
        numbers = np.arange(count)
        barriers = np.flatnonzero(self.flagged[starts] == STARTS_CHARACTER + _BARRIER)
        farthest = barriers[barriers.searchsorted(numbers)]
        if name.most is not None:
            farthest = np.minimum(farthest, numbers + min(name.most, count))
        fitting = numbers[numbers + min(name.least, count) <= farthest]
        ends.first[starts[fitting]] = starts[fitting + min(name.least, count)]
        ends.last[starts[fitting]] = starts[farthest[fitting]]

    def _match_pattern(self, states: States, handle: int, ends: Ends) -> None:
        """Fill in `ends` by running the automaton from each start. `handle` is after the opening mark."""
        memo = np.zeros(3 * MEMO_SLOTS * (len(self.data) + 1), np.int32)
        # The kernel works backwards, and keeps here its next start and how many bytes it has read.
        progress = np.array([len(self.data) - 1, 0], np.int32)
        # The work is done in short calls, because other requests may be waiting for the engine's lock.
        while handle != NONE and progress[0] >= 0:
            checkpoint()
            progress[1] = 0
            states.engine.run(filter_entries.match_source, handle, self.flagged, *ends, memo, progress)
            self._work += int(progress[1])
            if self._work > self._limits.max_step_work:
                raise self._limits.exceeded("max_step_work", "the search of quote_from for fitting pieces")


def _suffix_array(data: NDArray[np.uint8]) -> Words:
    """Return the suffix array of `data`, by prefix doubling.

    Suffixes are sorted by their first bytes. Those that still tie are then sorted by twice as many, using the
    ranks from the round before, and so on. `unsorted` holds the indexes in `order` that still tie.
    """
    count = len(data)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.append(data, np.zeros(_WIDTH - 1, np.uint8)), _WIDTH
    )
    keys = np.ascontiguousarray(windows).view(">u8").ravel().astype(np.uint64)
    order, unsorted, length = np.arange(count), np.arange(count), _WIDTH
    # Ranks start from 1, because the end of the text has rank 0 and sorts before all else.
    ranks = np.zeros(count + 1, np.int64)
    while len(unsorted):
        checkpoint()
        by_key = keys.argsort()
        keys, order[unsorted] = keys[by_key], order[unsorted[by_key]]
        is_first = np.append(True, keys[1:] != keys[:-1])
        ranks[order[unsorted]] = np.maximum.accumulate(np.where(is_first, unsorted + 1, 0))
        unsorted = unsorted[~(is_first & np.append(is_first[1:], True))]
        tied = order[unsorted]
        keys, length = ranks[tied] << 32 | ranks[np.minimum(tied + length, count)], 2 * length
    return order.astype(np.int32)


@lru_cache(maxsize=16384)
def _is_spelled(character: bytes, vocabulary: Vocabulary) -> bool:
    """Return whether the vocabulary can spell a character by itself."""
    trie = trie_of(vocabulary)
    return vocabulary.decode(longest_match(character, trie.ids, trie.longest)) == character


@lru_cache(maxsize=16384)
def _is_in_a_token(character: bytes, vocabulary: Vocabulary) -> bool:
    """Return whether a character's bytes occur anywhere in the vocabulary's concatenated tokens."""
    return character in trie_of(vocabulary).text.tobytes()
