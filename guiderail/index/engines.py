"""Keeps an index's memory bounded by replacing its engine with an empty one whenever it fills up.

A lazy DFA only grows, and its states refer to each other, so they cannot be evicted one at a time. Instead,
they are all dropped at once and rebuilt as they are needed. A cursor keeps using its old engine until it
needs something that no longer fits there, and then moves over by its state's key.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from guiderail.automata.automaton import Automaton
from guiderail.index.engine import Engine
from guiderail.index.mask import MaskTable
from guiderail.index.memory import Exhausted
from guiderail.limits import Limits
from guiderail.vocabulary.vocabulary import Vocabulary

Result = TypeVar("Result")


class Engines:
    """Holds the current engine of one automaton. It is thread-safe."""

    def __init__(
        self, automaton: Automaton, vocabulary: Vocabulary, limits: Limits, table: MaskTable | None
    ) -> None:
        self.automaton, self._vocabulary, self._limits, self.table = automaton, vocabulary, limits, table
        self._renewing = threading.RLock()
        self.current = self._new_engine()

    def attempt(self, work: Callable[[Engine], Result]) -> Result:
        """Do some work on the current engine or, if that fills up, on a fresh one.

        `work` may run more than once, so it must not rely on handles from outside the call. If it fills even
        a fresh engine, the `max_states` limit is reported and the current engine is kept.
        """
        full = self.current
        with suppress(Exhausted):
            return work(full)
        # Threads that fill the engine at the same time must make only one new engine between them.
        with self._renewing:
            if self.current is not full:
                with suppress(Exhausted):
                    return work(self.current)
            engine = self._new_engine()
            try:
                result = work(engine)
            except Exhausted:
                what = "the number of states that one step needs"
                raise self._limits.exceeded("max_states", what) from None
            self.current = engine
            return result

    def _new_engine(self) -> Engine:
        try:
            return Engine(self.automaton, self._vocabulary, self._limits, self.table)
        except Exhausted:
            raise self._limits.exceeded("max_states", "the number of states that the start needs") from None
