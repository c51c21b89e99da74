"""Calls a function with the kernels run as Python, where every index is checked. That takes a new process."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

_CHILD = """
import pickle, sys
from guiderail.index.extension import IS_CHECKED
assert IS_CHECKED
function, arguments = pickle.load(sys.stdin.buffer)
results, sys.stdout = sys.stdout.buffer, sys.stderr
pickle.dump(function(*arguments), results)
"""


def with_checked_kernels(function, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", _CHILD],
        input=pickle.dumps((function, arguments)),
        stdout=subprocess.PIPE,
        cwd=Path(__file__).parents[2],
        env=os.environ | {"GUIDERAIL_CHECKED_KERNELS": "1"},
    )
    assert done.returncode == 0, "the child's traceback is in the captured stderr"
    return pickle.loads(done.stdout)
