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

_START = r"(?:\A|(?<=[,;|\t\r\n]))"
_NEGATIVE_NUMBER = r"-[\d.,]+(?:[eE][-+]?\d+)?\Z"
_BEFORE_SIGN = r"""(?:[^\S\t\r\n]|")*+"""
_FORMULA = re.compile(rf"{_START}({_BEFORE_SIGN})(?!{_NEGATIVE_NUMBER})([-=+@＝＋－＠])")
_NEGATIVE_AMOUNT = re.compile(r"-[$€£¥]?\d[\d.,]*(?: ?[%$€£¥])?")  # as a workbook shows one
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')


def as_text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def line_of(values: Iterable[Any], separator: str) -> bytes:
    csv.writer(line := io.StringIO(), delimiter=separator).writerow(map(_inert, values))
    return line.getvalue().encode(errors="backslashreplace")


def is_cell_of(value: Any, cell: str) -> bool:
    """Whether a cell holds this value, however a release has kept it from being a formula."""
    plain = as_text(value).encode(errors="backslashreplace").decode()
    inert = _inert(value).encode(errors="backslashreplace").decode()
    return cell in (inert, plain, "'" + plain)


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
