"""The characters that one item of a pattern matches.

`\\w` and case folding differ between Python's versions, and `re` has quirks of its own, so no table is
kept: `re` is asked, by running the item over a string of the characters in doubt. The first `\\w` scans
four planes of Unicode; the other thirteen hold no letter, digit or space.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from string import ascii_letters
from typing import Any, TypeAlias

from guiderail.automata.charset import FIRST_SURROGATE, LAST_SURROGATE, CharSet
from guiderail.patterns.stdlib import compiler, opcodes, parser

Member: TypeAlias = tuple[Any, Any]  # of a class: NEGATE, LITERAL, RANGE or CATEGORY, and its argument

ASCII = int(re.ASCII)
IGNORECASE = int(re.IGNORECASE)

_PLANE = 0x10000
_PLANES_SCANNED = {r"\s": 1, r"\d": 2, r"\w": 4}
_CASED_PLANES = 2
_FOLDING_WITH_ASCII = ascii_letters + "\u0130\u0131\u017f\u212a"  # dotted I, dotless i, long s, kelvin
_SHORTHANDS = {
    opcodes.CATEGORY_DIGIT: r"\d",
    opcodes.CATEGORY_NOT_DIGIT: r"\D",
    opcodes.CATEGORY_SPACE: r"\s",
    opcodes.CATEGORY_NOT_SPACE: r"\S",
    opcodes.CATEGORY_WORD: r"\w",
    opcodes.CATEGORY_NOT_WORD: r"\W",
}


def code_points(planes: int) -> str:
    """Return the string whose nth character is code point n, with NUL for each surrogate."""
    size = planes * _PLANE
    utf32 = bytearray(4 * size)
    utf32[0::4] = bytes(range(256)) * (size // 256)
    utf32[1::4] = b"".join([bytes([byte]) * 256 for byte in range(256)]) * planes
    utf32[2::4] = b"".join([bytes([plane]) * _PLANE for plane in range(planes)])
    utf32[4 * FIRST_SURROGATE : 4 * (LAST_SURROGATE + 1)] = bytes(4 * (LAST_SURROGATE + 1 - FIRST_SURROGATE))
    return utf32.decode("utf-32-le")


@cache
def shorthand(escape: str, is_ascii: bool) -> CharSet:
    """Return the characters of `\\d`, `\\s`, `\\w` or one of their opposites."""
    if escape.isupper():
        return ~shorthand(escape.lower(), is_ascii)
    text = bytes(range(128)).decode() if is_ascii else code_points(_PLANES_SCANNED[escape])
    runs = re.finditer(f"{escape}{escape}*", text, ASCII if is_ascii else 0)  # `+` would scan more slowly
    return CharSet((run.start(), run.end() - 1) for run in runs)


@cache
def _cased() -> str:
    """Return the characters that have another case."""
    text = code_points(_CASED_PLANES)
    pieces = [text]
    for size in (2048, 64, 1):
        cut = (piece[start : start + size] for piece in pieces for start in range(0, len(piece), size))
        pieces = [piece for piece in cut if piece.lower() != piece or piece.upper() != piece]
    return "".join(pieces)


def _matched(item: Member, flags: int, text: str) -> set[str]:
    state = parser.State()
    state.flags = flags if flags & ASCII else flags | int(re.UNICODE)
    run = (opcodes.MAX_REPEAT, (1, opcodes.MAXREPEAT, parser.SubPattern(state, [item])))
    return set("".join(compiler.compile(parser.SubPattern(state, [run])).findall(text)))


def _fold(characters: CharSet, item: Member, members: Sequence[Member], flags: int) -> CharSet:
    """Return what `item` matches with case ignored. With case heeded, it matches `characters`."""
    is_ascii = all(
        kind is opcodes.NEGATE
        or (kind is opcodes.LITERAL and value < 128)
        or (kind is opcodes.RANGE and value[1] < 128)
        for kind, value in members
    )
    doubtful = _FOLDING_WITH_ASCII if is_ascii else _cased()
    heeding, ignoring = _matched(item, flags & ~IGNORECASE, doubtful), _matched(item, flags, doubtful)
    if gained := ignoring - heeding:
        characters |= CharSet.of(gained)
    if lost := heeding - ignoring:
        characters -= CharSet.of(lost)
    return characters


@lru_cache(maxsize=4096)
def folded_literal(code_point: int, flags: int) -> str | CharSet:
    """Return what a literal matches with case ignored."""
    character = chr(code_point)
    if character.lower() == character == character.upper():
        return character
    item = (opcodes.LITERAL, code_point)
    return CharSet.of(_matched(item, flags, _FOLDING_WITH_ASCII if code_point < 128 else _cased()))


@lru_cache(maxsize=256)
def class_characters(kind: Any, members: tuple[Member, ...], flags: int) -> CharSet:
    """Return the characters of an `IN` item, or of a `NOT_LITERAL` given as a negated class of one."""
    if len(members) == 1 and members[0][0] is opcodes.CATEGORY:
        return shorthand(_SHORTHANDS[members[0][1]], bool(flags & ASCII))
    ranges = []
    for member, value in members:
        if member is opcodes.RANGE:
            ranges.append(value)
        elif member is opcodes.LITERAL:
            ranges.append((value, value))
        elif member is opcodes.CATEGORY:
            ranges += shorthand(_SHORTHANDS[value], bool(flags & ASCII)).ranges
        elif member is not opcodes.NEGATE:
            raise KeyError(member)
    characters = ~CharSet(ranges) if members[0][0] is opcodes.NEGATE else CharSet(ranges)
    if flags & IGNORECASE:
        item = (kind, list(members) if kind is opcodes.IN else members[1][1])
        return _fold(characters, item, members, flags)
    return characters
