"""Short, readable spellings of character sets and tokens."""

from __future__ import annotations

import re

from guiderail.automata.charset import ANY_CHARACTER, CharSet
from guiderail.patterns.characters import shorthand

_MOST_RANGES = 12
_RUN = re.compile("[0-9A-Za-z]+|.")


def describe_token(token: bytes) -> str:
    """Return a token in quotes, or as Python spells bytes if it is not whole characters."""
    try:
        return repr(token.decode())
    except UnicodeDecodeError:
        return repr(token)


def describe_characters(characters: CharSet) -> str:
    """Return a set as a regex would spell it, or as its start and `...` if that is long."""
    ranges = characters.ranges
    if len(ranges) == 1 and ranges[0][0] == ranges[0][1]:
        return repr(chr(ranges[0][0]))
    if characters == ANY_CHARACTER:
        return "any character"
    members, others = _members(characters), _members(~characters)
    if len(members) == 1 and members[0] in (r"\w", r"\W", r"\d", r"\s"):
        return members[0]
    opening, shown = ("[^", others) if len(others) < len(members) else ("[", members)
    return opening + "".join(shown[:_MOST_RANGES]) + "..." * (len(shown) > _MOST_RANGES) + "]"


def _members(characters: CharSet) -> list[str]:
    members = []
    if len(characters.ranges) > 8:  # each shorthand has more
        for escape in (r"\w", r"\W", r"\d", r"\s"):
            if not shorthand(escape, False) - characters:
                members.append(escape)
                characters -= shorthand(escape, False)
    for first, last in characters.ranges:
        is_short = last < 0x7F and first >= 0x20 and last - first < 30  # then punctuation is spelled out
        runs = (
            _RUN.findall("".join(map(chr, range(first, last + 1)))) if is_short else [chr(first) + chr(last)]
        )
        members.append("".join(_span(ord(run[0]), ord(run[-1])) for run in runs))
    return members


def _span(first: int, last: int) -> str:
    return _escaped(first) + "-" * (last > first + 1) + _escaped(last) * (last > first)


def _escaped(code_point: int) -> str:
    character = chr(code_point)
    return "\\" + character if character in "[]^-\\" else repr(character)[1:-1]
