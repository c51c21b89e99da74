"""Keys and values, in one [rows, heads, length, width] block for each layer.

A sequence owns a row, and a step writes only its new tokens, in place. Attention reads views, so nothing
is gathered or joined. The price is that every row is as long as the longest: the scheduler picks the
shape, and changes it seldom.
"""

from __future__ import annotations

from torch import Tensor


class KVCache:
    def __init__(self) -> None:
        self._shape = (0, 0)
        # By (layer, 0 for keys or 1 for values). A block takes its heads, width, type and device from the
        # first tokens written to it, so layers may differ, and may sit on different devices.
        self._blocks: dict[tuple[int, int], Tensor] = {}

    @property
    def layers(self) -> int:
        return len(self._blocks) // 2

    @property
    def token_bytes(self) -> int:
        """The memory that one token takes in all layers."""
        return sum(block[0, :, 0].nbytes for block in self._blocks.values())

    def resize(self, rows: int, length: int) -> None:
        """Change the shape, keeping what lies inside both the old and the new."""
        self._shape = (rows, length)
        for place, old in self._blocks.items():
            if (old.shape[0], old.shape[2]) != self._shape:
                # Zeros, because attention weighs unused places by 0, and 0 times a stray NaN is NaN.
                new = old.new_zeros(rows, old.shape[1], length, old.shape[3])
                kept = old[:rows, :, :length]
                new[: kept.shape[0], :, : kept.shape[2]] = kept
                self._blocks[place] = new

    def write(self, layer: int, part: int, rows: Tensor, positions: Tensor, states: Tensor) -> Tensor:
        """Store `states` [1, heads, tokens, width], token by token, and return the whole block."""
        block = self._blocks.get((layer, part))
        if block is None:
            block = states.new_zeros(self._shape[0], states.shape[1], self._shape[1], states.shape[3])
            self._blocks[layer, part] = block
        block[rows, :, positions] = states[0].transpose(0, 1)
        return block

    def copy(self, source: int, target: int, length: int) -> None:
        for block in self._blocks.values():
            block[target, :, :length] = block[source, :, :length]

    def clear(self, row: int) -> None:
        for block in self._blocks.values():
            block[row : row + 1] = 0
