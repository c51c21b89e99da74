"""How characters are written inside a JSON string.

A free string takes every escape but a lone surrogate. Elsewhere printable ASCII is written only as itself, as
every encoder does, which keeps keys and patterns small; other characters may also be `\\uXXXX`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from functools import lru_cache
from json.encoder import encode_basestring

from guiderail.automata.charset import ANY_CHARACTER, CharSet
from guiderail.automata.expression import Concat, Either, Expression, Graph, Repeat, Rule, TerminalEnd
from guiderail.automata.names import Distinct
from guiderail.errors import ConstraintError

PLAIN = ~CharSet([(0, 0x1F), (0x22, 0x22), (0x5C, 0x5C)])
ESCAPABLE = ~(PLAIN & CharSet([(0x20, 0x7E)]))

_SHORT_ESCAPES = {'"': '"', "\\": "\\", "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
SHORT_FORMS = {letter: f"\\{short}" for letter, short in _SHORT_ESCAPES.items() if letter != "/"}
_PLAIN_IN_SINGLE_QUOTES = (PLAIN | CharSet.of('"\t')) - CharSet.of("'")
_ASCII = CharSet([(0, 0x7F)])
_MAY_BE_ESCAPED = re.compile(r"""[\0-\x1f"'\\&<>]""")  # in JSON, in Python or in an XML attribute
_FIRST_ASTRAL = 0x10000
_MOST_ESCAPED_RANGES = 24  # a class like \p{L} has hundreds, whose escapes would dwarf the automaton


@lru_cache(maxsize=256)
def _hex_digits(first: int, last: int) -> CharSet:
    digits = "0123456789abcdef"[first : last + 1]
    return CharSet.of(digits + digits.upper())


def _hex_range(first: int, last: int, width: int = 4) -> list[list[Expression]]:
    """Return the numbers from `first` to `last`, as sequences of `width` digit classes."""
    if not width:
        return [[]]
    unit = 16 ** (width - 1)
    return [
        [_hex_digits(low, high), *rest]
        for low, high, rest_first, rest_last in _split(first, last, unit)
        for rest in _hex_range(rest_first, rest_last, width - 1)
    ]


def _split(first: int, last: int, unit: int) -> list[tuple[int, int, int, int]]:
    """Cut a range into blocks, each a range of quotients by `unit` with one range of remainders."""
    (low, low_rest), (high, high_rest) = divmod(first, unit), divmod(last, unit)
    if low == high:
        return [(low, high, low_rest, high_rest)]
    head = [(low, low, low_rest, unit - 1)] if low_rest else []
    tail = [(high, high, 0, high_rest)] if high_rest < unit - 1 else []
    low, high = low + len(head), high - len(tail)
    return head + [(low, high, 0, unit - 1)] * (low <= high) + tail


@lru_cache(maxsize=1024)
def escapes(members: CharSet) -> Expression:
    """Return every escape that stands for one of `members`."""
    if len(members.bounds) > 2 * _MOST_ESCAPED_RANGES:
        members &= _ASCII
    codes: list[Expression] = []
    for first, last in members.ranges:
        if first < _FIRST_ASTRAL:
            codes += map(Concat, _hex_range(first, min(last, _FIRST_ASTRAL - 1)))
        if last >= _FIRST_ASTRAL:
            for low, high, rest_first, rest_last in _split(
                max(first - _FIRST_ASTRAL, 0), last - _FIRST_ASTRAL, 1024
            ):
                leads = Either([*map(Concat, _hex_range(0xD800 + low, 0xD800 + high))])
                trails = Either([*map(Concat, _hex_range(0xDC00 + rest_first, 0xDC00 + rest_last))])
                codes.append(Concat((leads, "\\u", trails)))
    short = CharSet.of(letter for character, letter in _SHORT_ESCAPES.items() if ord(character) in members)
    return Concat(("\\", Rule(Either((short, Concat(("u", Either(codes))))), "escape")))


@lru_cache(maxsize=1024)
def character(members: CharSet) -> Expression:
    """Return the ways to write one of `members`."""
    if members == ANY_CHARACTER:
        return Either((PLAIN, escapes(members)))
    escaped = members & ESCAPABLE
    return Either((members & PLAIN, escapes(escaped))) if escaped else members


@lru_cache(maxsize=1024)
def plainly(members: CharSet) -> Expression:
    """Return the one way in which encoders write each of `members`, for those that need no `\\u`."""
    return Either(
        [members & PLAIN, *[text for letter, text in SHORT_FORMS.items() if ord(letter) in members]]
    )


@lru_cache(maxsize=1024)
def in_single_quotes(members: CharSet) -> Expression:
    """Return the ways to write one of `members` in Python's other quotes."""
    options: list[Expression] = [members & _PLAIN_IN_SINGLE_QUOTES, escapes(members & ESCAPABLE)]
    options += ["\\'"] * (ord("'") in members)
    for first, last in (members & ESCAPABLE & CharSet([(0, 0xFF)])).ranges:
        options += [Concat(("\\x", *digits)) for digits in _hex_range(first, last, 2)]
    return Either(options)


def quoted(text: str) -> Expression:
    """Return a string as `json.dumps` writes it, with and without `ensure_ascii`."""
    plain = encode_basestring(text)
    if text.isascii() and "\x7f" not in text:
        return plain
    return Either((plain, json.dumps(text)))


def written(root: Expression, write: Callable[[CharSet], Expression] = character) -> Expression:
    """Turn an expression over a string's characters into one over its text between the quotes."""
    rules: dict[Rule, Rule] = {}
    pending: list[Rule] = []

    def turn(node: Expression) -> Expression:
        if isinstance(node, CharSet):
            return write(node)
        if isinstance(node, str):
            if node.isascii() and not _MAY_BE_ESCAPED.search(node):
                return node
            return Concat([write(CharSet.of(letter)) for letter in node])
        if isinstance(node, Concat):
            return Concat([turn(part) for part in node.parts])
        if isinstance(node, Either):
            return Either([turn(option) for option in node.options])
        if isinstance(node, Repeat):
            return Repeat(turn(node.body), node.least, node.most)
        if isinstance(node, Rule):
            if node not in rules:
                rules[node] = Rule(name=node.name)
                pending.append(node)
            return rules[node]
        if (
            isinstance(node, Distinct) and node.sign == ":"
        ):  # no filter sees into a string, so there keys may repeat
            return turn(":")
        if isinstance(node, TerminalEnd):
            return node
        if not isinstance(node, Graph):
            raise ConstraintError(
                "it goes into a JSON string, and so cannot hold tokens or an open %json object"
            )
        edges = [[(turn(label), target) for label, target in row] for row in node.edges]
        return Graph(edges, node.accepting, node.most)

    turned = turn(root)
    for rule in pending:  # it grows, as a grammar's rules lead to others
        rules[rule].body = turn(rule.body)
    return turned
