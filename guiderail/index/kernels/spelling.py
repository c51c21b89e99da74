"""Counts the fewest tokens that spell a text, as the text goes by.

`spellings` has an entry for each token that may be under way: its node of the trie, and how many tokens
came before it. `spelled` is the count for the text so far, if a token ends here; else it is UNSURE or more.
"""

from __future__ import annotations

from guiderail.index.kernels.bits import count_below, count_bits, has
from guiderail.index.kernels.classes import utf8_length
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.tables import ASCII, NONE, UNSURE, TableFull, Tables

_LEADS = (0, 0, 0xC0, 0xE0, 0xF0)


@inlined
def child_by(t: Tables, number: int, byte: int) -> int:
    node = t.nodes[number]
    if byte < ASCII:
        return node.first + count_below(node.low, node.high, byte) if has(node.low, node.high, byte) else NONE
    for child in range(node.first + count_bits(node.low) + count_bits(node.high), node.first + node.count):
        if t.nodes[child].byte == byte:
            return child
    return NONE


@inlined
def byte_of(character: int, to_come: int) -> int:
    """Return the byte of a character's UTF-8 that has `to_come` bytes after it."""
    length = utf8_length(character)
    return (
        _LEADS[length] | character >> 6 * to_come
        if to_come == length - 1
        else 0x80 | character >> 6 * to_come & 0x3F
    )


@inlined
def add_spelling(t: Tables, node: int, before: int) -> None:
    if t.spelling_count == len(t.spellings):
        raise TableFull("spellings")
    t.spellings[t.spelling_count].node, t.spellings[t.spelling_count].before = node, before
    t.spelling_count += 1


@kernel
def spell(t: Tables, character: int, length: int) -> None:
    """Go on by the last `length` bytes of a character."""
    for to_come in range(length - 1, -1, -1):
        byte, spellings = byte_of(character, to_come), t.spellings
        add_spelling(t, 0, t.spelled)
        kept, fewest = 0, UNSURE
        for index in range(t.spelling_count):
            node, before = child_by(t, spellings[index].node, byte), spellings[index].before
            if node != NONE:
                spellings[kept].node, spellings[kept].before = node, before
                kept += 1
                if t.nodes[node].token != NONE:
                    fewest = min(fewest, before + 1)
        t.spelling_count, t.spelled = kept, fewest


@inlined
def cut(t: Tables) -> bool:
    """Let no token reach across this place. Say whether the text so far can be spelled."""
    t.spelling_count = 0
    return t.spelled < UNSURE
