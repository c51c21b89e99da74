"""Searches the texts that may still repeat an earlier entry, to keep an output out of dead ends.

A *way out* is a text after which the entries under way differ from all earlier ones. If the items must be
"cat" or "car", and "cat" is taken, the way out from `"c` is `ar`. `way_out` finds the cheapest one by branch
and bound. `suspects` walks the vocabulary's trie and the entry trie together, to find the tokens that stay in
the entry trie, and which of them have no way out.

Both searches go only where the entry trie does, and cache what they find in its nodes. A new entry changes
only the nodes on its own path, so the rest is not searched again. The caches are keyed by a state's shape and
not its handle, so that they still hold when the array's count of items has gone up.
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
# The edges of the entry trie that a token may be spelling even if it holds only the first bytes of an escape.
_ESCAPED = _bits([BACKSLASH, ord("/"), *range(0x7F, BYTES)])
_NUMBER_ENDERS = WHITESPACE + b".eE,]}"
# The shortcut follows at most this many digits, so that all of them are still within FLOAT_DIGITS.
_MOST_DIGITS_AHEAD = FLOAT_DIGITS - EARLY_DIGITS - 1


class WayOut(NamedTuple):
    """The bytes after which no entry under way can be a repeat, and what they add to the automaton's cost."""

    text: bytes
    detour: int


class Suspects(NamedTuple):
    """The tokens after which an entry may still repeat. Ids are packed as int32 bytes, which join cheaply.

    Attributes:
        dead: The tokens after which there is no way out.
        live: The tokens after which there is one.
        detour: The longest detour after any live token.
    """

    dead: bytes = b""
    live: bytes = b""
    detour: int = 0


_NONE = Suspects()


class _Walk(NamedTuple):
    """The configuration and the memory at which a shortcut began, and the cache key for what it finds."""

    config: Configuration
    text: JsonText
    key: Hashable


class Repeats:
    """Runs both searches with one reader. `slot` is the index of the `JsonText` among the memories."""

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
        """Return the cheapest way out whose detour is below `limit`, by branch and bound.

        In place of a recursive call, it yields a configuration and a limit, and `way_out` sends it the
        result.
        """
        text: JsonText = config.memories[self._slot]
        cost, shape, best = self._states.cost(config.handle), self._states.shape(config.handle), None
        for cost_after, group in self._options(config, text, cost):
            for byte in group if 1 + cost_after - cost < limit else ():
                findings, key = text.findings(byte)
                # A cached failure holds only up to the limit under which it was searched.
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
        """Return an empty way out with the other filters' detour, or None if they are at a dead end."""
        detour = self._reader.detour(self._without_text(config))
        return None if detour is None else WayOut(b"", detour)

    def _without_text(self, config: Configuration) -> Configuration:
        """Return the configuration without this filter's memory, so that only the other filters are asked."""
        handle, memories, history = config
        return Configuration(handle, (*memories[: self._slot], None, *memories[self._slot + 1 :]), history)

    def _options(
        self, config: Configuration, text: JsonText, cost: int
    ) -> Iterator[tuple[int, Iterable[int]]]:
        """Yield the bytes to try in groups, each with the least cost after it. The planned byte is first."""
        planned = (self._reader.plan(self._without_text(config)) or (NONE,))[0]
        if 0 <= planned < BYTES:
            yield cost - 1, (planned,)
        followers, choices = text.followers() or (), self._reader.choices(config)
        needless = {planned, *(() if text.is_in_string else WHITESPACE)}
        # A zero in a fraction leaves the value as it is, and can be written a hundred times, so it is tried
        # last.
        padding = b"0" if not text.is_in_string and b"." in text.pending else b""

        def sifted(group: bytes, left_out: bytes) -> Iterator[int]:
            wanted = group if choices is None else [byte for byte in group if byte in choices]
            # A byte that leaves the trie ends the search at once, so those come first.
            for is_follower in (False, True):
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
        """Return the detour of some way out, not always the cheapest, or None if there is no way out."""
        text: JsonText = config.memories[self._slot]
        candidates = self._sole_candidates(config) if text.is_in_string or text.pending else None
        if candidates is not None and self._has_exit(text, candidates, config.handle):
            return 1
        way_out = self.way_out(config)
        return None if way_out is None else max(way_out.detour, 0)

    def suspects(self, config: Configuration, node: int) -> Suspects:
        """Return the suspects below a node of the vocabulary's trie. `config` is after the node's text."""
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
        """Return the suspects at and below `node`, which is reached from `config` by one more byte."""
        tokens, text = self._states.tokens, config.memories[self._slot]
        # Whitespace before a value rules nothing out. Elsewhere it may leave only a closing bracket, and so
        # it must be searched.
        is_gap = byte in WHITESPACE and text.awaits_value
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
        """Return the suspects below a node whose tokens add only whitespace, trying one text for each shape.

        `detour` is that of `config` itself.
        """
        found, own_shape = [], self._states.shape(config.handle)
        for shape, (text, token_ids) in self._states.by_shape(config.handle, node).items():
            after = config if shape == own_shape else self._reader.follow(config, text)
            more = detour if after is config else after and self.detour(after)
            found.append(Suspects(dead=token_ids) if more is None else Suspects(b"", token_ids, more))
        return _joined(found)

    def _may_escape(self, nodes: list[EntryTrie | None], node: int) -> bool:
        """Return whether a token with a backslash after `node` could spell a candidate's next character."""
        escape = self._states.tokens.children(node).get(BACKSLASH)
        return escape is not None and (
            any(each.children and each.edges & _ESCAPED for each in nodes if each)
            or self._states.tokens.has_long_escape(escape)
        )

    # The methods below are a shortcut for the usual case. Only one container has candidates, no other filter
    # has a memory, and the bytes are plain ones of a string or a number, so each is an edge of the trie. The
    # shortcut steps through the tries and the automaton directly, and builds no configurations.

    def _sole_candidates(self, config: Configuration) -> EntryTrie | None:
        """Return the one container's candidates if the shortcut applies, or else None."""
        text: JsonText = config.memories[self._slot]
        if text.pending and (text.is_in_string or not text.is_early_in_number):
            return None
        candidates = [each.candidates for each in text.containers if each.candidates]
        return candidates[0] if len(candidates) == 1 and sum(map(bool, config.memories)) == 1 else None

    def _has_exit(self, text: JsonText, candidates: EntryTrie, handle: int) -> bool:
        """Return whether some byte takes the string or number out of the trie without raising the cost."""
        # Reading `children` is what fills in `edges`.
        edges = candidates.edges if candidates.children else 0
        exits = (
            _IN_STRING if text.is_in_string else _DIGITS if edges & NUMBER_ENDS else _DIGITS | _AFTER_NUMBER
        )
        return bool(self._states.cheap_bytes(handle) & exits & ~edges)

    def _along(
        self, walk: _Walk, written: bytes, candidates: EntryTrie, handle: int, node: int, plain: Iterable[int]
    ) -> Suspects:
        """Return the suspects below `node` that go on with one of the `plain` bytes, by the shortcut.

        `written` is the text since the shortcut began. `candidates`, `handle` and `node` are all after it.
        """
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
        """Do the work of `_suspects_at` by the shortcut, or fall back on it if the case is not the usual one.

        `candidates` and `node` are after the byte, and `handle` is before it.
        """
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
    """Return whether a byte simply continues the current string or number."""
    return byte not in (QUOTE, BACKSLASH) if text.is_in_string else byte in DIGITS


def _joined(found: list[Suspects]) -> Suspects:
    if len(found) < 2:
        return found[0] if found else _NONE
    dead, live, detours = zip(*found, strict=True)
    return Suspects(b"".join(dead), b"".join(live), max(detours))
