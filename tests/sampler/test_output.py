"""Budget, jumps, healing, reasoning, stop strings and probabilities."""

import asyncio
import json
import math
import re

import jsonschema
import pytest
import torch

from guiderail import BudgetError, Choice, JsonSchema, Regex
from sampler_service.backends.builtin.model import load_model
from sampler_service.core.events import FinishReason, Result
from sampler_service.core.request import Reasoning
from sampler_service.core.settings import ModelSettings
from tests.sampler.rig import Rig, ask, real_weights, save_model

STORY = {
    "type": "object",
    "properties": {"story": {"type": "string"}, "ok": {"type": "boolean"}},
    "required": ["story", "ok"],
    "additionalProperties": False,
}
COUNTING = "1, 2, 3, 4,"


def logprobs_of(reference, prompt_ids, ids):
    """The model's distribution before each of `ids`."""
    logits = reference[0](input_ids=torch.tensor([[*prompt_ids, *ids]])).logits[0]
    return logits[len(prompt_ids) - 1 : -1].log_softmax(-1)


def test_output_is_whole_within_the_budget_and_says_that_it_was_narrowed(rig):
    results = rig.samples(
        "A story as JSON: ",
        JsonSchema(STORY),
        n=12,
        max_tokens=16,
        finish_in_budget=True,
        temperature=1.5,
        seed=0,
    )
    for result in results:
        jsonschema.validate(json.loads(result.text), STORY)
        assert result.finish.reason is FinishReason.STOP
        assert len(result.token_ids) == result.finish.completion_tokens <= 16
        assert rig.model.vocabulary.decode(result.token_ids).decode() == result.text
    assert any(result.finish.budget_narrowed for result in results)
    assert len({result.text for result in results}) > 6  # each sample has a state of its own
    assert not rig.one("Year:", Regex(" 19[0-9]{2}"), seed=0).finish.budget_narrowed


def test_without_the_budget_a_cut_off_output_says_so(rig):
    for constraint in [Regex("( [a-z]+){30}"), Regex(" one two three four five six")]:
        result = rig.one("Words:", constraint, max_tokens=3, finish_in_budget=False, seed=0)
        assert (result.finish.reason, len(result.token_ids)) == (FinishReason.LENGTH, 3)
        assert not result.finish.budget_narrowed


def test_a_budget_too_small_is_refused_with_one_that_does(rig):
    with pytest.raises(BudgetError, match="would do") as refusal:
        rig.one("JSON:", JsonSchema(STORY), max_tokens=2)
    result = rig.one(
        "JSON:", JsonSchema(STORY), max_tokens=refusal.value.needed, finish_in_budget=True, seed=0
    )
    jsonschema.validate(json.loads(result.text), STORY)


def test_the_default_budget_grows_to_what_the_constraint_needs(rig):
    result = rig.one("Go:", Regex("(🦀 ){150}"))
    assert result.text == "🦀 " * 150
    assert len(result.token_ids) > 256


def test_chunks_are_whole_characters(rig):
    [chunks] = rig.staggered([ask("Emoji:", Regex("[🦀-🦆]{3}(天气|多云)"), seed=1)])
    assert re.fullmatch("[🦀-🦆]{3}(天气|多云)", Result.join(chunks).text)
    assert [chunk.finish is not None for chunk in chunks] == [False] * (len(chunks) - 1) + [True]


def test_forced_text_is_tokenized_as_the_tokenizer_would_and_fed_in_one_pass(rig, reference):
    forced = " Extraordinarily unremarkable hippopotamuses weigh"
    before = rig.metric("batch_size_count")
    result = rig.one(
        "Fact:", Regex(f"{forced} [1-9] tonnes"), token_healing=False, temperature=0, search=False
    )
    assert list(result.token_ids) == reference[1].encode(result.text)
    assert result.finish.forced_tokens >= len(reference[1].encode(forced))
    assert rig.metric("batch_size_count") - before <= 2


def test_a_jump_holds_back_a_tail_that_a_longer_token_could_replace(rig, reference):
    result = rig.one("The website is at", Regex(" http:[/a-z]{2,6}"), token_healing=False, temperature=0)
    assert reference[1].encode("://")[0] in result.token_ids


def test_a_constraint_with_one_match_needs_no_model(rig):
    before = rig.metric("batch_size_count")
    assert rig.one("Say:", Regex(" hello there"), token_healing=False).text == " hello there"
    assert rig.one("Say:", Regex("")).text == ""
    assert rig.metric("batch_size_count") == before


@real_weights
def test_healing_reads_a_trailing_space_as_the_start_of_the_next_word(rig):
    prompt = "The President of the United States, Barack"
    healed = rig.one(prompt + " ", Regex("[A-Za-z]+"), max_tokens=1, temperature=0)
    assert healed.text == "Obama"
    options = {"max_tokens": 4, "temperature": 0}
    unguided = rig.one(prompt + " ", token_healing=True, **options)
    assert " " + unguided.text == rig.one(prompt, **options).text
    assert rig.one(prompt + " ", **options).text != unguided.text


@pytest.mark.parametrize(
    "prompt", ["Is 1+1=2? ", "See http:", "A line\n", "caf", "天", " ", "End<|endoftext|>"]
)
@pytest.mark.parametrize("pattern", [r"\s*([Yy]es|[Nn]o|[Nn]ever|[Aa]lways)", r"[^\n]{2,9}", "[a-z]{7}"])
def test_healed_text_still_matches_within_the_budget(rig, prompt, pattern):
    for result in rig.samples(
        prompt, Regex(pattern), n=4, max_tokens=7, finish_in_budget=True, temperature=2, seed=0, logprobs=True
    ):
        assert re.fullmatch(pattern, result.text)
        assert rig.model.vocabulary.decode(result.token_ids).decode() == result.text
        assert len(result.token_ids) <= 7
        assert [score.token_id for score in result.scores] == list(result.token_ids)


@real_weights
def test_reasoning_ends_at_its_marker_and_comes_back_apart(rig):
    result = rig.one(COUNTING, Regex("[a-z]{3}"), reasoning=Reasoning(", 7", 30), temperature=0)
    assert result.reasoning == " 5, 6"
    assert re.fullmatch("[a-z]{3}", result.text)
    assert result.finish.reasoning_tokens == len(result.reasoning_token_ids) == 5


@real_weights
def test_reasoning_that_runs_out_has_its_marker_written_for_it(rig):
    options = {"max_tokens": 3, "temperature": 0, "logprobs": True, "token_healing": False}
    result = rig.one(COUNTING, Regex(" is [a-z]+"), reasoning=Reasoning("\nMy name", 3), **options)
    direct = rig.one(COUNTING + " 5, 6\nMy name", Regex(" is [a-z]+"), **options)
    assert (result.reasoning, result.text) == (" 5, 6", direct.text)
    assert [s.logprob for s in result.scores] == pytest.approx([s.logprob for s in direct.scores], abs=1e-3)
    assert len(result.reasoning_scores) == 3


@real_weights
def test_a_stop_string_is_never_sent_even_across_tokens(rig):
    result = rig.one(COUNTING, stop=("6, 9", ", 8"), temperature=0)
    assert (result.text, result.finish.reason) == (" 5, 6, 7", FinishReason.STOP_STRING)
    assert rig.one(COUNTING, stop=("6, 9",), max_tokens=4, temperature=0).text == " 5, 6,"


def test_scores_are_the_models_own_for_drawn_and_forced_tokens(rig, reference):
    prompt, constraint = "He was born in", Regex(" 19[0-9]{2} in the town of [A-Z][a-z]{3}")
    options = {"temperature": 0.7, "seed": 2, "token_healing": False}
    result = rig.one(prompt, constraint, top_logprobs=3, **options)
    assert result.token_ids == rig.one(prompt, constraint, **options).token_ids
    assert result.finish.forced_tokens
    expected = logprobs_of(reference, reference[1].encode(prompt), result.token_ids)
    for score, token, row in zip(result.scores, result.token_ids, expected, strict=True):
        assert score.logprob == pytest.approx(row[token].item(), abs=1e-3)
        assert [other.token_id for other in score.alternatives] == row.topk(3).indices.tolist()
    starts = re.compile(rb" (1(9[0-9]{0,2})?)?")
    allowed = [i for i, token in enumerate(rig.model.vocabulary.tokens) if token and starts.fullmatch(token)]
    assert result.scores[0].masked_mass == pytest.approx(
        1 - expected[0, allowed].exp().sum().item(), abs=1e-3
    )
    assert rig.one(prompt, max_tokens=1, logprobs=True, seed=0).scores[0].masked_mass < 1e-4


@pytest.mark.parametrize(("space", "lead"), [("", " "), (" ", "")])
def test_each_option_has_the_probability_of_its_whole_token_sequence(rig, reference, space, lead):
    prompt, names = "She flew to", ["New York", "New York City", "New Zealand", "Ouagadougou"]
    options = [lead + name for name in names]
    results = rig.samples(prompt + space, Choice(options), choice_probabilities=True, n=2, seed=0)
    whole = []
    for name in names:
        ids = reference[1].encode(" " + name)
        rows = logprobs_of(reference, reference[1].encode(prompt), ids)
        whole.append(rows[range(len(ids)), ids].sum().item())
    weights = [math.exp(logprob) for logprob in whole]
    weights[0] -= weights[1]
    for result in results:
        assert result.text in options
        assert [score.option for score in result.finish.options] == options
        assert [score.logprob for score in result.finish.options] == pytest.approx(whole, abs=1e-3)
        shares = [weight / sum(weights) for weight in weights]
        assert [score.probability for score in result.finish.options] == pytest.approx(shares, abs=1e-3)


def test_an_empty_option_keeps_what_the_others_leave(rig):
    result = rig.one("Yes or", Choice(["", " no"]), choice_probabilities=True, token_healing=False, seed=0)
    empty, other = result.finish.options
    assert other.probability == pytest.approx(math.exp(other.logprob))
    assert empty.probability == pytest.approx(1 - other.probability)


@pytest.mark.parametrize(
    ("favourite", "options"),
    [
        (220, {}),  # healing draws the prompt's own space again
        (50256, {"reasoning": Reasoning()}),
        (50256, {"reasoning": Reasoning("So the answer:")}),
    ],
)
def test_a_jump_is_scored_after_a_draw_that_adds_no_token(tmp_path, favourite, options):
    model = load_model(ModelSettings(model=save_model(tmp_path, 50_257, [favourite]), device="cpu"))

    async def scored():
        request = ask("It is ", Regex("one of the best [0-9]"), logprobs=True, temperature=0, **options)
        [result] = await asyncio.wait_for(rig.results(request), 60)
        return result

    with Rig(model) as rig:
        result = asyncio.run(scored())
    assert result.finish.forced_tokens >= 3
    assert [score.token_id for score in result.scores] == list(result.token_ids)
