"""Bounds and multiples against exact arithmetic, and against what `json.loads` reads back."""

import json
import random
from fractions import Fraction

import pytest

import guiderail
from guiderail import ConstraintError, JsonSchema
from tests.matching import accepts, index_of
from tests.schema.judge import faults, is_valid, says_nothing_is_valid
from tests.schema.walks import JSON_PIECES, walk

BOUNDS = [
    0,
    1,
    -1,
    9,
    10,
    99,
    100,
    255,
    -128,
    1999,
    0.5,
    0.1,
    -0.01,
    3.14159,
    99.99,
    1e-7,
    -2.5e-9,
    12345.678,
]
HUGE = [
    2**53 + 1,
    2**63 - 1,
    -(2**63),
    1e16,
    1e22,
    1e23,
    3.4e38,
    1.7976931348623157e308,
    5e-324,
    1e-300,
    10**250,
]
STEPS = [1, 2, 3, 5, 7, 10, 12, 100, 3600, 0.5, 0.25, 0.1, 0.01, 1.5, 2.5, 1e-4]
LOWS, HIGHS = ["minimum", "exclusiveMinimum"], ["maximum", "exclusiveMaximum"]


def random_number_schema(rng, bounds):
    low, high = sorted(rng.sample(bounds, 2))
    keywords = [(rng.choice(LOWS), low), (rng.choice(HIGHS), high), ("multipleOf", rng.choice(STEPS))]
    keywords.append(("not", {"multipleOf": rng.choice(STEPS[:6])}))
    kept = [pair for pair, share in zip(keywords, (0.8, 0.8, 0.35, 0.1), strict=True) if rng.random() < share]
    return {"type": rng.choice(["integer", "number", "number"]), **dict(kept)}


def near(rng, bounds):
    offset = rng.choice([0, 0, 1, 2, 10, 90, Fraction(1, 2), Fraction(1, 100), Fraction(1, 10**6)])
    value = Fraction(repr(rng.choice(bounds))) * rng.choice([1, 1, 1, 10, -1]) + offset * rng.choice([1, -1])
    return json.dumps(int(value) if value.denominator == 1 else float(value))


@pytest.mark.parametrize("seed", range(3))
def test_ordinary_numbers_get_the_exact_verdict(seed):
    rng = random.Random(seed)
    for _ in range(50):
        schema = random_number_schema(rng, BOUNDS)
        own = [value for value in schema.values() if isinstance(value, int | float)]
        texts = {near(rng, [*own, *rng.sample(BOUNDS, 2)]) for _ in range(40)}
        if "multipleOf" in schema or "not" in schema:
            texts = {text for text in texts if "e" not in text}
        try:
            index = index_of(JsonSchema(schema))
        except ConstraintError as error:
            assert says_nothing_is_valid(error), (schema, error)
            assert not any(is_valid(schema, text) for text in texts), schema
            continue
        for text in texts:
            assert accepts(index, text) == is_valid(schema, text), (schema, text)


@pytest.mark.parametrize("seed", range(3))
def test_drawn_numbers_are_valid_as_written_and_as_read(seed):
    rng = random.Random(seed)
    walked = 0
    for _ in range(50):
        schema = random_number_schema(rng, BOUNDS + HUGE)
        try:
            index = guiderail.compile(JsonSchema(schema), JSON_PIECES)
        except ConstraintError:
            continue
        for _ in range(15):
            text = walk(index, rng, rng.choice([0, 2, 8, 40]))
            assert not faults(schema, text), (schema, text)
            assert Fraction(repr(schema.get("minimum", -(10**400)))) <= Fraction(text), (schema, text)
            assert Fraction(repr(schema.get("maximum", 10**400))) >= Fraction(text), (schema, text)
            walked += 1
    assert walked > 500


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "number"}, ["-0.0", "1E5", "1.5e+300", "2e-100"], ["1e999", "9" * 400, "-", "1e", "+1"]),
        ({"type": "integer"}, ["-0", "9" * 200], ["9" * 4301, "1.5", "01"]),
        ({"exclusiveMaximum": 1}, ["0.9999999999999999"], ["1", "1.0", "0.99999999999999999999"]),
        ({"exclusiveMinimum": 0}, ["1e-300", "0.000001"], ["0", "0.0", "-0", "0." + "0" * 400 + "1"]),
        ({"maximum": 2**63 - 1}, [str(2**63 - 1)], [str(2**63), f"{2**63 - 1}.0"]),
        ({"multipleOf": 0.01}, ["0.07", "19.99", "-3", "2.50"], ["0.001", "19.995"]),
        ({"multipleOf": 0.123456789, "minimum": 0, "maximum": 1}, ["0.246913578"], ["0.2469135"]),
        ({"not": {"type": "integer"}}, ["0.5"], ["1", "1.0", "1e2", "1.00000000000000000001"]),
        ({"enum": [1, 2.0, 1e-7]}, ["1", "1.0", "2", "2.0", "1e-07", "0.0000001"], ["true", "3"]),
    ],
)
def test_edges(schema, good, bad):
    index = index_of(JsonSchema(schema))
    assert [text for text in good if not accepts(index, text)] == []
    assert [text for text in bad if accepts(index, text)] == []
