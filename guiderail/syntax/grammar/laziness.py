"""Makes a terminal's lazy repeats stop at their first match, so that a string ends at its first quote.

A backtracking matcher takes one more turn of `x*?` only where the rest of the pattern does not match. So
`x*? rest` is rewritten as `((?!rest) x)* rest`, and the algebra resolves the lookahead.
"""

from __future__ import annotations

from functools import cache

from guiderail.automata.algebra import Look, Work
from guiderail.automata.algebra.extent import Extents
from guiderail.automata.expression import Concat, Either, Expression, Repeat
from guiderail.patterns.translation import LazyRepeat


def stop_at_first_match(expression: Expression, work: Work) -> Expression:
    extents = Extents(work)

    @cache
    def is_lazy(node: Expression) -> bool:
        if isinstance(node, Repeat):
            return isinstance(node, LazyRepeat) or is_lazy(node.body)
        if isinstance(node, Concat | Either):
            return any(map(is_lazy, node.parts if isinstance(node, Concat) else node.options))
        return False

    def rewrite(node: Expression, rest: Expression) -> Expression:
        work.spend(10)
        if not is_lazy(node):
            return node
        if isinstance(node, Either):
            return Either([rewrite(option, rest) for option in node.options])
        if isinstance(node, Concat):
            return in_turn(list(node.parts), rest)
        assert isinstance(node, Repeat)
        guard = Look(rest, negated=True) if isinstance(node, LazyRepeat) else ""
        spare = None if node.most is None else node.most - node.least
        more = Repeat(node.body, 0, spare)
        if not is_lazy(node.body):
            return Concat(
                (Repeat(node.body, node.least, node.least), Repeat(Concat((guard, node.body)), 0, spare))
            )
        # What follows the body depends on the turns left, so counted turns are written out.
        work.spend(10 * (node.most or node.least))
        tail: Expression = ""
        may_be_empty = not extents[node.body].narrowest  # `re` takes no turn after an empty one
        if spare is None:
            tail = Repeat(Concat((guard, rewrite(node.body, rest if may_be_empty else Concat((more, rest))))))
        for left in range(spare or 0):
            turn = rewrite(node.body, Concat((Repeat(node.body, 0, left), rest)))
            tail = Repeat(Concat((guard, turn, tail)), 0, 1)
        return Concat((in_turn([node.body] * node.least, Concat((more, rest))), tail))

    def in_turn(parts: list[Expression], rest: Expression) -> Expression:
        rewritten = list(parts)
        for place, part in enumerate(parts):
            if is_lazy(part):
                work.spend(len(parts))
                rewritten[place] = rewrite(part, Concat((*parts[place + 1 :], rest)))
        return Concat(rewritten)

    return rewrite(expression, "")
