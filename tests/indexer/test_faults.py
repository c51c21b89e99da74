"""Real indexers through restarts, kills, slow and greedy compiles, damage and a full disk."""

import os
import random
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2

from guiderail import Choice, ConstraintError, Grammar, JsonSchema, Regex, ServiceError
from guiderail.service.status import from_rpc_error
from harness.services import wait_until
from harness.stored import true_masks
from tests.indexers import Indexer, health_of
from tests.matching import BYTES

EMAIL = Regex(r"[a-z]{1,20}@[a-z]{1,20}\.(com|org)")


def refusal(indexer, constraint):
    with pytest.raises(grpc.RpcError) as caught:
        indexer.compile(constraint, BYTES)
    return from_rpc_error(caught.value)


def assert_serves(indexer, constraint, vocabulary=BYTES):
    truth = true_masks(constraint, vocabulary)
    assert indexer.masks(indexer.compile(constraint, vocabulary), list(truth), vocabulary) == truth


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_restart_computes_nothing_again_and_a_damaged_file_is_rebuilt(tmp_path, gpt2):
    with Indexer(tmp_path, "--fill-states", 1000) as indexer:
        indexer.register(gpt2)
        indexer.compile(EMAIL, gpt2)
        indexer.wait_for_fills()
        [row], first = indexer.listing(), indexer.describe()
        assert row.complete
        assert row.state_count == first.masks_computed == len(true_masks(EMAIL, gpt2))

        workers = indexer.workers("compile") + indexer.workers("fill")
        assert len(workers) == 2
        indexer.process.kill()
        wait_until(lambda: all(map(is_gone, workers)))
        indexer.start()
        assert_serves(indexer, EMAIL, gpt2)
        again = indexer.describe()
        assert (again.compiles, again.masks_computed, again.fills_pending) == (0, 0, 0)

        indexer.stop()
        assert indexer.process.returncode == 0
        os.truncate(indexer.data_dir / "store.mdb", 3 * 4096)
        indexer.start()
        assert "set aside" in indexer.log()
        indexer.register(gpt2)
        assert_serves(indexer, EMAIL, gpt2)


class TestWorkers:
    """A stopped worker stands for a compile that takes for ever."""

    @pytest.fixture(scope="class")
    @classmethod
    def indexer(cls, tmp_path_factory):
        flags = "--max-compile-bytes", "20MB", "--max-queued-compiles", 1
        with Indexer(tmp_path_factory.mktemp("workers"), *flags) as running:
            running.register(BYTES)
            yield running

    def ready_worker(self, indexer):
        indexer.compile(Regex(random.randbytes(8).hex()), BYTES)
        [worker] = indexer.workers()
        return worker

    def test_a_slow_compile_is_ended_and_delays_no_mask(self, indexer):
        """Reported fault: compile_without_deadline."""
        indexer.compile(EMAIL, BYTES)
        truth, worker = true_masks(EMAIL, BYTES), self.ready_worker(indexer)
        before = indexer.describe().compiles
        worker.suspend()
        with ThreadPoolExecutor() as threads:
            slow = threads.submit(refusal, indexer, JsonSchema({"title": "slow"}))
            wait_until(lambda: indexer.describe().compiles > before)
            assert indexer.masks(indexer.compile(EMAIL, BYTES), list(truth), BYTES) == truth
            full = refusal(indexer, Regex("one too many"))
            assert not slow.done()
            worker.send_signal(signal.SIGPROF)  # as when its CPU time is up
            worker.resume()
        assert (full.code, "max_queued_compiles" in str(full)) == ("RESOURCE_EXHAUSTED", True)
        assert isinstance(slow.result(), ConstraintError)
        assert slow.result().limit == "max_compile_seconds"
        assert is_gone(worker)
        assert_serves(indexer, Regex("after the deadline"))

    @pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a worker's memory")
    def test_a_greedy_compile_fails_alone(self, indexer):
        """Reported fault: index_build_oom."""
        rng = random.Random(1)
        error = refusal(indexer, Choice([rng.randbytes(8).hex() for _ in range(110_000)]))
        assert error.limit == "max_compile_bytes"
        assert_serves(indexer, Regex("after the cap"))

    def test_a_constraint_that_is_quick_to_parse_and_slow_to_index_fails_alone(self, indexer):
        ambiguous = Grammar('start: /[bc]/ x "' + "a" * 4000 + '"\nx: x x | "a"')
        assert refusal(indexer, ambiguous).limit == "max_step_work"
        assert_serves(indexer, EMAIL)

    def test_a_worker_that_dies_is_replaced_and_its_compile_is_not_lost(self, indexer):
        worker, before = self.ready_worker(indexer), indexer.describe().compiles
        worker.suspend()
        with ThreadPoolExecutor() as threads:
            served = threads.submit(assert_serves, indexer, Regex("mid-compile"))
            wait_until(lambda: indexer.describe().compiles > before)
            worker.kill()
            served.result()
        self.ready_worker(indexer).kill()
        assert_serves(indexer, Regex("while idle"))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can set another process's limits")
def test_a_full_disk_degrades_service_and_says_so(tmp_path):
    """A limit on the size of the process's files stands for the disk."""
    with Indexer(tmp_path, "--log-level", "error") as indexer:
        indexer.register(BYTES)
        process, size = psutil.Process(indexer.process.pid), (indexer.data_dir / "store.mdb").stat().st_size
        process.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
        large = Choice([random.Random(number).randbytes(200).hex() for number in range(200)])
        assert_serves(indexer, large)
        assert "disk full" in indexer.describe().store_fault
        assert indexer.log().count("takes no writes") == 1
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        wait_until(
            lambda: time.sleep(0.3) or (indexer.compile(large, BYTES) and not indexer.describe().store_fault)
        )
        assert indexer.compile(large, BYTES).cached


def test_sigterm_turns_health_off_and_lets_running_calls_finish(tmp_path):
    with Indexer(tmp_path) as indexer, ThreadPoolExecutor() as threads:
        indexer.register(BYTES)
        [worker] = indexer.workers()
        worker.suspend()
        running = threads.submit(indexer.compile, EMAIL, BYTES)
        wait_until(lambda: indexer.describe().compiles)
        indexer.process.send_signal(signal.SIGTERM)
        with grpc.insecure_channel(f"127.0.0.1:{indexer.ports['health_port']}") as probe:
            wait_until(lambda: health_of(probe) == health_pb2.HealthCheckResponse.NOT_SERVING)
        worker.resume()
        assert running.result().min_tokens == len("a@a.com")
        assert indexer.process.wait(60) == 0
        assert is_gone(worker)
        assert "Traceback" not in indexer.log()


def test_it_does_not_outlive_its_parent(tmp_path):
    script = "import os, subprocess, sys; subprocess.run([sys.executable, *sys.argv[1:], str(os.getpid())])"
    flags = ["--data-dir", tmp_path, "--port", "0", "--port-file", tmp_path / "ports", "--parent-pid"]
    parent = subprocess.Popen([sys.executable, "-c", script, "-m", "indexer_service.main", *flags])
    try:
        wait_until((tmp_path / "ports").exists)
        family = psutil.Process(parent.pid).children(recursive=True)
    finally:
        parent.kill()
    assert len(family) == 2  # the indexer and its compile worker
    wait_until(lambda: all(map(is_gone, family)))


def test_a_newer_store_stops_the_start_with_its_name(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "store.format").write_text("guiderail store 2\n")
    with pytest.raises(ServiceError, match="format version 2") as caught:
        Indexer(tmp_path)
    assert (caught.value.code, "Traceback" in str(caught.value)) == ("INVALID_ARGUMENT", False)
    assert os.listdir(tmp_path / "data") == ["store.format"]
