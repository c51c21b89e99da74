"""Rewrites the regexes of other dialects in Python's syntax: Rust's, which llguidance takes, and xgrammar's.

A Lark terminal may be meant for Python or for Rust, and does not always say which. What only Rust can read is
always rewritten. The two part on classes: Rust's nest, have POSIX names and take `&&`, `--` and `~~`, all of
which Python reads as plain characters.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from guiderail.automata.charset import MAX_CODE_POINT
from guiderail.errors import ConstraintError

_ESCAPE = r"\\ (?: [xuUpPN] \{ [^{}]*+ \} | [pP][A-Z] | x\w\w | u\w{4} | U\w{8} | . )"
_PIECE = re.compile(
    rf"""  {_ESCAPE} | \[ \^?+ \]?+ (?: \\. | [^\]\\] )*+ \]? | \(\?\# [^)]*+ \)
         | \(\? (?P<flags> [a-zA-Z]*+ (?: -[a-zA-Z]++ )? ) (?<!\?) [:)] | \(\?< (?=[^\W\d])
         | (?P<count> \{{ [ ]*+ \d++ [ ]*+ (?: , [ ]*+ \d*+ [ ]*+ )? \}} ) | [\w.*+?]++ | . """,
    re.VERBOSE | re.DOTALL,
)
_MEMBER = re.compile(rf"{_ESCAPE} | \[: \^?+ [a-z]++ :\] | && | -- | ~~ | .", re.VERBOSE | re.DOTALL)
_REWRITTEN_IN_CLASS = re.compile(r"\[|\\[xuU]\{|\\[pPz]")
_BRACED = re.compile(r"\\[xuU]\{([0-9a-fA-F]{1,8})\}")
_XGRAMMAR_PIECE = re.compile(r"\\u\{\w++\}|\\c[a-zA-Z]|\\.|\[\^?\]|\(\?<(?=\w)|.", re.DOTALL)
_XGRAMMAR_SPELLINGS = {"\\e": r"\x1b", "[^]": r"[\s\S]", "[]": r"[^\s\S]", "(?<": "(?P<"}
_POSIX = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t\x20",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": r"\x21-\x7e",
    "lower": "a-z",
    "print": r"\x20-\x7e",
    "punct": r"\x21-\x2f\x3a-\x40\x5b-\x60\x7b-\x7e",
    "space": r"\t-\r\x20",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}
_OPERATORS = ("&&", "--", "~~")
_ANY = r"[\s\S]"
_DEEPEST = 20  # of classes in classes, and of flags that are set in turn


def _escape(text: str) -> str:
    if len(text) < 2 or text[0] != "\\":
        return text
    if (braced := _BRACED.fullmatch(text)) and int(braced[1], 16) <= MAX_CODE_POINT:
        return f"\\U{int(braced[1], 16):08x}"
    if len(text) == 3 and text[1] in "pP":
        return f"{text[:2]}{{{text[2]}}}"
    return "\\Z" if text == "\\z" else text


def from_xgrammar(pattern: str) -> str:
    pieces, in_class = [], False
    for piece in _XGRAMMAR_PIECE.findall(pattern):
        if piece.startswith("\\c") and len(piece) == 3:
            pieces.append(f"\\x{ord(piece[2]) % 32:02x}")
        elif in_class and not piece.startswith("\\"):  # there, `[` and `&&` are plain characters
            pieces.append(re.sub(r"[\[&~|]", r"\\\g<0>", piece))
            in_class = not piece.endswith("]")
        else:
            pieces.append(_XGRAMMAR_SPELLINGS.get(piece) or _escape(piece))
            in_class |= piece == "["
    return "".join(pieces)


class _Class(NamedTuple):
    """A class as Rust reads it, written as Python's pattern for one character."""

    pattern: str
    stop: int
    features: frozenset[str]  # of "posix", "nested" and "operator": what Python would read otherwise


def _rust_class(text: str, start: int, depth: int, is_verbose: bool) -> _Class | None:
    """Read the class at `start`, or return None if Rust would refuse it or an operator lacks a side."""
    is_negated = text.startswith("[^", start)
    place = first = start + 1 + is_negated
    features: set[str] = set()
    plain: list[str] = []
    others: list[str] = []
    whole = operator = ""
    while (member := _MEMBER.match(text, place)) and depth < _DEEPEST:
        piece, place = member[0], member.end()
        if piece in ("]", *_OPERATORS) and member.start() > first:
            options = [f"[{''.join(plain)}]"] * bool(plain) + others
            if not options:
                return None
            side = options[0] if len(options) == 1 else f"(?:{'|'.join(options)})"
            whole = _combined(whole, operator, side)
            if len(whole) > 100 * (place - start):
                raise ConstraintError("a class has too many operators", position=start)
            if piece == "]":
                return _Class(_negated(whole) if is_negated else whole, place, frozenset(features))
            plain, others, operator = [], [], piece
            features.add("operator")
        elif piece.startswith("[:"):
            if (members := _POSIX.get(piece.strip("[:^]"))) is None:
                raise ConstraintError(f"there is no POSIX class {piece[:20]}", position=member.start())
            others += [f"[^{members}]"] * ("^" in piece)
            plain += [members] * ("^" not in piece)
            features.add("posix")
        elif piece == "[":
            if not (inner := _rust_class(text, member.start(), depth + 1, is_verbose)):
                return None
            others.append(inner.pattern)
            place = inner.stop
            features |= {"nested", *inner.features}
        elif piece == "-" and plain and len(re.sub(_ESCAPE, "x", plain[-1], flags=re.VERBOSE)) == 1:
            is_range = plain[-2:-1] != ["-"] and not text.startswith(("]", "["), place)
            plain.append("-" if is_range else "\\-")
        elif not (is_verbose and piece.isspace()):
            plain.append(_escape(piece) if piece.startswith("\\") else re.escape(piece))
    return None


def _negated(pattern: str) -> str:
    is_plain = pattern.startswith("[") and not pattern.startswith("[^")
    return f"[^{pattern[1:]}" if is_plain else f"(?:(?!{pattern}){_ANY})"


def _combined(left: str, operator: str, right: str) -> str:
    if operator == "~~":
        return f"(?:(?!{right}){left}|(?!{left}){right})"
    return f"(?:(?{'=' if operator == '&&' else '!'}{right}){left})" if operator else right


def _class(text: str, found: re.Match[str], is_rust: bool, is_verbose: bool) -> tuple[str, int]:
    """Return a class for Python, and where it stops."""
    if found[0].startswith("[:") and found[0].endswith(":]") and found[0][2:-2] in _POSIX:
        raise ConstraintError(
            f"a POSIX class goes inside a class: write [{found[0]}]", position=found.start()
        )
    may_differ = (is_rust and is_verbose) or any(sign in found[0][1:] for sign in ("[", *_OPERATORS))
    read = _rust_class(text, found.start(), 0, is_verbose) if may_differ else None
    if read and (is_rust or "posix" in read.features):
        return read.pattern, read.stop
    # In Python, the bracket that ends a nested class is a literal one, which is meant only after another.
    if read and "nested" in read.features and "\\[" not in text[: found.start()]:
        return read.pattern, read.stop
    if read and read.features == {"operator"} and "--" not in found[0]:
        advice = "escape it, or start the grammar with %llguidance {} for Rust's meaning"
        raise ConstraintError(
            f"Python and Rust differ on && and ~~ in a class: {advice}", position=found.start()
        )

    if not _REWRITTEN_IN_CLASS.search(found[0], 1):
        return found[0], found.end()

    def member(piece: re.Match[str]) -> str:
        is_sign = piece.start() > 0 and piece[0].startswith("[")
        return "\\" + piece[0] if is_sign else _escape(piece[0])

    return "[" + _MEMBER.sub(member, "\0" + found[0][1:])[1:], found.end()


def _flags(letters: str, position: int) -> str:
    """Return a group's flags. Rust's `-u` is Python's `a`, and its `U` changes no text."""
    on, _, off = letters.replace("U", "").partition("-")
    if "R" in letters:
        raise ConstraintError(r"the flag R is not supported: write \r?\n", position=position)
    if "u" in off:
        on, off = on + "a", off.replace("u", "")
    return on + "-" * bool(off) + off


def from_lark(pattern: str, *, is_rust: bool, is_verbose: bool) -> str:
    """Return a terminal's regex for Python. Flags become scoped, so that it can be joined to others."""
    pieces = []
    scopes: list[list[str]] = [[]]  # for each open group, the flags that were set in its course
    place = 0
    while found := _PIECE.match(pattern, place):
        piece, place = found[0], found.end()
        if piece.startswith("["):
            piece, place = _class(pattern, found, is_rust, is_verbose)
        elif piece == "#" and is_verbose:
            place = len(pattern) if (end := pattern.find("\n", place)) < 0 else end
            piece = " " * (place - found.start())
        elif found["flags"] is not None:
            flags = _flags(found["flags"], found.start())
            is_verbose |= "x" in flags.partition("-")[0]
            if piece.endswith(")"):
                scopes[-1].append(f"(?{flags}:")
            else:
                scopes.append([])
            piece = f"(?{flags}:"
        elif piece in ("(", "(?<"):
            scopes.append([])
            piece = piece.replace("<", "P<")
        elif piece == "|":
            piece = ")" * len(scopes[-1]) + "|" + "".join(scopes[-1])
        elif piece == ")":
            if len(scopes) == 1:
                raise ConstraintError("unbalanced parenthesis", position=found.start())
            piece = ")" * (len(scopes.pop()) + 1)
        elif found["count"] and is_rust:
            piece = piece.replace(" ", "")
        elif piece == "\\b" and re.match(r"\{[a-z]", pattern[place : place + 2]):
            raise ConstraintError(r"\b{...} is not supported: write \b", position=found.start())
        pieces.append(_escape(piece))
        if len(scopes[-1]) > _DEEPEST:
            raise ConstraintError("a group sets its flags too often", position=found.start())
    return "".join(pieces) + ")" * len(scopes[0])
