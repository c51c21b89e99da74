"""Writes a table's cells so that no spreadsheet runs one as a formula.

A spreadsheet splits a line at its locale's separator, which need not be the file's, and then ignores the
file's quotes. So a formula could start after any separator or line break inside a cell, too.
"""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable
from typing import Any

LONGEST_CELL = 2**24  # in characters; the default of Python's `csv` is too small for a document

_START = r"(?:\A|(?<=[,;|\t\r\n]))"
_NEGATIVE_NUMBER = r"-[\d.,]+(?:[eE][-+]?\d+)?\Z"
_BEFORE_SIGN = r"""(?:[^\S\t\r\n]|")*+"""
_FORMULA = re.compile(rf"{_START}({_BEFORE_SIGN})(?!{_NEGATIVE_NUMBER})([-=+@＝＋－＠])")
_NEGATIVE_AMOUNT = re.compile(r"-[$€£¥]?\d[\d.,]*(?: ?[%$€£¥])?")  # as a workbook shows one
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')


def as_text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def line_of(values: Iterable[Any], separator: str) -> bytes:
    return _line(map(_inert, values), separator)


def cells_in(record: bytes, separator: str) -> list[str] | None:
    """Return the cells of one record, or None if this is not one record of CSV."""
    csv.field_size_limit(LONGEST_CELL)
    try:
        [cells] = csv.reader(io.StringIO(record.decode(), newline=""), delimiter=separator, strict=True)
    except (csv.Error, ValueError):
        return None
    return cells


def is_cell_of(value: Any, cell: str) -> bool:
    """Whether a cell holds this value, however a release has kept it from being a formula."""
    return cell in _spellings(value)


def first_cells(values: Iterable[Any], record: bytes, separator: str) -> bytes | None:
    """Return the cells of these values and their separators, spelled as in a record that may be cut off.

    Return None if the record starts in any other way.
    """
    start = b""
    for value in values:
        cells = (_line([text, ""], separator).removesuffix(b"\r\n") for text in _spellings(value))
        fitting = [cell for cell in cells if cell.startswith(record[len(start) : len(start) + len(cell)])]
        if not fitting:
            return None
        start += fitting[0]
    return start


def _line(texts: Iterable[str], separator: str) -> bytes:
    csv.writer(line := io.StringIO(), delimiter=separator).writerow(texts)
    return line.getvalue().encode(errors="backslashreplace")


def _spellings(value: Any) -> list[str]:
    """Return this release's text for a value, and then those that earlier releases may have written."""
    plain = as_text(value)
    return [text.encode(errors="backslashreplace").decode() for text in (_inert(value), plain, "'" + plain)]


def _inert(value: Any) -> str:
    """Text gets an apostrophe before a formula. JSON gets an escape for its sign, and so keeps its value."""
    if isinstance(value, str):
        if _NEGATIVE_AMOUNT.fullmatch(value):
            return value
        return "'" * value.startswith(("\t", "\r", "\n")) + _FORMULA.sub(r"'\1\2", value)

    def escaped(found: re.Match[str]) -> str:
        is_number = outside_strings[found.start(2)] == "-"
        return found[0] if is_number else f"{found[1]}\\u{ord(found[2]):04x}"

    text = as_text(value)
    outside_strings = _JSON_STRING.sub(lambda found: " " * len(found[0]), text)
    return _FORMULA.sub(escaped, text)
