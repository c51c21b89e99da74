"""The tensor half of a step: run the feeds, score forced tokens, and draw from masks.

A sequence's features wait here between the forward pass and its draw, so one whose mask is late sits out
a step and repeats no work.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

from guiderail.vocabulary.vocabulary import Vocabulary
from sampler_service.backends.builtin.job import Work
from sampler_service.backends.builtin.mask_table import MaskTable, Words
from sampler_service.backends.builtin.network import Network
from sampler_service.backends.builtin.sampling import draw
from sampler_service.backends.builtin.scheduler import Feed
from sampler_service.backends.builtin.scores import score_tokens
from sampler_service.core.events import TokenScore
from sampler_service.core.metrics import Metrics
from sampler_service.guidance.drafts import LONGEST_DRAFT
from sampler_service.guidance.guide import Sample

_SCORED_AT_ONCE = 64  # rows of logits


class Decoder:
    def __init__(self, network: Network, vocabulary: Vocabulary, device_masks: int, metrics: Metrics) -> None:
        self.runner = network.new_runner()
        self.masks = MaskTable(device_masks, len(vocabulary), network.head.device)
        self._metrics = metrics
        self._head = network.head
        self._vocabulary = vocabulary
        self._features: dict[Work, deque[Tensor]] = {}  # after a sequence's last tokens, the tentative too

    def forward(self, planned: Sequence[tuple[Work, Feed]]) -> list[tuple[Work, TokenScore | None]]:
        """Run one pass. Return, in order, the scores of the unscored tokens that it reached."""
        features = self.runner.forward([feed for _, feed in planned])
        wanted: list[tuple[Work, int, Tensor]] = []  # with the token, and the features before it
        line = 0
        for work, feed in planned:
            if work.unscored and work.first_read < feed.start:  # a jump after an EOS, which adds no token
                wanted.append((work, feed.tokens[0], self._features[work][-1]))
            work.fed = feed.start + len(feed.tokens)
            for position in range(work.fed - feed.reads + 1, work.fed + 1):
                if position < len(work.tokens) - work.tentative:
                    wanted.append((work, work.tokens[position], features[line]))
                else:
                    self._features.setdefault(work, deque(maxlen=LONGEST_DRAFT + 1)).append(features[line])
                line += 1
        scores: list[tuple[Work, TokenScore | None]] = []
        for start in range(0, len(wanted), _SCORED_AT_ONCE):
            works, tokens, before = zip(*wanted[start : start + _SCORED_AT_ONCE], strict=True)
            logits, counts = self._head.logits(torch.stack(before)), [w.alternatives or 0 for w in works]
            scores += zip(works, score_tokens(logits, tokens, None, counts, self._vocabulary), strict=True)
        return scores

    def draw(
        self, samples: Sequence[Sample], masks: Sequence[Words]
    ) -> list[tuple[int, TokenScore | None] | None]:
        """Return each sample's token and its score if wanted, or None where the logits are not finite."""
        features = torch.stack([self._features[sample][-1 - sample.tentative] for sample in samples])
        scored = [row for row, sample in enumerate(samples) if sample.alternatives is not None]
        only = self.masks.few_ids(masks) if self._head.can_restrict and not scored else None
        self._metrics.restricted_draws.inc(only is not None)
        logits, biases = self._head.logits(features, only), self.masks.biases(masks)
        raw = logits[scored]
        tokens = draw(logits.add_(biases), samples)
        scores: dict[int, TokenScore | None] = {}
        if scored:
            for line, row in zip(raw, scored, strict=True):
                if (given := samples[row].given) is not None:
                    line += self.masks.biases([given])[0]
            ids, counts = [tokens[row] or 0 for row in scored], [samples[r].alternatives or 0 for r in scored]
            found = score_tokens(raw, ids, biases[scored], counts, self._vocabulary)
            scores = dict(zip(scored, found, strict=True))
        return [
            None if token is None or (row in scores and scores[row] is None) else (token, scores.get(row))
            for row, token in enumerate(tokens)
        ]

    def forget(self, work: Work) -> None:
        self._features.pop(work, None)
