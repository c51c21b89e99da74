"""A reply's calls on their way out. A caller never gets a call that was cut off but looks whole.

A function's arguments are JSON, which does not parse until it is whole, so they stream. Its name waits for
their first character, because clients read empty arguments as `{}`. A custom tool's input is any text, so
such a call waits for its end.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from secrets import token_hex

from guiderail.replies.tools import Tool
from sampler_service.core.events import CallPiece


class Calls:
    """`count` is how many have begun."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self.count = 0
        self._custom = {tool.name for tool in tools if tool.syntax}
        self._held: CallPiece | None = None

    def begin(self, name: str) -> list[CallPiece]:
        """Each method returns the pieces that can now be sent."""
        before = self.end(self.count)
        self._held = CallPiece(self.count, name in self._custom, id=f"call_{token_hex(12)}", name=name)
        self.count += 1
        return before

    def add_arguments(self, text: str) -> list[CallPiece]:
        if self._held is None:
            return [CallPiece(self.count - 1, is_custom=False, arguments=text)]
        self._held = replace(self._held, arguments=self._held.arguments + text)
        return [] if self._held.is_custom else self.end(self.count)

    def end(self, count: int) -> list[CallPiece]:
        """Say that the first `count` calls are whole."""
        if self._held is None or count < self.count:
            return []
        held, self._held = self._held, None
        return [held]
