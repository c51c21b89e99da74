"""`Quote`: a string that is a piece of a source, and knows where. It loads Pydantic only for Pydantic."""

from __future__ import annotations

import re
import weakref
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Self

SOURCE_KEY = "guiderail_quotes"  # in Pydantic's validation context: the reply's `Placements`


def locate(piece: str, source: str) -> tuple[int, int]:
    """Return where `source` first has `piece` as whole words, or else at all. Raises `ValueError`."""
    start, text = source.index(piece), re.escape(piece)
    if piece:
        # The piece comes first, so that the search is for a literal.
        before = rf"(?<!\w{text})" if re.match(r"\w", piece) else ""
        after = r"(?!\w)" if re.match(r"\w", piece[-1]) else ""
        if found := re.compile(text + after + before).search(source, start):
            start = found.start()
    return start, start + len(piece)


class Quote(str):
    """As a field's type: one or more characters of `quote_from`, exactly as it has them.

    Attributes:
        start: Its offset in the source, so that `source[quote.start : quote.end] == quote`. It is None in a
            value that was validated with no source, as when a saved record is read again.
    """

    start: int | None = None
    end: int | None = None

    @classmethod
    def at(cls, piece: str, start: int) -> Self:
        quote = cls(piece)
        quote.start, quote.end = start, start + len(piece)
        return quote

    @classmethod
    def __get_pydantic_core_schema__(cls, source_type: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        def validate(piece: str, info: Any) -> Any:
            placed = info.context.get(SOURCE_KEY) if isinstance(info.context, dict) else None
            return cls(piece) if placed is None else placed.take(piece, cls)

        def keeping_quotes(value: Any, check: Any) -> Any:
            checked = check(value)
            return value if isinstance(value, Quote) else checked

        text = core_schema.str_schema(min_length=1, metadata={"pydantic_js_updates": {"x-quote": True}})
        return core_schema.no_info_wrap_validator_function(
            keeping_quotes, core_schema.with_info_after_validator_function(validate, text)
        )


class Placements:
    """Gives offsets to the quotes of one reply while Pydantic validates it. Use it as a context manager.

    A validator is not told where in the reply its value is. So if the reply quotes one text from several
    places, the offsets are handed out in the reply's order.
    """

    def __init__(self, quotes: Iterable[Quote]) -> None:
        exact, stripped = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
        for quote in quotes:
            exact[str(quote)].append(quote.start or 0)
            # The model may have padded it, and the class's configuration may strip it.
            stripped[quote.strip()].append((quote.start or 0) + len(quote) - len(quote.lstrip()))
        self._starts = dict(stripped | exact)
        self._made = defaultdict[str, list[weakref.ref[Quote]]](list)

    def take(self, piece: str, kind: type[Quote] = Quote) -> Quote:
        if not (starts := self._starts.get(piece)):
            return kind(piece)
        made = self._made[str(piece)]
        quote = kind.at(piece, starts[min(len(made), len(starts) - 1)])
        made.append(weakref.ref(quote))
        return quote

    def __enter__(self) -> dict[str, Placements]:
        """Return the context to validate with."""
        return {SOURCE_KEY: self}

    def __exit__(self, *_: object) -> None:
        """Hand out the offsets again, as a union makes a copy for each branch that it tries."""
        for piece, made in self._made.items():
            starts, kept = self._starts[piece], [quote for each in made if (quote := each()) is not None]
            if len(kept) == len(starts):
                for quote, start in zip(kept, starts, strict=True):
                    quote.start, quote.end = start, start + len(piece)
