"""The built-in `Backend`: it sizes the cache, and runs the step loop on a thread of its own."""

from __future__ import annotations

import ctypes
import logging
import sys
import threading
from bisect import bisect_left
from concurrent.futures import Future
from dataclasses import replace

import torch

from sampler_service.backends.builtin.decoder import Decoder
from sampler_service.backends.builtin.forward.kv_cache import CacheCost
from sampler_service.backends.builtin.group import CacheTerms, Group
from sampler_service.backends.builtin.model import LoadedModel, load_model
from sampler_service.backends.builtin.mover import Mover
from sampler_service.backends.builtin.pass_costs import CPU_PASS_COST, GPU_PASS_COST, PassCosts
from sampler_service.backends.builtin.scheduler import Scheduler
from sampler_service.backends.builtin.slots import Slots
from sampler_service.backends.builtin.step_loop import StepLoop
from sampler_service.core.errors import ModelError
from sampler_service.core.metrics import Metrics
from sampler_service.core.prepared import Prepared
from sampler_service.core.settings import ModelSettings, SamplerLimits
from sampler_service.core.stream import Stream
from sampler_service.guidance.drafts import Habits

log = logging.getLogger(__name__)

_OMP_PAUSE_SOFT = 1
_CPU_CACHE_MB = 2048
_CPU_PREFILL_CHUNK = 128
_GPU_PREFILL_CHUNK = 2048


def load_builtin(settings: ModelSettings, limits: SamplerLimits, metrics: Metrics) -> BuiltinBackend:
    return BuiltinBackend(load_model(settings), limits, metrics)


class BuiltinBackend:
    def __init__(self, model: LoadedModel, limits: SamplerLimits, metrics: Metrics) -> None:
        network, context = model.network, min(model.context_length, limits.max_context)
        rows, capacity = size_cache(network.cache_costs, limits, context)
        slot_size = -(-capacity // rows)
        runner = network.new_runner(rows * slot_size)
        slots = Slots(runner, rows, slot_size)
        chunk = limits.prefill_chunk or (_CPU_PREFILL_CHUNK if model.device == "cpu" else _GPU_PREFILL_CHUNK)
        costs = PassCosts.linear(CPU_PASS_COST if model.device == "cpu" else GPU_PASS_COST)
        costs = PassCosts(network.pass_seconds) if network.pass_seconds else costs
        decoder = Decoder(network, runner, model.vocabulary, max(limits.device_masks, rows), metrics)
        metrics.kv_cache_bytes.set_function(
            lambda: _bytes(network.cache_costs, len(slots.holders), slots.tokens)
        )

        self.model = replace(model, context_length=min(context, capacity))
        self.failure: Future[BaseException] = Future()
        rope_switch = sys.maxsize if network.long_rope is None else network.long_rope.switch
        self._cache = CacheTerms(rows * slot_size, Habits() if decoder.can_rewind else None, rope_switch)
        self._wakeup, self._is_closed = threading.Event(), False
        self._mover = Mover(2 * rows, self._wakeup.set)  # a cancelled sample's move may outlast it
        self._loop = StepLoop(decoder, Scheduler(slots, chunk), self._mover, costs, metrics)
        self._thread = threading.Thread(target=self._run, name="step-loop", daemon=True)
        _end_own_workers()
        self._thread.start()

    @property
    def waiting(self) -> int:
        return self._loop.waiting

    def start(self, prepared: Prepared, stream: Stream) -> None:
        stream.on_close.append(self._wakeup.set)
        self._loop.arrivals.append(Group(prepared, stream, self._cache))
        self._wakeup.set()

    def close(self) -> None:
        self._is_closed = True
        self._wakeup.set()
        self._thread.join()
        self._mover.close()

    @torch.inference_mode()
    def _run(self) -> None:
        try:
            while not self._is_closed:
                if not self._loop.step():
                    self._wakeup.wait()
                    self._wakeup.clear()
        except BaseException as error:
            self.failure.set_result(error)


def _end_own_workers() -> None:
    """End the OpenMP threads that loading the model has left to this thread.

    The step thread gets its own. If GNU's runtime has more threads than there are cores, even idle ones, it
    puts them to sleep after each operator, and a pass has hundreds of operators.
    """
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        pause(_OMP_PAUSE_SOFT)


def size_cache(costs: list[CacheCost], limits: SamplerLimits, context: int) -> tuple[int, int]:
    """Return the rows, and the tokens among them, that every device has room for and that can be used."""
    if limits.kv_cache_mb:
        budgets = [(costs, limits.kv_cache_mb << 20)]
    else:
        devices = {cost.device for cost in costs}
        budgets = [([cost for cost in costs if cost.device == each], _budget(each)) for each in devices]

    def overflows(rows: int, tokens: int) -> bool:
        return any(_bytes(own, rows, tokens) > budget for own, budget in budgets)

    # Recurrent states may take half of the room.
    rows = 1 + bisect_left(range(2, limits.max_batch + 1), True, key=lambda rows: overflows(2 * rows, 0))
    if rows < limits.max_batch:
        log.warning("the cache has room for the states of %d samples at once: raise --kv-cache-mb", rows)
    capacity = bisect_left(range(1, rows * context + 1), True, key=lambda tokens: overflows(rows, tokens))
    if not capacity:
        raise ModelError("the cache has no room for one token: free some memory, or raise --kv-cache-mb")
    return rows, capacity


def _bytes(costs: list[CacheCost], rows: int, tokens: int) -> int:
    return sum(cost.bytes(rows, tokens) for cost in costs)


def _budget(device: torch.device) -> int:
    if device.type != "cuda":
        return _CPU_CACHE_MB << 20
    torch.cuda.empty_cache()  # or what torch has kept from the loading would count as used
    return torch.cuda.mem_get_info(device)[0] // 2
