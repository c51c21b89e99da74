"""Packed masks on the model's device, by content, in a table of fixed size.

A mask is uploaded once, so a step sends only row numbers. The least recently used row is overwritten.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from guiderail.index.mask import MaskWords, is_few, unpack


class DeviceMasks:
    def __init__(self, capacity: int, width: int, device: torch.device) -> None:
        """`capacity` must be at least the number of masks in one call."""
        self._width = width
        self._rows: OrderedDict[bytes, int] = OrderedDict()
        self._bytes = torch.zeros(capacity, -(-width // 32) * 4, dtype=torch.uint8, device=device)
        bits = torch.arange(256)[:, None] >> torch.arange(8) & 1
        self._byte_biases = torch.where(bits == 1, 0.0, -torch.inf).to(device)

    def __len__(self) -> int:
        return len(self._rows)

    def biases(self, masks: Sequence[MaskWords]) -> Tensor:
        """Return [masks, width]: 0 for an allowed token, and -inf for any other."""
        rows = torch.tensor([self._row(mask) for mask in masks], device=self._bytes.device)
        biases = torch.embedding(self._byte_biases, self._bytes[rows].int())
        return biases.view(len(masks), -1)[:, : self._width]

    def few_ids(self, masks: Sequence[MaskWords]) -> Tensor | None:
        """Return the ids that any of the masks allows, or None if they are many."""
        either = reduce(np.bitwise_or, masks)
        return torch.from_numpy(unpack(either)).to(self._bytes.device) if is_few(either) else None

    def _row(self, mask: MaskWords) -> int:
        content = mask.astype("<i4", copy=False).tobytes()
        row = self._rows.get(content)
        if row is None:
            is_full = len(self._rows) == len(self._bytes)
            row = self._rows[content] = self._rows.popitem(last=False)[1] if is_full else len(self._rows)
            self._bytes[row] = torch.frombuffer(bytearray(content), dtype=torch.uint8)
        self._rows.move_to_end(content)
        return row
