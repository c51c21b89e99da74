"""The tensor half of a step: run the feeds, score forced tokens, and sample from masks.

A sequence's features wait here between the forward pass and its next token, so one whose mask is late
sits out a step and repeats no work. A call that raises has changed no sequence.
"""

from __future__ import annotations

from collections import deque

import torch
from torch import Tensor

from guiderail.vocabulary.vocabulary import Vocabulary
from sampler_service.backends.builtin.device_masks import DeviceMasks
from sampler_service.backends.builtin.forward.checked import CheckedNetwork, Runner
from sampler_service.backends.builtin.group import Sample
from sampler_service.backends.builtin.sampling import sample_tokens
from sampler_service.backends.builtin.scores import score_tokens
from sampler_service.backends.builtin.sequence import Feed, Sequence
from sampler_service.core.events import TokenScore
from sampler_service.core.metrics import Metrics
from sampler_service.guidance.drafts import LONGEST_DRAFT

_SCORED_AT_ONCE = 64  # rows of logits


class Decoder:
    """`can_rewind` says whether a token that was fed can be taken back, or fed again."""

    def __init__(
        self,
        network: CheckedNetwork,
        runner: Runner,
        vocabulary: Vocabulary,
        device_masks: int,
        metrics: Metrics,
    ) -> None:
        self.can_rewind, self.check = network.batches, network.check
        self._runner, self._head, self._vocabulary, self._metrics = runner, network.head, vocabulary, metrics
        self._masks = DeviceMasks(device_masks, len(vocabulary), network.head.device)
        self._features: dict[Sequence, deque[Tensor]] = {}  # after its last tokens, the tentative too
        self._ahead: dict[Sequence, dict[int, Tensor]] = {}  # logits within its draft, by its length there

    def forward(self, batch: dict[Sequence, Feed]) -> list[tuple[Sequence, TokenScore | None]]:
        """Run one pass. Return, in order, the scores of the unscored tokens that it reached."""
        lines = iter(self._runner.forward([*batch.values()]))
        unscored: list[tuple[Sequence, int, Tensor]] = []  # with the token, and the features before it
        last: list[tuple[Sequence, Tensor]] = []
        for sequence, feed in batch.items():
            if sequence.unscored and sequence.first_read < feed.start:  # a jump that came after its pass
                unscored.append((sequence, feed.tokens[0], self._features[sequence][-1]))
            end = feed.start + len(feed.tokens)
            for position in range(end - feed.reads + 1, end + 1):
                if position < len(sequence.tokens) - sequence.tentative:
                    unscored.append((sequence, sequence.tokens[position], next(lines)))
                else:
                    last.append((sequence, next(lines)))
        scores: list[tuple[Sequence, TokenScore | None]] = []
        for start in range(0, len(unscored), _SCORED_AT_ONCE):
            owners, tokens, before = zip(*unscored[start : start + _SCORED_AT_ONCE], strict=True)
            logits, counts = self._head.logits(torch.stack(before)), [s.alternatives or 0 for s in owners]
            scores += zip(owners, score_tokens(logits, tokens, None, counts, self._vocabulary), strict=True)

        for sequence, feed in batch.items():
            sequence.fed = feed.start + len(feed.tokens)
            self._ahead.pop(sequence, None)
        for sequence, features in last:
            self._features.setdefault(sequence, deque(maxlen=LONGEST_DRAFT + 1)).append(features)
        self._metrics.batch_size.observe(len(batch))
        self._metrics.tokens.labels("fed").inc(sum(len(feed.tokens) for feed in batch.values()))
        return scores

    def sample(self, samples: list[Sample]) -> list[tuple[int, TokenScore | None] | None]:
        """Return each sample's token and its score if wanted, or None where the logits are not finite."""
        sequences, masks = [each.sequence for each in samples], [each.guide.mask for each in samples]
        scored = [row for row, each in enumerate(sequences) if each.alternatives is not None]
        logits, biases = self._logits(samples, may_restrict=not scored), self._masks.biases(masks)
        raw = logits[scored]
        tokens = sample_tokens(logits.add_(biases), samples)
        scores: dict[int, TokenScore | None] = {}
        if scored:
            for line, row in zip(raw, scored, strict=True):
                if (healing := samples[row].guide.healing) is not None:  # scores are given the prompt
                    line += self._masks.biases([healing.candidates])[0]
            ids, counts = [tokens[r] or 0 for r in scored], [sequences[r].alternatives or 0 for r in scored]
            found = score_tokens(raw, ids, biases[scored], counts, self._vocabulary)
            scores = dict(zip(scored, found, strict=True))
        self._metrics.tokens.labels("drawn").inc(len(samples))
        return [
            None if token is None or (row in scores and scores[row] is None) else (token, scores.get(row))
            for row, token in enumerate(tokens)
        ]

    def forget(self, sequence: Sequence) -> None:
        self._features.pop(sequence, None)
        self._ahead.pop(sequence, None)

    def _logits(self, samples: list[Sample], *, may_restrict: bool) -> Tensor:
        """Where the whole head must run, it also runs for the later choices in those samples' drafts."""
        places = [(each.sequence, len(each.sequence.tokens) - each.sequence.tentative) for each in samples]
        known = {(each, at): ahead[at] for each, at in places if at in (ahead := self._ahead.get(each, {}))}
        lacking = {place: each for place, each in zip(places, samples, strict=True) if place not in known}
        if lacking:
            wanted, only = [*lacking], None
            if may_restrict and self._head.can_restrict:
                only = self._masks.few_ids([sample.guide.mask for sample in lacking.values()])
            for (each, at), sample in lacking.items() if only is None else ():
                wanted += [
                    (each, later) for later in sample.broad_choices if at < later <= at + each.tentative
                ]
            features = torch.stack([self._features[each][at - len(each.tokens) - 1] for each, at in wanted])
            logits = self._head.logits(features, only)
            self._metrics.restricted_draws.inc(only is not None)
            if wanted == places:
                return logits
            known |= zip(wanted, logits, strict=True)
            for each, at in wanted[len(lacking) :]:
                self._ahead.setdefault(each, {})[at] = known[each, at]
        return torch.stack([known[place] for place in places])
