"""A request's place in its automaton, or its one mask. Either travels to the engine core in `extra_args`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from guiderail.automata.automaton import Automaton
from guiderail.index.cursor import Cursor
from guiderail.index.index import Index
from guiderail.integrations.matcher import AMPLE
from guiderail.limits import Limits
from sampler_service.masks.cache import IndexCache

KEY = "guiderail"  # in `extra_args`; and in `additional_config`, without which the engine never reads those
PID_VARIABLE = "_GUIDERAIL_SAMPLER_PID"  # not in the config, whose hash keys vLLM's compile cache


class Start(NamedTuple):
    automaton: bytes
    limits: dict[str, int]
    taken: list[int]  # tokens
    room: int | None  # in the budget
    source: str | None = None  # to quote from

    @classmethod
    def of(cls, index: Index, taken: list[int], room: int | None) -> Start:
        return cls(index.automaton.to_bytes(), asdict(index.limits), [*taken], room, index.source)

    def open(self, indexes: IndexCache) -> Cursor:
        index = indexes.given(Automaton.from_bytes(self.automaton), Limits(**self.limits))
        index = index if self.source is None else index.quoting(self.source)
        cursor = index.cursor(None if self.room is None else AMPLE)
        for token in self.taken:
            cursor.follow(token)
        cursor.grant(self.room or 0)
        return cursor


class OneMask:
    """In place of a `VllmGrammar`, for a request of one token. `allowed_token_ids` holds too few."""

    thought = None

    def __init__(self, words: bytes) -> None:
        self._words = np.frombuffer(words, np.int32)

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        np.asarray(bitmask)[batch_index] = self._words

    def fill_block(self, rows: Sequence[Any], first: int, draft: Sequence[int]) -> None:
        rows[first][:] = self._words

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        return True

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return []

    def draft_jump(self) -> list[int]:
        return []

    def rollback(self, num_tokens: int) -> None:
        pass

    def is_terminated(self) -> bool:
        return False
