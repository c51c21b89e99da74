"""The Unicode tables, with `re` and `unicodedata` as the judges."""

import re
import string
import subprocess
import sys
import unicodedata
from collections import defaultdict
from pathlib import Path

import pytest

from guiderail import Regex
from guiderail.automata.charset import CharSet
from guiderail.compiler import build_automaton
from guiderail.patterns.characters import cased
from guiderail.patterns.unicode import CASED, TABLE, named_set, scanned_table
from guiderail.syntax.regex import parse_regex

needs_table = pytest.mark.skipif(
    not Path(TABLE).exists(), reason="needs a table: run python -m guiderail.patterns.unicode"
)


@pytest.fixture(scope="module")
def characters():
    return "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))


def members(characters):
    return "".join([chr(one) for first, last in characters.ranges for one in range(first, last + 1)])


@needs_table
def test_the_table_is_what_a_scan_finds():
    assert Path(TABLE).read_text() == scanned_table()


def test_every_table_names_the_same_sets():
    tables = list(Path(TABLE).parent.glob("*.txt"))
    names = {tuple(line.split()[0] for line in path.read_text().splitlines()) for path in tables}
    assert len(tables) >= 4 and len(names) == 1


@pytest.mark.parametrize("escape", [r"\d", r"\s", r"\w"])
def test_a_shorthand_agrees_with_re(characters, escape):
    assert members(named_set(escape)) == "".join(re.findall(escape, characters))


def test_categories_and_cases_agree_with_python(characters):
    expected = defaultdict(list)
    for one in characters:
        category = unicodedata.category(one)
        expected[category].append(one)
        expected[category[0]].append(one)
    expected["LC"] = sorted(expected["Lu"] + expected["Ll"] + expected["Lt"])
    expected[CASED] = [one for one in characters if one.lower() != one or one.upper() != one]
    assert [name for name, those in expected.items() if members(named_set(name)) != "".join(those)] == []


@pytest.mark.parametrize("flags", ["(?i)", "(?ia)"])
def test_ascii_letters_and_classes_fold_as_in_re(flags):
    text = cased() + string.digits + string.punctuation
    for item in [*string.ascii_letters, "[a-z]", "[^H-T]", "[Z-a]", r"[\dk]", r"[^\Ws]", r"[\wI]", "[^i]"]:
        found = parse_regex(flags + item) & CharSet.of(text)
        assert found == CharSet.of(re.findall(flags + item, text)), item


def test_a_python_with_no_table_gives_the_same_automaton():
    pattern = r"\w\d\s\p{Lu}\p{N}(?i:[à-ÿ])"
    program = f"""
import os, unicodedata
unicodedata.unidata_version = "99.0.0"
from guiderail import Regex
from guiderail.compiler import build_automaton
from guiderail.patterns.unicode import TABLE
assert not os.path.exists(TABLE)
print(build_automaton(Regex({pattern!a})).id)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == f"{build_automaton(Regex(pattern)).id}\n"
