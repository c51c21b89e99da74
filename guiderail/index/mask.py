"""A state's allowed tokens as a bit mask, in the form that is stored and sent.

A mask has one bit for each token of the vocabulary, packed into int32 words. For example, a mask that allows
only the tokens 0, 2 and 33 has the words 5 and 2.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

MaskWords: TypeAlias = NDArray[np.int32]

# A mask allows few tokens if it allows at most one in this many. The share must be small, because gathering
# one row of a model's output head costs several times as much as streaming through it.
_FEW_SHARE = 16


class Mask(NamedTuple):
    """The ordinary mask of a state, which no budget or filter has narrowed. It includes EOS where allowed.

    Attributes:
        words: int32[ceil(V / 32)], with token t at bit t % 32 of word t // 32.
        horizon: Every allowed token leads to a state that can finish in this many tokens. So the mask holds
            under a budget while more than `horizon` tokens remain.
    """

    words: NDArray[np.int32]
    horizon: int


class MaskTable(Protocol):
    """A store in which masks outlive an index. They are looked up by canonical state key."""

    def get(self, key: bytes) -> Mask | None: ...

    def put(self, key: bytes, mask: Mask) -> None: ...


def word_count(size: int) -> int:
    """Return the number of words in a mask over `size` tokens."""
    return (size + 31) // 32


def pack(token_ids: NDArray[np.integer], size: int) -> NDArray[np.int32]:
    """Return the mask over `size` tokens that allows exactly `token_ids`."""
    bits = np.zeros(word_count(size) * 32, np.uint8)
    bits[token_ids] = 1
    return np.packbits(bits, bitorder="little").view(np.int32)


def unpack(words: NDArray[np.int32]) -> NDArray[np.intp]:
    """Return the ids of the tokens that a mask allows, in ascending order."""
    return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little").view(np.bool_))


def has_token(words: MaskWords, token_id: int) -> bool:
    return bool(words[token_id >> 5] >> (token_id & 31) & 1)


def is_few(words: MaskWords) -> bool:
    """Return whether a mask allows so few tokens that it pays to compute the logits of those alone."""
    return int(np.bitwise_count(words.view(np.uint32)).sum()) * _FEW_SHARE <= 32 * len(words)
