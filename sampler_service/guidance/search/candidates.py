"""The candidates of one search, and how each is extended by a token.

A candidate is weighed by the model's own probabilities, which are not scaled up after the mask. So one that
the mask must force loses to one that the model would have written by itself. Two things are credited to a
candidate although the mask took them away, since the model meant just what it says: a masked token that
differs only in layout, and a character that is masked only because JSON needs it escaped.
"""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from guiderail.index.cursor import Cursor
from guiderail.index.mask import MaskWords, has_token, pack, unpack
from sampler_service.core.prepared import Healing, Prepared
from sampler_service.core.request import Sampling
from sampler_service.guidance.drafts import jump
from sampler_service.guidance.scoring import Path, Row
from sampler_service.guidance.search.lookback import Doubt
from sampler_service.guidance.search.overrules import Extent, Judge
from sampler_service.guidance.search.places import AT_VALUE, WITHIN, Phase, Place
from sampler_service.guidance.search.ranks import LEAST, Ranked, draw, largest, log_total

_READ_WISHES = 8  # of the model's likeliest tokens, those whose meaning is read if they are masked
_READ_ALLOWED = 32  # of the likeliest allowed tokens, those that may be credited with them


class End(Enum):
    NONE = auto()
    WHOLE = auto()  # it has the whole value
    OMITTED = auto()  # it leaves the value's key out


@dataclass(eq=False)
class Candidate:
    """Some tokens after the place where the search starts.

    Attributes:
        size: How many bytes of the value it has. A null has none.
        kept: The sum, over its tokens, of the log of the probability that the mask left there.
        rank: What the search compares. At temperature 0 it is `logprob`.
        is_wanted: Each of its tokens was the model's favourite, layout aside.
        is_greedy: Plain masking would have written it.
        unread: Its last tokens, which `cursor` has yet to take.
        forced: What the constraint forces next, which `cursor` has taken already.
        goes_on: It has just escaped a quote mark as one that does not end the string, so more text is due.
    """

    parent: Candidate | None
    path: Path
    place: Place
    cursor: Cursor
    end: End = End.NONE
    size: int = 0
    logprob: float = 0.0
    kept: float = 0.0
    rank: float = 0.0
    is_wanted: bool = True
    is_greedy: bool = True
    unread: list[int] | None = None
    forced: list[int] = field(default_factory=list)
    goes_on: bool = False

    def ancestry(self) -> list[Candidate]:
        """Return the candidates that it extends, from the root, and itself."""
        found = [self]
        while found[-1].parent is not None:
            found.append(found[-1].parent)
        return found[::-1]

    def chain(self) -> list[Path]:
        """Return the paths whose rows it needs: its own, and one after each token that is forced."""
        return [(*self.path, *self.forced[:count]) for count in range(len(self.forced) + 1)]


class Extender:
    """It works with cursors, which may be slow, so keep it off the step thread."""

    def __init__(self, prepared: Prepared, doubt: Doubt, generator: np.random.Generator) -> None:
        self._prepared, self._doubt, self._generator = prepared, doubt, generator
        self._judge, self._sampling = Judge(prepared), prepared.request.sampling
        self._is_label = doubt.overruled is None
        self._agreed = tuple(step.token for step in doubt.steps[: doubt.agreed])

    def settle(self, candidate: Candidate) -> None:
        """Bring a candidate's cursor up to date, and find what it forces."""
        if candidate.unread is None:
            return
        candidate.cursor = cursor = candidate.cursor.copy()
        for token in candidate.unread:
            cursor.follow(token)
        candidate.unread = None
        if self._prepared.request.jump_forward:
            candidate.forced = jump(cursor, self._prepared.encode)

    def extend(self, stem: Candidate, row: Row, most: int) -> list[Candidate]:
        """Return up to `most` of a settled candidate's best extensions, and any that add an escape."""
        healing = self._healing(stem)
        if healing is not None:  # its probabilities are given the prompt's last token
            possible, given = unpack(healing.candidates), row
            row = np.full_like(given, -np.inf)
            row[possible] = given[possible] - log_total(given[possible])
        mask = self._mask(stem, row)
        allowed, wishes = unpack(mask), largest(row, _READ_WISHES).tolist()
        greedy = int(allowed[row[allowed].argmax()])
        strays = self._pool(stem, row, mask, allowed, [each for each in wishes if not has_token(mask, each)])
        escapes = self._escapes(stem, row, strays)
        favourite, kept = int(row.argmax()), stem.kept + log_total(row[allowed])
        if self._sampling.is_greedy:
            tokens = [*allowed[largest(row[allowed], most)].tolist(), *escapes, *[greedy] * stem.is_greedy]
            ranked = {token: Ranked(*[stem.logprob + float(row[token])] * 2) for token in tokens}
        else:
            # Before the overrule, the filters' own favourites are what led to it, so they do not apply there.
            is_before = len(stem.path) < len(self._agreed) and stem.path == self._agreed[: len(stem.path)]
            settings = Sampling(temperature=self._sampling.temperature) if is_before else self._sampling
            above = Ranked(stem.logprob, stem.rank)
            ranked = draw(row, allowed, [*escapes], most, above, settings, self._generator)
        children = []
        for token, (logprob, rank) in ranked.items():
            child = escapes.get(token) or self._child(stem, [token])
            child.logprob, child.rank, child.kept = logprob, rank, stem.kept if token in escapes else kept
            child.is_wanted = stem.is_wanted and token == favourite and token not in escapes
            child.is_greedy = stem.is_greedy and token == greedy
            children.append(child)
        return children

    def _healing(self, stem: Candidate) -> Healing | None:
        return self._doubt.steps[0].healing if stem.parent is None else None

    def _mask(self, stem: Candidate, row: Row) -> MaskWords:
        if stem.forced:
            return pack(np.array(stem.forced[:1]), len(self._prepared.vocabulary))
        if (healing := self._healing(stem)) is not None:
            return healing.allowed
        mask = np.empty_like(self._prepared.free_mask)
        stem.cursor.fill_mask(mask)
        if stem.parent is not None or stem.place.number == self._doubt.place.number or self._is_label:
            return mask
        # The first token ends an earlier value too, which must stay as it is.
        first, allowed = self._doubt.steps[0], unpack(mask)
        meaning = self._judge.meaning(stem.place, first.data)
        likeliest = allowed[largest(row[allowed], _READ_ALLOWED)].tolist()
        same = [
            each
            for each in likeliest
            if self._judge.meaning(stem.place, self._spelling(stem, each)) == meaning
        ]
        return pack(np.array([first.token, *same]), len(self._prepared.vocabulary))

    def _output_of(self, stem: Candidate, tokens: list[int]) -> list[int]:
        healing = self._healing(stem)
        return tokens if healing is None else healing.rest_of(tokens[0])

    def _spelling(self, stem: Candidate, token: int) -> bytes | None:
        if token in self._prepared.vocabulary.eos_ids:
            return None
        return self._prepared.vocabulary.decode(self._output_of(stem, [token]), special=True)

    def _pool(
        self, stem: Candidate, row: Row, mask: MaskWords, allowed: NDArray[np.intp], masked: list[int]
    ) -> list[int]:
        """Credit masked tokens to allowed ones that mean the same. Return those that would break JSON."""
        place, judge = stem.place, self._judge
        ends = [token for token in self._prepared.vocabulary.eos_ids if has_token(mask, token)]
        if ends and self._is_label:  # a label is over unless the model goes on to a longer one
            row[ends] = -np.inf
            row[ends[0]] = math.log(max(-math.expm1(log_total(row[allowed])), 1e-9))
            return []
        if ends and place.phase is Phase.TEXT and not self._prepared.request.messages:
            # After a raw prompt a model has no reason to stop. It is done with a match if it leaves the word.
            breaks = np.append(unpack(self._prepared.word_breaks & ~mask), ends[0])
            total, row[breaks] = log_total(row[breaks]), -np.inf
            row[ends[0]] = total
        masked = [token for token in masked if row[token] > -np.inf]
        if not (masked or stem.goes_on) or place.phase not in AT_VALUE:
            return []
        likeliest = allowed[largest(row[allowed], _READ_ALLOWED)].tolist()
        meanings = {each: judge.meaning(place, self._spelling(stem, each)) for each in [*likeliest, *masked]}
        by_meaning = {meanings[each]: each for each in likeliest[::-1]}
        for token in masked:
            same = by_meaning.get(meanings[token])
            if same is not None and not judge.may_group_digits(place, judge.spelling(token)):
                _credit(row, token, same)
        if stem.goes_on:
            row[[each for each in likeliest if meanings[each] == (place.value + b'"', Extent.ENDED)]] = LEAST
        return [token for token in masked if meanings[token].extent is Extent.STRAY and row[token] > -np.inf]

    def _escapes(self, stem: Candidate, row: Row, strays: list[int]) -> dict[int, Candidate]:
        """For masked tokens that would break a JSON string, return candidates that mend it with an escape.

        A raw line break is written as its escape. Anything stray after a quote mark shows that the mark was
        not meant to end the string, so the mark is escaped. The first stray token stands for them all.
        """
        if stem.place.phase is Phase.STRING:
            return {token: child for token in strays if (child := self._escaped(stem, [token]))}
        inside = next((each for each in stem.ancestry()[::-1] if each.place.phase is Phase.STRING), None)
        if not (strays and inside and (child := self._escaped(inside, [*stem.path[len(inside.path) :]]))):
            return {}
        for token in strays[1:]:
            _credit(row, token, strays[0])
        child.goes_on = not self._prepared.vocabulary.spelling(strays[0]).startswith(b'"')
        return {strays[0]: child}

    def _escaped(self, stem: Candidate, tokens: list[int]) -> Candidate | None:
        place, data = stem.place, self._prepared.vocabulary.decode(tokens)
        if place.phase is not Phase.STRING or place.is_escaped or place.number != self._doubt.place.number:
            return None
        if stem.forced or self._healing(stem) or not data:
            return None
        if b'""' in data:  # the second mark is the string's own
            data = data[: data.index(b'""') + 1]
        text = json.dumps(data.decode(errors="surrogateescape"), ensure_ascii=False)[1:-1]
        escaped, cursor = self._prepared.encode(text.encode(errors="surrogateescape")), stem.cursor.copy()
        for token in escaped:
            if not cursor.allows(token):
                return None
            cursor.advance(token)
        return self._child(stem, escaped)

    def _child(self, stem: Candidate, tokens: list[int]) -> Candidate:
        target, vocabulary = self._doubt.place, self._prepared.vocabulary
        child = Candidate(stem, (*stem.path, *tokens), stem.place, stem.cursor, size=stem.size)
        if tokens[0] in vocabulary.eos_ids and stem.cursor.is_complete and not stem.forced:
            child.end = End.WHOLE
            return child
        output = self._output_of(stem, tokens)
        data = vocabulary.decode(output, special=True)
        if stem.forced:
            child.forced = stem.forced[1:]
        else:
            child.unread = output
        child.place = place = stem.place.after(data, until=target.number)
        if place.number < target.number:
            child.end = End.OMITTED if _has_passed(place, target) else End.NONE
        elif place.path != target.path:
            child.end = End.OMITTED
        else:
            child.size = (
                0 if b"null".startswith(place.value) and place.phase is not Phase.TEXT else len(place.value)
            )
            is_over = place.phase not in (WITHIN if self._is_label else AT_VALUE)
            child.end = End.WHOLE if is_over else End.NONE
        return child


def _has_passed(place: Place, target: Place) -> bool:
    """Whether a place before the target's value has closed its object, or begun another key."""
    if place.phase in (Phase.KEY, Phase.COLON):
        key, wanted = place.path[-1], target.path[-1]
        assert isinstance(key, bytes)
        is_same = isinstance(wanted, bytes) and wanted.startswith(key)
        return not (is_same and (place.phase is Phase.KEY or key == wanted))
    return len(place.path) < len(target.path) or place.phase is Phase.STRAY


def _credit(row: Row, token: int, heir: int) -> None:
    row[heir], row[token] = np.logaddexp(row[heir], row[token]), -np.inf
