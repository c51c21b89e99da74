"""Writes a state as a canonical key, which is the same in every process, and reads keys back.

An item set's number depends on the order in which an engine met its states, so it means nothing to another
engine. A key therefore lists the state's whole graph: the state, and every stack and set of seen members that
it refers to. It can be read without any shared table, but it grows with the depth of the stack.

A key is a series of 32-bit little-endian words. The first holds the pending bytes of a character. Then, for
each item set, come its size and each item's tag, position, register and stack. A set comes after the sets
that it refers to, and refers to them by their order in the key, counting from 1. The state itself is last.
For example, a state with one item at position 7 and an empty stack has the words 0, 1, 0, 7, 0, 0.

Items are sorted by their content, with a hash standing for each set that they refer to, so their order does
not depend on the engine's numbering either.
"""

from __future__ import annotations

import hashlib
import struct

import numpy as np

from guiderail.automata import opcodes as op
from guiderail.errors import StoreError
from guiderail.index.extension import entries
from guiderail.index.memory import Memory
from guiderail.index.tables import (
    DEAD,
    FRESH,
    ITEM_SET_BITS,
    ITEM_SET_MASK,
    NONE,
    OPERAND,
    ROOT,
    SEEN_TAG,
    STATE_TAG,
    YOUNG_TAG,
)

# The fields of `item_sets.Item` (tag, position, register and stack), and then whether the register holds a
# set of seen members.
_Item = tuple[int, int, int, int, bool]
# An item set is of one of three kinds: STATE_TAG for a state, SEEN_TAG for a set of seen members, or this for
# a stack.
_STACK = 1


class Keys:
    """Writes and reads the keys of one `Memory`'s states."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._code = memory.table("code").data
        self._regions = memory.table("positions")["region"]
        self._costs = memory.table("positions")["cost"]
        # For each stack or set of seen members: a hash of its content, and its items in canonical order.
        self._sets: dict[int, tuple[bytes, list[_Item]]] = {ROOT: (b"", []), FRESH: (b"fresh", [])}

    def write(self, handle: int) -> bytes:
        """Return the key of a state."""
        state = handle & ITEM_SET_MASK
        words = [handle >> ITEM_SET_BITS]
        # This maps an item set's number in the engine to its number in the key.
        order = {ROOT: ROOT, FRESH: FRESH}
        items = self._sorted(self._describe_below(state))
        pending = [(state, items, iter(_referenced(items)))]
        # The walk is depth-first with an explicit stack, because a state's stack can be thousands of calls
        # deep.
        while pending:
            item_set, items, referenced = pending[-1]
            below = next((other for other in referenced if other not in order), None)
            if below is not None:
                pending.append((below, self._sets[below][1], iter(_referenced(self._sets[below][1]))))
                continue
            pending.pop()
            order[item_set] = len(order) - 1
            words.append(len(items))
            for tag, position, register, stack, holds_set in items:
                words += (tag, position, order[register] if holds_set else register, order[stack])
        return struct.pack(f"<{len(words)}i", *words)

    def read(self, key: bytes) -> int:
        """Return the handle of the state that a key names, or raise `StoreError`.

        A key may come from disk or the network, and kernels check no bounds. So this checks all that they
        take on trust.
        """
        # The shortest key has six words: the pending bytes, a size and one item.
        if len(key) < 24 or len(key) % 4:
            raise StoreError(f"a state key cannot be {len(key)} bytes long")
        words = struct.unpack(f"<{len(key) // 4}i", key)
        item_sets, tags = [ROOT], [NONE]
        start = 1
        while start < len(words):
            stop = start + 1 + 4 * words[start]
            if not start + 1 < stop <= len(words):
                raise StoreError("a state key's sets do not add up to its length")
            fields = list(words[start + 1 : stop])
            kind = _kind(fields[0])
            if (kind == STATE_TAG) != (stop == len(words)):
                raise StoreError("a state key must end with its one state")
            for at in range(0, len(fields), 4):
                fields[at + 2 : at + 4] = self._read_item(fields[at : at + 4], kind, item_sets, tags)
            item_sets.append(self._memory.run(entries.intern_items, np.array(fields, np.int32)))
            tags.append(kind)
            start = stop
        pending = words[0]
        # From the lowest bits up, the word holds how many continuation bytes are still to come, how many the
        # character has in all, and the bits of its code point that have been read.
        to_come, following = pending & 3, pending >> 2 & 3
        value_bits = 6 - following + 6 * (following - to_come)
        if pending and not (0 < to_come <= following and 0 <= pending >> 4 < 1 << value_bits):
            raise StoreError("a state key's pending bytes start no character")
        handle = int(pending << ITEM_SET_BITS | item_sets[-1])
        if self._memory.run(entries.need, handle, DEAD) >= DEAD:
            raise StoreError("a state key names a state that cannot be finished")
        return handle

    def _read_item(
        self, item: list[int], kind: int, item_sets: list[int], tags: list[int]
    ) -> tuple[int, int]:
        """Check one item of a set of the given kind, and return its register and stack in engine numbers.

        `item_sets` and `tags` give the number and the kind of each set that the key has listed so far.
        """
        tag, position, register, stack = item
        code = self._code
        is_sound = _kind(tag) == kind and 0 <= position < len(code) and 0 <= register < op.UNBOUNDED
        if is_sound and kind == SEEN_TAG:
            if code[position] == op.MEMBER and stack == ROOT:
                return register, stack
        elif is_sound and self._regions[position] != OPERAND and self._costs[position] < DEAD:
            if kind == STATE_TAG:
                # A state's items rest only at instructions that read something, at a terminal end, or at the
                # end of the match.
                is_sound = (
                    code[position] >= op.OPEN
                    or code[position] in (op.TOKEN, op.BREAK, op.TERMINAL_END)
                    or self._is_end(position)
                )
            else:
                is_sound = code[position] != op.RULE
            if self._holds_set(position):
                is_sound &= register == ROOT or (register < len(item_sets) and tags[register] == SEEN_TAG)
                register = item_sets[register] if is_sound else register
            elif self._regions[position] == NONE:
                is_sound &= register == 0
            if is_sound and (stack == ROOT or (stack == FRESH and kind != STATE_TAG)):
                return register, stack
            if is_sound and 0 < stack < len(item_sets) and tags[stack] == _STACK:
                return register, item_sets[stack]
        raise StoreError(f"a state key has an item, {item}, that this automaton cannot reach")

    def _is_end(self, position: int) -> bool:
        """Return whether a position is the RETURN of the first rule, where the whole match ends."""
        return bool(
            self._code[position] == op.RETURN and self._memory.table("positions")[position]["rule"] == 0
        )

    def _holds_set(self, position: int) -> bool:
        """Return whether the register at a position is a set of seen members, and not a count."""
        region = self._regions[position]
        return bool(region != NONE and self._code[region] in (op.SET, op.MEMBER))

    def _items(self, item_set: int) -> list[_Item]:
        record = self._memory.table("item_sets")[item_set]
        start = int(record["start"])
        return [
            (tag, position, register, stack, tag != SEEN_TAG and self._holds_set(position))
            for _, tag, position, register, stack in self._memory.table("items")[
                start : start + record["count"]
            ].tolist()
        ]

    def _describe_below(self, state: int) -> list[_Item]:
        """Hash every item set that the state refers to, directly or not, and return the state's items."""
        items = self._items(state)
        pending = _referenced(items)
        while pending:
            item_set = pending[-1]
            if item_set in self._sets:
                pending.pop()
                continue
            own = self._items(item_set)
            unknown = [other for other in _referenced(own) if other not in self._sets]
            if unknown:
                pending += unknown
            else:
                own = self._sorted(own)
                content = repr([self._content(item) for item in own]).encode()
                self._sets[item_set] = (hashlib.blake2b(content, digest_size=16).digest(), own)
        return items

    def _content(self, item: _Item) -> tuple[int, int, int, bytes, bytes]:
        """Return an item with hashes for the item sets that it refers to, so that all engines agree on it."""
        tag, position, register, stack, holds_set = item
        seen = self._sets[register][0] if holds_set else b""
        return tag, position, 0 if holds_set else register, seen, self._sets[stack][0]

    def _sorted(self, items: list[_Item]) -> list[_Item]:
        return sorted(items, key=self._content) if len(items) > 1 else items


def _kind(tag: int) -> int:
    """Return the kind of item set in which an item with this tag belongs."""
    return STATE_TAG if tag <= YOUNG_TAG else min(tag, _STACK)


def _referenced(items: list[_Item]) -> list[int]:
    """Return the stacks and the sets of seen members that these items refer to."""
    stacks = [stack for _, _, _, stack, _ in items]
    return stacks + [register for _, _, register, _, holds_set in items if holds_set]
