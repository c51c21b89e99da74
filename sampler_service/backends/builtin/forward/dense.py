"""The fast path on a CPU: Llama and its near relations, in few operators and with narrow weights.

In a small model, transformers' modules spend as long in Python as in arithmetic. Here a layer is four
products and two dozen operators. Query, key and value are one product, and so are gate and up. Each head's
channels are reordered so that its rotation is one complex product. The last layer runs only for the tokens
that are read.

It takes its weights from transformers' model, and is used only if it gives that model's logits on a probe.
A probe is short, so only the families that have nothing else in a long context are tried.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import cycle, product
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, silu
from transformers import PreTrainedModel

from sampler_service.backends.builtin.forward import cpu_narrow
from sampler_service.backends.builtin.forward.checked import EXACT, ROUGH, CheckedNetwork, widened
from sampler_service.backends.builtin.forward.cpu_attention import CpuStep, Heads
from sampler_service.backends.builtin.forward.cpu_linear import PackedLinear, Product, can_pack
from sampler_service.backends.builtin.forward.head import Head
from sampler_service.backends.builtin.forward.kv_cache import KVCache
from sampler_service.backends.builtin.forward.long_rope import find_long_rope
from sampler_service.backends.builtin.forward.pages import FilePages, give_back_memory, use_huge_pages
from sampler_service.backends.builtin.forward.runner import PackedRunner
from sampler_service.backends.builtin.forward.windows import attention_windows
from sampler_service.backends.builtin.pass_costs import MEASURED_TOKENS
from sampler_service.backends.builtin.sequence import Feed
from sampler_service.core.errors import ModelError

FAMILIES = ("granite", "granitemoehybrid", "llama", "mistral", "phi3", "qwen2", "qwen3")

# A text's first token gets huge activations from an early MLP, which the MLPs of the last layers cancel. In
# 8 bits, that would leave the token only noise.
_CANCELLING_LAYERS = 2

# As tolerances. In 8 bits, Granite 4.0 350M and the SmolLM2 models are 5% to 10% off.
_16_BIT_CACHE, _8_BIT_ROUNDING = 0.02, 0.25
_TIMED_CONTEXT, _TIMED_ROUNDS = 192, 5
_MOST_NOISE = 2  # as the ratio of a median timing to the least
_LEAST_TIMED = 20_000_000  # weights; with fewer, a pass is mostly Python's time, and too quick to matter

Pack = Callable[[Tensor, Tensor | None], Product]


class Unfit(ModelError):
    """The fast path cannot take this model, for the reason given."""


class _Mlp(NamedTuple):
    gate_up: Product
    down: Product


class _Layer(NamedTuple):
    attention_norm: Tensor
    query_key_value: Product
    head_norms: Tensor | None  # of each query head and each key head
    output: Product
    mlp_norm: Tensor
    mlps: list[_Mlp]  # each has some of the neurons, so their outputs add up


class DenseBody:
    """A `Body` for `PackedRunner`, once it has been given its `layers`. `embed` looks up tokens' rows."""

    def __init__(self, module: Any) -> None:
        config, body = module.config, module.base_model
        attention = body.layers[0].self_attn
        self._heads = Heads(config.num_attention_heads, config.num_key_value_heads, attention.head_dim)
        # Settings come from the modules that use them, since a configuration may have stray ones.
        self._scale, self._epsilon = attention.scaling, body.norm.variance_epsilon
        self._embedding_scale = getattr(body, "embedding_multiplier", 1.0)
        self._residual_scale = getattr(body.layers[0], "residual_multiplier", 1.0)
        logits_scale = config.logits_scaling if config.model_type.startswith("granite") else 1.0
        self._norm = _norm_weight(body.norm) / logits_scale
        self._windows, self.long_rope = attention_windows(module), find_long_rope(module)
        self._rotary = self.long_rope or body.rotary_emb
        self._rotated = 2 * len(body.rotary_emb.inv_freq)  # how many of a head's channels are rotated
        self._floors = {
            size: torch.tensor(size * self._epsilon).sqrt() for size in (len(self._norm), attention.head_dim)
        }
        self.embed: Callable[[Tensor], Tensor] = body.embed_tokens.weight.__getitem__
        self.layers: Iterable[_Layer] = []
        self.cache_type = torch.float32

    def __call__(self, feeds: Sequence[Feed], cache: KVCache, keep: Tensor) -> Tensor:
        step = CpuStep(feeds, self._heads, self._windows, cache.capacity)
        tokens = torch.tensor([token for feed in feeds for token in feed.tokens])
        states = self.embed(tokens).float().mul_(self._embedding_scale)
        run = self._layer_runner(step, feeds, cache)
        for number, layer in enumerate(self.layers):
            states = run(number, layer, states, keep if number + 1 == len(self._windows) else None)
        return self._normed(states, self._norm)

    def time_layers(self) -> list[float] | None:
        """Return a layer's seconds for one token, two and so on, or None if the machine is too busy to tell.

        Each try takes the next layer, so that its weights come from memory, as they do in a pass.
        """
        layers, size = cycle(self.layers), _TIMED_CONTEXT + MEASURED_TOKENS
        cache, seconds = KVCache(size), torch.empty(_TIMED_ROUNDS, MEASURED_TOKENS)
        for attempt, count in product(range(_TIMED_ROUNDS), range(1, MEASURED_TOKENS + 1)):
            feeds = [Feed(range(size), _TIMED_CONTEXT, [0] * count, count)]
            run = self._layer_runner(CpuStep(feeds, self._heads, self._windows, size), feeds, cache)
            states, started = torch.ones(count, len(self._norm)), time.perf_counter()
            run(0, next(layers), states, None)
            seconds[attempt, count - 1] = time.perf_counter() - started
        least = seconds.amin(0)
        return least.tolist() if (seconds.median(0).values / least).mean() < _MOST_NOISE else None

    def _layer_runner(
        self, step: CpuStep, feeds: Sequence[Feed], cache: KVCache
    ) -> Callable[[int, _Layer, Tensor, Tensor | None], Tensor]:
        """Return what runs a layer on a step's states, for all of them or for those that it is to keep."""
        heads, groups, width = self._heads
        if self.long_rope is not None:
            self.long_rope.prepare(feeds)
        cos, sin = self._rotary(step.parts, torch.tensor([[at for feed in feeds for at in feed.positions]]))
        turns = torch.complex(cos, sin)[0, :, None, : self._rotated // 2]
        parts, rotated = step.parts.flatten(1), step.parts[:, : heads + groups]
        pairs = torch.view_as_complex(torch.unflatten(rotated[..., : self._rotated], 2, (-1, 2)))
        like = torch.empty(1, 2 * groups, 0, width, dtype=self.cache_type)

        def run(number: int, layer: _Layer, states: Tensor, keep: Tensor | None) -> Tensor:
            parts.copy_(layer.query_key_value(self._normed(states, layer.attention_norm)))
            if layer.head_norms is not None:
                rotated.copy_(self._normed(rotated, layer.head_norms))
            pairs.mul_(turns)
            block, window = cache.block(number, 0, like), self._windows[number]
            mixed = step.attend(block, window, self._scale, only_read=keep is not None)
            if keep is not None:
                states, mixed = states[keep], mixed[keep]
                if not len(keep):
                    return states
            states.add_(layer.output(mixed), alpha=self._residual_scale)
            normed = self._normed(states, layer.mlp_norm)
            for gate_up, down in layer.mlps:
                gate, up = gate_up(normed).chunk(2, 1)
                states.add_(down(silu(gate).mul_(up)), alpha=self._residual_scale)
            return states

        return run

    def _normed(self, states: Tensor, weight: Tensor) -> Tensor:
        """An RMS norm in four operators. `weight` is from `_norm_weight`."""
        lengths: Tensor = torch.linalg.vector_norm(states, dim=-1, keepdim=True)
        return (states * weight).div_(lengths.hypot_(self._floors[states.shape[-1]]))

    def pack_layer(self, layer: Any, pack: Pack, wide: Tensor | None = None) -> _Layer:
        """`wide` marks the neurons of the MLP that must not be rounded to 8 bits."""
        attention, mlp = layer.self_attn, _mlp_of(layer)
        heads, groups, width = self._heads
        # transformers rotates channel i of a head with channel i + rotated / 2.
        paired = torch.arange(width)
        paired[: self._rotated] = torch.arange(self._rotated).view(2, -1).T.flatten()
        weight, bias = _joined(attention, "qkv_proj", "q_proj", "k_proj", "v_proj")
        order = torch.arange(len(weight)).view(-1, width)
        order = torch.cat([order[: heads + groups, paired], order[heads + groups :]]).flatten()
        head_norms = None
        if hasattr(attention, "q_norm"):
            norms = [_norm_weight(attention.q_norm)] * heads + [_norm_weight(attention.k_norm)] * groups
            head_norms = torch.stack(norms)[:, paired]
        return _Layer(
            _norm_weight(layer.input_layernorm),
            pack(weight[order], None if bias is None else bias[order]),
            head_norms,
            pack(*_joined(attention, "o_proj")),
            _norm_weight(layer.post_attention_layernorm),
            [*_pack_mlp(mlp, pack, wide)],
        )


class DenseNetwork(CheckedNetwork):
    """It takes `module`'s layers away one at a time, so that the weights are never held twice.

    Attributes:
        weights: The name of the type of its own.
    """

    batches = True

    @torch.inference_mode()
    def __init__(self, module: PreTrainedModel, probe: list[int], dtype: str) -> None:
        """`dtype` is auto, float32, or a type for which `cpu_narrow` has a product. Raises `Unfit`."""
        is_narrow = module.dtype.itemsize == 2 and cpu_narrow.has_product("float16")
        self.weights = dtype if dtype != "auto" else "float16" if is_narrow else "float32"
        size, self._pages = module.num_parameters(exclude_embeddings=True), FilePages(module.parameters())
        untyped: Any = module
        self._outliers: dict[int, Tensor] = {}  # by the layer's number; only int8 needs them
        for number, layer in enumerate(untyped.base_model.layers):
            layer.register_forward_hook(self._pages.let_go)
            if self.weights == "int8":
                _down_of(layer).register_forward_pre_hook(partial(self._see_activations, number))
        with widened(module):
            self._watch(module, probe)
        self._tolerance = EXACT
        if self.weights in ("bfloat16", "int8"):  # their rounding could hide a difference in the architecture
            self._require(lambda: self._run_unpacked(module))
            self._tolerance = ROUGH
        if self.weights == "int8":  # the first token's error is a matter of luck, as its huge values cancel
            self._tolerance, self._checked = _8_BIT_ROUNDING, slice(1, None)
        self._require(lambda: self._pack(module))
        if self.weights != "float32":
            self._body.cache_type, self._tolerance = torch.float16, max(self._tolerance, _16_BIT_CACHE)
            self._require(self._probe_runner)
        self.cache_costs = self.new_runner(1).costs()
        del self._pages
        give_back_memory()
        if size >= _LEAST_TIMED:
            use_huge_pages()
            self.pass_seconds = self._body.time_layers()

    @torch.inference_mode()
    def new_runner(self, capacity: int) -> PackedRunner:
        return PackedRunner(self._body, capacity)

    def _see_activations(self, number: int, down: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if number not in self._outliers:  # the first probe is the longer
            self._outliers[number] = cpu_narrow.find_outliers(inputs[0].flatten(0, -2))

    def _require(self, compute_logits: Callable[[], list[Tensor]]) -> None:
        if fault := self._fault(compute_logits):
            raise Unfit(fault)

    def _run_unpacked(self, module: Any) -> list[Tensor]:
        """Return the probe's logits by float32 products, with one layer's weights at a time."""

        def layers() -> Iterator[_Layer]:
            for layer in module.base_model.layers:
                yield body.pack_layer(layer, _plain_product)
                self._pages.let_go()

        body, size = DenseBody(module), len(self._probe)
        body.layers = layers()
        features = body([Feed(range(size), 0, self._probe, size)], KVCache(size), torch.arange(size))
        return [linear(features, module.get_output_embeddings().weight.float())]

    def _pack(self, module: Any) -> list[Tensor]:
        """Make the body and the head, and return the probe's logits."""
        pack, pack_head = _products(self.weights)
        self._body = body = DenseBody(module)
        output, originals = module.get_output_embeddings().weight, module.base_model.layers
        whole = pack_head(output, None)  # this goes first, as its float32 copy is the largest
        table, is_rounded, rows = module.get_input_embeddings().weight, self.weights == "int8", None
        if is_rounded:
            body.embed = cpu_narrow.int8_embedding(table)
        else:  # the originals may be pages of the model's file, so they are copied
            rows = output.clone()
            body.embed = (rows if table is output else table.clone()).__getitem__
        self.head, self.long_rope = Head(len(output), output.device, whole, rows), body.long_rope
        layers, count = [], len(originals)
        for number in range(count):
            self._pages.let_go()
            wide = self._outliers.get(number)
            if wide is not None and number >= count - _CANCELLING_LAYERS:
                wide = torch.ones_like(wide)
            layers.append(body.pack_layer(originals.pop(0), pack, wide))
        self._pages.let_go()
        body.layers = layers
        return self._probe_runner()


def _products(weights: str) -> tuple[Pack, Pack]:
    """Return what packs the layers' weights of a type, and what packs the head's."""
    exact = cpu_narrow.half_product if cpu_narrow.has_product("float16") else _wide_product
    if weights == "int8":
        return cpu_narrow.int8_product, cpu_narrow.int8_product
    if weights == "bfloat16":
        # The head reads only a few rows at a time, for which bfloat16 is no quicker.
        return cpu_narrow.bfloat16_product, exact
    return (exact, exact) if weights == "float16" else (_wide_product, _wide_product)


def _pack_mlp(mlp: Any, pack: Pack, wide: Tensor | None) -> Iterator[_Mlp]:
    """Yield the MLP, or if some neurons are to stay in float16, one MLP of those and one of the others."""
    up, up_bias = _joined(mlp, "input_linear", "gate_up_proj", "gate_proj", "up_proj")
    down, down_bias = _joined(mlp, "output_linear", "down_proj")
    if wide is None or not wide.any():
        yield _Mlp(pack(up, up_bias), pack(down, down_bias))
        return
    for neurons, pack_part in (wide, cpu_narrow.steady_half_product), (~wide, pack):
        if neurons.any():
            rows = neurons.repeat(2)  # a neuron has a row in the gate, and one in the up projection
            gate_up = pack_part(up[rows], None if up_bias is None else up_bias[rows])
            yield _Mlp(gate_up, pack_part(down[:, neurons], down_bias))
            down_bias = None  # it is to be added only once


def _mlp_of(layer: Any) -> Any:
    return getattr(layer, "shared_mlp", None) or layer.mlp


def _down_of(layer: Any) -> Any:
    return getattr(_mlp_of(layer), "output_linear", None) or _mlp_of(layer).down_proj


def _norm_weight(norm: Any) -> Tensor:
    """Return an RMS norm's weight, scaled for a division by a row's length in place of its mean."""
    weight: Tensor = norm.weight.float() * math.sqrt(len(norm.weight))
    return weight


def _joined(holder: nn.Module, *names: str) -> tuple[Tensor, Tensor | None]:
    """Return the weight and the bias of those of the named layers that exist, as one layer's."""
    layers = [getattr(holder, name) for name in names if hasattr(holder, name)]
    biases = [layer.bias for layer in layers if layer.bias is not None]
    return torch.cat([layer.weight for layer in layers]), torch.cat(biases) if biases else None


def _plain_product(weight: Tensor, bias: Tensor | None) -> Product:
    return lambda rows: linear(rows, weight.float(), None if bias is None else bias.float())


def _wide_product(weight: Tensor, bias: Tensor | None) -> Product:
    weight, bias = weight.to(torch.float32, copy=True), None if bias is None else bias.float()
    return PackedLinear(weight, bias).forward if can_pack(weight) else _plain_product(weight, bias)
