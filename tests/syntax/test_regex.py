"""What a regex means, and what is refused. The judge is `re`; no vocabulary is involved."""

import random
import re
import subprocess
import sys

import pytest

from guiderail import ConstraintError, Limits, Regex
from guiderail.automata.algebra import Language
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Repeat
from guiderail.compiler import build_automaton
from guiderail.syntax.regex import parse_regex
from tests.random_patterns import CHARACTERS, random_pattern, short_texts, walk_language

TEXTS = short_texts(CHARACTERS, 2) + short_texts("ab\n ", 4)


def assert_agrees(pattern, texts, rng):
    language = Language.of(parse_regex(pattern))
    compiled = re.compile(pattern)
    for text in texts + [walk_language(language, rng, 7) for _ in range(20)]:
        assert (text in language) == bool(compiled.fullmatch(text)), (pattern, text)


@pytest.mark.parametrize("seed", range(4))
def test_random_patterns_agree_with_re(seed):
    rng = random.Random(seed)
    for _ in range(150):
        assert_agrees(random_pattern(rng), TEXTS, rng)


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"a$\n?", r"a$\n\n?", r"a\Z\n?", r"(?m)(^a$\n?)+", r"a\n^b", r"(^a|b)+", r"(a$|b)+\n?"),
        *(r"\b", r"\B", r" ?\B ?", r".\b.", r"(?a).\b.", r"(\b.)+", r"(.\B)+.", r"a(?!b)", r"a(?=b)"),
        *(r"(?!ab)[ab]+", r"((?!ab).)*", r"(?=(?!a).).+", r"..(?<=a(?=b).).?", r".+(?<!(?<=a)b)"),
        *(r"(?=.*a)(?=.*b).{3}", r"((?=.*b)a)*b?", r"(?:(?=a)|b)*a", r"(?!)|a", r"(?=)a", r"(?<!a)b"),
        *(r"a++a", r"a?+a", r"[ab]{1,2}+b", r"a*+b", r"[]a]", r"[^]]", r"[\D\W]", r"[\S\W]", r"a{}"),
        *(r"(?i)(?s)a.", r"(?i:a)a", r"(?i)a(?-i:a)", r"(?a)\w(?u:\w)", r"(?x) a \  b # c", r"a(?#c)b"),
        *(r"\N{LATIN SMALL LETTER E WITH ACUTE}", r"\141\x62", r"\ud800|a", r"(?P<é>a)", r"a{,2}b"),
        *(
            r"(a{2}){0,2}",
            r"(a{2,3}){0,2}",
            r"(a{2,})?",
            r"(a{1,2}){2}",
            r"(a{3,4}){1,2}",
            r"(a+)*",
            r"(a*){2}",
        ),
    ],
)
def test_awkward_patterns_agree_with_re(pattern):
    assert_agrees(pattern, TEXTS + ["a" * size for size in range(10)], random.Random(0))


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"(?!ab)[ab]{2,9}", r"a(?=.*b)(a.){1,9}b", r"((?!aa).){1,9}", r"[ab]{1,9}(?<!a)", r"(?!b)a{0,9}b?"),
        *(r"(?=.{2,9}$)a+b*", r"(?=.{2,9}$)a+\n?", r"(?=^.{2,9}\Z)(?=a{0,10}$)[ab]*", r"b?(?=.{2,9}$)a+"),
        *(r"(?=.{2,9})a+", r"(?!.{2,9}$)a+", r"(?=.{1,9}$)a{11}b", r"((?!b)[ab]{1,9}(?<!b)\n){1,2}"),
    ],
)
def test_counted_bounds_beside_assertions_are_exact(pattern):
    runs = ["a" * size for size in range(24)] + ["ab" * size for size in range(12)]
    texts = [start + run + end for run in runs for start in ("", "a", "b") for end in ("", "b", "\n")]
    assert_agrees(pattern, texts, random.Random(0))


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"\w", r"\W", r"\d", r"\s", r"[^\W\d]", r"(?a)[\s\d]", r"(?i)[a-z]", r"(?i)[^k]", r"(?i)[^\Wa-z]"),
        *(
            r"(?i)i",
            r"(?ai)s",
            r"(?i)σ",
            r"(?i)ǅ",
            r"(?i)ß",
            r"(?i)ſ",
            r"(?ai)[é-ÿk]",
            r"(?i)[\u0100-\u2fff]",
        ),
        *(r"(?i)\U00010400", r"(?i)[\U00010400a]", r"(?i)[^\U00010400-\U00010410]", r"(?i)[\Wµ]"),
    ],
)
def test_a_class_agrees_with_re_on_all_of_unicode(pattern, all_of_unicode):
    flags, item = re.fullmatch(r"(\(\?\w+\))?(.*)", pattern).groups("")
    runs = re.finditer(f"{flags}(?:{item})+", all_of_unicode)
    assert parse_regex(pattern) == CharSet((run.start(), run.end() - 1) for run in runs)


@pytest.fixture(scope="module")
def all_of_unicode():
    return "".join(map(chr, range(0x110000)))


def test_ordinary_patterns_keep_their_counts():
    for pattern in (
        r"\w{1,500}",
        r"^\w{1,500}$",
        r"\b\w{1,500}\b",
        r"(\A(?=\w)\w{1,500}\Z)",
        r"(\w{1,50}){1,10}",
    ):
        expression = parse_regex(pattern)
        assert (type(expression), expression.least, expression.most) == (Repeat, 1, 500)


@pytest.mark.parametrize(
    "pattern",
    [
        r"(?=.*\d)(?=.*[A-Z]).{8,64000}",
        r"(?!foo).{1,50000}",
        r"((?!foo).){1,50000}",
        r"^(?=.{1,50000}$)[a-z]+(\.[a-z]+)*$",
        r"((?!-)[a-z-]{1,50000}(?<!-)\.){1,50000}",
        r"(?!0)\d{1,50000}-\w{1,50000}",
    ],
)
def test_common_lookarounds_need_few_states(pattern):
    assert build_automaton(Regex(pattern), Limits(max_fsm_states=200)).id


@pytest.mark.parametrize(
    ("pattern", "position", "words"),
    [
        (r"(.)[\1]\\1\101\1", 14, "backreference"),
        (r"(?P<x>.)(?P=x)", 8, "backreference"),
        ("(?x)(.) # \\1 [\n \\1", 16, "backreference"),
        (r"(?x:(.))#\1", 9, "over 256 texts"),
        (r"(a)\1(?=(b))\2", 12, "inside an assertion"),
        (r"(?:(a)?\1)+", 7, "every turn"),
        (r"(a)?(?#(?(1)(?(1)b|c)", 12, "conditional"),
        (r"[(?>](?>a)", 5, "atomic"),
        (r"a++\++(ab){1,2}+", 10, "possessive"),
        (r"(?<=a)(?<!b+)", 6, "fixed width"),
        (r"ab(c", 2, "unterminated"),
        (r"a**", 2, "multiple repeat"),
        (r"a{2,1}", 2, "min repeat"),
        (r"\p{L}[\p{Klingon}]", 6, "'Klingon' is not known"),
        (r"[a-\p{L}]", 3, "bounds a range"),
        (r"\p{L}**", 6, "multiple repeat"),
        (r"a(?i)b", 1, "global flags"),
        (r"a{2}b{99999999999}", 5, "too large"),
        pytest.param("b{" + "9" * 5000 + "}", 1, "too large", id="5000 digits"),
        (r"(?a)(?u)x", 0, "incompatible"),
    ],
)
def test_a_refusal_has_its_position(pattern, position, words):
    with pytest.raises(ConstraintError, match=words) as caught:
        parse_regex(pattern)
    assert caught.value.position == position


@pytest.mark.parametrize(
    ("pattern", "limit"),
    [
        ("(" * 5000 + "a" + ")" * 5000, "max_nesting"),
        ("(?=" * 101 + "a" + ")" * 101, "max_nesting"),
        ("a" * 3_000_000, "max_constraint_size"),
        ("(?:a)" * 100_000, "max_regex_size"),
        ("a" * 140_000 + "b|" + "a" * 140_000, "max_regex_size"),  # `re` is quadratic in a shared prefix
        (r"(?=[ab]*a[ab]{30})[ab]+", "max_fsm_states"),
        ("(?i)" + "".join(f"[{chr(0x100 + number)}-\uffff]" for number in range(5000)), "max_automaton_size"),
    ],
    ids=lambda value: value[:20],
)
def test_a_limit_is_named(pattern, limit):
    with pytest.raises(ConstraintError, match=limit) as caught:
        build_automaton(Regex(pattern))
    assert caught.value.limit == limit


def test_nesting_up_to_the_limit_works():
    assert build_automaton(Regex("(a|" * 100 + r"\bb" + ")*c" * 100), Limits()).id
    assert build_automaton(Regex(r"[(]\(" * 500)).id


def test_a_raised_nesting_limit_still_gives_a_constraint_error():
    with pytest.raises(ConstraintError, match="max_nesting"):
        build_automaton(Regex("(" * 5000 + ")" * 5000), Limits(max_nesting=10_000))


def test_a_regex_loads_no_heavy_library():
    program = r"""
import sys
from guiderail.syntax.regex import parse_regex
parse_regex(r"(?i)(?!a)\w+")
assert not {"interegular", "lark", "numpy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
