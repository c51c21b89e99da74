"""What patterns need of Unicode: the properties that `\\p{...}` names, and case folding.

General categories come from the running Python's tables, like `\\w`. It has none for scripts and binary
properties, so those are the `regex` package's.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from functools import cache, lru_cache

import regex

from guiderail.automata.charset import CharSet
from guiderail.patterns.characters import cased
from guiderail.patterns.unicode import all_code_points, named_set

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
_NAME = re.compile(r"[\w =:&.-]{1,80}", re.ASCII)

MOST_PROPERTIES = 32  # in one pattern, as each scans all of Unicode
PROPERTY_ADVICE = "write a category such as Lu, a script such as Greek, or a property such as Emoji"


@lru_cache(maxsize=512)
def property_set(name: str) -> CharSet | None:
    """Return the characters that have a property, or None if it is not known."""
    short = name.removeprefix("General_Category=").removeprefix("gc=")
    if (short := _LONG_NAMES.get(short, short)) in _LONG_NAMES.values():
        return named_set(short)
    try:
        runs = regex.finditer(rf"\p{{{name}}}+", all_code_points()) if _NAME.fullmatch(name) else None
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
    for character in cased():
        by_fold.setdefault(character.casefold(), []).append(ord(character))
    fellows = {letter: group for group in by_fold.values() if len(group) > 1 for letter in group}
    return sorted(fellows), fellows
