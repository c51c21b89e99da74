"""Faults that users met with grammars, schemas, classes, tools and regexes, followed with GPT-2's masks."""

import datetime
import json
import typing
from pathlib import Path

import pydantic
import pytest
from transformers import AutoTokenizer

import guiderail
from guiderail import Grammar, JsonSchema, Regex, ToolCalls
from harness.services import SMOLLM2
from tests.schema.test_model_patterns import model_of

CASES = Path(__file__).parents[1] / "cases"
ROWS = list(map(json.loads, (CASES / "harder_faults.jsonl").read_bytes().splitlines()))
TYPE_NAMES = {name: getattr(module, name) for module in (typing, datetime) for name in module.__all__} | {
    name: getattr(pydantic, name) for name in ("AliasPath", "BeforeValidator", "EmailStr", "Field", "HttpUrl")
}


def constraint_of(row):
    given = row["constraint"]
    if row["constraint_kind"] != "other":
        return {"grammar": Grammar, "regex": Regex, "json_schema": JsonSchema}[row["constraint_kind"]](given)
    if "tools" in given:
        return ToolCalls(given["tools"], SMOLLM2, "required")
    if "pydantic_pattern" in given:
        return JsonSchema(model_of(given["pydantic_pattern"]))
    annotation = eval(given["pydantic_type"], dict(TYPE_NAMES))  # the row has it as Python source
    return JsonSchema(pydantic.create_model("Model", **{given["pydantic_field"]: (annotation, ...)}))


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
    index = guiderail.compile(constraint_of(row), gpt2)
    longest = max((len(encode(text)) for text in row["accept"]), default=0)
    for budget in (None, max(256, 2 * longest)):
        texts = row["accept"] + row["reject"]
        assert [text for text in texts if is_followed(index, encode(text), budget)] == row["accept"]
