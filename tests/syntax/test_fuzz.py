"""Damaged regexes and grammars, through `compile` and some masks. Only `ConstraintError` may escape.

For a long run, set GUIDERAIL_FUZZ_ROUNDS and GUIDERAIL_FUZZ_SEED. GUIDERAIL_CHECKED_KERNELS=1 checks bounds.
"""

import os
import random
import re
import warnings
from pathlib import Path

import pytest

import guiderail
from guiderail import ConstraintError, Grammar, Limits, Regex
from guiderail.compiler import build_automaton
from tests.matching import BYTES, random_walk
from tests.random_grammars import random_grammar
from tests.random_patterns import random_pattern
from tests.syntax.dialect_cases import LARK, LLGUIDANCE, XGRAMMAR

ROUNDS = int(os.environ.get("GUIDERAIL_FUZZ_ROUNDS", "600"))
SEED = int(os.environ.get("GUIDERAIL_FUZZ_SEED", "0"))
LIMITS = Limits(max_fsm_states=2000, max_match_length=20_000)
EXAMPLES = [path.read_text() for path in sorted((Path(__file__).parents[2] / "examples").glob("*.lark"))]

REGEX_PIECES = [
    *"()[]{}|*+?.^$\\-,#\n\0é😀\U0010ffff",
    *["(?", "(?:", "(?=", "(?!", "(?<=", "(?<!", "(?>", "(?P<a>", "(?P=a)", "(?(1)", "(?#", "(?i)"],
    *["(?x)", "(?t)", "(?L)", "(?a:", "(?-i:", "[^", "[[", "--", "&&"],
    *[r"\1", r"\0", r"\400", r"\b", r"\B", r"\Z", r"\z", r"\w", r"\N{", r"\N{DASH}", r"\x", r"\ud800"],
    *[r"\U0010ffff", r"\U00110000", r"\p{L}"],
    *["{0}", "{2}", "{,}", "{3,1}", "{0,300}", "{70000}", "{0,4294967294}", "{4294967294}", "{4294967295}"],
]
GRAMMAR_PIECES = [
    *"()[]{}|*+?.~:,\"'/\\!#\n\r\t\0é😀",
    *["->", "..", "::=", "start", "root", "x", "X", "_x", "__X", "chain{", "~0", "~70000"],
    *["~0..4294967294", "{0,4294967294}", "{70000}", ".-1", '""', "i"],
    *[r'"\ud800"', r'"\U00110000"', r'"\x0"', "/a*/", "/(?i)a/", "/a/l", "/a#/x", r"/\b/", "/.*?/"],
    *["/(?=a)/", r"/[^\s\S]/", "/a|/", "[]", "[^]"],
    *["\n%ignore ", "\n%declare ", "\n%extend ", "\n%override ", "\n%import ", "common.", "\nX: ", "\nx: "],
    *["\n%import common.WS\n%ignore WS\n", "\n%ignore /a*/\n", "\n%ignore\n", "\n%import common.INT -> X\n"],
]
DIALECT_PIECES = [
    *["&", "~", "-", "<", "<[97]>", "<[^1]>", "<[*]>", "<[999]>", "!<[98]>", "<x>", "{1,}", "(=", "=", "1e9"],
    *["[lazy]", "[max_tokens=2]", "[max_chars=0]", ', stop=""', ", suffix=x", ", max_tokens=1", "[:word:]"],
    *["%json {}", "%json true", "%regex {}", '%regex {"substring_chars": ""}', "Token(97)", 'Substring("a")'],
]


def damaged(text, pieces, rng):
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        places = [found.start() for found in re.finditer(r" |$", text)]
        start = rng.choice(places) if rng.random() < 0.5 else rng.randint(0, len(text))
        stop = start + rng.choice([0, 0, 0, 1, 3])
        copied = text[rng.randint(0, len(text)) :][: rng.randint(0, 12)]
        text = text[:start] + (rng.choice(pieces) if rng.random() < 0.8 else copied) + text[stop:]
    return text


def walk(constraint, rng):
    """Return a match, or None if the constraint is refused."""
    try:
        index = guiderail.compile(constraint, BYTES, limits=LIMITS)
        if index.min_tokens > 400:
            assert index.cursor().allowed_ids()
            return None
        return random_walk(index, rng, index.min_tokens + rng.choice([0, 3, 10]))
    except UnicodeDecodeError:
        assert build_automaton(constraint, LIMITS).needs_tokenizer  # a token that is named may be any byte
        return None
    except ConstraintError as error:
        assert len(str(error)) < 500
        return None
    except Exception as error:
        error.add_note(repr(constraint))
        raise


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_damaged_regexes():
    rng = random.Random(SEED)
    matched = 0
    for _ in range(ROUNDS):
        pattern = damaged(random_pattern(rng), REGEX_PIECES, rng)
        text = walk(Regex(pattern), rng)
        matched += text is not None
        if text is not None and "\\p" not in pattern:  # which `re` does not read
            compiled = re.compile(pattern)
            if len(text) < 14 and not re.search(r"\d{3}", pattern):  # or `re` may backtrack for ever
                assert compiled.fullmatch(text), (pattern, text)
    assert ROUNDS / 10 < matched < ROUNDS


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_damaged_grammars():
    rng = random.Random(SEED)
    matched = 0
    for _ in range(ROUNDS):
        text = rng.choice(EXAMPLES if rng.random() < 0.1 else random_grammar(rng))
        if rng.random() < 0.2:
            text = f"start: /{random_pattern(rng)}/+ X\nX: /{random_pattern(rng)}/ /.*?/ /a/\n"
            text += f"%ignore /{random_pattern(rng, depth=1)}/\n"
        matched += walk(Grammar(damaged(text, GRAMMAR_PIECES, rng)), rng) is not None
    assert ROUNDS / 10 < matched < ROUNDS


def test_damaged_dialects():
    rng = random.Random(SEED)
    matched = 0
    for _ in range(ROUNDS):
        text = rng.choice(LLGUIDANCE + LARK + XGRAMMAR)[0]
        matched += walk(Grammar(damaged(text, GRAMMAR_PIECES + DIALECT_PIECES * 2, rng)), rng) is not None
    assert ROUNDS / 10 < matched < ROUNDS


def test_a_warning_that_is_an_error_is_a_constraint_error():
    with warnings.catch_warnings(action="error"), pytest.raises(ConstraintError, match="nested set"):
        guiderail.compile(Regex("[[a]"), BYTES)
