"""Splits a reply into its thought, its text and its calls, whole or as it is written.

It follows the same `Shape` as the automaton, marker for marker, and checks no schema. What might be the
start of a marker is held back until the text shows whether it is.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple

from guiderail.errors import ConstraintError
from guiderail.replies.arguments import Arguments, Opening
from guiderail.replies.format import ID, ID_CHARACTERS, CallFormat, literal_start, with_name
from guiderail.replies.scanner import SPACE, Misread, Reading, Scanner
from guiderail.replies.shape import Shape
from guiderail.replies.thought import Thought
from guiderail.replies.tools import INPUT, Tool

_ID = re.compile(f"[{ID_CHARACTERS}]+")


class Part(StrEnum):
    THOUGHT = "reasoning"
    TEXT = "content"
    NAME = "name"  # of a call that starts here
    ARGUMENTS = "arguments"  # JSON, or a custom tool's input


class Piece(NamedTuple):
    part: Part
    text: str


@dataclass(frozen=True)
class Call:
    """A custom tool has the one argument `input`. `id` is set where a service has given it one."""

    name: str
    arguments: dict[str, Any]
    id: str = ""


@dataclass(frozen=True)
class Reply:
    reasoning: str
    content: str
    calls: list[Call]


class Reader:
    """Reads one reply.

    Attributes:
        thought_start: Where the thought starts, past its marker, in characters; None until it has.
        answer_start: Where what follows any thought starts; None until that is known.
        in_thought: The thought has begun, and its closing marker has not come.
        calls_read: How many calls have all their arguments.
        opening: The start of the last value to begin: the answer, a call's arguments, or one of those.
        in_free_text: The text so far stops in free text, which could have gone on.
        fault: What was expected, and where, if the text has left the format. The rest is then not read.
    """

    def __init__(self, shape: Shape) -> None:
        self.in_thought = self.in_free_text = False
        self.calls_read = 0
        self.thought_start: int | None = None
        self.answer_start: int | None = None
        self.opening: Opening | None = None
        self.fault: tuple[str, int] | None = None
        self._shape = shape
        self._scanner = Scanner()
        self._pieces: list[Piece] = []
        self._space = ""  # held back, as it is dropped before a marker
        self._trims_start = self._has_text = self._has_called = False
        self._may_think = True
        self._reading = self._reply()
        self.feed("")

    def feed(self, text: str, *, is_control: bool = True) -> list[Piece]:
        """Take more text, and return the pieces that it settles.

        Args:
            is_control: False if the text is known not to be a control token.
        """
        thought = self._shape.thought
        if thought and thought.opens_by_token and text.strip() and not is_control:
            self._may_think = False
        self._scanner.add(text)
        try:
            next(self._reading, None)
        except Misread as misread:
            self.fault = misread.args[0], self._scanner.position
        pieces, self._pieces = self._pieces, []
        return pieces

    def end_thought(self) -> list[Piece]:
        """Say that the thought ends here, as it does at an EOS, though any marker is still to come."""
        self._scanner.is_parted = True
        return self.feed("")

    def close(self) -> list[Piece]:
        self._scanner.is_closed = True
        return self.feed("")

    def _send(self, part: Part, text: str) -> None:
        if text:
            self._pieces.append(Piece(part, text))
            self._has_text |= part is Part.TEXT
            self._has_called |= part is Part.NAME

    def _send_trimmed(self, part: Part, text: str) -> None:
        text = text.lstrip() if self._trims_start else self._space + text
        kept = text.rstrip()
        self._space, self._trims_start = text[len(kept) :], self._trims_start and not kept
        self._send(part, kept)

    def _reply(self) -> Reading[None]:
        shape, scanner = self._shape, self._scanner
        if shape.thought is not None:
            yield from self._thought(shape.thought)
        self.answer_start = scanner.position
        if shape.answer is None and shape.format.thought_open:
            self._trims_start = True
        calls = shape.calls
        starts = shape.call_starts()
        opens = shape.format.text_opens[: None if shape.answer is None else 1]
        # Free text that needs no opening finds its calls by itself.
        start = yield from scanner.peek([*opens, *starts] if opens or shape.answer is not None else [])
        scanner.skip(len(starts.get(start, start)) if start else 0)
        if calls and start in starts:
            yield from self._calls(calls)
        elif shape.answer is not None:
            self.opening = Opening(scanner.position)
            yield from scanner.until([], partial(self._send, Part.TEXT))
        else:
            yield from self._text()
        yield from self._end()

    def _thought(self, thought: Thought) -> Reading[None]:
        scanner = self._scanner
        opening = yield from scanner.peek(thought.openings)
        if opening is None or not self._may_think:
            return
        scanner.skip(len(opening))
        self.thought_start, self._trims_start, self.in_thought = scanner.position, True, True
        send = self._send if thought.is_verbatim else self._send_trimmed
        closes = [thought.close] if thought.close else []
        if (yield from scanner.until(closes, partial(send, Part.THOUGHT))) is None and closes:
            scanner.is_parted = False
            yield from scanner.until(closes, lambda text: None)
        self._space, self._trims_start, scanner.is_parted, self.in_thought = "", False, False, False
        yield from scanner.take([thought.close + thought.gap, thought.close])

    def _text(self) -> Reading[None]:
        shape, scanner = self._shape, self._scanner
        calls, ends = shape.calls, shape.format.ends
        firsts = calls.firsts if calls else ()
        triggers = {calls.trigger(first) for first in firsts} - {""} if calls else set()
        while True:
            self.in_free_text = True
            found = yield from scanner.until([*triggers, *ends], partial(self._send_trimmed, Part.TEXT))
            if found is None:
                self._send(Part.TEXT, "" if self._has_called else self._space)
                return
            self.in_free_text, self._space = False, ""
            bridges = [calls.bridge + lead for lead in shape.leads] if calls else []
            if calls is None or (found in ends and (yield from scanner.peek([*ends, *bridges])) in ends):
                return
            if calls.bridge:
                yield from scanner.expect(*bridges)
            yield from self._calls(calls)
            if not shape.may_go_on:
                return
            self._trims_start = not self._has_text

    def _calls(self, calls: CallFormat) -> Reading[None]:
        def named(heads: tuple[str, ...]) -> dict[str, Tool | None]:
            return {with_name(head, tool.name): tool for head in heads for tool in self._shape.offer.callable}

        afterwards = [literal_start(text) for text in (*calls.nexts, calls.last)]
        options = named(calls.firsts)
        while tool := (yield from self._choose(options)):
            self._send(Part.NAME, tool.name)
            send = partial(self._send, Part.ARGUMENTS)
            yield from Arguments(self._scanner, calls.style, tool, send, self._open).read(afterwards)
            self.calls_read += 1
            options = named(calls.nexts) | {calls.last: None}

    def _open(self, opening: Opening) -> None:
        self.opening = opening._replace(path=("calls", self.calls_read, *opening.path))

    def _choose(self, options: dict[str, Tool | None]) -> Reading[Tool | None]:
        """Read the longest of some texts, with any ids in them, and return its tool."""
        while True:
            found = yield from self._scanner.expect(*map(literal_start, options))
            if found in options:
                return options[found]
            yield from self._scanner.run(_ID, lambda text: None)
            options = {
                text.removeprefix(found + ID): tool
                for text, tool in options.items()
                if text.startswith(found + ID)
            }

    def _end(self) -> Reading[None]:
        yield from self._scanner.run(SPACE, lambda text: None)
        yield from self._scanner.take(self._shape.format.ends)
        yield from self._scanner.run(SPACE, lambda text: None)
        if (yield from self._scanner.next_character()):
            raise Misread("the end")


def read_whole(shape: Shape, text: str) -> Reply:
    reader = Reader(shape)
    pieces = reader.feed(text) + reader.close()
    if reader.fault is not None:
        expected, position = reader.fault
        found = "ends" if position == len(text) else f"has {text[position : position + 20]!r}"
        raise ConstraintError(
            f"the reply {found} at position {position}, in place of {expected}", position=position
        )
    texts: dict[Part, list[str]] = {Part.THOUGHT: [], Part.TEXT: []}
    written: list[tuple[str, list[str]]] = []
    for part, piece in pieces:
        if part is Part.NAME:
            texts[Part.ARGUMENTS] = []
            written.append((piece, texts[Part.ARGUMENTS]))
        else:
            texts[part].append(piece)
    custom = {tool.name for tool in shape.offer.tools if tool.syntax}
    calls = [Call(name, decoded_arguments(name, "".join(own), name in custom)) for name, own in written]
    return Reply("".join(texts[Part.THOUGHT]), "".join(texts[Part.TEXT]), calls)


def decoded_arguments(name: str, arguments: str, is_custom: bool) -> dict[str, Any]:
    try:
        decoded = {INPUT: arguments} if is_custom else json.loads(arguments)
    except (ValueError, RecursionError) as error:
        raise ConstraintError(f"the arguments of the call of {name!r} are malformed: {error}") from None
    if not isinstance(decoded, dict):
        raise ConstraintError(f"the arguments of the call of {name!r} are not an object")
    return decoded
