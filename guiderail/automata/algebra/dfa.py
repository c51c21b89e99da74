"""Deterministic automata over an `Alphabet`: exploring one, and making it minimal.

Minimisation is Hopcroft's, taking all classes at once: a block is split by the set of classes on which
its states enter the splitter. That is O(edges * log states), however many classes there are.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeVar

from guiderail.automata.algebra.work import Work

State = TypeVar("State", bound=Hashable)


class Dfa(NamedTuple):
    """It starts in state 0. `rows[state]` maps each target to the classes that lead there."""

    rows: list[dict[int, int]]
    accepting: set[int]


def explore(
    start: State, expand: Callable[[State], tuple[bool, Iterable[tuple[int, State]]]], work: Work
) -> Dfa:
    """Number what `start` reaches. `expand` says if a state accepts, and gives its (classes, target)s."""
    dfa = Dfa([], set())
    numbers = {start: 0}
    states = [start]
    for state in states:
        accepts, edges = expand(state)
        if accepts:
            dfa.accepting.add(len(dfa.rows))
        row: dict[int, int] = {}
        for bits, target in edges:
            number = numbers.setdefault(target, len(states))
            if number == len(states):
                states.append(target)
            row[number] = row.get(number, 0) | bits
        dfa.rows.append(row)
        work.spend(8 + 4 * len(row))
        if len(states) > work.limits.max_fsm_states:
            raise work.exceeded()
    return dfa


def minimise(dfa: Dfa, work: Work) -> Dfa:
    """Return the smallest equal automaton, with no dead state, numbered breadth-first by class."""
    entering: list[list[tuple[int, int]]] = [[] for _ in dfa.rows]
    for source, row in enumerate(dfa.rows):
        for target, bits in row.items():
            entering[target].append((source, bits))
    block_of = _equivalent_states(entering, dfa.accepting)
    if 0 not in block_of:
        return Dfa([{}], set())
    member = {block: state for state, block in block_of.items()}

    def expand(block: int) -> tuple[bool, list[tuple[int, int]]]:
        row = dfa.rows[member[block]]
        edges = [(bits, block_of[target]) for target, bits in row.items() if target in block_of]
        return member[block] in dfa.accepting, sorted(edges, key=lambda edge: edge[0] & -edge[0])

    return explore(block_of[0], expand, work)


def _equivalent_states(entering: list[list[tuple[int, int]]], accepting: set[int]) -> dict[int, int]:
    """Return the block of each state that can reach an accepting one."""
    block_of = dict.fromkeys(accepting, 0)
    live = list(accepting)
    for state in live:
        for source, _ in entering[state]:
            if source not in block_of:
                block_of[source] = 1
                live.append(source)
    blocks = [set(accepting), set(live) - accepting]
    splitters = [0, 1]
    while splitters:
        into: dict[int, int] = {}
        for state in blocks[splitters.pop()]:
            for source, bits in entering[state]:
                into[source] = into.get(source, 0) | bits
        groups: dict[int, dict[int, set[int]]] = {}
        for source, bits in into.items():
            if len(blocks[block := block_of[source]]) > 1:
                groups.setdefault(block, {}).setdefault(bits, set()).add(source)
        for block, by_bits in groups.items():
            parts = list(by_bits.values())
            if len(parts) == 1 and len(parts[0]) == len(blocks[block]):  # The whole block behaves alike.
                continue
            blocks[block].difference_update(*parts)
            parts.append(blocks[block])
            parts.sort(key=len)
            blocks[block] = parts.pop()  # the largest part keeps the number, and need not split again
            for part in filter(None, parts):
                block_of.update(dict.fromkeys(part, len(blocks)))
                splitters.append(len(blocks))
                blocks.append(part)
    return block_of
