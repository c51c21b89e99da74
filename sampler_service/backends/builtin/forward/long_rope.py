"""LongRoPE, as in Phi-3 and Phi-4: a text past the model's original length has other rotary frequencies.

transformers chooses them for a whole pass, by its last position, and reads a text again when it crosses that
length. Our passes hold pieces of many texts, so here each token gets the frequencies of its own text. See
`Sequence.is_long` for the reading again.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from sampler_service.backends.builtin.sequence import Feed


class LongRope(nn.Module):
    """Stands in for a model's rotary embedding. A text of up to `switch` tokens is short."""

    def __init__(self, rotary: Any) -> None:
        """Raises `NotImplementedError` if fixed frequencies do not give that embedding's own results."""
        super().__init__()
        self.switch = int(rotary.config.rope_parameters["original_max_position_embeddings"])
        self._short, self._long = _fixed_at(rotary, self.switch - 1), _fixed_at(rotary, self.switch)
        self._is_long = [False]

    def prepare(self, feeds: Sequence[Feed]) -> None:
        """Take note of the feeds of the next pass."""
        self._is_long = [feed.is_long for feed in feeds for _ in feed.tokens]

    def forward(self, states: Tensor, position_ids: Tensor) -> tuple[Tensor, Tensor]:
        short, long = self._short(states, position_ids), self._long(states, position_ids)
        is_long = torch.tensor(self._is_long, device=short[0].device)[:, None]
        return long[0].where(is_long, short[0]), long[1].where(is_long, short[1])


def find_long_rope(module: Any) -> LongRope | None:
    """Return a stand-in for the model's `rotary_emb`, if it needs one and that can be made."""
    rotary = getattr(module.get_decoder(), "rotary_emb", None)
    try:
        return LongRope(rotary) if getattr(rotary, "rope_type", None) == "longrope" else None
    except NotImplementedError:
        return None


def _fixed_at(rotary: Any, last: int) -> nn.Module:
    """Return a copy that keeps the frequencies of a text whose last position is `last`."""
    fixed, device = deepcopy(rotary), rotary.inv_freq.device
    states, positions = torch.zeros(1, device=device), torch.tensor([[1, last]], device=device)
    expected = torch.stack(fixed(states, positions))[:, :, :1]
    fixed.rope_type = "default"
    if not torch.allclose(torch.stack(fixed(states, positions[:, :1])), expected):
        raise NotImplementedError("its rotation depends on the length in some other way")
    module: nn.Module = fixed
    return module
