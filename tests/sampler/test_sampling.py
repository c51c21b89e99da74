from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from guiderail.index.mask import pack
from sampler_service.backends.builtin.device_masks import DeviceMasks
from sampler_service.backends.builtin.penalties import Penalties, penalize
from sampler_service.backends.builtin.sampling import sample_tokens
from sampler_service.backends.builtin.sequence import Sequence
from sampler_service.core.request import Sampling

WIDTH = 700
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def rows(count, tokens=(0,), prompt_length=1, **settings):
    row = SimpleNamespace(sampling=Sampling(**settings), sequence=Sequence(list(tokens)))
    row.penalties = Penalties(row.sampling, row.sequence, prompt_length)
    row.generator = np.random.default_rng(0)
    return [row] * count


def masked_logits():
    """24 allowed ids, strewn over all the blocks of the race."""
    generator = torch.Generator().manual_seed(1)
    logits = torch.full((WIDTH,), -torch.inf)
    logits[torch.randperm(WIDTH, generator=generator)[:24]] = torch.randn(24, generator=generator)
    return logits


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("settings", "warpers"),
    [
        ({}, []),
        ({"temperature": 2.5}, []),
        ({"top_k": 5}, [TopKLogitsWarper(5)]),
        ({"top_k": 300}, []),
        ({"top_p": 0.7, "temperature": 0.8}, [TopPLogitsWarper(0.7)]),
        ({"min_p": 0.2}, [MinPLogitsWarper(0.2)]),
        ({"top_k": 10, "top_p": 0.8}, [TopKLogitsWarper(10), TopPLogitsWarper(0.8)]),
    ],
)
def test_frequencies_match_the_distribution_that_transformers_samples(device, settings, warpers):
    logits, count = masked_logits(), 8000
    warped = logits[None] / settings.get("temperature", 1)
    for warper in warpers:
        warped = warper(None, warped)
    expected = warped[0].softmax(-1) * count
    counts = torch.tensor(
        sample_tokens(logits.repeat(count, 1).to(device), rows(count, **settings))
    ).bincount(minlength=WIDTH)
    assert torch.equal(counts > 0, expected > 0)
    assert ((counts - expected) ** 2 / expected).nansum() < 49.7  # chi-squared, 23 degrees at most, p = 0.001


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0},
        {"temperature": 1e-300},
        {"temperature": 2e-5},
        {"temperature": 100},
        {"top_p": 0},
        {"top_k": 1},
        {"top_k": 10**30},
        {"min_p": 1},
        {"repetition_penalty": 0.01},
        {"repetition_penalty": 100, "frequency_penalty": 2, "presence_penalty": 2, "top_p": 1e-9},
        {"frequency_penalty": -2, "presence_penalty": -2},
    ],
)
def test_no_setting_brings_back_a_masked_token_or_leaves_none(settings):
    logits = masked_logits() * 50 - 1e4
    tokens = sample_tokens(logits.repeat(50, 1), rows(50, tokens=list(range(WIDTH)) * 3, **settings))
    assert logits[tokens].isfinite().all()


def test_each_row_has_its_own_settings():
    logits = masked_logits()
    mixed = [*rows(1, temperature=0), *rows(1, top_k=1), *rows(1, min_p=1), *rows(200, temperature=3)]
    tokens = sample_tokens(logits.repeat(len(mixed), 1), mixed)
    assert tokens[:3] == [logits.argmax()] * 3
    assert tokens[3:] != [logits.argmax()] * 200


@pytest.mark.parametrize(
    ("settings", "winner"), [({}, 1), ({"presence_penalty": 1}, 0), ({"frequency_penalty": 0.3}, 2)]
)
def test_frequency_and_presence_penalties_count_the_output_only(settings, winner):
    row = rows(1, tokens=[0, 0, 1, 1, 1, 2], prompt_length=2, temperature=0, **settings)
    assert sample_tokens(torch.tensor([[1.0, 1.6, 1.5]]), row) == [winner]


PENALIZED = [
    {},
    {"logit_bias": ((3, -2.0), (7, 5.0))},
    {"repetition_penalty": 1.5},
    {"frequency_penalty": 0.3},
    {"logit_bias": ((3, -2.0),), "repetition_penalty": 0.7, "frequency_penalty": -0.2, "presence_penalty": 1},
]


def plainly_penalized(logits, settings, tokens, prompt_length):
    for token, logit in enumerate(logits):
        logit += dict(settings.logit_bias).get(token, 0)
        if token in tokens:
            logit *= settings.repetition_penalty ** (1 if logit < 0 else -1)
        count = tokens[prompt_length:].count(token)
        yield logit - count * settings.frequency_penalty - bool(count) * settings.presence_penalty


@pytest.mark.parametrize("device", DEVICES)
def test_penalties_follow_the_settled_tokens_step_by_step(device):
    rng = np.random.default_rng(0)
    batch = [rows(1, [3, 4, 99], 4, **settings)[0] for settings in PENALIZED]  # the head lacks 99
    for _ in range(20):
        for row in batch:
            row.sequence.extend(rng.integers(12, size=rng.integers(3)).tolist())
            row.sequence.tokens.append(int(rng.integers(12)))
            row.sequence.tentative += 1
        logits = torch.tensor(rng.normal(size=(len(batch), 12)), dtype=torch.float32, device=device)
        expected = [
            [*plainly_penalized(line, row.sampling, row.sequence.settled, 4)]
            for line, row in zip(logits.tolist(), batch, strict=True)
        ]
        penalize(logits, [row.penalties for row in batch])
        torch.testing.assert_close(logits.cpu(), torch.tensor(expected))


def test_the_work_of_penalties_grows_with_neither_rows_nor_context():
    class Operations(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            work.append(function)
            return function(*args, **kwargs or {})

    class Tokens(list):
        def __getitem__(self, place):
            read.append(place)
            return super().__getitem__(place)

    counts = []
    for count, context in [(1, 5), (32, 600)]:
        batch = [rows(1, range(context), 2, **PENALIZED[-1])[0] for _ in range(count)]
        logits, work, read = torch.zeros(count, WIDTH), [], []
        sample_tokens(logits.clone(), batch)
        for row in batch:
            row.sequence.tokens = Tokens([*row.sequence.tokens, 1])
        with Operations():
            sample_tokens(logits, batch)
        assert read == [context] * count
        counts.append(len(work))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("settings", [{}, {"temperature": 0}, {"top_p": 0.5}, {"top_k": 3}])
def test_a_row_that_is_not_finite_fails_alone(settings):
    logits = masked_logits().repeat(4, 1)
    logits[0, 3], logits[1, 3], logits[2] = torch.nan, torch.inf, -torch.inf
    tokens = sample_tokens(logits, rows(4, **settings))
    assert tokens[:3] == [None] * 3
    assert masked_logits()[tokens[3]].isfinite()


@pytest.mark.parametrize("device", DEVICES)
def test_the_mask_table_is_bounded_and_never_gives_a_stale_mask(device):
    table, rng = DeviceMasks(4, WIDTH, torch.device(device)), np.random.default_rng(0)
    sets = [np.sort(rng.choice(WIDTH, size, replace=False)) for size in (1, 2, 3, 5, 8, 13, 400, WIDTH)]
    for _ in range(100):
        chosen = [sets[i] for i in rng.integers(len(sets), size=4)]
        masks = [pack(ids, WIDTH) for ids in chosen]
        for bias, ids in zip(table.biases(masks), chosen, strict=True):
            assert (bias == 0).nonzero()[:, 0].tolist() == ids.tolist()
        union, few = np.unique(np.concatenate(chosen)), table.few_ids(masks)
        assert few is None if len(union) >= 400 else few.tolist() == union.tolist()
    assert len(table) == 4
