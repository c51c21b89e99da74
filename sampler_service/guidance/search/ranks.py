"""How a search ranks candidates above temperature 0, so that its best one is a sample.

A rank is a log-probability plus Gumbel noise, drawn from the root down so that the best extension of a
candidate has that candidate's own rank (Kool et al., arXiv 1903.06059). A rank then falls only when the mask
removes the best extension. The top rank among all valid texts is an exact sample from the model's
distribution over them, and a beam search looks for it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sampler_service.core.request import Sampling
from sampler_service.guidance.scoring import Row

LEAST = -1e4  # as a log-probability, in place of minus infinity
_BLOCK = 512
_NEGLIGIBLE = -80.0  # exp is slow on and below the denormal range


class Ranked(NamedTuple):
    logprob: float
    rank: float


def log_total(logs: Row) -> float:
    """Return the log of the sum of some probabilities, given their logs."""
    top = max(float(logs.max()), LEAST)
    return top + math.log(np.exp(np.maximum(logs - top, _NEGLIGIBLE)).sum(dtype=np.float64))


def largest(values: Row, count: int) -> NDArray[np.intp]:
    """Return the indexes of the `count` largest values, the largest first."""
    # Each block's best is a different value, so `count` of those are a floor that few others reach.
    bests = np.maximum.reduceat(values, np.arange(0, len(values), _BLOCK))
    found = np.flatnonzero(values >= (np.sort(bests)[-count] if len(bests) >= count else -np.inf))
    if len(found) > count:
        found = found[np.argpartition(values[found], -count)[-count:]]
    return found[np.argsort(-values[found], kind="stable")]


def draw(
    row: Row,
    allowed: NDArray[np.intp],
    others: list[int],
    most: int,
    stem: Ranked,
    settings: Sampling,
    generator: np.random.Generator,
) -> dict[int, Ranked]:
    """Rank the extensions of a `stem`. Return the best `most` that are `allowed`, and the `others`."""
    row = (np.maximum(row, LEAST) - row.max()) / np.float32(settings.temperature)
    row -= log_total(row)
    tokens = np.concatenate([allowed, np.array(others, np.intp)])
    logs = np.concatenate([_filtered(row[allowed], settings), row[others]])
    free = logs - np.log(generator.standard_exponential(len(tokens), np.float32).clip(min=1e-20))
    # The masked tokens race too. The best of them has the rank that one token with all their weight would.
    masked = max(1 - float(np.exp(np.maximum(row[tokens], _NEGLIGIBLE)).sum(dtype=np.float64)), 1e-30)
    top = max(float(free.max()), math.log(masked) + generator.gumbel())
    found = {}
    for at in [*largest(free[: len(allowed)], most).tolist(), *range(len(allowed), len(tokens))]:
        if (own := float(free[at])) > -math.inf:
            shortfall = math.log(-math.expm1(own - top)) - stem.logprob - own if own < top else -math.inf
            rank = -float(np.logaddexp(-stem.rank, shortfall))
            found[int(tokens[at])] = Ranked(stem.logprob + float(logs[at]), rank)
    return found


def _filtered(logs: Row, settings: Sampling) -> Row:
    """Apply top-k, top-p and min-p. What they leave shares the probability of what they drop."""
    if not (settings.top_k or settings.top_p < 1 or settings.min_p):
        return logs
    weights = np.exp(np.maximum(logs - logs.max(), _NEGLIGIBLE))
    falling = np.sort(weights)[::-1][: settings.top_k or None]
    totals = falling.cumsum(dtype=np.float64)
    last = int(np.searchsorted(totals, totals[-1] * settings.top_p)) if settings.top_p < 1 else -1
    is_left = weights >= max(falling[last], settings.min_p)
    return np.where(is_left, logs + math.log(weights.sum() / weights[is_left].sum()), np.float32(-np.inf))
