"""A request on the step thread's side: its samples, and what they have ready to send."""

from __future__ import annotations

import numpy as np

from guiderail.index.mask import is_few
from sampler_service.backends.builtin.penalties import Penalties
from sampler_service.backends.builtin.sequence import Sequence
from sampler_service.core.events import Chunk, OptionScore, TokenScore
from sampler_service.core.prepared import Prepared
from sampler_service.core.stream import Stream
from sampler_service.guidance.drafts import Habits
from sampler_service.guidance.guide import Guide, Move
from sampler_service.text.choice_scores import score_options
from sampler_service.text.transcript import Transcript


class Sample:
    """Joins a sample's three parts: its sequence for the model, its guide, and its transcript."""

    def __init__(self, prepared: Prepared, number: int, sequence: Sequence, habits: Habits | None) -> None:
        """There are `habits` if a token that was fed can be taken back."""
        request, seed = prepared.request, prepared.request.sampling.seed
        self.sequence = sequence
        self.transcript = Transcript(prepared, number)
        self.guide = Guide(prepared, self.transcript, habits)
        self.sampling = request.sampling
        self.generator = np.random.default_rng(None if seed is None else [seed % 2**64, number])
        self.move_seconds = 0.0  # a running mean
        self.broad_choices: list[int] = []  # lengths of the sequence, in its draft, that need the whole head
        self._drafted_at = 0
        # Healing often chooses the prompt's last token again. Feeding it beforehand then saves a pass.
        if prepared.healing is not None and habits is not None:
            sequence.tentative = 1
        elif prepared.healing is not None:
            sequence.tokens.pop()
        self.penalties = Penalties(request.sampling, sequence, len(prepared.prompt))
        while self.guide.is_moving:
            self.apply(self.guide.find_move())

    @property
    def is_due(self) -> bool:
        """Whether its next token can be sampled now."""
        return self.sequence.is_fed and not (
            self.sequence.unscored or self.guide.is_moving or self.guide.is_done
        )

    @property
    def may_confirm(self) -> bool:
        """Whether that token is one of few, and may be a tentative one, which is fed already."""
        return self.sequence.tentative > 0 and is_few(self.guide.mask)

    def take(self, token: int, score: TokenScore | None) -> None:
        self.sequence.extend(self.guide.take(token, score))

    def apply(self, move: Move) -> None:
        sequence = self.sequence
        self.guide.apply(move)
        sequence.extend(move.forced)
        if sequence.alternatives is not None:
            sequence.unscored += len(move.forced)

    def draft(self, worth: float) -> None:
        """Add tentative tokens, if a pass is due in any case and none have been sought for it."""
        sequence, length = self.sequence, len(self.sequence.tokens)
        if sequence.is_fed or sequence.tentative or length == self._drafted_at:
            return
        self._drafted_at = length
        if draft := self.guide.draft(worth):
            sequence.tokens += draft.tokens
            sequence.tentative = len(draft.tokens)
            self.broad_choices = [length + offset for offset in draft.broad_choices]


class Group:
    """A choice's options are scored first, if that was asked for, so that each sample can end with them."""

    def __init__(self, prepared: Prepared, stream: Stream, habits: Habits | None) -> None:
        request = prepared.request
        self.id, self.stream = request.id, stream
        owner = request.id or stream  # one HTTP call may make many requests, and they share its id
        alternatives = request.top_logprobs if request.logprobs or request.top_logprobs else None
        self.samples: dict[Sequence, Sample] = {}  # those that have more to send
        for number in range(request.n):
            sequence = Sequence([*prepared.prompt], owner, alternatives, salt=request.cache_salt)
            self.samples[sequence] = Sample(prepared, number, sequence, habits)
        self._options = {
            text: Sequence(
                tokens, owner, 0, unscored=len(tokens) - prepared.option_start, salt=request.cache_salt
            )
            for text, tokens in prepared.options.items()
        }
        self._logprobs = dict.fromkeys(self._options.values(), 0.0)
        self._option_scores: tuple[OptionScore, ...] = ()

    @property
    def sequences(self) -> list[Sequence]:
        """Those that are to run now."""
        return [option for option in self._options.values() if option.unscored] or [*self.samples]

    @property
    def waiting(self) -> int:
        """How many samples have not begun. Any thread may ask."""
        return sum(sequence.reused is None for sequence in [*self.samples])

    def add_score(self, sequence: Sequence, score: TokenScore) -> None:
        """Take the score of the sequence's first unscored token."""
        sequence.unscored -= 1
        if sequence in self.samples:
            self.samples[sequence].transcript.add_score(score)
        else:
            self._logprobs[sequence] += score.logprob

    def flush(self) -> list[Chunk]:
        """Return the chunks that are ready, and let go of each sample whose last is among them."""
        if any(option.unscored for option in self._options.values()):
            return []
        if self._options:
            scored = {text: (each.tokens, self._logprobs[each]) for text, each in self._options.items()}
            self._option_scores, self._options = score_options(scored), {}
        chunks = []
        for sequence, sample in [*self.samples.items()]:
            if not sequence.unscored:
                chunks += sample.transcript.flush(sequence.reused or 0, self._option_scores)
                if sample.guide.is_done:
                    del self.samples[sequence]
        return chunks
