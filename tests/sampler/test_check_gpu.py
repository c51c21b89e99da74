"""`make check-gpu`, as it runs on a CPU."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

# Only the rows that are gathered go wrong, and the start-up probe has none.
WRONG_GATHER = """
from sampler_service.backends.builtin.forward.attention import _Bucket
places = _Bucket.places
_Bucket.places = lambda *args: None if places(*args) is None else places(*args).flip(0)
"""


def check_gpu(home, before=""):
    script = f"{before}\nimport runpy; runpy.run_module('benchmarks.check_gpu', run_name='__main__')"
    return subprocess.run(
        [sys.executable, "-c", script, "--device", "cpu"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(home)},
        capture_output=True,
        text=True,
    )


def test_it_passes_offline_and_prints_rates_and_calls(tmp_path):
    run = check_gpu(tmp_path)
    assert run.returncode == 0, run.stdout + run.stderr
    assert re.search(r"32 jumps .* \d+ attention calls +ok", run.stdout)
    assert re.search(r"^ +32 +[1-9][\d,]* +[1-9][\d,]*$", run.stdout, re.MULTILINE)


def test_it_fails_when_attention_is_wrong(tmp_path):
    run = check_gpu(tmp_path, WRONG_GATHER)
    assert run.returncode == 1
    assert re.search(r"plain step .* ok\n.*\n +scattered rows .* FAILED", run.stdout), run.stdout + run.stderr
