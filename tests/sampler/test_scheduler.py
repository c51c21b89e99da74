import random
from collections import Counter

import pytest

from sampler_service.backends.builtin.scheduler import Scheduler
from sampler_service.backends.builtin.sequence import Sequence
from sampler_service.backends.builtin.slots import Slots


class Bench:
    """A scheduler over a cache that holds tokens where the real one holds their keys."""

    shares_prefixes = True

    def __init__(self, slots, size, prefill_chunk=64):
        self.places, self.fed, self.goals, self.steps = [None] * (slots * size), 0, {}, 0
        self.scheduler = Scheduler(Slots(self, slots, size), prefill_chunk)

    def copy(self, source, target, length):
        self.places[target : target + length] = self.places[source : source + length]

    def clear(self, places):
        self.places[places.start : places.stop] = [None] * len(places)

    def add(self, tokens, more=1000, owner=None):
        sequence = Sequence(tokens, owner or object())
        self.goals[sequence] = len(tokens) + more
        self.scheduler.add(sequence)
        return sequence

    def remove(self, sequence, spoiled=False):
        self.scheduler.remove(sequence, spoiled=spoiled)
        del self.goals[sequence]

    def feed(self):
        batch = self.scheduler.schedule()
        for sequence, feed in batch.items():
            sequence.fed, first = feed.start + len(feed.tokens), feed.places.start
            assert sequence.fed <= len(feed.places) <= len(self.places) - first
            self.places[first + feed.start : first + sequence.fed] = feed.tokens
            self.fed += len(feed.tokens)
            assert feed.reads == sequence.is_fed
        for sequence in self.scheduler.running:
            first = self.scheduler._slots.places(sequence).start
            assert self.places[first : first + sequence.fed] == sequence.tokens[: sequence.fed]
        return batch

    def step(self, following=lambda: [7]):
        batch, self.steps = self.feed(), self.steps + 1
        for sequence in [each for each in self.scheduler.running if each.is_fed]:
            sequence.tokens += following()
            if len(sequence.tokens) >= self.goals[sequence]:
                self.remove(sequence)
        return batch

    def shares(self):
        return Counter(sequence.owner for sequence in self.scheduler.running)


@pytest.mark.parametrize("seed", range(30))
def test_random_traffic_always_reads_its_own_tokens_within_the_bounds_and_ends(seed):
    rng = random.Random(seed)
    bench = Bench(*rng.choice([(6, 50), (6, 120), (6, 800), (20, 20)]), rng.choice([8, 64]))
    stems, to_come = [[rng.randrange(9) for _ in range(150)] for _ in range(3)], 40
    for _ in range(40_000):
        if to_come and rng.random() < 0.1:
            prompt = rng.choice(stems)[: rng.choice([1, 40, 150])] + [9] * rng.randrange(3)
            for _ in range(rng.choice([1, 1, 4])):
                bench.add([*prompt], rng.randrange(1, 120), owner=to_come)
            to_come -= 1
        if bench.goals and rng.random() < 0.005:
            bench.remove(rng.choice(list(bench.goals)), spoiled=rng.random() < 0.5)
        has_work = bool(bench.goals)
        assert bool(bench.step(lambda: rng.choices(range(9), k=rng.choice([1, 1, 1, 20])))) == has_work
        if not bench.goals and not to_come:
            return
    pytest.fail("some sequence never ended")


def test_a_long_prompt_is_fed_in_chunks_beside_a_running_stream():
    bench = Bench(4, 2500, prefill_chunk=50)
    bench.add([1])
    bench.add([2] * 500)
    for _ in range(10):
        assert [len(feed.tokens) for feed in bench.step().values()] == [1, 50]


def test_prompts_that_arrive_together_share_one_prefill():
    bench = Bench(8, 1250)
    for question in range(8):
        bench.add([*range(100, 400), question, question])
    while bench.feed():
        pass
    assert (len(bench.scheduler.running), bench.fed) == (8, 300 + 8 * 2)


def test_kinds_of_prompt_that_take_turns_each_keep_their_prefix_in_a_few_slots():
    bench = Bench(32, 400)
    for number in range(30):
        bench.add([*[number % 3] * 100, *[10 + number] * 150], 1)
        while bench.goals:
            bench.step()
    assert bench.fed == 3 * 100 + 30 * 150
    assert set(bench.places[8 * 400 :]) == {None}


def test_a_short_prompt_does_not_wait_for_a_long_one_and_cannot_starve_it():
    bench = Bench(4, 25_000)
    long = bench.add([0] * 5000)
    for step in range(1, 11):
        short = bench.add([step] * 48)
        bench.feed()
        assert (short.fed, long.fed) == (48, 16 * step)
        bench.remove(short)


def test_a_large_n_gives_up_slots_at_once_down_to_an_equal_share():
    bench = Bench(32, 500)
    for _ in range(200):
        bench.add([1, 2, 3], 100, owner="large")
    for _ in range(5):
        bench.step()
    assert bench.shares() == {"large": 32}
    small = bench.add([4], 4, owner="small")
    for _ in range(4):
        assert small in bench.step()
    assert small not in bench.goals
    for _ in range(200):
        bench.add([5, 6], 100, owner="second")
    for _ in range(3):
        bench.step()
    assert bench.shares() == {"large": 16, "second": 16}
    assert sum(len(feed.tokens) for feed in bench.step().values()) == 32  # and none is preempted after that


def test_a_long_prompt_takes_only_its_own_length_from_the_others():
    bench = Bench(32, 100)
    bench.add([0] * 1950)
    for number in range(1, 30):
        bench.add([number])
    bench.step()
    assert len(bench.scheduler.running) == 1 + 12


@pytest.mark.parametrize("length", [450, 750], ids=["most slots", "all slots"])
def test_short_requests_pass_a_long_one_that_does_not_fit_and_cannot_starve_it(length):
    bench = Bench(8, 100, prefill_chunk=1000)
    first, second = bench.add([1] * 450, 30), bench.add([2] * length, 30)
    while first in bench.goals:
        short = bench.add([3], 2)
        assert short in bench.step()
    assert not second.slots
    for _ in range(8):
        bench.add([4], 100)
    assert second in bench.step()


def test_a_long_prompt_does_not_wait_for_a_large_n():
    bench = Bench(32, 100, prefill_chunk=10_000)
    for _ in range(200):
        bench.add([1, 2, 3], 50, owner="large")
    for _ in range(5):
        bench.step()
    long = bench.add([4] * 2450, 4, owner="long")
    for _ in range(4):
        assert long in bench.step()
        assert bench.shares()["large"] == 7
