"""Attention for the fast path on a CPU, where a call for each feed costs less than padding the feeds alike.

The cache may hold keys and values in 16 bits. They are widened into a scratch block that is small enough to
stay in the processor's cache, and the arithmetic is float32.

A token's result is the same to the last bit whatever is fed with it, which int8 needs: its rounding turns the
smallest difference into a large one. The kernel's order of summing depends on the number of keys, and is
another for the last few of an odd number of queries. So a feed is cut wherever its places reach a multiple of
`_SPAN`, each piece is given the keys up to the next multiple, and its queries are padded.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from sampler_service.backends.builtin.forward.attention import hidden_keys
from sampler_service.backends.builtin.sequence import Feed

_SPAN = 64
_QUERY_MULTIPLE = 4
_SCRATCH_FLOATS = 1 << 20


class Heads(NamedTuple):
    """A layer has `queries` heads of queries and `groups` of keys and of values, each of `width` channels."""

    queries: int
    groups: int
    width: int


class _Piece(NamedTuple):
    """One call's views. The first three are [1, groups, rows, width], and `biases` are by window."""

    queries: Tensor
    keys: Tensor
    values: Tensor
    biases: dict[int | None, Tensor]
    result: Tensor  # [groups, tokens, heads of a group, width]
    is_read: bool


class _Load(NamedTuple):
    """Some groups of one feed. Its keys and values are [2, groups, places, width]."""

    size: tuple[int, ...]  # of those in the cache, where they begin at `offset`
    offset: int
    widened: Tensor
    padding: Tensor
    pieces: list[_Piece]


class CpuStep:
    """One pass's buffers, and the views of them that every layer uses.

    Attributes:
        parts: Where a layer puts each token's queries, keys and values, as [tokens, heads of all, width].
    """

    def __init__(
        self, feeds: Sequence[Feed], heads: Heads, windows: Iterable[int | None], capacity: int
    ) -> None:
        (queries, groups, width), count = heads, sum(len(feed.tokens) for feed in feeds)
        self._heads, self._windows, self._capacity = heads, set(windows), capacity
        self._fold = fold = queries // groups
        self.parts = torch.empty(count, queries + 2 * groups, width)
        self._mixed = torch.zeros(count, groups, fold, width)
        self._line = self._mixed.view(count, -1)
        # The heads that share a key act as that key's several queries.
        self._queries = torch.zeros(1, groups, count * fold + _QUERY_MULTIPLE, width)
        self._query_target = self._queries[0, :, : count * fold].view(groups, count, fold, width)
        self._query_source = self.parts[:, :queries].view(count, groups, fold, width).transpose(0, 1)
        longest = _rounded_up(max(feed.start + len(feed.tokens) for feed in feeds), _SPAN)
        self._at_once = min(max(_SCRATCH_FLOATS // (2 * longest * width), torch.get_num_threads()), groups)
        self._scratch = torch.empty(2 * self._at_once * longest * width)
        self._writes, self._loads = [], list[_Load]()
        for offset, feed in zip(accumulate((len(f.tokens) for f in feeds), initial=0), feeds, strict=False):
            new = self.parts[offset : offset + len(feed.tokens), queries:].transpose(0, 1)
            self._writes.append((feed.places.start + feed.start, len(feed.tokens), new))
            self._loads += self._plan(offset, feed)

    def attend(self, block: Tensor, window: int | None, scale: float, *, only_read: bool = False) -> Tensor:
        """Add the keys and values in `parts` to a layer's [2 * groups, places, width] block, and attend.

        Return [tokens, channels]. With `only_read`, the rows of tokens that are not read may be stale.
        """
        for place, count, new in self._writes:
            block.narrow(1, place, count).copy_(new)
        self._query_target.copy_(self._query_source)
        strides = self._heads.groups * block.stride(0), *block.stride()
        for size, offset, widened, padding, pieces in self._loads:
            widened.copy_(block.as_strided(size, strides, offset))
            padding.zero_()  # another sequence may have left NaN there, which a bias does not hide
            for queries, keys, values, biases, result, is_read in pieces:
                if is_read or not only_read:
                    found = scaled_dot_product_attention(queries, keys, values, biases[window], scale=scale)
                    _, group, row, channel = found.stride()
                    result.copy_(found.as_strided(result.shape, (group, self._fold * row, row, channel)))
        return self._line

    def _plan(self, offset: int, feed: Feed) -> Iterator[_Load]:
        (_, groups, width), fold, count = self._heads, self._fold, len(feed.tokens)
        end = feed.start + count
        length = _rounded_up(end, _SPAN)
        cuts = [0, *range(_SPAN - feed.start % _SPAN, count, _SPAN), count]
        biases = {}
        for window in self._windows:
            hidden = hidden_keys(feed, length, window).repeat_interleave(fold, dim=0)
            biases[window] = torch.zeros(len(hidden) + _QUERY_MULTIPLE, length)
            biases[window][: len(hidden)].masked_fill_(hidden, -torch.inf)
        for first_group in range(0, groups, self._at_once):
            own = slice(first_group, min(first_group + self._at_once, groups))
            shape = 2, own.stop - own.start, length, width
            scratch, pieces = self._scratch[: shape[1] * 2 * length * width].view(shape), []
            for first, last in pairwise(cuts):
                rows = _rounded_up((last - first) * fold, _QUERY_MULTIPLE)
                seen = _rounded_up(feed.start + last, _SPAN)
                queries = self._queries[:, own].narrow(2, (offset + first) * fold, rows)
                keys, values = scratch[:, None, :, :seen]
                cut = {w: bias[first * fold :][:rows, :seen].contiguous() for w, bias in biases.items()}
                result = self._mixed[offset + first : offset + last, own].transpose(0, 1)
                pieces.append(_Piece(queries, keys, values, cut, result, last > count - feed.reads))
            start = (first_group * self._capacity + feed.places.start) * width
            yield _Load((2, shape[1], end, width), start, scratch[:, :, :end], scratch[:, :, end:], pieces)


def _rounded_up(number: int, multiple: int) -> int:
    return number + -number % multiple
