"""Automata and state keys arrive from disk and the network, and kernels check no bounds of their own.

Set NUMBA_BOUNDSCHECK=1 to make a stray read an error, and GUIDERAIL_FUZZ_ROUNDS for a longer run.
"""

import contextlib
import os
import random
import struct
from collections import Counter

from guiderail import ConstraintError, StoreError
from guiderail.automata.assembler import assemble
from guiderail.automata.automaton import Automaton
from guiderail.index.index import Index
from tests.index import test_tokens
from tests.index.languages import random_expression
from tests.index.test_expressions import SMALL

ROUNDS = int(os.environ.get("GUIDERAIL_FUZZ_ROUNDS", "600"))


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


def test_damaged_automata_are_refused_or_run_safely():
    rng, outcomes = random.Random(0), Counter()
    for _ in range(ROUNDS):
        automaton, vocabulary = random_index(rng)
        for _ in range(6):
            try:
                wander(Index(Automaton.from_bytes(damage(rng, automaton.to_bytes())), vocabulary), rng)
                outcomes["ran"] += 1
            except (StoreError, ConstraintError) as error:
                outcomes[type(error)] += 1
    assert min(outcomes["ran"], outcomes[StoreError]) > ROUNDS / 2


def test_damaged_keys_are_refused_or_run_safely():
    rng, outcomes = random.Random(1), Counter()
    for _ in range(ROUNDS):
        with contextlib.suppress(ConstraintError):
            index = Index(*random_index(rng))
            for key in wander(index, rng) * 3:
                try:
                    damaged = damage(rng, key)
                    index.mask_for(damaged)
                    index.successors_for(damaged)
                    outcomes["ran"] += 1
                except StoreError:
                    outcomes["refused"] += 1
    assert min(outcomes["ran"], outcomes["refused"]) > ROUNDS / 2
