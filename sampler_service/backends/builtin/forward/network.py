"""Fit a loaded model with the fastest parts that give its own logits.

Packed and fused layers, the split head and packed attention each assume something about the architecture.
Each is tried on a probe against the untouched model, and left out if the logits differ or it raises.
Rounding to 16 bits could hide a small difference, so such a model must also pass in float32 arithmetic.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from sampler_service.backends.builtin.forward.attention import PACKED_ATTENTION, PackedStep
from sampler_service.backends.builtin.forward.checked import EXACT, ROUGH, CheckedNetwork, Runner, widened
from sampler_service.backends.builtin.forward.cpu_fused import fuse_small_layers
from sampler_service.backends.builtin.forward.cpu_linear import (
    can_pack,
    pack_linear_layers,
    unpack_linear_layers,
)
from sampler_service.backends.builtin.forward.head import SplitModule
from sampler_service.backends.builtin.forward.kv_cache import KVCache
from sampler_service.backends.builtin.forward.long_rope import find_long_rope
from sampler_service.backends.builtin.forward.runner import PackedRunner, SerialRunner
from sampler_service.backends.builtin.forward.windows import attention_windows
from sampler_service.backends.builtin.sequence import Feed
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
        self._widens = module.dtype != torch.float32 and self._watch_in_float32(module)
        self.head, self.long_rope = self._split.head, find_long_rope(module)
        if self.long_rope is not None:
            untyped: Any = module
            untyped.get_decoder().rotary_emb = self.long_rope
        if not self.head.can_restrict:
            log.info("the model changes its logits after the output head, so the whole head always runs")
        self.batches = self._try_packed_attention()
        self._singly = not self.batches and self._runner_fault() is not None
        if self._singly and (fault := self._runner_fault()):
            raise ModelError(f"{type(module).__name__} cannot be run a token at a time: {fault}")
        if all(map(can_pack, module.parameters())):
            self._try_fused_layers()
            self._try_packed_layers()
        self.cache_costs = self.new_runner(1).costs()

    @torch.inference_mode()
    def new_runner(self, capacity: int) -> Runner:
        if self.batches:
            return PackedRunner(self._run_packed, capacity)
        return SerialRunner(self._split, self.long_rope, self._module.device, singly=self._singly)

    def _run_packed(self, feeds: Sequence[Feed], cache: KVCache, keep: Tensor) -> Tensor:
        if self.long_rope is not None:
            self.long_rope.prepare(feeds)
        return self._split.run_packed(PackedStep(feeds, cache, self._windows, self._module.device), keep)

    def _runner_fault(self) -> str | None:
        """Say why a runner does not give the model's logits, in float32 or in the model's own type."""
        if self._widens:
            with widened(self._module):
                if fault := self._fault(self._probe_runner, EXACT):
                    return f"in float32, {fault}"
        return self._fault(self._probe_runner)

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

        try:
            self._windows = attention_windows(self._module)
            self._module.set_attn_implementation(PACKED_ATTENTION)
            fault = self._runner_fault()
        except Exception as error:  # an unknown architecture can fail in any way
            fault = f"{type(error).__name__}: {error}"
        if fault:
            log.warning("this model runs one sequence at a time, which is slower under load: %s", fault)
            self._module.set_attn_implementation(original)
        return fault is None
