"""Algorithms 3 and 4 of Willard and Louf, "Efficient Guided Generation for Large Language Models".

They compute σ, the map from each state of a finite-state machine (FSM) to the tokens that it allows. They are
written as the paper gives them, on interegular's FSM, and are slow because every token is tried from every
state. In return they are easy to check, so the engine's masks are tested against them.

Tokens are bytes and may end inside a character, so `byte_fsm` builds an FSM that reads UTF-8.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache

from interegular.fsm import FSM, Alphabet

from guiderail.automata.algebra import Language
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Concat, Either, Expression, Graph

_LAST_OF_EACH_LENGTH = (0x7F, 0x7FF, 0xFFFF)  # the last code points of one, two and three bytes


def find_sub_sequences(fsm: FSM, token: bytes) -> list[tuple[int, ...]]:
    """Algorithm 3: every sequence of states through which `fsm` reads all of `token`."""
    sequences = []
    for state in sorted(fsm.states):
        path = [state]
        for byte in token:
            state = fsm.map[state].get(fsm.alphabet[byte])
            if state is None:
                break
            path.append(state)
        else:
            sequences.append(tuple(path))
    return sequences


def map_states_to_vocabulary(fsm: FSM, tokens: Sequence[bytes | None]) -> dict[int, set[int]]:
    """Algorithm 4: σ, which gives each state the ids of the tokens that it can read."""
    sigma: dict[int, set[int]] = {state: set() for state in fsm.states}
    for token_id, token in enumerate(tokens):
        if token:
            for sequence in find_sub_sequences(fsm, token):
                sigma[sequence[0]].add(token_id)
    return sigma


def next_state(fsm: FSM, state: int, token: bytes) -> int:
    """Return the state after a token that σ allows in `state`. This is the paper's δ, extended to tokens."""
    for byte in token:
        state = fsm.map[state][fsm.alphabet[byte]]
    return state


def without_dead_ends(
    fsm: FSM, sigma: dict[int, set[int]], tokens: Sequence[bytes | None]
) -> dict[int, set[int]]:
    """Return σ without the tokens after which no tokens can finish a match. The paper keeps those."""
    targets = {
        state: {token_id: next_state(fsm, state, tokens[token_id] or b"") for token_id in allowed}
        for state, allowed in sigma.items()
    }
    live = set(fsm.finals)
    while more := {state for state in fsm.states - live if not live.isdisjoint(targets[state].values())}:
        live |= more
    return {state: {one for one in sigma[state] if targets[state][one] in live} for state in sigma}


def byte_fsm(expression: Expression) -> FSM:
    """Return the minimal FSM that reads the UTF-8 of a regular expression's texts."""
    language = Language.of(expression)
    edges = [[(_utf8(label), target) for label, target in row] for row in language.edges]
    fsm = Language.of(Graph(edges, language.accepting)).fsm()
    keys = {byte: key for members, key in fsm.alphabet.items() for byte in range(256) if byte in members}
    return FSM(Alphabet(keys), fsm.states, fsm.initial, fsm.finals, fsm.map)


@lru_cache(maxsize=64)
def _utf8(characters: CharSet) -> Expression:
    """Return an expression for the characters' UTF-8, in which code points below 256 stand for bytes."""
    spellings = [
        Concat([CharSet([pair]) for pair in zip(chr(low).encode(), chr(high).encode(), strict=True)])
        for first, last in characters.ranges
        for low, high in _boxes(first, last)
    ]
    return Language.of(Either(spellings)).graph()


def _boxes(first: int, last: int) -> Iterator[tuple[int, int]]:
    """Cut a range of code points into ranges whose UTF-8 is a product of one range for each byte.

    For example, U+00B0 to U+00FF is cut into C2 [B0-BF] and C3 [80-BF]. Taking the bytes of its two ends as
    ranges would give [C2-C3] [B0-BF], which misses C3 80.
    """
    cuts = [cut for cut in _LAST_OF_EACH_LENGTH if first <= cut < last]
    # These are the bits of a code point that its last one, two and three bytes hold.
    for tail in (0x3F, 0xFFF, 0x3FFFF) if last > 0x7F else ():
        if first | tail != last | tail:
            cuts += [first | tail] * (first & tail != 0) + [(last & ~tail) - 1] * (last & tail != tail)
    if cuts:
        yield from _boxes(first, cuts[0])
        yield from _boxes(cuts[0] + 1, last)
    else:
        yield first, last
