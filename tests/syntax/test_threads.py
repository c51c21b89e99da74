"""A process's first compiles may come on several threads at once, as they do inside a serving engine."""

import subprocess
import sys

FIRST_COMPILES = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
from guiderail import Grammar, JsonSchema, Regex, StructuralTag
from guiderail.compiler import build_automaton

schema = {"type": "object", "properties": {"day": {"type": "string", "format": "date"}}}
tag = StructuralTag({"type": "json_schema", "json_schema": schema})
constraints = [JsonSchema(schema), tag, Grammar('start: %json {"type": "integer"}'), Regex("a")] * 2
together = threading.Barrier(len(constraints))

def compile_together(constraint):
    together.wait()
    return build_automaton(constraint).id

sys.setswitchinterval(1e-5)
print(len(set(ThreadPoolExecutor(len(constraints)).map(compile_together, constraints))))
"""


def test_every_front_end_loads_while_the_others_do():
    done = subprocess.run([sys.executable, "-c", FIRST_COMPILES], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) >= 3
