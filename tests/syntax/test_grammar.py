"""What a grammar means, with Lark as the judge, and what is refused."""

import builtins
import random
import re
import sqlite3
from pathlib import Path

import lark
import pytest

import guiderail
from guiderail import ConstraintError, Grammar
from guiderail.compiler import build_automaton
from tests.matching import BYTES, accepts, random_walk
from tests.random_grammars import LETTERS, lark_judge, random_grammar
from tests.random_patterns import short_texts

EXAMPLES = Path(__file__).parents[2] / "examples"


def verdicts(grammar, texts):
    try:
        index = guiderail.compile(Grammar(grammar), BYTES)
    except ConstraintError as error:  # it matches nothing
        assert error.line is None and error.limit is None, grammar
        return dict.fromkeys(texts, False)
    return {text: accepts(index, text) for text in texts}


def assert_agrees(grammar, texts):
    judge = lark_judge(grammar)
    expected = {text: judge(text) for text in texts}
    assert verdicts(grammar, texts) == expected, grammar
    return expected


@pytest.mark.parametrize("seed", range(3))
def test_random_grammars_agree_with_lark_and_with_their_gbnf(seed):
    rng = random.Random(seed)
    judged = 0
    while judged < 30:
        in_lark, in_gbnf = random_grammar(rng)
        texts = short_texts(LETTERS, 3) + ["".join(rng.choices(LETTERS, k=5)) for _ in range(10)]
        try:
            expected = assert_agrees(in_lark, texts)
        except lark.GrammarError:  # Lark refuses alternatives that come out equal
            continue
        assert verdicts(in_gbnf, texts) == expected, in_gbnf
        judged += 1


@pytest.mark.parametrize("ignored", ['" "', "/ +/", "/c[^ ]*/", "/[ b]+/"])
def test_random_grammars_agree_with_lark_when_text_is_ignored(ignored):
    rng = random.Random(ignored)
    judged = 0
    while judged < 15:
        texts = ["".join(rng.choices(LETTERS + " ", k=rng.randint(0, 4))) for _ in range(50)]
        try:
            assert_agrees(f"{random_grammar(rng)[0]}%ignore {ignored}", texts)
        except lark.GrammarError:
            continue
        judged += 1


@pytest.mark.parametrize(
    ("grammar", "characters", "longest"),
    [
        ("start: ESCAPED_STRING\n%import common.ESCAPED_STRING", '"\\a', 6),
        ("start: C_COMMENT\n%import common.C_COMMENT", "/*", 8),
        ("start: N\n%import common.SIGNED_NUMBER -> N", "1.e-", 4),
        ('start: "a"+\n%import common (WS, SH_COMMENT)\n%ignore WS\n%ignore SH_COMMENT', "a#\n", 5),
        ('start: "a" NEWLINE "a"\n%import common (WS, NEWLINE)\n%ignore WS', "a \n", 5),
        ('start: "a" /[ b]b?/\n%ignore / +/', "ab ", 4),
        ('start: INT\n%import common (INT, DIGIT)\n%extend DIGIT: "a"', "1ab", 2),
        ('start: INT DIGIT\n%import common (INT, DIGIT)\n%override DIGIT: "a"', "1a", 3),
        ('start: x x\nx: "a"\n%extend x: "b" | "c" x', "abc", 4),
        ('?start.2: x -> one\n  | _y -> two\n!x: A\n_y: "b"\nA.3: "a"  // comment', "ab", 2),
        ('start: twice{pair, "a"}\ntwice{f, v}: f{f{v}}\npair{x}: x x?', "ab", 5),
        ('start: nest{"a"}\nnest{x}: x | "(" nest{x} ")"', "a()", 5),
        ('start: "ks"i /a.b/is', "KSAb\n", 5),
        ('start: /a  # letter\n b/x "\\n" "\\\\" "\\"" | "\\x61"', 'ab\n\\"', 5),
        ('start: A\nA: /a|b/ "c"', "abc", 2),
        ('start: A "b"\nA: ("a" | "b" "a")~1..2 ["b"]', "ab", 6),
        ("start: /a+?/ /b.*?b/", "ab", 6),
        ("start: /(a.*?b){1,2}c/", "abc", 6),
        ("start: /(a*?)*?c[ab]c/", "abc", 5),
        ("start: /(a.+?b)+/", "ab", 8),
        ("start: /a.{1,3}?b+/", "ab", 7),
        ("start: /(?!ab)[ab]{2}/+", "ab", 4),
        ('start: "a" \\\r\n "b"\r\n | x\r\n\r\nx:\r\n', "ab", 2),
    ],
)
def test_lark_features(grammar, characters, longest):
    texts = short_texts(characters, longest)
    if len(texts) > 1100:
        index = guiderail.compile(Grammar(grammar), BYTES)
        texts = random.Random(0).sample(texts, 300) + [text for text in texts if accepts(index, text)]
    expected = assert_agrees(grammar.replace("\r", ""), texts)
    assert any(expected.values())
    assert verdicts(grammar, texts) == expected


@pytest.mark.parametrize(
    ("grammar", "accepted", "rejected"),
    [
        ("start: /a|ab/", ["a", "ab"], ["b"]),
        ('start: /a*/ "b"', ["b", "aab"], ["a"]),
        ('start: /a(?!b)/ "b"', ["ab"], ["a"]),
        ('start: "a"? | "a"', ["", "a"], ["aa"]),
        ('\ufeffstart: "a"', ["a"], [""]),
        ('start: "a"\nunused: /(.)\\1/ B\n%declare B', ["a"], [""]),
    ],
)
def test_the_documented_differences_from_lark(grammar, accepted, rejected):
    assert [text for text, verdict in verdicts(grammar, accepted + rejected).items() if verdict] == accepted


@pytest.mark.parametrize(
    ("grammar", "accepted", "rejected"),
    [
        ('# first\r\nroot ::= my-rule | # why\r\n  "b"\r\nmy-rule ::=\r\n "#"', ["#", "b"], ["", "#b"]),
        ('root ::= "a"\n  | "b" (\n "c"\n )', ["a", "bc"], ["b"]),
        (r'root ::= "\x41\u00e9\U0001F600\n\"\\" .', ['Aé😀\n"\\\n'], ['Aé😀\n"\\']),
        (r"root ::= [^\]a-c\n] [-a] [a-] [\x00-\x1F#]", ["é--#", "daa\0"], ["]--#", "b--#", "db-#"]),
        (
            'root ::= "ab"{2} "c"{1,} "d"{ 0, 1 } "e"{,2}',
            ["ababc", "ababccdee"],
            ["abbc", "abab", "ababceee"],
        ),
        ('\ufeffroot ::= | "" "a" root', ["", "aa"], ["b"]),
        ('root ::= root "+" root | [0-9]', ["1+2+3"], ["1+"]),
    ],
)
def test_gbnf_features(grammar, accepted, rejected):
    assert [text for text, verdict in verdicts(grammar, accepted + rejected).items() if verdict] == accepted


@pytest.mark.parametrize(
    ("grammar", "line", "column", "words"),
    [
        ('start: "a"\nother "b"', 2, 7, "expected a colon"),
        ('start: ("a"\n', 1, 12, "closing parenthesis"),
        ("start: 'a'", 1, 8, "double quotes"),
        ('start: "a" x', 1, 12, "rule 'x' is not defined"),
        ('start: "a"\nx: Y', 2, 4, "terminal 'Y' is not defined"),
        ('start: "a"\nstart: "b"', 2, 1, "defined again"),
        ('start: A\nA: "a" A', 2, 8, "refers to itself"),
        ("start: A\nA: start", 2, 4, "cannot hold a rule"),
        ('start: A\nA: "a" -> b', 2, 11, "cannot hold an alias"),
        ('start: "a"\n  | /(.)\\1/', 2, 9, "backreference"),
        ('start: A\nA: "a" /b**/i', 2, 11, "multiple repeat"),
        ('start: "a"~3..2', 1, 11, "lower bound"),
        ('start: "a"~-1', 1, 11, "out of range"),
        ('start: "z".."a"', 1, 8, "range"),
        ('start: "\\xZ"', 1, 8, "escape"),
        pytest.param('start: "' + "\\" * 200, 1, 8, "never closed", id="backslashes"),
        ("start: A\n%declare A", 1, 8, "only declared"),
        ('start: "a" | B\n%declare B', 1, 14, "only declared"),
        ('start: "a" x+\nx: "b" x | A "c"\n%declare A\n%ignore " "', 2, 12, "it matches no text"),
        ('start: "a"\n%override x: "b"', 2, 11, "no earlier"),
        ("start: A\n%import mine.NAME -> A", 2, 9, "import is refused"),
        ("start: INT\n%import .common.INT", 2, 10, "import is refused"),
        ("start: A\n%import common.A", 2, 16, "has no 'A'"),
        ('start: t{"a", "b"}\nt{x}: x', 1, 8, "given 2 arguments"),
        ("start: t\nt{x}: x", 1, 8, "given no arguments"),
        ('root ::= "a"\nx ::= y', 2, 7, "rule 'y' is not defined"),
        ('root ::= "a"\nroot ::= "b"', 2, 1, "defined again"),
        ('root ::= ("a"\nx ::= "b"', 1, 10, "never closed"),
        ('root ::= "a")', 1, 13, "unexpected"),
        ('root ::= "a', 1, 10, "not closed"),
        (r"root ::= [\d]", 1, 11, "bad escape"),
        ("root ::= [z-a]", 1, 11, "backwards"),
        ('root ::= "a"{3,2}', 1, 13, "lower bound"),
    ],
)
def test_an_error_has_its_line_and_column(grammar, line, column, words):
    with pytest.raises(ConstraintError, match=words) as caught:
        build_automaton(Grammar(grammar))
    assert (caught.value.line, caught.value.column) == (line, column)
    assert f"line {line}, column {column}" in str(caught.value)


@pytest.mark.parametrize(("grammar", "name"), [('root: "a"', "start"), ("", "start"), ('x ::= "a"', "root")])
def test_a_missing_first_rule_is_named(grammar, name):
    with pytest.raises(ConstraintError, match=f"starts at the rule '{name}'"):
        build_automaton(Grammar(grammar))


def test_an_import_opens_no_file_of_the_users(tmp_path, monkeypatch):
    (tmp_path / "common.lark").write_text('INT: "x"')
    (tmp_path / "mine.lark").write_text('A: "x"')
    monkeypatch.chdir(tmp_path)
    assert verdicts("start: INT\n%import common.INT", ["1", "x"]) == {"1": True, "x": False}
    monkeypatch.setattr(builtins, "open", None)
    with pytest.raises(ConstraintError, match="import is refused"):
        build_automaton(Grammar("start: A\n%import mine.A"))


@pytest.mark.parametrize(
    ("grammar", "limit"),
    [
        ("start: " + "(" * 5000 + '"a"' + ")" * 5000, "max_nesting"),
        ("root ::= " + "(" * 5000 + '"a"' + ")" * 5000, "max_nesting"),
        ('root ::= "a"' + "{2}" * 5000, "max_nesting"),
        ('start: t{"a"}\nt{x}: x | t{t{x}}', "max_nesting"),
        ('start: t{"a"}\nt{x}: x | t{u{x}} | t{v{x}}\nu{x}: x\nv{x}: x', "max_automaton_size"),
        (
            "start: A0\n" + "".join(f"A{n}: A{n + 1} A{n + 1}\n" for n in range(60)) + 'A60: "a"',
            "max_regex_size",
        ),
        ("start: A0\n" + "".join(f"A{n}: A{n + 1}\n" for n in range(500)) + 'A500: "a"', "max_nesting"),
        ("start: /(a.*?b){1,100000}/", "max_fsm_states"),
        ('start: "a"\n%ignore /[ab]*a[ab]{30}/', "max_fsm_states"),
        ("#" * 3_000_000, "max_constraint_size"),
        (
            "start: r0\n" + "".join(f'r{n}: "k{n}" r{n + 1} | "x"\n' for n in range(28_000)),
            "max_lark_symbols",
        ),
        ("root ::= " + "".join(f"[{n}]" for n in range(100_000)), "max_regex_size"),
    ],
    ids=lambda value: value[:20],
)
def test_a_limit_is_named(grammar, limit):
    with pytest.raises(ConstraintError, match=limit) as caught:
        build_automaton(Grammar(grammar))
    assert caught.value.limit == limit


@pytest.mark.parametrize("grammar", ['start: start start | "a" |', 'start: x*\nx: "a" | x x | "a" x "a"'])
def test_ambiguity_is_not_exponential(grammar):
    assert verdicts(grammar, ["a" * 60, "a" * 60 + "b"]) == {"a" * 60: True, "a" * 60 + "b": False}


def test_a_long_chain_of_rules():
    rules = "".join(f'r{number}: "a" r{number + 1} | "b"\n' for number in range(2000))
    texts = ["a" * 1999 + "b", "a" * 2000 + "b"]
    assert verdicts(f'start: r0\n{rules}r2000: "c"', texts) == {texts[0]: True, texts[1]: False}


@pytest.mark.parametrize("name", ["arithmetic", "sql"])
def test_walks_through_the_examples_parse(name, gpt2):
    grammar = (EXAMPLES / f"{name}.lark").read_text()
    index, judge, rng = guiderail.compile(Grammar(grammar), gpt2), lark_judge(grammar), random.Random(7)
    for _ in range(12):
        text = random_walk(index, rng, index.min_tokens + rng.choice([0, 8, 40]))
        assert judge(text), text


def test_the_sql_example_is_sql():
    query = "SELECT name, COUNT(*) FROM users WHERE age >= 18 GROUP BY name ORDER BY name DESC LIMIT 10;"
    index, rng = guiderail.compile(Grammar((EXAMPLES / "sql.lark").read_text()), BYTES), random.Random(8)
    assert accepts(index, query)
    database = sqlite3.connect(":memory:")
    for _ in range(50):
        with pytest.raises(sqlite3.OperationalError, match="no such table"):  # so it was parsed
            database.execute(random_walk(index, rng, 150).replace("\0", " "))
    database.close()


@pytest.mark.parametrize("words", [["ask", "as", "is"], ["a", "b"], ["sum(", "é1", "", "a b"]])
def test_strings_in_any_case_give_the_automaton_of_their_regex(words):
    strings = " | ".join(f'"{word}"i' for word in words)
    regexes = " | ".join(f"/(?i:{re.escape(word)})/" for word in words)
    one, other = (build_automaton(Grammar(f"start: WORD\nWORD: {body}")) for body in (strings, regexes))
    assert one.to_bytes() == other.to_bytes()
