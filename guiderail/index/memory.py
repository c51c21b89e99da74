"""Owns the tables that kernels work in, and grows them when a kernel asks.

Kernels never allocate. One that runs out of room raises `TableFull` with the table's name, and `Memory.run`
grows that table and calls the kernel again from the start. This keeps the kernels simple, at the price of
repeating a little work.

All the tables start in one block, so that a new engine costs a single allocation. The block begins with the
header of addresses and lengths that `tables` describes. A table that grows moves to an array of its own.
"""

from __future__ import annotations

import mmap
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from guiderail.automata import opcodes as op
from guiderail.automata.automaton import HEADER, Automaton
from guiderail.automata.names import Layout
from guiderail.errors import StoreError
from guiderail.index.binding import bind
from guiderail.index.extension import long_form
from guiderail.index.tables import (
    DTYPES,
    HEADER_SIZE,
    SLOTS,
    Malformed,
    OutOfFuel,
    PastLimit,
    TableFull,
)
from guiderail.index.vocabulary_tables import tables_of
from guiderail.limits import Limits
from guiderail.vocabulary.vocabulary import Vocabulary

Result = TypeVar("Result")

# The tables, masks included, may grow by this many bytes for each state that `max_states` allows.
BYTES_PER_STATE = 512
_ALIGNMENT = 64
# How many slices one index keeps for reuse. It keeps as many masks of character classes.
_SLICES = 12
# A table grows by this factor. It can be large, because pages that are never touched cost nothing.
_GROWTH = 4
# A programming language's grammar makes thousands of states in one text. Growing a table in the middle of a
# text takes longer than the slowest mask does, so these tables start larger for such a grammar.
_LANGUAGE_CODE_SIZE, _LANGUAGE_SCALE = 1024, 16
_LARGE_BLOCK = 2**22  # numpy uses huge pages from this many bytes on.
_SCALED_TABLES = {
    "item_sets",
    "terminal_info",
    "items",
    "stack_first_sets",
    "edges",
    "buckets",
    "masks",
    "pool",
}
# Under a deadline, one kernel call may visit this many positions, which takes about 2 ms.
_BRIEF_WORK = 100_000
# Under a deadline, a table may grow only if that copies at most this many bytes.
_BRIEF_GROWTH = 2**21


class Exhausted(Exception):
    """The tables have reached the size that `max_states` allows. The work may still fit in fresh tables."""


class TooSlow(Exception):
    """Work under a deadline would have to wait or would take long. It may succeed without the deadline."""


@lru_cache(maxsize=16)
def _layout(
    words: int, has_terminal_ends: bool, scale: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], int]:
    """Lay out the initial tables in one block.

    Return a header with each table's offset and length, an array that is 1 at the header's slots that must
    become addresses, and the block's size in bytes. `words` is the length of one mask.
    """
    lengths = {
        "buckets": 4096,
        "visits": 512,
        "tallies": 16,
        "runs": 64,
        "slices": _SLICES,
        "mask": words,
        "scratch_mask": words,
        "work": 256,
        "found": 256,
        "calls": 256,
        "draft": 256,
        "frontier": 2048,
        "branches": 1024,
        "path": 1024,
        "spans": 4096,
        "frames": 16,
        "spellings": 128,
        "returns": 32,
        "moves": 32 * 256,
        "masks": 512,
        "plans": 1024,
        "item_sets": 2048,
        "edges": 4096,
        "items": 8192,
        "reached": 4096,
        "allowed": 32 * words,
        "tails": _SLICES,
        "tail_masks": _SLICES * words,
        "slice_masks": _SLICES * words,
        "slice_tokens": _SLICES * 2 * words,
        "pool": 32 * words + 4096,
    }
    if has_terminal_ends:
        lengths |= {
            "first_sets": 4096,
            "stack_first_sets": 8192,
            "terminal_info": 2048,
            "terminal_masks": 8192,
            "path_branches": 1024,
        }
        lengths |= {"terminal_pool": 32 * words, "terminal_tokens": 32 * words, "survivors": 256}
    for name in lengths.keys() & _SCALED_TABLES:
        lengths[name] *= scale
    offsets, is_address = np.zeros(HEADER_SIZE, np.int64), np.zeros(HEADER_SIZE, np.int64)
    size = 0
    for name, length in lengths.items():
        offsets[SLOTS[name] : SLOTS[name] + 2] = size, length
        is_address[SLOTS[name]] = 1
        size += -(-length * DTYPES[name].itemsize // _ALIGNMENT) * _ALIGNMENT
    return offsets, is_address, size


def _allocate(size: int) -> NDArray[np.uint8]:
    """Return a block of memory. A large one is mostly never touched, so it is mapped in small pages.

    numpy would ask for huge pages, and the first write to one of those can take milliseconds.
    """
    if size < _LARGE_BLOCK:
        return np.empty(size, np.uint8)
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)


def _address(array: NDArray[Any]) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def _watched(automaton: Automaton) -> NDArray[np.int8]:
    """Return an array with a flag for each position, which is set if the position is a mark."""
    flags, code = (
        np.zeros(automaton.code_size, np.int8),
        memoryview(automaton.program)[HEADER.size :].cast("i"),
    )
    for position, name in automaton.marks.items():
        word = op.BREAK if isinstance(name, Layout) else ord(name.sign)
        # A mark that was cut out of the automaton has become a FAIL.
        if not (0 < position < len(flags) and code[position] in (word, op.FAIL)):
            raise StoreError("the automaton's list of marks does not fit its code")
        flags[position] = 1
    return flags


class Memory:
    """One automaton's tables. It is not thread-safe, so its engine holds a lock around every use.

    Attributes:
        address: The header's address, which a kernel takes as its first argument.
        numbers: The header itself, to be indexed by `SLOTS`.
    """

    def __init__(self, automaton: Automaton, vocabulary: Vocabulary, limits: Limits) -> None:
        # The header points into the vocabulary's tables, so this reference must keep them alive.
        self._shared = shared = tables_of(vocabulary)
        self._limits = limits
        is_language = automaton.has_terminal_ends and automaton.code_size >= _LANGUAGE_CODE_SIZE
        words, scale = int(shared.header.numbers[SLOTS["words"]]), _LANGUAGE_SCALE if is_language else 1
        offsets, is_address, size = _layout(words, automaton.has_terminal_ends, scale)
        has_tokens = automaton.has_names and automaton.has_tokens
        data, bounds = bind(automaton, vocabulary) if has_tokens else (automaton.program, None)
        self._token_bounds: NDArray[np.int32] | None = bounds
        positions_at = size + automaton.code_size * DTYPES["pieces"].itemsize
        classes_at = positions_at + automaton.code_size * DTYPES["positions"].itemsize
        program_at = classes_at + automaton.class_count * DTYPES["classes"].itemsize
        header_size = 8 * HEADER_SIZE

        # The block holds the header, padding for alignment, the tables of `_layout`, and then the tables
        # whose sizes depend on the automaton.
        block = _allocate(header_size + _ALIGNMENT + program_at + len(data))
        self.address = _address(block)
        skip = header_size + -(self.address + header_size) % _ALIGNMENT
        base = self.address + skip
        block.data[skip + program_at : skip + program_at + len(data)] = data
        header = block[:header_size].view(np.int64)
        # The vocabulary's header and the layout fill different slots, so adding them merges the two.
        np.add(shared.header.numbers, offsets + is_address * base, out=header)
        self.numbers = numbers = header.data
        for name, offset, length in (
            ("pieces", size, automaton.code_size),
            ("positions", positions_at, automaton.code_size),
            ("classes", classes_at, automaton.class_count),
            ("program", program_at, len(data) // 4),
            ("code", program_at + HEADER.size, automaton.code_size),
        ):
            slot = SLOTS[name]
            numbers[slot], numbers[slot + 1] = base + offset, length
        if self._token_bounds is not None:
            slot = SLOTS["token_bounds"]
            numbers[slot], numbers[slot + 1] = _address(self._token_bounds), len(self._token_bounds)
        if automaton.has_names and automaton.marks:
            self._watched, slot = _watched(automaton), SLOTS["watched"]
            numbers[slot], numbers[slot + 1] = _address(self._watched), len(self._watched)
        numbers[SLOTS["max_state_size"]] = min(limits.max_state_size, 2**31)
        numbers[SLOTS["max_stack_depth"]] = min(limits.max_stack_depth, 2**31)
        self.set_deadline(None)
        self._block = block
        self._tables: dict[str, NDArray[Any]] = {}
        self._grown_bytes = 0

    @property
    def nbytes(self) -> int:
        return self._block.nbytes + self._grown_bytes

    def set_deadline(self, deadline: float | None) -> None:
        """Make `run` raise `TooSlow` after a time on `time.perf_counter`, or in place of any long call.

        None removes the deadline.
        """
        self._deadline = deadline
        most = 2**62 if deadline is None else _BRIEF_WORK
        self.numbers[SLOTS["max_step_work"]] = min(self._limits.max_step_work, most)

    def table(self, name: str) -> NDArray[Any]:
        """Return a view of one of the automaton's tables. It is valid until that table next grows."""
        start, length = self.numbers[SLOTS[name]] - self.address, self.numbers[SLOTS[name] + 1]
        table = self._tables.get(name)
        if table is None:
            table = self._block[start : start + length * DTYPES[name].itemsize].view(DTYPES[name])
            # A reader may get here without the lock, and must not overwrite a table that `grow` has just
            # stored.
            table = self._tables.setdefault(name, table)
        return table

    def mind_deadline(self) -> None:
        if self._deadline is not None and time.perf_counter() > self._deadline:
            raise TooSlow

    def run(self, kernel: Callable[..., Result], *arguments: object) -> Result:
        """Call a kernel, growing tables until it succeeds, and turn its exceptions into the library's."""
        while True:
            if self._deadline is not None and time.perf_counter() > self._deadline:
                raise TooSlow
            try:
                return kernel(self.address, *arguments)
            except TableFull as full:
                self.grow(full.args[0])
            except OutOfFuel:
                if self._deadline is not None:
                    raise TooSlow from None
                # A brief kernel holds the GIL, and so gets little fuel. Its long form releases the GIL, and
                # fails only at `max_step_work`.
                if long_form(kernel) is None:
                    raise self._limits.exceeded("max_step_work", "the work of one step") from None
                kernel = long_form(kernel)
            except PastLimit as past:
                raise self._limits.exceeded(*past.args) from None
            except Malformed as broken:
                raise StoreError(f"the automaton is damaged: it breaks the rule that {broken}") from None

    def grow(self, name: str) -> None:
        """Move a table to a larger array, or raise `Exhausted` if the limits leave no room for that."""
        old = self.table(name)
        most = self._limits.max_states
        room = min(most * BYTES_PER_STATE, 2**31) - self._grown_bytes
        # Near the limit a table only doubles, to leave room for the others.
        length = len(old) * (_GROWTH if old.nbytes * _GROWTH * 8 < room else 2)
        if name == "item_sets":
            length = min(length, most)
        is_full = length <= len(old) or (length - len(old)) * old.itemsize > room
        if self._deadline is not None and (is_full or old.nbytes > _BRIEF_GROWTH):
            raise TooSlow
        if is_full:
            raise Exhausted
        new = np.zeros(length, old.dtype)
        new.view(np.uint8)[: old.nbytes] = old.view(np.uint8)
        # The address changes before the length. Another thread may be copying a mask out without the lock,
        # and it finds that mask in either the old table or the new one.
        self.numbers[SLOTS[name]] = _address(new)
        self.numbers[SLOTS[name] + 1] = length
        self._tables[name] = new
        self._grown_bytes += new.nbytes - old.nbytes
