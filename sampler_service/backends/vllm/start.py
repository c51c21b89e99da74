"""Where one of our requests starts in its automaton. It travels to vLLM's engine core in `extra_args`."""

from __future__ import annotations

from dataclasses import asdict
from typing import NamedTuple

from guiderail.automata.automaton import Automaton
from guiderail.index.cursor import Cursor
from guiderail.index.index import Index
from guiderail.integrations.vllm.budget import AMPLE
from guiderail.limits import Limits
from sampler_service.masks.cache import IndexCache

KEY = "guiderail"  # in `extra_args`; and in `additional_config`, without which the engine never reads those


class Start(NamedTuple):
    automaton: bytes
    limits: dict[str, int]
    taken: list[int]  # tokens
    room: int | None  # in the budget

    @classmethod
    def of(cls, index: Index, taken: list[int], room: int | None) -> Start:
        return cls(index.automaton.to_bytes(), asdict(index.limits), [*taken], room)

    def open(self, indexes: IndexCache) -> Cursor:
        index = indexes.given(Automaton.from_bytes(self.automaton), Limits(**self.limits))
        cursor = index.cursor(None if self.room is None else AMPLE)
        for token in self.taken:
            cursor.follow(token)
        cursor.grant(self.room or 0)
        return cursor
