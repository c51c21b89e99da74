"""Follows a JSON text inside the containers whose *entries* must differ: items, or an object's keys.

This is the memory of the `distinct` filter. The automaton has checked the syntax, so this only finds where
strings, numbers and entries end. As an entry is written, it is followed down the entry trie of its container.
An entry that is still in the trie when it ends is a repeat.

For example, after `["ab","cd","a` the only candidate is `"ab"`. An `x` leaves the trie, so the entry is new
however it goes on. Containers can nest, and then one byte belongs to an entry of each of them.
"""

from __future__ import annotations

import json
import re
from collections.abc import Hashable
from functools import lru_cache
from math import log10
from typing import Any, NamedTuple

from guiderail.index.remembering.entry_trie import (
    FLOAT_DIGITS,
    NUMBER_ENDS,
    EntryTrie,
    significant_digits,
    spelled,
    with_value,
)

QUOTE, BACKSLASH, COMMA, COLON = b'"\\,:'
WHITESPACE = b" \t\r\n"
DIGITS = b"0123456789"
# A number with at most this many significant digits is well short of FLOAT_DIGITS, so `repeats` can follow
# several more digits as plain edges.
EARLY_DIGITS = 9
_NUMBER_STARTS, _NUMBER_PARTS = b"-" + DIGITS, b"-+.eE" + DIGITS
_OUTSIDE_STRINGS, _SPACE = frozenset(WHITESPACE + _NUMBER_PARTS + b'"[]{},: true false null'), ord(" ")
# This matches a complete escape. A high surrogate is complete only with the second escape of its pair.
_WHOLE_ESCAPE = re.compile(rb"\\[^u]|\\u(?:d[89ab].{8}|(?!d[89ab]).{4})", re.DOTALL | re.IGNORECASE)
_FIRST_ASTRAL = 0x10000


class Container(NamedTuple):
    """An open array or object whose entries must differ.

    Attributes:
        depth: How many brackets are open directly inside it, as `JsonText.depth` counts them.
        earlier: The entry trie of its finished entries.
        candidates: The node of that trie that the current entry has reached, or None if the entry can no
            longer be a repeat.
        entry: The text of the current entry so far, or None inside the value of an object's member.
        has_endless_keys: Whether it is an object that can always be given a fresh key, and none of whose keys
            fits in one token. Then only the token that closes a repeated key can be refused.
    """

    is_array: bool
    depth: int
    earlier: EntryTrie | None = None
    candidates: EntryTrie | None = None
    entry: bytes | None = b""
    has_endless_keys: bool = False


class JsonText(NamedTuple):
    """How far a JSON text has got. It is immutable, so reading a byte returns a new one.

    Attributes:
        containers: The open containers whose entries must differ, with the outermost first.
        depth: How many brackets of any container are open, counted from where the memory began.
        pending: The unfinished escape or number at the end of the text.
    """

    containers: tuple[Container, ...] = ()
    depth: int = 0
    is_in_string: bool = False
    pending: bytes = b""

    @property
    def may_repeat(self) -> bool:
        """Whether any entry under way may still equal an earlier one."""
        return any(each.candidates for each in self.containers)

    @property
    def awaits_value(self) -> bool:
        """Whether the text ends with a comma or a colon. Ask it only if an entry `may_repeat`."""
        entry = next(each.entry for each in self.containers if each.candidates) or b","
        return not self.is_in_string and entry.endswith((b",", b":"))

    def past(self, text: bytes) -> JsonText:
        """Return the memory after more of a string. `text` must have no quotation mark or backslash."""
        return JsonText(_past(self.containers, text), self.depth, True)

    def within_value(self, text: bytes) -> tuple[JsonText, bytes]:
        """Read as much of `text` as stays inside a member's value. Return the memory and the unread rest.

        This is a quick form of `after`, for when no container has an entry under way and nothing is
        `pending`. It stops at any byte that needs more care.
        """
        containers, depth, is_in_string, _ = self
        own_depth, count = containers[-1].depth, 0
        for byte in text:
            if byte == QUOTE:
                is_in_string = not is_in_string
            elif is_in_string:
                if byte == BACKSLASH or byte < _SPACE:
                    break
            elif byte not in _OUTSIDE_STRINGS or (depth == own_depth and byte in b",:]}"):
                break
            elif byte in b"[]{}":
                depth += 1 if byte in b"[{" else -1
            count += 1
        is_same = depth == self.depth and is_in_string == self.is_in_string
        return self if is_same else JsonText(containers, depth, is_in_string), text[count:]

    def after(self, byte: int) -> tuple[JsonText, bool]:
        """Return the memory after a byte, and whether that byte ends an entry that is a repeat."""
        containers, depth, is_in_string, pending = self
        written = bytes((byte,))
        if is_in_string and (pending or byte == BACKSLASH):
            pending += written
            if character := _unescaped(pending):
                return JsonText(_past(containers, character), depth, True), False
            return JsonText(_within_escape(containers, pending), depth, True, pending), False
        if byte < _SPACE if is_in_string else byte not in _OUTSIDE_STRINGS:
            # No JSON has this byte here, so this was free text that began like JSON. Forget all of it.
            return JsonText(), False
        if is_in_string:
            return JsonText(_past(containers, written), depth, byte != QUOTE), False
        if byte in (_NUMBER_PARTS if pending else _NUMBER_STARTS):
            if all(each.entry is None for each in containers):
                return self, False  # The number is part of no entry.
            return JsonText(_within_number(containers, pending, byte), depth, False, pending + written), False
        if pending:
            containers = _past_number(containers, pending)
        if byte in WHITESPACE:
            return JsonText(containers, depth), False
        if not containers or containers[-1].depth != depth or byte not in b",:]}":
            depth += (byte in b"[{") - (byte in b"]}")
            return JsonText(_past(containers, written), depth, byte == QUOTE), False
        # The byte is a separator or the closing bracket of the innermost container. To the containers around
        # that one, it is just more of their entries.
        outer, (is_array, _, earlier, candidates, entry, has_endless_keys) = (
            _past(containers[:-1], written),
            containers[-1],
        )
        if byte in b"]}":
            return JsonText(outer, depth - 1), candidates is not None
        earlier = with_value(earlier, entry) if entry else earlier
        next_candidates, next_entry = (earlier, b"") if byte == COMMA else (None, None)
        inner = Container(is_array, depth, earlier, next_candidates, next_entry, has_endless_keys)
        return JsonText((*outer, inner), depth), candidates is not None

    def has_settled(self, before: JsonText) -> bool:
        """Return whether the last byte ended the entries under way in `before`, or showed them to be new."""
        for was, now in zip(before.containers, self.containers, strict=False):
            if was.candidates is not None and now.earlier is not was.earlier:
                return True
            if now.candidates is not None:
                return False
        return True

    def followers(self) -> set[int] | None:
        """Return the bytes after which an entry may still be a repeat, or None if that could be any byte.

        Inside a string, a backslash is included only if it is itself an edge of the trie. The caller must
        allow for escapes that spell other edges.
        """
        if self.is_in_string and self.pending:
            return None
        found = set[int]() if self.is_in_string else {*b".0"} if self.pending else {*WHITESPACE, *b"-0,:]}"}
        if self.pending and not self._is_in_digits:
            found.update(b"+-" + DIGITS)
        for candidates in (each.candidates for each in self.containers if each.candidates):
            found.update([edge for edge in candidates.children if type(edge) is int])
            found.update(WHITESPACE + b"eE,]}" if self.pending and candidates.edges & NUMBER_ENDS else ())
        return found

    def findings(self, byte: int) -> tuple[dict[Hashable, Any], Hashable]:
        """Return the cache for what a search finds after a byte, and a key for what else that depends on.

        The cache is in the trie node that the byte leads to. A byte that is not an edge has no such node, and
        gets a throwaway dict.
        """
        if self.is_in_string:
            is_edge = not self.pending and byte != BACKSLASH
        else:
            is_edge = self._is_in_digits if byte in DIGITS else not self.pending and byte in b'"[{'
        nodes = [
            each.candidates.children.get(byte) for each in self.containers if is_edge and each.candidates
        ]
        holder = next(filter(None, nodes), None)
        return (
            ({}, None)
            if holder is None
            else (holder.found, (self.pending, *[n is holder or n for n in nodes]))
        )

    @property
    def is_early_in_number(self) -> bool:
        """Whether the text ends in a number's first significant digits, so that the next ones are edges."""
        return not self.is_in_exponent and 0 < len(significant_digits(self.pending)) <= EARLY_DIGITS

    @property
    def is_in_exponent(self) -> bool:
        return not self.is_in_string and b"e" in self.pending.lower()

    @property
    def _is_in_digits(self) -> bool:
        """Whether another digit would still be among those that a number's path holds."""
        return not self.is_in_exponent and len(significant_digits(self.pending)) < FLOAT_DIGITS


def character_ranges(escape: bytes) -> list[tuple[int, int]]:
    """Return the ranges of code points whose `\\uXXXX` spelling starts with these bytes."""

    def bounds(digits: bytes) -> tuple[int, int]:
        return int(digits.ljust(4, b"0"), 16), int(digits.ljust(4, b"f"), 16)

    try:
        (first, last), (first_low, last_low) = bounds(escape[2:6]), bounds(escape[8:12])
    except ValueError:
        return []
    # Surrogates are not characters. A high surrogate instead starts a pair, for a character past U+FFFF.
    ranges = [(first, min(last, 0xD7FF)), (max(first, 0xE000), last)]
    if first <= 0xDBFF and last >= 0xD800:
        pairs = (max(first, 0xD800), max(first_low, 0xDC00)), (min(last, 0xDBFF), min(last_low, 0xDFFF))
        low, high = (_FIRST_ASTRAL + (lead - 0xD800 << 10) + trail - 0xDC00 for lead, trail in pairs)
        ranges.append((low, high))
    return [(low, high) for low, high in ranges if low <= high and b"\\u".startswith(escape[:2])]


@lru_cache(maxsize=4096)
def _unescaped(escape: bytes) -> bytes:
    """Return an escape's character as it is spelled on a path, or no bytes if the escape is unfinished."""
    if not _WHOLE_ESCAPE.fullmatch(escape):
        return b""
    try:
        return spelled(json.loads(b'"%b"' % escape))
    except ValueError:  # This is free text that began like JSON.
        return escape


def _past(containers: tuple[Container, ...], written: bytes) -> tuple[Container, ...]:
    """Add bytes to each entry under way, and move its candidates down the trie by those bytes."""
    moved = []
    for each in containers:
        is_array, depth, earlier, candidates, entry, has_endless_keys = each
        if entry is not None:
            for byte in written if candidates else ():
                candidates = candidates and candidates.children.get(byte)
            each = Container(is_array, depth, earlier, candidates, entry + written, has_endless_keys)
        moved.append(each)
    return tuple(moved)


def _within_escape(containers: tuple[Container, ...], escape: bytes) -> tuple[Container, ...]:
    """Drop the candidates of each container in which an unfinished escape can match no next character."""

    def may_match(candidates: EntryTrie) -> bool:
        return len(escape) <= 2 or any(
            (first <= BACKSLASH and BACKSLASH in candidates.children)
            or candidates.has_path_between(chr(first).encode(), chr(last).encode())
            for first, last in character_ranges(escape)
        )

    return tuple(
        [
            each._replace(candidates=None) if each.candidates and not may_match(each.candidates) else each
            for each in containers
        ]
    )


def _within_number(containers: tuple[Container, ...], before: bytes, byte: int) -> tuple[Container, ...]:
    """Add one more byte of a number to each entry under way. `before` is the number so far.

    Only a significant digit moves down the trie. An exponent can only rule candidates out.
    """
    number = before + bytes((byte,))
    mantissa, has_exponent, exponent = number.lower().partition(b"e")
    is_edge = not has_exponent and byte in DIGITS and 0 < len(significant_digits(number)) <= FLOAT_DIGITS
    moved = []
    for each in containers:
        is_array, depth, earlier, candidates, entry, _ = each
        if candidates and is_edge:
            candidates = candidates.children.get(byte)
        elif candidates and has_exponent and not _may_reach(candidates, mantissa, exponent):
            candidates = None
        moved.append(
            each if entry is None else Container(is_array, depth, earlier, candidates, entry + number[-1:])
        )
    return tuple(moved)


def _may_reach(candidates: EntryTrie, mantissa: bytes, exponent: bytes) -> bool:
    """Return whether an exponent with this start could scale the mantissa to a candidate's value."""
    values, scale = [edge[0] for edge in candidates.children if isinstance(edge, tuple)], _value_of(mantissa)
    if not scale:
        return 0 in values
    needed = (round(log10(abs(value)) - log10(abs(scale))) for value in values if value)
    return any(str(abs(each)).lstrip("0").encode().startswith(exponent.lstrip(b"+-0")) for each in needed)


def _past_number(containers: tuple[Container, ...], number: bytes) -> tuple[Container, ...]:
    """Move each container's candidates along the edge for the value of a number that has just ended."""
    if not any(each.candidates for each in containers):
        return containers
    edge = (_value_of(number),)
    return tuple(
        [
            each._replace(candidates=each.candidates.children.get(edge)) if each.candidates else each
            for each in containers
        ]
    )


def _value_of(number: bytes) -> float:
    try:
        value: float = json.loads(number)
    except ValueError:  # This is free text that began like JSON.
        return 0
    return value
