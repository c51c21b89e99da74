"""A grammar leaves a model no way to go on for ever in whitespace, or in a terminal that cannot end."""

import random
import re

import pytest

import guiderail
from guiderail import Grammar, Regex
from guiderail.syntax.grammar.whitespace import MOST_WHITESPACE
from tests.matching import BYTES, accepts, index_of

IGNORED = {
    "a run": "%import common.WS\n%ignore WS",
    "one at a time": '%ignore " "\n%ignore "\\n"',
    "two runs": "%import common (WS_INLINE, NEWLINE)\n%ignore WS_INLINE\n%ignore NEWLINE",
    "a run and one": '%ignore / +/\n%ignore "\\n"',
    "with comments": "%import common.C_COMMENT\n%ignore /\\s+/\n%ignore /#[^\\n]*/\n%ignore C_COMMENT",
    "in one terminal": r"%ignore /(\s|#[^\n]*)+/",
}
RULES = {"plain": 'start: "(" /[a-z]+/ ")"', "names touch": 'start: "(" (start | /[a-z]+/)+ ")"'}


@pytest.mark.parametrize("longest_match", [False, True])
@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("ignored", IGNORED)
def test_a_run_of_ignored_whitespace_is_bounded(ignored, rules, longest_match):
    index = index_of(Grammar(f"{RULES[rules]}\n{IGNORED[ignored]}", longest_match=longest_match))
    for form in ("{}(a)", "({}a)", "(a{})", "(a){}"):
        for gap in ("", " ", "\n\n" + " " * 60, " " * MOST_WHITESPACE):
            assert accepts(index, form.format(gap)), (form, gap)
        for unit in (" ", "\n", " \n"):
            assert not accepts(index, form.format(unit * (2 * MOST_WHITESPACE + 1))), (form, unit)


@pytest.mark.parametrize("longest_match", [False, True])
@pytest.mark.parametrize("ignored", ["with comments", "in one terminal"])
def test_comments_are_not_bounded(ignored, longest_match):
    index = index_of(Grammar(f"{RULES['plain']}\n{IGNORED[ignored]}", longest_match=longest_match))
    assert accepts(index, "(# a" + " " * 400 + "b\n" + "    # more\n" * 200 + "a)")


def test_a_regex_and_a_grammars_own_terminals_keep_their_meaning():
    for constraint in (Regex(r"a\s*b"), Grammar('start: "a" /\\s+/ "b"'), Grammar('root ::= "a" [ ]* "b"')):
        assert accepts(constraint, "a" + " " * 1000 + "b")


@pytest.mark.parametrize(
    ("grammar", "language"),
    [
        ('start: /[a-z]+/ "end" | /[0-9]+/ "end"', "[0-9]+end"),
        ('start: "<" (word "x" | word ">")\nword: /[a-z]+/', "<[a-z]+>"),
        ('start: "(" tail\ntail: "!" | "[" /[0-9]+/ "0"', r"\(!"),
        ('start: "(" start ")" | "." | /[a-z]+/ /[a-z]/', r"\(*\.\)*"),
    ],
)
def test_with_no_budget_no_text_enters_a_terminal_that_takes_what_must_follow_it(grammar, language):
    index, rng = guiderail.compile(Grammar(grammar, longest_match=True), BYTES), random.Random(0)
    for _ in range(20):
        cursor, taken = index.cursor(), []
        while not cursor.is_finished:
            allowed = cursor.allowed_ids()
            assert allowed == [token for token in range(len(BYTES)) if cursor.allows(token)]
            taken.append(rng.choice(allowed))
            cursor.advance(taken[-1])
            assert len(taken) < 500, bytes(taken)
        assert re.fullmatch(language, BYTES.decode(taken).decode())
