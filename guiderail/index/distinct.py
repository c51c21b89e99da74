"""What a cursor remembers of an array whose items must differ: its items so far, and the one being written.

Items are compared as JSON values when they end. Before that, the earlier items that the new one may yet equal
are its *rivals*: those that have each of its strings and numbers. With no rival left, no repeat is near.
"""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

QUOTE, BACKSLASH, OPEN_ARRAY = b'"\\['
SPACE = b" \t\r\n"
_OPENERS, _CLOSERS = b"[{", b"]}"
_NUMBER_STARTS = b"-0123456789"


class _Item(NamedTuple):
    """`atoms` are its keys and scalars. `spellings` are its strings in quotes, and its numbers' digits."""

    atoms: frozenset[Hashable]
    spellings: tuple[bytes, ...]


def _number(text: str) -> Decimal | float:
    """Whole numbers are compared exactly, and others as the floats that parsers make of them."""
    number = Decimal(text)
    return number if number == number.to_integral_value() else float(number)


_parse = json.JSONDecoder(parse_int=Decimal, parse_float=_number).decode


def _identity(value: Any, atoms: set[Hashable]) -> Hashable:
    if isinstance(value, list):
        return "[", *[_identity(item, atoms) for item in value]
    if isinstance(value, dict):
        atoms.update(value)
        return "{", frozenset([(key, _identity(item, atoms)) for key, item in value.items()])
    atom: Hashable = (value,) if isinstance(value, bool) else value
    atoms.add(atom)
    return atom


def _read(text: bytes) -> tuple[Hashable, set[Hashable]]:
    """Return what is equal for equal values, and the value's atoms."""
    atoms: set[Hashable] = set()
    try:
        return _identity(_parse(text.decode()), atoms), atoms
    except (ValueError, ArithmeticError, RecursionError):
        return text, atoms


def _digits(number: bytes) -> bytes:
    """Return what all spellings of a number share."""
    return number.lower().partition(b"e")[0].translate(None, b"-.").strip(b"0")


def _spellings(atom: Hashable) -> Iterator[bytes]:
    if isinstance(atom, str):
        yield from {json.dumps(atom, ensure_ascii=each).encode(errors="replace") for each in (False, True)}
    elif isinstance(atom, Decimal | float):
        yield _digits(str(atom).encode())


@dataclass(slots=True)
class Array:
    """It is changed only while it is a fresh `copy`.

    Attributes:
        least: Its `minItems`.
        text: The item being written, and `atom` the string, number or word that it is in.
    """

    least: int
    items: dict[Hashable, _Item]
    rivals: tuple[_Item, ...] = ()
    text: bytes = b""
    atom: bytes = b""
    depth: int = 0
    is_escaped: bool = False
    is_closed: bool = False

    def copy(self) -> Array:
        return Array(self.least, self.items, self.rivals, self.text, self.atom, self.depth, self.is_escaped)

    @property
    def is_in_string(self) -> bool:
        return self.atom.startswith(b'"')

    @property
    def lacks_items(self) -> bool:
        return len(self.items) + 1 < self.least

    def is_near(self) -> bool:
        """Whether the item being written may yet be a repeat."""
        if not self.atom or self.atom[0] not in b'"' + _NUMBER_STARTS:
            return bool(self.rivals)
        start = self.atom if self.is_in_string else _digits(self.atom)
        return any(one.startswith(start) for rival in self.rivals for one in rival.spellings)

    def continuations(self) -> set[bytes]:
        """Return the rest of each string of a rival's that the string being written has begun like."""
        spellings = (one for rival in self.rivals for one in rival.spellings)
        return {one[len(self.atom) :] for one in spellings if one.startswith(self.atom)}

    def read(self, byte: int) -> bool:
        """Take a byte, and say whether the items still differ."""
        character = bytes((byte,))
        if self.is_in_string:
            self.text, self.atom = self.text + character, self.atom + character
            has_ended, self.is_escaped = (
                byte == QUOTE and not self.is_escaped,
                byte == BACKSLASH and not self.is_escaped,
            )
            return not has_ended or self._end_atom()
        if byte not in SPACE + _OPENERS + _CLOSERS + b",:":
            self.text, self.atom = self.text + character, self.atom + character
            return True
        if self.atom and not self._end_atom():
            return False
        if self.depth == 0 and byte in b",]":
            self._end_item()
            self.is_closed = byte in _CLOSERS
        elif byte not in SPACE:
            self.text += character
            self.depth += (byte in _OPENERS) - (byte in _CLOSERS)
            return self._is_new()
        return True

    def _is_new(self) -> bool:
        return self.depth > 0 or not self.items or _read(self.text)[0] not in self.items

    def _end_atom(self) -> bool:
        if self.rivals:
            atom = _read(self.atom)[0]
            self.rivals = tuple([rival for rival in self.rivals if atom in rival.atoms])
        self.atom = b""
        return self._is_new()

    def _end_item(self) -> None:
        identity, atoms = _read(self.text)
        item = _Item(frozenset(atoms), tuple([one for atom in atoms for one in _spellings(atom)]))
        self.items = {**self.items, identity: item}
        self.rivals, self.text = tuple(self.items.values()), b""
