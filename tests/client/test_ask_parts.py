"""The parts of `ask` that need no sampler."""

import json
import math
from types import SimpleNamespace

import pytest

from guiderail.client import Alternative, TokenScore
from guiderail.client.asking.fields import Chances, Field
from guiderail.client.asking.wrapping import wrapped
from guiderail.constraints.quote import locate


def test_a_schema_that_refers_to_its_own_root_is_not_wrapped():
    assert wrapped({"type": "array", "items": {"$ref": "#"}}) is None


@pytest.mark.parametrize(
    ("piece", "start"), [("in", 7), ("i", 1), ("n in", 5), (" ", 6), ("", 0), ("a.", 10)]
)
def test_a_quote_is_placed_as_whole_words_if_it_can_be(piece, start):
    assert locate(piece, "Linden in a.") == (start, start + len(piece))


def test_values_are_found_and_left_out_and_the_rest_keep_their_spelling():
    text = '{\n "a": [1.10, {"b": "x,\\"}"}, []], "é": null,\n "c": 2}'
    root = Field.read(text)
    assert {leaf.path: text[leaf.start : leaf.end] for leaf in root.leaves()} == {
        ("a", 0): "1.10",
        ("a", 1, "b"): '"x,\\"}"',
        ("a", 2): "[]",
        ("é",): "null",
        ("c",): "2",
    }
    written = root.written(text, {("a", 1, "b"): None, ("c",): "null"})
    assert json.loads(written, parse_float=str) == {"a": ["1.10", {}, []], "é": None, "c": None}


def test_a_fields_confidence_does_not_count_its_layout():
    steps = [
        ('{"é":', 0.1, 0, {}),
        (' "', 0.5, 0, {'"': 0.3, " null": 0.2}),
        ("Os", 0.25, 0.5, {}),
        ('",', 0.6, 0, {'"}': 0.3, "lo": 0.1}),
        ('"n":', 0.1, 0, {}),
        ("7", 0.5, 0, {}),
        ("}", 0.4, 0, {"\n": 0.4, "0": 0.2}),
    ]
    scores = [
        TokenScore(
            0,
            token.encode(),
            math.log(chance),
            masked,
            [Alternative(1, k.encode(), math.log(v)) for k, v in others.items()],
        )
        for token, chance, masked, others in steps
    ]
    text = "".join(step[0] for step in steps)
    chances, (city, count) = Chances(SimpleNamespace(scores=scores, text=text)), Field.read(text).leaves()
    assert chances.of(city, is_quote=False) == pytest.approx(0.8 * 0.5 * 0.9)
    assert chances.of(city, is_quote=True) == pytest.approx(0.8 * 0.25 * 0.9)
    assert chances.of(count, is_quote=False) == pytest.approx(0.5 * 0.8)
