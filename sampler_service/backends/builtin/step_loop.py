"""Continuous batching: `step` is the whole of it.

What goes wrong fails the request that caused it. If `step` itself raises, the back end is dead.
"""

from __future__ import annotations

import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from guiderail.errors import GuiderailError
from sampler_service.backends.builtin.decoder import Decoder
from sampler_service.backends.builtin.group import Group, Sample
from sampler_service.backends.builtin.mover import Mover
from sampler_service.backends.builtin.pass_costs import PassCosts
from sampler_service.backends.builtin.scheduler import Scheduler
from sampler_service.backends.builtin.sequence import Sequence
from sampler_service.core.errors import GenerationError
from sampler_service.core.metrics import Metrics
from sampler_service.core.stream import Stream

log = logging.getLogger(__name__)

_NOT_FINITE = "the model gave logits that are not finite; a wider --dtype may help"


class StepLoop:
    """For one thread. Any other may append to `arrivals`, and ask for `waiting`."""

    def __init__(
        self, decoder: Decoder, scheduler: Scheduler, mover: Mover, costs: PassCosts, metrics: Metrics
    ) -> None:
        self._costs = costs
        self.arrivals: deque[Group] = deque()
        self._decoder, self._scheduler, self._mover, self._metrics = decoder, scheduler, mover, metrics
        self._groups: dict[Group, list[Sequence]] = {}  # with those of its sequences that the scheduler has
        self._group_of: dict[Sequence, Group] = {}
        self._changed: dict[Group, None] = {}  # those that may have something to send, in order
        self._doubts_model = False

    @property
    def waiting(self) -> int:
        return sum(group.waiting for group in {*self.arrivals.copy(), *self._groups.copy()})

    def step(self) -> bool:
        """Return False if there was nothing to do."""
        started = time.perf_counter()
        self._take_arrivals()
        self._drop_closed()
        self._take_slow_moves()
        self._send()  # forced text needs no model
        self._draft()

        batch = self._scheduler.schedule()
        self._isolate(
            lambda sequences: self._decoder.forward({each: batch[each] for each in sequences}), batch
        )
        self._take_slow_moves()
        self._isolate(self._score_trees, filter(self._awaits_rows, self._scheduler.running))
        self._isolate(self._look_ahead, [sample.sequence for sample in self._running()])
        # Each token is fed in the next step, unless it confirms a tentative one: that sample goes again.
        while due := self._score_and_find_due():
            self._isolate(self._sample, [sample.sequence for sample in due])
        is_busy = bool(batch or self._changed)
        self._send()

        if self._doubts_model:
            self._doubts_model = False
            self._decoder.check()
        self._record(started, is_busy)
        return is_busy

    def _take_arrivals(self) -> None:
        while self.arrivals:
            group = self.arrivals[0]
            self._groups[group], self._changed[group] = [], None
            self.arrivals.popleft()  # last, so that `waiting` never misses it

    def _drop_closed(self) -> None:
        for group in [group for group in self._groups if group.stream.is_closed]:
            self._drop(group)

    def _take_slow_moves(self) -> None:
        for sequence, found in self._mover.found():
            with self._changing(sequence) as group:
                if group is not None:
                    found.result()()
                    if sample := group.samples.get(sequence):
                        self._metrics.searches.inc(sample.begin_search())

    def _draft(self) -> None:
        """The more rows share a pass, the less it is worth to save one of them a pass."""
        count, drafts = max(len(self._group_of), 1), {}
        worth = self._costs.worth(count)
        for sequence, group in [*self._group_of.items()] if worth else ():
            try:
                sample = group.samples.get(sequence) if sequence in self._group_of else None
                if sample is not None and (draft := sample.draft(worth)):
                    drafts[sample] = draft
            except Exception as error:
                self._fail(group, error)
        if drafts:
            tokens = sum(sequence.length - sequence.fed for sequence in self._group_of)
            lengths = self._costs.choose([*drafts.values()], tokens, count)
            for (sample, draft), length in zip(drafts.items(), lengths, strict=True):
                sample.add_draft(draft, length)

    def _score_and_find_due(self) -> list[Sample]:
        """Forced tokens get their scores first, as a transcript takes scores in order."""
        self._isolate(
            self._score, [each for each in self._scheduler.running if each.unscored and each.scorable]
        )
        return [sample for sample in self._running() if sample.is_due]

    def _score(self, sequences: list[Sequence]) -> None:
        for sequence, reading in self._decoder.score(sequences):
            with self._changing(sequence) as group:
                if group is None or not sequence.fed:
                    continue
                if reading is None:
                    self._doubt_logits(sequence)
                else:
                    group.samples[sequence].read_forced(reading.score, reading.wish)
                    self._metrics.searches.inc(group.samples[sequence].begin_search())

    def _look_ahead(self, sequences: list[Sequence]) -> None:
        self._decoder.look_ahead([self._group_of[each].samples[each] for each in sequences])

    def _awaits_rows(self, sequence: Sequence) -> bool:
        scorer = self._group_of[sequence].scorer_of(sequence)
        return scorer is not None and bool(scorer.places) and sequence.is_fed

    def _score_trees(self, sequences: list[Sequence]) -> None:
        scorers, wanted = [], {}
        for sequence in sequences:
            scorer, sample = (
                self._group_of[sequence].scorer_of(sequence),
                self._group_of[sequence].samples.get(sequence),
            )
            assert scorer is not None
            scorers.append(scorer)
            wanted[sequence] = scorer.places, sample.penalties if sample else None
        for scorer, rows in zip(scorers, self._decoder.rows(wanted), strict=True):
            with self._changing(scorer.sequence) as group:
                if group is not None and rows is None:
                    self._doubt_logits(scorer.sequence)
                elif group is not None and rows is not None and scorer.take(rows):
                    self._mover.search(scorer.sequence, group.stream, scorer.think)

    def _sample(self, sequences: list[Sequence]) -> None:
        samples = [self._group_of[sequence].samples[sequence] for sequence in sequences]
        for sample, choice in zip(samples, self._decoder.sample(samples), strict=True):
            with self._changing(sample.sequence) as group:
                if group is None:
                    continue
                if choice is None:
                    self._doubt_logits(sample.sequence)
                else:
                    sample.take(*choice)
                    self._mover.move(sample, group.stream)
                    self._metrics.searches.inc(sample.begin_search())

    def _send(self) -> None:
        """Send the changed groups' chunks, and give the scheduler what each has left to run."""
        mail = []
        for group in [*self._changed]:
            try:
                mail.append((group.stream, group.flush()))
            except Exception as error:
                self._fail(group, error)
            else:
                self._set_sequences(group, group.sequences)
        self._changed.clear()
        Stream.send_all(letter for letter in mail if letter[1])

    def _running(self) -> list[Sample]:
        found = (self._group_of[sequence].samples.get(sequence) for sequence in self._scheduler.running)
        return [sample for sample in found if sample is not None]

    def _record(self, started: float, is_busy: bool) -> None:
        self._metrics.running.set(len(self._scheduler.running))
        if is_busy:
            self._metrics.late_masks.inc(
                sum(s.guide.is_moving and s.sequence.is_fed for s in self._running())
            )
            self._metrics.step_seconds.observe(time.perf_counter() - started)

    def _isolate(self, work: Callable[[list[Sequence]], None], sequences: Iterable[Sequence]) -> None:
        """Run the model for all at once. If that fails, as for want of memory, run it for each request."""
        by_group = defaultdict(list)
        for sequence in (sequences := [*sequences]):
            by_group[self._group_of[sequence]].append(sequence)
        if len(by_group) > 1 and self._decoder.can_rewind:
            try:
                return work(sequences)
            except Exception as error:
                log.warning("a step failed, and is made for each request alone", extra={"kind": type(error)})
        for group, own in by_group.items():
            try:
                work(own)
            except Exception as error:
                self._doubts_model = True
                self._fail(group, error)
        return None

    @contextmanager
    def _changing(self, sequence: Sequence) -> Iterator[Group | None]:
        """Give the sequence's group, or None if that has gone. An error within fails it."""
        group = self._group_of.get(sequence)
        if group is None:
            yield None
            return
        self._changed[group] = None
        try:
            yield group
        except Exception as error:
            self._fail(group, error)

    def _doubt_logits(self, sequence: Sequence) -> None:
        """They are not finite. An earlier holder of its slots may have left NaN there, so try once more."""
        if sequence.wiped_at == len(sequence.settled):
            self._doubts_model = True
            raise GenerationError(_NOT_FINITE)
        self._scheduler.wipe(sequence)

    def _fail(self, group: Group, error: Exception) -> None:
        if not isinstance(error, GuiderailError):
            log.error("generation failed", exc_info=error, extra={"request_ids": [group.id]})
            error = GenerationError(f"generation failed with {type(error).__name__}; the log has the details")
        self._drop(group, spoiled=True)
        group.stream.send(error)

    def _drop(self, group: Group, *, spoiled: bool = False) -> None:
        self._changed.pop(group, None)
        self._set_sequences(group, [], spoiled=spoiled)

    def _set_sequences(self, group: Group, sequences: list[Sequence], *, spoiled: bool = False) -> None:
        before, self._groups[group] = self._groups[group], sequences
        for sequence in set(before).difference(sequences):
            del self._group_of[sequence]
            self._decoder.forget(sequence)
            self._scheduler.remove(sequence, spoiled=spoiled)
        for sequence in sequences:
            if sequence not in self._group_of:
                self._group_of[sequence] = group
                self._scheduler.add(sequence)
        if not sequences:
            del self._groups[group]
