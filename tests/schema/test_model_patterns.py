"""A Pydantic field's pattern means what Pydantic's validator means by it."""

import json
import random
import re
from typing import Annotated

import pytest
from pydantic import ConfigDict, Field, ValidationError, create_model

from guiderail import ConstraintError, JsonSchema
from guiderail.constraints.model_schema import model_schema
from tests.matching import accepts, index_of, random_walk
from tests.random_patterns import short_texts

TEXTS = [*short_texts("aZ7é٣-]ı\n\r\x1c²", 2), "abc", "ABC", "a-b", "aéb", "a b"]
RUST = [
    *[r"^[[:upper:]]{3}$", r"^[a-z]+\W[a-z]+$", r"^\d\D$", r"^\w+$", r"^\s\S$", r"^.$", r"(?s)\A.\z", r"a\b"],
    *[r"(?i)^[a-z]$", r"^a(?i)z$", r"(?m)^a$", r"^[\w&&[^a]]$", r"^[a-c--b]+$", r"^[^\W\d]$", r"^\p{Latin}$"],
    *[r"(?x) ^ a \- # note", r"^(?-u:\w)+$", r"^(?<name>a|7)\x{e9}?$", r"^\PL$", r"^[[:^alpha:]Z]$", r"\B7"],
]
PYTHON = [r"^\w+$", r"^a$", r"(?i)^[a-z]\Z", r"^(a|7)\1$", r"^(?!a)\S\s$", re.compile("^a.", re.I | re.S)]


def model_of(pattern, engine="rust-regex"):
    code = Annotated[str, Field(pattern=pattern)]
    return create_model("Model", __config__=ConfigDict(regex_engine=engine, extra="forbid"), code=code)


def is_valid(model, text):
    try:
        model.model_validate_json(text)
    except ValidationError:
        return False
    return True


@pytest.mark.parametrize(
    ("pattern", "engine"), [*[(one, "rust-regex") for one in RUST], *[(one, "python-re") for one in PYTHON]]
)
def test_masks_agree_with_the_validator(pattern, engine):
    model = model_of(pattern, engine)
    index = index_of(JsonSchema(model))
    records = [json.dumps({"code": text}, ensure_ascii=False) for text in TEXTS]
    valid = [record for record in records if is_valid(model, record)]
    assert valid and [record for record in records if accepts(index, record)] == valid
    rng = random.Random(0)
    assert [text for _ in range(30) if not is_valid(model, text := random_walk(index, rng, 30))] == []


def test_a_pattern_that_means_the_same_stays_as_written():
    assert '"^[A-Z]{2}-[0-9]+$"' in json.dumps(model_schema(model_of("^[A-Z]{2}-[0-9]+$")))
    assert json.dumps(r"^[\p{Nd}]{5}$") in json.dumps(model_schema(model_of(r"^\d{5}$")))


def test_a_pattern_that_cannot_be_enforced_is_refused_with_its_text():
    with pytest.raises(
        ConstraintError, match=r"Model: the field 'code': the pattern '\(\?R\)a' is refused: the flag R"
    ):
        index_of(JsonSchema(model_of("(?R)a")))
