"""Turns a Lark grammar's rules into expressions, from `start` outwards.

Aliases, priorities and the marks `?` and `!` shape Lark's trees, not its language, and are passed over.
A template becomes one rule for each list of arguments that it is given.

A grammar with _INDENT and _DEDENT is lowered twice. The first time shows which terminal is its newline. The
second makes each rule again for use inside brackets, where that terminal is ignored text.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from guiderail.automata import opcodes as op
from guiderail.automata.algebra import Language, Work
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import NOTHING, Concat, Expression, Pause, Rule
from guiderail.automata.names import Layout
from guiderail.constraints import JsonSchema
from guiderail.errors import ConstraintError
from guiderail.patterns.translation import repeat
from guiderail.syntax.grammar.ignored import Gaps, either
from guiderail.syntax.grammar.indentation import DEDENT, INDENT, Newline, find_newline
from guiderail.syntax.grammar.lark_definitions import Definition, Definitions
from guiderail.syntax.grammar.lark_syntax import Node, Statements, position
from guiderail.syntax.grammar.lark_terminals import Terminal, Terminals
from guiderail.syntax.grammar.lines import LineTerminals
from guiderail.syntax.grammar.options import at_most_tokens
from guiderail.syntax.grammar.pauses import EXIT, Pauses, with_words_merged
from guiderail.syntax.grammar.source import Source, quoted
from guiderail.syntax.grammar.token_names import read_reference
from guiderail.syntax.grammar.touching import TERMINAL, Touching

Value: TypeAlias = Terminal | Rule | Definition  # the last is a template that has no arguments yet
Arguments: TypeAlias = dict[str, Value]

_JSON_OPENINGS = CharSet.of('{["-0123456789tfn')
_WORDS_PER_TEMPLATE_NODE = 20  # so that templates that multiply are stopped within a second
_BRACKETS = ("()", "[]", "{}")


class _Open(NamedTuple):
    """How many brackets and indented blocks are open."""

    brackets: int = 0
    blocks: int = 0


class _Gapless(NamedTuple):
    """A choice among terminals and other parts, whose `place` is filled in once the gaps are known."""

    place: Concat
    terminals: list[Expression]
    others: list[Expression]
    is_in_brackets: bool


def read_lark(source: Source, *, longest_match: bool) -> Expression:
    return _Lowering(source, longest_match).grammar()


class _Lowering:
    def __init__(self, source: Source, longest_match: bool) -> None:
        self._source = source
        self._work = Work(source.limits)
        statements = Statements(source)
        self._definitions = Definitions(source, statements)
        self._scope = self._definitions.names  # that of the body being lowered
        self._terminals = Terminals(source, self._work, is_rust=statements.is_for_llguidance)
        self._outlines: dict[Expression, Expression] = {}  # for what is not regular, a text that starts alike
        self._is_greedy = longest_match or self._definitions.has_header
        self._kinds: dict[Expression, int] = {}  # of the pauses of rules that say where they end
        self._schemas: dict[str, Terminal] = {}
        self._expressions: dict[Terminal, Expression] = {}
        self._rules: dict[tuple[Definition, tuple[Value, ...], bool], Rule] = {}
        self._origins: dict[Rule, tuple[Definition, tuple[Value, ...]]] = {}
        self._template_depths: dict[Value, int] = {}
        self._template_words = 0
        self._declared: dict[str, Rule] = {}
        self._first_declared = 0  # where the first of those is used
        self._newline: Newline | None = None
        self._brackets: dict[str, int] = {}  # 1 for each that opens, and -1 for each that closes
        self._open = _Open()  # at this point of the body being lowered, once the newline is known
        self._waiting: list[tuple[Rule, Definition, Arguments, bool]] = []
        self._gapless: list[_Gapless] = []

    def grammar(self) -> Expression:
        names = self._definitions.names
        if "start" not in names:
            raise self._source.lacks_start("Lark", "start")
        start = self._start()
        ignored = [self._terminals.spell(body, names) for body in self._definitions.ignored]
        expressions = [self._terminals.expression(terminal) for terminal in ignored]
        if self._declared:
            self._newline = self._find_newline(start, expressions)
            self._newline.terminal.body = self._newline.language.graph()
            texts = {terminal.text for terminal in self._expressions}
            for opening, closing in (map(str, pair) for pair in _BRACKETS if texts.issuperset(pair)):
                self._brackets |= {opening: 1, closing: -1}
            self._is_greedy = True  # as Lark's `Indenter` works only behind a lexer
            start = self._start()
        try:
            return (
                self._greedy(start, expressions) if self._is_greedy else self._with_gaps(start, expressions)
            )
        except ConstraintError as error:
            if not ignored:
                raise
            place_of_ignore = position(self._definitions.ignored[0])
            raise self._source.error(f"{error} for %ignore", place_of_ignore, limit=error.limit) from None

    def _start(self) -> Rule:
        """Lower `start`, and every rule that it leads to."""
        self._rules, self._waiting, self._gapless, self._open = {}, [], [], _Open()
        definition = self._definitions.names["start"]
        start = self._rule(definition, (), definition.name)
        for rule, definition, arguments, is_in_brackets in self._waiting:
            self._open = _Open(brackets=int(is_in_brackets))
            rule.body = self._body(definition, arguments)
        return start

    def _find_newline(self, start: Rule, ignored: list[Expression]) -> Newline:
        plain = [one for one in self._expressions.values() if one not in self._outlines]
        try:
            if any("\n" in Language.of(one, self._source.limits, self._work) for one in ignored):
                raise ConstraintError(
                    "%ignore takes line breaks, which indentation needs: ignore only blanks"
                )
            return find_newline(start, plain, self._declared, self._work)
        except ConstraintError as error:
            fault, _, advice = str(error).partition(": ")
            raise self._source.error(fault, self._first_declared, advice, error.limit) from None

    def _require_open(self, expected: _Open, node: Node) -> None:
        if self._open != expected:
            what = "the brackets" if self._open.brackets != expected.brackets else f"{INDENT} and {DEDENT}"
            advice = "with indentation, a rule must close all that it opens, whichever way it goes"
            raise self._source.error(f"{what} do not pair up", position(node), advice)

    def _fill(self, spell: Callable[[list[Expression], bool], Expression]) -> None:
        for place, terminals, others, is_in_brackets in self._gapless:
            place.parts = (either([spell(terminals, is_in_brackets), *others]),)

    def _greedy(self, start: Rule, ignored: list[Expression]) -> Expression:
        pauses = Pauses(op.GREEDY, self._kinds, self._outlines, self._work)
        touching, warning = Touching(start), list[Expression]()
        if touching.is_contested(ignored):
            plain = [one for one in self._expressions.values() if one not in self._outlines]
            warning = [
                Pause(
                    op.GREEDY_DEAD_END if touching.may_trap(plain, self._source.limits) else op.GREEDY_UNSURE
                )
            ]
        if self._newline is None:
            gap = pauses.greedy_gap(ignored)
            self._fill(lambda terminals, _: Concat((pauses.ended(terminals), gap)))
        else:
            lines = LineTerminals(self._newline, self._declared, ignored, pauses, self._work)
            gap = lines.gap
            self._fill(lines.spell)
        return Concat((gap, start, *warning, EXIT))

    def _with_gaps(self, start: Rule, ignored: list[Expression]) -> Expression:
        splits = Touching(start).splitting_loops() is not None
        any_of = Pauses(op.SPLITTING, {}, self._outlines, self._work).ended if splits else either
        whole: Expression = start
        if ignored:
            terminals, pause = list(self._expressions.values()), Pause(op.SPLITTING) if splits else None
            gaps = Gaps(ignored, terminals, self._outlines, self._work, pause)
            self._fill(lambda terminals, _: gaps.beside(terminals, any_of))
            whole = gaps.around(start)
        elif splits:
            self._fill(lambda terminals, _: any_of(terminals))
        return Concat((whole, EXIT)) if splits else whole

    def _rule(self, definition: Definition, values: tuple[Value, ...], name: Node) -> Rule:
        key = definition, values, self._open.brackets > 0
        if key in self._rules:
            return self._rules[key]
        if not definition.bodies:
            raise self._source.error(f"{quoted(name)} is only declared", position(name), "define it")
        if len(values) != len(definition.parameters):
            advice = f"it takes {len(definition.parameters)}"
            raise self._source.error(
                f"{quoted(name)} is given {len(values)} arguments", position(name), advice
            )
        rule = self._rules[key] = Rule(name=str(definition.name))
        self._origins[rule] = definition, values
        if values:
            depth = self._template_depths[rule] = 1 + max(self._template_depths.get(one, 0) for one in values)
            if depth > self._source.limits.max_nesting:
                raise self._source.exceeded("max_nesting", "the depth of templates", position(name))
        arguments = dict(zip(definition.parameters, values, strict=True))
        self._waiting.append((rule, definition, arguments, self._open.brackets > 0))
        return rule

    def _body(self, definition: Definition, arguments: Arguments) -> Expression:
        if not (options := definition.options) or not options.binding:
            lowered, outside = [], self._open
            for body, self._scope in definition.bodies:
                lowered += self._alternatives(body.children, arguments)
                self._require_open(outside, definition.name)
            return self._any_of(lowered)
        terminal = self._terminals.bound(definition, options)
        if options.max_tokens is not None:
            text = self._terminals.expression(terminal)
            try:
                span = at_most_tokens(text, options.max_tokens, self._work, may_cut=True)
            except ConstraintError as error:
                raise self._source.within(error, "max_tokens", terminal.position) from None
            terminal = self._opaque(span, text, terminal.position)
        if options.is_lazy:
            self._is_greedy = True  # only a lexer gives such a rule its meaning
            self._kinds[self._expression(terminal)] = op.PLAIN if "stop" in options.given else op.COMMITTING
        return self._any_of([terminal])

    def _opaque(self, expression: Expression, outline: Expression, place: int) -> Terminal:
        """Return what stands between gaps like a terminal, but is more than text."""
        terminal = Terminal("", None, place, rule := Rule(expression, TERMINAL))
        self._expressions[terminal], self._outlines[rule] = rule, outline
        return terminal

    def _schema(self, written: Node) -> Terminal:
        from guiderail.syntax.schema import parse_schema  # only now is it worth loading

        if written not in self._schemas:
            self._work.spend(2000 + len(written))
            try:
                expression = parse_schema(JsonSchema(str(written)), self._source.limits, needs_value=True)
            except ConstraintError as error:
                raise self._source.within(error, "%json", position(written)) from None
            self._schemas[str(written)] = self._opaque(expression, _JSON_OPENINGS, position(written))
        return self._schemas[written]

    def _value(self, node: Node, arguments: Arguments) -> Value:
        name = node.children[0]
        if arguments:
            self._template_words += _WORDS_PER_TEMPLATE_NODE
        if node.data == "rule":
            if name in arguments:  # a rule that was given outside brackets may be used inside them
                value = arguments[name]
                return self._rule(*self._origins[value], name) if value in self._origins else value
            definition = self._scope[name]
            return definition if definition.parameters else self._rule(definition, (), name)
        if node.data == "template":
            template = arguments[name] if name in arguments else self._scope[name]
            if not isinstance(template, Definition):
                raise self._source.error(f"{quoted(name)} is not a template", position(name))
            return self._rule(template, tuple(self._value(one, arguments) for one in node.children[1:]), name)
        if node.data == "token":
            return self._opaque(read_reference(self._source, str(name), position(name)), "", position(name))
        if node.data == "json":
            return self._schema(name)
        if node.data == "terminal" and not self._scope[name].bodies:
            return self._declared_terminal(name)
        return self._terminals.spell(node, self._scope)

    def _declared_terminal(self, name: Node) -> Rule:
        """Only a post-lexer gives Lark such a terminal, and the one that is known here is `Indenter`."""
        if name not in (INDENT, DEDENT):
            raise self._source.error(
                f"{quoted(name)} is only declared", position(name), "it matches no text, so define it"
            )
        if self._open.brackets:
            return Rule(NOTHING, str(name))
        self._first_declared = self._first_declared or position(name)
        return self._declared.setdefault(str(name), Rule(Layout(name[1:].lower()), str(name)))

    def _lower(self, node: Node, arguments: Arguments) -> Expression | Terminal:
        """Return a tree's expression, or its terminal if it is just one, which has no gap yet."""
        kind, children = node.data, node.children
        if arguments:
            self._template_words += _WORDS_PER_TEMPLATE_NODE
            if self._template_words > self._source.limits.max_automaton_size:
                raise self._source.exceeded("max_automaton_size", "the templates' size", position(node))
        if kind == "alias" or (kind == "expansion" and len(children) == 1):
            return self._lower(children[0], arguments)
        if kind == "expansions":
            return self._either(children, arguments)
        if kind == "expansion":
            return Concat([self._either([child], arguments) for child in children]) if children else ""
        if kind == "repeat":
            outside, body = self._open, self._either(children[:1], arguments)
            self._require_open(outside, node)
            return repeat(body, *children[1])
        value = self._value(node, arguments)
        if isinstance(value, Definition):
            raise self._source.error(f"template {quoted(value.name)} is given no arguments", position(node))
        if isinstance(value, Terminal) and value.text in self._brackets:
            self._open = self._open._replace(brackets=self._open.brackets + self._brackets[value.text])
        elif self._newline and isinstance(value, Rule) and self._declared.get(value.name) is value:
            self._open = self._open._replace(blocks=self._open.blocks + (1 if value.name == INDENT else -1))
        return "" if isinstance(value, Terminal) and value.text == "" else value

    def _either(self, nodes: list[Node], arguments: Arguments) -> Expression:
        return self._any_of(self._alternatives(nodes, arguments))

    def _alternatives(self, nodes: list[Node], arguments: Arguments) -> list[Expression | Terminal]:
        before, after, lowered = self._open, self._open, []
        for node in nodes:
            self._open = before
            lowered.append(self._lower(node, arguments))
            after = self._open if len(lowered) == 1 else after
            self._require_open(after, node)
        return lowered

    def _any_of(self, lowered: list[Expression | Terminal]) -> Expression:
        """Those that are terminals share one gap, so that strings form a trie."""
        terminals = with_words_merged([self._expression(one) for one in lowered if isinstance(one, Terminal)])
        others = [one for one in lowered if not isinstance(one, Terminal)]
        if not terminals:
            return either(others)
        place = Concat((either(terminals + others),))
        self._gapless.append(_Gapless(place, terminals, others, self._open.brackets > 0))
        return place

    def _expression(self, terminal: Terminal) -> Expression:
        if terminal not in self._expressions:
            expression = self._terminals.expression(terminal)
            is_small = isinstance(expression, CharSet) or (
                isinstance(expression, str) and len(expression) < 100
            )
            self._expressions[terminal] = expression if is_small else Rule(expression, TERMINAL)
        return self._expressions[terminal]
