"""`x-quote`: masks are checked against Python's own `in`, and against `jsonschema`."""

import json
import pickle
import random
import re

import numpy as np
import pytest

import guiderail
from guiderail import ConstraintError, Grammar, JsonSchema, Limits, StructuralTag, Vocabulary
from tests.matching import BYTES, accepts
from tests.schema.judge import faults

PIECES = [bytes([byte]) for byte in range(256)]
PIECES += b'"" "," ", "} "] ["O ":"O ":"Z "Os Oslo lo" lo", ." \\" \\n \\u00 \\u00E9 \\"hi 12 202 xx'.split()
PIECES += [b' "O', b" in", "é".encode(), 'é"'.encode(), "😀".encode()[:2], b'"a":"O","b":"Z']
VOCABULARY = Vocabulary.from_tokens([*PIECES, None], eos_ids=[len(PIECES)])
SOURCE = 'Oslo in 2024, "hi" \\ é😀\n\x01 12.'
QUOTE = {"type": "string", "x-quote": True}
WORD = QUOTE | {"minLength": 1}


def record(required=(), **properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [*required],
        "additionalProperties": False,
    }


def strings_in(value):
    if isinstance(value, dict | list):
        return [
            each
            for inner in (value.values() if isinstance(value, dict) else value)
            for each in strings_in(inner)
        ]
    return [value] if isinstance(value, str) else []


SCHEMAS = {
    "bare": QUOTE,
    "required": record("ab", a=WORD, b=WORD),
    "optional": record(
        a={"anyOf": [WORD, {"type": "null"}]}, b=WORD | {"maxLength": 3}, c={"type": "integer"}
    ),
    "long": record("a", a=QUOTE | {"minLength": 12}),
    "pattern": record("ab", a=QUOTE | {"pattern": r"^\d{4}$"}, b=QUOTE | {"pattern": "😀"}),
    "unfilled": record(
        "a", a=WORD, b=QUOTE | {"pattern": "^Z"}, c={"anyOf": [QUOTE | {"minLength": 99}, {"const": 1}]}
    ),
    "listed": {"type": "array", "items": QUOTE | {"enum": ["Oslo", "Bergen", '"hi"']}, "minItems": 1},
    "many": {"type": "array", "items": WORD, "minItems": 6},
    "set": {"type": "array", "items": WORD, "minItems": 3, "uniqueItems": True},
    "reference": record("a", a={"allOf": [{"$ref": "#/$defs/q"}, {"minLength": 2}]})
    | {"$defs": {"q": QUOTE}},
}


def quoting(schema, source=SOURCE, vocabulary=BYTES, **options):
    return guiderail.compile(JsonSchema(schema, **options), vocabulary).quoting(source)


def walk(index, rng, budget):
    """Return a random output's tokens. Each mask is checked against `allows`."""
    cursor, taken = index.cursor(budget), []
    while not cursor.is_finished:
        allowed = cursor.allowed_ids()
        assert allowed, index.vocabulary.decode(taken)
        assert allowed == [token for token in range(len(index.vocabulary)) if cursor.allows(token)]
        plain = [token for token in allowed if index.vocabulary.spelling(token) not in b" \t\n"]
        taken.append(rng.choice(plain or allowed))
        cursor.advance(taken[-1])
    assert budget is None or len(taken) - 1 <= budget
    return taken[:-1]


@pytest.mark.parametrize("name", SCHEMAS)
def test_walks_stay_valid_in_budget_and_in_the_source(name):
    rng = random.Random(name)
    for any_order in (False, True):
        index = quoting(SCHEMAS[name], vocabulary=VOCABULARY, any_order=any_order)
        for spare in (0, 1, 3, 8, 20, 100):
            taken = walk(index, rng, index.min_tokens + spare)
            text = VOCABULARY.decode(taken).decode()
            assert not faults(SCHEMAS[name], text), text
            assert index.pieces(taken) == strings_in(json.loads(text))
            assert all(piece in SOURCE for piece in index.pieces(taken))


@pytest.mark.parametrize("ensure_ascii", [False, True])
@pytest.mark.parametrize(
    ("schema", "fits"),
    [
        (QUOTE, lambda text: True),
        (QUOTE | {"minLength": 3, "maxLength": 5}, lambda text: 3 <= len(text) <= 5),
        (QUOTE | {"pattern": r"\d[.,]"}, lambda text: re.search(r"\d[.,]", text)),
    ],
)
def test_exactly_the_pieces_match(schema, fits, ensure_ascii):
    index, rng = quoting(schema), random.Random(0)
    texts = {SOURCE[start:end] for end in range(len(SOURCE) + 1) for start in range(end + 1)}
    texts = set(sorted(texts)[::4])
    texts |= {"".join(rng.choices(SOURCE, k=2)) + text for text in sorted(texts)[::3]} | {"oslo", "è", "😁"}
    for text in texts:
        expected = text in SOURCE and bool(fits(text))
        assert accepts(index, json.dumps(text, ensure_ascii=ensure_ascii)) == expected, text


def test_a_real_vocabulary_allows_just_the_tokens_that_go_on_in_the_source(smollm2):
    source = "The café in New York is not the one in New Jersey, or in Newark."
    cursor = quoting(QUOTE, source, smollm2).cursor()
    for piece in (b'"', b"New"):
        cursor.advance(smollm2.texts.index(piece))
    plain = {token for token, text in enumerate(smollm2.texts) if text and b'"' not in text}
    expected = {token for token in plain if b"New" + smollm2.texts[token] in source.encode()}
    assert set(cursor.allowed_ids()) & plain == expected
    assert {smollm2.texts[token] for token in expected} >= {b" York", b" Jersey", b"ark"}


def test_the_other_branches_of_a_union_stay_open():
    index = quoting({"anyOf": [WORD, {"enum": ["none", "Oslo-ish"]}]})
    verdicts = {
        text: accepts(index, f'"{text}"') for text in ["none", "Oslo-ish", "Oslo", "n", "no", "Oslo-"]
    }
    assert [text for text, verdict in verdicts.items() if verdict] == ["none", "Oslo-ish", "Oslo", "n"]
    tagged = {"anyOf": [record("ak", a=each, k={"const": kind}) for kind, each in enumerate([WORD, {}])]}
    index = quoting(tagged)
    assert accepts(index, '{"a":"Oslo","k":0}') and accepts(index, '{"a":"Oslo","k":1}')
    assert accepts(index, '{"a":"Bergen","k":1}') and not accepts(index, '{"a":"Bergen","k":0}')
    rng, index = random.Random(1), quoting(tagged, vocabulary=VOCABULARY)
    for spare in (0, 2, 5, 9, 14, 60):
        value = json.loads(VOCABULARY.decode(walk(index, rng, index.min_tokens + spare)))
        assert value["k"] == 1 or value["a"] in SOURCE


@pytest.mark.parametrize(
    ("constraint", "around"),
    [
        (Grammar(f'start: "x" %json {json.dumps(record("a", a=WORD))} "y"'), 'x{"a":"%s"}y'),
        (
            StructuralTag(
                {
                    "type": "tag",
                    "begin": "<c>",
                    "content": {"type": "json_schema", "json_schema": WORD},
                    "end": "</c>",
                }
            ),
            '<c>"%s"</c>',
        ),
    ],
)
def test_it_holds_in_a_schema_inside_another_constraint(constraint, around):
    index = guiderail.compile(constraint, BYTES).quoting(SOURCE)
    assert accepts(index, around % "Oslo") and not accepts(index, around % "Rome")


def test_a_vocabulary_that_lacks_letters_meets_no_dead_end():
    vocabulary = Vocabulary.from_tokens([b'"', b"ab", b"c", b"a", None], eos_ids=[4])
    index = quoting(QUOTE | {"minLength": 3}, "zabzabca", vocabulary)
    texts = {vocabulary.decode(walk(index, random.Random(seed), None)) for seed in range(12)}
    assert texts == {b'"abc"', b'"abca"'}


def test_a_cursor_rolls_back_travels_and_outlives_its_engine():
    index = guiderail.compile(JsonSchema(QUOTE | {"maxLength": 5000}), BYTES, limits=Limits(max_states=2048))
    source = "".join(random.Random(0).choices("abé", k=2000))
    cursor = index.quoting(source).cursor()
    for byte in f'"{source[:1990]}'.encode():
        cursor.advance(byte)
    expected = sorted([ord('"'), source[1990].encode()[0], *[ord("\\")] * (source[1990] == "é")])
    assert pickle.loads(pickle.dumps(cursor)).allowed_ids() == cursor.allowed_ids() == expected
    cursor.rollback(len(source[:1990].encode()))
    assert bytes(cursor.allowed_ids()) == b'"\\ab\xc3'


def test_sources_share_an_index_and_leave_nothing_in_it():
    index = guiderail.compile(JsonSchema(WORD), BYTES)
    assert accepts(index.quoting("Oslo"), '"Os"') and not accepts(index.quoting("Rome"), '"Os"')
    assert (
        np.unpackbits(index.mask_for(index.successors_for(index.start_key)[0]).words.view(np.uint8)).sum()
        > 100
    )


@pytest.mark.parametrize(
    ("schema", "source", "message"),
    [
        (WORD, None, "quote_from must give its source"),
        ({"type": "string"}, "a", "quote_from needs a constraint with"),
        (WORD, "a" * 200_001, "past the limit max_quote_source = 200000"),
        (WORD, "", "no piece of quote_from fits"),
        (WORD, "a\ud800", "lone surrogate at position 1"),
        (WORD, b"a", "must be a str"),
        (record("a", a=QUOTE | {"pattern": "z"}), "abc", "no piece of quote_from fits"),
        (
            {"type": "array", "items": WORD, "minItems": 2, "uniqueItems": True},
            "a",
            "no piece of quote_from fits",
        ),
        ({"x-quote": "yes"}, "a", "/x-quote"),
        ({"type": "object", "propertyNames": QUOTE}, "a", "/propertyNames/x-quote"),
    ],
    ids=lambda value: str(value)[:30].encode(errors="replace").decode(),
)
def test_refusals(schema, source, message):
    with pytest.raises(ConstraintError, match=message):
        index = guiderail.compile(JsonSchema(schema), BYTES)
        (index if source is None else index.quoting(source)).cursor()


def test_a_style_that_is_not_json_refuses_it():
    tag = {"type": "json_schema", "json_schema": record("a", a=WORD), "style": "qwen_xml"}
    with pytest.raises(ConstraintError, match="only where strings are written as in JSON"):
        guiderail.compile(StructuralTag(tag), BYTES)


@pytest.mark.parametrize("budget", [None, 12, 3000])
def test_a_pattern_that_matches_only_at_the_end_of_a_long_source(gpt2, budget):
    rng = random.Random(0)
    source = " ".join(rng.choices(["the", "tide", "came", "in", "at", "10", "é"], k=2000)) + " 90210"
    cursor, taken = quoting(QUOTE | {"pattern": "[0-9]{5}"}, source, gpt2).cursor(budget), []
    while len(taken) < 30 and not cursor.is_complete:
        taken.append(rng.choice(cursor.allowed_ids()))
        cursor.advance(taken[-1])
    text = gpt2.decode(taken)
    assert cursor.is_complete or budget != 12
    assert not cursor.is_complete or (json.loads(text).endswith("90210") and json.loads(text) in source)
    assert cursor.allowed_ids()


def test_matching_a_source_is_refused_before_generation_if_it_is_too_much_work():
    schema = JsonSchema(QUOTE | {"pattern": "x", "maxLength": 900})
    index = guiderail.compile(schema, BYTES, limits=Limits(max_step_work=200_000))
    assert accepts(index.quoting("a" * 100 + "x"), '"ax"')
    with pytest.raises(ConstraintError, match=r"search of quote_from .* max_step_work"):
        index.quoting("a" * 3000 + "x")


@pytest.mark.parametrize("pattern", ["^(..)*$", "^(a|bb)+$", "ab.*a", "^a{2,5}b?$", "b$"])
def test_pieces_under_a_pattern_are_those_that_re_finds(pattern):
    source = "".join(random.Random(pattern).choices("aabé", k=14))
    index, pieces = quoting(QUOTE | {"pattern": pattern}, source), set()
    waiting = [(index.cursor(), b"")]
    for cursor, text in waiting:
        pieces |= {json.loads(text)} if cursor.is_complete else set()
        for byte in set(cursor.allowed_ids()) - {ord("\\"), 256}:
            waiting.append((cursor.copy(), text + bytes([byte])))
            waiting[-1][0].advance(byte)
        assert cursor.allowed_ids(), text
    every = {source[start:end] for end in range(len(source) + 1) for start in range(end + 1)}
    assert pieces == {piece for piece in every if re.search(pattern, piece)}


def test_free_text_before_a_quote_hides_no_wrong_one():
    parts = [{"type": "any_text"}, {"type": "json_schema", "json_schema": QUOTE}]
    index = guiderail.compile(StructuralTag({"type": "sequence", "elements": parts}), BYTES).quoting("abc")
    texts = ['He said "abc"', 'He said "zzz" or "bc"', 'Here: ""zzz"', 'He said "abc"zzz"']
    assert [accepts(index, text) for text in texts] == [True, True, False, False]


@pytest.mark.parametrize(
    ("text", "reason"), [('["Os","Os"', "repeat another"), ('["Os","Oz', "no fitting piece")]
)
def test_a_refusal_names_its_filter(text, reason):
    vocabulary = Vocabulary.from_tokens([*PIECES, text[6:].encode(), None], eos_ids=[len(PIECES) + 1])
    cursor = quoting(SCHEMAS["set"], vocabulary=vocabulary).cursor()
    for byte in text[:6].encode():
        cursor.advance(byte)
    with pytest.raises(guiderail.TokenError, match=reason):
        cursor.advance(len(PIECES))
