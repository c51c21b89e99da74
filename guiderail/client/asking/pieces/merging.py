"""Joins the items of overlapping pieces into one list, in the source's order.

Items of different pieces are copies of one item if they come from the same place in the source, even if they
differ, as they do when a piece saw only half of it. Equal items from different places are not copies, so a
person who appears in two chapters is listed twice. Of the copies, the one that was read furthest from the
edges of its piece is kept. An item that only one of two pieces listed is kept too, unless it touches a cut
and so may be a fragment.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from guiderail.client.asking.lists import ListShape
from guiderail.client.asking.pieces.cutting import Span
from guiderail.client.asking.pieces.placing import Item, Reading, items_of

_Copies: TypeAlias = list[Item]
_WORD = re.compile(r"\w")


class Merged(NamedTuple):
    """The whole list.

    Attributes:
        equals: Every piece's items by their keys, including those that were not kept.
        broken: The span of each item that is so long that no piece held all of it.
    """

    items: list[Item]
    equals: dict[str, list[Item]]
    broken: list[Span]


def merge(readings: Sequence[Reading], shape: ListShape, source: str) -> Merged:
    readings = sorted(readings, key=lambda reading: reading.piece)
    groups: list[_Copies] = []
    open_groups: list[_Copies] = []  # those that a later piece may still add to
    order: dict[Item, tuple[int, int]] = {}
    for reading in readings:
        items, position = [*items_of(reading, shape, source)], reading.piece.start
        for item in items:  # one with no anchor stays behind the item before it
            position = item.anchor.start if item.anchor else position
            order[item] = position, len(order)
        open_groups = [
            group for group in open_groups if any(each.reading.piece.meets(reading.piece) for each in group)
        ]
        new = [[item] for item in _add_copies(items, open_groups)]
        groups += new
        open_groups += new

    kept, broken = [], []
    for group in groups:
        best = max(group, key=lambda item: (not _is_part(item, group), _margin(item, source)))
        if len(group) > 1 or not _is_fragment(best, readings, source):
            kept.append((order[best if best.anchor else group[0]], best))
        if span := _broken_span(best, group, source):
            broken.append(span)
    items = [item for _, item in sorted(kept, key=lambda each: each[0])]
    if shape.is_unique:
        firsts = {item.key: item for item in reversed(items)}
        items = [item for item in items if firsts[item.key] is item]
    equals = defaultdict(list)
    for item in order:
        equals[item.key].append(item)
    return Merged(items, equals, broken)


def _add_copies(items: list[Item], groups: list[_Copies]) -> list[Item]:
    """Add a piece's items to the groups that they are copies of, at most one to each. Return the others."""
    pairs = [
        (likeness, number, index)
        for number, item in enumerate(items)
        for index, group in enumerate(groups)
        for other in group
        if (likeness := _likeness(item, other))
    ]
    left, filled = dict(enumerate(items)), set()
    for _, number, index in sorted(pairs, key=lambda pair: pair[0], reverse=True):
        if number in left and index not in filled:
            groups[index].append(left.pop(number))
            filled.add(index)
    return [*left.values()]


def _likeness(one: Item, other: Item) -> tuple[int, ...] | None:
    """Return a score that is higher the surer it is that two items are copies, or None if they are not."""
    is_equal = one.key == other.key
    nearness = -abs(one.reach.start - other.reach.start)
    if _has_anchor_of(one, other) or _has_anchor_of(other, one):
        shared = sum(place.meets(each) for place in one.places.values() for each in other.places.values())
        return True, is_equal, shared, nearness
    # A piece that mentions something twice may list it once, and it is then placed at the first mention. So
    # it is enough that one of the pieces saw the place of the other's item. Without anchors, both must have.
    seen = one.reach.meets(other.reading.piece), other.reach.meets(one.reading.piece)
    if is_equal and (any(seen) if one.anchor and other.anchor else all(seen)):
        return False, is_equal, 0, nearness
    return None


def _has_anchor_of(one: Item, other: Item) -> bool:
    return other.anchor is not None and any(map(other.anchor.meets, one.places.values()))


def _is_part(item: Item, group: _Copies) -> bool:
    """Whether another copy has a longer text around the item's anchor, as "Ann Lee" is around "Ann"."""
    places = [place for each in group if each is not item for place in each.places.values()]
    anchor = item.anchor
    return anchor is not None and any(place.holds(anchor) and place != anchor for place in places)


def _cuts(item: Item, source: str) -> list[Span]:
    """Return the text between the item and each edge of its piece, except for the source's own two ends."""
    piece, places = item.reading.piece, item.places.values()
    if not places:
        return []
    before = Span(piece.start, min(place.start for place in places))
    after = Span(max(place.end for place in places), piece.end)
    return [before] * (piece.start > 0) + [after] * (piece.end < len(source))


def _margin(item: Item, source: str) -> float:
    """Return how many characters the model could see on the item's shorter side."""
    return min((gap.size for gap in _cuts(item, source)), default=math.inf)


def _has_words(source: str, span: Span) -> bool:
    return _WORD.search(source, span.start, span.end) is not None


def _is_fragment(item: Item, readings: Sequence[Reading], source: str) -> bool:
    """Whether an item touches a cut, and a piece that saw the text on both sides of it did not list it."""
    if (anchor := item.anchor) is None or all(_has_words(source, gap) for gap in _cuts(item, source)):
        return False
    return any(
        (piece.start == 0 or _has_words(source, Span(piece.start, anchor.start)))
        and (piece.end == len(source) or _has_words(source, Span(anchor.end, piece.end)))
        for piece in (each.piece for each in readings if each is not item.reading)
        if piece.holds(anchor)
    )


def _broken_span(best: Item, group: _Copies, source: str) -> Span | None:
    """If the best copy stops at the edge of its piece and another goes on past it, return the span of all."""
    if (anchor := best.anchor) is None:
        return None
    piece, spans = best.reading.piece, [each.anchor for each in group if each.anchor]
    is_at_start = not _has_words(source, Span(piece.start, anchor.start))
    is_at_end = not _has_words(source, Span(anchor.end, piece.end))
    for span in filter(anchor.meets, spans):
        if (is_at_start and span.start < piece.start) or (is_at_end and span.end > piece.end):
            return Span(min(each.start for each in spans), max(each.end for each in spans))
    return None
