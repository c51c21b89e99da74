"""The input's rows, from an Excel workbook, from CSV as spreadsheets save it, or from JSON Lines.

The whole file is read once before any work, so a fault is found early.
"""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from guiderail.cli.batch.rows.base import Rows
from guiderail.cli.batch.rows.packaging import is_workbook
from guiderail.cli.batch.rows.text import TextRows
from guiderail.service.exits import InputError


def read_rows(path: Path, wanted: Collection[str], *, encoding: str, sheet: str | None) -> Rows:
    """Raises `InputError` for a file that is malformed, or lacks a `wanted` column."""
    if not path.is_file():
        raise InputError(f"{path} is not a file" if path.exists() else f"there is no file {path}")
    if is_workbook(path):
        from guiderail.cli.batch.rows.sheet import SheetRows  # it loads openpyxl

        return SheetRows(path, wanted, sheet)
    if sheet is not None:
        raise InputError(f"--sheet goes with a workbook, which {path} is not")
    return TextRows(path, wanted, encoding)
