"""GBNF's strings and classes.

The dialects part on `\\x`: llama.cpp takes two hex digits after it, and xgrammar all that follow. A literal
in which that matters is read both ways. The one reading that makes sense is taken, or else that of the
dialect which the rest of the grammar shows. Failing both, it is refused.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from guiderail.automata.charset import FIRST_SURROGATE, LAST_SURROGATE, MAX_CODE_POINT, CharSet
from guiderail.errors import ConstraintError
from guiderail.syntax.grammar.source import Source, quoted

_HEX = "[0-9a-fA-F]"
_SHORT, _LONG = (
    re.compile(rf"\\x{_HEX}{count}|\\u{_HEX}{{4}}|\\U{_HEX}{{8}}|\\?.", re.DOTALL) for count in ("{1,2}", "+")
)
_CONTROLS = dict(zip("nrtabfve0", "\n\r\t\a\b\f\v\x1b\0", strict=True))


class _Reading(NamedTuple):
    ranges: list[tuple[int, int]]
    is_odd: bool  # it lists a character twice, or has a dash that joins nothing


class Literals:
    """`takes_long_hex` tells the grammar's dialect, or gives None if nothing shows it."""

    def __init__(self, source: Source, takes_long_hex: Callable[[], bool | None]) -> None:
        self._source = source
        self._takes_long_hex = takes_long_hex
        self._classes: dict[str, CharSet] = {}
        self._class_characters = 0

    def string(self, text: str, position: int) -> str | None:
        """Return a quoted string's text, or None if it has a surrogate and so matches nothing."""
        if "\\" not in text:
            return text[1:-1]
        ranges = self._read(position + 1, position + len(text) - 1, is_class=False)
        if any(FIRST_SURROGATE <= code_point <= LAST_SURROGATE for code_point, _ in ranges):
            return None
        return "".join([chr(code_point) for code_point, _ in ranges])

    def characters(self, text: str, position: int) -> CharSet:
        if text not in self._classes:
            self._class_characters += len(text)
            if self._class_characters > self._source.limits.max_regex_size:
                raise self._source.exceeded("max_regex_size", "the classes' length", position)
            if named := re.match(r"\[\^?\[:[a-z]+:\]\]", self._source.text[position : position + 20]):
                raise self._source.error(f"GBNF has no class {named[0]}", position, "write its ranges")
            is_negated = text.startswith("[^")
            members = CharSet(self._read(position + 1 + is_negated, position + len(text) - 1, is_class=True))
            self._classes[text] = ~members if is_negated else members
        return self._classes[text]

    def _read(self, start: int, stop: int, *, is_class: bool) -> list[tuple[int, int]]:
        short, long = (list(pattern.finditer(self._source.text, start, stop)) for pattern in (_SHORT, _LONG))
        readings: dict[bool, _Reading] = {}
        if len(short) != len(long):
            for is_long, spellings in ((False, short), (True, long)):
                with suppress(ConstraintError):
                    readings[is_long] = self._reading(spellings, is_class)
        if not readings:
            return self._reading(short, is_class).ranges
        sensible = [is_long for is_long, reading in readings.items() if not reading.is_odd] or list(readings)
        choice = sensible[0] if len(sensible) == 1 else self._takes_long_hex()
        if choice is None:
            escape = next(one for one in long if one[0].startswith("\\x") and len(one[0]) > 4)
            advice = r"llama.cpp reads two digits and xgrammar all of them, so write \uHHHH or \UHHHHHHHH"
            raise self._source.error(f"the escape {quoted(escape[0])} is ambiguous", escape.start(), advice)
        return readings[choice].ranges

    def _reading(self, spellings: list[re.Match[str]], is_class: bool) -> _Reading:
        ranges, is_odd, place = [], False, 0
        while place < len(spellings):
            is_range = is_class and place + 2 < len(spellings) and spellings[place + 1][0] == "-"
            first, last = (self._code_point(spellings[place + step]) for step in (0, 2 * is_range))
            if last < first:
                raise self._source.error("a range runs backwards", spellings[place].start())
            is_odd |= spellings[place][0] == "-" and 0 < place < len(spellings) - 1
            ranges.append((first, last))
            place += 3 if is_range else 1
        is_odd |= any(one[1] >= other[0] for one, other in pairwise(sorted(ranges)))
        return _Reading(ranges, is_class and is_odd)

    def _code_point(self, spelling: re.Match[str]) -> int:
        text = spelling[0]
        if len(text) > 2 and int(text[2:], 16) <= MAX_CODE_POINT:
            return int(text[2:], 16)
        if len(text) == 2 and text[1] in _CONTROLS:
            return ord(_CONTROLS[text[1]])
        if len(text) == 1 or (len(text) == 2 and not text[1].isalnum()):
            return ord(text[-1])
        advice = (
            r"GBNF has \n, \r, \t and C's other controls, \xHH, \uHHHH, \UHHHHHHHH and escaped punctuation"
        )
        if text[1] in "dDsSwWpP":
            advice = "GBNF has no shorthand classes, so write ranges such as [0-9]"
        raise self._source.error(f"bad escape {quoted(text)}", spelling.start(), advice)
