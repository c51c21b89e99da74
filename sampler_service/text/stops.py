"""Stop strings, which end only free text: never a match, a thought or a call."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable

from guiderail.errors import TokenError
from sampler_service.core.prepared import Prepared

_PRINTABLE = range(0x20, 0x7F)
_MOST_REFUSED = 8  # of those characters in free text, which may refuse a few, such as the ends of triggers


class StopFilter:
    """Gives out the text that is safe to send. While `is_on` is false, stop strings are ordinary text."""

    def __init__(self, stops: Iterable[str] = (), may_drop: Callable[[str], bool] = lambda end: True) -> None:
        """`may_drop` is given the end of the text, from a stop string on, and says if it may stop there."""
        self.is_on, self.has_stopped = True, False
        self._stops, self._may_drop = list(stops), may_drop
        self._held = ""  # could be the start of a stop string

    def is_stop(self, text: str) -> bool:
        return self.is_on and text in self._stops

    def push(self, text: str) -> str:
        """Add text, and return what can be sent. If it completes a stop string, the text ends before that."""
        if self.has_stopped or not (self._stops and self.is_on):
            return "" if self.has_stopped else text
        text = self._held + text
        found = [
            (start + len(stop), start)
            for start in range(len(text))
            for stop in self._stops
            if text.startswith(stop, start) and self._may_drop(text[start:])
        ]
        if found:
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


class TaggedText:
    """Finds the free text in a reply whose constraint describes all of it, as a structural tag does.

    No reader knows the parts of such a reply. So a place counts as free text if the reply up to there is a
    whole match, and nearly any character may follow. The cursor here moves only when a stop is found.
    """

    def __init__(self, prepared: Prepared) -> None:
        assert prepared.index is not None
        self._prepared, self._cursor = prepared, prepared.index.start()
        self._ahead: deque[tuple[int, bytes]] = deque()  # the tokens that the cursor has yet to take
        self._size = 0  # their bytes

    def add(self, token: int) -> None:
        self._ahead.append((token, data := self._prepared.vocabulary.spelling(token)))
        self._size += len(data)

    def is_free_before(self, dropped: int) -> bool:
        """Whether the reply is in free text `dropped` bytes before its end."""
        prepared = self._prepared
        # A later question may be about a place as far back as the longest stop string, so stay behind that.
        reach = dropped + max((len(stop.encode()) for stop in prepared.request.stop), default=0)
        while self._ahead and self._size - len(self._ahead[0][1]) > reach:
            token, data = self._ahead.popleft()
            self._cursor.follow(token)
            self._size -= len(data)
        cursor, left = self._cursor.copy(), self._size - dropped
        try:
            for token, data in self._ahead:
                if left <= 0:
                    break
                for piece in [token] if len(data) <= left else prepared.encode(data[:left]):
                    cursor.follow(piece)
                left -= len(data)
        except TokenError:  # the place is inside a control token
            return False
        if not cursor.is_complete:
            return False
        spellings = (prepared.encode(bytes([letter])) for letter in _PRINTABLE)
        return sum(not (tokens and cursor.allows(tokens[0])) for tokens in spellings) <= _MOST_REFUSED
