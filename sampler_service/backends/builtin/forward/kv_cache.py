"""Keys and values, in one [heads, places, width] block for each layer. It is never resized.

A sequence owns a run of places, and a step writes only its new tokens. Attention mostly reads views, so
nothing is joined. On a CPU, places take memory only once they are written.
"""

from __future__ import annotations

import math
import mmap
from typing import NamedTuple

import torch
from torch import Tensor


class CacheCost(NamedTuple):
    """The bytes that some layers keep for a sequence: `fixed`, and `per_token` for up to `window` tokens."""

    device: torch.device
    per_token: int
    fixed: int = 0
    window: int | None = None

    def bytes(self, rows: int, tokens: int) -> int:
        """The most that `rows` sequences take, with `tokens` among them."""
        return rows * self.fixed + self.per_token * (
            min(tokens, rows * self.window) if self.window else tokens
        )


class KVCache:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        # By layer and part, such as 0 for keys and 1 for values. A block gets its heads, width, type and
        # device when it is first used, so layers may differ, and may sit on different devices.
        self._blocks: dict[tuple[int, int], Tensor] = {}

    def costs(self) -> list[CacheCost]:
        return [CacheCost(block.device, block[:, 0].nbytes) for block in self._blocks.values()]

    def block(self, layer: int, part: int, like: Tensor) -> Tensor:
        """Return a block, which if it is new gets the rest from `like`, of [1, heads, any, width]."""
        if (layer, part) not in self._blocks:
            self._blocks[layer, part] = _zeros((like.shape[1], self.capacity, like.shape[3]), like)
        return self._blocks[layer, part]

    def write(self, layer: int, part: int, places: Tensor, states: Tensor) -> Tensor:
        """Store `states` [1, heads, tokens, width], token by token, and return the whole block."""
        return self.block(layer, part, states).index_copy_(1, places, states[0])

    def copy(self, source: int, target: int, length: int) -> None:
        """In pieces that do not overlap, so that it needs no memory: a failure here would be no request's."""
        piece = abs(source - target)
        for start in range(0, length, piece)[:: 1 if target < source else -1]:
            size = min(piece, length - start)
            for block in self._blocks.values():
                block.narrow(1, target + start, size).copy_(block.narrow(1, source + start, size))

    def clear(self, places: range) -> None:
        for block in self._blocks.values():
            block[:, places.start : places.stop] = 0


def _zeros(shape: tuple[int, int, int], like: Tensor) -> Tensor:
    """Zeros, because attention weighs unused places by 0, and 0 times a stray NaN is NaN."""
    if like.device.type != "cpu":
        return like.new_zeros(shape)
    pages = mmap.mmap(-1, math.prod(shape) * like.itemsize, mmap.MAP_PRIVATE)
    return torch.frombuffer(pages, dtype=like.dtype).view(shape)
