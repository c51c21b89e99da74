"""The output head, kept apart from the model's body so that it can run for a few tokens alone.

In a small model the head is a third of a step. The split is right only if the model's logits are exactly
its last hidden states times one matrix, which soft-capping and scaling break; so it is checked on a probe.
Where it fails, the "features" that the body hands over are the model's own logits.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from sampler_service.backends.builtin.forward.cpu_linear import PackedLinear, can_pack
from sampler_service.backends.builtin.forward.probe import Probe


class Head:
    def __init__(self, network: PreTrainedModel, probe: Probe) -> None:
        logits = probe.logits
        self._network = network
        self._linear = _plain_head(network, probe)
        self._whole: nn.Module | None = self._linear
        if self._linear is not None and can_pack(self._linear.weight):
            self._whole = PackedLinear(self._linear.weight, self._linear.bias)
        self.width = logits.shape[-1]
        self.device = logits.device if self._linear is None else self._linear.weight.device

    @property
    def can_restrict(self) -> bool:
        return self._linear is not None

    def run_body(self, keep: Tensor, **inputs: Any) -> tuple[Tensor, Any]:
        """Run the model on one line of tokens. Return the features at positions `keep`, and its output."""
        if self._linear is not None:
            output = self._network.base_model(**inputs)
            states = output.last_hidden_state[0]
            return states[keep.to(states.device)].to(self.device), output
        output = self._network(**inputs, logits_to_keep=keep)
        logits = output.logits[0]
        # A model that does not know `logits_to_keep` ignores it.
        return (logits if len(logits) == len(keep) else logits[keep.to(logits.device)]), output

    def logits(self, features: Tensor, only: Tensor | None = None) -> Tensor:
        """Return new float32 logits [rows, width]. Given `only`, those of other ids are -inf."""
        if self._linear is None or self._whole is None:
            return features.to(torch.float32, copy=True)
        if only is None:
            logits: Tensor = self._whole(features)
            return logits.float()
        bias = None if self._linear.bias is None else self._linear.bias[only]
        few = nn.functional.linear(features, self._linear.weight.index_select(0, only), bias).float()
        return few.new_full((len(features), self.width), -torch.inf).index_copy_(1, only, few)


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
