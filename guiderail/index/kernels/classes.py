"""Sets of characters: what an instruction matches, and which of those a vocabulary spells most cheaply.

A set is a sorted array of bounds, as `CharSet` keeps them. Each pair is the start of a range and the first
character after it, so `[a-cx]` is `97, 100, 120, 121`, and membership is a binary search. Sets of token ids
have the same form.

Most of the work is on ASCII, so a class also keeps its ASCII characters as bits (see `bits`), and sums up the
rest as one number, its *wide kind*. That is NO_WIDE, ALL_WIDE, or 1 more than the number of a class that has
exactly the same wide characters. MIXED_WIDE is the kind of any other set, such as a single wide character.
Two sets of the same kind, unless it is MIXED_WIDE, agree on all wide characters without a look at their
bounds.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.automata.opcodes import CLASS, OPEN, TOKEN
from guiderail.index.kernels.bits import count_bits, from_on, has, int64, only
from guiderail.index.kernels.decorators import inlined, kernel, view
from guiderail.index.tables import (
    ALL_WIDE,
    ASCII,
    DEAD,
    MIXED_WIDE,
    NO_WIDE,
    NONE,
    UNSURE,
    Tables,
    Words,
)

END = 0x110000  # This is past every code point, so a search returns it when it finds nothing.
# The smallest code point that has so many bytes after its first. A smaller one would be an overlong form.
SMALLEST_CODE_POINT = (0, 0x80, 0x800, 0x10000)
_SURROGATES, _AFTER_SURROGATES = 0xD800, 0xE000
LETTERS = 0x07FFFFFE07FFFFFE  # These are the ASCII letters, which all lie in a set's `high` word.
# So many earlier classes are searched for one with the same wide characters. A miss only costs speed.
_LOOKBACK = 32


class Characters(NamedTuple):
    """A set: its ASCII characters as bits, and a wide kind for the rest."""

    low: int
    high: int
    wide: int


NO_CHARACTERS, ALL_CHARACTERS = Characters(0, 0, NO_WIDE), Characters(-1, -1, ALL_WIDE)


@inlined
def bounds_passed(bounds: Words, character: int) -> int:
    """Return how many bounds are at or below `character`. The count is odd if the set has the character."""
    low, high = 0, len(bounds)
    while low < high:
        middle = (low + high) >> 1
        if bounds[middle] <= character:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def first_from(bounds: Words, character: int) -> int:
    """Return the set's smallest character that is not below `character`, or END if it has none."""
    passed = bounds_passed(bounds, character)
    if passed & 1:
        return character
    return int(bounds[passed]) if passed < len(bounds) else END


@view
def class_bounds(t: Tables, number: int) -> Words:
    return t.program[t.classes[number].start : t.classes[number].stop]


@view
def wide_bounds(t: Tables, wide: int) -> Words:
    """Return the bounds of the class that a positive wide kind stands for, its ASCII ones included."""
    return class_bounds(t, wide - 1)


@inlined
def characters_of(t: Tables, number: int) -> Characters:
    """Return the characters of the class with this number."""
    char_class = t.classes[number]
    return Characters(char_class.low, char_class.high, int64(char_class.wide))


@view
def named_at(t: Tables, position: int) -> Words:
    """Return the bounds of the tokens that an instruction reads by id, which only a TOKEN has."""
    is_token = t.code[position] == TOKEN
    return t.token_bounds[t.code[position + 1] if is_token else 0 : t.code[position + 2] if is_token else 0]


@inlined
def names_text(t: Tables, position: int) -> bool:
    """Return whether a TOKEN reads by id any token that is also ordinary text.

    The word before a set's bounds says so. An empty set has no such word.
    """
    start, stop = t.code[position + 1], t.code[position + 2]
    return bool(start != stop and t.token_bounds[start - 1] != 0)


@kernel
def first_matched(t: Tables, position: int, character: int) -> int:
    """Return the smallest character from `character` on that the instruction matches, or END."""
    word = int(t.code[position])
    if word >= 0:
        return word if word >= character else END
    if word in (CLASS, OPEN):
        return first_from(class_bounds(t, t.code[position + 1]), character)
    return END


@inlined
def matched(t: Tables, position: int) -> Characters:
    """Return the characters that the instruction matches, which are none unless it reads a character."""
    word = t.code[position]
    if word >= ASCII:
        return Characters(0, 0, MIXED_WIDE)
    if word >= 0:
        low, high = only(word)
        return Characters(low, high, NO_WIDE)
    if word in (CLASS, OPEN):
        return characters_of(t, t.code[position + 1])
    return NO_CHARACTERS


@inlined
def utf8_length(character: int) -> int:
    return 1 if character < 0x80 else 2 if character < 0x800 else 3 if character < 0x10000 else 4


@kernel
def _first_shared(t: Tables, position: int, others: Words, first: int, last: int) -> int:
    """Return the smallest character in `first..last` that the instruction and `others` share, or NONE.

    The two sets alternately skip ahead to each other's next character, so whole ranges are passed at once.
    """
    while True:
        character = first_matched(t, position, first)
        if character > last:
            return NONE
        first = first_from(others, character)
        if first == character:
            return character


@kernel
def cheapest_wide(t: Tables, position: int, first: int, last: int) -> tuple[int, int]:
    """Return the cost and the code point of the instruction's cheapest wide character in `first..last`.

    The cost is 1 for a character that is a token by itself, its length in bytes for one that can be spelled a
    byte at a time, and UNSURE for one that may occur only within longer tokens. If there is no such
    character, the result is DEAD and NONE.
    """
    character = _first_shared(t, position, t.whole, first, last)
    if character != NONE:
        return 1, character
    character = _first_shared(t, position, t.spellable, first, last)
    if character != NONE:
        return utf8_length(character), character
    character = _first_shared(t, position, t.possible, first, last)
    return (UNSURE if character != NONE else DEAD), character


@kernel
def cheapest(t: Tables, position: int) -> tuple[int, int]:
    """Return the cost and the code point of the cheapest character that the instruction matches.

    The instruction must read a character. Costs are as in `cheapest_wide`, and for a class the result is
    cached in its `cost` and `best`.
    """
    word = int(t.code[position])
    if word >= ASCII:
        return cheapest_wide(t, position, word, word)
    if word >= 0:
        if t.ranks[word] != NONE:  # An ASCII character has a rank only if it is a token by itself.
            return 1, word
        return (UNSURE if first_from(t.possible, word) == word else DEAD), word
    char_class = t.classes[t.code[position + 1]]
    if char_class.cost == NONE:  # This is the first use of the class.
        low, high = char_class.low, char_class.high
        for preferred in t.preferred_characters:
            if has(low, high, preferred):
                char_class.cost, char_class.best = 1, preferred
                return 1, int(preferred)
        char_class.cost, char_class.best = cheapest_wide(t, position, ASCII, END - 1)
        if char_class.cost == DEAD and _first_shared(t, position, t.possible, 0, ASCII - 1) != NONE:
            char_class.cost = UNSURE
    return char_class.cost, int(char_class.best)


@kernel
def _wide_kind(t: Tables, number: int) -> int:
    """Return a class's wide kind. The kinds of all earlier classes must already be set."""
    bounds = class_bounds(t, number)
    passed = bounds_passed(bounds, ASCII)
    wide = bounds[passed:]
    if len(wide) == 0:
        return NO_WIDE
    # A class with every wide character still has a gap for the surrogates.
    if passed & 1 and len(wide) == 3 and (wide[0], wide[1], wide[2]) == (_SURROGATES, _AFTER_SURROGATES, END):
        return ALL_WIDE
    for earlier in range(max(0, number - _LOOKBACK), number):
        if t.classes[earlier].wide == earlier + 1:  # Only the first class of each kind is compared.
            others = class_bounds(t, earlier)
            others = others[bounds_passed(others, ASCII) :]
            same = 0
            while len(others) == len(wide) and same < len(wide) and others[same] == wide[same]:
                same += 1
            if same == len(wide):
                return earlier + 1
    return number + 1


@kernel
def describe_class(t: Tables, number: int) -> None:
    """Fill in the ASCII bits, the wide kind and the breadth of a class whose `start` and `stop` are set.

    The breadth ranks classes by how much of a vocabulary they are likely to allow. It is 0 for a narrow
    class.
    """
    char_class = t.classes[number]
    low = high = 0
    for bound in class_bounds(t, number):
        if bound >= ASCII:
            break
        # Each bound flips the membership of all the characters from it on.
        from_low, from_high = from_on(bound)
        low, high = low ^ from_low, high ^ from_high
    char_class.low, char_class.high = low, high
    char_class.wide = _wide_kind(t, number)
    char_class.cost = NONE  # `cheapest` computes it on first use.
    # Only a class with several letters, or all wide characters, allows enough tokens to repay a slice.
    is_broad = count_bits(high & LETTERS) >= 6 or char_class.wide == ALL_WIDE
    char_class.breadth = count_bits(low) + count_bits(high) + (char_class.wide != NO_WIDE) if is_broad else 0


@kernel
def overlap(t: Tables, wide: int, position: int) -> tuple[bool, bool]:
    """Return whether the instruction matches any, and whether it matches all, characters of a wide kind.

    `wide` must be ALL_WIDE or a positive kind.
    """
    word, own = t.code[position], matched(t, position).wide
    if own in (NO_WIDE, ALL_WIDE) or own == wide or wide == ALL_WIDE:
        return own != NO_WIDE, own in (ALL_WIDE, wide)
    members = wide_bounds(t, wide)
    if word >= 0:
        return first_from(members, word) == word, False
    others = wide_bounds(t, own)
    any_matched, all_matched = False, True
    # Clearing the low bit starts at the beginning of a range, which may straddle the end of ASCII.
    for index in range(bounds_passed(members, ASCII) & ~1, len(members), 2):
        start, stop = max(members[index], ASCII), members[index + 1]
        passed = bounds_passed(others, start)
        any_matched |= first_from(others, start) < stop
        all_matched &= passed & 1 == 1 and others[passed] >= stop
    return any_matched, all_matched
