"""Small random models of many kinds: whichever parts the start-up checks keep, the logits are the model's."""

import copy

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoConfig, AutoModelForCausalLM

from sampler_service.backends.builtin.forward import attention
from sampler_service.backends.builtin.forward.checked import logit_distance
from sampler_service.backends.builtin.forward.cpu_linear import (
    PackedLinear,
    can_pack,
    pack_linear_layers,
    unpack_linear_layers,
)
from sampler_service.backends.builtin.forward.network import Network
from sampler_service.backends.builtin.sequence import Feed

SMALL = {
    "vocab_size": 300,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.3,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
MIXED = {"head_dim": 8, "sliding_window": 14, "layer_types": ["sliding_attention", "full_attention"]}
LINEAR = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "head_dim": 8}


@pytest.mark.parametrize(
    ("kind", "options", "batches", "restricts"),
    [
        ("llama", {}, True, True),
        ("llama", {"sliding_window": 14}, True, True),  # which transformers ignores
        ("gpt_neox", MIXED, True, True),  # and both of these
        ("mistral", {"sliding_window": 14}, True, True),
        ("qwen2", {}, True, True),
        ("qwen3_moe", EXPERTS, True, True),
        ("phi", {}, True, True),  # a bias in the head
        ("phi3", {}, True, True),
        ("opt", {"ffn_dim": 48, "word_embed_proj_dim": 16}, True, True),  # goes past its body, to the decoder
        ("gpt_neox", {}, True, True),
        ("gemma3_text", MIXED, True, True),
        ("granite", {"logits_scaling": 4.0}, True, False),
        ("cohere", {}, True, False),
        ("gemma2", MIXED, False, False),  # soft-capping, in attention and after the head
        ("bloom", {}, False, True),  # ALiBi
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, False, True),
        ("qwen3_next", EXPERTS | LINEAR, False, True),
        ("gpt_oss", MIXED | {"num_local_experts": 4}, False, True),  # attention sinks
        ("mamba", {}, False, True),  # recurrent, and reads its linear layers' weights itself
        ("falcon_mamba", {}, False, True),  # has norms whose weight is no parameter
    ],
)
@torch.inference_mode()
def test_a_step_gives_the_models_own_logits(kind, options, batches, restricts):
    torch.manual_seed(0)
    module = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SMALL | options)).eval()
    lines = torch.randint(3, 300, (3, 40))
    expected = copy.deepcopy(module)(input_ids=lines).logits

    network = Network(module, list(range(10, 20)))
    assert (network.batches, network.head.can_restrict) == (batches, restricts)

    runner, fed = network.new_runner(120), [0, 0, 0]
    for counts in [(20, 3, 1), (1, 1, 1), (1, 17, 1), (5, 1, 1), (1, 1, 20), (1, 1, 1)]:
        feeds = [
            Feed(range(40 * r, 40 * r + 40), fed[r], lines[r, fed[r] : fed[r] + n].tolist(), n)
            for r, n in enumerate(counts)
        ]
        wanted = torch.cat([expected[r, fed[r] : fed[r] + n] for r, n in enumerate(counts)])
        features = runner.forward(feeds)
        torch.testing.assert_close(network.head.logits(features), wanted, atol=2e-4, rtol=1e-3)
        fed = [start + count for start, count in zip(fed, counts, strict=True)]

    few = torch.tensor([4, 17, 299])
    torch.testing.assert_close(
        network.head.logits(features, few)[:, few], wanted[:, few], atol=2e-4, rtol=1e-3
    )


def small_llama():
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **SMALL, mlp_bias=True)).eval()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_probe_finds_a_decode_mask_missing(monkeypatch, caplog, dtype):
    assert Network(small_llama().to(dtype), list(range(10, 20))).batches
    attend = attention.scaled_dot_product_attention

    def unmasked(queries, keys, values, mask, **options):
        is_decode = mask is not None and mask.shape[2] == 1
        return attend(queries, keys, values, None if is_decode else mask, **options)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", unmasked)
    assert not Network(small_llama().to(dtype), list(range(10, 20))).batches
    assert "the logits are off" in caplog.text


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_probe_finds_a_fault_that_is_smaller_than_16_bit_rounding(monkeypatch, caplog, dtype):
    attend = attention.scaled_dot_product_attention
    monkeypatch.setattr(attention, "scaled_dot_product_attention", lambda *a, **k: attend(*a, **k) * 1.004)
    assert not Network(small_llama().to(dtype), list(range(10, 20))).batches
    assert "in float32, the logits are off" in caplog.text


def test_the_probe_finds_a_small_fault_that_only_a_16_bit_kernel_has(monkeypatch):
    def faulty(queries, *others, **options):
        return attend(queries, *others, **options) * (1 if queries.dtype == torch.float32 else 1.04)

    attend = attention.scaled_dot_product_attention
    monkeypatch.setattr(attention, "scaled_dot_product_attention", faulty)
    assert not Network(small_llama().half(), list(range(10, 20))).batches


def test_cudnn_attention_is_turned_off():
    torch.backends.cuda.enable_cudnn_sdp(True)
    Network(small_llama(), list(range(10, 20)))
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))],
)
@torch.inference_mode()
def test_bfloat16_steps_give_the_models_own_logits_without_the_math_kernel(device):
    torch.manual_seed(0)
    config = AutoConfig.for_model("llama", **SMALL | {"head_dim": 64, "initializer_range": 0.15})
    module = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval().to(device)
    lines = torch.randint(3, 300, (4, 60))
    expected = module(input_ids=lines.to(device)).logits
    network = Network(module, list(range(10, 20)))
    assert network.batches
    runner, fed = network.new_runner(240), [0] * 4
    for counts in [(30, 3, 20, 1), (1, 1, 1, 1), (2, 16, 1, 7), (1, 0, 1, 1)]:
        spans = {r: slice(fed[r], fed[r] + n) for r, n in enumerate(counts) if n}
        feeds = [
            Feed(range(60 * r, 60 * r + 60), fed[r], lines[r, span].tolist(), counts[r])
            for r, span in spans.items()
        ]
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
            logits = network.head.logits(runner.forward(feeds))
        assert logit_distance(logits, torch.cat([expected[r, span] for r, span in spans.items()])) < 0.05
        fed = [start + count for start, count in zip(fed, counts, strict=True)]


@torch.inference_mode()
def test_a_body_that_rounds_differently_each_time_keeps_the_restricted_head():
    module = small_llama()
    module.model.embed_tokens.register_forward_hook(lambda _, __, rows: rows + 1e-6 * torch.randn_like(rows))
    assert Network(module, list(range(10, 20))).head.can_restrict


@torch.inference_mode()
def test_layers_that_read_one_input_take_one_product_and_can_be_parted_again(monkeypatch):
    module, line, products = small_llama(), torch.arange(3, 12)[None], []
    for weight in module.parameters():
        if not can_pack(weight.normal_(std=0.3)):
            pytest.skip("oneDNN's operators are missing")
    expected, forward = module(input_ids=line).logits, PackedLinear.forward
    pack_linear_layers(module.model, lambda: module(input_ids=line))
    monkeypatch.setattr(PackedLinear, "forward", lambda *args: products.append(args) or forward(*args))
    torch.testing.assert_close(module(input_ids=line).logits, expected)
    assert len(products) == 2 * 4  # of 7 a layer

    mlp, first, second = module.model.layers[0].mlp, torch.randn(3, 32), torch.randn(3, 32)
    mlp.gate_proj(first)
    joined = mlp.up_proj(second)
    unpack_linear_layers(module.model)
    torch.testing.assert_close(joined, mlp.up_proj(second))
    torch.testing.assert_close(module(input_ids=line).logits, expected)
