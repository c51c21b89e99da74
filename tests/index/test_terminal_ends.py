"""Grammars whose names can touch, and those that take the longest match: their texts, masks and budgets."""

import json
import pickle
import random
import re

import lark
import numpy as np
import pytest

import guiderail
from guiderail import ConstraintError, Grammar, StructuralTag, Vocabulary
from guiderail.compiler import build_automaton
from guiderail.vocabulary.vocabulary import longest_match
from harness import programs
from tests.matching import BYTES, accepts, index_of, random_walk
from tests.random_grammars import lark_judge, random_grammar
from tests.random_patterns import short_texts

TERMINALS = [
    *[('"a"', '"a"'), ('"ab"', '"ab"'), ('"B"i', "[bB]"), ('"("', '"("'), ('"é"', '"é"'), ("/1+/", '("1"+)')],
    *[("/[a-z]+/", "([a-z]+)"), ("/[a-z][a-z1é]*/", "([a-z] [a-z1é]*)"), ("/[b-z]{1,12}/", "([b-z]{1,12})")],
    (r"/\([^(]*\(/", '("(" [^(]* "(")'),
]
IGNORED = ["", '%ignore " "', "%ignore / +/\n%ignore /1[^ ]*/"]
PIECES = [text.encode() for text in short_texts("ab1( é", 3)[1:]] + [b"zebra", b"ab ab(", b"a\xc3", b"\xa9b"]
PIECES += [bytes([byte]) for byte in range(256) if bytes([byte]) not in PIECES]
VOCABULARY = Vocabulary.from_tokens([*PIECES, None], eos_ids=[len(PIECES)])


def grammars_with_ends(rng, count, *, longest=False):
    while count:
        in_lark, in_gbnf = random_grammar(rng, TERMINALS)
        ignored = rng.choice(IGNORED)
        try:
            index = guiderail.compile(Grammar(in_lark + ignored, longest_match=longest), VOCABULARY)
        except ConstraintError as error:
            assert error.line is None and error.limit is None
            continue
        if index.automaton.has_terminal_ends:
            count -= 1
            yield in_lark + ignored, None if ignored else in_gbnf, index


def test_texts_agree_with_lark():
    rng, matches = random.Random(0), 0
    for in_lark, in_gbnf, _ in grammars_with_ends(rng, 25):
        try:
            judge = lark_judge(in_lark)
        except lark.GrammarError:  # Lark refuses alternatives that come out equal
            continue
        index = index_of(Grammar(in_lark))
        texts = ["".join(rng.choices("aab1( é", k=rng.randint(0, 4))) for _ in range(25)]
        texts += [random_walk(index, rng, index.min_tokens + 2) for _ in range(5)]
        expected = [text for text in texts if len(text) < 6 and judge(text)]
        matches += len(expected)
        for each in [index, *([index_of(Grammar(in_gbnf))] if in_gbnf else [])]:
            assert [text for text in texts if len(text) < 6 and accepts(each, text)] == expected, in_lark
    assert matches > 100


@pytest.mark.parametrize("longest", [False, True])
@pytest.mark.parametrize("count", [15, pytest.param(40, marks=pytest.mark.slow)])
def test_masks_agree_with_single_steps_and_budgets_hold(longest, count):
    rng = random.Random(longest)
    for text, in_gbnf, index in grammars_with_ends(rng, count, longest=longest):
        if in_gbnf and not longest and rng.random() < 0.5:
            text, index = in_gbnf, guiderail.compile(Grammar(in_gbnf), VOCABULARY)
        for budget in (None, index.min_tokens, index.min_tokens + 3, index.min_tokens + 9):
            cursor = index.cursor(budget)
            for _ in range(6 if budget is None else budget):
                allowed = cursor.allowed_ids()
                assert allowed == [one for one in range(len(VOCABULARY)) if cursor.allows(one)], text
                cursor.advance(rng.choice(allowed))
            assert budget is None or cursor.is_complete, text
            assert pickle.loads(pickle.dumps(cursor)).allowed_ids() == cursor.allowed_ids(), text


LANGUAGE = r"""
start: statement+
statement: "let" NAME "=" sum ";" | "show" sum sum? ";" | "{" statement* "}"
sum: sum ("<" | "<<" | "<<=" | ".." | "/") atom | atom
atom: NAME | NUMBER | "(" sum ")" | ESCAPED_STRING
NAME: /[a-zé][a-zé0-9]*/
NUMBER: /[0-9]+(\.[0-9]+)?(e[0-9]+)?/
%import common (ESCAPED_STRING, C_COMMENT)
%ignore C_COMMENT
%ignore " "
"""
PROGRAM = 'let e1 = 1.5e3 <<= (a..2..3e4) / é /* x */; {show 1else;show "a\\"" b<<c;} leta=1..5<2;'


def mutations(text, rng, count):
    for _ in range(count):
        start = rng.randrange(len(text))
        put = rng.choice(["", "", " ", text[rng.randrange(len(text)) :][: rng.randint(1, 3)]])
        yield text[:start] + put + text[start + rng.randint(0, 3) :]


def lalr_accepts(parser, text):
    try:
        return bool(parser.parse(text))
    except lark.UnexpectedInput:
        return False


@pytest.mark.parametrize("language", ["ours", pytest.param("verilog", marks=pytest.mark.slow)])
def test_the_longest_match_agrees_with_larks_lalr_parser(language):
    grammar, text = LANGUAGE, PROGRAM
    if language != "ours":
        grammar, text = programs.grammar(language), programs.program(language)
        text = text[
            text.rindex("module adder") :
        ]  # before another module, Lark reads no `endmodule` as a name
    parser, rng = lark.Lark(grammar, parser="lalr"), random.Random(0)
    index = index_of(Grammar(grammar, longest_match=True))
    drawn = [random_walk(index, rng, 40) for _ in range(60)]
    texts = [
        text,
        *drawn,
        *mutations(text, rng, 500),
        *[next(mutations(one or " ", rng, 1)) for one in drawn],
    ]
    verdicts = {one: lalr_accepts(parser, one) for one in texts}
    assert 100 < sum(verdicts.values()) < len(verdicts) - 100
    assert [one for one in texts if accepts(index, one) != verdicts[one]] == []


def test_a_name_splits_only_by_default():
    java = programs.grammar("java")
    verdicts = [accepts(Grammar(java, longest_match=each), "class A { total; }") for each in (False, True)]
    assert verdicts == [True, False]


@pytest.mark.parametrize("longest", [False, True])
@pytest.mark.parametrize(
    "language",
    [one if one == "java" else pytest.param(one, marks=pytest.mark.slow) for one in programs.LANGUAGES],
)
def test_real_grammars_follow_a_program_and_finish_it_in_time(language, longest, gpt2):
    index = guiderail.compile(Grammar(programs.grammar(language), longest_match=longest), gpt2)
    ids = {token: token_id for token_id, token in enumerate(gpt2.tokens) if token}
    token_ids, rng = longest_match(programs.program(language).encode(), ids, 20), random.Random(0)
    words = np.empty((len(gpt2) + 31) // 32, np.int32)
    for budget in (None, len(token_ids) // 2, 60):
        cursor, followed = index.cursor(budget), 0
        for token_id in token_ids:
            cursor.fill_mask(words)
            if not words[token_id >> 5] >> (token_id & 31) & 1:
                break
            cursor.advance(token_id)
            followed += 1
        assert followed == len(token_ids) if budget is None else followed > budget - 30
        while budget and not cursor.is_finished:
            cursor.advance(rng.choice(cursor.allowed_ids()))
        assert cursor.is_complete


def test_a_lazy_rule_wins_over_text_that_could_go_on():
    grammar = Grammar('start: call* TEXT\nTEXT: /.*/\nhead[lazy]: TEXT "<f"\ncall: head "=" /[0-9]+/ ">"')
    texts = ["plain", "a<f=1>b<f=22>", "a<f=x>", "a<f"]
    assert [accepts(grammar, text) for text in texts] == [True, True, False, False]


def test_what_follows_a_grammar_is_not_taken_for_more_of_its_last_terminal():
    content = {"type": "grammar", "grammar": "%llguidance {}\nstart: /[a-z]+/ /[a-z<0-9]+/"}
    tag = {"type": "tag", "begin": "<a>", "content": content, "end": "<end>"}
    index = index_of(StructuralTag(json.dumps({"type": "structural_tag", "format": tag})))
    assert [accepts(index, text) for text in ("<a>x1<end>", "<a>xy<end>")] == [True, False]


def test_tokens_can_follow_a_terminal_end():
    grammar = Grammar('start: x <[0]> x\nx: /[a-z]+/ | x x | "(" x ")"')
    index = guiderail.compile(grammar, BYTES)
    assert index.automaton.has_terminal_ends and index.min_tokens == 3
    assert all(
        re.fullmatch(r"[a-z()]+\0[a-z()]+", random_walk(index, random.Random(n), 6)) for n in range(20)
    )


@pytest.mark.parametrize(
    ("text", "words"), [('start: /[a-z]+/ "end"', "takes the characters"), ('root ::= "a"', "no terminals")]
)
def test_the_longest_match_is_refused_where_it_cannot_be_run(text, words):
    with pytest.raises(ConstraintError, match=words):
        guiderail.compile(Grammar(text, longest_match=True), BYTES)


def test_a_grammar_whose_names_cannot_touch_has_no_terminal_ends():
    assert not build_automaton(Grammar('start: /[a-z]+/ | start "," /[a-z]+/')).has_terminal_ends


def test_thousands_of_keywords_have_a_mask_under_a_budget(gpt2):
    rng = random.Random(0)
    words = sorted(
        {"".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=rng.randint(3, 9))) for _ in range(5000)}
    )
    grammar = Grammar("start: (" + " | ".join(f'"{word}"i' for word in words) + ')+\n%ignore " "')
    text = random_walk(guiderail.compile(grammar, gpt2), rng, 8)
    assert re.fullmatch(f"(?i) *(({'|'.join(words)}) *)+", text)
