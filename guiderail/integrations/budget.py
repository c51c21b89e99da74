"""How a request's limit on tokens is shared between a thought, the match and the stop token."""

from __future__ import annotations

from collections.abc import Sequence

from guiderail.errors import BudgetError
from guiderail.index.cursor import Cursor
from guiderail.index.index import Index
from guiderail.integrations.options import Options


def start_cursor(index: Index, options: Options, most: int, limit_name: str, reserved: int = 0) -> Cursor:
    """Start a request's output. The cursor has a budget only if the request asks to finish within one.

    Args:
        most: The most tokens that the engine will write. Engines count the stop token.
        limit_name: What to call that limit in an error.
        reserved: Tokens that must come before the match, such as those that end a thought.

    Raises:
        BudgetError: No match is sure to fit.
    """
    if options.finish_in_budget is False:
        return index.cursor()
    try:
        budgeted = index.cursor(most - 1 - reserved)
    except BudgetError:
        needed = index.min_tokens + 1 + reserved
        message = f"{limit_name} = {most} is too few to be sure of a whole match: {needed} would do"
        raise BudgetError(message, needed=needed) from None
    return budgeted if options.finish_in_budget else index.cursor()


def closing_due(marker: Sequence[int], output: Sequence[int], spare: int, drafts: int) -> Sequence[int]:
    """Return the tokens that must come next to end a thought in time, or none if it may go on.

    Args:
        marker: The tokens that end a thought.
        output: The tokens written so far. If they end with a part of the marker, only the rest is returned.
        spare: The tokens that remain, less those of the shortest match and its stop token.
        drafts: How many tokens the engine speculates on, so that one more step may write this many and one.
    """
    if spare - (drafts + 1) >= len(marker):
        return ()
    tail = list(output[-len(marker) :])
    done = next((n for n in range(len(marker) - 1, 0, -1) if tail[-n:] == list(marker[:n])), 0)
    return marker[done:]
