"""What llguidance's Lark, Lark's own libraries, and xgrammar's and llama.cpp's EBNF add to a grammar."""

import random

import pytest
import regex

import guiderail
from guiderail import ConstraintError, Grammar, Vocabulary
from guiderail.compiler import build_automaton
from tests.matching import accepts, index_of, random_walk
from tests.syntax.dialect_cases import LARK, LLGUIDANCE, XGRAMMAR


@pytest.mark.parametrize(("grammar", "accepted", "rejected"), LLGUIDANCE + LARK + XGRAMMAR)
def test_texts(grammar, accepted, rejected):
    index = index_of(Grammar(grammar))
    assert [text for text in accepted + rejected if accepts(index, text)] == accepted


@pytest.mark.parametrize(
    "grammar",
    [
        "start: <tool_call> /(.|\\n)*/ </tool_call>",
        'start: <tool_call> /[a-z]+/ </tool_call>\n%ignore " "\n%ignore /#[a-z]*/',
        "root ::= <tool_call> (!</tool_call>)* </tool_call>",
    ],
)
def test_a_token_is_named_by_its_text(grammar, granite):
    cursor = guiderail.compile(Grammar(grammar), granite).cursor()
    for token_id in (100270, 64, 100271):
        assert token_id in cursor.allowed_ids() and not cursor.is_complete
        cursor.advance(token_id)
    assert cursor.is_complete


@pytest.mark.parametrize(
    ("grammar", "allowed"),
    [
        ("start: <[0-1,3]>", [0, 1, 3]),
        ("start: <[^1-2]>", [0, 3]),
        ("start: <[*]>", [0, 1, 2, 3]),
        ("root ::= Token(1, 2)", [1, 2]),
        ("root ::= ExcludeToken(1)", [0, 2, 3]),
    ],
)
def test_tokens_are_named_by_their_ids(grammar, allowed):
    vocabulary = Vocabulary.from_tokens([b"a", b"b", b"c", b"ab", None], eos_ids=[4])
    assert list(guiderail.compile(Grammar(grammar), vocabulary).cursor().allowed_ids()) == allowed


@pytest.mark.parametrize(
    "grammar", ['start: x "!"\nx[max_tokens=2]: /[a-z]*/', 'root ::= x "!"\nx[max_tokens=2] ::= [a-z]*']
)
def test_max_tokens_bounds_a_rule(grammar):
    assert [accepts(Grammar(grammar), text) for text in ("a!", "ab!", "abc!")] == [True, True, False]


@pytest.mark.parametrize("body", ["[一-龥]{2}", "q[一-龥]+", "(aé😀){3}", "é{3}|éab+c"])
@pytest.mark.parametrize("most", range(3, 9))
def test_a_rule_whose_tokens_run_out_before_a_wide_character_ends(body, most, gpt2):
    grammar, rng = Grammar(f'start: "<" x ">"\nx[max_tokens={most}]: /{body}/'), random.Random(most)
    for index in (index_of(grammar), guiderail.compile(grammar, gpt2)):
        for spare in [0, 1, 2, 30] * 5:
            text = random_walk(index, rng, index.min_tokens + spare)
            assert text[0] + text[-1] == "<>" and regex.fullmatch(body, text[1:-1], partial=True)


@pytest.mark.parametrize("longest_match", [False, True])
@pytest.mark.parametrize(
    "grammar",
    [
        'start: x | y "abcdefghijklmnop"\nx[max_tokens=2]: /hello world/\ny[max_tokens=3]: /hello world/',
        'start: x | "一" "abcdefghijklmnopq"\nx[max_tokens=4]: /一一/',
        'start: (x ",")+ y\nx[max_tokens=1]: /[a-z]+/\ny[max_tokens=1]: /q[一-龥]+/',
    ],
)
def test_a_rule_that_runs_out_beside_another_keeps_the_budget(grammar, longest_match):
    index, rng = index_of(Grammar(grammar, longest_match=longest_match)), random.Random(0)
    assert all(random_walk(index, rng, index.min_tokens + spare) for spare in [0, 1, 3] * 10)


@pytest.mark.parametrize(
    ("grammar", "line", "column", "words"),
    [
        ('start: p::0x0\np::_: "a"', 1, 9, "parametric rules"),
        ('start: %lark {\nstart: "a"}', 1, 8, "nested %lark"),
        ("start: @other", 1, 8, "another grammar"),
        ('%llguidance {"allow_invalid_utf8": true}\nstart: "a"', 1, 1, "allow_invalid_utf8"),
        ('start: x\nx[greedy]: "a"', 2, 3, "'greedy' is not known"),
        ('start: x\nx[max_tokens="a"]: "a"', 2, 3, "whole number"),
        ("root[max_tokens=2] ::= [一-龥]+", 1, 1, "may take 3 tokens"),
        ("start: x\nx[stop=/a+/]: /.*/", 2, 1, "plain string"),
        ('start: x\nx[lazy]: y\ny: "a"', 2, 10, "cannot hold a rule"),
        ("start: A\nA: <[1]>", 2, 4, "a model's token"),
        ("start: <[3-1]>", 1, 8, "malformed"),
        ('start: %json {"type": "strin"}', 1, 8, "%json is refused.*strin"),
        ('start: %json {"type": }', 1, 23, "malformed"),
        ('start: Q\nQ: %regex {"type": "number"}', 2, 4, "substring_words"),
        ("start: /[:alpha:]/", 1, 9, "inside a class"),
        ("start: /[a-z&&b]/", 1, 9, "Python and Rust differ"),
        ('root ::=\xa0"a"', 1, 9, "no-break space"),
        ("start: “a”", 1, 8, "straight double quotes"),
        (r'root ::= "\x41b"', 1, 11, "ambiguous"),
        ("root ::= [[:alpha:]]", 1, 10, "no class"),
        ('root ::= Regex("(")', 1, 10, "Regex"),
        ('root ::= x\nx[lazy] ::= "(" x ")" | "a"', 2, 1, "recurs"),
    ],
)
def test_a_refusal_names_the_cause_and_the_place(grammar, line, column, words):
    with pytest.raises(ConstraintError, match=words) as caught:
        build_automaton(Grammar(grammar))
    assert (caught.value.line, caught.value.column) == (line, column)


def test_a_token_that_the_vocabulary_lacks_is_named(gpt2):
    with pytest.raises(ConstraintError, match="line 1, column 13 is '</think>', which is not one token"):
        guiderail.compile(Grammar("start: /.*/ </think>"), gpt2)
