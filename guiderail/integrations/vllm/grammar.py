"""A matcher behind the interface that vLLM calls a grammar."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from guiderail.index.cursor import Cursor
from guiderail.index.mask import MaskWords
from guiderail.integrations.matcher import Matcher, allow_only
from guiderail.vocabulary.vocabulary import Vocabulary

if TYPE_CHECKING:
    from guiderail.integrations.vllm.thoughts import OpenThought


class VllmGrammar(Matcher):
    """Follows one of vLLM's requests.

    Attributes:
        thought: The thought that comes before the match, until it is known to have ended.
    """

    thought: OpenThought | None = None

    def __init__(
        self,
        cursor: Cursor,
        vocabulary: Vocabulary,
        stop_ids: Collection[int],
        *,
        encode: Callable[[bytes], Sequence[int]] | None = None,
        may_stop_early: bool = False,
    ) -> None:
        """If `encode` is given, forced text is jumped over, in the tokens that it returns."""
        super().__init__(cursor, vocabulary, stop_ids, may_stop_early=may_stop_early)
        self._encode = encode
        # The jumps found since the last step. Each is its tokens, by the length of the text before them.
        self._jumps: dict[int, list[int]] = {}

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        if self.thought is not None:
            self.thought.answer_rows.add(batch_index)
        self.fill_block([np.asarray(bitmask)[batch_index]], 0, ())

    def _fill_with_jumps(self, row: MaskWords) -> None:
        if forced := self.forced_tokens():
            # The model must accept the jump, which is its draft, and not spell the text another way.
            allow_only(row, forced[:1])
        else:
            self.fill(row)

    def fill_block(self, rows: Sequence[MaskWords], first: int, draft: Sequence[int]) -> None:
        """Fill one row, and then one after each draft token. No row is read past a token that is refused."""
        fill = self.fill if self._encode is None else self._fill_with_jumps
        fill(rows[first])
        count = 0
        for token in draft:
            if token < 0 or not self.take(token):  # vLLM pads a draft with -1.
                break
            count += 1
            fill(rows[first + count])
        if count:
            self.rollback(count)

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        return self.take(tokens[0]) if len(tokens) == 1 else self.take_all(tokens)

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return tokens[: self.count_allowed(tokens)]

    def is_terminated(self) -> bool:
        return self.is_ended

    def reset(self) -> None:
        self.rollback(len(self.taken))

    def forced_tokens(self) -> list[int]:
        """Return the rest of the jump that the text is in, or else a new one. Either may be empty."""
        if self._encode is None or self.is_ended:
            return []
        length = len(self.taken)
        for start, jump in self._jumps.items():
            done = length - start
            if 0 <= done < len(jump) and self.taken[start:] == jump[:done]:
                return jump[done:]
        with suppress(Exception):  # `fill` meets the same trouble, and reports it.
            jump = self._cursor.forced_tokens(self._encode)
            if jump and self._stop_ids.isdisjoint(jump):
                self._jumps[length] = jump
                return jump
        return []

    def draft_jump(self) -> list[int]:
        """Return the forced tokens at the start of a step. Those found along a draft are dropped."""
        jump = self.forced_tokens()
        self._jumps = {len(self.taken): jump}
        return jump
