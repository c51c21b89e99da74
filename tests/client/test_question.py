"""`ask(text, T, question=...)`, against a real sampler with a random model."""

import asyncio
import enum
from typing import Annotated, Literal

import openai
import pytest
from pydantic import AfterValidator, BaseModel

from guiderail import AnswerError, AsyncClient, Choice, ConstraintError, JsonSchema, Regex, ServiceError

TEXT, QUESTION = "I was charged twice.", "Which team is this for?"


class Team(enum.Enum):
    BILLING = "billing"
    SHIPPING = "shipping"


class Ticket(BaseModel):
    team: Team


@pytest.mark.parametrize(
    ("wanted", "values", "names"),
    [
        (Literal["b", "a", 'c "é"'], ["b", "a", 'c "é"'], ["b", "a", 'c "é"']),
        (Choice(["x", "y", "x"]), ["x", "y"], ["x", "y"]),
        (Team | None, [*Team, None], ["billing", "shipping", "null"]),
        (Literal[1, 2, 3], [1, 2, 3], ["1", "2", "3"]),
        (bool, [True, False], ["true", "false"]),
        (JsonSchema({"enum": ["a", "bb", "cc"], "minLength": 2}), ["bb", "cc"], ["bb", "cc"]),
    ],
    ids=str,
)
def test_the_answer_is_the_likeliest_value_of_the_type(tiny_client, wanted, values, names):
    answer = tiny_client.ask(TEXT, wanted, question=QUESTION, confidence=True)
    probabilities = answer.result.choice_probabilities
    assert [*probabilities] == names
    assert answer.confidence == max(probabilities.values())
    assert answer.value == values[[*probabilities.values()].index(answer.confidence)]


def test_every_client_gets_what_http_gives(tiny_sampler, tiny_client):
    async def ask_async():
        async with AsyncClient(tiny_sampler.address) as client:
            return await client.ask(TEXT, wanted, question=QUESTION, confidence=True)

    wanted = JsonSchema({"oneOf": [{"const": "a", "description": "Charges"}, {"const": "b"}]})
    choices = [{"value": "a", "description": "Charges"}, {"value": "b"}]
    with openai.OpenAI(base_url=tiny_sampler.http_url, api_key="none") as api:
        questions = [{"type": "choice", "instructions": QUESTION, "choices": choices}]
        [expected] = api.decisions.create(model="any", input=TEXT, questions=questions).answers
    first, too_long = tiny_client.ask_many([TEXT, "Why? " * 9000], wanted, question=QUESTION, confidence=True)
    for answer in (first, asyncio.run(ask_async())):
        assert (answer.value, answer.confidence) == (
            expected.choice,
            pytest.approx(expected.confidence, 1e-3),
        )
    assert isinstance(too_long, ServiceError)


@pytest.mark.parametrize("wanted", [str, int, Ticket, list[Team], Regex("a|b")], ids=str)
def test_a_type_that_is_no_list_of_labels_is_refused(tiny_client, wanted):
    with pytest.raises(ConstraintError, match="a question needs a Literal"):
        tiny_client.ask(TEXT, wanted, question=QUESTION)


@pytest.mark.parametrize(
    "setting", [{"reason": True}, {"temperature": 1}, {"search": False}, {"quote_from": ""}]
)
def test_a_setting_that_would_do_nothing_is_refused(tiny_client, setting):
    with pytest.raises(ConstraintError, match=f"{next(iter(setting))} would have no effect"):
        tiny_client.ask(TEXT, Team, question=QUESTION, **setting)


def test_a_bad_question_fails_once_and_a_validator_is_obeyed(tiny_client):
    def refuse(value):
        raise ValueError("not today")

    with pytest.raises(ServiceError, match="2 to 255 options"):
        tiny_client.ask_many([TEXT, TEXT], Literal["a"], question=QUESTION)
    with pytest.raises(AnswerError, match="not today"):
        tiny_client.ask(TEXT, Annotated[Team, AfterValidator(refuse)], question=QUESTION)
