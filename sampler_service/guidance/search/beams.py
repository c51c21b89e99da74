"""A bounded search for the value that the model meant.

It is a beam search from where the value began. Each round extends the `BEAMS` best candidates by a token, and
at temperature 0 also the one that plain masking would have written. It ends when none can beat a finished
one, or `LOOKAHEAD` tokens after the overrule. A label's search keeps the candidates that it passes over,
which makes it a best-first search: it finds the likeliest option, and scores only those that could be.

A sum of log-probabilities favours short text, as every token costs something, even one that the model chose
freely. So like is compared with like. Against a shorter candidate, a longer one is charged in full up to the
shorter one's end, and from there on only for what the mask takes from it. The request's budget has no say.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from sampler_service.core.prepared import Prepared
from sampler_service.guidance.scoring import Path, Row, Scoring
from sampler_service.guidance.search.candidates import Candidate, End, Extender
from sampler_service.guidance.search.lookback import AMPLE, Doubt
from sampler_service.guidance.search.places import WITHIN

BEAMS = 4
LOOKAHEAD = 16
LABEL_DEPTH = 64  # tokens of an option that a label's search compares
LABEL_TOKENS = 1024  # that it may score, after which it follows only the greedy label
_LABEL_BEAMS, _LABEL_BRANCHES = 8, 256
_LABEL_MARGIN = 3.0  # as a difference of log-probabilities

Key = TypeVar("Key")


class Outcome(NamedTuple):
    """The tokens to write in place of the doubt's steps, and what the winning `Candidate` says of them."""

    doubt: Doubt
    tokens: list[int]
    end: End
    is_wanted: bool


class Search:
    """`room` is how many tokens the model's context has left where the search starts."""

    def __init__(self, prepared: Prepared, doubt: Doubt, room: int, generator: np.random.Generator) -> None:
        self._doubt, self._room, self._generator = doubt, room, generator
        self._extender = Extender(prepared, doubt, generator)
        self._is_greedy, self._is_label = prepared.request.sampling.is_greedy, doubt.overruled is None
        self._rows: dict[Path, Row] = {}
        self._scored = 0
        self._brace = next(iter(prepared.encode(b"}")), 0)
        self._finished: dict[tuple[End, bytes], Candidate] = {}

    def run(self) -> Scoring[Outcome]:
        doubt, fork = self._doubt, self._doubt.steps[0].fork
        assert fork is not None
        root = Candidate(None, (), doubt.steps[0].before, fork.cursor.copy())
        root.cursor.grant(AMPLE)
        root.rank = 0.0 if self._is_greedy else self._generator.gumbel()
        written = tuple(step.token for step in doubt.steps)
        yield from self._score(written[:count] for count in range(doubt.agreed + 1))
        live, passed_over, stopped = [root], list[Candidate](), list[Candidate]()
        depth = min(LABEL_DEPTH if self._is_label else doubt.agreed + LOOKAHEAD, self._room)
        while live:
            for candidate in live:
                self._extender.settle(candidate)
            live = [each for each in live if not (self._finish_label(each) or self._is_detour(each))]
            yield from self._score(
                path for each in live for path in each.chain()[: depth + 1 - len(each.path)]
            )
            most = _LABEL_BRANCHES if self._is_label else BEAMS
            children = [
                child
                for each in live
                for child in self._extender.extend(each, self._rows.pop(each.path), most)
            ]
            hopeful = self._sift([*passed_over, *children])
            stopped += [each for each in hopeful if len(each.path) > depth]
            hopeful = [each for each in hopeful if len(each.path) <= depth]
            width = self._label_width(hopeful) if self._is_label else BEAMS
            live = hopeful[:width] + [each for each in hopeful[width:] if each.is_greedy and self._is_greedy]
            passed_over = [each for each in hopeful[width:] if self._is_label and not each.is_greedy]
        return self._outcome(self._best([*self._finished.values(), *stopped]))

    def _score(self, paths: Iterable[Path]) -> Scoring[None]:
        if lacking := [path for path in dict.fromkeys(paths) if path not in self._rows]:
            self._scored += len(lacking)
            self._rows |= zip(lacking, (yield lacking), strict=True)

    def _label_width(self, hopeful: list[Candidate]) -> int:
        """Return how many to extend. Those far behind the best wait, as it will often make them needless."""
        near = sum(each.rank > hopeful[0].rank - _LABEL_MARGIN for each in hopeful[:_LABEL_BEAMS])
        return near if self._scored < LABEL_TOKENS else 0

    def _is_detour(self, candidate: Candidate) -> bool:
        """Whether it only lays out the text before the value in another way than the greedy candidate does.

        One that can close its object is more than that, as it may leave the value out.
        """
        if not self._is_greedy or candidate.is_greedy or candidate.place.number >= self._doubt.place.number:
            return False
        return not (self._brace in candidate.forced or candidate.cursor.allows(self._brace))

    def _finish_label(self, candidate: Candidate) -> bool:
        """An option that nothing can follow needs no closing token."""
        if self._is_label and not candidate.forced and candidate.cursor.is_exhausted:
            candidate.end = End.WHOLE
            self._sift([candidate])
        return candidate.end is End.WHOLE

    def _sift(self, candidates: list[Candidate]) -> list[Candidate]:
        """Set the finished candidates aside, and return the others that could still win, the best first."""
        live: dict[object, Candidate] = {}
        for each in sorted(candidates, key=lambda each: -each.rank):
            if each.end is End.NONE:
                self._merge(live, each.place, each)
            else:
                self._merge(self._finished, (each.end, each.place.value * (each.end is End.WHOLE)), each)
        finished = self._finished.values()
        hopeful = [each for each in live.values() if not any(self._beats(other, each) for other in finished)]
        return sorted(hopeful, key=lambda each: -each.rank)

    def _merge(self, known: dict[Key, Candidate], key: Key, candidate: Candidate) -> None:
        """Candidates that differ only in layout are one, and the likelier spelling stands for both."""
        other = known.setdefault(key, candidate)
        if other is candidate:
            return
        known[key] = better = max(other, candidate, key=lambda each: each.rank)
        better.goes_on = other.goes_on and candidate.goes_on
        better.is_greedy, better.is_wanted = (
            other.is_greedy or candidate.is_greedy,
            other.is_wanted or candidate.is_wanted,
        )
        if self._is_greedy:  # otherwise, the higher rank is the sum's already
            better.rank = better.logprob = float(np.logaddexp(other.logprob, candidate.logprob))

    def _beats(self, candidate: Candidate, other: Candidate) -> bool:
        if self._is_label or not self._is_greedy:
            return candidate.rank >= other.rank
        level = next((each for each in other.ancestry() if each.size > candidate.size), other)
        return candidate.logprob >= max(level.logprob + other.kept - level.kept, other.logprob)

    def _best(self, candidates: list[Candidate]) -> Candidate:
        """Return the shortest that beats all those after it."""
        candidates.sort(key=lambda each: each.size)
        return next(
            each
            for at, each in enumerate(candidates)
            if all(self._beats(each, other) for other in candidates[at + 1 :])
        )

    def _outcome(self, best: Candidate) -> Outcome:
        """A whole value's tokens stop at its end. What follows it is for the model to choose again."""
        number, path = self._doubt.place.number, best.path
        if best.end is End.WHOLE:
            ended = (e for e in best.ancestry() if e.place.number == number and e.place.phase not in WITHIN)
            path = next(ended, best).path
        return Outcome(self._doubt, [*path], best.end, best.is_wanted)
