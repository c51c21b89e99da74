"""An immutable trie of a container's earlier entries, which shows whether a new entry repeats one.

The entry that is being written is followed down the trie. The node that it has reached holds its
*candidates*: the earlier values that it may still equal.

Equal JSON values can have different texts, so the trie holds normal forms. A value's *path* is its text with
no whitespace, and with strings as `json.dumps` writes them. A number's path is its significant digits, and
then one edge for its value, so `1.5` and `15e-1` have the same path. An object has a path for each order of
its members. Those are far too many to build, so the trie is expanded lazily, only where the text goes.

Adding a value makes new nodes along its own path and shares all the others. What a search finds out about a
node is kept in that node, so each item of an array costs the same, however many came before it.
"""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterator
from math import inf, nextafter
from sys import float_info
from typing import Any, NamedTuple, TypeAlias

# A float holds this many digits faithfully. Two numbers that agree this far may be read as the same one.
FLOAT_DIGITS = 15
# The bit in `EntryTrie.edges`, past those of the bytes, which says that a number can end at the node.
NUMBER_ENDS = 1 << 256
# How many results of `with_value` one trie caches.
_MOST_TRIED = 4

# An edge is a byte, or a tuple of one number for the end of a number with that value.
Edge: TypeAlias = int | tuple[float]
# The part of one value that is not yet expanded into nodes, as a linked list. An element is some bytes, a
# parsed JSON value, or an instance of one of the three classes below.
Rest: TypeAlias = "tuple[Any, Rest] | None"


class _Members(NamedTuple):
    """An object's members that are still to come, in any order."""

    members: dict[str, Any]


class _Items(NamedTuple):
    """An array's items, from the `next` one on."""

    items: list[Any]
    next: int


class _Digits(NamedTuple):
    """The significant digits of a number that are still to come. The last `optional` may be left out."""

    digits: bytes
    optional: int
    value: float


class EntryTrie:
    """A node of the trie. It holds all the values that the node `older` holds, and the rest of one more.

    Attributes:
        count: How many paths it holds. At a root, that is the number of entries.
        edges: A bit for each byte that leads to a child, and NUMBER_ENDS if a number can end here. It is
            valid only once `children` has been read.
        found: A cache of what searches have found out about the texts that pass through this node.
    """

    __slots__ = ("_children", "_older", "_rest", "count", "edges", "found")

    def __init__(self, older: EntryTrie | None, rest: Rest) -> None:
        self._older, self._rest = older, rest
        self._children: dict[Edge, EntryTrie] | None = None
        self.count: int = 1 + (older.count if older else 0)
        self.edges = 0
        self.found: dict[Hashable, Any] = {}

    @property
    def children(self) -> dict[Edge, EntryTrie]:
        """The node's children by their edges, which are built on first use."""
        if self._children is None:
            # Go back to the newest older node whose children are built, and add each later value to a copy of
            # them. This is a loop because the chain may be too long for recursion.
            rests, node = [], self
            while node._older is not None and node._older._children is None:
                rests.append(node._rest)
                node = node._older
            children = dict(node._older.children) if node._older else {}
            edges = node._older.edges if node._older else 0
            for rest in (node._rest, *reversed(rests)):
                for edge, after in _edges(rest):
                    children[edge] = EntryTrie(children.get(edge), after)
                    edges |= 1 << edge if isinstance(edge, int) else NUMBER_ENDS
            self.edges, self._children = edges, children
        return self._children

    def has_path_between(self, lowest: bytes, highest: bytes) -> bool:
        """Return whether a path from here starts with a character between two, which are given in UTF-8."""
        for edge, child in self.children.items():
            if isinstance(edge, int) and lowest[:1] <= bytes((edge,)) <= (highest[:1] or b"\xff"):
                low, high = (bound[1:] * (bound[:1] == bytes((edge,))) for bound in (lowest, highest))
                if not (low or high) or child.has_path_between(low, high):
                    return True
        return False

    def __reduce__(self) -> tuple[object, ...]:
        rests, node = [self._rest], self
        # The chain is flattened into a list, because pickle would recurse along it.
        while node._older is not None:
            node = node._older
            rests.append(node._rest)
        return _rebuilt, (rests[::-1],)


def _rebuilt(rests: list[Rest]) -> EntryTrie | None:
    trie = None
    for rest in rests:
        trie = EntryTrie(trie, rest)
    return trie


def with_value(trie: EntryTrie | None, text: bytes) -> EntryTrie:
    """Return the trie with one more value, which is given as its text with no whitespace."""
    # Under a budget, one mask after another tries the same next values. Returning the same trie each time
    # lets them share what searches have found in it.
    tried: dict[bytes, EntryTrie] = {} if trie is None else trie.found.setdefault("with", {})
    if (longer := tried.get(text)) is None:
        if len(tried) >= _MOST_TRIED:
            tried.clear()
        try:
            value = text if text.startswith(b'"') else json.loads(text)
        except (ValueError, RecursionError):
            # This is free text that began like JSON, or a value too deep to parse. Its bytes are its path.
            value = text or None
        longer = tried[text] = EntryTrie(trie, (value, None))
    return longer


def spelled(text: str) -> bytes:
    """Return a string's characters as they are spelled on a path, without the quotation marks."""
    return json.dumps(text, ensure_ascii=False)[1:-1].encode(errors="surrogatepass")


def _edges(rest: Rest) -> Iterator[tuple[Edge, Rest]]:
    """Yield each edge with which the rest of a value can start, and what is left after that edge."""
    if rest is None:
        return
    part, after = rest
    if isinstance(part, bytes):
        yield part[0], (part[1:], after) if len(part) > 1 else after
    elif isinstance(part, _Members):
        for key, value in part.members.items():
            others = {name: each for name, each in part.members.items() if name != key}
            following: Rest = (b",", (_Members(others), after)) if others else (b"}", after)
            yield from _edges((b'"%b":' % spelled(key), (value, following)))
    elif isinstance(part, _Digits):
        if len(part.digits) <= part.optional:
            yield (part.value,), after
        if part.digits:
            yield part.digits[0], (_Digits(part.digits[1:], part.optional, part.value), after)
    elif isinstance(part, dict):
        yield from _edges((b"{", (_Members(part), after)) if part else (b"{}", after))
    elif isinstance(part, list):
        yield ord("["), (_Items(part, 0), after) if part else (b"]", after)
    elif isinstance(part, _Items):
        is_last = part.next + 1 == len(part.items)
        following = (b"]", after) if is_last else (b",", (_Items(part.items, part.next + 1), after))
        yield from _edges((part.items[part.next], following))
    elif isinstance(part, str):
        yield from _edges((b'"%b"' % spelled(part), after))
    elif part is None or isinstance(part, bool):
        yield from _edges((json.dumps(part).encode(), after))
    else:
        for digits in _paths_of(part):
            yield from _edges((digits, after))


def _paths_of(value: float) -> list[_Digits]:
    """Return the significant digits with which a text that is read as this number can start.

    Parsing rounds, so the digits of the neighbouring floats count too. For example, 1.99999999999999999 is
    read as 2.
    """
    own = significant_digits(repr(value).encode()).rstrip(b"0")
    if not own:
        return [_Digits(b"", 0, 0)]
    paths = {own.ljust(FLOAT_DIGITS, b"0")[:FLOAT_DIGITS]: max(FLOAT_DIGITS - len(own), 0)}
    for neighbour in (
        (nextafter(value, 0), nextafter(value, inf * value)) if abs(value) < float_info.max else ()
    ):
        paths.setdefault(significant_digits(b"%.20e" % neighbour)[:FLOAT_DIGITS], 0)
    return [_Digits(digits, optional, value) for digits, optional in paths.items()]


def significant_digits(number: bytes) -> bytes:
    """Return a number's digits without its sign, point, exponent and leading zeros: -0.0120e3 gives 120."""
    return number.lower().partition(b"e")[0].translate(None, b"-.").lstrip(b"0")
