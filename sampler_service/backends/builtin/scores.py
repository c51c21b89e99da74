"""What the model thought before the mask: scores for the requests that ask for them, and masked wishes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from guiderail.vocabulary.vocabulary import Vocabulary
from sampler_service.core.events import Alternative, TokenScore
from sampler_service.guidance.search.overrules import Wish


def find_wish(logits: Tensor, favourite: int, allowed: Tensor | int) -> Wish | None:
    """For one row whose `favourite` is masked, return that if the mask took most of the probability.

    `allowed` is the mask's biases, or the one token that was forced.
    """
    kept = logits[allowed] if isinstance(allowed, int) else (logits + allowed).logsumexp(dim=0)
    masked_mass = -math.expm1(float(kept - logits.logsumexp(dim=0)))
    return Wish(favourite, masked_mass) if masked_mass > 0.5 else None


def score_tokens(
    logits: Tensor,
    tokens: Sequence[int],
    biases: Tensor | None,
    alternatives: Sequence[int],
    vocabulary: Vocabulary,
) -> list[TokenScore | None]:
    """Score one token a row; None where the logits are not finite.

    `biases` are the rows' masks. Without them each token was forced, and all others count as masked.
    """
    logprobs = logits.log_softmax(dim=1)
    chosen = logprobs.gather(1, torch.tensor(tokens, device=logits.device)[:, None])[:, 0]
    kept = chosen if biases is None else (logprobs + biases).logsumexp(dim=1)
    top = logprobs.topk(min(max(alternatives), logits.shape[1]))
    scores: list[TokenScore | None] = []
    columns = (chosen.tolist(), kept.tolist(), top.indices.tolist(), top.values.tolist())
    for token, count, logprob, log_kept, ids, values in zip(tokens, alternatives, *columns, strict=True):
        others = tuple(
            Alternative(other, vocabulary.decode([other]), value)
            for other, value in zip(ids[:count], values, strict=False)
            if value > -math.inf
        )
        masked_mass = max(-math.expm1(log_kept), 0.0)
        score = TokenScore(token, vocabulary.decode([token]), logprob, masked_mass, others, biases is None)
        scores.append(score if math.isfinite(logprob) else None)
    return scores
