"""How many tokens a state needs to finish, and which bytes it forces.

Each state has one planned completion: its cheapest next character, then the plan of the state after that.
Its need is the fewest tokens that spell the plan. A plan's remainder is the plan of the state reached, so
a state that needs n tokens always has a token to one that needs n - 1, in every process alike. Finishing
within a budget by such a bound is the idea of TruncProof (arXiv 2605.13076). A plan may also step by a whole
token, or by a token's end, and no longer token reaches across that.

This makes a state for each character, so an automaton with long completions uses `long_plans` instead. Where
it cannot, the need of a state that is past the same limits is its cost.
"""

from __future__ import annotations

from guiderail.automata.opcodes import BREAK
from guiderail.index.kernels.bits import count_bits, lowest
from guiderail.index.kernels.cheapest import best_character, state_cost
from guiderail.index.kernels.classes import END, utf8_length
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.long_plans import MOST_CHARACTERS, MOST_MEMBERS, has_long_plans, long_need
from guiderail.index.kernels.spelling import byte_of, child_by
from guiderail.index.kernels.steps import accepts, bytes_to_come, step
from guiderail.index.kernels.tokens import end_token, read_token
from guiderail.index.tables import (
    ASCII,
    BYTES,
    ITEM_SET_MASK,
    NAMES_TEXT,
    NO_WIDE,
    NONE,
    UNSURE,
    TableFull,
    Tables,
)


@inlined
def _find_plan(t: Tables, handle: int) -> int:
    number = int(t.item_sets[handle & ITEM_SET_MASK].plans)
    while number != NONE and t.plans[number].handle != handle:
        number = t.plans[number].sibling
    return number


@kernel
def _plan_of(t: Tables, handle: int) -> int:
    state, number = t.item_sets[handle & ITEM_SET_MASK], _find_plan(t, handle)
    if number == NONE:
        if t.plan_count == len(t.plans):
            raise TableFull("plans")
        number, plan = t.plan_count, t.plans[t.plan_count]
        plan.handle, plan.after, plan.need = handle, NONE, 0 if accepts(t, handle) else NONE
        if plan.need == NONE and min(t.largest_set, state.count) > MOST_MEMBERS and not has_long_plans(t):
            plan.need = state_cost(t, handle)
        if (
            handle > ITEM_SET_MASK and state.plans != NONE
        ):  # the row's own plan stays first: it is asked for most
            plan.sibling, t.plans[state.plans].sibling = t.plans[state.plans].sibling, number
        else:
            plan.sibling, state.plans = state.plans, number
        t.plan_count += 1
    return number


@kernel
def planned_byte(t: Tables, handle: int) -> int:
    total, _, _, character = best_character(t, handle)
    if total >= UNSURE:
        return NONE
    if character == BREAK or character >= END:
        return BREAK if character == BREAK else character - END + BYTES
    left = bytes_to_come(handle) if handle > ITEM_SET_MASK else utf8_length(character)
    if handle > ITEM_SET_MASK or t.item_sets[handle].flags & NAMES_TEXT == 0:
        return byte_of(character, left - 1)
    # A token that is also read by its id leads elsewhere than its bytes do, so it is planned whole.
    node, token = 0, NONE
    for to_come in range(left - 1, -1, -1):
        node = child_by(t, node, byte_of(character, to_come))
        if node == NONE:
            break
        token = token if t.nodes[node].token == NONE else t.nodes[node].token
    return NONE if token == NONE else token + BYTES


@inlined
def follow_plan(t: Tables, handle: int, byte: int) -> int:
    if byte >= BYTES:
        return read_token(t, handle, byte - BYTES)
    return end_token(t, handle) if byte == BREAK else NONE if byte == NONE else step(t, handle, byte)


@kernel
def _tokenize_plan(t: Tables, number: int) -> int:
    """Return a plan's need from those of the plans that it leads through."""
    plan = t.plans[number]
    if plan.after != NONE and not 0 <= plan.byte < BYTES:
        rest = t.plans[plan.after].need
        return UNSURE if rest == NONE else min(rest + (plan.byte != BREAK), UNSURE)
    need, node = UNSURE, 0
    while t.plans[number].after != NONE and 0 <= t.plans[number].byte < BYTES:
        node = child_by(t, node, t.plans[number].byte)
        if node == NONE:
            break
        number = t.plans[number].after
        if t.nodes[node].token != NONE and t.plans[number].need != NONE:
            need = min(need, t.plans[number].need + 1)
    return need


@kernel
def state_need(t: Tables, handle: int) -> int:
    """Return a number of tokens in which the state can surely finish; UNSURE or more if none is known."""
    known = _find_plan(t, handle)
    if known != NONE and t.plans[known].need != NONE:
        return int(t.plans[known].need)
    if has_long_plans(t):
        need = 0 if accepts(t, handle) else min(long_need(t, handle), state_cost(t, handle))
        t.plans[_plan_of(t, handle)].need = need
        return need
    cost = state_cost(t, handle) if handle <= ITEM_SET_MASK else best_character(t, handle).total
    if cost > MOST_CHARACTERS:
        return state_cost(t, handle)
    first = number = _plan_of(t, handle)
    length = 0
    while t.plans[number].need == NONE and length <= 4 * cost:  # each character lowers the cost
        if length == len(t.path):
            raise TableFull("path")
        t.path[length] = number
        length += 1
        plan = t.plans[number]
        if plan.after == NONE:
            plan.byte = planned_byte(t, plan.handle)
            after = follow_plan(t, plan.handle, plan.byte)
            if after == NONE:
                break
            plan.after = _plan_of(t, after)
        number = plan.after
    for index in range(length - 1, -1, -1):
        t.plans[t.path[index]].need = _tokenize_plan(t, t.path[index])
    return int(t.plans[first].need)


@kernel
def sole_byte(t: Tables, handle: int) -> int:
    """Return the one byte that the state can read, if it has no other choice and cannot end; or NONE."""
    state = t.item_sets[handle & ITEM_SET_MASK]
    count = (
        0 if handle > ITEM_SET_MASK else count_bits(state.low) + count_bits(state.high) + 2 * state.accepts
    )
    sole = lowest(state.low, state.high)
    for byte in range(ASCII, BYTES if state.wide != NO_WIDE and count < 2 else ASCII):
        if step(t, handle, byte) != NONE:
            count, sole = count + 1, byte
    return sole if count == 1 else NONE
