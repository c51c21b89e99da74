"""The fast path on a CPU gives transformers' logits, or steps aside and says so."""

import logging

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from harness.models import save_tiny_model
from sampler_service.backends.builtin.forward import cpu_narrow
from sampler_service.backends.builtin.forward.checked import logit_distance
from sampler_service.backends.builtin.forward.dense import FAMILIES, DenseNetwork
from sampler_service.backends.builtin.model import load_model
from sampler_service.backends.builtin.sequence import Feed
from sampler_service.core.settings import ModelSettings
from tests.sampler.rig import save_model
from tests.sampler.test_architectures import SMALL

SCALED = {
    "logits_scaling": 4.0,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.5,
    "attention_multiplier": 0.1,
}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 16}
OPTIONS = {
    "granite": SCALED,
    "granitemoehybrid": SCALED
    | {"layer_types": ["attention"] * 7, "num_local_experts": 0, "shared_intermediate_size": 64}
    | {"position_embedding_type": "rope"},
    "llama": {
        "mlp_bias": True,
        "rope_parameters": LLAMA3 | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
    },
    "mistral": {"sliding_window": 14},
    "phi3": {},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {"head_dim": 16},
}
needs_fbgemm = pytest.mark.skipif(not cpu_narrow.has_kernels(), reason="this torch has no FBGEMM")


@needs_fbgemm
@pytest.mark.parametrize(
    ("dtype", "weights", "tolerance"),
    [("float32", "float32", 1e-4), ("auto", "float16", 1e-4), ("int8", "int8", 0.1)],
)
@pytest.mark.parametrize("kind", FAMILIES)
@torch.inference_mode()
def test_each_family_gives_its_own_logits(kind, dtype, weights, tolerance):
    torch.manual_seed(0)
    sizes = SMALL | {
        "num_hidden_layers": 7,
        "hidden_size": 64,
        "intermediate_size": 64,
        "initializer_range": 0.05,
    }
    module = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes | OPTIONS[kind])).eval()
    for name, weight in module.named_parameters():
        if weight.ndim == 1:
            weight.normal_("norm" in name, 0.2)
        weight.data = weight.data.bfloat16()
    network = DenseNetwork(module, list(range(10, 20)), dtype)
    assert network.weights == weights

    lines = torch.randint(3, 300, (3, 40))
    expected = module.float()(input_ids=lines).logits
    runner, fed = network.new_runner(120), [0, 0, 0]
    for counts in [(20, 3, 1), (1, 1, 1), (1, 17, 1), (5, 1, 20)]:
        spans = [slice(start, start + count) for start, count in zip(fed, counts, strict=True)]
        feeds = [
            Feed(range(40 * row, 40 * row + 40), span.start, lines[row, span].tolist(), counts[row])
            for row, span in enumerate(spans)
        ]
        wanted = torch.cat([expected[row, span] for row, span in enumerate(spans)])
        features, few = runner.forward(feeds), torch.arange(0, 300, 7)
        assert logit_distance(network.head.logits(features), wanted) < tolerance
        assert logit_distance(network.head.logits(features, few)[:, few], wanted[:, few]) < tolerance
        fed = [span.stop for span in spans]


@needs_fbgemm
def test_int8_keeps_small_channels_beside_a_huge_one_and_rows_apart():
    torch.manual_seed(0)
    weight, rows = torch.randn(48, 128), torch.randn(4, 128)
    weight[:, 5], rows[0, 5] = 0, 40
    product, exact = cpu_narrow.int8_product(weight, None), rows @ weight.T
    assert ((product(rows) - exact).norm(dim=1) < 0.06 * exact.norm(dim=1)).all()
    torch.testing.assert_close(product(rows[1:2]), product(rows)[1:2])


@needs_fbgemm
def test_a_model_that_the_fast_path_cannot_take_runs_as_before_and_the_log_says_so(tmp_path, caplog):
    folders = {
        "it is a gpt2": save_model(tmp_path / "family", 50_257),
        "the logits are off": save_tiny_model(tmp_path / "activation", hidden_act="relu"),
    }
    for reason, folder in folders.items():
        with caplog.at_level(logging.WARNING):
            model = load_model(ModelSettings(model=folder, device="cpu", dtype="int8"))
        assert (model.dtype, isinstance(model.network, DenseNetwork)) == ("float32", False)
        assert f"so it runs in float32: {reason}" in caplog.text
