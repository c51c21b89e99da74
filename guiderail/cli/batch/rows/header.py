"""Finds a table's header and names its columns, in the same way for CSV and for a workbook's sheet.

The header is the first row that has the columns which the prompt names. That passes over a title, and it
also tells which separator a CSV has, and which sheet of a workbook is meant.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import count, islice
from typing import NamedTuple

from guiderail.service.exits import InputError

Record = tuple[int, list[str]]
"""A row's number in its file or sheet, and its cells."""

_HEADER_WITHIN = 50  # rows that are not empty


class Header(NamedTuple):
    """A row that may be the header.

    Attributes:
        has_wanted: Whether it has every wanted column.
        is_widest: Whether it has more names than any row above it.
        rows_above: How many rows above it are not empty.
    """

    number: int
    names: list[str]
    has_wanted: bool
    is_widest: bool
    rows_above: int

    def rank(self) -> tuple[int, ...]:
        """The header is the row of the highest rank. A lone cell may be a title, so several names beat it."""
        has_several = sum(map(bool, self.names)) > 1
        return self.has_wanted, self.is_widest, has_several, -self.number, len(self.names)


def possible_headers(records: Iterable[Record], wanted: Collection[str]) -> Iterator[Header]:
    """Yield each row that is wider than all above it, or that follows an empty row and has what is wanted.

    No other row is yielded, since a row of data may happen to hold a column's name.
    """
    widest = rows_above = 0
    follows_gap = False
    for number, cells in records:
        names = [cell.strip() for cell in cells]
        if width := sum(map(bool, names)):
            has_wanted = all(matching(name, names) for name in wanted)
            if width > widest or (follows_gap and has_wanted):
                yield Header(number, names, has_wanted, width > widest, rows_above)
            widest, rows_above = max(widest, width), rows_above + 1
            if rows_above == _HEADER_WITHIN:
                return
        follows_gap = not width


def matching(wanted: str, columns: Collection[str]) -> list[str]:
    """Return the columns of that name or, failing those, the ones that differ only in case and spaces."""
    alike = [each for each in columns if each.casefold().split() == wanted.casefold().split()]
    return [each for each in alike if each == wanted] or alike


def require_columns(place: str, wanted: Collection[str], columns: Collection[str]) -> None:
    """Raise `InputError` unless each wanted name means exactly one column. `place` names the table."""
    for name in wanted:
        found = matching(name, columns)
        if len(found) > 1:
            raise InputError(f"{place} has {len(found)} columns named {name!r}: rename all but one")
        if not found:
            advice = "For a brace that names no column, write {{ or }}"
            raise InputError(f"{place} has no column {name!r}; it has {listed(columns)}. {advice}")


def listed(names: Iterable[str]) -> str:
    return ", ".join(repr(each[:40]) for each in islice(filter(None, names), 40))


def column_names(header: list[str]) -> list[str]:
    """Give every column a name of its own. One without a name is called after its place, as `column_3`."""
    columns: dict[str, None] = {}
    taken = set(header)
    for place, name in enumerate(header, 1):
        if not name or name in columns:
            name = unused(name or f"column_{place}", taken)
            taken.add(name)
        columns[name] = None
    return [*columns]


def unused(name: str, taken: Collection[str]) -> str:
    return next(each for n in count(1) if (each := name if n == 1 else f"{name}_{n}") not in taken)
