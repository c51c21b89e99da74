"""Computes how many tokens a state needs to finish, and which byte it forces.

Each state has one *plan*: its cheapest next character, followed by the plan of the state after that. The
state's *need* is the fewest tokens that spell its plan. For example, if the plan is `true}` and the
vocabulary has `true` and `}` but nothing longer, the cost is 5 and the need is 2.

Another completion might take fewer tokens, but finding it would take a search. What the budget relies on is
that the remainder of a plan is the plan of the state reached. A state that needs n tokens therefore always
has a token to one that needs n - 1, and this is the same in every process. Finishing within a budget by such
a bound is the idea of TruncProof (arXiv 2605.13076).

A plan is stored as a linked list in `plans`, with a record for each byte, and plans that meet share their
remainder. A plan may also step by a whole token or by a token's end, and no longer token reaches across such
a step.

This builds a state for each character, so an automaton with long completions uses `long_plans` instead. Some
automata cannot use that module, and a very costly state of theirs simply has its cost as its need.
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
    """Return the index of the handle's record in `plans`, or NONE.

    Handles that differ only in their pending bytes share a state, whose records are chained by `sibling`.
    """
    number = int(t.item_sets[handle & ITEM_SET_MASK].plans)
    while number != NONE and t.plans[number].handle != handle:
        number = t.plans[number].sibling
    return number


@kernel
def _plan_of(t: Tables, handle: int) -> int:
    """Return the index of the handle's record in `plans`, and add the record if it is new.

    A new record's `need` is NONE unless it is known without following the plan.
    """
    state, number = t.item_sets[handle & ITEM_SET_MASK], _find_plan(t, handle)
    if number == NONE:
        if t.plan_count == len(t.plans):
            raise TableFull("plans")
        number, plan = t.plan_count, t.plans[t.plan_count]
        plan.handle, plan.after, plan.need = handle, NONE, 0 if accepts(t, handle) else NONE
        # Planning from each member of a large SET would build too many states, so the cost serves as the
        # need.
        if plan.need == NONE and min(t.largest_set, state.count) > MOST_MEMBERS and not has_long_plans(t):
            plan.need = state_cost(t, handle)
        if handle > ITEM_SET_MASK and state.plans != NONE:
            # The plan with no pending bytes is asked for most, so it stays at the front of the chain.
            plan.sibling, t.plans[state.plans].sibling = t.plans[state.plans].sibling, number
        else:
            plan.sibling, state.plans = state.plans, number
        t.plan_count += 1
    return number


@kernel
def planned_byte(t: Tables, handle: int) -> int:
    """Return the first step of the handle's plan.

    That is a byte, or BREAK for a token's end, or BYTES plus a token's id. It is NONE if no sure way is
    known.
    """
    total, _, _, character = best_character(t, handle)
    if total >= UNSURE:
        return NONE
    if character == BREAK or character >= END:
        return BREAK if character == BREAK else character - END + BYTES
    left = bytes_to_come(handle) if handle > ITEM_SET_MASK else utf8_length(character)
    if handle > ITEM_SET_MASK or t.item_sets[handle].flags & NAMES_TEXT == 0:
        return byte_of(character, left - 1)
    # A token that is also read by its id leads elsewhere than its bytes do, so this state plans a whole
    # token: the longest one that the character's bytes start with.
    node, token = 0, NONE
    for to_come in range(left - 1, -1, -1):
        node = child_by(t, node, byte_of(character, to_come))
        if node == NONE:
            break
        token = token if t.nodes[node].token == NONE else t.nodes[node].token
    return NONE if token == NONE else token + BYTES


@inlined
def follow_plan(t: Tables, handle: int, byte: int) -> int:
    """Return the handle after a step that `planned_byte` returned, or NONE."""
    if byte >= BYTES:
        return read_token(t, handle, byte - BYTES)
    return end_token(t, handle) if byte == BREAK else NONE if byte == NONE else step(t, handle, byte)


@kernel
def _tokenize_plan(t: Tables, number: int) -> int:
    """Return a plan's need, given the needs of the later records of the same plan.

    It walks the trie along the plan's bytes, tries each token on the way as the first, and takes the best.
    """
    plan = t.plans[number]
    # A step by a whole token takes one token, and a step by a token's end takes none.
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
    """Return a number of tokens in which the handle can surely finish, or UNSURE or more if none is known.

    It follows the plan until it reaches a record whose need is known, noting the records in `path`. It then
    fills in their needs from the last to the first.
    """
    known = _find_plan(t, handle)
    if known != NONE and t.plans[known].need != NONE:
        return int(t.plans[known].need)
    if has_long_plans(t):
        need = 0 if accepts(t, handle) else min(long_need(t, handle), state_cost(t, handle))
        t.plans[_plan_of(t, handle)].need = need
        return need
    # Inside a character, `state_cost` counts each missing byte. `total` is the cost of the state that the
    # character began in, so it keeps both on the same side of the limit. Past the limit, no plan is made.
    cost = state_cost(t, handle) if handle <= ITEM_SET_MASK else best_character(t, handle).total
    if cost > MOST_CHARACTERS:
        return state_cost(t, handle)
    first = number = _plan_of(t, handle)
    length = 0
    # Each character lowers the cost and has at most four bytes, which bounds the length of a plan. Only
    # with unsure costs can a plan go on for longer. It is then given up, and its states' needs are UNSURE.
    while t.plans[number].need == NONE and length <= 4 * cost:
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
    """Return the one byte that the handle can read, if it has no other choice and cannot end; or NONE."""
    state = t.item_sets[handle & ITEM_SET_MASK]
    # An accepting state counts as two choices, so that it never forces a byte.
    count = (
        0 if handle > ITEM_SET_MASK else count_bits(state.low) + count_bits(state.high) + 2 * state.accepts
    )
    sole = lowest(state.low, state.high)
    # The range is empty unless the bytes of wide characters could change the answer.
    for byte in range(ASCII, BYTES if state.wide != NO_WIDE and count < 2 else ASCII):
        if step(t, handle, byte) != NONE:
            count, sole = count + 1, byte
    return sole if count == 1 else NONE
