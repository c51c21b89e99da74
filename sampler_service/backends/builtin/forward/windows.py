"""How far back each layer's attention looks, as the model itself asks transformers for it.

A configuration does not say. A Llama ignores a `sliding_window` there, a Mistral obeys it in every layer, and
a Qwen in some. Nor can a short probe tell. So the model is run once with a stand-in for its masks, which
carries the window to each layer that would have had that mask.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

_WATCHING = "guiderail_windows"


@dataclass(frozen=True)
class _Mask:
    window: int | None


def attention_windows(module: Any) -> list[int | None]:
    """Return each layer's window, or None where it sees all. Raises if attention is of any other kind."""
    config = module.config.get_text_config()
    if others := set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}:
        raise NotImplementedError(f"it has layers of the kind {', '.join(sorted(others))}")
    windows: dict[int, int | None] = {}
    original = module.config._attn_implementation
    try:
        module.set_attn_implementation(_WATCHING)
        token = torch.zeros(1, 1, dtype=torch.long, device=module.device)
        module.base_model(input_ids=token, use_cache=False, seen_windows=windows)
    finally:
        module.set_attn_implementation(original)
    if len(windows) != config.num_hidden_layers:
        raise NotImplementedError("some of its layers have no attention that can be replaced")
    return [windows[layer] for layer in range(len(windows))]


def _mask(*, mask_function: Callable[..., Tensor], local_size: int | None = None, **_: Any) -> _Mask:
    """Check, for a query that is well past the window, that the mask is only causal and windowed."""
    query, zero = torch.tensor((local_size or 2) * 3 // 2), torch.tensor(0)
    keys = torch.arange(int(query) + 2)
    expected = (keys <= query) & (keys > query - (local_size or len(keys)))
    if not torch.equal(mask_function(zero, zero, query, keys), expected):
        raise NotImplementedError("its attention has a mask of its own")
    return _Mask(local_size)


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: object,
    *,
    seen_windows: dict[Any, int | None],
    **_: Any,
) -> tuple[Tensor, None]:
    if not isinstance(attention_mask, _Mask):
        raise NotImplementedError("its attention has a mask of its own")
    seen_windows[module.layer_idx] = attention_mask.window
    return value.new_zeros(1, 1, query.shape[1], value.shape[3]), None


AttentionInterface.register(_WATCHING, _attention)
AttentionMaskInterface.register(_WATCHING, _mask)
