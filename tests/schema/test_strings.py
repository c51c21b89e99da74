"""Patterns against an ECMA-262 engine, formats against `jsonschema`'s checkers, and escapes."""

import datetime
import json
import random
import re

import pytest

import guiderail
from guiderail import ConstraintError, JsonSchema
from guiderail.patterns.formats import FORMATS
from tests.matching import accepts, index_of, random_walk
from tests.random_patterns import short_texts
from tests.schema.judge import ecma_search, faults, says_nothing_is_valid
from tests.schema.walks import JSON_PIECES, walk

ATOMS = [
    *["a", "b", "ab", "é", "😀", '"', "\\\\", "\\n", ".", "\\d", "\\D", "\\w", "\\W", "\\s", "\\S", "\\/"],
    *["[ab]", "[^a]", "[^]", "[]", "[a-é]", "[\\d-]", '[^\\s"]', "\\u00e9", "\\u{1F600}", "\\ud83d\\ude00"],
    *["\\x61", "\\cJ", "\\p{Lu}", "[😀-😎]"],
]
ALPHABET = 'aab1 _é😀"\\\n/A٣\u2028'


def random_pattern(rng, depth=2):
    parts = []
    for _ in range(rng.randint(1, 3)):
        roll = rng.random()
        if roll < 0.2:
            parts.append(rng.choice(["^", "$", "^", "$", "\\b", "\\B"]))
        elif roll < 0.3 and depth:
            parts.append(f"({rng.choice(['?=', '?!', '?<=', '?<!'])}{random_pattern(rng, depth - 1)})")
        else:
            atom = (
                f"({rng.choice(['', '?:'])}{random_pattern(rng, depth - 1)})"
                if roll < 0.45 and depth
                else None
            )
            parts.append(
                (atom or rng.choice(ATOMS)) + rng.choice(["", "", "", "*", "+", "?", "{2}", "{1,2}?"])
            )
    pattern = "".join(parts)
    return rng.choice([pattern, f"^{pattern}$", f"{pattern}|{rng.choice(ATOMS)}$"])


@pytest.mark.parametrize("seed", range(4))
def test_patterns_with_lengths_agree_with_ecma(seed):
    rng, compiled = random.Random(seed), 0
    for _ in range(50):
        pattern, negated = random_pattern(rng), rng.random() < 0.25
        least, most = rng.choice([(0, 99), (0, 99), (0, 2), (2, 3), (1, 99)])
        schema = {"type": "string", "minLength": least, "maxLength": most}
        schema |= {"not": {"pattern": pattern}} if negated else {"pattern": pattern}
        values = ["".join(rng.choices(ALPHABET, k=rng.randrange(5))) for _ in range(40)]
        verdicts = {
            value: least <= len(value) <= most and ecma_search(pattern, value) != negated for value in values
        }
        try:
            index = guiderail.compile(JsonSchema(schema), JSON_PIECES)
        except ConstraintError as error:
            assert says_nothing_is_valid(error) and not any(verdicts.values()), (schema, error)
            continue
        compiled += 1
        for value, verdict in verdicts.items():
            for ascii_only in (False, "\\p" not in pattern):
                assert accepts(index, json.dumps(value, ensure_ascii=ascii_only)) == verdict, (schema, value)
        if "\\p" not in pattern:  # the judge's Unicode may be newer
            text = walk(index, rng, 6)
            assert not faults(schema, text), (schema, text)
    assert compiled >= 30


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_drawn_formats_are_valid_and_drawn_negations_are_not(name):
    rng = random.Random(0)
    schema = {"type": "string", "format": name}
    index = index_of(JsonSchema(schema))
    for _ in range(12 if "iri" in name else 60):
        text = random_walk(index, rng, index.min_tokens + rng.choice([3, 12, 40, 90]))
        assert not faults(schema, text), text
    if FORMATS[name].possible:
        schema = {"type": "string", "not": {"format": name}}
        index = guiderail.compile(JsonSchema(schema), JSON_PIECES)
        for _ in range(12):
            text = walk(index, rng, 8)
            assert not faults(schema, text), text


def test_dates_are_the_calendars():
    index = index_of(JsonSchema({"$schema": "http://json-schema.org/draft-04/schema#", "format": "date"}))
    days = [(year, 2, 29) for year in range(0, 2500, 2)]
    for year, month, day in days + [(2023, month, day) for month in range(14) for day in range(33)]:
        try:
            is_real = bool(datetime.date(year, month, day))
        except ValueError:
            is_real = False
        assert accepts(index, f'"{year:04}-{month:02}-{day:02}"') == is_real


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (
            {"maxLength": 1},
            ['"\\ud83d\\ude00"', '"😀"', '"\\u0041"', '"\\/"'],
            ['"\\ud83d"', '"\\ude00"', '"ab"'],
        ),
        ({"minLength": 2}, ['"😀😀"'], ['"\\ud83d\\ude00"']),
        ({"minLength": 3000, "maxLength": 5000}, [f'"{"é" * 3000}"'], [f'"{"a" * n}"' for n in (2999, 5001)]),
        ({"pattern": "^a.*b$", "maxLength": 4000}, [f'"a{"x" * 3998}b"'], [f'"a{"x" * 3999}b"', '"ab\\n"']),
        ({"format": "email", "pattern": "org$", "maxLength": 8}, ['"a@b.org"'], ['"a@b.com"', '"abc@b.org"']),
        ({"format": "date", "enum": ["2023-02-29", "2024-02-29"]}, ['"2024-02-29"'], ['"2023-02-29"']),
        (
            {"format": "hostname"},
            [f'"{"a" * 63}.b"', '"a--b"', '"r4---sn.example"', '"xn--bcher-kva.example"'],
            [f'"{"a" * 64}"', f'"{"a." * 127}a"', '"xn--"'],
        ),
        ({"format": "idn-hostname"}, ['"a--b.abc--d"'], ['"ab--c"', '"a.b---c"', '"xn--a"']),
        ({"pattern": "(?i)^é[a-c]+[^k]\\W$"}, ['"ÉaBx-"', '"éCx "'], ['"éd1-"', '"éaK-"', '"éaxs"']),
        ({"format": "made-up"}, ['"anything"'], []),
        ({"pattern": "^\\_a{b}]$"}, ['"_a{b}]"'], ['"_a"']),
        ({"enum": ["京都", "😀"]}, ['"京都"', json.dumps("京都"), json.dumps("😀")], ['"京"']),
        # Validators differ on a leap second, so it is not generated for the format or for its negation.
        ({"not": {"format": "time"}}, ['"noon"'], ['"23:59:60Z"', '"12:00:00Z"']),
        ({"not": {"format": "time", "const": "23:59:60Z"}}, ['"12:00:00Z"'], ['"23:59:60Z"']),
    ],
)
def test_edges(schema, good, bad):
    index = index_of(JsonSchema(schema))
    assert [text for text in good if not accepts(index, text)] == []
    assert [text for text in bad if accepts(index, text)] == []


def test_a_schema_read_to_the_letter_takes_double_hyphens_but_no_punycode():
    index = index_of(JsonSchema({"format": "hostname"}, exact=True))
    hosts = ["ab--c.org", "axn--b", "xn--bcher-kva.example", "www.XN--a"]
    assert [host for host in hosts if accepts(index, json.dumps(host))] == hosts[:2]


@pytest.mark.parametrize(
    ("pattern", "in_python"),
    [
        *[
            (pattern, pattern)
            for pattern in (
                *(r"\Aa+\Z", r"\Aa|b\Z", r"(?:\A|b)a(?:b|\Z)", r"\A(?!ab\Z)[ab]+\Z", r"\\A", r"a\Zb|A"),
                *(r"^(?P<x>[ab])(?P=x)$", r"^a(?#one)+(?#two)b$", r"(?s)^a.b$", r"(?is)^a.$", r"^(?s:.).$"),
                *(r"^(?i:a)b$", r"(?i)^a(?-i:b)a?$", r"^([ab])(?i:\1)\1$", r"^\U00000061\a?$"),
            )
        ],
        (r"\A[ab]{2}\z", r"\A[ab]{2}\Z"),
        (r"(?-mix:\Aab?\z)", r"\Aab?\Z"),
        (r"(?i-mx:\Aab\z)", r"(?i)\Aab\Z"),
        (r"^(?i)ab$", r"(?i)^ab$"),
        (r"^\x{61}\e?\pL$", r"^a\x1b?[abAB]$"),
    ],
)
def test_other_dialects_spellings_mean_what_they_do_in_python(pattern, in_python):
    texts = short_texts("abAB\n\\", 3)
    found = [text for text in texts if re.search(in_python.replace("$", r"\Z"), text)]
    index = index_of(JsonSchema({"pattern": pattern}))
    assert found and [text for text in texts if accepts(index, json.dumps(text))] == found


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("(a+)\\1", "backreference"),
        ("\\h+", "no escape \\h"),
        ("[\\A]", "no escape \\A"),
        ("(?m)^a$", "the only flags"),
        ("(?x:a b)", "the only flags"),
        ("(?P=late)(?P<late>a)", "one earlier group"),
        ("a(?i)b", "at the start"),
        ("(?i)\\p{Lu}", "remove the flag"),
        ("a{,3}", "{0,n}"),
        ("\\p{Script=Klingon}", "Script=Klingon"),
        *[
            (pattern, "position")
            for pattern in ("(", "a)", "[a", "*", "a**", "a{2,1}", "[b-a]", "\\", "\\u{110000}")
        ],
    ],
)
def test_refused_patterns_name_their_place(pattern, words):
    for schema, pointer in [
        ({"items": {"pattern": pattern}}, "/items/pattern"),
        ({"patternProperties": {pattern: {}}}, f"/patternProperties/{pattern}"),
    ]:
        with pytest.raises(ConstraintError) as caught:
            index_of(JsonSchema(schema))
        assert caught.value.pointer == pointer
        assert words in str(caught.value)
