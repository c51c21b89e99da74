"""A Lark grammar's terminals. Each is joined into one regex, just as Lark joins it, and read as a regex.

What no regex can say (`&`, `~`, `%regex`, a rule's options) is built as an automaton instead.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from operator import and_

from lark import GrammarError, Token, load_grammar

from guiderail.automata.algebra import Language, Work, resolve
from guiderail.automata.expression import Concat, Either, Expression, Graph, Repeat
from guiderail.errors import ConstraintError
from guiderail.patterns.dialects import from_lark
from guiderail.patterns.translation import Translator
from guiderail.syntax.grammar.lark_definitions import Definition
from guiderail.syntax.grammar.lark_syntax import Node, position
from guiderail.syntax.grammar.laziness import stop_at_first_match
from guiderail.syntax.grammar.options import Options, at_most_characters, before_stop, shortest
from guiderail.syntax.grammar.source import Source, quoted
from guiderail.syntax.grammar.substrings import read_substrings

_SURROGATE = re.compile("[\ud800-\udfff]")
_BRACED_ESCAPE = re.compile(r"\\[xuU]\{")
_NOT_TEXT = {"alias": "an alias", "token": "a model's token", "json": "%json"}


@dataclass(frozen=True)
class Terminal:
    """A regex, with the one `text` that it matches if it is a plain string; or else what was `built`."""

    regex: str
    text: str | None = None
    position: int = field(default=0, compare=False)
    built: Expression | None = None


class Terminals:
    """Spells terminals as regexes, and turns those in use into expressions."""

    def __init__(self, source: Source, work: Work, *, is_rust: bool) -> None:
        self._source = source
        self._is_rust = is_rust
        self._work = work
        self._translator = Translator(source.limits, keeps_laziness=True)
        self._named: dict[Definition, Terminal] = {}
        self._open: list[Definition] = []
        self._regex_tokens: dict[str, Token] = {}
        self._characters_left = source.limits.max_regex_size

    def named(self, name: Token, scope: dict[str, Definition]) -> Terminal:
        definition = scope[name]
        if definition not in self._named:
            if not definition.bodies:
                raise self._source.error(f"{quoted(name)} is only declared", position(name), "define it")
            if definition in self._open:
                advice = "only rules may be recursive"
                raise self._source.error(f"terminal {quoted(name)} refers to itself", position(name), advice)
            if len(self._open) >= self._source.limits.max_nesting:
                raise self._source.exceeded("max_nesting", "the depth of terminals", position(name))
            self._open.append(definition)
            spelled = self._either([self.spell(body, names) for body, names in definition.bodies])
            self._open.pop()
            is_imported = definition.bodies[0][1] is not scope
            place = position(name if is_imported else definition.name)
            self._named[definition] = Terminal(spelled.regex, spelled.text, place, spelled.built)
        return self._named[definition]

    def spell(self, node: Node, scope: dict[str, Definition]) -> Terminal:
        """Return the terminal that a tree describes."""
        kind, children = node.data, node.children
        if kind == "literal":
            return self._literal(children[0])
        if kind == "range":
            return self._range(*children)
        if kind == "terminal":
            return self.named(children[0], scope)
        if kind == "expansions":
            return self._either([self.spell(child, scope) for child in children])
        if kind == "regex":
            return self._built(position(node), "%regex", lambda: read_substrings(children[0], self._work))
        if kind not in ("expansion", "repeat", "and", "not"):
            place = position(children[-1 if kind == "alias" else 0])
            raise self._source.error(f"a terminal cannot hold {_NOT_TEXT.get(kind, 'a rule')}", place)
        parts = [self.spell(child, scope) for child in children if not isinstance(child, tuple)]
        if kind == "and":
            return self._built(position(node), "&", lambda: reduce(and_, map(self._language, parts)).graph())
        if kind == "not":
            return self._built(position(node), "~", lambda: (~self._language(parts[0])).graph())
        if kind == "expansion":
            if len(parts) > 1 and any(part.built for part in parts):
                return self._built(
                    position(node), "a terminal", lambda: Concat(list(map(self.expression, parts)))
                )
            return parts[0] if len(parts) == 1 else self._joined("", parts, "", "")
        least, most = children[1]
        if parts[0].built:
            return Terminal("", None, parts[0].position, Repeat(parts[0].built, least, most))
        return self._joined("(?:", parts, "", f"){{{least},{'' if most is None else most}}}")

    def bound(self, definition: Definition, options: Options) -> Terminal:
        """Return the terminal that a rule's body is, under the options that change its characters."""
        whole = self._either([self.spell(body, scope) for body, scope in definition.bodies])
        marker = options.marker and self.spell(options.marker.tree, definition.bodies[0][1])

        def build() -> Expression:
            body = self.expression(whole)
            if options.max_chars is not None:
                body = at_most_characters(body, options.max_chars, self._work)
            if marker and "stop" in options.given and options.is_lazy:
                return before_stop(body, marker.text, self._work)
            if options.is_lazy:
                return shortest(Concat((body, self.expression(marker) if marker else "")), self._work).graph()
            return body

        return self._built(position(definition.name), f"the rule {quoted(definition.name)}", build)

    def _language(self, terminal: Terminal) -> Language:
        return Language.of(self.expression(terminal), self._source.limits, self._work)

    def _built(self, place: int, part: str, build: Callable[[], Expression]) -> Terminal:
        try:
            if not isinstance(
                built := build(), Graph
            ):  # so that `work` stops terminals that double each other
                built = Language.of(built, self._source.limits, self._work).graph()
            return Terminal("", None, place, built)
        except ConstraintError as error:
            raise error if error.line else self._source.within(error, part, place) from None

    def _either(self, options: list[Terminal]) -> Terminal:
        if len(options) > 1 and any(option.built for option in options):
            return self._built(
                options[0].position, "a terminal", lambda: Either(list(map(self.expression, options)))
            )
        return options[0] if len(options) == 1 else self._joined("(?:", options, "|", ")")

    def _joined(self, opening: str, parts: list[Terminal], separator: str, closing: str) -> Terminal:
        place = parts[0].position if parts else 0
        size = sum(len(part.regex) for part in parts)
        if size > self._source.limits.max_regex_size:
            raise self._source.exceeded("max_regex_size", "a terminal's length, written out,", place)
        self._work.spend(size // 50)
        return Terminal(opening + separator.join(part.regex for part in parts) + closing, None, place)

    def _literal(self, token: Token) -> Terminal:
        body, _, flags = token[1:].rpartition(token[0])
        text = None
        if token.type == "STRING":
            text = self._string(token, body) if "\\" in body else body
            regex = re.escape(text)
        else:
            is_raw = self._is_rust or _BRACED_ESCAPE.search(body)
            try:
                written = body if is_raw else self._unescaped(token)
                regex = from_lark(written, is_rust=self._is_rust, is_verbose="x" in flags)
            except ConstraintError as error:
                place = position(token) + 1 + (error.position or 0)
                raise error if error.line else self._source.within(error, "a regex", place) from None
        for flag in sorted(set(flags)):
            regex = f"(?{flag}:{regex})"
        if token.type == "REGEXP":
            self._regex_tokens.setdefault(regex, token)
        return Terminal(regex, None if flags or _SURROGATE.search(text or "") else text, position(token))

    def _string(self, token: Token, body: str) -> str:
        with suppress(ValueError):
            if self._is_rust:  # llguidance has JSON's escapes, and \xHH
                return str(json.loads(f'"{body}"'))
        return self._unescaped(token)

    def _unescaped(self, token: Token) -> str:
        try:
            return str(load_grammar._literal_to_pattern(token).value)  # type: ignore[no-untyped-call]
        except (GrammarError, ValueError, Warning):
            fault = "a line break needs the flag x" if "\n" in token else "an escape is malformed"
            raise self._source.error(f"{fault} in the literal", position(token)) from None

    def _range(self, first: Token, last: Token) -> Terminal:
        ends = [self._literal(first).text or "", self._literal(last).text or ""]
        if len(ends[0]) != 1 or len(ends[1]) != 1 or ends[0] > ends[1]:
            raise self._source.error("a range must rise from one character to another", position(first))
        return Terminal(f"[{re.escape(ends[0])}-{re.escape(ends[1])}]", None, position(first))

    def expression(self, terminal: Terminal) -> Expression:
        """Return what a terminal matches. Its assertions see its own text only."""
        if terminal.built or terminal.text is not None:
            return terminal.built or terminal.text or ""
        self._characters_left -= len(terminal.regex)
        if self._characters_left < 0:
            raise self._source.exceeded("max_regex_size", "the terminals' length", terminal.position)
        translator = self._translator
        translator.has_assertions = translator.has_lazy_repeats = False
        try:
            expression = translator.translate(terminal.regex, is_whole_text=True)
            if translator.has_lazy_repeats:
                expression = stop_at_first_match(expression, self._work)
            if translator.has_lazy_repeats or translator.has_assertions:
                expression = resolve(expression, self._source.limits, self._work)
        except ConstraintError as error:
            raise self._placed(error, terminal) from None
        return expression

    def _placed(self, error: ConstraintError, terminal: Terminal) -> ConstraintError:
        """Return the error of a joined regex, placed in the literal that causes it if one does alone."""
        place = terminal.position
        for regex, token in self._regex_tokens.items() if error.limit is None else ():
            try:
                Translator(self._source.limits).translate(regex)
            except ConstraintError as own:
                error, place = own, position(token)
                written = regex.find(token[1 : token.rindex("/")])  # unless Lark has read escapes in it
                if written >= 0 and (own.position or 0) >= written:
                    place += 1 + (own.position or 0) - written
                break
        fault, _, advice = re.sub(r" at position \d+", "", str(error), count=1).partition(": ")
        return self._source.error(f"{fault} in the terminal", place, advice, error.limit)
