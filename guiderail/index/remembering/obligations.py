"""Checks, before any text, the marks whose values a filter may not be able to supply.

Those are *obligations*: a quote, and a container that must have two or more distinct entries. Each is
finished once, by itself. One that cannot be is cut out of the automaton, so it is never begun. The others
show how much longer than the automaton's plan a real completion can be, which a budget must allow for.
"""

from __future__ import annotations

from guiderail.automata.names import Distinct, Quoted
from guiderail.index.remembering.budget import SEAM, Surplus
from guiderail.index.remembering.filters import Filters
from guiderail.index.remembering.json_text import COMMA, QUOTE
from guiderail.index.tables import NONE


def check_obligations(filters: Filters) -> tuple[list[int], Surplus | None]:
    """Return the marks to cut out before checking again; or else the surplus, if there are obligations."""
    states, quotes = filters.states, filters.quotes
    marks = {}
    for mark, name in states.names.items():
        is_obligation = name.least > 1 if isinstance(name, Distinct) else quotes and isinstance(name, Quoted)
        if is_obligation and (handle := states.alone(mark)) != NONE:
            marks[mark] = handle
            if quotes and isinstance(name, Quoted):
                quotes.source.match(states, mark, name)
    found: dict[int, Surplus | None] = {}
    for is_quote in (True, False):
        own = [mark for mark in marks if isinstance(states.names[mark], Quoted) == is_quote]
        found |= {mark: _surplus(filters, marks[mark]) for mark in own}
        if dead := [mark for mark in own if found[mark] is None]:
            # A container may have failed only because its plan holds a smaller one that did.
            return dead if is_quote else [min(dead, key=lambda mark: states.cost(marks[mark]))], None
        if quotes and is_quote:
            for mark in own:
                quotes.room(mark)  # the walk at a quote's start is the longest, so it is made now
    return [], Surplus(*map(max, zip(*filter(None, found.values()), strict=True))) if found else None


def _surplus(filters: Filters, handle: int) -> Surplus | None:
    """Compare a state's real completion with its plan, from here and from each comma that it has."""
    states, completions = filters.states, []
    completion = filters.complete(filters.first_config(handle))
    if completion is None:
        return None
    while completion.rest is not None:
        completions.append(completion)
        completion = completion.rest
    stretch, rate, has_separators = 1.0, 0.0, completions[0].symbol != QUOTE
    for count, each in enumerate(completions):
        if count == 0 or (each.symbol == COMMA and has_separators):
            cost, more_tokens = (
                states.cost(handle),
                each.need - states.engine.need(handle) + SEAM * (count == 0),
            )
            stretch, rate = max(stretch, (len(completions) - count) / cost), max(rate, more_tokens / cost)
        handle = states.step(handle, each.symbol)
    return Surplus(stretch, rate)
