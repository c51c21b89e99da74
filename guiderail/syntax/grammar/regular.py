"""Rules as one finite automaton, for the options that need one.

xgrammar prints `x*` as a rule that ends by calling itself, so such calls are loops. Any other recursion is
refused, and so is a reference to tokens.
"""

from __future__ import annotations

from collections.abc import Callable

from guiderail.automata.algebra import Work
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Concat, Either, Expression, Graph, Repeat, Rule
from guiderail.errors import ConstraintError
from guiderail.syntax.grammar.source import quoted

_END = 1


def flatten(rule: Rule, body_of: Callable[[Rule], Expression], work: Work) -> Graph:
    """Return a rule's texts, with no rule in them. `body_of` gives the body of each rule that is met."""
    open_rules: set[Rule] = set()

    def graph(root: Expression) -> Graph:
        edges: list[list[tuple[Expression, int]]] = [[], []]
        entries: dict[tuple[Rule, int], int] = {}

        def state(*row: tuple[Expression, int]) -> int:
            edges.append(list(row))
            return len(edges) - 1

        def before(node: Expression, then: int) -> int:
            """Return a state that reads `node` and goes on to the state `then`."""
            work.spend(10)
            if isinstance(node, str | CharSet):
                return state((node, then)) if node != "" else then
            if isinstance(node, Concat):
                for part in reversed(node.parts):
                    then = before(part, then)
                return then
            if isinstance(node, Either):
                return state(*[("", before(option, then)) for option in node.options])
            if isinstance(node, Repeat):
                if (node.least, node.most) == (0, 1):
                    return state(("", before(node.body, then)), ("", then))
                return state((Repeat(graph(node.body), node.least, node.most), then))
            if isinstance(node, Graph):
                work.spend(len(node.edges))
                rows = [[(label_of(label), target) for label, target in row] for row in node.edges]
                return state((Graph(rows, node.accepting, node.most), then))
            if not isinstance(node, Rule):
                raise ConstraintError("it names or counts tokens, and may hold only text")
            if (node, then) not in entries:
                if node in open_rules:
                    raise ConstraintError(f"it holds {quoted(node.name)}, which recurs before its own end")
                open_rules.add(node)
                entry = entries[node, then] = state()
                edges[entry].append(("", before(body_of(node), then)))
                open_rules.remove(node)
            return entries[node, then]

        edges[0].append(("", before(root, _END)))
        return Graph(edges, [_END])

    def label_of(label: Expression) -> Expression:
        return label if isinstance(label, str | CharSet) else graph(label)

    return graph(rule)
