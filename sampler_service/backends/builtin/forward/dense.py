"""The fast path on a CPU: Llama and its near relations, in few operators and with narrow weights.

In a small model, transformers' modules spend as long in Python as in arithmetic. Here a layer is four
products and a dozen operators. Query, key and value are one product, and so are gate and up. Each head's
channels are reordered so that its rotation is one complex product. The last layer runs only for the tokens
that are read.

It copies its weights from transformers' model, and is used only if it gives that model's logits on a probe.
A probe is short, so only the families that have nothing else in a long context are tried.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, silu
from transformers import PreTrainedModel

from sampler_service.backends.builtin.forward import cpu_narrow
from sampler_service.backends.builtin.forward.attention import PackedStep
from sampler_service.backends.builtin.forward.checked import EXACT, ROUGH, CheckedNetwork, widened
from sampler_service.backends.builtin.forward.cpu_linear import PackedLinear, Product, can_pack
from sampler_service.backends.builtin.forward.head import Head
from sampler_service.backends.builtin.forward.long_rope import find_long_rope
from sampler_service.backends.builtin.forward.runner import PackedRunner
from sampler_service.backends.builtin.forward.windows import attention_windows
from sampler_service.core.errors import ModelError

FAMILIES = ("granite", "granitemoehybrid", "llama", "mistral", "phi3", "qwen2", "qwen3")

# A text's first token gets huge activations from an early MLP, which the last ones cancel. In 8 bits, those
# products would leave it only noise.
_FIRST_LAYERS, _LAST_LAYERS = 4, 2

Pack = Callable[[Tensor, Tensor | None], Product]


class Unfit(ModelError):
    """The fast path cannot take this model, for the reason given."""


class _Layer(NamedTuple):
    attention_norm: Tensor
    query_key_value: Product
    head_norms: Tensor | None  # of each query head and each key head
    output: Product
    mlp_norm: Tensor
    gate_up: Product
    down: Product


class DenseBody:
    def __init__(self, module: Any, pack: Pack, pack_finely: Pack) -> None:
        config, body = module.config, module.base_model
        attention = body.layers[0].self_attn
        self._heads, self._groups = config.num_attention_heads, config.num_key_value_heads
        self._width, self._scale = attention.head_dim, attention.scaling
        # Settings come from the modules that use them, since a configuration may have stray ones.
        self._epsilon = body.norm.variance_epsilon
        self._embedding_scale = getattr(body, "embedding_multiplier", 1.0)
        self._residual_scale = getattr(body.layers[0], "residual_multiplier", 1.0)
        logits_scale = config.logits_scaling if config.model_type.startswith("granite") else 1.0
        self.long_rope = find_long_rope(module)
        self._rotary = self.long_rope or body.rotary_emb
        self._rotated = 2 * len(body.rotary_emb.inv_freq)  # how many of a head's channels are rotated
        self._layers = []
        for number, layer in enumerate(body.layers):
            pack_up = pack_finely if number >= len(body.layers) - _LAST_LAYERS else pack
            pack_down = pack_finely if number < _FIRST_LAYERS else pack_up
            self._layers.append(self._layer(layer, pack, pack_up, pack_down))
        self._norm = body.norm.weight.float() / logits_scale
        # Copies, as the originals may be pages of the model's file.
        self._embedding, output = body.embed_tokens.weight.clone(), module.get_output_embeddings().weight
        table = self._embedding if output is body.embed_tokens.weight else output.clone()
        self.head = Head(
            len(table), table.device, pack(table, None), table, is_rounded=pack is not pack_finely
        )

    def __call__(self, step: PackedStep, keep: Tensor) -> Tensor:
        heads, turned, width = self._heads, self._heads + self._groups, self._width
        states = self._embedding[step.tokens].float().mul_(self._embedding_scale)
        cos, sin = self._rotary(states, step.positions[None])
        turns = torch.complex(cos, sin)[0, :, None, : self._rotated // 2]
        for number, layer in enumerate(self._layers):
            parts = layer.query_key_value(self._normed(states, layer.attention_norm))
            parts = parts.view(len(states), -1, width)
            rotated = parts[:, :turned]
            if layer.head_norms is not None:
                rotated.copy_(self._normed(rotated, layer.head_norms))
            torch.view_as_complex(torch.unflatten(rotated[..., : self._rotated], 2, (-1, 2))).mul_(turns)
            query, key, value = parts.transpose(0, 1)[None].tensor_split((heads, turned), 1)
            mixed = step.attend(number, query, key, value, self._scale).view(len(states), -1)
            if number + 1 == len(self._layers):
                states, mixed = states[keep], mixed[keep]
                if not len(keep):
                    break
            states.add_(layer.output(mixed), alpha=self._residual_scale)
            gate, up = layer.gate_up(self._normed(states, layer.mlp_norm)).chunk(2, 1)
            states.add_(layer.down(silu(gate).mul_(up)), alpha=self._residual_scale)
        return self._normed(states, self._norm)

    def _normed(self, states: Tensor, weight: Tensor) -> Tensor:
        squares: Tensor = torch.linalg.vecdot(states, states)
        scales = squares.div_(states.shape[-1]).add_(self._epsilon).rsqrt_()
        return (states * scales.unsqueeze(-1)).mul_(weight)

    def _layer(self, layer: Any, pack: Pack, pack_up: Pack, pack_down: Pack) -> _Layer:
        attention, mlp = layer.self_attn, getattr(layer, "shared_mlp", None) or layer.mlp
        width, turned = self._width, self._heads + self._groups
        # transformers rotates channel i of a head with channel i + rotated / 2.
        paired = torch.arange(width)
        paired[: self._rotated] = torch.arange(self._rotated).view(2, -1).T.flatten()
        weight, bias = _joined(attention, "qkv_proj", "q_proj", "k_proj", "v_proj")
        order = torch.arange(len(weight)).view(-1, width)
        order = torch.cat([order[:turned, paired], order[turned:]]).flatten()
        head_norms = None
        if hasattr(attention, "q_norm"):
            norms = [attention.q_norm.weight] * self._heads + [attention.k_norm.weight] * self._groups
            head_norms = torch.stack(norms).float()[:, paired]
        return _Layer(
            layer.input_layernorm.weight.to(torch.float32, copy=True),
            pack(weight[order], None if bias is None else bias[order]),
            head_norms,
            pack(*_joined(attention, "o_proj")),
            layer.post_attention_layernorm.weight.to(torch.float32, copy=True),
            pack_up(*_joined(mlp, "input_linear", "gate_up_proj", "gate_proj", "up_proj")),
            pack_down(*_joined(mlp, "output_linear", "down_proj")),
        )


class DenseNetwork(CheckedNetwork):
    """It leaves `module` as it is, and keeps none of its weights. `weights` names the type of its own."""

    batches = True

    @torch.inference_mode()
    def __init__(self, module: PreTrainedModel, probe: list[int], dtype: str) -> None:
        """`dtype` is auto, float32, or int8 where `cpu_narrow` has that product. Raises `Unfit`."""
        is_narrow = dtype == "auto" and module.dtype.itemsize == 2 and cpu_narrow.has_product("float16")
        self.weights = "int8" if dtype == "int8" else "float16" if is_narrow else "float32"
        with widened(module):
            self._watch(module, probe)
        if self.weights == "int8":  # its rounding could hide a difference in the architecture
            self._take(module, _plain_product, EXACT)
            self._take(module, cpu_narrow.int8_product, ROUGH, cpu_narrow.half_product)
        else:
            self._take(module, cpu_narrow.half_product if is_narrow else _wide_product, EXACT)
        self.cache_costs = self.new_runner(1).costs()

    @torch.inference_mode()
    def new_runner(self, capacity: int) -> PackedRunner:
        return PackedRunner(self._body, self._windows, self.long_rope, self.head.device, capacity)

    def _take(
        self, module: PreTrainedModel, pack: Pack, tolerance: float, finely: Pack | None = None
    ) -> None:
        def attempt() -> list[Tensor]:
            self._windows = attention_windows(module)
            self._body = DenseBody(module, pack, finely or pack)
            self.head, self.long_rope = self._body.head, self._body.long_rope
            return self._probe_runner()

        self._tolerance = tolerance
        if fault := self._fault(attempt):
            raise Unfit(fault)


def _joined(holder: nn.Module, *names: str) -> tuple[Tensor, Tensor | None]:
    """Return the weight and the bias of those of the named layers that exist, as one layer's."""
    layers = [getattr(holder, name) for name in names if hasattr(holder, name)]
    biases = [layer.bias for layer in layers if layer.bias is not None]
    return torch.cat([layer.weight for layer in layers]), torch.cat(biases) if biases else None


def _plain_product(weight: Tensor, bias: Tensor | None) -> Product:
    return lambda rows: linear(rows, weight.float(), None if bias is None else bias.float())


def _wide_product(weight: Tensor, bias: Tensor | None) -> Product:
    weight, bias = weight.float(), None if bias is None else bias.float()
    return PackedLinear(weight, bias).forward if can_pack(weight) else _plain_product(weight, bias)
