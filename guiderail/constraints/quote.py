"""`Quote`: a string that is a piece of a source, and knows where. It loads Pydantic only for Pydantic."""

from __future__ import annotations

import re
from typing import Any, Self

SOURCE_KEY = "guiderail_quotes"  # in Pydantic's validation context: the quotes that the sampler has placed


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

        def validate(piece: str, info: Any) -> Quote:
            placed: list[Quote] | None = (
                info.context.get(SOURCE_KEY) if isinstance(info.context, dict) else None
            )
            # The model may have padded it, and the class's configuration stripped it.
            for quote in sorted(placed or (), key=len):
                if piece in (quote, quote.strip()):
                    return cls.at(piece, (quote.start or 0) + quote.index(piece))
            return cls(piece)

        def keeping_quotes(value: Any, check: Any) -> Any:
            checked = check(value)
            return value if isinstance(value, Quote) else checked

        text = core_schema.str_schema(min_length=1, metadata={"pydantic_js_updates": {"x-quote": True}})
        return core_schema.no_info_wrap_validator_function(
            keeping_quotes, core_schema.with_info_after_validator_function(validate, text)
        )
