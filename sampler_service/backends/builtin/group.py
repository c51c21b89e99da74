"""A request on the step thread's side: its samples, and what they have ready to send."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from guiderail.index.mask import is_few
from sampler_service.backends.builtin.penalties import Penalties
from sampler_service.backends.builtin.scorer import Scorer
from sampler_service.backends.builtin.sequence import Sequence
from sampler_service.core.events import Chunk, OptionScore, TokenScore
from sampler_service.core.prepared import Prepared
from sampler_service.core.stream import Stream
from sampler_service.guidance.drafts import Draft, Habits
from sampler_service.guidance.guide import Guide, Move
from sampler_service.guidance.scoring import score_paths
from sampler_service.guidance.search.beams import Outcome
from sampler_service.guidance.search.overrules import Wish
from sampler_service.text.choice_scores import score_options
from sampler_service.text.transcript import Transcript


class CacheTerms(NamedTuple):
    """What a sequence may do with the KV cache. There are `habits` if a fed token can be taken back."""

    capacity: int
    habits: Habits | None
    rope_switch: int

    @property
    def can_rewind(self) -> bool:
        return self.habits is not None


class Sample:
    """Joins a sample's three parts: its sequence for the model, its guide, and its transcript.

    Attributes:
        scorer: Set while its guide searches.
    """

    def __init__(self, prepared: Prepared, number: int, sequence: Sequence, cache: CacheTerms) -> None:
        request, seed = prepared.request, prepared.request.sampling.seed
        self.sequence = sequence
        self.transcript = Transcript(prepared, number)
        self.guide = Guide(prepared, self.transcript, cache.habits, watches=True)
        self.sampling = request.sampling
        self.generator = np.random.default_rng(None if seed is None else [seed % 2**64, number])
        self.scorer: Scorer | None = None
        self.move_seconds = 0.0  # a running mean
        self._cache, self._prompt_length = cache, len(prepared.prompt)
        self._drafted_at = 0
        self._drafted_wholes: list[int] = []  # lengths, within its draft, that need the whole head
        # Healing often chooses the prompt's last token again. Feeding it beforehand then saves a pass.
        if prepared.healing is not None and cache.can_rewind:
            sequence.tentative = 1
            # If the first choice needs the whole head in any case, the same call serves the second.
            self._drafted_wholes = [len(sequence.tokens)] * self.guide.is_watching
        elif prepared.healing is not None:
            sequence.tokens.pop()
        self.penalties = Penalties(request.sampling, sequence, self._prompt_length)
        while self.guide.is_moving:
            self.apply(self.guide.find_move())

    @property
    def is_due(self) -> bool:
        """Whether its next token can be sampled now."""
        sequence, guide = self.sequence, self.guide
        return sequence.is_fed and not (sequence.unscored or guide.is_moving or guide.is_done or self.scorer)

    @property
    def whole_head_places(self) -> set[int]:
        """The lengths of its sequence, within a jump or a draft, after which all the logits may be needed."""
        sequence = self.sequence
        settled = len(sequence.tokens) - sequence.tentative
        places = {
            *sequence.judged,
            *(at for at in self._drafted_wholes if sequence.tentative and at >= settled),
        }
        if sequence.alternatives is not None and sequence.tentative:
            places.update(range(settled, len(sequence.tokens) + 1))
        if (places or sequence.tentative) and not (self.guide.is_done or self.guide.is_moving):
            places.update([settled] * (self.guide.is_watching or not is_few(self.guide.mask)))
        return places

    def take(self, token: int, score: TokenScore | None, wish: Wish | None) -> None:
        self.sequence.extend(self.guide.take(token, score, wish))

    def apply(self, move: Move) -> None:
        sequence, start = self.sequence, len(self.sequence.tokens) - self.sequence.tentative
        self.guide.apply(move)
        sequence.extend(move.forced)
        sequence.judged.update(range(start, start + self.guide.unjudged - len(sequence.judged)))
        if sequence.alternatives is not None or sequence.judged:
            sequence.unscored += len(move.forced)

    def read_forced(self, score: TokenScore | None, wish: Wish | None) -> None:
        """Take what the model thought of its first unscored token."""
        sequence = self.sequence
        place = sequence.first_read + 1
        sequence.unscored -= 1
        if score is not None:
            self.transcript.add_score(score)
        if place in sequence.judged:
            sequence.judged.remove(place)
            self.guide.judge(wish)

    def begin_search(self) -> bool:
        """If its guide has a doubt, and no move or score is still to come, take its last tokens back."""
        sequence = self.sequence
        if not self.guide.has_doubt or self.guide.is_moving or sequence.unscored:
            return False
        count, scoring = self.guide.search(self.generator)
        sequence.take_back(count)
        sequence.fed = sequence.fed if self._cache.can_rewind else 0
        self.penalties = Penalties(self.sampling, sequence, self._prompt_length)
        self.scorer = Scorer(sequence, scoring, self._end_search, self._cache.capacity)
        return True

    def draft(self, worth: float) -> Draft | None:
        """Guess what comes next, if a pass is due in any case and no guess has been sought for it."""
        sequence, length = self.sequence, len(self.sequence.tokens)
        if sequence.is_fed or sequence.tentative or self.scorer or length == self._drafted_at:
            return None
        self._drafted_at = length
        return self.guide.draft(worth)

    def add_draft(self, draft: Draft, length: int) -> None:
        """Add a draft's first tokens as tentative ones."""
        tokens, broad = draft.tokens[:length], [count for count in draft.broad_choices if count <= length]
        self._add_tentative(tokens, [*broad, *self.guide.watched_in(tokens)])

    def _end_search(self, outcome: Outcome) -> None:
        self.scorer, tokens = None, self.guide.follow(outcome)
        if self._cache.can_rewind:
            self._add_tentative(tokens, range(len(tokens) + 1))

    def _add_tentative(self, tokens: list[int], wholes: Iterable[int]) -> None:
        self._drafted_wholes = [len(self.sequence.tokens) + count for count in wholes]
        self.sequence.tokens += tokens
        self.sequence.tentative = len(tokens)


class Group:
    """A choice's options are scored first, if that was asked for, so that each sample can end with them.

    Attributes:
        options: Set while they are being scored.
    """

    def __init__(self, prepared: Prepared, stream: Stream, cache: CacheTerms) -> None:
        request = prepared.request
        self.id, self.stream = request.id, stream
        owner = request.id or stream  # one HTTP call may make many requests, and they share its id
        alternatives = request.top_logprobs if request.logprobs or request.top_logprobs else None
        self.samples: dict[Sequence, Sample] = {}  # those that have more to send
        new_sequence = partial(Sequence, owner=owner, salt=request.cache_salt, rope_switch=cache.rope_switch)
        for number in range(request.n):
            sequence = new_sequence([*prepared.prompt], alternatives=alternatives)
            self.samples[sequence] = Sample(prepared, number, sequence, cache)
        self.options: Scorer | None = None
        self._option_scores: tuple[OptionScore, ...] = ()
        self._stem = new_sequence(prepared.prompt[: prepared.option_start])

        def take_scores(logprobs: dict[str, float]) -> None:
            self.options, self._option_scores = None, score_options(prepared.options, logprobs)

        if any(prepared.options.values()):
            self.options = Scorer(self._stem, score_paths(prepared.options), take_scores, cache.capacity)
        elif prepared.options:  # the one option is empty
            take_scores(dict.fromkeys(prepared.options, 0.0))

    @property
    def sequences(self) -> list[Sequence]:
        """Those that are to run now."""
        return [*self.samples] if self.options is None else [self.options.sequence]

    @property
    def waiting(self) -> int:
        """How many samples have not begun. Any thread may ask."""
        return sum(sequence.reused is None for sequence in [*self.samples])

    def scorer_of(self, sequence: Sequence) -> Scorer | None:
        return self.samples[sequence].scorer if sequence in self.samples else self.options

    def flush(self) -> list[Chunk]:
        """Return the chunks that are ready, and let go of each sample whose last is among them."""
        chunks = []
        for sequence, sample in [*self.samples.items()] if self.options is None else ():
            if not sequence.unscored or sequence.alternatives is None:
                reused = sequence.reused if self._stem.reused is None else self._stem.reused
                chunks += sample.transcript.flush(reused or 0, self._option_scores)
                if sample.transcript.is_closed:
                    del self.samples[sequence]
        return chunks
