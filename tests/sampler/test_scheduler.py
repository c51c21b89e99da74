import random

import pytest

from sampler_service.backends.builtin.scheduler import Scheduler, Sequence


class TokenCache:
    """Holds tokens where the real cache holds their keys."""

    shares_prefixes = True

    def __init__(self):
        self.rows, self.length, self.fed = [], 0, 0

    def resize(self, rows, length):
        self.rows, self.length = [row[:length] for row in (self.rows + [[]] * rows)[:rows]], length

    def copy(self, source, target, length):
        self.rows[target] = self.rows[source][:length]

    def clear(self, row):
        self.rows[row] = []

    def run(self, planned):
        for sequence, feed in planned:
            self.rows[feed.row] = self.rows[feed.row][: feed.start] + feed.tokens
            sequence.fed = feed.start + len(feed.tokens)
            self.fed += len(feed.tokens)
            assert self.rows[feed.row] == sequence.tokens[: sequence.fed]
            assert sequence.fed <= self.length
            assert feed.reads == (sequence.fed == len(sequence.tokens))


@pytest.mark.parametrize("seed", range(20))
def test_random_traffic_always_reads_its_own_tokens_within_the_bounds_and_ends(seed):
    rng, cache = random.Random(seed), TokenCache()
    capacity = rng.choice([300, 700, 5000])
    scheduler = Scheduler(cache, max_rows=6, capacity=capacity, prefill_chunk=rng.choice([8, 64]))
    stems = [[rng.randrange(9) for _ in range(150)] for _ in range(3)]
    goals, to_come = {}, 40
    for _ in range(20_000):
        if to_come and rng.random() < 0.1:
            sequence = Sequence(rng.choice(stems)[: rng.choice([1, 40, 150])] + [9] * rng.randrange(3))
            goals[sequence], to_come = len(sequence.tokens) + rng.randrange(1, 120), to_come - 1
            scheduler.add(sequence)
        if goals and rng.random() < 0.005:
            cancelled = rng.choice(list(goals))
            scheduler.remove(cancelled, spoiled=rng.random() < 0.5)
            del goals[cancelled]
        planned = scheduler.plan()
        assert bool(planned) == bool(goals)
        cache.run(planned)
        assert len(cache.rows) <= 6
        assert len(cache.rows) * cache.length <= capacity
        for sequence in [s for s in scheduler.running if s.fed == len(s.tokens)]:
            sequence.tokens += [rng.randrange(9) for _ in range(rng.choice([1, 1, 1, 20]))]
            if len(sequence.tokens) >= goals[sequence]:
                scheduler.remove(sequence)
                del goals[sequence]
        if not goals and not to_come:
            return
    pytest.fail("some sequence never ended")


def test_a_long_prompt_is_fed_in_chunks_beside_a_running_stream():
    cache = TokenCache()
    scheduler = Scheduler(cache, max_rows=4, capacity=10_000, prefill_chunk=50)
    stream = Sequence([1])
    scheduler.add(stream)
    scheduler.add(Sequence([2] * 500))
    for _ in range(10):
        planned = scheduler.plan()
        assert [len(feed.tokens) for _, feed in planned] == [1, 50]
        cache.run(planned)
        stream.tokens.append(1)


def test_prompts_that_arrive_together_share_one_prefill():
    cache = TokenCache()
    scheduler = Scheduler(cache, max_rows=8, capacity=10_000, prefill_chunk=64)
    for question in range(8):
        scheduler.add(Sequence([*range(100, 400), question, question]))
    while planned := scheduler.plan():
        cache.run(planned)
    assert (len(scheduler.running), cache.fed) == (8, 300 + 8 * 2)


def test_a_short_prompt_does_not_wait_for_a_long_one_and_cannot_starve_it():
    cache = TokenCache()
    scheduler = Scheduler(cache, max_rows=4, capacity=100_000, prefill_chunk=64)
    long = Sequence([0] * 5000)
    scheduler.add(long)
    for step in range(1, 11):
        short = Sequence([step] * 48)
        scheduler.add(short)
        cache.run(scheduler.plan())
        assert (short.fed, long.fed) == (48, 16 * step)
        scheduler.remove(short)
