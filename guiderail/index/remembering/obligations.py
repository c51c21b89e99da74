"""Checks, before any text, the marks whose values a filter may not be able to supply.

Those are *obligations*: a quote, and a container that must have two or more distinct entries. Each is
finished once, by itself. One that cannot be is cut out of the automaton, so it is never begun. The others
give the *stretch*: how many times longer than the automaton's plan a real completion can be, in bytes.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.automata.names import Distinct, Quoted
from guiderail.index.kernels.tables import NONE
from guiderail.index.remembering.filters import Filters
from guiderail.index.remembering.json_text import COMMA, QUOTE
from guiderail.index.remembering.quotes import ANY_END


class Findings(NamedTuple):
    """The marks to cut out before checking again; or else the stretch, if there are any obligations."""

    dead: list[int]
    stretch: float | None = None


def check_obligations(filters: Filters) -> Findings:
    states, quotes = filters.states, filters.quotes
    marks = {}
    for mark, name in states.names.items():
        is_obligation = name.least > 1 if isinstance(name, Distinct) else quotes and isinstance(name, Quoted)
        if is_obligation and (handle := states.alone(mark)) != NONE:
            marks[mark] = handle
            if quotes and isinstance(name, Quoted):
                quotes.source.match(states, mark, name)
    stretches = {}
    for is_quote in (True, False):
        own = [mark for mark in marks if isinstance(states.names[mark], Quoted) == is_quote]
        stretches |= {mark: _stretch(filters, marks[mark]) for mark in own}
        if dead := [mark for mark in own if stretches[mark] is None]:
            # A container may have failed only because its plan holds a smaller one that did.
            return Findings(dead if is_quote else [min(dead, key=lambda mark: states.cost(marks[mark]))])
    for handle in marks.values():  # the walk at a quote's start is the longest, so it is made now
        if quotes and (piece := quotes.opened(handle, QUOTE)):
            quotes.followers(piece, states.step(handle, QUOTE), b"", ANY_END)
    return Findings([], max(filter(None, stretches.values()), default=None))


def _stretch(filters: Filters, handle: int) -> float | None:
    """Return the most that a state's real completion is longer than its plan: from here, or from a comma."""
    states, symbols = filters.states, []
    if (completion := filters.complete(filters.first_place(handle))) is None:
        return None
    while completion.rest is not None:
        symbols.append(completion.symbol)
        completion = completion.rest
    stretch, has_separators = 1.0, symbols[0] != QUOTE
    for count, symbol in enumerate(symbols):
        if count == 0 or (symbol == COMMA and has_separators):
            stretch = max(stretch, (len(symbols) - count) / states.cost(handle))
        handle = states.step(handle, symbol)
    return stretch
