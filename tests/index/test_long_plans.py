"""Budgets where completions are long, or have many orders: `min_tokens` is tight, and still enough."""

import json
import random
import re

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import guiderail
from guiderail import ConstraintError, Grammar, JsonSchema, Regex
from guiderail.automata.expression import Concat, Repeat
from guiderail.automata.names import Marker
from tests.index import test_tokens
from tests.matching import accepts, index_of, random_walk
from tests.random_grammars import random_grammar
from tests.schema.generated import random_schema
from tests.schema.judge import faults
from tests.schema.walks import JSON_PIECES, walk


def many(count, kind):
    names = [f"field_{number}_name" for number in range(count)]
    schema = {"type": "object", "properties": {name: {"type": kind} for name in names}, "required": names}
    return schema, dict.fromkeys(names, "" if kind == "string" else 0)


@pytest.mark.parametrize(
    ("schema", "match", "any_order"),
    [
        (*many(40, "string"), True),
        (*many(41, "integer"), True),
        (*many(300, "string"), True),
        (*many(1000, "integer"), False),
        ({"type": "string", "minLength": 17_000}, "x" * 17_000, False),
        ({"type": "array", "items": {"type": "boolean"}, "minItems": 9000}, [True] * 9000, False),
    ],
    ids=["40 in any order", "41 in any order", "300 in any order", "1,000", "long string", "long array"],
)
def test_min_tokens_is_within_a_tenth_of_a_real_match(schema, match, any_order, gpt2):
    tokenizer = Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
    real = tokenizer.encode(json.dumps(match, separators=(",", ":"))).ids
    index = guiderail.compile(JsonSchema(schema, any_order=any_order), gpt2)
    assert index.min_tokens <= 1.1 * len(real)
    cursor = index.cursor(int(1.1 * len(real)))
    for token_id in real:
        cursor.advance(token_id)
    assert cursor.is_complete


def test_random_schemas_finish_in_time_beside_a_long_branch():
    rng = random.Random(0)
    for _ in range(150):
        schema = {"anyOf": [random_schema(rng), {"type": "string", "minLength": 20_000}]}
        try:
            index = guiderail.compile(JsonSchema(schema, any_order=rng.random() < 0.5), JSON_PIECES)
        except ConstraintError:
            continue
        for spare in (0, 2, 12) if index.min_tokens < 200 else ():
            assert not faults(schema, walk(index, rng, spare)), schema


def test_random_grammars_finish_in_time_beside_a_long_branch():
    rng = random.Random(0)
    for _ in range(100):
        grammar = random_grammar(rng)[1]
        index = guiderail.compile(Grammar(grammar.replace("::=", '::= "z"{20000} |', 1)), JSON_PIECES)
        for spare in (0, 3) if index.min_tokens < 200 else ():
            assert accepts(Grammar(grammar), random_walk(index, rng, index.min_tokens + spare)), grammar


@pytest.mark.parametrize("spare", [0, 5])
def test_long_texts_and_many_members_finish_in_time(spare):
    rng = random.Random(spare)
    pattern = "(é[a-c]{2}|0{6}){700}9{17000}"
    index = guiderail.compile(Regex(pattern), JSON_PIECES)
    assert re.fullmatch(pattern, random_walk(index, rng, index.min_tokens + spare))
    schema, _ = many(50, "string")
    schema |= {"required": schema["required"][:20], "minProperties": 45, "additionalProperties": False}
    index = guiderail.compile(JsonSchema(schema, any_order=True), JSON_PIECES)
    assert not faults(schema, walk(index, rng, spare))


def test_a_marker_that_is_no_token_here_does_not_loosen_a_long_need():
    expression = Concat([Marker("<b>"), Marker("<a"), Repeat("ab", 17_000, None)])
    assert index_of(expression, test_tokens.SMALL).min_tokens == 17_003
