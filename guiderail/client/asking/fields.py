"""Finds where each value of a JSON reply lies, and how likely the model found that value.

`json.loads` forgets where values were, so `Field` parses the reply again and keeps their offsets. `Chances`
then matches those offsets with the reply's tokens, and multiplies the probabilities of the tokens that wrote
a value to give its confidence.
"""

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

# How many of the likeliest tokens to request at each step. `Chances.of` looks among them for other spellings
# of the chosen token.
ALTERNATIVES = 5
_LAYOUT = b" \t\r\n,:{}[]"
_skip = re.compile(r"[\s,:]*").match
_decode = json.JSONDecoder().raw_decode


def dotted(path: Path) -> str:
    """Return a path as users see it, such as "items.0.price"."""
    return ".".join(map(str, path))


class Field(NamedTuple):
    """One value of a JSON text.

    Attributes:
        path: The keys and indexes that lead to it from the root, such as `("items", 0, "price")`.
        start, end: The value is `text[start:end]`.
        inner: Its members or items, if it is an object or an array.
    """

    path: Path
    start: int
    end: int
    inner: list[Field]

    @classmethod
    def read(cls, text: str, start: int = 0, path: Path = ()) -> Field:
        """Parse the value at or after `start`, and all the values within it. `text` must be valid JSON."""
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
        """Yield the values with nothing inside them, in order. Those are scalars and empty containers."""
        if not self.inner:
            yield self
        for each in self.inner:
            yield from each.leaves()

    def written(self, text: str, changes: Mapping[Path, str | None]) -> str:
        """Return this value's JSON with some changes. Unchanged scalars keep their original spelling.

        `changes` maps a leaf's path to its new JSON, or any inner value's path to None to leave that value
        out.
        """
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
    """Return the offset after any whitespace, commas and colons at `position`."""
    gap = _skip(text, position)
    return gap.end() if gap else position


class Chances:
    """Computes the confidence in a reply, or in one of its values, from the scores of the reply's tokens."""

    def __init__(self, result: Result) -> None:
        self._scores, self._text = result.scores, result.text
        tokens = [score.token for score in result.scores]
        # The tokens may hold bytes from before the reply's text, since the first one may also end the model's
        # thinking.
        lead = max(b"".join(tokens).rfind(result.text.encode()), 0)
        # These are the byte offsets in the text of each token and, below, of each character.
        self._starts = [*accumulate(map(len, tokens), initial=-lead)]
        self._offsets = [*accumulate((len(each.encode()) for each in result.text), initial=0)]

    def whole(self) -> float:
        """Return the probability of the whole reply, taking each token's share of those that were allowed."""
        return math.prod(math.exp(score.logprob) / _allowed(score) for score in self._scores)

    def of(self, field: Field, *, is_quote: bool) -> float:
        """Return the confidence in one value: the product of the probabilities of the tokens that wrote it.

        Each probability is taken as a share of the tokens that the constraint allowed. At either end of the
        value, tokens that differ from the chosen one only in whitespace or JSON punctuation count for it too,
        so that the layout does not lower the confidence.

        A quote's confidence uses the probabilities from before masking. If the model would rather have
        written text that is not in the source, the confidence should be low.
        """
        start, end = self._offsets[field.start], self._offsets[field.end]
        # A number has no closing mark. The model chose to end it by the token after it, so that token counts
        # too.
        is_number = self._text[field.end - 1].isdigit()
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
    """Return the total probability of the tokens that were allowed at a step.

    Rounding could make that too small, so it is kept above zero and no less than the chosen token's own.
    """
    return max(1 - score.masked_mass, math.exp(score.logprob), 1e-300)
