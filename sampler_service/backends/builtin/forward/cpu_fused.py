"""Norms and activations as one torch operator each.

transformers spells some of them out in six or eight operators. With a few rows those cost their dispatch
and little else, and that comes to a tenth of a step on a CPU. A layer is known by what it computes.
"""

from __future__ import annotations

import torch
from torch import nn
from transformers.activations import NewGELUActivation


def fuse_small_layers(module: nn.Module) -> dict[str, nn.Module]:
    """Replace the layers under `module` that have a fused twin, and return the originals by name."""
    originals = {}
    for name, layer in list(module.named_modules()):
        twin = nn.GELU("tanh") if type(layer) is NewGELUActivation else _rms_twin(layer)
        if twin is not None:
            originals[name] = layer
            module.set_submodule(name, twin)
    return originals


def _rms_twin(layer: nn.Module) -> nn.Module | None:
    weight, epsilon = getattr(layer, "weight", None), getattr(layer, "variance_epsilon", None)
    if not (type(layer).__name__.endswith("RMSNorm") and isinstance(weight, nn.Parameter) and epsilon):
        return None
    try:
        twin = nn.RMSNorm(len(weight), epsilon)
        twin.weight = weight
        sample = torch.linspace(-1, 2, 2 * len(weight)).view(1, 2, -1)
        return twin if torch.allclose(twin(sample), layer(sample)) else None
    except Exception:  # it takes more than the states, say, or another shape
        return None
