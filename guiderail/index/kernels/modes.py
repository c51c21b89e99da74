"""Applies a mask's mode to the state that each token leads to.

- MASK_ONLY asks nothing about that state, so callers skip these kernels and often do not make the state.
- WITH_HORIZON raises `horizon` to the state's cost. While a request has more tokens left than the horizon,
  its budget cannot refuse any token, and the ordinary mask holds.
- WITHIN_BUDGET allows the token only if the state's need is at most `most_need`, and raises `horizon` to a
  bound on that need.
- WITH_STATES appends the state to `reached`.

A cost is quick to find and, unless costs are unsure, is an upper bound on the need. The need itself takes a
plan, which may make a state for each of its characters, so the cost is used wherever it is good enough.
"""

from __future__ import annotations

from guiderail.index.kernels.cheapest import state_cost
from guiderail.index.kernels.decorators import kernel
from guiderail.index.kernels.plans import state_need
from guiderail.index.kernels.tokens import end_token
from guiderail.index.tables import NONE, WITH_HORIZON, WITH_STATES, WITHIN_BUDGET, TableFull, Tables

# A state of at most this cost is planned even if its cost fits the budget, as that tightens the horizon. A
# longer plan is made only when it decides whether a token is allowed.
_CHEAP_TO_PLAN = 64


@kernel
def admits_state(t: Tables, handle: int, mode: int) -> bool:
    """Return whether the mode allows a token that leads to this state. Update `horizon` or `reached`."""
    if mode == WITH_STATES:
        if t.reached_count == len(t.reached):
            raise TableFull("reached")
        t.reached[t.reached_count] = handle
        t.reached_count += 1
        return True
    need = state_cost(t, handle)
    if mode == WITHIN_BUDGET and (
        need > t.most_need or t.has_unsure_costs or (need <= _CHEAP_TO_PLAN and not t.end_kinds)
    ):
        need = state_need(t, handle)
    t.horizon = max(t.horizon, need)
    return mode == WITH_HORIZON or need <= t.most_need


@kernel
def admits(t: Tables, handle: int, mode: int) -> bool:
    """Do as `admits_state` does, given the state after a token's text but before the token's end.

    The two states differ only in an automaton that reads whole tokens. The end of a token seldom raises a
    cost, so the mode WITH_HORIZON skips that step, unless `checks_token_ends` says that the end may refuse
    the token.
    """
    if t.reads_tokens and (mode != WITH_HORIZON or t.checks_token_ends):
        handle = end_token(t, handle)
    return handle != NONE and admits_state(t, handle, mode)
