"""One set of behaviours for every back end, through the sampler's ports. transformers is the reference."""

import json
import re

import lark
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from guiderail import BudgetError, Choice, ConstraintError, Grammar, JsonSchema, Regex, StructuralTag
from guiderail.constraints.labels import Option
from harness.services import wait_until
from sampler_service.core.questions import Question
from tests.backends import promises
from tests.backends.promises import ENDLESS, STORY, user

SUMS = 'start: term ("+" term)+\nterm: /[0-9]/ | "(" start ")"'


@pytest.fixture(scope="module")
def reference(client):
    """The prompt's tokens, and the model's own log-probabilities after each token of it and of an output."""
    name = client.model().name
    module = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).requires_grad_(False)
    tokenizer = AutoTokenizer.from_pretrained(name)

    def logprobs(prompt, output):
        start = tokenizer.encode(prompt)
        return module(torch.tensor([[*start, *output]])).logits[0, len(start) - 1 : -1].log_softmax(-1)

    return tokenizer, logprobs


def test_six_valid_replies_of_six_in_18_tokens(api):
    promises.assert_six_valid_replies_in_18_tokens(api, "any", {"finish_in_budget": True})


def test_a_tool_call(api):
    promises.assert_calls_a_tool(api, "any")


def test_every_kind_of_constraint_holds_within_its_budget(client):
    tag = {"type": "tag", "begin": "<n>", "content": {"type": "regex", "pattern": "[0-9]+"}, "end": "</n>"}
    unique = {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 3, "uniqueItems": True}
    for constraint, holds in [
        (Regex("[a-zé]{3,200}\\."), lambda text: re.fullmatch("[a-zé]{3,200}\\.", text)),
        (Choice(["yes", "no"]), lambda text: text in ("yes", "no")),
        (Grammar(SUMS), lark.Lark(SUMS).parse),
        (StructuralTag(tag), lambda text: re.fullmatch("<n>[0-9]+</n>", text)),
        (JsonSchema(unique), lambda text: sorted(json.loads(text)) == [1, 2, 3]),
    ]:
        for result in client.generate_many(
            user("Go on."), constraint, n=3, max_tokens=14, finish_in_budget=True, seed=0
        ):
            assert holds(result.text)
            assert (result.finish_reason, result.completion_tokens <= 14) == ("stop", True)


def test_quotes_are_pieces_of_the_requests_source(client, api):
    source = 'Zoë said "two nights"\nin Lisbon.'
    schema = {"type": "array", "items": {"type": "string", "x-quote": True, "minLength": 2}, "minItems": 2}
    asked = {"messages": user(f"Quote this: {source}"), "response_format": promises.as_format(schema)}
    reply = api.chat.completions.create(
        model="any", **asked, max_tokens=20, extra_body={"quote_from": source, "finish_in_budget": True}
    )
    [choice] = reply.choices
    assert [source[each["start"] : each["end"]] for each in choice.quotes] == json.loads(
        choice.message.content
    )
    answer = client.ask(
        source, JsonSchema(schema), quote_from=source, confidence=True, max_tokens=20, finish_in_budget=True
    )
    assert [source[each.start : each.end] for each in answer.result.quotes] == answer.value
    assert 0 < answer.field_confidence["0"] <= 1


def test_a_type_is_asked_for_after_free_reasons(client):
    answer = client.ask("Is ice cold?", bool, reason=True, reasoning_tokens=6, confidence=True)
    assert isinstance(answer.value, bool) and answer.result.reasoning and 0 < answer.confidence <= 1


def test_choice_probabilities_are_the_same_over_http(client, api):
    fields = {"structured_outputs": {"choice": ["yes", "no"]}, "choice_probabilities": True}
    reply = api.chat.completions.create(model="any", messages=user("Is ice cold?"), extra_body=fields)
    result = client.generate(user("Is ice cold?"), Choice(["yes", "no"]), choice_probabilities=True)
    assert reply.choices[0].choice_probabilities == pytest.approx(result.choice_probabilities, abs=1e-3)


def test_a_stream_joins_to_the_whole_reply_and_a_seed_repeats_it(client):
    options = {"max_tokens": 24, "finish_in_budget": True, "seed": 3}
    with client.stream(user("A story?"), JsonSchema(STORY), **options) as stream:
        chunks = list(stream)
    whole = client.generate(user("A story?"), JsonSchema(STORY), **options)
    assert len(chunks) > 1
    assert "".join(chunk.text for chunk in chunks) == whole.text
    assert whole.finish_reason == "stop"
    assert len({result.text for result in client.generate_many("Once", n=3, max_tokens=8, seed=3)}) == 3


def test_greedy_text_is_the_models_own_and_ends_at_a_stop_string_or_its_length(client, reference):
    tokenizer, logprobs = reference
    result = client.generate("1, 2, 3, 4,", max_tokens=8, temperature=0, top_logprobs=2)
    expected = logprobs("1, 2, 3, 4,", result.token_ids)
    assert (list(result.token_ids), result.finish_reason) == (expected.argmax(-1).tolist(), "length")
    assert [score.logprob for score in result.scores] == pytest.approx(expected.amax(-1).tolist(), abs=1e-3)
    stop = tokenizer.decode(result.token_ids[4:7])
    stopped = client.generate("1, 2, 3, 4,", max_tokens=8, temperature=0, stop=stop)
    assert (stopped.text, stopped.finish_reason) == (result.text.partition(stop)[0], "stop_string")


def test_scores_under_a_constraint_are_from_before_the_mask(client, reference):
    tokenizer, logprobs = reference
    result = client.generate("The code:", Regex("[0-9]-[0-9]"), top_logprobs=3, token_healing=False, seed=0)
    expected = logprobs("The code:", result.token_ids)
    for score, line, token in zip(result.scores, expected, result.token_ids, strict=True):
        assert score.logprob == pytest.approx(line[token].item(), abs=1e-3)
        assert [other.token_id for other in score.alternatives] == line.topk(3).indices.tolist()
    digits = tokenizer.convert_tokens_to_ids(list("0123456789"))
    assert result.scores[0].masked_mass == pytest.approx(1 - expected[0, digits].exp().sum().item(), abs=1e-3)


def test_choice_probabilities(client, reference):
    tokenizer, logprobs = reference
    options, totals = [" red", " ultramarine blue"], []
    for tokens in map(tokenizer.encode, options):
        totals.append(logprobs("The car is", tokens)[range(len(tokens)), tokens].sum())
    result = client.generate("The car is", Choice(options), choice_probabilities=True, token_healing=False)
    assert [*result.choice_probabilities.values()] == pytest.approx(
        torch.stack(totals).softmax(0).tolist(), abs=1e-3
    )


def test_a_prompt_that_ends_in_a_space_is_healed(client):
    words = Regex("[a-z]{3,12} [a-z]{3,12}")
    healed = client.generate("The colour of the sky is ", words, temperature=0, max_tokens=20)
    spaced = client.generate(
        "The colour of the sky is",
        Regex(" " + words.pattern),
        temperature=0,
        max_tokens=20,
        token_healing=False,
    )
    assert " " + healed.text == spaced.text


@pytest.mark.parametrize("marker", [None, "\nAnswer:"])
def test_reasoning_has_a_budget_of_its_own(client, marker):
    options = {"reasoning_tokens": 6, "reasoning_marker": marker, "max_tokens": 14, "seed": 0}
    result = client.generate(
        "Once upon a time, there was", JsonSchema(STORY), finish_in_budget=True, **options
    )
    assert json.loads(result.text).keys() == {"title", "story"}
    assert 0 < result.reasoning_tokens <= 6
    assert result.reasoning_cut == (result.reasoning_tokens == 6)


def test_http_sampling_fields_are_honoured(api, reference):
    tokenizer, _ = reference
    [word], eos = tokenizer.encode(" zebra")[:1], tokenizer.eos_token_id

    def said(**options):
        return api.completions.create(model="any", prompt="One", max_tokens=4, temperature=0, **options)

    assert said(logit_bias={word: 100}).choices[0].text == tokenizer.decode([word] * 4)
    assert said(logit_bias={eos: 100}).choices[0].text == ""
    assert said(logit_bias={eos: 100}, extra_body={"min_tokens": 2}).usage.completion_tokens == 2
    assert said(logit_bias={word: 100}, extra_body={"stop_token_ids": [word]}).choices[0].text == ""


def test_refusals_come_before_any_chunk(client):
    with pytest.raises(ConstraintError, match="position"):
        client.generate("A", Regex("a("))
    with pytest.raises(BudgetError):
        client.generate("A", JsonSchema(STORY), max_tokens=2)


def test_cancelling_frees_the_request(client, sampler):
    def sampled():
        return sampler.metric("guiderail_sampler_tokens_total", kind="drawn")

    before = sampled()
    with client.stream("Words:", Regex(ENDLESS), max_tokens=1500) as stream:
        next(stream)
        wait_until(lambda: sampler.metric("guiderail_sampler_running") == 1)
    wait_until(lambda: sampler.metric("guiderail_sampler_running") == 0)
    assert sampled() - before < 450


def test_a_decision_is_the_mean_over_its_wordings_less_their_priors(client, reference):
    tokenizer, logprobs = reference
    question = Question("Which animal?", (Option("cat"), Option("catfish"), Option("sea lion")))

    def scores(text, wording):
        chat = user(f"{text}\n\n{wording.text}")
        prompt = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        replies = [tokenizer.encode(reply) for reply in wording.replies]
        return torch.stack([logprobs(prompt, each)[range(len(each)), each].sum() for each in replies])

    corrected = [scores("It purrs.", each) - 0.75 * scores("N/A", each) for each in question.wordings()]
    expected = torch.stack(corrected).mean(0).softmax(0)
    labels = Choice([option.value for option in question.options])
    answer = client.ask("It purrs.", labels, question=question.instructions, confidence=True)
    assert [*answer.result.choice_probabilities.values()] == pytest.approx(expected.tolist(), abs=2e-3)
