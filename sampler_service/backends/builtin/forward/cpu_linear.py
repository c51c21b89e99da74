"""Linear layers whose float32 weights are laid out once for oneDNN.

A decoding step multiplies a few rows by every weight. BLAS repacks the weight on each such call, which
costs more than the product; oneDNN can keep it packed. The operators are the ones that torch's compiler
emits, and are private, so a layer is replaced only where they exist and give the right product.

In a small model a call costs as much as its arithmetic. So layers that read the same input, as query, key
and value do, become one product.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

_TYPICAL_ROWS = 16  # oneDNN picks a layout for this many rows; any number works with it

Product = Callable[[Tensor], Tensor]  # rows times one layer's weights


def spare_rows(count: int, bits: int) -> int:
    """Return how many rows to add so that their count has only so many significant bits.

    oneDNN keeps about half a megabyte of code for each shape that it meets.
    """
    return -count % (1 << max(count.bit_length() - bits, 0))


class PackedLinear(nn.Module):
    """`nn.Linear` for inference on a CPU. `weight` is [out, in]."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), _TYPICAL_ROWS)
        self._bias = None if bias is None else bias.detach().clone()
        self._multiply = torch.ops.mkldnn._linear_pointwise.default

    def forward(self, rows: Tensor) -> Tensor:
        count = rows.numel() // rows.shape[-1]
        extra = spare_rows(count, 3)
        padded = nn.functional.pad(rows.reshape(count, -1), (0, 0, 0, extra)) if extra else rows
        product: Tensor = self._multiply(padded, self._packed, self._bias, "none", [], "")
        return product[:count].view(*rows.shape[:-1], -1) if extra else product

    def unpacked(self, outputs: slice = slice(None)) -> nn.Linear:
        layer = nn.Linear(1, 1, bias=False)
        layer.weight = nn.Parameter(self._packed.to_dense()[outputs].clone(), requires_grad=False)
        layer.out_features, layer.in_features = layer.weight.shape
        if self._bias is not None:
            layer.bias = nn.Parameter(self._bias[outputs], requires_grad=False)
        return layer


class _Joined:
    """Several layers as one. It keeps the product from the first one's call to the last one's."""

    def __init__(self, weights: list[Tensor], biases: list[Tensor]) -> None:
        self.linear = PackedLinear(torch.cat(weights), torch.cat(biases) if biases else None)
        self.sizes = [len(weight) for weight in weights]
        self._kept: tuple[Tensor, Sequence[Tensor]] | None = None

    def part(self, number: int, rows: Tensor) -> Tensor:
        kept = self._kept
        if number == 0 or kept is None or kept[0] is not rows:
            kept = rows, self.linear.forward(rows).split_with_sizes(self.sizes, -1)
        self._kept = kept if number + 1 < len(self.sizes) else None
        return kept[1][number].contiguous()


class _JoinedLinear(nn.Module):
    def __init__(self, joined: _Joined, number: int) -> None:
        super().__init__()
        self._joined, self._number = joined, number

    def forward(self, rows: Tensor) -> Tensor:
        return self._joined.part(self._number, rows)

    def unpacked(self) -> nn.Linear:
        start = sum(self._joined.sizes[: self._number])
        return self._joined.linear.unpacked(slice(start, start + self._joined.sizes[self._number]))


def can_pack(weight: Tensor) -> bool:
    """Whether `PackedLinear` works here for a weight of this device and type."""
    if weight.device.type != "cpu" or weight.dtype != torch.float32:
        return False
    sample = torch.arange(64.0).view(8, 8)
    try:
        return torch.equal(PackedLinear(sample, None)(sample), sample @ sample.T)
    except (AttributeError, RuntimeError):
        return False


def pack_linear_layers(module: nn.Module, run: Callable[[], object]) -> None:
    """Replace the plain linear layers under `module`, a few at a time so that the weights are not held twice.

    `run` must call `module`, which shows the layers that read the same input.
    """
    for names in _group_by_input(module, run):
        layers: list[Any] = [module.get_submodule(name) for name in names]
        weights = [layer.weight.T if isinstance(layer, Conv1D) else layer.weight for layer in layers]
        if len(names) == 1:
            module.set_submodule(names[0], PackedLinear(weights[0], layers[0].bias))
            continue
        joined = _Joined(weights, [layer.bias for layer in layers if layer.bias is not None])
        for number, name in enumerate(names):
            module.set_submodule(name, _JoinedLinear(joined, number))


def _group_by_input(module: nn.Module, run: Callable[[], object]) -> list[list[str]]:
    """Name every plain linear layer, in groups that can be joined, each in the order of its calls."""
    layers = {name: layer for name, layer in module.named_modules() if type(layer) in (nn.Linear, Conv1D)}
    first_inputs: dict[str, Tensor] = {}  # holding them keeps their ids distinct

    def see(name: str, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if inputs:
            first_inputs.setdefault(name, inputs[0])

    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_pre_hook(partial(see, name)))
        run()
    groups = defaultdict(list)
    for name, rows in first_inputs.items():
        groups[id(rows), layers[name].bias is None].append(name)
    return [*groups.values(), *([name] for name in layers if name not in first_inputs)]


def unpack_linear_layers(module: nn.Module) -> None:
    for name, layer in list(module.named_modules()):
        if isinstance(layer, PackedLinear | _JoinedLinear):
            module.set_submodule(name, layer.unpacked())
