"""Attention for a step whose tokens, from all sequences, are packed into one line.

Every other layer treats tokens alone, so prompts, jumps and single tokens share one pass over the weights,
without padding. Attention is plugged into transformers' own models through `AttentionInterface`.

It takes one call for each *bucket*: the feeds that are alike in size and in context, padded to the largest.
So the calls do not grow with the rows. A bucket's keys are a view of the cache if its rows lie close together
on a grid, whose other rows are computed and thrown away. If not, they are gathered. No row ever reads the
places of another sequence, which may hold NaN: a mask does not hide that. A feed with a tree of
alternatives has a bucket of its own.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from sampler_service.backends.builtin.forward.kv_cache import KVCache
from sampler_service.backends.builtin.sequence import Feed

PACKED_ATTENTION = "guiderail_packed"
_LONGEST_JUMP = 16  # feeds of 2 to this many tokens share a bucket; longer ones go by powers of two
_FREE_PADDING = 512  # contexts share a bucket if they are within this of its longest, or half as long
_GATHER_COST = 2  # in rows of one query, as it moves each key twice more; a row of more queries costs more
_MASK_ALIGNMENT = 8  # in each call, CUDA's kernel would copy a mask whose strides are no multiple of this


class _Bucket:
    """`rows` by `count` queries, over `length` keys a row. `feeds` are by their offset in the packed line."""

    def __init__(self, feeds: dict[int, Feed]) -> None:
        self._starts = starts = [feed.places.start for feed in feeds.values()]
        self._ends = [feed.start + len(feed.tokens) for feed in feeds.values()]
        self.count, self.length = max(len(feed.tokens) for feed in feeds.values()), max(self._ends)
        self._stride = math.gcd(*(start - starts[0] for start in starts)) or self.length
        rows = [(start - starts[0]) // self._stride for start in starts]
        fits = all(len(feed.places) >= self.length for feed in feeds.values())
        self._is_view = fits and rows[-1] < len(feeds) * (1 + _GATHER_COST / math.sqrt(self.count))
        rows = rows if self._is_view else [*range(len(feeds))]
        self.rows = rows[-1] + 1
        # Each query's token in the line. Padding repeats the first, so that it has some key to look at.
        self.queries = [min(feeds)] * (self.rows * self.count)
        self.outputs: dict[int, int] = {}  # each token's query
        for row, (offset, feed) in zip(rows, feeds.items(), strict=True):
            for query, token in enumerate(range(offset, offset + len(feed.tokens)), row * self.count):
                self.queries[query], self.outputs[token] = token, query

    def places(self, device: torch.device) -> Tensor | None:
        """The places to gather, or None for a view. A short row repeats its last."""
        if self._is_view:
            return None
        starts, ends = torch.tensor([self._starts, self._ends], device=device)[:, :, None]
        return torch.arange(self.length, device=device).minimum(ends - 1).add_(starts).flatten()

    def read(self, block: Tensor, places: Tensor | None) -> Tensor:
        """Its part of a [heads, places, width] block, as [rows, heads, length, width]."""
        heads, _, width = block.shape
        if places is not None:
            return block.index_select(1, places).view(heads, self.rows, self.length, width).transpose(0, 1)
        strides = self._stride * width, *block.stride()
        return block.as_strided((self.rows, heads, self.length, width), strides, self._starts[0] * width)

    def bias(self, positions: Tensor, window: int | None, fold: int, dtype: torch.dtype) -> Tensor | None:
        """0 where the query at each of `positions` may look and -inf elsewhere, each `fold` times over."""
        if self.count == 1 and min(self._ends) == self.length <= (window or self.length):
            return None
        own = positions.view(self.rows, 1, self.count, 1)
        own = own if self.count == 1 else own.repeat_interleave(fold, dim=2)
        seen = torch.arange(self.length + -self.length % _MASK_ALIGNMENT, device=own.device)
        hidden = seen > own if window is None else (seen > own) | (seen <= own - window)
        return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)[..., : self.length]


class _TreeBucket(_Bucket):
    """One feed that has some of a tree's tokens."""

    def __init__(self, offset: int, feed: Feed) -> None:
        super().__init__({offset: feed})
        self._feed = feed

    def bias(self, positions: Tensor, window: int | None, fold: int, dtype: torch.dtype) -> Tensor | None:
        hidden = hidden_keys(self._feed, self.length, window).to(positions.device)
        hidden = hidden if self.count == 1 else hidden.repeat_interleave(fold, dim=0)
        bias = positions.new_zeros(len(hidden), self.length + -self.length % _MASK_ALIGNMENT, dtype=dtype)
        return bias[:, : self.length].masked_fill_(hidden, -torch.inf)[None, None]


def hidden_keys(feed: Feed, length: int, window: int | None) -> Tensor:
    """Return [tokens, length]: the places of its sequence that each of a feed's tokens may not look at."""
    own, seen, tree = torch.tensor(feed.positions)[:, None], torch.arange(length), feed.tree
    hidden = seen > own
    if tree is not None and (end := feed.start + len(feed.tokens)) > tree.trunk:
        seen[tree.trunk : end] = torch.tensor([*map(tree.position, range(tree.trunk, end))])
        pairs = [(row, each) for row in range(len(own)) for each in tree.lineage(feed.start + row)]
        hidden[:, tree.trunk :] = True
        hidden[(*torch.tensor(pairs).T,)] = False
    return hidden if window is None else hidden | (seen <= own - window)


class PackedStep:
    """Where each token of a step belongs. `feeds` are in order of place."""

    def __init__(
        self, feeds: Sequence[Feed], cache: KVCache, windows: Sequence[int | None], device: torch.device
    ) -> None:
        self._cache = cache
        self._windows = windows
        self._buckets = _find_buckets(feeds)
        places = [
            (token, f.places.start + f.start + i, position)
            for f in feeds
            for i, (token, position) in enumerate(zip(f.tokens, f.positions, strict=True))
        ]
        self.tokens, self._places, self.positions = torch.tensor(places).T.contiguous().to(device)
        order, first = [0] * len(places), 0
        for bucket in self._buckets:
            for token, query in bucket.outputs.items():
                order[token] = first + query
            first += len(bucket.queries)
        self._order = None if order == [*range(first)] else torch.tensor(order, device=device)
        # For each bucket: its queries, its places and its bias. Layers of one kind share them.
        self._plans: dict[object, list[tuple[Tensor | None, Tensor | None, Tensor | None]]] = {}

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Take [1, heads, tokens, width] states, and return [1, tokens, heads, width]."""
        device, window, heads, groups = key.device, self._windows[layer], query.shape[1], key.shape[1]
        written = self._places.to(device)
        all_keys = self._cache.write(layer, 0, written, key)
        all_values = self._cache.write(layer, 1, written, value)
        # The heads that share a key act as that key's several queries. With a mask, `enable_gqa` would
        # leave CUDA only its float32 math kernel.
        fold = heads // groups
        if (kind := (window, fold, device)) not in self._plans:
            self._plans[kind] = [self._plan(b, window, fold, query) for b in self._buckets]
        line, parts = query.transpose(1, 2), []
        for bucket, (tokens, places, bias) in zip(self._buckets, self._plans[kind], strict=True):
            rows, count = bucket.rows, bucket.count
            queries = line if tokens is None else line.index_select(1, tokens)
            if count > 1:
                queries = queries.reshape(rows, count, groups, fold, -1).transpose(1, 2)
            queries = queries.reshape(rows, groups, count * fold, -1)
            keys, values = bucket.read(all_keys, places), bucket.read(all_values, places)
            part = scaled_dot_product_attention(queries, keys, values, bias, scale=scale)
            if count > 1:
                part = part.reshape(rows, groups, count, fold, -1).transpose(1, 2)
            parts.append(part.reshape(1, rows * count, heads, -1))
        joined = parts[0].contiguous() if len(parts) == 1 else torch.cat(parts, dim=1)
        return joined if self._order is None else joined.index_select(1, self._order.to(device))

    def _plan(
        self, bucket: _Bucket, window: int | None, fold: int, like: Tensor
    ) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        tokens, positions = None, self.positions.to(like.device)
        if bucket.queries != [*range(len(positions))]:
            tokens = torch.tensor(bucket.queries, device=like.device)
            positions = positions[tokens]
        return tokens, bucket.places(like.device), bucket.bias(positions, window, fold, like.dtype)


def _find_buckets(feeds: Sequence[Feed]) -> list[_Bucket]:
    """Contexts are compared without this step's tokens, so jumps make no more kinds of them."""
    offsets = accumulate((len(feed.tokens) for feed in feeds), initial=0)
    by_size: dict[int, dict[int, Feed]] = defaultdict(dict)
    buckets: list[_Bucket] = []
    for offset, feed in zip(offsets, feeds, strict=False):
        count = len(feed.tokens)
        if feed.tree is not None and feed.start + count > feed.tree.trunk:
            buckets.append(_TreeBucket(offset, feed))
        else:
            by_size[0 if count == 1 else (max(count, _LONGEST_JUMP) - 1).bit_length()][offset] = feed
    for left in by_size.values():
        while left:
            longest = max(feed.start for feed in left.values())
            least = min(longest - _FREE_PADDING, longest // 2)
            buckets.append(_Bucket({o: left.pop(o) for o, feed in [*left.items()] if feed.start >= least}))
    return buckets


def _packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    packed_step: PackedStep,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if attention_mask is not None or any(options.get(o) is not None for o in ("softcap", "s_aux")):
        raise NotImplementedError("its attention has a mask of its own, soft-capping or sinks")
    layer: Any = module.layer_idx
    return packed_step.attend(layer, query, key, value, scaling), None


AttentionInterface.register(PACKED_ATTENTION, _packed_attention)
