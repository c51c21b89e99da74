"""One automaton linked to one vocabulary: its states so far, and their masks.

States are named by handles, which mean something to this engine only. What a cursor asks again is answered
from a dict with no lock and no kernel call; all else runs under the engine's lock.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from guiderail.automata import opcodes as op
from guiderail.automata.automaton import Automaton
from guiderail.errors import ConstraintError, StoreError
from guiderail.index.extension import entries
from guiderail.index.keys import Keys
from guiderail.index.mask import Mask, MaskTable, is_few, pack, word_count
from guiderail.index.memory import Memory, TooSlow
from guiderail.index.search import NEVER, Search, Successors
from guiderail.index.tables import (
    DEAD,
    ITEM_SET_MASK,
    NAMES,
    NO_WIDE,
    NONE,
    PASSED_MARK,
    SLOTS,
    TOKEN_BITS,
    UNSURE,
    WITH_HORIZON,
    WITHIN_BUDGET,
    Words,
)
from guiderail.limits import Limits
from guiderail.vocabulary.vocabulary import Vocabulary

Result = TypeVar("Result")

_LONGEST_FORCED = 4096
_KEPT_KEYS, _LONGEST_KEPT_KEY = 4096, 1024
_ENTRY_BYTES = 100  # of a dict from int to int


class Run(NamedTuple):
    """Forced text, of which no longer token can take over `settled` bytes; then any token that is forced."""

    text: bytes
    settled: int
    token_id: int | None = None


class Engine:
    """Thread-safe. Any method may raise `Exhausted`; the caller then moves to a fresh engine.

    Attributes:
        masks: Each known state's mask, by its number in the kernels' pool.
        horizons: For some of those states, a budget above which the mask holds as it is.
        moves: Each move made so far, but by EOS, and what `entries.advance` returned for it.
        answers: What a cursor's filters have worked out about its states.
        reads_tokens: Whether the automaton reads whole tokens, or their ends.
        is_direct: Whether a kernel alone can answer for a mask or a move: it is not shared, or doubtful.
        may_dead_end: Whether the kernels may reach a state with no way to finish. Either the vocabulary has
            a character that it needs only within longer tokens, or a terminal can take all that follows it.
        splits: Whether it has a grammar whose names can touch.
        computed: How many masks `mask` has had to compute.
    """

    def __init__(
        self, automaton: Automaton, vocabulary: Vocabulary, limits: Limits, table: MaskTable | None
    ) -> None:
        self.automaton, self.vocabulary, self.limits = automaton, vocabulary, limits
        self.size, self.eos_ids = len(vocabulary.tokens), vocabulary.eos_ids
        self.words = word_count(self.size)
        self.masks: dict[int, int] = {}
        self.horizons: dict[int, int] = {}
        self.moves: dict[int, int] = {}
        self.answers: dict[Hashable, Any] = {}
        self.computed = 0
        self.most_moves = limits.max_states
        self._table = table
        self.lock = threading.RLock()
        self._memory = memory = Memory(automaton, vocabulary, limits)
        self.address = memory.address
        self._known_keys: dict[int, bytes] = {}
        self._signatures: dict[int, tuple[int, bool]] = {}  # by mask
        self._cost_horizons: dict[int, int] = {}  # the horizons that σ stores, which take no planning
        self._narrowed: dict[tuple[int, int], tuple[int, int]] = {}  # by stand-in and budget

        cost = memory.run(entries.link)
        end_kinds, lacks_characters = (
            memory.numbers[SLOTS["end_kinds"]],
            memory.numbers[SLOTS["may_dead_end"]],
        )
        self.may_dead_end = bool(lacks_characters or end_kinds >> op.GREEDY_DEAD_END)
        self.reads_tokens = bool(memory.numbers[SLOTS["reads_tokens"]])
        self.is_direct = table is None and not self.may_dead_end
        self.splits = bool(end_kinds >> op.SPLITTING & 1) and not self.may_dead_end
        if limits.max_match_length < cost < (UNSURE if self.may_dead_end else DEAD):
            raise limits.exceeded("max_match_length", "the length of the shortest match")
        self.start = memory.run(entries.advance, NONE, 0)
        if self.start == NONE or (lacks_characters and self.need(self.start) >= NEVER):
            if self._search.has_given_up:
                raise ConstraintError(
                    "the constraint needs characters that this vocabulary has only within longer tokens, and "
                    "a bounded search found no way to spell a match"
                )
            raise ConstraintError("the constraint matches no text that this vocabulary can spell")
        if end_kinds >> op.GREEDY and self.need(self.start) >= NEVER:
            raise ConstraintError(
                "with the longest match, no way is found to finish the grammar: a terminal takes the "
                "characters that must follow it"
            )

    @cached_property
    def _keys(self) -> Keys:
        return Keys(self._memory)

    @cached_property
    def _search(self) -> Search:
        return Search(self._memory, self.size, self.may_dead_end)

    @property
    def nbytes(self) -> int:
        count = sum(map(len, (self.masks, self.horizons, self.moves, self._cost_horizons)))
        count += len(self._narrowed) + len(self.answers)
        return self._memory.nbytes + _ENTRY_BYTES * count

    @contextmanager
    def briefly(self, seconds: float) -> Iterator[None]:
        """Within this, raise `TooSlow` sooner than wait for the lock, or work much longer than `seconds`."""
        if not self.lock.acquire(blocking=False):
            raise TooSlow
        try:
            self._memory.set_deadline(time.perf_counter() + seconds)
            yield
        finally:
            self._memory.set_deadline(None)
            self.lock.release()

    def mind_deadline(self) -> None:
        """For long work in Python within `briefly`."""
        with self.lock:
            self._memory.mind_deadline()

    def key_of(self, handle: int) -> bytes:
        key = self._known_keys.get(handle)
        if key is None:
            with self.lock:
                key = self._keys.write(handle)
            if len(self._known_keys) >= _KEPT_KEYS:
                self._known_keys.clear()
            if len(key) <= _LONGEST_KEPT_KEY:
                self._known_keys[handle] = key
        return key

    def representative(self, handle: int) -> int:
        """Return a state with this one's masks under any budget. Counts far from a bound share one."""
        with self.lock:
            return handle if self.may_dead_end else self._memory.run(entries.representative_of, handle)

    def handle_of(self, key: bytes) -> int:
        with self.lock:
            return self._keys.read(key)

    def accepts(self, handle: int) -> bool:
        return handle <= ITEM_SET_MASK and bool(self._memory.table("item_sets")[handle]["accepts"])

    def is_exhausted(self, handle: int) -> bool:
        """Whether the state accepts, and can read nothing more."""
        item_set = self._memory.table("item_sets")[handle & ITEM_SET_MASK]
        return self.accepts(handle) and not (
            item_set["low"] or item_set["high"] or item_set["wide"] != NO_WIDE or item_set["flags"] & NAMES
        )

    def move(self, handle: int, token_id: int) -> int:
        """Return the handle after a token of the vocabulary, or NONE. Marks make no difference to it."""
        after = self.moves.get(handle << TOKEN_BITS | token_id)
        if after is None:
            with self.lock:
                after = self._memory.run(entries.advance, handle, token_id)
                if self.may_dead_end and after != NONE and self.need(_unmarked(after), NEVER - 1) >= NEVER:
                    return NONE
            if len(self.moves) >= self.most_moves:
                self.moves.clear()
            if token_id not in self.eos_ids and after != NONE:
                self.moves[handle << TOKEN_BITS | token_id] = after
        return _unmarked(after)

    def run(self, kernel: Callable[..., Result], *arguments: object) -> Result:
        """Call a kernel on this engine's tables."""
        with self.lock:
            return self._memory.run(kernel, *arguments)

    def table(self, name: str) -> NDArray[Any]:
        """Return one of the kernels' tables. Hold the lock while reading one that they write."""
        return self._memory.table(name)

    def horizon(self, handle: int) -> int:
        """Return a bound on the costs of the states that this one's tokens lead to."""
        if handle not in self._cost_horizons:
            self._learn(handle)
        return self._cost_horizons[handle]

    def number(self, handle: int, remaining: int | None = None) -> int:
        """Return the number of the state's mask, less the tokens that `remaining` leaves no way on from."""
        if handle not in self.horizons:
            self._learn(handle)
        if remaining is None or remaining > self.horizons[handle]:
            return self.masks[handle]
        key = self.representative(handle), min(remaining, NEVER)
        known = self._narrowed.get(key)
        if known is None:
            if len(self._narrowed) >= self.limits.max_states:
                self._narrowed.clear()
            known = self._narrowed[key] = self._compute(
                key[0], WITHIN_BUDGET, key[1], np.empty(self.words, np.int32)
            )
        number, horizon = known
        self.horizons[handle] = min(horizon, self.horizons[handle])
        return number

    def fill(self, handle: int, remaining: int | None, words: Words) -> None:
        """Write that mask to `words`, and clear any words beyond it."""
        entries.copy_mask(self.address, self.number(handle, remaining), words)

    def signature(self, handle: int) -> tuple[int, bool]:
        """Return a hash of the state's ordinary mask, and whether that allows few tokens."""
        number = self.number(handle)
        if number not in self._signatures:
            words = np.empty(self.words, np.int32)
            entries.copy_mask(self.address, number, words)
            self._signatures[number] = hash(words.tobytes()), is_few(words)
        return self._signatures[number]

    def narrows(self, handle: int, remaining: int) -> bool:
        return self.number(handle, remaining) != self.number(handle)

    def mask(self, handle: int) -> Mask:
        """Return the state's ordinary mask as σ stores it."""
        if handle not in self._cost_horizons:
            self._learn(handle)
        words = np.empty(self.words, np.int32)
        entries.copy_mask(self.address, self.masks[handle], words)
        return Mask(words, self._cost_horizons[handle])

    def adopt(self, handle: int, mask: Mask) -> None:
        """Take a state's ordinary mask, as `mask` gave it in some other process."""
        if mask.words.shape != (self.words,):
            raise StoreError(f"a stored mask has {mask.words.size} words, and not {self.words}")
        with self.lock:
            if handle not in self._cost_horizons:
                self._keep(handle, self._memory.run(entries.adopt_mask, mask.words.copy()), mask.horizon)

    def _learn(self, handle: int) -> None:
        """Get a state's ordinary mask from its stand-in, or the shared table, or else by computing it."""
        representative = self.representative(handle)
        if representative not in self._cost_horizons:
            key = b"" if self._table is None else self.key_of(representative)
            if self._table is not None and (stored := self._table.get(key)) is not None:
                self.adopt(representative, stored)
            else:
                words = np.empty(self.words, np.int32)
                self._keep(representative, *self._compute(representative, WITH_HORIZON, NEVER, words))
                self.computed += 1
                if self._table is not None:
                    self._table.put(key, Mask(words, self._cost_horizons[representative]))
        if representative != handle:
            self._keep(handle, self.masks[representative], self._cost_horizons[representative])

    def _keep(self, handle: int, number: int, horizon: int) -> None:
        self.masks[handle] = number  # first, as readers take no lock
        self._cost_horizons[handle] = self.horizons[handle] = horizon

    def _compute(self, handle: int, mode: int, remaining: int, words: Words) -> tuple[int, int]:
        """Write a mask to `words`, and return its number and its horizon."""
        memory = self._memory
        with self.lock:
            if not self.may_dead_end:
                memory.numbers[SLOTS["most_need"]] = remaining - 1
                number = memory.run(entries.make_mask, handle, mode, words)
                return number, min(memory.numbers[SLOTS["horizon"]], NEVER)
            token_ids, _, needs = self.successors(handle)
            ends = self.vocabulary.eos_ids if self.accepts(handle) else ()
            words[:] = pack(np.append(token_ids[needs < remaining], np.array(ends, np.int32)), self.size)
            return memory.run(entries.adopt_mask, words), int(needs.max(initial=0))

    def successors(self, handle: int) -> Successors:
        with self.lock:
            return self._search.successors(handle)

    def need(self, handle: int, enough: int = 0) -> int:
        """Return tokens in which the state can surely finish, or NEVER. Any number up to `enough` will do."""
        with self.lock:
            need = self._memory.run(entries.need, handle, enough)
            if need >= UNSURE and self.may_dead_end:
                return self._search.need(handle)
        return min(need, NEVER)

    def bars(self, handle: int, token_id: int, left: int) -> bool:
        """Whether a budget refuses a token for what it passes through. Only one that `splits` may."""
        with self.lock:
            return self._memory.run(entries.bars, handle, token_id, left)

    def forced(self, handle: int) -> list[Run]:
        """Return what must come next. Every run but the last is settled whole."""
        out = np.empty(_LONGEST_FORCED, np.int32)
        runs: list[Run] = []
        with self.lock:
            while len(out):
                count, settled, handle = self._memory.run(entries.forced, handle, out)
                text, (token_id, handle) = bytes(out[:count].tolist()), self._forced_token(handle)
                if handle == NONE:
                    return [*runs, Run(text, settled)]
                runs.append(Run(text, count, token_id))
                out = out[count + 1 :]
        return runs

    def _forced_token(self, handle: int) -> tuple[int, int]:
        """Return a token that must come next and the handle after it, which is NONE if there is none."""
        token_id = entries.named_token(self.address, handle) if self.reads_tokens else NONE
        if token_id == NONE or not (spelling := self.vocabulary.spelling(token_id)):
            return NONE, NONE
        return token_id, self._memory.run(
            entries.past_token, handle, token_id, np.array(list(spelling), np.int32)
        )


def _unmarked(after: int) -> int:
    return after if after >= NONE else PASSED_MARK - after
