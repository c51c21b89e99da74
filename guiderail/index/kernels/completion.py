"""Spells the cheapest way from a position to the end of its rule, by reading the code and building no states.

`choose_ways` picks a cheapest successor for each position once. `complete_rule` follows those like an
interpreter, with a frame in `frames` for each open call or region, and feeds the characters to `spelling`,
which counts the tokens.

To avoid spelling a long completion again for every state, the text is *cut* into pieces, and no token may
reach across a cut. The cuts depend on the code alone, so completions from different states share them:

    - after each `PIECE` characters of straight code;
    - after each run of a loop's iterations that makes up about as many characters;
    - after the first character of a SET's member. In JSON that is a key's quote, where tokenizers cut too.

The count of tokens between two cuts is kept in `pieces` and is simply added from then on. A million
characters, or members in any order, thus take a few sums. The price is that a cut may waste a token.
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

# A cut wastes at most one token, and a piece is eight times the longest token of most vocabularies.
PIECE = 512
# Fuel counts a closure's visits to positions, each of which takes as long as this many steps here.
_STEPS_PER_VISIT = 16


@inlined
def _makes_progress(t: Tables, position: int, following: int) -> bool:
    """Return whether a step is sure not to loop: it lowers the cost, or its target already has a way."""
    return bool(t.positions[following].cost != t.positions[position].cost or t.pieces[following].way != NONE)


@kernel
def _choose_way(t: Tables, position: int) -> int:
    """Return the successor to follow from a position, or NONE if no safe one is known yet.

    For a call or the start of a region, that is the next instruction, and `complete_rule` does the rest.
    """
    code, position_info, word = t.code, t.positions[position], t.code[position]
    after = position + width(word)
    if word == op.FORK or word == op.JUMP:
        # A FORK tries the next instruction (0) and then its target (1). A JUMP has only its target.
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
    """Write each live position's successor to `pieces[position].way`, and forget all counts of tokens.

    A fork takes a cheapest branch. Where both are cheapest, one may lead round in a circle that reads
    nothing, as in `(a?)*`. So a step that leaves the cost the same is chosen only once its target has a way
    of its own, and the passes repeat until no more positions get one.
    """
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
    """Start a frame above `depth` for the call or the region at `origin`, and return its depth."""
    if depth + 1 == len(t.frames):
        raise TableFull("frames")
    frame = t.frames[depth + 1]
    frame.origin, frame.register = origin, register
    frame.last_cut = frame.at_iteration = NONE
    return depth + 1


@kernel
def _pass_cuts(t: Tables, depth: int, position: int) -> int:
    """Cut the text at a position in straight code, and skip the pieces after it whose counts are known.

    This also stores the count of the piece that ends here, if the frame saw its start. Return the position
    after the skipped pieces, or NONE if the text so far cannot be spelled.
    """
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
    """Return where a LOOP's plan goes on: at its body while its minimum is not met, and then at its exit.

    Once the count of tokens for one piece of the loop is known, all its remaining pieces are added at once.
    Return NONE if the text up to a cut cannot be spelled.
    """
    frame = t.frames[depth]
    loop, least = int(frame.origin), least_iterations(t, frame.origin)
    left = max(least - frame.register, 0)
    # This is the number of iterations in a piece, rounded up.
    per_piece = -(-PIECE // max(t.positions[loop + op.LOOP_WIDTH].cost, 1))
    # Cuts are counted back from the loop's end, so they fall alike whichever iteration the plan started in.
    if least >= per_piece and left % per_piece == 0:
        if not cut(t):
            return NONE
        # An operand has no other use for its entry in `pieces`, so this one holds the loop's count.
        piece = t.pieces[loop + op.LEAST]
        if frame.at_iteration != NONE:
            piece.tokens = t.spelled - frame.at_iteration
        frame.at_iteration = t.spelled
        if piece.tokens != NONE:
            t.spelled += left // per_piece * piece.tokens
            left = 0
    return loop + op.LOOP_WIDTH if left > 0 else int(t.code[loop + op.EXIT])


@kernel
def _plan_member(t: Tables, depth: int, member: int) -> int:
    """Return the first member from this one on that the SET's plan takes, or NONE.

    Members must be asked for in the order of the code, because this advances the frame's `passed` through the
    set of seen members, and uses up its `spare`.
    """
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
    """Set up a frame to plan the members that its SET lacks, in the order of the code.

    Those are the required members, and the cheapest optional ones that reach the SET's minimum: all that cost
    less than the frame's `max_cost`, and `spare` more that cost exactly that. `begun` is the member that is
    under way, or NONE. The first planned member goes in the frame's `member`.
    """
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
    # A member must follow a separator even if the SET lacks none, so take the cheapest that may come next.
    if frame.member == NONE and is_in_separator:
        least, member = cheapest_member(t, header, seen), first
        while least < DEAD and not (member_cost(t, member) == least and may_take(t, header, seen, member)):
            member = code[member + op.NEXT_MEMBER]
        frame.member = member


@kernel
def _next_member(t: Tables, depth: int) -> int:
    """Start the SET's next planned member, and skip the members from it on whose counts are known.

    Return the position to go on from, which is in the first member not skipped, or NONE if the text so far
    cannot be spelled.
    """
    code, frame = t.code, t.frames[depth]
    member = int(frame.member)
    lead = code[member + op.MEMBER_WIDTH]
    frame.member = _plan_member(t, depth, code[member + op.NEXT_MEMBER])
    # A member that does not start with a literal character gets no cut, and is spelled in full.
    if lead < 0:
        frame.at_iteration = NONE
        return member + op.MEMBER_WIDTH
    spell(t, lead, utf8_length(lead))
    if not cut(t):
        return NONE
    # A member's piece runs through the separator to the first character of the next member. Its count is
    # therefore valid only before a member with that same first character, which `next` records.
    if frame.at_iteration != NONE:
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
    """Follow an instruction that opens, divides or closes this frame's region. Return the next position."""
    frame = t.frames[depth]
    # What comes next depends on the register, so no piece of straight code may reach across this instruction.
    frame.last_cut = NONE
    if word == op.LOOP or word == op.AGAIN:
        frame.register += word == op.AGAIN
        return _next_iteration(t, depth)
    if word == op.BOUND:
        return int(frame.origin) + op.LOOP_WIDTH  # A BOUND is as wide as a LOOP.
    if word == op.SET:
        _plan_set(t, depth, NONE, False)
    if word == op.LEAVE or frame.member == NONE:
        return int(t.code[frame.origin + op.EXIT])
    return int(frame.origin) + op.SET_WIDTH if word == op.MEMBER_END else _next_member(t, depth)


@kernel
def _open_around(t: Tables, position: int, register: int) -> int:
    """Start frames for the rule and for any region that a position is in, and return the last one's depth."""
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
    """Spell on from a position to the end of its rule, and return whether that could be done.

    It continues the text in `spellings` and `spelled`, and leaves its result there.
    """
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
            t.spelled += word == op.TOKEN  # A TOKEN takes one token, and a BREAK takes none.
        elif word == op.CALL and positions[code[origin + 1]].cost > 0:
            # Only a rule that cannot be empty is entered. For any other, the way leads past the call.
            depth, position = _open_frame(t, depth, origin, 0), code[origin + 1]
            continue
        elif word == op.RETURN:
            if depth == 0:
                return True
            depth, origin = depth - 1, t.frames[depth].origin
            position = origin + width(op.CALL)
        elif op.MEMBER_END <= word <= op.LOOP and word != op.TICK:
            # A new region's register starts as ROOT, which is both the empty set and the count 0.
            if word == op.LOOP or word == op.BOUND or word == op.SET:
                depth = _open_frame(t, depth, origin, ROOT)
            position, origin = _go_on_in_region(t, depth, word), t.frames[depth].origin
            if position != code[origin + op.EXIT]:
                continue
            depth -= 1
        # Straight code is cut where the remaining cost crosses a multiple of PIECE. That depends only on the
        # position, and not on where this completion started.
        if positions[origin].cost // PIECE != positions[position].cost // PIECE:
            position = _pass_cuts(t, depth, position)
    return False
