"""Whole runs through both services: the paper's listings, and a recursive model at a high temperature."""

from __future__ import annotations

import ast
import re
import subprocess
import sys
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from examples.paper_listings import LISTINGS, MAX_TOKENS
from guiderail import Regex

EXAMPLES = Path(__file__).parents[2] / "examples"


class Size(BaseModel):
    value: float = Field(gt=0, le=100)
    unit: Literal["g", "kg"] = "g"


class Part(BaseModel):
    name: str = Field(max_length=6)
    size: Size
    parts: list[Part]


@pytest.fixture(params=["tiny_sampler", pytest.param("gpt2_sampler", marks=pytest.mark.slow)])
def sampler(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def client(sampler):
    with sampler.client() as client:
        yield client


@pytest.mark.parametrize(("prompt", "pattern"), LISTINGS)
def test_the_listings_of_section_3_1(client, prompt, pattern):
    for result in client.generate_many(
        prompt, Regex(pattern), n=4, max_tokens=MAX_TOKENS, finish_in_budget=True, seed=0
    ):
        assert re.fullmatch(pattern, result.text)
        assert result.finish_reason == "stop" and len(result.token_ids) <= MAX_TOKENS


def test_the_example_runs_them_guided_beside_unguided(sampler):
    command = [sys.executable, EXAMPLES / "paper_listings.py", f"--address={sampler.address}"]
    shown = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    for label, matches in (("guided", True), ("unguided", False)):
        texts = map(ast.literal_eval, re.findall(rf"^{label}: +(.*)$", shown, re.MULTILINE))
        for (_, pattern), text in zip(LISTINGS, texts, strict=True):
            assert bool(re.fullmatch(pattern, text)) == matches


def test_200_of_200_samples_of_a_recursive_model_validate(client):
    settings = {"max_tokens": 48, "finish_in_budget": True, "temperature": 1.5}
    # A random model is overruled in every value, so a search of each is slow.
    results = client.generate_many("JSON:", Part, n=180, seed=0, search=False, **settings)
    results += client.generate_many("JSON:", Part, n=20, seed=1, **settings)
    parts = [Part.model_validate_json(result.text) for result in results]
    assert len(parts) == 200 and all(result.finish_reason == "stop" for result in results)
    assert any(part.parts for part in parts)
