"""Where a text stands among its values.

A `Place` follows JSON a byte at a time, and checks nothing but its syntax: the cursor does the rest. It is
immutable, so a search can try any token from it. Text under a regex or a grammar is one value.
"""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import NamedTuple

import jiter

_SPACE = b" \t\r\n"
_is_plain = re.compile(rb'[^"\\\x00-\x1f]*').fullmatch
_is_word = re.compile(rb"[-+.\w]").fullmatch


class Phase(Enum):
    OUTSIDE = auto()  # in a thought, in free text or between calls
    OPENED = auto()  # after `{`
    KEY = auto()
    COLON = auto()  # between a key and its colon
    BEFORE = auto()  # where a value is to begin
    STRING = auto()
    WORD = auto()  # in a number, `true`, `false` or `null`
    TEXT = auto()  # in a value that is not JSON
    AFTER = auto()  # between a string or a word and the mark that follows it
    COMMA = auto()  # between an object's comma and the next key
    CLOSED = auto()  # after `}` or `]`
    OVER = auto()  # past the value at which `Place.after` was told to stop
    STRAY = auto()  # the text is not JSON


WITHIN = frozenset([Phase.BEFORE, Phase.STRING, Phase.WORD, Phase.TEXT])
# A string is not surely over until the next key begins: `27", long` has a quote mark and a comma in it.
AT_VALUE = WITHIN | {Phase.AFTER, Phase.COMMA}


class Place(NamedTuple):
    """A place in a reply.

    Attributes:
        path: For each open object its key as written, and for each open array its index.
        number: Counts the reply's values, from 1. It stays the same until the next value is to begin.
        value: What has been written of that value, with any quotes. An array's or an object's is its bracket.
        ends: The markers that end a `TEXT`.
    """

    phase: Phase = Phase.OUTSIDE
    path: tuple[bytes | int, ...] = ()
    number: int = 0
    value: bytes = b""
    is_escaped: bool = False
    ends: tuple[bytes, ...] = ()

    @property
    def is_member(self) -> bool:
        """Whether the innermost bracket is an object's."""
        return bool(self.path) and isinstance(self.path[-1], bytes)

    def after(self, data: bytes, *, until: int | None = None) -> Place:
        """Return the place after `data`. If that passes the end of value number `until`, stop there."""
        if self.phase is Phase.OUTSIDE:
            return self
        is_plain = self.phase is Phase.STRING and not self.is_escaped and _is_plain(data)
        if is_plain or (self.phase is Phase.TEXT and not self.ends):
            return self._replace(value=self.value + data)
        place = self
        for at in range(len(data)):
            byte = data[at : at + 1]
            following = place._step(byte)
            if place.number == until and place.phase in AT_VALUE:
                if following.phase is Phase.STRAY:
                    return following
                if following.number != until or following.phase not in AT_VALUE:
                    value = following.value if place.phase is Phase.TEXT else place.value or byte.strip(b"]}")
                    return place._replace(phase=Phase.OVER, value=value)
            place = following
        return place

    def _step(self, byte: bytes) -> Place:
        phase = self.phase
        if phase in (Phase.STRING, Phase.KEY):
            return self._step_in_quotes(byte)
        if phase is Phase.TEXT:
            value = self.value + byte
            end = next((end for end in self.ends if value.endswith(end)), None)
            if end is None:
                return self._replace(value=value)
            return self._replace(phase=Phase.OUTSIDE, value=value.removesuffix(end).rstrip())
        if phase in (Phase.WORD, Phase.BEFORE) and _is_word(byte):
            return self._replace(phase=Phase.WORD, value=self.value + byte)
        if phase is Phase.WORD:
            return self._replace(phase=Phase.AFTER)._step(byte)
        if phase in (Phase.OUTSIDE, Phase.STRAY) or byte in _SPACE:
            return self
        return self._step_on_mark(byte)

    def _step_on_mark(self, byte: bytes) -> Place:
        path = self.path
        match self.phase, byte:
            case Phase.BEFORE, b'"':
                return self._replace(phase=Phase.STRING, value=byte)
            case Phase.BEFORE, b"{":
                return self._replace(phase=Phase.OPENED, path=(*path, b""), value=byte)
            case Phase.BEFORE, b"[":
                return self._next_value((*path, 0))
            case Phase.OPENED | Phase.COMMA, b'"':
                return self._replace(phase=Phase.KEY, path=(*path[:-1], b""))
            case Phase.COLON, b":":
                return self._next_value(path)
            case Phase.AFTER | Phase.CLOSED, b"," if path:
                index = path[-1]
                if isinstance(index, int):
                    return self._next_value((*path[:-1], index + 1))
                return self._replace(phase=Phase.COMMA)
            case _, b"}" | b"]" if path and self.is_member == (byte == b"}"):
                return self._replace(phase=Phase.CLOSED if path[:-1] else Phase.OUTSIDE, path=path[:-1])
        return self._replace(phase=Phase.STRAY)

    def _step_in_quotes(self, byte: bytes) -> Place:
        if byte < b" " or (self.is_escaped and byte not in b'"\\/bfnrtu'):
            return self._replace(phase=Phase.STRAY)
        closes, is_escaped = byte == b'"' and not self.is_escaped, byte == b"\\" and not self.is_escaped
        if self.phase is Phase.STRING:
            phase = Phase.AFTER if closes else Phase.STRING
            return self._replace(phase=phase, value=self.value + byte, is_escaped=is_escaped)
        if closes:
            return self._replace(phase=Phase.COLON)
        *outer, key = self.path
        assert isinstance(key, bytes)
        return self._replace(path=(*outer, key + byte), is_escaped=is_escaped)

    def _next_value(self, path: tuple[bytes | int, ...]) -> Place:
        return Place(Phase.BEFORE, path, self.number + 1)


def unquoted(value: bytes) -> str:
    """Return the text of a JSON value, which may be unfinished. A string loses its quotes and escapes."""
    try:
        text = jiter.from_json(value, partial_mode="trailing-strings") if value[:1] == b'"' else None
    except ValueError:
        text = None
    return value.decode(errors="replace") if text is None else str(text)
