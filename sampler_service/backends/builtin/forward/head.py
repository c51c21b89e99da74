"""The output head, kept apart from the model's body so that it can run for a few tokens alone.

In a small model the head is a third of a step. The split is right only if the model's logits are exactly
its last hidden states times one matrix, which soft-capping and scaling break; so it is checked on a probe.
Where it fails, the "features" that the body hands over are the model's own logits.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from sampler_service.backends.builtin.forward.attention import PackedStep
from sampler_service.backends.builtin.forward.cpu_linear import PackedLinear, Product, can_pack
from sampler_service.backends.builtin.forward.probe import Probe


@dataclass(frozen=True)
class Head:
    """`whole` multiplies by all of `weight`, which may be of a narrower type than the features.

    It has no `weight` if a part of that would give other logits, and so make a text depend on its batch.
    """

    width: int
    device: torch.device
    whole: Product | None = None
    weight: Tensor | None = None
    bias: Tensor | None = None

    @property
    def can_restrict(self) -> bool:
        return self.weight is not None

    def logits(self, features: Tensor, only: Tensor | None = None) -> Tensor:
        """Return new float32 logits [rows, width]. Given `only`, those of other ids are -inf."""
        if self.whole is None:
            return features.to(torch.float32, copy=True)
        if only is None or self.weight is None:
            return self.whole(features).float()
        weight = self.weight.index_select(0, only).to(features.dtype)
        few = nn.functional.linear(features, weight, None if self.bias is None else self.bias[only]).float()
        return few.new_full((len(features), self.width), -torch.inf).index_copy_(1, only, few)


class SplitModule:
    """One of transformers' models, as a body and a `head`."""

    def __init__(self, module: PreTrainedModel, probe: Probe) -> None:
        self._module = module
        width, linear = probe.logits.shape[-1], _plain_head(module, probe)
        self.head = Head(width, probe.logits.device)
        if linear is not None:
            whole = PackedLinear(linear.weight, linear.bias) if can_pack(linear.weight) else linear
            self.head = Head(width, linear.weight.device, whole, linear.weight, linear.bias)

    def run(self, keep: Tensor, **inputs: Any) -> tuple[Tensor, Any]:
        """Run the model on one line of tokens. Return the features at positions `keep`, and its output."""
        if self.head.can_restrict:
            output = self._module.base_model(**inputs)
            states = output.last_hidden_state[0]
            return states[keep.to(states.device)].to(self.head.device), output
        output = self._module(**inputs, logits_to_keep=keep)
        logits = output.logits[0]
        # A model that does not know `logits_to_keep` ignores it.
        return (logits if len(logits) == len(keep) else logits[keep.to(logits.device)]), output

    def run_packed(self, step: PackedStep, keep: Tensor) -> Tensor:
        inputs = {"input_ids": step.tokens[None], "position_ids": step.positions[None]}
        return self.run(keep, **inputs, use_cache=False, packed_step=step)[0]


def _plain_head(network: PreTrainedModel, probe: Probe) -> nn.Linear | None:
    untyped: Any = network
    linear = untyped.get_output_embeddings()
    if type(linear) is not nn.Linear or linear.weight.is_meta or network.base_model is network:
        return None
    if probe.states is None or probe.head is None:
        return None
    # All from one pass, as a second need not round alike. So any difference is a step that we lack.
    taken, given = probe.head
    is_plain = _same(probe.states, taken) and probe.states.dtype == linear.weight.dtype
    return linear if is_plain and _same(given[0], probe.logits) else None


def _same(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first.float().cpu(), second.float().cpu())
