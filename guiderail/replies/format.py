"""How a model writes a reply. It is plain data, which the compiler and the reader both follow."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

# Holes in the texts around a call.
NAME, ID = "{name}", "{id}"
HOLE = re.compile(r"(\{name\}|\{id\})")
ID_CHARACTERS = "-_0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
LONGEST_ID = 40

UNIT = re.compile(r"<[^<>]+>|\[[A-Z_/ ]+\]")  # what looks like one marker


@dataclass(frozen=True, kw_only=True)
class Tags:
    """Arguments that are written one by one, each as `key_open`, its key, and its value between two texts.

    Attributes:
        empty: Whitespace that stands in for no arguments.
        string_open: What a raw string follows. None if strings are written as other values are.
        string_ends: The texts that end a raw string, which it therefore cannot hold.
    """

    key_open: str
    value_open: str
    value_close: str
    separator: str = ""
    empty: str = ""
    string_open: str | None = None
    string_close: str = ""
    string_ends: tuple[str, ...] = ()

    @property
    def is_typed(self) -> bool:
        """Whether the text says which values are strings."""
        return self.string_open != self.value_open


@dataclass(frozen=True, kw_only=True)
class Style:
    """How arguments are written. The default is one JSON object.

    Attributes:
        quote: If set, strings are raw between two of these, and keys are bare.
        python: Python's words and single quotes may stand for JSON's.
    """

    tags: Tags | None = None
    quote: str = ""
    python: bool = False


@dataclass(frozen=True, kw_only=True)
class CallFormat:
    """Calls are one of `firsts` and arguments, then one of `nexts` and arguments for each other, then `last`.

    Attributes:
        bridge: What comes between text and the first call, whitespace aside.
    """

    firsts: tuple[str, ...]
    nexts: tuple[str, ...] = ()
    last: str = ""
    style: Style = Style()
    bridge: str = ""

    def trigger(self, first: str) -> str:
        """Return the text that ends free text and commits to a call; it is empty if there is none."""
        opening = literal_start(self.bridge + first)
        return unit[0] if (unit := UNIT.match(opening)) else opening

    def write(self, calls: list[tuple[str, str, dict[str, object]]]) -> str:
        """Return calls, each a name, an id and arguments, for a template that cannot write them."""
        text = ""
        for number, (name, call_id, arguments) in enumerate(calls):
            head = (
                self.firsts[0] if not number else self.nexts[0] if self.nexts else self.last + self.firsts[0]
            )
            text += with_name(head, name).replace(ID, call_id) + self._write_arguments(arguments)
        return text + self.last.replace(ID, calls[-1][1])

    def _write_arguments(self, arguments: dict[str, object]) -> str:
        tags = self.style.tags
        if tags is None:
            return self._write_value(arguments)
        return tags.separator.join(
            f"{tags.key_open}{key}{tags.string_open}{value}{tags.string_close}"
            if isinstance(value, str) and tags.string_open is not None
            else f"{tags.key_open}{key}{tags.value_open}{self._write_value(value)}{tags.value_close}"
            for key, value in arguments.items()
        )

    def _write_value(self, value: object) -> str:
        quote = self.style.quote
        if quote and isinstance(value, dict):
            return "{" + ",".join(f"{key}:{self._write_value(each)}" for key, each in value.items()) + "}"
        if quote and isinstance(value, list):
            return "[" + ",".join(map(self._write_value, value)) + "]"
        return (
            quote + value + quote
            if quote and isinstance(value, str)
            else json.dumps(value, ensure_ascii=False)
        )


@dataclass(frozen=True, kw_only=True)
class ReplyFormat:
    """A reply is perhaps a thought; then text, calls or both; and then perhaps one of `ends`.

    Attributes:
        thought_open: With any whitespace before it. Empty if the model does not think.
        thought_gap: Whitespace after `thought_close`.
        closes_turns: `thought_close` also ends other turns, so a prompt that ends with it has had no thought.
        text_opens: What text may start with, where it is a message of its own. The first is an answer's.
        leads: Whitespace that may come before a call with no text before it.
    """

    thought_open: str = ""
    thought_close: str = ""
    thought_gap: str = ""
    closes_turns: bool = False
    text_opens: tuple[str, ...] = ()
    calls: CallFormat | None = None
    leads: tuple[str, ...] = ()
    ends: tuple[str, ...] = ()

    def markers(self) -> list[str]:
        """Return every literal text of the format."""
        texts = [self.thought_open, self.thought_close, *self.text_opens, *self.ends]
        if (calls := self.calls) is not None:
            texts += [*calls.firsts, *calls.nexts, calls.last, calls.bridge]
        return texts


def literal_start(text: str) -> str:
    return HOLE.split(text, maxsplit=1)[0]


def with_name(head: str, name: str) -> str:
    """Fill in a tool's name, escaped where it stands in quotes."""
    return head.replace(f'"{NAME}"', json.dumps(name, ensure_ascii=False)).replace(NAME, name)
