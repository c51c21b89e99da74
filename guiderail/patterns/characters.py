"""The characters that one item of a pattern matches.

`\\w` and case folding differ between Python's versions, and `re` has quirks of its own. So the shorthands
come from the running Python's `unicode` table. Where case is ignored beyond ASCII, `re` is asked: the item
is run over a string of all the characters that have another case.
"""

from __future__ import annotations

import re
from functools import cache, lru_cache
from string import ascii_letters, digits, whitespace
from typing import Any, TypeAlias

from guiderail.automata.charset import CharSet
from guiderail.patterns.stdlib import compiler, opcodes, parser
from guiderail.patterns.unicode import CASED, named_set

Member: TypeAlias = tuple[Any, Any]  # of a class: NEGATE, LITERAL, RANGE or CATEGORY, and its argument

ASCII = int(re.ASCII)
IGNORECASE = int(re.IGNORECASE)

_ASCII_SHORTHANDS = {r"\d": digits, r"\s": whitespace, r"\w": ascii_letters + digits + "_"}
# These alone match an ASCII letter from outside ASCII: dotted I, dotless i, long s and the kelvin sign.
_WIDE_CASES = {"i": "\u0130\u0131", "s": "\u017f", "k": "\u212a"}
_SHORTHANDS = {
    opcodes.CATEGORY_DIGIT: r"\d",
    opcodes.CATEGORY_NOT_DIGIT: r"\D",
    opcodes.CATEGORY_SPACE: r"\s",
    opcodes.CATEGORY_NOT_SPACE: r"\S",
    opcodes.CATEGORY_WORD: r"\w",
    opcodes.CATEGORY_NOT_WORD: r"\W",
}


@cache
def shorthand(escape: str, is_ascii: bool) -> CharSet:
    """Return the characters of `\\d`, `\\s`, `\\w` or one of their opposites."""
    if escape.isupper():
        return ~shorthand(escape.lower(), is_ascii)
    return CharSet.of(_ASCII_SHORTHANDS[escape]) if is_ascii else named_set(escape)


@cache
def cased() -> str:
    """Return the characters that have another case."""
    return "".join([chr(one) for first, last in named_set(CASED).ranges for one in range(first, last + 1)])


def _matched(item: Member, flags: int, text: str) -> set[str]:
    state = parser.State()
    state.flags = flags if flags & ASCII else flags | int(re.UNICODE)
    run = (opcodes.MAX_REPEAT, (1, opcodes.MAXREPEAT, parser.SubPattern(state, [item])))
    return set("".join(compiler.compile(parser.SubPattern(state, [run])).findall(text)))


def _ascii_cases(letters: str, flags: int) -> CharSet:
    """Return what some ASCII letters match with case ignored."""
    small = letters.lower()
    wide = [] if flags & ASCII else [cases for letter, cases in _WIDE_CASES.items() if letter in small]
    return CharSet.of(small + small.upper() + "".join(wide))


@lru_cache(maxsize=4096)
def folded_literal(code_point: int, flags: int) -> str | CharSet:
    """Return what a literal matches with case ignored."""
    character = chr(code_point)
    if character.lower() == character == character.upper():
        return character
    if character.isascii():
        return _ascii_cases(character, flags)
    return CharSet.of(_matched((opcodes.LITERAL, code_point), flags, cased()))


@lru_cache(maxsize=256)
def class_characters(kind: Any, members: tuple[Member, ...], flags: int) -> CharSet:
    """Return the characters of an `IN` item, or of a `NOT_LITERAL` given as a negated class of one."""
    ranges, shorthands = [], []
    for member, value in members:
        if member is opcodes.RANGE:
            ranges.append(value)
        elif member is opcodes.LITERAL:
            ranges.append((value, value))
        elif member is opcodes.CATEGORY:
            shorthands.append(shorthand(_SHORTHANDS[value], bool(flags & ASCII)))
        elif member is not opcodes.NEGATE:
            raise KeyError(member)
    characters = CharSet(ranges)
    is_ascii = all(last < 128 for _, last in ranges)
    if flags & IGNORECASE and is_ascii:  # A shorthand already holds every case of its letters.
        listed = "".join([chr(one) for first, last in characters.ranges for one in range(first, last + 1)])
        characters |= _ascii_cases("".join(filter(str.isalpha, listed)), flags)
    for those in shorthands:
        characters |= those
    if members[0][0] is opcodes.NEGATE:
        characters = ~characters
    if flags & IGNORECASE and not is_ascii:
        item = (kind, list(members) if kind is opcodes.IN else members[1][1])
        heeding, ignoring = _matched(item, flags & ~IGNORECASE, cased()), _matched(item, flags, cased())
        characters = (characters | CharSet.of(ignoring - heeding)) - CharSet.of(heeding - ignoring)
    return characters
