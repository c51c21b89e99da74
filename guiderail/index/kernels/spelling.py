"""Counts the fewest tokens that spell a text, as the text is fed in one character at a time.

This is dynamic programming over the vocabulary's trie, and the text itself is never stored. `spellings` has
an entry for each token that may be under way: the node of the trie that it has reached, and how many tokens
came before it. `spelled` is the count for the text so far if a token can end here, and otherwise it is UNSURE
or more.

For example, with the tokens `a`, `b` and `abc`, `spelled` is 1 after `a`, 2 after `ab`, and 1 after `abc`.
"""

from __future__ import annotations

from guiderail.index.kernels.bits import count_below, count_bits, has
from guiderail.index.kernels.classes import utf8_length
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.tables import ASCII, NONE, UNSURE, TableFull, Tables

# These are the fixed high bits of a character's first byte in UTF-8, indexed by the character's length.
_LEADS = (0, 0, 0xC0, 0xE0, 0xF0)


@inlined
def child_by(t: Tables, number: int, byte: int) -> int:
    """Return the child that a byte leads to from a node of the trie, or NONE."""
    node = t.nodes[number]
    # Children are in order of their bytes, so an ASCII child's index is the number of bits below its own. The
    # other children come after those, and are searched one by one.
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
    """Add a token under way to `spellings`: it has reached `node`, and `before` tokens came before it."""
    if t.spelling_count == len(t.spellings):
        raise TableFull("spellings")
    t.spellings[t.spelling_count].node, t.spellings[t.spelling_count].before = node, before
    t.spelling_count += 1


@kernel
def spell(t: Tables, character: int, length: int) -> None:
    """Append the last `length` bytes of a character to the text, and update `spellings` and `spelled`."""
    for to_come in range(length - 1, -1, -1):
        byte, spellings = byte_of(character, to_come), t.spellings
        add_spelling(t, 0, t.spelled)  # A new token may start at this byte, from the root of the trie.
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
    """Drop the tokens under way, so that none reaches across this point of the text.

    Return whether the text so far can be spelled by whole tokens.
    """
    t.spelling_count = 0
    return t.spelled < UNSURE
