"""An engine's states as the filters need them: a byte at a time, with their marks, and with branches cut.

Nothing here depends on a request, so all the cursors of an engine share what is found.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cached_property, wraps
from string import ascii_lowercase, ascii_uppercase, digits
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from guiderail.automata import opcodes as op
from guiderail.index.engine import Engine
from guiderail.index.extension import entries, filter_entries
from guiderail.index.remembering.tokens import TokenIds, as_ids, tokens_of
from guiderail.index.tables import (
    ASK_BYTE_MOVES,
    ASK_CHEAP,
    ASK_COST,
    ASK_MARKS,
    ASK_NAMES,
    ASK_PLAN,
    ASK_SHAPE,
    ASK_STEP,
    BYTES,
    DEAD,
    ITEM_SET_MASK,
    MOVE_FIELDS,
    NONE,
    OPERAND,
    ROOT,
    STATE_TAG,
    UNSURE,
    Words,
)

Method = TypeVar("Method", bound=Callable[..., Any])
Answer = TypeVar("Answer")
Item = tuple[int, int, int, int]  # tag, position, register and stack

# These are sure to be tokens, and to merge with others.
_FAVOURITES = (ascii_lowercase + digits + ascii_uppercase).encode()
_BY_RANK = np.array([*dict.fromkeys([*_FAVOURITES, *range(BYTES)])], np.uint8)
_MOST_KEPT = 50_000  # answers; then all are forgotten


def kept(method: Method) -> Method:
    """Keep what a method of `States` returns for its arguments, as `recall` does."""
    name = method.__name__

    @wraps(method)
    def recall(self: States, *arguments: Hashable) -> Any:
        return self.recall((name, *arguments), lambda: method(self, *arguments))

    return cast(Method, recall)


class Moves(NamedTuple):
    """For each of some tokens: the state after it, that state's cost and shape, and its `marks_passed`."""

    handles: NDArray[np.int64]
    costs: NDArray[np.int64]
    shapes: NDArray[np.int64]
    marks: NDArray[np.int64]


class States:
    """Thread-safe. A *symbol* is a byte, or BYTES more than a token's id, or BREAK for a token's end."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.answers = engine, engine.answers
        self.tokens = tokens_of(engine.vocabulary)
        self.names = engine.automaton.marks
        self._rules = engine.table("positions")["rule"]

    def recall(self, key: Hashable, work_out: Callable[[], Answer]) -> Answer:
        """Return an answer that depends on no request. It is kept with the engine, and counts in its size."""
        answer = self.answers.get(key, self)
        if answer is self:
            if len(self.answers) >= _MOST_KEPT:
                self.answers.clear()
            answer = self.answers[key] = work_out()
        return cast(Answer, answer)

    def step(self, handle: int, symbol: int) -> int:
        """Return the state after a symbol, or NONE."""
        after: int | None = self.answers.get((handle, symbol))
        if after is None:
            return self.recall(
                (handle, symbol), lambda: self.engine.run(filter_entries.ask, handle, ASK_STEP, symbol)
            )
        return after

    def follow(self, handle: int, text: bytes) -> int:
        return self.engine.run(filter_entries.read_text, handle, as_ids(text))

    def plan(self, handle: int) -> int:
        """Return the first symbol of the automaton's cheapest way to finish, or NONE."""
        return self.engine.run(filter_entries.ask, handle, ASK_PLAN, 0)

    def cost(self, handle: int) -> int:
        """Return the length of that way in characters, each counted by the tokens that spell it alone."""
        return self.engine.run(filter_entries.ask, handle, ASK_COST, 0)

    def shape(self, handle: int) -> int:
        """Return a number that is the same for states which differ only in their counts."""
        return self.engine.run(filter_entries.ask, handle, ASK_SHAPE, 0)

    def is_named(self, handle: int, token_id: int) -> bool:
        return bool(self.engine.run(filter_entries.ask, handle, ASK_NAMES, token_id))

    def byte_moves(self, handle: int) -> NDArray[np.int64]:
        """Return the state after each byte, or NONE; and then the cost of each of those, or DEAD."""
        with self.engine.lock:
            self.engine.run(filter_entries.ask, handle, ASK_BYTE_MOVES, 0)
            return self.engine.table("reached")[: 2 * BYTES].reshape(2, BYTES).copy()

    @kept
    def by_cost(self, handle: int) -> list[tuple[int, bytes]]:
        """Return the bytes that the state can read, by the cost after them. Letters and digits come first."""
        costs = self.byte_moves(handle)[1, _BY_RANK]
        return [
            (cost, _BY_RANK[costs == cost].tobytes()) for cost in sorted(set(costs.tolist())) if cost < UNSURE
        ]

    @kept
    def cheap_bytes(self, handle: int) -> int:
        """Return a bit for each ASCII byte that the state can read, and that does not raise its cost."""
        low, high = (
            self.engine.run(filter_entries.ask, handle, ASK_CHEAP, first) % 2**64 for first in (0, 64)
        )
        return low | high << 64

    def moves(self, handle: int, token_ids: TokenIds) -> Moves:
        with self.engine.lock:
            self.engine.run(filter_entries.token_moves, handle, token_ids)
            found = self.engine.table("reached")[: MOVE_FIELDS * len(token_ids)].copy()
        return Moves(*found.reshape(-1, MOVE_FIELDS).T)

    def mask(self, handle: int, remaining: int | None = None) -> Words:
        words = np.empty(self.engine.words, np.int32)
        self.engine.fill(handle, remaining, words)
        return words

    @kept
    def marks(self, handle: int, byte: int) -> tuple[int, ...]:
        """Return the positions of the marks at which the state reads a byte."""
        with self.engine.lock:
            count = self.engine.run(filter_entries.ask, handle, ASK_MARKS, byte)
            return tuple(sorted(set(self.engine.table("path")[:count].tolist())))

    @kept
    def by_shape(self, handle: int, node: int) -> dict[int, tuple[bytes, bytes]]:
        """Sort the tokens below a trie node by the shape of the state that the rest of each leads to.

        For each shape, return one such rest, and the tokens as the bytes of int32.
        """
        found: dict[int, tuple[bytes, bytes]] = {}
        waiting = [(b"", handle, node)]
        for text, before, parent in waiting:
            for byte, child in self.tokens.children(parent).items():
                if (after := self.step(before, byte)) != NONE:
                    waiting.append((text + bytes((byte,)), after, child))
                    first, token_ids = found.get(shape := self.shape(after), (waiting[-1][0], b""))
                    found[shape] = first, token_ids + self.tokens.packed_at(child)
        return found

    def rule_of(self, position: int) -> int:
        return int(self._rules[position])

    def items(self, handle: int) -> list[Item]:
        """Return the items of a state or of a stack."""
        with self.engine.lock:
            item_set = self.engine.table("item_sets")[handle & ITEM_SET_MASK]
            items = self.engine.table("items")[item_set["start"] : item_set["start"] + item_set["count"]]
            return [item[1:] for item in items.tolist()]

    def state_of(self, items: list[Item]) -> int:
        return self.engine.run(entries.intern_items, np.array(items, np.int32).ravel()) if items else NONE

    @kept
    def without(self, handle: int, rules: frozenset[int], depth: int) -> int:
        """Return the state less its branches that are in these rules, or NONE if it has no other.

        With a `depth`, that includes the branches that such a rule waits for, up to so many calls away.
        """
        left = []
        for tag, position, register, stack in self.items(handle):
            is_dropped = self.rule_of(position) in rules
            if depth and stack > ROOT and not is_dropped:
                stack = self.without(stack, rules, depth - 1)
                is_dropped = stack == NONE
            left += [(tag, position, register, stack)] * (not is_dropped)
        item_set = self.state_of(left)
        return NONE if item_set == NONE else handle - (handle & ITEM_SET_MASK) + item_set

    def alone(self, position: int) -> int:
        """Return the state at a mark, in a text that ends where the mark's rule does. It may be NONE."""
        if self.engine.table("positions")["cost"][position] >= DEAD:
            return NONE
        rule = self.rule_of(position)
        stack = self.state_of([(rule, self._last_position(0), 0, ROOT)]) if rule else ROOT
        return self.state_of([(STATE_TAG, position, 0, stack)])

    @kept
    def string_rule(self, handle: int) -> int:
        """Return the rule of the JSON string that the state is in, or NONE if it has any other branch."""
        items, code = self.items(handle), self.engine.table("code")
        places = {(self.rule_of(position), stack) for _, position, _, stack in items}
        (rule, _), is_only = min(places), len(places) == 1
        is_inside = is_only and all(position > rule + 1 for _, position, _, _ in items)
        is_string = is_inside and code[rule + 1] == code[self._last_position(rule) - 1] == ord('"')
        return rule if is_string else NONE

    def _last_position(self, rule: int) -> int:
        return int(self._returns[self._returns.searchsorted(rule)])

    @cached_property
    def _returns(self) -> NDArray[np.intp]:
        is_instruction = self.engine.table("positions")["region"] != OPERAND
        return np.flatnonzero((self.engine.table("code") == op.RETURN) & is_instruction)
