"""Reading a file of constraints: JSON objects one after another, usually one a line, or in one array."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from guiderail.cli.files import read_text
from guiderail.constraints import Constraint
from guiderail.constraints.serialization import constraint_of
from guiderail.errors import ConstraintError
from guiderail.replies.tools import Offer, read_offer
from guiderail.service.exits import InputError

_BLANK = re.compile(r"[\s\ufeff]*")  # files that were joined have a BOM in the middle
_EXAMPLE = 'each line is a JSON object, such as {"regex": "[0-9]+"}'


class Entry(NamedTuple):
    """`place` names it in messages. With tools, the constraint is for an answer, and may be None."""

    place: str
    constraint: Constraint | None
    offer: Offer = Offer()


def read_constraint_list(path: str) -> list[Entry]:
    found = []
    for place, fields in _entries(path, read_text(path)):
        if isinstance(fields, dict) and "name" in fields:
            place += f" ({fields.pop('name')})"
        try:
            found.append(_entry(place, fields))
        except ConstraintError as error:
            raise InputError(f"{place}: {error}") from None
    return found


def _entry(place: str, fields: object) -> Entry:
    if not isinstance(fields, dict) or "tools" not in fields:
        return Entry(place, constraint_of(fields))
    is_parallel = fields.pop("parallel_tool_calls", True)
    if not isinstance(is_parallel, bool):
        raise ConstraintError("parallel_tool_calls must be true or false")
    offer = read_offer(fields.pop("tools"), fields.pop("tool_choice", "auto"), is_parallel)
    return Entry(place, constraint_of(fields) if fields or not offer.names else None, offer)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` would keep the last of two values, and so drop a constraint or a keyword in silence."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found


def _entries(path: str, text: str) -> Iterator[tuple[str, object]]:
    decoder, line, counted, end = json.JSONDecoder(object_pairs_hook=_unique), 1, 0, 0
    while (blank := _BLANK.match(text, end)) and (start := blank.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}, line {error.lineno}, column {error.colno}: {error.msg}; {_EXAMPLE}"
            ) from None
        except RecursionError:
            raise InputError(f"{path}, line {line}: the JSON is nested too deeply") from None
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        if isinstance(value, list):
            yield from ((f"{path}, entry {number}", entry) for number, entry in enumerate(value, 1))
        else:
            yield f"{path}, line {line}", value
