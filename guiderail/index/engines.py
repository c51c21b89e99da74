"""An automaton's current engine, which is replaced by a fresh one when it fills up."""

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
    """Thread-safe."""

    def __init__(
        self, automaton: Automaton, vocabulary: Vocabulary, limits: Limits, table: MaskTable | None
    ) -> None:
        self.automaton, self._vocabulary, self._limits, self.table = automaton, vocabulary, limits, table
        self._renewing = threading.RLock()
        self.current = self._new_engine()

    def attempt(self, work: Callable[[Engine], Result]) -> Result:
        """Do some work on the current engine or, if that fills up, on a fresh one."""
        full = self.current
        with suppress(Exhausted):
            return work(full)
        with self._renewing:  # threads that fill it together make one new engine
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
