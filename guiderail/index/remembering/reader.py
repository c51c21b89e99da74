"""Reads text through an automaton and all its filters, a byte at a time.

Every search goes through a reader, and each reader has a number of steps. So that number bounds the work.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from guiderail.automata.opcodes import BREAK
from guiderail.index.patience import checkpoint
from guiderail.index.remembering.filter import Filter, Place, Screening, Symbols
from guiderail.index.remembering.states import States
from guiderail.index.remembering.tokens import TokenIds, as_ids
from guiderail.index.tables import BYTES, NONE

_BETWEEN_CHECKPOINTS = 32  # steps
_RUN = re.compile(rb'[^"\\\n\[{:]+|.', re.DOTALL)  # as `Filter.skip` takes them


class OutOfSteps(Exception):
    """A reader has taken all the steps that it was given."""


class Reader:
    """For one piece of work, on one thread."""

    def __init__(self, states: States, filters: Sequence[Filter[Any]], steps: int) -> None:
        self.states, self.filters, self.steps = states, filters, steps

    def step(self, place: Place, symbol: int) -> Place | None:
        """Return the place after a symbol, or None if the automaton or a filter refuses it."""
        self._count()
        handle, memories, history = place
        byte = symbol if 0 <= symbol < BYTES else NONE
        for each in self.filters if symbol != BREAK else ():
            slot = each.slot
            if memories[slot] is not None or (byte != NONE and byte in each.signs):
                memory, handle = each.read(memories[slot], handle, byte, history)
                if handle == NONE:
                    return None
                memories = (*memories[:slot], memory, *memories[slot + 1 :])
        if (handle := self.states.step(handle, symbol)) == NONE:
            return None
        return Place(handle, memories, history if byte == NONE else (bytes((byte,)), history))

    def follow(self, place: Place, symbols: Symbols) -> Place | None:
        for run in _RUN.findall(symbols) if isinstance(symbols, bytes) else [symbols]:
            if isinstance(run, bytes) and len(run) > 1 and (after := self._skip(place, run)):
                place = after
                continue
            for symbol in run:
                if (after := self.step(place, symbol)) is None:
                    return None
                place = after
        return place

    def _skip(self, place: Place, text: bytes) -> Place | None:
        self._count()
        handle, memories = self.states.follow(place.handle, text), list(place.memories)
        if handle == NONE:
            return None
        for slot, memory in enumerate(memories):
            if memory is not None:
                memories[slot] = self.filters[slot].skip(memory, handle, text)
                if memories[slot] is None:
                    return None
        return Place(handle, tuple(memories), (text, place.history))

    def _count(self) -> None:
        self.steps -= 1
        if self.steps % _BETWEEN_CHECKPOINTS == 0:
            self.states.engine.mind_deadline()
            checkpoint()
        if self.steps < 0:
            raise OutOfSteps

    def read(self, place: Place, token_id: int) -> Place | None:
        """Return the place after a token, or None. It does not ask whether the text can then be finished."""
        states, engine = self.states, self.states.engine
        text = states.tokens.texts[token_id]
        after = self.follow(place, text) if text else None
        if not engine.sees_tokens:
            return after
        if not text or states.is_named(place.handle, token_id):
            by_id = self.step(place, BYTES + token_id)
            return by_id._replace(memories=after.memories) if by_id and after else by_id or after
        if after is None or (ended := states.step(after.handle, BREAK)) == after.handle:
            return after
        # A BREAK that is a mark stands for indentation, and only its filter may pass it.
        if any(position in states.names for _, position, _, _ in states.items(after.handle)):
            return after
        return None if ended == NONE else after._replace(handle=ended)

    def active(self, place: Place) -> Iterator[tuple[Filter[Any], Any]]:
        """Yield each filter that has a memory, with that memory."""
        for each in self.filters:
            if (memory := place.memories[each.slot]) is not None:
                yield each, memory

    def is_complete(self, place: Place) -> bool:
        handle = place.handle
        for each, memory in self.active(place):
            handle = each.at_end(handle, memory)
        return handle != NONE and self.states.engine.accepts(handle)

    def is_settled(self, place: Place) -> bool:
        return all(each.is_settled(memory) for each, memory in self.active(place))

    def choices(self, place: Place) -> Collection[int] | None:
        """Return the only bytes that a search need try next, or None if it may need any."""
        found = (each.choices(memory) for each, memory in self.active(place))
        return next((choices for choices in found if choices is not None), None)

    def plan(self, place: Place) -> Symbols | None:
        """Return the next symbols of a real way to finish, or None if there is none.

        A later filter has the first say, as it searches through what the earlier ones allow.
        """
        for each, memory in reversed([*self.active(place)]):
            if (symbols := each.plan(self, place, memory)) is None or symbols:
                return symbols
        symbol = self.states.plan(place.handle)
        return None if symbol == NONE else (symbol,)

    def detour(self, place: Place) -> int | None:
        """Return the most bytes that the filters' plans add to the cost, or None at a dead end."""
        total = 0
        for each, memory in self.active(place):
            if (detour := each.detour(self, place, memory)) is None:
                return None
            total += detour
        return total

    def judge(self, place: Place, token_ids: TokenIds, screening: Screening) -> None:
        """Decide some tokens one by one. This is the plain way, which `Filter.screen` avoids where it can."""
        allowed, most = [], 0
        for token_id in token_ids.tolist():
            after = self.read(place, token_id)
            if after is not None and (detour := self.detour(after)) is not None:
                allowed.append(token_id)
                rise = self.states.cost(after.handle) - self.states.cost(place.handle)
                most = max(most, detour + max(rise, 0))
        if len(token_ids):
            screening.refuse(token_ids)
            screening.allow(kept := as_ids(allowed))
            screening.doubt(kept, most, singly=True)
