"""A request on the step thread's side: its sequences, and what they have ready to send."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from sampler_service.backends.builtin.options import OptionProbe, score_options
from sampler_service.core.events import Chunk, OptionScore
from sampler_service.core.stream import Generation
from sampler_service.guidance.guide import Sample
from sampler_service.text.preparation import Plan

Work: TypeAlias = Sample | OptionProbe


class Job:
    """Options are scored first, if that was asked for, so that each sample can end with their scores."""

    def __init__(
        self, plan: Plan, generation: Generation, arrived: float, on_mask: Callable[[], None]
    ) -> None:
        self.id = plan.request.id
        self.generation = generation
        self.arrived = arrived
        self.last_sent: float | None = None
        self._samples = [Sample(plan, number, on_mask) for number in range(plan.request.n)]
        self._probes = {text: OptionProbe(tokens, plan.option_start) for text, tokens in plan.options.items()}
        self._options: tuple[OptionScore, ...] = ()
        self.active: list[Work] = [*self._probes.values()] or [*self._samples]

    @property
    def queued(self) -> int:
        """How many samples have yet to get a row."""
        return sum(sample.reused is None and not sample.is_over for sample in self._samples)

    def flush(self) -> list[Chunk]:
        """Return the chunks that are ready. `active` then holds what is still to run, and may have grown."""
        if self._probes:
            self.active = [probe for probe in self.active if not probe.is_over]
            if self.active:
                return []
            self._options, self._probes = score_options(self._probes), {}
            self.active = [*self._samples]
        chunks = [c for work in self.active if isinstance(work, Sample) for c in work.flush(self._options)]
        self.active = [work for work in self.active if not work.is_over]
        return chunks
