"""Reads GBNF, the grammar format of llama.cpp, and xgrammar's EBNF, which adds to it, by recursive descent.

A rule runs until the next `name ::=`, so alternatives may go on over lines in any layout.
"""

from __future__ import annotations

import re
from functools import cache

from guiderail.automata.algebra import Work
from guiderail.automata.charset import ANY_CHARACTER
from guiderail.automata.expression import NOTHING, Concat, Either, Expression, Rule
from guiderail.errors import ConstraintError
from guiderail.patterns.translation import repeat
from guiderail.syntax.grammar.gbnf_literals import Literals
from guiderail.syntax.grammar.gbnf_macros import MACROS, Argument, Call, Macros
from guiderail.syntax.grammar.options import Option, Options, at_most_characters, at_most_tokens, shortest
from guiderail.syntax.grammar.regular import flatten
from guiderail.syntax.grammar.source import Source, quoted
from guiderail.syntax.grammar.token_names import REFERENCE, read_reference

_FLAGS = re.VERBOSE | re.DOTALL | re.ASCII
_SPACE = r"(?: \s++ | \#[^\n]*+ )*+"
_OPTIONS = r'\[ (?: [^\]"\n]++ | "[^"\n]*+" )*+ \]'
_TOKEN = re.compile(
    rf"""{_SPACE} (?:
      (?P<head> (?P<defined> [\w-][\w.-]{{0,200}}+ [\w-]*+ ) (?P<options>{_OPTIONS})? {_SPACE} ::= )
    | (?P<name> [\w-]++ )
    | (?P<string> " (?: [^"\\]++ | \\. )*+ " )
    | (?P<class> \[ (?: [^\]\\]++ | \\. )*+ \] )
    | (?P<count> \{{ \s*+ (?=[\d,]) (?P<least>\d*+) \s*+ (?: , \s*+ (?P<most>-1|\d*+) \s*+ )? \}} )
    | (?P<token> (?P<not> ! \s*+ )? (?P<reference> {REFERENCE} ) )
    | (?P<mark> \(= | . )
    | (?P<end> \Z ) )""",
    _FLAGS,
)
_DOTTED = re.compile(r"[\w-][\w.-]{0,200}+", re.ASCII)
_DEFINED = re.compile(rf"^ [ \t]*+ ([\w.-]++) (?:{_OPTIONS})? \s*+ ::=", _FLAGS | re.MULTILINE)
_OPTION = re.compile(r'\s*+ (\w++) \s*+ (?: = \s*+ ( "[^"]*+" | [^\s,\]]++ ) \s*+ )? (?: , | \]\Z )', _FLAGS)
_PRINTED_BODY = re.compile(r' (?:\(\(|\(""|[A-Z]\w*+\()')  # how each rule starts, as xgrammar prints it
_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_ADVICE = {
    '"': "the string is not closed",
    "[": "the class is not closed",
    "{": "write {n}, {n,} or {n,m}",
    "<": "write a token as <name> or <[id]>, and text in double quotes",
    "!": "only a token can be negated, as in !<[7]>",
    "/": 'a comment starts with #, and a regex is written Regex("...")',
    "(=": "a hint can only end a rule",
    **dict.fromkeys(":=", "a rule is defined with ::=, after a name of letters, digits, - and _"),
}


def read_gbnf(source: Source) -> Expression:
    return _Reader(source).grammar()


def _takes_long_hex(text: str) -> bool | None:
    """Whether the text is written for xgrammar. What xgrammar prints has two digits, like llama.cpp's."""
    is_printed, is_for_xgrammar, last = True, False, ""
    for token in _TOKEN.finditer(text):
        kind = token.lastgroup or "end"
        if kind == "token":
            return False
        is_printed &= kind != "head" or bool(_PRINTED_BODY.match(text, token.end()))
        is_for_xgrammar |= (
            token[kind] == "(=" or bool(token["options"]) or (last in MACROS and token[0] == "(")
        )
        last = token[kind]
    return False if is_printed else is_for_xgrammar or None


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._work = Work(source.limits)
        self._literals = Literals(source, cache(lambda: _takes_long_hex(source.text)))
        self._macros = Macros(source, self._work)
        self._names = set(_DEFINED.findall(source.text))
        self._rules: dict[str, Rule] = {}
        self._first_uses: dict[str, int] = {}
        self._options: dict[Rule, tuple[Options, int]] = {}
        self._applying: list[Rule] = []
        self._end = 0
        self._advance()

    def _advance(self) -> None:
        token = _TOKEN.match(self._source.text, self._end)
        assert token
        self._token, self._kind = token, token.lastgroup or "end"
        self._position, self._end = token.span(self._kind)
        if self._kind == "name" and self._source.text.startswith(".", self._end):
            dotted = _DOTTED.match(self._source.text, self._position)
            if dotted and dotted[0] in self._names:  # or else the dot is any character
                self._end = dotted.end()
        self._text = self._source.text[self._position : self._end]

    def _take(self, text: str) -> bool:
        is_there = self._text == text
        if is_there:
            self._advance()
        return is_there

    def _unexpected(self, advice: str = "") -> ConstraintError:
        if self._kind == "end":
            return self._source.error("unexpected end of the grammar", self._position, advice)
        if self._kind == "token" and not self._rules:
            advice = "a rule's name takes no angle brackets, which name a model's token"
        return self._source.unexpected(self._text, self._position, _ADVICE.get(self._text, advice))

    def _rule(self, name: str) -> Rule:
        if name not in self._rules:
            self._rules[name] = Rule(name=name)
            self._first_uses[name] = self._position
        return self._rules[name]

    def grammar(self) -> Expression:
        defined = set()
        while self._kind == "head":
            name = self._token["defined"]
            if name in defined:
                raise self._source.error(f"rule {quoted(name)} is defined again", self._position)
            defined.add(name)
            rule = self._rule(name)
            if self._token["options"] and (options := self._read_options()).binding:
                self._options[rule] = options, self._position
            self._advance()
            rule.body = self._alternatives(0)
            if self._text == "(=":  # what xgrammar has found to follow the rule, which changes no text
                self._group(0)
                self._advance()
        if self._kind != "end":
            raise self._unexpected()
        for name, position in self._first_uses.items():
            if name not in defined:
                raise self._source.error(f"rule {quoted(name)} is not defined", position)
        if "root" not in defined:
            raise self._source.lacks_start("GBNF", "root")
        for rule in list(self._options):
            self._body(rule)
        return self._rules["root"]

    def _read_options(self) -> Options:
        place, stop = self._token.start("options") + 1, self._token.end("options")
        listed = []
        while place < stop:
            if not (found := _OPTION.match(self._source.text, place, stop)):
                raise self._source.error("a rule's option is malformed", place, "write [name, name=value]")
            listed.append(Option(found[1], found.start(1), found[2] or ""))
            place = found.end()
        return Options(self._source, listed)

    def _body(self, rule: Rule) -> Expression:
        """Return a rule's body, with its options applied."""
        if rule not in self._options or self._applying[-1:] == [rule]:
            return rule.body
        options, position = self._options[rule]
        part = f"{options.binding[0]} on {quoted(rule.name)}"
        if rule in self._applying:
            raise self._source.error(f"{part} is refused", position, "it holds itself")
        self._applying.append(rule)
        try:
            body: Expression = flatten(rule, self._body, self._work)
            if options.is_lazy:
                body = shortest(body, self._work).graph()
            if options.max_chars is not None:
                body = at_most_characters(body, options.max_chars, self._work)
            if options.max_tokens is not None:
                body = at_most_tokens(body, options.max_tokens, self._work, may_cut=False)
        except ConstraintError as error:
            raise error if error.line else self._source.within(error, part, position) from None
        del self._options[self._applying.pop()]
        rule.body = body
        return body

    def _alternatives(self, depth: int) -> Expression:
        options = [self._sequence(depth)]
        while self._take("|"):
            options.append(self._sequence(depth))
        return options[0] if len(options) == 1 else Either(options)

    def _sequence(self, depth: int) -> Expression:
        parts = []
        while self._kind not in ("head", "end") and self._text not in ("|", ")", "(="):
            part = self._atom(depth)
            self._advance()
            parts.append(self._quantified(part, depth))
        return "" if not parts else parts[0] if len(parts) == 1 else Concat(parts)

    def _deeper(self, depth: int) -> int:
        if depth >= self._source.limits.max_nesting:
            raise self._source.exceeded("max_nesting", "the depth of groups", self._position)
        return depth + 1

    def _quantified(self, part: Expression, depth: int) -> Expression:
        depth -= 1  # the first quantifier adds no level, as in a regex
        while self._kind == "count" or self._text in _QUANTIFIERS:
            depth = self._deeper(depth)
            if self._kind == "count":
                least, most = self._token["least"] or "0", self._token["most"]
                most = least if most is None else None if most in ("", "-1") else most
                bounds = self._source.counts(least, most, self._position)
            else:
                bounds = _QUANTIFIERS[self._text]
            part = repeat(part, *bounds)
            self._advance()
        return part

    def _atom(self, depth: int) -> Expression:
        """Read one atom, and stop on its last token."""
        if self._kind == "name":
            is_macro = self._text in MACROS and self._text not in self._names
            return self._macro(depth) if is_macro else self._rule(self._text)
        if self._kind == "string":
            text = self._literals.string(self._text, self._position)
            return NOTHING if text is None else text
        if self._kind == "class":
            return self._literals.characters(self._text, self._position)
        if self._kind == "token":
            reference, is_negated = self._token["reference"], bool(self._token["not"])
            return read_reference(self._source, reference, self._position, negated=is_negated)
        if self._text == ".":
            return ANY_CHARACTER
        if self._text != "(":
            raise self._unexpected()
        return self._group(depth)

    def _group(self, depth: int) -> Expression:
        opened, depth = self._position, self._deeper(depth)
        self._advance()
        group = self._alternatives(depth)
        if self._text == "(=":
            raise self._unexpected()
        if self._text != ")":
            raise self._source.error("a parenthesis is never closed", opened)
        return group

    def _macro(self, depth: int) -> Expression:
        call = Call(self._text, self._position)
        self._advance()
        if self._text != "(":
            raise self._source.error(f"rule {quoted(call.name)} is not defined", call.position)
        call.listed = self._arguments(depth, call.named)
        return self._macros.expand(call)

    def _arguments(self, depth: int, named: dict[str, Argument] | None = None) -> list[Argument]:
        """Read a list in parentheses, and stop on the closing one."""
        listed, depth = [], self._deeper(depth)
        self._advance()
        while self._text != ")":
            after = _TOKEN.match(self._source.text, self._end)
            if named is not None and self._kind == "name" and after and after["mark"] == "=":
                name, self._end = self._text, after.end()
                if name in named:
                    raise self._source.error(f"the argument {quoted(name)} is given twice", self._position)
                self._advance()
                named[name] = self._argument(depth)
            else:
                listed.append(self._argument(depth))
            self._advance()
            if not self._take(",") and self._text != ")":
                raise self._unexpected("expected a comma or a closing parenthesis")
        return listed

    def _argument(self, depth: int) -> Argument:
        if self._text == "(":
            return tuple(self._arguments(depth))
        if self._kind == "string":
            if (text := self._literals.string(self._text, self._position)) is None:
                raise self._source.error("a string has a surrogate, which UTF-8 cannot spell", self._position)
            return text
        if self._kind != "name":
            raise self._unexpected("expected a string, a number, true, false, a rule's name or a tuple")
        if self._text.removeprefix("-").isdigit():
            if len(self._text) > 9 or self._text.startswith("-"):
                raise self._source.error("a token's id is out of range", self._position)
            return int(self._text)
        return self._text == "true" if self._text in ("true", "false") else self._rule(self._text)
