"""The default model gives right answers through both services.

These tests are in one file so that they share one sampler, as each of pytest's workers takes whole files.
"""

import datetime
import json

import openai
import pytest
from pydantic import BaseModel

from guiderail import Quote
from guiderail.service.sampler_settings import DEFAULT_MODEL
from harness.services import GRANITE
from tests.manual import FIRST_PAGES, Reader, examples_in, name_of

pytestmark = pytest.mark.smoke


class Person(BaseModel):
    name: str
    age: int


class Multiply(BaseModel):
    """Multiply two integers."""

    a: int
    b: int


@pytest.fixture(scope="module")
def sampler(granite_sampler):
    assert DEFAULT_MODEL == GRANITE, "the manual shows the answers of the default model"
    return granite_sampler


def test_a_reply_to_a_schema_over_grpc(sampler):
    asked = [{"role": "user", "content": "Maria Lopez is 34. Give her name and age as JSON."}]
    with sampler.client() as client:
        assert client.generate(asked, Person, temperature=0).parsed == Person(name="Maria Lopez", age=34)


def test_questions_get_right_answers(sampler):
    class Booking(BaseModel):
        guest: Quote | None = None
        nights: int | None = None
        phone: Quote | None = None

    text = "Maria Lopez would like a room in Lisbon for 3 nights."
    with sampler.client() as client:
        booking = client.ask(f"Extract the details: {text}", Booking, quote_from=text)
        assert (booking.guest, booking.guest.end, booking.nights, booking.phone) == (
            "Maria Lopez",
            11,
            3,
            None,
        )
        assert client.ask_many(["When did the Berlin Wall fall?", "What is 3 + 4?"], int) == [1989, 7]
        sum_ = "A pen costs 3 dollars. How much do 14 pens and a 5 dollar pad cost?"
        assert client.ask(sum_, int, reason=True) == 47


def test_a_tool_call_over_http(sampler):
    asked = [{"role": "user", "content": "What is 37 times 21?"}]
    tools = [openai.pydantic_function_tool(Multiply, name="multiply")]
    with openai.OpenAI(base_url=sampler.http_url, api_key="none", max_retries=0) as api:
        answer = api.chat.completions.create(model=GRANITE, messages=asked, tools=tools, temperature=0)
    [call] = answer.choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("multiply", {"a": 37, "b": 21})


def test_a_date_in_another_order_is_read_rightly(sampler):
    prompt = "When was it sent? The letter is dated 31/12/2017."
    with sampler.client() as client:
        assert client.ask(prompt, datetime.date) == datetime.date(2017, 12, 31)


def test_decisions_over_http(sampler):
    kinds = [{"value": kind} for kind in ("complaint", "praise", "question")]
    moods = [{"label": mood} for mood in ("angry", "neutral", "delighted")]
    questions = [
        {"type": "predicate", "instructions": "Would the customer recommend the product?"},
        {"type": "choice", "instructions": "What kind of message is this?", "choices": kinds},
        {"type": "score", "instructions": "How does the customer feel?", "levels": moods},
    ]
    text = "I love it! Fast, beautiful, and perfectly made."
    with openai.OpenAI(base_url=sampler.http_url, api_key="none", max_retries=0) as api:
        recommends, kind, mood = api.decisions.create(model=GRANITE, input=text, questions=questions).answers
    assert recommends.probability > 0.5
    assert (kind.choice, round(mood.score)) == ("praise", 2)


@pytest.mark.parametrize("page", [page for page in FIRST_PAGES if examples_in(page.read_text())], ids=name_of)
def test_the_first_pages_of_the_manual_show_what_is_printed(page, sampler, tmp_path, monkeypatch):
    Reader(sampler, tmp_path, monkeypatch).check(page)
