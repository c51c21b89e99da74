"""Tells a mask that changed what the model meant from one that only changed its layout.

Two tokens *mean* the same at a place if they add the same to the value there, and both end it or both leave
it open. So `",` and `"}` mean the same in a string, and ` 7` and `7` before a number.
"""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import NamedTuple

from sampler_service.core.prepared import Prepared
from sampler_service.guidance.search.places import AT_VALUE, WITHIN, Phase, Place
from sampler_service.text.tokenizer import continues_word

_is_layout = re.compile(rb"[\s`]+").fullmatch  # whitespace, or a code fence


class Wish(NamedTuple):
    """The model's likeliest token, where the mask took that away, and most of the probability with it."""

    token: int
    masked_mass: float


class Extent(Enum):
    OPEN = auto()
    ENDED = auto()
    STRAY = auto()


class Meaning(NamedTuple):
    value: bytes
    extent: Extent


class Judge:
    """One request's."""

    def __init__(self, prepared: Prepared) -> None:
        self._vocabulary = prepared.vocabulary
        self._is_chat = bool(prepared.request.messages)

    def meaning(self, place: Place, data: bytes | None) -> Meaning:
        """Return what becomes of the value at `place` if `data` is written. None stands for an EOS."""
        if place.phase not in AT_VALUE:
            return Meaning(place.value, Extent.ENDED)
        if data is None:
            # A model that stops right after a quote mark, with brackets open, has lost track of its JSON.
            is_lost = place.path and place.phase is Phase.AFTER and place.value.endswith(b'"')
            return Meaning(place.value, Extent.STRAY if is_lost else Extent.ENDED)
        after = place.after(data, until=place.number)
        value = after.value
        if place.phase is Phase.TEXT:
            value = place.value + value[len(place.value) :].strip()
        if after.phase is Phase.STRAY:
            return Meaning(value, Extent.STRAY)
        return Meaning(value, Extent.OPEN if after.phase in WITHIN else Extent.ENDED)

    def spelling(self, token: int) -> bytes | None:
        """Return the token's bytes, or None for an EOS."""
        return None if token in self._vocabulary.eos_ids else self._vocabulary.spelling(token)

    def may_group_digits(self, place: Place, wanted: bytes | None) -> bool:
        """Whether a token is a lone space after a digit. As `1 250` shows, that need not end a value."""
        is_open = place.phase is Phase.WORD or (place.phase is Phase.TEXT and self._is_chat)
        return is_open and wanted == b" " and place.value[-1:].isdigit()

    def changes_value(self, place: Place, wanted: bytes | None, written: bytes | None) -> bool:
        """Whether writing one text in place of another changes the value at `place`."""
        meaning = self.meaning(place, written)
        if self.may_group_digits(place, wanted) and meaning.extent is Extent.ENDED:
            return True
        if self.meaning(place, wanted) == meaning:
            return False
        if wanted is not None and _is_layout(wanted) and place.phase not in (Phase.STRING, Phase.WORD):
            return False
        if place.phase is Phase.TEXT and written is None and not self._is_chat:
            # After a raw prompt, no EOS is to be expected.
            return wanted is not None and continues_word(wanted)
        # A model often wants a sentence before its JSON. That is no part of any value.
        return not (place.phase is Phase.BEFORE and not place.path and meaning.value in (b"", b"{", b"["))

    def changed_array(self, place: Place, wanted: bytes | None, written: bytes | None) -> Place | None:
        """If one text begins another item and the other ends the array, return that item's place."""
        if wanted is None or written is None or place.phase is Phase.BEFORE:
            return None
        wished, got = place.after(wanted), place.after(written)
        if wished.number > place.number == got.number and _is_item(wished):
            return wished
        if got.number > place.number == wished.number and _is_item(got) and len(wished.path) < len(got.path):
            return got
        return None


def _is_item(place: Place) -> bool:
    return place.phase in WITHIN and bool(place.path) and not place.is_member
