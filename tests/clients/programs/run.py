"""`python run.py MODULE JOB` runs one job of one client behind the guard, and prints its result as JSON."""

import importlib
import json
import sys

import only_the_server  # noqa: F401  (it must be in force before a client is imported)
import tasks

module, job = sys.argv[1:]
answer = getattr(importlib.import_module(module), job)()
if job in ("structured", "tool_loop"):
    answer = answer.model_dump() if isinstance(answer, tasks.Person | tasks.Stock) else f"untyped: {answer!r}"
print("\n" + json.dumps({"answer": answer, "items_looked_up": tasks.items_looked_up}))
