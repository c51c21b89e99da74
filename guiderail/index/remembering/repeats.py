"""Searches the texts that are still like an earlier entry: for a *way out*, and for tokens that have none.

Both searches go only where the trie of earlier entries does, and keep what they find in its nodes. A new
entry changes the nodes on its own path alone, so the rest is not searched again.
"""

from __future__ import annotations

from collections.abc import Generator, Hashable, Iterable, Iterator
from typing import NamedTuple, cast

from guiderail.index.remembering.entry_trie import FLOAT_DIGITS, NUMBER_ENDS, EntryTrie
from guiderail.index.remembering.filter import Configuration
from guiderail.index.remembering.json_text import BACKSLASH, DIGITS, EARLY_DIGITS, QUOTE, WHITESPACE, JsonText
from guiderail.index.remembering.reader import Reader
from guiderail.index.tables import BYTES, NONE

_NO_LIMIT = 2**40


def _bits(members: Iterable[int]) -> int:
    return sum(1 << byte for byte in members)


_IN_STRING, _DIGITS, _AFTER_NUMBER = _bits({*range(0x20, 0x7F)} - {BACKSLASH}), _bits(DIGITS), _bits(b",]}")
_ESCAPED = _bits([BACKSLASH, ord("/"), *range(0x7F, BYTES)])  # the edges that a short escape can start
_NUMBER_ENDERS = WHITESPACE + b".eE,]}"
_MOST_DIGITS_AHEAD = FLOAT_DIGITS - EARLY_DIGITS - 1


class WayOut(NamedTuple):
    """The bytes after which no repeat is in sight, and how many they add to the automaton's cost."""

    text: bytes
    detour: int


class Suspects(NamedTuple):
    """Tokens that keep an entry like an earlier one, as the bytes of int32; and their worst detour."""

    dead: bytes = b""
    live: bytes = b""
    detour: int = 0


_NONE = Suspects()


class _Walk(NamedTuple):
    """Where a shortcut began, and a key for what it finds."""

    config: Configuration
    text: JsonText
    key: Hashable


class Repeats:
    """For one reader. `slot` is where a place has its `JsonText`."""

    def __init__(self, reader: Reader, slot: int) -> None:
        self._reader, self._states, self._slot = reader, reader.states, slot

    def way_out(self, config: Configuration) -> WayOut | None:
        """Return the cheapest way to make the entries under way differ from all earlier ones, if any."""
        # An entry may be longer than Python's stack is deep, so each level of the search is a generator.
        levels, found = [self._search(config, _NO_LIMIT)], None
        while levels:
            try:
                levels.append(self._search(*levels[-1].send(found)))
                found = None
            except StopIteration as done:
                levels.pop()
                found = done.value
        return found

    def _search(
        self, config: Configuration, limit: int
    ) -> Generator[tuple[Configuration, int], WayOut | None, WayOut | None]:
        """Return the cheapest way out whose detour is below a limit, by branch and bound.

        It yields each place that must be searched in turn, with a limit, and is sent the result.
        """
        text: JsonText = config.memories[self._slot]
        cost, shape, best = self._states.cost(config.handle), self._states.shape(config.handle), None
        for cost_after, group in self._options(config, text, cost):
            for byte in group if 1 + cost_after - cost < limit else ():
                findings, key = text.findings(byte)
                found, searched_to = findings.get((shape, key), (None, -_NO_LIMIT))
                if found is None and searched_to < limit and (after := self._reader.step(config, byte)):
                    rise = 1 + self._states.cost(after.handle) - cost
                    below = limit if limit == _NO_LIMIT else limit - rise
                    rest = (
                        (yield after, below) if self._may_still_repeat(text, after) else self._arrived(after)
                    )
                    found = rest and WayOut(bytes((byte,)) + rest.text, rest.detour + rise)
                    findings[shape, key] = found, limit
                if found is not None and found.detour < limit:
                    best, limit = found, found.detour
                if 1 + cost_after - cost >= limit:
                    break
            if limit <= 0:
                break
        return best

    def _arrived(self, config: Configuration) -> WayOut | None:
        """Return an empty way out, with any detour that the other filters still need."""
        detour = self._reader.detour(self._without_text(config))
        return None if detour is None else WayOut(b"", detour)

    def _without_text(self, config: Configuration) -> Configuration:
        handle, memories, history = config
        return Configuration(handle, (*memories[: self._slot], None, *memories[self._slot + 1 :]), history)

    def _options(
        self, config: Configuration, text: JsonText, cost: int
    ) -> Iterator[tuple[int, Iterable[int]]]:
        """Yield the bytes to try, in groups with the least cost after them. The planned one is first."""
        planned = (self._reader.plan(self._without_text(config)) or (NONE,))[0]
        if 0 <= planned < BYTES:
            yield cost - 1, (planned,)
        followers, choices = text.followers() or (), self._reader.choices(config)
        needless = {planned, *(() if text.is_in_string else WHITESPACE)}
        # A zero in a fraction leaves the value as it is, and can be written a hundred times, so it is last.
        padding = b"0" if not text.is_in_string and b"." in text.pending else b""

        def sifted(group: bytes, left_out: bytes) -> Iterator[int]:
            wanted = group if choices is None else [byte for byte in group if byte in choices]
            for is_follower in (False, True):  # a byte that leaves the trie ends the search
                for byte in wanted:
                    if (byte in followers) == is_follower and byte not in needless and byte not in left_out:
                        yield byte

        groups = self._states.by_cost(config.handle)
        yield from ((cost_after, sifted(group, padding)) for cost_after, group in groups)
        yield from (
            (cost_after, sifted(padding, b"")) for cost_after, group in groups if padding and padding in group
        )

    def _may_still_repeat(self, before: JsonText, config: Configuration) -> bool:
        text: JsonText | None = config.memories[self._slot]
        return text is not None and not text.has_settled(before)

    def detour(self, config: Configuration) -> int | None:
        """Return the detour of some way out, or None if there is none."""
        text: JsonText = config.memories[self._slot]
        candidates = self._sole_candidates(config) if text.is_in_string or text.pending else None
        if candidates is not None and self._has_exit(text, candidates, config.handle):
            return 1
        way_out = self.way_out(config)
        return None if way_out is None else max(way_out.detour, 0)

    def suspects(self, config: Configuration, node: int) -> Suspects:
        """Sort the tokens below a node of the vocabulary's trie, whose text has led to this place."""
        text: JsonText = config.memories[self._slot]
        children, shape, found = self._states.tokens.children(node), self._states.shape(config.handle), []
        if (followers := text.followers()) is None:
            followers = set(children)
        elif text.is_in_string and self._may_escape([each.candidates for each in text.containers], node):
            followers.add(BACKSLASH)
        followers &= children.keys()
        if followers and (candidates := self._sole_candidates(config)) is not None:
            plain = {each for each in followers if each in candidates.children and _is_plain(text, each)}
            found.append(
                self._along(
                    _Walk(config, text, (shape, text.pending)), b"", candidates, config.handle, node, plain
                )
            )
            followers -= plain
        for byte in followers:
            if self._states.step(config.handle, byte) != NONE:
                findings, key = text.findings(byte)
                if (shape, key, node) not in findings:
                    findings[shape, key, node] = self._suspects_at(config, byte, children[byte])
                found.append(cast(Suspects, findings[shape, key, node]))
        return _joined(found)

    def _suspects_at(self, config: Configuration, byte: int, node: int) -> Suspects:
        """Sort the tokens at and below the node that one more byte leads to."""
        tokens, text = self._states.tokens, config.memories[self._slot]
        is_gap = byte in WHITESPACE and text.awaits_value  # elsewhere, a gap may leave only a closing bracket
        if is_gap and tokens.is_blank_below(node):
            return Suspects(b"", tokens.below(node).tobytes())
        after = self._reader.step(config, byte)
        if after is not None and not self._may_still_repeat(text, after):
            return _NONE
        if after is None or (detour := 0 if is_gap else self.detour(after)) is None:
            return Suspects(dead=tokens.below(node).tobytes())
        below = _NONE
        if byte in WHITESPACE and not text.is_in_string and tokens.is_blank_below(node):
            below = self._gaps(after, node, detour)
        elif tokens.children(node):
            below = self.suspects(after, node)
        return Suspects(below.dead, below.live + tokens.packed_at(node), max(below.detour, detour))

    def _gaps(self, config: Configuration, node: int, detour: int) -> Suspects:
        """As `suspects`, where the tokens below add only whitespace. `detour` is the place's own."""
        found, own_shape = [], self._states.shape(config.handle)
        for shape, (text, token_ids) in self._states.by_shape(config.handle, node).items():
            after = config if shape == own_shape else self._reader.follow(config, text)
            more = detour if after is config else after and self.detour(after)
            found.append(Suspects(dead=token_ids) if more is None else Suspects(b"", token_ids, more))
        return _joined(found)

    def _may_escape(self, nodes: list[EntryTrie | None], node: int) -> bool:
        """Whether a token that goes on from a node with a backslash could spell a rival's next character."""
        escape = self._states.tokens.children(node).get(BACKSLASH)
        return escape is not None and (
            any(each.children and each.edges & _ESCAPED for each in nodes if each)
            or self._states.tokens.has_long_escape(escape)
        )

    # What follows is a shortcut for the usual case: one container has rivals, no other filter has a memory,
    # and the bytes are a string's or a number's, and so are edges of the trie as they stand.

    def _sole_candidates(self, config: Configuration) -> EntryTrie | None:
        text: JsonText = config.memories[self._slot]
        if text.pending and (text.is_in_string or not text.is_early_in_number):
            return None
        candidates = [each.candidates for each in text.containers if each.candidates]
        return candidates[0] if len(candidates) == 1 and sum(map(bool, config.memories)) == 1 else None

    def _has_exit(self, text: JsonText, candidates: EntryTrie, handle: int) -> bool:
        """Whether a byte that costs nothing extra takes the string or the number out of the trie."""
        edges = candidates.edges if candidates.children else 0
        exits = (
            _IN_STRING if text.is_in_string else _DIGITS if edges & NUMBER_ENDS else _DIGITS | _AFTER_NUMBER
        )
        return bool(self._states.cheap_bytes(handle) & exits & ~edges)

    def _along(
        self, walk: _Walk, written: bytes, candidates: EntryTrie, handle: int, node: int, plain: Iterable[int]
    ) -> Suspects:
        """As `suspects`, for the `plain` bytes after `written`, where these are the rivals and the state."""
        children, edges, found = self._states.tokens.children(node), candidates.children, []
        for byte in plain:
            findings, key = edges[byte].found, (walk.key, children[byte])
            if key not in findings:
                findings[key] = self._along_edge(walk, written, byte, edges[byte], handle, children[byte])
            found.append(findings[key])
        return _joined(found)

    def _along_edge(
        self, walk: _Walk, written: bytes, byte: int, candidates: EntryTrie, handle: int, node: int
    ) -> Suspects:
        """As `_suspects_at`. `candidates` and `node` are after the byte, and `handle` is before it."""
        tokens, text = self._states.tokens, walk.text
        if (handle := self._states.step(handle, byte)) == NONE:
            return _NONE
        children = tokens.children(node)
        is_usual = self._has_exit(text, candidates, handle)
        plain = children.keys() & candidates.children.keys()
        if text.is_in_string:
            is_usual = is_usual and QUOTE not in plain and not self._may_escape([candidates], node)
        else:
            is_usual = (
                is_usual and len(written) < _MOST_DIGITS_AHEAD and children.keys().isdisjoint(_NUMBER_ENDERS)
            )
        if not is_usual:
            config = self._reader.follow(walk.config, written)
            return _NONE if config is None else self._suspects_at(config, byte, node)
        below = (
            self._along(walk, written + bytes((byte,)), candidates, handle, node, plain) if plain else _NONE
        )
        return Suspects(below.dead, below.live + tokens.packed_at(node), max(below.detour, 1))


def _is_plain(text: JsonText, byte: int) -> bool:
    return byte not in (QUOTE, BACKSLASH) if text.is_in_string else byte in DIGITS


def _joined(found: list[Suspects]) -> Suspects:
    if len(found) < 2:
        return found[0] if found else _NONE
    dead, live, detours = zip(*found, strict=True)
    return Suspects(b"".join(dead), b"".join(live), max(detours))
