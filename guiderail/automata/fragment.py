"""A rule's code, cut out of one automaton so that it can be pasted into others.

JSON's strings, numbers and formats are most of a typical schema's automaton. Pasting them gives the same
words as assembling them again, in a tenth of the time.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from guiderail.automata import opcodes as op
from guiderail.automata.automaton import HEADER, Automaton
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Expression

_POSITION_OPERANDS = {
    op.FORK: (1,),
    op.JUMP: (1,),
    op.LOOP: (op.EXIT,),
    op.BOUND: (op.EXIT,),
    op.SET: (op.EXIT, op.CHOOSER),
    op.MEMBER: (op.NEXT_MEMBER,),
}


class Fragment(NamedTuple):
    """Code that starts at position 0, and the offsets of the operands that depend on where it goes."""

    code: list[int]
    jumps: list[int]
    classes: list[tuple[CharSet, list[int]]]  # in order of first use
    calls: list[tuple[int, Expression]]


def cut_out(
    code: list[int], start: int, classes: Sequence[CharSet], called: Sequence[Expression] | None
) -> Fragment:
    """Copy `code` from `start` on. Its class and call operands are places in `classes` and `called`.

    With no `called`, its calls are of its own rules, by position.
    """
    own = code[start:]
    jumps, calls = [], []
    uses: dict[CharSet, list[int]] = {}
    position = 0
    while position < len(own):
        word = own[position]
        width = 1 if word >= 0 else op.WIDTHS[-word]
        if word in (op.CLASS, op.OPEN):
            for operand in range(position + width - 1, position, -1):  # as the assembler numbers them
                uses.setdefault(classes[own[operand]], []).append(operand)
        elif word == op.CALL and called is None:
            jumps.append(position + 1)
        elif word == op.CALL and called is not None:
            calls.append((position + 1, called[own[position + 1]]))
        for offset in _POSITION_OPERANDS.get(word, ()):
            own[position + offset] -= start
            jumps.append(position + offset)
        position += width
    return Fragment(own, jumps, list(uses.items()), calls)


def whole(automaton: Automaton) -> Fragment:
    """Return all the rules of an automaton that has been linked, and so is known to be sound."""
    data = automaton.program[HEADER.size :]
    words = list(struct.unpack(f"<{len(data) // 4}i", data))
    base = automaton.code_size + automaton.class_count
    classes = []
    for start, stop in pairwise([0, *words[automaton.code_size : base]]):
        bounds = words[base + start : base + stop]
        classes.append(
            CharSet((first, after - 1) for first, after in zip(bounds[::2], bounds[1::2], strict=True))
        )
    return cut_out(words[: automaton.code_size], 0, classes, None)
