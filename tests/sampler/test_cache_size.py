"""What a model's cache costs, and how much of it is reserved."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from sampler_service.backends.builtin.backend import size_cache
from sampler_service.backends.builtin.forward.kv_cache import CacheCost
from sampler_service.backends.builtin.forward.network import Network
from sampler_service.core.errors import ModelError
from sampler_service.core.settings import SamplerLimits
from tests.sampler.test_architectures import MIXED, SMALL

CPU, MB = torch.device("cpu"), 1 << 20
LAYER = 2 * 2 * 8 * 4  # a token's keys and values, of two heads of eight float32s


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("llama", {}, 2 * 100 * LAYER),
        ("gemma2", MIXED, (100 + 14) * LAYER),
        ("lfm2", {"layer_types": ["conv", "full_attention"], "conv_L_cache": 3}, 100 * LAYER + 32 * 3 * 4),
        ("mamba", {"state_size": 16, "conv_kernel": 4}, 2 * 48 * (16 + 4) * 4),
    ],
)
def test_the_cost_of_100_tokens_is_what_the_layers_keep(kind, options, expected):
    module = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SMALL | options)).eval()
    costs = Network(module, list(range(10, 20))).cache_costs
    assert sum(cost.bytes(rows=1, tokens=100) for cost in costs) == pytest.approx(expected, abs=16)


def test_each_gpu_is_budgeted_from_its_own_memory_and_layers(monkeypatch):
    first, second = torch.device("cuda:0"), torch.device("cuda:1")
    free = {first: 40 * MB, second: 60 * MB}
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free[device], 0))
    costs = [CacheCost(first, 1024), *[CacheCost(second, 1024)] * 3]
    assert size_cache(costs, SamplerLimits(), 4096) == (32, 10 * 1024)
    free[first] = 2 * MB
    assert size_cache(costs, SamplerLimits(), 4096) == (32, 1024)
    assert size_cache(costs, SamplerLimits(kv_cache_mb=8), 4096) == (32, 2048)


def test_no_more_is_reserved_than_the_batch_can_fill():
    assert size_cache([CacheCost(CPU, 16)], SamplerLimits(max_batch=3), 100) == (3, 300)


def test_recurrent_states_take_their_room_first_and_may_shrink_the_batch():
    costs = [CacheCost(CPU, 1024, fixed=MB)]
    assert size_cache(costs, SamplerLimits(kv_cache_mb=100), 4096) == (32, 68 * 1024)
    assert size_cache(costs, SamplerLimits(kv_cache_mb=10), 4096) == (5, 5 * 1024)
    with pytest.raises(ModelError, match="no room"):
        size_cache(costs, SamplerLimits(kv_cache_mb=1), 4096)
