"""The items of `ask_each` and `ask_many`: each prompt with its source, read only as it is needed."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping, Sized
from itertools import repeat
from typing import Any, TypeAlias

from guiderail.client.asking.decision import question_for
from guiderail.client.asking.question import Question
from guiderail.client.requests import Prompt
from guiderail.errors import GuiderailError

Prompts: TypeAlias = Iterable[Prompt | GuiderailError]
"""An error in place of a prompt is not sent. It becomes that item's outcome."""

Sources: TypeAlias = str | Iterable[str | None] | None
"""One text for all the prompts, or one for each."""

DEFAULT_CONCURRENCY = 64
# The most requests that one prompt has running at once. More would only wait in a small sampler's queue,
# where they would use up their timeout.
CALLS_PER_PROMPT = 16

_AHEAD = 4  # items read for each request that may run, so that one slow item leaves no place idle
_NO_MORE: Any = object()


def question_and_sources(
    wanted: Any, settings: Mapping[str, Any], *, is_scored: bool
) -> tuple[Question, Any]:
    """Return the question, and the value of whichever of `source` and `quote_from` is among the settings."""
    others = dict(settings)
    shown, quoted = others.pop("source", None), others.pop("quote_from", None)
    if shown is not None and quoted is not None:
        raise TypeError("give source or quote_from, not both: quotes are taken from source too")
    sources = quoted if shown is None else shown
    question = question_for(
        wanted, others, is_scored=is_scored, has_source=sources is not None, shows_source=shown is not None
    )
    return question, sources


def window_for(concurrency: int) -> int:
    """Return the most items that may have been read and not yet yielded."""
    if concurrency < 1:
        raise ValueError(f"concurrency must be at least 1, not {concurrency}")
    return _AHEAD * concurrency


class SourceReader:
    """Gives each prompt its source in turn. If both have a length, a mismatch is refused before any work."""

    def __init__(self, prompts: object, sources: Sources) -> None:
        if isinstance(prompts, str):
            raise TypeError("give a list of prompts; for one, call ask")
        self._sources: Iterator[str | None]
        if sources is None or isinstance(sources, str):
            self._sources, self._is_one_each = repeat(sources), False
            return
        if isinstance(prompts, Sized) and isinstance(sources, Sized) and len(prompts) != len(sources):
            raise ValueError(f"there are {len(sources)} sources for {len(prompts)} prompts")
        self._sources, self._is_one_each = iter(sources), True

    def take(self) -> str | None:
        if (source := next(self._sources, _NO_MORE)) is _NO_MORE:
            raise ValueError("there are fewer sources than prompts")
        return source

    def require_none_left(self) -> None:
        if self._is_one_each and next(self._sources, _NO_MORE) is not _NO_MORE:
            raise ValueError("there are more sources than prompts")


async def each_of(
    prompts: Prompts | AsyncIterable[Prompt | GuiderailError],
) -> AsyncIterator[Prompt | GuiderailError]:
    """Read a plain or an asynchronous iterable in the same way."""
    if isinstance(prompts, AsyncIterable):
        async for prompt in prompts:
            yield prompt
    else:
        for prompt in prompts:
            yield prompt
