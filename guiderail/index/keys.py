"""Canonical state keys: a state spelled so that every process spells it alike, and can read it back.

Row numbers depend on the order in which a process met its states, so a key lists the state's whole graph
of sets instead: 32-bit little-endian words for the pending bytes of a character, and then for each set its
size and its items' tag, position, register and stack. A set comes after those it names, which it names by
their place in the key, from 1. The state itself is last.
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

# The fields of `item_sets.Item` in their order, and whether the register is a set.
_Item = tuple[int, int, int, int, bool]
_STACK = 1  # as a kind of set, beside STATE_TAG and SEEN_TAG


class Keys:
    """Writes and reads the keys of one `Memory`'s states."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._code = memory.table("code").data
        self._regions = memory.table("positions")["region"]
        self._costs = memory.table("positions")["cost"]
        # For each stack or set of members: a hash of its content, and its items in canonical order.
        self._sets: dict[int, tuple[bytes, list[_Item]]] = {ROOT: (b"", []), FRESH: (b"fresh", [])}

    def write(self, handle: int) -> bytes:
        state = handle & ITEM_SET_MASK
        words = [handle >> ITEM_SET_BITS]
        order = {ROOT: ROOT, FRESH: FRESH}
        items = self._sorted(self._describe_below(state))
        pending = [(state, items, iter(_referenced(items)))]
        while pending:  # depth-first, without recursion: stacks can be thousands deep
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
        """Return the handle of a key, having checked all that the kernels take on trust."""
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
        """Check an item of a set of this kind, and return its register and stack."""
        tag, position, register, stack = item
        code = self._code
        is_sound = _kind(tag) == kind and 0 <= position < len(code) and 0 <= register < op.UNBOUNDED
        if is_sound and kind == SEEN_TAG:
            if code[position] == op.MEMBER and stack == ROOT:
                return register, stack
        elif is_sound and self._regions[position] != OPERAND and self._costs[position] < DEAD:
            if kind == STATE_TAG:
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
        return bool(
            self._code[position] == op.RETURN and self._memory.table("positions")[position]["rule"] == 0
        )

    def _holds_set(self, position: int) -> bool:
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
        """Hash every set that the state leads to, and return the state's items."""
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
        tag, position, register, stack, holds_set = item
        seen = self._sets[register][0] if holds_set else b""
        return tag, position, 0 if holds_set else register, seen, self._sets[stack][0]

    def _sorted(self, items: list[_Item]) -> list[_Item]:
        return sorted(items, key=self._content) if len(items) > 1 else items


def _kind(tag: int) -> int:
    return STATE_TAG if tag <= YOUNG_TAG else min(tag, _STACK)


def _referenced(items: list[_Item]) -> list[int]:
    """Return the rows that these items refer to."""
    stacks = [stack for _, _, _, stack, _ in items]
    return stacks + [register for _, _, register, _, holds_set in items if holds_set]
