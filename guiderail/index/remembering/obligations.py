"""Checks, before any text is written, the marks whose values a filter may be unable to supply.

Such a mark is an *obligation*: a quote, or a container that must have two or more distinct entries. For
example, an array of three unique booleans looks possible to the automaton, but can never be finished.

Each obligation is finished once, by itself. One that cannot be finished is cut out of the automaton, so that
no output ever begins it. The others show how much longer than the automaton's plan a real completion can be.
That is the `Surplus`, which a budget must allow for.
"""

from __future__ import annotations

from guiderail.automata.names import Distinct, Quoted
from guiderail.index.remembering.budget import SEAM, Surplus
from guiderail.index.remembering.filters import Filters
from guiderail.index.remembering.json_text import COMMA, QUOTE
from guiderail.index.tables import NONE

# Finding one more distinct entry counts as this much of `max_step_work`. A larger minimum than that allows is
# refused at once, as the search for its entries would take many seconds.
_WORK_AN_ENTRY = 6000


def check_obligations(filters: Filters) -> tuple[list[int], Surplus | None]:
    """Return the marks that cannot be finished, and the surplus.

    If there are such marks, the caller must cut them out and check again, and the surplus is None. It is also
    None if there are no obligations.
    """
    states, quotes, limits = filters.states, filters.quotes, filters.engine.limits
    marks = {}
    for mark, name in states.names.items():
        is_obligation = name.least > 1 if isinstance(name, Distinct) else quotes and isinstance(name, Quoted)
        if is_obligation and (handle := states.alone(mark)) != NONE:
            marks[mark] = handle
            if isinstance(name, Distinct) and name.least * _WORK_AN_ENTRY > limits.max_step_work:
                raise limits.exceeded("max_step_work", f"finding {name.least} entries that all differ")
            if quotes and isinstance(name, Quoted):
                quotes.source.match(states, mark, name)
    found: dict[int, Surplus | None] = {}
    # Quotes go first, because a container may hold quotes, and fail only because one of them does.
    for is_quote in (True, False):
        own = [mark for mark in marks if isinstance(states.names[mark], Quoted) == is_quote]
        found |= {mark: _surplus(filters, marks[mark]) for mark in own}
        if dead := [mark for mark in own if found[mark] is None]:
            # A container may have failed only because its plan holds a smaller container that failed. So only
            # the cheapest one is cut out in each round.
            return dead if is_quote else [min(dead, key=lambda mark: states.cost(marks[mark]))], None
        if quotes and is_quote:
            for mark in own:
                # The walk of the source at a quote's start is the longest one, so it is made and cached now.
                quotes.room(mark)
    return [], Surplus(*map(max, zip(*filter(None, found.values()), strict=True))) if found else None


def _surplus(filters: Filters, handle: int) -> Surplus | None:
    """Return how far a state's real completion exceeds its plan, or None if it has no completion.

    The two are compared from the start and from each comma, and the worst ratios are kept. Later entries can
    be longer than earlier ones, since the short values have been used up.
    """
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
