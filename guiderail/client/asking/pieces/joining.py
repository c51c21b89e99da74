"""Writes the merged items as one reply, with every path and offset changed to those of the whole."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from guiderail.client.asking.fields import Path, dotted
from guiderail.client.asking.lists import ListShape
from guiderail.client.asking.pieces.placing import Item, Reading
from guiderail.client.results import Result
from guiderail.constraints.quote import Quote


class Joined(NamedTuple):
    """A reply, the confidence in each of its values, and its quotes in order. Both are keyed by path."""

    result: Result
    chances: dict[Path, float]
    quotes: dict[Path, Quote]


def join(
    items: Sequence[Item],
    readings: Sequence[Reading],
    shape: ListShape,
    score: Callable[[Result], dict[Path, float]],
) -> Joined:
    """`score` gives the confidence in each value of one piece's reply."""
    chances_in = cache(lambda reading: score(reading.result))
    chances, quotes, overruled = {}, dict[Path, Quote](), []
    for number, item in enumerate(items):
        result, old, new = item.reading.result, item.field.path, (*shape.path, number)
        own = chances_in(item.reading)
        for leaf in item.field.leaves():
            if leaf.path in own:
                chances[(*new, *leaf.path[len(old) :])] = own[leaf.path]
        quotes |= {(*new, *path[len(old) :]): quote for path, quote in _quotes_of(item, shape).items()}
        overruled += [
            replace(each, path=dotted(new) + each.path.removeprefix(dotted(old)))
            for each in result.overruled
            if f"{each.path}.".startswith(f"{dotted(old)}.")
        ]
    if not items:  # the one value is the empty list, which every piece has to be right about
        chances[shape.path] = math.prod(chances_in(each).get(shape.path, 1.0) for each in readings)
    results = [each.result for each in sorted(readings, key=lambda reading: reading.piece)]
    overruled += [each for result in results for each in result.overruled if each.path == dotted(shape.path)]
    whole = replace(
        results[0],
        text=shape.written([item.text for item in items]),
        token_ids=[],
        scores=[],
        reasoning="\n\n".join(each.reasoning for each in results if each.reasoning),
        reasoning_token_ids=[],
        reasoning_scores=[],
        reasoning_cut=any(each.reasoning_cut for each in results),
        budget_narrowed=any(each.budget_narrowed for each in results),
        quotes=[*quotes.values()],
        overruled=overruled,
    )
    return Joined(whole, chances, quotes)


def _quotes_of(item: Item, shape: ListShape) -> dict[Path, Quote]:
    """Return an item's quotes, each at the occurrence that belongs to this item."""
    result, start = item.reading.result, item.reading.piece.start
    placed = {str(quote): start + (quote.start or 0) for quote in result.quotes}
    quotes = {}
    for leaf in item.field.leaves():
        # A key can be a quote too. It has no path of its own, so it is given one below its value's.
        for depth, step in enumerate(leaf.path):
            if depth >= len(item.field.path) and isinstance(step, str) and step in placed:
                quotes[(*leaf.path[: depth + 1], -1)] = Quote.at(step, placed[step])
        value = json.loads(result.text[leaf.start : leaf.end])
        if isinstance(value, str) and value in placed and shape.may_be_quote(leaf.path):
            place = item.places.get(leaf.path)
            quotes[leaf.path] = Quote.at(value, place.start if place else placed[value])
    return quotes
