"""The fast path on a CPU gives transformers' logits, or steps aside and says so."""

import asyncio
import copy
import logging
import platform
import random
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from guiderail import JsonSchema
from harness.models import save_tiny_model
from sampler_service.backends.builtin.forward import cpu_narrow, dense
from sampler_service.backends.builtin.forward.checked import logit_distance
from sampler_service.backends.builtin.forward.cpu_linear import PackedLinear
from sampler_service.backends.builtin.forward.dense import FAMILIES, DenseNetwork
from sampler_service.backends.builtin.forward.pages import FilePages
from sampler_service.backends.builtin.model import load_model
from sampler_service.backends.builtin.sequence import Feed
from sampler_service.core.errors import ModelError
from sampler_service.core.settings import ModelSettings
from tests.sampler.rig import SMOLLM2, Rig, ask, save_model
from tests.sampler.test_architectures import SMALL

SCALED = {
    "logits_scaling": 4.0,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.5,
    "attention_multiplier": 0.1,
}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 16}
OPTIONS = {
    "granite": SCALED | {"sliding_window": 14},  # which transformers ignores, like Llama's other stray fields
    "granitemoehybrid": SCALED
    | {"layer_types": ["attention"] * 7, "num_local_experts": 0, "shared_intermediate_size": 64}
    | {"position_embedding_type": "rope"},
    "llama": SCALED
    | {
        "sliding_window": 14,
        "mlp_bias": True,
        "rope_parameters": LLAMA3 | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
    },
    "mistral": {"sliding_window": 14, "layer_types": ["full_attention"] * 7},
    "phi3": {"partial_rotary_factor": 0.75},
    "qwen2": {"tie_word_embeddings": True, "use_sliding_window": True}
    | {"sliding_window": 14, "max_window_layers": 3},
    "qwen3": {"head_dim": 16},
}
AUTO_WEIGHTS = "float16" if cpu_narrow.has_product("float16") else "float32"
needs_int8 = pytest.mark.skipif(not cpu_narrow.has_product("int8"), reason="int8 needs x86-64 with AVX2")

# Each machine's architecture, its instructions, torch's quantized engine there, and the products that work.
MACHINES = {
    "Haswell": ("x86_64", "AVX2", "x86", {"float16", "int8"}),
    "Skylake": ("x86_64", "AVX512", "x86", {"float16", "int8"}),
    "Haswell, with a torch that lacks FBGEMM": ("x86_64", "AVX2", "qnnpack", set()),
    "Ivy Bridge": ("x86_64", "DEFAULT", "x86", set()),
    "Graviton2": ("aarch64", "DEFAULT", "x86", set()),
    "Graviton3": ("aarch64", "FHM", "x86", {"float16"}),
    "Graviton3, with a torch that lacks FBGEMM": ("aarch64", "FHM", "onednn", set()),
    "Apple silicon": ("arm64", "FHM", "none", set()),
}


def pretend(monkeypatch, machine):
    architecture, instructions, engine, _ = MACHINES[machine]
    monkeypatch.setattr(platform, "machine", lambda: architecture)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instructions)
    monkeypatch.setattr(cpu_narrow, "_has_fhm", lambda: instructions == "FHM")
    monkeypatch.setattr(torch.backends, "quantized", SimpleNamespace(engine=engine))


@pytest.mark.parametrize("machine", MACHINES)
def test_a_narrow_product_is_offered_only_where_it_runs(monkeypatch, machine):
    pretend(monkeypatch, machine)
    assert set(filter(cpu_narrow.has_product, ["float16", "int8"])) == MACHINES[machine][-1]


def test_an_x86_cpu_that_fbgemm_supports_gets_both_products():
    """If torch renamed what it reports, the products would go unused and their tests would be skipped."""
    if platform.machine() != "x86_64" or "fbgemm" not in torch.backends.quantized.supported_engines:
        pytest.skip("needs FBGEMM on x86-64")
    assert cpu_narrow.has_product("float16") and cpu_narrow.has_product("int8")


@pytest.mark.parametrize("machine", ["Graviton2", "Apple silicon", "Ivy Bridge"])
def test_without_narrow_products_the_fast_path_holds_float32(monkeypatch, tmp_path, machine):
    folder = save_tiny_model(tmp_path)
    AutoModelForCausalLM.from_pretrained(folder).bfloat16().save_pretrained(folder)
    pretend(monkeypatch, machine)
    monkeypatch.delattr(cpu_narrow, "half_product")
    network = load_model(ModelSettings(model=folder, device="cpu")).network
    assert isinstance(network, DenseNetwork) and network.weights == "float32"


@pytest.mark.parametrize("machine", [name for name, row in MACHINES.items() if "int8" not in row[-1]])
def test_int8_is_refused_before_any_model_is_read_where_it_cannot_run(monkeypatch, tmp_path, machine):
    pretend(monkeypatch, machine)
    with pytest.raises(ModelError, match="int8 needs an x86-64 CPU with AVX2"):
        load_model(ModelSettings(model=str(tmp_path / "none"), device="cpu", dtype="int8"))


@pytest.mark.parametrize(
    ("dtype", "weights", "tolerance"),
    [
        ("float32", "float32", 1e-4),
        ("auto", AUTO_WEIGHTS, 1e-3),
        pytest.param("int8", "int8", 0.1, marks=needs_int8),
    ],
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
    lines = torch.randint(3, 300, (3, 40))
    expected = copy.deepcopy(module).float()(input_ids=lines).logits
    network = DenseNetwork(module, list(range(10, 20)), dtype)
    assert network.weights == weights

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


@needs_int8
def test_int8_keeps_small_channels_beside_a_huge_one_and_rows_apart():
    torch.manual_seed(0)
    weight, rows = torch.randn(48, 128), torch.randn(4, 128)
    weight[:, 5], rows[0, 5] = 0, 40
    product, exact = cpu_narrow.int8_product(weight, None), rows @ weight.T
    assert ((product(rows) - exact).norm(dim=1) < 0.06 * exact.norm(dim=1)).all()
    torch.testing.assert_close(product(rows[1:2]), product(rows)[1:2])


@needs_int8
@torch.inference_mode()
def test_int8_keeps_a_neuron_with_huge_activations_in_float16(monkeypatch):
    def error():
        torch.manual_seed(0)
        sizes = {"num_hidden_layers": 4, "intermediate_size": 256, "initializer_range": 0.1, "mlp_bias": True}
        module = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **SMALL | sizes)).eval()
        mlp, line = module.model.layers[1].mlp, list(range(10, 20))
        mlp.down_proj.bias.normal_()
        # The neuron is huge at one token, which leaves that token's other neurons no bits.
        seen = []
        with mlp.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0])):
            module(torch.tensor([line]))
        only_fourth = torch.linalg.pinv(seen[0])[:, 3]
        mlp.gate_proj.weight[200] = mlp.up_proj.weight[200] = 30 * only_fourth
        mlp.down_proj.weight[:, 200] = 0
        wanted = module(torch.tensor([line])).logits[0]
        network = DenseNetwork(module, line, "int8")
        features = network.new_runner(10).forward([Feed(range(10), 0, line, 10)])
        return logit_distance(network.head.logits(features)[3:4], wanted[3:4])

    monkeypatch.setattr(dense, "_8_BIT_ROUNDING", 1)
    assert error() < 0.08
    monkeypatch.setattr(cpu_narrow, "find_outliers", lambda rows: torch.zeros(rows.shape[1], dtype=bool))
    assert error() > 0.2


@needs_int8
@torch.inference_mode()
def test_int8_gives_a_token_the_same_bits_whatever_is_fed_with_it():
    torch.manual_seed(0)
    sizes = {"num_hidden_layers": 7, "hidden_size": 192, "intermediate_size": 320, "initializer_range": 0.05}
    sizes |= {"num_attention_heads": 6, "head_dim": 64}
    module = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **SMALL | sizes)).bfloat16()
    loud = module.model.layers[1].mlp  # it gets an outlier, and so is run in two parts
    loud.up_proj.weight[200] *= 4096
    loud.down_proj.weight[:, 200] /= 256
    network = DenseNetwork(module.eval(), list(range(10, 20)), "int8")
    rng, line = random.Random(0), torch.randint(3, 300, (600,)).tolist()
    alone = network.head.logits(network.new_runner(600).forward([Feed(range(600), 0, line, 600)]))
    runner, start = network.new_runner(1000), 0
    while start < 600:
        tokens = line[start : start + rng.choice([1, 1, 2, 3, 7, 11, 14, 70])]
        others = [Feed(range(at, at + 100), 0, line[: rng.randint(1, 30)], 0) for at in (0, 100, 200)]
        own = Feed(range(400, 1000), start, tokens, len(tokens))
        logits = network.head.logits(runner.forward([*others[: rng.randrange(4)], own]))
        assert torch.equal(logits, alone[start : start + len(tokens)])
        start += len(tokens)


@needs_int8
@pytest.mark.slow
def test_int8_takes_a_model_whose_first_token_gets_huge_activations_in_a_middle_layer():
    name = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    assert load_model(ModelSettings(model=name, device="cpu", dtype="int8")).dtype == "int8"


@needs_int8
@pytest.mark.slow
def test_int8_writes_the_same_texts_alone_and_together():
    fields = {"title": {"type": "string", "maxLength": 60}, "n": {"type": "integer"}}
    schema = JsonSchema({"type": "object", "properties": fields, "required": [*fields]})
    requests = [
        ask(f"{n} facts about tides, as JSON:", schema, max_tokens=30, temperature=0) for n in range(10)
    ]

    async def together(rig):
        return [each.token_ids for [each] in await asyncio.gather(*map(rig.results, requests))]

    model = load_model(ModelSettings(model=SMOLLM2, device="cpu", dtype="int8"))
    with Rig(model, max_batch=1) as alone, Rig(model) as crowded:
        assert asyncio.run(together(alone)) == asyncio.run(together(crowded))


def test_bfloat16_takes_the_fast_path_on_a_cpu_that_has_that_product(monkeypatch, tmp_path):
    """Where the CPU lacks it, oneDNN's float32 product stands in, with the same rounding before and after."""

    class Rounding(PackedLinear):
        def __init__(self, weight, bias):
            super().__init__(weight.float(), bias)

        def forward(self, rows):
            return super().forward(rows.float()).to(rows.dtype)

    folder = save_tiny_model(tmp_path)
    settings = ModelSettings(model=folder, device="cpu", dtype="bfloat16")
    if not cpu_narrow.has_product("bfloat16"):
        assert not isinstance(load_model(settings).network, DenseNetwork)
        monkeypatch.setattr(cpu_narrow, "_has_bfloat16", lambda: True)
        monkeypatch.setattr(cpu_narrow, "PackedLinear", Rounding)
    model, line = load_model(settings), [*range(20, 60)]
    assert (model.dtype, model.network.weights) == ("bfloat16", "bfloat16")
    with torch.inference_mode():
        logits = model.network.head.logits(
            model.network.new_runner(40).forward([Feed(range(40), 0, line, 40)])
        )
        expected = AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([line])).logits[0]
    assert 1e-4 < logit_distance(logits, expected) < 0.05


@pytest.mark.skipif(sys.platform != "linux", reason="the advice is Linux's")
def test_a_files_pages_are_let_go_unless_they_were_written(tmp_path):
    def resident():
        return psutil.Process().memory_info().shared

    for name in ("read", "written"):
        (tmp_path / name).write_bytes(b"\1" * (32 << 20))
    read, written = (
        torch.from_file(str(tmp_path / name), size=32 << 20, dtype=torch.uint8)
        for name in ("read", "written")
    )
    written[0], own = 2, torch.full([1 << 20], 3)
    assert read.max() == 1
    before = resident()
    FilePages([read, written, own]).let_go()
    assert before - resident() > 24 << 20
    assert (read.min(), written[0], own.min()) == (1, 2, 3)


@needs_int8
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
