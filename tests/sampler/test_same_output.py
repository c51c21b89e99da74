"""Batching, caching and shortcuts change no token."""

import asyncio

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import guiderail
from guiderail import Choice, JsonSchema, Regex
from harness.models import save_tiny_model
from sampler_service.backends.builtin.forward.network import Network
from sampler_service.backends.builtin.model import load_model
from sampler_service.core.events import Result
from sampler_service.core.settings import ModelSettings
from tests.sampler.rig import GPT2, SMOLLM2, Rig, ask, needs_gpu, real_weights

PERSON = JsonSchema(
    {
        "type": "object",
        "properties": {"first_name": {"type": "string", "maxLength": 12}, "years": {"type": "integer"}},
        "required": ["first_name", "years"],
        "additionalProperties": False,
    }
)
CASES = [
    ("The lighthouse keeper wrote in his log that", None, 14),
    ("A date:", Regex(r" (19|20)[0-9]{2}-[01][0-9]-[0-3][0-9]"), 12),
    ("Rivers run down to the sea. " * 14 + "Mountains, though,", None, 5),
    ("A person, as JSON:", PERSON, 16),
    ("Hi", None, 3),
    ("Three fruits:", Regex(r"( [a-z]+,){2} [a-z]+\."), 10),
]
PLAIN = {"token_healing": False, "jump_forward": False, "finish_in_budget": False, "search": False}


def generate_with_plain_mask(module, tokenizer, vocabulary, prompt, constraint, max_tokens, **options):
    inputs = tokenizer(prompt, return_tensors="pt").to(module.device)
    start = inputs.input_ids.shape[1]
    if constraint is not None:
        index = guiderail.compile(constraint, vocabulary)

        def allowed(_, ids):
            cursor = index.cursor()
            for token in ids[start:].tolist():
                cursor.advance(token)
            return cursor.allowed_ids()

        options["prefix_allowed_tokens_fn"] = allowed
    output = module.generate(**inputs, max_new_tokens=max_tokens, do_sample=False, pad_token_id=0, **options)
    return tuple(token for token in output[0, start:].tolist() if token not in vocabulary.eos_ids)


@pytest.mark.parametrize(
    ("name", "device"),
    [
        ("random", "cpu"),
        pytest.param(GPT2, "cpu", marks=pytest.mark.slow),
        pytest.param(SMOLLM2, "cpu", marks=pytest.mark.slow),
        pytest.param("random", "cuda", marks=needs_gpu),
        pytest.param(SMOLLM2, "cuda", marks=[needs_gpu, pytest.mark.slow]),
    ],
)
def test_greedy_output_is_that_of_transformers(name, device, random_folder):
    name = random_folder if name == "random" else name
    model = load_model(ModelSettings(model=name, device=device, dtype="float32"))
    module = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)
    tokenizer = AutoTokenizer.from_pretrained(name)
    expected = [generate_with_plain_mask(module, tokenizer, model.vocabulary, *case) for case in CASES]
    requests = [ask(p, c, max_tokens=most, temperature=0, **PLAIN) for p, c, most in CASES]
    with Rig(model, prefill_chunk=32) as rig:
        assert [Result.join(chunks).token_ids for chunks in rig.staggered(requests)] == expected
        assert rig.metric("batch_size_sum") > 1.5 * rig.metric("batch_size_count")
        assert [asyncio.run(rig.results(request))[0].token_ids for request in requests] == expected


@pytest.mark.parametrize("path", ["fast", "packed", "serial"])
def test_longrope_texts_on_both_sides_of_the_original_length_are_those_of_transformers(
    tmp_path, monkeypatch, path
):
    factors = {"short_factor": [1.0, 1.1, 1.2, 1.3], "long_factor": [2.0, 3.0, 5.0, 8.0]}
    rope = {"rope_type": "longrope", "rope_theta": 100.0, "original_max_position_embeddings": 24, **factors}
    folder = save_tiny_model(tmp_path, GPT2, head_dim=8, max_position_embeddings=96, rope_parameters=rope)
    module, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    if path != "fast":
        monkeypatch.setattr("sampler_service.backends.builtin.model.FAMILIES", ())
    if path == "serial":
        monkeypatch.setattr(Network, "_try_packed_attention", lambda _: False)
    model = load_model(ModelSettings(model=folder, device="cpu"))
    assert model.context_length == 96
    prompts = ["A" + " word" * count for count in (40, 3, 18, 23, 24)]  # with a prefix in common
    expected = []
    for prompt in prompts:
        tokens = tokenizer.encode(prompt)
        for _ in range(10):
            tokens.append(int(module(torch.tensor([tokens]), logits_to_keep=1).logits.argmax()))
        expected.append(tuple(tokens[-10:]))
    with Rig(model, prefill_chunk=16) as rig:
        requests = [ask(prompt, max_tokens=10, temperature=0) for prompt in prompts]
        assert [Result.join(chunks).token_ids for chunks in rig.staggered(requests)] == expected


@real_weights
def test_repetition_penalty_is_that_of_transformers(rig, reference):
    prompt, vocabulary = "No, no, no, no,", rig.model.vocabulary
    expected = generate_with_plain_mask(*reference, vocabulary, prompt, None, 10, repetition_penalty=1.8)
    assert rig.one(prompt, max_tokens=10, temperature=0, repetition_penalty=1.8).token_ids == expected
    assert rig.one(prompt, max_tokens=10, temperature=0).token_ids != expected


def test_a_seed_gives_the_same_text_whatever_else_runs(rig):
    settings = [{}, {"top_p": 0.9}, {"top_k": 40}, {"temperature": 1.4}, {"min_p": 0.01}, {"logprobs": True}]
    requests = [
        ask(prompt, constraint, max_tokens=most + 16, seed=seed, **settings[seed])
        for seed, (prompt, constraint, most) in enumerate(CASES)
    ]
    alone = [asyncio.run(rig.results(request))[0].token_ids for request in requests]
    assert [Result.join(chunks).token_ids for chunks in rig.staggered(requests[::-1])] == alone[::-1]
    assert rig.one(CASES[0][0], max_tokens=30, seed=99).token_ids != alone[0]


def test_no_seed_gives_new_text(rig):
    assert len({rig.one("Once", max_tokens=8).token_ids for _ in range(3)}) > 1


def test_the_restricted_head_changes_nothing(rig):
    # Log-probabilities need every logit, so asking for them turns the restricted head off.
    # So does a value, in which the mask may overrule the model. That leaves the choice of keys.
    for names in (["red", "green", "ultramarine"], ["a1", "a2", "b"]):
        constraint = JsonSchema({"properties": {name: {"const": 1} for name in names}, "type": "object"})
        options = {"n": 6, "seed": 3, "temperature": 1.5, "top_p": 0.95}
        before = rig.metric("restricted_draws_total")
        whole = rig.samples("The code is", constraint, logprobs=True, **options)
        assert rig.metric("restricted_draws_total") == before
        restricted = rig.samples("The code is", constraint, **options)
        assert rig.metric("restricted_draws_total") > before
        assert [r.token_ids for r in restricted] == [r.token_ids for r in whole]


@real_weights
def test_a_cache_too_small_for_the_batch_changes_nothing(rig, small_model):
    options = {"n": 6, "seed": 5, "max_tokens": 30, "constraint": Regex(r"( [a-z]{2,9}){40}"), **PLAIN}
    expected = [result.token_ids for result in rig.samples("Words:", **options)]
    with Rig(small_model, kv_cache_mb=3) as tight:
        assert [result.token_ids for result in tight.samples("Words:", **options)] == expected
        assert 0 < tight.metric("kv_cache_bytes") <= 3 << 20
        assert tight.metric("tokens_total", kind="fed") > 6 * 32  # some rows were fed twice


@pytest.mark.parametrize("max_batch", [3, 40], ids=["slots", "many small slots"])
def test_sequences_that_outgrow_their_slots_or_are_preempted_write_the_same(random_model, max_batch):
    """The cache holds 4,096 tokens, and these need more."""
    words = {"constraint": Regex(r"( [a-z]{2,9}){900}"), "max_tokens": 70, "temperature": 0, **PLAIN}
    requests = [
        ask(f"{n}" + " word" * size, **words) for n, size in enumerate([5, 660, 30, 900, 640, 45] * 2)
    ]

    async def together(rig):
        return [results[0].token_ids for results in await asyncio.gather(*map(rig.results, requests))]

    with Rig(random_model) as roomy, Rig(random_model, max_batch=max_batch, kv_cache_mb=1) as tight:
        assert asyncio.run(together(tight)) == asyncio.run(together(roomy))


def test_sampled_frequencies_match_the_masked_distribution(rig, reference):
    module, tokenizer = reference
    prompt, words = "The colour of the car was", [" red", " blue", " black", " white", " green"]
    ids = [tokenizer.encode(word)[0] for word in words]
    cursor = guiderail.compile(Choice(words), rig.model.vocabulary).cursor(1)
    assert sorted(ids) == cursor.allowed_ids()
    logits = module(**tokenizer(prompt, return_tensors="pt")).logits[0, -1, ids]
    expected = (logits / 0.8).softmax(-1) * 256
    results = rig.samples(
        prompt, Choice(words), n=256, max_tokens=1, finish_in_budget=True, temperature=0.8, seed=0
    )
    counts = torch.tensor([sum(result.text == word for result in results) for word in words])
    assert counts.sum() == 256
    assert ((counts - expected) ** 2 / expected).sum() < 18.5  # chi-squared, 4 degrees of freedom, p = 0.001
