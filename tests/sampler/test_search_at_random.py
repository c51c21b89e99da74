"""The search on random networks, which the mask overrules at almost every token."""

import json
import math
import random
import re
from collections import Counter
from itertools import product

import jsonschema
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from guiderail import Choice, JsonSchema, Regex
from sampler_service.backends.builtin import scorer
from sampler_service.backends.builtin.model import load_model
from sampler_service.core.errors import RequestError
from sampler_service.core.events import FinishReason
from sampler_service.core.request import Message
from sampler_service.core.settings import ModelSettings
from sampler_service.guidance.search.beams import LABEL_TOKENS
from sampler_service.text.choice_scores import is_label
from tests.sampler.rig import Rig
from tests.sampler.taught import byte_tokenizer
from tests.sampler.test_architectures import MIXED, SMALL

MATCHES = ["".join(each) for each in product("abc", repeat=3)]
CHAT = "{% for each in messages %}{{ each.content }}{% endfor %}"


def save(folder, kind="llama", **options):
    """Return a model over bytes, as the sampler loads it and as transformers does."""
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = CHAT
    torch.manual_seed(0)
    sizes = SMALL | {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id} | options
    module = (
        AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes)).eval().requires_grad_(False)
    )
    module.save_pretrained(folder)
    tokenizer.save_pretrained(folder)

    def logprob(prompt, text, end=""):
        tokens = torch.tensor(tokenizer.encode(prompt + text + end))
        rows = module(tokens[None]).logits[0, :-1].log_softmax(1)
        return float(rows.gather(1, tokens[1:, None])[len(prompt) - 1 :].sum())

    return load_model(ModelSettings(model=str(folder), dtype="float32")), logprob


@pytest.fixture(scope="module")
def bytewise(tmp_path_factory):
    model, logprob = save(tmp_path_factory.mktemp("bytes"))
    with Rig(model) as rig:
        yield rig, logprob


def chat(text):
    return (Message("user", text),)


def test_search_gets_nearer_than_masking_to_the_likeliest_match(bytewise):
    rig, logprob = bytewise
    shortfalls = {None: [], False: []}
    for number in range(30):
        prompt = f"Number {number}:"
        whole = {text: logprob(prompt, text, "<eos>") for text in MATCHES}
        for search, own in shortfalls.items():
            text = rig.one(None, Regex("[abc]{3}"), messages=chat(prompt), temperature=0, search=search).text
            own.append(max(whole.values()) - whole[text])
    assert sum(shortfalls[None]) < sum(shortfalls[False]) / 2
    assert shortfalls[None].count(0) > 1.5 * shortfalls[False].count(0)


@pytest.mark.parametrize("prompt", ["One:", pytest.param("Two:", marks=pytest.mark.slow)])
def test_sampling_gets_nearer_than_masking_to_the_models_distribution_over_matches(bytewise, prompt):
    rig, logprob = bytewise
    weights = {text: math.exp(logprob(prompt, text, "<eos>")) for text in MATCHES}
    distances = {}
    for search in (None, False):
        options = {"messages": chat(prompt), "n": 250, "search": search}
        seen = Counter(
            each.text
            for seed in range(3)
            for each in rig.samples(None, Regex("[abc]{3}"), seed=seed, **options)
        )
        distances[search] = (
            sum(abs(seen[t] / 750 - w / sum(weights.values())) for t, w in weights.items()) / 2
        )
    assert distances[None] < 0.6 * distances[False]


def test_top_k_holds_in_a_search(bytewise):
    rig, logprob = bytewise
    likeliest = sorted("abcdefgh", key=lambda letter: logprob("Go:", letter))[-2:]
    results = rig.samples(None, Regex("[a-h]"), messages=chat("Go:"), n=60, seed=0, top_k=2, temperature=3)
    assert {result.text for result in results} == set(likeliest)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("llama", {}),
        ("mistral", {"sliding_window": 6}),
        ("gemma3_text", MIXED),
        ("gemma2", MIXED),
        ("mamba", {}),
    ],
)
def test_a_tree_of_options_gets_the_models_own_probabilities(tmp_path, monkeypatch, kind, options):
    """The last two kinds of model cannot take a token back."""
    model, logprob = save(tmp_path, kind, **options)
    texts = ["ab", "abcdefghij", "abcxyz", "b", "bcd", "cab", "cabbage"]
    prompt, settings = "A longer prompt, past the window:", {"temperature": 0, "token_healing": False}
    with Rig(model, prefill_chunk=20) as rig:
        searched = rig.one(prompt, Regex("[abc]{3}"), **settings).text
        for largest in (1024, 3):  # with which the tree has to start again and again
            monkeypatch.setattr(scorer, "_LARGEST_TREE", largest)
            result = rig.one(prompt, Choice(texts), choice_probabilities=True, **settings)
            expected = [logprob(prompt, text) for text in texts]
            assert [each.logprob for each in result.finish.options] == pytest.approx(expected, abs=2e-3)
            assert result.text == max(result.finish.options, key=lambda each: each.probability).option
            assert rig.one(prompt, Regex("[abc]{3}"), **settings).text == searched


WORD = {"type": "string", "maxLength": 6}
SCHEMAS = [
    {"properties": {"a": WORD, "ab": {"type": "integer", "maximum": 99}, "c": {"enum": [None, "x y", 1.5]}}},
    {"properties": {"a": {"type": "array", "items": WORD, "maxItems": 2}, "b": {"properties": {"c": WORD}}}},
    {"properties": {"a": {"const": {"b": ["x", -2], "c": 'a"b'}}, "d": {"type": ["boolean", "null"]}}},
    {"type": "array", "items": {"type": "array", "items": {"enum": [1, 10]}, "maxItems": 2}, "maxItems": 2},
    {"type": "string", "pattern": "^[a-z]{2}-[0-9]$"},
    {"type": "integer", "minimum": 5, "maximum": 500},
]


def value_at(text, start):
    """Return the JSON value that starts at an offset, or a new object if none does."""
    try:
        return json.JSONDecoder().raw_decode(text, start)[0]
    except ValueError:
        return object()


@pytest.mark.parametrize("seed", range(24))
def test_any_request_is_valid_is_cut_by_a_limit_and_lists_its_own_values(rig, seed):
    rng = random.Random(seed)
    schema = {"type": "object"} | SCHEMAS[seed % len(SCHEMAS)]
    if rng.random() < 0.5 and "properties" in schema:
        schema["required"] = [rng.choice([*schema["properties"]])]
    constraint = JsonSchema(schema, compact=rng.random() < 0.5, any_order=rng.random() < 0.3)
    options = {
        "temperature": rng.choice([0, 0, 1]),
        "top_p": rng.choice([1, 0.9]),
        "seed": seed,
        "logprobs": rng.random() < 0.3,
        "jump_forward": rng.random() < 0.8,
        "repetition_penalty": rng.choice([1, 1.3]),
    }
    prompt = f"Case {seed}:" + " " * rng.randrange(2)
    whole = rig.one(prompt, constraint, max_tokens=120, **options)
    most = rng.randrange(1, len(whole.token_ids) + 1)
    cut = rig.one(prompt, constraint, max_tokens=most, finish_in_budget=False, **options)
    assert cut.token_ids == whole.token_ids[:most]
    assert len(whole.scores) == len(whole.token_ids) * options["logprobs"]
    jsonschema.validate(
        json.loads(rig.one(prompt, constraint, max_tokens=30, finish_in_budget=True).text), schema
    )
    if whole.finish.reason is FinishReason.LENGTH:
        return
    jsonschema.validate(value := json.loads(whole.text), schema)
    for place in whole.finish.overruled:
        found = value
        for step in filter(None, place.path.split(".")):
            found = (
                dict(enumerate(found)).get(int(step)) if re.fullmatch(r"\d+", step) else found.get(step, "")
            )
        if isinstance(found, str):
            assert place.text == found
        elif place.text and not isinstance(found, dict | list):
            assert json.loads(place.text) == found
        if place.text and not isinstance(found, dict | list):
            start, stop = place.tokens.start, place.tokens.stop
            before, through = (
                rig.model.vocabulary.decode(whole.token_ids[:end]).decode(errors="ignore")
                for end in (start, stop)
            )
            assert any(value_at(through, at) == found for at in range(len(before), len(through)))


def test_long_options_take_bounded_work(rig):
    def choice(words):
        return Choice([f"{first} {' '.join(['and'] * words)}" for first in "abcdefgh"])

    before = rig.metric("tokens_total", kind="fed")
    rig.one("Pick:", choice(900), temperature=0, max_tokens=5, finish_in_budget=False)
    assert rig.metric("tokens_total", kind="fed") - before < 2 * LABEL_TOKENS
    with pytest.raises(RequestError, match="past the 1024 tokens"):
        rig.one("Pick:", choice(1100), max_tokens=5, finish_in_budget=False, choice_probabilities=True)


@pytest.mark.parametrize(
    ("schema", "is_one"),
    [
        ({"allOf": [{"enum": ["a", "b"]}]}, True),
        ({"anyOf": [{"$ref": "#/$defs/a"}, {"type": "null"}], "$defs": {"a": {"enum": [1, 2]}}}, True),
        ({"anyOf": [{"const": "a"}, True]}, False),
        ({"anyOf": [{"const": "a"}, {"$ref": "#other"}], "$defs": {"b": {"$anchor": "other"}}}, False),
        ({"enum": ["a", ["b"]]}, False),
    ],
)
def test_only_a_closed_list_is_a_label(schema, is_one):
    assert is_label(JsonSchema(schema)) == is_one
