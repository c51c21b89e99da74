"""Thoughts, calls and answers in one request, under real chat templates."""

import json
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

import jsonschema
import pytest

from guiderail import Choice, ConstraintError, JsonSchema, Regex, StructuralTag, ToolCalls
from guiderail.replies.derive import Derived
from guiderail.replies.template import Template
from guiderail.replies.tools import read_offer
from sampler_service.core.events import FinishReason
from sampler_service.core.request import Message, Reasoning, Request, ToolCall
from sampler_service.text.chat import ChatFormat
from tests.replies.families import FAMILIES, TOOLS, folder_of, written
from tests.sampler.scripted import Scripted, tokenizer_of

WEATHER = TOOLS[:1]
OSLO = ("get_weather", {"days": 2, "city": "Oslo"})
RAIN = {"type": "object", "properties": {"rain": {"type": "boolean"}}, "required": ["rain"]}
ANSWER = '{"rain": true}'
# The thought is optional, is opened by the prompt, and is a channel.
THINKERS = ["qwen3", "qwen3_5_think", "gptoss"]


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    with ExitStack() as rigs:
        yield cache(lambda family: rigs.enter_context(Scripted(family, tmp_path_factory.mktemp(family))))


def calls_of(result):
    return [(call.name, json.loads(call.arguments)) for call in result.calls]


@pytest.mark.parametrize("family", [*THINKERS, "glm4moe", "gemma4"])
def test_a_thought_and_then_a_call_or_an_answer_are_left_as_the_model_means_them(scripted, family):
    rig = scripted(family)
    for constraint in (None, JsonSchema(RAIN)):
        called = rig.wanting(written(family, [OSLO], thought="Look it up."), constraint, WEATHER)
        assert (called.reasoning, called.text, calls_of(called)) == ("Look it up.", "", [OSLO])
        assert called.finish.reason is FinishReason.TOOL_CALLS
        assert 0 < called.finish.reasoning_tokens < called.finish.completion_tokens
    for constraint, tools in [
        (None, ()),
        (None, WEATHER),
        (JsonSchema(RAIN), ()),
        (JsonSchema(RAIN), WEATHER),
    ]:
        answered = rig.wanting(written(family, [], ANSWER, "I know."), constraint, tools)
        assert (answered.text.strip(), answered.calls, answered.finish.reason) == (
            ANSWER,
            (),
            FinishReason.STOP,
        )
        assert answered.reasoning == "I know." * (family != "gemma4")  # its template keeps only a call's


def test_a_marker_that_a_thought_mentions_starts_no_call(scripted):
    thought = "I could use <tool_call> here."
    result = scripted("qwen3").wanting(written("qwen3", [], "No need.", thought), tools=WEATHER)
    assert (result.reasoning, result.text, result.calls) == (thought, "No need.", ())


def test_a_thought_may_be_left_out_or_turned_off(scripted):
    rig, thinking = scripted("qwen3"), written("qwen3", [], "no", "Hm.")
    assert rig.wanting("yes", Choice(["yes", "no"])).text == "yes"
    assert rig.wanting(thinking, Choice(["yes", "no"])).reasoning == "Hm."
    off = rig.wanting(thinking, Choice(["yes", "no"]), template_variables={"enable_thinking": False})
    assert (off.reasoning, off.finish.reasoning_tokens) == ("", 0)
    # An answer that may spell the marker is no thought, and is never changed by being taken for one.
    assert rig.wanting("<thin", Regex("<think>x|<thin")).text == "<thin"
    assert rig.wanting("<thinK>x", Regex("<think>x")).text == "<think>x"


@pytest.mark.parametrize("family", THINKERS)
def test_an_endless_thought_is_cut_off_unless_the_caller_asks_for_a_whole_answer(scripted, family):
    rig, endless = scripted(family), written(family, [OSLO], thought="and on " * 60)
    cut = rig.wanting(endless, JsonSchema(RAIN), max_tokens=70)
    assert (cut.text, cut.finish.reason, cut.finish.cut_by) == ("", FinishReason.LENGTH, "max_tokens")
    answered = rig.wanting(endless, JsonSchema(RAIN), max_tokens=70, finish_in_budget=True)
    jsonschema.validate(json.loads(answered.text), RAIN)
    called = rig.wanting(endless, None, WEATHER, "required", max_tokens=170, finish_in_budget=True)
    [(_, arguments)] = calls_of(called)
    jsonschema.validate(arguments, WEATHER[0]["function"]["parameters"])
    for result, budget in [(answered, 70), (called, 170)]:
        assert result.reasoning.startswith("and on") and result.finish.budget_narrowed
        assert result.finish.completion_tokens <= budget


@pytest.mark.parametrize("family", THINKERS)
@pytest.mark.parametrize("constraint", [None, Regex("[0-9]{3}")])
def test_a_thought_keeps_to_a_budget_of_its_own(scripted, family, constraint):
    rig, endless = scripted(family), written(family, [], "123", "abcdefghijklmnopqrstuvwxyz" * 3)
    capped = rig.wanting(endless, constraint, thinking_token_budget=6)
    assert capped.reasoning in ("abcde", "abcdef") and capped.text  # a newline may open it
    assert rig.wanting(endless, constraint, thinking_token_budget=0).reasoning == ""
    assert rig.wanting(endless, constraint, thinking_token_budget=99).text == "123"
    apart = rig.wanting(endless, Regex("[0-9]{3}"), reasoning=Reasoning(None, 6), max_tokens=40)
    assert apart.reasoning in ("abcde", "abcdef") and len(apart.text) == 3


def test_a_constraint_that_describes_the_thought_gets_no_other(scripted):
    rig, reply = scripted("qwen3"), "<think>a</think>b"
    tag = {"type": "tag", "begin": "<think>", "content": {"type": "any_text"}, "end": "</think>b"}
    for constraint in (StructuralTag(tag), Regex("<think>a</think>b")):
        result = rig.wanting(reply, constraint)
        assert (result.reasoning, result.text) == ("", reply)


def test_tool_calls_as_the_constraint_keep_their_special_tokens(scripted, tmp_path):
    constraint = ToolCalls(WEATHER, folder_of("gptoss", tmp_path))
    reply = written("gptoss", [OSLO], thought="Look it up.")
    result = scripted("gptoss").wanting(reply, constraint, WEATHER)
    assert result.text == reply.removesuffix("<|call|>")
    assert constraint.parse(result.text).calls[0].arguments == OSLO[1]


def test_an_answer_that_could_be_a_call_is_told_apart_or_refused(scripted):
    rig = scripted("llama3_1")
    assert calls_of(rig.wanting(written("llama3_1", [OSLO]), JsonSchema({"type": "object"}), WEATHER)) == [
        OSLO
    ]
    assert rig.wanting('{"name":"x"}', JsonSchema({"type": "object"}), WEATHER).text == '{"name":"x"}'
    with pytest.raises(ConstraintError, match="cannot be told from the start of a call"):
        rig.wanting("", Regex(".*"), WEATHER)


@pytest.mark.parametrize("family", FAMILIES)
def test_later_turns_hold_every_call_and_result_in_order(family, tmp_path):
    chat = ChatFormat(tokenizer_of(family))
    assert chat.derived.format == Derived(Template.load(str(folder_of(family, tmp_path)))).format
    cities = ["Bergen", "Tromsø"]
    calls = [
        ToolCall("get_weather", json.dumps({"city": city}), f"call_{n:024}") for n, city in enumerate(cities)
    ]
    messages = (
        Message("system", "Be brief."),
        Message("user", "Two cities?"),
        Message("assistant", "Looking.", tuple(calls), reasoning="Both."),
        *(Message("tool", f"{n + 7} degrees", tool_call_id=call.id) for n, call in enumerate(calls)),
        Message("user", "Which is warmer?"),
    )
    text = chat.render(Request(messages=messages), read_offer(WEATHER, "auto", True).tools)
    for order in (["Be brief.", "Two cities?", *cities, "8 degrees"], ["Bergen", "7 degrees", "warmer?"]):
        assert sorted(order, key=text.index) == order
    assert "<tool_response>" in chat._template.source or "<tool_response>" not in text


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_reply_has_as_many_calls_as_the_model_writes(scripted, choice):
    calls = [("get_weather", {"days": 1 + number % 5, "city": f"C{number}"}) for number in range(20)]
    result = scripted("qwen3").wanting(written("qwen3", calls), None, WEATHER, choice, max_tokens=None)
    assert (calls_of(result), result.text, result.finish.reason) == (calls, "", FinishReason.TOOL_CALLS)


def test_a_call_past_the_callers_cap_does_not_come_out_as_text(scripted):
    offer = replace(read_offer(WEATHER), most=2)
    result = scripted("qwen3").wanting(written("qwen3", [OSLO] * 3), offer=offer)
    assert (calls_of(result), result.text) == ([OSLO] * 2, "")


@pytest.mark.parametrize("family", ["qwen3", "qwen3_5_think", "glm4moe", "gemma4", "lfm2_2_5"])
@pytest.mark.parametrize("is_custom", [False, True])
def test_a_call_that_is_cut_off_never_looks_whole(scripted, family, is_custom):
    tools = [{"type": "custom", "name": "run"}] if is_custom else WEATHER
    call = ("run", {"input": "rm a/b"}) if is_custom else ("get_weather", {"city": "Oslo", "days": 2})
    rig, text = scripted(family), written(family, [call])
    whole = rig.wanting(text, None, tools)
    [expected] = whole.calls
    for most in range(1, whole.finish.completion_tokens):
        cut = rig.wanting(text, None, tools, max_tokens=most, finish_in_budget=False)
        assert cut.finish.reason is FinishReason.LENGTH
        for each in cut.calls:
            if each.arguments != expected.arguments:
                assert not is_custom and each.arguments
                with pytest.raises(ValueError):
                    json.loads(each.arguments)


def test_nullable_arguments_may_be_null_where_values_have_no_quotes(scripted):
    parameters = {"type": "object", "properties": {"days": {"type": "integer", "nullable": True}}}
    text = written("qwen3_5_think", [("plan", {"days": None})])
    result = scripted("qwen3_5_think").wanting(text, None, [{"name": "plan", "parameters": parameters}])
    assert calls_of(result) == [("plan", {"days": None})]


@pytest.mark.parametrize("family", ["qwen2_5", "qwen3_5_think"])
def test_after_a_result_a_wish_for_prose_is_an_answer_and_a_wish_to_call_is_a_call(scripted, family):
    rig, call = scripted(family), ToolCall(OSLO[0], json.dumps(OSLO[1]), "c")
    chat = (
        Message("user", "Rain?"),
        Message("assistant", "", (call,)),
        Message("tool", "Dry.", tool_call_id="c"),
    )
    # A call is far likelier than the answer, but far less likely than prose.
    bias = ((rig.tokenizer.convert_tokens_to_ids("{"), -100),)
    options = {"messages": chat, "logit_bias": bias, "finish_in_budget": True, "max_tokens": 200}
    answered = rig.wanting(written(family, [], "It is dry."), JsonSchema(RAIN), WEATHER, **options)
    assert (answered.calls, json.loads(answered.text).keys()) == ((), {"rain"})
    assert calls_of(rig.wanting(written(family, [OSLO]), JsonSchema(RAIN), WEATHER, messages=chat)) == [OSLO]


@pytest.mark.parametrize("family", ["qwen3", "qwen3_5_think", "gptoss", "glm4moe", "gemma4"])
def test_an_overruled_argument_is_listed_in_any_style_of_call(scripted, family):
    """The model wants a fourth letter, where the pattern has ended."""
    city = {"type": "string", "pattern": "^[A-Za-z]{3}$"}
    parameters = {"type": "object", "properties": {"city": city}, "required": ["city"]}
    tools = [{"type": "function", "function": {"name": "get_weather", "parameters": parameters}}]
    wanted = written(family, [("get_weather", {"city": "Oslo"})], thought="Look it up.")
    result = scripted(family).wanting(wanted, None, tools)
    place = result.finish.overruled[0]
    assert (place.path, place.text, place.wanted) == ("calls.0.city", "Osl", "Oslo")
    held = scripted(family).tokenizer.decode(result.token_ids[place.tokens.start : place.tokens.stop])
    assert "Osl" in held and "city" not in held


@pytest.mark.parametrize("family", THINKERS)
def test_a_stop_ends_free_text_and_never_a_thought_a_call_or_a_match(scripted, family):
    rig = scripted(family)
    letter = rig.tokenizer.convert_tokens_to_ids("O")
    for stops in ({"stop": ("Os",)}, {"stop_token_ids": (letter,)}):
        for tools in ((), WEATHER):
            free = rig.wanting(written(family, [], "In Oslo.", "Oslo is wet."), None, tools, **stops)
            assert (free.reasoning, free.text.strip()) == ("Oslo is wet.", "In")
            assert free.finish.reason is FinishReason.STOP_STRING
            match = rig.wanting(
                written(family, [], "In Oslo.", "Oslo."), Regex("In [A-Za-z.]+"), tools, **stops
            )
            assert (match.text, match.finish.reason) == ("In Oslo.", FinishReason.STOP)
        for constraint, choice in [(None, "auto"), (None, "required"), (JsonSchema(RAIN), "auto")]:
            called = rig.wanting(
                written(family, [OSLO], thought="Oslo."), constraint, WEATHER, choice, **stops
            )
            assert (called.reasoning, calls_of(called)) == ("Oslo.", [OSLO])


@pytest.mark.parametrize(
    ("stop", "wanted", "text"),
    [
        ("End", "a <f>End</f> é End b", "a <f>End</f> é "),
        ("</f>", "a <f>b</f> c", "a <f>b</f> c"),
        ("é!", "<f>é!</f>éé!", "<f>é!</f>é"),
        ("aa", "<f>aaa</f>baaa", "<f>aaa</f>b"),
    ],
)
def test_a_stop_ends_only_the_free_text_of_a_structural_tag(scripted, stop, wanted, text):
    tag = {"type": "tag", "begin": "<f>", "content": {"type": "any_text"}, "end": "</f>"}
    tagged = StructuralTag({"type": "triggered_tags", "triggers": ["<f>"], "tags": [tag]})
    assert scripted("qwen3").wanting(wanted, tagged, stop=(stop,)).text == text
    pattern = StructuralTag({"type": "regex", "pattern": "[a-z ]+"})
    assert scripted("qwen3").wanting("a b", pattern, stop=(" ",)).text == "a b"


def _triggered(begin):
    tag = {"type": "tag", "begin": begin, "content": {"type": "regex", "pattern": "[a-z]"}, "end": "</f>"}
    return StructuralTag({"type": "triggered_tags", "triggers": ["<f"], "tags": [tag]})


ANY_TEXT = StructuralTag({"type": "any_text"})
FRUIT = "Figs are fruits that grow on trees, and are sweet."
# Each has a constraint, what the model wants, its stop, the text, and the tokens up to the stop's end.
STOPPED = {
    "a token": (ANY_TEXT, FRUIT, "a", "Figs ", 6),
    "a string": (ANY_TEXT, FRUIT, "fruit", "Figs are ", 14),
    "a pattern": (StructuralTag({"type": "regex", "pattern": ".{0,400}"}), FRUIT, "fruit", "Figs are ", 14),
    "before an overruled tag": (_triggered("<f>"), "A fruit <f>1</f>", "fruit", "A ", 7),
    "within a jump": (_triggered("<function>"), "So <function>a</f> b", "<fun", "So ", 7),
    "within a jump that is not judged": (
        _triggered(f"<f{'o' * 20}ur>"),
        "So <f",
        f"<f{'o' * 20}u",
        "So ",
        26,
    ),
}


@pytest.mark.parametrize("thought", ["", "<think>\nA fruit.\n</think>\n\n"], ids=["plain", "thought"])
@pytest.mark.parametrize("case", STOPPED)
def test_a_stop_ends_a_reply_at_its_token_whatever_runs_ahead(scripted, case, thought):
    rig = scripted("qwen3")
    constraint, wanted, stop, text, count = STOPPED[case]
    stops = {"stop_token_ids": tuple(rig.tokenizer.encode(stop))} if case == "a token" else {"stop": (stop,)}
    count += len(rig.tokenizer.encode(thought))
    for options in [
        {"search": False, "jump_forward": False},
        {},
        {"logprobs": True, "tools": WEATHER},
        {"max_tokens": count, "finish_in_budget": False},
        {"max_tokens": count + 2, "finish_in_budget": False},
        {"max_tokens": count + 12, "finish_in_budget": True},
    ]:
        result = rig.wanting(thought + wanted, constraint, **stops, **options)
        finish = result.finish
        assert (result.text, finish.reason, finish.completion_tokens) == (
            text,
            FinishReason.STOP_STRING,
            count,
        )
        assert (finish.cut_by, finish.budget_narrowed) == ("", False)
        assert len(result.scores) == len(result.token_ids) * ("logprobs" in options)


def test_each_sample_stops_as_it_does_without_the_search(scripted):
    rig = scripted("qwen3")
    rig.wanting(FRUIT, ANY_TEXT, max_tokens=1)
    options = {"messages": (Message("user", "Weather in Oslo?"),), "stop": ("r",), "max_tokens": 12}
    searched, plain = (
        [
            (each.text, each.token_ids, replace(each.finish, reused_tokens=0))
            for each in rig.samples(None, ANY_TEXT, n=4, seed=0, temperature=3, search=search, **options)
        ]
        for search in (None, False)
    )
    assert searched == plain
    assert any(finish.reason is FinishReason.STOP_STRING for _, _, finish in plain)
