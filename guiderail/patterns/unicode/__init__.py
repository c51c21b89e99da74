"""The sets of characters that take a scan of Unicode to find, as the running Python defines them.

A scan takes from 1 to 200 ms, far longer than compiling a pattern does. So each version of Unicode that
Python has shipped with has a table in this folder, and only a Python with another version scans.
`python -m guiderail.patterns.unicode` writes the table of the Python that runs it.

Each line of a table has a set's name, and then the distance to each of its bounds from the one before.
"""

from __future__ import annotations

import os
import re
import unicodedata
from functools import cache
from itertools import accumulate, groupby

from guiderail.automata.charset import FIRST_SURROGATE, LAST_SURROGATE, MAX_CODE_POINT, CharSet

TABLE = os.path.join(os.path.dirname(__file__), f"{unicodedata.unidata_version}.txt")
CASED = "cased"  # the name of the characters that have another case

_PLANE = 0x10000


@cache
def named_set(name: str) -> CharSet:
    """Return the characters of `\\d`, `\\s`, `\\w`, `CASED`, or a general category such as `L` or `Lu`."""
    distances = _table().get(name)
    if distances is None:
        return scan(name)
    return CharSet.from_bounds(accumulate(map(int, distances.split())))


@cache
def _table() -> dict[str, str]:
    try:
        with open(TABLE, "rb") as file:
            lines = file.read().decode().splitlines()
    except OSError:
        return {}
    return {name: distances for name, _, distances in (line.partition(" ") for line in lines)}


def scan(name: str) -> CharSet:
    """Work out a named set, by asking Python about every character."""
    if name == CASED:
        pieces = [all_code_points()]
        for size in (2048, 64, 1):
            cut = (piece[start : start + size] for piece in pieces for start in range(0, len(piece), size))
            pieces = [piece for piece in cut if piece.lower() != piece or piece.upper() != piece]
        return CharSet.of(pieces)
    if name.startswith("\\"):
        runs = re.finditer(f"{name}{name}*", all_code_points())  # `+` would scan more slowly
        return CharSet((run.start(), run.end() - 1) for run in runs)
    prefixes = ("Lu", "Ll", "Lt") if name == "LC" else name
    return CharSet((first, last) for kind, first, last in _category_runs() if kind.startswith(prefixes))


def all_code_points() -> str:
    """Return the string whose nth character is code point n, with NUL for each surrogate."""
    size = MAX_CODE_POINT + 1
    utf32 = bytearray(4 * size)
    utf32[0::4] = bytes(range(256)) * (size // 256)
    utf32[1::4] = b"".join([bytes([byte]) * 256 for byte in range(256)]) * (size // _PLANE)
    utf32[2::4] = b"".join([bytes([plane]) * _PLANE for plane in range(size // _PLANE)])
    utf32[4 * FIRST_SURROGATE : 4 * (LAST_SURROGATE + 1)] = bytes(4 * (LAST_SURROGATE + 1 - FIRST_SURROGATE))
    return utf32.decode("utf-32-le")


@cache
def _category_runs() -> list[tuple[str, int, int]]:
    runs = []
    first = 0
    for kind, run in groupby(map(unicodedata.category, map(chr, range(MAX_CODE_POINT + 1)))):
        length = len(list(run))
        runs.append((kind, first, first + length - 1))
        first += length
    return runs


def scanned_table() -> str:
    """Return the text of the running Python's table."""
    categories = {name for kind, _, _ in _category_runs() for name in (kind, kind[0])}
    lines = []
    for name in (r"\d", r"\s", r"\w", CASED, *sorted({*categories, "LC"})):
        bounds = scan(name).bounds
        distances = [str(bound - before) for before, bound in zip((0, *bounds), bounds, strict=False)]
        lines.append(" ".join([name, *distances]) + "\n")
    return "".join(lines)
