"""The list beside an automaton's code: the whole tokens that it reads, and its marks.

The code has an empty TOKEN instruction wherever a token may be read, and the list names which. A vocabulary
gives them ids when it is linked. So the automaton is the same for every vocabulary, and linking moves no
instruction. A mark is an ordinary instruction at which a cursor's filter acts: see `index/remembering`.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import TypeAlias

from guiderail.automata import opcodes as op
from guiderail.errors import StoreError

# A way around a marker's character: FORK past the rest; TOKEN; JUMP to where that token's spelling ends.
BYPASS_TOKEN = op.WIDTHS[-op.FORK]
BYPASS_JUMP = BYPASS_TOKEN + op.WIDTHS[-op.TOKEN]
BYPASS_WIDTH = BYPASS_JUMP + op.WIDTHS[-op.JUMP]


@dataclass(frozen=True, slots=True)
class Tokens:
    """One whole token out of a set, control tokens included.

    Attributes:
        ids: Inclusive ranges.
        texts: Spellings, each of a control token or else of an ordinary one.
        negated: Take every other token instead, but never EOS.
        pointer: Where the user named them, for the error if the vocabulary lacks one. If it is None, the
            texts name control tokens only, and those that the vocabulary lacks are passed over.
    """

    ids: tuple[tuple[int, int], ...] = ()
    texts: tuple[str, ...] = ()
    negated: bool = False
    pointer: str | None = None


@dataclass(frozen=True, slots=True)
class Marker:
    """Literal text, any part of which may also be written as the control token of that spelling."""

    text: str

    def bypasses(self) -> list[bool]:
        """For each character, whether a control token may start there: anywhere but inside a word."""
        text = self.text
        return [at == 0 or not text[at - 1 : at + 1].isalnum() for at in range(len(text))]


LONGEST_ENDLESS_KEY = 47


@dataclass(frozen=True, slots=True)
class Distinct:
    """A mark for a JSON container whose items or keys must all differ. It starts a rule.

    Attributes:
        sign: The character that it reads: the container's opening bracket, in a rule that is all of the
            container; or the colon after an undeclared key, in a rule that is nothing more.
        least: How many such entries the container may need.
        has_endless_keys: For a colon, whether a few more characters always turn its key into many others,
            provided that the key has at most LONGEST_ENDLESS_KEY characters.
    """

    sign: str
    least: int = 0
    has_endless_keys: bool = False


@dataclass(frozen=True, slots=True)
class Quoted:
    """A mark that reads the start of a JSON string which must be a piece of a source. It starts a rule.

    If the string `has_only_lengths`, it is any `least` to `most` characters. Otherwise the rule says what.
    """

    has_only_lengths: bool = False
    least: int = 0
    most: int | None = None

    @property
    def sign(self) -> str:
        return '"'


@dataclass(frozen=True, slots=True)
class Layout:
    """A mark that reads no text, in a grammar with indentation. In the code, it is a BREAK.

    Attributes:
        kind: "newline" at the end of the newline terminal; "indent" or "dedent"; or "text" before the
            blanks and other ignored text that may follow one of those.
        line_break: For a newline, its shortest text.
        step: For a newline, the fewest blanks that it can indent by. It takes any number of such steps.
        takes_blank_lines: For a newline, whether another line can always go on with it.
    """

    kind: str
    line_break: str = "\n"
    step: str = " "
    takes_blank_lines: bool = False


Mark: TypeAlias = Distinct | Quoted | Layout  # where a cursor's filter has something to do
Names: TypeAlias = list[tuple[int, Tokens | Marker | Mark]]  # each with the position of its code

_TAGS = {Distinct: ["distinct"], Quoted: ["quoted"], Layout: ["layout"]}


def write_names(names: Names) -> bytes:
    entries = [
        [position, *_TAGS.get(type(name), ()), *[getattr(name, field) for field in name.__slots__]]
        for position, name in names
    ]
    return json.dumps(entries, separators=(",", ":")).encode()


def read_names(data: bytes) -> Names:
    names: Names = []
    try:
        for entry in json.loads(data):
            match entry:
                case [int(position), str(text)]:
                    names.append((position, Marker(text)))
                case [int(position), "distinct", "[" | "{" | ":" as sign, int(least), bool(has_endless_keys)]:
                    names.append((position, Distinct(sign, least, has_endless_keys)))
                case [int(position), "quoted", bool(is_plain), int(least), int() | None as most] if (
                    least >= 0
                ):
                    names.append((position, Quoted(is_plain, least, most)))
                case [
                    int(position),
                    "layout",
                    str(kind),
                    "\n" | "\r\n" as line_break,
                    str(step),
                    bool(takes_blank_lines),
                ]:
                    if not (step.isspace() and set(step) <= {" ", "\t"}):
                        raise ValueError(entry)
                    names.append((position, Layout(kind, line_break, step, takes_blank_lines)))
                case [int(position), int(least)]:  # this and the next are as earlier releases stored them
                    names.append((position, Distinct("[", least)))
                case [int(position), str(), bool()]:
                    names.append((position, Quoted()))
                case [int(position), list(ids), list(texts), bool(negated), str() | None as pointer]:
                    ranges = tuple((int(first), int(last)) for first, last in ids)
                    names.append((position, Tokens(ranges, tuple(map(str, texts)), negated, pointer)))
                case _:
                    raise ValueError(entry)
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise StoreError("the automaton's list of tokens is damaged") from None
    return names
