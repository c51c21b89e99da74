"""Fit a loaded model with the fastest parts that give its own logits.

Packed and fused layers, the split head and packed attention each assume something about the architecture.
Each is tried on a probe against the untouched model, and left out if the logits differ or it raises.
"""

from __future__ import annotations

import logging

import torch
from torch import Tensor
from transformers import PreTrainedModel

from sampler_service.backends.builtin.forward.attention import PACKED_ATTENTION
from sampler_service.backends.builtin.forward.checked import EXACT, ROUGH, CheckedNetwork, Runner
from sampler_service.backends.builtin.forward.cpu_fused import fuse_small_layers
from sampler_service.backends.builtin.forward.cpu_linear import (
    can_pack,
    pack_linear_layers,
    unpack_linear_layers,
)
from sampler_service.backends.builtin.forward.head import SplitModule
from sampler_service.backends.builtin.forward.runner import PackedRunner, SerialRunner, attention_windows
from sampler_service.core.errors import ModelError

log = logging.getLogger(__name__)


class Network(CheckedNetwork):
    """A model's weights, ready to serve. It takes `module` over, and changes it."""

    @torch.inference_mode()
    def __init__(self, module: PreTrainedModel, probe: list[int]) -> None:
        # cuDNN's attention builds a plan for each new shape, and every step has a new one.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self._module = module
        self._singly = False
        self._tolerance = EXACT if module.dtype == torch.float32 else ROUGH
        self._split = SplitModule(module, self._watch(module, probe))
        self.head = self._split.head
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
            windows = attention_windows(self._module.config.get_text_config())
            return PackedRunner(self._split.run_packed, windows, self._module.device, capacity)
        return SerialRunner(self._split, self._module.device, singly=self._singly)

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
