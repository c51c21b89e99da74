"""Fit a loaded model with the fastest parts that give its own logits.

Packed and fused layers, the split head and packed attention each assume something about the architecture.
Each is tried on a probe against the untouched model, and left out if the logits differ or it raises.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from sampler_service.backends.builtin.forward.attention import PACKED_ATTENTION
from sampler_service.backends.builtin.forward.cpu_fused import fuse_small_layers
from sampler_service.backends.builtin.forward.cpu_linear import (
    can_pack,
    pack_linear_layers,
    unpack_linear_layers,
)
from sampler_service.backends.builtin.forward.head import Head
from sampler_service.backends.builtin.forward.probe import Probe
from sampler_service.backends.builtin.forward.runner import PackedRunner, SerialRunner
from sampler_service.backends.builtin.sequence import Feed
from sampler_service.core.errors import ModelError

log = logging.getLogger(__name__)

_OUT_OF_MEMORY = re.compile("MemoryError|can't allocate memory")  # which passes; the second is a CPU's

Runner = PackedRunner | SerialRunner


class Network:
    """A model's weights, ready to serve. It takes `module` over, and changes it."""

    @torch.inference_mode()
    def __init__(self, module: PreTrainedModel, probe: list[int]) -> None:
        """`probe` is eight or more tokens of ordinary text."""
        # cuDNN's attention builds a plan for each new shape, and every step has a new one.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self._module = module
        self._probe, self._other = probe, probe[::-1][:5]
        self._singly = False
        seen = Probe(module, probe)
        self._expected = [seen.logits, Probe(module, self._other).logits]
        if not seen.logits.isfinite().all():
            raise ModelError(f"the model's logits are not finite in {module.dtype}: try --dtype float32")
        self.head = Head(module, seen)
        if not self.head.can_restrict:
            log.info("the model changes its logits after the output head, so the whole head always runs")
        self.batches = self._try_packed_attention()
        self._singly = not self.batches and self._fault(self._probe_runner) is not None
        if self._singly and (fault := self._fault(self._probe_runner)):
            raise ModelError(f"{type(module).__name__} cannot be run a token at a time: {fault}")
        if all(map(can_pack, module.parameters())):
            self._try_fused_layers()
            self._try_packed_layers()
        self.cache_costs = self.new_runner(1).costs()

    @torch.inference_mode()
    def new_runner(self, capacity: int) -> Runner:
        if self.batches:
            return PackedRunner(self._module, self.head, capacity)
        return SerialRunner(self._module, self.head, singly=self._singly)

    def check(self) -> None:
        """Raise if the model no longer gives the probe's logits, as when its device has failed for good."""
        if (fault := self._fault(self._probe_runner)) and not _OUT_OF_MEMORY.search(fault):
            raise ModelError(f"the model has stopped working: {fault}")

    def _try_fused_layers(self) -> None:
        originals = fuse_small_layers(self._module.base_model)
        if originals and (fault := self._fault(self._probe_runner)):
            log.info("the model keeps its own norms and activations: %s", fault)
            for name, layer in originals.items():
                self._module.base_model.set_submodule(name, layer)

    def _try_packed_layers(self) -> None:
        pack_linear_layers(self._module.base_model, self._probe_runner)
        if fault := self._fault(self._probe_runner):
            log.info("the model keeps plain linear layers: %s", fault)
            unpack_linear_layers(self._module.base_model)

    def _try_packed_attention(self) -> bool:
        original = self._module.config._attn_implementation
        self.batches = True

        def attempt() -> list[Tensor]:
            self._module.set_attn_implementation(PACKED_ATTENTION)
            return self._probe_runner()

        if fault := self._fault(attempt):
            log.warning("this model runs one sequence at a time, which is slower under load: %s", fault)
            self._module.set_attn_implementation(original)
        return fault is None

    def _probe_runner(self) -> list[Tensor]:
        """Feed the probe in pieces, beside a shorter sequence that is padded with stale keys. Read both."""
        probe, other, size = self._probe, self._other, len(self._probe)
        runner = self.new_runner(2 * size)
        runner.forward([Feed(range(size), 0, probe, reads=0)])
        features = []
        for (first, last), (start, end) in zip(
            pairwise([0, 1, 2, 3, 5]), pairwise([0, 4, 5, 6, size]), strict=True
        ):
            beside = Feed(range(size), first, other[first:last], last - first)
            own = Feed(range(size, 2 * size), start, probe[start:end], end - start)
            both = runner.forward([beside, own])
            features.append((both[beside.reads :], both[: beside.reads]))
        return [self.head.logits(torch.cat(pieces)) for pieces in zip(*features, strict=True)]

    def _fault(self, compute_logits: Callable[[], list[Tensor]]) -> str | None:
        """Say why `compute_logits` does not give each probe's logits, or None if it does."""
        try:
            distance = np.max([*map(logit_distance, compute_logits(), self._expected)])
        except Exception as error:  # an unknown architecture can fail in any way
            return f"{type(error).__name__}: {error}"
        tolerance = 1e-3 if self._module.dtype == torch.float32 else 0.15
        return None if distance <= tolerance else f"the logits are off by {distance:.1%}"


def logit_distance(logits: Tensor, expected: Tensor) -> float:
    """The error in the log-probabilities, as a share of their spread."""
    ours, theirs = logits.float().cpu().log_softmax(-1), expected.float().cpu().log_softmax(-1)
    return float((ours - theirs).norm() / (theirs - theirs.mean(-1, keepdim=True)).norm())
