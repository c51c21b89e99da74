"""Showing an error: its message, and for a constraint the source with a caret under the place."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

from guiderail.cli.terminal import excerpt, note, print_json
from guiderail.errors import ConstraintError
from guiderail.service.escapes import printable

_DETAILS = ("position", "line", "column", "pointer", "limit", "needed", "code", "reason", "field")
_PUNCTUATION = re.compile(r"\s*[,:]?\s*")


@dataclass(frozen=True)
class Source:
    """A constraint's text, and the file that it came from. Errors' pointers into it start with `root`."""

    text: str
    path: str | None = None
    root: str = ""


def pointer_position(text: str, pointer: str) -> int | None:
    """Find where a JSON pointer's last key or item starts in JSON text."""

    def skip(at: int) -> int:
        return _PUNCTUATION.match(text, at).end()  # type: ignore[union-attr]  # it matches anywhere

    decode = json.JSONDecoder().raw_decode
    place = at = skip(0)
    try:
        for step in pointer.split("/")[1:]:
            if text[at] not in "{[":
                return None
            is_object, at, number = text[at] == "{", skip(at + 1), 0
            while True:
                place = at
                name, end = decode(text, at) if is_object else (str(number), at)
                at = skip(end)
                if name == step.replace("~1", "/").replace("~0", "~"):
                    break
                at, number = skip(decode(text, at)[1]), number + 1
    except (ValueError, IndexError, RecursionError):
        return None
    return place


def _position(error: ConstraintError, source: Source) -> int | None:
    text = source.text
    if error.pointer is not None:
        return pointer_position(text, error.pointer.removeprefix(source.root))
    if error.position is None and error.line is not None:
        return sum(len(line) + 1 for line in text.split("\n")[: error.line - 1]) + (error.column or 1) - 1
    return error.position


def report_error(error: Exception, source: Source | None = None, *, as_json: bool = False) -> None:
    """Write the error to stderr, and with `as_json` to stdout too."""
    if as_json:
        details = {name: value for name in _DETAILS if (value := getattr(error, name, None)) is not None}
        print_json({"error": {"type": type(error).__name__, "message": str(error), **details}})
    note(f"guiderail: error: {error}")
    if source is None or not isinstance(error, ConstraintError):
        return
    position = _position(error, source)
    if position is not None:
        if source.path is not None:
            line = source.text.count("\n", 0, position) + 1
            column = position - source.text.rfind("\n", 0, position)
            note(f"{printable(source.path)}:{line}:{column}")
        note(excerpt(source.text, position))
