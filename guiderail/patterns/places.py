"""Finds where a construct stands in a pattern. Python's parser keeps no positions, so refusals rescan."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

_CONSTRUCT = re.compile(
    r"""
      \\[0-7]{3}
    | (?P<backreference> \\[1-9] | \(\?P=[^)]*+\) )
    | \\N\{[^}]*+\}? | (?P<property> \\[pP] (?: \{[^}]*+\} | [A-Z] ) ) | \\.
    | (?P<class> \[\^?+\]?+ (?: \\. | [^\]\\] )*+ \]? )
    | \(\?\# (?: \\. | [^)\\] )*+ \)?
    | (?P<conditional> \(\?\([^)]*+\) )
    | (?P<atomic> \(\?> )
    | (?P<lookbehind> \(\?<[=!] )
    | (?P<flags> \(\? (?P<on>[a-zA-Z]++) \) )
    | (?P<group> \( (?: \? (?P<scope_on>[a-zA-Z]*+) (?: -(?P<scope_off>[a-zA-Z]++) )? : | \? )? )
    | (?P<close> \) )
    | (?P<possessive> (?: [*+?] | \{ (?: \d++,?+\d*+ | ,\d*+ ) \} ) \+ )
    | (?P<count> \{ (?: \d++,?+\d*+ | ,\d*+ ) \} )
    | (?P<hash> \# )
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_COMMENT = re.compile(r"(?:\\.|[^\n\\])*+", re.DOTALL)
_OPENERS = {"group", "atomic", "lookbehind", "conditional"}


def constructs(pattern: str, is_verbose: bool) -> Iterator[tuple[str, re.Match[str], int]]:
    """Yield each construct's kind, its match, and the number of groups then open."""
    verbose = [is_verbose]  # for each open group
    position = 0
    while match := _CONSTRUCT.search(pattern, position):
        position = match.end()
        kind = match.lastgroup
        if kind in _OPENERS:
            turned_on, turned_off = "x" in (match["scope_on"] or ""), "x" in (match["scope_off"] or "")
            verbose.append((verbose[-1] or turned_on) and not turned_off)
        elif kind == "flags":
            verbose[-1] |= "x" in match["on"]
        elif kind == "close" and len(verbose) > 1:
            verbose.pop()
        elif kind == "hash" and verbose[-1] and (comment := _COMMENT.match(pattern, position)):
            position = comment.end()
        if kind is not None:
            yield kind, match, len(verbose) - 1


def position_of(wanted: str, number: int, pattern: str, is_verbose: bool) -> int:
    """Return where the construct of a kind stands that has `number` such before it."""
    positions = (match.start() for kind, match, _ in constructs(pattern, is_verbose) if kind == wanted)
    return next(islice(positions, number, None), 0)
