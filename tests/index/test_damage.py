"""Automata and state keys arrive from disk and the network, and kernels check no bounds of their own.

So each test also runs with the kernels as Python, where a stray read is an error. Set GUIDERAIL_FUZZ_ROUNDS
for a longer run.
"""

import contextlib
import os
import random
import struct
from collections import Counter

import pytest

from guiderail import ConstraintError, Limits, StoreError, TokenError, Vocabulary
from guiderail.automata.assembler import assemble
from guiderail.automata.automaton import Automaton
from guiderail.index.index import Index
from tests.index import test_terminal_ends, test_tokens
from tests.index.checked import with_checked_kernels
from tests.index.languages import random_expression
from tests.index.test_expressions import SMALL

ROUNDS = int(os.environ.get("GUIDERAIL_FUZZ_ROUNDS", "600"))
_PIECES = [piece.encode() for piece in ["ab", "a(", "1 ", "é", *"abz1( "]]
PIECES = Vocabulary.from_tokens([*_PIECES, None], eos_ids=[len(_PIECES)])
BRIEF = Limits(max_states=100, max_step_work=5000)  # Python would take minutes to reach the usual limits


def damage(rng, data):
    words = list(struct.unpack(f"<{len(data) // 4}i", data))
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(words))
        near = max(-(2**31), min(words[at] + rng.randint(-3, 3), 2**31 - 1))
        words[at] = rng.choice([near, rng.choice(words), rng.randint(-21, len(words)), 2**31 - 1, -(2**31)])
    return struct.pack(f"<{len(words)}i", *words)[: rng.choice([None] * 20 + [-4, -1])]


def random_index(rng):
    """Return an automaton, a third of which deal in whole tokens, and its vocabulary."""
    if rng.random() < 1 / 3:
        return assemble(test_tokens.random_expression(rng)), test_tokens.SMALL
    return assemble(random_expression(rng)[0]), SMALL


def random_index_with_ends(rng):
    [(_, _, index)] = test_terminal_ends.grammars_with_ends(rng, 1, longest=rng.random() < 0.5)
    return index.automaton, PIECES


def wander(index, rng):
    """Take a few steps, with every kind of question on the way, and return the keys passed."""
    cursor = index.cursor(rng.choice([None, index.min_tokens + 3]))
    keys = []
    for _ in range(6):
        keys.append(cursor.state_key)
        cursor.forced_tokens()
        if allowed := cursor.allowed_ids():
            cursor.advance(rng.choice(allowed))
    return keys


def try_damaged_automata(source, rounds, limits):
    rng, outcomes = random.Random(0), Counter()
    for _ in range(rounds):
        automaton, vocabulary = source(rng)
        for _ in range(7):
            try:
                wander(
                    Index(Automaton.from_bytes(damage(rng, automaton.to_bytes())), vocabulary, limits), rng
                )
                outcomes["ran"] += 1
            except (StoreError, ConstraintError, TokenError) as error:
                outcomes[type(error)] += 1
    return outcomes


def try_damaged_keys(source, rounds, limits):
    rng, outcomes = random.Random(1), Counter()
    for _ in range(rounds):
        with contextlib.suppress(ConstraintError):
            index = Index(*source(rng), limits)
            for key in wander(index, rng) * 3:
                try:
                    damaged = damage(rng, key)
                    index.mask_for(damaged)
                    index.successors_for(damaged)
                    outcomes["ran"] += 1
                except StoreError:
                    outcomes[StoreError] += 1
    return outcomes


@pytest.mark.parametrize(
    ("attempt", "limits"),
    [
        (try_damaged_automata, Limits()),
        (try_damaged_keys, BRIEF),
        pytest.param(try_damaged_keys, Limits(), marks=pytest.mark.slow),
    ],
)
def test_damage_is_refused_or_runs_safely(attempt, limits):
    outcomes = attempt(random_index, ROUNDS, limits)
    assert min(outcomes["ran"], outcomes[StoreError]) > ROUNDS / 2
    assert TokenError not in outcomes


def try_both(source, rounds):
    return [attempt(source, rounds, BRIEF) for attempt in (try_damaged_automata, try_damaged_keys)]


@pytest.mark.parametrize(
    ("source", "rounds"), [(random_index, ROUNDS // 4), (random_index_with_ends, ROUNDS // 20)]
)
def test_damage_leads_no_kernel_outside_a_table(source, rounds):
    checked = with_checked_kernels(try_both, source, rounds)
    assert checked == try_both(source, rounds)
    assert all(min(outcomes["ran"], outcomes[StoreError]) > rounds / 4 for outcomes in checked)
