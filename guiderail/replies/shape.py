"""All that one reply may hold. The compiler makes its automaton, and the reader splits its text."""

from __future__ import annotations

import dataclasses
import json
import types
import typing
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from guiderail.errors import ConstraintError
from guiderail.replies.format import CallFormat, ReplyFormat, literal_start, with_name
from guiderail.replies.thought import Thought
from guiderail.replies.tools import Offer


@dataclass(frozen=True, kw_only=True)
class Shape:
    """A thought, if any; and then free text and calls, or else either calls or an answer.

    Attributes:
        answer: The source, as JSON text, of a constraint that takes the place of free text.
    """

    format: ReplyFormat = field(default_factory=ReplyFormat)
    thought: Thought | None = None
    offer: Offer = field(default_factory=Offer)
    answer: str | None = None

    @property
    def calls(self) -> CallFormat | None:
        return self.format.calls if self.offer.names else None

    @property
    def leads(self) -> list[str]:
        return list(dict.fromkeys(["", *self.format.leads]))

    @property
    def may_go_on(self) -> bool:
        """Whether text, and calls again, may follow the calls. It takes a marker that closes them.

        With a cap on calls the reply ends after them, or a call past the cap would come out as text.
        """
        calls = self.calls
        is_free = self.answer is None and not self.offer.is_required and not self.format.text_opens
        return calls is not None and is_free and self.offer.most is None and calls.last.endswith((">", "]"))

    def call_starts(self) -> dict[str, str]:
        """Return the texts that show a reply with no free text to be a call, each with its lead."""
        heads = self.calls.firsts if self.calls else ()
        starts = [literal_start(with_name(head, name)) for head in heads for name in self.offer.names]
        return {lead + start: lead for lead in self.leads for start in starts}

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Shape:
        try:
            shape: Shape = _build(cls, json.loads(text))
        except (TypeError, ValueError, RecursionError) as error:
            raise ConstraintError(
                f"this is not a reply's description, as ToolCalls writes it: {error}"
            ) from None
        return shape


_hints = cache(typing.get_type_hints)


def _build(kind: Any, value: object) -> Any:
    """Return a JSON value as one of the annotated types, having checked it."""
    if isinstance(kind, types.UnionType):
        return None if value is None else _build(typing.get_args(kind)[0], value)
    if typing.get_origin(kind) is tuple and isinstance(value, list):
        return tuple(_build(typing.get_args(kind)[0], each) for each in value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return kind(**{key: _build(_hints(kind).get(key), each) for key, each in value.items()})
    if type(value) is not kind or (isinstance(value, int) and value < 0):
        raise TypeError(f"{json.dumps(value)[:40]} is out of place")
    if isinstance(value, str):
        value.encode()  # a lone surrogate raises a ValueError
    return value
