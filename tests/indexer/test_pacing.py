"""Background work rests while the cores are wanted."""

import subprocess
import sys

import pytest

PACED = """
import os, sys, time
from indexer_service.pacing import Pacer
naps, sleep = [], time.sleep
time.sleep = lambda seconds: naps.append(sleep(seconds))
os.cpu_count = lambda: int(sys.argv[2])
pacer, started = Pacer(int(sys.argv[1])), time.process_time()
while time.process_time() < started + 0.02:
    pass
pacer.rest_if_busy()
print(bool(naps))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts its runnable threads")
@pytest.mark.parametrize(("niceness", "cores", "rests"), [(1, 2, True), (0, 2, False), (1, 100_000, False)])
def test_it_rests_for_a_while_only_if_it_is_nice_and_no_core_is_to_spare(niceness, cores, rests):
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            printed = subprocess.check_output(
                [sys.executable, "-c", PACED, str(niceness), str(cores)], text=True
            )
        finally:
            busy.kill()
    assert printed.strip() == str(rests)
