"""Spells the cheapest way from a position to the end of its rule, by reading the code: it makes no states.

The text is *cut*, so that no token reaches across, at places that depend on the code alone: after each
`PIECE` characters of straight code, after each so many turns of a loop, and after the first character of a
SET's member (in JSON a key's quote, where tokenizers cut too). The count between two cuts is kept in
`pieces` and added from then on, so a million characters, or members in any order, take a few sums.
"""

from __future__ import annotations

from guiderail.automata import opcodes as op
from guiderail.index.kernels.bits import int64
from guiderail.index.kernels.classes import cheapest, utf8_length
from guiderail.index.kernels.costs import (
    cheapest_member,
    is_required,
    least_iterations,
    may_take,
    member_cost,
    occurrences,
    tally,
)
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.spelling import cut, spell
from guiderail.index.kernels.validation import width
from guiderail.index.tables import DEAD, NONE, OPERAND, ROOT, UNSURE, OutOfFuel, TableFull, Tables

PIECE = 512  # a cut wastes a token at most, and this is eight of the longest that most vocabularies have
_STEPS_PER_VISIT = 16  # `fuel` counts a closure's visits, which are this much slower


@inlined
def _makes_progress(t: Tables, position: int, following: int) -> bool:
    """Whether a step makes progress: it lowers the cost, or reaches a position whose way on is known."""
    return bool(t.positions[following].cost != t.positions[position].cost or t.pieces[following].way != NONE)


@kernel
def _choose_way(t: Tables, position: int) -> int:
    code, position_info, word = t.code, t.positions[position], t.code[position]
    after = position + width(word)
    if word == op.FORK or word == op.JUMP:
        for takes_target in range(word == op.JUMP, 2):
            way = int(code[position + 1]) if takes_target else after
            there = t.positions[way]
            if (
                there.cost == position_info.cost
                and there.ticks == position_info.ticks
                and t.pieces[way].way != NONE
            ):
                return way
        return NONE
    is_known = True
    if word == op.RULE or word == op.SPEND:
        is_known = _makes_progress(t, position, after)
    elif word == op.CALL:
        is_known = _makes_progress(t, position, after) and _makes_progress(t, position, code[position + 1])
    elif word == op.LOOP or word == op.BOUND or word == op.SET:
        is_entered = word == op.BOUND or (word == op.LOOP and least_iterations(t, position) > 0)
        is_known = _makes_progress(t, position, code[position + op.EXIT])
        is_known &= not is_entered or _makes_progress(t, position, after)
    return after if is_known else NONE


@kernel
def choose_ways(t: Tables) -> None:
    """Give each fork a cheapest branch. Where both are, it takes one that cannot lead round in a circle."""
    for piece in t.pieces:
        piece.way = piece.tokens = NONE
    has_changed = True
    while has_changed:
        has_changed = False
        for position in range(len(t.code) - 1, -1, -1):
            position_info, piece = t.positions[position], t.pieces[position]
            if piece.way == NONE and position_info.region != OPERAND and position_info.cost < DEAD:
                piece.way = _choose_way(t, position)
                has_changed |= piece.way != NONE


@inlined
def _open_frame(t: Tables, depth: int, origin: int, register: int) -> int:
    """Start a frame for a call or a region, above `depth`. Return its depth."""
    if depth + 1 == len(t.frames):
        raise TableFull("frames")
    frame = t.frames[depth + 1]
    frame.origin, frame.register = origin, register
    frame.last_cut = frame.at_iteration = NONE
    return depth + 1


@kernel
def _pass_cuts(t: Tables, depth: int, position: int) -> int:
    """At a cut in straight code, add up the pieces that are known. Return where they end."""
    frame, pieces = t.frames[depth], t.pieces
    if not cut(t):
        return NONE
    if frame.last_cut != NONE:
        pieces[frame.last_cut].tokens, pieces[frame.last_cut].next = t.spelled - frame.at_cut, position
    while pieces[position].tokens != NONE:
        t.spelled += pieces[position].tokens
        position = pieces[position].next
    frame.last_cut, frame.at_cut = position, t.spelled
    return position


@kernel
def _next_iteration(t: Tables, depth: int) -> int:
    """Return the start of the loop's body, or its exit."""
    frame = t.frames[depth]
    loop, least = int(frame.origin), least_iterations(t, frame.origin)
    left = max(least - frame.register, 0)
    per_piece = -(-PIECE // max(t.positions[loop + op.LOOP_WIDTH].cost, 1))  # in a piece
    if least >= per_piece and left % per_piece == 0:
        if not cut(t):
            return NONE
        piece = t.pieces[loop + op.LEAST]  # an operand has no other use for its entry
        if frame.at_iteration != NONE:
            piece.tokens = t.spelled - frame.at_iteration
        frame.at_iteration = t.spelled
        if piece.tokens != NONE:
            t.spelled += left // per_piece * piece.tokens
            left = 0
    return loop + op.LOOP_WIDTH if left > 0 else int(t.code[loop + op.EXIT])


@kernel
def _plan_member(t: Tables, depth: int, member: int) -> int:
    """Return the first member from this one on that the SET's plan takes, or NONE."""
    code, items, frame = t.code, t.items, t.frames[depth]
    stop, seen = code[frame.origin + op.EXIT], t.item_sets[frame.register]
    while member != stop:
        while frame.passed < seen.count and items[seen.start + frame.passed].position < member:
            frame.passed += 1
        is_seen = frame.passed < seen.count and items[seen.start + frame.passed].position == member
        if not is_seen and member != frame.begun:
            if is_required(t, member) or member_cost(t, member) < frame.max_cost:
                return member
            if frame.spare > 0 and member_cost(t, member) == frame.max_cost:
                frame.spare -= 1
                return member
        member = code[member + op.NEXT_MEMBER]
    return NONE


@kernel
def _plan_set(t: Tables, depth: int, begun: int, is_in_separator: bool) -> None:
    """Plan the members that a SET lacks, in the code's order: the required, and the cheapest others."""
    code, frame = t.code, t.frames[depth]
    header, seen = int(frame.origin), int(frame.register)
    sums = t.tallies[tally(t, header, seen)]
    member = first = int(code[header + op.CHOOSER]) + 1
    frame.begun, frame.passed, frame.spare = begun, 0, sums.short - sums.required
    frame.max_cost = sums.max_cost if frame.spare > 0 else NONE
    while frame.spare > 0 and member != code[header + op.EXIT]:
        is_counted = member == begun or member_cost(t, member) < frame.max_cost
        if is_counted and not is_required(t, member) and occurrences(t, seen, member) == 0:
            frame.spare -= 1
        member = code[member + op.NEXT_MEMBER]
    frame.member = _plan_member(t, depth, first)
    if frame.member == NONE and is_in_separator:
        least, member = cheapest_member(t, header, seen), first
        while least < DEAD and not (member_cost(t, member) == least and may_take(t, header, seen, member)):
            member = code[member + op.NEXT_MEMBER]
        frame.member = member


@kernel
def _next_member(t: Tables, depth: int) -> int:
    """Start the planned member, add up those from it on that are known, and return a place in the last."""
    code, frame = t.code, t.frames[depth]
    member = int(frame.member)
    lead = code[member + op.MEMBER_WIDTH]
    frame.member = _plan_member(t, depth, code[member + op.NEXT_MEMBER])
    if lead < 0:
        frame.at_iteration = NONE
        return member + op.MEMBER_WIDTH
    spell(t, lead, utf8_length(lead))
    if not cut(t):
        return NONE
    if frame.at_iteration != NONE:  # a member's piece runs to the next one's first character
        piece = t.pieces[frame.last_member]
        piece.tokens, piece.next = t.spelled - frame.at_iteration, lead
    count = 0
    while frame.member != NONE and t.pieces[member].tokens != NONE:
        if t.pieces[member].next != code[frame.member + op.MEMBER_WIDTH]:
            break
        t.spelled += t.pieces[member].tokens
        member, count = int(frame.member), count + 1
        frame.member = _plan_member(t, depth, code[member + op.NEXT_MEMBER])
    t.fuel -= count // _STEPS_PER_VISIT
    frame.last_member, frame.at_iteration = member, t.spelled
    return member + op.MEMBER_WIDTH + 1


@kernel
def _go_on_in_region(t: Tables, depth: int, word: int) -> int:
    """Follow an instruction that opens, divides or closes the region of this frame."""
    frame = t.frames[depth]
    frame.last_cut = NONE  # what comes next depends on the register
    if word == op.LOOP or word == op.AGAIN:
        frame.register += word == op.AGAIN
        return _next_iteration(t, depth)
    if word == op.BOUND:
        return int(frame.origin) + op.LOOP_WIDTH
    if word == op.SET:
        _plan_set(t, depth, NONE, False)
    if word == op.LEAVE or frame.member == NONE:
        return int(t.code[frame.origin + op.EXIT])
    return int(frame.origin) + op.SET_WIDTH if word == op.MEMBER_END else _next_member(t, depth)


@kernel
def _open_around(t: Tables, position: int, register: int) -> int:
    """Start the frames that a position is in, and return the last one's depth."""
    depth, region = _open_frame(t, -1, NONE, 0), int(t.positions[position].region)
    if region == NONE:
        return depth
    member = region if t.code[region] == op.MEMBER else NONE
    header = region if member == NONE else int(t.positions[member].region)
    depth = _open_frame(t, depth, header, register)
    if t.code[header] == op.SET:
        _plan_set(t, depth, member, member == NONE)
    return depth


@kernel
def complete_rule(t: Tables, position: int, register: int) -> bool:
    """Spell on from a position to the end of its rule. Say whether that could be done."""
    code, positions = t.code, t.positions
    depth, steps = _open_around(t, position, register), 0
    while position != NONE and positions[position].cost < UNSURE and t.pieces[position].way != NONE:
        steps += 1
        t.fuel -= steps % _STEPS_PER_VISIT == 0
        if t.fuel < 0:
            raise OutOfFuel
        word, origin = code[position], position
        position = t.pieces[origin].way
        if word >= op.OPEN:
            character = int64(word)
            if word < 0:
                _, character = cheapest(t, origin)
            spell(t, character, utf8_length(character))
        elif word == op.TOKEN or word == op.BREAK:
            cut(t)
            t.spelled += word == op.TOKEN
        elif word == op.CALL and positions[code[origin + 1]].cost > 0:
            depth, position = _open_frame(t, depth, origin, 0), code[origin + 1]
            continue
        elif word == op.RETURN:
            if depth == 0:
                return True
            depth, origin = depth - 1, t.frames[depth].origin
            position = origin + width(op.CALL)
        elif op.MEMBER_END <= word <= op.LOOP and word != op.TICK:
            if word == op.LOOP or word == op.BOUND or word == op.SET:
                depth = _open_frame(t, depth, origin, ROOT)
            position, origin = _go_on_in_region(t, depth, word), t.frames[depth].origin
            if position != code[origin + op.EXIT]:
                continue
            depth -= 1
        if positions[origin].cost // PIECE != positions[position].cost // PIECE:
            position = _pass_cuts(t, depth, position)
    return False
