"""What patterns need of Unicode: the properties that `\\p{...}` names, and case folding.

General categories come from the running Python's tables, like `\\w`. It has none for scripts and binary
properties, so those are the `regex` package's.
"""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect_left
from functools import cache, lru_cache
from itertools import groupby

import regex

from guiderail.automata.charset import MAX_CODE_POINT, CharSet
from guiderail.patterns.characters import code_points

_ALIASES = """
    Letter=L Cased_Letter=LC Uppercase_Letter=Lu Lowercase_Letter=Ll Titlecase_Letter=Lt Modifier_Letter=Lm
    Other_Letter=Lo Mark=M Combining_Mark=M Nonspacing_Mark=Mn Spacing_Mark=Mc Enclosing_Mark=Me Number=N
    Decimal_Number=Nd digit=Nd Letter_Number=Nl Other_Number=No Punctuation=P punct=P Connector_Punctuation=Pc
    Dash_Punctuation=Pd Open_Punctuation=Ps Close_Punctuation=Pe Initial_Punctuation=Pi Final_Punctuation=Pf
    Other_Punctuation=Po Symbol=S Math_Symbol=Sm Currency_Symbol=Sc Modifier_Symbol=Sk Other_Symbol=So
    Separator=Z Space_Separator=Zs Line_Separator=Zl Paragraph_Separator=Zp Other=C Control=Cc cntrl=Cc
    Format=Cf Surrogate=Cs Private_Use=Co Unassigned=Cn
"""
_LONG_NAMES = dict(pair.split("=") for pair in _ALIASES.split())
_PAST_CASED = 0x20000  # no later plane has letters with case
_NAME = re.compile(r"[\w =:&.-]{1,80}", re.ASCII)
_PLANES = 17

MOST_PROPERTIES = 32  # in one pattern, as each scans all of Unicode
PROPERTY_ADVICE = "write a category such as Lu, a script such as Greek, or a property such as Emoji"


@lru_cache(maxsize=512)
def property_set(name: str) -> CharSet | None:
    """Return the characters that have a property, or None if it is not known."""
    short = name.removeprefix("General_Category=").removeprefix("gc=")
    if (short := _LONG_NAMES.get(short, short)) in _LONG_NAMES.values():
        return category(short)
    try:
        runs = regex.finditer(rf"\p{{{name}}}+", code_points(_PLANES)) if _NAME.fullmatch(name) else None
    except regex.error:
        return None
    return runs and CharSet((run.start(), run.end() - 1) for run in runs)


def with_other_cases(members: CharSet) -> CharSet:
    """Return `members` and all that simple case folding holds equal to one of them."""
    bounds = members.bounds
    letters, fellows = _cased_letters()
    others = [
        (fellow, fellow)
        for start, stop in zip(bounds[::2], bounds[1::2], strict=True)
        for letter in letters[bisect_left(letters, start) : bisect_left(letters, stop)]
        for fellow in fellows[letter]
    ]
    return CharSet(members.ranges + others)


@cache
def _cased_letters() -> tuple[list[int], dict[int, list[int]]]:
    by_fold: dict[str, list[int]] = {}
    for code_point in range(_PAST_CASED):
        by_fold.setdefault(chr(code_point).casefold(), []).append(code_point)
    fellows = {letter: group for group in by_fold.values() if len(group) > 1 for letter in group}
    return sorted(fellows), fellows


@cache
def category(name: str) -> CharSet:
    prefixes = ("Lu", "Ll", "Lt") if name == "LC" else name
    return CharSet((first, last) for kind, first, last in _runs() if kind.startswith(prefixes))


@cache
def _runs() -> list[tuple[str, int, int]]:
    runs = []
    first = 0
    for kind, run in groupby(map(unicodedata.category, map(chr, range(MAX_CODE_POINT + 1)))):
        length = len(list(run))
        runs.append((kind, first, first + length - 1))
        first += length
    return runs
