"""Gets `\\p{...}` past Python's parser, which does not know it.

Each property is replaced by a surrogate, which can match no text of its own, written as often as keeps every
position in the pattern.
"""

from __future__ import annotations

import re

from guiderail.automata.charset import FIRST_SURROGATE, LAST_SURROGATE, CharSet
from guiderail.errors import ConstraintError
from guiderail.patterns.places import constructs
from guiderail.patterns.properties import MOST_PROPERTIES, PROPERTY_ADVICE, property_set

_ESCAPE = re.compile(r"\\(?:([pP])(?:\{(\^?)([^}]*+)\}|([A-Z]))|.)", re.DOTALL)
_SURROGATE = re.compile(r"\\(?:u|U0000)([dD][89a-fA-F][0-9a-fA-F]{2})|([\ud800-\udfff])")


class StandIns(dict[int, tuple[CharSet, bool]]):
    """For each surrogate in use, a property's characters, and whether it is negated."""

    def __init__(self, pattern: str, is_verbose: bool) -> None:
        self.pattern = pattern
        if "\\p" not in pattern and "\\P" not in pattern:
            return
        taken = {int(digits, 16) if digits else ord(one) for digits, one in _SURROGATE.findall(pattern)}
        self._free = (one for one in range(FIRST_SURROGATE, LAST_SURROGATE + 1) if one not in taken)
        self._named: dict[str, int] = {}
        written = list(pattern)
        for kind, construct, _ in constructs(pattern, is_verbose):
            for found in (
                _ESCAPE.finditer(pattern, *construct.span()) if kind in ("class", "property") else ()
            ):
                if found[1]:
                    run = chr(self._stand_in(found)) * len(found[0])
                    written[found.start() : found.end()] = run if kind == "class" else f"[{run[2:]}]"
                    if kind == "class":
                        _refuse_range(construct, found)
        self.pattern = "".join(written)

    def _stand_in(self, found: re.Match[str]) -> int:
        if found[0] not in self._named:
            name = found[3] or found[4] or ""
            if len(self) >= MOST_PROPERTIES or (stand_in := next(self._free, None)) is None:
                raise _error(f"the regex names over {MOST_PROPERTIES} Unicode properties", found)
            if (members := property_set(name)) is None:
                raise _error(
                    f"the Unicode property {name[:40]!a} is not known", found, f": {PROPERTY_ADVICE}"
                )
            self._named[found[0]] = stand_in
            self[stand_in] = members, (found[1] == "P") != bool(found[2])
        return self._named[found[0]]


def _refuse_range(whole: re.Match[str], found: re.Match[str]) -> None:
    text, start, stop = whole.string, found.start(), found.end()
    first = whole.start() + 1 + whole[0].startswith("[^")
    ends_range = text[start - 1] == "-" and start - 1 > first and text[start - 2] != "\\"
    if ends_range or (text.startswith("-", stop) and not text.startswith("-]", stop)):
        raise _error("a Unicode property bounds a range", found, r": write the dash as \-")


def _error(fault: str, found: re.Match[str], advice: str = "") -> ConstraintError:
    return ConstraintError(f"{fault} at position {found.start()}{advice}", position=found.start())
