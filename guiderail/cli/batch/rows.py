"""The input's rows, from CSV as spreadsheets save it or from JSON Lines. Only one row is held at a time.

A CSV's header is its first row that has the wanted columns, under any usual separator. That one rule finds
the separator, and passes over a title. The whole file is read once before any work, so a fault is found
early.
"""

from __future__ import annotations

import csv
import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import Any

from guiderail.cli.terminal import note
from guiderail.service.exits import InputError

Row = dict[str, Any]

JSON_LINES = (".jsonl", ".ndjson", ".json")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # in a file of one column, a comma is text
_HEADER_WITHIN = 50  # rows
_LONGEST_CELL = 2**24


class Line(Row):
    """A row of JSON Lines, and its `text`, whose numbers may have more digits than a float."""

    def __init__(self, row: Row, text: str) -> None:
        super().__init__(row)
        self.text = text


def unused(name: str, taken: Collection[str]) -> str:
    return next(each for n in count(1) if (each := name if n == 1 else f"{name}_{n}") not in taken)


def matching(wanted: str, columns: Collection[str]) -> list[str]:
    """Return the columns of that name or, failing those, the ones that differ only in case and spaces."""
    alike = [each for each in columns if each.casefold().split() == wanted.casefold().split()]
    return [each for each in alike if each == wanted] or alike


class Rows:
    """Raises `InputError` for a file that is malformed, or lacks a `wanted` column.

    Attributes:
        columns: Every column, in order.
        separator: The CSV's own, or a comma.
    """

    def __init__(self, path: Path, encoding: str, wanted: Collection[str]) -> None:
        if path.suffix.lower() in _WORKBOOKS:
            raise InputError(f"{path} is a workbook: save its sheet as CSV")
        if not path.is_file():
            raise InputError(f"{path} is not a file" if path.exists() else f"there is no file {path}")
        self.path, self._encoding = path, encoding
        self.columns: list[str] = []
        self.separator, self.total, self._is_padded = ",", 0, True
        first = next((line.lstrip() for line in self._lines() if line.strip()), None)
        if first is None:
            raise InputError(f"{path} is empty")
        self._is_json = path.suffix.lower() in JSON_LINES or first.startswith('{"')
        if self._is_json:
            self._survey_objects(wanted)
        else:
            self._survey_table(wanted)

    def __iter__(self) -> Iterator[Row]:
        if self._is_json:
            return self._objects()
        padding = [""] * len(self.columns)
        return (dict(zip(self.columns, cells + padding, strict=False)) for _, cells in self._body())

    def _lines(self) -> Iterator[str]:
        advice = "save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16"
        try:
            with self.path.open(encoding=self._encoding, errors="surrogateescape", newline="") as file:
                for number, line in enumerate(file, 1):
                    if "\0" in line:
                        raise InputError(f"{self.path}, line {number}, has a NUL: remove it, or {advice}")
                    if line.encode(errors="ignore") != line.encode(errors="replace"):
                        raise InputError(f"{self.path}, line {number}, is not {self._encoding}: {advice}")
                    yield line.lstrip("\ufeff")
        except UnicodeError as error:
            raise InputError(f"{self.path} is not {self._encoding} ({error}): {advice}") from None
        except LookupError:
            raise InputError(f"--encoding {self._encoding} is no encoding that Python knows") from None
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from None

    def _require(self, wanted: Collection[str], columns: Collection[str]) -> None:
        for name in wanted:
            found = matching(name, columns)
            if len(found) > 1:
                raise InputError(f"{self.path} has {len(found)} columns named {name!r}: rename all but one")
            if not found:
                listed = ", ".join(repr(each[:40]) for each in islice(columns, 40))
                advice = "For a brace that names no column, write {{ or }}"
                raise InputError(f"{self.path} has no column {name!r}; it has {listed}. {advice}")

    def _survey_objects(self, wanted: Collection[str]) -> None:
        columns: dict[str, None] = {}
        for row in self._objects():
            columns |= dict.fromkeys(row)
            self.total += 1
        self.columns = [*columns]
        self._require(wanted, columns)

    def _objects(self) -> Iterator[Row]:
        for number, line in enumerate(self._lines(), 1):
            if not line.strip():
                continue
            place = f"{self.path}, line {number},"
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise InputError(
                    f"{place} is not JSON ({cause}): each line must be one whole object"
                ) from None
            if not isinstance(row, dict):
                raise InputError(f"{place} is not a JSON object: each line must be one")
            yield Line(row, line.strip())

    def _survey_table(self, wanted: Collection[str]) -> None:
        header = self._find_header(wanted)
        self._require(wanted, header)
        width = _filled(header)
        for number, cells in self._body():
            self.total, width = self.total + 1, max(width, _filled(cells))
            if width > len(header):
                raise InputError(
                    f"{self.path}, line {number}, has {width} cells and the header has {len(header)}: "
                    f"put a cell that holds {self._separator!r} in double quotes"
                )
        for place, name in enumerate(header[:width], 1):
            is_named = name and name not in self.columns
            self.columns.append(
                name if is_named else unused(name or f"column_{place}", header + self.columns)
            )

    def _find_header(self, wanted: Collection[str]) -> list[str]:
        """If no row has the wanted columns, return the one that looks most like a header."""
        found = []
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                widest = 0  # a header has more names than any title above it, and no data row has
                for skipped, (number, cells) in enumerate(islice(self._records(separator), _HEADER_WITHIN)):
                    names = [cell.strip() for cell in cells]
                    if (width := sum(map(bool, names))) > widest:
                        has_all = all(matching(name, names) for name in wanted)
                        rank = has_all, min(width, 2), -number, len(names)
                        found.append((rank, separator, number, skipped, names))
                        widest = width
        if not found:
            raise InputError(f"{self.path} has no header that can be read: look for a stray double quote")
        (is_found, *_), self.separator, self._header_line, skipped, header = max(found, key=lambda f: f[0])
        self._separator = self.separator if len(header) > 1 else _NO_SEPARATOR
        line = next(islice(self._lines(), self._header_line - 1, None))
        self._is_padded = f"{self.separator} " in line
        if skipped and is_found:
            note(f"The header of {self.path} is in line {self._header_line}; what is above it is left out.")
        return header

    def _body(self) -> Iterator[tuple[int, list[str]]]:
        try:
            yield from self._records(self._separator, self._header_line)
        except csv.Error as error:
            raise InputError(f"{self.path}, {error}") from None

    def _records(self, separator: str, first_line: int = 0) -> Iterator[tuple[int, list[str]]]:
        """Yield each row after the one at `first_line` that is not empty, and the line that it starts in."""
        csv.field_size_limit(_LONGEST_CELL)
        lines = islice(self._lines(), before := max(first_line - 1, 0), None)
        reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=self._is_padded)
        start = before + 1
        try:
            for cells in reader:
                if start > first_line and _filled(cells):
                    yield start, cells
                start = before + reader.line_num + 1
        except csv.Error as error:
            advice = 'a cell that starts with " must end with one, and any inside it are doubled'
            raise csv.Error(f"line {start}, is not CSV ({error}): {advice}") from None


def _filled(cells: list[str]) -> int:
    """Count the cells up to the last that is not blank."""
    return max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)
