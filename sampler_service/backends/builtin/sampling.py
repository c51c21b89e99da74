"""Sample one token for each row of masked logits, each row with its own settings and random generator.

Masked logits are -inf, which no penalty or temperature changes, and every filter keeps the likeliest
token. So no setting brings back a masked token or leaves none.

Sampling is an exponential race in two rounds: among blocks of ids by their total weight, then within the
winner. That is exact, and takes 2√V random numbers where one race takes V. They come from the host, so
they are the same on any device. Inverting the cumulative sum would take one number, but the rounding that
differs between batches would then move most tokens from the tail; here it must tip a near-tie.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from sampler_service.backends.builtin.penalties import Penalties, penalize
from sampler_service.core.request import GREEDY_BELOW, Sampling

_BLOCK = 256
_LOG_NEGLIGIBLE = -80.0  # exp is slow on and below the denormal range


class Row(Protocol):
    sampling: Sampling
    generator: np.random.Generator
    penalties: Penalties


def sample_tokens(logits: Tensor, rows: Sequence[Row]) -> list[int | None]:
    """Return each row's token, or None where the model gave NaN or infinity. `logits` is used up."""
    penalize(logits, [row.penalties for row in rows])
    best = logits.amax(dim=1, keepdim=True)
    settings = [row.sampling for row in rows]
    greedy = [s.temperature < GREEDY_BELOW for s in settings]
    if all(greedy):
        tokens = logits.argmax(dim=1)
    else:
        likeliest = logits.argmax(dim=1) if any(greedy) else None
        scales = logits.new_tensor([[1 / max(s.temperature, GREEDY_BELOW)] for s in settings])
        logits = logits.sub_(best).mul_(scales)
        weights = logits.clamp_(min=_LOG_NEGLIGIBLE - 1).exp_()  # the likeliest token weighs 1
        torch.threshold_(weights, float(np.exp(_LOG_NEGLIGIBLE)), 0.0)
        _filter(weights, settings)
        tokens = _race(weights, rows)
        if likeliest is not None:
            tokens = torch.where(torch.tensor(greedy, device=logits.device), likeliest, tokens)
    chosen: list[int] = torch.where(best[:, 0].isfinite(), tokens, -1).tolist()
    return [None if token < 0 else token for token in chosen]


def _filter(weights: Tensor, settings: Sequence[Sampling]) -> None:
    """Zero what top-k, then top-p, then min-p drop. Each comes down to a least weight, so ties stay."""
    width = weights.shape[1]
    ranked = [i for i, s in enumerate(settings) if 0 < s.top_k < width or s.top_p < 1]
    if not ranked and not any(s.min_p for s in settings):
        return
    floors = weights.new_tensor([s.min_p for s in settings])
    if ranked:
        counts = [min(settings[i].top_k or width, width) for i in ranked]
        top = _largest(weights[ranked], max(counts))
        last = torch.tensor(counts, device=weights.device)[:, None] - 1
        totals = top.cumsum(dim=1)
        shares = weights.new_tensor([[settings[i].top_p] for i in ranked])
        reached = torch.searchsorted(totals, totals.gather(1, last) * shares).minimum(last)
        last = torch.where(shares < 1, reached, last)
        floors[ranked] = floors[ranked].maximum(top.gather(1, last)[:, 0])
    weights.mul_(weights >= floors[:, None])


def _largest(weights: Tensor, count: int) -> Tensor:
    """Each row's `count` largest weights, falling."""
    if weights.device.type == "cpu" and count > _BLOCK:
        # numpy's vectorised sort of bare values is many times faster than torch's, which tracks indices.
        return torch.from_numpy(np.sort(weights.numpy())[:, -count:]).flip(1)
    return weights.topk(count).values


def _race(weights: Tensor, rows: Sequence[Row]) -> Tensor:
    blocks = torch.nn.functional.pad(weights, (0, -weights.shape[1] % _BLOCK)).view(len(rows), -1, _BLOCK)
    count = blocks.shape[1]
    times = np.stack([row.generator.standard_exponential(count + _BLOCK, np.float32) for row in rows])
    clocks = torch.from_numpy(times.clip(min=1e-20)).to(weights.device)
    block = (blocks.sum(dim=2) / clocks[:, :count]).argmax(dim=1)
    within = blocks[torch.arange(len(rows), device=weights.device), block]
    return block * _BLOCK + (within / clocks[:, count:]).argmax(dim=1)
