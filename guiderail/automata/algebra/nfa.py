"""An expression as a nondeterministic automaton: Thompson's construction, with repeats unrolled."""

from __future__ import annotations

from collections.abc import Sequence

from guiderail.automata.algebra.alphabet import Alphabet, single
from guiderail.automata.algebra.look import Look
from guiderail.automata.algebra.work import Work
from guiderail.automata.charset import ANY_CHARACTER, CharSet
from guiderail.automata.expression import Besides, Concat, Either, Expression, Graph, Repeat, Rule

MATCHED = 0  # the end of a lookahead: it stays matched whatever follows
END = 1  # the end of the whole expression, or of a lookbehind


class Nfa:
    """Each state reads a character, tests an assertion, or has free moves.

    Attributes:
        reads: State -> (classes of `alphabet`, target).
        tests: State -> (assertion, first state of its pattern, target).
        free: State -> targets.
        lookbehinds: First states of the lookbehinds' patterns, inner before outer.
    """

    def __init__(self, expression: Expression, work: Work) -> None:
        self.tests: dict[int, tuple[Look, int, int]] = {}
        self.free: dict[int, list[int]] = {}
        self.lookbehinds: list[int] = []
        self._work = work
        self._size = END + 1
        self._reads = {MATCHED: (ANY_CHARACTER, MATCHED)}
        self._patterns: dict[tuple[Expression, bool], int] = {}
        self.start = self._add(expression, END)
        self.alphabet = Alphabet({label for label, _ in self._reads.values()}, work)
        bits = self.alphabet.bits
        self.reads = {state: (bits[label], target) for state, (label, target) in self._reads.items()}
        if len(self.tests) == 1:
            self._replace_ban(*self.tests)

    def _replace_ban(self, state: int) -> None:
        """If the only assertion bans a class from coming next, take that class out of the reads after it.

        The plain subset construction then does, and is several times faster than the one with assertions.
        """
        look, _, then = self.tests[state]
        if look.behind or not look.negated or not isinstance(look.pattern, CharSet):
            return
        del self.tests[state]
        banned = self.alphabet.bits[look.pattern]
        targets = self.free[state] = []
        following, seen = [then], {then, state}
        for one in following:
            if one == END:
                targets.append(END)
            elif one in self.free:
                following += [target for target in dict.fromkeys(self.free[one]) if target not in seen]
                seen.update(self.free[one])
            elif allowed := self.reads[one][0] & ~banned:
                targets.append(self._new_state())
                self.reads[targets[-1]] = allowed, self.reads[one][1]

    def _new_state(self) -> int:
        self._size += 1
        return self._size - 1

    def _fork(self, targets: list[int]) -> int:
        state = self._new_state()
        self.free[state] = targets
        return state

    def _add(self, node: Expression, then: int) -> int:
        """Return a state that reads `node` and goes on to the state `then`."""
        self._work.spend(6)
        if isinstance(node, CharSet):
            state = self._new_state()
            self._reads[state] = (node, then)
            return state
        if isinstance(node, str):
            for character in reversed(node):
                then = self._add(single(character), then)
            return then
        if isinstance(node, Concat):
            for part in reversed(node.parts):
                then = self._add(part, then)
            return then
        if isinstance(node, Either):
            return self._add_either(node, then)
        if isinstance(node, Repeat):
            return self._add_repeat(node, then)
        if isinstance(node, Look):
            return self._add_look(node, then)
        if isinstance(node, Rule):
            return self._add(node.body, then)
        if isinstance(node, Graph):
            return self._add_graph(node, then)
        if isinstance(node, Besides):
            return self._add_graph(_besides_as_graph(node), then)
        raise TypeError(f"the algebra does not take {type(node).__name__}")

    def _add_either(self, node: Either, then: int) -> int:
        """Add the options as a trie of their first characters, so that many words make small subsets."""
        root = self._fork([])
        children: dict[tuple[int, CharSet], int] = {}
        for option in node.options:
            head, rest = _split_head(option)
            self._work.spend(3 * len(head))
            state = root
            for label in head[:-1]:
                if (state, label) not in children:
                    children[state, label] = self._fork([])
                    self.free[state].append(self._add(label, children[state, label]))
                state = children[state, label]
            self.free[state].append(self._add(Concat([*head[-1:], *rest]), then))
        return root

    def _add_repeat(self, node: Repeat, then: int) -> int:
        if node.most is not None and node.most < node.least:
            return self._fork([])
        self._work.spend(node.most or node.least)
        if node.most is None:
            loop = self._fork([then])
            body = self._add(node.body, loop)
            self.free[loop].append(body)
            state, copies = (body, node.least - 1) if node.least else (loop, 0)
        else:
            state, copies = then, node.least
            for _ in range(node.most - node.least):
                state = self._fork([self._add(node.body, state), then])
        for _ in range(copies):
            state = self._add(node.body, state)
        return state

    def _add_look(self, node: Look, then: int) -> int:
        key = (node.pattern, node.behind)
        if key not in self._patterns:
            self._patterns[key] = self._add(node.pattern, END if node.behind else MATCHED)
            if node.behind:
                self.lookbehinds.append(self._patterns[key])
        state = self._new_state()
        self.tests[state] = (node, self._patterns[key], then)
        return state

    def _add_graph(self, node: Graph, then: int) -> int:
        accepting = set(node.accepting)
        states = {(0, 0): self._fork([])}  # by the graph's state and the counted edges taken
        waiting = [(0, 0)]
        for source, taken in waiting:
            targets = self.free[states[source, taken]]
            if source in accepting:
                targets.append(then)
            for label, target in node.edges[source]:
                place = (target, 0 if node.most is None else taken + (label != ""))
                if node.most is not None and place[1] > node.most:
                    continue
                if place not in states:
                    states[place] = self._fork([])
                    waiting.append(place)
                targets.append(self._add(label, states[place]))
        return states[0, 0]


def _split_head(option: Expression) -> tuple[list[CharSet], Sequence[Expression]]:
    """Return the single characters that `option` starts with, and the parts after them."""
    parts = option.parts if isinstance(option, Concat) else (option,)
    head: list[CharSet] = []
    for place, part in enumerate(parts):
        if isinstance(part, str):
            head += map(single, part)
        elif isinstance(part, CharSet):
            head.append(part)
        else:
            return head, parts[place:]
    return head, ()


def _besides_as_graph(node: Besides) -> Graph:
    """Return the trie of the words, with a way out of each of its states."""
    children: list[dict[str, int]] = [{}]
    word_ends = set()
    for word in node.words:
        if all(ord(character) in node.alphabet for character in word):
            state = 0
            for character in word:
                state = children[state].setdefault(character, len(children))
                if state == len(children):
                    children.append({})
            word_ends.add(state)
    parted, end = len(children), len(children) + 1
    escapes = [] if node.escape is None else [(node.escape, parted)]
    edges: list[list[tuple[Expression, int]]] = [
        [*following.items(), (node.alphabet - CharSet.of(following), parted), *escapes]
        for following in children
    ]
    edges += [[(Repeat(node.alphabet) if node.rest is None else node.rest, end)], []]
    return Graph(edges, set(range(parted)) - word_ends | {end})
