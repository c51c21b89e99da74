"""Shows an engine's states as the filters need them: a byte at a time, with their marks and their items.

A cursor moves by whole tokens, but a filter must see each byte, know which marks read it, and sometimes
remove branches from a state. `States` wraps the kernels that do this. Nothing here depends on a request, so
the answers are cached in the engine, where all its cursors share them.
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

# Searches try these bytes first, because they are sure to be tokens and to merge into longer ones.
_FAVOURITES = (ascii_lowercase + digits + ascii_uppercase).encode()
_BY_RANK = np.array([*dict.fromkeys([*_FAVOURITES, *range(BYTES)])], np.uint8)
# When this many answers are cached, all of them are dropped.
_MOST_KEPT = 50_000


def kept(method: Method) -> Method:
    """Decorate a method of `States` so that `recall` caches its result for each set of arguments."""
    name = method.__name__

    @wraps(method)
    def recall(self: States, *arguments: Hashable) -> Any:
        return self.recall((name, *arguments), lambda: method(self, *arguments))

    return cast(Method, recall)


class Moves(NamedTuple):
    """Where some tokens lead, as parallel arrays with one element for each token.

    They give the handle after the token, that state's cost and shape, and a bit for each of the token's bytes
    that is read at a mark (see `marks_passed`).
    """

    handles: NDArray[np.int64]
    costs: NDArray[np.int64]
    shapes: NDArray[np.int64]
    marks: NDArray[np.int64]


class States:
    """A thread-safe view of one engine's states.

    A *symbol* is a byte, or BYTES plus a token's id for a whole token, or BREAK for the end of a token. A
    *branch* is one of a state's items, which is one way in which the text so far can be parsed.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine, self.answers = engine, engine.answers
        self.tokens = tokens_of(engine.vocabulary)
        self.names = engine.automaton.marks
        self._rules = engine.table("positions")["rule"]

    def recall(self, key: Hashable, work_out: Callable[[], Answer]) -> Answer:
        """Return the cached answer for `key`, calling `work_out` if there is none.

        The answer must not depend on any request. It is kept in the engine, and counts towards the engine's
        size.
        """
        # None is a valid answer, so `self` stands for a missing one.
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
        """Return the state after some bytes, or NONE."""
        return self.engine.run(filter_entries.read_text, handle, as_ids(text))

    def plan(self, handle: int) -> int:
        """Return the first symbol of the automaton's plan, or NONE."""
        return self.engine.run(filter_entries.ask, handle, ASK_PLAN, 0)

    def cost(self, handle: int) -> int:
        """Return the plan's length in characters. A character counts as the tokens that spell it alone."""
        return self.engine.run(filter_entries.ask, handle, ASK_COST, 0)

    def shape(self, handle: int) -> int:
        """Return the state's *shape*, a hash that is equal for states that differ only in their counts."""
        return self.engine.run(filter_entries.ask, handle, ASK_SHAPE, 0)

    def is_named(self, handle: int, token_id: int) -> bool:
        """Return whether the state can read a token by its id, as opposed to by its text."""
        return bool(self.engine.run(filter_entries.ask, handle, ASK_NAMES, token_id))

    def byte_moves(self, handle: int) -> NDArray[np.int64]:
        """Return an array of two rows: the state after each byte or NONE, and that state's cost or DEAD."""
        with self.engine.lock:
            self.engine.run(filter_entries.ask, handle, ASK_BYTE_MOVES, 0)
            return self.engine.table("reached")[: 2 * BYTES].reshape(2, BYTES).copy()

    @kept
    def by_cost(self, handle: int) -> list[tuple[int, bytes]]:
        """Return the bytes that the state can read, grouped by the cost after them, cheapest first.

        Within a group, letters and digits come first.
        """
        costs = self.byte_moves(handle)[1, _BY_RANK]
        return [
            (cost, _BY_RANK[costs == cost].tobytes()) for cost in sorted(set(costs.tolist())) if cost < UNSURE
        ]

    @kept
    def cheap_bytes(self, handle: int) -> int:
        """Return a bit set of the ASCII bytes that the state can read without raising its cost."""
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
        """Return a new copy of the state's shared mask under a budget, which the caller may change."""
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
        """Group the tokens below a node of the vocabulary's trie by the shape of the state that they lead to.

        `handle` is the state at the node. For each shape, return one text that leads there from the node, and
        the tokens' ids packed as int32 bytes.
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
        """Return the number of the item set that has these items, or NONE if there are no items."""
        return self.engine.run(entries.intern_items, np.array(items, np.int32).ravel()) if items else NONE

    @kept
    def without(self, handle: int, rules: frozenset[int], depth: int) -> int:
        """Return the state without its branches that are in any of `rules`, or NONE if no branch is left.

        A branch is also removed if one of those rules called it, up to `depth` calls away.
        """
        left = []
        for tag, position, register, stack in self.items(handle):
            is_dropped = self.rule_of(position) in rules
            if depth and stack > ROOT and not is_dropped:
                stack = self.without(stack, rules, depth - 1)
                is_dropped = stack == NONE
            left += [(tag, position, register, stack)] * (not is_dropped)
        item_set = self.state_of(left)
        # The new handle keeps the old one's pending bytes.
        return NONE if item_set == NONE else handle - (handle & ITEM_SET_MASK) + item_set

    def alone(self, position: int) -> int:
        """Return a state that is at a mark and accepts where the mark's rule ends, or NONE if it cannot end.

        This lets a quote or a container be tried by itself, without the text around it.
        """
        if self.engine.table("positions")["cost"][position] >= DEAD:
            return NONE
        rule = self.rule_of(position)
        # The made-up stack returns from the rule straight to the end of the whole match.
        stack = self.state_of([(rule, self._last_position(0), 0, ROOT)]) if rule else ROOT
        return self.state_of([(STATE_TAG, position, 0, stack)])

    @kept
    def string_rule(self, handle: int) -> int:
        """Return the rule of the JSON string that the state is inside, or NONE unless every branch is in it.

        A rule counts as a string if it starts and ends with a quotation mark.
        """
        items, code = self.items(handle), self.engine.table("code")
        frames = {(self.rule_of(position), stack) for _, position, _, stack in items}
        (rule, _), is_only = min(frames), len(frames) == 1
        is_inside = is_only and all(position > rule + 1 for _, position, _, _ in items)
        is_string = is_inside and code[rule + 1] == code[self._last_position(rule) - 1] == ord('"')
        return rule if is_string else NONE

    def _last_position(self, rule: int) -> int:
        """Return the position of the RETURN that ends a rule."""
        return int(self._returns[self._returns.searchsorted(rule)])

    @cached_property
    def _returns(self) -> NDArray[np.intp]:
        """The positions of all RETURN instructions, in order. An operand with the same value is not one."""
        is_instruction = self.engine.table("positions")["region"] != OPERAND
        return np.flatnonzero((self.engine.table("code") == op.RETURN) & is_instruction)
