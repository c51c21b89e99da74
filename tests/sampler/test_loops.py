"""A reply that only repeats itself is cut off, and one that has a reason to repeat is not."""

import json
import math

import pytest

from guiderail import JsonSchema, Regex
from sampler_service.core.events import FinishReason
from sampler_service.core.request import Message, Reasoning
from tests.sampler.scripted import Scripted

STRINGS = JsonSchema({"type": "array", "items": {"type": "string"}})


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Scripted("qwen2_5", tmp_path_factory.mktemp("model")) as rig:
        yield rig


def reply(rig, text, constraint=None, prompt="Go on.", **options):
    return rig.wanting(text, constraint, messages=(Message("user", prompt),), max_tokens=None, **options)


@pytest.mark.parametrize(
    ("text", "constraint"),
    [
        ("a" * 1500, Regex("a[a-z_]*z")),
        ("1" + " " * 1500, Regex(r"1\s*2")),
        (json.dumps(["card", "fee", "top_up"] * 60), STRINGS),
        ("Well. " + "The same long sentence comes back, and it comes back again and again. " * 25, None),
    ],
    ids=["letters", "spaces", "labels", "free text"],
)
def test_a_loop_ends_as_length_within_some_hundreds_of_tokens(rig, text, constraint):
    cut = reply(rig, text, constraint)
    assert (cut.finish.reason, cut.finish.cut_by) == (FinishReason.LENGTH, "stop_loops")
    assert text.startswith(cut.text) and 256 <= cut.finish.completion_tokens < 400


@pytest.mark.parametrize("text", ["a" * 1500, "a " * 750])
def test_letters_within_the_prompts_words_do_not_excuse_a_loop(rig, text):
    cut = reply(rig, text, prompt="banana " * 200)
    assert (cut.finish.cut_by, cut.finish.completion_tokens < 400) == ("stop_loops", True)


def test_a_thought_that_loops_is_cut_off_unless_it_has_a_count(rig):
    thought = "and so " * 70
    assert reply(rig, thought, Regex("[ab]"), reasoning=Reasoning("=")).finish.cut_by == "stop_loops"
    closed = reply(rig, thought, Regex("[ab]"), reasoning=Reasoning("=", 450))
    assert (closed.finish.reason, closed.finish.reasoning_cut) == (FinishReason.STOP, True)


def test_reasoning_with_no_count_is_never_closed_early(rig):
    thought = " ".join(map(str, range(200)))
    result = reply(rig, f"{thought}=b", Regex("[ab]"), reasoning=Reasoning("="))
    assert (result.reasoning, result.text, result.finish.reasoning_cut) == (thought, "b", False)


@pytest.mark.parametrize(
    ("text", "constraint", "options"),
    [
        (json.dumps([f"item {number}" for number in range(60)]), STRINGS, {}),
        (
            json.dumps(["yes" if math.isqrt(number) ** 2 == number else "no" for number in range(120)]),
            STRINGS,
            {},
        ),
        ("All work and no play.\n" * 30, None, {"prompt": "Copy this:\n" + "All work and no play.\n" * 30}),
        (",,,,\n" * 90, None, {"prompt": "Copy this:\n" + ",,,,\n" * 90}),
        (json.dumps(["-" * 500]), STRINGS, {"prompt": "Quote the rule: " + "-" * 500}),
        (json.dumps([{"item": "pen", "paid": True}] * 25), JsonSchema(True), {"prompt": "Pen;\n" * 25}),
        (json.dumps([0] * 200), JsonSchema({"items": {"type": "integer"}, "minItems": 200}), {}),
        ("a" * 500 + "z", Regex("a+z"), {"stop_loops": False}),
        ("a" * 500 + "z", Regex("a+z"), {"finish_in_budget": True}),
    ],
    ids=[
        "a count",
        "rare changes",
        "a copy",
        "empty rows",
        "a rule",
        "rows",
        "minItems",
        "turned off",
        "in budget",
    ],
)
def test_an_honest_repeat_is_unharmed(rig, text, constraint, options):
    result = reply(rig, text, constraint, **options)
    assert (result.text, result.finish.reason) == (text, FinishReason.STOP)
