"""Reading text files as people save them: with a BOM, CRLF, UTF-16 or blank lines."""

from __future__ import annotations

import codecs
import sys
from pathlib import Path

from guiderail.service.exits import InputError

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    # With no mark, UTF-16 shows as the zero halves of its ASCII characters.
    even, odd = data[0::2].count(0), data[1::2].count(0)
    if len(data) % 2 == 0 and max(even, odd) > len(data) // 8:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


def read_text(path: str | Path, *, keep_line_ends: bool = False) -> str:
    """Read a file, or stdin for "-". Line ends become "\\n" unless they are to be kept."""
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    encoding = _encoding(data)
    try:
        text = data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding).count("\n") + 1
        raise InputError(
            f"{path} is not {encoding.upper()} text: byte 0x{data[error.start]:02x} in line {line}. "
            "Save it as UTF-8"
        ) from None
    return text if keep_line_ends else text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: str | Path) -> list[tuple[int, str]]:
    """Read the lines that are not blank, each with its number from 1."""
    return [(number, line) for number, line in enumerate(read_text(path).split("\n"), 1) if line.strip()]
