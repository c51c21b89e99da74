"""The rows of the workbook's sheet that has the wanted columns. That sheet is held in memory."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterator
from pathlib import Path

from guiderail.cli.batch.rows.base import Row, Rows
from guiderail.cli.batch.rows.header import (
    Header,
    Record,
    column_names,
    listed,
    matching,
    possible_headers,
    require_columns,
)
from guiderail.cli.batch.rows.workbook import Sheet, Uncalculated, cell_name, read_sheets
from guiderail.cli.terminal import note
from guiderail.service.exits import InputError


class SheetRows(Rows):
    def __init__(self, path: Path, wanted: Collection[str], sheet_name: str | None) -> None:
        self.path = path
        sheet, header = _choose_sheet(path, wanted, sheet_name)
        place = f"{path}, sheet {sheet.name!r},"
        if header.rows_above:
            note(f"The header of {path} is in row {header.number}; what is above it is left out.")
        names, last_row = _whole_header(sheet, header, wanted)
        require_columns(place, wanted, names.values())
        self._body = {number: cells for number, cells in sheet.rows.items() if number > last_row}
        used = sorted(set(names).union(*self._body.values()))
        all_names = column_names([names.get(column, "") for column in range(1, used[-1] + 1)])
        self._names = {column: all_names[column - 1] for column in used}
        self.columns, self.total = [*self._names.values()], len(self._body)
        self._check_formulas(place, {matching(name, self.columns)[0] for name in wanted})

    def __iter__(self) -> Iterator[Row]:
        for cells in self._body.values():
            yield {name: cells.get(column, "") for column, name in self._names.items()}

    def digest(self) -> str:
        """Saving a workbook changes its bytes even if no cell has changed, so this hashes the rows."""
        digest = hashlib.sha256()
        for row in self:
            digest.update(json.dumps(row).encode())
        return digest.hexdigest()

    def _check_formulas(self, place: str, asked: set[str]) -> None:
        """Refuse a formula with no result in a column that is `asked` about, and mention any other."""
        first_cells: dict[str, str] = {}
        for number, cells in self._body.items():
            for column, text in cells.items():
                if isinstance(text, Uncalculated):
                    first_cells.setdefault(self._names[column], cell_name(number, column))
        for name, cell in first_cells.items():
            fault = f"{place} has a formula in cell {cell} whose result was never calculated"
            if name in asked:
                advice = "open the file in Excel and save it, or in LibreOffice, press Ctrl+Shift+F9 first"
                raise InputError(f"{fault}: {advice}")
            note(f"{fault}, so the output's column {name!r} has the formula's text.")


def _choose_sheet(path: Path, wanted: Collection[str], name: str | None) -> tuple[Sheet, Header]:
    """Return the one sheet that has the wanted columns. A hidden sheet counts only if no other has them."""
    headers: dict[str, Header] = {}
    fitting: list[Sheet] = []
    for sheet in read_sheets(path, name):
        headers[sheet.name] = max(possible_headers(_records(sheet), wanted), key=Header.rank)
        if headers[sheet.name].has_wanted:
            fitting.append(sheet)
    fitting = [sheet for sheet in fitting if not sheet.is_hidden] or fitting
    if not headers:
        raise InputError(f"{path} is empty" if name is None else f"{path}, sheet {name!r}, is empty")
    if not fitting:
        if len(headers) == 1:
            [(name, header)] = headers.items()
            require_columns(f"{path}, sheet {name!r},", wanted, header.names)
        found = "; ".join(f"{name!r} has {listed(header.names)}" for name, header in headers.items())
        raise InputError(f"no sheet of {path} has a header with {listed(dict.fromkeys(wanted))}: {found}")
    sheet, *others = fitting
    if others:
        raise InputError(
            f"{path} has the prompt's columns in the sheets {listed(each.name for each in fitting)}: "
            "name one with --sheet, and give each sheet its own --output"
        )
    if left_out := listed(name for name in headers if name != sheet.name):
        note(f"Only the sheet {sheet.name!r} of {path} is read. These are left out: {left_out}.")
    return sheet, headers[sheet.name]


def _records(sheet: Sheet) -> Iterator[Record]:
    """Yield each row that has cells, and one empty row for each gap."""
    for number, cells in sheet.rows.items():
        if number - 1 not in sheet.rows:
            yield number - 1, []
        yield number, [cells.get(column, "") for column in range(1, max(cells) + 1)]


def _whole_header(sheet: Sheet, header: Header, wanted: Collection[str]) -> tuple[dict[int, str], int]:
    """Return the header's names by their columns, and the number of its last row.

    A header goes on for as long as a wanted name is merged with the cell below it. The other columns then
    have headings on several levels, and each takes its lowest.
    """
    names = {column: name for column, name in enumerate(header.names, 1) if name}
    columns = [column for column, name in names.items() if any(matching(each, [name]) for each in wanted)]
    last_row = header.number
    while all((last_row + 1, column) in sheet.continued for column in columns):
        last_row += 1
        names |= {column: text.strip() for column, text in sheet.rows[last_row].items()}
    return names, last_row
