"""Backreferences, judged by `re` and by an ECMA-262 engine, and Unicode properties, judged by `regex`."""

import random
import re

import pytest
import regex

from guiderail import ConstraintError
from guiderail.automata.algebra import Language
from guiderail.limits import DEFAULT_LIMITS
from guiderail.syntax.regex import parse_regex
from guiderail.syntax.schema.patterns import Patterns
from tests.random_patterns import short_texts
from tests.schema.judge import ecma_search

TEXTS = short_texts("abA", 6)


def referring_pattern(rng):
    closed, opened = [], [0]

    def sequence(depth):
        return "".join(item(depth) for _ in range(rng.randint(1, 3)))

    def item(depth):
        kind = rng.choice(["text", "text", "reference", "reference"] + ["group", "group", "other"] * depth)
        if kind == "reference" and closed:
            atom = f"\\{rng.choice(closed)}"
        elif kind == "group":
            number = opened[0] = opened[0] + 1
            atom = f"({'|'.join(sequence(depth - 1) for _ in range(rng.randint(1, 2)))})"
            closed.append(number)
        elif kind == "other":
            opening = rng.choice(["(?:", "(?:", "(?!", "(?="])
            atom = f"(?:{opening}{sequence(depth - 1)}|{sequence(depth - 1)}))"
        else:
            atom = rng.choice(["a", "b", "[ab]", "A"])
        return atom + rng.choice(["", "", "", "", "", "?", "+", "{2}"])

    return item(2) + item(1) + item(0) + item(0)


@pytest.mark.parametrize("dialect", ["python", "ignoring case", "ecma"])
def test_backreferences_match_what_an_engine_matches(dialect):
    rng, compared = random.Random(dialect), 0
    while compared < 60:
        if "\\" not in (pattern := "(?i)" * (dialect == "ignoring case") + referring_pattern(rng)):
            continue
        try:
            if dialect == "ecma":
                language = Patterns(DEFAULT_LIMITS, 0).language((f"^{pattern}$",))
            else:
                language = Language.of(parse_regex(pattern))
        except ConstraintError as error:
            assert "backreference" in str(error) or error.limit
            continue
        compared += 1
        for text in TEXTS:
            found = ecma_search(f"^{pattern}$", text) if dialect == "ecma" else re.fullmatch(pattern, text)
            assert (text in language) == bool(found), (pattern, text)


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"""(['"]).*\1""", "'a\"'", "'a\""),
        (r"(?P<sep>[-/.])\d\d(?P=sep)", "/12/", "/12-"),
        (r"(?:<(b|i)>[a-z]+</\1>)+", "<b>x</b><i>y</i>", "<b>x</i><i>y</b>"),
        (r"(?:([a-z])(?!\1))+", "abab", "abba"),
        (r"(\d)(\d)\2\1", "1221", "1212"),
    ],
)
def test_common_backreferences_are_enforced(pattern, good, bad):
    language = Language.of(parse_regex("(?a)" + pattern))
    assert good in language and bad not in language


@pytest.mark.parametrize(
    "pattern",
    [
        *[
            r"\p{Lu}\p{Ll}",
            r"\pL\PL",
            r"[\p{Greek}\d-]+",
            r"[^\p{L}\p{N}]",
            r"\p{Script=Han}|a",
            r"[^\P{Lu}]",
        ],
        *[r"\p{^Latin}", r"\p{Emoji_Presentation}", r"(?i)\p{Lu}", r"\\p{2}", r"[\ud800]|\p{sc=Cyrl}"],
        "(?x) \\p{L} # \\p{none}",
    ],
)
def test_unicode_properties(pattern):
    language = Language.of(parse_regex(pattern))
    texts = [*short_texts("aÉπ漢7-ж😀", 2), "\\pp"]
    matches = [text for text in texts if regex.fullmatch(pattern, text)]
    assert matches and [text for text in texts if text in language] == matches
