"""What a mask's computation finds out about the states that its tokens lead to."""

from __future__ import annotations

from guiderail.index.kernels.cheapest import state_cost
from guiderail.index.kernels.decorators import kernel
from guiderail.index.kernels.plans import state_need
from guiderail.index.kernels.tokens import end_token
from guiderail.index.tables import NONE, WITH_HORIZON, WITH_STATES, WITHIN_BUDGET, TableFull, Tables

_CHEAP_TO_PLAN = 64  # a plan tightens the horizon, but a long one is made only when it decides something


@kernel
def admits_state(t: Tables, handle: int, mode: int) -> bool:
    """Take note of the state after a token, and say whether the token is allowed."""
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
    """The same for the state after a token's text. The token's end seldom raises a cost, and so can wait."""
    if t.reads_tokens and (mode != WITH_HORIZON or t.is_exact):
        handle = end_token(t, handle)
    return handle != NONE and admits_state(t, handle, mode)
