"""Reads the text of a Lark grammar, with llguidance's additions, into trees of the shapes that lark gives."""

from __future__ import annotations

import json
import re
from typing import Any, TypeAlias

from lark import Token, Tree

from guiderail.errors import ConstraintError
from guiderail.syntax.grammar.options import Option
from guiderail.syntax.grammar.source import Source, quoted
from guiderail.syntax.grammar.token_names import REFERENCE

Node: TypeAlias = Any  # a lark Tree, whose children are Trees and Tokens

_COMMENT = r"(?: // | \# ) [^\n]*+"
_TOKEN = re.compile(
    rf"""(?: [ \t]++ | \\ [ ]*+ \r?\n | {_COMMENT} )*+ (?:
      (?P<LINE> \r?\n (?: \s++ | {_COMMENT} )*+ (?!\|) )
    | (?: \r?\n (?: \s++ | {_COMMENT} )*+ )? (?P<OR> \| )
    | (?P<RULE> _?[a-z] [_a-z0-9]*+ (?: -[_a-z0-9]++ )*+ )
    | (?P<TERMINAL> _?[A-Z] [_A-Z0-9]*+ (?: -[_A-Z0-9]++ )*+ )
    | (?P<STRING> " (?: \\["\\] | [^"\n] )*+ " i? )
    | (?P<REGEXP> / (?: \\[/\\] | [^/] )++ / [imslux]*+ )
    | (?P<NUMBER> [+-]?[0-9]++ )
    | (?P<DIRECTIVE> %[a-z_]++ )
    | (?P<TOKEN> {REFERENCE} )
    | (?P<MARK> -> | \.\. | ::= | :: | . )
    | (?P<END> \Z ) )""",
    re.VERBOSE | re.DOTALL,
)
_DECIMAL = re.compile(r"[0-9]*+\.?[0-9]*+(?:[eE][+-]?[0-9]++)?")
_VISIBLE = re.compile(r"\S")
_JSON = json.JSONDecoder(parse_int=str, parse_float=str)  # it only finds where a value ends
_REFUSED = {
    '"': "a string is never closed",
    "/": "a regex is never closed",
    **dict.fromkeys(("::", "%if"), "parametric rules are not supported"),
    "%lark": "a nested %lark grammar is not supported",
    "%int_ranges": "%int_ranges is not supported",
    "@": "a reference to another grammar is not supported",
    "::=": "GBNF's ::= is mixed with Lark's colon",
}


def position(node: Node) -> int:
    """Return the offset of a token, or of a tree's first token."""
    if isinstance(node, Tree):
        return next((position(token) for token in node.scan_values(lambda one: isinstance(one, Token))), 0)
    return int(node.start_pos)


class Statements:
    """A grammar's statements.

    Attributes:
        is_for_llguidance: Whether it has syntax that only llguidance reads, so that its regexes are Rust's.
    """

    def __init__(self, source: Source) -> None:
        self.trees: list[Node] = []
        self.is_for_llguidance = False
        self._source = source
        self._end = self._symbols = self._depth = 0
        self._token = Token("LINE", "")
        while self._token.type != "END":
            if self._token.type != "LINE":
                raise self._unexpected()
            self._advance()
            if self._token.type not in ("LINE", "END"):
                self.trees.append(self._statement())

    def _advance(self) -> Token:
        """Return the current token, and read the next."""
        found = _TOKEN.match(self._source.text, self._end)
        assert found and found.lastgroup
        kind, passed = found.lastgroup, self._token
        start, self._end = found.span(kind)
        self._token = Token(kind, found[kind], start)
        self._symbols += kind != "LINE"
        if self._symbols > self._source.limits.max_lark_symbols:
            raise self._source.exceeded("max_lark_symbols", "the number of symbols", start)
        self.is_for_llguidance |= kind == "TOKEN" or (kind in ("RULE", "TERMINAL") and "-" in found[kind])
        return passed

    def _unexpected(self, advice: str = "") -> ConstraintError:
        token, place = self._token, position(self._token)
        if token.type in ("LINE", "END"):
            return self._source.error("unexpected end of line", place, advice)
        if token in _REFUSED:
            return self._source.error(_REFUSED[token], place)
        if token == "<":
            advice = "write a token as <name> or <[id]>, and text in double quotes"
        return self._source.unexpected(str(token), place, advice)

    def _take(self, text: str) -> bool:
        is_there = str(self._token) == text
        if is_there:
            self._advance()
        return is_there

    def _expect(self, text: str, name: str) -> None:
        if not self._take(text):
            raise self._unexpected(f"expected {name}")

    def _one_of(self, name: str, *kinds: str) -> Token:
        if self._token.type not in kinds:
            raise self._unexpected(f"expected {name}")
        return self._advance()

    def _name(self) -> Token:
        return self._one_of("a name", "RULE", "TERMINAL")

    def _statement(self) -> Node:
        if self._take("%ignore"):
            return Tree("ignore", [self._expansions()])
        if self._take("%import"):
            return self._import()
        if self._take("%declare"):
            names: list[Node] = [self._name()]
            while self._token.type in ("RULE", "TERMINAL"):
                names.append(self._name())
            return Tree("declare", names)
        if self._token in ("%override", "%extend"):
            return Tree(self._advance()[1:], [self._definition()])
        return self._embedded() if self._token == "%llguidance" else self._definition()

    def _import(self) -> Node:
        """Return the library's path, and each name with its alias."""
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
        return Tree("import", [path[0].update(value="." * is_relative + ".".join(path)), aliases])

    def _definition(self) -> Node:
        """Return the name, the parameters, the options and the body."""
        while self._token in ("!", "?"):
            self._advance()
        name = self._one_of("a rule, a terminal or a directive", "RULE", "TERMINAL")
        parameters: list[str] = []
        options: list[Option] = []
        if name.type == "RULE" and self._take("{"):
            while not parameters or self._take(","):
                parameters.append(str(self._one_of("a parameter's name", "RULE")))
            self._expect("}", "a closing brace")
        if name.type == "RULE" and self._take("["):
            self.is_for_llguidance = True
            while not options or self._take(","):
                options.append(self._option())
            self._expect("]", "a closing bracket")
        if self._take("."):
            self._one_of("a number", "NUMBER")
        self._expect(":", "a colon")
        return Tree("definition", [name, parameters, options, self._expansions()])

    def _option(self) -> Option:
        name = self._one_of("an option's name", "RULE")
        if not self._take("="):
            return Option(str(name), position(name))
        start = position(self._token)
        if (number := _DECIMAL.match(self._source.text, start)) and number[0]:
            self._end = number.end()
            self._advance()
            return Option(str(name), position(name), number[0])
        tree = self._value()
        return Option(
            str(name), position(name), self._source.text[start : position(self._token)].strip(), tree
        )

    def _expansions(self) -> Node:
        options: list[Node] = []
        while not options or self._take("|"):
            option = self._sequence()
            if self._token == "&":
                self.is_for_llguidance, sides = True, [option]
                while self._token == "&":
                    sign = self._advance()
                    sides.append(self._sequence())
                    if not sides[-1].children or not sides[-2].children:
                        raise self._source.error("& lacks a side", position(sign))
                option = Tree("and", sides)
            if self._take("->"):
                option = Tree("alias", [option, self._one_of("an alias in small letters", "RULE")])
            options.append(option)
        return Tree("expansions", options)

    def _sequence(self) -> Node:
        parts = []
        while self._token.type not in ("LINE", "END") and self._token not in ("|", "&", "->", ")", "]"):
            parts.append(self._repeated(self._atom()))
        return Tree("expansion", parts)

    def _is_next(self, pattern: str) -> bool:
        return bool(re.compile(pattern).match(self._source.text, self._end))

    def _repeated(self, atom: Node) -> Node:
        """Return the atom, or a `repeat` of it with its bounds."""
        place, most = position(self._token), None
        if self._token in ("?", "*", "+"):
            sign = self._advance()
            return Tree("repeat", [atom, (int(sign == "+"), 1 if sign == "?" else None)])
        if self._token == "~" and self._is_next(r"[ \t]*+[+-]?[0-9]"):
            self._advance()
            least: str = self._advance()
            most = self._one_of("a number", "NUMBER") if self._take("..") else least
        elif self._take("{"):
            self.is_for_llguidance = True
            least = "0" if self._token == "," else self._one_of("a number", "NUMBER")
            if not self._take(","):
                most = self._token.update(value=least)
            elif self._token != "}":
                most = self._one_of("a number", "NUMBER")
            self._expect("}", "a closing brace")
        else:
            return atom
        return Tree("repeat", [atom, self._source.counts(least, most, place)])

    def _nested(self, by: int) -> None:
        self._depth += by
        if self._depth > self._source.limits.max_nesting:
            raise self._source.exceeded("max_nesting", "the depth of groups", position(self._token))

    def _atom(self) -> Node:
        if self._token not in ("(", "[", "~"):
            return self._value()
        self._nested(1)
        sign = self._advance()
        if sign == "~":
            self.is_for_llguidance, atom = True, Tree("not", [self._atom()])
        elif sign == "(":
            atom = self._expansions()
            self._expect(")", "a closing parenthesis")
        else:
            atom = Tree("repeat", [self._expansions(), (0, 1)])
            self._expect("]", "a closing bracket")
        self._nested(-1)
        return atom

    def _value(self) -> Node:
        if self._token in ("%json", "%regex"):
            return self._embedded()
        if self._token.type not in ("RULE", "TERMINAL", "STRING", "REGEXP", "TOKEN"):
            raise self._unexpected()
        token = self._advance()
        if token.type == "STRING" and self._take(".."):
            return Tree("range", [token, self._one_of("a string", "STRING")])
        if token.type == "RULE" and self._token == "{" and not self._is_next(r"[ \t]*+[0-9,]"):
            self._nested(1)
            self._advance()
            values = [self._value()]
            while self._take(","):
                values.append(self._value())
            self._expect("}", "a closing brace")
            self._nested(-1)
            return Tree("template", [token, *values])
        return Tree({"STRING": "literal", "REGEXP": "literal"}.get(token.type, token.type.lower()), [token])

    def _embedded(self) -> Node:
        """Read a directive and the JSON after it, which is kept as text."""
        text, directive = self._source.text, self._token
        start = found.start() if (found := _VISIBLE.search(text, self._end)) else len(text)
        try:
            _, self._end = _JSON.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise self._source.error(
                f"the JSON after {quoted(directive)} is malformed", error.pos, error.msg
            ) from None
        self.is_for_llguidance = True
        written = Token("JSON", text[start : self._end], position(directive))
        self._advance()
        return Tree(directive[1:], [written])
