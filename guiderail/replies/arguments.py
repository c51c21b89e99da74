"""Reads a call's arguments, in any style, and passes them on as JSON text while they are being written."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from guiderail.replies.argument_types import ArgumentTypes, lookalikes
from guiderail.replies.format import Style, Tags
from guiderail.replies.scanner import SPACE, Misread, Reading, Scanner
from guiderail.replies.tools import Tool

_WORD = re.compile(r"[-+.\w]+")
_SCALAR = re.compile(lookalikes(frozenset(["number", "boolean", "null"])))
_PLAIN = {quote: re.compile(rf"[^{quote}\\]+") for quote in "\"'"}
_JSON_WORDS = {"True": "true", "False": "false", "None": "null"}
_HEX_DIGITS = {"u": 4, "x": 2}
_ESCAPED = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}


class Opening(NamedTuple):
    """Where a value starts, in characters. Unless it `is_json`, it is text that runs to one of `ends`."""

    start: int
    path: tuple[str | int, ...] = ()
    is_json: bool = False
    ends: tuple[str, ...] = ()


class Arguments:
    """One call's. For a custom tool it passes on the input itself, in place of JSON."""

    def __init__(
        self,
        scanner: Scanner,
        style: Style,
        tool: Tool,
        send: Callable[[str], None],
        on_open: Callable[[Opening], None],
    ) -> None:
        self._scanner, self._style, self._tool, self._send = scanner, style, tool, send
        self._on_open = on_open
        self._key = ""  # the last one that was written bare
        self._is_key = False

    def read(self, afterwards: Collection[str]) -> Reading[None]:
        """`afterwards` has the texts that may follow the arguments."""
        if self._style.tags is None:
            if not self._style.quote:
                self._on_open(Opening(self._scanner.position, is_json=True))
            yield from self._value()
        else:
            yield from self._tagged(self._style.tags, afterwards)

    def _mark(self, text: str) -> None:
        if not self._tool.syntax:
            self._send(text)

    def _characters(self, text: str) -> None:
        if not self._tool.syntax:
            self._send(json.dumps(text, ensure_ascii=False)[1:-1])
        elif not self._is_key:
            self._send(text)

    def _tagged(self, tags: Tags, afterwards: Collection[str]) -> Reading[None]:
        scanner, types = self._scanner, ArgumentTypes(json.loads(self._tool.parameters))
        opens = [each for each in (tags.value_open, tags.string_open) if each is not None]
        endings = [*afterwards, *[tags.empty + each for each in afterwards]]
        opening, comma = tags.key_open, ""
        self._mark("{")
        while (yield from scanner.peek([opening, *endings])) == opening:
            scanner.skip(len(opening))
            pieces: list[str] = []
            yield from scanner.until(opens, pieces.append)
            key, opened = "".join(pieces), (yield from scanner.expect(*opens))
            self._key = key
            self._mark(f"{comma}{json.dumps(key, ensure_ascii=False)}: ")
            if opened == tags.string_open and (
                tags.is_typed or not (yield from self._is_other(tags, types.of(key)))
            ):
                yield from self._raw(tags.string_close, tags.string_ends)
            else:
                self._on_open(Opening(scanner.position, (key,), is_json=True))
                yield from self._value()
                yield from scanner.expect(tags.value_close)
            opening, comma = tags.separator + tags.key_open, ", "
        if (yield from scanner.peek(endings)) not in afterwards:
            yield from scanner.expect(tags.empty)
        self._mark("}")

    def _is_other(self, tags: Tags, types: frozenset[str]) -> Reading[bool]:
        """Whether an untyped value is no string. It reads nothing."""
        pattern = lookalikes(types)
        if "string" not in types or not pattern:
            return "string" not in types
        first = yield from self._scanner.next_character()
        if first in ("[", "{"):
            return bool(re.fullmatch(pattern, first))
        word = yield from self._scanner.look(_WORD)
        closed = word + tags.value_close
        return bool(re.fullmatch(pattern, word)) and (yield from self._scanner.peek([closed])) is not None

    def _raw(self, close: str, ends: Collection[str]) -> Reading[None]:
        """Read a string that has no escapes. The whitespace that `close` starts with may be missing."""
        scanner, pad = self._scanner, close[: len(close) - len(close.lstrip())]
        self._mark('"')
        self._on_open(Opening(scanner.position, (self._key,), ends=tuple(ends)))
        yield from scanner.until([*ends, *[pad + end for end in ends]], self._characters)
        if self._tool.has_grammar:  # it may spell an end itself, but nothing follows its call
            rest = yield from scanner.rest()
            text = rest[: max(0, *map(rest.rfind, ends))].removesuffix(pad)
            scanner.skip(len(text))
            self._characters(text)
        yield from scanner.expect(close, close.lstrip())
        self._mark('"')

    def _value(self) -> Reading[None]:
        scanner, quote = self._scanner, self._style.quote
        brackets: list[str] = []
        while True:
            first = yield from scanner.next_character()
            if quote and not self._is_key and (yield from scanner.take([quote])):
                yield from self._raw(quote, [quote])
            elif first in _PLAIN and not quote:
                yield from self._quoted(first)
            elif first in ("{", "["):
                brackets.append(first)
                self._is_key = first == "{"
                yield from self._punctuation(first)
            elif brackets and first in ("}", "]", ",", ":"):
                self._is_key = first == "," and brackets[-1] == "{"
                del brackets[len(brackets) - (first in "}]") :]
                yield from self._punctuation(first)
            elif brackets and SPACE.match(first):
                yield from scanner.run(SPACE, self._mark)
            elif quote and self._is_key and first:
                pieces: list[str] = []
                yield from scanner.until([":"], pieces.append)
                self._key = "".join(pieces)
                self._mark('"')
                self._characters(self._key)
                self._mark('"')
                self._is_key = False
            elif _SCALAR.fullmatch(word := (yield from scanner.look(_WORD))):
                scanner.skip(len(word))
                self._mark(_JSON_WORDS.get(word, word))
            else:
                raise Misread("a value")
            if not brackets:
                return

    def _punctuation(self, mark: str) -> Reading[None]:
        self._mark((yield from self._scanner.expect(mark)))

    def _quoted(self, quote: str) -> Reading[None]:
        scanner = self._scanner
        scanner.skip(1)
        self._mark('"')
        while True:
            yield from scanner.run(_PLAIN[quote], self._characters)
            if (yield from scanner.expect(quote, "\\")) == quote:
                self._mark('"')
                return
            character = yield from self._escape()
            if "\ud800" <= character < "\udc00" and (yield from scanner.take(["\\"])):
                pair = character + (yield from self._escape())
                character = pair.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            self._characters(character)

    def _escape(self) -> Reading[str]:
        scanner, digits = self._scanner, ""
        letter = yield from scanner.next_character()
        scanner.skip(len(letter))
        for _ in range(_HEX_DIGITS.get(letter, 0)):
            digits += yield from scanner.expect(*"0123456789abcdefABCDEF")
        return chr(int(digits, 16)) if digits else _ESCAPED.get(letter, letter)
