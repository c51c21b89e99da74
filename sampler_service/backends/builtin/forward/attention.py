"""Attention for a step whose tokens, from all sequences, are packed into one line.

Every other layer treats tokens alone, so prompts, jumps and single tokens share one pass over the weights,
without padding. Attention is plugged into transformers' own models through `AttentionInterface`. It takes
one call for each span: a sequence that feeds several tokens, or neighbours in the cache that feed one each.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from sampler_service.backends.builtin.forward.kv_cache import KVCache
from sampler_service.backends.builtin.sequence import Feed

PACKED_ATTENTION = "guiderail_packed"
_MAX_PADDING = 512  # on a CPU, rows whose lengths differ by more than this are cheaper in two calls


@dataclass
class _Span:
    rows: int
    places: range  # of the first row; the others follow, and are as long
    tokens: slice  # in the packed line
    shortest: int
    length: int  # of the longest row, with this step's tokens


class PackedStep:
    """Where each token of a step belongs. `feeds` are in order of place."""

    def __init__(
        self, feeds: Sequence[Feed], cache: KVCache, windows: Sequence[int | None], device: torch.device
    ) -> None:
        self._cache = cache
        self._windows = windows
        self._spans = _find_spans(feeds, _MAX_PADDING if device.type == "cpu" else None)
        places = [
            (token, f.places.start + f.start + i, f.start + i)
            for f in feeds
            for i, token in enumerate(f.tokens)
        ]
        self.tokens, self._places, self.positions = torch.tensor(places).T.contiguous().to(device)
        self._biases: dict[tuple[int | None, torch.device], list[Tensor | None]] = {}

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Take [1, heads, tokens, width] states, and return [1, tokens, heads, width]."""
        places, positions = self._places.to(key.device), self.positions.to(key.device)
        all_keys = self._cache.write(layer, 0, places, key)
        all_values = self._cache.write(layer, 1, places, value)
        window, heads, groups = self._windows[layer], query.shape[1], key.shape[1]
        biases = self._biases.get((window, key.device))
        if biases is None:
            biases = [_bias(span, positions, window, query.dtype) for span in self._spans]
            self._biases[window, key.device] = biases
        parts = []
        for span, bias in zip(self._spans, biases, strict=True):
            keys, values = _view(all_keys, span), _view(all_values, span)
            queries = query[:, :, span.tokens]
            count = queries.shape[2]
            if count == keys.shape[0]:
                # One token a row: the heads that share a key act as that key's several queries.
                queries = queries[0].transpose(0, 1).reshape(count, groups, heads // groups, -1)
                part = scaled_dot_product_attention(queries, keys, values, bias, scale=scale)
                parts.append(part.reshape(1, count, heads, -1))
            else:
                part = scaled_dot_product_attention(
                    queries, keys, values, bias, scale=scale, enable_gqa=heads != groups
                )
                parts.append(part.transpose(1, 2))
        return parts[0].contiguous() if len(parts) == 1 else torch.cat(parts, dim=1)


def _find_spans(feeds: Sequence[Feed], max_padding: int | None) -> list[_Span]:
    spans: list[_Span] = []
    offset, neighbour = 0, None  # the places of a sequence that could join the last span
    for feed in feeds:
        count, places = len(feed.tokens), feed.places
        end = feed.start + count
        span = _Span(1, places, slice(offset, offset + count), end, end)
        if count == 1 and places == neighbour:
            last = spans[-1]
            shortest, length = min(last.shortest, end), max(last.length, end)
            if max_padding is None or length - shortest <= max_padding:
                span = _Span(
                    last.rows + 1, last.places, slice(last.tokens.start, offset + 1), shortest, length
                )
                spans.pop()
        spans.append(span)
        offset += count
        neighbour = range(places.stop, places.stop + len(places)) if count == 1 else None
    return spans


def _view(block: Tensor, span: _Span) -> Tensor:
    """The span's part of a [heads, places, width] block, as [rows, heads, length, width]."""
    heads, _, width = block.shape
    strides = len(span.places) * width, *block.stride()
    return block.as_strided((span.rows, heads, span.length, width), strides, span.places.start * width)


def _bias(span: _Span, positions: Tensor, window: int | None, dtype: torch.dtype) -> Tensor | None:
    """0 where a token may look and -inf elsewhere, as [rows, 1, tokens a row, length]."""
    rows = span.rows
    single = rows == span.tokens.stop - span.tokens.start
    if single and span.shortest == span.length and (window is None or window >= span.length):
        return None
    back = positions[span.tokens].view(rows, 1, -1, 1) - torch.arange(span.length, device=positions.device)
    hidden = back < 0 if window is None else (back < 0) | (back >= window)
    return torch.zeros_like(back, dtype=dtype).masked_fill_(hidden, -torch.inf)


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
