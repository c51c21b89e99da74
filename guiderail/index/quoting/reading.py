"""Follows bytes through an automaton and a source together, and finds a quote's shortest way to its end.

Outside a quote, a state is the engine's own handle. Inside, it is a `Place`. A string that must also fit a
pattern or a length is followed through the source from each occurrence. What is learned of a (state,
position) pair is kept, so all of that together is linear in the source.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from guiderail.index.engine import Engine
from guiderail.index.kernels.tables import NONE
from guiderail.index.quoting.openings import MARK, Openings
from guiderail.index.quoting.source import Source, spellings
from guiderail.index.search import NEVER

_BACKSLASH = ord("\\")
_STEP_WORK = 10  # of `max_step_work`, for each pair


class Place(NamedTuple):
    """`pending` is the start of the next character's spelling. For the rest, see `Opening`."""

    handle: int
    rival: int
    is_free: bool
    piece: str = ""
    pending: bytes = b""


State: TypeAlias = int | Place


class Reader:
    """Thread-safe: at worst, two threads work out the same thing."""

    def __init__(self, engine: Engine, openings: Openings, source: Source) -> None:
        self._engine, self._openings, self._source = engine, openings, source
        self._step = openings.step
        self._distances: dict[tuple[int, int], int] = {}
        self._least: dict[int, int] = {}
        self._ways: dict[Place, int] = {}

    def read(self, state: State, text: bytes, pieces: list[str] | None = None) -> State:
        """Return the state after some bytes, or NONE. Add each quote that they end to `pieces`."""
        for byte in text:
            if not isinstance(state, Place):
                state = self._after(state, byte)
            elif byte == MARK and not state.pending:
                if pieces is not None:
                    pieces.append(state.piece)
                state = self._after(state.handle, byte)
            else:
                state = self._within(state, byte)
            if state == NONE:
                break
        return state

    def is_alive(self, place: Place) -> bool:
        return place.is_free or place.rival != NONE or self._way(place) != NONE

    def may_close(self, place: Place) -> bool:
        return not place.pending and self._step(place.handle, MARK) != NONE

    def planned(self, place: Place) -> int:
        """Return the first step of a way to finish, as `Engine.plan_step` does. It goes by `place` alone."""
        engine = self._engine
        if place.rival != NONE and (
            engine.need(place.rival) <= engine.need(place.handle) or self._way(place) == NONE
        ):
            return engine.plan_step(place.rival)[0]
        return self._way(place)

    def _after(self, handle: int, byte: int) -> State:
        handle = self._step(handle, byte)
        opening = self._openings.opening(handle) if byte == MARK and handle != NONE else None
        return handle if opening is None else Place(handle, *opening)

    def _within(self, place: Place, byte: int) -> State:
        handle, rival = self._step(place.handle, byte), self._step(place.rival, byte)
        pending = place.pending + bytes((byte,))
        if pending.startswith(b"\\u"):
            pending = pending.lower()
        character = self._source.node(place.piece).following.get(pending)
        if handle == NONE or character is None:
            return rival
        return Place(handle, rival, place.is_free, place.piece + character, b"" if character else pending)

    def _way(self, place: Place) -> int:
        """Return the first byte of the shortest way to the closing mark within the source, or NONE."""
        if self.may_close(place):
            return MARK
        if place not in self._ways:
            self._ways[place] = self._find_way(place)
        return self._ways[place]

    def _find_way(self, place: Place) -> int:
        text, pending, node = self._source.text, place.pending, self._source.node(place.piece)
        best, first = NEVER, NONE
        for position in map(int, node.ends):
            for spelling in spellings(text[position]) if position < len(text) else ():
                if spelling.startswith(pending) and spelling in node.following:
                    handle = self._past(place.handle, spelling[len(pending) :])
                    if (distance := self._distance(handle, position + 1)) < best:
                        best, first = distance, spelling[len(pending)]
                        if best < self._least_distance(place.handle):
                            return first
        return first

    def _past(self, handle: int, text: bytes) -> int:
        for byte in text:
            handle = self._step(handle, byte)
        return handle

    def _distance(self, handle: int, position: int) -> int:
        """Return the characters from a position in the source to where the string may end, or NEVER."""
        text, known, spelled = self._source.text, self._distances, self._source.node("").following
        passed, distance = [], NEVER
        while handle != NONE:
            if (handle, position) in known or self._step(handle, MARK) != NONE:
                distance = known.get((handle, position), 0)
                break
            passed.append((handle, position))
            spelling = spellings(text[position])[0] if position < len(text) else b""
            handle, position = self._past(handle, spelling) if spelling in spelled else NONE, position + 1
        for pair in reversed(passed):
            known[pair] = distance = min(distance + 1, NEVER)
        if len(known) * _STEP_WORK > self._source.limits.max_step_work:
            raise self._source.limits.exceeded(
                "max_step_work", "the search of quote_from for a fitting piece"
            )
        if passed:
            self._engine.mind_deadline()
        return distance

    def _least_distance(self, handle: int) -> int:
        """Return the bytes in which the string could end if any would do. No piece is shorter."""
        passed: list[int] = []
        while handle != NONE and handle not in self._least and handle not in passed[-1:]:
            byte, after = self._engine.plan_step(handle)
            if byte in (MARK, _BACKSLASH):
                break
            passed.append(handle)
            handle = after
        least = self._least.get(handle, 0)
        for each in reversed(passed):
            self._least[each] = least = least + 1
        return least
