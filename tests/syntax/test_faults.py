"""Faults that users met with real grammars, schemas and regexes, followed with GPT-2's masks."""

import json
from pathlib import Path

import pytest
from transformers import AutoTokenizer

import guiderail
from guiderail import Grammar, JsonSchema, Regex
from tests.schema.test_model_patterns import model_of

ROWS = list(
    map(json.loads, (Path(__file__).parents[1] / "cases/harder_faults.jsonl").read_bytes().splitlines())
)
KINDS = {
    "grammar": Grammar,
    "regex": Regex,
    "json_schema": JsonSchema,
    "other": lambda given: JsonSchema(model_of(given["pydantic_pattern"])),
}


@pytest.fixture(scope="module")
def encode():
    return AutoTokenizer.from_pretrained("openai-community/gpt2").encode


def is_followed(index, token_ids, max_tokens):
    cursor = index.cursor(max_tokens=max_tokens)
    for token_id in token_ids:
        if token_id not in cursor.allowed_ids():
            return False
        cursor.advance(token_id)
    return cursor.is_complete


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["kind"])
def test_fault(row, gpt2, encode):
    index = guiderail.compile(KINDS[row["constraint_kind"]](row["constraint"]), gpt2)
    for budget in (None, 256):
        texts = row["accept"] + row["reject"]
        assert [text for text in texts if is_followed(index, encode(text), budget)] == row["accept"]
