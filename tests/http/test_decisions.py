"""`/v1/decisions`, through the official `openai` package. tests/backends checks the probabilities."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError
from urllib.request import urlopen

import openai
import pytest
from openai.types import Decision

from harness.services import wait_until

TEXT = "The parcel came a week late, and the screen was cracked."
DAMAGED = {"type": "predicate", "name": "damaged", "instructions": "Did the goods arrive damaged?"}
TEAM = {
    "type": "choice",
    "instructions": [{"type": "input_text", "text": "Which team is this for?"}],
    "choices": [{"value": "billing", "description": "Charges"}, {"value": "true"}, {"value": True}],
}
URGENCY = {
    "type": "score",
    "name": "urgency",
    "instructions": "How urgent is this?",
    "levels": [{"label": "low"}, {"label": "medium", "description": "This week"}, {"label": "high"}],
}


def choice_of(values):
    return {"type": "choice", "instructions": "Which?", "choices": [{"value": each} for each in values]}


def decide(api, questions, input=TEXT, **fields):
    return api.decisions.create(model="any", input=input, questions=questions, **fields)


def numbers(decision):
    return [
        each.probability
        for answer in decision.answers
        for each in getattr(answer, "probabilities", None) or [answer]
    ]


def test_each_kind_of_question_gets_its_kind_of_answer(api):
    decision = decide(api, [DAMAGED, TEAM, URGENCY], prompt_cache_options={"mode": "implicit"})
    Decision.model_validate(decision.to_dict())
    damaged, team, urgency = decision.answers
    assert [(each.type, each.name) for each in decision.answers] == [
        ("predicate", "damaged"),
        ("choice", None),
        ("score", "urgency"),
    ]
    assert 0 < damaged.probability < 1
    assert json.dumps([each.value for each in team.probabilities]) == '["billing", "true", true]'
    best = max(team.probabilities, key=lambda each: each.probability)
    assert (team.choice, team.confidence) == (best.value, best.probability)
    assert sum(each.probability for each in team.probabilities) == pytest.approx(1)
    low, medium, high = urgency.probabilities
    assert [(each.label, each.value) for each in (low, medium, high)] == [
        ("low", 0),
        ("medium", 1),
        ("high", 2),
    ]
    assert urgency.score == pytest.approx(medium.probability + 2 * high.probability)


def test_a_choice_may_have_255_options(api):
    [answer] = decide(api, [choice_of(f"label {number}" for number in range(255))]).answers
    assert len(answer.probabilities) == 255


def test_many_questions_read_the_input_once(api, tiny_sampler):
    questions = [DAMAGED | {"instructions": f"Is it number {number}?"} for number in range(30)] + [TEAM]
    short = decide(api, questions, "Hi").usage.input_tokens
    before = tiny_sampler.metric("guiderail_sampler_tokens_total", kind="fed")
    usage = decide(api, questions, "Hi" + " there" * 3000).usage
    fed = tiny_sampler.metric("guiderail_sampler_tokens_total", kind="fed") - before
    assert (usage.input_tokens, usage.input_tokens_details.cached_tokens) == (short + 3000, 0)
    assert 3000 < fed < 3000 + 2 * short
    assert decide(api, [DAMAGED], "Hi" + " there" * 3000).usage.input_tokens_details.cached_tokens == 2944


def test_an_answer_depends_on_no_other_question_or_caller(api):
    alone = numbers(decide(api, [TEAM], prompt_cache_key="alone"))
    with ThreadPoolExecutor(8) as pool:
        others = [pool.submit(decide, api, [URGENCY, TEAM], f"Invoice {number}") for number in range(7)]
        among = numbers(decide(api, [TEAM, DAMAGED, TEAM]))
    assert numbers(others[0].result())[3:] != pytest.approx(alone, abs=1e-3)
    assert among[:3] == among[4:] == pytest.approx(alone, abs=1e-3)


def test_every_part_of_the_input_is_read(api):
    def items(system="Be fair.", data=1, refusal="No.", arguments="{}", output="Shipped"):
        return [
            {"role": "developer", "content": [{"type": "input_text", "text": system}]},
            {"role": "user", "content": [{"type": "input_json", "data": {"order": data}}]},
            {"role": "assistant", "content": [{"type": "refusal", "refusal": refusal}]},
            {"type": "function_call", "call_id": "1", "name": "track", "arguments": arguments},
            {"type": "function_call_output", "call_id": "1", "output": output},
        ]

    changes = [{}, {"system": "Be kind."}, {"data": 2}, {"refusal": "Never."}, {"output": "Lost"}]
    changes.append({"arguments": '{"id": 7}'})
    assert len({decide(api, [DAMAGED], items(**each)).answers[0].probability for each in changes}) == 6


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"questions": []}, "questions", "1 to 400"),
        ({"questions": [DAMAGED] * 401}, "questions", "1 to 400"),
        ({"questions": [DAMAGED, choice_of(["a"])]}, "questions.1", "2 to 255"),
        ({"questions": [choice_of(map(str, range(256)))]}, "questions.0", "2 to 255"),
        ({"questions": [choice_of("aba")]}, "questions.0", '"a" twice'),
        ({"questions": [DAMAGED | {"instructions": " "}]}, "questions.0", "empty"),
        ({"questions": [DAMAGED | {"type": "riddle"}]}, "questions.0", "riddle"),
        ({"questions": [DAMAGED, DAMAGED | {"instructions": "Why? " * 9000}]}, "questions.1", "max_context"),
        ({"input": "Why? " * 9000}, "prompt", "max_context"),
        ({"input": []}, "input", "at least 1"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "input.0.content.0",
            "only text",
        ),
    ],
)
def test_a_bad_request_is_told_the_cause_and_the_place(api, fields, param, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as refusal:
        decide(api, **{"questions": [DAMAGED]} | fields)
    assert refusal.value.param == param


def test_a_lone_surrogate_in_an_option_that_is_not_shown_is_refused(tiny_sampler):
    body = {"input": TEXT, "questions": [choice_of([*map(str, range(30)), "\ud800"])]}
    with pytest.raises(HTTPError, match="400"):
        urlopen(f"{tiny_sampler.http_url}/decisions", json.dumps(body).encode())


def test_a_caller_who_leaves_stops_the_work(api, tiny_sampler):
    questions = [choice_of(f"{number} {each}" for each in range(200)) for number in range(400)]
    done = tiny_sampler.metric("guiderail_sampler_requests_total", outcome="ok")
    with pytest.raises(openai.APITimeoutError):
        decide(api, questions, timeout=1)
    wait_until(lambda: not tiny_sampler.metric("guiderail_sampler_running"))
    assert decide(api, [DAMAGED]).answers
    assert tiny_sampler.metric("guiderail_sampler_requests_total", outcome="ok") - done < 400
