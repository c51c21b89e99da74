"""The probability of each option of a choice, from the whole of its token sequence.

Each option is fed after the prompt as a sequence of its own, which shares the prompt's prefill.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from sampler_service.backends.builtin.scheduler import Sequence
from sampler_service.core.events import OptionScore, TokenScore


class OptionProbe(Sequence):
    alternatives = 0

    def __init__(self, tokens: list[int], start: int) -> None:
        """Score `tokens[start:]`."""
        super().__init__(tokens)
        self.unscored = len(tokens) - start
        self.logprob = 0.0

    @property
    def is_over(self) -> bool:
        return not self.unscored

    def add_score(self, score: TokenScore) -> None:
        self.unscored -= 1
        self.logprob += score.logprob


def score_options(probes: Mapping[str, OptionProbe]) -> tuple[OptionScore, ...]:
    """Share the probability out. An option whose tokens begin another's keeps only what that leaves."""
    best = max(probe.logprob for probe in probes.values())
    weights: dict[tuple[int, ...], float] = {}
    own: dict[tuple[int, ...], float] = {}
    start = min(len(probe.tokens) for probe in probes.values()) - 1
    for probe in sorted(probes.values(), key=lambda probe: len(probe.tokens)):
        tokens = tuple(probe.tokens)
        weights[tokens] = own[tokens] = math.exp(probe.logprob - best)
        stems = (tokens[:end] for end in range(len(tokens) - 1, start, -1))
        if (stem := next((stem for stem in stems if stem in weights), None)) is not None:
            own[stem] = max(own[stem] - weights[tokens], 0.0)
    total = sum(own.values())
    return tuple(OptionScore(text, own[tuple(p.tokens)] / total, p.logprob) for text, p in probes.items())
