"""Searches the texts that are still like an earlier entry: for a way to differ, and for tokens that have none.

Both searches go only where the trie of earlier entries does, and keep what they find in its nodes. A new
entry changes the nodes on its own path alone, so the rest is not searched again.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from string import ascii_lowercase, ascii_uppercase, digits
from typing import NamedTuple, cast

import numpy as np

from guiderail.index.kernels.tables import BYTES, NONE, UNSURE
from guiderail.index.remembering.filter import Place
from guiderail.index.remembering.json_text import WHITESPACE, JsonText
from guiderail.index.remembering.reader import Reader
from guiderail.index.remembering.tokens import as_ids

# Among bytes of equal cost, a search tries first those that are sure to be tokens, and to merge with others.
_FAVOURITES = (ascii_lowercase + digits + ascii_uppercase).encode()
_RANKS = np.array([_FAVOURITES.index(byte) if byte in _FAVOURITES else BYTES + byte for byte in range(BYTES)])
_PAST_RANKS = 2 * BYTES


class Escape(NamedTuple):
    """The bytes after which no repeat is in sight, and how many they add to the automaton's cost."""

    text: bytes
    detour: int


class Suspects(NamedTuple):
    """Tokens that keep an entry like an earlier one, as the bytes of int32, and the live ones' worst detour."""

    dead: bytes = b""
    live: bytes = b""
    detour: int = 0


class Repeats:
    """For one reader. `slot` is where a place has its `JsonText`."""

    def __init__(self, reader: Reader, slot: int) -> None:
        self._reader, self._states, self._slot = reader, reader.states, slot

    def escape(self, place: Place) -> Escape | None:
        """Return the cheapest way to make the entries under way differ from all earlier ones, if any."""
        # An entry may be longer than Python's stack is deep, so each level of the search is a generator.
        levels, found = [self._search(place)], None
        while levels:
            try:
                levels.append(self._search(levels[-1].send(found)))
                found = None
            except StopIteration as done:
                levels.pop()
                found = done.value
        return found

    def _search(self, place: Place) -> Generator[Place, Escape | None, Escape | None]:
        """Branch and bound. It yields each place that must be searched in turn, and is sent the result."""
        text: JsonText = place.memories[self._slot]
        cost, shape, best = self._states.cost(place.handle), self._states.shape(place.handle), None
        for byte, cost_after in self._options(place, text, cost):
            if best is not None and best.detour <= 1 + cost_after - cost:
                break
            findings, key = text.findings(byte)
            if (shape, key) not in findings:
                rest, after = None, self._reader.step(place, byte)
                if after is not None and self._is_in_doubt(text, after):
                    rest = yield after
                elif after is not None:
                    rest = self._arrived(after)
                rise = 0 if after is None else 1 + self._states.cost(after.handle) - cost
                findings[shape, key] = rest and Escape(bytes((byte,)) + rest.text, rest.detour + rise)
            found = cast(Escape | None, findings[shape, key])
            if found is not None and (best is None or found.detour < best.detour):
                best = found
                if best.detour <= 0:
                    break
        return best

    def _arrived(self, place: Place) -> Escape | None:
        """Return an empty escape, with any detour that the other filters still need."""
        memories = (*place.memories[: self._slot], None, *place.memories[self._slot + 1 :])
        detour = self._reader.detour(place._replace(memories=memories))
        return None if detour is None else Escape(b"", detour)

    def _options(self, place: Place, text: JsonText, cost: int) -> Iterator[tuple[int, int]]:
        """Yield each byte to try, with the least cost after it: the planned one, and then by that cost."""
        planned = self._states.plan(place.handle)
        if 0 <= planned < BYTES:
            yield planned, cost - 1
        costs = np.minimum(self._states.byte_costs(place.handle), UNSURE)
        if not text.is_in_string:
            costs[list(WHITESPACE)] = UNSURE
        ranks = _RANKS.copy()
        ranks[list(text.followers() or ())] += _PAST_RANKS  # a byte that leaves the trie ends the search
        choices = self._reader.choices(place)
        for byte in np.lexsort((ranks, costs))[: np.count_nonzero(costs < UNSURE)].tolist():
            if byte != planned and (choices is None or byte in choices):
                yield byte, int(costs[byte])

    def _is_in_doubt(self, before: JsonText, place: Place) -> bool:
        text: JsonText | None = place.memories[self._slot]
        return text is not None and not text.has_left_doubt(before)

    def suspects(self, place: Place, node: int) -> Suspects:
        """Sort the tokens below a node of the vocabulary's trie, whose text has led to this place."""
        tokens, text = self._states.tokens, place.memories[self._slot]
        children, followers = tokens.children(node), text.followers()
        shape, found = self._states.shape(place.handle), []
        for byte in children if followers is None else children.keys() & followers:
            findings, key = text.findings(byte)
            if (suspects := findings.get((shape, key, node))) is None:
                suspects = findings[shape, key, node] = self._suspects_at(place, byte, children[byte])
            found.append(suspects)
        return _joined(found)

    def _suspects_at(self, place: Place, byte: int, node: int) -> Suspects:
        tokens, text = self._states.tokens, place.memories[self._slot]
        if self._states.step(place.handle, byte) == NONE:
            return Suspects()
        after = self._reader.step(place, byte)
        if after is not None and not self._is_in_doubt(text, after):
            return Suspects()
        if after is None or (escape := self.escape(after)) is None:
            return Suspects(dead=tokens.below(node).tobytes())
        if byte in WHITESPACE and not text.is_in_string and tokens.is_blank_below(node):
            return Suspects(b"", tokens.below(node).tobytes(), escape.detour)
        return _joined(
            [Suspects(b"", as_ids(tokens.at(node)).tobytes(), escape.detour), self.suspects(after, node)]
        )


def _joined(found: list[Suspects]) -> Suspects:
    dead, live, detours = zip(Suspects(), *found, strict=True)
    return Suspects(b"".join(dead), b"".join(live), max(detours))
