"""Forward passes: turn a step's feeds into features for the output head.

`PackedRunner` runs the whole step as one pass, on our KV cache. It needs a model whose only state is keys
and values, and whose attention can be replaced. Any other model (recurrent layers, ALiBi, attention sinks)
gets `SerialRunner`: one pass for each sequence, on transformers' own cache, with no prefix shared.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from sampler_service.backends.builtin.forward.attention import PackedStep
from sampler_service.backends.builtin.forward.head import Head
from sampler_service.backends.builtin.forward.kv_cache import KVCache
from sampler_service.backends.builtin.sequence import Feed


class PackedRunner:
    shares_prefixes = True

    def __init__(self, network: PreTrainedModel, head: Head, capacity: int) -> None:
        self._head = head
        self._device = network.device
        self._windows = _attention_windows(network.config.get_text_config())
        self._cache = KVCache(capacity)
        self.forward([Feed(range(1), start=0, tokens=[0], reads=1)])
        if self._cache.layers != len(self._windows):
            raise NotImplementedError("some of its layers have no attention that can be replaced")
        self.token_bytes = self._cache.token_bytes

    def forward(self, feeds: Sequence[Feed]) -> Tensor:
        """Return the features of each feed's last `reads` tokens, joined in order."""
        keep: list[int] = []
        end = 0
        for feed in feeds:
            end += len(feed.tokens)
            keep += range(end - feed.reads, end)
        step = PackedStep(feeds, self._cache, self._windows, self._device)
        features, _ = self._head.run_body(
            torch.tensor(keep, dtype=torch.long),
            input_ids=step.tokens[None],
            position_ids=step.positions[None],
            use_cache=False,
            packed_step=step,
        )
        return features

    def copy(self, source: int, target: int, length: int) -> None:
        self._cache.copy(source, target, length)

    def clear(self, places: range) -> None:
        self._cache.clear(places)


class SerialRunner:
    shares_prefixes = False

    def __init__(self, network: PreTrainedModel, head: Head, *, singly: bool) -> None:
        """`singly` is for a model whose cache, once begun, takes only one token at a time."""
        self._head = head
        self._singly = singly
        self._device = network.device
        self._caches: dict[int, Any] = {}  # by first place
        # As if every layer kept full keys and values, which is the most that any does.
        config = network.config.get_text_config()
        self.token_bytes: int = 2 * config.num_hidden_layers * config.hidden_size * network.dtype.itemsize

    def forward(self, feeds: Sequence[Feed]) -> Tensor:
        return torch.cat([self._forward_one(feed) for feed in feeds])

    def _forward_one(self, feed: Feed) -> Tensor:
        count = len(feed.tokens)
        if self._singly and feed.start and count > 1:
            feeds = [Feed(feed.places, feed.start + i, [token], 1) for i, token in enumerate(feed.tokens)]
            return self.forward(feeds)[count - feed.reads :]
        features, output = self._head.run_body(
            torch.arange(count - feed.reads, count),
            input_ids=torch.tensor([feed.tokens], device=self._device),
            cache=self._caches[feed.places.start] if feed.start else None,
            use_cache=True,
        )
        self._caches[feed.places.start] = output.cache
        return features

    def copy(self, source: int, target: int, length: int) -> None:
        """Only ever all of a sequence, as it moves: a recurrent state cannot be cut back to a prefix."""
        self._caches[target] = self._caches.pop(source)

    def clear(self, places: range) -> None:
        self._caches.pop(places.start, None)


def _attention_windows(config: Any) -> list[int | None]:
    """How far back each layer looks; None is all the way."""
    window = getattr(config, "sliding_window", None) or None
    kinds = getattr(config, "layer_types", None)
    if kinds is None:
        return [window] * int(config.num_hidden_layers)
    if others := set(kinds) - {"full_attention", "sliding_attention"}:
        raise NotImplementedError(f"it has layers of the kind {', '.join(sorted(others))}")
    return [window if kind == "sliding_attention" else None for kind in kinds]
