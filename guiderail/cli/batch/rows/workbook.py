"""Reads the cells of an .xlsx workbook as text, with openpyxl.

It drives openpyxl's readers itself, as neither mode of `load_workbook` will do. The read-only mode has no
merged cells, and trusts the size that a sheet declares. The full mode makes an object for every cell of a
merged range, however large, and fails on charts, fonts and fills that it does not know. And neither tells a
formula that was never calculated from an empty cell.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils.cell import get_column_letter
from openpyxl.worksheet._reader import FORMULA_TAG, ROW_TAG, WorkSheetParser
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.xml.constants import ARC_STYLE, SHEET_MAIN_NS
from openpyxl.xml.functions import fromstring, iterparse

from guiderail.cli.batch.rows.base import ErrorCell
from guiderail.cli.batch.rows.header import listed, matching
from guiderail.cli.batch.rows.number_formats import shown
from guiderail.cli.batch.rows.packaging import SAVE_AS, damaged
from guiderail.service.exits import InputError

_MERGE_TAG = f"{{{SHEET_MAIN_NS}}}mergeCell"
# These built-in formats are the dates and times of East Asian and Thai locales, which openpyxl does not list.
_LOCAL_DATES = dict.fromkeys([*range(27, 37), *range(50, 59), *range(71, 82)], "yyyy-mm-dd hh:mm:ss")
# How a workbook spells a control character, such as a carriage return, or half of a UTF-16 pair.
_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|D[89A-F][0-9A-F]{2})_", re.IGNORECASE)


class Uncalculated(str):
    """The text of a formula whose result is not in the file."""


@dataclass
class Sheet:
    """A sheet's cells that are not blank.

    Attributes:
        rows: Each row's cells, by the row's number and then the column's. Both count from 1.
        continued: The (row, column) of each cell that is merged with the one above, and repeats its text.
    """

    name: str
    is_hidden: bool
    rows: dict[int, dict[int, str]] = field(default_factory=dict)
    continued: set[tuple[int, int]] = field(default_factory=set)

    def fill_merged(self, ranges: list[CellRange]) -> None:
        """Give a merged cell's text to each row that it spans. Across columns, it stays in the first."""
        numbers = [*self.rows]
        for merged in ranges:
            if text := self.rows.get(merged.min_row, {}).get(merged.min_col):
                start, end = bisect_left(numbers, merged.min_row + 1), bisect_right(numbers, merged.max_row)
                for number in numbers[start:end]:
                    self.rows[number][merged.min_col] = text
                    self.continued.add((number, merged.min_col))


def cell_name(row: int, column: int) -> str:
    return f"{get_column_letter(column)}{row}"


def read_sheets(path: Path, only: str | None) -> Iterator[Sheet]:
    """Yield each sheet that has cells, or just the one named `only`. Raises `InputError`."""
    with path.open("rb") as file:  # given a name, openpyxl would judge the file by its suffix
        with _reading(str(path)):
            book = _Workbook(file)
        if not book.parts:
            raise InputError(f'{path} has no sheet that can be read. If it is "Strict Open XML", {SAVE_AS}')
        names = [*book.parts] if only is None else matching(only, book.parts)
        if not names:
            raise InputError(f"{path} has no sheet {only!r}; it has {listed(book.parts)}")
        for name in names:
            with _reading(f"{path}, sheet {name!r},"):
                sheet = book.read(name)
            if sheet.rows:
                yield sheet


@contextmanager
def _reading(place: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a damaged archive or XML document can make openpyxl raise anything
        raise damaged(place, str(error).strip("\"'") or type(error).__name__) from None


class _Workbook:
    """`parts` has each sheet's place in the archive, and whether it is hidden, by the sheet's name."""

    def __init__(self, file: Any) -> None:
        self._reader: Any = ExcelReader(file, read_only=True, keep_links=False)
        self._reader.read_manifest()
        self._reader.read_strings()
        self._reader.read_workbook()
        self.parts = {
            sheet.name: (relation.target, sheet.state != "visible")
            for sheet, relation in self._reader.parser.find_sheets()
            if relation.Type.endswith("/worksheet")
        }
        self._formats = self._number_formats()
        # A program that cannot calculate, such as XlsxWriter, stores 0 as each formula's result, and asks the
        # spreadsheet to calculate them all when it opens the file.
        settings = self._document(self._reader.parser.workbook_part_name).find("{*}calcPr")
        self._has_placeholders = settings is not None and settings.get("fullCalcOnLoad") in ("1", "true")

    def read(self, name: str) -> Sheet:
        part, is_hidden = self.parts[name]
        sheet, merged = Sheet(name, is_hidden), []
        with self._reader.archive.open(part) as source:
            parser: Any = WorkSheetParser(source, self._reader.shared_strings, data_only=True)
            for _, element in iterparse(source):
                if element.tag == ROW_TAG:
                    try:
                        number, cells = parser.parse_row(element)
                    except (ValueError, IndexError) as error:
                        raise ValueError(f"in row {parser.row_counter}: {error}") from None
                    for cell, cell_element in zip(cells, element, strict=True):
                        if (text := self._text(cell, cell_element.find(FORMULA_TAG))).strip():
                            sheet.rows.setdefault(number, {})[cell["column"]] = text
                    element.clear()
                elif element.tag == _MERGE_TAG:
                    merged.append(CellRange(element.get("ref")))
        sheet.rows = dict(sorted(sheet.rows.items()))
        sheet.fill_merged(merged)
        return sheet

    def _text(self, cell: dict[str, Any], formula: Any) -> str:
        value, kind = cell["value"], cell["data_type"]
        is_missing = kind == "n" and (value is None or (value == 0 and self._has_placeholders))
        if formula is not None and is_missing:
            return Uncalculated(f"={formula.text or ''}")
        if value is None:
            return ""
        if isinstance(value, str):
            return ErrorCell(value) if kind == "e" else _unescaped(value)
        return shown(value, self._formats.get(cell["style_id"], "General"), self._reader.wb.epoch)

    def _document(self, part: str) -> Any:
        return fromstring(self._reader.archive.read(part))

    def _number_formats(self) -> dict[int, str]:
        """Return the format code of each cell style, by the style's number."""
        if ARC_STYLE not in self._reader.valid_files:
            return {}
        styles, codes = self._document(ARC_STYLE), {**BUILTIN_FORMATS, **_LOCAL_DATES}
        for custom in styles.iterfind("{*}numFmts/{*}numFmt"):
            codes[int(custom.get("numFmtId"))] = custom.get("formatCode", "")
        return {
            number: codes.get(int(style.get("numFmtId", 0)), "General")
            for number, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
        }


def _unescaped(text: str) -> str:
    text, count = _ESCAPE.subn(lambda found: chr(int(found[1], 16)), text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if count else text
