"""What an automaton says about whole tokens. It names them, and a vocabulary gives them ids when linked.

The code has an empty TOKEN instruction wherever one may be read, and a list beside the code says which.
So the automaton is still the same for every vocabulary, and linking moves no instruction.
"""

from __future__ import annotations

import json
from dataclasses import astuple, dataclass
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


@dataclass(frozen=True, slots=True)
class Distinct:
    """The `[` of a JSON array of at least `least` items that must all differ, which a cursor sees to."""

    least: int


@dataclass(frozen=True, slots=True)
class Quoted:
    """The opening mark of a JSON string that must be a piece of a request's source. It starts a rule.

    Attributes:
        alone: The automaton of that string and nothing else, in base64, to try a source on.
        is_free: Any characters will do, and the string may end after any of them.
    """

    alone: str
    is_free: bool


Names: TypeAlias = list[tuple[int, Tokens | Marker | Distinct | Quoted]]  # each with the position of its code


def write_names(names: Names) -> bytes:
    return json.dumps(
        [[position, *astuple(name)] for position, name in names], separators=(",", ":")
    ).encode()


def read_names(data: bytes) -> Names:
    names: Names = []
    try:
        for entry in json.loads(data):
            match entry:
                case [int(position), str(text)]:
                    names.append((position, Marker(text)))
                case [int(position), int(least)] if least >= 0:
                    names.append((position, Distinct(least)))
                case [int(position), str(alone), bool(is_free)]:
                    names.append((position, Quoted(alone, is_free)))
                case [int(position), list(ids), list(texts), bool(negated), str() | None as pointer]:
                    ranges = tuple((int(first), int(last)) for first, last in ids)
                    names.append((position, Tokens(ranges, tuple(map(str, texts)), negated, pointer)))
                case _:
                    raise ValueError(entry)
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise StoreError("the automaton's list of tokens is damaged") from None
    return names
