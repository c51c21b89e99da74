"""Keeps users' text from being read as control tokens, such as the one that ends a turn.

A chat template mixes its own control tokens with users' text in one string. So before it runs, `MARK` is put
inside each control token's spelling in that text. A tokenizer looks for control tokens first, and finds none
there. Its normalizer then removes the mark, and the spelling is tokenized like any other text.
"""

from __future__ import annotations

from collections.abc import Iterable
from secrets import token_hex
from typing import Any

# Digits pass through a template's filters unchanged, and nobody can guess these.
MARK = str(int(token_hex(16), 16))


class PlainText:
    def __init__(self, controls: Iterable[str]) -> None:
        self._spellings = {
            spelling: spelling[1:-1] or spelling for spelling in controls
        }  # with their insides

    def __call__(self, value: Any) -> Any:
        """Return a text, or a JSON value, with the mark in each spelling."""
        if isinstance(value, str):
            return self._marked(value) if value else value
        if isinstance(value, dict):
            return {self(key): self(each) for key, each in value.items()}
        return [*map(self, value)] if isinstance(value, list) else value

    def _marked(self, text: str) -> str:
        for spelling, inside in self._spellings.items():
            if inside not in text:
                continue
            # A template may supply the brackets itself, as in "<" + name + ">". But a single word may be one
            # that the template looks up, such as "parameters", and must stay as it is.
            written = text if text.isidentifier() else spelling[0] + text.strip() + spelling[-1]
            if spelling in written:
                text = text.replace(inside, inside[0] + MARK + inside[1:])
        return text
