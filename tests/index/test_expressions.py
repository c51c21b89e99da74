"""The engine against plain enumeration, on random expressions of every kind."""

import random
from collections import Counter

import pytest

from guiderail import BudgetError, ConstraintError, Limits, Vocabulary
from guiderail.automata.assembler import assemble
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Concat, Either, Presence, Repeat, Rule, Unordered
from guiderail.index import memory
from guiderail.index.index import Index
from tests.index.languages import LETTERS, LONGEST, all_texts, language, random_expression
from tests.matching import BYTES, accepts, index_of, random_walk

PIECES = [text.encode() for text in all_texts(2)[1:]] + [b"\xc3", b"\xa9", b"a\xc3", b"\xa9b", b"aba"]
SMALL = Vocabulary.from_tokens([*PIECES, b"ab", None], eos_ids=[len(PIECES) + 1])
SEEDS = [0, 1, *[pytest.param(seed, marks=pytest.mark.slow) for seed in (2, 3)]]


def cases(seed, count, vocabulary, limits=None):
    rng = random.Random(seed)
    for _ in range(count):
        expression, rules = random_expression(rng)
        texts = language(expression, rules)
        try:
            index = Index(assemble(expression), vocabulary, limits or Limits())
        except ConstraintError:
            index = None
        yield rng, texts, index


def outputs(cursor, vocabulary, depth, so_far=b""):
    """Yield each complete text within `depth` tokens, with the tokens that it took."""
    allowed = cursor.allowed_ids()
    assert allowed, f"dead end after {so_far!r}"
    assert allowed == [token for token in range(len(vocabulary)) if cursor.allows(token)]
    for token in allowed:
        if token in vocabulary.eos_ids:
            yield so_far
        elif depth:
            child = cursor.copy()
            child.advance(token)
            yield from outputs(child, vocabulary, depth - 1, so_far + vocabulary.tokens[token])


@pytest.mark.parametrize("seed", SEEDS)
def test_the_engine_accepts_exactly_the_language(seed):
    for _, texts, index in cases(seed, 120, BYTES):
        assert texts == ({text for text in all_texts() if accepts(index, text)} if index else set())


@pytest.mark.parametrize("seed", SEEDS)
def test_walks_finish_in_the_least_budget_and_in_larger_ones(seed):
    for rng, texts, index in cases(100 + seed, 120, SMALL):
        if index is None:
            assert not texts
            continue
        for extra in (0, 0, 1, 2, 5):
            text = random_walk(index, rng, index.min_tokens + extra)
            assert text in texts or len(text) > LONGEST
        if index.min_tokens:
            with pytest.raises(BudgetError) as refusal:
                index.cursor(max_tokens=index.min_tokens - 1)
            assert refusal.value.needed == index.min_tokens


@pytest.mark.parametrize("seed", SEEDS)
def test_gappy_vocabularies_allow_every_tokenization_and_no_dead_end(seed):
    rng = random.Random(200 + seed)
    for _ in range(80):
        pieces = rng.sample(PIECES, rng.randint(2, 6))
        vocabulary = Vocabulary.from_tokens([*pieces, None], eos_ids=[len(pieces)])
        expression, rules = random_expression(rng, rule_count=0)
        spelled = {b""}
        for _ in range(3):
            spelled |= {start + piece for start in spelled for piece in pieces}
        expected = spelled & {text.encode() for text in language(expression, rules)}
        try:
            index = Index(assemble(expression), vocabulary)
        except ConstraintError:
            assert not expected
            continue
        found = set(outputs(index.cursor(), vocabulary, 3))
        assert {text for text in found if len(text.decode()) <= LONGEST} == expected
        for extra in (0, 1, 4):
            assert accepts(expression, random_walk(index, rng, index.min_tokens + extra))


def test_keys_name_the_same_state_in_an_index_that_met_its_states_in_another_order():
    for rng, _, index in cases(300, 200, SMALL):
        if index is None:
            continue
        other, blank = Index(index.automaton, SMALL), Index(index.automaton, SMALL)
        random_walk(other, rng, other.min_tokens + 6)
        here, there = index.cursor(), other.cursor()
        for _ in range(8):
            assert here.state_key == there.state_key
            words = blank.mask_for(here.state_key).words
            allowed = here.allowed_ids()
            assert allowed == [token for token in range(len(SMALL)) if int(words[0]) >> token & 1]
            successors = blank.successors_for(here.state_key)
            token = rng.choice(allowed)
            if token in SMALL.eos_ids:
                break
            here.advance(token)
            there.advance(token)
            assert here.state_key in successors


def test_brief_work_gives_the_ordinary_answers_or_spoils_nothing(monkeypatch):
    def answers(cursor, token):
        cursor = cursor.copy()
        cursor.advance(token)
        return cursor.allowed_ids(), cursor.forced_tokens(), cursor.state_key

    outcomes = Counter()
    monkeypatch.setattr(memory, "_BRIEF_WORK", 40)
    for rng, _, index in cases(500, 200, BYTES, Limits(max_states=60)):
        for _ in range(3 if index else 0):
            twin = Index(index.automaton, BYTES)
            quick, plain = index.cursor(index.min_tokens + 6), twin.cursor(index.min_tokens + 6)
            while (token := rng.choice(plain.allowed_ids())) not in BYTES.eos_ids:
                try:
                    with quick.briefly(60):
                        found = answers(quick, token)
                    outcomes["brief"] += 1
                except memory.TooSlow:
                    found = answers(quick, token)
                    outcomes["slow"] += 1
                assert found == answers(plain, token)
                quick.advance(token)
                plain.advance(token)
    assert min(outcomes["brief"], outcomes["slow"]) > 100


def test_a_pasted_rule_gives_the_words_of_an_assembled_one():
    rng = random.Random(400)
    for _ in range(400):
        expression, _ = random_expression(rng)
        shared = Rule(expression)
        expected = assemble(Concat([CharSet.of("ab"), shared])).to_bytes()
        assemble(Concat(["elsewhere", Rule("x"), shared]))
        assert assemble(Concat([CharSet.of("ab"), shared])).to_bytes() == expected


def test_ambiguity_costs_polynomial_time():
    rule = Rule()
    rule.body = Either([Concat([rule, rule]), Concat([rule, "+", rule]), "a", ""])
    assert accepts(rule, "a+aa" * 25)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_recursive_list_keeps_its_state_small(side):
    rule, item = Rule(), Rule(CharSet.of(LETTERS))
    rule.body = Either([item, Concat([rule, ",", item] if side == "left" else [item, ",", rule])])
    cursor = index_of(rule).cursor()
    keys = set()
    for byte in b"a,b," * 3000:
        cursor.advance(byte)
        keys.add(cursor.state_key)
    assert len(keys) <= 4


def test_many_members_come_in_any_order_and_once_each():
    names = [f"k{number};" for number in range(150)]
    index = index_of(Unordered([(name, Presence.REQUIRED) for name in names], ","))
    random.Random(1).shuffle(names)
    assert accepts(index, ",".join(names))
    assert not accepts(index, ",".join(names[1:]))
    assert not accepts(index, ",".join([*names, names[0]]))


@pytest.mark.parametrize("least", [0, 260])
def test_many_members_finish_in_a_tight_budget(least):
    presences = [Presence.REQUIRED, Presence.OPTIONAL] * 150
    members = [
        (Concat([f"k{number}", Repeat("a"), ";"]), presence) for number, presence in enumerate(presences)
    ]
    index = index_of(Unordered(members, ",", least))
    for extra in (0, 30):
        assert accepts(index, random_walk(index, random.Random(0), index.min_tokens + extra))


def test_nested_counts_are_exact():
    index = index_of(Repeat(Concat([Repeat("a", 20, 30), "b"]), 11, 12))
    assert accepts(index, ("a" * 20 + "b") * 11)
    assert accepts(index, ("a" * 30 + "b") * 12)
    for inner, outer in [(19, 11), (31, 11), (25, 10), (25, 13)]:
        assert not accepts(index, ("a" * inner + "b") * outer)
