"""From a new process to its first mask, just after `pip install`.

Each engine is installed from a wheel into a bare environment, which has no numba and no torch. Each process
gets an empty home, reads the same `tokenizer.json`, and fills one mask. The time is the whole process's, and
the memory is its peak. The very first process of each environment is shown apart from the later ones.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

from benchmarks.masks.report import number, table
from benchmarks.peers import PEERS

ROOT = Path(__file__).parents[2]
LATER_RUNS = 9
PROGRAMS = {
    "guiderail": """
import sys, guiderail, numpy
vocabulary = guiderail.Vocabulary.from_pretrained(sys.argv[1])
out = numpy.empty((len(vocabulary) + 31) // 32, numpy.int32)
guiderail.compile(guiderail.Regex("19[0-9]{2}"), vocabulary).cursor().fill_mask(out)
""",
    "llguidance": """
import sys
from llguidance import LLMatcher, LLTokenizer
LLMatcher(LLTokenizer(sys.argv[1]), LLMatcher.grammar_from_regex("19[0-9]{2}")).compute_bitmask()
""",
}
# The kernel's own count for a child would include the memory of this process, which it starts as a copy of.
PRINT_PEAK = 'print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))'


def install(folder, requirement):
    """Make a bare environment with one package, and return its Python."""
    venv.create(folder, with_pip=True)
    python = folder / "bin" / "python"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run([python, "-m", "pip", "install", "--quiet", requirement], env=environment, check=True)
    return python


def measure(python, program, tokenizer):
    """Return one process's milliseconds and peak megabytes."""
    with tempfile.TemporaryDirectory() as home:
        started = time.perf_counter()
        command = [python, "-c", program + PRINT_PEAK, tokenizer]
        done = subprocess.run(command, cwd=home, env={"HOME": home}, stdout=subprocess.PIPE, check=True)
        return 1e3 * (time.perf_counter() - started), int(done.stdout) * 1024 / 1e6


def startup_table(tokenizer):
    with tempfile.TemporaryDirectory() as folder:
        build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT]
        subprocess.run(build, check=True)
        requirements = {
            "guiderail": next(Path(folder).glob("*.whl")),
            "llguidance": next(peer for peer in PEERS if peer.startswith("llguidance")),
        }
        pythons = {name: install(Path(folder, name), each) for name, each in requirements.items()}
        runs = {name: [] for name in PROGRAMS}
        for name in [*PROGRAMS] * (1 + LATER_RUNS):
            runs[name].append(measure(pythons[name], PROGRAMS[name], tokenizer))
    rows = [
        [name, *map(number, [*first, *map(statistics.median, zip(*later, strict=True))])]
        for name, (first, *later) in runs.items()
    ]
    return table(["engine", "first process, ms", "peak MB", "later ones, median ms", "peak MB"], rows)
