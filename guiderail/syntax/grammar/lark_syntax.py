"""Reads the text of a Lark grammar, with llguidance's additions, by recursive descent.

One regex finds the tokens, one at a time, so a fault is reported before any text after it is read.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from guiderail.errors import ConstraintError
from guiderail.syntax.grammar.options import Option
from guiderail.syntax.grammar.source import Source, quoted
from guiderail.syntax.grammar.token_names import REFERENCE

_COMMENT = r"(?: // | \# ) [^\n]*+"
_TOKEN = re.compile(
    rf"""[ \t]*+ (?: \\ [ ]*+ \r?\n [ \t]*+ | {_COMMENT} )*+ (?:
      (?P<RULE> _?[a-z] [_a-z0-9]*+ (?: -[_a-z0-9]++ )*+ )
    | (?P<STRING> " (?: [^"\n\\]++ | \\ ["\\]?+ )*+ " i? )
    | (?P<LINE> \r?\n (?: \s++ | {_COMMENT} )*+ (?!\|) )
    | (?: \r?\n (?: \s++ | {_COMMENT} )*+ )? (?P<OR> \| )
    | (?P<TERMINAL> _?[A-Z] [_A-Z0-9]*+ (?: -[_A-Z0-9]++ )*+ )
    | (?P<REGEXP> / (?: [^/\\]++ | \\ [/\\]?+ )++ / [imslux]*+ )
    | (?P<NUMBER> [+-]?[0-9]++ )
    | (?P<DIRECTIVE> %[a-z_]++ )
    | (?P<TOKEN> {REFERENCE} )
    | (?P<MARK> -> | \.\. | ::= | :: | . )
    | (?P<END> \Z ) )""",
    re.VERBOSE | re.DOTALL,
)
_KINDS = ("", *_TOKEN.groupindex)  # A match finds a group faster by its number than by its name.
NAMES = frozenset(["RULE", "TERMINAL"])
SYMBOLS = NAMES | {"STRING", "REGEXP"}
_LINE_ENDS = frozenset(["LINE", "END"])
_SEQUENCE_ENDS = frozenset(["|", "&", "->", ")", "]"])
_SIGNS = {"?": (0, 1), "*": (0, None), "+": (1, None)}
_SUFFIXES = frozenset([*_SIGNS, "~", "{", ".."])  # the marks that can bind to the symbol before them
_TILDE_COUNT = re.compile(r"~[ \t]*+[+-]?[0-9]")
_BRACED_COUNT = re.compile(r"\{[ \t]*+[0-9,]")
_DECIMAL = re.compile(r"[0-9]*+\.?[0-9]*+(?:[eE][+-]?[0-9]++)?")
_VISIBLE = re.compile(r"\S")
_JSON = json.JSONDecoder(parse_int=str, parse_float=str)  # it only finds where a value ends
_STATEMENT = "a rule, a terminal or a directive"
_REFUSED = {
    '"': "a string is never closed",
    "/": "a regex is never closed",
    **dict.fromkeys(("::", "%if"), "parametric rules are not supported"),
    "%lark": "a nested %lark grammar is not supported",
    "%int_ranges": "%int_ranges is not supported",
    "@": "a reference to another grammar is not supported",
    "::=": "GBNF's ::= is mixed with Lark's colon",
}


@dataclass(slots=True, eq=False)
class Node:
    """A token, whose kind is in capitals, or a tree, which has no text and no position of its own.

    The trees are `choice`, `sequence`, `repeat`, `alias`, `and`, `not`, `range`, `template`, `json` and
    `regex`. A sequence of one part is just that part.

    Attributes:
        bounds: The least and most turns of a `repeat`.
    """

    kind: str
    text: str = ""
    start: int = 0
    children: Sequence[Node] = ()
    bounds: tuple[int, int | None] = (1, 1)


def _tree(kind: str, *children: Node) -> Node:
    return Node(kind, "", 0, children)


def position(node: Node) -> int:
    """Return the offset of a token, or of a tree's first token. A tree with no tokens is placed at 0."""
    return node.start if node.text else next((token.start for token in _tokens_of(node)), 0)


def _tokens_of(tree: Node) -> Iterator[Node]:
    for child in tree.children:
        yield from [child] if child.text else _tokens_of(child)


class Import(NamedTuple):
    """`library` has the whole dotted path as its text. Each imported name is paired with its alias."""

    library: Node
    aliases: list[tuple[Node, Node]]


@dataclass(slots=True)
class Statement:
    """Any statement but an import.

    Attributes:
        kind: "define", or the directive: "%override", "%extend", "%declare", "%ignore" or "%llguidance".
        subject: The name that is defined or declared, the choice that is ignored, or the header's JSON.
        body: The choice that a name is defined as.
    """

    kind: str
    subject: Node
    body: Node | None = None
    parameters: Sequence[str] = ()
    options: Sequence[Option] = ()


class Statements:
    """The statements of a grammar that have been read so far.

    Attributes:
        used: Every name that is used, as opposed to defined.
        is_for_llguidance: Whether it has syntax that only llguidance reads, so that its regexes are Rust's.
    """

    def __init__(self, source: Source) -> None:
        self.imports: list[Import] = []
        self.others: list[Statement] = []
        self.used: set[str] = set()
        self.is_for_llguidance = False
        self._source = source
        self._symbols_left = source.limits.max_lark_symbols
        self._depth = 0
        self._token = Node("LINE")
        self._following = self._scan(0)

    def read_all(self) -> None:
        while self._token.kind != "END":
            if self._token.kind != "LINE":
                raise self._unexpected()
            self._advance()
            if self._token.kind not in _LINE_ENDS:
                self._statement()

    def read_at(self, start: int) -> None:
        """Read only the statement that begins at this offset."""
        self._skip_to(start)
        self._statement()

    def _scan(self, start: int) -> Iterator[Node]:
        """Yield the tokens from `start` on. No rule of the parser reads past the END token."""
        for found in _TOKEN.finditer(self._source.text, start):
            group = found.lastindex or 0
            kind, text = _KINDS[group], found[group]
            if kind != "LINE":
                self._symbols_left -= 1
                if self._symbols_left < 0:
                    raise self._source.exceeded(
                        "max_lark_symbols", "the number of symbols", found.start(group)
                    )
                if "-" in text and kind in NAMES:
                    self.is_for_llguidance = True
            yield Node(kind, text, found.start(group))

    def _advance(self) -> Node:
        """Return the current token, and read the next."""
        passed, self._token = self._token, next(self._following)
        return passed

    def _skip_to(self, start: int) -> None:
        """Go on from `start`, after text that was not read as tokens."""
        self._following = self._scan(start)
        self._advance()

    def _unexpected(self, advice: str = "") -> ConstraintError:
        token = self._token
        if token.kind in _LINE_ENDS:
            return self._source.error("unexpected end of line", token.start, advice)
        if token.text in _REFUSED:
            return self._source.error(_REFUSED[token.text], token.start)
        if token.text == "<":
            advice = "write a token as <name> or <[id]>, and text in double quotes"
        return self._source.unexpected(token.text, token.start, advice)

    def _take(self, text: str) -> bool:
        if self._token.text != text:
            return False
        self._token = next(self._following)
        return True

    def _expect(self, text: str, name: str) -> None:
        if not self._take(text):
            raise self._unexpected(f"expected {name}")

    def _one_of(self, name: str, *kinds: str) -> Node:
        if self._token.kind not in kinds:
            raise self._unexpected(f"expected {name}")
        return self._advance()

    def _name(self) -> Node:
        return self._one_of("a name", *NAMES)

    def _number(self) -> str:
        return self._one_of("a number", "NUMBER").text

    def _statement(self) -> None:
        if self._token.kind != "DIRECTIVE":
            self._definition("define")
        elif self._take("%ignore"):
            self.others.append(Statement("%ignore", self._choice()))
        elif self._take("%import"):
            self._import()
        elif self._take("%declare"):
            self.others.append(Statement("%declare", self._name()))
            while self._token.kind in NAMES:
                self.others.append(Statement("%declare", self._name()))
        elif self._token.text == "%llguidance":
            self.others.append(Statement("%llguidance", self._json()))
        elif self._token.text in ("%override", "%extend"):
            self._definition(self._advance().text)
        else:
            raise self._unexpected(f"expected {_STATEMENT}")

    def _import(self) -> None:
        is_relative = self._take(".")
        path = [self._name()]
        while self._take("."):
            path.append(self._name())
        if self._take("("):
            names = [self._name()]
            while self._take(","):
                names.append(self._name())
            self._expect(")", "a closing parenthesis")
            aliases = [(name, name) for name in names]
        else:
            name = path.pop() if len(path) > 1 else path[0]
            aliases = [(name, self._name() if self._take("->") else name)]
        dotted = "." * is_relative + ".".join([part.text for part in path])
        self.imports.append(Import(Node("PATH", dotted, path[0].start), aliases))

    def _definition(self, kind: str) -> None:
        while self._token.text in ("!", "?"):
            self._advance()
        name = self._one_of(_STATEMENT, "RULE", "TERMINAL")
        parameters: list[str] = []
        options: list[Option] = []
        if not self._take(":"):
            if name.kind == "RULE" and self._take("{"):
                while not parameters or self._take(","):
                    parameters.append(self._one_of("a parameter's name", "RULE").text)
                self._expect("}", "a closing brace")
            if name.kind == "RULE" and self._take("["):
                self.is_for_llguidance = True
                while not options or self._take(","):
                    options.append(self._option())
                self._expect("]", "a closing bracket")
            if self._take("."):
                self._number()
            self._expect(":", "a colon")
        self.others.append(Statement(kind, name, self._choice(), parameters, options))

    def _option(self) -> Option:
        name = self._one_of("an option's name", "RULE")
        if not self._take("="):
            return Option(name.text, name.start)
        start = self._token.start
        if (number := _DECIMAL.match(self._source.text, start)) and number[0]:
            self._skip_to(number.end())
            return Option(name.text, name.start, number[0])
        tree = self._value()
        return Option(name.text, name.start, self._source.text[start : self._token.start].strip(), tree)

    def _choice(self) -> Node:
        options: list[Node] = []
        while True:
            option = self._sequence()
            if self._token.text == "&":
                option = self._intersection(option)
            if self._token.text == "->":
                self._advance()
                option = _tree("alias", option, self._one_of("an alias in small letters", "RULE"))
            options.append(option)
            if self._token.kind != "OR":
                return Node("choice", "", 0, options)
            self._token = next(self._following)

    def _intersection(self, first: Node) -> Node:
        self.is_for_llguidance, sides = True, [first]
        while self._token.text == "&":
            sign = self._advance()
            sides.append(self._sequence())
            if any(side.kind == "sequence" and not side.children for side in sides[-2:]):
                raise self._source.error("& lacks a side", sign.start)
        return _tree("and", *sides)

    def _sequence(self) -> Node:
        parts = []
        while True:
            token = self._token
            if token.kind in SYMBOLS:  # Most of a grammar is bare symbols, so they take the shortest path.
                if token.kind in NAMES:
                    self.used.add(token.text)
                self._token = next(self._following)
                parts.append(self._repeated(self._symbol(token)) if self._token.text in _SUFFIXES else token)
            elif token.kind in _LINE_ENDS or token.text in _SEQUENCE_ENDS:
                return parts[0] if len(parts) == 1 else Node("sequence", "", 0, parts)
            else:
                parts.append(self._repeated(self._atom()))

    def _is_at(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.match(self._source.text, self._token.start))

    def _repeated(self, atom: Node) -> Node:
        """Return the atom, or a `repeat` of it."""
        sign, most = self._token, None
        if sign.text in _SIGNS:
            self._advance()
            return Node("repeat", "", 0, (atom,), _SIGNS[sign.text])
        if sign.text == "~" and self._is_at(_TILDE_COUNT):
            self._advance()
            least = self._advance().text
            most = self._number() if self._take("..") else least
        elif self._take("{"):
            self.is_for_llguidance = True
            least = "0" if self._token.text == "," else self._number()
            if not self._take(","):
                most = least
            elif self._token.text != "}":
                most = self._number()
            self._expect("}", "a closing brace")
        else:
            return atom
        return Node("repeat", "", 0, (atom,), self._source.counts(least, most, sign.start))

    def _descend(self) -> str:
        """Pass a mark that opens a nested part, and return it. The caller lowers `_depth` again."""
        self._depth += 1
        if self._depth > self._source.limits.max_nesting:
            raise self._source.exceeded("max_nesting", "the depth of groups", self._token.start)
        return self._advance().text

    def _atom(self) -> Node:
        if self._token.text not in ("(", "[", "~"):
            return self._value()
        sign = self._descend()
        if sign == "~":
            self.is_for_llguidance, atom = True, _tree("not", self._atom())
        elif sign == "(":
            atom = self._choice()
            self._expect(")", "a closing parenthesis")
        else:
            atom = Node("repeat", "", 0, (self._choice(),), _SIGNS["?"])
            self._expect("]", "a closing bracket")
        self._depth -= 1
        return atom

    def _value(self) -> Node:
        token = self._token
        if token.text in ("%json", "%regex"):
            return _tree(token.text[1:], self._json())
        if token.kind == "TOKEN":
            self.is_for_llguidance = True
            return self._advance()
        if token.kind not in SYMBOLS:
            raise self._unexpected()
        if token.kind in NAMES:
            self.used.add(token.text)
        return self._symbol(self._advance())

    def _symbol(self, token: Node) -> Node:
        """Return the token that was just passed, or the range or the use of a template that it starts."""
        if token.kind == "STRING" and self._take(".."):
            return _tree("range", token, self._one_of("a string", "STRING"))
        if token.kind == "RULE" and self._token.text == "{" and not self._is_at(_BRACED_COUNT):
            self._descend()
            values = [self._value()]
            while self._take(","):
                values.append(self._value())
            self._expect("}", "a closing brace")
            self._depth -= 1
            return _tree("template", token, *values)
        return token

    def _json(self) -> Node:
        """Read a directive and the JSON after it. Return the JSON's text, placed at the directive."""
        text, directive = self._source.text, self._token
        found = _VISIBLE.search(text, directive.start + len(directive.text))
        start = found.start() if found else len(text)
        try:
            _, end = _JSON.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise self._source.error(
                f"the JSON after {quoted(directive.text)} is malformed", error.pos, error.msg
            ) from None
        self.is_for_llguidance = True
        self._skip_to(end)
        return Node("JSON", text[start:end], directive.start)
