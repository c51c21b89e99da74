"""Checks an automaton's words, so that no later kernel can read outside a table or loop without end.

An automaton may come from disk or from the network, and compiled kernels check no bounds. Checking once, when
it is linked, keeps those tests out of the hot loops. `read_classes`, `read_structure` and `check_operands`
run in that order, and each raises `Malformed` with the rule that was broken.

They also record what the checks must work out anyway, such as the rule and the region of each position.
"""

from __future__ import annotations

from guiderail.automata import opcodes as op
from guiderail.index.kernels.classes import END, describe_class
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.tables import ASCII, DEAD, NO_WIDE, NONE, OPERAND, Malformed, Tables

# Before its code, an automaton has its format version, the number of code words and the number of classes.
HEADER_WORDS = 3


@inlined
def width(word: int) -> int:
    """Return how many words the instruction that starts with this word has, its operands included."""
    return 1 if word >= 0 else op.WIDTHS[-word]


@inlined
def is_consuming(word: int) -> bool:
    """Return whether this is a consuming instruction, at which a closure stops and which a state holds.

    Those are the instructions that read a character, a token or a token's end, and also TERMINAL_END.
    """
    return word >= op.OPEN or word == op.TOKEN or word == op.BREAK or word == op.TERMINAL_END


@kernel
def read_classes(t: Tables) -> None:
    """Check the bounds of each character class, fill in `classes`, and start `may_mix_wide`."""
    program = t.program
    # After the code comes a word for each class that says where its bounds end, and then all the bounds.
    ends = HEADER_WORDS + len(t.code)
    base = start = ends + len(t.classes)
    t.may_mix_wide, wide_kind = 0, NO_WIDE
    for number in range(len(t.classes)):
        stop = base + program[ends + number]
        if stop < start or stop > len(program) or (stop - start) & 1:
            raise Malformed("a class's bounds lie within the automaton, in pairs")
        previous = -1
        for index in range(start, stop):
            bound = program[index]
            # A bound at an odd index ends the range that `previous` starts.
            holds_surrogate = (index - start) & 1 and previous < 0xE000 and bound > 0xD800
            if bound <= previous or bound > END or holds_surrogate:
                raise Malformed("a class's bounds ascend, and span Unicode scalar values only")
            previous = bound
        t.classes[number].start, t.classes[number].stop = start, stop
        describe_class(t, number)
        if t.classes[number].wide != NO_WIDE:
            t.may_mix_wide |= wide_kind != NO_WIDE and wide_kind != t.classes[number].wide
            wide_kind = t.classes[number].wide
        start = stop
    if start != len(program):
        raise Malformed("the automaton ends with its last class")


@kernel
def _region_after(t: Tables, position: int, region: int) -> int:
    """Check that an instruction of a region is in order, and return the region of the next instruction.

    A region is named by the position of the instruction that opens it, and NONE means no region. Each member
    of a SET is a region of its own, named by its MEMBER.
    """
    code = t.code
    word = code[position]
    opener = code[region] if region != NONE else 0  # 0 is no opcode, so it equals none of those below.
    if word == op.LOOP or word == op.SET:
        if region == NONE and 0 <= code[position + op.LEAST] <= code[position + op.MOST]:
            return position
    elif word == op.BOUND:
        unit = code[position + op.UNIT]
        least = 0 if unit == op.TICKS else 1
        if region == NONE and op.TICKS <= unit <= op.CUT_TOKENS and least <= code[position + op.MOST]:
            return position
    elif (word == op.AGAIN and opener == op.LOOP) or (word == op.LEAVE and opener == op.BOUND):
        if code[region + op.EXIT] == position + 1:
            return NONE
    elif (word == op.TICK or word == op.SPEND) and opener == op.BOUND:
        if (word == op.TICK) == (code[region + op.UNIT] == op.TICKS):
            return region
    elif word == op.CHOOSE and opener == op.SET:
        if code[region + op.CHOOSER] == position and code[position + 1] == op.MEMBER:
            return region
    elif word == op.MEMBER and opener == op.SET:
        if 0 <= code[region + op.CHOOSER] < position and 0 <= code[position + op.PRESENCE] <= 3:
            return position
    elif word == op.MEMBER_END and opener == op.MEMBER and code[region + op.NEXT_MEMBER] == position + 1:
        header = int(t.positions[region].region)
        if code[header + op.EXIT] == position + 1:
            return NONE
        if code[position + 1] == op.MEMBER:
            return header
    raise Malformed("regions open and close in order")


@kernel
def read_structure(t: Tables) -> None:
    """Check that the code is a series of whole instructions, in well-formed rules and regions.

    This writes the `rule` and `region` of each position and sets its cost to DEAD. An instruction that opens
    a region is itself outside it, and the region of an operand is OPERAND. It also notes `largest_set` and
    `reads_tokens`, and finishes `may_mix_wide`.
    """
    code, positions = t.code, t.positions
    if code[len(code) - 1] != op.RETURN:
        raise Malformed("the code ends with RETURN")
    rule = region = NONE
    members = t.largest_set = t.reads_tokens = t.end_kinds = 0
    t.shortest_span = op.UNBOUNDED
    position = 0
    while position < len(code):
        word = code[position]
        if word < op.TERMINAL_END or word >= END or 0xD800 <= word < 0xE000:
            raise Malformed("each instruction is a known opcode or a character")
        if (word == op.RULE) != (rule == NONE):
            raise Malformed("RULE and RETURN alternate")
        if word == op.RULE:
            rule = position
        t.may_mix_wide |= word >= ASCII
        t.reads_tokens |= op.SPEND <= word <= op.TOKEN  # These are SPEND, BREAK and TOKEN.
        after = position + width(word)
        if after >= len(code) and word != op.RETURN:
            raise Malformed("each instruction is whole")
        for index in range(position, after):
            position_info = positions[index]
            position_info.cost, position_info.ticks, position_info.rule = DEAD, 0, rule
            position_info.region = region if index == position else OPERAND
        if word == op.RETURN:
            if region != NONE:
                raise Malformed("a region ends within its rule")
            rule = NONE
        elif word <= op.LOOP and not is_consuming(word):  # These are the instructions of regions.
            region = _region_after(t, position, region)
            members = 0 if word == op.SET else members + (word == op.MEMBER)
            t.largest_set = max(t.largest_set, members)
        position = after


@kernel
def _is_token_set(t: Tables, start: int, stop: int) -> bool:
    """Return whether `token_bounds[start:stop]` are pairs of ascending bounds within the vocabulary."""
    previous = -1
    for bound in t.token_bounds[start:stop]:
        if bound <= previous:
            return False
        previous = bound
    return (stop - start) & 1 == 0 and previous < len(t.offsets)


@kernel
def check_operands(t: Tables) -> None:
    """Check that each operand is in range and refers to the right kind of thing.

    This is a pass of its own because a jump may lead forward, and its target's rule and region must be known.
    It also notes `shortest_span` and `end_kinds`.
    """
    code, positions = t.code, t.positions
    position = 0
    while position < len(code):
        word = code[position]
        if word == op.CLASS or word == op.OPEN:
            for operand in range(position + 1, position + width(word)):
                if not 0 <= code[operand] < len(t.classes):
                    raise Malformed("each class named exists")
        elif word == op.FORK or word == op.JUMP or word == op.CALL:
            target = code[position + 1]
            if not 0 < target < len(code) or positions[target].region == OPERAND:
                raise Malformed("each target is an instruction")
            here, there = positions[position], positions[target]
            if (word == op.CALL) != (code[target] == op.RULE) or code[target] == op.MEMBER:
                raise Malformed("calls, and calls only, lead to rules")
            if word != op.CALL and (there.rule != here.rule or there.region != here.region):
                raise Malformed("a jump stays within its rule and region")
        elif word == op.TOKEN:
            start, stop = code[position + 1], code[position + 2]
            # A set that is not empty has a flag word before its bounds, so it cannot start at 0.
            if start != stop and not (
                0 < start < stop <= len(t.token_bounds) and _is_token_set(t, start, stop)
            ):
                raise Malformed("a TOKEN names tokens that exist")
        elif word == op.BOUND and code[position + op.UNIT] >= op.TOKENS:
            if code[position + op.MOST] > op.MOST_TOKENS:
                raise Malformed("a span's count fits its register")
            t.shortest_span = min(t.shortest_span, code[position + op.MOST])
        elif word == op.TERMINAL_END:
            if not (0 <= code[position + op.KIND] <= op.GREEDY_DEAD_END and code[position + op.CHARGE] >= 0):
                raise Malformed("a TERMINAL_END has a known kind, and a charge")
            t.end_kinds |= 1 << code[position + op.KIND]
        elif word == op.SET:
            chooser = code[position + op.CHOOSER]
            if not position < chooser < len(code) or code[chooser] != op.CHOOSE:
                raise Malformed("a SET names its CHOOSE")
            if positions[chooser].region != position:
                raise Malformed("a SET names its CHOOSE")
        position += width(word)
