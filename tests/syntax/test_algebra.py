import os
import random
import re
import subprocess
import sys

import pytest

from guiderail import ConstraintError, Limits
from guiderail.automata.algebra import Language, Look
from guiderail.automata.charset import ANY_CHARACTER, CharSet
from guiderail.automata.expression import NOTHING, Besides, Concat, Either, Repeat, Rule
from guiderail.syntax.regex import parse_regex
from tests.random_patterns import CHARACTERS, random_pattern, short_texts


def language(pattern):
    return Language.of(parse_regex(pattern))


def test_set_operations_agree_with_re():
    rng = random.Random(1)
    texts = short_texts(CHARACTERS, 2) + short_texts("ab", 4)
    for _ in range(60):
        patterns = [random_pattern(rng, depth=2) for _ in range(2)]
        one, other = map(language, patterns)
        results = (one & other, one | other, one - other, ~one)
        for text in texts:
            left, right = (bool(re.fullmatch(pattern, text)) for pattern in patterns)
            expected = [left and right, left or right, left and not right, not left]
            assert [text in result for result in results] == expected, (patterns, text)
        assert one & other <= one <= one | other
        assert ~(one | other) == ~one & ~other


def test_automata_are_as_small_as_interegular_makes_them():
    rng = random.Random(2)
    for _ in range(60):
        found = language(random_pattern(rng, depth=2))
        if found:
            reduced = found.fsm().reduce()
            assert len(found) == sum(map(reduced.islive, reduced.states))


def test_equal_languages_are_equal():
    assert language("(a|b)*") == language("(a*b*)*") != language("a*b*")
    assert len({language("a{2,3}"), language("aaa?"), language("(?=a{2})a{,3}")}) == 1


def test_unicode_is_a_few_classes():
    symbols = list(language(r"\w+@\d").fsm().alphabet)
    assert len(symbols) == 4
    assert sum(last - first + 1 for symbol in symbols for first, last in symbol.ranges) == 0x110000 - 0x800


@pytest.mark.parametrize(
    ("pattern", "shortest", "longest", "texts"),
    [
        ("a?[bc]", 1, 2, ["ab", "ac", "b", "c"]),
        ("a?[b-d]", 1, 2, None),
        ("ab+", 2, None, None),
        ("", 0, 0, [""]),
        ("(?!)", None, None, []),
    ],
)
def test_measures(pattern, shortest, longest, texts):
    found = language(pattern)
    assert (found.shortest, found.longest, found.texts(4)) == (shortest, longest, texts)


def test_a_graph_keeps_lengths_and_counts_the_upper_one():
    assert Language.of(language("(ab)*").graph(3, 7)).texts(9) == ["abab", "ababab"]
    assert len(language("(ab)*").graph(most=10**6).edges) == 2


def test_besides_and_rules():
    others = Besides(["a", "ab", "x"], CharSet.of("ab"))
    assert Language.of(Rule(others)) == language("[ab]*") - language("a|ab")


def test_a_lookbehind_may_vary_in_width():
    ends_in = Concat([Repeat(ANY_CHARACTER), Look(Either(["a", "bb"]), behind=True)])
    assert Language.of(ends_in) == language("(?s).*(a|bb)")


def test_an_unresolved_assertion_matches_nothing():
    assert Look("a").body is NOTHING


@pytest.mark.parametrize(
    "pattern", ["[ab]*a[ab]{30}", "a{1000000000}", "(a?b?){5000}", r"(\w{1,90} ?){1,90}"]
)
def test_a_large_automaton_is_refused(pattern):
    with pytest.raises(ConstraintError, match="max_fsm_states") as caught:
        language(pattern)
    assert caught.value.limit == "max_fsm_states"


def test_a_product_is_bounded():
    limits = Limits(max_fsm_states=100)
    one, other = (Language.of(parse_regex(f"(a{{{size}}})*"), limits) for size in (11, 13))
    with pytest.raises(ConstraintError, match="max_fsm_states = 100"):
        one & other


def test_recursion_is_refused():
    rule = Rule()
    rule.body = Either(["", Concat(["(", rule, ")"])])
    with pytest.raises(ConstraintError, match="max_nesting"):
        Language.of(rule)


def test_automata_do_not_depend_on_the_hash_seed():
    program = r"""
from guiderail import Grammar, Regex
from guiderail.compiler import build_automaton
print(build_automaton(Regex(r"(?i)(?=.*\d)(?!.*(foo|bar))\b[\w ]{3,20}(?<!é)")).id)
grammar = 'start: (ESCAPED_STRING | /[ a]b/)+\n%import common (ESCAPED_STRING, WS, SH_COMMENT)\n'
print(build_automaton(Grammar(grammar + '%ignore WS\n%ignore SH_COMMENT')).id)
"""
    outputs = {
        subprocess.check_output([sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "123"
    }
    assert len(outputs) == 1


@pytest.mark.parametrize(
    "shape", ["(?![ab])(?:{})", "(?:{})(?![ab])", "(?:(?![ab])(?:{})|c)*", "(?:(?![ab])|{})+b?"]
)
def test_a_lone_ban_on_the_next_character_agrees_with_re(shape):
    texts = short_texts("abc", 4)
    for inner in ["", "a|c", "[a-c]+", "a?c?", "(?:ca|b)*", "[^a]b"]:
        pattern = shape.format(inner)
        found = language(pattern)
        assert [text for text in texts if text in found] == [
            text for text in texts if re.fullmatch(pattern, text)
        ]
