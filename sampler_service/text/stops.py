"""Text that is safe to send: none of it is part of a stop string."""

from __future__ import annotations

from collections.abc import Iterable


class StopFilter:
    """While `is_on` is false, stop strings are ordinary text."""

    def __init__(self, stops: Iterable[str] = ()) -> None:
        self.is_on, self.has_stopped = True, False
        self._stops = list(stops)
        self._held = ""  # could be the start of a stop string

    def is_stop(self, text: str) -> bool:
        return self.is_on and text in self._stops

    def push(self, text: str) -> str:
        """Add text, and return what can be sent. If it completes a stop string, the text ends before that."""
        if self.has_stopped or not (self._stops and self.is_on):
            return "" if self.has_stopped else text
        text = self._held + text
        if found := [(start + len(stop), start) for stop in self._stops if (start := text.find(stop)) >= 0]:
            self.has_stopped, self._held = True, ""
            return text[: min(found)[1]]
        free = next(
            (i for i in range(len(text)) if any(s.startswith(text[i:]) for s in self._stops)), len(text)
        )
        self._held = text[free:]
        return text[:free]

    def close(self) -> str:
        """Return what was held back."""
        held, self._held = self._held, ""
        return held
