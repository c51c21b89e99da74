"""The cursor of a constraint with unique arrays. It has a memory beside its state.

Its mask is the state's, which is shared and stored like any other, less what the memory refuses. Only
*suspect* tokens are put to the memory: those that can start an array, end an item, or go on like an old one.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from guiderail.index.cursor import Cursor, Engines, as_words, resume
from guiderail.index.engine import Engine
from guiderail.index.kernels.tables import NONE, Words
from guiderail.index.mask import unpack
from guiderail.index.search import NEVER
from guiderail.index.watch import Arrays, Watch, WayOut, kinds_of
from guiderail.vocabulary.trie import trie_of

_AMPLE = 4  # times the engine's need and the reserve: a budget under which no way out is looked for ahead


class _Memory(NamedTuple):
    """`way` is known to lead out within the budget, so its first token is always allowed."""

    arrays: Arrays = ()
    way: tuple[int, ...] = ()
    before: _Memory | None = None


class WatchfulCursor(Cursor):
    __slots__ = ("_memory",)

    def __init__(self, index: Engines, engine: Engine, handle: int, remaining: int | None) -> None:
        super().__init__(index, engine, handle, remaining)
        self._memory = _Memory()

    def fill_mask(self, out: Any) -> None:
        if self._ends:
            super().fill_mask(out)
        else:
            words = as_words(out, self._engine.words)
            self._attempt(lambda engine, handle: self._fill(engine, handle, words))

    def advance(self, token_id: int) -> None:
        self._is_plain = False
        super().advance(token_id)

    @property
    def budget_narrows(self) -> bool:
        if self._remaining is None:
            return False
        free = self.copy()
        free._remaining = None
        return free.allowed_ids() != self.allowed_ids()

    def copy(self) -> WatchfulCursor:
        twin = super().copy()
        assert isinstance(twin, WatchfulCursor)
        twin._memory = self._memory
        return twin

    __copy__ = copy

    def __reduce__(self) -> tuple[object, ...]:
        state = self._index, self.state_key, self._remaining, self._ends
        return _resume, (state, self._memory._replace(before=None))

    def rollback(self, n: int = 1) -> None:
        undone = n - min(n, self._ends)
        super().rollback(n)
        for _ in range(undone):
            self._memory = self._memory.before or self._memory

    def _fill(self, engine: Engine, handle: int, words: Words) -> None:
        way, spare = self._outlook(engine, handle)
        engine.fill(handle, None, words)
        suspects = self._suspects(engine, words) + list(way[:1])
        if spare is not None:
            engine.fill(handle, max(spare, 0), words)
        bits = words.view(np.uint32)
        for token_id in suspects:
            bits[token_id >> 5] &= 0xFFFFFFFF ^ 1 << (token_id & 31)
            bits[token_id >> 5] |= (self._judge(engine, handle, token_id, way, spare) is not None) << (
                token_id & 31
            )

    def _suspects(self, engine: Engine, words: Words) -> list[int]:
        """Return the tokens of a mask that the memory may judge otherwise than the state does."""
        arrays, kinds = self._memory.arrays, kinds_of(engine.vocabulary)
        if arrays and not arrays[-1].is_in_string:
            rivals = b" ".join([one for array in arrays for rival in array.rivals for one in rival.spellings])
            suspects = [one for one in unpack(words).tolist() if kinds.digits.get(one, b"") in rivals]
        else:
            candidates = kinds.quoting if arrays else kinds.opening
            suspects = candidates[words[candidates >> 5] >> (candidates & 31) & 1 == 1].tolist()
            trie = trie_of(engine.vocabulary)
            for rest in set().union(*[array.continuations() for array in arrays]):
                starts = [rest[:length] for length in range(1, min(len(rest), trie.longest) + 1)]
                suspects += [one for start in starts for one in trie.ids_of(start)]
        return [one for one in dict.fromkeys(suspects) if one not in engine.eos_ids]

    def _outlook(self, engine: Engine, handle: int) -> tuple[tuple[int, ...], int | None]:
        """Return a way out that fits, if one is wanted, and the budget for tokens that are near no repeat."""
        watch, memory, remaining = Watch(engine), self._memory, self._remaining
        if remaining is None or not watch.reserve:
            return memory.way, remaining
        spare, way = remaining - watch.reserve, memory.way
        if not way and self._is_tight(engine, handle):
            found = watch.way_out(handle, memory.arrays, to_end=True)
            way = found.tokens if found and found.need <= remaining else ()
            self._memory = memory._replace(way=way)
        return way, spare

    def _is_tight(self, engine: Engine, handle: int) -> bool:
        reserve, remaining = Watch(engine).reserve, self._remaining
        return remaining is not None and reserve > 0 and remaining < _AMPLE * (engine.need(handle) + reserve)

    def _judge(
        self, engine: Engine, handle: int, token_id: int, way: tuple[int, ...], spare: int | None
    ) -> tuple[int, _Memory] | None:
        """Return the handle and the memory after a token, or None if it is not allowed."""
        after = engine.known_move(handle, token_id)
        text = engine.vocabulary.texts[token_id] or b""
        arrays = None if after == NONE else Watch(engine).after(handle, self._memory.arrays, text)
        if arrays is None:
            return None
        if way and token_id == way[0]:
            return after, _Memory(arrays, way[1:], self._memory)
        has_moved_on = [len(one.items) for one in arrays] != [len(one.items) for one in self._memory.arrays]
        found: WayOut | None = WayOut((), 0)
        if any(array.is_near() or (has_moved_on and array.lacks_items) for array in arrays):
            is_tight = self._is_tight(engine, after)
            found = Watch(engine).way_out(after, arrays, to_end=is_tight)
            left = self._remaining if is_tight else spare
            is_allowed = found is not None and found.need < (NEVER if left is None else left)
        else:
            is_allowed = spare is None or self._fits(engine, handle, token_id, after, spare)
        return (after, _Memory(arrays, found.tokens, self._memory)) if found and is_allowed else None

    def _verdict(self, engine: Engine, handle: int, token_id: int) -> tuple[int, _Memory] | None:
        if self._ends or not 0 <= token_id < engine.size:
            return None
        return self._judge(engine, handle, token_id, *self._outlook(engine, handle))

    def _after(self, engine: Engine, handle: int, token_id: int) -> int:
        verdict = self._verdict(engine, handle, token_id)
        return NONE if verdict is None else verdict[0]

    def _move_to(self, handle: int, token_id: int) -> None:
        verdict = self._attempt(lambda engine, before: self._verdict(engine, before, token_id))
        assert verdict is not None
        self._memory = verdict[1]
        super()._move_to(verdict[0], token_id)

    def _why_not(self, token_id: int) -> str:
        free = self.copy()
        free._remaining = None
        return (
            super()._why_not(token_id)
            if free.allows(token_id)
            else "an array's item would then repeat another"
        )


def _resume(state: tuple[Engines, bytes, int | None, int], memory: _Memory) -> Cursor:
    cursor = resume(*state)
    assert isinstance(cursor, WatchfulCursor)
    cursor._memory = memory
    return cursor
