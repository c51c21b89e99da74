"""Finds where in its piece each item of a reply came from.

A reply does not say so, but an item's strings and numbers can usually be found in the piece. One of them is
the item's *anchor*: the first that the reply's other items do not share, such as a name and not a city. If
the piece has the anchor several times, the occurrence that is closest to the item's other values is taken,
and equal items take different occurrences. An item that the model reworded too much to be found has no
anchor, and only its position in the reply hints at where it was.
"""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from guiderail.client.asking.fields import Field, Path
from guiderail.client.asking.lists import ListShape
from guiderail.client.asking.pieces.cutting import Span
from guiderail.client.requests import Chat
from guiderail.client.results import Result

_NUMERAL = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_BREAK = re.compile(r"\n|[.!?]\s")
_BREAK_COST = 40  # a value beyond the end of a line or a sentence counts as this many characters further off
_SLACK_SHARE = 0.15  # of a piece; how far an item may be from where even spacing would put it


@dataclass(frozen=True, eq=False)
class Reading:
    """The reply to one piece. `corrections` are the turns that `retries` had added to its chat."""

    piece: Span
    result: Result
    corrections: Chat = ()


@dataclass(frozen=True, eq=False)
class Item:
    """One item of a reading. All its spans are offsets into the whole source.

    Attributes:
        field: Where the reply's text has it.
        key: Its JSON in a canonical form, so that equal items have equal keys.
        places: Where the source has each of its values, by their paths in the reply.
        anchor: The place that stands for the item, if any was found.
        reach: The anchor, or else the part of the piece from which the item is likely to have come.
    """

    reading: Reading
    field: Field
    key: str
    places: dict[Path, Span]
    anchor: Span | None
    reach: Span

    @property
    def text(self) -> str:
        return self.reading.result.text[self.field.start : self.field.end]


class _Clue(NamedTuple):
    """A value of an item, and its occurrences, or those of one of its words.

    It `is_copied` if it is a quote, or a phrase that the piece has word for word.
    """

    path: Path
    value: Any
    spans: list[Span]
    is_copied: bool


def items_of(reading: Reading, shape: ListShape, source: str) -> Iterator[Item]:
    """Yield a reply's items in its own order.

    If the reply has a quote or a phrase more often than the piece does, the model is repeating itself, and
    those repeats are left out. A number or a single word may be a verdict, such as a rating, which can be
    given any number of times. For the same reason, if most items cannot be found, those that can are taken
    to match by chance.
    """
    text, piece = reading.result.text, reading.piece
    root, finder = Field.read(text), _Finder(source, piece, set(reading.result.quotes))
    fields = (root.inner[0] if shape.path else root).inner
    keys = [_canonical(text[field.start : field.end]) for field in fields]
    clues = [
        finder.clues(text, [each for each in field.leaves() if not shape.is_label(each.path)])
        for field in fields
    ]
    if 2 * sum(map(bool, clues)) < len(clues):
        clues = [own * any(clue.is_copied for clue in own) for own in clues]
    by_key = dict(zip(keys, clues, strict=True))
    uses = Counter(value for own in by_key.values() for value in {clue.value for clue in own})
    taken: dict[str, set[Span]] = defaultdict(set)
    for number, (field, key, own) in enumerate(zip(fields, keys, clues, strict=True)):
        if own:
            main = min(own, key=lambda clue: (uses[clue.value] > 1, not isinstance(clue.value, str)))
            if free := [span for span in main.spans if span not in taken[key]]:
                anchor = min(free, key=lambda span: sum(finder.nearest(clue, span)[0] for clue in own))
                taken[key].add(anchor)
                places = {clue.path: finder.nearest(clue, anchor)[1] for clue in own}
                yield Item(reading, field, key, places, anchor, anchor)
                continue
            if main.is_copied:
                continue
        share, slack = piece.size / len(fields), piece.size * _SLACK_SHARE
        start, end = piece.start + (number - 1) * share - slack, piece.start + (number + 2) * share + slack
        yield Item(reading, field, key, {}, None, Span(int(start), int(end)))


def _canonical(text: str) -> str:
    def number(written: str) -> float:
        return int(value) if (value := float(written)).is_integer() else value

    return json.dumps(json.loads(text, parse_float=number), sort_keys=True)


class _Finder:
    """Looks for values in one piece of the source."""

    def __init__(self, source: str, piece: Span, quotes: set[str]) -> None:
        self._text, self._start, self._quotes = piece.of(source), piece.start, quotes
        self._breaks = [span.start for span in self._spans(_BREAK)]
        self._numbers: dict[float, list[Span]] = defaultdict(list)
        for span in self._spans(_NUMERAL):
            self._numbers[float(span.of(source).replace(",", ""))].append(span)

    def clues(self, reply: str, leaves: list[Field]) -> list[_Clue]:
        """Return a clue for each of an item's values that the piece has."""
        found = []
        for leaf in leaves:
            value = json.loads(written := reply[leaf.start : leaf.end])
            if isinstance(value, str):
                spans = self._find(value)
                is_copied = bool(spans) and (value in self._quotes or len(value.split()) > 1)
                found.append(_Clue(leaf.path, value, spans or self._find_by_words(value), is_copied))
            elif type(value) in (int, float):
                found.append(_Clue(leaf.path, value, self._numbers.get(abs(float(written)), []), False))
        return [clue for clue in found if clue.spans]

    def nearest(self, clue: _Clue, anchor: Span) -> tuple[int, Span]:
        """Return the distance from an anchor to the nearest occurrence of a value, and that occurrence."""

        def distance(span: Span) -> int:
            start, end = min(span.end, anchor.end), max(span.start, anchor.start)
            if span == anchor or start > end:
                return -(span == anchor)
            breaks = bisect_left(self._breaks, end) - bisect_left(self._breaks, start)
            return end - start + breaks * _BREAK_COST

        return min((distance(span), span) for span in clue.spans)

    def _find(self, value: str) -> list[Span]:
        """Find a string as whole words, or else at all. Only a quote must match in its case and spacing."""
        if value in self._quotes:
            pattern, flags = re.escape(value), re.NOFLAG
        else:
            value = value.strip()
            pattern, flags = r"\s+".join(map(re.escape, value.split())), re.IGNORECASE
        if not value:
            return []
        before = r"(?<!\w)" * bool(re.match(r"\w", value))
        after = r"(?!\w)" * bool(re.match(r"\w", value[-1]))
        return self._spans(re.compile(before + pattern + after, flags)) or self._spans(
            re.compile(pattern, flags)
        )

    def _find_by_words(self, value: str) -> list[Span]:
        """Find a reworded string by its rarest word, if the piece has more than half of its words."""
        words = re.findall(r"\w+", value)
        found = [self._spans(re.compile(rf"\b{word}\b", re.IGNORECASE)) for word in words]
        found = [spans for spans in found if spans]
        if 2 * len(found) <= len(words):
            return []
        return min(found, key=lambda spans: (len(spans), -spans[0].size))

    def _spans(self, pattern: re.Pattern[str]) -> list[Span]:
        start = self._start
        return [Span(start + found.start(), start + found.end()) for found in pattern.finditer(self._text)]
