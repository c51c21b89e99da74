"""Runs one automaton over one vocabulary as a lazy DFA, and caches the states' token masks.

Building every state in advance could take forever, since a grammar has infinitely many. So the kernels build
a state, which is an interned set of Earley-like items, only when some text reaches it, and compute its mask
only when that is asked for. The first visit to a state pays for this, and the tables grow until `engines`
replaces the engine. A question that was asked before is answered from a dict, with no lock and no kernel
call. Everything else runs under the engine's lock.

A *handle* names a state. It is an item set's number plus the pending bytes of an unfinished UTF-8 character,
and it means something to this engine only. `keys` gives names that hold everywhere.

Four words describe how much is left to write from a state, which a token budget must know:

    plan      the cheapest way to finish
    cost      the plan's length in characters, which is quick to get and bounds the need from above
    need      the plan's length in tokens, which takes more work to find
    horizon   a bound on the costs, or on the needs, of all the states one token ahead

For example, if only `true}` can follow, the cost is 5, and the need is 2 given the tokens `true` and `}`.
While more tokens remain than the horizon, every allowed token fits, so the state's ordinary mask holds. Only
near the end of a budget is a narrower mask computed.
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
    MASK_ONLY,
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

# The most bytes that one call of `forced` returns.
_LONGEST_FORCED = 4096
# The cache of state keys holds this many keys, each of at most this many bytes.
_KEPT_KEYS, _LONGEST_KEPT_KEY = 4096, 1024
# The approximate size of one entry in a dict from int to int.
_ENTRY_BYTES = 100


class Run(NamedTuple):
    """A stretch of forced text.

    Attributes:
        text: The bytes that must come next.
        settled: How many of them come before any point from which an allowed token could run past the end of
            `text`. These can be tokenized now.
        token_id: The whole token that must follow the text, if there is one.
    """

    text: bytes
    settled: int
    token_id: int | None = None


class Engine:
    """The states and masks found so far for one automaton and one vocabulary. It is thread-safe.

    Any method may raise `Exhausted`. The caller then moves to a fresh engine.

    Attributes:
        masks: For each known handle, the number of its ordinary mask in the kernels' pool.
        horizons: For some of those handles, a horizon. The ordinary mask holds under any larger budget.
        moves: What `entries.advance` returned for each move so far, keyed by `handle << TOKEN_BITS |
            token_id`. Moves by EOS are left out, so that a cursor's inline path never takes one.
        answers: What the filters have worked out about this engine's states (see `States.recall`).
        reads_tokens: Whether the automaton has instructions that read whole tokens or token boundaries.
        is_direct: Whether a cursor may call a kernel directly for a mask or a move. It may not if masks go
            through a shared table, or if the engine may dead-end.
        may_dead_end: Whether the kernels may reach a state that has no way to finish, so that `Search` must
            check them. Either a character that the automaton needs occurs only inside longer tokens, or a
            terminal's longest match can swallow all that must follow it.
        splits: Whether the automaton has a grammar in which two names can touch with nothing between them, so
            that one run of letters can be split in many ways.
        computed: How many ordinary masks `_learn` has had to compute, as no table had them.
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
        # Mask signatures, keyed by the mask's number.
        self._signatures: dict[int, tuple[int, bool]] = {}
        # Horizons that bound costs, and so take no planning. These are the ones stored with a `Mask`.
        # `horizons` starts with the same values, but is lowered once needs are known.
        self._cost_horizons: dict[int, int] = {}
        # The number and horizon of each mask that a budget narrows, keyed by representative and budget.
        self._narrowed: dict[tuple[int, int], tuple[int, int]] = {}

        cost = memory.run(entries.link)
        end_kinds, lacks_characters = (
            memory.numbers[SLOTS["end_kinds"]],
            memory.numbers[SLOTS["may_dead_end"]],
        )
        # `end_kinds` has a bit for each kind of terminal end that occurs, so a shift alone tests for that
        # kind or any later one.
        self.may_dead_end = bool(lacks_characters or end_kinds >> op.GREEDY_DEAD_END)
        self.reads_tokens = bool(memory.numbers[SLOTS["reads_tokens"]])
        self.is_direct = table is None and not self.may_dead_end
        self.splits = bool(end_kinds >> op.SPLITTING & 1) and not self.may_dead_end
        if limits.max_match_length < cost < (UNSURE if self.may_dead_end else DEAD):
            raise limits.exceeded("max_match_length", "the length of the shortest match")
        # Advancing from NONE gives the start state.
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
        """An estimate of the memory that the tables and the caches hold."""
        count = sum(map(len, (self.masks, self.horizons, self.moves, self._cost_horizons)))
        count += len(self._narrowed) + len(self.answers)
        return self._memory.nbytes + _ENTRY_BYTES * count

    @contextmanager
    def briefly(self, seconds: float) -> Iterator[None]:
        """Return a context that raises `TooSlow` if the lock is busy or work runs well past `seconds`."""
        if not self.lock.acquire(blocking=False):
            raise TooSlow
        try:
            self._memory.set_deadline(time.perf_counter() + seconds)
            yield
        finally:
            self._memory.set_deadline(None)
            self.lock.release()

    def mind_deadline(self) -> None:
        """Raise `TooSlow` if the deadline of `briefly` has passed. Long loops in Python call this."""
        with self.lock:
            self._memory.mind_deadline()

    def key_of(self, handle: int) -> bytes:
        """Return the state's canonical key, which names it in every engine and process."""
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
        """Return a state that has the same masks as this one under any budget.

        States that differ only in a loop's count share a representative while the count is far from the
        loop's bounds. So `\\w{1,200}` does not need 200 masks.
        """
        with self.lock:
            return handle if self.may_dead_end else self._memory.run(entries.representative_of, handle)

    def handle_of(self, key: bytes) -> int:
        """Return the handle of the state that a key names. Raise `StoreError` if the key is invalid."""
        with self.lock:
            return self._keys.read(key)

    def accepts(self, handle: int) -> bool:
        """Return whether the text may end in this state. It never may in the middle of a character."""
        return handle <= ITEM_SET_MASK and bool(self._memory.table("item_sets")[handle]["accepts"])

    def is_exhausted(self, handle: int) -> bool:
        """Whether the state accepts, and can read nothing more."""
        item_set = self._memory.table("item_sets")[handle & ITEM_SET_MASK]
        return self.accepts(handle) and not (
            item_set["low"] or item_set["high"] or item_set["wide"] != NO_WIDE or item_set["flags"] & NAMES
        )

    def move(self, handle: int, token_id: int) -> int:
        """Return the handle after a token, or NONE if it is refused. The budget and marks are ignored."""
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
        """Return one of the kernels' tables. Hold the lock while reading a table that kernels write to."""
        return self._memory.table(name)

    def horizon(self, handle: int) -> int:
        """Return a bound on the costs of the states one token ahead of this one."""
        if handle not in self._cost_horizons:
            self._learn(handle)
        return self._cost_horizons[handle]

    def number(self, handle: int, remaining: int | None = None) -> int:
        """Return the pool number of the state's mask under a budget of `remaining` tokens.

        The mask leaves out each token after which the text could not be finished within the budget.
        """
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
        # This horizon bounds needs and not costs, so it is usually lower. With it, more budgets can use the
        # ordinary mask.
        self.horizons[handle] = min(horizon, self.horizons[handle])
        return number

    def fill(self, handle: int, remaining: int | None, words: Words) -> None:
        """Write the state's mask under a budget to `words`, and clear any words beyond the mask."""
        entries.copy_mask(self.address, self.number(handle, remaining), words)

    def signature(self, handle: int) -> tuple[int, bool]:
        """Return the mask signature: a hash of the ordinary mask, and whether that mask allows few tokens."""
        number = self.number(handle)
        if number not in self._signatures:
            words = np.empty(self.words, np.int32)
            entries.copy_mask(self.address, number, words)
            self._signatures[number] = hash(words.tobytes()), is_few(words)
        return self._signatures[number]

    def narrows(self, handle: int, remaining: int) -> bool:
        """Return whether the budget removes any token. Masks are interned, so their numbers tell."""
        return self.number(handle, remaining) != self.number(handle)

    def mask(self, handle: int) -> Mask:
        """Return the state's ordinary mask and its horizon, in the form that is stored and sent."""
        if handle not in self._cost_horizons:
            self._learn(handle)
        words = np.empty(self.words, np.int32)
        entries.copy_mask(self.address, self.masks[handle], words)
        return Mask(words, self._cost_horizons[handle])

    def adopt(self, handle: int, mask: Mask) -> None:
        """Store a state's ordinary mask that `mask` returned in another process, to save computing it."""
        if mask.words.shape != (self.words,):
            raise StoreError(f"a stored mask has {mask.words.size} words, and not {self.words}")
        with self.lock:
            # States that differ only in counts take their representative's mask, so it gets this one too.
            representative = self.representative(handle)
            for each in {handle, representative}:
                if each not in self._cost_horizons:
                    self._keep(each, self._memory.run(entries.adopt_mask, mask.words.copy()), mask.horizon)
            if representative <= ITEM_SET_MASK and self.is_direct:
                self.table("item_sets")["mask"][representative] = self.masks[representative]

    def tokens_walked(self, handle: int) -> int:
        """Compute a state's mask, and return how many tokens had to be allowed one at a time."""
        with self.lock:
            if self.may_dead_end:  # Such an engine follows each token to its own state.
                return len(self.successors(handle).handles)
            self._memory.numbers[SLOTS["allowed_count"]] = 0
            self._memory.run(entries.make_mask, handle, MASK_ONLY, np.empty(self.words, np.int32))
            return self._memory.numbers[SLOTS["allowed_count"]]

    def _learn(self, handle: int) -> None:
        """Get a state's ordinary mask from its representative or the shared table, or else compute it."""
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
        # The mask is stored first. Readers take no lock, and assume that a state with a horizon has a mask.
        self.masks[handle] = number
        self._cost_horizons[handle] = self.horizons[handle] = horizon

    def _compute(self, handle: int, mode: int, remaining: int, words: Words) -> tuple[int, int]:
        """Write a mask to `words`, and return its number and its horizon."""
        memory = self._memory
        with self.lock:
            if not self.may_dead_end:
                memory.numbers[SLOTS["most_need"]] = remaining - 1
                number = memory.run(entries.make_mask, handle, mode, words)
                return number, min(memory.numbers[SLOTS["horizon"]], NEVER)
            # The kernel's mask could hold tokens that lead to dead ends, so the mask is built from the
            # successors that the search has checked.
            token_ids, _, needs = self.successors(handle)
            ends = self.vocabulary.eos_ids if self.accepts(handle) else ()
            words[:] = pack(np.append(token_ids[needs < remaining], np.array(ends, np.int32)), self.size)
            return memory.run(entries.adopt_mask, words), int(needs.max(initial=0))

    def successors(self, handle: int) -> Successors:
        """Return the tokens that the state allows, with the handle and the need after each."""
        with self.lock:
            return self._search.successors(handle)

    def need(self, handle: int, enough: int = 0) -> int:
        """Return a number of tokens in which the state can surely finish, or NEVER.

        A caller that only asks whether the need is at most `enough` should pass that. If the cost is already
        so low, it is returned, which saves planning.
        """
        with self.lock:
            need = self._memory.run(entries.need, handle, enough)
            if need >= UNSURE and self.may_dead_end:
                return self._search.need(handle)
        return min(need, NEVER)

    def bars(self, handle: int, token_id: int, left: int) -> bool:
        """Return whether a budget refuses a token because of a state that the token passes through.

        `left` tokens would remain after it. This happens only if the engine `splits`, where masks skip costly
        states to save planning them (see `kernels/terminal_walk.py`). A move must be refused likewise, to
        agree with the mask.
        """
        with self.lock:
            return self._memory.run(entries.bars, handle, token_id, left)

    def forced(self, handle: int) -> list[Run]:
        """Return what must come next, as runs of text with forced whole tokens between them.

        Every run but the last is wholly settled, since no token can reach across the forced token after it.
        """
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
        """Return the whole token that must come next and the handle after it, or (NONE, NONE)."""
        token_id = entries.named_token(self.address, handle) if self.reads_tokens else NONE
        if token_id == NONE or not (spelling := self.vocabulary.spelling(token_id)):
            return NONE, NONE
        return token_id, self._memory.run(
            entries.past_token, handle, token_id, np.array(list(spelling), np.int32)
        )


def _unmarked(after: int) -> int:
    """Return the plain handle from a result of `entries.advance`, which also encodes passing a mark."""
    return after if after >= NONE else PASSED_MARK - after
