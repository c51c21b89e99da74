"""Guide `transformers.generate`, with no service. Importing this module loads torch.

`generate` tells a processor neither where the prompt ends nor how beams were reordered. So cursors are
found by content: a row continues the row of the step before that it extends by one token. A step that does
not continue the last one starts a new call, and all that it holds is prompt, padding included.
"""

from __future__ import annotations

import traceback
from typing import TYPE_CHECKING

import numpy as np

from guiderail.errors import GuiderailError, VocabularyError
from guiderail.index.mask import pack

try:
    import torch
    from transformers import LogitsProcessor
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "guiderail.logits_processor needs torch and transformers: install guiderail's `sampler` extra "
        "(pip install '.[sampler]' in its folder)",
        name=error.name,
    ) from error

if TYPE_CHECKING:
    from guiderail.index.cursor import Cursor
    from guiderail.index.index import Index

__all__ = ["ConstraintLogitsProcessor"]


class ConstraintLogitsProcessor(LogitsProcessor):
    """Hold every row of `generate` to one compiled constraint. It serves one call at a time.

    Args:
        max_new_tokens: The same number as `generate` gets. The match is then complete within it, and
            `BudgetError` is raised here if it cannot be. Without it, output may be cut off.
    """

    def __init__(self, index: Index, max_new_tokens: int | None = None) -> None:
        self._start = index.cursor(max_new_tokens)
        self._max_new_tokens = max_new_tokens
        self._vocabulary = index.vocabulary
        self._eos_only = pack(np.array(index.vocabulary.eos_ids), len(index.vocabulary))
        # By a row's ids. None for a row that has ended, or a beam that took a masked token at -inf.
        self._cursors: dict[bytes, Cursor | None] = {}
        self._steps = 0

    def __call__(self, input_ids: torch.LongTensor, scores: torch.FloatTensor) -> torch.FloatTensor:
        size, width = len(self._vocabulary), scores.shape[-1]
        if width < size:
            advice = f"pass size={width} to Vocabulary.from_pretrained"
            raise VocabularyError(f"the model has {width} logits and the vocabulary {size} ids: {advice}")
        rows = input_ids.cpu().numpy()
        cursors = self._continue(rows)
        if cursors is None:
            _refuse_assisted_decoding()
            cursors, self._steps = [self._start] * len(rows), 0
        self._steps += 1
        self._cursors = {row.tobytes(): cursor for row, cursor in zip(rows, cursors, strict=True)}
        words = np.tile(self._eos_only, (len(rows), 1))
        for out, cursor in zip(words, cursors, strict=True):
            if cursor is not None:
                cursor.fill_mask(out)
        bits = np.unpackbits(words.view(np.uint8), axis=1, count=width, bitorder="little")
        allowed = torch.from_numpy(bits.view(np.bool_)).to(scores.device)
        # If earlier processors banned all that the constraint allows, the constraint wins.
        stuck = ~(allowed & (scores > -torch.inf)).any(dim=1, keepdim=True)
        return scores.masked_fill(stuck, 0.0).masked_fill_(~allowed, -torch.inf)  # type: ignore[return-value]

    def _continue(self, rows: np.ndarray) -> list[Cursor | None] | None:
        """Return each row's cursor, or None if these rows are a new call's prompts."""
        if self._steps == self._max_new_tokens:
            return None
        cursors: list[Cursor | None] = []
        for row in rows:
            parent = row[:-1].tobytes()
            if parent not in self._cursors:
                return None
            cursor, token = self._cursors[parent], int(row[-1])
            if cursor is not None and token not in self._vocabulary.eos_ids and cursor.allows(token):
                cursor = cursor.copy()
                cursor.advance(token)
                cursors.append(cursor)
            else:
                cursors.append(None)
        # `generate` stops when every row has ended, so this is its output, given back as a prompt.
        return cursors if any(cursor is not None for cursor in cursors) else None


def _refuse_assisted_decoding() -> None:
    """Its steps go back and forth, and by content alone a step back looks like a new call."""
    if any(frame.f_code.co_name == "_assisted_decoding" for frame, _ in traceback.walk_stack(None)):
        raise GuiderailError(
            "ConstraintLogitsProcessor cannot guide assisted decoding: leave out assistant_model and "
            "prompt_lookup_num_tokens"
        )
