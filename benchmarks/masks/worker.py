"""Times one engine, in a process of its own. Prints a line when ready, and then one line of JSON a case."""

import gc
import json
import sys
from pathlib import Path
from time import perf_counter_ns

from benchmarks.masks.engines import ENGINES
from benchmarks.masks.tags import call_tag
from guiderail import Vocabulary

# Loads an engine's code and its per-vocabulary tables. It is like nothing in the work.
WARM_UP = {
    "regex": "warm(ing)? up",
    "schema": {"type": "object", "properties": {"warm": {"type": "boolean"}}},
    "grammar": 'start: "warm" UP\nUP: "up"',
    "tag": json.dumps(call_tag([{"name": "warm", "parameters": {"type": "object"}}], "json")),
}


def replay(engine, compiled, texts):
    """Return the nanoseconds of each mask and advance."""
    times = []
    for token_ids in texts:
        fill, arguments, advance = engine.start(compiled)
        for token_id in token_ids:
            started = perf_counter_ns()
            fill(*arguments)
            verdict = advance(token_id)
            times.append(perf_counter_ns() - started)
            if verdict is False:
                raise ValueError("a valid text was refused")
    return times


def measure(engine, kind, case):
    started = perf_counter_ns()
    compiled = engine.compile(kind, case["source"])
    fill, arguments, _ = engine.start(compiled)
    fill(*arguments)
    first = perf_counter_ns() - started
    cold, warm = replay(engine, compiled, case["texts"]), replay(engine, compiled, case["texts"])
    return {"first": first, "cold": cold, "warm": warm, "peak": peak_bytes(), "size": engine.size(compiled)}


def peak_bytes():
    return next(int(line.split()[1]) * 1024 for line in status() if line.startswith("VmHWM"))


def status():
    return Path("/proc/self/status").read_text().splitlines()


def main(name, job_path, skip):
    job = json.loads(Path(job_path).read_text())
    engine = ENGINES[name](Vocabulary.from_bytes(Path(job["vocabulary"]).read_bytes()), job["tokenizer"])
    measure(engine, job["kind"], {"source": WARM_UP[job["kind"]], "texts": []})
    gc.freeze()  # the work's own lists are not the engine's garbage
    print("ready", flush=True)
    for case in job["cases"][int(skip) :]:
        try:
            result = measure(engine, job["kind"], case)
        except Exception as error:
            result = {"error": str(error)[:200]}
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
