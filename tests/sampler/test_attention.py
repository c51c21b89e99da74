"""Packed attention against a plain reference, and how many calls it takes."""

import random

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from sampler_service.backends.builtin.forward import attention, cpu_attention
from sampler_service.backends.builtin.forward.attention import PackedStep
from sampler_service.backends.builtin.forward.kv_cache import KVCache
from sampler_service.backends.builtin.sequence import Feed
from sampler_service.backends.builtin.tree import Tree
from tests.sampler.test_sampling import DEVICES

HEADS, GROUPS, WIDTH = 6, 2, 8


@pytest.fixture
def calls(monkeypatch):
    """The keys of each call."""
    seen = []

    def counted(queries, keys, values, mask, *, scale):  # takes no `enable_gqa`
        assert mask is None or all(stride % 8 == 0 for stride in mask.stride()[:-1])
        seen.append(keys)
        return scaled_dot_product_attention(queries, keys, values, mask, scale=scale)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", counted)
    return seen


def check(feeds, window=None, device="cpu"):
    """Hold a step to the reference, in a cache whose other places hold NaN. Return the block of keys."""
    torch.manual_seed(0)
    device, size, total = torch.device(device), feeds[-1].places.stop, sum(len(f.tokens) for f in feeds)
    cache, places = KVCache(size), torch.arange(size, device=device)
    held = torch.full((2, 1, GROUPS, size, WIDTH), torch.nan, device=device)
    for feed in feeds:
        held[:, :, :, feed.places.start : feed.places.stop].normal_()
    keys, values = (cache.write(0, part, places, held[part]) for part in range(2))
    query, key, value = (torch.randn(1, n, total, WIDTH, device=device) for n in (HEADS, GROUPS, GROUPS))
    found = PackedStep(feeds, cache, [window], device).attend(0, query, key, value, 0.5)[0]

    ends = [(f.places.start, f.places.start + f.start + i + 1) for f in feeds for i in range(len(f.tokens))]
    for token, (start, end) in enumerate(ends):
        seen = slice(max(start, end - (window or size)), end)
        k, v = (block[:, seen].repeat_interleave(HEADS // GROUPS, 0) for block in (keys, values))
        expected = (0.5 * query[0, :, token, None] @ k.mT).softmax(-1) @ v
        assert torch.allclose(found[token], expected[:, 0], atol=1e-4)
    return keys


def feed(slot, start, count, size=600, slots=1):
    return Feed(range(slot * size, (slot + slots) * size), start, [0] * count, 1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(20))
def test_any_step_is_the_references_and_reads_no_other_sequence(calls, device, seed):
    rng, feeds, slot = random.Random(seed), [], 0
    size, longest, gap = rng.choice([70, 700]), rng.choice([1, 3]), rng.choice([0, 1, 6])
    for _ in range(rng.randint(1, 12)):
        slot += rng.randint(0, gap)
        slots, count = rng.randint(1, longest), rng.choice([1, 1, 1, 2, 5, 16, 17, 30, 40])
        feeds.append(feed(slot, rng.randint(0, slots * size - count), count, size, slots))
        slot += slots
    check(feeds, rng.choice([None, 9]), device)


@pytest.mark.parametrize("seed", range(10))
def test_the_fast_paths_attention_is_the_same_and_reads_no_other_sequence(monkeypatch, seed):
    monkeypatch.setattr(cpu_attention, "_SCRATCH_FLOATS", 1)  # so that it takes a few groups at a time
    rng, groups, window = random.Random(seed), torch.get_num_threads() + 1, [None, 9][seed % 2]
    feeds = [feed(slot, rng.randrange(130), rng.choice([1, 2, 17, 70]), 200) for slot in range(3)]
    tree = Tree(60)
    for path in [(1, 2, 3), (1, 4), (5, 6, 7, 8)]:
        tree.add(path)
    feeds.append(Feed(range(600, 800), 58, [0, 0, *tree.tokens], 1, tree))
    block, cache = torch.randn(2 * groups, 800, WIDTH), KVCache(800)
    for part, held in enumerate(block.chunk(2)):
        cache.write(0, part, torch.arange(800), held[None])
    for each in feeds:
        block[:, each.places.start + each.start : each.places.stop] = torch.nan
    step = cpu_attention.CpuStep(feeds, cpu_attention.Heads(3 * groups, groups, WIDTH), [window], 800)
    states = step.parts.normal_().transpose(0, 1)[None].split([3 * groups, groups, groups], 1)
    expected = PackedStep(feeds, cache, [window], block.device).attend(0, *states, 0.5)
    torch.testing.assert_close(step.attend(block, window, 0.5), expected[0].flatten(1))


@pytest.mark.parametrize("starts", [(5, 80), (500, 512), (5, 2000)])
@pytest.mark.parametrize("slots", [32, 48, 120], ids=["no idle rows", "some", "many"])
def test_32_jumps_take_at_most_twice_the_calls_of_a_plain_step(calls, starts, slots):
    rng = random.Random(0)
    contexts, size = [rng.randint(*starts) for _ in range(32)], starts[1] + 16
    check([feed(slot, start, 1, size) for slot, start in enumerate(contexts)])
    plain = len(calls)
    assert plain <= (1 if starts[1] <= 512 else 3)
    rows = zip(sorted(rng.sample(range(slots), 32)), contexts, [*range(1, 17)] * 2, strict=True)
    check([feed(slot, start, count, size) for slot, start, count in rows])
    assert len(calls) - plain <= 2 * plain


@pytest.mark.parametrize(
    ("feeds", "is_view"),
    [
        ([feed(slot, 10 + slot, 1) for slot in range(16)], True),
        ([feed(slot, 10, 1) for slot in (0, 1, 3, 6)], True),
        ([feed(3, 100, 64)], True),
        ([feed(slot, 10, 1) for slot in (0, 1, 40)], False),
    ],
)
def test_keys_are_copied_only_for_rows_that_lie_far_apart(calls, feeds, is_view):
    block, [keys] = check(feeds), calls
    assert (keys.untyped_storage().data_ptr() == block.data_ptr()) == is_view
