"""Writing text that came from users or models, so that it stays text and cannot drive a terminal."""

from __future__ import annotations

import argparse
import json
import sys
import unicodedata

from guiderail.service.escapes import printable


def width(text: str) -> int:
    """Count the columns that printable text takes."""
    return sum(
        2 if unicodedata.east_asian_width(char) in "WF" else 1
        for char in text
        if unicodedata.category(char) not in ("Mn", "Me", "Cf")
    )


def excerpt(text: str, position: int, *, reach: int = 48) -> str:
    """Show the line of `text` that holds `position`, cut to `reach` characters each way, over a caret."""
    position = min(position, len(text))
    start = text.rfind("\n", 0, position) + 1
    before, after = text[start:position], text[position:].partition("\n")[0]
    before = printable(before if len(before) <= reach else "..." + before[-reach:])
    after = printable(after if len(after) <= reach else after[:reach] + "...")
    return f"  {before}{after}\n  {' ' * width(before)}^"


def write_text(text: str) -> None:
    """Write to stdout at once: escaped for a terminal, and as exact UTF-8 for a pipe or a file."""
    if sys.stdout.isatty():
        data = printable(text, keep="\n\t").encode(sys.stdout.encoding, "backslashreplace")
    else:
        data = text.encode(errors="backslashreplace")
    sys.stdout.flush()
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="write the result, or the error, as JSON")


def print_json(value: object) -> None:
    """Write one line of ASCII JSON to stdout."""
    print(json.dumps(value), flush=True)


def note(message: str) -> None:
    """Tell the user something on stderr, which is where all but a command's result goes."""
    print(printable(message, keep="\n"), file=sys.stderr, flush=True)
