"""The rows of a text file: CSV as spreadsheets save it, or JSON Lines. Only one row is held at a time."""

from __future__ import annotations

import csv
import hashlib
import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from guiderail.cli.batch.cells import LONGEST_CELL
from guiderail.cli.batch.rows.base import Line, Row, Rows
from guiderail.cli.batch.rows.header import Header, Record, column_names, possible_headers, require_columns
from guiderail.cli.terminal import note
from guiderail.service.exits import InputError

_JSON_LINES = (".jsonl", ".ndjson", ".json")
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # in a file of one column, a comma is text


class TextRows(Rows):
    def __init__(self, path: Path, wanted: Collection[str], encoding: str) -> None:
        self.path, self._encoding = path, encoding
        self.total, self._is_padded = 0, True
        first = next((line.lstrip() for line in self._lines() if line.strip()), None)
        if first is None:
            raise InputError(f"{path} is empty")
        self._is_json = path.suffix.lower() in _JSON_LINES or first.startswith('{"')
        if self._is_json:
            self._survey_objects(wanted)
        else:
            self._survey_table(wanted)

    def __iter__(self) -> Iterator[Row]:
        if self._is_json:
            return self._objects()
        padding = [""] * len(self.columns)
        return (dict(zip(self.columns, cells + padding, strict=False)) for _, cells in self._body())

    def digest(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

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

    def _survey_objects(self, wanted: Collection[str]) -> None:
        columns: dict[str, None] = {}
        for row in self._objects():
            columns |= dict.fromkeys(row)
            self.total += 1
        self.columns = [*columns]
        require_columns(str(self.path), wanted, columns)

    def _objects(self) -> Iterator[Row]:
        for number, line in enumerate(self._lines(), 1):
            if not line.strip():
                continue
            place = f"{self.path}, line {number},"
            if line.lstrip().startswith("["):
                advice = "write one object on each line, as jq -c '.[]' does"
                raise InputError(f"{place} starts a JSON array, and batch reads JSON Lines: {advice}")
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
        require_columns(str(self.path), wanted, header)
        width = _filled(header)
        for number, cells in self._body():
            self.total, width = self.total + 1, max(width, _filled(cells))
            if width > len(header):
                raise InputError(
                    f"{self.path}, line {number}, has {width} cells and the header has {len(header)}: "
                    f"put a cell that holds {self._separator!r} in double quotes"
                )
        self.columns = column_names(header)[:width]

    def _find_header(self, wanted: Collection[str]) -> list[str]:
        """Try each separator. If no row has the wanted columns, return the one most like a header."""
        found: list[tuple[Header, str]] = []
        for separator in _SEPARATORS:
            with suppress(csv.Error):  # under the wrong separator, a file's quotes may make no sense
                for header in possible_headers(self._records(separator), wanted):
                    found.append((header, separator))
        if not found:
            raise InputError(f"{self.path} has no header that can be read: look for a stray double quote")
        header, self.separator = max(found, key=lambda each: each[0].rank())
        self._header_line = header.number
        self._separator = self.separator if len(header.names) > 1 else _NO_SEPARATOR
        line = next(islice(self._lines(), header.number - 1, None))
        self._is_padded = f"{self.separator} " in line
        if header.rows_above and header.has_wanted:
            note(f"The header of {self.path} is in line {header.number}; what is above it is left out.")
        return header.names

    def _body(self) -> Iterator[Record]:
        try:
            records = self._records(self._separator, self._header_line)
            yield from ((number, cells) for number, cells in records if _filled(cells))
        except csv.Error as error:
            raise InputError(f"{self.path}, {error}") from None

    def _records(self, separator: str, first_line: int = 0) -> Iterator[Record]:
        """Yield each row after the one at `first_line`, and the line that it starts in."""
        csv.field_size_limit(LONGEST_CELL)
        lines = islice(self._lines(), before := max(first_line - 1, 0), None)
        reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=self._is_padded)
        start = before + 1
        try:
            for cells in reader:
                if start > first_line:
                    yield start, cells
                start = before + reader.line_num + 1
        except csv.Error as error:
            advice = 'a cell that starts with " must end with one, and any inside it are doubled'
            raise csv.Error(f"line {start}, is not CSV ({error}): {advice}") from None


def _filled(cells: list[str]) -> int:
    """Count the cells up to the last that is not blank."""
    return max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)
