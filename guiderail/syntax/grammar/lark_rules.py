"""Turns a Lark grammar's rules into expressions, from `start` outwards.

Aliases, priorities and the marks `?` and `!` shape Lark's trees, not its language, and are passed over.
A template becomes one rule for each list of arguments that it is given.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from guiderail.automata import opcodes as op
from guiderail.automata.algebra import Work
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import NOTHING, Concat, Expression, Pause, Rule
from guiderail.constraints import JsonSchema
from guiderail.errors import ConstraintError
from guiderail.patterns.translation import repeat
from guiderail.syntax.grammar.declared import report_declared
from guiderail.syntax.grammar.ignored import Gaps, either
from guiderail.syntax.grammar.lark_definitions import Definition, Definitions
from guiderail.syntax.grammar.lark_syntax import Node, Statements, position
from guiderail.syntax.grammar.lark_terminals import Terminal, Terminals
from guiderail.syntax.grammar.options import at_most_tokens
from guiderail.syntax.grammar.pauses import EXIT, Pauses, with_words_merged
from guiderail.syntax.grammar.source import Source, quoted
from guiderail.syntax.grammar.token_names import read_reference
from guiderail.syntax.grammar.touching import TERMINAL, Touching

Value: TypeAlias = Terminal | Rule | Definition  # the last is a template that has no arguments yet
Arguments: TypeAlias = dict[str, Value]

_JSON_OPENINGS = CharSet.of('{["-0123456789tfn')
_WORDS_PER_TEMPLATE_NODE = 20  # so that templates that multiply are stopped within a second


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
        self._rules: dict[tuple[Definition, tuple[Value, ...]], Rule] = {}
        self._template_depths: dict[Value, int] = {}
        self._template_words = 0
        self._declared: dict[str, int] = {}
        self._never = Rule(NOTHING, "%declare")
        self._waiting: list[tuple[Rule, Definition, Arguments]] = []
        self._gapless: list[tuple[Concat, list[Expression], list[Expression]]] = []  # terminals, and others

    def grammar(self) -> Expression:
        names = self._definitions.names
        if "start" not in names:
            raise self._source.lacks_start("Lark", "start")
        start = self._rule(names["start"], (), names["start"].name)
        for rule, definition, arguments in self._waiting:
            rule.body = self._body(definition, arguments)
        report_declared(self._source, self._declared, start)
        ignored = [self._terminals.spell(body, names) for body in self._definitions.ignored]
        expressions = [self._terminals.expression(terminal) for terminal in ignored]
        try:
            return (
                self._greedy(start, expressions) if self._is_greedy else self._with_gaps(start, expressions)
            )
        except ConstraintError as error:
            if not ignored:
                raise
            place_of_ignore = position(self._definitions.ignored[0])
            raise self._source.error(f"{error} for %ignore", place_of_ignore, limit=error.limit) from None

    def _fill(self, spell: Callable[[list[Expression]], Expression]) -> None:
        for place, terminals, others in self._gapless:
            place.parts = (either([spell(terminals), *others]),)

    def _greedy(self, start: Rule, ignored: list[Expression]) -> Expression:
        pauses = Pauses(op.GREEDY, self._kinds, self._outlines, self._work)
        gap = pauses.greedy_gap(ignored)
        touching, warning = Touching(start), list[Expression]()
        if touching.is_contested(ignored):
            plain = [one for one in self._expressions.values() if one not in self._outlines]
            warning = [Pause(op.TRAPPING if touching.may_trap(plain, self._source.limits) else op.CONTESTED)]
        self._fill(lambda terminals: Concat((pauses.ended(terminals), gap)))
        return Concat((gap, start, *warning, EXIT))

    def _with_gaps(self, start: Rule, ignored: list[Expression]) -> Expression:
        splits = Touching(start).splitting_loops() is not None
        any_of = Pauses(op.SPLITTING, {}, self._outlines, self._work).ended if splits else either
        whole: Expression = start
        if ignored:
            terminals, pause = list(self._expressions.values()), Pause(op.SPLITTING) if splits else None
            gaps = Gaps(ignored, terminals, self._outlines, self._work, pause)
            self._fill(lambda terminals: gaps.beside(terminals, any_of))
            whole = gaps.around(start)
        elif splits:
            self._fill(any_of)
        return Concat((whole, EXIT)) if splits else whole

    def _rule(self, definition: Definition, values: tuple[Value, ...], name: Node) -> Rule:
        if (definition, values) in self._rules:
            return self._rules[definition, values]
        if not definition.bodies:
            raise self._source.error(f"{quoted(name)} is only declared", position(name), "define it")
        if len(values) != len(definition.parameters):
            advice = f"it takes {len(definition.parameters)}"
            raise self._source.error(
                f"{quoted(name)} is given {len(values)} arguments", position(name), advice
            )
        rule = self._rules[definition, values] = Rule(name=str(definition.name))
        if values:
            depth = self._template_depths[rule] = 1 + max(self._template_depths.get(one, 0) for one in values)
            if depth > self._source.limits.max_nesting:
                raise self._source.exceeded("max_nesting", "the depth of templates", position(name))
        self._waiting.append((rule, definition, dict(zip(definition.parameters, values, strict=True))))
        return rule

    def _body(self, definition: Definition, arguments: Arguments) -> Expression:
        if not (options := definition.options) or not options.binding:
            lowered = []
            for body, self._scope in definition.bodies:
                lowered += [self._lower(child, arguments) for child in body.children]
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
            if name in arguments:
                return arguments[name]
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
            self._declared.setdefault(str(name), position(name))
            return self._never
        return self._terminals.spell(node, self._scope)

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
            return repeat(self._either(children[:1], arguments), *children[1])
        value = self._value(node, arguments)
        if isinstance(value, Definition):
            raise self._source.error(f"template {quoted(value.name)} is given no arguments", position(node))
        return "" if isinstance(value, Terminal) and value.text == "" else value

    def _either(self, nodes: list[Node], arguments: Arguments) -> Expression:
        return self._any_of([self._lower(node, arguments) for node in nodes])

    def _any_of(self, lowered: list[Expression | Terminal]) -> Expression:
        """Those that are terminals share one gap, so that strings form a trie."""
        terminals = with_words_merged([self._expression(one) for one in lowered if isinstance(one, Terminal)])
        others = [one for one in lowered if not isinstance(one, Terminal)]
        if not terminals:
            return either(others)
        self._gapless.append((place := Concat((either(terminals + others),)), terminals, others))
        return place

    def _expression(self, terminal: Terminal) -> Expression:
        if terminal not in self._expressions:
            expression = self._terminals.expression(terminal)
            is_small = isinstance(expression, CharSet) or (
                isinstance(expression, str) and len(expression) < 100
            )
            self._expressions[terminal] = expression if is_small else Rule(expression, TERMINAL)
        return self._expressions[terminal]
