"""The kernels run as Python, under GUIDERAIL_CHECKED_KERNELS=1, against the same kernels compiled."""

import random

import numpy as np
import pytest

from guiderail import ConstraintError, Grammar, Index, JsonSchema, Regex
from guiderail.automata.assembler import assemble
from guiderail.automata.expression import Concat, Either, Graph, Repeat, Span
from guiderail.automata.names import Marker
from guiderail.compiler import build_automaton
from guiderail.index.kernels.checked import CheckedTable, StrayAccess
from tests.index import test_expressions, test_tokens
from tests.index.checked import with_checked_kernels
from tests.index.languages import WORDS, random_expression

RECORD = {"type": "object", "properties": {"a": {"type": "string", "maxLength": 9}, "b": {"type": "number"}}}
MANY = {"type": "object", "properties": {f"k{number}": {"const": 1} for number in range(42)}}
NAMES = 'start: (NAME NAME? ("=" NUMBER)? ";")+\nNAME: /[a-zé]+/\nNUMBER: /[0-9]+(e[0-9])?/\n%ignore " "'
CONSTRAINTS = [  # each with a text to start from
    (Regex(r'[^"]{2,50}"\?[?\x7f]'), ""),
    (Regex(r"[^é]{1,5}é[a-zа-я]+ is 😀"), ""),
    (Regex(r"(\w+ ){1,3}!"), ""),
    (JsonSchema(RECORD | {"required": ["a"]}), '{"a":"'),
    (JsonSchema(RECORD | {"additionalProperties": True}), '{"'),
    (JsonSchema(MANY | {"minProperties": 3, "additionalProperties": False}, any_order=True), '{"k1":1,'),
    (
        JsonSchema({"type": "array", "items": {"enum": [1, 2, "a"]}, "uniqueItems": True, "minItems": 2}),
        "[1,",
    ),
    (Grammar('root ::= root "+" root | "(" root ")" | [a-z]+'), "(a+"),
    (Grammar(NAMES), "a"),
    (Grammar(NAMES, longest_match=True), "a=1"),
    (Grammar('start: call+\nTEXT: /[a-z ]*/\nhead[lazy]: TEXT "ab"\ncall: head "=" /[0-9]+/ ";"'), "a"),
    (Grammar('start: x <[0]> x\nx: /[a-z]+/ | x x | "(" x ")"'), ""),
]


def answers(cases):
    """Walk each automaton with and without a budget, and return all that its index said on the way."""
    said = []
    for automaton, vocabulary, start in cases:
        try:
            rng, index = random.Random(0), Index(automaton, vocabulary)
        except ConstraintError as error:
            said.append(str(error))
            continue
        for budget in (None, index.min_tokens + 2 * len(start) + 1):
            cursor = index.cursor(budget)
            for byte in start.encode():
                cursor.advance(vocabulary.tokens.index(bytes([byte])))
            for _ in range(4):
                allowed, forced, key = cursor.allowed_ids(), cursor.forced_tokens(), cursor.state_key
                said.append((budget, allowed, forced, key, index.mask_for(key).horizon))
                said.append((cursor.budget_narrows, cursor.allows(rng.randrange(len(vocabulary)))))
                for token_id in forced or [rng.choice(allowed)]:
                    cursor.advance(token_id)
    return said


def test_masks_budgets_and_jumps_are_the_same_when_checked():
    rng = random.Random(0)
    cases = [(build_automaton(constraint), WORDS, start) for constraint, start in CONSTRAINTS]
    cases += [(assemble(random_expression(rng)[0]), test_expressions.SMALL, "") for _ in range(30)]
    cut = Concat([Span(Graph([[("a", 1)], [("a", 2)], []], [2]), 1, True), "b"])
    long_text = Concat([Marker("a<b>"), Repeat(Either(["ab", "é"]), 17_000, None), "ab" * 600])
    with_tokens = [cut, long_text, *[test_tokens.random_expression(rng) for _ in range(30)]]
    cases += [(assemble(expression), test_tokens.SMALL, "") for expression in with_tokens]
    assert with_checked_kernels(answers, cases) == answers(cases)


@pytest.mark.parametrize("index", [-1, 2, slice(-1, 1), slice(1, 3), slice(2, 1)])
def test_a_checked_table_refuses_what_is_outside_it(index):
    words = np.arange(4, dtype=np.int32)
    middle = CheckedTable.at("words", words.dtype, words.ctypes.data, len(words))[1:3]
    assert list(middle) == [1, 2]
    with pytest.raises(StrayAccess, match="2 cells of words"):
        middle[index]
    if isinstance(index, int):
        with pytest.raises(StrayAccess):
            middle[index] = 0
