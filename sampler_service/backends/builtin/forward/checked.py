"""What the back end needs of a model's weights, and the check that they still give the model's own logits."""

from __future__ import annotations

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from sampler_service.backends.builtin.forward.head import Head
from sampler_service.backends.builtin.forward.kv_cache import CacheCost
from sampler_service.backends.builtin.forward.long_rope import LongRope
from sampler_service.backends.builtin.forward.probe import Probe
from sampler_service.backends.builtin.forward.runner import PackedRunner, SerialRunner
from sampler_service.backends.builtin.sequence import Feed
from sampler_service.core.errors import ModelError

log = logging.getLogger(__name__)

_OUT_OF_MEMORY = re.compile("MemoryError|can't allocate memory")  # which passes; the second is a CPU's
EXACT, ROUGH = 1e-3, 0.15  # as tolerances: for float32 arithmetic, and for rounding of an unknown size
_NOISE_MARGIN = 3  # 16-bit logits may be this many times as far from float32's as transformers' own are
_16_BITS = torch.bfloat16, torch.float16

Runner = PackedRunner | SerialRunner


class CheckedNetwork(ABC):
    """`batches` says whether a step is one pass, on a cache that can be shared and cut back."""

    head: Head
    batches: bool
    cache_costs: list[CacheCost]
    long_rope: LongRope | None
    pass_seconds: list[float] | None = None  # for `PassCosts`, where they were measured
    _tolerance: float
    _checked = slice(None)  # the tokens of each probe whose logits are compared

    @abstractmethod
    def new_runner(self, capacity: int) -> Runner: ...

    def check(self) -> None:
        """Raise if the model no longer gives the probe's logits, as when its device has failed for good."""
        if (fault := self._fault(self._probe_runner)) and not _OUT_OF_MEMORY.search(fault):
            raise ModelError(f"the model has stopped working: {fault}")

    def _watch(self, module: PreTrainedModel, probe: list[int]) -> Probe:
        """Take note of what the untouched model makes of `probe`, eight or more tokens of ordinary text."""
        self._probe, self._other = probe, probe[::-1][:5]
        seen = Probe(module, probe)
        self._expected = [seen.logits, Probe(module, self._other).logits]
        if not seen.logits.isfinite().all():
            raise ModelError(f"the model's logits are not finite in {module.dtype}: try --dtype float32")
        return seen

    def _watch_in_float32(self, module: PreTrainedModel) -> bool:
        """Expect a 16-bit model's float32 logits from now on, and tolerate only its own rounding.

        Call it after `_watch`. It returns False, and changes nothing, if the model cannot compute in float32.
        """
        try:
            with widened(module):
                exact = [Probe(module, tokens).logits for tokens in (self._probe, self._other)]
        except Exception as error:  # it is quantized, say, or there is no room for one wide layer
            log.warning("the model has no float32 pass, so its start-up checks are loose: %s", error)
            return False
        noise = max(*map(logit_distance, self._expected, exact), torch.finfo(module.dtype).eps)
        self._expected, self._tolerance = exact, _NOISE_MARGIN * noise
        return True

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

    def _fault(
        self, compute_logits: Callable[[], list[Tensor]], tolerance: float | None = None
    ) -> str | None:
        """Say why `compute_logits` does not give each probe's logits, or None if it does."""
        try:
            pairs = zip(compute_logits(), self._expected, strict=False)  # it may run only the first probe
            distance = np.max(
                [logit_distance(own[self._checked], wanted[self._checked]) for own, wanted in pairs]
            )
        except Exception as error:  # an unknown architecture can fail in any way
            return f"{type(error).__name__}: {error}"
        return None if distance <= (tolerance or self._tolerance) else f"the logits are off by {distance:.1%}"


@contextmanager
def widened(module: nn.Module) -> Iterator[None]:
    """Have a 16-bit model compute in float32, with only one layer's weights that wide at a time."""
    stored: dict[nn.Module, dict[str, Any]] = {}

    def widen(layer: nn.Module, *_: object) -> None:
        stored[layer] = own = layer._parameters
        narrow = {name: each for name, each in own.items() if each is not None and each.dtype in _16_BITS}
        layer._parameters = own | {name: each.float() for name, each in narrow.items()}  # type: ignore[assignment]

    def restore(layer: nn.Module, *_: object) -> None:
        layer._parameters = stored.pop(layer)

    with ExitStack() as hooks:
        for layer in module.modules():
            hooks.enter_context(layer.register_forward_pre_hook(widen))
            hooks.enter_context(layer.register_forward_hook(restore, always_call=True))
        yield


def logit_distance(logits: Tensor, expected: Tensor) -> float:
    """The error in the log-probabilities, as a share of their spread."""
    ours, theirs = logits.float().cpu().log_softmax(-1), expected.float().cpu().log_softmax(-1)
    return float((ours - theirs).norm() / (theirs - theirs.mean(-1, keepdim=True)).norm())
