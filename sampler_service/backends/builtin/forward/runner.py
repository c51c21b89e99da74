"""Forward passes: turn a step's feeds into features for the output head.

`PackedRunner` runs the whole step as one pass, on our KV cache. It needs a model whose only state is keys
and values, and whose attention can be replaced. Any other model (recurrent layers, ALiBi, attention sinks)
gets `SerialRunner`: one pass for each sequence, on transformers' own cache, with no prefix shared.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from sampler_service.backends.builtin.forward.head import SplitModule
from sampler_service.backends.builtin.forward.kv_cache import CacheCost, KVCache
from sampler_service.backends.builtin.forward.long_rope import LongRope
from sampler_service.backends.builtin.sequence import Feed
from sampler_service.backends.builtin.tree import Tree

_CACHE_NAMES = "cache", "past_key_values", "cache_params"  # older transformers has the last two

# It runs some feeds on a cache, and returns the features of the tokens at some offsets in their line.
Body = Callable[[Sequence[Feed], KVCache, Tensor], Tensor]


class PackedRunner:
    shares_prefixes = True

    def __init__(self, body: Body, capacity: int) -> None:
        self._body = body
        self._cache = KVCache(capacity)
        self.forward([Feed(range(1), start=0, tokens=[0], reads=1)])

    def costs(self) -> list[CacheCost]:
        return self._cache.costs()

    def forward(self, feeds: Sequence[Feed]) -> Tensor:
        """Return the features of each feed's last `reads` tokens, joined in order."""
        keep: list[int] = []
        end = 0
        for feed in feeds:
            end += len(feed.tokens)
            keep += range(end - feed.reads, end)
        return self._body(feeds, self._cache, torch.tensor(keep, dtype=torch.long))

    def copy(self, source: int, target: int, length: int) -> None:
        self._cache.copy(source, target, length)

    def clear(self, places: range) -> None:
        self._cache.clear(places)


class SerialRunner:
    shares_prefixes = False

    def __init__(
        self, module: SplitModule, long_rope: LongRope | None, device: torch.device, *, singly: bool
    ) -> None:
        """`singly` is for a model whose cache, once begun, takes only one token at a time."""
        self._module, self._long_rope = module, long_rope
        self._singly = singly
        self._device = device
        self._caches: dict[int, dict[str, Any]] = {}  # by first place, as the model's keyword argument

    def costs(self) -> list[CacheCost]:
        """Measure a cache at two lengths. What does not grow is a recurrent state."""
        length, sizes = 4, []
        for count in (length, 2 * length):
            self._forward_one(Feed(range(count), start=0, tokens=[0] * count, reads=1))
            sizes.append(Counter[tuple[torch.device, int | None]]())
            for tensor, window in _tensors(self._caches.pop(0), None, set()):
                sizes[-1][tensor.device, window] += tensor.nbytes
        growth = sizes[1] - sizes[0]
        return [
            CacheCost(device, growth[device, window] // length, size - 2 * growth[device, window], window)
            for (device, window), size in sizes[1].items()
        ]

    def forward(self, feeds: Sequence[Feed]) -> Tensor:
        return torch.cat(
            [
                self._forward_one(feed) if feed.tree is None else self._branch(feed, feed.tree)
                for feed in feeds
            ]
        )

    def _branch(self, feed: Feed, tree: Tree) -> Tensor:
        """The cache stays at the trunk's end. Each line of the tree is run on a copy of it."""
        places, end = feed.places, feed.start + len(feed.tokens)
        features: dict[int, Tensor] = {}
        if trunk := feed.tokens[: max(tree.trunk - feed.start, 0)]:
            [features[feed.start + len(trunk) - 1]] = self._forward_one(replace(feed, tokens=trunk, reads=1))
        at_trunk = self._caches[places.start]
        try:
            for place in reversed(range(max(feed.start, tree.trunk), end)):
                if place not in features:
                    self._caches[places.start], line = deepcopy(at_trunk), tree.lineage(place)
                    tokens = [tree.tokens[each - tree.trunk] for each in line]
                    found = self._forward_one(replace(feed, start=tree.trunk, tokens=tokens, reads=len(line)))
                    features |= zip(line, found, strict=True)
        finally:
            self._caches[places.start] = at_trunk
        read = [features[place] for place in range(end - max(feed.reads, 1), end)]
        return torch.stack(read)[: feed.reads]

    def _forward_one(self, feed: Feed) -> Tensor:
        count = len(feed.tokens)
        if self._singly and feed.start and count > 1:
            pieces = enumerate(feed.tokens, feed.start)
            feeds = [replace(feed, start=at, tokens=[token], reads=1, tree=None) for at, token in pieces]
            return self.forward(feeds)[count - feed.reads :]
        if self._long_rope is not None:
            self._long_rope.prepare([feed])
        features, output = self._module.run(
            torch.arange(count - feed.reads, count),
            input_ids=torch.tensor([feed.tokens], device=self._device),
            use_cache=True,
            **self._caches[feed.places.start] if feed.start else {},
        )
        name = next(name for name in _CACHE_NAMES if name in output)
        self._caches[feed.places.start] = {name: output[name]}
        return features

    def copy(self, source: int, target: int, length: int) -> None:
        """Only ever all of a sequence, as it moves: a recurrent state cannot be cut back to a prefix."""
        self._caches[target] = self._caches.pop(source)

    def clear(self, places: range) -> None:
        self._caches.pop(places.start, None)


def _tensors(held: Any, window: int | None, seen: set[int]) -> Iterator[tuple[Tensor, int | None]]:
    """Each tensor in a cache of any class, with the sliding window of the layer that holds it."""
    if id(held) in seen:
        return
    seen.add(id(held))
    if isinstance(held, Tensor):
        yield held, window
        return
    window = getattr(held, "sliding_window", window)
    parts = held if isinstance(held, dict | list | tuple) else getattr(held, "__dict__", ())
    for part in parts.values() if isinstance(parts, dict) else parts:
        yield from _tensors(part, window, seen)
