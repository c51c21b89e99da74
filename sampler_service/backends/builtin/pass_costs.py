"""What a pass costs by its number of tokens, and so which drafted tokens are worth feeding. No tensors here.

A pass first waits on memory for the weights, and only with more tokens on arithmetic. Kernels also take rows
in blocks, so on some CPUs a seventh token costs as much as the five before it, and the next five little.
"""

from __future__ import annotations

from collections.abc import Sequence
from statistics import linear_regression

from sampler_service.guidance.drafts import Draft

MEASURED_TOKENS = 24
# Where nothing is measured, reading the weights for a pass costs as much as the arithmetic of so many tokens.
CPU_PASS_COST, GPU_PASS_COST = 10, 16
# Some tokens cost much less than the mean, so drafts are made as if a pass were worth this many times more.
_HOPE = 3


class PassCosts:
    """Costs are in units of one more token in a large pass.

    Attributes:
        fixed: The part of a pass's cost that does not grow with its tokens.
    """

    def __init__(self, seconds: Sequence[float]) -> None:
        """`seconds` are those of a pass of one token, of two, and so on, or any one multiple of them."""
        # A timing can only be too long, and a pass never gets quicker by having more tokens.
        least = [min(seconds[count:]) for count in range(len(seconds))]
        slope, start = linear_regression(range(1, len(least) + 1), least)
        slope = max(slope, least[0] / 100)
        self.fixed, self._costs = max(start / slope, 1), [each / slope for each in least]

    @classmethod
    def linear(cls, fixed: float) -> PassCosts:
        return cls([fixed + 1, fixed + 2])

    def cost(self, tokens: int) -> float:
        return (
            self._costs[tokens - 1]
            if tokens <= len(self._costs)
            else self._costs[-1] + tokens - len(self._costs)
        )

    def worth(self, sequences: int) -> float:
        """Return how many tokens one of so many sequences may at most stake on saving itself a pass."""
        return 0 if sequences > max(self.fixed, CPU_PASS_COST) else _HOPE * self.fixed / sequences

    def choose(self, drafts: Sequence[Draft], tokens: int, sequences: int) -> list[int]:
        """Return how many tokens of each draft to add to a pass that `sequences` share and that has `tokens`.

        A right guess saves its sequence's share of a pass, and its own tokens would have been fed in any
        case. The guesses that gain most for each token go first, up to where the gain most exceeds the cost.
        """
        share, guesses = self.fixed / sequences, []
        for number, draft in enumerate(drafts):
            rank, start = float("inf"), 0
            for end, chance in draft.guesses:
                gain = chance * (share + end - start)
                rank = min(rank, gain / (end - start))  # a guess cannot go before the one that it follows
                guesses.append((-rank, number, end, gain))
                start = end
        counts, gains = [0] * len(drafts), 0.0
        best, chosen = -self.cost(tokens), [*counts]
        for _, number, end, gain in sorted(guesses):
            tokens += end - counts[number]
            counts[number], gains = end, gains + gain
            if gains - self.cost(tokens) > best:
                best, chosen = gains - self.cost(tokens), [*counts]
        return chosen
