"""The tensor half of a step: run the feeds, score forced tokens, and sample from masks.

A sequence's features wait here between the forward pass and its next token, so one whose mask is late
sits out a step and repeats no work. A call that raises has changed no sequence.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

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

_SCORED_AT_ONCE = 64  # rows of logits
_Place = tuple[Sequence, int]  # after so many of its tokens


def _drafted(sequence: Sequence) -> range:
    return range(len(sequence.tokens) - sequence.tentative, len(sequence.tokens) + 1)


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
        # Each is by the number of tokens that it comes after.
        self._features: dict[Sequence, dict[int, Tensor]] = {}
        self._ahead: dict[Sequence, dict[int, Tensor]] = {}  # logits within a draft

    def forward(self, batch: dict[Sequence, Feed]) -> None:
        lines = iter(self._runner.forward([*batch.values()]))
        for sequence, feed in batch.items():
            sequence.fed = end = feed.start + len(feed.tokens)
            kept = {
                at: line for at, line in self._features.get(sequence, {}).items() if at > sequence.first_read
            }
            self._features[sequence] = kept | {at: next(lines) for at in range(end - feed.reads + 1, end + 1)}
            self._ahead.pop(sequence, None)
        self._metrics.batch_size.observe(len(batch))
        self._metrics.tokens.labels("fed").inc(sum(len(feed.tokens) for feed in batch.values()))

    def score(self, sequences: list[Sequence]) -> list[tuple[Sequence, TokenScore | None]]:
        """Return, in order, the scores of the unscored tokens that the model has reached."""
        places = [(each, at) for each in sequences for at in each.scorable]
        scores: list[tuple[Sequence, TokenScore | None]] = []
        for start in range(0, len(places), _SCORED_AT_ONCE):
            own = places[start : start + _SCORED_AT_ONCE]
            owners, tokens = [each for each, _ in own], [each.tokens[at] for each, at in own]
            logits = self._logits(own, _drafted)
            counts = [each.alternatives or 0 for each in owners]
            scores += zip(owners, score_tokens(logits, tokens, None, counts, self._vocabulary), strict=True)
        return scores

    def sample(self, samples: list[Sample]) -> list[tuple[int, TokenScore | None] | None]:
        """Return each sample's token and its score if wanted, or None where the logits are not finite."""
        sequences, masks = [each.sequence for each in samples], [each.guide.mask for each in samples]
        scored = [row for row, each in enumerate(sequences) if each.alternatives is not None]
        places = [(each, len(each.tokens) - each.tentative) for each in sequences]
        lacking = [
            mask
            for mask, (each, at) in zip(masks, places, strict=True)
            if at not in self._ahead.get(each, ())
        ]
        only = self._masks.few_ids(lacking) if lacking and not scored and self._head.can_restrict else None
        self._metrics.restricted_draws.inc(only is not None)
        choices = {each.sequence: each.broad_choices for each in samples}
        logits = self._logits(
            places, lambda each: choices[each] if each.alternatives is None else _drafted(each), only
        )
        biases = self._masks.biases(masks)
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

    def _logits(
        self, places: list[_Place], later: Callable[[Sequence], Iterable[int]], only: Tensor | None = None
    ) -> Tensor:
        """Where the whole head must run, it also runs for the `later` places in those sequences' drafts."""
        known = {(each, at): ahead[at] for each, at in places if at in (ahead := self._ahead.get(each, {}))}
        if lacking := [place for place in places if place not in known]:
            lasts = dict(lacking) if only is None else {}
            ahead_of = [
                (each, at)
                for each, last in lasts.items()
                if each.tentative
                for at in later(each)
                if last < at <= each.fed
            ]
            wanted = lacking + ahead_of
            logits = self._head.logits(torch.stack([self._features[each][at] for each, at in wanted]), only)
            if wanted == places:
                return logits
            known |= zip(wanted, logits, strict=True)
            for each, at in ahead_of:
                self._ahead.setdefault(each, {})[at] = known[each, at]
        return torch.stack([known[place] for place in places])
