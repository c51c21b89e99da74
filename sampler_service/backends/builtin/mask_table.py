"""Packed masks on the model's device, by content, in a table of fixed size.

A mask is uploaded once, so a step sends only row numbers. The least recently used row is overwritten.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Words = NDArray[np.int32]

# Gathering a row of the head costs several times what streaming it does.
_FEW_SHARE = 16


class _Entry(NamedTuple):
    row: int
    few: NDArray[np.intp] | None  # the allowed ids, if they are few


class MaskTable:
    def __init__(self, capacity: int, width: int, device: torch.device) -> None:
        """`capacity` must be at least the number of masks in one call."""
        self._width = width
        self._few = width // _FEW_SHARE
        self._entries: OrderedDict[bytes, _Entry] = OrderedDict()
        self._bytes = torch.zeros(capacity, -(-width // 32) * 4, dtype=torch.uint8, device=device)
        bits = torch.arange(256)[:, None] >> torch.arange(8) & 1
        self._byte_biases = torch.where(bits == 1, 0.0, -torch.inf).to(device)

    def __len__(self) -> int:
        return len(self._entries)

    def biases(self, masks: Sequence[Words]) -> Tensor:
        """Return [masks, width]: 0 for an allowed token, and -inf for any other."""
        rows = torch.tensor([self._entry(mask).row for mask in masks], device=self._bytes.device)
        biases = torch.embedding(self._byte_biases, self._bytes[rows].int())
        return biases.view(len(masks), -1)[:, : self._width]

    def few_ids(self, masks: Sequence[Words]) -> Tensor | None:
        """Return the ids that any of the masks allows, or None if they are many."""
        lists = []
        for mask in masks:
            few = self._entry(mask).few
            if few is None:
                return None
            lists.append(few)
        ids = lists[0] if len(lists) == 1 else np.unique(np.concatenate(lists))
        return torch.from_numpy(ids).to(self._bytes.device) if len(ids) <= self._few else None

    def _entry(self, mask: Words) -> _Entry:
        content = mask.astype("<i4", copy=False).tobytes()
        entry = self._entries.get(content)
        if entry is not None:
            self._entries.move_to_end(content)
            return entry
        packed = np.frombuffer(content, np.uint8)
        few = None
        if np.bitwise_count(packed).sum() <= self._few:
            few = np.flatnonzero(np.unpackbits(packed, count=self._width, bitorder="little"))
        full = len(self._entries) == len(self._bytes)
        row = self._entries.popitem(last=False)[1].row if full else len(self._entries)
        entry = self._entries[content] = _Entry(row, few)
        self._bytes[row] = torch.from_numpy(packed.copy())
        return entry
