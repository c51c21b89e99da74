"""A compile's deadlines and the number of workers. A stopped worker stands for one that gets no CPU."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from guiderail import Choice, ConstraintError, JsonSchema, Limits, ServiceError
from guiderail.compiler import build_automaton
from harness.services import wait_until
from indexer_service import compile_pool

GOOD = JsonSchema({"type": "integer"})
CPU_SECONDS = 0.1


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr(compile_pool, "_CLOCK_SECONDS_PER_CPU_SECOND", 1000)
    with closing(
        compile_pool.CompilePool(Limits(), size=1, max_seconds=CPU_SECONDS, max_bytes=2**30)
    ) as pool:
        yield pool


def stop_worker(pool):
    [worker] = pool._all
    process = psutil.Process(worker._process.pid)
    process.suspend()
    return process


def test_only_cpu_time_counts_against_a_constraint(pool):
    pool.wait_until_ready()
    threading.Timer(5 * CPU_SECONDS, stop_worker(pool).resume).start()
    assert pool.build(GOOD) == build_automaton(GOOD).to_bytes()
    with pytest.raises(ConstraintError) as refusal:
        pool.build(Choice([f"{number * 7919:x} option" for number in range(60_000)]))
    assert refusal.value.limit == "max_compile_seconds"


@pytest.mark.parametrize("has_started", [True, False])
def test_a_worker_that_gets_no_cpu_is_replaced_and_the_call_may_be_retried(pool, monkeypatch, has_started):
    if has_started:
        pool.wait_until_ready()
    process = stop_worker(pool)
    with monkeypatch.context() as impatient, pytest.raises(ServiceError, match="too busy") as failure:
        impatient.setattr(compile_pool, "_CLOCK_SECONDS_PER_CPU_SECOND", 1)
        impatient.setattr(compile_pool, "_START_SECONDS", 0.1)
        pool.build(GOOD)
    assert (failure.value.code, process.is_running()) == ("UNAVAILABLE", False)
    assert pool.build(GOOD)


def test_workers_that_cannot_start_are_not_the_constraints_fault(pool, monkeypatch):
    monkeypatch.setattr(pool, "_arguments", ())
    stop_worker(pool).kill()
    with pytest.raises(ServiceError, match="no worker") as failure:
        pool.build(GOOD)
    assert failure.value.code == "UNAVAILABLE"


@pytest.fixture
def wide_pool(monkeypatch):
    monkeypatch.setattr(compile_pool, "IDLE_SECONDS", 0.2)
    with closing(compile_pool.CompilePool(Limits(), size=4, max_seconds=60, max_bytes=2**30)) as pool:
        pool.wait_until_ready()
        yield pool


def test_quick_compiles_share_one_worker(wide_pool, monkeypatch):
    monkeypatch.setattr(compile_pool, "_USUAL_COMPILE_SECONDS", 60)
    workers = set(wide_pool._all)
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(wide_pool.build, [GOOD] * 20)) == {build_automaton(GOOD).to_bytes()}
    assert wide_pool._all == workers
    assert len(workers) == 1


def test_a_slow_compile_starts_another_worker_and_only_one_is_kept(wide_pool):
    first = stop_worker(wide_pool)
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(wide_pool.build, GOOD)
        try:
            wait_until(lambda: len(wide_pool._all) == 2)
            workers = set(wide_pool._all)
            assert wide_pool.build(GOOD)
            assert not slow.done()
        finally:
            first.resume()
    assert slow.result()
    wait_until(lambda: sum(worker.is_alive for worker in {*workers, *wide_pool._all}) == 1)
    assert wide_pool.build(GOOD)
