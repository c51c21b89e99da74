"""The tensor half of a step: run the feeds, score forced tokens and trees, and sample from masks.

A sequence's features wait here between the forward pass and its next token, so one whose mask is late
sits out a step and repeats no work. A call that raises has changed no sequence.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from guiderail.index.mask import has_token
from guiderail.vocabulary.vocabulary import Vocabulary
from sampler_service.backends.builtin.device_masks import DeviceMasks
from sampler_service.backends.builtin.forward.checked import CheckedNetwork, Runner
from sampler_service.backends.builtin.group import Sample
from sampler_service.backends.builtin.penalties import Penalties, penalize
from sampler_service.backends.builtin.sampling import sample_tokens
from sampler_service.backends.builtin.scores import find_wish, score_tokens
from sampler_service.backends.builtin.sequence import Feed, Sequence
from sampler_service.core.events import TokenScore
from sampler_service.core.metrics import Metrics
from sampler_service.guidance.scoring import Row
from sampler_service.guidance.search.overrules import Wish

_SCORED_AT_ONCE = 64  # rows of logits
_Place = tuple[Sequence, int]  # after so many of its tokens


class Reading(NamedTuple):
    """A token, with its score and the model's wish where those are wanted."""

    token: int
    score: TokenScore | None = None
    wish: Wish | None = None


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
        self._ahead: dict[Sequence, dict[int, Tensor]] = {}  # logits within a draft or a jump

    def forward(self, batch: dict[Sequence, Feed]) -> None:
        lines = iter(self._runner.forward([*batch.values()]))
        for sequence, feed in batch.items():
            sequence.fed = end = feed.start + len(feed.tokens)
            stem = None if sequence.tree is None else sequence.tree.trunk  # where sampling will go on
            known = self._features.get(sequence, {})
            kept = {at: line for at, line in known.items() if at > sequence.first_read or at == stem}
            self._features[sequence] = kept | {at: next(lines) for at in range(end - feed.reads + 1, end + 1)}
            self._ahead.pop(sequence, None)
        self._metrics.batch_size.observe(len(batch))
        self._metrics.tokens.labels("fed").inc(sum(len(feed.tokens) for feed in batch.values()))

    def look_ahead(self, samples: list[Sample]) -> None:
        """Run the whole head once, for all the places in these samples' drafts and jumps that may need it."""
        wanted = {each.sequence: each.whole_head_places for each in samples}
        if not any(wanted.values()):
            return
        for sample in samples:  # the rest come almost free
            if sample.is_due:
                wanted[sample.sequence].add(len(sample.sequence.tokens) - sample.sequence.tentative)
        places = [
            (each, at)
            for each, own in wanted.items()
            for at in own
            if at <= each.fed and at in self._features.get(each, ()) and at not in self._ahead.get(each, ())
        ]
        for (each, at), line in zip(places, self._logits(places) if places else (), strict=True):
            self._ahead.setdefault(each, {})[at] = line

    def score(self, sequences: list[Sequence]) -> list[tuple[Sequence, Reading | None]]:
        """Read the unscored tokens that the model has reached, in order. Logits not finite give None."""
        places = [(each, at) for each in sequences for at in each.scorable]
        readings: dict[_Place, Reading | None] = {(each, at): Reading(each.tokens[at]) for each, at in places}
        wanted = [(each, at) for each, at in places if each.alternatives is not None or at in each.judged]
        for start in range(0, len(wanted), _SCORED_AT_ONCE):
            own = wanted[start : start + _SCORED_AT_ONCE]
            logits, tokens = self._logits(own), [each.tokens[at] for each, at in own]
            scored = [row for row, (each, _) in enumerate(own) if each.alternatives is not None]
            scores = self._scores(logits[scored], [own[row][0] for row in scored], scored, tokens, None)
            best = logits.max(dim=1)
            columns = zip(own, tokens, best.indices.tolist(), best.values.isfinite().tolist(), strict=True)
            for row, ((each, at), token, favourite, is_finite) in enumerate(columns):
                wish = None
                if at in each.judged and favourite != token:
                    wish = find_wish(logits[row], favourite, token)
                is_sound = is_finite and (row not in scores or scores[row] is not None)
                readings[each, at] = Reading(token, scores.get(row), wish) if is_sound else None
        return [(each, reading) for (each, _), reading in readings.items()]

    def sample(self, samples: list[Sample]) -> list[Reading | None]:
        """Return each sample's next token, or None where the logits are not finite."""
        sequences, guides = [each.sequence for each in samples], [each.guide for each in samples]
        masks = [guide.mask for guide in guides]
        scored = [row for row, each in enumerate(sequences) if each.alternatives is not None]
        seen = sorted({*scored, *(row for row, guide in enumerate(guides) if guide.is_watching)})
        places = [(each, len(each.tokens) - each.tentative) for each in sequences]
        lacking = [row for row, (each, at) in enumerate(places) if at not in self._ahead.get(each, ())]
        only = None
        if lacking and self._head.can_restrict and set(lacking).isdisjoint(seen):
            only = self._masks.few_ids([masks[row] for row in lacking])
        self._metrics.restricted_draws.inc(only is not None)
        logits, biases = self._logits(places, only), self._masks.biases(masks)
        for row in seen:
            if (healing := guides[row].healing) is not None:  # its probabilities are given the prompt
                logits[row] += self._masks.biases([healing.candidates])[0]
        favourites = logits.argmax(dim=1).tolist() if seen else []
        wishes = {
            row: find_wish(logits[row], favourites[row], biases[row])
            for row in seen
            if not has_token(masks[row], favourites[row])
        }
        raw = logits[scored]
        drawn = sample_tokens(logits.add_(biases), samples)
        tokens = [
            token or 0 if each.planned is None else each.planned
            for token, each in zip(drawn, guides, strict=True)
        ]
        scores = self._scores(raw, [sequences[row] for row in scored], scored, tokens, biases[scored])
        self._metrics.tokens.labels("drawn").inc(len(samples))
        return [
            None
            if drawn[row] is None or (row in scores and scores[row] is None)
            else Reading(token, scores.get(row), wishes.get(row))
            for row, token in enumerate(tokens)
        ]

    def rows(self, wanted: dict[Sequence, tuple[list[int], Penalties | None]]) -> list[list[Row] | None]:
        """Return the log-probabilities after some places of each tree, or None where they are not finite."""
        places = [(each, place + 1) for each, (own, _) in wanted.items() for place in own]
        rows: list[Row] = []
        for start in range(0, len(places), _SCORED_AT_ONCE):
            own = places[start : start + _SCORED_AT_ONCE]
            logits = self._logits(own)
            for row, (each, _) in enumerate(own):
                if (penalties := wanted[each][1]) is not None:
                    penalize(logits[row : row + 1], [penalties])
            rows += [*logits.log_softmax(dim=1).cpu().numpy()]
        lines = iter(rows)
        found = [[next(lines) for _ in own] for own, _ in wanted.values()]
        return [None if any(math.isnan(row[0]) for row in each) else each for each in found]

    def forget(self, sequence: Sequence) -> None:
        self._features.pop(sequence, None)
        self._ahead.pop(sequence, None)

    def _scores(
        self,
        logits: Tensor,
        owners: list[Sequence],
        rows: list[int],
        tokens: list[int],
        biases: Tensor | None,
    ) -> dict[int, TokenScore | None]:
        """Score the tokens of some `rows`. The other arguments are for those rows alone."""
        if not rows:
            return {}
        counts = [each.alternatives or 0 for each in owners]
        found = score_tokens(logits, [tokens[row] for row in rows], biases, counts, self._vocabulary)
        return dict(zip(rows, found, strict=True))

    def _logits(self, places: list[_Place], only: Tensor | None = None) -> Tensor:
        known = {(each, at): ahead[at] for each, at in places if at in (ahead := self._ahead.get(each, {}))}
        if lacking := [place for place in places if place not in known]:
            logits = self._head.logits(torch.stack([self._features[each][at] for each, at in lacking]), only)
            if not known:
                return logits
            known |= zip(lacking, logits, strict=True)
        return torch.stack([known[place] for place in places])
