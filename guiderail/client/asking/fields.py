"""Where each value of a JSON reply lies, and how likely the model found it."""

from __future__ import annotations

import json
import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

from guiderail.client.results import Result, TokenScore

Path = tuple[str | int, ...]

ALTERNATIVES = 5  # that each token's score needs
_LAYOUT = b" \t\r\n,:{}[]"
_skip = re.compile(r"[\s,:]*").match
_decode = json.JSONDecoder().raw_decode


class Field(NamedTuple):
    """The value `text[start:end]`, and its members or items."""

    path: Path
    start: int
    end: int
    inner: list[Field]

    @classmethod
    def read(cls, text: str, start: int = 0, path: Path = ()) -> Field:
        """`text` is valid JSON."""
        start = _past_gap(text, start)
        if text[start] not in "{[":
            return cls(path, start, _decode(text, start)[1], [])
        inner: list[Field] = []
        end = _past_gap(text, start + 1)
        while text[end] not in "}]":
            step, end = _decode(text, end) if text[start] == "{" else (len(inner), end)
            inner.append(cls.read(text, end, (*path, step)))
            end = _past_gap(text, inner[-1].end)
        return cls(path, start, end + 1, inner)

    def leaves(self) -> Iterator[Field]:
        if not self.inner:
            yield self
        for each in self.inner:
            yield from each.leaves()

    def written(self, text: str, changes: Mapping[Path, str | None]) -> str:
        """Return its JSON with some values replaced, or for None left out. The rest keep their spelling."""
        if not self.inner:
            return changes.get(self.path) or text[self.start : self.end]
        is_object = text[self.start] == "{"
        members = [
            f"{json.dumps(each.path[-1])}:" * is_object + each.written(text, changes)
            for each in self.inner
            if changes.get(each.path, "") is not None
        ]
        return text[self.start] + ",".join(members) + text[self.end - 1]


def _past_gap(text: str, position: int) -> int:
    gap = _skip(text, position)
    return gap.end() if gap else position


class Chances:
    """A reply's token scores, by their places in its text."""

    def __init__(self, result: Result) -> None:
        self._scores, self._text = result.scores, result.text
        tokens = [score.token for score in result.scores]
        lead = max(b"".join(tokens).rfind(result.text.encode()), 0)  # the first may end a thought too
        self._starts = [*accumulate(map(len, tokens), initial=-lead)]
        self._offsets = [*accumulate((len(each.encode()) for each in result.text), initial=0)]

    def whole(self) -> float:
        return math.prod(math.exp(score.logprob) / _allowed(score) for score in self._scores)

    def of(self, field: Field, *, is_quote: bool) -> float:
        """The value's share of what the constraint allowed, however it is laid out.

        A quote's is its share of all text: that the model would sooner write something else is the doubt.
        """
        start, end = self._offsets[field.start], self._offsets[field.end]
        is_number = self._text[field.end - 1].isdigit()  # whose end is chosen by the token after it
        first, last = bisect_right(self._starts, start) - 1, bisect_left(self._starts, end + is_number)
        chance = 1.0
        for index, score in enumerate(self._scores[first:last], first):
            mass = math.exp(score.logprob)
            if self._starts[index] <= start or self._starts[index + 1] >= end:
                mass += sum(
                    math.exp(other.logprob)
                    for other in score.alternatives
                    if other.token_id != score.token_id
                    and other.token.strip(_LAYOUT) == score.token.strip(_LAYOUT)
                )
            chance *= min(mass / (1 if is_quote else _allowed(score)), 1.0)
        return chance


def _allowed(score: TokenScore) -> float:
    return max(1 - score.masked_mass, math.exp(score.logprob), 1e-300)
