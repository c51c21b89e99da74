"""A Lark grammar's terminals. Each is joined into one regex, just as Lark joins it, and read as a regex.

What no regex can say (`&`, `~`, `%regex`, a rule's options) is built as an automaton instead.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from operator import and_

from guiderail.automata.algebra import Language, Work, resolve
from guiderail.automata.charset import MAX_CODE_POINT
from guiderail.automata.expression import Concat, Either, Expression, Graph, Repeat
from guiderail.errors import ConstraintError
from guiderail.patterns.dialects import from_lark
from guiderail.patterns.translation import Translator
from guiderail.syntax.grammar.ignored import either
from guiderail.syntax.grammar.lark_definitions import Definition
from guiderail.syntax.grammar.lark_syntax import Node, position
from guiderail.syntax.grammar.laziness import stop_at_first_match
from guiderail.syntax.grammar.options import Options, at_most_characters, before_stop, shortest
from guiderail.syntax.grammar.source import Source, quoted
from guiderail.syntax.grammar.substrings import read_substrings

_SURROGATE = re.compile("[\ud800-\udfff]")
_BRACED_ESCAPE = re.compile(r"\\[xuU]\{")
_NOT_TEXT = {"alias": "an alias", "TOKEN": "a model's token", "json": "%json"}
_ESCAPE = re.compile(
    r'\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|\\"?|[^\r])|\r\n?|[\0\ud800-\udfff]'
)
_PLAIN_ESCAPES = {
    "\\n": "\n",
    "\\f": "\f",
    "\\t": "\t",
    "\\r": "\r",
    '\\"': '"',
    # Lark evaluates a literal as Python source, and these are the side effects of that.
    '\\\\"': '\\"',
    "\r": "\n",
    "\r\n": "\n",
}


@dataclass(slots=True, unsafe_hash=True)
class Terminal:
    """A regex, with the one `text` that it matches if it is a plain string; or else what was `built`.

    Attributes:
        caseless: The strings, if the regex is a choice among strings in any letter case. Many languages
            write every keyword so, and these need not go through the regex parser.
    """

    regex: str
    text: str | None = None
    position: int = field(default=0, compare=False)
    built: Expression | None = None
    caseless: Sequence[str] = field(default=(), compare=False)


def unescaped(body: str) -> str:
    """Return the text between a literal's delimiters as Lark reads it, or raise `ValueError`.

    Lark reads the escapes that stand for one character, and leaves the others to the regex.
    """
    return _ESCAPE.sub(_read_escape, body)


def _read_escape(found: re.Match[str]) -> str:
    escape = found[0]
    if escape in _PLAIN_ESCAPES:
        return _PLAIN_ESCAPES[escape]
    if len(escape) > 2 and (code_point := int(escape[2:], 16)) <= MAX_CODE_POINT:
        return chr(code_point)
    if len(escape) != 2 or escape[1] in "xuU\0" or _SURROGATE.match(escape[1]):
        raise ValueError(escape)
    return escape


class Terminals:
    """Spells terminals as regexes, and turns those in use into expressions."""

    def __init__(self, source: Source, work: Work, *, is_rust: bool) -> None:
        self._source = source
        self._is_rust = is_rust
        self._work = work
        self._translator = Translator(source.limits, keeps_laziness=True)
        self._named: dict[Definition, Terminal] = {}
        self._open: list[Definition] = []
        self._regex_tokens: dict[str, Node] = {}
        self._characters_left = source.limits.max_regex_size

    def named(self, name: Node, scope: dict[str, Definition]) -> Terminal:
        definition = scope[name.text]
        if definition not in self._named:
            if not definition.bodies:
                raise self._source.error(f"{quoted(name.text)} is only declared", name.start, "define it")
            if definition in self._open:
                advice = "only rules may be recursive"
                raise self._source.error(f"terminal {quoted(name.text)} refers to itself", name.start, advice)
            if len(self._open) >= self._source.limits.max_nesting:
                raise self._source.exceeded("max_nesting", "the depth of terminals", name.start)
            self._open.append(definition)
            spelled = self._either([self.spell(body, names) for body, names in definition.bodies])
            self._open.pop()
            is_imported = definition.bodies[0][1] is not scope
            place = (name if is_imported else definition.name).start
            self._named[definition] = Terminal(
                spelled.regex, spelled.text, place, spelled.built, spelled.caseless
            )
        return self._named[definition]

    def spell(self, node: Node, scope: dict[str, Definition]) -> Terminal:
        """Return the terminal that a tree describes."""
        kind, children = node.kind, node.children
        if kind in ("STRING", "REGEXP"):
            return self._literal(node)
        if kind == "range":
            return self._range(*children)
        if kind == "TERMINAL":
            return self.named(node, scope)
        if kind == "choice":
            return self._either([self.spell(child, scope) for child in children])
        if kind == "regex":
            return self._built(
                position(node), "%regex", lambda: read_substrings(children[0].text, self._work)
            )
        if kind not in ("sequence", "repeat", "and", "not"):
            place = position(children[-1] if kind == "alias" else node)
            raise self._source.error(f"a terminal cannot hold {_NOT_TEXT.get(kind, 'a rule')}", place)
        parts = [self.spell(child, scope) for child in children]
        if kind == "and":
            return self._built(position(node), "&", lambda: reduce(and_, map(self._language, parts)).graph())
        if kind == "not":
            return self._built(position(node), "~", lambda: (~self._language(parts[0])).graph())
        if kind == "sequence":
            if any(part.built for part in parts):
                return self._built(
                    position(node), "a terminal", lambda: Concat(list(map(self.expression, parts)))
                )
            return self._joined("", parts, "", "")
        least, most = node.bounds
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

        return self._built(position(definition.name), f"the rule {quoted(definition.name.text)}", build)

    def _language(self, terminal: Terminal) -> Language:
        return Language.of(self.expression(terminal), self._source.limits, self._work)

    def _built(self, place: int, part: str, build: Callable[[], Expression]) -> Terminal:
        try:
            built = build()
            if not isinstance(built, Graph):  # so that `work` stops terminals that double each other
                built = Language.of(built, self._source.limits, self._work).graph()
            return Terminal("", None, place, built)
        except ConstraintError as error:
            raise error if error.line else self._source.within(error, part, place) from None

    def _either(self, options: list[Terminal]) -> Terminal:
        if len(options) == 1:
            return options[0]
        if any(option.built for option in options):
            return self._built(
                options[0].position, "a terminal", lambda: Either(list(map(self.expression, options)))
            )
        choice = self._joined("(?:", options, "|", ")")
        if all(len(option.caseless) == 1 for option in options):
            choice.caseless = [option.caseless[0] for option in options]
        return choice

    def _joined(self, opening: str, parts: list[Terminal], separator: str, closing: str) -> Terminal:
        place = parts[0].position if parts else 0
        size = sum(len(part.regex) for part in parts)
        if size > self._source.limits.max_regex_size:
            raise self._source.exceeded("max_regex_size", "a terminal's length, written out,", place)
        self._work.spend(size // 50)
        return Terminal(opening + separator.join(part.regex for part in parts) + closing, None, place)

    def _literal(self, token: Node) -> Terminal:
        body, _, flags = token.text[1:].rpartition(token.text[0])
        if token.kind == "REGEXP":
            return self._regex(token, body, flags)
        text = self._string(token, body) if "\\" in body else body
        regex = text if text.isalnum() else re.escape(text)
        if flags:
            regex = f"(?i:{regex})"
        if not text.isascii() and _SURROGATE.search(text):
            return Terminal(regex, None, token.start)
        if flags:
            return Terminal(regex, None, token.start, caseless=[text])
        return Terminal(regex, text, token.start)

    def _regex(self, token: Node, body: str, flags: str) -> Terminal:
        is_raw = self._is_rust or _BRACED_ESCAPE.search(body)
        written = body if is_raw else self._unescaped(token, body, flags)
        try:
            regex = from_lark(written, is_rust=self._is_rust, is_verbose="x" in flags)
        except ConstraintError as error:
            raise self._source.within(error, "a regex", token.start + 1 + (error.position or 0)) from None
        for flag in sorted(set(flags)):
            regex = f"(?{flag}:{regex})"
        self._regex_tokens.setdefault(regex, token)
        return Terminal(regex, None, token.start)

    def _string(self, token: Node, body: str) -> str:
        if self._is_rust:  # llguidance has JSON's escapes, and \xHH
            with suppress(ValueError):
                return str(json.loads(f'"{body}"'))
        return self._unescaped(token, body, "").replace("\\\\", "\\")

    def _unescaped(self, token: Node, body: str, flags: str) -> str:
        with suppress(ValueError):
            if "x" in flags or "\n" not in body:
                return unescaped(body)
        fault = "a line break needs the flag x" if "\n" in body else "an escape is malformed"
        raise self._source.error(f"{fault} in the literal", token.start)

    def _range(self, first: Node, last: Node) -> Terminal:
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
        if terminal.caseless:
            return either(list(map(translator.caseless, terminal.caseless)))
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
                # The literal is found as it was written, unless Lark has read escapes in it.
                written = regex.find(token.text[1 : token.text.rindex("/")])
                if written >= 0 and (own.position or 0) >= written:
                    place += 1 + (own.position or 0) - written
                break
        fault, _, advice = re.sub(r" at position \d+", "", str(error), count=1).partition(": ")
        return self._source.error(f"{fault} in the terminal", place, advice, error.limit)
