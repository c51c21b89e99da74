"""Turns a Lark grammar's rules into expressions, from `start` outwards.

Aliases, priorities and the marks `?` and `!` shape Lark's trees, not its language, and are passed over.
A template becomes one rule for each list of arguments that it is given.

A grammar with _INDENT and _DEDENT is lowered twice. The first time shows which terminal is its newline. The
second makes each rule again for use inside brackets, where that terminal is ignored text.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from guiderail.automata import opcodes as op
from guiderail.automata.algebra import Language, Work
from guiderail.automata.algebra.extent import Extents
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import NOTHING, Concat, Either, Expression, Rule, TerminalEnd
from guiderail.automata.names import Layout
from guiderail.constraints import JsonSchema
from guiderail.errors import ConstraintError
from guiderail.patterns.translation import repeat
from guiderail.syntax import LOADING
from guiderail.syntax.grammar.adjacency import TERMINAL, LongestMatch, can_split_names
from guiderail.syntax.grammar.ignored import Gaps, either
from guiderail.syntax.grammar.indentation import DEDENT, INDENT, Newline, find_newline
from guiderail.syntax.grammar.lark_definitions import Definition, Definitions
from guiderail.syntax.grammar.lark_syntax import SYMBOLS, Node, Statements, position
from guiderail.syntax.grammar.lark_terminals import Terminal, Terminals
from guiderail.syntax.grammar.lines import LineTerminals
from guiderail.syntax.grammar.options import at_most_tokens
from guiderail.syntax.grammar.source import Source, quoted
from guiderail.syntax.grammar.terminal_ends import EXIT, TerminalEnds, with_words_merged
from guiderail.syntax.grammar.token_names import read_reference

Value: TypeAlias = Terminal | Rule | Definition  # the last is a template that has no arguments yet
Arguments: TypeAlias = dict[str, Value]

_JSON_OPENINGS = CharSet.of('{["-0123456789tfn')
_WORDS_PER_TEMPLATE_NODE = 20  # so that templates that multiply are stopped within a second
_BRACKETS = ("()", "[]", "{}")


class _Open(NamedTuple):
    """How many brackets and indented blocks are open."""

    brackets: int = 0
    blocks: int = 0


_NONE_OPEN, _IN_BRACKETS = _Open(), _Open(brackets=1)


class _Slot(NamedTuple):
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
        self._extents = Extents(self._work)
        statements = Statements(source)
        statements.read_all()
        self._definitions = Definitions(source, statements)
        self._scope = self._definitions.names  # that of the body being lowered
        self._terminals = Terminals(source, self._work, is_rust=statements.is_for_llguidance)
        self._outlines: dict[Expression, Expression] = {}  # for what is not regular, a text that starts alike
        self._is_greedy = longest_match or self._definitions.has_header
        self._kinds: dict[Expression, int] = {}  # The kind of terminal end of each rule that has one.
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
        self._open = _NONE_OPEN  # at this point of the body being lowered, once the newline is known
        self._waiting: list[tuple[Rule, Definition, Arguments, bool]] = []
        self._slots: list[_Slot] = []
        # A symbol is lowered once, and its uses share the result. These two hold it by the symbol's text: as
        # an alternative, and as a part of a sequence. They are empty unless `_shares_symbols`.
        self._as_alternative: dict[str, Expression | Terminal] = {}
        self._as_part: dict[str, Expression] = {}
        self._shares_symbols = False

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
        self._rules, self._waiting, self._slots, self._open = {}, [], [], _NONE_OPEN
        definition = self._definitions.names["start"]
        start = self._rule(definition, (), definition.name)
        for rule, definition, arguments, is_in_brackets in self._waiting:
            self._open = _IN_BRACKETS if is_in_brackets else _NONE_OPEN
            rule.body = self._body(definition, arguments)
        return start

    def _enter(self, scope: dict[str, Definition], arguments: Arguments) -> None:
        """Prepare to lower a body. With arguments or indentation, what a symbol means can vary."""
        shares_symbols = not arguments and self._newline is None
        if scope is not self._scope or not shares_symbols:
            self._as_alternative, self._as_part = {}, {}
        self._scope, self._shares_symbols = scope, shares_symbols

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
        for place, terminals, others, is_in_brackets in self._slots:
            spelled = spell(terminals, is_in_brackets)
            if others:
                place.parts = (Either([spelled, *others]),)
            else:
                place.parts = spelled.parts if type(spelled) is Concat else (spelled,)

    def _greedy(self, start: Rule, ignored: list[Expression]) -> Expression:
        ends = TerminalEnds(op.GREEDY, self._kinds, self._outlines, self._extents, self._work)
        longest, warning = LongestMatch(start, ignored), list[Expression]()
        if longest.has_unsure_costs(list(self._expressions.values())):
            plain = [one for one in self._expressions.values() if one not in self._outlines]
            warning = [
                TerminalEnd(
                    op.GREEDY_DEAD_END
                    if longest.may_dead_end(plain, self._source.limits)
                    else op.GREEDY_UNSURE
                )
            ]
        if self._newline is None:
            gap = ends.greedy_gap(ignored)
            self._fill(lambda terminals, _: Concat((ends.ended(terminals), gap)))
        else:
            lines = LineTerminals(self._newline, self._declared, ignored, ends, self._work)
            gap = lines.gap
            self._fill(lines.spell)
        return Concat((gap, start, *warning, EXIT))

    def _with_gaps(self, start: Rule, ignored: list[Expression]) -> Expression:
        splits = can_split_names(start)
        any_of = (
            TerminalEnds(op.SPLITTING, {}, self._outlines, self._extents, self._work).ended
            if splits
            else either
        )
        whole: Expression = start
        if ignored:
            terminals, terminal_end = (
                list(self._expressions.values()),
                TerminalEnd(op.SPLITTING) if splits else None,
            )
            gaps = Gaps(ignored, terminals, self._outlines, self._extents, self._work, terminal_end)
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
            raise self._source.error(f"{quoted(name.text)} is only declared", name.start, "define it")
        if len(values) != len(definition.parameters):
            advice = f"it takes {len(definition.parameters)}"
            raise self._source.error(
                f"{quoted(name.text)} is given {len(values)} arguments", name.start, advice
            )
        rule = self._rules[key] = Rule("", definition.name.text)
        self._origins[rule] = definition, values
        if values:
            depth = self._template_depths[rule] = 1 + max(self._template_depths.get(one, 0) for one in values)
            if depth > self._source.limits.max_nesting:
                raise self._source.exceeded("max_nesting", "the depth of templates", name.start)
        arguments = dict(zip(definition.parameters, values, strict=True)) if values else {}
        self._waiting.append((rule, definition, arguments, self._open.brackets > 0))
        return rule

    def _body(self, definition: Definition, arguments: Arguments) -> Expression:
        if not (options := definition.options) or not options.binding:
            lowered, outside = [], self._open
            for body, scope in definition.bodies:
                self._enter(scope, arguments)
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
        with LOADING:
            from guiderail.syntax.schema import parse_schema  # only now is it worth loading

        if written.text not in self._schemas:
            self._work.spend(2000 + len(written.text))
            try:
                expression = parse_schema(JsonSchema(written.text), self._source.limits, needs_value=True)
            except ConstraintError as error:
                raise self._source.within(error, "%json", written.start) from None
            self._schemas[written.text] = self._opaque(expression, _JSON_OPENINGS, written.start)
        return self._schemas[written.text]

    def _value(self, node: Node, arguments: Arguments) -> Value:
        kind = node.kind
        if arguments:
            self._template_words += _WORDS_PER_TEMPLATE_NODE
        if kind == "RULE":
            if node.text in arguments:  # a rule that was given outside brackets may be used inside them
                value = arguments[node.text]
                return self._rule(*self._origins[value], node) if value in self._origins else value
            definition = self._scope[node.text]
            return definition if definition.parameters else self._rule(definition, (), node)
        if kind == "template":
            name, *given = node.children
            template = arguments[name.text] if name.text in arguments else self._scope[name.text]
            if not isinstance(template, Definition):
                raise self._source.error(f"{quoted(name.text)} is not a template", name.start)
            return self._rule(template, tuple(self._value(one, arguments) for one in given), name)
        if kind == "TOKEN":
            return self._opaque(read_reference(self._source, node.text, node.start), "", node.start)
        if kind == "json":
            return self._schema(node.children[0])
        if kind == "TERMINAL" and not self._scope[node.text].bodies:
            return self._declared_terminal(node)
        return self._terminals.spell(node, self._scope)

    def _declared_terminal(self, name: Node) -> Rule:
        """Only a post-lexer gives Lark such a terminal, and the one that is known here is `Indenter`."""
        if name.text not in (INDENT, DEDENT):
            raise self._source.error(
                f"{quoted(name.text)} is only declared", name.start, "it matches no text, so define it"
            )
        if self._open.brackets:
            return Rule(NOTHING, name.text)
        self._first_declared = self._first_declared or name.start
        return self._declared.setdefault(name.text, Rule(Layout(name.text[1:].lower()), name.text))

    def _lower(self, node: Node, arguments: Arguments) -> Expression | Terminal:
        """Return a tree's expression, or its terminal if it is just one, which has no gap yet."""
        kind = node.kind
        if arguments:
            self._count_in_template(node)
        if kind == "sequence":
            known = self._as_part.get
            parts = [known(child.text) or self._part(child, arguments) for child in node.children]
            return Concat(parts) if parts else ""
        if kind == "repeat":
            outside, child = self._open, node.children[0]
            body = self._as_part.get(child.text) or self._part(child, arguments)
            if self._newline:
                self._require_open(outside, node)
            return repeat(body, *node.bounds)
        if kind == "choice":
            return self._any_of(self._alternatives(node.children, arguments))
        if kind == "alias":
            return self._lower(node.children[0], arguments)
        value = self._value(node, arguments)
        if isinstance(value, Definition):
            fault = f"template {quoted(value.name.text)} is given no arguments"
            raise self._source.error(fault, position(node))
        if self._newline:
            self._count_open(value)
        lowered = "" if isinstance(value, Terminal) and value.text == "" else value
        if self._shares_symbols and kind in SYMBOLS:
            self._as_alternative[node.text] = lowered
        return lowered

    def _count_in_template(self, node: Node) -> None:
        self._template_words += _WORDS_PER_TEMPLATE_NODE
        if self._template_words > self._source.limits.max_automaton_size:
            raise self._source.exceeded("max_automaton_size", "the templates' size", position(node))

    def _count_open(self, value: Terminal | Rule) -> None:
        brackets, blocks = self._open
        if isinstance(value, Terminal) and value.text in self._brackets:
            self._open = _Open(brackets + self._brackets[value.text], blocks)
        elif isinstance(value, Rule) and self._declared.get(value.name) is value:
            self._open = _Open(brackets, blocks + (1 if value.name == INDENT else -1))

    def _part(self, node: Node, arguments: Arguments) -> Expression:
        """Return the expression of a tree that stands alone, so that a terminal has a gap of its own."""
        part = self._as_alternative.get(node.text) or self._lower(node, arguments)
        if isinstance(part, Terminal):
            part = self._slot([self._expression(part)], [])
        if self._shares_symbols and node.kind in SYMBOLS:
            self._as_part[node.text] = part
        return part

    def _alternatives(self, nodes: Sequence[Node], arguments: Arguments) -> list[Expression | Terminal]:
        if self._shares_symbols:
            known = self._as_alternative.get
            return [known(node.text) or self._lower(node, arguments) for node in nodes]
        before, after, lowered = self._open, self._open, []
        for node in nodes:
            self._open = before
            if arguments and (node.children[0] if node.kind == "alias" else node).kind != "sequence":
                self._count_in_template(node)  # An alternative of one part counts as a sequence too.
            lowered.append(self._lower(node, arguments))
            after = self._open if len(lowered) == 1 else after
            self._require_open(after, node)
        return lowered

    def _any_of(self, lowered: list[Expression | Terminal]) -> Expression:
        """Those that are terminals share one gap, so that strings form a trie."""
        terminals, others = [], []
        for one in lowered:
            if isinstance(one, Terminal):
                terminals.append(self._expression(one))
            else:
                others.append(one)
        return self._slot(with_words_merged(terminals), others) if terminals else either(others)

    def _slot(self, terminals: list[Expression], others: list[Expression]) -> Concat:
        place = Concat((either(terminals + others),))
        self._slots.append(_Slot(place, terminals, others, self._open.brackets > 0))
        return place

    def _expression(self, terminal: Terminal) -> Expression:
        expression = self._expressions.get(terminal)
        if expression is None:
            body = self._terminals.expression(terminal)
            is_small = isinstance(body, CharSet) or (isinstance(body, str) and len(body) < 100)
            expression = self._expressions[terminal] = body if is_small else Rule(body, TERMINAL)
        return expression
