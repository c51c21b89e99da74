"""References to a model's tokens: `<name>`, `<[7]>`, `<[7-9,12]>`, `<[^7]>` and `<[*]>`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from guiderail.automata.names import Tokens
from guiderail.syntax.grammar.source import Source, quoted

REFERENCE = r"<\[[^<>\n]*+> | <[^<>\s]++>"  # for a verbose pattern

_RANGE = re.compile(r"\s*+(\d{1,9})\s*+(?:-\s*+(\d{1,9})\s*+)?", re.ASCII)


def read_reference(source: Source, text: str, position: int, *, negated: bool = False) -> Tokens:
    if not text.startswith("<["):
        return Tokens(texts=(text,), negated=negated, pointer=_place(source, position))
    listed = text[2:].removesuffix("]>")
    if listed == "*":
        return by_id(source, (), position, negated=not negated)
    ranges = []
    for part in listed.removeprefix("^").removesuffix(",").split(","):
        found = _RANGE.fullmatch(part)
        if not found or int(found[1]) > int(found[2] or found[1]):
            advice = "write <[7]>, <[7-9,12]>, <[^7]> or <[*]>"
            raise source.error(f"the token reference {quoted(text)} is malformed", position, advice)
        ranges.append((int(found[1]), int(found[2] or found[1])))
    return by_id(source, ranges, position, negated=negated != listed.startswith("^"))


def by_id(source: Source, ranges: Iterable[tuple[int, int]], position: int, *, negated: bool) -> Tokens:
    return Tokens(ids=tuple(ranges), negated=negated, pointer=_place(source, position))


def _place(source: Source, position: int) -> str:
    return "line {}, column {}".format(*source.line_and_column(position))
