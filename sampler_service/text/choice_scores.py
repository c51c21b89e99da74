"""The probability of each option of a choice, from the whole of its token sequence."""

from __future__ import annotations

import math
from collections.abc import Mapping

from sampler_service.core.events import OptionScore


def score_options(options: Mapping[str, tuple[list[int], float]]) -> tuple[OptionScore, ...]:
    """Share the probability out, given each option's tokens (the prompt's too) and log-probability.

    An option whose tokens begin another's keeps only what that leaves.
    """
    best = max(logprob for _, logprob in options.values())
    weights: dict[tuple[int, ...], float] = {}
    own: dict[tuple[int, ...], float] = {}
    start = min(len(ids) for ids, _ in options.values()) - 1
    for ids, logprob in sorted(options.values(), key=lambda option: len(option[0])):
        tokens = tuple(ids)
        weights[tokens] = own[tokens] = math.exp(logprob - best)
        stems = (tokens[:end] for end in range(len(tokens) - 1, start, -1))
        if (stem := next((stem for stem in stems if stem in weights), None)) is not None:
            own[stem] = max(own[stem] - weights[tokens], 0.0)
    total = sum(own.values())
    return tuple(OptionScore(text, own[tuple(ids)] / total, log) for text, (ids, log) in options.items())
