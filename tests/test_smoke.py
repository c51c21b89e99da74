"""A real model gives right answers through both services."""

import json

import openai
import pytest
from pydantic import BaseModel

from harness.services import GRANITE, start_sampler

pytestmark = pytest.mark.smoke


class Person(BaseModel):
    name: str
    age: int


class Multiply(BaseModel):
    """Multiply two integers."""

    a: int
    b: int


@pytest.fixture(scope="module")
def sampler(shared_indexer):
    with start_sampler(f"--indexer={shared_indexer.address}", model=GRANITE) as sampler:
        yield sampler


def test_a_reply_to_a_schema_over_grpc(sampler):
    asked = [{"role": "user", "content": "Maria Lopez is 34. Give her name and age as JSON."}]
    with sampler.client() as client:
        assert client.generate(asked, Person, temperature=0).parsed == Person(name="Maria Lopez", age=34)


def test_a_tool_call_over_http(sampler):
    asked = [{"role": "user", "content": "What is 37 times 21?"}]
    tools = [openai.pydantic_function_tool(Multiply, name="multiply")]
    with openai.OpenAI(base_url=sampler.http_url, api_key="none", max_retries=0) as api:
        answer = api.chat.completions.create(model=GRANITE, messages=asked, tools=tools, temperature=0)
    [call] = answer.choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("multiply", {"a": 37, "b": 21})
