"""The one log line of a request, which each layer adds to while the request runs.

A port begins the summary, and writes it when the request has ended. The code in between finds it through a
context variable, which the request's tasks and threads inherit. Only numbers and the server's own words
belong in it. An error's message may quote a user's text, so it is never logged.
"""

from __future__ import annotations

import logging
import time
import traceback
from contextvars import ContextVar
from typing import Any

from guiderail.errors import GuiderailError
from guiderail.service.status import facts_of


class Summary:
    """`fields` are what the line will have, by name."""

    def __init__(self) -> None:
        self.fields: dict[str, Any] = {}
        self._started = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def count(self, **amounts: int) -> None:
        """Add to these fields, as a request may have several prompts and several samples of each."""
        for name, amount in amounts.items():
            self.fields[name] = self.fields.get(name, 0) + amount

    def mention(self, name: str, word: str) -> None:
        """Add a word to a field that lists each of its words once, with commas between them."""
        earlier = self.fields[name].split(",") if name in self.fields else []
        self.fields[name] = ",".join(sorted({*earlier, word}))

    def note_error(self, error: Exception) -> None:
        """Add the facts of an error that was raised on purpose, or else the place where it was raised."""
        if isinstance(error, GuiderailError):
            self.fields |= facts_of(error)
        else:
            self.fields["traceback"] = _frames_of(error)

    def write(self, log: logging.Logger, message: str, level: int = logging.INFO, **head: object) -> None:
        level = logging.ERROR if "traceback" in self.fields else level
        log.log(level, message, extra=head | self.fields | {"seconds": round(self.seconds, 4)})


_current: ContextVar[Summary] = ContextVar("summary")


def begin_summary() -> Summary:
    _current.set(summary := Summary())
    return summary


def current_summary() -> Summary:
    """Return the summary of the request that is running. Outside a request, return one that nobody reads."""
    return _current.get(None) or Summary()


def _frames_of(error: BaseException) -> str:
    """Return the tracebacks of an error and of its causes, each with its type and without its message."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in chain:
        chain.append(link)
        link = link.__cause__ or link.__context__
    return "\n".join(
        "".join(["Traceback (most recent call last):\n", *traceback.format_tb(each.__traceback__)])
        + type(each).__qualname__
        for each in reversed(chain)
    )
