"""A grammar's text, which turns offsets into errors with a line and a column."""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

from guiderail.errors import ConstraintError
from guiderail.limits import Limits

_LARGEST_COUNT = 2**32 - 2  # as in a regex
_LONGEST_QUOTE = 60
_SLIPS = {  # what text most likely is where no syntax expects it
    "```": "remove the Markdown fence from around the grammar",
    "/*": "a comment starts with # and runs to the line's end",
    "(*": "a comment starts with # and runs to the line's end",
    "\\n": "write a line break itself, as the grammar seems to be escaped once too often",
    '\\"': "write the quote alone, as the grammar seems to be escaped once too often",
    "'": "strings take double quotes",
    ";": "a rule needs no mark at its end",
}
_SLIPS_BY_CATEGORY = {
    **dict.fromkeys(("Zs", "Zl", "Zp"), "write a plain space"),
    **dict.fromkeys(("Pi", "Pf"), "strings take straight double quotes"),
    "Cf": "it is invisible, so delete it",
}


def quoted(text: str) -> str:
    """Return a piece of the grammar, short and safe to show in a message."""
    return repr(text[:_LONGEST_QUOTE]) + "..." * (len(text) > _LONGEST_QUOTE)


@dataclass(frozen=True)
class Source:
    text: str
    limits: Limits

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *[found.end() for found in re.finditer("\n", self.text)]]

    def line_and_column(self, position: int) -> tuple[int, int]:
        line = bisect_right(self._line_starts, position)
        return line, position - self._line_starts[line - 1] + 1

    def error(self, fault: str, position: int, advice: str = "", limit: str | None = None) -> ConstraintError:
        position = min(position, len(self.text))
        line, column = self.line_and_column(position)
        message = f"{fault} at line {line}, column {column}{advice and ': '}{advice}"
        return ConstraintError(message, position=position, line=line, column=column, limit=limit)

    def unexpected(self, found: str, position: int, advice: str = "") -> ConstraintError:
        """Return the error for the text `found`. A character that the eye would mistake is named."""
        slips = (meaning for start, meaning in _SLIPS.items() if self.text.startswith(start, position))
        shown, advice = quoted(found), next(slips, advice)
        if len(found) == 1 and not found.isascii():
            shown = f"{unicodedata.name(found, 'character').lower()} (U+{ord(found):04X})"
            advice = _SLIPS_BY_CATEGORY.get(unicodedata.category(found), "outside quotes, write only ASCII")
        return self.error(f"unexpected {shown}", position, advice)

    def within(self, error: ConstraintError, part: str, position: int) -> ConstraintError:
        """Return the error of a schema, a regex or a construction, as that of the grammar's `part`."""
        return self.error(f"{part} is refused", position, str(error), error.limit)

    def lacks_start(self, syntax: str, name: str) -> ConstraintError:
        message = f"a {syntax} grammar starts at the rule {name!r}, and this one has no such rule"
        return ConstraintError(message, position=0, line=1, column=1)

    def exceeded(self, limit: str, what: str, position: int) -> ConstraintError:
        return self.error(str(self.limits.exceeded(limit, what)), position, limit=limit)

    def counts(self, least: str, most: str | None, position: int) -> tuple[int, int | None]:
        """Return a repeat's bounds from their digits."""
        for digits in filter(None, (least, most)):
            if len(digits) > 20 or not 0 <= int(digits) <= _LARGEST_COUNT:
                raise self.error("a repeat's count is out of range", position, f"write 0 to {_LARGEST_COUNT}")
        if most is not None and int(most) < int(least):
            raise self.error("a repeat's lower bound is above its upper bound", position)
        return int(least), None if most is None else int(most)
