"""A state's allowed tokens, in the form that is stored and sent."""

from __future__ import annotations

from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

MaskWords: TypeAlias = NDArray[np.int32]

_FEW_SHARE = 16  # gathering a row of a model's output head costs several times what streaming it does


class Mask(NamedTuple):
    """The ordinary mask of a state, EOS included.

    Attributes:
        words: int32[ceil(V / 32)], with token t at bit t % 32 of word t // 32.
        horizon: Every allowed token leads to a state that can finish in this many tokens. So the mask
            holds under a budget while more than `horizon` tokens remain.
    """

    words: NDArray[np.int32]
    horizon: int


class MaskTable(Protocol):
    """Somewhere that masks outlive an index, by canonical state key."""

    def get(self, key: bytes) -> Mask | None: ...

    def put(self, key: bytes, mask: Mask) -> None: ...


def word_count(size: int) -> int:
    """Return the length of a mask over `size` tokens."""
    return (size + 31) // 32


def pack(token_ids: NDArray[np.integer], size: int) -> NDArray[np.int32]:
    bits = np.zeros(word_count(size) * 32, np.uint8)
    bits[token_ids] = 1
    return np.packbits(bits, bitorder="little").view(np.int32)


def unpack(words: NDArray[np.int32]) -> NDArray[np.intp]:
    return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little").view(np.bool_))


def has_token(words: MaskWords, token_id: int) -> bool:
    return bool(words[token_id >> 5] >> (token_id & 31) & 1)


def is_few(words: MaskWords) -> bool:
    """Whether a mask allows so few tokens that it pays to work on those alone."""
    return int(np.bitwise_count(words.view(np.uint32)).sum()) * _FEW_SHARE <= 32 * len(words)
