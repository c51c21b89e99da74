"""Cuts a text into overlapping pieces, at the strongest boundary that is near each cut."""

from __future__ import annotations

import re
from typing import NamedTuple

# A full stop after a short capitalized word, such as "Dr." or an initial, seldom ends a sentence.
_STOP = r"(?:(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<!\b[A-Z][a-z]{2})\.|[!?])[\"'\u201d\u2019)\]]*"
# From the strongest to the weakest. A cut goes at the end of a match.
_BOUNDARIES = [
    re.compile(pattern)
    for pattern in (
        r"\n[ \t\r]*\n",  # a paragraph
        rf"{_STOP}[ \t\r]*\n",  # a sentence that ends its line
        r"\n(?![a-z \t])",  # a line, unless it goes on with a sentence or is indented
        rf"{_STOP}\s+|[\u3002\uff01\uff1f]",  # a sentence, also in Chinese and Japanese
        r"\n",
        r"[,;]\s+|[\u3001\uff0c\uff1b]",  # a clause
        r"\s+",
    )
]
_SHORTEST_SHARE = 0.6  # of the size; a piece may end this early in order to end at a stronger boundary
_OVERLAP_SHARE = 1 / 6


class Span(NamedTuple):
    """The characters `source[start:end]`."""

    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start

    def meets(self, other: Span) -> bool:
        return self.start < other.end and other.start < self.end

    def holds(self, other: Span) -> bool:
        return self.start <= other.start and other.end <= self.end

    def of(self, source: str) -> str:
        return source[self.start : self.end]


def cut(source: str, span: Span, size: int, *, overlaps: bool = True) -> list[Span]:
    """Return pieces of at most `size` characters that cover `span`, leaving out any that are blank.

    With `overlaps`, each piece repeats about the last sixth of the one before it. So a short item that one
    piece cuts in half is whole in the next.
    """
    pieces, start, overlap = [], span.start, int(size * _OVERLAP_SHARE) * overlaps
    while span.end - start > size:
        end = _boundary(source, Span(start + int(size * _SHORTEST_SHARE), start + size), start + size)
        pieces.append(Span(start, end))
        start = _boundary(source, Span(end - 2 * overlap, end - overlap // 2), end - overlap)
    pieces.append(Span(start, span.end))
    return [piece for piece in pieces if piece.of(source).strip()]


def _boundary(source: str, window: Span, target: int) -> int:
    """Return the strongest boundary in the window that is nearest to `target`, or `target` if it has none."""
    for pattern in _BOUNDARIES:
        # The search goes one character past the window, which a pattern may need to look at.
        ends = [found.end() for found in pattern.finditer(source, window.start, window.end + 1)]
        if ends := [end for end in ends if end <= window.end]:
            return min(ends, key=lambda end: abs(end - target))
    return target
