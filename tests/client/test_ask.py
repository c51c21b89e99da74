"""`ask` and `ask_many` against a real sampler. Its model is random, so these judge forms, and not answers."""

import asyncio
import dataclasses
import datetime
import enum
import json
import pickle
import re
import threading
from decimal import Decimal
from typing import Annotated, Literal, NotRequired, TypedDict

import pytest
from pydantic import BaseModel, Field, TypeAdapter, field_validator, model_validator

from guiderail import (
    AnswerError,
    AsyncClient,
    BudgetError,
    Choice,
    Client,
    ConstraintError,
    Grammar,
    JsonSchema,
    Quote,
    Regex,
    ServiceError,
    ToolCalls,
)
from guiderail.client.asking.question import Question
from harness.services import wait_until

SOURCE = 'Zoë said "two nights"\nin C:\\Lisbon 🙂, from 3 May.'
Short = Annotated[str, Field(max_length=6)]
Digit = Annotated[int, Field(ge=0, le=9)]


class Mood(enum.Enum):
    GLAD = "glad"
    SAD = "sad"


@dataclasses.dataclass
class Point:
    x: Digit
    y: Digit


class Row(TypedDict):
    at: Digit
    note: NotRequired[Short]


class Tree(BaseModel):
    name: Short
    children: list["Tree"] = []


class Booking(BaseModel):
    guest: Quote
    city: Quote | None = None


@pytest.mark.parametrize(
    "wanted",
    [
        *(int, float, bool, Decimal, datetime.date, Mood, Point, Tree, Short, int | None),
        *(Literal["spam", "ham"], list[Mood], set[Digit], tuple[bool, Digit], dict[str, bool], Point | Mood),
    ],
    ids=str,
)
def test_the_answer_is_a_value_of_the_type(tiny_client, wanted):
    value = tiny_client.ask("Say something.", wanted, max_tokens=40, finish_in_budget=True)
    assert TypeAdapter(wanted).validate_python(value, strict=True) == value


def test_the_standard_librarys_typed_dict_is_taken(tiny_client):
    rows = tiny_client.ask(
        "Go", Annotated[list[Row], Field(min_length=2)], max_tokens=60, finish_in_budget=True
    )
    assert len(rows) >= 2
    assert all({"at"} <= row.keys() <= {"at", "note"} for row in rows)


@pytest.mark.parametrize("pattern", ["[a-c]{3}|x", "^ab?$", "(?i)q{2}", r"(?<! )z", r"([ab])-\1"])
def test_a_regex_keeps_its_meaning(tiny_client, pattern):
    assert re.fullmatch(pattern, tiny_client.ask("Go", Regex(pattern)))


def test_other_constraints_give_their_text_or_their_value(tiny_client, tiny_model):
    assert tiny_client.ask("Go", Choice(['a "b"', "c\n"])) in ('a "b"', "c\n")
    assert tiny_client.ask("Go", Grammar('start: "x" | "y"')) in ("x", "y")
    assert tiny_client.ask("Go", JsonSchema({"const": [1]})) == [1]
    assert isinstance(tiny_client.ask("Go", JsonSchema(Point)), Point)
    tools = [{"type": "function", "function": {"name": "wave"}}]
    reply = tiny_client.ask("Go", ToolCalls(tools, tiny_model, "wave", parallel=False, format="hermes"))
    [call] = tiny_client.ask("Go", str, tools=tools, tool_choice="wave", parallel_tool_calls=False)
    assert (reply.calls[0].name, call.name, call.arguments) == ("wave", "wave", {})


def request_for(wanted, prompt="Go", **settings):
    return Question(wanted, settings, is_scored=False, has_source=False).request(prompt, None)


def test_the_prompt_is_sent_as_it_is_for_the_sampler_to_add_the_schema():
    for wanted in (Tree, Literal["a", "b"], Regex("[0-9]+")):
        request = request_for(wanted, "Hi")
        assert [(each.role, each.content) for each in request.messages] == [("user", "Hi")]
        assert not request.HasField("schema_in_prompt")
    assert request_for(Tree, schema_in_prompt=False).HasField("schema_in_prompt")


def test_a_quote_is_a_piece_of_the_source_and_knows_where(tiny_client):
    for seed in range(8):
        booking = tiny_client.ask("Go", Booking, quote_from=SOURCE, temperature=1, seed=seed)
        for quote in filter(None, (booking.guest, booking.city)):
            assert SOURCE[quote.start : quote.end] == quote
    assert pickle.loads(pickle.dumps(booking)).guest.start == booking.guest.start
    assert Booking.model_validate_json(booking.model_dump_json()) == booking
    result = tiny_client.generate("Go", Booking, quote_from=SOURCE, max_tokens=30, seed=0)
    assert SOURCE[result.parsed.guest.start :].startswith(result.quotes[0])


def test_a_quote_keeps_to_its_pattern(tiny_client):
    wanted = Annotated[Quote, Field(pattern=r"^\d [A-Z][a-z]{2}$")]
    assert tiny_client.ask("Go", wanted, quote_from=SOURCE) == "3 May"


def test_a_source_that_is_missing_needless_or_too_long_is_refused(tiny_client):
    with pytest.raises(ConstraintError, match="quote_from is needed"):
        tiny_client.ask("Go", Booking)
    with pytest.raises(ConstraintError, match="needs a type with a Quote"):
        tiny_client.ask("Go", Point, quote_from=SOURCE)
    with pytest.raises(ServiceError, match="quote_from must give its source"):
        tiny_client.generate("Go", Booking)
    with pytest.raises(ServiceError, match="max_quote_source = 200"):
        tiny_client.ask("Go", Booking, quote_from="a" * 200_001)


def test_an_unlikely_value_is_left_out_only_on_request_and_unless_a_validator_needs_it(tiny_client):
    class Guess(BaseModel):
        code: Annotated[str, Field(pattern="^[a-z]{12}$")] | None

    class Needed(Guess):
        @model_validator(mode="after")
        def _has_code(self):
            assert self.code
            return self

    def filled(wanted, **settings):
        written = tiny_client.ask_many(prompts, wanted, confidence=True, **settings)
        written = [each for each in written if not isinstance(each, AnswerError)]
        return [each.value.code for each in written if json.loads(each.result.text)["code"]]

    prompts = [f"Code {number}" for number in range(24)]
    assert all(kept := filled(Guess)) and kept
    assert set(filled(Guess, min_confidence=0.1)) == {None}
    assert all(needed := filled(Needed, min_confidence=0.1)) and needed


def test_an_optional_key_is_left_out_and_a_required_one_never(tiny_client):
    digits = {"type": "string", "pattern": "^[0-9]{9}$"}
    schema = {"type": "object", "properties": dict.fromkeys("abcd", digits), "required": ["d"]}
    answers = tiny_client.ask_many([*"12345678"], JsonSchema(schema), confidence=True, min_confidence=0.1)
    assert any(each.left_out for each in answers)
    for each in answers:
        written = json.loads(each.result.text)
        assert each.value.keys() == {"d"}
        assert each.value | {path: left.value for path, left in each.left_out.items()} == written
        assert each.field_confidence.keys() == written.keys()
        assert all(
            left.confidence == each.field_confidence[path] < 0.1 for path, left in each.left_out.items()
        )


def test_a_validators_refusal_holds_the_text(tiny_client):
    class Never(BaseModel):
        digit: Digit

        @field_validator("digit")
        def _refuse(cls, value):
            raise KeyError("no such digit")

    with pytest.raises(AnswerError, match="no such digit") as caught:
        tiny_client.ask("Go", Never)
    assert json.loads(caught.value.text)["digit"] in range(10)


def test_a_reply_that_runs_out_of_tokens_never_passes_in_silence(tiny_client):
    with pytest.raises(AnswerError, match="at the limit max_tokens") as caught:
        tiny_client.ask("Go", str, max_tokens=3)
    assert caught.value.text
    nearly_full = " a" * (tiny_client.model().context_length - 150)
    with pytest.raises(AnswerError, match="max_context"):
        tiny_client.ask(nearly_full, Regex("[a-z ]+~"))


def test_reasons_come_first_in_the_same_request(tiny_client):
    answer = tiny_client.ask("Add them.", Digit, reason=True, reasoning_tokens=12, confidence=True)
    assert (answer.value in range(10), answer.result.reasoning_tokens) == (True, 12)
    assert 0 < answer.confidence < 1


def test_each_field_has_a_confidence(tiny_client):
    answer = tiny_client.ask("Go", tuple[Point, Literal["only"]], confidence=True)
    chances = answer.field_confidence
    assert [*chances] == ["0.x", "0.y", "1"]
    assert answer.confidence == pytest.approx(chances["0.x"] * chances["0.y"] * chances["1"])
    assert 0 < chances["0.x"] < 1


@pytest.mark.parametrize("wanted", [["a", "b"], {"type": "integer"}, threading.Thread, None])
def test_what_is_no_type_is_refused_by_name(tiny_client, wanted):
    with pytest.raises(ConstraintError, match=r"ask takes|Thread"):
        tiny_client.ask("Go", wanted)


def both_ask_many(sampler, *arguments, **settings):
    async def ask():
        async with AsyncClient(sampler.address) as client:
            return await client.ask_many(*arguments, **settings)

    with sampler.client() as client:
        return client.ask_many(*arguments, **settings), asyncio.run(ask())


def test_many_keep_their_order_and_a_failure_keeps_its_place(tiny_sampler):
    sources = [chr(0x4E00 + number) for number in range(40)]
    prompts = ["Go"] * len(sources)
    prompts[3], prompts[7], sources[20] = "", None, ""
    one = Annotated[Quote, Field(description="A character")]
    for answers in both_ask_many(tiny_sampler, prompts, one, quote_from=sources, concurrency=4):
        failed = {at: str(each) for at, each in enumerate(answers) if isinstance(each, Exception)}
        assert [*failed] == [3, 7, 20]
        assert "is empty" in failed[3] and "NoneType" in failed[7] and "no piece" in failed[20]
        assert all(answers[at] == sources[at] for at in range(40) if at not in failed)


@pytest.mark.slow
def test_a_thousand_items_all_come_back(tiny_client):
    letter = Grammar('start: "a" | "b"')
    answers = tiny_client.ask_many(map(str, range(1000)), letter, concurrency=700, search=False)
    assert len(answers) == 1000
    assert set(answers) == {"a", "b"}


def test_a_fault_of_every_item_is_raised_once(tiny_sampler):
    with pytest.raises(ConstraintError, match="position"):
        both_ask_many(tiny_sampler, ["Go"] * 100, Regex("a("))
    with pytest.raises(ServiceError, match="top_p must be"):
        both_ask_many(tiny_sampler, ["Go"] * 100, bool, top_p=5)
    with pytest.raises(BudgetError):
        both_ask_many(tiny_sampler, ["Go"] * 100, Point, max_tokens=1)
    with pytest.raises(ConstraintError, match="min_confidence needs"):
        both_ask_many(tiny_sampler, ["Go"], Point, min_confidence=0.5)
    with pytest.raises(ValueError, match="1 sources for 2 prompts"):
        both_ask_many(tiny_sampler, ["a", "b"], Quote, quote_from=["a"])
    with Client(tiny_sampler.address) as client, pytest.raises(TypeError, match="call ask"):
        client.ask_many("Go", int)


def test_leaving_a_batch_cancels_what_is_running(tiny_sampler, tiny_client):
    def prompts():
        yield from ["Go"] * 3
        wait_until(lambda: tiny_sampler.metric("guiderail_sampler_running") == 3)
        raise KeyboardInterrupt

    before = tiny_sampler.metric("guiderail_sampler_requests_total", outcome="cancelled")
    with pytest.raises(KeyboardInterrupt):
        next(tiny_client.ask_each(prompts(), Regex("[ab]{6000}"), concurrency=3, max_tokens=6100))
    wait_until(
        lambda: tiny_sampler.metric("guiderail_sampler_requests_total", outcome="cancelled") == before + 3
    )
