"""Follows a text through an automaton, and through what no automaton can hold: the open unique arrays.

Where a repeat is near, it searches for a *way out*: a real continuation that repeats nothing. The search
follows the engine's plan, and where that would repeat an item, tries the next cheapest text.
"""

from __future__ import annotations

import heapq
import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guiderail.automata.opcodes import BREAK
from guiderail.index.distinct import OPEN_ARRAY, SPACE, Array
from guiderail.index.engine import Engine
from guiderail.index.kernels.tables import NONE
from guiderail.index.search import NEVER
from guiderail.vocabulary.trie import trie_of
from guiderail.vocabulary.vocabulary import Vocabulary, longest_match

Arrays = tuple[Array, ...]  # the outermost first
Path = tuple[int, ...]  # of bytes; or as in a plan, of BREAK or 256 more than a token's id

_BYTES = 256
_MOST_STEPS = 100_000  # of one search; past this, its state counts as dead


class WayOut(NamedTuple):
    """Some tokens, and how many it takes to finish by them in all."""

    tokens: tuple[int, ...]
    need: int


class Kinds(NamedTuple):
    """A vocabulary's tokens that can start an array, or end a string; and the digits of its numbers."""

    opening: NDArray[np.int64]
    quoting: NDArray[np.int64]
    digits: dict[int, bytes]


@lru_cache(maxsize=8)
def kinds_of(vocabulary: Vocabulary) -> Kinds:
    texts = [(token_id, text) for token_id, text in enumerate(vocabulary.texts) if text]
    opening, quoting = (
        np.array([one for one, text in texts if sign in text], np.int64) for sign in (b"[", b'"')
    )
    is_number = re.compile(rb" ?[0-9]+").fullmatch
    return Kinds(opening, quoting, {one: text.strip(b" 0") for one, text in texts if is_number(text)})


class _Place(NamedTuple):
    path: Path
    handle: int
    arrays: Arrays


class Watch:
    """Looks ahead on one engine."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @property
    def reserve(self) -> int:
        """Tokens to allow, beyond the engine's need, for the items that arrays require to differ."""
        return 2 * sum(least for least in self._engine.distinct.values() if least > 1)

    def after(self, handle: int, arrays: Arrays, text: bytes) -> Arrays | None:
        """Return the arrays after a text that the state can read, or None if it repeats an item."""
        last_bracket = text.rfind(b"[")
        if not arrays and last_bracket < 0:
            return arrays
        open_arrays = [array.copy() for array in arrays]
        for place, byte in enumerate(text):
            for array in open_arrays:
                if not array.read(byte):
                    return None
            if open_arrays and open_arrays[-1].is_closed:
                open_arrays = [array for array in open_arrays if not array.is_closed]
            if place <= last_bracket and handle != NONE:
                if byte == OPEN_ARRAY and (least := self._engine.opens(handle)) != NONE:
                    open_arrays.append(Array(least, {}))
                handle = self._engine.step(handle, byte) if place < last_bracket else handle
        return tuple(open_arrays)

    def way_out(self, handle: int, arrays: Arrays, *, to_end: bool) -> WayOut | None:
        """Return a way past the open arrays, or `to_end` of the text. None if the search finds none."""
        engine = self._engine
        place, steps = _Place((), handle, arrays), _MOST_STEPS
        path: list[int] = []
        while (place.arrays or to_end) and not engine.accepts(place.handle):
            found, steps = self._next_item(place._replace(path=()), steps)
            if found is None:
                return None
            place = found
            path += place.path
        tokens = self._tokens(path)
        return WayOut(tokens, min(len(tokens) + engine.need(place.handle), NEVER))

    def _next_item(self, start: _Place, steps: int) -> tuple[_Place | None, int]:
        """Return the cheapest way to the end of the outermost array's item, and the steps left."""
        count = len(start.arrays[0].items) if start.arrays else NONE
        waiting: list[tuple[int, Path, int, _Place]] = []
        place: _Place | None = start
        while True:
            passed: list[tuple[_Place, int]] = []
            while place is not None and steps > 0:
                has_ended = not place.arrays or len(place.arrays[0].items) != count
                if place.path and (has_ended or self._engine.accepts(place.handle)):
                    return place, steps
                symbol, after = self._engine.plan_step(place.handle)
                passed.append((place, symbol))
                place, steps = self._moved(place, symbol, after), steps - 1
            for before, planned in passed:
                is_in_string = bool(before.arrays) and before.arrays[-1].is_in_string
                for byte, after, cost in self._engine.byte_moves(before.handle):
                    if byte != planned and (is_in_string or byte not in SPACE):
                        steps -= 1
                        heapq.heappush(
                            waiting, (len(before.path) + cost, (*before.path, byte), after, before)
                        )
            if not waiting or steps <= 0:
                return None, steps
            _, path, after, before = heapq.heappop(waiting)
            place = self._moved(before, path[-1], after)

    def _moved(self, place: _Place, symbol: int, handle: int) -> _Place | None:
        text = b"" if symbol == BREAK else bytes((symbol,)) if 0 <= symbol < _BYTES else None
        if text is None and handle != NONE:
            text = self._engine.vocabulary.texts[symbol - _BYTES]
        arrays = None if handle == NONE else self.after(place.handle, place.arrays, text or b"")
        return None if arrays is None else _Place((*place.path, symbol), handle, arrays)

    def _tokens(self, path: list[int]) -> tuple[int, ...]:
        trie, tokens, start = trie_of(self._engine.vocabulary), [], 0
        for place, symbol in enumerate([*path, BREAK]):
            if not 0 <= symbol < _BYTES:
                tokens += longest_match(bytes(path[start:place]), trie.ids, trie.longest)
                tokens += [symbol - _BYTES] * (symbol != BREAK)
                start = place + 1
        return tuple(tokens)
