"""Drafts save forward passes, and change no token."""

import asyncio
import math
import re
from collections import Counter
from itertools import product

import pytest
import torch

from guiderail import JsonSchema, Regex, StructuralTag
from sampler_service.backends.builtin.model import load_model
from sampler_service.backends.builtin.pass_costs import PassCosts
from sampler_service.core.request import Reasoning
from sampler_service.core.settings import ModelSettings
from sampler_service.guidance.drafts import Draft, Drafter
from sampler_service.guidance.guide import Guide
from tests.sampler.rig import GPT2, Rig, ask, save_model

FIELDS = {"kind": {"enum": ["cat", "dog"]}, "is_tame": {"type": "boolean"}, "name": {"maxLength": 6}}
PET = {"type": "object", "properties": FIELDS, "required": [*FIELDS], "additionalProperties": False}
PETS = JsonSchema({"type": "array", "items": PET, "minItems": 3, "maxItems": 3})
PROMPT = '[{"kind": "dog", "is_tame": true, "name": "Rex"}]\n'


def run(rig, *args, **options):
    """Each sample's tokens, the passes that they took, and the tokens fed."""
    before = rig.metric("batch_size_count"), rig.metric("tokens_total", kind="fed")
    outputs = [(result.token_ids, result.finish.reason) for result in rig.samples(*args, **options)]
    return (
        outputs,
        rig.metric("batch_size_count") - before[0],
        rig.metric("tokens_total", kind="fed") - before[1],
    )


def without_drafts(monkeypatch):
    monkeypatch.setattr(Guide, "draft", lambda *_: None)


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0},
        # Which passes several samples' searches share depends on their threads' timing.
        {"n": 3, "repetition_penalty": 1.2, "frequency_penalty": 0.1, "search": False},
        {"temperature": 0.5, "max_tokens": 50, "finish_in_budget": False},
        {"temperature": 0.5, "reasoning": Reasoning("\n", 1)},
    ],
    ids=["greedy", "penalties", "cut off", "reasoning"],
)
def test_drafts_take_fewer_passes_to_the_same_tokens(rig, model_name, monkeypatch, options):
    options = {"max_tokens": 90, "seed": 0} | options
    drafted, passes, _ = run(rig, PROMPT, PETS, **options)
    without_drafts(monkeypatch)
    plain, plain_passes, _ = run(rig, PROMPT, PETS, **options)
    assert drafted == plain
    assert passes < (0.7 if (model_name, options.get("temperature")) == (GPT2, 0) else 1) * plain_passes


def test_scores_are_the_same_with_drafts(rig, monkeypatch):
    options = {"max_tokens": 90, "temperature": 0, "top_logprobs": 2}
    rig.one(PROMPT, PETS, **options)
    before = rig.metric("batch_size_count")
    drafted, passes = rig.one(PROMPT, PETS, **options), rig.metric("batch_size_count") - before
    without_drafts(monkeypatch)
    plain = rig.one(PROMPT, PETS, **options)
    assert passes < rig.metric("batch_size_count") - before - passes
    assert [each.token_id for each in drafted.scores] == [*plain.token_ids]
    for name in ("logprob", "masked_mass"):
        ours, theirs = ([getattr(score, name) for score in each.scores] for each in (drafted, plain))
        assert ours == pytest.approx(theirs, abs=2e-3)


def test_a_quote_is_drafted_from_its_source(small_model, monkeypatch):
    source = "The quick brown fox jumps over the lazy dog, and then runs all the way home to its den."
    quote = JsonSchema({"type": "string", "x-quote": True, "minLength": 70})
    with Rig(small_model) as rig:
        drafted, passes, _ = run(rig, "Quote:", quote, quote_from=source, temperature=0)
        without_drafts(monkeypatch)
        plain, plain_passes, _ = run(rig, "Quote:", quote, quote_from=source, temperature=0)
    assert drafted == plain
    assert passes <= plain_passes


def test_sampled_frequencies_with_drafts_match_the_masked_distribution(rig, reference, monkeypatch):
    (module, tokenizer), prompt, count = reference, "~|" * 12, 600
    marks = [tokenizer.encode(each)[0] for each in "~|"]
    either = {"type": "or", "elements": [{"type": "token", "token": each} for each in marks]}
    constraint = StructuralTag({"type": "repeat", "min": 3, "max": 3, "content": either})
    expected = {}
    for tokens in product(marks, repeat=3):
        logits = module(torch.tensor([[*tokenizer.encode(prompt), *tokens]])).logits[0, -4:-1, marks] / 2
        expected[tokens] = float(logits.softmax(1)[range(3), [*map(marks.index, tokens)]].prod())
    drafts, draft = [], Guide.draft
    monkeypatch.setattr(Guide, "draft", lambda guide, _: drafts.append(draft(guide, 1000)) or drafts[-1])
    options = {"temperature": 2, "token_healing": False, "n": 10, "search": False}
    samples = [
        each for seed in range(count // 10) for each in rig.samples(prompt, constraint, seed=seed, **options)
    ]
    assert sum(bool(each and each.tokens) for each in drafts) > count / 4
    seen = Counter(tuple(each.token_ids) for each in samples)
    statistic = sum(
        (seen[tokens] - count * share) ** 2 / (count * share) for tokens, share in expected.items()
    )
    assert statistic < 24.3  # chi-squared with 7 degrees of freedom, at 0.001


def test_a_draft_in_a_thought_stays_within_the_context(small_model, monkeypatch):
    rooms = []
    monkeypatch.setattr(Drafter, "draft", lambda _, cursor, room, worth, **end: rooms.append(room))
    with Rig(small_model) as rig:
        rig.one(
            "a b a b a",
            Regex("[ab]"),
            max_tokens=2,
            reasoning=Reasoning("\n", 8),
            temperature=0,
            search=False,
        )
    assert (
        max(rooms) == 8 + 1 + 2 - 1
    )  # the thought, its marker and the answer, less the token that is sampled


def test_a_row_that_is_sent_back_to_the_queue_keeps_its_draft(rig, small_model):
    options = {"n": 4, "max_tokens": 80, "seed": 1, "temperature": 0.7}
    with Rig(small_model, kv_cache_mb=5, prefill_chunk=20) as tight:
        outputs, _, fed = run(tight, PROMPT, PETS, **options)
    roomy, _, fed_once = run(rig, PROMPT, PETS, **options)
    assert outputs == roomy
    assert fed > fed_once


def test_guesses_that_keep_failing_are_no_longer_fed(rig):
    [(tokens, _)], _, fed = run(
        rig, "A", Regex("[a-z ]{900}"), max_tokens=950, temperature=5, seed=0, search=False
    )
    assert fed < 1.3 * len(tokens)


def test_a_large_batch_feeds_no_guess(rig, monkeypatch):
    drafts = []
    monkeypatch.setattr(Drafter, "draft", lambda *args, **end: drafts.append(args))
    options = {"max_tokens": 20, "temperature": 0, "finish_in_budget": False, "search": False}
    rig.samples(PROMPT, PETS, n=16, **options)
    crowded = len(drafts)
    rig.samples(PROMPT, PETS, **options)
    assert crowded <= 4 < len(drafts) - crowded  # the last few to end may still draft


def test_a_draft_stops_where_the_cost_of_a_pass_jumps_unless_it_is_sure_enough():
    in_blocks = PassCosts([4 + 10 * math.ceil(tokens / 6) for tokens in range(1, 25)])

    def draft(chance):
        return Draft([0] * 12, [], [(count, chance**count) for count in range(1, 13)])

    assert in_blocks.choose([draft(0.3)], 1, 1) == [5]
    assert in_blocks.choose([draft(0.3)], 4, 1) == [2]
    assert in_blocks.choose([draft(0.95)], 1, 1) == [11]
    assert in_blocks.choose([draft(0.1), draft(0.6)], 2, 2) == [0, 4]
    assert [PassCosts.linear(fixed).choose([draft(0.5)], 1, 1) for fixed in (2, 10, 40)] == [[1], [3], [5]]


def test_a_feed_may_be_split_at_any_tentative_token(tmp_path):
    """The split moves through a healed prompt's last token, and through a draft after a long jump."""
    model = load_model(ModelSettings(model=save_model(tmp_path, 50_257)))
    with Rig(model, prefill_chunk=20) as rig:
        for count in range(10, 24):
            pattern = f"([01],){{3}}[01];( the){{{count}}}(,[01]){{5}}"
            requests = [
                ask("A", Regex(pattern), temperature=0),
                ask(f"{count}" + " the" * count, Regex("[a-z ]{5}"), temperature=0),
            ]
            for request in requests:
                [result] = asyncio.run(asyncio.wait_for(rig.results(request), 60))
                assert re.fullmatch(request.constraint.pattern, result.text)
