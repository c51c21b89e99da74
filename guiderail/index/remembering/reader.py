"""Reads text through an automaton and all its filters, a byte at a time.

For each byte, every filter that is concerned updates its memory and may remove branches from the state. The
automaton then reads the byte from what is left. This is the slow, plain definition of what is allowed, and
all the filters' searches are built on it.

Each reader is given a number of steps, and raises `OutOfSteps` when they are spent. Since every search goes
through a reader, that one number bounds the work for a mask.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from guiderail.automata.opcodes import BREAK
from guiderail.index.checkpoints import checkpoint
from guiderail.index.remembering.filter import Configuration, Filter, Screening, Symbols
from guiderail.index.remembering.states import States
from guiderail.index.remembering.tokens import TokenIds, as_ids
from guiderail.index.tables import BYTES, NONE

# A reader looks at the deadline and calls `checkpoint` once in this many steps.
_BETWEEN_CHECKPOINTS = 32
# This splits a text into the plain runs that `Filter.skip` can take, and single other bytes.
_RUN = re.compile(rb'[^"\\\n\[{:]+|.', re.DOTALL)


class OutOfSteps(Exception):
    """A reader has taken all the steps that it was given."""


class Reader:
    """Reads for one piece of work, such as one mask, on one thread. `steps` is how many steps it has left."""

    def __init__(self, states: States, filters: Sequence[Filter[Any]], steps: int) -> None:
        self.states, self.filters, self.steps = states, filters, steps

    def step(self, config: Configuration, symbol: int) -> Configuration | None:
        """Return the configuration after a symbol, or None if the automaton or a filter refuses it."""
        self._count()
        handle, memories, history = config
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
        return Configuration(handle, memories, history if byte == NONE else (bytes((byte,)), history))

    def follow(self, config: Configuration, symbols: Symbols) -> Configuration | None:
        """Return the configuration after several symbols, or None if one of them is refused."""
        for run in _RUN.findall(symbols) if isinstance(symbols, bytes) else [symbols]:
            if isinstance(run, bytes) and len(run) > 1 and (after := self._skip(config, run)):
                config = after
                continue
            for symbol in run:
                if (after := self.step(config, symbol)) is None:
                    return None
                config = after
        return config

    def _skip(self, config: Configuration, text: bytes) -> Configuration | None:
        """Read a run of plain text in one step. None means that it must be read byte by byte instead."""
        self._count()
        handle, memories = self.states.follow(config.handle, text), list(config.memories)
        if handle == NONE:
            return None
        for slot, memory in enumerate(memories):
            if memory is not None:
                memories[slot] = self.filters[slot].skip(memory, handle, text)
                if memories[slot] is None:
                    return None
        return Configuration(handle, tuple(memories), (text, config.history))

    def _count(self) -> None:
        """Spend one step, and now and then give a service the chance to interrupt the work."""
        self.steps -= 1
        if self.steps % _BETWEEN_CHECKPOINTS == 0:
            self.states.engine.mind_deadline()
            checkpoint()
        if self.steps < 0:
            raise OutOfSteps

    def read(self, config: Configuration, token_id: int) -> Configuration | None:
        """Return the configuration after a token, or None if the token is refused.

        This does not check that the text can still be finished. `detour` does that.
        """
        states, engine = self.states, self.states.engine
        text = states.tokens.texts[token_id]
        after = self.follow(config, text) if text else None
        if not engine.reads_tokens:
            return after
        # The automaton may read this token by its id. If it can read the token's text too, the state comes
        # from the id and the memories come from the text.
        if not text or states.is_named(config.handle, token_id):
            by_id = self.step(config, BYTES + token_id)
            return by_id._replace(memories=after.memories) if by_id and after else by_id or after
        if after is None or (ended := states.step(after.handle, BREAK)) == after.handle:
            return after
        # The end of a token normally passes a BREAK. But a BREAK that is a mark stands for indentation, and
        # only that filter may pass it.
        if any(position in states.names for _, position, _, _ in states.items(after.handle)):
            return after
        return None if ended == NONE else after._replace(handle=ended)

    def active(self, config: Configuration) -> Iterator[tuple[Filter[Any], Any]]:
        """Yield each filter that has a memory, with that memory."""
        for each in self.filters:
            if (memory := config.memories[each.slot]) is not None:
                yield each, memory

    def is_complete(self, config: Configuration) -> bool:
        """Return whether the automaton and all the filters let the text end here."""
        handle = config.handle
        for each, memory in self.active(config):
            handle = each.at_end(handle, memory)
        return handle != NONE and self.states.engine.accepts(handle)

    def is_settled(self, config: Configuration) -> bool:
        """Return whether no filter's memory objects to the automaton's plan."""
        return all(each.is_settled(memory) for each, memory in self.active(config))

    def choices(self, config: Configuration) -> Collection[int] | None:
        """Return the only bytes that a search has to try next, or None if it may have to try any."""
        found = (each.choices(memory) for each, memory in self.active(config))
        return next((choices for choices in found if choices is not None), None)

    def plan(self, config: Configuration) -> Symbols | None:
        """Return the next symbols of a real way to finish, or None if there is none.

        Later filters are asked first, because their searches already take account of the earlier ones. If no
        filter has a plan, the automaton's is used.
        """
        for each, memory in reversed([*self.active(config)]):
            if (symbols := each.plan(self, config, memory)) is None or symbols:
                return symbols
        symbol = self.states.plan(config.handle)
        return None if symbol == NONE else (symbol,)

    def detour(self, config: Configuration) -> int | None:
        """Return the most bytes that the filters' plans add to the cost, or None at a dead end."""
        total = 0
        for each, memory in self.active(config):
            if (detour := each.detour(self, config, memory)) is None:
                return None
            total += detour
        return total

    def judge(self, config: Configuration, token_ids: TokenIds, screening: Screening) -> None:
        """Allow or refuse each of `token_ids` in the screening, by reading it and checking for a dead end.

        This is the plain, slow way, which `Filter.screen` avoids where it can.
        """
        allowed, most = [], 0
        for token_id in token_ids.tolist():
            after = self.read(config, token_id)
            if after is not None and (detour := self.detour(after)) is not None:
                allowed.append(token_id)
                rise = self.states.cost(after.handle) - self.states.cost(config.handle)
                most = max(most, detour + max(rise, 0))
        if len(token_ids):
            screening.refuse(token_ids)
            screening.allow(kept := as_ids(allowed))
            screening.add_unproved(kept, most, singly=True)
